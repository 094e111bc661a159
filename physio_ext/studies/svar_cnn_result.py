"""The SVAR-CNN study's tables, figure and files."""

import json
import os
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from physio_ext.cohorts import SeriesCohort
from physio_ext.evaluation import auroc, auroc_interval, plot_marginals
from physio_ext.evaluation.page import Section, render_page
from physio_ext.evaluation.plots import png_bytes
from physio_ext.evaluation.verdict import SIMULATED
from physio_ext.files import csv_bytes, write_files
from physio_ext.studies.svar_cnn_folds import Fold
from physio_ext.studies.svar_cnn_options import Options

OUTPUTS = (
    "report.html",
    "metrics.json",
    "figure1.png",
    "table1.csv",
    "table2.csv",
    "predictions.csv",
    "excluded.csv",
)
_LABELS = {
    "raw_cnn": "Raw samples + CNN",
    "transitions_cnn": "SVAR transition matrix + CNN",
    "proportions_lr": "SVAR mode proportions + LR",
    "svar_cnn": "SVAR dynamics + CNN",
}


@dataclass(frozen=True, repr=False)
class Result:
    """The outcome of the study. Table 2 and Figure 1 come from the first fold."""

    cohort: SeriesCohort
    options: Options
    folds: list[Fold]

    def __repr__(self) -> str:
        return "\n".join([self.title, self.readable_table1().to_string(index=False)])

    @property
    def title(self) -> str:
        """The heading of every output."""
        title = "SVAR-CNN study" + (" on simulated patients" if self.cohort.simulated else "")
        return title + (" (paper protocol)" if self.cohort.protocol == "paper" else "")

    @property
    def models(self) -> dict[str, str]:
        """The label of each row of Table 1, in the paper's order."""
        has_acuity = "acuity" in self.folds[0].risks
        return ({"acuity": self.cohort.acuity_name} if has_acuity else {}) | _LABELS

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """One row a series, with each model's risk from the fold that tested it."""
        cohort = self.cohort
        known = {"record": cohort.names, "patient": cohort.patients, "outcome": cohort.outcomes}
        tested = pd.concat(
            pd.DataFrame({"fold": number, **fold.risks}, index=fold.test)
            for number, fold in enumerate(self.folds)
        )
        return pd.DataFrame(known).join(tested[["fold", *self.models]])

    @cached_property
    def fold_aurocs(self) -> pd.DataFrame:
        """The test AUROC, with one row a fold and one column a model."""
        models = list(self.models)
        folds = (rows for _, rows in self.predictions.groupby("fold"))
        return pd.DataFrame([auroc(rows.outcome, rows[models]) for rows in folds], columns=models)

    @cached_property
    def table1(self) -> pd.DataFrame:
        """AUROC by model: quartiles over folds, and pooled with a 95% bootstrap interval."""
        outcomes, risks = self.cohort.outcomes, self.predictions[list(self.models)].to_numpy()
        q1, median, q3 = np.quantile(self.fold_aurocs, [0.25, 0.5, 0.75], axis=0)
        low, high = auroc_interval(outcomes, risks, self.cohort.patients, seed=self.options.seed)
        columns = {"label": list(self.models.values()), "median": median, "q1": q1, "q3": q3}
        columns |= {"pooled": auroc(outcomes, risks), "ci_low": low, "ci_high": high}
        return pd.DataFrame(columns, index=pd.Index(list(self.models), name="model"))

    @property
    def table2(self) -> pd.DataFrame:
        """The modes by rising odds ratio per 10% of occupancy, on training patients."""
        return self.folds[0].modes

    def figure1(self) -> Figure:
        """The mode marginals of the first test patients with and without the outcome."""
        groups: dict[str, dict[str, np.ndarray]] = {"Outcome 0": {}, "Outcome 1": {}}
        for row, marginals in self.folds[0].examples.items():
            groups[f"Outcome {self.cohort.outcomes[row]}"][self.cohort.names[row]] = marginals
        labels = [f"{row.mode} ({row.odds_ratio:.3g})" for row in self.table2.itertuples()]
        return plot_marginals(groups, labels, f"{self.title}: mode marginals", self.cohort.step)

    @property
    def metrics(self) -> dict[str, Any]:
        """The content of metrics.json."""
        cohort = self.cohort
        table = self.table1.assign(folds=self.fold_aurocs.T.to_numpy().tolist())
        return {
            "study": "svar-cnn",
            "simulated": cohort.simulated,
            "source": cohort.source,
            "protocol": cohort.protocol,
            "n_series": len(cohort),
            "n_patients": len(set(cohort.patients)),
            "n_events": int(cohort.outcomes.sum()),
            "n_acuity_unknown": None
            if cohort.acuity is None
            else int(np.isnan(cohort.acuity).sum()),
            "attrition": cohort.attrition,
            "auroc": table.to_dict("index"),
            "folds": [_fold_facts(fold) for fold in self.folds],
            "options": asdict(self.options),
        }

    def notes(self) -> list[str]:
        """Sentences that a reader of Table 1 needs: who is in it, and what fell short."""
        cohort, facts = self.cohort, self.metrics
        notes = [
            f"{len(cohort)} series of {facts['n_patients']} patients, {facts['n_events']} with the "
            f"outcome, in {len(self.folds)} folds by patient."
        ]
        notes += [f"Left out {n}: {reason}." for reason, n in cohort.attrition.items()]
        if unknown := facts["n_acuity_unknown"]:
            action = "they get the training median" if "acuity" in self.models else "it has no row"
            notes.append(f"{cohort.acuity_name} is unknown for {unknown} series, so {action}.")
        if self.options.em_tol and (n := sum(not fold.svar.converged_ for fold in self.folds)):
            notes.append(f"EM had not converged in {n} of the folds; allow more iterations.")
        selections = [chosen for fold in self.folds for chosen in fold.selections.values()]
        if self.options.patience and (n := sum(not chosen.converged for chosen in selections)):
            notes.append(f"{n} of the {len(selections)} chosen CNNs reached the epoch limit.")
        return notes

    def readable_table1(self) -> pd.DataFrame:
        """Table 1 as rounded text."""
        table = self.table1
        return pd.DataFrame(
            {
                "Model": table["label"],
                "Median AUROC (IQR)": _text(table, "{median:.2f} ({q1:.2f}, {q3:.2f})"),
                "Pooled AUROC (95% CI)": _text(table, "{pooled:.2f} ({ci_low:.2f}, {ci_high:.2f})"),
            }
        )

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write ``OUTPUTS``. A file of such a name is replaced only if it is an earlier output."""
        png = png_bytes(self.figure1())
        tables = {
            "table1.csv": self.table1.reset_index(),
            "table2.csv": self.table2,
            "predictions.csv": self.predictions,
            "excluded.csv": pd.DataFrame(
                self.cohort.excluded.items(), columns=["record", "reason"]
            ),
        }
        label = {"data": "simulated"} if self.cohort.simulated else {}
        label |= {"protocol": self.cohort.protocol} if self.cohort.protocol else {}
        files = {name: csv_bytes(table.assign(**label)) for name, table in tables.items()}
        files["figure1.png"] = png
        files["metrics.json"] = json.dumps(self.metrics, indent=2, allow_nan=False).encode()
        files["report.html"] = self._report(png).encode()
        write_files(folder, files)

    def _report(self, png: bytes) -> str:
        modes = pd.DataFrame(
            {
                "Mode": self.table2["mode"],
                "Occupancy": _text(self.table2, "{occupancy:.1%}"),
                "Odds ratio (95% CI)": _text(
                    self.table2, "{odds_ratio:.3g} ({ci_low:.3g}, {ci_high:.3g})"
                ),
                "p-value": _text(self.table2, "{p_value:.2g}"),
                "Note": self.table2["note"],
            }
        )
        source = [f"Input: {self.cohort.source}."] if self.cohort.source else []
        options = ", ".join(f"{name} = {value}" for name, value in asdict(self.options).items())
        sections = [
            Section("Patients", [*source, *self.notes()]),
            Section("Table 1. Discrimination on test patients", [_TABLE1], self.readable_table1()),
            Section("Figure 1. Mode marginals", [_FIGURE1], png=png),
            Section("Table 2. Modes and their association with the outcome", [_TABLE2], modes),
            Section("Options", [options]),
        ]
        return render_page(self.title, sections, SIMULATED if self.cohort.simulated else "")


def _fold_facts(fold: Fold) -> dict[str, Any]:
    cnns = {
        name: {
            "member": chosen.member,
            "validation_auroc": float(chosen.validation_auroc[chosen.member]),
            "best_epoch": int(chosen.history.best_epoch.flat[chosen.member]),
            "epochs": chosen.history.n_epochs,
        }
        for name, chosen in fold.selections.items()
    }
    em = {"iterations": int(fold.svar.n_iter_), "converged": bool(fold.svar.converged_)}
    return {"n_train": len(fold.train), "n_test": len(fold.test), "em": em, **cnns}


def _text(table: pd.DataFrame, template: str) -> list[str]:
    return [template.format_map(row) for row in table.to_dict("records")]


_TABLE1 = (
    "An AUROC of 0.5 is chance and 1 is perfect. The median and interquartile range (IQR) are over "
    "the folds. The pooled AUROC ranks all test predictions together; its interval comes from "
    "resampling patients, without refitting. SVAR is the switching vector autoregression, CNN a "
    "convolutional network and LR logistic regression."
)
_FIGURE1 = (
    "The first test patients of the first fold, without the outcome (left) and with it (right). "
    "Rows are the modes of Table 2, with the lowest odds ratio at the top."
)
_TABLE2 = (
    "Odds ratios are per 10% more time in the mode, from one logistic regression a mode on the "
    "first fold's training patients. The p-values are not adjusted for testing several modes."
)
