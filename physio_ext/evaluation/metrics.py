"""Discrimination, with intervals that respect patients."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import rankdata

from physio_ext.cohorts.splits import patient_events, require_patients


def auroc(outcomes: ArrayLike, scores: ArrayLike) -> np.ndarray:
    """The area under the ROC curve of ``scores[N]``, or of every column of ``scores[N, M]``.

    Equal to scikit-learn's ``roc_auc_score``, which takes one column at a time; choosing among
    initialisations and bootstrapping need thousands.
    """
    events = np.asarray(outcomes, dtype=bool)
    n_events, n_others = events.sum(), (~events).sum()
    if not n_events or not n_others:
        raise ValueError("outcomes must hold both 0 and 1 for an AUROC")
    ranks = rankdata(np.asarray(scores, dtype=np.float64), axis=0)
    if np.isnan(ranks).any():
        raise ValueError("scores must not hold NaN")
    return (ranks[events].mean(0) - (n_events + 1) / 2) / n_others


def auroc_interval(
    outcomes: np.ndarray,
    scores: np.ndarray,
    patients: np.ndarray,
    *,
    n_resamples: int = 1000,
    seed: int = 0,
) -> np.ndarray:
    """The 95% percentile interval of ``auroc``, ``[2]`` or ``[2, M]``, from resampling patients.

    Patients with and without an event are drawn separately, so every resample has both.
    """
    numbers, events = patient_events(outcomes, patients)
    require_patients(outcomes, patients, 2, "an interval")
    strata = np.flatnonzero(events), np.flatnonzero(~events)
    rng = np.random.default_rng(seed)
    areas = []
    for _ in range(n_resamples):
        drawn = np.concatenate([rng.choice(stratum, len(stratum)) for stratum in strata])
        copies = np.bincount(drawn, minlength=len(events))[numbers]
        areas.append(auroc(outcomes.repeat(copies), scores.repeat(copies, axis=0)))
    return np.quantile(areas, [0.025, 0.975], axis=0)
