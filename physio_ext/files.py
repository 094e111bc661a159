"""Writing results into a folder without harming what else is there."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

# The checksums of what was written. A name alone does not make a file ours: users have a
# report.html of their own, and edit our tables.
_MANIFEST = ".physio-ext-outputs"


def check_folder(folder: str | os.PathLike[str], names: Iterable[str]) -> None:
    """Raise unless files with these names can be written there, replacing only earlier outputs."""
    folder = Path(folder)
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise NotADirectoryError(f"cannot write to {folder}: {nearest} is not a folder")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise PermissionError(f"cannot write to {folder}: permission denied")
    written = _read_manifest(folder)
    for name in names:
        path = folder / name
        if not os.path.lexists(path):
            continue
        if path.is_symlink() or path.is_dir() or _entry(name, path.read_bytes()) not in written:
            raise FileExistsError(
                f"{path} is not an unchanged output of physio-ext; move it or choose another folder"
            )
        if not os.access(path, os.W_OK):
            raise PermissionError(f"cannot replace {path}: permission denied")


def check_table(path: Path, header: str) -> None:
    """Raise unless a file can be written, replacing at most a table with this very header."""
    check_folder(path.parent, ())
    if not os.path.lexists(path):
        return
    if path.is_file() and not path.is_symlink():
        with path.open("rb") as file:
            if file.readline(len(header) + 2).splitlines() in ([], [header.encode()]):
                return
    raise FileExistsError(f"{path} holds something else; move it or choose another name")


def write_files(folder: str | os.PathLike[str], files: Mapping[str, bytes]) -> None:
    """Write each file's content under its name, if ``check_folder`` allows all of them."""
    folder = Path(folder)
    check_folder(folder, files)
    folder.mkdir(parents=True, exist_ok=True)
    # Listed first, and beside the old entries, so that an interrupted run can be repeated.
    entries = _read_manifest(folder) | {_entry(name, content) for name, content in files.items()}
    files = {_MANIFEST: b"\n".join(sorted(entries)) + b"\n", **files}
    # Nothing is replaced until everything is written, so a full disk or a kill costs no result.
    with TemporaryDirectory(prefix=".physio-ext-", dir=folder) as staging:
        for name, content in files.items():
            Path(staging, name).write_bytes(content)
        for name in files:
            Path(staging, name).replace(folder / name)


def remove_files(folder: Path, names: Iterable[str]) -> None:
    """Remove those of these files that are unchanged outputs of ``write_files``."""
    written = _read_manifest(folder)
    for name in names:
        if (path := folder / name).is_file() and _entry(name, path.read_bytes()) in written:
            path.unlink()


def write_whole(path: Path, content: bytes) -> None:
    """Replace a file in one step, so that a kill or a full disk leaves the old one."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def csv_bytes(table: "pd.DataFrame") -> bytes:
    """``table`` as CSV. Text that a spreadsheet would run as a formula gets a leading ``'``."""
    text = {name: table[name].map(_inert) for name in table.select_dtypes(exclude="number")}
    return table.assign(**text).rename(columns=_inert).to_csv(index=False).encode()


def _inert(cell: object) -> object:
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell


def _entry(name: str, content: bytes) -> bytes:
    return f"{hashlib.sha256(content).hexdigest()}  {name}".encode()


def _read_manifest(folder: Path) -> set[bytes]:
    manifest = folder / _MANIFEST
    return set(manifest.read_bytes().splitlines()) if manifest.exists() else set()
