"""Which arterial pressures come from the line and not from the patient.

Every verdict rests on that sample and earlier ones alone, so none changes as a record grows.
"""

from enum import IntEnum

import numpy as np

from physio_ext.io.record import Record
from physio_ext.io.signal import Signal, is_wave

ARTERIAL = ("abp", "map", "sbp", "dbp")

# Pressures are in mmHg and times in seconds.
_RANGES = {"abp": (10, 300), "map": (20, 200), "sbp": (20, 300), "dbp": (10, 200)}
_LEAST_PULSE = 5
_VENOUS_MEAN, _VENOUS_PULSE = 40, 15  # Under both: a vein, or a line that is open or blocked.
_RECOVERY, _REVIVED_MEAN = 20.0, 45  # Just after being dead, a line must show this mean.
_FLUSH_LEVEL, _FLUSH_SECONDS = 180, 1.0  # No diastole stays this high.
_BLOCK = 0.08  # Means over this long keep the pulse and drop the converter's noise.
_WINDOW = 3.0  # Holds a beat down to 20 a minute.
_STUCK_SECONDS, _STUCK_READINGS = 900, 15
_TOGETHER = 5.0  # An irregular reading describes the line for this long.
_MMHG_IN = {"kpa": 7.50062, "cmh2o": 0.735559}


class Fault(IntEnum):
    """Why a sample is masked. A sample that is already missing has no fault."""

    NONE = 0
    DEAD = 1  # Too low for an artery: disconnected, or open to air for zeroing.
    FLAT = 2  # No pulse.
    FLUSH = 3  # Too high: open to the pressure bag.


def mask_arterial(record: Record) -> Record:
    """The record with NaN for every faulty sample of `abp`, `map`, `sbp` and `dbp`."""
    faults = arterial_faults(record)
    return record.with_values(
        {name: np.where(fault, np.nan, record[name].values) for name, fault in faults.items()}
    )


def arterial_faults(record: Record) -> dict[str, np.ndarray]:
    """A `Fault` for each sample of each arterial channel that the record has.

    The channels are evidence for each other, so read all of `ARTERIAL` that there are.
    """
    signals = {name: record[name] for name in ARTERIAL if name in record}
    pressures = {name: _in_mmhg(signal) for name, signal in signals.items()}
    faults: dict[str, np.ndarray] = {}
    for name, signal in signals.items():
        values = pressures[name]
        if name == "abp" and signal.rate is not None and is_wave(signal.rate):
            fault = _wave_faults(values, signal.rate)
        else:
            fault = np.zeros(len(values), np.uint8)
            fault[_stuck(values, signal.times)] = Fault.FLAT
            if name != "abp":
                fault = np.maximum(fault, _pulse_faults(signal, signals, pressures))
                if "abp" in faults:
                    seen = _latest(signals["abp"], faults["abp"], signal.times, Fault.NONE)
                    fault = np.where(fault, fault, seen)
        low, high = _RANGES[name]
        fault[values < low] = Fault.DEAD
        fault[values > high] = Fault.FLUSH
        fault[np.isnan(values)] = Fault.NONE
        faults[name] = fault
    return faults


def _in_mmhg(signal: Signal) -> np.ndarray:
    factor = _MMHG_IN.get(signal.unit.casefold())
    return signal.values * factor if factor else signal.values


def _wave_faults(values: np.ndarray, rate: float) -> np.ndarray:
    """Judge each block of samples by the window of whole blocks before it."""
    size = max(round(_BLOCK * rate), 1)
    count = len(values) // size
    total, filled = np.zeros(count, values.dtype), np.zeros(count, values.dtype)
    for offset in range(size):  # A fixed order of sums, whatever the length of the record.
        column = values[offset : count * size : size]
        valid = column == column
        total += np.where(valid, column, 0)
        filled += valid
    window, brief = (max(round(s * rate / size), 1) for s in (_WINDOW, _FLUSH_SECONDS))
    with np.errstate(invalid="ignore"):
        means = total / filled
        level = _trailing(np.add, total, window) / _trailing(np.add, filled, window)
    highest, lowest = _trailing(np.fmax, means, window), _trailing(np.fmin, means, window)
    held_high = _trailing(np.add, (means > _FLUSH_LEVEL).astype(np.int32), brief) == brief
    low, high = _RANGES["abp"]

    verdicts = np.full(count + 1, Fault.FLAT, np.uint8)  # Until a pulse has been seen.
    after = verdicts[1:]
    after[highest - lowest >= _LEAST_PULSE] = Fault.NONE
    whole = _trailing(np.add, filled, window) >= window * size / 2  # Not just the foot of a beat.
    dead = (lowest < low) | _too_low(level, highest - lowest)
    # Knocking a dead line makes a pulse, but hardly raises its mean.
    blocks = np.arange(count)
    died = np.maximum.accumulate(np.where(dead & whole, blocks, -np.inf))
    recent = blocks - died <= _RECOVERY * rate / size
    after[dead | (recent & (level < _REVIVED_MEAN))] = Fault.DEAD
    after[(highest > high) | _trailing(np.logical_or, held_high, window)] = Fault.FLUSH
    return np.repeat(verdicts, size)[: len(values)]


def _trailing(operation: np.ufunc, values: np.ndarray, length: int) -> np.ndarray:
    """`operation` over each value and the `length - 1` before it, as far as there are any."""
    result = values.copy()
    for lag in range(1, min(length, len(values))):
        operation(result[lag:], values[:-lag], out=result[lag:])
    return result


def _too_low(mean: np.ndarray, pulse: np.ndarray) -> np.ndarray:
    return (mean < _RANGES["map"][0]) | ((mean < _VENOUS_MEAN) & ~(pulse >= _VENOUS_PULSE))


def _pulse_faults(
    signal: Signal, signals: dict[str, Signal], pressures: dict[str, np.ndarray]
) -> np.ndarray:
    """What the monitor's three pressures together say about the line at a signal's times."""
    times = signal.times
    fault = np.zeros(len(times), np.uint8)
    if "sbp" not in signals or "dbp" not in signals:
        return fault
    sbp, dbp = (_latest(signals[name], pressures[name], times, np.nan) for name in ("sbp", "dbp"))
    pulse, mean = sbp - dbp, (sbp + 2 * dbp) / 3
    # A monitor that finds no pulse reports the mean alone. That shows only once it has given
    # all three twice running, since a chart may note the mean more often than the others.
    known = ~np.isnan(pulse)
    expected = np.logical_or.accumulate(known & np.concatenate([[False], known[:-1]]))
    blank = np.isnan(sbp) & np.isnan(dbp)
    if signals["sbp"].rate is None:  # An absent row says nothing; a zero or blank one does.
        blank &= _latest(signals["sbp"], np.isnan(pressures["sbp"]), times, False)
    fault[(pulse < _LEAST_PULSE) | (blank & expected)] = Fault.FLAT
    if "map" in signals:
        measured = _latest(signals["map"], pressures["map"], times, np.nan)
        mean = np.where(np.isnan(measured), mean, measured)
    fault[_too_low(mean, pulse) & (known | blank)] = Fault.DEAD
    fault[mean > _RANGES["map"][1]] = Fault.FLUSH
    return fault


def _latest(signal: Signal, values: np.ndarray, times: np.ndarray, absent: float) -> np.ndarray:
    """Of one value for each sample of `signal`, the one in force at each of `times`."""
    if signal.rate is not None:
        indices = np.floor(times * signal.rate + 1e-6).astype(np.intp)
        current = (indices >= 0) & (indices < len(signal))
    else:
        indices = np.searchsorted(signal.times, times, "right") - 1
        current = indices >= 0
        current[current] = times[current] - signal.times[indices[current]] <= _TOGETHER
    result = np.full(len(times), absent, values.dtype)
    result[current] = values[indices[current]]
    return result


def _stuck(values: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Whether each reading has repeated for longer than a patient's pressure would."""
    indices = np.arange(len(values))
    changed = np.diff(values, prepend=np.nan) != 0
    since = np.maximum.accumulate(indices * changed)
    return (indices - since >= _STUCK_READINGS) & (times - times[since] >= _STUCK_SECONDS)
