"""A cohort's files. docs/formats.md describes them.

Records are appended to a data folder, each followed by a line in its journal, so a killed build
loses at most the records in progress. `cohort.json` is written last and in one step. Until then an
earlier cohort in the folder stays whole.
"""

import errno
import fcntl
import json
import os
import re
import secrets
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from physio_ext.cohorts.extraction import WINDOW, Aside, Extract
from physio_ext.files import write_whole

FORMAT, VERSION = "physio_ext.Cohort", 1
MANIFEST = "cohort.json"
ARRAYS = {"signals": np.dtype("<f4"), "windows": WINDOW}
_JOURNAL = "journal.jsonl"
_DATA_FOLDER = re.compile(r"data-[0-9a-f]{16}")

#: A record's line of the journal. Under each name of `ARRAYS` it has `[start, count, CRC-32]`.
Entry = dict[str, Any]


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    if not path.is_file():
        cause = "its build did not finish; run it again" if _data_folders(folder) else "no cohort"
        raise FileNotFoundError(f"{folder} has no {MANIFEST}: {cause}")
    manifest = _parse(path)
    if manifest.get("version") != VERSION:
        raise ValueError(
            f"{path} has format version {manifest.get('version')!r}, but this release reads "
            f"version {VERSION}; upgrade physio_ext"
        )
    if manifest.pop("crc32", None) != _checksum(manifest):
        raise ValueError(f"{path} is damaged: it does not match its checksum; build it again")
    return manifest


def _parse(path: Path) -> dict[str, Any]:
    try:
        manifest = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is damaged or is not a cohort: {error}") from None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise ValueError(f"{path} is not a cohort of physio_ext")
    return manifest


def _checksum(content: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(content).encode())


def _sealed(content: dict[str, Any]) -> bytes:
    return json.dumps(content | {"crc32": _checksum(content)}, allow_nan=False).encode() + b"\n"


def _data_folders(folder: Path) -> list[Path]:
    found = folder.iterdir() if folder.is_dir() else ()
    return [each for each in found if _DATA_FOLDER.fullmatch(each.name) and not each.is_symlink()]


class Data:
    """One data folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, array: str) -> Path:
        return self.folder / f"{array}.bin"

    def entries(self) -> Iterator[Entry]:
        """The journal's whole lines."""
        with suppress(FileNotFoundError), (self.folder / _JOURNAL).open("rb") as journal:
            for line in journal:
                with suppress(ValueError, KeyError, TypeError, AttributeError):
                    if (entry := json.loads(line)).pop("crc32") == _checksum(entry):
                        yield entry

    def blocks(self, entry: Entry, array: str) -> Iterator[bytes]:
        """An entry's bytes. They are read, not mapped, so that memory does not fill with them."""
        start, count = (x * ARRAYS[array].itemsize for x in entry[array][:2])
        with self.path(array).open("rb") as file:
            file.seek(start)
            while count and (block := file.read(min(count, 2**22))):
                count -= len(block)
                yield block

    def is_intact(self, entry: Entry) -> bool:
        for array in ARRAYS:
            checksum = 0
            with suppress(FileNotFoundError):
                for block in self.blocks(entry, array):
                    checksum = zlib.crc32(block, checksum)
            if checksum != entry[array][2]:
                return False
        return True

    def remove(self) -> None:
        for path in *map(self.path, ARRAYS), self.folder / _JOURNAL:
            path.unlink(missing_ok=True)
        with suppress(OSError):  # It holds somebody else's file.
            self.folder.rmdir()


class Writer:
    """Adds records to a cohort's folder. `done` holds those that it has, by key."""

    def __init__(self, folder: Path, keys: set[str], stack: ExitStack) -> None:
        self._folder = folder
        self.done: dict[str, Entry] = {}
        reusable: dict[str, tuple[Data, Entry]] = {}
        clean: list[tuple[Data, dict[str, Entry]]] = []
        for data in map(Data, _data_folders(folder)):
            entries = list(data.entries())
            good = {e["key"]: e for e in entries if e["key"] in keys and data.is_intact(e)}
            reusable |= {key: (data, entry) for key, entry in good.items()}
            if good and len(good) == len(entries):
                clean.append((data, good))
        # Where a record has changed or gone, the others move out, so that none of it stays behind.
        fresh = Data(folder / f"data-{secrets.token_hex(8)}")
        self.data, self.done = max(clean, key=lambda each: len(each[1]), default=(fresh, {}))
        self.is_new = self.data is fresh
        self.data.folder.mkdir(exist_ok=True)
        paths = {array: self.data.path(array) for array in ARRAYS}
        paths[_JOURNAL] = self.data.folder / _JOURNAL
        self._files = {name: stack.enter_context(path.open("ab")) for name, path in paths.items()}
        for array, dtype in ARRAYS.items():  # A kill may have left part of an item, or of a line.
            self._files[array].write(bytes(-self._files[array].tell() % dtype.itemsize))
        self._files[_JOURNAL].write(b"" if self.is_new else b"\n")
        for key, (data, entry) in reusable.items():
            if key not in self.done:
                self._append(entry, {array: data.blocks(entry, array) for array in ARRAYS})

    def add(self, key: str, extract: Extract | Aside) -> None:
        if isinstance(extract, Aside):
            self._append({"key": key, "aside": extract}, dict.fromkeys(ARRAYS, ()))
            return
        entry: Entry = vars(extract) | {"key": key, "channels": {}}
        entry["label_sum"] = float(extract.windows["label"].sum())
        position = 0
        for name, values in extract.signals.items():
            entry["channels"][name] = position
            position += len(values)
        signals = (np.ascontiguousarray(x, ARRAYS["signals"]) for x in extract.signals.values())
        self._append(entry, {"signals": signals, "windows": [extract.windows.tobytes()]})

    def _append(self, entry: Entry, arrays: Mapping[str, Iterable[Any]]) -> None:
        entry = entry.copy()
        for array, blocks in arrays.items():
            file, size, checksum = self._files[array], ARRAYS[array].itemsize, 0
            start = file.tell()
            for block in blocks:
                file.write(block)
                checksum = zlib.crc32(block, checksum)
            file.flush()
            entry[array] = [start // size, (file.tell() - start) // size, checksum]
        self._files[_JOURNAL].write(_sealed(entry))
        self._files[_JOURNAL].flush()
        self.done[entry["key"]] = entry

    def finish(self, manifest: dict[str, Any]) -> None:
        """Make this the folder's cohort."""
        for file in self._files.values():
            file.flush()
            os.fsync(file.fileno())
        header = {"format": FORMAT, "version": VERSION, "data": self.data.folder.name}
        write_whole(self._folder / MANIFEST, _sealed(header | manifest))
        for other in _data_folders(self._folder):
            if other != self.data.folder:
                Data(other).remove()


def check_target(folder: Path) -> None:
    """Raise unless a cohort can be written to a folder without replacing anything else."""
    if os.path.lexists(folder) and not folder.is_dir():
        raise NotADirectoryError(f"cannot write a cohort to {folder}: it is not a folder")
    path = folder / MANIFEST
    if not os.path.lexists(path):
        return
    try:
        version = _parse(path).get("version")
    except (ValueError, OSError):
        raise FileExistsError(
            f"{path} is damaged or is not a cohort; move it or choose another folder"
        ) from None
    if version != VERSION:
        read_manifest(folder)


@contextmanager
def _naming(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        advice = "make room and run it again, which keeps the finished records"
        raise OSError(
            error.errno, f"cannot write to {folder}: {error.strerror}; {advice}"
        ) from None


@contextmanager
def writing(folder: Path, keys: set[str]) -> Iterator[Writer]:
    """A writer that keeps whatever the folder already has of the records with these keys."""
    folder.mkdir(parents=True, exist_ok=True)
    with _naming(folder), ExitStack() as stack:
        handle = os.open(folder, os.O_RDONLY)
        stack.callback(os.close, handle)
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FileExistsError(f"another process is building a cohort in {folder}") from None
        except OSError:  # Some cluster file systems have no locks.
            pass
        yield Writer(folder, keys, stack)
