"""What `physio-ext inspect` prints: channels, rates, units, gaps and the line's quality."""

import os
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from physio_ext.io.quality import Fault, arterial_faults
from physio_ext.io.reading import find_records, find_tables, is_recording, naming, read_recording
from physio_ext.io.record import Record
from physio_ext.io.selection import Selection
from physio_ext.io.sheet import local_path
from physio_ext.io.signal import Signal
from physio_ext.io.tables import read_table

_LISTED = 10  # Names of records, and reasons for leaving files out.


@dataclass
class _Channel:
    """One channel's totals over the records that have it."""

    records: int = 0
    samples: int = 0
    missing: int = 0
    gaps: int = 0
    longest: float = 0
    low: float = np.nan
    high: float = np.nan
    rates: set[float] = field(default_factory=set)  # 0 stands for irregular.
    faults: Counter[Fault] | None = None

    def add(self, signal: Signal, faults: np.ndarray | None) -> None:
        lengths = gap_lengths(signal)
        self.records += 1
        self.samples += len(signal)
        self.missing += int(np.count_nonzero(np.isnan(signal.values)))
        self.gaps += len(lengths)
        self.longest = lengths.max(initial=self.longest)
        self.low = np.fmin.reduce(signal.values, initial=self.low)
        self.high = np.fmax.reduce(signal.values, initial=self.high)
        self.rates.add(signal.rate or 0)
        if faults is not None:
            counts = {kind: np.count_nonzero(faults == kind) for kind in Fault if kind}
            self.faults = (self.faults or Counter()) + Counter(counts)

    def cells(self) -> dict[str, str]:
        rates = [_rate(rate) for rate in sorted(self.rates, reverse=True)]
        present = self.samples - self.missing
        masked = ", ".join(
            f"{_share(count, present)} {kind.name.lower()}"
            for kind, count in (self.faults or Counter()).most_common()
        )
        return {
            "Records": f"{self.records:,}",
            "Rate": ", ".join(rates if len(rates) <= 3 else [rates[0], "...", rates[-1]]),
            "Samples": f"{self.samples:,}",
            "Missing": _share(self.missing, self.samples),
            "Gaps": f"{self.gaps:,}",
            "Longest": _duration(self.longest) if self.gaps else "",
            "Range": f"{self.low:.4g} to {self.high:.4g}" if present else "",
            "Masked": "" if self.faults is None or not present else masked or "none",
        }


def inspect_path(
    path: str | os.PathLike[str],
    selection: Selection,
    *,
    name: str | None = None,
    plot: Path | None = None,
    **table_options: Any,
) -> str:
    """Describe a record, a table or a folder, or only the record called `name` in it.

    The first record is drawn to `plot`. `table_options` go to `read_table`.
    """
    source = local_path(path)
    if plot and plot.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise ValueError(f"{plot}: the plot's name must end in .png, .pdf or .svg")
    channels: dict[tuple[str, str, str], _Channel] = {}
    names: list[str] = []
    subjects, seconds = set(), 0.0
    left_out: list[str] = []
    heading, drawn = "", []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        for record in _records(source, selection, name, table_options, left_out):
            faults = arterial_faults(record)
            for channel, signal in record.items():
                key = (channel, signal.source_name, signal.unit)
                channels.setdefault(key, _Channel()).add(signal, faults.get(channel))
            if not names:
                heading = _heading(record)
                if plot:
                    from physio_ext.io.plotting import plot_record

                    plot_record(record, faults, _printable(heading)).savefig(plot, dpi=110)
                    drawn = [f"Plot of {record.name}: {plot}"]
            names.append(record.name)
            subjects.add(record.subject)
            seconds += record.duration
    if not names:
        wanted = "no records" if name is None else f"no record named {name!r}"
        raise ValueError("; ".join([f"{source}: {wanted}", *left_out[:3]]))

    rows = [
        {"Channel": channel, "Source name": source_name, "Unit": unit} | totals.cells()
        for (channel, source_name, unit), totals in channels.items()
    ]
    lines = [heading]
    if len(names) > 1:
        known = len(subjects - {None})
        people = f"; known subjects: {known:,}" if known else ""
        lines = [
            f"{source}: {len(names):,} records, {_duration(seconds)} in all{people}",
            f"Records: {', '.join(_first(names))}",
        ]
    lines += ["", *_table(rows, omit="Records" if len(names) == 1 else "")]
    notes = [f"Left out {reason}" for reason in left_out]
    notes += dict.fromkeys(f"Note: {warning.message}" for warning in caught)
    if notes or drawn:
        lines += ["", *_first(notes), *drawn]
    return "\n".join(map(_printable, lines))


def gap_lengths(signal: Signal) -> np.ndarray:
    """The seconds that each gap lasts.

    In a regular signal a gap is a run of NaN. In an irregular one it is a wait for the next
    reading of over five times the median wait.
    """
    missing = np.isnan(signal.values)
    if signal.rate is not None:
        edges = np.flatnonzero(np.diff(missing, prepend=False, append=False))
        return (edges[1::2] - edges[::2]) / signal.rate
    waits = np.diff(signal.times[~missing])
    return waits[waits > 5 * np.median(waits)] if len(waits) else waits


def _records(
    source: Path,
    selection: Selection,
    name: str | None,
    table_options: dict[str, Any],
    left_out: list[str],
) -> Iterator[Record]:
    """The records one at a time. In a folder, a file that cannot be read is noted and passed."""
    folder = source.is_dir() and not is_recording(source)
    files = [source]
    if folder:
        files = [file for file in find_records(source) if name in (None, file.stem)]
        files += find_tables(source)
    for file in files:
        try:
            if is_recording(file):
                records = [read_recording(file, selection)]
                yield from (record for record in records if name in (None, record.name))
            else:
                table = read_table(file, channels=selection.channels, **table_options)
                yield from _cut(file, table, selection, name, left_out)
        except (ValueError, OSError) as error:
            if not folder:
                raise
            left_out.append(str(error).partition("; the columns are")[0])


def _cut(
    file: Path,
    table: dict[str, Record],
    selection: Selection,
    name: str | None,
    left_out: list[str],
) -> Iterator[Record]:
    stretch = Selection(start=selection.start, stop=selection.stop)
    for record in table.values():
        if name in (None, record.name):
            try:
                with naming(f"{file}, record {record.name}"):
                    cut = stretch.apply(record) if stretch != Selection() else record
            except ValueError as error:
                left_out.append(str(error))
            else:
                yield cut


def _heading(record: Record) -> str:
    facts = [f"Record {record.name}", _duration(record.duration)]
    if record.subject is not None:
        facts.insert(1, f"subject {record.subject}")
    if record.start is not None:
        facts.append(f"from {record.start.isoformat(' ', 'seconds')}")
    return ", ".join(facts)


def _table(rows: list[dict[str, str]], omit: str) -> list[str]:
    """Plain columns, so that no name is wrapped, cut short or taken for markup."""
    columns = [name for name in rows[0] if name != omit] if rows else []
    cells = [columns, *([row[name] for name in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in cells]


def _first(items: list[str]) -> list[str]:
    return [*items[:_LISTED], *[f"and {len(items) - _LISTED:,} more"] * (len(items) > _LISTED)]


def _printable(text: str) -> str:
    """A file's names must not steer the terminal."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def _share(part: int, whole: int) -> str:
    share = f"{part / max(whole, 1):.1%}"
    return {"0.0%": "<0.1%", "100.0%": ">99.9%"}.get(share, share) if 0 < part < whole else share


def _rate(rate: float) -> str:
    if not rate:
        return "irregular"
    return f"{rate:g} Hz" if rate >= 1 else f"every {_duration(1 / rate)}"


def _duration(seconds: float) -> str:
    for unit, size in ("d", 86400), ("h", 3600), ("min", 60):
        if seconds >= 2 * size:
            return f"{seconds / size:,.1f} {unit}"
    return f"{seconds:.3g} s"
