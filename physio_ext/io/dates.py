"""Dates and times of day as people spell them.

A lenient parser would take 01/02/2024 and 13/02/2024 in different orders, fill what is absent
from today's date and read GMT+1 as an hour behind. Here a spelling is understood whole or not at
all. Each text is split at its first colon, and only the distinct halves are parsed.
"""

import re
from contextlib import suppress
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from physio_ext.io.sheet import Sheet, encode

_MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june", "july", "august", "september"),
    *("october", "november", "december"),
)
_MONTHS = {name[:n]: str(i) for i, name in enumerate(_MONTH_NAMES, 1) for n in (3, 4, None)}
_ORNAMENTS = r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b"
_DATE_AND_HOUR = r"^(?P<date>.*?)(?:(?:[ ,_]+|t)(?P<hour>\d{1,2}):)?$"
_AFTER_HOUR = (
    r"^(?:(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?"
    r"[ \x{202f}]?(?:(?P<half>[ap])\.?m\.?)? ?"
    r"(?P<zone>z|utc|gmt)?(?:(?P<sign>[-+])(?P<hours>[01]?\d):?(?P<minutes>[0-5]\d)?)?)?$"
)


def spelled_dates(sheet: Sheet, column: str) -> tuple[np.ndarray, np.ndarray]:
    """Each cell as `datetime64[us]`, NaT if it is not understood, and whether it has a zone."""
    marked = pc.replace_substring(sheet.text(column), ":", ":\0", max_replacements=1)
    halves = pc.split_pattern(pc.binary_join_element_wise(marked, "", "\0"), "\0")
    first, head = distinct_fields(pc.list_element(halves, 0), _DATE_AND_HOUR)
    second, tail = distinct_fields(pc.list_element(halves, 1), _AFTER_HOUR)
    dates, spellings = encode(head["date"].fill_null(""))
    days = _days(sheet, column, spellings.to_pylist(), dates[first])

    hour, half = as_number(head["hour"])[first], _choice(tail["half"], "p", "a")[second]
    timed = is_filled(head["hour"])[first]
    sound = (timed == is_filled(tail["minute"])[second]) & (hour < np.where(half, 13, 24))
    hour = np.where(half, hour % 12 + 12 * (half > 0), hour)
    sign = _choice(tail["sign"], "+", "-")
    ahead = sign * (60 * as_number(tail["hours"]) + as_number(tail["minutes"]))
    seconds = 60 * (as_number(tail["minute"]) - ahead) + as_number(tail["second"])
    micros = np.rint(1e6 * np.where(sound, 3600 * hour + seconds[second], np.nan))
    zoned = is_filled(tail["zone"]) | (sign != 0)
    return days + micros.astype("timedelta64[us]"), zoned[second]


def distinct_fields(cells: pa.ChunkedArray, pattern: str) -> tuple[np.ndarray, dict[str, pa.Array]]:
    """Each cell's index among the distinct ones, and their groups, null where they do not match."""
    codes, distinct = encode(cells)
    groups = pc.extract_regex(pc.utf8_lower(distinct), pattern)
    return codes, dict(zip((field.name for field in groups.type), groups.flatten(), strict=True))


def as_number(group: pa.Array) -> np.ndarray:
    """Zero where the group is empty."""
    digits = pc.utf8_lpad(pc.replace_substring(group, ",", "."), 1, "0")
    return digits.cast(pa.float64()).to_numpy(zero_copy_only=False)


def is_filled(group: pa.Array) -> np.ndarray:
    return pc.binary_length(group).fill_null(0).to_numpy() > 0


def _choice(group: pa.Array, plus: str, minus: str) -> np.ndarray:
    """1 or -1 where a group is one of two texts, else 0."""
    return np.array([1, -1, 0])[pc.index_in(group, pa.array([plus, minus])).fill_null(2).to_numpy()]


def _days(sheet: Sheet, column: str, spellings: list[str], codes: np.ndarray) -> np.ndarray:
    """Each row's date, with day and month in the one order that the whole column allows."""
    days = np.array([_readings(spelling) for spelling in spellings], "datetime64[D]")
    valid = ~np.isnat(days)
    day_first, month_first = (valid & ~valid[:, ::-1]).any(axis=0)
    unclear = (valid.any(axis=1) & (days[:, 0] != days[:, 1]))[codes]
    if day_first == month_first and unclear.any():
        raise sheet.cell_error(
            column,
            unclear.argmax(),
            "could have its day or its month first; pass time_format, such as '%d/%m/%Y %H:%M'",
        )
    return days[codes, int(month_first)]


def _readings(spelling: str) -> list[date | None]:
    """A date with a full year, if days come before months and if they come after."""
    words = re.findall(r"\d+|[^-\d\s./,]+", re.sub(_ORNAMENTS, "", spelling))
    if len(words) != 3:
        return [None, None]
    a, b, c = words
    if len(a) == 4 and a.isdecimal():
        orders = [(a, b, c)] * 2
    elif a in _MONTHS or b in _MONTHS:
        orders = [(c, a, b) if a in _MONTHS else (c, b, a)] * 2
    else:
        orders = [(c, b, a), (c, a, b)]
    return [_date(*order) for order in orders]


def _date(year: str, month: str, day: str) -> date | None:
    with suppress(ValueError, OverflowError):
        return date(int(year), int(_MONTHS.get(month, month)), int(day)) if len(year) == 4 else None
    return None
