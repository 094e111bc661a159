"""Replaying scores as a monitor would sound them."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from physio_ext.evaluation.timeline import moments, spaced


class Replay(NamedTuple):
    """The alarms that sounded, and the warning that each event had."""

    alarms: np.ndarray  #: [A], the rows of the windows that sounded
    true: np.ndarray  #: [A], whether an event followed in time
    lead_times: np.ndarray  #: [E], seconds from the first alarm that caught it; NaN if none did

    @property
    def caught(self) -> np.ndarray:
        """For each event, whether an alarm caught it."""
        return ~np.isnan(self.lead_times)


def replay_alarms(
    windows: pd.DataFrame,
    flagged: ArrayLike,
    events: pd.DataFrame,
    *,
    horizon: float,
    lead: float = 0,
    silence: float = 900,
) -> Replay:
    """Sound an alarm at each flagged window, unless one sounded under ``silence`` seconds before.

    An alarm at t catches the events of its record that start in (t + lead, t + lead + horizon].

    Args:
        windows: ``record`` and ``time`` in seconds, in any order.
        flagged: For each window, whether its score reached the threshold.
        events: ``record`` and ``time`` of each onset.
    """
    flagged = np.asarray(flagged)
    if flagged.dtype != bool or flagged.shape != (len(windows),):
        raise ValueError(f"flagged must be {len(windows)} booleans, such as scores >= threshold")
    times, onsets = moments(windows, events)
    return replay(times, onsets, flagged, horizon, lead, silence)


def replay(
    windows: np.ndarray,
    onsets: np.ndarray,
    flagged: np.ndarray,
    horizon: float,
    lead: float,
    silence: float,
) -> Replay:
    """``replay_alarms`` on moments."""
    if not (horizon > 0 and lead >= 0 and silence >= 0):
        raise ValueError(
            "horizon must be positive, and lead and silence at least 0, got "
            f"{horizon}, {lead} and {silence}"
        )
    alarms = np.flatnonzero(flagged)[spaced(windows[flagged], silence)]
    opens, closes = windows[alarms] + 1j * lead, windows[alarms] + 1j * (lead + horizon)
    before, through = np.searchsorted(np.sort(onsets), [opens, closes], "right")
    first = np.searchsorted(closes, onsets)
    caught = first < np.searchsorted(opens, onsets)
    lead_times = np.full(len(onsets), np.nan)
    lead_times[caught] = (onsets[caught] - windows[alarms[first[caught]]]).imag
    return Replay(alarms, through > before, lead_times)
