"""Which arterial pressures come from the line and not from the patient.

Every verdict rests on that sample and earlier ones alone, so none changes as a record grows.
"""

from collections.abc import Mapping
from enum import IntEnum

import numpy as np

from physio_ext.io.pieces import Piece
from physio_ext.io.record import Record
from physio_ext.io.resampling import SLACK
from physio_ext.io.signal import Signal, is_wave

ARTERIAL = ("abp", "map", "sbp", "dbp")
READING_LASTS = 5.0  # Seconds for which an irregular reading describes the patient.

# Pressures are in mmHg and times in seconds.
_RANGES = {"abp": (10, 300), "map": (20, 200), "sbp": (20, 300), "dbp": (10, 200)}
_LEAST_PULSE = 5
_VENOUS_MEAN, _VENOUS_PULSE = 40, 15  # Under both: a vein, or a line that is open or blocked.
_RECOVERY, _REVIVED_MEAN = 20.0, 45  # Just after being dead, a line must show this mean.
_FLUSH_LEVEL, _FLUSH_SECONDS = 180, 1.0  # No diastole stays this high.
_BLOCK = 0.08  # Means over this long keep the pulse and drop the converter's noise.
_WINDOW = 3.0  # Holds a beat down to 20 a minute.
_STUCK_SECONDS, _STUCK_READINGS = 900, 15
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
    return LineWatcher().faults(
        {n: Piece.of(s).with_values(_in_mmhg(s)) for n, s in signals.items()}
    )


class LineWatcher:
    """Judges one line as its samples arrive, remembering no more than it must."""

    def __init__(self) -> None:
        self._tails: dict[str, Piece] = {}
        self._in_full: dict[str, int] = {}  # Readings running that had all three, up to two.

    def faults(self, pieces: Mapping[str, Piece]) -> dict[str, np.ndarray]:
        """A `Fault` for each of the next samples, in mmHg, of every channel up to one time."""
        seen = {name: pieces[name] for name in ARTERIAL if name in pieces}
        seen |= {name: tail.followed_by(pieces[name]) for name, tail in self._tails.items()}
        self._tails = {name: _tail(piece) for name, piece in seen.items()}
        faults: dict[str, np.ndarray] = {}
        for name, piece in seen.items():
            values = piece.values
            if name == "abp" and piece.rate is not None and is_wave(piece.rate):
                fault = _wave_faults(values, piece.rate)
            else:
                times = piece.times
                fault = np.zeros(len(values), np.uint8)
                fault[_stuck(values, times)] = Fault.FLAT
                if name != "abp":
                    new = slice(len(piece) - len(pieces[name]), None)
                    fault[new] = np.maximum(fault[new], self._pulse_faults(name, times[new], seen))
                    if "abp" in faults:
                        wave = _latest(seen["abp"].with_values(faults["abp"]), times, Fault.NONE)
                        fault = np.where(fault, fault, wave)
            low, high = _RANGES[name]
            fault[values < low] = Fault.DEAD
            fault[values > high] = Fault.FLUSH
            fault[np.isnan(values)] = Fault.NONE
            faults[name] = fault
        return {name: fault[len(fault) - len(pieces[name]) :] for name, fault in faults.items()}

    def _pulse_faults(self, name: str, times: np.ndarray, seen: dict[str, Piece]) -> np.ndarray:
        """What the monitor's three pressures together say about the line at a channel's times."""
        fault = np.zeros(len(times), np.uint8)
        if "sbp" not in seen or "dbp" not in seen or not len(times):
            return fault
        sbp, dbp = (_latest(seen[each], times, np.nan) for each in ("sbp", "dbp"))
        pulse, mean = sbp - dbp, (sbp + 2 * dbp) / 3
        # A monitor that finds no pulse reports the mean alone. That shows only once it has given
        # all three twice running, since a chart may note the mean more often than the others.
        known, running = ~np.isnan(pulse), self._in_full.get(name, 0)
        twice = known & np.concatenate([[running > 0], known[:-1]])
        expected = np.logical_or.accumulate(twice) | (running == 2)
        self._in_full[name] = 2 if expected[-1] else int(known[-1])
        blank = np.isnan(sbp) & np.isnan(dbp)
        if seen["sbp"].rate is None:  # An absent row says nothing; a zero or blank one does.
            blank &= _latest(seen["sbp"].with_values(np.isnan(seen["sbp"].values)), times, False)
        fault[(pulse < _LEAST_PULSE) | (blank & expected)] = Fault.FLAT
        if "map" in seen:
            measured = _latest(seen["map"], times, np.nan)
            mean = np.where(np.isnan(measured), mean, measured)
        fault[_too_low(mean, pulse) & (known | blank)] = Fault.DEAD
        fault[mean > _RANGES["map"][1]] = Fault.FLUSH
        return fault


def _in_mmhg(signal: Signal) -> np.ndarray:
    factor = _MMHG_IN.get(signal.unit.casefold())
    return signal.values * factor if factor else signal.values


def _tail(piece: Piece) -> Piece:
    """The end of a piece: all that a later verdict can depend on."""
    if piece.rate is not None and is_wave(piece.rate):
        size = _block_size(piece.rate)
        start = max(len(piece) - round((_RECOVERY + 2 * _WINDOW) * piece.rate), 0) // size * size
    else:
        since = piece.count_until(piece.times[-1] - _STUCK_SECONDS) if len(piece) else 0
        start = max(min(since, len(piece) - _STUCK_READINGS) - 1, 0)
    tail = piece.part(start)
    return tail.with_values(tail.values.copy())


def _block_size(rate: float) -> int:
    return max(round(_BLOCK * rate), 1)


def _wave_faults(values: np.ndarray, rate: float) -> np.ndarray:
    """Judge each block of samples by the window of whole blocks before it."""
    size = _block_size(rate)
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


def _latest(piece: Piece, times: np.ndarray, absent: float) -> np.ndarray:
    """The value in force at each of `times`."""
    if piece.rate is not None:
        indices = np.floor(times * piece.rate + SLACK).astype(np.intp) - piece.first
        current = (indices >= 0) & (indices < len(piece))
    else:
        indices = np.searchsorted(piece.times, times, "right") - 1
        current = indices >= 0
        current[current] = times[current] - piece.times[indices[current]] <= READING_LASTS
    result = np.full(len(times), absent, piece.values.dtype)
    result[current] = piece.values[indices[current]]
    return result


def _stuck(values: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Whether each reading has repeated for longer than a patient's pressure would."""
    indices = np.arange(len(values))
    changed = np.diff(values, prepend=np.nan) != 0
    since = np.maximum.accumulate(indices * changed)
    return (indices - since >= _STUCK_READINGS) & (times - times[since] >= _STUCK_SECONDS)
