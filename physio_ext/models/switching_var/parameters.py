"""The parameters of a switching VAR, as float64 arrays."""

from typing import NamedTuple

import numpy as np


class Parameters(NamedTuple):
    coefficients: np.ndarray  # [K,P,D,D]
    covariances: np.ndarray  # [K,D,D]
    transition: np.ndarray  # [K,K]
    initial: np.ndarray  # [K]
    intercepts: np.ndarray | None  # [K,D]

    def typical_noise(self) -> np.ndarray:
        """Each channel's noise SD in the median mode, [D]."""
        return np.sqrt(np.median(self.covariances.diagonal(0, 1, 2), 0))

    def converted(self, scale: np.ndarray, shift: np.ndarray | float = 0.0) -> "Parameters":
        """The same model, for the signal `y * scale + shift`. A shift needs intercepts."""
        coefficients = self.coefficients * scale[:, None] / scale
        intercepts = self.intercepts
        if intercepts is not None:
            intercepts = intercepts * scale + shift - (coefficients * shift).sum((1, 3))
        covariances = self.covariances * scale[:, None] * scale
        return Parameters(coefficients, covariances, self.transition, self.initial, intercepts)

    def sample(
        self, n_series: int, n_steps: int, random: np.random.RandomState
    ) -> tuple[np.ndarray, np.ndarray]:
        """Series [B,T,D] and their modes [B,T]. The lags before the start are zero."""
        n_modes, order, n_channels, _ = self.coefficients.shape
        # Row K leads to the first step.
        thresholds = np.vstack([self.transition, self.initial]).cumsum(1)[:, :-1]
        factors = np.linalg.cholesky(self.covariances)
        series = np.zeros((n_series, order + n_steps, n_channels))
        modes = np.empty((n_series, n_steps), np.int64)
        mode = np.full(n_series, n_modes)
        for t in range(n_steps):
            modes[:, t] = mode = (random.random((n_series, 1)) >= thresholds[mode]).sum(1)
            noise = factors[mode] @ random.standard_normal((n_series, n_channels, 1))
            lags = series[:, t : t + order][:, ::-1, :, None]
            step = (noise + (self.coefficients[mode] @ lags).sum(1))[..., 0]
            series[:, t + order] = step if self.intercepts is None else step + self.intercepts[mode]
        return series[:, order:], modes
