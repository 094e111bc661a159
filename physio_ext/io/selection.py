"""The channels and the stretch of time that a caller asks of a recording."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from numbers import Real

import numpy as np

from physio_ext.io.channels import Aliases, choose
from physio_ext.io.record import Record
from physio_ext.io.resampling import SLACK
from physio_ext.io.signal import MAX_NEW_SAMPLES, Signal, is_wave, unchecked_signal

MAX_SAMPLES = 2**30  # In one read, over all channels: 4 GiB of waves.
MAX_DAYS = 366


@dataclass(frozen=True)
class Selection:
    """The arguments of `read`. Second zero of the result is `start` of the source."""

    channels: Sequence[str] | None = None
    optional: Sequence[str] = ()
    start: float = 0
    stop: float | None = None
    aliases: Aliases | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.start, Real) or not 0 <= float(self.start) < math.inf:
            raise ValueError(f"start must be seconds from the record's start, not {self.start!r}")
        if self.stop is not None and not (
            isinstance(self.stop, Real) and float(self.stop) > self.start
        ):
            raise ValueError(f"stop must be seconds after start={self.start:g}, not {self.stop!r}")

    @property
    def end(self) -> float:
        return math.inf if self.stop is None else self.stop

    def choose(self, sources: Mapping[str, bool]) -> list[str]:
        """The source names asked for. `sources` tells which of them are waves."""
        if not (chosen := choose(sources, self.channels, self.aliases, self.optional)):
            raise ValueError(f"no channel to read; the channels are {list(sources)}")
        return chosen

    def check_start(self, duration: float) -> None:
        if self.start and self.start >= duration:
            raise ValueError(f"start is {self.start:g} s, but the record ends at {duration:g} s")

    def samples(self, rate: float, size: int) -> range:
        """The samples to keep of a regular signal. A wave begins with the latest at `start`."""
        first = min(self.start * rate, size)
        first = math.floor(first + SLACK) if is_wave(rate) else math.ceil(first - SLACK)
        return range(first, max(first, math.ceil(min(self.end * rate - SLACK, size))))

    def regular(self, values: np.ndarray, rate: float, unit: str, source_name: str) -> Signal:
        """A signal from the values that `samples` named. No value moves to an earlier time."""
        position = self.start * rate
        if is_wave(rate) or abs(position - round(position)) <= SLACK:
            return unchecked_signal(values, None, rate, unit, source_name)
        times = (math.ceil(position) + np.arange(len(values))) * (1 / rate) - self.start
        return unchecked_signal(values, times, None, unit, source_name)

    def cut(self, signal: Signal) -> Signal:
        """The part of a whole signal that was asked for."""
        if signal.rate is not None:
            kept = self.samples(signal.rate, len(signal))
            values = signal.values[kept.start : kept.stop]
            return self.regular(values, signal.rate, signal.unit, signal.source_name)
        # Without a start, readings from before second zero stay.
        part = slice(*np.searchsorted(signal.times, [self.start or -math.inf, self.end]))
        times = signal.times[part] - self.start
        return unchecked_signal(signal.values[part], times, None, signal.unit, signal.source_name)

    def record(
        self,
        name: str,
        signals: Iterable[Signal],
        origin: datetime | None,
        subject: str | None = None,
        id_column: str | None = None,
    ) -> Record:
        """A record of signals already cut. `origin` is the time of the source's second zero."""
        start = origin and origin + timedelta(seconds=float(self.start))
        return Record(
            name, signals, start=start, subject=subject, id_column=id_column, aliases=self.aliases
        )

    def apply(self, record: Record) -> Record:
        """The part of a whole record that was asked for."""
        signals = {signal.source_name: signal for signal in record.values()}
        chosen = self.choose({source: is_wave(each.rate) for source, each in signals.items()})
        self.check_start(record.duration + SLACK * any(s.rate is None for s in signals.values()))
        cut = [self.cut(signals[source]) for source in chosen]
        return self.record(record.name, cut, record.start, record.subject, record.id_column)


def check_duration(seconds: float) -> float:
    """Refuse a recording whose header or times make it absurdly long."""
    if not seconds <= MAX_DAYS * 86400:
        raise ValueError(
            f"its times span {seconds / 86400:,.5g} days, and the limit is {MAX_DAYS}; "
            "a time, length or rate is probably damaged"
        )
    return seconds


def check_size(samples: int, recorded: int = MAX_SAMPLES) -> None:
    """Refuse a read before its arrays are made. The files hold at most `recorded` samples."""
    if samples > MAX_SAMPLES:
        raise ValueError(
            f"this would be {samples:,} samples, and the limit for one read is {MAX_SAMPLES:,}; "
            "if the file is sound, ask for fewer channels or give start and stop"
        )
    if samples > max(MAX_NEW_SAMPLES, 100 * recorded):
        raise ValueError(
            f"this would be {samples:,} samples, over 99% of them in gaps; a time, length or "
            "rate is probably damaged. If the file is sound, give start and stop"
        )
