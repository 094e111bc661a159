"""The report's figures."""

from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter
from sklearn.metrics import precision_recall_curve, roc_curve

from physio_ext.cohorts.thinning import spread_rows
from physio_ext.evaluation import agreement
from physio_ext.evaluation.bootstrap import Estimate
from physio_ext.evaluation.measures import UNIT, written
from physio_ext.evaluation.scored import Scored

# Okabe and Ito's, which the colour-blind can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_MAX_POINTS = 5000
Styles = dict[str, dict[str, Any]]


def discrimination(scored: Scored, metrics: dict[str, Any]) -> Figure:
    """The ROC and precision-recall curves."""
    styles, events = _styles(metrics), scored.labels == 1
    figure, (roc, pr) = _figure(scored, 2, styles)
    for label, style in styles.items():
        values = scored.scorers[label].values
        roc.plot(*_thinned(*roc_curve(events, values)[:2]), **style)
        precision, recall, _ = precision_recall_curve(events, values)
        # The last point is scikit-learn's convention, not a measurement.
        precision[-1] = precision[-2]
        pr.plot(*_thinned(recall, precision), drawstyle="steps-post", **style)
    _guide(roc, [0, 1], [0, 1], "Chance", "lower right")
    _guide(pr, [0, 1], [events.mean()] * 2, "Chance", "upper right")
    roc.set(title="ROC curve", xlabel="Negative windows flagged (1 − specificity)")
    roc.set(ylabel="Positive windows flagged (sensitivity)")
    pr.set(title="Precision and recall", xlabel="Positive windows flagged (sensitivity)")
    pr.set(ylabel="Flags that are right (precision)")
    for ax in roc, pr:
        ax.set(xlim=(0, 1), ylim=(0, 1.01))
        _percent(ax)
    return figure


def risks(scored: Scored, metrics: dict[str, Any]) -> Figure:
    """Calibration, the main model's risks by outcome, and net benefit."""
    styles = _styles(metrics)
    figure, (calibration, spread, benefit) = _figure(scored, 3, styles)
    for label, bins in metrics["calibration"].items():
        predicted, observed = [b["predicted"] for b in bins], [b["observed"] for b in bins]
        _curve(calibration, predicted, observed, label == scored.main, styles[label], marker="o")
    top = min(max(calibration.get_xlim()[1], calibration.get_ylim()[1]), 1.02)
    _guide(calibration, [0, top], [0, top], "Ideal", "upper left")
    calibration.set(xlim=(0, top), ylim=(0, top), title="Calibration")
    calibration.set(xlabel="Predicted risk", ylabel="Observed risk")
    _percent(calibration)

    values = scored.models[scored.main].values
    edges = np.linspace(0, max(values.max(), 0.01), 21)
    for outcome, name, colour in (0, "Negative", "0.6"), (1, "Positive", _COLOURS[0]):
        counts, _ = np.histogram(values[scored.labels == outcome], edges)
        spread.stairs(counts / counts.sum(), edges, fill=True, color=colour, alpha=0.6, label=name)
    spread.legend(frameon=False)
    spread.set_title(f"Risks from {scored.main}", parse_math=False)
    spread.set(xlabel="Predicted risk", ylabel="Share of those windows")
    _percent(spread)

    curves, prevalence = metrics["net_benefit"], metrics["test"]["prevalence"]
    thresholds = curves["thresholds"]
    for label, style in styles.items():
        _curve(benefit, thresholds, curves["scorers"][label], label == scored.main, style)
    _guide(benefit, thresholds, curves["always"], "Always act", "upper right")
    _guide(benefit, [0, thresholds[-1]], [0, 0], "Never act", "upper right", "-")
    benefit.set(xlim=(0, thresholds[-1]), ylim=(-0.12 * prevalence, 1.2 * prevalence))
    benefit.set(title="Net benefit", xlabel="Risk at which one would act")
    benefit.set(ylabel="Net true positives, share of windows")
    _percent(benefit)
    return figure


def bland_altman(scored: Scored, metrics: dict[str, Any], seconds: float) -> Figure:
    """The main model against the reference: values, differences and changes."""
    figure, (values, differences, trend) = _figure(scored, 3, {})
    reference, estimates = scored.labels, scored.models[scored.main].values
    _cloud(values, reference, estimates)
    ends = [min(reference.min(), estimates.min()), max(reference.max(), estimates.max())]
    _guide(values, ends, ends, "Ideal", "upper left")
    values.set(title="Estimate and reference", xlabel=f"Reference, {UNIT}")
    values.set(ylabel=f"Estimate, {UNIT}")

    _cloud(differences, (reference + estimates) / 2, estimates - reference)
    for name in "lower_limit", "bias", "upper_limit":
        found = metrics["models"][scored.main][name]
        if found["value"] is not None:
            differences.axhline(
                found["value"], color=_COLOURS[1], ls="-" if name == "bias" else "--"
            )
            differences.annotate(
                f"{name.replace('_', ' ')} {written(name, found)[0]}", (1, found["value"]), (0, 3),
                xycoords=("axes fraction", "data"), textcoords="offset points", ha="right",
            )  # fmt: skip
        if found["low"] is not None:
            differences.axhspan(found["low"], found["high"], color=_COLOURS[1], alpha=0.15, lw=0)
    differences.set(title="Bland–Altman", xlabel=f"Mean of the two, {UNIT}")
    differences.set(ylabel=f"Estimate − reference, {UNIT}")

    pairs = agreement.trend_pairs(scored.windows, seconds)
    _cloud(trend, agreement.changes(reference, pairs), agreement.changes(estimates, pairs))
    trend.axvspan(-agreement.TREND_ZONE, agreement.TREND_ZONE, color="0.5", alpha=0.2, lw=0)
    trend.axhline(0, color="0.4", linewidth=0.8)
    reach = np.abs([*trend.get_xlim(), *trend.get_ylim()]).max()
    trend.set(xlim=(-reach, reach), ylim=(-reach, reach), title="Trends")
    trend.set(xlabel="Change in the reference", ylabel="Change in the estimate")
    _percent(trend)
    return figure


def _styles(metrics: dict[str, Any]) -> Styles:
    """The models in colour and the best baselines in grey. More lines could not be read."""
    models = zip(metrics["models"], cycle(_COLOURS))
    styles: Styles = {label: {"color": colour, "linewidth": 1.8} for label, colour in models}
    baselines = metrics["baselines"]
    best = sorted(baselines, key=lambda label: -baselines[label]["auroc"]["value"])
    for label, colour, dashes in zip(best, ("0.1", "0.5"), ("--", "-."), strict=False):
        styles[label] = {"color": colour, "linestyle": dashes, "linewidth": 1.3}
    return styles


def _figure(scored: Scored, n_panels: int, styles: Styles) -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(11, 4.1), layout="constrained")
    axes = figure.subplots(1, n_panels)
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    if styles:
        lines = [Line2D([], [], **style) for style in styles.values()]
        legend = figure.legend(
            lines, [" "] * len(lines), loc="outside upper center", ncols=5, frameon=False
        )
        # Set afterwards, because a legend drops labels that start with an underscore.
        for text, label in zip(legend.get_texts(), styles, strict=True):
            text.set(text=label, parse_math=False)
    # A figure is often copied out of its page.
    stamp = f"{'Simulated patients, ' if scored.simulated else ''}{scored.protocol} protocol"
    figure.supxlabel(stamp.capitalize(), x=0.995, ha="right", fontsize=8, color="0.4")
    return figure, axes


def _curve(
    ax: Axes, x: list[float], y: list[Estimate], band: bool, style: dict[str, Any], marker: str = ""
) -> None:
    value, low, high = np.array([(at["value"], at["low"], at["high"]) for at in y], float).T
    ax.plot(x, value, marker=marker, markersize=4, **style)
    if band:
        ax.fill_between(x, low, high, color=style["color"], alpha=0.15, linewidth=0)


def _guide(ax: Axes, x: Any, y: Any, name: str, place: Any, dashes: str = ":") -> None:
    """A faint line for comparison, named in a legend at ``place``."""
    ax.plot(x, y, linestyle=dashes, color="0.45", linewidth=0.9, label=name)
    ax.legend(loc=place, frameon=False)


def _cloud(ax: Axes, x: np.ndarray, y: np.ndarray) -> None:
    alpha = 0.2 if len(x) > 500 else 0.7
    ax.plot(*_thinned(x, y), ".", color=_COLOURS[0], markersize=4, markeredgewidth=0, alpha=alpha)


def _thinned(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows = spread_rows(len(x), _MAX_POINTS)
    return x[rows], y[rows]


def _percent(ax: Axes) -> None:
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_formatter(PercentFormatter(1))
