"""MVHA's task."""

import math
from dataclasses import dataclass

import numpy as np

from physio_ext.cohorts.durations import spoken
from physio_ext.cohorts.facts import Facts
from physio_ext.cohorts.pressure import Readings
from physio_ext.cohorts.tasks.task import Labels, Task, duration_or_zero, within
from physio_ext.io import Record
from physio_ext.io.resampling import SLACK


@dataclass(frozen=True, kw_only=True)
class Injection(Task):
    """Is a drug started or pushed within `horizon`, which begins `lead` seconds from now?

    Drugs within `group` seconds of the one before are one injection, at the time of the first.
    The paper's protocol takes the two windows before each injection, as a negative and a positive.
    """

    name = "injection"
    default_channels = ("ecg", "hr", "pulse", "resp_rate", "spo2")
    default_rate = 125.0
    paper_imputation = "spline"
    not_in_paper = ("stride", "horizon", "lead")

    horizon: float = 900.0
    lead: float = duration_or_zero(300.0)
    group: float = duration_or_zero(120.0)

    @classmethod
    def default_window(cls, has_waves: bool) -> float:
        return 900.0

    def unlabelled(self, facts: Facts) -> str | None:
        return facts.unlinked or ("drugs not charted" if facts.drugs is None else None)

    def label(self, record: Record, facts: Facts, pressure: Readings) -> Labels:
        drugs = np.array(facts.drugs, float)
        injections = drugs[np.diff(drugs, prepend=-np.inf) > self.group + SLACK]
        events = injections[(injections >= 0) & (injections <= record.duration)]
        charted_from = -np.inf if math.isnan(facts.stay_start) else facts.stay_start
        window = self.inputs.window
        if self.protocol == "paper":
            times = np.column_stack([events - window, events]).ravel()
            opens = events - 2 * window
            filters = {
                "outside the record or the stay": opens < max(charted_from, 0) - SLACK,
                "another injection just before": within(drugs, opens, events - 1e-3) > 0,
            }
            pairs = {reason: applies.repeat(2) for reason, applies in filters.items()}
            return Labels(times, np.tile([0, 1], len(events)), pairs, events)

        times = self.grid(record.duration)
        opens, closes = times + self.lead, times + self.lead + self.horizon
        charted_until = record.duration if math.isnan(facts.stay_end) else facts.stay_end
        filters = {
            "outcome not observed": (times < charted_from) | (closes > charted_until + SLACK),
            "injection within the window": within(drugs, times - window, times) > 0,
            "injection within the lead time": within(drugs, times, opens) > 0,
        }
        return Labels(times, within(injections, opens, closes) > 0, filters, events)

    def keep(self, usable: np.ndarray) -> np.ndarray:
        return usable.reshape(-1, 2).all(1).repeat(2) if self.protocol == "paper" else usable

    def stretches(self, times: np.ndarray) -> list[tuple[float, float]]:
        return [(time, 2 * self.inputs.window) for time in times[1::2]]

    @property
    def outcome(self) -> str:
        if self.protocol == "paper":
            return "Whether a window ends at an injection or one window earlier"
        return f"An injection {spoken(self.lead)} to {spoken(self.lead + self.horizon)} ahead"
