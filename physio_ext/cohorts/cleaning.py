"""From raw samples to a model's inputs. Cohorts, `predict` and `stream` all come through here.

No output depends on a later sample, on a channel that is not among the inputs, or on how the
samples were divided into pieces.
"""

from collections.abc import Mapping

import numpy as np

from physio_ext.cohorts.inputs import Channel, Inputs, Source, cut
from physio_ext.io import ARTERIAL, Record, Signal
from physio_ext.io.channels import NoChannelError, fold, same_unit
from physio_ext.io.pieces import Piece
from physio_ext.io.quality import READING_LASTS, LineWatcher
from physio_ext.io.resampling import SLACK, WaveResampler, trailing_means
from physio_ext.io.signal import is_wave, regular_times

MAX_SAMPLES = 2**28  # Of one channel of one record: 31 days at 100 Hz.
SAMPLES_A_TURN = 2**19  # Of the fastest source, so that masking and filtering stay in cache.


class UnsuitableError(ValueError):
    """A record cannot serve. `reason` is the same for all records that fail in the same way."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(detail or reason)
        self.reason = reason


def find(record: Record, source: Source) -> Signal | None:
    """A record's signal for a source, if it has one. It must be in the source's unit."""
    name = next((name for name in record if fold(name) == fold(source.name)), source.name)
    if name not in record:
        return None
    check_unit(source, record[name].unit)
    return record[name]


def check_unit(source: Source, unit: str) -> None:
    if not same_unit(unit, source.unit):
        raise UnsuitableError(
            f"{source.name} is not in {source.unit}",
            f"{source.name} is in {unit}, but must be in {source.unit}; convert it",
        )


def clean(record: Record, inputs: Inputs, until: float | None = None) -> dict[str, np.ndarray]:
    """Each input channel of a record, at the times `k / rate` up to `until` or the record's end."""
    signals = {s.name: found for s in inputs.sources if (found := find(record, s)) is not None}
    cleaner = Cleaner(inputs, {name: signal.rate for name, signal in signals.items()})
    until = record.duration if until is None else until
    for channel in inputs.channels:
        if until * channel.rate > MAX_SAMPLES:
            raise UnsuitableError(
                "too long",
                f"{until / 86400:,.0f} days of {channel.name} at {channel.rate:g} Hz are over the "
                f"limit of {MAX_SAMPLES:,} samples; split the record",
            )
    for name, signal in signals.items():
        cleaner.push(name, Piece.of(signal))
    turn = SAMPLES_A_TURN / max(signal.rate or 1e-6 for signal in signals.values())
    turns = [cleaner.advance(time) for time in (*np.arange(turn, until, turn), until)]
    return {name: np.concatenate([each.pop(name) for each in turns]) for name in inputs.lengths}


class Cleaner:
    """Masks and resamples one record's samples as they arrive.

    `rates` gives the rate of each source that the record has, or None for an irregular one.
    """

    def __init__(self, inputs: Inputs, rates: Mapping[str, float | None]) -> None:
        self._inputs = inputs
        self._line = LineWatcher() if inputs.mask and rates.keys() & set(ARTERIAL) else None
        self._grids: dict[str, list[tuple[str, _Wave | _Numeric]]] = {}
        for channel in inputs.channels:
            present = [source for source in channel.sources if source.name in rates]
            if not present:
                needed = " or ".join(repr(source.name) for source in channel.sources)
                raise NoChannelError(f"no channel {needed}, which the model needs", channel.name)
            self._grids[channel.name] = [
                (each.name, _grid(channel, each, rates[each.name])) for each in present
            ]
        self._given = dict.fromkeys(inputs.lengths, 0)
        self.waiting = {
            name: Piece(np.empty(0), rate, 0, None if rate else np.empty(0))
            for name, rate in rates.items()
        }

    def push(self, name: str, piece: Piece) -> None:
        """Add a source's next samples."""
        self.waiting[name] = self.waiting[name].followed_by(piece)

    def advance(self, until: float) -> dict[str, np.ndarray]:
        """Each channel's next samples up to a time, by which all raw samples must have come."""
        pieces = {}
        for name, waiting in self.waiting.items():
            count = waiting.count_until(until)
            pieces[name], self.waiting[name] = waiting.part(0, count), waiting.part(count)
        for name, faults in (self._line.faults(pieces) if self._line else {}).items():
            pieces[name] = pieces[name].with_values(np.where(faults, np.nan, pieces[name].values))
        outputs = {}
        for channel in self._inputs.channels:
            first = self._given[channel.name]
            self._given[channel.name] = end = max(int(channel.ends(until)), first)
            values, *fallbacks = (
                grid.push(pieces[name], first, end) for name, grid in self._grids[channel.name]
            )
            for fallback in fallbacks:
                values = np.where(np.isnan(values), fallback, values)
            outputs[channel.name] = values.astype(np.float32, copy=False)
        return outputs


def _grid(channel: Channel, source: Source, rate: float | None) -> "_Wave | _Numeric":
    if channel.is_wave:
        if rate is None or not is_wave(rate):
            raise UnsuitableError(f"{source.name} is not a regularly sampled wave")
        return _Wave(rate / channel.rate)
    if is_wave(rate) and not source.unit:
        raise UnsuitableError(
            f"{source.name} is a wave", f"{source.name} is a wave; write it as {source.name}@100"
        )
    return _Numeric(source, channel.rate)


class _Wave:
    def __init__(self, step: float) -> None:
        self._resampler = WaveResampler(step)
        self._early = np.empty(0, np.float32)  # Outputs that were complete before their time.

    def push(self, piece: Piece, first: int, end: int) -> np.ndarray:
        values = self._resampler.push(piece.values)
        if len(self._early):
            values = np.concatenate([self._early, values])
        self._early = values[end - first :]
        return cut(values, 0, end - first)


class _Numeric:
    """The mean of each step's plausible readings. An empty step takes one of the last seconds.

    Monitors report every second or two, so without that a 1 Hz grid would be full of holes.
    """

    def __init__(self, source: Source, rate: float) -> None:
        self._source, self._rate = source, rate
        self._recent = Piece(np.empty(0), None, 0, np.empty(0))

    def push(self, piece: Piece, first: int, end: int) -> np.ndarray:
        valid = ~(np.isnan(piece.values) | self._source.outside(piece.values))
        readings = self._recent.followed_by(Piece(piece.values[valid], None, 0, piece.times[valid]))
        values, times, rate = readings.values, readings.times, self._rate
        means = trailing_means(values, times, rate, end - first, first)
        if rate * READING_LASTS > 1 and len(values) and (empty := np.isnan(means)).any():
            at = regular_times(first, end, rate)[empty]
            latest = times.searchsorted(at + SLACK / rate, "right") - 1
            fresh = (latest >= 0) & (at - times[latest] <= READING_LASTS)
            means[empty] = np.where(fresh, values[latest], np.nan)
        self._recent = readings.part(readings.count_until((end - 1) / rate - READING_LASTS))
        return means
