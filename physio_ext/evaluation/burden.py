"""What each scorer's alarms would have meant on the ward, with intervals."""

import numpy as np
import pandas as pd

from physio_ext.evaluation.alarms import Replay, replay
from physio_ext.evaluation.bootstrap import Resamples, Statistic, ratio
from physio_ext.evaluation.scored import Scored
from physio_ext.evaluation.timeline import moments

ALARM_MEASURES = (
    "events_caught",
    "events_flagged",
    "false_alarms_per_hour",
    "alarm_precision",
    "lead_minutes",
)


def why_no_replay(scored: Scored) -> str | None:
    if scored.task == "injection" and scored.protocol == "paper":
        return "the paper's windows are placed around the injections, not on a grid of times"
    if scored.is_regression or not scored.horizon:
        return "this task has no events to raise an alarm for"
    if scored.events is None or not scored.stride:
        return "the events' times or the stride are unknown"
    return None


class Burden:
    """Replays of one test set, given the resamples of its windows and of its events."""

    def __init__(self, scored: Scored, windows: Resamples, events: Resamples) -> None:
        assert scored.events is not None and scored.stride and scored.horizon  # noqa: PT018
        self._windows, self._events = windows, events
        self._times, self._onsets = moments(scored.windows, scored.events)
        self._span = scored.horizon, scored.lead or 0.0
        self._silence, self._hours = scored.silence, scored.stride / 3600
        self._monitored = pd.to_numeric(scored.test_records["duration"]).sum(skipna=False) / 3600

    def coverage(self) -> dict[str, float | None]:
        """How much of the monitored time, and how many of the events, had a score."""
        hours, known = len(self._times) * self._hours, self._monitored > 0
        return {
            "events": len(self._onsets),
            "events_scored": int(self._replay(np.ones(len(self._times), bool), 0).caught.sum()),
            "scored_hours": hours,
            "monitored_hours": self._monitored if known else None,
            "unscored": max(1 - hours / self._monitored, 0) if known else None,
        }

    def measure(self, flagged: np.ndarray) -> dict[str, Statistic]:
        """``ALARM_MEASURES``. Hours are those scored, since no alarm can sound in the others."""
        played = self._replay(flagged, self._silence)
        alarms, caught = self._windows[played.alarms], played.caught
        rate = ratio(alarms.sum(~played.true), self._windows.sum(self._hours))
        statistics = (
            self._events.mean(caught, "events"),
            self._events.mean(self._replay(flagged, 0).caught, "events"),
            Statistic(rate, self._windows.shortage()),
            alarms.mean(played.true, "alarms"),
            _median(played.lead_times[caught] / 60, self._events[caught]),
        )
        return dict(zip(ALARM_MEASURES, statistics, strict=True))

    def _replay(self, flagged: np.ndarray, silence: float) -> Replay:
        return replay(self._times, self._onsets, flagged, *self._span, silence)


def _median(minutes: np.ndarray, resamples: Resamples) -> Statistic:
    if not len(minutes):
        return Statistic.unknown("no event was caught")
    # To the second, which bounds the number of distinct values.
    values, groups = np.unique(np.round(minutes * 60) / 60, return_inverse=True)
    counts = resamples.count(groups, len(values)).cumsum(0)
    half = counts[-1] / 2
    medians = (values[(counts >= half).argmax(0)] + values[(counts > half).argmax(0)]) / 2
    return Statistic(np.where(half > 0, medians, np.nan), resamples.shortage("events caught"))
