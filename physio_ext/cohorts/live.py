"""The windows of one record, cut as its samples arrive. They equal a stored cohort's."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from physio_ext.cohorts.cleaning import MAX_SAMPLES, SAMPLES_A_TURN, Cleaner, UnsuitableError
from physio_ext.cohorts.imputation import impute
from physio_ext.cohorts.tasks import Task
from physio_ext.io.pieces import Piece
from physio_ext.io.resampling import SLACK

#: Prediction times `[B]`, and each channel's windows `[B, L]`.
Windows = tuple[np.ndarray, dict[str, np.ndarray]]
_LONGEST_LEAP = 3650 * 86400.0  # Under any Unix time since 1980.


class LiveWindows:
    """Keeps one window of each channel, and the samples that wait for a slower source.

    `rates` gives the rate of each source that the record has, or None for an irregular one.
    `origin` is where the record's stay starts, if that is known.

    Attributes:
        counts: The samples that each source has given.
        latest: The time of the latest of them all.
        complete: For each source, the time up to which all its samples have come.
        unusable: How many prediction times each fault has cost.
    """

    def __init__(
        self, task: Task, rates: Mapping[str, float | None], origin: float = math.nan
    ) -> None:
        self._inputs, self._stride, self.rates = task.inputs, task.stride, dict(rates)
        self._cleaner = Cleaner(task.inputs, rates)
        # The first prediction time, and how many have passed.
        self._first = task.grid(task.inputs.earliest + (task.stride or 0), origin)[0]
        self._passed = 0
        self._turn = SAMPLES_A_TURN / max(
            *(rate or 1 for rate in rates.values()), *(c.rate for c in task.inputs.channels)
        )
        self._queued: dict[str, list[Piece]] = {name: [] for name in rates}
        self._recent = {
            name: np.full(length, np.nan, np.float32)
            for name, length in task.inputs.lengths.items()
        }
        self._cleaned = -SLACK  # the time up to which `_recent` reaches
        self._ends = dict.fromkeys(self._recent, 0)
        self.latest = -math.inf
        self.counts = dict.fromkeys(rates, 0)
        self.complete = dict.fromkeys(rates, -math.inf)
        self.unusable: Counter[str] = Counter()

    def add(self, name: str, values: np.ndarray, times: np.ndarray | None = None) -> None:
        """A source's next samples, with their times if it is irregular."""
        if not len(values):
            return
        rate = self.rates[name]
        self._queued[name].append(Piece(values, rate, self.counts[name], times))
        self.counts[name] += len(values)
        if rate is None:
            assert times is not None
            latest = self.complete[name] = float(times[-1])
        else:
            latest = (self.counts[name] - 1) / rate
            self.complete[name] = (self.counts[name] - 2 * SLACK) / rate
        self.latest = max(self.latest, latest)

    def missing_at(self, name: str, now: float) -> int:
        """How many samples a regular source has yet to give up to a time."""
        rate = self.rates[name]
        return max(math.floor(now * rate + SLACK) + 1 - self.counts[name], 0) if rate else 0

    def catch_up(self, now: float) -> None:
        """Take every sample that has not come by this time to be a gap."""
        for name in self.rates:
            self.add(name, np.full(self.missing_at(name, now), np.nan, np.float32))
            self.complete[name] = max(self.complete[name], now)
        self.latest = max(self.latest, now)

    def end(self) -> None:
        """No more samples will come."""
        if self._stride is None:  # A stay that is shorter than its window counts too.
            self.latest = self._first
        self.complete = dict.fromkeys(self.rates, math.inf)

    def backlog(self, name: str) -> int:
        """How many of a source's samples are waiting."""
        return self.counts[name] - self._cleaner.waiting[name].first

    def check_reach(self, time: float) -> None:
        """Refuse a time so far ahead that the grid up to it would be absurd."""
        steps = (channel.rate for channel in self._inputs.channels)
        limit = min(MAX_SAMPLES / max(*steps, 1 / (self._stride or math.inf)), _LONGEST_LEAP)
        if time - self._cleaned > limit:
            raise UnsuitableError(
                "too long",
                f"a sample lies {(time - self._cleaned) / 86400:,.0f} days ahead, and the limit is "
                f"{limit / 86400:,.0f}; times must count seconds from the record's start",
            )

    def due(self, most: int) -> Iterator[Windows]:
        """The usable windows that have become complete, at `most` so many at a time."""
        ready = min(self.latest, *self.complete.values())
        # Cleaning costs the same for one sample as for hundreds, so it waits until it is needed.
        while ready >= min(self._next_time() - SLACK, self._cleaned + self._turn):
            until = min(ready, self._cleaned + self._turn)
            times = self._take_times(until)
            yield from self._cut(times, self._advance(max([until, *times[-1:]])), most)

    def _next_time(self) -> float:
        if self._stride is None:
            return math.inf if self._passed else self._first
        return (round(self._first / self._stride) + self._passed) * self._stride

    def _take_times(self, until: float) -> np.ndarray:
        first = self._next_time()
        times: np.ndarray
        if first > until + SLACK:
            times = np.empty(0)
        elif self._stride is None:
            times = np.array([first])
        else:
            last = math.floor((until + SLACK) / self._stride)
            numbers = np.arange(start := round(first / self._stride), max(last, start) + 1)
            times = numbers * self._stride
        self._passed += len(times)
        return times

    def _advance(self, until: float) -> dict[str, np.ndarray]:
        """Each channel's previous window, followed by its samples up to a time."""
        for name, pieces in self._queued.items():
            if pieces:
                self._cleaner.push(name, Piece.joined(pieces))
                pieces.clear()
        signals = {}
        for name, values in self._cleaner.advance(until).items():
            signals[name] = np.concatenate([self._recent[name], values])
            self._recent[name] = signals[name][len(values) :].copy()
            self._ends[name] += len(values)
        self._cleaned = until
        return signals

    def _cut(
        self, times: np.ndarray, signals: dict[str, np.ndarray], most: int
    ) -> Iterator[Windows]:
        inputs = self._inputs
        ends = {
            each.name: each.ends(times) - self._ends[each.name] + len(signals[each.name])
            for each in inputs.channels
        }
        usable = np.ones(len(times), bool)
        for reason, applies in inputs.faults(signals, ends).items():
            if count := int(np.count_nonzero(applies & usable)):
                self.unusable[reason] += count
                usable &= ~applies
        rows = np.flatnonzero(usable)
        for start in range(0, len(rows), most):
            part, windows = rows[start : start + most], {}
            for name, length in inputs.lengths.items():
                cut = sliding_window_view(signals[name], length)[ends[name][part] - length]
                if inputs.imputation:
                    cut = np.stack([impute(window, inputs.imputation) for window in cut])
                windows[name] = cut
            yield times[part], windows
