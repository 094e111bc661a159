"""One run of EM, from a random start."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from physio_ext import ops
from physio_ext.models.switching_var import seeding, sharing
from physio_ext.models.switching_var.batches import Batches
from physio_ext.models.switching_var.parameters import Parameters
from physio_ext.models.switching_var.regression import Regression

# A mode that is expected to explain less than half a step is dead.
_DEAD = 0.5
# One with less than this share of the mean occupancy is idle.
_IDLE = 0.4
# Moving an idle mode must gain this many nats a step.
_WORTHWHILE = 1e-3
_SPLITS_TRIED = 2
# How often a new mode is entered or left.
_SWITCHING = 0.1


Report = Callable[[float], None]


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
    shared: bool  # whether other ranks hold the rest of the E-step

    def __post_init__(self) -> None:
        self.steps = self.data.count_evidence(self.regression.order)

    def run(self, random: np.random.RandomState, report: Report) -> Run:
        k = self.n_modes
        stretches = seeding.draw_stretches(self.data, self.regression, 96 + 4 * k, random)
        moments = seeding.cluster(stretches, self.regression, k, random)
        sticky = (1 - _SWITCHING) * np.eye(k) + _SWITCHING / k
        start = self._maximise(np.ones(k), sticky, moments)._replace(transition=sticky)
        best = self._iterate(Run(start, [], False, 0), stretches, random, report)

        while best.converged and (better := self._split(best, stretches, random, report)):
            best = better
        return best

    def _split(
        self, run: Run, stretches: np.ndarray, random: np.random.RandomState, report: Report
    ) -> Run | None:
        """A better run, if one comes of giving an idle mode half of a busy one's work.

        EM often settles with one mode covering two and another all but unused.
        """
        _, first, counts, moments = self._expect(run.parameters)
        occupancy = moments[:, -1, -1]
        idle, *others = occupancy.argsort().tolist()
        if occupancy[idle] > _IDLE * occupancy.mean():
            return None
        for busy in others[: -_SPLITS_TRIED - 1 : -1]:
            own = seeding.served_by(busy, moments, stretches, self.regression)
            if len(own) < 2:
                continue
            new_counts, new_moments = counts.copy(), moments.copy()
            new_moments[busy], half = seeding.cluster(own, self.regression, 2, random)
            _reseed(idle, new_counts, new_moments, half)
            start = self._maximise(first, new_counts, new_moments)
            trial = self._iterate(
                Run(start, run.history, False, run.reseeded + 1), stretches, random, report
            )
            if trial.converged and trial.history[-1] > run.history[-1] + _WORTHWHILE:
                return trial
        return None

    def _iterate(
        self,
        run: Run,
        stretches: np.ndarray,
        random: np.random.RandomState,
        report: Report,
    ) -> Run:
        """Continue a run until it converges or reaches `max_iter`."""
        k = self.n_modes
        model, history, converged, reseeded = run._replace(history=run.history.copy())
        while not converged and len(history) < self.max_iter:
            score, first, counts, moments = self._expect(model)
            converged = bool(history) and abs(score - history[-1]) < self.tol
            history.append(score)
            report(score)
            occupancy = moments[:, -1, -1]
            for mode in np.flatnonzero(occupancy < min(_DEAD, occupancy.max())):
                # The budget lets EM settle when the data has no use for so many modes.
                if reseeded < k and len(history) < self.max_iter:
                    _reseed(mode, counts, moments, stretches[random.randint(len(stretches))])
                    converged, reseeded = False, reseeded + 1
                else:
                    moments[mode] = moments[occupancy.argmax()]
            model = self._maximise(first, counts, moments)
        return Run(model, history, converged, reseeded)

    def _expect(self, model: Parameters) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
        k, features = self.n_modes, self.regression.features
        sums = [np.zeros(shape) for shape in (1, k, (k, k), (k, features, features))]
        for _, statistics in self.data.apply(ops.svar_statistics, model):
            log_likelihood, *parts = (tensor.cpu().numpy() for tensor in statistics)
            score = log_likelihood.sum(dtype=np.float64) / self.steps
            sums = list(map(np.add, sums, [score, *parts]))
        (score,), first, counts, moments = sharing.total(sums) if self.shared else sums
        return float(score), first, counts, moments

    def _maximise(self, first: np.ndarray, counts: np.ndarray, moments: np.ndarray) -> Parameters:
        residuals, covariances = self.regression.solve(moments)
        coefficients, intercepts = self.regression.unpack(residuals)
        # Never exactly zero, so that a row without counts is still a distribution.
        prior = max(self.transition_prior, 1e-300)
        counts, first = counts + prior, first + prior
        transition = counts / counts.sum(1, keepdims=True)
        return Parameters(coefficients, covariances, transition, first / first.sum(), intercepts)


def _reseed(
    mode: int | np.integer, counts: np.ndarray, moments: np.ndarray, stretch: np.ndarray
) -> None:
    """Give a mode the dynamics of a stretch, and a way in from every other mode."""
    moments[mode] = stretch
    counts[:, mode] = counts.sum(1) * _SWITCHING / len(counts) / 10
    counts[mode] = 1
    counts[mode, mode] = len(counts) / _SWITCHING
