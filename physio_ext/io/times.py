"""A table's time column as elapsed seconds or as timestamps."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from physio_ext.io.cells import is_text, matches, numbers
from physio_ext.io.channels import fold
from physio_ext.io.dates import as_number, distinct_fields, is_filled, spelled_dates
from physio_ext.io.sheet import Sheet, encode, words

_SECONDS = {
    name: seconds
    for names, seconds in [
        ("ns nanoseconds", 1e-9),
        ("us μs usec microseconds", 1e-6),
        ("ms msec millisecond milliseconds", 0.001),
        ("s sec secs second seconds", 1),
        ("min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86400),
    ]
    for name in names.split()
}
_ELAPSED = ("time", "elapsed", "elapsed_time", "offset", "t")
TIME_COLUMNS = (
    *("time", "timestamp", "datetime", "date/time", "charttime", *_ELAPSED),
    *(
        f"{stem}{form}"
        for stem in _ELAPSED
        for u in _SECONDS
        for form in (f"_{u}", f"({u})", f"[{u}]")
    ),
    *("seconds", "second", "minutes", "minute", "hours", "hour", "date"),
)
# Numbers that count from a date: (that date, the usual unit in seconds).
_EPOCHS = {"unix": ("1970-01-01", 1), "excel": ("1899-12-30", 86400)}
_ZONE = r":\d\d(\.\d+)? ?([AP]M ?)?(Z|UTC|GMT|[-+]\d\d:?(\d\d)?)$|T\d+(Z|[-+]\d+)$"
_YEARS = np.array(["0001-01-02", "9999-12-31"], "datetime64[us]")  # Those of Python's datetime.


class Times(NamedTuple):
    """Each row's time: float64 seconds, or `datetime64[us]` (in UTC if `zoned`)."""

    values: np.ndarray
    zoned: bool = False


def time_column(
    sheet: Sheet,
    name: str | None,
    defaults: Iterable[str],
    unit: str | None,
    time_format: str | None,
    decimal: str | None,
) -> tuple[Sheet, str, Times]:
    """Find and parse the time column. A date column beside it is used up, and leaves the sheet."""
    column = sheet.find(name, defaults)
    if column is None:
        raise sheet.missing("no time column; name it with time=")
    partners = [re.sub("(?i)time", "date", column), "date", "day"]  # start_time, start_date
    date = sheet.find(None, (each for each in partners if fold(each) != fold(column)))
    if date is None:
        return sheet, column, read_times(sheet, column, unit, time_format, decimal)
    clock, days = sheet.text(column), sheet.text(date)
    columns = {name: cells for name, cells in sheet.columns.items() if name != date}
    if re.match(r"\d{1,2}:\d\d", clock[0].as_py()):
        days = pc.replace_substring_regex(days, r"[ T]00:00:00(\.0+)?$", "")
        joined = pc.binary_join_element_wise(days, clock, " ")
        columns[column] = pc.if_else(pc.equal(clock, ""), None, joined)
    sheet = replace(sheet, columns=columns)
    times = read_times(sheet, column, unit, time_format, decimal)
    in_a_day = times.values.dtype.kind == "f" and times.values.max() <= 86400
    if in_a_day and unit is None and len(days.unique()) > 1:
        raise sheet.cell_error(
            column,
            0,
            f"could count from the midnight of its {date!r} or from the record's start; write "
            "times of day as 08:00, or pass time_unit if they are elapsed",
        )
    return sheet, column, times


def read_times(
    sheet: Sheet, column: str, unit: str | None, time_format: str | None, decimal: str | None
) -> Times:
    """Parse a time column. Every row must have a time."""
    if unit is not None and unit not in _SECONDS:
        raise ValueError(f"time_unit must be 'ms', 's', 'min', 'h' or 'd', not {unit!r}")
    scale = _SECONDS.get(unit or _unit_in(column))
    cells = sheet.columns[column]
    if pa.types.is_duration(cells.type):
        times = Times(cells.to_numpy() / np.timedelta64(1, "s"))
    elif pa.types.is_timestamp(cells.type):
        times = Times(cells.to_numpy().astype("datetime64[us]"), cells.type.tz is not None)
    elif time_format in _EPOCHS:
        epoch, usual = _EPOCHS[time_format]
        seconds = numbers(sheet, column, decimal) * (scale or usual)
        if (far := np.abs(seconds) > 2e11).any():
            raise sheet.cell_error(column, far.argmax(), "is out of range; pass its time_unit")
        # A spreadsheet's fractions of a day are not exact beyond the millisecond.
        micros = np.rint(seconds.round(3 if time_format == "excel" else 6) * 1e6)
        times = Times(np.datetime64(epoch) + micros.astype("timedelta64[us]"), epoch > "1900")
    elif time_format is not None:
        times = _timestamps(sheet, column, time_format)
    elif re.fullmatch(r"\d+(:\d\d){1,2}(\.\d+)?", first := _first(sheet, column)):
        times = Times(_clock_readings(sheet, column, scale))
    elif re.match(r"-?\d+ days? \+?\d+:", first):  # As pandas writes a Timedelta.
        spans = pd.to_timedelta(sheet.text(column).to_pandas(), errors="coerce")
        spans = spans.where(matches(sheet.text(column), ":"))  # A bare number is nanoseconds.
        times = Times(spans.dt.total_seconds().to_numpy())
    elif re.search(r"\d[-/:]\d|\d\. ?\d+\. ?\d|[a-zA-Z]{3}", first) or is_text(sheet, column):
        times = _timestamps(sheet, column, None)
    else:
        times = Times(_elapsed(sheet, column, scale, decimal))
    missing = np.isnan(times.values)
    if times.values.dtype.kind == "M":
        missing |= (times.values < _YEARS[0]) | (times.values > _YEARS[1])
    if missing.any():
        raise sheet.cell_error(
            column, missing.argmax(), "is not a time; for an unusual spelling, pass time_format"
        )
    return times


def _first(sheet: Sheet, column: str) -> str:
    return replace(sheet, columns={column: sheet.columns[column][:1]}).text(column)[0].as_py()


def _unit_in(column: str) -> str:
    """The word of a column's name that may be its unit: "time_ms", "HoursSinceAdmission"."""
    *others, last = words(column)
    plurals = (word for word in others if word in _SECONDS and word.endswith("s") and word != "s")
    return last if last in _SECONDS else next(plurals, "")


def _elapsed(sheet: Sheet, column: str, scale: float | None, decimal: str | None) -> np.ndarray:
    values = numbers(sheet, column, decimal)
    if scale is not None:
        with np.errstate(over="ignore"):
            return values if scale == 1 else (values * scale).round(6)
    if re.search(r"[(\[].*[)\]]$", column):
        raise sheet.error(f"column {column!r} has an unknown unit; pass time_unit or time_format")
    serial = values.min() > 20_000 and values.max() < 120_000 and (values % 1).any()
    if serial or words(column)[-1] == "date":
        raise sheet.cell_error(
            column,
            0,
            "could be seconds or a spreadsheet's date; pass time_unit='s' or time_format='excel'",
        )
    return values


def _clock_readings(sheet: Sheet, column: str, scale: float | None) -> np.ndarray:
    """Elapsed time written as 1:30:00, or as 1:30 with a first field of `scale` seconds."""
    pattern = r"^(?P<a>\d+):(?P<b>[0-5]\d(?:\.\d+)?)(?::(?P<c>[0-5]\d(?:\.\d+)?))?$"
    codes, fields = distinct_fields(sheet.text(column), pattern)
    three = is_filled(fields["c"])
    if scale is None or scale > 3600 or (scale < 60 and not three.all()):
        raise sheet.cell_error(
            column,
            0,
            "could be a time of day or elapsed time; add a date column, or pass the unit of "
            "its first field as time_unit='h' or 'min'",
        )
    a, b, c = (as_number(fields[name]) for name in "abc")
    return (np.where(three, 3600, scale) * (a + b / 60) + c).round(6)[codes]


def _timestamps(sheet: Sheet, column: str, time_format: str | None) -> Times:
    if time_format is None:
        cells = sheet.columns[column]
        for zone in None, "UTC":
            with suppress(pa.ArrowException):
                cells[:1].cast(pa.timestamp("us", zone))  # A failure costs Arrow time in each row.
                return Times(cells.cast(pa.timestamp("us", zone)).to_numpy(), zone is not None)
        values, zoned = spelled_dates(sheet, column)
    else:
        codes, texts = encode(sheet.text(column))
        try:
            stamps = pd.to_datetime(texts.tolist(), format=time_format, errors="coerce", utc=True)
        except (ValueError, re.error) as error:
            raise ValueError(f"time_format {time_format!r}: {error}") from error
        values = stamps.tz_localize(None).to_numpy("datetime64[us]")[codes]
        zoned = matches(texts, _ZONE)[codes] | ("%z" in time_format.lower())
    if not np.isnat(values).any() and (unlike := zoned != zoned[0]).any():
        raise sheet.cell_error(column, unlike.argmax(), "mixes times with and without a time zone")
    return Times(values, bool(zoned[0]))
