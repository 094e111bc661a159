"""Fetching chosen records from PhysioNet. Nothing else in the package touches the network.

wfdb fetches the files, VitalDB's included: the vitaldb package has no function that saves an open
case as it is, and its reader takes a dropped connection for the end of the file.
"""

import os
import posixpath
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from physio_ext.io.clinical.vitaldb_cases import CLINICAL_TABLE

_NAME = r"\w[\w.+-]*"
_VITALDB_CASES = 6388
_VERSIONS = {"vitaldb": "1.0.0", "mimic3wdb-matched": "1.0", "mimic4wdb": "0.1.0"}


def download_records(
    database: str,
    records: Iterable[str | int],
    out: str | os.PathLike[str],
    *,
    progress: Callable[[Path, bool], object] | None = None,
) -> list[Path]:
    """Fetch records of an open database into `out/name/version`, in PhysioNet's layout.

    Files that are already there are neither fetched nor changed. A record's files appear only
    when all have arrived, its header last. The first failure stops the download; repeating the
    call carries on from that record.

    Args:
        database: Its name and version on PhysioNet, such as "mitdb/1.0.0". The name is enough for
            "vitaldb", "mimic3wdb-matched" and "mimic4wdb".
        records: Paths in the database, such as "p00/p000020/p000020-2183-04-28-17-47". For
            VitalDB, case ids or ranges such as "1-50"; the clinical table comes with them.
        progress: Called with each record's path, and whether anything had to be fetched.

    Returns:
        Each record's header or `.vital` file, in the order asked for.
    """
    if database in _VERSIONS:
        database = f"{database}/{_VERSIONS[database]}"
    if not re.fullmatch(rf"{_NAME}/\d[\d.]*", database):
        raise ValueError(
            f"the database must be one of {', '.join(_VERSIONS)}, or a name and a version such "
            f"as 'mitdb/1.0.0', not {database!r}"
        )
    names = [str(name) for name in ([records] if isinstance(records, str | int) else records)]
    if not names:
        raise ValueError("name at least one record to download")
    if database.startswith("vitaldb/"):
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
        staging, fetched, seen = Path(temporary), [], {file}

        def fetch(name: str) -> None:
            if os.path.lexists(folder / name):
                place = folder
            else:
                _fetch(database, name, place := staging)
                fetched.append(name)
            for part in _parts(name, place):
                if part not in seen:
                    seen.add(part)
                    fetch(part)

        # wfdb.download_records would do this walk, but it needs a further package, asks for the
        # signal file "~" of MIMIC-IV's layout headers, and misses its numerics.
        fetch(file)
        if database.startswith("mimic4wdb/"):
            with suppress(FileNotFoundError):  # No header says whether there are numerics.
                fetch(f"{file.removesuffix('.hea')}n.csv.gz")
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
        names = [s.file_name for s in header.signals if s.file_name not in (None, "~")]
    if strays := [name for name in names if not re.fullmatch(_NAME, name)]:
        raise ValueError(f"{file} names {strays[0]!r}, which is not a file beside it")
    return [str(PurePosixPath(file).with_name(name)) for name in names]


def _fetch(database: str, file: str, folder: Path) -> None:
    from wfdb.io.download import config, dl_full_file

    url = posixpath.join(config.db_index_url, database, file)
    (folder / file).parent.mkdir(parents=True, exist_ok=True)
    try:
        dl_full_file(url, folder / file)
    except OSError as error:
        kind = FileNotFoundError if isinstance(error, FileNotFoundError) else OSError
        raise kind(f"could not download {file}: {error}") from error
