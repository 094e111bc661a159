"""Causal resampling onto the times `k / rate`: no output depends on a later sample."""

import math
from functools import lru_cache

import numpy as np

# In periods. Absorbs the rounding in products such as 3600 * (1 / 3600).
SLACK = 1e-6
_BLOCK = 2**16  # Samples at a time, so that a long wave is filtered in cache.


def trailing_means(
    values: np.ndarray, times: np.ndarray, rate: float, size: int, first: int = 0
) -> np.ndarray:
    """The mean of the readings in the period that ends at each output from number `first` on.

    It is NaN if there are none.
    """
    bins = np.ceil(times * rate - SLACK) - first
    used = (bins >= 0) & (bins < size) & ~np.isnan(values)
    bins = bins[used].astype(np.intp)
    with np.errstate(invalid="ignore"):
        return np.bincount(bins, values[used], size) / np.bincount(bins, minlength=size)


def hold(values: np.ndarray, step: float, size: int) -> np.ndarray:
    """The latest sample at each output, `step` samples apart; NaN after the last one's period."""
    latest = (np.arange(size) * step + SLACK).astype(np.intp)
    held = np.full(size, np.nan)
    count = np.searchsorted(latest, len(values))
    held[:count] = values[latest[:count]]
    return held


def resample_wave(values: np.ndarray, step: float, size: int) -> np.ndarray:
    """`size` outputs of a `WaveResampler`, NaN after the wave's end."""
    outputs = WaveResampler(step).push(values)[:size]
    return np.pad(outputs, (0, size - len(outputs)), constant_values=np.nan)


class WaveResampler:
    """Outputs `step` samples apart, each NaN exactly if the latest sample is.

    They are the same however the wave is divided among calls of `push`.
    """

    def __init__(self, step: float) -> None:
        self._step = step
        self._filter = _LowPass(step) if step > 1 else None
        self._taken = self._given = 0
        self._previous = np.nan

    def push(self, values: np.ndarray) -> np.ndarray:
        """The outputs that these next samples complete."""
        end = math.ceil((self._taken + len(values) - SLACK) / self._step)
        outputs = np.empty(max(end - self._given, 0) + 1, values.dtype)
        count = 0
        for start in range(0, len(values), _BLOCK):
            block = values[start : start + _BLOCK]
            picked = self._pick(self._filter.push(block) if self._filter else block)
            outputs[count : count + len(picked)] = picked
            count += len(picked)
            self._taken += len(block)
            self._given += len(picked)
        return outputs[:count]

    def _pick(self, values: np.ndarray) -> np.ndarray:
        step, taken = self._step, self._taken
        if step.is_integer():
            return values[self._given * int(step) - taken :: int(step)]
        positions = np.arange(self._given, (taken + len(values)) / step + 1) * step
        indices = (positions + SLACK).astype(np.intp)
        indices = indices[: indices.searchsorted(taken + len(values))]
        fractions = positions[: len(indices)] - indices
        indices -= taken
        # Interpolating one sample late avoids both the next sample and the jitter of holding.
        latest = values.take(indices)
        previous = np.concatenate([[self._previous], values]).take(indices)
        self._previous = values[-1]
        picked = latest - previous
        picked *= fractions
        picked += previous
        np.copyto(picked, latest, where=np.isnan(previous))
        return picked


class _LowPass:
    """Filters each stretch between gaps on its own, so that nothing leaks across a gap.

    A dropout shorter than an output period is bridged: a restart would cost a transient.
    """

    def __init__(self, step: float) -> None:
        self._step = step
        self._sections = _design(step)
        self._state = np.zeros((len(self._sections), 2))
        self._level = self._last = 0.0  # The stretch's first and latest sample.
        self._missed = math.inf  # Samples since the latest.

    def push(self, values: np.ndarray) -> np.ndarray:
        missing = np.isnan(values)
        if not missing.any():
            return self._resume(values)
        filtered = np.full(len(values), np.nan)
        valid = np.flatnonzero(~missing)
        if len(valid) == 0:
            self._missed += len(values)
            return filtered
        self._missed += valid[0]
        for stretch in np.split(valid, np.flatnonzero(np.diff(valid) > self._step) + 1):
            bridged = np.repeat(values[stretch], np.diff(stretch, append=stretch[-1] + 1))
            filtered[stretch] = self._resume(bridged)[stretch - stretch[0]]
            self._missed = math.inf
        self._missed = len(values) - 1 - valid[-1]
        return filtered

    def _resume(self, values: np.ndarray) -> np.ndarray:
        """Filter samples without a gap, after restarting or bridging for those just missed."""
        if self._missed + 1 > self._step:
            self._state[:], self._level = 0, float(values[0])
        elif self._missed:
            self._run(np.full(int(self._missed), self._last))
        self._missed = 0
        return self._run(values)

    def _run(self, values: np.ndarray) -> np.ndarray:
        from scipy.signal import sosfilt  # Slow to import, and numerics never need it.

        centred = np.subtract(values, self._level, dtype=np.float64)
        filtered, self._state = sosfilt(self._sections, centred, zi=self._state)
        filtered += self._level
        self._last = values[-1]
        return filtered


@lru_cache(maxsize=64)
def _design(step: float) -> np.ndarray:
    from scipy.signal import cheby2

    return cheby2(12, 60, 1 / step, output="sos")  # 60 dB down from the new Nyquist rate up.
