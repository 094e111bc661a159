"""The switching VAR as a scikit-learn style estimator."""

import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from types import NoneType
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted

from physio_ext import ops
from physio_ext.models.storage import load_model, save_model
from physio_ext.models.switching_var import sharing
from physio_ext.models.switching_var.batches import Batches, Series, as_arrays
from physio_ext.models.switching_var.em import EM
from physio_ext.models.switching_var.parameters import Parameters
from physio_ext.models.switching_var.regression import Regression
from physio_ext.models.switching_var.scales import measure

_FORMAT, _VERSION = "physio_ext.SwitchingVAR", 1
_SAVED_FACTS = "n_iter_", "converged_", "n_reseeded_"


class SwitchingVAR(BaseEstimator):
    """A library of autoregressive modes that a cohort's series share and switch among.

    This is equation 1 of "Patient Prognosis from Vital Sign Time Series: Combining Convolutional
    Neural Networks with a Dynamical Systems Approach", fitted by EM. In mode k, y[t] is Gaussian
    with covariance `covariances_[k]` around `sum_p coefficients_[k, p] @ y[t - 1 - p]`, and modes
    follow a Markov chain. The paper adds the covariance itself to y[t], which is read here as
    noise with that covariance. The variance floor, transition prior and reseeding are additions:
    without them a flat line or an unused mode ends EM in NaN.

    Every method's `series` is a list of [T_i] or [T_i,D] arrays or tensors, or one [B,T,D].
    NaN marks a gap. Given CUDA tensors, inference runs on their device. Results are numpy
    arrays.

    Args:
        n_modes: K, at most 256.
        order: P, the number of lags.
        fit_intercept: give each mode a constant term. The paper has none.
        n_init: the number of random starts. The one with the best likelihood is kept.
        max_iter: the most EM iterations of a start.
        tol: a start has converged when an iteration changes the mean log-likelihood a step by
            less. With 0 it runs `max_iter` iterations and does not warn.
        variance_floor: the least noise variance in any direction, as a share of the square of
            each channel's typical change in a step. For rounded values, such as a heart rate in
            whole beats, it is raised to match the rounding.
        transition_prior: a count added to every transition and first mode, so none is impossible.
        dtype: the kernels' precision, "float32" or "float64". None is float32, unless values lie
            so far from zero that it would blur their changes. Sums and parameters are float64.
        random_state: a seed or `numpy.random.RandomState`.
        progress: show a progress bar. None shows it on a terminal only.

    Attributes:
        coefficients_: [K,P,D,D].
        covariances_: [K,D,D].
        intercepts_: [K,D], or None without `fit_intercept`.
        transition_: [K,K], where `transition_[i, j]` is P(next = j | now = i).
        initial_: [K].
        history_: the training score before each iteration of the start that was kept.
        n_iter_, converged_, n_reseeded_: its iterations, whether it converged, and how many times
            a dead or idle mode was given new dynamics.
    """

    def __init__(
        self,
        n_modes: int = 20,
        order: int = 3,
        *,
        fit_intercept: bool = False,
        n_init: int = 1,
        max_iter: int = 1000,
        tol: float = 1e-5,
        variance_floor: float = 1e-4,
        transition_prior: float = 0.1,
        dtype: str | None = None,
        random_state: int | np.random.RandomState | None = None,
        progress: bool | None = None,
    ) -> None:
        self.n_modes = n_modes
        self.order = order
        self.fit_intercept = fit_intercept
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.variance_floor = variance_floor
        self.transition_prior = transition_prior
        self.dtype = dtype
        self.random_state = random_state
        self.progress = progress

    def fit(self, series: Series, y: None = None, *, distributed: bool = False) -> Self:
        """Learn the modes. `y` is ignored; scikit-learn's pipelines pass it.

        With `distributed`, the ranks of `torch.distributed`, if there are any, divide the E-step.
        Each must then make this call, with all the series.
        """
        arrays, device = as_arrays(series)
        channels = arrays[0].shape[1]
        self._check_settings(channels)
        random = check_random_state(self.random_state)
        if shared := distributed and sharing.has_other_ranks():
            settings = self.get_params() | {"random_state": None, "progress": None}
            sharing.agree(arrays, settings, random)
        share = sharing.own_rows() if shared else slice(None)
        unit, level, resolution = measure(arrays)
        # A narrower mode would give a rounded value a probability above 1, and so would learn the
        # grid that the values lie on.
        floors = np.maximum(self.variance_floor, (resolution / unit) ** 2 / (2 * np.pi))
        origin = level if self.fit_intercept else 0.0
        em = EM(
            Batches(arrays, unit, origin, dtype=self.dtype, device=device, share=share),
            Regression(self.order, self.fit_intercept, floors),
            self.n_modes,
            self.transition_prior,
            self.max_iter,
            self.tol,
            shared,
        )
        log_unit = np.log(unit).sum()
        runs = []
        for start in range(self.n_init):
            with self._progress_bar(start, log_unit, shared) as report:
                runs.append(em.run(random, report))
        best = max(runs, key=lambda run: run.history[-1])

        self._adopt(best.parameters.converted(unit, origin))
        self.history_ = np.array(best.history) - log_unit
        self.n_iter_ = len(best.history)
        self.converged_ = best.converged
        self.n_reseeded_ = best.reseeded
        if not best.converged and self.tol > 0:
            warnings.warn(
                f"EM did not converge in {self.max_iter} iterations; raise max_iter or tol",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def score(self, series: Series, y: None = None) -> float:
        """The mean log-likelihood of a step with evidence, as a density in the series' unit."""
        data, model, unit = self._prepare(series)
        steps = data.count_evidence(model.coefficients.shape[1])
        results = data.apply(ops.svar_filter, model)
        total = sum(result.log_likelihood.double().sum().item() for _, result in results)
        return float(total / steps - np.log(unit).sum())

    def predict_proba(self, series: Series) -> list[np.ndarray]:
        """Each step's mode probabilities [T_i,K] given the whole series, later steps included."""
        return self._per_series(series, ops.svar_posterior, lambda r: r.marginals, cut=True)

    def filter(self, series: Series) -> list[np.ndarray]:
        """Each step's mode probabilities [T_i,K] given only the steps up to it."""
        return self._per_series(series, ops.svar_filter, lambda r: r.marginals, cut=True)

    def predict(self, series: Series) -> list[np.ndarray]:
        """The most probable sequence of modes [T_i], by Viterbi's algorithm."""
        return self._per_series(series, ops.svar_viterbi, lambda r: r.path, cut=True)

    def mode_proportions(self, series: Series) -> np.ndarray:
        """The share of each series' steps that is spent in each mode, [B,K]."""

        def visits(posterior: ops.Posterior) -> Any:
            return posterior.marginals[:, 0] + posterior.transition_counts.double().sum(1)

        totals = np.stack(self._per_series(series, ops.svar_posterior, visits))
        return totals / totals.sum(1, keepdims=True)

    def transition_matrices(self, series: Series) -> np.ndarray:
        """Each series' expected transition counts, with rows scaled to sum to 1: [B,K,K].

        The row of a mode that a series never leaves from is the cohort's.
        """
        found = self._per_series(series, ops.svar_posterior, lambda r: r.transition_counts)
        counts = np.stack(found) + 1e-12 * self.transition_
        return counts / counts.sum(2, keepdims=True)

    def sample(
        self,
        n_steps: int,
        n_series: int = 1,
        *,
        random_state: int | np.random.RandomState | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Simulate series [B,T,D] and their modes [B,T]; by default with the estimator's seed."""
        check_scalar(n_steps, "n_steps", Integral, min_val=1)
        check_scalar(n_series, "n_series", Integral, min_val=1)
        random = check_random_state(self.random_state if random_state is None else random_state)
        return self._parameters().sample(n_series, n_steps, random)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the fitted model to a folder, as safetensors and JSON."""
        arrays = {k: v for k, v in self._parameters()._asdict().items() if v is not None}
        settings = {
            name: value.item() if isinstance(value, np.generic) else value
            for name, value in self.get_params().items()
            if not isinstance(value, np.random.RandomState)
        }
        facts = {name: getattr(self, name) for name in _SAVED_FACTS}
        manifest = {"settings": settings, "fit": facts}
        save_model(folder, _FORMAT, _VERSION, manifest, {**arrays, "history": self.history_})

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        """Read a model that `save` wrote."""
        manifest, arrays = load_model(folder, _FORMAT, _VERSION)
        try:
            model = cls(**manifest["settings"])
            for name in _SAVED_FACTS:
                setattr(model, name, manifest["fit"][name])
            model.history_ = arrays.pop("history")
            model._adopt(Parameters(intercepts=arrays.pop("intercepts", None), **arrays))
        except (KeyError, TypeError) as error:
            raise ValueError(f"the model in {folder} is damaged: {error!r}") from None
        return model

    def _check_settings(self, channels: int) -> None:
        check_scalar(self.n_modes, "n_modes", Integral, min_val=1, max_val=ops.MAX_MODES)
        most_lags = ops.MAX_REGRESSORS // channels - 1
        if most_lags < 0:
            raise ValueError(f"series has {channels} channels; each must be [T,D], time first")
        check_scalar(self.order, "order", Integral, min_val=0, max_val=most_lags)
        check_scalar(self.n_init, "n_init", Integral, min_val=1)
        check_scalar(self.max_iter, "max_iter", Integral, min_val=1)
        for name, least in ("tol", 0), ("transition_prior", 0), ("variance_floor", 1e-30):
            if not np.isfinite(check_scalar(getattr(self, name), name, Real, min_val=least)):
                raise ValueError(f"{name} must be finite")
        check_scalar(self.fit_intercept, "fit_intercept", (bool, np.bool_))
        check_scalar(self.random_state, "random_state", (Integral, np.random.RandomState, NoneType))
        if not isinstance(self.dtype, str | None) or self.dtype not in (None, "float32", "float64"):
            raise ValueError(f"dtype must be None, 'float32' or 'float64', not {self.dtype!r}")

    def _adopt(self, model: Parameters) -> None:
        self.coefficients_, self.covariances_ = model.coefficients, model.covariances
        self.transition_, self.initial_ = model.transition, model.initial
        self.intercepts_ = model.intercepts

    def _parameters(self) -> Parameters:
        check_is_fitted(self, "coefficients_")
        return Parameters(
            self.coefficients_, self.covariances_, self.transition_, self.initial_, self.intercepts_
        )

    def _prepare(self, series: Series) -> tuple[Batches, Parameters, np.ndarray]:
        """The series and the model, both in units of the model's typical noise; and that unit."""
        model, (arrays, device) = self._parameters(), as_arrays(series)
        unit = model.typical_noise()
        if arrays[0].shape[1] != len(unit):
            raise ValueError(
                f"series has {arrays[0].shape[1]} channels, but the model has {len(unit)}"
            )
        data = Batches(arrays, unit, dtype=self.dtype, device=device)
        return data, model.converted(1 / unit), unit

    def _per_series(
        self,
        series: Series,
        operator: Callable[..., Any],
        pick: Callable[[Any], Any],
        *,
        cut: bool = False,
    ) -> list[np.ndarray]:
        """Part of an operator's result for each series, in order; `cut` drops the padding."""
        data, model, _ = self._prepare(series)
        found = {}
        for batch, result in data.apply(operator, model):
            picked = pick(result).cpu().numpy()
            rows = zip(batch.members, picked, batch.lengths.tolist(), strict=True)
            found.update({member: row[:length] if cut else row for member, row, length in rows})
        return [found[member] for member in range(len(found))]

    @contextmanager
    def _progress_bar(
        self, start: int, log_unit: float, shared: bool
    ) -> Iterator[Callable[[float], None]]:
        wanted = sys.stderr.isatty() if self.progress is None else self.progress
        if not wanted or (shared and not sharing.is_first()):
            yield lambda score: None
            return
        # Imported here, since the models otherwise run without it.
        from rich.console import Console
        from rich.progress import Progress

        title = f"EM, start {start + 1} of {self.n_init}"
        with Progress(console=Console(stderr=True)) as bar:
            task = bar.add_task(title, total=self.max_iter)
            yield lambda score: bar.update(
                task, advance=1, description=f"{title}: {score - log_unit:.4f} a step"
            )
            bar.update(task, total=bar.tasks[0].completed)
