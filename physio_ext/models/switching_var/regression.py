"""Each mode's autoregression, from its moments (`ops.SvarStatistics`)."""

import numpy as np

# Relative guards against float32 moments and covariances, whose rounding is about 1e-7.
_RIDGE = 1e-6
_LEAST_EIGENVALUE = 1e-6


class Regression:
    """Weighted least squares of y[t] on its lags, for series in units of their typical change."""

    def __init__(self, channels: int, order: int, intercept: bool, variance_floor: float) -> None:
        self.channels, self.order, self.intercept = channels, order, intercept
        self.variance_floor = variance_floor
        self.features = (order + 1) * channels + 1
        # From (y[t], ..., y[t-P], 1) to successive differences and the oldest lag. Those are far
        # less collinear, and a ridge on them leans towards a random walk, not towards zero.
        differences = np.eye(self.features)
        newer = np.arange(order * channels)
        differences[newer, newer + channels] = -1
        self._differences = differences if intercept else differences[:-1]
        self._identity = np.eye(len(self._differences) - channels)

    def solve(self, moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The maps [K,D,F] from (y[t], ..., y[t-P], 1) to the residual, and its covariances."""
        d = self.channels
        mean = moments / moments[:, -1:, -1:]
        differenced = self._differences @ mean @ self._differences.T
        gram = differenced[:, d:, d:]
        gram += self._identity * (_RIDGE * np.abs(gram) + _RIDGE * self.variance_floor)
        weights = np.linalg.solve(gram, differenced[:, d:, :d])
        residuals = self._differences[:d] - weights.mT @ self._differences[d:]

        covariances = residuals @ mean @ residuals.mT
        if d == 1:
            return residuals, np.maximum(covariances, self.variance_floor)
        # Raising the eigenvalues to a floor is the exact maximiser under that constraint.
        values, vectors = np.linalg.eigh(covariances)
        floor = np.maximum(_LEAST_EIGENVALUE * values[:, -1:], self.variance_floor)
        roots = vectors * np.sqrt(np.maximum(values, floor))[:, None]
        return residuals, roots @ roots.mT

    def unpack(self, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The coefficients [K,P,D,D] and intercepts [K,D] in `solve`'s maps."""
        d = self.channels
        prediction = -residuals[:, :, d:]
        coefficients = prediction[..., :-1].reshape(len(residuals), d, self.order, d).swapaxes(1, 2)
        return coefficients, prediction[..., -1] if self.intercept else None
