"""Every number of a report, as metrics.json holds them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from physio_ext.evaluation import agreement, risks
from physio_ext.evaluation.bootstrap import N_RESAMPLES, Estimate, Resamples, Statistic
from physio_ext.evaluation.burden import Burden, why_no_replay
from physio_ext.evaluation.measures import MEASURES
from physio_ext.evaluation.metrics import at_threshold, ranking
from physio_ext.evaluation.scored import Scored, Scores
from physio_ext.evaluation.subgroups import demographics, subgroups

Statistics = dict[str, Statistic]


def summarise(scored: Scored, seed: int) -> dict[str, Any]:
    """All intervals come from one set of resamples, so any two scorers' draws are paired."""
    resamples, of_events = _resamples(scored, seed)
    no_replay = why_no_replay(scored)
    burden = None if no_replay else Burden(scored, resamples, of_events)
    if scored.is_regression:
        deciding, found = ["mae", "mape"], _regression(scored, resamples)
    else:
        deciding, found = ["auroc", "auprc"], _classification(scored, resamples, burden)
    best = {name: _best_baseline(scored, found, name) for name in deciding}
    summary = {
        "task": scored.task,
        "protocol": scored.protocol,
        "simulated": scored.simulated,
        "description": scored.description,
        "seconds": {key: getattr(scored, key) for key in ("stride", "horizon", "lead", "silence")},
        "test": _size(scored, resamples, np.arange(len(scored.windows))),
        "bootstrap": {"resamples": N_RESAMPLES, "seed": seed},
        "best_baseline": best,
        "models": {label: _estimates(found[label]) for label in scored.models},
        "baselines": {label: _estimates(found[label]) for label in scored.baselines},
        "differences": {
            model: {
                rival: _estimates(
                    {key: found[model][key] - found[rival][key] for key in found[model]}
                )
                for rival in scored.baselines
            }
            for model in scored.models
        },
        "replay": {"reason": no_replay} | (burden.coverage() if burden else {}),
        **({} if scored.is_regression else _curves(scored, resamples)),
        "subgroups": _subgroups(scored, resamples, deciding[0], best[deciding[0]]),
        "folds": _folds(scored, resamples, deciding[0]),
        "splits": demographics(scored.records),
        "attrition": [] if scored.attrition is None else scored.attrition.to_dict("records"),
        "notes": scored.notes,
        "provenance": scored.provenance,
    }
    return _plain(summary)


def trend_seconds(scored: Scored) -> float:
    return max(agreement.TREND_SECONDS, scored.stride or 0)


def _resamples(scored: Scored, seed: int) -> tuple[Resamples, Resamples]:
    """Of the windows and of the events, whose patients may have no window."""
    patients, n = scored.windows["patient"].to_numpy(), len(scored.windows)
    if scored.events is not None:
        patients = np.append(patients, scored.records["patient"].loc[scored.events["record"]])
    both = Resamples.draw(patients, seed=seed)
    return both[np.arange(n)], both[np.arange(n, len(patients))]


def _classification(
    scored: Scored, resamples: Resamples, burden: Burden | None
) -> dict[str, Statistics]:
    events = scored.labels == 1

    def measure(scores: Scores) -> Statistics:
        found = ranking(events, scores.values, resamples)
        found |= risks.calibration(events, scores.values, resamples)
        flagged = scores.values >= (np.inf if scores.thresholds is None else scores.thresholds)
        acting = at_threshold(events, flagged, resamples)
        acting |= burden.measure(flagged) if burden else {}
        if scores.thresholds is None:
            acting = dict.fromkeys(acting, Statistic.unknown("no threshold was fitted"))
        return found | acting

    return {label: measure(scores) for label, scores in scored.scorers.items()}


def _regression(scored: Scored, resamples: Resamples) -> dict[str, Statistics]:
    labels, pairs = scored.labels, agreement.trend_pairs(scored.windows, trend_seconds(scored))
    return {
        label: agreement.errors(labels, scores.values, resamples)
        | agreement.limits(labels, scores.values, resamples)
        | {"concordance": agreement.concordance(labels, scores.values, pairs, resamples)}
        for label, scores in scored.scorers.items()
    }


def _best_baseline(scored: Scored, found: dict[str, Statistics], name: str) -> str | None:
    """Chosen on the test patients, which can only favour the baselines."""
    merit = {label: MEASURES[name].sign * found[label][name].draws[0] for label in scored.baselines}
    return None if np.isnan(list(merit.values())).any() else max(merit, key=merit.__getitem__)


def _curves(scored: Scored, resamples: Resamples) -> dict[str, Any]:
    events = scored.labels == 1
    # Nobody waits for a risk of one half when the outcome is rare.
    thresholds = np.arange(1, 51 if events.mean() < 0.25 else 91) / 100

    def curve(values: np.ndarray) -> list[Estimate]:
        return [at.estimate() for at in risks.decision_curve(events, values, thresholds, resamples)]

    return {
        "calibration": {
            label: risks.calibration_bins(events, scores.values, resamples)
            for label, scores in scored.models.items()
        },
        "net_benefit": {
            "thresholds": thresholds,
            "always": risks.net_benefit(events, np.ones(len(events)), thresholds),
            "scorers": {label: curve(scores.values) for label, scores in scored.scorers.items()},
        },
    }


def _on_rows(scored: Scored, label: str, rows: np.ndarray, resamples: Resamples) -> Statistics:
    """The measures that parts of the test set are given."""
    labels, values = scored.labels[rows], scored.scorers[label].values[rows]
    if scored.is_regression:
        errors = agreement.errors(labels, values, resamples)
        return errors | agreement.limits(labels, values, resamples)
    return ranking(labels == 1, values, resamples)


def _subgroups(
    scored: Scored, resamples: Resamples, name: str, rival: str | None
) -> list[dict[str, Any]]:
    """The main model against the baseline that is best over all the test windows."""
    if rival is None:
        return []
    groups = []
    for factor, group, rows in subgroups(scored):
        ours, theirs = (
            _on_rows(scored, who, rows, resamples[rows]) for who in (scored.main, rival)
        )
        groups.append(
            {"factor": factor, "group": group}
            | _size(scored, resamples, rows)
            | {"model": _estimates(ours), "baseline": _estimates(theirs)}
            | {"difference": _estimates({name: ours[name] - theirs[name]})}
        )
    return groups


def _folds(scored: Scored, resamples: Resamples, name: str) -> list[dict[str, Any]]:
    folds = []
    for fold, rows in scored.windows.groupby("fold").indices.items():
        scorers = {}
        for label, scores in scored.scorers.items():
            found = _on_rows(scored, label, rows, Resamples.none(len(rows)))[name].estimate()
            reason = found["reason"] if found["value"] is None else None
            scorers[label] = {name: found["value"], "reason": reason}
            if scores.thresholds is not None:
                scorers[label]["threshold"] = np.broadcast_to(
                    scores.thresholds, len(scores.values)
                )[rows[0]]
        folds.append({"fold": fold, **_size(scored, resamples, rows), "scorers": scorers})
    return folds


def _size(scored: Scored, resamples: Resamples, rows: np.ndarray) -> dict[str, Any]:
    mean = "mean_label" if scored.is_regression else "prevalence"
    return {
        "patients": resamples[rows].n_patients,
        "windows": len(rows),
        mean: scored.labels[rows].mean(),
    }


def _estimates(found: Statistics) -> dict[str, Estimate]:
    return {name: statistic.estimate() for name, statistic in found.items()}


def _plain(value: Any) -> Any:
    """``value`` in the types that JSON has."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if value is None or value is pd.NA or (isinstance(value, float) and not np.isfinite(value)):
        return None
    return value if isinstance(value, str | int | float) else str(value)
