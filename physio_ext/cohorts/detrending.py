"""The SVAR-CNN paper's preparation of one series."""

import numpy as np
from numpy.polynomial import polynomial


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
