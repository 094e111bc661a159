"""Scoring models and baselines on the same test windows, for a report."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from physio_ext.cohorts import Cohort, Split
from physio_ext.evaluation import Scored, Scores
from physio_ext.evaluation.baselines import Baseline, fit_baselines, fit_linear_baselines
from physio_ext.runs.explanations import explanations
from physio_ext.training.calibration import Calibrator
from physio_ext.training.predictor import Predictor

#: The scores of a fold's test windows, and its threshold.
Fold = tuple[np.ndarray, float | None]


def baseline_scores(
    splits: Sequence[Split], seed: int, sensitivity: float | None
) -> dict[str, Scores]:
    """Each baseline, fitted, calibrated and given a threshold just as a model is."""
    found: dict[str, list[Fold]] = {}
    for train, validation, test in splits:
        for label, baseline in fit_baselines(train, validation, seed).items():
            found.setdefault(label, []).append(_fold(baseline, validation, test, sensitivity))
    return {label: _pooled(folds) for label, folds in found.items() if len(folds) == len(splits)}


def external_baseline_scores(
    cohort: Cohort, splits: Sequence[Split], seed: int, sensitivity: float | None
) -> dict[str, Scores]:
    """For a model that saw none of a cohort. A baseline of one input is fitted on all of it.

    Pooling the folds' different lines would rank worse than that input itself does.
    """
    found = {}
    if splits:
        records = np.concatenate([split.test.windows["record"] for split in splits])
        order = cohort.records.index.get_indexer(records).argsort(kind="stable")
        for label, scores in baseline_scores(splits, seed, sensitivity).items():
            cuts = scores.thresholds
            found[label] = Scores(scores.values[order], None if cuts is None else cuts[order])
    for label, baseline in fit_linear_baselines(cohort, most_inputs=1).items():
        found[label] = _pooled([_fold(baseline, cohort, cohort, sensitivity)])
    return found


def compare(
    splits: Sequence[Split] | Cohort,
    models: Mapping[str, Sequence[Predictor]],
    baselines: Mapping[str, Scores],
    device: Any,
    *,
    notes: Sequence[str] = (),
    **fields: Any,
) -> Scored:
    """`models` holds a predictor for each split. A cohort in their place is all for testing."""
    if isinstance(splits, Cohort):
        tests, parts = [splits], {"test": splits}
    else:
        tests = [split.test for split in splits]
        parts = dict(zip(("training", "validation", "test"), splits[0], strict=True))
    cohort, task = tests[0], tests[0].task
    scores = {}
    for label, predictors in models.items():
        folds = []
        for predictor, test in zip(predictors, tests, strict=True):
            folds.append((predictor.to(device).score_cohort(test), predictor.threshold))
            predictor.to("cpu")
        scores[label] = _pooled(folds)
    windows = [test.windows.assign(fold=k) for k, test in enumerate(tests, 1)]
    return Scored(
        task=task.name,
        protocol=task.protocol,
        description=str(task),
        simulated=cohort.simulated,
        windows=pd.concat(windows),
        models=scores,
        baselines=baselines,
        records=pd.concat([part.records.assign(split=name) for name, part in parts.items()]),
        events=pd.concat([test.events for test in tests]),
        stride=task.stride,
        horizon=getattr(task, "horizon", None),
        lead=getattr(task, "lead", None),
        attrition=cohort.attrition,
        figures=[
            figure
            for label, predictors in models.items()
            for figure in explanations(
                label, predictors[0], cohort, scores[label].values[: len(cohort)], len(models)
            )
        ],
        notes=[*notes, *cohort.notes],
        **fields,
    )


def _fold(baseline: Baseline, validation: Cohort, test: Cohort, sensitivity: float | None) -> Fold:
    calibrator = Calibrator()
    if not validation.task.is_regression:
        labels = validation.windows["label"].to_numpy()
        calibrator = Calibrator.of_logits(baseline(validation), labels, sensitivity)
    return calibrator(baseline(test)), calibrator.threshold


def _pooled(folds: Sequence[Fold]) -> Scores:
    values = np.concatenate([scores for scores, _ in folds])
    if folds[0][1] is None:
        return Scores(values)
    return Scores(values, np.concatenate([np.full(len(scores), cut) for scores, cut in folds]))
