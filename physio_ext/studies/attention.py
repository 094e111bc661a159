"""Figures 2 and 3 of "Attention mechanisms for physiological signal deep learning: which attention
should we take?".

The paper names its best network by test results. Here validation patients choose it, and the
transformer's size too.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from math import nan
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from physio_ext.cohorts import Cohort, Split
from physio_ext.evaluation.measures import MEASURES
from physio_ext.files import check_folder, csv_bytes, write_files
from physio_ext.models.transformer import GRID
from physio_ext.runs.commands import PathLike
from physio_ext.studies.repeats import Entry, Result, Study, mean_and_sd
from physio_ext.training import ranks
from physio_ext.training.names import ATTENTION_NAMES, checked_name

_SHARES = {"test": 0.2, "validation": 0.2}
_MARKS = {"auroc": 0.7, "mape": 0.27}  # A network has converged once it is this good.
_TRANSFORMER = Entry("Transformer", "transformer")


def run(
    cohort: Cohort | Split | PathLike,
    out: PathLike,
    *,
    models: Sequence[str] | None = None,
    fractions: Sequence[float] = (0.5, 1),
    grid: Mapping[str, Sequence[int]] | None = GRID,
    **options: Any,
) -> Result:
    """Train the 13 networks. Finished runs are kept in `out`, and are not run again.

    Args:
        models: Only these, such as "resnet" and "resnet-nl".
        fractions: The shares of levels with attention. A plain CNN is the share 0.
        grid: The transformer's sizes, each tried once. With None it keeps its default size.
        options: `repeats` (5), and those of `px.train` but `folds`.
    """
    study = Study("Which attention?", cohort, out, _SHARES, **options)
    entries = _entries(ATTENTION_NAMES if models is None else models, fractions)
    sizes = _sizes(grid) if grid and _TRANSFORMER in entries else []
    check_folder(study.out, ["grid.csv"] * bool(sizes))
    study.check(entries)
    study.check(sizes, repeats=1)
    if sizes:
        entries[entries.index(_TRANSFORMER)] = _best_size(study, sizes)

    measure = "mape" if study.task.is_regression else "auroc"
    rows = []
    for entry, repeat in product(entries, range(study.repeats)):
        row, history = study.measure(entry, repeat)
        rows.append(row | {"seconds_to_mark": _seconds_to_mark(history, measure)})
    runs = pd.DataFrame(rows)
    groups = runs.groupby("network", sort=False)
    best = entries[groups["validation_loss"].mean().argmin()]

    mark = f"{MEASURES[measure].title} {_MARKS[measure]:{MEASURES[measure].style}}"
    times = [
        f"{mean_and_sd(each, '.1f')} ({each.count()} of {len(each)})" if each.count() else "never"
        for _, each in groups["seconds_to_mark"]
    ]
    method = (
        f"{best.label} has the lowest validation loss. Times run to the end of the first epoch at "
        f"which the validation patients reach {mark}, and are of the runs that do."
    )
    if study.task.is_regression:
        method += " A constant can reach that mark."
    figure = _figure(study, runs, measure, f"Seconds to {mark}")
    return study.conclude(method, runs, figure, [best], {f"Seconds to {mark}": times})


def _entries(models: Any, fractions: Sequence[float]) -> list[Entry]:
    names = dict.fromkeys(map(checked_name, [models] if isinstance(models, str) else models))
    if not names or names.keys() - ATTENTION_NAMES.keys():
        raise ValueError(f"models must be among {', '.join(ATTENTION_NAMES)}, got {list(names)}")
    if not fractions or set(fractions) - {0.5, 1}:
        raise ValueError(f"fractions must be 0.5, 1 or both, got {list(fractions)}")
    entries = []
    for name in names:
        label = ATTENTION_NAMES[name]
        shares = sorted(map(float, set(fractions))) if "-" in name else []
        shared = [Entry(f"{label} {share:.0%}", name, {"fraction": share}) for share in shares]
        entries += shared or [Entry(label, name)]
    return entries


def _sizes(grid: Mapping[str, Sequence[int]]) -> list[Entry]:
    each = (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))
    return [Entry(f"Transformer {settings}", "transformer", settings) for settings in each]


def _best_size(study: Study, sizes: list[Entry]) -> Entry:
    histories = (study.predictor(size).provenance["history"] for size in sizes)
    table = pd.DataFrame([size.settings for size in sizes])
    table["validation_loss"] = [min(history["validation_loss"]) for history in histories]
    if ranks.rank() == 0:
        write_files(study.out, {"grid.csv": csv_bytes(table.assign(**study.marks))})
    return replace(sizes[table["validation_loss"].argmin()], label=_TRANSFORMER.label)


def _seconds_to_mark(history: Mapping[str, Any], measure: str) -> float:
    sign = MEASURES[measure].sign
    by_epoch = zip(history["seconds"], history["metric"], strict=True)
    reached = (at for at, x in by_epoch if x is not None and sign * (x - _MARKS[measure]) >= 0)
    return next(reached, nan)


def _figure(study: Study, runs: pd.DataFrame, measure: str, time_title: str) -> Figure:
    groups = runs.groupby("network", sort=False)
    labels = list(runs["network"].unique())
    families = [label.split()[0].split("-")[0] for label in labels]
    colours = [f"C{list(dict.fromkeys(families)).index(family)}" for family in families]
    figure = study.new_figure(11, 1.3 + 0.28 * len(labels))
    left, right = figure.subplots(1, 2, sharey=True)
    for row, ((_, part), colour) in enumerate(zip(groups, colours, strict=True)):
        for ax, name in (left, measure), (right, "seconds_to_mark"):
            ax.plot(part[name], [row] * len(part), ".", color=colour, alpha=0.4)
            ax.errorbar(part[name].mean(), row, xerr=part[name].std(), fmt="D", color=colour)
    left.set_yticks(range(len(labels)), labels)
    left.set(xlabel=f"{MEASURES[measure].title} in test patients", ylim=(len(labels) - 0.5, -0.5))
    right.set(xlabel=time_title, xlim=(0, None))
    for ax in left, right:
        ax.grid(alpha=0.3)
    return figure
