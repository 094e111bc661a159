"""Simulated scores to report on: a latent pressure, seen through more or less noise."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import expit

from physio_ext.evaluation import Scored, Scores

MODELS = {"MVHA": 0.2, "ResNet-NL": 1.0, "SVAR-CNN": 1.6}
BASELINES = {
    "Constant": np.inf,
    "Demographics": 12.0,
    "Current MAP": 1.8,
    "Extrapolated MAP": 2.2,
    "Gradient boosting": 1.0,
}


def simulated_scores(
    n_patients: int, n_each: int, task: str = "hypotension", n_folds: int = 5, **changes: Any
) -> Scored:
    """`n_each` windows a patient, a minute apart. Each scorer has the noise listed above."""
    rng = np.random.default_rng(0)
    patient, minute = np.divmod(np.arange(n_patients * n_each), n_each)
    names = np.array([f"p{number}" for number in range(n_patients)])
    state = lfilter([0.44], [1, -0.9], rng.normal(size=len(patient)))
    state += rng.normal(0, 0.5, n_patients)[patient]
    starts = (rng.random(len(state)) < expit(2.2 * state - 6.5)).reshape(n_patients, n_each)
    soon = np.any([np.roll(starts, -ahead, 1) for ahead in range(1, 6)], axis=0).ravel()
    is_regression = task == "stroke-volume"

    def scores(noise: float) -> Scores:
        trust = 1 / (1 + noise**2 / 4)
        seen = trust * (state + rng.normal(0, min(noise, 99) / 2, len(state)))
        if is_regression:
            return Scores(45 * np.exp(0.2 * seen))
        return Scores(expit(1.7 * seen - 2.7 - 1.3 * trust), np.full(len(state), 0.2))

    label = (
        45 * np.exp(0.2 * state + rng.normal(0, 0.07, len(state))) if is_regression else soon * 1
    )
    windows = {"record": names[patient], "patient": names[patient], "time": 60.0 * minute}
    windows |= {"label": label, "fold": patient % n_folds, "map": np.maximum(82 - 7 * state, 66)}
    records = {
        "patient": names,
        "age": rng.uniform(20, 90, n_patients),
        "male": rng.integers(2, size=n_patients),
        "height": rng.normal(168, 9, n_patients),
        "weight": rng.normal(72, 12, n_patients),
        "device": rng.choice(["EV1000", "Vigileo"] if is_regression else [""], n_patients),
        "duration": 60.0 * (n_each + 30),
        "split": np.resize(["test", "validation", *["training"] * 3], n_patients),
    }
    onsets = np.flatnonzero(starts)
    fields: dict[str, Any] = {
        "task": task,
        "protocol": "prospective",
        "simulated": True,
        "windows": pd.DataFrame(windows),
        "records": pd.DataFrame(records, index=names),
        "events": pd.DataFrame({"record": names[patient[onsets]], "time": 60.0 * minute[onsets]}),
        "models": {label: scores(noise) for label, noise in MODELS.items()},
        "baselines": {label: scores(noise) for label, noise in BASELINES.items()},
        "stride": 60.0,
        "horizon": 300.0 if task in ("hypotension", "injection") else None,
    }
    return Scored(**fields | changes)
