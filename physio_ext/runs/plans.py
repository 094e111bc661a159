"""Whose results a folder holds. Its `plan.json` says, so that a run is resumed or refused."""

import dis
import hashlib
import inspect
import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from torch import nn

from physio_ext.cohorts import Split
from physio_ext.evaluation import OUTPUTS
from physio_ext.files import remove_files, write_whole
from physio_ext.models.storage import MANIFEST, remove_model
from physio_ext.training import ranks
from physio_ext.training.learning import CHECKPOINTS

PLAN, _FORMAT = "plan.json", "physio_ext.train 1"


def plan_of(model: str, splits: Sequence[Split]) -> dict[str, Any]:
    parts = [[part.fingerprint for part in split] for split in splits]
    cohort = _digest(json.dumps([splits[0].train.task.to_json(), parts]).encode())
    return {"format": _FORMAT, "model": model, "cohort or split": cohort}


def describe_module(module: nn.Module) -> str:
    """Its layers and its own `forward`s. Not its weights, since a rerun script draws others."""
    steps = [
        _steps(inspect.unwrap(type(layer).forward))
        for layer in module.modules()
        if not type(layer).__module__.startswith(("torch.", "physio_ext."))
    ]
    return f"{module!r} {_digest(repr(steps).encode())}"


def _steps(code: Any) -> list[Any]:
    """A function's instructions, which comments and its place in a file do not change."""
    return [
        (step.opname, _steps(step.argval) if inspect.iscode(step.argval) else step.argval)
        for step in dis.get_instructions(code)
        if not isinstance(step.argval, frozenset)  # Its order differs between processes.
    ]


def check_plan(folder: Path, plan: dict[str, Any], overwrite: bool) -> None:
    """Raise if carrying out a plan in a folder would cost anything that is there."""
    old = _read_plan(folder)
    results = [each / name for each in _parts(folder) for name in (MANIFEST, *CHECKPOINTS)]
    results = [path for path in results if path.exists()]
    if results and old is None:
        raise FileExistsError(f"{results[0]} is not from train; move it or choose another folder")
    has_results = results or any((folder / name).exists() for name in OUTPUTS)
    if has_results and old and old != plan and not overwrite:
        changed = [key for key, value in plan.items() if key in old and old[key] != value]
        raise FileExistsError(
            f"{folder} holds a run that differs in {', '.join(changed)}; "
            "choose another folder, or replace it with overwrite=True"
        )


def adopt_plan(folder: Path, plan: dict[str, Any], afresh: bool = False) -> None:
    """Make the folder this plan's. What it holds of another plan is removed."""
    ranks.barrier()  # Every rank has checked the folder before the first changes it.
    if ranks.rank() == 0 and (afresh or _read_plan(folder) != plan):
        _remove_run(folder)
        folder.mkdir(parents=True, exist_ok=True)
        write_whole(folder / PLAN, json.dumps(plan, indent=2).encode())
    ranks.barrier()


def check_no_run(folder: Path) -> None:
    if (folder / PLAN).exists():
        raise FileExistsError(f"{folder} holds a run and its report; choose another folder")


def _remove_run(folder: Path) -> None:
    """Remove the report, models and checkpoints of an earlier plan, and nothing else."""
    if _read_plan(folder) is None:
        return
    remove_files(folder, OUTPUTS)
    for each in _parts(folder):
        remove_model(each)
        remove_checkpoints(each)
        if each != folder:
            with suppress(OSError):
                each.rmdir()
    (folder / PLAN).unlink()


def _parts(folder: Path) -> list[Path]:
    return [folder, *folder.glob("fold-[0-9]*/")]


def _read_plan(folder: Path) -> dict[str, Any] | None:
    path = folder / PLAN
    if not path.exists():
        return None
    with suppress(ValueError, KeyError, TypeError):
        if (plan := json.loads(path.read_bytes()))["format"] == _FORMAT:
            return plan
    raise FileExistsError(f"{path} is damaged or not from train; move it or choose another folder")


def remove_checkpoints(folder: Path | None) -> None:
    if folder is not None and ranks.rank() == 0:
        for name in CHECKPOINTS:
            for path in folder / name, *folder.glob(f".{name}.*.partial"):  # A kill leaves those.
                path.unlink(missing_ok=True)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
