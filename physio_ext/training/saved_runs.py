"""A predictor's two files. docs/formats.md describes them."""

import json
import os
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import nn

from physio_ext.cohorts.tasks import Task, task_from_json
from physio_ext.io.channels import same_unit
from physio_ext.models.storage import MANIFEST, load_model, save_model
from physio_ext.training.calibration import Calibrator
from physio_ext.training.networks import Network, rebuild
from physio_ext.training.seen import Seen

FORMAT, VERSION = "physio_ext.Predictor", 1


def write(
    folder: str | os.PathLike[str],
    task: Task,
    networks: Sequence[Network],
    calibrator: Calibrator,
    seen: Seen,
    provenance: Mapping[str, Any],
) -> None:
    content = {
        "task": task.to_json(),
        "model": networks[0].describe(),
        "n_networks": len(networks),
        "calibrator": asdict(calibrator),
        "provenance": provenance,
        "seen": seen,
    }
    weights = nn.ModuleList(networks).state_dict()
    arrays = {name: tensor.cpu().numpy() for name, tensor in weights.items()}
    settings = {"crc32": _checksum(content), "predictor": content}
    save_model(Path(folder).expanduser(), FORMAT, VERSION, settings, arrays)


def read(run: str | os.PathLike[str], module: nn.Module | None) -> dict[str, Any]:
    """The arguments of `write`."""
    folder = Path(run).expanduser()
    if not (folder / MANIFEST).is_file():
        inner = sorted(str(path.parent) for path in folder.glob(f"*/{MANIFEST}"))
        hint = f"; there are saved runs in {', '.join(inner)}" if inner else ""
        raise FileNotFoundError(f"{folder} is not a finished run: it has no {MANIFEST}{hint}")
    manifest, arrays = load_model(folder, FORMAT, VERSION)
    content: Any = manifest.get("predictor")
    if manifest.get("crc32") != _checksum(content):
        raise ValueError(f"{folder / MANIFEST} is damaged: it does not match its checksum")
    task = task_from_json(content["task"])
    with torch.random.fork_rng(devices=[]):  # Initialising draws numbers.
        networks = [rebuild(content["model"], task, module) for _ in range(content["n_networks"])]
    try:
        weights = {name: torch.from_numpy(array) for name, array in arrays.items()}
        nn.ModuleList(networks).eval().load_state_dict(weights)
    except RuntimeError as error:
        raise ValueError(f"the weights in {folder} do not fit the network: {error}") from None
    return {
        "task": task,
        "networks": networks,
        "calibrator": Calibrator(**content["calibrator"]),
        "seen": content["seen"],
        "provenance": content["provenance"],
    }


def _checksum(content: Any) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())


def check_same_inputs(trained: Task, given: Task) -> None:
    if trained.name != given.name:
        raise ValueError(f"the run predicts {trained.name}, but the cohort's task is {given.name}")
    ours, theirs = trained.inputs, given.inputs
    channels = {channel.name: channel for channel in theirs.channels}
    for channel in ours.channels:
        other = channels.get(channel.name)
        if other is None or (other.rate, theirs.window) != (channel.rate, ours.window):
            lacks = f"has no {channel.name}: it " * (other is None)
            raise ValueError(f"the run takes {ours}, but the cohort {lacks}holds {theirs}")
        unit, other_unit = channel.sources[0].unit, other.sources[0].unit
        if not same_unit(unit, other_unit):
            raise ValueError(f"the cohort's {channel.name} is in {other_unit}, not in {unit}")
    if (ours.imputation == "detrend and noise") != (theirs.imputation == "detrend and noise"):
        raise ValueError(
            "the paper's protocol detrends each series, so the run and the cohort must share it; "
            f"build the cohort with protocol {trained.protocol}"
        )
