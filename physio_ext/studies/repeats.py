"""What the MVHA and attention studies share: several networks, each trained several times.

All runs have one split, so repeats differ only in their initial weights and batches.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.metrics import accuracy_score, f1_score

from physio_ext.cohorts import Cohort, Split
from physio_ext.evaluation import OUTPUTS as REPORT_OUTPUTS
from physio_ext.evaluation import Report, auprc, auroc, make_report
from physio_ext.evaluation.measures import MEASURES
from physio_ext.evaluation.page import Section
from physio_ext.evaluation.plots import png_bytes
from physio_ext.files import check_folder, csv_bytes, write_files
from physio_ext.runs.commands import PathLike, is_shown, make_splits, provenance, verify
from physio_ext.runs.comparison import baseline_scores, compare
from physio_ext.runs.jobs import Job
from physio_ext.runs.plans import adopt_plan, check_plan, plan_of
from physio_ext.training import ranks
from physio_ext.training.devices import choose_device
from physio_ext.training.predictor import Predictor

OUTPUTS = (*REPORT_OUTPUTS, "table.csv", "runs.csv", "figure.png")


@dataclass(frozen=True)
class Entry:
    """One row of a study's table."""

    label: str
    model: str
    settings: Mapping[str, Any] = field(default_factory=dict)

    @property
    def folder(self) -> str:
        return "-".join([self.model, *(f"{key}-{value}" for key, value in self.settings.items())])


@dataclass(frozen=True)
class Result:
    """A study's outputs. Under `torchrun`, only the first rank has the report."""

    title: str
    table: pd.DataFrame  #: one row a network: the mean and SD of each measure over its repeats
    runs: pd.DataFrame  #: one row a repeat
    readable: pd.DataFrame  #: `table` as text
    figure: Figure
    report: Report | None


class Study:
    """A split, and the folder in which finished runs are kept."""

    def __init__(
        self,
        title: str,
        cohort: Cohort | Split | PathLike,
        out: PathLike,
        shares: Mapping[str, float],
        *,
        repeats: int = 5,
        seed: int = 0,
        test: float | None = None,
        validation: float | None = None,
        device: str | None = None,
        overwrite: bool = False,
        progress: bool | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(repeats, int | np.integer) or repeats < 1:
            raise ValueError(f"repeats must be at least 1, got {repeats!r}")
        if not isinstance(cohort, Split):
            test = shares["test"] if test is None else test
            validation = shares["validation"] if validation is None else validation
        self.splits = make_splits(cohort, None, test, validation, seed)
        self.task = self.splits[0].test.task
        self.marks = {"protocol": self.task.protocol}  #: columns of every table
        self.marks |= {"data": "simulated"} if self.splits[0].test.simulated else {}
        self.out, self.repeats, self.seed = Path(out).expanduser(), repeats, seed
        self._device, self._overwrite, self._shown = device, overwrite, is_shown(progress)
        given = {name: value for name, value in options.items() if value is not None}
        # The papers have neither.
        self._options: dict[str, Any] = {"extras": False, "average": 0.0} | given
        check_folder(self.out, OUTPUTS)
        self._title, self._plan = title, plan_of(title, self.splits)
        check_plan(self.out, self._plan, overwrite)
        verify(self.splits)

    def check(self, entries: Iterable[Entry], repeats: int | None = None) -> None:
        """Raise now for whatever would stop a later run."""
        for entry in entries:
            for repeat in range(repeats or self.repeats):
                self._job(entry, repeat).check(self._overwrite, with_model=not repeat)

    def predictor(self, entry: Entry, repeat: int = 0) -> Predictor:
        """Trained now, or found in the folder."""
        adopt_plan(self.out, self._plan)
        return self._job(entry, repeat).run(
            self._device, self._shown, f"{entry.label}, repeat {repeat + 1}"
        )[0]

    def measure(self, entry: Entry, repeat: int) -> tuple[dict[str, Any], dict[str, Any]]:
        """A run's row of measures on the test patients, and the history of its training."""
        predictor, test = self.predictor(entry, repeat), self.splits[0].test
        scores = predictor.to(choose_device(self._device)).score_cohort(test)
        labels, history = test.windows["label"].to_numpy(), predictor.provenance["history"]
        row: dict[str, Any] = {"network": entry.label, "repeat": repeat + 1}
        if predictor.threshold is None:
            errors = np.abs(scores - labels)
            row |= {"mape": (errors / labels).mean(), "mae": errors.mean()}
        else:
            flagged = scores >= predictor.threshold
            row |= {
                "accuracy": accuracy_score(labels, flagged),
                "auroc": float(auroc(labels, scores)),
            }
            row |= {"f1": f1_score(labels, flagged), "auprc": auprc(labels, scores)}
        return row | {"validation_loss": min(history["validation_loss"])}, history

    def conclude(
        self,
        method: str,
        runs: pd.DataFrame,
        figure: Figure,
        reported: Sequence[Entry],
        columns: Mapping[str, Sequence[str]] | None = None,
    ) -> Result:
        """Write the table, the figure, and the usual report of the first repeat of `reported`."""
        groups = runs.drop(columns="repeat").groupby("network", sort=False)
        table = groups.agg(["mean", "std"])
        table.columns = [name if of == "mean" else f"{name}_sd" for name, of in table.columns]
        readable = pd.DataFrame({"Network": table.index})
        for name in filter(MEASURES.__contains__, runs):
            readable[MEASURES[name].title] = [
                mean_and_sd(values, MEASURES[name].style) for _, values in groups[name]
            ]
        readable = readable.assign(**columns or {})
        table = table.reset_index()
        models = {entry.label: [self.predictor(entry)] for entry in reported}
        if ranks.rank() != 0:
            return Result(self._title, table, runs, readable, figure, None)

        picture, device = png_bytes(figure), choose_device(self._device)
        method += (
            f" Figures are the mean ± SD of {self.repeats} training(s) on one split, so the SD is "
            "the luck of training, not of the patients. The rest of this page is of the first."
        )
        scored = compare(
            self.splits,
            models,
            baseline_scores(self.splits, self.seed, self._options.get("sensitivity")),
            device,
            sections=[Section(self._title, [method], readable, picture)],
            provenance=provenance(models, device),
        )
        scored.description += ". The verdict is of each network's first training."
        report = make_report(scored, seed=self.seed)
        tables = {"table.csv": table, "runs.csv": runs}
        files = {name: csv_bytes(each.assign(**self.marks)) for name, each in tables.items()}
        write_files(self.out, report.files() | files | {"figure.png": picture})
        return Result(self._title, table, runs, readable, figure, report)

    def new_figure(self, width: float, height: float) -> Figure:
        figure = Figure(figsize=(width, height), layout="constrained")
        simulated = "Simulated patients; " * self.splits[0].test.simulated
        figure.suptitle(f"{simulated}{self.task.protocol} protocol".capitalize(), fontsize=10)
        return figure

    def _job(self, entry: Entry, repeat: int) -> Job:
        settings = {**self._options.get("settings", {}), **entry.settings}
        options = self._options | {"settings": settings, "seed": self.seed + repeat}
        folder = self.out / "runs" / entry.folder / f"repeat-{repeat + 1}"
        return Job.of(entry.model, self.splits, folder, **options)


def mean_and_sd(values: pd.Series, style: str) -> str:
    text = format(values.mean(), style)
    return f"{text} ± {values.std():{style}}" if values.count() > 1 else text
