"""Starting points for EM: short stretches of the data, clustered by their dynamics."""

import numpy as np
import torch

from physio_ext.models.switching_var.batches import Batches
from physio_ext.models.switching_var.regression import Regression

_CLUSTERING_ROUNDS = 4
_CANDIDATES = 4


def draw_stretches(
    data: Batches, regression: Regression, count: int, random: np.random.RandomState
) -> np.ndarray:
    """The moments [count,F,F] of random stretches, each long enough for its own regression."""
    length = max(24, 3 * regression.features)
    rows = [
        row
        for batch in data
        for row in zip(batch.y.numpy(), batch.evidence(regression.order), strict=True)
    ]
    usable = np.array([np.count_nonzero(evidence) for _, evidence in rows])
    draws = random.multinomial(count, usable / usable.sum())
    lags = np.arange(regression.order + 1)
    # A stretch that is cut short ends in steps that count for nothing.
    lagged = np.zeros((count, length, len(lags), regression.channels))
    present = np.zeros((count, length, 1))
    for row, end in zip(np.flatnonzero(draws), draws[draws > 0].cumsum(), strict=True):
        y, evidence = rows[row]
        drawn, size = slice(end - draws[row], end), min(length, usable[row])
        starts = random.randint(usable[row] - size + 1, size=(draws[row], 1))
        lagged[drawn, :size] = y[evidence.nonzero()[0][starts + np.arange(size), None] - lags]
        present[drawn, :size] = 1
    x = regression.features_of(lagged) * present
    # A little noise on every feature, so that no stretch is fitted exactly.
    return x.mT @ x + 0.01 * np.eye(regression.features)


def cluster(
    stretches: np.ndarray, regression: Regression, n_modes: int, random: np.random.RandomState
) -> np.ndarray:
    """The pooled moments [K,F,F] of clusters: k-means++, with lost likelihood for distance."""
    costs = _costs(stretches, stretches, regression)
    # The logarithm keeps a few artefacts from drawing every seed.
    distances = np.log1p(np.maximum(costs - costs.diagonal(), 0)) ** 2 + 1e-12
    seeds = [random.randint(len(stretches))]
    nearest = distances[seeds[0]]
    while len(seeds) < n_modes:
        candidates = random.choice(len(stretches), _CANDIDATES, p=nearest / nearest.sum())
        after = np.minimum(nearest, distances[candidates])
        best = after.sum(1).argmin()
        seeds.append(candidates[best])
        nearest = after[best]

    pooled = stretches[seeds]
    for _ in range(_CLUSTERING_ROUNDS):
        members = _costs(pooled, stretches, regression).argmin(0) == np.arange(n_modes)[:, None]
        found = members.any(1)
        pooled[found] = np.tensordot(members[found].astype(float), stretches, 1)
    return pooled


def served_by(
    mode: int, moments: np.ndarray, stretches: np.ndarray, regression: Regression
) -> np.ndarray:
    """The stretches that this mode explains better than any other does."""
    alive = np.flatnonzero(moments[:, -1, -1] > 0)
    return stretches[alive[_costs(moments[alive], stretches, regression).argmin(0)] == mode]


def _costs(fitted: np.ndarray, stretches: np.ndarray, regression: Regression) -> np.ndarray:
    """Minus the log-density a step of each stretch (columns) under each regression (rows)."""
    residuals, covariances = regression.solve(fitted)
    forms = residuals.mT @ np.linalg.solve(covariances, residuals)
    means = stretches / stretches[:, -1:, -1:]
    # In torch: numpy's threads would keep spinning, and slow the first E-steps.
    squares = (torch.from_numpy(forms).flatten(1) @ torch.from_numpy(means).flatten(1).T).numpy()
    return (squares + np.linalg.slogdet(covariances).logabsdet[:, None]) / 2
