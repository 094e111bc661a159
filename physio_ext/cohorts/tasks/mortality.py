"""The SVAR-CNN paper's task."""

import math
from dataclasses import dataclass, field

import numpy as np

from physio_ext.cohorts.facts import Facts
from physio_ext.cohorts.pressure import Readings
from physio_ext.cohorts.tasks.task import Labels, Task
from physio_ext.io import Record


@dataclass(frozen=True, kw_only=True)
class Mortality(Task):
    """Does the patient die, going by the first window of the stay, or else of the record?

    The paper's protocol keeps patients who die within that window.
    """

    name = "mortality"
    default_channels = ("map",)
    paper_imputation = "detrend and noise"

    stride: float | None = field(default=None, init=False)

    @classmethod
    def default_window(cls, has_waves: bool) -> float:
        return 24 * 3600.0

    @classmethod
    def default_share(cls, window: float) -> float:
        return min(8 * 3600 / window, 1 / 3)

    def grid(self, duration: float, origin: float = 0.0) -> np.ndarray:
        step = max(1 / channel.rate for channel in self.inputs.channels)
        origin = 0.0 if math.isnan(origin) else math.ceil(origin / step) * step
        return np.array([origin + self.inputs.window - step])

    def unlabelled(self, facts: Facts) -> str | None:
        if facts.unlinked or math.isnan(facts.died):
            return facts.unlinked or "no outcome"
        time = self.grid(0, facts.stay_start)[0]
        if time < 0:
            return "recording starts after the first window"
        if self.protocol != "paper" and facts.died and facts.death <= time:
            return "died before the prediction time"
        return None

    def last_time(self, facts: Facts) -> float | None:
        return self.grid(0, facts.stay_start)[0]

    def label(self, record: Record, facts: Facts, pressure: Readings) -> Labels:
        return Labels(self.grid(record.duration, facts.stay_start), np.array([facts.died]))

    @property
    def outcome(self) -> str:
        return "Death"
