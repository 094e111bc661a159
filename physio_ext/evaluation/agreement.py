"""How closely estimates of a quantity follow its reference measurements."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from physio_ext.evaluation.bootstrap import Resamples, Statistic, ratio
from physio_ext.evaluation.timeline import moments, spaced

TREND_SECONDS = 300.0
TREND_ZONE = 0.1


class Agreement(NamedTuple):
    """Of estimate minus reference."""

    bias: float
    lower_limit: float
    upper_limit: float
    percentage_error: float  #: 1.96 SD over the mean reference, as a fraction


def bland_altman(reference: ArrayLike, estimates: ArrayLike, patients: ArrayLike) -> Agreement:
    """Bias and 95% limits of agreement, for repeated measurements of a quantity that varies.

    The variance of a difference is the sum of its parts within and between patients, from a one-way
    analysis of variance.
    """
    reference, estimates = _checked(reference, estimates, np.shape(patients))
    found = limits(reference, estimates, Resamples.draw(patients, 0))
    if np.isnan(found["lower_limit"].draws[0]):
        raise ValueError(found["lower_limit"].reason)
    return Agreement(**{name: float(statistic.draws[0]) for name, statistic in found.items()})


def trend_agreement(
    windows: pd.DataFrame,
    reference: ArrayLike,
    estimates: ArrayLike,
    *,
    seconds: float = TREND_SECONDS,
    zone: float = TREND_ZONE,
) -> float:
    """The share of the reference's changes in which the estimate moves the same way.

    Args:
        windows: ``record`` and ``time`` in seconds of each measurement.
        seconds: Changes are over consecutive spans of at least this long, and at most twice.
        zone: Changes of the reference by less than this fraction are left out as noise.
    """
    reference, estimates = _checked(reference, estimates, (len(windows),))
    pairs = trend_pairs(windows, seconds)
    found = concordance(reference, estimates, pairs, Resamples.none(len(windows)), zone)
    if np.isnan(found.draws[0]):
        raise ValueError(found.reason)
    return float(found.draws[0])


def errors(
    reference: np.ndarray, estimates: np.ndarray, resamples: Resamples
) -> dict[str, Statistic]:
    """The mean absolute, mean absolute percentage and root mean square errors."""
    error = np.abs(estimates - reference)
    squared = resamples.mean(error**2)
    mape = Statistic.unknown("a reference value is 0")
    if reference.all():
        mape = resamples.mean(error / np.abs(reference))
    rmse = Statistic(np.sqrt(squared.draws), squared.reason)
    return {"mae": resamples.mean(error), "mape": mape, "rmse": rmse}


def limits(
    reference: np.ndarray, estimates: np.ndarray, resamples: Resamples
) -> dict[str, Statistic]:
    """The fields of ``Agreement``. A patient who is drawn twice counts as two."""
    differences, patients = estimates - reference, resamples.patients
    bias = resamples.mean(differences)
    if resamples.n_patients < 2:
        unknown = Statistic.unknown("limits of agreement need at least 2 patients")
        return dict.fromkeys(Agreement._fields, unknown) | {"bias": bias}
    sizes = np.bincount(patients)[patients]
    means = np.bincount(patients, differences)[patients] / sizes
    n_rows, n_patients = resamples.sum(), resamples.sum(1 / sizes).round()
    within = resamples.sum((differences - means) ** 2) / np.maximum(n_rows - n_patients, 1)
    between = ratio(resamples.sum(means**2) - n_rows * bias.draws**2, n_patients - 1)
    typical_size = ratio(n_rows**2 - resamples.sum(sizes), (n_patients - 1) * n_rows)
    spread = 1.96 * np.sqrt(within + np.maximum(ratio(between - within, typical_size), 0))
    error = ratio(spread, resamples.mean(reference).draws)
    draws = bias.draws, bias.draws - spread, bias.draws + spread, error
    return {
        name: Statistic(values, bias.reason)
        for name, values in zip(Agreement._fields, draws, strict=True)
    }


def trend_pairs(windows: pd.DataFrame, seconds: float) -> np.ndarray:
    """The rows ``[2, K]`` at the start and the end of each span."""
    (when,) = moments(windows)
    rows = spaced(when, seconds)
    steps = np.diff(when[rows])
    return np.array([rows[:-1], rows[1:]])[:, (steps.real == 0) & (steps.imag <= 2 * seconds)]


def changes(values: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """The change over each span, as a fraction of the size of its first value."""
    return ratio(values[pairs[1]] - values[pairs[0]], np.abs(values[pairs[0]]))


def concordance(
    reference: np.ndarray,
    estimates: np.ndarray,
    pairs: np.ndarray,
    resamples: Resamples,
    zone: float = TREND_ZONE,
) -> Statistic:
    """Only the reference decides which spans count, so every estimator faces the same ones."""
    first, last = pairs[:, np.abs(changes(reference, pairs)) >= zone]
    agrees = (reference[last] - reference[first]) * (estimates[last] - estimates[first]) > 0
    return resamples[first].mean(agrees, f"changes of the reference by {zone:.0%} or more")


def _checked(
    reference: ArrayLike, estimates: ArrayLike, shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    reference, estimates = np.asarray(reference, float), np.asarray(estimates, float)
    if len(shape) != 1 or not reference.shape == estimates.shape == shape:
        raise ValueError(
            f"reference and estimates must both be {list(shape)}, got {list(reference.shape)} and "
            f"{list(estimates.shape)}"
        )
    if not np.isfinite([reference, estimates]).all():
        raise ValueError("reference and estimates must be finite")
    return reference, estimates
