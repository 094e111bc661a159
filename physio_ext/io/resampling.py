"""Causal resampling onto the times `k / rate`: no output depends on a later sample."""

import numpy as np

# In periods. Absorbs the rounding in products such as 3600 * (1 / 3600).
SLACK = 1e-6


def trailing_means(values: np.ndarray, times: np.ndarray, rate: float, size: int) -> np.ndarray:
    """The mean of the readings in the period that ends at each output; NaN if there are none."""
    bins = np.ceil(times * rate - SLACK)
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
    """Outputs `step` samples apart, each NaN exactly if the latest sample is."""
    if step > 1:
        values = _low_pass(values, step)
    latest = hold(values, step, size)
    if step.is_integer():
        return latest
    # Interpolating one sample late avoids both the next sample and the jitter of holding.
    previous = hold(np.concatenate([[np.nan], values[:-1]]), step, size)
    position = np.arange(size) * step
    fraction = position - np.floor(position + SLACK)
    return np.where(np.isnan(previous), latest, previous + fraction * (latest - previous))


def _low_pass(values: np.ndarray, step: float) -> np.ndarray:
    """Filter each stretch between gaps on its own, so that nothing leaks across a gap."""
    from scipy.signal import cheby2, sosfilt  # Slow to import, and numerics never need it.

    sections = cheby2(12, 60, 1 / step, output="sos")  # 60 dB down from the new Nyquist rate up.
    filtered = np.full(len(values), np.nan)
    valid = np.flatnonzero(~np.isnan(values))
    if len(valid) == 0:
        return filtered
    # A dropout shorter than an output period is bridged: a restart would cost a transient.
    for stretch in np.split(valid, np.flatnonzero(np.diff(valid) > step) + 1):
        level = values[stretch[0]]
        bridged = np.repeat(values[stretch] - level, np.diff(stretch, append=stretch[-1] + 1))
        filtered[stretch] = sosfilt(sections, bridged)[stretch - stretch[0]] + level
    return filtered
