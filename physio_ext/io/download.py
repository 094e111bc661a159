"""Fetching chosen records from PhysioNet. Nothing else in the package touches the network.

VitalDB's cases come from PhysioNet's copy too, where wfdb checks each file's checksum: the
vitaldb package has no function that saves a case as it is, and its reader takes a dropped
connection for the end of the file.
"""

import io
import os
import re
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout, suppress
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from physio_ext.io.clinical.vitaldb_cases import CLINICAL_TABLE

_NAME = r"\w[\w.+-]*"
_VITALDB_CASES = 6388


def download_records(
    database: str,
    records: Iterable[str | int],
    out: str | os.PathLike[str],
    *,
    progress: Callable[[Path, bool], object] | None = None,
) -> list[Path]:
    """Fetch records of a database's latest version into `out/database`, in PhysioNet's layout.

    Files that are already there are neither fetched nor changed. A record's files appear only
    when all have arrived, its header last. The first failure stops the download; repeating the
    call carries on from that record.

    Args:
        database: Its name on PhysioNet, such as "mimic3wdb-matched" or "vitaldb".
        records: Paths in the database, such as "p00/p000020/p000020-2183-04-28-17-47". For
            VitalDB, case ids or ranges such as "1-50"; the clinical table comes with them.
        progress: Called with each record's path, and whether anything had to be fetched.

    Returns:
        Each record's header or `.vital` file, in the order asked for.
    """
    if not re.fullmatch(_NAME, database):
        raise ValueError(
            f"the database must be its name alone, such as 'mimic4wdb', not {database!r}; "
            "folders belong in the records' paths"
        )
    names = [str(name) for name in ([records] if isinstance(records, str | int) else records)]
    if not names:
        raise ValueError("name at least one record to download")
    if database == "vitaldb":
        files = [f"vital_files/{case:04}.vital" for name in names for case in _cases(name)]
        extras = [CLINICAL_TABLE]
    else:
        files, extras = [_header(name) for name in names], []
    folder = Path(out).expanduser() / database
    files = list(dict.fromkeys(files))
    for file in extras + files:
        fetched = _complete(database, file, folder)
        if progress:
            progress(folder / file, fetched)
    return [folder / file for file in files]


def _cases(name: str) -> range:
    if match := re.fullmatch(r"(\d+)(?:-(\d+))?", name):
        first, last = int(match[1]), int(match[2] or match[1])
        if 1 <= first <= last <= _VITALDB_CASES:
            return range(first, last + 1)
    raise ValueError(
        f"a VitalDB case is a number from 1 to {_VITALDB_CASES}, or a range such as 1-50, "
        f"not {name!r}"
    )


def _header(name: str) -> str:
    if not re.fullmatch(f"{_NAME}(/{_NAME})*", name):
        raise ValueError(
            f"a record is its path in the database, such as "
            f"'p00/p000020/p000020-2183-04-28-17-47', not {name!r}"
        )
    return f"{name.removesuffix('.hea')}.hea"


def _complete(database: str, file: str, folder: Path) -> bool:
    """Fetch whatever `folder` lacks of `file` and the files that it names. True if anything."""
    folder.mkdir(parents=True, exist_ok=True)
    # Beside the destination, so that moving a finished file there is atomic.
    with TemporaryDirectory(prefix=".incomplete-", dir=folder) as temporary:
        staging, fetched = Path(temporary), []

        def fetch(names: list[str]) -> None:
            if absent := [name for name in names if not os.path.lexists(folder / name)]:
                _fetch(database, absent, staging)
                fetched.extend(absent)

        # wfdb.download_records would do this walk, but asks for the signal file "~" of
        # MIMIC-IV's layout headers, and misses its numerics.
        level, seen = [file], {file}
        while level:
            fetch(level)
            named = (
                part
                for name in level
                for part in _parts(name, staging if (staging / name).exists() else folder)
            )
            level = [name for name in dict.fromkeys(named) if name not in seen]
            seen.update(level)
        if database == "mimic4wdb":
            with suppress(FileNotFoundError):  # No header says whether there are numerics.
                fetch([f"{file.removesuffix('.hea')}n.csv.gz"])
        for name in reversed(fetched):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            if not os.path.lexists(folder / name):
                (staging / name).rename(folder / name)
    return bool(fetched)


def _parts(file: str, folder: Path) -> list[str]:
    """The segment headers or signal files that `file` names, if it is a header."""
    import wfdb

    if not file.endswith(".hea"):
        return []
    try:
        header = wfdb.read_header(folder / file)
    except (ValueError, IndexError) as error:
        raise ValueError(f"{folder / file}: not a WFDB header: {error}") from error
    if isinstance(header, wfdb.MultiSegmentHeader):
        names = [f"{segment.name}.hea" for segment in header.segments if segment.name != "~"]
    else:
        names = [signal.file_name for signal in header.signals if signal.file_name != "~"]
    if strays := [name for name in names if not re.fullmatch(_NAME, name)]:
        raise ValueError(f"{file} names {strays[0]!r}, which is not a file beside it")
    return [str(PurePosixPath(file).with_name(name)) for name in names]


def _fetch(database: str, files: list[str], folder: Path) -> None:
    import wfdb

    try:
        with redirect_stdout(io.StringIO()):
            wfdb.dl_files(database, str(folder), files)
    except Exception as error:  # Those of the physionet package derive from Exception itself.
        kind = FileNotFoundError if isinstance(error, FileNotFoundError) else OSError
        others = f" and {len(files) - 1} more" if len(files) > 1 else ""
        raise kind(f"{database}: could not download {files[0]}{others}: {error}") from error
