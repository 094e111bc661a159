"""Table 2 and Figure 7 of "Enabling Timely Medical Intervention by Exploring Health-Related
Multivariate Time Series with a Hybrid Attentive Model".

Its 70/10/20 split is of samples; here it is of patients.
"""

from typing import Any

import pandas as pd

from physio_ext.cohorts import Cohort, Split
from physio_ext.evaluation.measures import MEASURES
from physio_ext.runs.commands import PathLike
from physio_ext.studies.repeats import Entry, Result, Study
from physio_ext.training.names import MVHA_NAMES

_SHARES = {"test": 0.2, "validation": 0.125}


def run(cohort: Cohort | Split | PathLike, out: PathLike, **options: Any) -> Result:
    """Train MVHA and its five baselines. Finished runs are kept in `out`, and are not run again.

    Args:
        options: `repeats` (5), and those of `px.train` but `folds`.
    """
    study = Study("MVHA against its five baselines", cohort, out, _SHARES, **options)
    entries = [Entry(label, name) for name, label in MVHA_NAMES.items()]
    study.check(entries)
    rows = [study.measure(entry, k)[0] for entry in entries for k in range(study.repeats)]
    runs = pd.DataFrame(rows)

    names = ["mape"] if study.task.is_regression else ["accuracy", "auroc", "f1"]
    figure = study.new_figure(11, 3.6)
    for ax, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        values = [part for _, part in runs.groupby("network", sort=False)[name]]
        ax.boxplot(values)
        ax.set_xticks(range(1, len(entries) + 1), MVHA_NAMES.values(), rotation=30, ha="right")
        ax.set_title(MEASURES[name].title)
    method = "Accuracy and F1 are at each run's threshold, which validation patients set."
    method = "" if study.task.is_regression else method
    return study.conclude(method, runs, figure, entries[::-1])
