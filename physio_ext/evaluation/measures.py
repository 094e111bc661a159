"""The report's measures: their names in words, and how they are written."""

from typing import NamedTuple

from physio_ext.evaluation.bootstrap import Estimate

UNIT = "mL/m²"


class Measure(NamedTuple):
    title: str
    style: str  #: a format specification
    sign: int = 0  #: for those that decide the verdict: 1 if higher is better, −1 if lower is


MEASURES = {
    "auroc": Measure("AUROC", ".3f", 1),
    "auprc": Measure("AUPRC", ".3f", 1),
    "brier": Measure("Brier score", ".4f"),
    "observed_to_expected": Measure("Observed / expected", ".2f"),
    "sensitivity": Measure("Sensitivity", ".1%"),
    "specificity": Measure("Specificity", ".1%"),
    "precision": Measure("Precision", ".1%"),
    "accuracy": Measure("Accuracy", ".1%"),
    "f1": Measure("F1", ".3f"),
    "events_caught": Measure("Events caught", ".0%"),
    "events_flagged": Measure("Caught if never silenced", ".0%"),
    "false_alarms_per_hour": Measure("False alarms an hour", ".2f"),
    "alarm_precision": Measure("Alarms that were right", ".0%"),
    "lead_minutes": Measure("Median warning, min", ".1f"),
    "mae": Measure("Mean absolute error", ".2f", -1),
    "mape": Measure("MAPE", ".1%", -1),
    "rmse": Measure("RMS error", ".2f"),
    "bias": Measure("Bias", ".1f"),
    "lower_limit": Measure("Lower limit", ".1f"),
    "upper_limit": Measure("Upper limit", ".1f"),
    "percentage_error": Measure("Percentage error", ".1%"),
    "concordance": Measure("Trend agreement", ".0%"),
}


def written(name: str, estimate: Estimate, signed: bool = False) -> tuple[str, str]:
    """The value and the interval as text, each empty if there is none."""
    style = ("+" if signed else "") + MEASURES[name].style
    value, low, high = (
        "" if number is None else format(number, style).replace("-", "−")
        for number in (estimate["value"], estimate["low"], estimate["high"])
    )
    return value, low and f"{low} to {high}"


def duration(seconds: float) -> str:
    return f"{seconds / 60:g} min" if seconds % 60 == 0 else f"{seconds:g} s"


def counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"
