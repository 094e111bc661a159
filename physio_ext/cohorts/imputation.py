"""The papers' ways of filling gaps. Each reads the whole series that it is given."""

import zlib

import numpy as np
from numpy.polynomial import polynomial


def impute(values: np.ndarray, method: str) -> np.ndarray:
    """One channel `[T]` with its gaps filled by "spline" or by "detrend and noise"."""
    known = np.flatnonzero(values == values)
    filled = values.copy()
    if len(known) < 2:
        return filled
    inside = slice(known[0], known[-1] + 1)
    if method == "detrend and noise":
        # Seeded by the readings, so that a series gets the same noise wherever it is cleaned.
        rng = np.random.default_rng(zlib.crc32(values[known].tobytes()))
        filled[inside] = detrend_and_fill(values[inside, None].astype(np.float64), rng)[:, 0]
    elif len(known) < len(values):
        from scipy.interpolate import CubicSpline

        gaps = np.flatnonzero(values != values)
        # Beyond the first and last reading a cubic runs away, so those are held.
        filled[gaps] = CubicSpline(known, values[known])(gaps.clip(known[0], known[-1]))
    return filled


def detrend_and_fill(series: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Remove each channel's straight line from ``[T, D]``, then fill its gaps with noise.

    The noise is Gaussian, with the variance of that channel's own residuals. The line is fitted
    to the whole series, so this is not causal. Each channel needs two values.
    """
    time = np.linspace(-1, 1, len(series))
    filled = rng.standard_normal(series.shape)
    for values, result in zip(series.T, filled.T, strict=True):
        known = ~np.isnan(values)
        # Without the offset a flat channel would leave rounding errors, not zeros.
        shifted = values[known] - values[known][0]
        line = polynomial.polyfit(time[known], shifted, deg=1)
        residuals = shifted - polynomial.polyval(time[known], line)
        result *= residuals.std()
        result[known] = residuals
    return filled
