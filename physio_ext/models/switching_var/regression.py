"""Each mode's autoregression, from its moments (`ops.SvarStatistics`)."""

import numpy as np

# Relative guards against float32 moments and covariances, whose rounding is about 1e-7.
_RIDGE = 1e-6
_LEAST_EIGENVALUE = 1e-6


class Regression:
    """Weighted least squares of y[t] on its lags, for series in units of their typical change."""

    def __init__(self, order: int, intercept: bool, variance_floors: np.ndarray) -> None:
        self.channels = channels = len(variance_floors)
        self.order, self.intercept = order, intercept
        self._floors = np.sqrt(np.outer(variance_floors, variance_floors))
        self._least_floor = variance_floors.min()
        self.features = (order + 1) * channels + 1
        self._regressors = slice(channels, self.features - (not intercept))
        self._ridge = _RIDGE * np.eye(self.features)[self._regressors, self._regressors]
        self._identity = np.eye(channels)

    def features_of(self, lagged: np.ndarray) -> np.ndarray:
        """The features [...,F] whose moments `solve` takes, from y[t], ..., y[t-P] [...,P+1,D]."""
        leading = lagged.shape[:-2]
        changes = -np.diff(lagged, axis=-2).reshape(*leading, -1)
        return np.concatenate([changes, lagged[..., -1, :], np.ones((*leading, 1))], -1)

    def solve(self, moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The maps [K,D,F] from the features to the residual, and its covariances [K,D,D].

        The target is the change in y, so the ridge leans towards a random walk and not zero.
        """
        d, regressors = self.channels, self._regressors
        mean = moments / moments[:, -1:, -1:]
        gram = mean[:, regressors, regressors]
        ridge = self._ridge * (gram + self._least_floor)
        residuals = np.zeros((len(mean), d, self.features))
        residuals[:, :, :d] = self._identity
        residuals[:, :, regressors] = -np.linalg.solve(gram + ridge, mean[:, regressors, :d]).mT

        covariances = residuals @ mean @ residuals.mT
        if d == 1:
            return residuals, np.maximum(covariances, self._floors)
        # Raising the eigenvalues to a floor is the exact maximiser under that constraint.
        values, vectors = np.linalg.eigh(covariances / self._floors)
        floor = np.maximum(_LEAST_EIGENVALUE * values[:, -1:], 1)
        roots = vectors * np.sqrt(np.maximum(values, floor))[:, None]
        return residuals, roots @ roots.mT * self._floors

    def unpack(self, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The coefficients [K,P,D,D] and intercepts [K,D] in `solve`'s maps."""
        running = residuals[..., :-1].reshape(len(residuals), self.channels, self.order + 1, -1)
        coefficients = (running[:, :, :-1] - running[:, :, 1:]).swapaxes(1, 2)
        return coefficients, -residuals[..., -1] if self.intercept else None
