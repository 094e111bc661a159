"""Sorted rows as signals: repeated times merged, regular series put on their grid.

A table can hold tens of thousands of short series, so each step works on all of them at once.
"""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

import numpy as np

from physio_ext.io.channels import Aliases, Channel, describe
from physio_ext.io.signal import Signal, is_wave, unchecked_signal

MAX_SLOTS_A_ROW = 50  # A sparser series stays irregular, so memory is bounded by the table's size.
_TOLERANCE = 0.001  # Seconds that printing may have moved a time off its grid.


class Rows(NamedTuple):
    """A table's rows, sorted by record and time."""

    order: np.ndarray | slice  # Sorts any column of the sheet.
    records: np.ndarray
    seconds: np.ndarray
    ends: np.ndarray  # For each record, like `starts`.
    starts: list[datetime | None]


def run_starts(*keys: np.ndarray) -> np.ndarray:
    """The index at which each run of equal keys begins."""
    changes = np.logical_or.reduce([key[1:] != key[:-1] for key in keys])
    return np.flatnonzero(np.concatenate([[True], changes]))


class Timeline:
    """The times of some rows, sorted by record and time, and each record's rate if it has one.

    `ends` is the time of each record's last row in the whole table; regular signals reach it.
    """

    def __init__(self, records: np.ndarray, times: np.ndarray, ends: np.ndarray) -> None:
        self._distinct: np.ndarray | None = run_starts(records, times)
        self.rows_a_time = len(times) / len(self._distinct)
        if len(self._distinct) < len(times):
            records, times = records[self._distinct], times[self._distinct]
        else:
            self._distinct = None
        self._times = times
        self._starts = run_starts(records)
        self._counts = np.diff(self._starts, append=len(times))
        self._records = records[self._starts]
        rates = _rates(times, self._starts, self._counts)
        self._sizes = np.floor(ends[self._records] * rates + _slack(rates)) + 1
        regular = self._sizes <= MAX_SLOTS_A_ROW * self._counts
        # Among mostly irregular series, such as nurses' charts, a few fit a grid by chance.
        if 4 * regular.sum() < (self._counts > 1).sum():
            regular[:] = False
        self._rates = [float(rate) if ok else None for rate, ok in zip(rates, regular, strict=True)]

    def signals(
        self, values: np.ndarray, source_name: str, unit: str, aliases: Aliases | None
    ) -> Iterator[tuple[int, Signal]]:
        """Each record's index and its signal, from one value a row."""
        if self._distinct is not None:
            waves = any(map(is_wave, self._rates))
            values = _means(values, self._distinct, describe(source_name, waves, aliases))
        values = np.require(values, requirements="W")
        columns = (self._records, self._starts, self._starts + self._counts, self._sizes)
        for rate, record, start, stop, size in zip(
            self._rates, *(column.tolist() for column in columns), strict=True
        ):
            samples, times = values[start:stop], self._times[start:stop]
            if rate is not None and size > len(samples):
                samples = np.full(int(size), np.nan)
                samples[np.rint(times * rate).astype(np.intp)] = values[start:stop]
            yield (
                record,
                unchecked_signal(samples, None if rate else times, rate, unit, source_name),
            )


def readings(
    times: np.ndarray, values: np.ndarray, source_name: str, unit: str, aliases: Aliases | None
) -> Signal:
    """An irregular signal from readings in any order. Those at one time are averaged."""
    if (times[1:] <= times[:-1]).any():
        order = np.argsort(times, kind="stable")
        distinct = run_starts(times[order])
        times = times[order][distinct]
        values = _means(values[order], distinct, describe(source_name, aliases=aliases))
    return unchecked_signal(values, times, None, unit, source_name)


def _means(values: np.ndarray, starts: np.ndarray, channel: Channel) -> np.ndarray:
    """The mean of the readings in each run of values."""
    if channel.zero_is_missing:
        values = np.where(values == 0, np.nan, values)
    valid = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return np.add.reduceat(np.where(valid, values, 0), starts) / np.add.reduceat(valid, starts)


def _slack(rates: np.ndarray) -> np.ndarray:
    """How far a time may lie from its grid point, in periods."""
    return np.minimum(_TOLERANCE * rates, 0.25)


def _rates(times: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Each series' rate, or NaN if it is irregular.

    A series is regular if at least half of its steps are the shortest one and every time is a
    multiple of that step.
    """
    lasts = starts + counts - 1
    steps = np.diff(times, append=np.nan)
    steps[lasts] = np.nan
    # Printed times are rounded: at 360 Hz, single steps are 2 or 3 ms.
    single = steps < np.repeat(1.75 * np.fmin.reduceat(steps, starts), counts)
    steps[lasts] = 0
    singles = np.add.reduceat(single, starts)
    with np.errstate(all="ignore"):
        rough = singles / np.add.reduceat(steps * single, starts)
        periods = np.rint(steps * np.repeat(rough, counts))
        length = times[lasts] - times[starts]
        rates = np.add.reduceat(periods, starts) / length
        whole = np.where(rates >= 1, np.rint(rates), 1 / np.rint(1 / rates))
        rates = np.where(np.abs(whole / rates - 1) * length <= _TOLERANCE, whole, rates)
        slots = times * np.repeat(rates, counts)
        error = np.maximum.reduceat(np.abs(slots - np.rint(slots)), starts)
    on_grid = (error <= _slack(rates)) & (times[starts] >= 0)
    return np.where(on_grid & (2 * singles >= counts - 1), rates, np.nan)
