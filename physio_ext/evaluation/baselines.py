"""The simple rivals that every model is compared with."""

import math
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from physio_ext.cohorts import STATIC, Cohort
from physio_ext.cohorts.thinning import spread_rows
from physio_ext.evaluation.features import series_features, wave_features

Baseline = Callable[[Cohort], np.ndarray]

_BATCH_SAMPLES = 2**20
# Boosting holds all its features in memory. Neighbouring windows are much alike, so a larger cohort
# loses little by being thinned evenly.
_MAX_WINDOWS = 400_000


def fit_baselines(train: Cohort, validation: Cohort, seed: int = 0) -> dict[str, Baseline]:
    """By label, functions that give each window of a cohort a logit, or a value in a regression.

    A baseline is left out if its input is unknown, or always the same, in ``train``. ``validation``
    only decides when boosting stops.
    """
    if not len(train) or not len(validation):
        raise ValueError("baselines need both training and validation windows")
    baselines = fit_linear_baselines(train)
    if boosting := _boosting(train, validation, seed):
        baselines["Gradient boosting"] = boosting
    return baselines


def fit_linear_baselines(train: Cohort, most_inputs: float = math.inf) -> dict[str, Baseline]:
    """Those of ``fit_baselines`` that need no validation patients."""
    labels, is_regression = _labels(train), train.task.is_regression
    if not is_regression and np.ptp(labels) == 0:
        raise ValueError("baselines need both positive and negative training windows")
    # The median is the constant with the least absolute error.
    constant = np.median(labels) if is_regression else logit(labels.mean())
    baselines: dict[str, Baseline] = {"Constant": lambda cohort: np.full(len(cohort), constant)}

    facts = _facts(train)
    known = set(facts.columns[facts.max() > facts.min()])
    demographics = [name for name in STATIC if name in known]
    has_trend = _minutes_ahead(train) and train.windows["map_slope"].notna().any()
    linear = {
        "Demographics": demographics,
        "Current MAP": ["map"],
        "Extrapolated MAP": ["extrapolated"] if has_trend else [],
        "Cuff pressure and demographics" if demographics else "Cuff pressure": [
            "cuff",
            *demographics,
        ],
        "Acuity score": ["acuity"],
    }
    for label, columns in linear.items():
        if 0 < len(columns) <= most_inputs and known.issuperset(columns):
            baselines[label] = _linear(facts[columns], labels, is_regression)
    return baselines


def _labels(cohort: Cohort) -> np.ndarray:
    return cohort.windows["label"].to_numpy(float)


def _minutes_ahead(cohort: Cohort) -> float:
    """To the end of the task's horizon, if it has one."""
    return (getattr(cohort.task, "lead", 0) + getattr(cohort.task, "horizon", 0)) / 60


def _facts(cohort: Cohort) -> pd.DataFrame:
    """What is known at each window without looking at its signals."""
    windows = cohort.windows
    facts = windows[["record", "map", "cuff"]].join(cohort.records[[*STATIC, "acuity"]], "record")
    facts["extrapolated"] = windows["map"] + _minutes_ahead(cohort) * windows["map_slope"].fillna(0)
    return facts.drop(columns="record").astype(float)


def _linear(inputs: pd.DataFrame, labels: np.ndarray, is_regression: bool) -> Baseline:
    columns, last = list(inputs), Ridge() if is_regression else LogisticRegression()
    model = make_pipeline(SimpleImputer(strategy="median"), StandardScaler(), last)
    model.fit(inputs, labels)
    score = model.predict if is_regression else model.decision_function
    return lambda cohort: score(_facts(cohort)[columns]) if len(cohort) else np.empty(0)


def _boosting(train: Cohort, validation: Cohort, seed: int) -> Baseline | None:
    (x, y), (x_val, y_val) = _examples(train), _examples(validation)
    varies = np.fmax.reduce(x) > np.fmin.reduce(x)
    if not varies.any():
        return None
    is_regression = train.task.is_regression
    model = (HistGradientBoostingRegressor if is_regression else HistGradientBoostingClassifier)(
        loss="absolute_error" if is_regression else "log_loss",
        learning_rate=0.06,
        max_iter=500,
        max_leaf_nodes=15,
        min_samples_leaf=int(np.clip(len(x) // 50, 2, 200)),
        l2_regularization=1.0,
        max_features=0.3,
        early_stopping=True,
        n_iter_no_change=15,
        random_state=seed,
    ).fit(x[:, varies], y, X_val=x_val[:, varies], y_val=y_val)
    score = model.predict if is_regression else model.decision_function

    def baseline(cohort: Cohort) -> np.ndarray:
        batches = _features(cohort, np.arange(len(cohort)))
        return np.concatenate([np.empty(0), *(score(batch[:, varies]) for batch in batches)])

    return baseline


def _examples(cohort: Cohort) -> tuple[np.ndarray, np.ndarray]:
    rows = spread_rows(len(cohort), _MAX_WINDOWS)
    return np.concatenate(list(_features(cohort, rows))), _labels(cohort)[rows]


def _features(cohort: Cohort, rows: np.ndarray) -> Iterator[np.ndarray]:
    """The features ``[B, F]`` of the model's own inputs, a batch of bounded size at a time."""
    size = max(_BATCH_SAMPLES // sum(cohort.inputs.lengths.values()), 1)
    for start in range(0, len(rows), size):
        (signals, static), _ = cohort.batch(rows[start : start + size])
        features = [
            wave_features(signals[channel.name], channel.rate)
            if channel.is_wave
            else series_features(signals[channel.name])
            for channel in cohort.inputs.channels
        ]
        yield np.concatenate([*features, static.T]).T
