"""A saved model: a folder with `model.json` and the safetensors file that it names.

The weights are written first, under a name made from their hash, and the JSON then replaces the
old one in a single step. A save that is cut short therefore leaves the earlier model whole.
"""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from physio_ext.files import write_whole

MANIFEST = "model.json"


def save_model(
    folder: str | os.PathLike[str],
    kind: str,
    version: int,
    settings: dict[str, Any],
    arrays: dict[str, np.ndarray],
) -> None:
    """Write a model, replacing one of the same kind and leaving any other file alone."""
    folder = Path(folder)
    old = _read_manifest(folder, kind) if (folder / MANIFEST).exists() else None
    weights = safetensors.numpy.save({k: np.asarray(x, order="C") for k, x in arrays.items()})
    digest = hashlib.sha256(weights).hexdigest()
    manifest = {"format": kind, "version": version, "sha256": digest, **settings}
    text = json.dumps(manifest, indent=2) + "\n"

    folder.mkdir(parents=True, exist_ok=True)
    write_whole(_weights_path(folder, manifest), weights)
    write_whole(folder / MANIFEST, text.encode())
    if old is not None and old["sha256"] != digest:
        _weights_path(folder, old).unlink(missing_ok=True)


def load_model(
    folder: str | os.PathLike[str], kind: str, version: int
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Read the settings and arrays that `save_model` wrote."""
    folder = Path(folder)
    manifest = _read_manifest(folder, kind)
    if manifest.get("version") != version:
        raise ValueError(
            f"{folder / MANIFEST} has format version {manifest.get('version')!r}, "
            f"but this release reads version {version}; upgrade physio_ext"
        )
    path = _weights_path(folder, manifest)
    weights = path.read_bytes()
    if hashlib.sha256(weights).hexdigest() != manifest["sha256"]:
        raise ValueError(f"{path} is damaged: it does not match the checksum in {MANIFEST}")
    return manifest, safetensors.numpy.load(weights)


def remove_model(folder: Path) -> None:
    """Remove a saved model's files, if there are any."""
    (folder / MANIFEST).unlink(missing_ok=True)
    for path in folder.glob(f"weights-{'[0-9a-f]' * 16}.safetensors"):
        path.unlink()


def _read_manifest(folder: Path, kind: str) -> dict[str, Any]:
    path = folder / MANIFEST
    try:
        manifest = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is damaged or is not a saved {kind}: {error}") from None
    if not isinstance(manifest, dict) or manifest.get("format") != kind:
        raise ValueError(f"{path} is not a saved {kind}")
    if not (isinstance(manifest.get("sha256"), str) and manifest["sha256"].isalnum()):
        raise ValueError(f"{path} is damaged: it has no checksum of the weights")
    return manifest


def _weights_path(folder: Path, manifest: dict[str, Any]) -> Path:
    return folder / f"weights-{manifest['sha256'][:16]}.safetensors"
