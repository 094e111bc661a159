"""A stored cohort: windows with labels, as a data set."""

import copy
import os
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from physio_ext.cohorts import store
from physio_ext.cohorts.durations import counted
from physio_ext.cohorts.inputs import STATIC, Inputs
from physio_ext.cohorts.splits import patient_folds, patient_holdout
from physio_ext.cohorts.tasks import task_from_json

#: `((signals, static), labels)`: float32 arrays, with NaN for gaps and unknowns.
Batch = tuple[tuple[dict[str, np.ndarray], np.ndarray], np.ndarray]
_RECORD_NUMBERS = (*STATIC, "acuity", "duration")


class Cohort:
    """The cohort in a folder, or some of its patients.

    It is a map-style data set: `cohort[i]` is `((signals, static), label)`, and a torch
    `DataLoader` takes it as it is, with or without workers. Signals are memory-mapped, in physical
    units, and end at the prediction time. `static` holds age, male, height and weight.

    Attributes:
        task: What is predicted, from what, and under which protocol.
        simulated: Whether the patients are not real.
        notes: What a reader of any result must know about the cohort.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).expanduser().absolute()
        self._manifest = manifest = store.read_manifest(self.folder)
        self._data = store.Data(self.folder / Path(manifest["data"]).name)
        self._entries: list[store.Entry] = manifest["records"]
        self.task = task_from_json(manifest["task"])
        self.simulated: bool = manifest["simulated"]
        self.notes: list[str] = manifest["notes"]
        self.acuity_name: str = manifest["acuity_name"]
        for array, dtype in store.ARRAYS.items():
            path, end = self._data.path(array), max(sum(e[array][:2]) for e in self._entries)
            if not path.is_file() or path.stat().st_size < end * dtype.itemsize:
                raise ValueError(f"{path} is missing or cut short; build the cohort again")

    @property
    def inputs(self) -> Inputs:
        return self.task.inputs

    @property
    def attrition(self) -> pd.DataFrame:
        """What each `filter` `removed` and `left` of the whole cohort, in records or windows."""
        columns = ["filter", "unit", "removed", "left"]
        return pd.DataFrame(self._manifest["attrition"], columns=columns)

    @property
    def excluded(self) -> pd.DataFrame:
        """Each `record` that was set aside, with its `reason` and the `detail`."""
        return pd.DataFrame(self._manifest["excluded"], columns=["record", "reason", "detail"])

    @cached_property
    def records(self) -> pd.DataFrame:
        """By record: patient, device, demographics, acuity, duration (s) and its `windows`."""
        table = pd.DataFrame(self._entries, columns=["name", "patient", "device", *_RECORD_NUMBERS])
        table = table.astype(dict.fromkeys(_RECORD_NUMBERS, float)).assign(windows=self._counts)
        return table.set_index("name").rename_axis("record")

    @cached_property
    def windows(self) -> pd.DataFrame:
        """One row a window: record, patient, time (s), label, map, map_slope and cuff."""
        ids = self.records.reset_index()[["record", "patient"]].iloc[self._owners]
        return ids.reset_index(drop=True).join(pd.DataFrame(self._index))

    @property
    def events(self) -> pd.DataFrame:
        """The `record` and `time` of every onset or injection, whether or not a window warns."""
        rows = [(entry["name"], time) for entry in self._entries for time in entry["events"]]
        return pd.DataFrame(rows, columns=["record", "time"]).astype({"time": float})

    @property
    def fingerprint(self) -> list[Any]:
        """What differs between any two cohorts of different windows, labels or patients."""
        kept = ("name", "patient", *STATIC, "acuity")
        return [
            [*map(entry.get, kept), *(entry[array][2] for array in store.ARRAYS)]
            for entry in self._entries
        ]

    def digests(self, sources: Iterable[str]) -> list[str]:
        """For each record, what these sources' first readings tell it by; empty if too little."""
        names = sorted(sources)
        return [
            "".join(entry["digests"].get(name, "") for name in names) for entry in self._entries
        ]

    def __len__(self) -> int:
        return int(self._counts.sum())

    def batch(self, rows: ArrayLike | slice) -> Batch:
        """Some windows at once, by their numbers or a mask: much quicker than one by one."""
        at: Any = rows
        if not isinstance(rows, slice):
            at = np.atleast_1d(rows) if np.size(rows) else slice(0)
        signals = {name: views[starts[at]] for name, (views, starts) in self._views.items()}
        labels = self._index["label"][at].astype(np.float32)
        return (signals, self._static[self._owners[at]]), labels

    def __getitems__(self, rows: Sequence[int]) -> list[Batch]:
        (signals, static), labels = self.batch(rows)
        return [
            (({name: values[i] for name, values in signals.items()}, static[i]), label)
            for i, label in enumerate(labels)
        ]

    def __getitem__(self, row: int) -> Batch:
        return self.__getitems__([row])[0]

    def select(self, patients: Iterable[str]) -> Self:
        """The cohort of some patients, each with all of their records."""
        wanted = {str(each) for each in ([patients] if isinstance(patients, str) else patients)}
        if unknown := wanted - {entry["patient"] for entry in self._entries}:
            raise ValueError(f"the cohort has no patient {min(unknown)!r}")
        if not wanted:
            raise ValueError("patients is empty")
        part = copy.copy(self)
        part._entries = [entry for entry in self._entries if entry["patient"] in wanted]
        return part

    def split(self, test: float = 0.2, validation: float = 0.2, seed: int = 0) -> "Split":
        """Hold out a share of the patients for testing, and a share of the rest for validation."""
        rest, held = self._holdout(test, "test", seed)
        return Split(*rest._holdout(validation, "validation", seed), held)

    def folds(self, n_folds: int = 5, validation: float = 0.2, seed: int = 0) -> list["Split"]:
        """Splits in which every patient is tested once."""
        parts = (map(self._of, fold) for fold in patient_folds(*self._strata(), n_folds, seed))
        return [Split(*rest._holdout(validation, "validation", seed), held) for rest, held in parts]

    def verify(self) -> None:
        """Read every record, and raise if one differs from what was written."""
        for entry in self._entries:
            if not self._data.is_intact(entry):
                raise self._damaged(entry)

    def __repr__(self) -> str:
        totals = np.array([entry["label_sum"] for entry in self._entries]).sum() / len(self)
        labels = f"mean {totals:.1f}" if self.task.is_regression else f"{totals:.1%} positive"
        patients = len({entry["patient"] for entry in self._entries})
        return (
            f"{self.task}: {counted(len(self), 'windows')}, {labels}, in "
            f"{counted(len(self._entries), 'records')} of "
            f"{counted(patients, 'simulated patients' if self.simulated else 'patients')}"
        )

    def __getstate__(self) -> dict[str, Any]:
        """Without what is cached, so that a worker or a part maps the files itself."""
        kind = type(self)
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(kind, name, None), cached_property)
        }

    def _damaged(self, entry: store.Entry) -> ValueError:
        return ValueError(
            f"record {entry['name']!r} in {self.folder} is damaged; build the cohort again"
        )

    def _holdout(self, share: float, name: str, seed: int) -> tuple[Self, Self]:
        if not 0 < share < 1:
            raise ValueError(f"{name} must be a share of the patients, got {share!r}")
        kept, held = patient_holdout(*self._strata(), share, seed)
        return self._of(kept), self._of(held)

    def _strata(self) -> tuple[np.ndarray | None, np.ndarray]:
        """For each record, its share of positive windows (None for a regression) and patient."""
        shares = np.array([entry["label_sum"] for entry in self._entries]) / self._counts
        return None if self.task.is_regression else shares, self.records["patient"].to_numpy(str)

    def _of(self, records: np.ndarray) -> Self:
        return self.select(self._entries[record]["patient"] for record in records)

    @cached_property
    def _counts(self) -> np.ndarray:
        return np.array([entry["windows"][1] for entry in self._entries])

    @cached_property
    def _owners(self) -> np.ndarray:
        return np.repeat(np.arange(len(self._entries), dtype=np.int32), self._counts)

    @cached_property
    def _static(self) -> np.ndarray:
        return self.records[list(STATIC)].to_numpy(np.float32)

    @cached_property
    def _index(self) -> np.ndarray:
        rows = self._mapped("windows")
        spans = (entry["windows"] for entry in self._entries)
        parts = [rows[start : start + count] for start, count, _ in spans]
        for entry, part in zip(self._entries, parts, strict=True):
            if zlib.crc32(part.tobytes()) != entry["windows"][2]:
                raise self._damaged(entry)
        return np.concatenate(parts)

    @cached_property
    def _views(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """By channel: every run of a window's length, and which of them each window is."""
        samples, views = self._mapped("signals"), {}
        firsts = self._counts.cumsum() - self._counts
        for channel in self.inputs.channels:
            name, length = channel.name, self.inputs.lengths[channel.name]
            # A window starts as far after the one before as it ends, or else where that ended.
            starts = np.diff(channel.ends(self._index["time"]), prepend=0).clip(0, length).cumsum()
            bases = np.array([e["signals"][0] + e["channels"][name] for e in self._entries])
            starts += (bases - starts[firsts])[self._owners]
            views[name] = sliding_window_view(samples, length), starts
        return views

    def _mapped(self, array: str) -> np.ndarray:
        count = max(sum(entry[array][:2]) for entry in self._entries)
        return np.asarray(np.memmap(self._data.path(array), store.ARRAYS[array], "r", shape=count))


@dataclass(frozen=True)
class Split:
    """Three parts of a cohort. It cannot be made of parts that share a patient."""

    train: Cohort
    validation: Cohort
    test: Cohort

    def __post_init__(self) -> None:
        for (one, first), (other, second) in combinations(vars(self).items(), 2):
            if shared := set(first.records["patient"]) & set(second.records["patient"]):
                raise ValueError(
                    f"{one} and {other} share {len(shared)} patient(s), such as {min(shared)!r}; "
                    "split by patient"
                )

    def __iter__(self) -> Any:
        return iter((self.train, self.validation, self.test))
