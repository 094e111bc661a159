"""Records from a wide table (a column a channel) or a long one (a row a reading)."""

import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from physio_ext.io.cells import is_text, numbers
from physio_ext.io.channels import Aliases, choose, describe, fold
from physio_ext.io.record import Record
from physio_ext.io.series import Timeline, run_starts
from physio_ext.io.sheet import RECORD_COLUMNS, SUBJECT_COLUMNS, Sheet, Source, read_sheet
from physio_ext.io.signal import Signal
from physio_ext.io.times import TIME_COLUMNS, Times, join_date, read_times

_CHANNEL_COLUMNS = ("channel", "signal", "parameter", "variable", "label", "name", "itemid")
_VALUE_COLUMNS = ("valuenum", "value", "reading")
_UNIT_COLUMNS = ("unit", "units", "valueuom")


class _Rows(NamedTuple):
    """The table's rows, sorted by record and time."""

    order: np.ndarray | slice  # Sorts any column of the sheet.
    records: np.ndarray
    seconds: np.ndarray
    ends: np.ndarray  # For each record, like `starts`.
    starts: list[datetime | None]


def read_table(
    path: Source,
    *,
    record: str | Literal[False] | None = None,
    time: str | None = None,
    channel: str | None = None,
    value: str | None = None,
    subject: str | None = None,
    channels: Sequence[str] | None = None,
    optional: Sequence[str] = (),
    aliases: Aliases | None = None,
    time_unit: str | None = None,
    time_format: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
    max_days: float = 366,
) -> dict[str, Record]:
    """Read a CSV file (which may be gzipped), a Parquet file or a DataFrame as records by name.

    With timestamps, a record starts at its earliest row; elapsed times keep their zero. Rows may
    come in any order, and readings at the same time are averaged.

    Args:
        record, time, subject: Column names, where they are not the usual ones. `record=False`
            reads the whole table as one record.
        channel, value: The columns of a long table, likewise.
        channels: Read only these channels, given by standard or source name.
        optional: Beside `channels`, read these if the table has them.
        aliases: Source names and the names to give them, overriding `ALIASES`.
        time_unit: The unit of elapsed times: "ms", "s", "min", "h" or "d". By default the one
            that the column's name ends with, or else seconds.
        time_format: A `strptime` format, "unix" or "excel".
        decimal: "." or ",", for a table whose numbers do not show which it uses.
        encoding: The encoding of a text file.
        max_days: A record that lasts longer is taken to hold a mistyped time, and is an error.
    """
    sheet = read_sheet(path, [time] if time else TIME_COLUMNS, encoding)
    time = sheet.find(time, TIME_COLUMNS)
    if time is None:
        raise sheet.missing("no time column; name it with time=")
    sheet = join_date(sheet, time)
    value = sheet.find(value, _VALUE_COLUMNS)
    channel = sheet.find(channel, _CHANNEL_COLUMNS if value else ())
    if value and not channel and not channels:
        raise sheet.missing(
            f"no channel column for the values in {value!r}; name it with channel=, "
            "or list the columns of a wide table in channels="
        )
    if channel and not value:
        raise sheet.missing("no value column; name it with value=")
    subject = sheet.find(subject, SUBJECT_COLUMNS)
    if record is not False:
        record = sheet.find(record, RECORD_COLUMNS) or subject
        if record is None:
            _check_one_record(sheet, [time, channel, value], aliases)
    if record:
        codes, names = sheet.labels(record)
    else:
        stem = "record" if isinstance(path, pd.DataFrame) else Path(path).name.removesuffix(".gz")
        codes, names = np.zeros(len(sheet.columns[time]), np.intp), [Path(stem).stem]

    times = read_times(sheet, time, time_unit, time_format, decimal)
    rows = _sort(sheet, time, codes, times, max_days)
    if channel and value:
        found = _long(sheet, rows, channel, value, channels, optional, aliases, decimal)
    else:
        identifiers = {fold(name) for name in (*RECORD_COLUMNS, time, record or "", subject or "")}
        sources = [name for name in sheet.columns if fold(name) not in identifiers]
        found = _wide(sheet, rows, sources, channels, optional, aliases, decimal)
    signals: list[list[Signal]] = [[] for _ in names]
    for index, signal in found:
        signals[index].append(signal)
    if not any(signals):
        raise sheet.missing("no column of readings")
    subjects = _one_each(sheet, subject, codes, "subject of its record") if subject else {}
    return {
        name: Record(
            name,
            signals[i],
            start=rows.starts[i],
            subject=subjects.get(i),
            id_column=record or None,
            aliases=aliases,
        )
        for i, name in enumerate(names)
    }


def _check_one_record(sheet: Sheet, used: list[str | None], aliases: Aliases | None) -> None:
    """Refuse to merge patients because their column has an unfamiliar name."""
    for position, name in enumerate(sheet.columns):
        suspect = position == 0 or fold(name).endswith(("id", "mrn", "number"))
        unknown = name not in used and describe(name, aliases=aliases).name is None
        if suspect and unknown and len(sheet.text(name).unique()) > 1:
            raise sheet.error(
                f"no record column; pass record={name!r} if that names the records, "
                "or remove it if the table is one record"
            )


def _sort(sheet: Sheet, column: str, codes: np.ndarray, times: Times, max_days: float) -> _Rows:
    values = times.values
    order: np.ndarray | slice = slice(None)
    same = codes[1:] == codes[:-1]
    if (codes[1:] < codes[:-1]).any() or (same & (values[1:] < values[:-1])).any():
        order = np.lexsort((values, codes))
    codes, values = codes[order], values[order]
    firsts = run_starts(codes)
    counts = np.diff(firsts, append=len(codes))
    stamped = values.dtype.kind == "M"
    seconds = values
    if stamped:
        seconds = (values - np.repeat(values[firsts], counts)).view(np.int64) / 1e6
    if (far := np.abs(seconds) > max_days * 86400).any():
        members = np.flatnonzero(codes == codes[far.argmax()])
        stray = members[np.abs(seconds[members] - np.median(seconds[members])).argmax()]
        hint = "" if stamped else ", or pass time_unit or time_format='unix'"
        raise sheet.cell_error(
            column,
            np.arange(len(codes))[order][stray],
            f"makes its record last {np.abs(seconds[members]).max() / 86400:,.0f} days; "
            f"correct it, raise max_days={max_days:g}{hint}",
        )
    starts: list[datetime | None] = [None] * len(firsts)
    if stamped:
        starts = [t.replace(tzinfo=UTC if times.zoned else None) for t in values[firsts].tolist()]
    return _Rows(order, codes, seconds, seconds[firsts + counts - 1], starts)


def _choose(
    sheet: Sheet,
    sources: list[str],
    channels: Sequence[str] | None,
    optional: Sequence[str],
    aliases: Aliases | None,
) -> list[str]:
    """The source names that `channels` asks for."""
    try:
        # Whether RESP is a wave is not known yet, so it answers to both of its names.
        either = choose(dict.fromkeys(sources, True), (), aliases, [*(channels or ()), *optional])
        chosen = choose(dict.fromkeys(sources, False), channels, aliases, [*optional, *either])
    except ValueError as error:
        raise sheet.error(str(error)) from None
    if optional and not chosen:
        raise sheet.error(f"no channel {optional[0]!r}; the channels are {sources}")
    return chosen


def _wide(
    sheet: Sheet,
    rows: _Rows,
    sources: list[str],
    channels: Sequence[str] | None,
    optional: Sequence[str],
    aliases: Aliases | None,
    decimal: str | None,
) -> Iterator[tuple[int, Signal]]:
    sources = _choose(sheet, sources, channels, optional, aliases)
    if channels is None:
        sources = [source for source in sources if not _is_annotation(sheet, source, aliases)]
    with ThreadPoolExecutor(pa.cpu_count()) as pool:  # Arrow parses without the GIL.
        columns = pool.map(lambda source: numbers(sheet, source, decimal)[rows.order], sources)
        timeline = Timeline(rows.records, rows.seconds, rows.ends)
        for source, values in zip(sources, columns, strict=True):
            yield from timeline.signals(values, source, "", aliases)


def _is_annotation(sheet: Sheet, column: str, aliases: Aliases | None) -> bool:
    """Whether a column is text beside the readings, such as a note. If so, say that it is lost."""
    if describe(column, aliases=aliases).name or not is_text(sheet, column):
        return False
    if any(describe(cell).name for cell in sheet.text(column).unique()[:50].to_pylist()):
        raise sheet.error(
            f"column {column!r} holds channel names; for a long table, pass "
            f"channel={column!r} and value=, and for a wide one, channels="
        )
    warnings.warn(f"{sheet.label}: column {column!r} is text and is left out", stacklevel=2)
    return True


def _long(
    sheet: Sheet,
    rows: _Rows,
    channel: str,
    value: str,
    channels: Sequence[str] | None,
    optional: Sequence[str],
    aliases: Aliases | None,
    decimal: str | None,
) -> Iterator[tuple[int, Signal]]:
    codes, spellings = sheet.labels(channel)
    # "HR" and "hr" are one channel, under the spelling that comes first.
    first = {fold(name): index for index, name in reversed(list(enumerate(spellings)))}
    merged = [first[fold(name)] for name in spellings]
    codes = np.array(merged, np.min_scalar_type(len(merged)))[codes]
    distinct = [spellings[index] for index in sorted(first.values())]
    wanted = [first[fold(name)] for name in _choose(sheet, distinct, channels, optional, aliases)]
    keep = np.isin(codes, wanted) if channels is not None else slice(None)
    kept = sheet.select(keep) if isinstance(keep, np.ndarray) else sheet
    values = np.full(len(codes), np.nan)
    values[keep] = numbers(kept, value, decimal)
    unit = sheet.find(None, _UNIT_COLUMNS)
    units = _one_each(kept, unit, codes[keep], "unit of its channel") if unit else {}

    codes, values = codes[rows.order], values[rows.order]
    members = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum())
    for code in wanted:
        at = members[code]
        timeline = Timeline(rows.records[at], rows.seconds[at], rows.ends)
        yield from timeline.signals(values[at], spellings[code], units.get(code, ""), aliases)


def _one_each(sheet: Sheet, column: str, groups: np.ndarray, role: str) -> dict[int, str]:
    """The one text that `column` has in each group of rows, blanks apart."""
    pairs = pd.DataFrame({"group": groups, "text": sheet.text(column).to_pandas()})
    pairs = pairs[pairs["text"] != ""].drop_duplicates()
    if (second := pairs["group"].duplicated()).any():
        raise sheet.cell_error(column, second.idxmax(), f"differs from the earlier {role}")
    return dict(zip(pairs["group"].tolist(), pairs["text"], strict=True))
