"""A simulated patient's waves, at any rate, a stretch at a time."""

import math

import numpy as np

from physio_ext.cohorts.simulator.numerics import FAULTY_LINE
from physio_ext.cohorts.simulator.physiology import Course

COUNTS_A_UNIT = {"ecg": 200, "ppg": 20, "abp": 5, "resp": 1000}
UNITS = {"ecg": "mV", "ppg": "NU", "abp": "mmHg", "resp": "NU"}

_NOISE = {"ecg": 0.02, "ppg": 0.1, "abp": 0.4, "resp": 0.02}  # From peak to peak.
_LEAD_OFF_MV = 5.0
_CONTROL_RATE = 25  # Levels and amplitudes are computed this often, and held in between.
_STEPS = 2048  # Of a beat. A power of two.
_STROKE_INDICES = 80


def _bump(centre: float, width: float) -> np.ndarray:
    distance = (np.arange(_STEPS) / _STEPS - centre + 0.5) % 1 - 0.5
    return np.exp(-0.5 * (distance / width) ** 2).astype(np.float32)


# The height, phase and width of P, Q, R, S and T.
_DEFLECTIONS = [(0.12, 0.05, 0.025), (-0.1, 0.215, 0.008), (1, 0.24, 0.011),
                (-0.22, 0.268, 0.009), (0.28, 0.55, 0.05)]  # fmt: skip
_ECG = np.sum([height * _bump(*place) for height, *place in _DEFLECTIONS], axis=0)
# A pulse of 1 about a mean of 0, which lies a third of the way up.
_ABP = _bump(0.46, 0.06) + 0.5 * _bump(0.59, 0.08) + 0.4 * _bump(0.8, 0.13)
_ABP = (_ABP - _ABP.mean()) / np.ptp(_ABP)
# A row for each stroke volume index: the larger it is, the taller the second wave.
_PPG = np.stack(
    [_bump(0.6, 0.08) + index / 90 * _bump(0.86, 0.12) for index in range(_STROKE_INDICES)]
)
_BREATH = np.sin(2 * np.pi * np.arange(_STEPS, dtype=np.float32) / _STEPS)


def wave(course: Course, name: str, rate: float, first: int, count: int) -> np.ndarray:
    """`count` samples from the `first`, as the converter's counts; NaN where there are none."""
    hold = max(round(rate / _CONTROL_RATE), 1)
    times = (first + hold * np.arange(-(-count // hold) + 1)) / rate
    known = slice(int(times[0]), math.ceil(times[-1]) + 1)

    def now(values: np.ndarray) -> np.ndarray:
        return np.interp(times - known.start, np.arange(len(values[known])), values[known])

    def phase(cycles: np.ndarray) -> np.ndarray:
        steps = now(cycles) * _STEPS
        ramp = np.outer(np.diff(steps).astype(np.float32), np.arange(hold, dtype=np.float32) / hold)
        ramp += held(steps % _STEPS)
        return ramp.astype(np.int32) & (_STEPS - 1)

    def held(values: np.ndarray) -> np.ndarray:
        return values[:-1, None].astype(np.float32)

    breath = np.sin(2 * np.pi * (now(course.breaths) % 1).astype(np.float32))
    if name == "ecg":
        height = np.random.default_rng([*course.case.seed, 1]).uniform(0.7, 1.4)
        shape, scale, level = _ECG.take(phase(course.beats)), height + 0.05 * breath, 0.03 * breath
    elif name == "ppg":
        rows = held(now(course.stroke_volume_index)).astype(np.int32)
        shape, level = _PPG.take(phase(course.beats) + _STEPS * rows), 25 + breath
        scale = 25 * now(course.ppg_amplitude) * (1 + now(course.ppg_swing) * breath)
    elif name == "abp":
        shape, level = _ABP.take(phase(course.beats)), now(course.map) + breath
        scale = now(course.pulse_pressure) * (1 + now(course.ppg_swing) / 2 * breath)
    else:
        shape, scale, level = _BREATH.take(phase(course.breaths)), now(course.resp_rate), 0 * breath
        scale = 7 / scale  # Faster breaths are shallower.
    shape *= held(scale)
    shape += held(level)
    values = shape.reshape(-1)[:count]

    for start, stop, kind in course.case.artefacts:
        inside = slice(*(max(math.ceil(time * rate) - first, 0) for time in (start, stop)))
        if kind == "gap" or (name, kind) == ("ppg", "probe_off"):
            values[inside] = np.nan
        elif (name, kind) == ("ecg", "lead_off"):
            values[inside] = _LEAD_OFF_MV
        elif name == "abp" and kind in FAULTY_LINE:
            values[inside] = FAULTY_LINE[kind][0]
    rng = np.random.default_rng([*course.case.seed, 2, list(UNITS).index(name), first])
    values += rng.integers(-127, 128, count, np.int8) * np.float32(_NOISE[name] / 254)
    values *= COUNTS_A_UNIT[name]
    return np.rint(values, out=values)
