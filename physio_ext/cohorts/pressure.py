"""The mean arterial pressure that labels and baselines rest on."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from physio_ext.cohorts.cleaning import find
from physio_ext.cohorts.inputs import PLAUSIBLE, Source
from physio_ext.io import ARTERIAL, Record, Signal, arterial_faults
from physio_ext.io.resampling import SLACK
from physio_ext.io.signal import is_wave

# Readings further apart than one and a half of their usual spacing leave a gap, within these
# bounds in seconds. So a missed minute is a gap, and hourly charts observe nothing.
_SHORTEST_GAP, _LONGEST_GAP = 10.0, 90.0
_WAVE_MEAN = 5  # Seconds of the wave in one mean: a few beats.
_TREND = 300.0
_CUFF_LASTS = 1800.0


@dataclass(frozen=True)
class Readings:
    """The valid readings of one pressure. Each describes the patient for `lasts` seconds."""

    times: np.ndarray
    values: np.ndarray
    lasts: float

    @classmethod
    def arterial(cls, record: Record, mask: bool) -> Self:
        """The monitor's mean pressure or, if it has none, means of the arterial wave."""
        signals = {name: find(record, Source(name, "mmHg")) for name in ARTERIAL}
        faults = arterial_faults(record) if mask else {}
        numeric, wave = signals["map"], signals["abp"]
        if numeric is not None and not np.isnan(numeric.values).all():
            given = ~np.isnan(numeric.values)  # A table may have rows more often than pressures.
            values = np.where(faults.get("map", 0), np.nan, numeric.values)[given]
            times = numeric.times[given]
        elif wave is not None and is_wave(wave.rate):
            values = _wave_means(wave, faults.get("abp"))
            times = np.arange(1.0, len(values) + 1)
        else:
            times = values = np.empty(0)
        spacing = np.median(np.diff(times)) if len(times) > 1 else 0
        return cls._plausible(times, values, np.clip(1.5 * spacing, _SHORTEST_GAP, _LONGEST_GAP))

    @classmethod
    def cuff(cls, record: Record) -> Self:
        signal = find(record, Source("nibp_map", "mmHg"))
        if signal is None:
            return cls(np.empty(0), np.empty(0), _CUFF_LASTS)
        return cls._plausible(signal.times, signal.values, _CUFF_LASTS)

    @classmethod
    def _plausible(cls, times: np.ndarray, values: np.ndarray, lasts: float) -> Self:
        low, high = PLAUSIBLE["map"]
        valid = (low <= values) & (values <= high)
        return cls(times[valid], values[valid], lasts)

    def _count(self, at: np.ndarray) -> np.ndarray:
        return self.times.searchsorted(at + SLACK, "right")

    def current(self, at: np.ndarray) -> np.ndarray:
        """The reading in force at each time, or NaN."""
        if not len(self.times):
            return np.full(len(at), np.nan)
        latest = self._count(at) - 1
        # A minute's reading must not stand in for the next minute's.
        fresh = (latest >= 0) & (at - self.times[latest] < self.lasts / 1.5 - SLACK)
        return np.where(fresh, self.values[latest], np.nan)

    def slope(self, at: np.ndarray) -> np.ndarray:
        """The least-squares change a minute over the last five minutes, or NaN."""
        if len(self.times) < 2:
            return np.full(len(at), np.nan)
        stops, starts = self._count(at), self._count(at - _TREND)
        # Extended precision, because these are small differences of sums over weeks.
        t, y = self.times.astype(np.longdouble), self.values
        totals = (np.concatenate([[0], np.cumsum(x)]) for x in (t, y, t * t, t * y))
        st, sy, stt, sty = (total[stops] - total[starts] for total in totals)
        n = stops - starts
        with np.errstate(invalid="ignore", divide="ignore"):
            slopes = 60 * (n * sty - st * sy) / (n * stt - st * st)
        return np.where(n > 1, slopes, np.nan).astype(np.float64)

    def observed(self, at: np.ndarray, span: float) -> np.ndarray:
        """Whether readings follow one another without a gap from each time until `span` later."""
        if not len(self.times):
            return np.zeros(len(at), bool)
        run_ends = self.times[np.diff(self.times, append=np.inf) > self.lasts]
        latest = self.times[self._count(at) - 1]
        return ~np.isnan(self.current(at)) & (
            run_ends[run_ends.searchsorted(latest)] >= at + span - SLACK
        )

    def episodes(self, threshold: float, duration: float) -> tuple[np.ndarray, np.ndarray]:
        """The first and last time of each run at or under `threshold` for over `duration`.

        A reading lasts until the next, so that is a run whose ends are `duration` apart or more.
        """
        low = self.values <= threshold
        joined = low[1:] & low[:-1] & (np.diff(self.times) <= self.lasts)
        starts = self.times[low & ~np.concatenate([[False], joined])[: len(low)]]
        stops = self.times[low & ~np.concatenate([joined, [False]])[: len(low)]]
        lasting = stops - starts >= duration - 1e-3
        return starts[lasting], stops[lasting]


def _wave_means(wave: Signal, faults: np.ndarray | None) -> np.ndarray:
    """The mean over the few seconds before each whole second; NaN if any of it is missing."""
    assert wave.rate is not None
    values = wave.values if faults is None else np.where(faults, np.nan, wave.values)
    edges = np.ceil(np.arange(len(values) // wave.rate + 1) * wave.rate - SLACK).astype(np.intp)
    if len(edges) < 2:
        return np.empty(0)
    each = np.add.reduceat(values[: edges[-1]], edges[:-1]) / np.diff(edges)
    padded = np.concatenate([np.full(_WAVE_MEAN - 1, np.nan), each])
    return np.convolve(padded, np.full(_WAVE_MEAN, 1 / _WAVE_MEAN), "valid")
