"""What a model sees at a prediction time: which channels, how fast, and how far back."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from physio_ext.cohorts.durations import spoken
from physio_ext.io.channels import WAVES, describe, unit_of
from physio_ext.io.resampling import SLACK
from physio_ext.io.signal import MAX_NEW_SAMPLES, is_wave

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
#: The static inputs, in order: years, 1 or 0, cm and kg.
STATIC = ("age", "male", "height", "weight")


@dataclass(frozen=True)
class Source:
    """A record's channel. A numeric outside the limits is missing; a wave's window is unusable."""

    name: str
    unit: str = ""
    low: float | None = None
    high: float | None = None

    def outside(self, values: np.ndarray) -> np.ndarray:
        below = values < (-np.inf if self.low is None else self.low)
        return below if self.high is None else below | (values > self.high)


@dataclass(frozen=True)
class Channel:
    """One input, at `rate` Hz. Each sample comes from the first of `sources` that has one."""

    sources: tuple[Source, ...]
    rate: float

    @property
    def name(self) -> str:
        return self.sources[0].name

    @property
    def is_wave(self) -> bool:
        return is_wave(self.rate)

    def ends(self, times: np.ndarray | float) -> np.ndarray:
        """How many samples lie at or before each time."""
        return np.floor(np.multiply(times, self.rate) + SLACK).astype(np.int64) + 1


@dataclass(frozen=True)
class Inputs:
    """The channels over the `window` seconds that end at a prediction time.

    Attributes:
        min_valid: The share of each channel's samples that a window must have.
        mask: Whether faulty arterial lines are masked.
        imputation: None, or a paper's way of filling gaps: "spline" or "detrend and noise".
    """

    channels: tuple[Channel, ...]
    window: float
    min_valid: float
    mask: bool = True
    imputation: str | None = None

    def __post_init__(self) -> None:
        if not 0 < self.min_valid <= 1:
            raise ValueError(
                f"min_valid must be a share of the window above 0, got {self.min_valid:.0%}"
            )
        names = [source.name for source in self.sources]
        if not names or len(set(names)) < len(names):
            raise ValueError(f"channels must name each channel once, got {names}")
        for channel in self.channels:
            samples = self.window * channel.rate
            if not 1 - SLACK <= samples <= MAX_NEW_SAMPLES or abs(samples - round(samples)) > 1e-3:
                raise ValueError(
                    f"a window of {spoken(self.window)} holds {samples:g} samples of {channel.name}"
                    f"; change window, {'rate' if channel.is_wave else 'step'} or both to make "
                    f"that a whole number from 1 to {MAX_NEW_SAMPLES:,}"
                )

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        channels = tuple(
            Channel(tuple(Source(**source) for source in each["sources"]), each["rate"])
            for each in saved["channels"]
        )
        return cls(**{**saved, "channels": channels})

    @cached_property
    def sources(self) -> list[Source]:
        return [source for channel in self.channels for source in channel.sources]

    @cached_property
    def lengths(self) -> dict[str, int]:
        """The samples of each channel in a window."""
        return {channel.name: round(self.window * channel.rate) for channel in self.channels}

    @property
    def earliest(self) -> float:
        """The first time at which a window lies wholly within its record."""
        return self.window - min(1 / channel.rate for channel in self.channels)

    def faults(
        self, signals: Mapping[str, np.ndarray], ends: Mapping[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        """For each reason that makes a window unusable, which windows have it.

        A channel's windows stop before its samples number `ends`, and may reach outside it.
        """
        found = {}
        for channel in self.channels:
            name, source = channel.name, channel.sources[0]
            values, length = signals[name], self.lengths[name]
            starts, stops = ends[name] - length, ends[name]
            valid = _counts(values == values, starts, stops)
            needed = math.ceil(self.min_valid * length - SLACK)
            found[f"{name} in under {needed:,} of {length:,} samples"] = valid < needed
            if channel.is_wave:
                repeats = _counts(values[1:] == values[:-1], starts, stops - 1)
                found[f"{name} is flat"] = repeats >= valid - 1
                if source.low is not None or source.high is not None:
                    found[f"{name} out of range"] = (
                        _counts(source.outside(values), starts, stops) > 0
                    )
        return found

    def __str__(self) -> str:
        by_rate: dict[float, list[str]] = {}
        for channel in self.channels:
            names = " or ".join(source.name for source in channel.sources)
            by_rate.setdefault(channel.rate, []).append(names)
        groups = (
            ", ".join(names) + (f" at {rate:g} Hz" if rate >= 1 else f" every {spoken(1 / rate)}")
            for rate, names in by_rate.items()
        )
        return f"{spoken(self.window)} of {' and '.join(groups)}"


def parse_channels(
    names: str | Sequence[str], rate: float, step: float | None, plausible: Limits
) -> tuple[Channel, ...]:
    """Channels from names such as "ecg", "map:nibp_map" (a fallback) and "V@250" (a rate in Hz).

    Standard waves get `rate`. The others get one sample every `step` seconds: by default a second
    beside waves, and otherwise a minute.
    """
    given = []
    for text in names.split(",") if isinstance(names, str) else names:
        sources, at, own = text.partition("@")
        spellings = [standard_name(name) for name in sources.split(":")]
        try:
            hertz = float(own) if at else rate if spellings[0] in WAVES else None
        except (TypeError, ValueError):
            hertz = math.nan
        if not all(spellings) or not (hertz is None or 0 < hertz < math.inf):
            raise ValueError(
                f"cannot read the channel {text!r} or its rate; write ecg, map:nibp_map or V@250"
            )
        given.append((spellings, hertz))
    step = step or (1 if any(is_wave(hertz) for _, hertz in given) else 60)
    if is_wave(1 / step):
        raise ValueError(f"step must be at least 0.5 s, got {step:g} s; write a wave as NAME@HZ")

    def source(name: str) -> Source:
        low, high = plausible.get(name, (-math.inf, math.inf))
        if not low < high:
            raise ValueError(f"the plausible range of {name!r} must rise, got {low:g} to {high:g}")
        low_or_none, high_or_none = (float(x) if math.isfinite(x) else None for x in (low, high))
        return Source(name, unit_of(name), low_or_none, high_or_none)

    return tuple(Channel(tuple(map(source, each)), hertz or 1 / step) for each, hertz in given)


def standard_name(name: str) -> str:
    return describe(name.strip(), is_wave=True).name or name.strip()


def cut(values: np.ndarray, start: int, stop: int) -> np.ndarray:
    """`values[start:stop]`, with NaN where that reaches outside them."""
    if start >= 0 and stop <= len(values):
        return values[start:stop]
    part = np.full(stop - start, np.nan, values.dtype)
    inside = values[max(start, 0) : max(stop, 0)]
    part[max(-start, 0) :][: len(inside)] = inside
    return part


def _counts(flags: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """How many flags are set in each range."""
    starts, stops = (np.minimum(np.maximum(x, 0), len(flags)) for x in (starts, stops))
    if len(starts) == 1:  # A live stream's one window.
        return np.array([np.count_nonzero(flags[starts[0] : stops[0]])])
    # Listing the rarer kind costs next to nothing on a clean wave.
    unset = 2 * np.count_nonzero(flags) > len(flags)
    rare = np.flatnonzero(~flags if unset else flags)
    inside = rare.searchsorted(stops) - rare.searchsorted(starts)
    return stops - starts - inside if unset else inside
