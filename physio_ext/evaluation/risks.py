"""Whether predicted risks can be taken at face value, and what acting on them gains."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from physio_ext.evaluation.bootstrap import Resamples, Statistic, ratio
from physio_ext.evaluation.metrics import checked, class_shortage


def net_benefit(outcomes: ArrayLike, risks: ArrayLike, thresholds: ArrayLike) -> np.ndarray:
    """The net benefit of acting on risks at or above each of ``thresholds[T]``.

    At threshold t it is (true positives − false positives × t / (1 − t)) / N.
    """
    events, risks = checked(outcomes, risks)
    thresholds = np.atleast_1d(np.asarray(thresholds, float))
    if not ((thresholds >= 0) & (thresholds < 1)).all():
        raise ValueError("thresholds must be at least 0 and below 1")
    rising, places = np.unique(thresholds, return_inverse=True)
    curve = decision_curve(events, risks, rising, Resamples.none(len(events)))
    return np.array([benefit.draws[0] for benefit in curve])[places]


def decision_curve(
    events: np.ndarray, risks: np.ndarray, thresholds: np.ndarray, resamples: Resamples
) -> list[Statistic]:
    """The net benefit at each of the rising ``thresholds``."""
    n = len(thresholds) + 1
    groups = np.searchsorted(thresholds, risks, "right") + n * events
    counts = resamples.count(groups, 2 * n).reshape(2, n, -1)
    false, true = (counts.sum(1, keepdims=True) - counts.cumsum(1))[:, :-1]
    benefit = ratio(true - false * (thresholds / (1 - thresholds))[:, None], counts.sum((0, 1)))
    reason = class_shortage(events, resamples)
    return [Statistic(draws, reason) for draws in benefit]


def calibration(
    events: np.ndarray, risks: np.ndarray, resamples: Resamples
) -> dict[str, Statistic]:
    """The Brier score, and the ratio of observed to expected positives."""
    observed = Statistic.unknown("every predicted risk is 0")
    if risks.any():
        draws = ratio(resamples.sum(events), resamples.sum(risks))
        observed = Statistic(draws, class_shortage(events, resamples))
    return {"brier": resamples.mean((risks - events) ** 2), "observed_to_expected": observed}


def calibration_bins(
    events: np.ndarray, risks: np.ndarray, resamples: Resamples, n_bins: int = 10
) -> list[dict[str, Any]]:
    """The predicted and observed risk in bins that each expect as many positives.

    Bins of equal size would put nine of ten points at almost no risk when the outcome is rare.
    """
    rising = np.sort(risks)
    expected = rising.cumsum()
    edges = rising[np.searchsorted(expected, expected[-1] * np.arange(1, n_bins) / n_bins)]
    bins = np.searchsorted(edges, risks, "right")
    return [
        {
            "windows": len(rows),
            "predicted": risks[rows].mean(),
            "observed": resamples[rows].mean(events[rows]).estimate(),
        }
        for rows in (np.flatnonzero(bins == number) for number in np.unique(bins))
    ]
