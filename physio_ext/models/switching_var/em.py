"""One run of EM, from a random start."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from physio_ext import ops
from physio_ext.models.switching_var import seeding
from physio_ext.models.switching_var.batches import Batches
from physio_ext.models.switching_var.parameters import Parameters
from physio_ext.models.switching_var.regression import Regression

# A mode that is expected to explain less than half a step is dead.
_DEAD = 0.5
# How often a new mode is entered or left.
_SWITCHING = 0.1


class Run(NamedTuple):
    parameters: Parameters
    history: list[float]  # mean log-likelihood a step, before each M-step
    converged: bool
    reseeded: int


@dataclass
class EM:
    data: Batches
    regression: Regression
    n_modes: int
    transition_prior: float
    max_iter: int
    tol: float

    def __post_init__(self) -> None:
        self.steps = self.data.count_evidence(self.regression.order)

    def run(self, random: np.random.RandomState, report: Callable[[float], None]) -> Run:
        k = self.n_modes
        stretches = seeding.draw_stretches(self.data, self.regression, 96 + 4 * k, random)
        residuals, covariances = self.regression.solve(
            seeding.cluster(stretches, self.regression, k, random)
        )
        coefficients, intercepts = self.regression.unpack(residuals)
        sticky = (1 - _SWITCHING) * np.eye(k) + _SWITCHING / k
        model = Parameters(coefficients, covariances, sticky, np.full(k, 1 / k), intercepts)

        history: list[float] = []
        converged, reseeded = False, 0
        while not converged and len(history) < self.max_iter:
            score, first, counts, moments = self._expect(model)
            converged = bool(history) and abs(score - history[-1]) < self.tol
            history.append(score)
            report(score)
            occupancy = moments[:, -1, -1]
            for mode in np.flatnonzero(occupancy < min(_DEAD, occupancy.max())).tolist():
                # The budget lets EM settle when the data has no use for so many modes.
                if reseeded < k and len(history) < self.max_iter:
                    _reseed(mode, counts, moments, stretches[random.randint(len(stretches))])
                    converged, reseeded = False, reseeded + 1
                else:
                    moments[mode] = moments[occupancy.argmax()]
            model = self._maximise(first, counts, moments)
        return Run(model, history, converged, reseeded)

    def _expect(self, model: Parameters) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
        score, sums = 0.0, None
        for _, statistics in self.data.apply(ops.svar_statistics, model):
            log_likelihood, *parts = (tensor.numpy() for tensor in statistics)
            score += log_likelihood.sum(dtype=np.float64) / self.steps
            sums = parts if sums is None else list(map(np.add, sums, parts))
        assert sums is not None
        first, counts, moments = sums
        return float(score), first, counts, moments

    def _maximise(self, first: np.ndarray, counts: np.ndarray, moments: np.ndarray) -> Parameters:
        residuals, covariances = self.regression.solve(moments)
        coefficients, intercepts = self.regression.unpack(residuals)
        # Never exactly zero, so that a row without counts is still a distribution.
        prior = max(self.transition_prior, 1e-300)
        counts, first = counts + prior, first + prior
        transition = counts / counts.sum(1, keepdims=True)
        return Parameters(coefficients, covariances, transition, first / first.sum(), intercepts)


def _reseed(mode: int, counts: np.ndarray, moments: np.ndarray, stretch: np.ndarray) -> None:
    """Give a dead mode the dynamics of a stretch, and a way in from every other mode."""
    moments[mode] = stretch
    counts[:, mode] = counts.sum(1) * _SWITCHING / len(counts) / 10
    counts[mode] = 1
    counts[mode, mode] = len(counts) / _SWITCHING
