"""The attention study's regression task."""

import math
import re
from dataclasses import dataclass, field

import numpy as np

from physio_ext.cohorts.cleaning import UnsuitableError, find
from physio_ext.cohorts.facts import Facts
from physio_ext.cohorts.inputs import Source
from physio_ext.cohorts.pressure import Readings
from physio_ext.cohorts.tasks.task import WAVE_LIMITS, Labels, Task
from physio_ext.io import Record
from physio_ext.io.channels import unit_of
from physio_ext.io.resampling import SLACK

_REFERENCE_SECONDS = 20.0  # The label is the present value, however long the window.


def _range(value: tuple[float, float], name: str) -> tuple[float, float]:
    low, high = map(float, value)
    if not 0 < low < high < math.inf:
        raise ValueError(f"{name} must be a rising range of mL above 0, got {low:g} to {high:g}")
    return low, high


@dataclass(frozen=True, kw_only=True)
class StrokeVolume(Task):
    """The present stroke volume index, CO / (HR × body surface area), in mL/m².

    Nothing lies in the future, so the two protocols are the same.
    """

    name = "stroke-volume"
    is_regression = True
    default_channels = ("ecg", "ppg")
    wave_limits = WAVE_LIMITS
    label_channels = ("co", "hr")

    stride: float | None = 20.0
    volume: tuple[float, float] = field(default=(20.0, 200.0), metadata={"parse": _range})

    def __post_init__(self) -> None:
        if any(source.name == "co" for source in self.inputs.sources):
            raise ValueError("co cannot be a channel, because the label is computed from it")

    def unlabelled(self, facts: Facts) -> str | None:
        return "no height or weight" if math.isnan(facts.height + facts.weight) else None

    def label(self, record: Record, facts: Facts, pressure: Readings) -> Labels:
        times = self.grid(record.duration)
        output, rate = (_recent_mean(record, name, times) for name in self.label_channels)
        volume = 1000 * output / rate
        surface = 0.007184 * facts.height**0.725 * facts.weight**0.425  # Du Bois, in m².
        low, high = self.volume
        filters = {
            "no cardiac output or heart rate": np.isnan(volume),
            f"stroke volume outside {low:g} to {high:g} mL": (volume < low) | (volume > high),
        }
        device = re.split(r"[\[(]", record["co"].source_name)[0].rpartition("/")[0]  # Not L/min.
        return Labels(times, volume / surface, filters, device=device)

    @property
    def outcome(self) -> str:
        return "Stroke volume index in mL/m²"


def _recent_mean(record: Record, name: str, times: np.ndarray) -> np.ndarray:
    signal = find(record, Source(name, unit_of(name)))
    if signal is None:
        raise UnsuitableError(f"no {name}")
    valid = signal.values > 0
    totals, at = np.concatenate([[0], signal.values[valid].cumsum()]), signal.times[valid]
    starts, stops = (
        at.searchsorted(x + SLACK, "right") for x in (times - _REFERENCE_SECONDS, times)
    )
    with np.errstate(invalid="ignore"):
        return (totals[stops] - totals[starts]) / (stops - starts)
