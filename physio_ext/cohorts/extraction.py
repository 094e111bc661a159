"""One recording's windows, labels and cleaned signals."""

from dataclasses import dataclass, field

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
_CONTEXT = ("map", "sbp", "dbp", "nibp_map")


@dataclass
class Extract:
    """`signals` holds for each channel the number of its first sample, and the samples."""

    windows: np.ndarray
    signals: dict[str, tuple[int, np.ndarray]]
    dropped: dict[str, int]  #: the prediction times that each filter left out, in order
    duration: float
    events: list[float] = field(default_factory=list)
    device: str = ""
    units: dict[str, str] = field(default_factory=dict)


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
) -> Extract | tuple[str, str]:
    """The extract, or why there is none: a reason that other records can share, and the detail."""
    try:
        return _extract(recording, task, facts, aliases)
    except NoChannelError as error:
        return f"no {error.channel}", str(error)
    except UnsuitableError as error:
        return error.reason, str(error)
    except (ValueError, OSError, MemoryError) as error:
        return "unreadable", str(error) or type(error).__name__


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
        first = int(channel.ends(times[0])) - inputs.lengths[channel.name]
        values = cut(signals[channel.name], first, int(channel.ends(times[-1])))
        for end, seconds in task.stretches(times) if inputs.imputation else ():
            stop = int(channel.ends(end)) - first
            part = values[max(stop - round(seconds * channel.rate), 0) : stop]
            part[:] = impute(part, str(inputs.imputation))
        stored[channel.name] = first, values
    units = {s.name: found.unit for s in inputs.sources if (found := find(record, s)) is not None}
    events = labels.events.tolist()
    return Extract(windows, stored, dropped, record.duration, events, labels.device, units)
