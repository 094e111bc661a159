"""One channel of a record."""

import math
from numbers import Real
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from physio_ext.io import resampling

WAVE_RATE = 2.0  # Hz. Monitors report numerics no faster than this.
MAX_NEW_SAMPLES = 2**26


class Span(NamedTuple):
    """How long a record lasts. The longest span of its signals fixes their common grid."""

    duration: float
    ends_on_sample: bool  # An irregular signal ends on its last sample, a regular one a period on.

    def size(self, rate: float) -> int:
        """The number of grid points: those before the end, and one to hold a sample at the end."""
        return max(math.ceil(self.duration * rate - resampling.SLACK), 0) + self.ends_on_sample


class Signal:
    """Samples in physical units, NaN where missing.

    Give `rate` (Hz) for a regular signal, whose sample `i` lies at `i / rate`, or increasing
    `times` for an irregular one. Both count seconds from the record's start.
    """

    __slots__ = ("_span", "_times", "rate", "source_name", "unit", "values")
    values: np.ndarray
    rate: float | None
    unit: str
    source_name: str
    _times: np.ndarray | None
    _span: Span

    def __init__(
        self,
        values: ArrayLike,
        times: ArrayLike | None = None,
        rate: float | None = None,
        unit: str = "",
        source_name: str = "",
    ) -> None:
        label = f"signal {source_name!r}" if source_name else "signal"
        if (times is None) == (rate is None):
            raise ValueError(f"{label}: give either times or rate")
        values = _vector(values, f"{label}: values")
        if times is not None:
            times = _vector(times, f"{label}: times").astype(np.float64, copy=False)
            if len(times) != len(values):
                raise ValueError(f"{label}: {len(values)} values but {len(times)} times")
            if np.isnan(times).any() or (np.diff(times) <= 0).any():
                raise ValueError(f"{label}: times must increase, without repeats or NaN")
        self._set(values, times, None if rate is None else _rate(rate), unit, source_name, None)

    def _set(
        self,
        values: np.ndarray,
        times: np.ndarray | None,
        rate: float | None,
        unit: str,
        source_name: str,
        span: Span | None,
    ) -> "Signal":
        self.values, self._times, self.rate = values, times, rate
        self.unit, self.source_name = unit, source_name
        if span is not None:
            self._span = span
        elif times is not None and len(times):
            self._span = Span(max(float(times[-1]), 0.0), True)
        else:
            self._span = Span(len(values) / (rate or 1), False)
        return self

    @property
    def times(self) -> np.ndarray:
        """Seconds from the record's start, computed on each use if the signal is regular."""
        if self._times is not None:
            return self._times
        assert self.rate is not None
        return regular_times(0, len(self.values), self.rate)

    def resample(self, rate: float) -> "Signal":
        """This signal at the times `k / rate`, from samples no later than each of them.

        Every channel of a record gets the same grid. Numerics and irregular signals become
        means over the period that ends at each time; waves are low-pass filtered. Gaps stay NaN.
        """
        rate = _rate(rate)
        size = self._span.size(rate)
        if size > max(MAX_NEW_SAMPLES, len(self)):
            raise ValueError(
                f"{self._span.duration:g} s at rate {rate:g} Hz would be {size:,} samples; "
                f"the limit is {MAX_NEW_SAMPLES:,}"
            )
        if self.rate is None:
            values = resampling.trailing_means(self.values, self.times, rate, size)
        elif math.isclose(rate, self.rate, rel_tol=1e-7):  # Headers write 1/60 as 0.016666667.
            if size <= len(self):
                return self
            values = resampling.hold(self.values, 1, size)
        elif is_wave(self.rate):
            values = resampling.resample_wave(self.values, self.rate / rate, size)
        elif rate < self.rate:
            values = resampling.trailing_means(self.values, self.times, rate, size)
        else:
            values = resampling.hold(self.values, self.rate / rate, size)
        values = values.astype(self.values.dtype, copy=False)
        return unchecked_signal(values, None, rate, self.unit, self.source_name)

    def __len__(self) -> int:
        return len(self.values)

    def __repr__(self) -> str:
        spacing = "irregular" if self.rate is None else f"{self.rate:g} Hz"
        return f"Signal({self.source_name!r}, {len(self)} samples, {spacing}, unit={self.unit!r})"


def unchecked_signal(
    values: np.ndarray,
    times: np.ndarray | None,
    rate: float | None,
    unit: str,
    source_name: str,
    span: Span | None = None,
) -> Signal:
    """A signal from arrays that a reader has already checked, many signals at a time."""
    return object.__new__(Signal)._set(values, times, rate, unit, source_name, span)


def regular_times(first: int, end: int, rate: float) -> np.ndarray:
    """The times of a regular signal's samples from number `first` up to `end`."""
    indices = np.arange(first, end)
    # Whichever of the rate and the period is the whole number gives exact times.
    return indices / rate if rate >= 1 else indices * (1 / rate)


def is_wave(rate: float | None) -> bool:
    """Whether a signal at this rate is a waveform and not a monitor's numeric."""
    return rate is not None and rate > WAVE_RATE


def _rate(rate: float) -> float:
    if not isinstance(rate, Real) or not 0 < float(rate) < math.inf:
        raise ValueError(f"rate must be a positive number of samples a second, not {rate!r}")
    return float(rate)


def _vector(data: ArrayLike, label: str) -> np.ndarray:
    array = np.asarray(data)
    if array.ndim != 1 or array.dtype.kind not in "biuf":
        raise ValueError(
            f"{label} must be a 1-D array of numbers, not {array.dtype} of shape {array.shape}"
        )
    if array.dtype != np.float32:
        array = array.astype(np.float64, copy=False)
    if np.isinf(array).any():
        raise ValueError(f"{label} must not be infinite; NaN marks a missing value")
    return np.where(data.mask, np.nan, array) if isinstance(data, np.ma.MaskedArray) else array
