"""The numbers that a monitor shows for a simulated patient."""

import numpy as np

from physio_ext.cohorts.simulator.physiology import THRESHOLD, Course

CUFF = ("nibp_map", "nibp_sbp", "nibp_dbp")
# The mean and pulse of a faulty line. Two of them would pass for hypotension.
FAULTY_LINE = {"dead_line": (3, 2), "flat_line": (50, 2), "flush": (280, 2)}

_CUFF_SECONDS = 300
_BLANKED = {"lead_off": ("hr",), "probe_off": ("pulse", "spo2")}


def numerics(course: Course, times: np.ndarray) -> dict[str, np.ndarray]:
    """The readings at increasing `times`, by standard name; NaN where there is none."""
    case = course.case
    at = times.astype(np.intp).clip(0, case.duration)
    low = np.zeros(len(times), bool)
    for start, stop in case.episodes + case.dips:
        low[times.searchsorted(start) : times.searchsorted(stop, "right")] = True
    # Neither noise nor rounding may carry a reading across the threshold.
    mean = np.where(low, course.map[at].clip(max=THRESHOLD), course.map[at].clip(THRESHOLD + 1))
    pulse = course.pulse_pressure[at]
    inflates = np.diff(at // _CUFF_SECONDS, prepend=-1) > 0
    cuff = np.where(inflates, mean + 4 * np.sin(course.beats[at]), np.nan)
    readings = {
        "hr": course.hr[at],
        "pulse": course.hr[np.maximum(at - 2, 0)],
        "spo2": course.spo2[at],
        "resp_rate": course.resp_rate[at],
        **dict(zip(CUFF, _pressures(cuff, pulse), strict=True)),
    }
    output = course.stroke_volume_index[at] * case.patient.surface_area * course.hr[at] / 1000
    faults = [(slice(*times.searchsorted([a, b])), kind) for a, b, kind in case.artefacts]
    for inside, kind in faults:
        if kind in FAULTY_LINE:
            mean[inside], pulse[inside] = FAULTY_LINE[kind]
            output[inside] = np.nan  # It is derived from the arterial wave.
    readings |= zip(("map", "sbp", "dbp"), _pressures(mean, pulse), strict=True)
    readings = {name: values.round() for name, values in readings.items()} | {"co": output.round(2)}
    for inside, kind in faults:
        for name in readings if kind == "gap" else _BLANKED.get(kind, ()):
            readings[name][inside] = np.nan
    return readings


def _pressures(mean: np.ndarray, pulse: np.ndarray) -> tuple[np.ndarray, ...]:
    return mean, mean + 2 * pulse / 3, mean - pulse / 3
