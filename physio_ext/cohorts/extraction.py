"""One recording's windows, labels and cleaned signals."""

import hashlib
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from physio_ext.cohorts.cleaning import UnsuitableError, clean, find
from physio_ext.cohorts.facts import Facts
from physio_ext.cohorts.imputation import impute
from physio_ext.cohorts.inputs import Inputs, cut
from physio_ext.cohorts.pressure import Readings
from physio_ext.cohorts.recordings import Needs, Recording
from physio_ext.cohorts.tasks import Task
from physio_ext.io.channels import Aliases, NoChannelError

#: What is kept about a window. All but the label are known at its time.
WINDOW = np.dtype([(name, "<f8") for name in ("time", "label", "map", "map_slope", "cuff")])
UNREADABLE = "unreadable"
_DIGESTED, _DIGESTED_CHANGES = 2**19, 256
_CONTEXT = ("map", "sbp", "dbp", "nibp_map")


@dataclass
class Extract:
    """`signals` holds each channel's samples that lie in a window, once and in order."""

    windows: np.ndarray
    signals: dict[str, np.ndarray]
    dropped: dict[str, int]  #: the prediction times that each filter left out, in order
    duration: float
    events: list[float] = field(default_factory=list)
    device: str = ""
    units: dict[str, str] = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)  #: of each source's first readings


class Aside(NamedTuple):
    """Why a record has no extract: a reason that other records can share, and the detail."""

    reason: str
    detail: str


def needs_of(inputs: Inputs, aliases: Aliases | None = None) -> Needs:
    """What must be read for a model's inputs alone."""
    required = [channel.name for channel in inputs.channels if len(channel.sources) == 1]
    return Needs(required, [source.name for source in inputs.sources], aliases=aliases)


def task_needs(task: Task, aliases: Aliases | None, until: float | None = None) -> Needs:
    needs = needs_of(task.inputs, aliases)
    channels = [*(needs.channels or ()), *task.label_channels]
    stop = None if until is None else until + 1
    return Needs(channels, [*needs.optional, *_CONTEXT], 0, stop, aliases, task.needs_line)


def extract(
    recording: Recording, task: Task, facts: Facts, aliases: Aliases | None
) -> Extract | Aside:
    try:
        return _extract(recording, task, facts, aliases)
    except NoChannelError as error:
        return Aside(f"no {error.channel}", str(error))
    except UnsuitableError as error:
        return Aside(error.reason, str(error))
    except (ValueError, OSError) as error:
        return Aside(UNREADABLE, str(error))
    except Exception as error:  # Whatever one file does to a parser, the other thousands go on.
        return Aside(UNREADABLE, f"{recording.name}: {error!r}")


def _extract(recording: Recording, task: Task, facts: Facts, aliases: Aliases | None) -> Extract:
    inputs = task.inputs
    record = recording.read(task_needs(task, aliases, task.last_time(facts)))
    pressure = Readings.arterial(record, inputs.mask)
    labels = task.label(record, facts, pressure)

    dropped = {}
    kept = np.ones(len(labels.times), bool)

    def drop(filters: dict[str, np.ndarray]) -> None:
        for reason, applies in filters.items():
            dropped[reason] = int(np.count_nonzero(kept & applies))
            kept[applies] = False

    drop(labels.filters)
    signals = clean(record, inputs, labels.times[kept].max(initial=0))
    drop(inputs.faults(signals, {each.name: each.ends(labels.times) for each in inputs.channels}))
    drop({"the other window of its pair is left out": ~task.keep(kept)})
    times = labels.times[kept]

    windows = np.empty(len(times), WINDOW)
    windows["time"], windows["label"] = times, labels.values[kept]
    windows["map"], windows["map_slope"] = pressure.current(times), pressure.slope(times)
    windows["cuff"] = Readings.cuff(record).current(times)
    stored = {}
    for channel in inputs.channels if len(times) else ():
        ends, length = channel.ends(times), inputs.lengths[channel.name]
        first = int(ends[0]) - length
        values = cut(signals.pop(channel.name), first, int(ends[-1]))
        for end, seconds in task.stretches(times) if inputs.imputation else ():
            stop = int(channel.ends(end)) - first
            part = values[max(stop - round(seconds * channel.rate), 0) : stop]
            part[:] = impute(part, str(inputs.imputation))
        stored[channel.name] = _in_windows(values, ends - first, length)
    present = {s.name: found for s in inputs.sources if (found := find(record, s)) is not None}
    units = {name: signal.unit for name, signal in present.items()}
    digests = {name: _digest(signal.values) for name, signal in present.items()}
    events = labels.events.tolist()
    return Extract(windows, stored, dropped, record.duration, events, labels.device, units, digests)


def _digest(values: np.ndarray) -> str:
    """What tells a recording from others, whatever its name and the cohort's options."""
    start = values[:_DIGESTED]
    changes = start[(start == start) & (start != np.append(np.nan, start[:-1]))][:_DIGESTED_CHANGES]
    return (
        hashlib.sha256(changes.astype("<f4").tobytes()).hexdigest()[:16] if len(changes) > 2 else ""
    )


def _in_windows(values: np.ndarray, ends: np.ndarray, length: int) -> np.ndarray:
    """Without what lies between windows: two thirds of a wave, at 20 s a minute."""
    (breaks,) = np.nonzero(ends[1:] - ends[:-1] > length)
    if not len(breaks):
        return values
    starts, stops = [0, *(ends[breaks + 1] - length).tolist()], [*ends[breaks].tolist(), None]
    return np.concatenate([values[start:stop] for start, stop in zip(starts, stops, strict=True)])
