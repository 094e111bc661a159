"""Dates and times on a record's own clock."""

from datetime import datetime

import numpy as np
import pandas as pd

from physio_ext.io.times import Times


def as_times(column: pd.Series) -> Times:
    # Microseconds, because nanoseconds end in 2262 and MIMIC has years like 2896.
    return Times(column.to_numpy("datetime64[us]"), column.dt.tz is not None)


def seconds_since(start: datetime, times: Times, name: str) -> np.ndarray:
    """Seconds from `start`, the start of record `name`, to each time; NaN where there is none."""
    if (start.tzinfo is not None) != times.zoned:
        zoned, plain = ("table", "record") if start.tzinfo is None else ("record", "table")
        raise ValueError(
            f"{name!r}: the {zoned}'s times have a time zone and the {plain}'s have none, "
            "so they cannot be compared; give both a zone, or neither"
        )
    origin = pd.Timestamp(start).as_unit("us").to_datetime64()
    return (times.values - origin) / np.timedelta64(1, "s")
