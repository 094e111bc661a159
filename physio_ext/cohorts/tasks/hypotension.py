"""The attention study's classification task."""

from dataclasses import dataclass, field

import numpy as np

from physio_ext.cohorts.cleaning import UnsuitableError
from physio_ext.cohorts.durations import spoken
from physio_ext.cohorts.facts import Facts
from physio_ext.cohorts.inputs import PLAUSIBLE
from physio_ext.cohorts.pressure import Readings
from physio_ext.cohorts.tasks.task import WAVE_LIMITS, Labels, Task, duration_or_zero, within
from physio_ext.io import Record


def _pressure(value: float, name: str) -> float:
    low, high = PLAUSIBLE["map"]
    if not low < value < high:
        raise ValueError(f"{name} must lie between {low} and {high} mmHg, got {value!r}")
    return float(value)


@dataclass(frozen=True, kw_only=True)
class Hypotension(Task):
    """Does MAP start to be at or under `threshold` for over `duration` within `horizon`?

    The horizon begins `lead` seconds after the prediction time. Under the paper's protocol, a
    patient who is already hypotensive stays in, and counts if that goes on for `duration` more.
    """

    name = "hypotension"
    default_channels = ("ecg", "ppg")
    wave_limits = WAVE_LIMITS
    needs_line = True

    horizon: float = 300.0
    lead: float = duration_or_zero(0.0)
    threshold: float = field(default=65.0, metadata={"parse": _pressure})
    duration: float = duration_or_zero(60.0)

    def label(self, record: Record, facts: Facts, pressure: Readings) -> Labels:
        if not len(pressure.times):
            raise UnsuitableError("no valid arterial pressure")
        times = self.grid(record.duration)
        starts, stops = pressure.episodes(self.threshold, self.duration)
        opens = times + self.lead
        positive = within(starts, opens, opens + self.horizon) > 0
        current = pressure.current(times)
        filters = {"no current MAP": np.isnan(current)}
        if self.protocol == "paper":
            latest_stop = np.concatenate([[-np.inf], stops])[starts.searchsorted(opens, "right")]
            positive |= latest_stop >= opens + self.duration
        else:
            filters[f"MAP already at or under {self.threshold:g}"] = current <= self.threshold
        if self.lead:
            filters["onset within the lead time"] = within(starts, times, opens) > 0
        # Events are held to this too. Keeping them where non-events are lost would inflate risk.
        span = self.lead + self.horizon + self.duration
        filters["outcome not observed"] = ~pressure.observed(times, span)
        return Labels(times, positive, filters, starts)

    @property
    def outcome(self) -> str:
        when = f"within {spoken(self.horizon)}"
        if self.lead:
            when = f"{spoken(self.lead)} to {spoken(self.lead + self.horizon)} ahead"
        return f"MAP ≤ {self.threshold:g} mmHg for over {spoken(self.duration)}, starting {when}"
