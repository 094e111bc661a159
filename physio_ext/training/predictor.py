"""A trained run, for scoring cohorts, raw records and live beds."""

import math
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
import torch
from scipy.special import expit, logit
from torch import nn

from physio_ext.cohorts import STATIC, Cohort
from physio_ext.cohorts.durations import Duration, seconds
from physio_ext.cohorts.live import Windows
from physio_ext.cohorts.recordings import Sources
from physio_ext.cohorts.tasks import Task
from physio_ext.io import Record
from physio_ext.training import saved_runs
from physio_ext.training.calibration import Calibrator
from physio_ext.training.devices import choose_device
from physio_ext.training.networks import Network
from physio_ext.training.seen import Seen, joined, remember, seen_patients
from physio_ext.training.sources import SourceWindows, Static, record_windows, static_row
from physio_ext.training.stream import Stream

RECALIBRATED = "recalibrated on"
_SAMPLES_A_BATCH = 2**16
_COLUMNS = pd.Index(["time", "score"])
Key = TypeVar("Key")


@dataclass(frozen=True, eq=False, repr=False)
class Predictor:
    """Networks with all that comes before and after them. No score depends on a later sample.

    A score is a calibrated probability, or a value in the label's unit.

    Attributes:
        task: What is predicted, and from which inputs.
        networks: One, or one for each fold; their outputs are then averaged.
        provenance: The options, versions and course of its training.
    """

    task: Task
    networks: Sequence[Network]
    calibrator: Calibrator
    seen: Seen
    provenance: Mapping[str, Any]

    @classmethod
    def load(cls, run: str | os.PathLike[str], *, module: nn.Module | None = None) -> Self:
        """Open a saved run. One of your own network needs a `module` like it, for the weights."""
        return cls(**saved_runs.read(run, module))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write it in one step, replacing only an earlier predictor."""
        saved_runs.write(folder, **vars(self))

    @classmethod
    def combined(cls, folds: Sequence[Self], provenance: Mapping[str, Any]) -> Self:
        """The mean of some predictors' calibrated logits or values, and of their thresholds'."""
        networks = [
            network.rescaled(fold.calibrator.slope, fold.calibrator.intercept)
            for fold in folds
            for network in fold.networks
        ]
        cuts = [fold.threshold for fold in folds if fold.threshold is not None]
        calibrator = Calibrator(threshold=float(expit(logit(cuts).mean())) if cuts else None)
        seen = joined(*(fold.seen for fold in folds))
        return cls(folds[0].task, networks, calibrator, seen, provenance)

    @property
    def name(self) -> str:
        return self.networks[0].name

    @property
    def threshold(self) -> float | None:
        """A score this high raises an alarm. A regression has none."""
        return self.calibrator.threshold

    def predict(
        self,
        source: Sources,
        *,
        static: Static | None = None,
        stride: Duration | None = None,
        **options: Any,
    ) -> pd.DataFrame:
        """The `time` (s) and `score` of every step of the grid that has enough signal.

        Args:
            source: A `Record`; or anything that `px.cohorts.build` takes, which adds a `record`
                column. A record among several that cannot be scored is named in a warning.
            static: The patient's age, male, height and weight, as far as they are known.
            stride: Between prediction times. By default it is the cohort's.
            options: As for `px.cohorts.build`: `demographics`, `clinical`, `aliases`, ...
        """
        task = self._task_at(stride)
        if isinstance(source, Record) and not options:
            row = static_row(static)
            self._warn_of_unknown(row[None])
            windows = record_windows(source, task, self._batch_size)
            return _table(*self._score([(None, row, windows)])[1:])
        records = SourceWindows(source, task, self._batch_size, static, options)
        self._warn_of_unknown(records.static)
        keys, times, scores = self._score(records)
        return _table(times, scores, None if isinstance(source, Record) else keys)

    def stream(
        self,
        rates: Mapping[str, float | None] | None = None,
        *,
        static: Static | None = None,
        stride: Duration | None = None,
    ) -> Stream:
        """A bed that takes samples as they arrive, and scores them as `predict` would.

        `rates` gives each channel's rate in Hz, or None if its readings come with times. By default
        they are the first samples' own, or else the model's.
        """
        row = static_row(static)
        self._warn_of_unknown(row[None])
        return Stream(self, self._task_at(stride), rates, row)

    def score_stream(self, stream: Stream) -> pd.DataFrame:
        """The `time` and `score` of what is ready in one stream."""
        return _table(*self._score([(None, stream.static, stream.due(self._batch_size))])[1:])

    def score_streams(self, streams: Mapping[Any, Stream]) -> pd.DataFrame:
        """The `record`, `time` and `score` of what is ready in many, which share their batches."""
        if any(stream.predictor is not self for stream in streams.values()):
            raise ValueError("streams must all come from this predictor's stream()")
        size = self._batch_size
        keys, times, scores = self._score((k, s.static, s.due(size)) for k, s in streams.items())
        return _table(times, scores, keys)

    def score_cohort(self, cohort: Cohort) -> np.ndarray:
        """The score of each of a cohort's windows."""
        return self.calibrator(self.outputs(cohort))

    def outputs(self, cohort: Cohort) -> np.ndarray:
        """The logit or value of each of a cohort's windows, before calibration."""
        self.check_cohort(cohort)
        size = self._batch_size
        batches = (cohort.batch(slice(i, i + size))[0] for i in range(0, len(cohort), size))
        return np.concatenate([self._run(*batch) for batch in batches])

    def recalibrate(self, cohort: Cohort, *, sensitivity: float | None = None) -> Self:
        """A copy with the calibrator and threshold fitted on another site's cohort.

        Those patients then count as seen, so `px.evaluate` leaves them out. Without a
        `sensitivity`, the threshold is chosen as the run's was.
        """
        cohort.verify()
        options = dict(self.provenance.get("options", {}))
        if sensitivity is not None:
            options["sensitivity"] = float(sensitivity)
        outputs, labels = self.outputs(cohort), cohort.windows["label"].to_numpy()
        if self.task.is_regression:
            calibrator = Calibrator.of_values(outputs, labels)
        else:
            calibrator = Calibrator.of_logits(outputs, labels, options.get("sensitivity"))
        return replace(
            self,
            task=replace(cohort.task, inputs=self.task.inputs),
            calibrator=calibrator,
            seen=joined(self.seen, remember(self.task.inputs, cohort)),
            provenance={**self.provenance, "options": options, RECALIBRATED: repr(cohort)},
        )

    def seen_in(self, cohort: Cohort, *, by_id: bool = True) -> set[str]:
        """The cohort's patients on whom anything of this predictor was fitted."""
        return seen_patients(self.seen, self.task.inputs, cohort, by_id=by_id)

    def check_cohort(self, cohort: Cohort) -> None:
        """Raise unless a cohort is of this task, with the same channels, units and window."""
        saved_runs.check_same_inputs(self.task, cohort.task)

    def to(self, device: str | torch.device) -> Self:
        """Score on a device from now on."""
        for network in self.networks:
            network.to(choose_device(device))
        return self

    def __repr__(self) -> str:
        folds = f" × {len(self.networks)}" if len(self.networks) > 1 else ""
        return f"Predictor({self.name}{folds}: {self.task})"

    @property
    def _batch_size(self) -> int:
        return max(_SAMPLES_A_BATCH // sum(self.task.inputs.lengths.values()), 8)

    def _task_at(self, stride: Duration | None) -> Task:
        if stride is None:
            return self.task
        if self.task.stride is None:
            raise ValueError(f"{self.task.name} is predicted once a record, so it has no stride")
        return replace(self.task, stride=seconds(stride, "stride"))

    def _warn_of_unknown(self, static: np.ndarray) -> None:
        used = {name for network in self.networks for name in network.scaler.static_used}
        unknown = [n for n, x in zip(STATIC, static.T, strict=True) if np.isnan(x).all()]
        if names := [name for name in unknown if name in used]:
            warnings.warn(
                f"the model uses {', '.join(names)}, for which the training means now stand in; "
                "give static= or demographics=",
                stacklevel=3,
            )

    def _score(
        self, records: Iterable[tuple[Key, np.ndarray, Iterator[Windows]]]
    ) -> tuple[list[Key], np.ndarray, np.ndarray]:
        """Each window's key, time and score. Small records are joined into whole batches."""
        keys: list[Key] = []
        times, outputs = [np.empty(0)], [np.empty(0, np.float32)]
        waiting: list[tuple[dict[str, np.ndarray], np.ndarray]] = []
        size, n_scored = self._batch_size, 0

        def run() -> None:
            signals = {n: np.concatenate([part[n] for part, _ in waiting]) for n in waiting[0][0]}
            outputs.append(self._run(signals, np.concatenate([rows for _, rows in waiting])))
            waiting.clear()

        for key, static, windows in records:
            for at, signals in windows:
                keys += [key] * len(at)
                times.append(at)
                waiting.append((signals, static[None].repeat(len(at), 0)))
                if len(keys) - n_scored >= size:
                    run()
                    n_scored = len(keys)
        if waiting:
            run()
        return keys, np.concatenate(times), self.calibrator(np.concatenate(outputs))

    @torch.inference_mode()
    def _run(self, signals: Mapping[str, np.ndarray], static: np.ndarray) -> np.ndarray:
        device = self.networks[0].scaler.means.device
        tensors = {name: torch.from_numpy(x).to(device) for name, x in signals.items()}
        each = [network(tensors, torch.from_numpy(static).to(device)) for network in self.networks]
        outputs = (sum(each[1:], each[0]) / len(each)).cpu().numpy()
        if not math.isfinite(outputs.sum()):
            raise FloatingPointError(
                f"{self.name} gave a score that is not finite; check the channels' units"
            )
        return outputs


def _table(times: np.ndarray, scores: np.ndarray, keys: list[Any] | None = None) -> pd.DataFrame:
    table = pd.DataFrame(np.column_stack([times, scores]), columns=_COLUMNS, copy=False)
    if keys is not None:
        table.insert(0, "record", keys)
    return table
