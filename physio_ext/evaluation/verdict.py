"""The report's first lines, in plain words."""

from typing import Any, NamedTuple

from physio_ext.evaluation.bootstrap import UNVARYING, Estimate
from physio_ext.evaluation.measures import MEASURES, UNIT, counted, written

SIMULATED = "These patients are simulated. The scores say nothing about real ones."
BEATS, UNCLEAR, WORSE = "beats", "does not differ clearly from", "is worse than"
# Percentile intervals from fewer patients than this cover the truth clearly less often than 95%.
_FEW_PATIENTS = 30
_INFLATED = {
    "hypotension": "Windows in which the patient is already hypotensive are kept, and they are "
    "easy to get right. That inflates AUROC, AUPRC and precision.",
    "injection": "Every window is placed by an injection: half are positive, none is from an "
    "untreated patient, there is no lead time, and gaps are filled from later samples. That "
    "inflates AUPRC, precision, F1 and the predicted risks.",
    "mortality": "Patients who die within the input window are kept, and they are easy to get "
    "right. That inflates AUROC, AUPRC and precision.",
}


class Finding(NamedTuple):
    """A line of the verdict."""

    claim: str
    detail: str = ""
    outcome: str | None = None

    def __str__(self) -> str:
        return f"{self.claim} {self.detail}".strip()


def findings(metrics: dict[str, Any]) -> list[Finding]:
    """How each model compares with the best baseline, then what the main one means in use."""
    lines = [_comparison(metrics, model) for model in metrics["models"]]
    model, found = next(iter(metrics["models"].items()))
    in_use = _agreement(model, found) if "mae" in found else _alarms(metrics, model, found)
    return lines + [Finding("", line) for line in [*in_use, _test_set(metrics)]]


def warnings(metrics: dict[str, Any]) -> list[str]:
    """Why the findings must not be taken at face value."""
    lines = [SIMULATED] if metrics["simulated"] else []
    # Stroke volume is a present value, so its two protocols are the same.
    if metrics["protocol"] == "paper" and metrics["task"] in _INFLATED:
        lines.append(
            f"This is the paper's protocol, not a prospective test. {_INFLATED[metrics['task']]}"
        )
    return lines


def outcome(name: str, difference: Estimate) -> str | None:
    """What a paired difference of a model from a baseline shows, if it has an interval."""
    low, high = difference["low"], difference["high"]
    if difference["reason"] == UNVARYING:
        low = high = difference["value"]
    if low is None or high is None:
        return None
    # Rounding errors alone separate two scorers that rank alike.
    if low <= 1e-9 and high >= -1e-9:
        return UNCLEAR
    return BEATS if low * MEASURES[name].sign > 0 else WORSE


def _comparison(metrics: dict[str, Any], model: str) -> Finding:
    (name, rival), (second, second_rival) = metrics["best_baseline"].items()
    if rival is None:
        reason = metrics["models"][model][name]["reason"]
        return Finding(f"{model} cannot be compared with the baselines: {reason} in the test set.")
    differences = metrics["differences"][model]
    result, detail = outcome(name, differences[rival][name]), _evidence(metrics, model, name)
    if result is None:
        return Finding(
            f"{model} cannot be judged against the best simple baseline, {rival}.",
            f"{detail} There are {differences[rival][name]['reason']}.",
        )
    unbeaten = [
        other for other, found in differences.items() if outcome(name, found[name]) != BEATS
    ]
    if result == BEATS and unbeaten:
        detail += f" But it {UNCLEAR} {' or '.join(unbeaten)}."
    other = second_rival and outcome(second, differences[second_rival][second])
    if other and other != result:
        detail += f" By {MEASURES[second].title} it {other} {second_rival}: "
        detail += _evidence(metrics, model, second).removeprefix(f"{MEASURES[second].title} ")
    return Finding(f"{model} {result} the best simple baseline, {rival}.", detail, result)


def _evidence(metrics: dict[str, Any], model: str, name: str) -> str:
    rival = metrics["best_baseline"][name]
    ours, _ = written(name, metrics["models"][model][name])
    theirs, _ = written(name, metrics["baselines"][rival][name])
    difference, interval = written(name, metrics["differences"][model][rival][name], signed=True)
    text = f"{MEASURES[name].title} {ours} against {theirs}{f' {UNIT}' if name == 'mae' else ''}"
    return f"{text} (difference {difference}, 95% interval {interval})." if interval else f"{text}."


def _alarms(metrics: dict[str, Any], model: str, found: dict[str, Estimate]) -> list[str]:
    if metrics["replay"]["reason"] or found["events_caught"]["value"] is None:
        return []
    names = "events_caught", "false_alarms_per_hour", "lead_minutes"
    caught, false, lead = (written(name, found[name])[0] for name in names)
    warning = f", a median of {lead} min ahead" if lead else ""
    line = (
        f"As an alarm, {model} catches {caught} of {counted(metrics['replay']['events'], 'event')}"
        f"{warning}, with {false} false alarms an hour."
    )
    # A better AUROC often makes no better alarm.
    if rival := metrics["best_baseline"]["auroc"]:
        caught, false, _ = (written(name, metrics["baselines"][rival][name])[0] for name in names)
        line += f" {rival} catches {caught}, with {false}." if caught else ""
    return [line]


def _agreement(model: str, found: dict[str, Estimate]) -> list[str]:
    error = found["percentage_error"]
    if error["value"] is None:
        return []
    value, interval = written("percentage_error", error)
    interval = interval and f" (95% interval {interval})"
    side = "within" if error["value"] <= 0.3 else "above"
    doubt = interval and (error["low"] or 0) <= 0.3 < (error["high"] or 0)
    return [
        f"The percentage error of {model} is {value}{interval}, {side} the conventional limit of "
        f"30% for agreement with a reference{', though not clearly so' if doubt else ''}."
    ]


def _test_set(metrics: dict[str, Any]) -> str:
    test, n_folds = metrics["test"], len(metrics["folds"])
    line = f"Tested on {counted(test['patients'], 'patient')} not used in fitting"
    line += f", over {n_folds} folds" if n_folds > 1 else ""
    line += f": {counted(test['windows'], 'window')}"
    line += f", {test['prevalence']:.1%} of them positive" if "prevalence" in test else ""
    line += f"; {metrics['protocol']} protocol."
    if test["patients"] < _FEW_PATIENTS:
        line += " With so few patients, any interval is likely too narrow."
    return line
