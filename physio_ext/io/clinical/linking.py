"""Which ICU stay a recording belongs to. MIMIC's waveforms name only the patient."""

import re
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from physio_ext.io.clinical.clock import as_times, seconds_since
from physio_ext.io.record import Record

Extent: TypeAlias = tuple[str, str | int | None, datetime | None, float]


class _Link(NamedTuple):
    row: int = -1
    reason: str | None = None
    overlap: float = np.nan


def link_records(
    records: Mapping[str, Record] | Iterable[Record | Extent],
    stays: pd.DataFrame,
    *,
    slack: float = 12 * 3600,
) -> pd.DataFrame:
    """Find each record's stay, by its subject and its time.

    A record belongs to the stay that it overlaps or, if there is none, to the one within `slack`
    seconds of it. With two such stays it is ambiguous, and is left unlinked.

    Args:
        records: Records, or for each its `(name, subject, start, duration)`, which spares
            reading its signals.
        stays: From `read_mimic_stays`; or any table indexed by stay with the columns `patient`,
            `stay_start` and `stay_end`.

    Returns:
        One row a record, by name: its `stay`, or the `reason` that it has none; the seconds of
        `overlap`; and the stay's columns, with every time in seconds from the record's start.
    """
    if not 0 <= slack < np.inf:
        raise ValueError(f"slack must be zero or more seconds, not {slack!r}")
    dated = list(stays.select_dtypes(["datetime", "datetimetz"]))
    if "patient" not in stays or not {"stay_start", "stay_end"} <= set(dated):
        raise ValueError(
            "stays needs a column 'patient', and timestamps in 'stay_start' and 'stay_end'; "
            f"it has {stays.dtypes.astype(str).to_dict()}"
        )
    by_patient = stays.groupby(stays["patient"].map(_patient).to_numpy()).indices
    dates = {column: as_times(stays[column]) for column in dated}
    links: dict[str, _Link] = {}
    clocks = []
    for each in records.values() if isinstance(records, Mapping) else records:
        if isinstance(each, Record):
            each = (each.name, each.subject, each.start, each.duration)
        name, subject, start, duration = each
        if name in links:
            raise ValueError(f"two records are named {name!r}")
        if not 0 <= duration < np.inf:
            raise ValueError(f"record {name!r}: duration must be seconds, not {duration!r}")
        clock = dict.fromkeys(dated, np.nan)
        if subject is None or pd.isna(subject):
            link = _Link(reason="the record names no subject")
        elif start is None or pd.isna(start):
            link = _Link(reason="the record has no date")
        elif (rows := by_patient.get(_patient(subject))) is None:
            link = _Link(reason="the subject has no stay")
        else:
            times = {
                column: seconds_since(start, date._replace(values=date.values[rows]), name)
                for column, date in dates.items()
            }
            link = _choose(times["stay_start"], times["stay_end"], duration, slack)
            if link.reason is None:
                clock = {column: seconds[link.row] for column, seconds in times.items()}
                link = link._replace(row=rows[link.row])
        links[name] = link
        clocks.append(list(clock.values()))

    found = pd.DataFrame(list(links.values()), columns=_Link._fields)
    flags = dict.fromkeys(stays.select_dtypes(bool), "boolean")  # Which can be missing.
    table = stays.astype(flags).reset_index(names="stay").reindex(found["row"])
    table = table.set_axis(pd.Index(list(links), name="record"))
    table[dated] = np.reshape(clocks, (len(links), len(dated)))
    table.insert(1, "reason", found["reason"].astype("string").array)
    table.insert(2, "overlap", found["overlap"].to_numpy(float))
    return table


def _patient(subject: object) -> str:
    """An id without the letter and zeros that MIMIC's file names add: p000194 is 194."""
    return re.sub(r"^[ps]?0*(?=\d+$)", "", str(subject))


def _choose(starts: np.ndarray, ends: np.ndarray, duration: float, slack: float) -> _Link:
    """The stay, among one patient's, of a record that lasts from zero to `duration`."""
    ends = np.where(np.isnan(ends), starts, ends)  # A few stays were never closed.
    overlap = np.minimum(ends, duration) - np.maximum(starts, 0)  # If negative, the distance.
    (inside,) = np.nonzero((starts < duration) & (ends > 0))
    (near,) = np.nonzero(overlap >= -slack)
    if len(inside) > 1:
        return _Link(reason="ambiguous: overlaps several stays")
    if len(inside) == 0 and len(near) > 1:
        return _Link(reason="ambiguous: between stays")
    if len(near) == 0:
        return _Link(reason="no stay within the slack")
    row = inside[0] if len(inside) else near[0]
    return _Link(row, None, max(overlap[row], 0.0))
