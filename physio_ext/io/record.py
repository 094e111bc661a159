"""The channels of one recording, on one clock."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime

import numpy as np
from numpy.typing import ArrayLike

from physio_ext.io.channels import ALIASES, Aliases, Channel, describe
from physio_ext.io.signal import Signal, Span, is_wave, unchecked_signal


def _slow(signal: Signal) -> bool:
    return signal.rate is not None and not is_wave(signal.rate)


class Record(Mapping[str, Signal]):
    """A mapping from channel names to signals, each at its native rate.

    A signal is found under its standard name and under its `source_name`; iterating gives each
    signal once. Zero becomes NaN in the standard numerics. `aliases` maps source names to the
    names they should have, or to None for no standard name, and overrides `ALIASES`.

    `start` is the date and time of second zero, if known; `subject` identifies the patient;
    `id_column` is the column that `name` came from, if it came from a table.
    """

    def __init__(
        self,
        name: str,
        signals: Iterable[Signal],
        *,
        start: datetime | None = None,
        subject: str | None = None,
        id_column: str | None = None,
        aliases: Aliases | None = None,
    ) -> None:
        self.name, self.start, self.subject, self.id_column = name, start, subject, id_column
        signals = list(signals)
        if not all(isinstance(signal, Signal) and signal.source_name for signal in signals):
            raise TypeError(
                f"record {name!r}: signals must be a list of Signal, each with a source_name; "
                "Record.from_arrays takes a dict of arrays"
            )
        self._span = max((signal._span for signal in signals), default=Span(0.0, False))
        self._by_source: dict[str, Signal] = {}
        self._by_name: dict[str, Signal] = {}
        claims: dict[str, list[tuple[Channel, Signal]]] = {}
        for signal in signals:
            source = signal.source_name
            if source in self._by_source:
                raise ValueError(f"record {name!r} has two signals named {source!r}")
            channel = describe(source, is_wave(signal.rate), aliases)
            if channel.name == "abp" and source != "abp" and channel.rank >= 0 and _slow(signal):
                channel = channel._replace(name=None)  # A monitor's one pressure without a pulse.
            signal = self._by_source[source] = self._adopt(signal, channel)
            claims.setdefault(channel.name or source, []).append((channel, signal))
        for claimed, rivals in claims.items():
            if len(rivals) > 1:
                rivals.sort(key=lambda rival: (np.isnan(rival[1].values).all(), rival[0].rank))
            self._by_name[claimed] = rivals[0][1]
            for _, signal in rivals[1:]:
                self._by_name.setdefault(signal.source_name, signal)
            for channel, signal in rivals:
                # A column called "map" that the caller declares a cuff must not answer to "map".
                if channel.rank < 0 and signal.source_name in ALIASES.values():
                    del self._by_source[signal.source_name]

    def _adopt(self, signal: Signal, channel: Channel) -> Signal:
        values, unit = signal.values, signal.unit or channel.unit
        if channel.zero_is_missing and np.count_nonzero(values) < len(values):
            values = np.where(values == 0, np.nan, values)
        return unchecked_signal(
            values, signal._times, signal.rate, unit, signal.source_name, self._span
        )

    @classmethod
    def from_arrays(
        cls,
        arrays: Mapping[str, ArrayLike],
        *,
        rate: float | Mapping[str, float] | None = None,
        times: ArrayLike | None = None,
        name: str = "record",
        start: datetime | None = None,
        subject: str | None = None,
        aliases: Aliases | None = None,
    ) -> "Record":
        """A record from arrays with one `rate` (Hz), a rate for each, or shared `times` (s)."""
        rates = rate if isinstance(rate, Mapping) else dict.fromkeys(arrays, rate)
        signals = [
            Signal(values, times, rates.get(source), source_name=source)
            for source, values in arrays.items()
        ]
        return cls(name, signals, start=start, subject=subject, aliases=aliases)

    def with_values(self, values: Mapping[str, np.ndarray]) -> "Record":
        """A copy with other values in some channels. Names and times stay as they are."""
        changed = {}
        for channel, samples in values.items():
            old = self[channel]
            if samples.shape != old.values.shape:
                raise ValueError(f"{channel!r} has {len(old)} values, not {samples.shape}")
            changed[id(old)] = new = copy.copy(old)
            new.values = samples
        record = copy.copy(self)
        record._by_name = {k: changed.get(id(s), s) for k, s in self._by_name.items()}
        record._by_source = {k: changed.get(id(s), s) for k, s in self._by_source.items()}
        return record

    @property
    def duration(self) -> float:
        """Seconds from the start to the end of the longest signal."""
        return self._span.duration

    def __getitem__(self, channel: str) -> Signal:
        signal = self._by_name.get(channel, self._by_source.get(channel))
        if signal is None:
            present = ", ".join(self) or "none"
            raise KeyError(f"record {self.name!r} has no channel {channel!r}; it has: {present}")
        return signal

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name)

    def __len__(self) -> int:
        return len(self._by_name)

    def __repr__(self) -> str:
        return f"Record({self.name!r}, {self.duration:g} s, channels: {', '.join(self)})"
