"""Stratified splits that keep all of a patient's rows together.

Patients are split, not rows, and a patient counts as an event if any of their rows is one. Unlike
``StratifiedGroupKFold``, that guarantees both outcomes in every part.
"""

from math import ceil

import numpy as np
from sklearn.model_selection import StratifiedKFold, train_test_split

Split = tuple[np.ndarray, np.ndarray]


def patient_events(outcomes: np.ndarray, patients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's patient number, and for each patient whether any of their rows is an event."""
    _, numbers = np.unique(patients, return_inverse=True)
    return numbers, np.bincount(numbers, weights=outcomes) > 0


def require_patients(events: np.ndarray, needed: int, purpose: str) -> None:
    """Raise unless ``needed`` patients have the outcome, and as many do not."""
    if min(events.sum(), (~events).sum()) < needed:
        raise ValueError(
            f"too few patients for {purpose}: at least {needed} with the outcome and {needed} "
            f"without it are needed, got {events.sum()} and {(~events).sum()}"
        )


def patient_folds(
    outcomes: np.ndarray, patients: np.ndarray, n_folds: int, seed: int
) -> list[Split]:
    """The ``(training, test)`` row numbers of each fold."""
    numbers, events = patient_events(outcomes, patients)
    require_patients(events, n_folds, f"{n_folds} folds")
    folds = StratifiedKFold(n_folds, shuffle=True, random_state=seed).split(events, events)
    return [_rows(numbers, test) for _, test in folds]


def patient_holdout(
    outcomes: np.ndarray, patients: np.ndarray, fraction: float, seed: int
) -> Split:
    """The ``(kept, held out)`` row numbers when ``fraction`` of the patients is held out."""
    numbers, events = patient_events(outcomes, patients)
    needed = ceil(round(1 / min(fraction, 1 - fraction), 6))
    require_patients(events, needed, f"a {fraction:.0%} holdout")
    _, held = train_test_split(
        np.arange(len(events)), test_size=fraction, stratify=events, random_state=seed
    )
    return _rows(numbers, held)


def _rows(numbers: np.ndarray, held: np.ndarray) -> Split:
    is_held = np.isin(numbers, held)
    return np.flatnonzero(~is_held), np.flatnonzero(is_held)
