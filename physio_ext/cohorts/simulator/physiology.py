"""A simulated patient's state, second by second. The effects are planted, not physiology."""

from dataclasses import dataclass

import numpy as np

from physio_ext.cohorts.simulated_map import switching_pressure
from physio_ext.cohorts.simulator.cases import Case, Span

THRESHOLD = 65


@dataclass(frozen=True)
class Course:
    """What the body does, whatever the sensors show. Arrays have a value for each second."""

    case: Case
    map: np.ndarray
    pulse_pressure: np.ndarray
    hr: np.ndarray
    resp_rate: np.ndarray
    spo2: np.ndarray
    stroke_volume_index: np.ndarray
    ppg_amplitude: np.ndarray
    ppg_swing: np.ndarray  # The share by which breathing changes that amplitude.
    beats: np.ndarray  # Since the record's start.
    breaths: np.ndarray


def draw_course(case: Case) -> Course:
    rng = np.random.default_rng(case.seed)
    from scipy.signal import lfilter  # Slow to import, and every worker of a build loads this file.

    size = case.duration + 1

    def wander(seconds: float) -> np.ndarray:
        """Noise of unit variance that forgets its past in about this time."""
        keep = np.exp(-1 / seconds)
        steps = rng.standard_normal(size)
        return lfilter([np.sqrt(1 - keep**2)], [1, -keep], steps, zi=[rng.normal()])[0]

    leads = rng.integers(300, 600, len(case.episodes))
    # Enough noise that a calm patient's minute readings do not repeat like a stuck line's.
    pressure = _pressure(case, leads, rng) + 0.8 * wander(4)
    # Both precursors are faint before some events, and also appear before none.
    failing, unstable = np.zeros(size), np.zeros(size)
    for episode, lead in zip(case.episodes, leads, strict=True):
        strength = rng.uniform(0.6, 1.2) if rng.random() < 0.85 else 0.15
        _blend(failing, strength, episode, rise=lead // 2, early=lead // 2, fall=120)
    for decoy in case.decoys:
        _blend(failing, rng.uniform(0, 0.5), decoy, rise=300, fall=60)
    for time in rng.integers(size, size=rng.poisson(size / 14400)):
        _blend(unstable, rng.uniform(0.2, 0.7), Span(time, time + 300), rise=600, fall=300)
    for first, *_ in case.injections:
        moment = Span(first.time, first.time)
        _blend(unstable, rng.uniform(0.4, 1.3), moment, rise=600, early=900, fall=300)

    hr = rng.uniform(62, 88) + 2.5 * wander(600) + 14 * failing + 9 * unstable
    hr += (0.8 + 4 * unstable) * wander(20)
    resp_rate = rng.uniform(12, 18) + 4 * unstable + (0.6 + 2 * unstable) * wander(30)
    spo2 = rng.uniform(96.5, 99) - 2.5 * unstable + (0.4 + 1.2 * unstable) * wander(30)
    index = rng.uniform(32, 54) - 0.12 * (case.patient.age - 60) + 4 * wander(900)
    index = (index * (1 - 0.2 * failing)).clip(20, 70)
    hr, resp_rate = hr.clip(40, 160), resp_rate.clip(6, 40)
    return Course(
        case,
        map=pressure,
        pulse_pressure=(12 + 0.75 * index) * (pressure / 80) ** 0.5 + 0.5 * wander(4),
        hr=hr,
        resp_rate=resp_rate,
        spo2=spo2.clip(80, 100),
        stroke_volume_index=index,
        ppg_amplitude=rng.uniform(0.9, 1.1) * index / 42 * (1 - 0.15 * failing),
        ppg_swing=(rng.uniform(0.03, 0.08) + 0.02 * wander(300) + 0.22 * failing).clip(0),
        beats=rng.random() + hr.cumsum() / 60,
        breaths=rng.random() + resp_rate.cumsum() / 60,
    )


def _pressure(case: Case, leads: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """MAP that is under the threshold in episodes and dips, and otherwise over it."""
    seconds, minutes = np.arange(case.duration + 1), np.arange(case.duration // 60 + 1)
    severity = np.array([case.patient.severity])
    [swings] = switching_pressure(severity, len(minutes), rng, 0.5, 1.5)
    swings = np.interp(seconds, 60 * minutes, swings)
    level = np.full(len(seconds), rng.uniform(74, 92))
    for decoy in case.decoys:
        _blend(level, rng.uniform(68, 73), decoy, rise=360, fall=60)
    for episode, lead in zip(case.episodes, leads, strict=True):
        _blend(level, rng.uniform(68, 73), episode, rise=lead, fall=180)
    # Reflected, not clipped: a value that repeats would be taken for a stuck line.
    pressure = THRESHOLD + 2 + np.abs(level + swings - THRESHOLD - 2)
    for span in case.episodes + case.dips:
        _blend(pressure, THRESHOLD + 1.5, span, rise=20, fall=20)
        inside = slice(span.start, span.stop + 1)
        depth = np.minimum(seconds[inside] - span.start, span.stop - seconds[inside]) / 40
        fall = np.abs(rng.uniform(4, 10) - swings[inside] / 2).clip(max=18)
        pressure[inside] = THRESHOLD - 1 - depth.clip(max=1) * fall
    return pressure


def _blend(
    values: np.ndarray, target: float, span: Span, *, rise: int, fall: int, early: int = 0
) -> None:
    """Move `values` to `target` from `early` seconds before a span to its end, by ramps."""
    corners = [span.start - early - rise, span.start - early, span.stop, span.stop + fall]
    seconds = np.arange(max(corners[0], 0), min(corners[-1], len(values)))
    values[seconds] += np.interp(seconds, corners, [0, 1, 1, 0]) * (target - values[seconds])
