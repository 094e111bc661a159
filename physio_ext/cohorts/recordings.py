"""The recordings that a source holds, and reading no more of one than a task needs."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from physio_ext.io import Record, find_records, read_table, wfdb_records
from physio_ext.io.channels import WAVES, NoChannelError, describe, matching
from physio_ext.io.reading import find_tables, is_recording, naming, read_recording
from physio_ext.io.selection import Selection
from physio_ext.io.sheet import local_path
from physio_ext.io.signal import unchecked_signal

PathLike: TypeAlias = str | os.PathLike[str]
#: A folder, recording or table; a DataFrame; records; or a list of paths and records.
Sources: TypeAlias = (
    PathLike | pd.DataFrame | Record | Mapping[str, Record] | Iterable[PathLike | Record]
)

_NUMERIC_PRESSURES = ("map", "sbp", "dbp")


@lru_cache(maxsize=4096)  # A table's thousands of records have the same few channels.
def _matching(
    name: str, sources: tuple[tuple[str, bool], ...], aliases: tuple[tuple[str, str | None], ...]
) -> list[str]:
    return matching(name, dict(sources), dict(aliases))


@dataclass(frozen=True)
class Needs(Selection):
    """With `line`, the arterial wave is read too, unless the three pressures make it needless."""

    line: bool = False

    def choose(self, sources: Mapping[str, bool]) -> list[str]:
        listed, aliases = tuple(sources.items()), tuple((self.aliases or {}).items())

        def found(name: str) -> list[str]:
            return _matching(name, listed, aliases)

        for name in self.channels or ():
            if not found(name):
                raise NoChannelError(f"no channel {name!r}; it has {list(sources)}", name)
        names = [*(self.channels or ()), *self.optional]
        if self.line and not all(map(found, _NUMERIC_PRESSURES)):
            names.append("abp")
        if self.line and not found("map") and not found("abp"):
            raise NoChannelError(f"no 'map' or 'abp'; it has {list(sources)}", "arterial pressure")
        wanted = {source for name in names for source in found(name)}
        return [source for source in sources if source in wanted]


@dataclass(frozen=True)
class Recording:
    """One record: in memory, or in a file with perhaps MIMIC-III's `numerics` beside it.

    `subject`, `start` and `duration` are what is known without reading its samples.
    """

    name: str
    origin: Record | Path
    numerics: Path | None = None
    subject: str | None = None
    start: datetime | None = None
    duration: float = 0.0
    table_options: Mapping[str, Any] | None = None
    table: Path | None = None  #: that a record in memory was read from
    fault: str = ""  #: why not even those three could be read

    @property
    def path(self) -> Path | None:
        return self.origin if isinstance(self.origin, Path) else self.table

    def read(self, needs: Needs) -> Record:
        if isinstance(self.origin, Record):
            return _picked(self.origin, needs)
        if self.table_options is not None:
            records = read_table(self.origin, aliases=needs.aliases, **self.table_options)
            with naming(self.origin):
                if len(records) > 1:
                    raise ValueError("holds several records; give this table itself as the source")
                return _picked(next(iter(records.values())), needs)
        if self.numerics is None:
            return read_recording(self.origin, needs)
        return self._read_pair(self.origin, self.numerics, needs)

    def _read_pair(self, waves: Path, numerics: Path, needs: Needs) -> Record:
        """Both records on the waves' clock. The waves are opened only for what the other lacks."""
        names = [*(needs.channels or ()), *needs.optional]
        slow = [name for name in names if name not in WAVES]  # Both have a RESP, and may an ABP.
        record = read_recording(numerics, Needs((), slow, aliases=needs.aliases))
        assert record.start is not None
        assert self.start is not None
        shift = (record.start - self.start).total_seconds()
        signals = {
            s.source_name: unchecked_signal(s.values, s.times + shift, None, s.unit, s.source_name)
            for s in record.values()
        }
        present = dict.fromkeys(signals, False)
        lacking = [
            name for name in names if name in WAVES or not matching(name, present, needs.aliases)
        ]
        required = [name for name in needs.channels or () if name in lacking]
        needs_wave = needs.line and "map" in lacking
        if required or needs_wave or any(x in WAVES or not describe(x).name for x in lacking):
            rest = replace(needs, channels=required, optional=lacking, line=needs_wave)
            for wave in read_recording(waves, rest).values():
                if (namesake := signals.get(wave.source_name)) is not None:
                    name = describe(wave.source_name, False, needs.aliases).name or "numeric"
                    signals[name] = unchecked_signal(
                        namesake.values, namesake.times, None, namesake.unit, name
                    )
                signals[wave.source_name] = wave
        return needs.record(self.name, signals.values(), self.start, self.subject)

    def files(self) -> list[Path]:
        paths = [path for path in (self.origin, self.numerics) if isinstance(path, Path)]
        parts = (wfdb_records.files_of(path) if path.suffix == ".hea" else [path] for path in paths)
        return [file for part in parts for file in part if file.exists()]

    def fingerprint(self) -> tuple[str, int]:
        """What changes whenever the recording does; and its size in bytes."""
        digest, size = hashlib.sha256(), 0
        for file in self.files():
            stat = file.stat()
            digest.update(repr((file.name, stat.st_size, stat.st_mtime_ns)).encode())
            size += stat.st_size
        for signal in self.origin.values() if isinstance(self.origin, Record) else ():
            digest.update(repr((signal.source_name, signal.unit, signal.rate)).encode())
            digest.update(
                signal.values.tobytes() + (b"" if signal.rate else signal.times.tobytes())
            )
            size += signal.values.nbytes
        names = list(self.origin) if isinstance(self.origin, Record) else self.table_options
        digest.update(repr(names).encode())
        return digest.hexdigest(), size


def _picked(record: Record, needs: Needs) -> Record:
    """The channels needed, under the names that the record already gave them."""
    signals = [
        unchecked_signal(s.values, None if s.rate else s.times, s.rate, s.unit, s.source_name)
        for s in record.values()
    ]
    aliases = {s.source_name: name for name, s in record.items() if name != s.source_name}
    aliases = {s.source_name: aliases.get(s.source_name, s.source_name) for s in signals}
    named = replace(needs, aliases=aliases | dict(needs.aliases or {}))
    chosen = named.choose({signal.source_name: False for signal in signals})
    kept = [named.cut(signal) for signal in signals if signal.source_name in chosen]
    return named.record(record.name, kept, record.start, record.subject)


def find_recordings(
    source: Sources,
    needs: Needs,
    table_options: Mapping[str, Any] | None = None,
    ignore: Iterable[Path] = (),
) -> list[Recording]:
    """Every recording of a source, by name. Of a table, only what `needs` names is read.

    A folder gives its WFDB records and `.vital` files or, if it has none, each table as a record.
    """
    options = {name: value for name, value in (table_options or {}).items() if value is not None}
    found: list[Recording] = []
    headers: list[Path] = []
    if isinstance(source, Mapping) and not isinstance(source, Record):
        found, source = [_in_memory(str(name), each) for name, each in source.items()], []
    single = isinstance(source, str | os.PathLike | pd.DataFrame | Record)
    for item in [source] if single else source:  # type: ignore[union-attr]
        path = local_path(item) if isinstance(item, str | os.PathLike) else None
        if isinstance(item, Record):
            found.append(_in_memory(item.name, item))
        elif path and is_recording(path):
            headers.append(wfdb_records.header_of(path) or path)
        elif path and path.is_dir():
            headers += (files := find_records(path))
            others = {each.resolve() for each in ignore}
            for table in [] if files else find_tables(path):
                if table.resolve() not in others:
                    found.append(_in_table(table.absolute(), needs, options))
        elif path or isinstance(item, pd.DataFrame):
            optional = [*needs.optional, *["abp"] * needs.line]
            wanted: dict[str, Any] = {
                "channels": needs.channels,
                "optional": optional,
                "aliases": needs.aliases,
            }
            records = read_table(path or item, **options | wanted)
            found += [
                replace(_in_memory(*each), table=path and path.absolute())
                for each in records.items()
            ]
        else:
            raise TypeError(f"a source must be a path, a DataFrame or a Record, not {item!r}")
    found += _in_files(sorted({path.absolute() for path in headers}))
    if not found:
        raise ValueError(f"{source if single else 'the source'} holds no recording or table")
    return sorted(_distinct(found), key=lambda recording: recording.name)


def _in_memory(name: str, record: object) -> Recording:
    if not isinstance(record, Record):
        raise TypeError(f"source[{name!r}] must be a Record, not {type(record).__name__}")
    return Recording(name, record, None, record.subject, record.start, record.duration)


def _in_table(path: Path, needs: Needs, options: Mapping[str, Any]) -> Recording:
    """A table has no header, so it is read for its patient and its start, and then let go."""
    found = Recording(Path(path.name.removesuffix(".gz")).stem, path, table_options=options)
    try:
        record = found.read(
            Needs((), [*(needs.channels or ()), *needs.optional], 0, None, needs.aliases)
        )
    except (ValueError, OSError) as error:
        return replace(found, fault=str(error))
    return replace(found, subject=record.subject, start=record.start, duration=record.duration)


def _in_files(paths: list[Path]) -> list[Recording]:
    found = {}
    for path in paths:
        if not path.exists():
            raise FileNotFoundError(f"{path}: no such file")
        found[path] = Recording(path.stem, path)
        if path.suffix == ".hea":
            try:
                with naming(path):
                    found[path] = Recording(path.stem, path, None, *wfdb_records.extent(path))
            except (ValueError, OSError) as error:
                found[path] = Recording(path.stem, path, fault=str(error))
    for path, waves in list(found.items()):
        beside = path.with_name(f"{path.stem}n.hea")
        if beside not in found and waves.start and beside.is_file():
            found |= {beside: _in_files([beside])[0]}
        if waves.start and (numerics := found.get(beside)) and numerics.start:
            end = (numerics.start - waves.start).total_seconds() + found.pop(beside).duration
            found[path] = replace(waves, numerics=beside, duration=max(waves.duration, end))
    return list(found.values())


def _distinct(found: list[Recording]) -> list[Recording]:
    """Files of one name in several folders are named by their folders too."""
    counts = Counter(each.name for each in found)
    paths = [each.origin for each in found if isinstance(each.origin, Path)]
    root = os.path.commonpath(paths) if paths else ""
    renamed = [
        replace(each, name=(each.origin.parent.relative_to(root) / each.name).as_posix())
        if counts[each.name] > 1 and isinstance(each.origin, Path) and len(paths) > 1
        else each
        for each in found
    ]
    name, count = Counter(each.name for each in renamed).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{count} records are named {name!r}; give each a name of its own")
    return renamed
