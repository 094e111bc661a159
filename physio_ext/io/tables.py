"""Records from a wide table (a column a channel) or a long one (a row a reading)."""

import operator
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from physio_ext.io.cells import is_text, numbers
from physio_ext.io.channels import WAVES, Aliases, choose, describe, fold, listed, same_unit
from physio_ext.io.identity import check_records
from physio_ext.io.record import Record
from physio_ext.io.selection import Selection
from physio_ext.io.series import Rows, Timeline, run_starts
from physio_ext.io.sheet import RECORD_COLUMNS, SUBJECT_COLUMNS, Sheet, Source, read_sheet
from physio_ext.io.signal import Signal
from physio_ext.io.times import TIME_COLUMNS, Times, time_column

_CHANNEL_COLUMNS = ("channel", "signal", "parameter", "variable", "label", "name", "itemid")
_VALUE_COLUMNS = ("valuenum", "value", "reading")
_UNIT_COLUMNS = ("unit", "units", "valueuom")
_THREADED_ROWS = 20_000  # With fewer, starting threads costs more than they save.
_CROWDED = 10  # Rows at each time. So many are a clock too coarse for a wave, not repeats.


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
    if not max_days > 0:
        raise ValueError(f"max_days must be positive, not {max_days!r}")
    sheet = read_sheet(path, [time] if time else TIME_COLUMNS, encoding)
    sheet, time, times = time_column(sheet, time, TIME_COLUMNS, time_unit, time_format, decimal)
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
    guessed = record is None
    if record is not False:
        record = sheet.find(record, RECORD_COLUMNS) or subject
    if record:
        codes, names = sheet.labels(record)
    else:
        stem = "record" if isinstance(path, pd.DataFrame) else re.sub(r"(?i)\.gz$", "", str(path))
        codes, names = np.zeros(len(sheet.columns[time]), np.intp), [Path(stem).stem]

    rows = _sort(codes, times)
    if guessed:
        used = (record or None, subject, time, channel, value, sheet.find(None, _UNIT_COLUMNS))
        check_records(sheet, record or None, used, aliases, rows, channel)
    _check_length(sheet, time, rows, max_days)
    wanted = Selection(channels and listed(channels), listed(optional), aliases=aliases)
    if channel and value:
        found = _long(sheet, rows, channel, value, wanted, decimal)
    else:
        identifiers = {fold(name) for name in (*RECORD_COLUMNS, time, record or "", subject or "")}
        sources = [name for name in sheet.columns if fold(name) not in identifiers]
        found = _wide(sheet, rows, sources, wanted, decimal)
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


def _sort(codes: np.ndarray, times: Times) -> Rows:
    values, stamped = times.values, times.values.dtype.kind == "M"
    order: np.ndarray | slice = slice(None)
    small = codes.astype(np.min_scalar_type(codes.max()))  # NumPy sorts 16 bits in linear time.
    if (codes[1:] < codes[:-1]).any():
        order = np.argsort(small, kind="stable")
    codes, values = codes[order], values[order]
    if ((codes[1:] == codes[:-1]) & (values[1:] < values[:-1])).any():
        order = np.argsort(times.values.view(np.int64) if stamped else times.values)
        order = order[np.argsort(small[order], kind="stable")]
        values = times.values[order]
    firsts = run_starts(codes)
    counts = np.diff(firsts, append=len(codes))
    seconds = values
    starts: list[datetime | None] = [None] * len(firsts)
    if stamped:
        seconds = (values - np.repeat(values[firsts], counts)).view(np.int64) / 1e6
        starts = [t.replace(tzinfo=UTC if times.zoned else None) for t in values[firsts].tolist()]
    return Rows(order, codes, seconds, seconds[firsts + counts - 1], starts)


def _check_length(sheet: Sheet, column: str, rows: Rows, max_days: float) -> None:
    if (far := np.abs(rows.seconds) > max_days * 86400).any():
        members = np.flatnonzero(rows.records == rows.records[far.argmax()])
        seconds = np.clip(rows.seconds[members], -1e18, 1e18)
        stray = members[np.abs(seconds - seconds[(len(seconds) - 1) // 2]).argmax()]
        hint = "" if rows.starts[0] else ", or pass time_unit or time_format='unix'"
        raise sheet.cell_error(
            column,
            np.arange(len(far))[rows.order][stray],
            f"makes its record last {np.abs(seconds).max() / 86400:,.0f} days; "
            f"correct it, raise max_days={max_days:g}{hint}",
        )


def _choose(sheet: Sheet, sources: list[str], wanted: Selection) -> list[str]:
    """The source names that were asked for."""
    channels, optional, aliases = wanted.channels, wanted.optional, wanted.aliases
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
    sheet: Sheet, rows: Rows, sources: list[str], wanted: Selection, decimal: str | None
) -> Iterator[tuple[int, Signal]]:
    sources, aliases = _choose(sheet, sources, wanted), wanted.aliases
    if wanted.channels is None:
        sources = [source for source in sources if not _is_annotation(sheet, source, aliases)]
    with ThreadPoolExecutor(pa.cpu_count()) as pool:  # Arrow parses without the GIL.
        each = pool.map if len(rows.records) > _THREADED_ROWS else map
        columns = each(lambda source: numbers(sheet, source, decimal)[rows.order], sources)
        timeline = Timeline(rows.records, rows.seconds, rows.ends)
        for source, values in zip(sources, columns, strict=True):
            yield from _signals(sheet, timeline, values, source, "", aliases)


def _signals(
    sheet: Sheet,
    timeline: Timeline,
    values: np.ndarray,
    source: str,
    unit: str,
    aliases: Aliases | None,
) -> Iterator[tuple[int, Signal]]:
    if timeline.rows_a_time >= _CROWDED and describe(source, False, aliases).name in WAVES:
        raise sheet.error(
            f"the wave {source!r} has {timeline.rows_a_time:.0f} rows at each time, and their "
            "mean would erase it; give every sample its own time"
        )
    return timeline.signals(values, source, unit, aliases)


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
    sheet: Sheet, rows: Rows, channel: str, value: str, wanted: Selection, decimal: str | None
) -> Iterator[tuple[int, Signal]]:
    codes, spellings = sheet.labels(channel)
    # "HR" and "hr" are one channel, under the spelling that comes first.
    first = {fold(name): index for index, name in reversed(list(enumerate(spellings)))}
    merged = [first[fold(name)] for name in spellings]
    codes = np.array(merged, np.min_scalar_type(len(merged)))[codes]
    distinct = [spellings[index] for index in sorted(first.values())]
    chosen = [first[fold(name)] for name in _choose(sheet, distinct, wanted)]
    keep = np.isin(codes, chosen) if wanted.channels is not None else slice(None)
    kept = sheet.select(keep) if isinstance(keep, np.ndarray) else sheet
    values = np.full(len(codes), np.nan)
    values[keep] = numbers(kept, value, decimal)
    unit = sheet.find(None, _UNIT_COLUMNS)
    units = _one_each(kept, unit, codes[keep], "unit of its channel", same_unit) if unit else {}

    codes, values = codes[rows.order], values[rows.order]
    members = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum())
    for code in chosen:
        at = members[code]
        timeline = Timeline(rows.records[at], rows.seconds[at], rows.ends)
        source, unit = spellings[code], units.get(code, "")
        yield from _signals(sheet, timeline, values[at], source, unit, wanted.aliases)


def _one_each(
    sheet: Sheet,
    column: str,
    groups: np.ndarray,
    role: str,
    same: Callable[[str, str], bool] = operator.eq,
) -> dict[int, str]:
    """The one text that `column` has in each group of rows, blanks apart."""
    codes, texts = sheet.spellings(column)
    found: dict[int, str] = {}
    for pair in pd.unique(groups.astype(np.int64) * len(texts) + codes).tolist():
        group, code = divmod(pair, len(texts))
        if texts[code] and not same(found.setdefault(group, texts[code]), texts[code]):
            row = np.argmax((groups == group) & (codes == code))
            raise sheet.cell_error(column, row, f"differs from the earlier {role}")
    return found
