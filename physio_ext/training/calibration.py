"""From a network's raw output to a probability or a value, and the threshold for an alarm."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit

# A few validation patients can rank backwards by chance, which must not turn a score round.
_SLOPES = 0.01, 100.0


@dataclass(frozen=True)
class Calibrator:
    """A straight line: on the logit, or on the value if there is no `threshold`.

    The intercept is what undoes a change of prevalence; a temperature alone cannot.
    """

    slope: float = 1.0
    intercept: float = 0.0
    threshold: float | None = None  #: the least probability that raises an alarm

    @classmethod
    def of_logits(
        cls, logits: np.ndarray, labels: np.ndarray, sensitivity: float | None = None
    ) -> Self:
        """Platt's scaling, and the threshold with the best F1 or with at least `sensitivity`."""
        check_sensitivity(sensitivity)
        if np.ptp(labels) == 0:
            kind = "positive" if labels[0] else "negative"
            raise ValueError(f"cannot calibrate on windows that are all {kind}; add patients")
        slope, intercept = _platt(logits.astype(np.float64), labels > 0)
        risks = expit(slope * logits.astype(np.float64) + intercept)
        return cls(slope, intercept, _threshold(risks, labels, sensitivity))

    @classmethod
    def of_values(cls, values: np.ndarray, labels: np.ndarray) -> Self:
        """The least-squares line."""
        centred = values - values.mean(dtype=np.float64)
        slope = np.clip(centred @ labels / (centred @ centred), *_SLOPES) if np.ptp(values) else 1
        return cls(float(slope), float(labels.mean() - slope * values.mean(dtype=np.float64)))

    def __call__(self, outputs: np.ndarray) -> np.ndarray:
        line = self.slope * outputs.astype(np.float64) + self.intercept
        return line if self.threshold is None else expit(line)


def check_sensitivity(sensitivity: float | None) -> None:
    if sensitivity is not None and not 0 < sensitivity <= 1:
        raise ValueError(f"sensitivity must be above 0 and at most 1, got {sensitivity!r}")


def _platt(logits: np.ndarray, events: np.ndarray) -> tuple[float, float]:
    from scipy.optimize import minimize

    # Platt's targets keep the slope finite where the classes do not overlap.
    targets = np.where(events, 1 - 1 / (events.sum() + 2), 1 / ((~events).sum() + 2))
    centre = logits.mean()
    centred = logits - centre

    def loss(line: np.ndarray) -> tuple[float, np.ndarray]:
        z = line[0] * centred + line[1]
        errors = expit(z) - targets
        gradient = np.array([(errors * centred).mean(), errors.mean()])
        return (np.logaddexp(0, z) - targets * z).mean(), gradient

    slope, level = minimize(
        loss, (1, centre), jac=True, bounds=(_SLOPES, (None, None)), tol=1e-12
    ).x
    return float(slope), float(level - slope * centre)


def _threshold(risks: np.ndarray, labels: np.ndarray, sensitivity: float | None) -> float:
    from sklearn.metrics import precision_recall_curve

    precision, recall, cuts = precision_recall_curve(labels, risks)
    precision, recall = precision[:-1], recall[:-1]
    if sensitivity is None:
        chosen = np.argmax(precision * recall / np.maximum(precision + recall, 1e-12))
    else:
        chosen = np.flatnonzero(recall >= sensitivity)[-1]
    # Midway to the next lower risk, so that rounding decides nothing.
    return float((cuts[chosen] + (cuts[chosen - 1] if chosen else 0)) / 2)
