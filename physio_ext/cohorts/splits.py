"""Stratified splits that keep all of a patient's rows together.

Patients are split, not rows, and a patient counts as an event if any of their rows is one. Unlike
``StratifiedGroupKFold``, that guarantees both outcomes in every part. An outcome may be a row's
share of events, and is None for a regression.
"""

import warnings
from math import ceil
from numbers import Integral

import numpy as np

Rows = tuple[np.ndarray, np.ndarray]


def patient_events(outcomes: np.ndarray, patients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's patient number, and for each patient whether any of their rows is an event."""
    _, numbers = np.unique(patients, return_inverse=True)
    return numbers, np.bincount(numbers, weights=outcomes) > 0


def require_patients(
    outcomes: np.ndarray | None, patients: np.ndarray, needed: int, purpose: str
) -> None:
    """Raise unless ``needed`` patients have a row with the outcome, and as many one without."""
    if outcomes is None:
        if (count := len(set(patients))) < needed:
            raise ValueError(f"too few patients for {purpose}: {needed} are needed, got {count}")
        return
    events, others = len(set(patients[outcomes > 0])), len(set(patients[outcomes < 1]))
    if min(events, others) < needed:
        raise ValueError(
            f"too few patients for {purpose}: at least {needed} with the outcome and {needed} "
            f"without it are needed, got {events} and {others}"
        )


def patient_folds(
    outcomes: np.ndarray | None, patients: np.ndarray, n_folds: int, seed: int
) -> list[Rows]:
    """The ``(training, test)`` row numbers of each fold."""
    from sklearn.model_selection import StratifiedKFold

    if not isinstance(n_folds, Integral) or n_folds < 2:
        raise ValueError(f"folds must be at least 2, got {n_folds!r}")
    require_patients(outcomes, patients, n_folds, f"{n_folds} folds")
    numbers, events = _strata(outcomes, patients)
    with warnings.catch_warnings():  # Where nearly all patients have an event, that is no harm.
        warnings.filterwarnings("ignore", "The least populated class")
        folds = StratifiedKFold(n_folds, shuffle=True, random_state=seed).split(events, events)
        return [_rows(numbers, test) for _, test in folds]


def patient_holdout(
    outcomes: np.ndarray | None, patients: np.ndarray, fraction: float, seed: int
) -> Rows:
    """The ``(kept, held out)`` row numbers when ``fraction`` of the patients is held out."""
    from sklearn.model_selection import train_test_split

    needed = ceil(round(1 / min(fraction, 1 - fraction), 6))
    require_patients(outcomes, patients, needed, f"a {fraction:.0%} holdout")
    numbers, events = _strata(outcomes, patients)
    strata = events if (~events).sum() > 1 else None
    _, held = train_test_split(
        np.arange(len(events)), test_size=fraction, stratify=strata, random_state=seed
    )
    return _rows(numbers, held)


def _strata(outcomes: np.ndarray | None, patients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return patient_events(np.ones(len(patients)) if outcomes is None else outcomes, patients)


def _rows(numbers: np.ndarray, held: np.ndarray) -> Rows:
    is_held = np.isin(numbers, held)
    return np.flatnonzero(~is_held), np.flatnonzero(is_held)
