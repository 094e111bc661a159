"""Lengths of time and counts, as numbers or as people write them."""

import math
import re
from numbers import Real

import pandas as pd

Duration = float | str


def seconds(duration: Duration, name: str, *, zero: bool = False) -> float:
    """A positive duration, or with `zero` one that is not negative. `name` is for the error."""
    value = math.nan
    if isinstance(duration, Real):
        value = float(duration)
    elif duration == "0":
        value = 0.0
    # pandas reads a bare number as nanoseconds, and 1,5h as 15h.
    elif isinstance(duration, str) and duration[-1:].isalpha() and "," not in duration:
        days = re.sub(r"(?<![a-z])d(?![a-z])", "D", duration)  # pandas is dropping "d".
        value = pd.to_timedelta(days, errors="coerce").total_seconds()
    if not (0 < value < math.inf or (zero and value == 0)):
        raise ValueError(f"{name} must be a duration such as 30s, 5min or 8h, got {duration!r}")
    return value


def spoken(duration: float) -> str:
    """Seconds as "20 s", "5 min" or "24 h"."""
    duration = round(duration, 6)
    for unit, size in ("h", 3600), ("min", 60):
        if duration >= size and duration % size == 0:
            return f"{duration / size:g} {unit}"
    return f"{duration:g} s"


def counted(count: int, things: str) -> str:
    """A count as "1 record" or "2,000 records"."""
    return f"{count:,} {things.removesuffix('s') if count == 1 else things}"
