"""A table's time column as elapsed seconds or as timestamps."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from physio_ext.io.cells import is_text, numbers
from physio_ext.io.sheet import Sheet, last_word

_SECONDS = {
    name: seconds
    for names, seconds in [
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
_DAY_AND_MONTH = r"^(\d{1,2})[./-] ?(\d{1,2})[./-] ?(\d{4})"


class Times(NamedTuple):
    """Each row's time: float64 seconds, or `datetime64[us]` (in UTC if `zoned`)."""

    values: np.ndarray
    zoned: bool = False


def join_date(sheet: Sheet, column: str) -> Sheet:
    """The sheet with its date column moved into `column`, if that holds times of day."""
    date = sheet.find(None, ["date"])
    if date is None or date == column:
        return sheet
    clock = sheet.text(column)
    columns = {name: cells for name, cells in sheet.columns.items() if name != date}
    if re.match(r"\d{1,2}:\d\d", clock[0].as_py()):
        day = pc.replace_substring_regex(sheet.text(date), r"[ T]00:00:00(\.0+)?$", "")
        columns[column] = pc.binary_join_element_wise(day, clock, " ")
    return replace(sheet, columns=columns)


def read_times(
    sheet: Sheet, column: str, unit: str | None, time_format: str | None, decimal: str | None
) -> Times:
    """Parse a time column. Every row must have a time."""
    if unit is not None and unit not in _SECONDS:
        raise ValueError(f"time_unit must be 'ms', 's', 'min', 'h' or 'd', not {unit!r}")
    scale = _SECONDS.get(unit or last_word(column))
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
    elif re.fullmatch(r"\d+(:\d\d){1,2}(\.\d+)?", first := str(cells[0]).strip()):
        times = Times(_clock_readings(sheet, column, scale))
    elif re.search(r"\d[-/:]\d|\d\.\d+\.\d{4}|[a-zA-Z]{3}", first) or is_text(sheet, column):
        times = _timestamps(sheet, column, None)
    else:
        times = Times(_elapsed(sheet, column, scale, decimal))
    if (missing := np.isnan(times.values)).any():
        raise sheet.cell_error(
            column, missing.argmax(), "is not a time; for an unusual spelling, pass time_format"
        )
    return times


def _elapsed(sheet: Sheet, column: str, scale: float | None, decimal: str | None) -> np.ndarray:
    values = numbers(sheet, column, decimal)
    if scale is None and values.min() > 20_000 and values.max() < 120_000 and (values % 1).any():
        raise sheet.cell_error(
            column,
            0,
            "could be seconds or a spreadsheet's date; pass time_unit='s' or time_format='excel'",
        )
    return values if scale in (None, 1) else (values * scale).round(6)


def _clock_readings(sheet: Sheet, column: str, scale: float | None) -> np.ndarray:
    """Elapsed time written as 1:30 or 1:30:00, whose first field counts `scale` seconds."""
    if scale is None:
        raise sheet.cell_error(
            column,
            0,
            "could be a time of day or elapsed time; add a date column, or pass the unit of "
            "its first field as time_unit='h' or 'min'",
        )
    text = sheet.text(column).to_pandas()
    fields = text.str.extract(r"^(\d+):(\d\d(?:\.\d+)?)(?::(\d\d(?:\.\d+)?))?$").astype(float)
    return (scale * (fields[0] + fields[1] / 60 + fields[2].fillna(0) / 3600)).round(6).to_numpy()


def _timestamps(sheet: Sheet, column: str, time_format: str | None) -> Times:
    for zone in (None, "UTC") if time_format is None else ():
        with suppress(pa.ArrowException):
            stamps = sheet.columns[column].cast(pa.timestamp("us", zone))
            return Times(stamps.to_numpy(), zone is not None)
    text = sheet.text(column).to_pandas()
    zoned = text.str.contains(r"(?i):\d\d(?:\.\d+)? ?(?:Z|UTC|GMT|[-+]\d\d:?(?:\d\d)?)$").to_numpy()
    if (unlike := (zoned != zoned[0]) & (text != "").to_numpy()).any():
        raise sheet.cell_error(column, unlike.argmax(), "mixes times with and without a time zone")
    if time_format is None:
        # Without a full year, the lenient parser would guess the order or take today's date.
        text = _year_first(sheet, column, text.where(text.str.contains(r"\d{4}"), ""))
    parsed = pd.to_datetime(text, format=time_format or "mixed", errors="coerce", utc=True)
    return Times(parsed.dt.tz_localize(None).to_numpy("datetime64[us]"), bool(zoned[0]))


def _year_first(sheet: Sheet, column: str, text: pd.Series) -> pd.Series:
    """Rewrite dates such as 13/02/2024, in the one order that the whole column allows."""
    fields = text.str.extract(_DAY_AND_MONTH).astype(float)
    day_first, month_first = (fields[0] > 12).any(), (fields[1] > 12).any()
    unclear = ((fields[0] - fields[1]).abs() > 0).to_numpy()
    if day_first == month_first and unclear.any():
        raise sheet.cell_error(
            column,
            unclear.argmax(),
            "could have its day or its month first; pass time_format, such as '%d/%m/%Y %H:%M'",
        )
    return text.str.replace(_DAY_AND_MONTH, r"\3-\2-\1" if day_first else r"\3-\1-\2", regex=True)
