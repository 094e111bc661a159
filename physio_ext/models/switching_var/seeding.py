"""Starting points for EM: short stretches of the data, clustered by their dynamics."""

import numpy as np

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
    moments = []
    for row in np.flatnonzero(draws):
        y, evidence = rows[row]
        size = min(length, usable[row])
        starts = random.randint(usable[row] - size + 1, size=(draws[row], 1))
        steps = np.flatnonzero(evidence)[starts + np.arange(size)]
        u = np.ones((len(starts), size, regression.features))
        u[..., :-1] = y[steps[..., None] - np.arange(regression.order + 1)].reshape(
            *steps.shape, -1
        )
        moments.append(u.mT @ u)
    # A little noise on every sample, so that no stretch is fitted exactly.
    return np.concatenate(moments) + 0.01 * np.eye(regression.features)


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


def _costs(fitted: np.ndarray, stretches: np.ndarray, regression: Regression) -> np.ndarray:
    """Minus the log-density a step of each stretch (columns) under each regression (rows)."""
    residuals, covariances = regression.solve(fitted)
    forms = residuals.mT @ np.linalg.solve(covariances, residuals)
    squares = np.einsum("kij,nij->kn", forms, stretches / stretches[:, -1:, -1:])
    return (squares + np.linalg.slogdet(covariances).logabsdet[:, None]) / 2
