"""Scoring one bed as its samples arrive."""

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from physio_ext.cohorts.cleaning import check_unit, find
from physio_ext.cohorts.inputs import standard_name
from physio_ext.cohorts.live import LiveWindows, Windows
from physio_ext.cohorts.tasks import Task
from physio_ext.io import Record, Signal
from physio_ext.io.channels import describe, fold
from physio_ext.io.signal import is_wave

if TYPE_CHECKING:
    from physio_ext.training.predictor import Predictor

#: The next samples of some channels.
Samples = Record | Mapping[str, Signal | ArrayLike]
MAX_BACKLOG = 2**24  # Samples of one channel: 9 hours at 500 Hz.


class Stream:
    """One bed. `Predictor.stream` makes it.

    Second zero is the time of every regular channel's first sample. A prediction time is scored
    once each channel has reached it.
    """

    def __init__(
        self,
        predictor: "Predictor",
        task: Task,
        rates: Mapping[str, float | None] | None,
        static: np.ndarray,
    ) -> None:
        self.predictor, self.static = predictor, static
        self._task = task
        self._sources = {source.name: source for source in task.inputs.sources}
        self._names = {fold(name): name for name in self._sources}
        self._rates = {self._source_of(name): rate for name, rate in (rates or {}).items()}
        for name, rate in self._rates.items():
            Signal([], [] if rate is None else None, rate, source_name=name)  # It checks the rate.
        self._live: LiveWindows | None = None

    def push(
        self, samples: Samples, *, times: ArrayLike | None = None, now: float | None = None
    ) -> pd.DataFrame:
        """`add` samples, and return the `time` and `score` of what they complete."""
        self.add(samples, times=times, now=now)
        return self.predictor.score_stream(self)

    def add(
        self, samples: Samples, *, times: ArrayLike | None = None, now: float | None = None
    ) -> None:
        """Take samples without scoring them yet. After an error, none of them has been taken.

        Args:
            samples: By channel, the next values, as arrays or as signals, whose unit and rate are
                checked. Of a `Record`, only the model's channels are taken.
            times: The seconds at which these values were read, for irregular channels.
            now: Says that everything up to this time has come. What has not is a gap, and a
                regular channel's next sample is the first after it.
        """
        signals = self._signals(samples, times)
        live = self._live or self._open(signals, isinstance(samples, Record))
        if now is not None and not 0 <= now < math.inf:
            raise ValueError(f"now must be seconds from the stream's start, got {now!r}")
        if now is not None:
            live.check_reach(now)
        for name in live.rates.keys() | signals.keys():
            _check_next(live, name, signals.get(name), now)
        if times is not None and all(signal.rate for signal in signals.values()):
            _check_regular(live, signals, np.atleast_1d(np.asarray(times, float)))
        self._live, self._rates = live, live.rates
        for name, signal in signals.items():
            values = signal.values.copy()  # The caller may fill its buffer again.
            if describe(name, is_wave(signal.rate)).zero_is_missing:
                values[values == 0] = np.nan
            live.add(name, values, None if signal.rate else signal.times.copy())
        if now is not None:
            live.catch_up(now)

    def close(self) -> pd.DataFrame:
        """End the stream, and return the scores that were waiting for a slower channel."""
        if self._live:
            self._live.end()
        return self.predictor.score_stream(self)

    @property
    def unusable(self) -> dict[str, int]:
        """How many prediction times have gone without a score, by the reason."""
        return dict(self._live.unusable) if self._live else {}

    def due(self, most: int) -> Iterator[Windows]:
        """The windows that are ready to be scored."""
        return self._live.due(most) if self._live else iter(())

    def _source_of(self, name: str) -> str:
        found = self._names.get(fold(name)) or self._names.get(fold(standard_name(name)))
        if found is None:
            raise ValueError(f"the model has no channel {name!r}; it takes {list(self._sources)}")
        return found

    def _signals(self, samples: Any, times: ArrayLike | None) -> dict[str, Signal]:
        if isinstance(samples, Record):
            found = {name: find(samples, source) for name, source in self._sources.items()}
            return {name: signal for name, signal in found.items() if signal is not None}
        if not isinstance(samples, Mapping):
            raise TypeError(f"samples must be a dict or a Record, not {type(samples).__name__}")
        signals = {}
        for given, values in samples.items():
            if (name := self._source_of(given)) in signals:
                raise ValueError(f"samples holds {name!r} twice")
            if not isinstance(values, Signal):
                rate = self._rate_of(name, has_times=times is not None)
                if rate is None and times is None:
                    raise ValueError(f"{name} is irregular, so give its times")
                stamps = None if rate else np.atleast_1d(np.asarray(times))
                values = Signal(np.atleast_1d(values), stamps, rate, source_name=name)
            check_unit(self._sources[name], values.unit)
            signals[name] = values
        return signals

    def _rate_of(self, name: str, has_times: bool) -> float | None:
        """As given, or the model's. If none was given, numerics with times are irregular."""
        channels = self._task.inputs.channels
        channel = next(each for each in channels if self._sources[name] in each.sources)
        is_irregular = has_times and not self._rates and not channel.is_wave
        return self._rates.get(name, None if is_irregular else channel.rate)

    def _open(self, signals: Mapping[str, Signal], is_record: bool) -> LiveWindows:
        """The first samples settle the rates that the caller did not give."""
        rates = {name: signal.rate for name, signal in signals.items()} | self._rates
        has_times = None in rates.values()
        for channel in () if is_record else self._task.inputs.channels:
            if not any(source.name in rates for source in channel.sources):
                rates[channel.name] = self._rate_of(channel.name, has_times)
        return LiveWindows(self._task, rates)


def _check_regular(live: LiveWindows, signals: Mapping[str, Signal], times: np.ndarray) -> None:
    """Times that come with regular samples must be the ones that those will get."""
    for name, signal in signals.items():
        positions = times * signal.rate - live.counts[name]
        if len(times) != len(signal) or (abs(positions - np.arange(len(times))) > 0.5).any():
            raise ValueError(
                f"times do not fit {name}, which this stream takes to be at {signal.rate:g} Hz "
                "from second zero; see stream(rates=...)"
            )


def _check_next(live: LiveWindows, name: str, signal: Signal | None, now: float | None) -> None:
    if name not in live.rates:
        raise ValueError(f"the stream began without {name}; name it in stream(rates=...)")
    rate, count = live.rates[name], 0 if signal is None else len(signal)
    if live.complete[name] == math.inf:
        raise ValueError("the stream is closed")
    if signal is not None and signal.rate != rate:
        old, new = (f"at {x:g} Hz" if x else "irregular" for x in (rate, signal.rate))
        raise ValueError(f"{name} is {new}, but in this stream it is {old}; see stream(rates=...)")
    if signal is not None and rate is None and count:
        if signal.times[0] <= live.complete[name]:
            raise ValueError(
                f"{name} at {signal.times[0]:g} s comes too late: "
                f"the stream has it up to {live.complete[name]:g} s"
            )
        live.check_reach(signal.times[-1])
    # One call may bring any amount, which the caller holds anyway.
    gap = 0 if now is None else live.missing_at(name, now) - count
    if gap > MAX_BACKLOG:
        raise ValueError(f"{name} would miss over {MAX_BACKLOG:,} samples; start another stream")
    if count and live.backlog(name) > MAX_BACKLOG and now is None:
        slowest = min(live.complete, key=live.complete.__getitem__)
        raise ValueError(
            f"over {MAX_BACKLOG:,} samples of {name} are waiting for {slowest} or to be scored; "
            f"push {slowest} too, or give now="
        )
