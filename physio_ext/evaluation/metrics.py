"""Discrimination, with intervals that respect patients."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import rankdata
from sklearn.metrics import average_precision_score

from physio_ext.evaluation.bootstrap import N_RESAMPLES, UNVARYING, Resamples, Statistic, ratio

# Resamples rank scores only against this many of the positives' scores, so that their cost does
# not grow with the positives.
_MAX_CUTS = 1000


def auroc(outcomes: ArrayLike, scores: ArrayLike) -> np.ndarray:
    """The area under the ROC curve of ``scores[N]``, or of every column of ``scores[N, M]``.

    Equal to scikit-learn's ``roc_auc_score``, which takes one column at a time; choosing among
    initialisations needs thousands.
    """
    events, scores = checked(outcomes, scores)
    _require_both(events, "an AUROC")
    ranks = rankdata(scores, axis=0)
    return (ranks[events].mean(0) - (events.sum() + 1) / 2) / (~events).sum()


def auprc(outcomes: ArrayLike, scores: ArrayLike) -> float:
    """The area under the precision-recall curve, as scikit-learn's average precision."""
    events, scores = checked(outcomes, scores)
    _require_both(events, "an AUPRC")
    return float(average_precision_score(events, scores))


def auroc_interval(
    outcomes: ArrayLike,
    scores: ArrayLike,
    patients: ArrayLike,
    *,
    n_resamples: int = N_RESAMPLES,
    seed: int = 0,
) -> np.ndarray:
    """The 95% percentile interval of ``auroc``, ``[2]`` or ``[2, M]``, from resampling patients."""
    events, scores = checked(outcomes, scores)
    if np.shape(patients) != events.shape:
        raise ValueError(f"patients must be [{len(events)}], got {list(np.shape(patients))}")
    resamples = Resamples.draw(patients, n_resamples, seed)
    ends = []
    for column in scores.reshape(len(events), -1).T:
        area = ranking(events, column, resamples)["auroc"].estimate()
        if area["reason"] not in (None, UNVARYING):
            raise ValueError(area["reason"])
        ends.append([area["value"]] * 2 if area["reason"] else [area["low"], area["high"]])
    return np.array(ends).T.reshape(2, *scores.shape[1:])


def checked(outcomes: ArrayLike, scores: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Outcomes as booleans and scores as floats, if that is what they are."""
    outcomes, scores = np.asarray(outcomes), np.asarray(scores, dtype=np.float64)
    if outcomes.ndim != 1 or scores.shape[:1] != outcomes.shape:
        raise ValueError(
            f"there must be one outcome a score, got {list(outcomes.shape)} outcomes and "
            f"{list(scores.shape)} scores"
        )
    if not np.isin(outcomes, (0, 1)).all():
        raise ValueError("outcomes must be 0 or 1")
    if np.isnan(scores).any():
        raise ValueError("scores must not hold NaN")
    return outcomes.astype(bool), scores


def class_shortage(events: np.ndarray, resamples: Resamples) -> str | None:
    """Why there can be no interval of a statistic that needs both outcomes, if so."""
    if events.all() or not events.any():
        return f"{'every' if events.any() else 'no'} window is positive"
    positive, negative = resamples[events], resamples[~events]
    return positive.shortage("positive windows") or negative.shortage("negative windows")


def ranking(events: np.ndarray, scores: np.ndarray, resamples: Resamples) -> dict[str, Statistic]:
    """AUROC and AUPRC. The values are exact, ties included."""
    reason = class_shortage(events, resamples)
    areas = np.full((2, 1), np.nan)
    if events.any() and not events.all():
        cuts = np.unique(scores[events])
        exact = _areas(events, scores, cuts, Resamples.none(len(events)))
        if len(cuts) > _MAX_CUTS:
            spread = np.linspace(0, events.sum() - 1, _MAX_CUTS).astype(int)
            cuts = np.unique(np.sort(scores[events])[spread])
        areas = _areas(events, scores, cuts, resamples)
        areas = np.clip(areas - areas[:, :1] + exact, 0, 1)
    return {"auroc": Statistic(areas[0], reason), "auprc": Statistic(areas[1], reason)}


def at_threshold(
    events: np.ndarray, flagged: np.ndarray, resamples: Resamples
) -> dict[str, Statistic]:
    """How well the windows at or above the threshold match the positive ones."""
    hits = events & flagged
    f1 = ratio(2 * resamples.sum(hits), resamples.sum(events) + resamples.sum(flagged))
    return {
        "sensitivity": resamples[events].mean(flagged[events], "positive windows"),
        "specificity": resamples[~events].mean(~flagged[~events], "negative windows"),
        "precision": resamples[flagged].mean(events[flagged], "windows above the threshold"),
        "accuracy": resamples.mean(events == flagged),
        "f1": Statistic(f1, class_shortage(events, resamples)),
    }


def _areas(
    events: np.ndarray, scores: np.ndarray, cuts: np.ndarray, resamples: Resamples
) -> np.ndarray:
    """The draws ``[2, 1 + R]`` of both areas, with scores between two ``cuts`` taken as tied."""
    below = np.searchsorted(cuts, scores)
    rising = 2 * below + (cuts[np.minimum(below, len(cuts) - 1)] == scores)
    n = 2 * len(cuts) + 1
    counts = resamples.count(n - 1 - rising + n * events, 2 * n)
    negatives, positives = counts[:n], counts[n:]
    false, true = negatives.cumsum(0), positives.cumsum(0)
    wins = (negatives * (true - positives / 2)).sum(0)
    precisions = (positives * true / np.maximum(true + false, 1)).sum(0)
    return np.array([ratio(wins, true[-1] * false[-1]), ratio(precisions, true[-1])])


def _require_both(events: np.ndarray, purpose: str) -> None:
    if events.all() or not events.any():
        raise ValueError(f"outcomes must hold both 0 and 1 for {purpose}")
