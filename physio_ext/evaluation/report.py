"""The report: a verdict, one page, its numbers and the predictions behind them."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from physio_ext.evaluation.page import Cell, render_page
from physio_ext.evaluation.scored import Scored
from physio_ext.evaluation.sections import sections
from physio_ext.evaluation.summary import summarise
from physio_ext.evaluation.tables import STYLES
from physio_ext.evaluation.verdict import findings, warnings
from physio_ext.files import csv_bytes

OUTPUTS = ("report.html", "metrics.json", "predictions.csv")
_TITLES = {
    "hypotension": "Predicting hypotension",
    "injection": "Predicting drug injections",
    "mortality": "Predicting mortality",
    "stroke-volume": "Estimating the stroke volume index",
}


@dataclass(frozen=True)
class Report:
    """What ``make_report`` returns."""

    scored: Scored = field(repr=False)
    metrics: dict[str, Any] = field(repr=False)  #: the content of metrics.json
    verdict: list[str]  #: the first lines, in plain words

    @cached_property
    def html(self) -> str:
        """The page, which needs no other file."""
        scored, metrics = self.scored, self.metrics
        return render_page(
            _TITLES[scored.task] + (" in simulated patients" if scored.simulated else ""),
            list(sections(scored, metrics)),
            " ".join(warnings(metrics)),
            subtitle=scored.description,
            findings=[
                Cell(line.claim, line.detail, STYLES.get(line.outcome, ""))
                for line in findings(metrics)
            ],
        )

    @property
    def predictions(self) -> pd.DataFrame:
        """One row a test window, with a column ``score: <label>`` for each model and baseline."""
        scored = self.scored
        scores = {f"score: {label}": scores.values for label, scores in scored.scorers.items()}
        marks = {"protocol": scored.protocol} | ({"data": "simulated"} if scored.simulated else {})
        return scored.windows[["record", "patient", "time", "fold", "label"]].assign(
            **scores, **marks
        )

    def files(self) -> dict[str, bytes]:
        """The content of each of ``OUTPUTS``."""
        metrics = json.dumps(self.metrics, indent=2, allow_nan=False)
        contents = self.html.encode(), metrics.encode(), csv_bytes(self.predictions)
        return dict(zip(OUTPUTS, contents, strict=True))


def make_report(scored: Scored, *, seed: int = 0) -> Report:
    """Compare models with baselines on test patients. ``seed`` is for resampling them."""
    metrics = summarise(scored, seed)
    verdict = [*map(str, findings(metrics)), *warnings(metrics)]
    return Report(scored, {"verdict": verdict} | metrics, verdict)
