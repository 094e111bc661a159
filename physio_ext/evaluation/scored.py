"""What a report is made from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from physio_ext.evaluation.page import Section

TASKS = ("hypotension", "injection", "mortality", "stroke-volume")
PROTOCOLS = ("prospective", "paper")
_OPTIONAL = {"age": np.nan, "male": np.nan, "height": np.nan, "weight": np.nan, "device": ""}


@dataclass
class Scores:
    """One model's or baseline's output for each window."""

    values: np.ndarray  #: [N], calibrated probabilities, or estimates in a regression
    thresholds: np.ndarray | None = None  #: [N] or one number; a value this high raises an alarm

    def __post_init__(self) -> None:
        self.values = np.asarray(self.values, float)
        if self.thresholds is not None:
            self.thresholds = np.asarray(self.thresholds, float)


@dataclass(kw_only=True)
class Scored:
    """Scores of test windows, and what is known of their patients. Times are in seconds."""

    task: str
    protocol: str
    #: Test windows only: record, patient, time, label; fold and map (current MAP) if known.
    windows: pd.DataFrame
    #: By label. The first is the main one.
    models: Mapping[str, Scores]
    baselines: Mapping[str, Scores]
    #: Every record of the cohort, by name: patient, duration and split ("training", "validation" or
    #: "test"; the first fold's); age, male, height, weight and device if known.
    records: pd.DataFrame
    #: Every onset in the test records: record, time.
    events: pd.DataFrame | None = None
    description: str = ""
    simulated: bool = False
    stride: float | None = None
    #: An alarm at t catches an onset in (t + lead, t + lead + horizon].
    horizon: float | None = None
    lead: float | None = None
    silence: float = 900.0
    #: filter, unit, removed, left.
    attrition: pd.DataFrame | None = None
    #: Heading, caption and figure.
    figures: Sequence[tuple[str, str, Figure]] = ()
    #: A study's own results, which follow the table of models and baselines.
    sections: Sequence[Section] = ()
    notes: Sequence[str] = ()
    provenance: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, allowed in ("task", TASKS), ("protocol", PROTOCOLS):
            if getattr(self, name) not in allowed:
                raise ValueError(f"{name} must be one of {allowed}, got {getattr(self, name)!r}")
        self.windows = _with_columns(
            "windows", self.windows, ("record", "patient", "time", "label"), fold=1, map=np.nan
        ).reset_index(drop=True)
        self.records = _with_columns(
            "records", self.records, ("patient", "duration", "split"), **_OPTIONAL
        )
        if self.windows.empty:
            raise ValueError("there are no test windows to report on")
        if not (
            np.isfinite(self.labels) if self.is_regression else np.isin(self.labels, (0, 1))
        ).all():
            raise ValueError(f"labels must be {'finite' if self.is_regression else '0 or 1'}")
        if self.events is not None:
            self.events = _with_columns("events", self.events, ("record", "time"))
        if unknown := set(self._named_records()) - set(self.records.index):
            raise ValueError(f"records has no row for {min(map(str, unknown))!r}")
        if not self.models or not self.baselines:
            raise ValueError("a report needs at least one model and one baseline")
        if shared := set(self.models) & set(self.baselines):
            raise ValueError(f"{min(shared)!r} names both a model and a baseline")
        for label, scores in self.scorers.items():
            self._check(label, scores)

    @property
    def is_regression(self) -> bool:
        return self.task == "stroke-volume"

    @property
    def labels(self) -> np.ndarray:
        return self.windows["label"].to_numpy(float)

    @property
    def scorers(self) -> dict[str, Scores]:
        """The models, then the baselines."""
        return {**self.models, **self.baselines}

    @property
    def main(self) -> str:
        return next(iter(self.models))

    @property
    def test_records(self) -> pd.DataFrame:
        """Those without a scored window included. Over several folds, every record is tested."""
        records = self.records
        if self.windows["fold"].nunique() > 1:
            return records
        return records[(records["split"] == "test") | records.index.isin(self._named_records())]

    def _named_records(self) -> list[Any]:
        tables = [table for table in (self.windows, self.events) if table is not None]
        return [name for table in tables for name in table["record"].unique()]

    def _check(self, label: str, scores: Scores) -> None:
        values, thresholds, n = scores.values, scores.thresholds, len(self.windows)
        if values.shape != (n,) or not np.isfinite(values).all():
            raise ValueError(f"{label} must have one finite score for each of the {n} windows")
        if not self.is_regression and not 0 <= values.min() <= values.max() <= 1:
            raise ValueError(f"the scores of {label} must be probabilities, from 0 to 1")
        if thresholds is not None and (
            thresholds.shape not in ((), (n,)) or np.isnan(thresholds).any()
        ):
            raise ValueError(f"{label} must have one threshold, or one for each of the {n} windows")


def _with_columns(
    name: str, table: pd.DataFrame, required: Sequence[str], **defaults: Any
) -> pd.DataFrame:
    if missing := [column for column in required if column not in table]:
        raise ValueError(f"{name} lacks the columns {missing}")
    return table.assign(**{key: value for key, value in defaults.items() if key not in table})
