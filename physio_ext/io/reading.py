"""One record from any format, and the records under a folder."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from physio_ext.io import vital_files, wfdb_records
from physio_ext.io.channels import Aliases, NoChannelError, listed
from physio_ext.io.record import Record
from physio_ext.io.selection import Selection
from physio_ext.io.sheet import Source, local_path
from physio_ext.io.tables import read_table

_TABLES = (".csv", ".csv.gz", ".tsv", ".tsv.gz", ".parquet", ".pq")


def read(
    path: Source,
    *,
    channels: Sequence[str] | None = None,
    optional: Sequence[str] = (),
    start: float | None = None,
    stop: float | None = None,
    aliases: Aliases | None = None,
) -> Record:
    """Read a local WFDB record, a `.vital` file or a table of one record, as it was recorded.

    Args:
        path: A WFDB header, with or without `.hea`; a `.vital` file; or what `read_table` takes.
        channels: Read only these, given by standard or source name. Each must be there.
        optional: Beside `channels`, read these where the record has them.
        start, stop: Read only this stretch, in seconds from the record's start. The result's
            second zero is `start`. A `stop` past the end reads to the end.
        aliases: Source names and the names to give them, overriding `ALIASES`.
    """
    channels, optional = channels and listed(channels), listed(optional)
    selection = Selection(channels, optional, 0 if start is None else start, stop, aliases)
    if not isinstance(path, pd.DataFrame):
        if is_recording(file := local_path(path)):
            return read_recording(file, selection)
        if file.is_dir():
            raise IsADirectoryError(f"{file}: a folder; px.io.find_records lists the records in it")
    records = read_table(path, channels=channels, optional=optional, aliases=aliases)
    with naming("DataFrame" if isinstance(path, pd.DataFrame) else path):
        if len(records) > 1:
            raise ValueError(f"holds {len(records):,} records; read it with px.read_table")
        return selection.apply(*records.values())


def is_recording(path: Path) -> bool:
    """Whether `read` takes this path for a WFDB record or a `.vital` file, and not a table."""
    return path.suffix.lower() == ".vital" or wfdb_records.header_of(path) is not None


def read_recording(path: Path, selection: Selection) -> Record:
    """Read a WFDB record or a `.vital` file."""
    with naming(path):
        if path.suffix.lower() == ".vital":
            return vital_files.read_vital(path, selection)
        return wfdb_records.read_wfdb(path, selection)


def find_records(folder: str | os.PathLike[str]) -> list[Path]:
    """The WFDB headers and `.vital` files under a folder, sorted, without segments or layouts.

    A damaged file is listed, so that reading it gives the reason.
    """
    found: list[Path] = []
    for files in _walk(folder):
        found += wfdb_records.masters([file for file in files if file.suffix == ".hea"])
        found += [file for file in files if file.suffix.lower() == ".vital"]
    return sorted(found)


def find_tables(folder: str | os.PathLike[str]) -> list[Path]:
    """The tables under a folder that are not part of a WFDB record."""
    files = (file for each in _walk(folder) for file in each)
    return [f for f in files if f.name.lower().endswith(_TABLES) and not is_recording(f)]


def _walk(folder: str | os.PathLike[str]) -> Iterator[list[Path]]:
    """The files of a folder and of each one below it, hidden ones apart."""

    def fail(error: OSError) -> None:
        raise error

    root = local_path(folder)
    if not root.is_dir():
        raise FileNotFoundError(f"{root}: {'not a' if root.exists() else 'no such'} folder")
    seen = set()
    for parent, children, names in os.walk(root, onerror=fail, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:  # A link to a folder already walked.
            children.clear()
            continue
        seen.add(real)
        children[:] = sorted(child for child in children if not child.startswith("."))
        yield [Path(parent, name) for name in sorted(names) if not name.startswith(".")]


@contextmanager
def naming(label: object) -> Iterator[None]:
    """Put the file's name before the cause of an error."""
    try:
        yield
    except FileNotFoundError as error:
        absent = Path(error.filename or str(error)).name
        cause = "no such file" if absent == Path(str(label)).name else f"{absent} is missing"
        raise FileNotFoundError(f"{label}: {cause}") from error
    except OSError as error:
        raise type(error)(f"{label}: {error}") from error
    except NoChannelError as error:
        raise NoChannelError(f"{label}: {error}", error.channel) from None
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{label}: {str(error).removeprefix(f'{label}: ')}") from error
