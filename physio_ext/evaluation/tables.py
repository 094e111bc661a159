"""The report's tables, as text from its metrics."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from physio_ext.evaluation.bootstrap import Estimate
from physio_ext.evaluation.measures import MEASURES, written
from physio_ext.evaluation.page import Cell, Section
from physio_ext.evaluation.verdict import BEATS, WORSE, outcome

STYLES: dict[str | None, str] = {BEATS: "good", WORSE: "bad"}


@dataclass
class Table:
    """Rows of cells. Each reason for a missing value or interval becomes a footnote."""

    columns: Sequence[str]

    def __post_init__(self) -> None:
        self.rows: list[list[Cell | str]] = []
        self._reasons: dict[str, int] = {}

    def cell(self, name: str, estimate: Estimate, style: str = "", signed: bool = False) -> Cell:
        value, interval = written(name, estimate, signed)
        if reason := estimate["reason"]:
            interval = f"note {self._reasons.setdefault(reason, len(self._reasons) + 1)}"
        return Cell(value or "–", interval, style)

    def difference(self, name: str, estimate: Estimate) -> Cell:
        return self.cell(name, estimate, STYLES.get(outcome(name, estimate), ""), signed=True)

    def section(self, heading: str, *paragraphs: str, footnote: str = "") -> Section:
        notes = " ".join(f"Note {number}: {reason}." for reason, number in self._reasons.items())
        table = pd.DataFrame(self.rows, columns=list(self.columns))
        return Section(heading, paragraphs, table, footnotes=list(filter(None, (footnote, notes))))


def scorers(metrics: dict[str, Any], names: Sequence[str]) -> Table:
    """These measures of the models, then of the baselines from the best down."""
    table = Table(["", *(MEASURES[name].title for name in names)])
    for label in [*metrics["models"], *_ranked_baselines(metrics)]:
        is_model = label in metrics["models"]
        found = metrics["models" if is_model else "baselines"][label]
        style = "strong" if is_model else ""
        cells = (table.cell(name, found[name], style) for name in names)
        table.rows.append([Cell(label, "model" if is_model else "baseline", style), *cells])
    return table


def differences(metrics: dict[str, Any]) -> Table:
    pairs = [(model, name) for model in metrics["models"] for name in metrics["best_baseline"]]
    table = Table(["Against", *(f"{model}: {MEASURES[name].title}" for model, name in pairs)])
    for rival in _ranked_baselines(metrics):
        found = (
            table.difference(name, metrics["differences"][m][rival][name]) for m, name in pairs
        )
        table.rows.append([rival, *found])
    return table


def subgroups(metrics: dict[str, Any], extras: Sequence[str]) -> Table:
    """``extras`` are further measures of the main model."""
    model, (name, rival) = next(iter(metrics["models"])), _deciding(metrics)
    titles = (f"{MEASURES[extra].title} of {model}" for extra in extras)
    table = Table(["", *_size(metrics["test"]), model, str(rival), "Difference", *titles])
    for group in metrics["subgroups"]:
        table.rows.append(
            [
                f"{group['factor']}: {group['group']}",
                *_size(group).values(),
                *(table.cell(name, group[who][name]) for who in ("model", "baseline")),
                table.difference(name, group["difference"][name]),
                *(table.cell(extra, group["model"][extra]) for extra in extras),
            ]
        )
    return table


def folds(metrics: dict[str, Any]) -> Table:
    name, rival = _deciding(metrics)
    labels = [*metrics["models"], *([rival] if rival else [])]
    table = Table(["Fold", *_size(metrics["test"]), *labels])
    for fold in metrics["folds"]:
        cells = []
        for found in (fold["scorers"][label] for label in labels):
            value = Estimate(value=found[name], low=None, high=None, reason=found["reason"])
            cell = table.cell(name, value)
            threshold = (
                "" if found.get("threshold") is None else f"threshold {found['threshold']:.1%}"
            )
            cells.append(Cell(cell.text, cell.detail or threshold))
        table.rows.append([str(fold["fold"]), *_size(fold).values(), *cells])
    return table


def splits(metrics: dict[str, Any]) -> Table:
    found = metrics["splits"].values()
    table = Table(["", *(name.capitalize() for name in metrics["splits"])])
    for key, title in {
        "patients": "Patients",
        "records": "Records",
        "hours": "Hours monitored",
    }.items():
        table.rows.append(
            [title, *("unknown" if s[key] is None else f"{s[key]:,.0f}" for s in found)]
        )
    titles = {"age": "Age, years", "male": "Male", "height": "Height, cm", "weight": "Weight, kg"}
    for key, title in titles.items():
        table.rows.append([title, *(_spread(key, split) for split in found)])
    for device in sorted({device for split in found for device in split["devices"]}):
        counts = (f"{split['devices'].get(device, 0):,}" for split in found)
        table.rows.append([f"Records with {device}", *counts])
    return table


def attrition(metrics: dict[str, Any]) -> Table:
    table = Table(["Filter", "Of", "Removed", "Left"])
    for step in metrics["attrition"]:
        table.rows.append(
            [step["filter"], step["unit"], f"{step['removed']:,}", f"{step['left']:,}"]
        )
    return table


def provenance(metrics: dict[str, Any]) -> Table:
    table = Table(["Setting", "Value"])
    for key, value in [*metrics["provenance"].items(), ("bootstrap", metrics["bootstrap"])]:
        table.rows.append([key, ", ".join(_flattened(value))])
    return table


def _flattened(value: Any, path: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flattened(item, f"{path}.{key}" if path else key)
    else:
        yield f"{path} = {value}" if path else str(value)


def _deciding(metrics: dict[str, Any]) -> tuple[str, str | None]:
    """The measure that decides the verdict, and the best baseline by it."""
    return next(iter(metrics["best_baseline"].items()))


def _ranked_baselines(metrics: dict[str, Any]) -> list[str]:
    name, found = _deciding(metrics)[0], metrics["baselines"]
    return sorted(
        found, key=lambda label: -MEASURES[name].sign * (found[label][name]["value"] or 0)
    )


def _size(part: dict[str, Any]) -> dict[str, str]:
    size = {"Patients": f"{part['patients']:,}", "Windows": f"{part['windows']:,}"}
    return size | ({"Positive": f"{part['prevalence']:.1%}"} if "prevalence" in part else {})


def _spread(key: str, split: dict[str, Any]) -> Cell:
    known, mean, sd = (split[key][name] for name in ("known", "mean", "sd"))
    if not known:
        return Cell("unknown")
    text = (
        f"{mean:.0%}" if key == "male" else f"{mean:.1f}" + ("" if sd is None else f" ± {sd:.1f}")
    )
    return Cell(text, f"known for {known:,}" if known < split["records"] else "")
