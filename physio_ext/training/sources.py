"""The windows of whole records, without labels, for `Predictor.predict`."""

import math
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from physio_ext.cohorts import STATIC
from physio_ext.cohorts.cleaning import UnsuitableError, find
from physio_ext.cohorts.clinical import Tables, join
from physio_ext.cohorts.extraction import needs_of
from physio_ext.cohorts.inputs import Source
from physio_ext.cohorts.live import LiveWindows, Windows
from physio_ext.cohorts.recordings import Sources, find_recordings
from physio_ext.cohorts.tasks import Task
from physio_ext.io import Record
from physio_ext.io.clinical.demographics import PLAUSIBLE_STATIC

#: Any of age (years), male (1 or 0), height (cm) and weight (kg).
Static = Mapping[str, float]
_TOO_SHORT = "it ends before the first prediction time"


def static_row(static: Static | None) -> np.ndarray:
    """The static inputs in order, NaN where unknown."""
    given = {} if static is None else dict(static)
    if unknown := given.keys() - set(STATIC):
        raise ValueError(f"static names {min(unknown)!r}, but takes only {', '.join(STATIC)}")
    row = np.array([given.get(name) for name in STATIC], np.float32)
    for name, value in zip(STATIC, row, strict=True):
        low, high, unit = PLAUSIBLE_STATIC.get(name, (0, 1, ""))
        if value < low or value > high:
            raise ValueError(f"{name} must be from {low:g} to {high:g} {unit}, got {value:g}")
    return row


def record_windows(
    record: Record, task: Task, most: int, origin: float = math.nan
) -> Iterator[Windows]:
    """A record's usable windows. What is wrong with the record is raised before the first."""
    found = {source: find(record, source) for source in task.inputs.sources}
    signals = {source: signal for source, signal in found.items() if signal is not None}
    live = LiveWindows(task, {s.name: signal.rate for s, signal in signals.items()}, origin)
    for channel in task.inputs.channels:
        _check_plausible(
            {each: signals[each].values for each in channel.sources if each in signals}
        )
    for source, signal in signals.items():
        live.add(source.name, signal.values, None if signal.rate else signal.times)
    live.end()
    live.check_reach(live.latest)
    return _told(live, most, record.name)


def _check_plausible(readings: Mapping[Source, np.ndarray]) -> None:
    """Raise if one channel's sources have nothing to give, and one seems to have another unit."""
    known = {source: values[values == values] for source, values in readings.items()}
    if not all(source.outside(values).all() for source, values in known.items()):
        return
    for source, values in known.items():
        # A stuck or dead line is a gap, but one that varies is being measured.
        if source.low is not None and source.high is not None and (values != values[:1]).any():
            raise UnsuitableError(
                f"{source.name} is implausible",
                f"{source.name} is never within {source.low:g} to {source.high:g}; "
                f"it must be in {source.unit}",
            )


def _told(live: LiveWindows, most: int, name: str) -> Iterator[Windows]:
    is_empty = True
    for windows in live.due(most):
        is_empty = False
        yield windows
    if is_empty:
        reason = max(live.unusable, key=live.unusable.__getitem__, default=_TOO_SHORT)
        warnings.warn(f"record {name!r} has no usable window: {reason}", stacklevel=4)


class SourceWindows:
    """Each record of a source in turn: its name, its static inputs and its windows."""

    def __init__(
        self,
        source: Sources,
        task: Task,
        most: int,
        static: Static | None,
        options: Mapping[str, Any],
    ) -> None:
        options = dict(options)
        self._task, self._most = task, most
        self._needs = needs_of(task.inputs, options.pop("aliases", None))
        table_options = options.pop("table_options", None) or {}
        tables = Tables.taken_from(options)
        if options:
            raise TypeError(f"predict has no option {min(options)!r}")
        self._recordings = find_recordings(source, self._needs, table_options, tables.paths())
        if static is not None and len(self._recordings) > 1:
            raise ValueError("static describes one patient; for several records give demographics=")
        facts = join(self._recordings, tables, table_options).facts
        self._facts = [facts[each.name] for each in self._recordings]
        known = np.array([[getattr(each, name) for name in STATIC] for each in self._facts])
        given = static_row(static)
        self.static = np.where(np.isnan(given), known, given).astype(np.float32)

    def __iter__(self) -> Iterator[tuple[str, np.ndarray, Iterator[Windows]]]:
        failures = []
        for recording, facts, row in zip(self._recordings, self._facts, self.static, strict=True):
            try:
                record = recording.read(self._needs)
                windows = record_windows(record, self._task, self._most, facts.stay_start)
            except (ValueError, OSError) as error:
                failures.append(f"record {recording.name!r}: {error}")
            else:
                yield recording.name, row, windows
        if len(failures) == len(self._recordings):
            others = f" (nor can the other {len(failures) - 1:,})" * (len(failures) > 1)
            raise ValueError(f"cannot score {failures[0]}{others}")
        for failure in failures:
            warnings.warn(f"cannot score {failure}", stacklevel=4)
