"""From records and an outcome table to regularly sampled series."""

from collections.abc import Mapping, Sequence
from math import inf

import numpy as np
import pandas as pd

from physio_ext.cohorts.series import MIN_VALUES, SeriesCohort, as_numbers
from physio_ext.io import Record, Signal
from physio_ext.io.channels import describe, fold
from physio_ext.io.sheet import SUBJECT_COLUMNS

Limits = Mapping[str, tuple[float, float]]

#: The lowest and highest value that can be a reading, in mmHg, per minute or per cent.
PLAUSIBLE: Limits = {
    **dict.fromkeys(("map", "nibp_map"), (20, 200)),
    **dict.fromkeys(("sbp", "nibp_sbp"), (30, 300)),
    **dict.fromkeys(("dbp", "nibp_dbp"), (10, 200)),
    **dict.fromkeys(("hr", "pulse"), (20, 300)),
    "resp_rate": (1, 100),
    "spo2": (30, 100),
}


def series_from_records(
    records: Mapping[str, Record],
    outcomes: pd.DataFrame,
    outcome: str,
    *,
    acuity: str | None = None,
    patient: str | None = None,
    channels: Sequence[str] = ("map",),
    step: float = 60.0,
    first: float = 24 * 3600.0,
    min_valid: float = 8 * 3600.0,
    plausible: Limits | None = None,
) -> SeriesCohort:
    """Put each record's channels on one grid, and say who is left out and why.

    A step holds the mean of the plausible values in it, or NaN. A series runs from its first
    step with a value to its last.

    Args:
        records: By name, as from ``read_table``.
        outcomes: Indexed by record name, as from ``read_outcomes``.
        outcome: The column of 0 and 1. A record whose cell is empty is left out.
        acuity: A column of severity scores. If it has just one negative value, such as SAPS-I's
            -1, that is the code for unknown.
        patient: A column of patient ids. By default one with a usual name, such as "patient" or
            "subject_id"; without that, each record's subject, or else its name.
        channels: Their names. ``"map:nibp_map"`` takes the second in steps that lack the first.
        step: Seconds between samples.
        first: Use this many seconds from each record's start.
        min_valid: The seconds' worth of steps with a value that every channel must have.
        plausible: ``(low, high)`` by channel, overriding ``PLAUSIBLE``.
    """
    if not 0 < step <= first < inf or not 0 <= min_valid <= first:
        raise ValueError(
            "step must be positive, and neither it nor min_valid may exceed first; "
            f"got {step:g}, {min_valid:g} and {first:g} s"
        )
    present = {fold(str(column)): column for column in outcomes.columns}
    patient = patient or next(
        (present[n] for n in map(fold, SUBJECT_COLUMNS) if n in present), None
    )
    table = _checked_outcomes(outcomes, outcome, acuity, patient)
    sources = _checked_sources(records, channels)
    limits = {**PLAUSIBLE, **_checked_limits(plausible or {}, sources)}
    needed = max(int(np.ceil(min_valid / step)), MIN_VALUES)

    labelled = set(table.index[table[outcome].notna()])
    series, excluded = {}, {name: "no recording" for name in table.index if name not in records}
    for name, record in records.items():
        if name not in labelled:
            excluded[name] = "no outcome"
            continue
        values = np.column_stack(
            [_on_grid(record, names, step, first, limits) for names in sources]
        )
        valid = ~np.isnan(values)
        if (short := np.flatnonzero(valid.sum(0) < needed)).size:
            excluded[name] = f"fewer than {needed} valid steps of {channels[short[0]]}"
            continue
        start, last = np.flatnonzero(valid.any(1))[[0, -1]]
        series[name] = values[start : last + 1].copy()
    if not series:
        counts = pd.Series(excluded).value_counts().items()
        reasons = "; ".join(f"{n} with {reason}" for reason, n in counts)
        raise ValueError(f"no record is left at a step of {step:g} s: {reasons}")

    table = table.loc[list(series)]
    return SeriesCohort(
        series.values(),
        table[outcome],
        acuity=None if acuity is None else table[acuity],
        patients=table[patient] if patient else [records[name].subject or name for name in series],
        names=list(series),
        acuity_name=acuity or "",
        step=step,
        excluded=excluded,
        source=f"{', '.join(channels)} every {step:g} s in the first {first / 3600:g} h; "
        f"the outcome is {outcome}",
    )


def _checked_outcomes(
    outcomes: pd.DataFrame, outcome: str, acuity: str | None, patient: str | None
) -> pd.DataFrame:
    for column in filter(None, (outcome, acuity, patient)):
        if column not in outcomes:
            raise ValueError(f"outcomes has no column {column!r}; it has {list(outcomes.columns)}")
    table = outcomes.rename(index=str)
    if table.index.has_duplicates:
        raise ValueError(
            f"outcomes lists record {table.index[table.index.duplicated()][0]!r} twice"
        )
    for column in filter(None, (outcome, acuity)):
        table[column] = as_numbers(table[column], f"column {column!r}")
    if acuity and table[acuity][table[acuity] < 0].nunique() == 1:
        table[acuity] = table[acuity].where(table[acuity] >= 0)
    labels = table[outcome].dropna()
    if (wrong := labels[~labels.isin((0, 1))]).size:
        raise ValueError(
            f"column {outcome!r} must be 0 or 1, got {wrong.iloc[0]:g} for {wrong.index[0]!r}"
        )
    return table


def _checked_sources(records: Mapping[str, Record], channels: Sequence[str]) -> list[list[str]]:
    """For each channel, the names to try in turn."""
    if isinstance(channels, str) or not channels:
        raise ValueError(f"channels must be a list of names, got {channels!r}")
    sources = [[name.strip() for name in channel.split(":")] for channel in channels]
    for name in (name for names in sources for name in names):
        if not any(name in record for record in records.values()):
            present = ", ".join(sorted(set().union(*records.values()))) or "none"
            raise ValueError(f"no record has a channel {name!r}; the channels are: {present}")
    return sources


def _checked_limits(plausible: Limits, sources: list[list[str]]) -> Limits:
    used = {_standard(name) for names in sources for name in names}
    for name, (low, high) in plausible.items():
        if _standard(name) not in used:
            raise ValueError(f"plausible names {name!r}, which is not among the channels")
        if not low < high:
            raise ValueError(f"plausible range of {name!r} must rise, got {low:g} to {high:g}")
    return {_standard(name): limits for name, limits in plausible.items()}


def _standard(name: str) -> str:
    return describe(name).name or name


def _on_grid(
    record: Record, names: list[str], step: float, first: float, limits: Limits
) -> np.ndarray:
    """One channel at the times 0, ``step``, ... ``first``, from the first name with a value."""
    grid = np.full(int(first // step) + 1, np.nan)
    for name in filter(record.__contains__, names):
        values, times = record[name].values, record[name].times
        low, high = limits.get(_standard(name), (-inf, inf))
        # Masking comes first, so that an artefact is not averaged into its step.
        keep = (times <= first) & (low <= values) & (values <= high)
        if keep.any():
            means = Signal(values[keep], times[keep]).resample(1 / step).values[: len(grid)]
            np.copyto(grid[: len(means)], means, where=np.isnan(grid[: len(means)]))
    return grid
