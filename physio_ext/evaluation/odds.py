"""The association of each mode's occupancy with the outcome."""

import numpy as np
import pandas as pd
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression

#: Odds ratios are for this much more of a series spent in the mode.
OCCUPANCY_UNIT = 0.1
# An odds ratio for 10% from differences under 0.1% would extrapolate a hundredfold.
_MIN_RANGE = 1e-3


def mode_odds_ratios(
    proportions: np.ndarray, outcomes: np.ndarray, patients: np.ndarray | None = None
) -> pd.DataFrame:
    """One logistic regression for each column of ``proportions[N, K]``, by rising odds ratio.

    The columns are ``mode`` (from 0), mean ``occupancy``, ``odds_ratio`` per 10% of occupancy,
    its 95% Wald interval ``ci_low`` to ``ci_high``, ``p_value`` and ``note``. If a patient has
    several rows, standard errors are clustered by patient.

    Two kinds of mode have no estimate. Each gets a note and the interval 0 to infinity. One whose
    occupancy does not vary has odds ratio 1 and p-value 1. One that separates the outcomes has the
    limit, 0 or infinity, and the p-value of the score test.
    """
    events = np.asarray(outcomes, dtype=bool)
    if events.all() or not events.any():
        raise ValueError("outcomes must hold both 0 and 1 for an odds ratio")
    ids = np.arange(len(events)) if patients is None else patients
    clusters = np.unique(ids, return_inverse=True)[1]
    rows = []
    for mode, occupancy in enumerate(np.asarray(proportions, dtype=np.float64).T):
        slope, error, z, note = _log_odds(occupancy, events, clusters)
        interval = (-np.inf, np.inf) if note else norm.interval(0.95, slope, error)
        with np.errstate(over="ignore"):
            odds = np.exp(np.array([slope, *interval]) * OCCUPANCY_UNIT)
        rows.append((mode, occupancy.mean(), *odds, 2 * norm.sf(abs(z)), note))
    columns = ["mode", "occupancy", "odds_ratio", "ci_low", "ci_high", "p_value", "note"]
    table = pd.DataFrame(rows, columns=columns)
    return table.sort_values("odds_ratio", kind="stable", ignore_index=True)


def _log_odds(
    x: np.ndarray, events: np.ndarray, clusters: np.ndarray
) -> tuple[float, float, float, str]:
    """The slope, its standard error, the test statistic, and why there is no estimate if so."""
    if np.ptp(x) < _MIN_RANGE:
        return 0.0, np.inf, 0.0, "unused" if x.mean() < _MIN_RANGE else "constant occupancy"
    if x[events].min() >= x[~events].max() or x[events].max() <= x[~events].min():
        z = np.corrcoef(x, events)[0, 1] * np.sqrt(len(x))
        return np.sign(z) * np.inf, np.inf, z, "separates the outcomes"

    design = np.column_stack([np.ones_like(x), (x - x.mean()) / x.std()])
    model = LogisticRegression(C=1e12, fit_intercept=False, tol=1e-8, max_iter=1000)
    risk = model.fit(design, events).predict_proba(design)[:, 1]
    covariance = np.linalg.inv(design.T * (risk * (1 - risk)) @ design)
    if clusters.max() + 1 < len(x):
        gradients = np.array([np.bincount(clusters, g) for g in design.T * (events - risk)])
        covariance = covariance @ gradients @ gradients.T @ covariance
    slope, error = model.coef_[0, 1] / x.std(), np.sqrt(covariance[1, 1]) / x.std()
    return slope, error, slope / error, ""
