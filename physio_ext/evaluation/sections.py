"""The order of the report's page, and the words that explain each part."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from physio_ext.evaluation import charts, tables
from physio_ext.evaluation.agreement import TREND_ZONE
from physio_ext.evaluation.burden import ALARM_MEASURES
from physio_ext.evaluation.measures import MEASURES, UNIT, counted, duration
from physio_ext.evaluation.page import Section
from physio_ext.evaluation.plots import png_bytes
from physio_ext.evaluation.scored import Scored
from physio_ext.evaluation.summary import trend_seconds

_OVERVIEW = "Against simple baselines, on the same windows"
_INTERVALS = "Small figures are 95% intervals from resampling patients."
_COLOURS = "Green is clearly better than the baseline and red clearly worse."


def sections(scored: Scored, metrics: dict[str, Any]) -> Iterator[Section]:
    """What a reader needs first comes first."""
    overview, *rest = (_regression if scored.is_regression else _classification)(scored, metrics)
    overview = replace(overview, footnotes=[*overview.footnotes, *_hollow_baselines(scored)])
    yield from (overview, *scored.sections, *rest)
    title = MEASURES[next(iter(metrics["best_baseline"]))].title
    if metrics["subgroups"]:
        extras = ("bias", "percentage_error") if scored.is_regression else ()
        yield tables.subgroups(metrics, extras).section(
            "Does it hold for every kind of patient?",
            f"{title} of {scored.main} and of the best baseline, within each group.",
            footnote=f"{_COLOURS} The intervals are not adjusted for looking at several groups.",
        )
    yield tables.differences(metrics).section(
        "Differences from each baseline",
        footnote=f"Model minus baseline, with both scored on the same resamples. {_COLOURS}",
    )
    for heading, caption, figure in scored.figures:
        yield Section(heading, [caption], png=png_bytes(figure))
    yield from _details(scored, metrics, title)


def _hollow_baselines(scored: Scored) -> Iterator[str]:
    """Beating a baseline that mostly lacks its input shows little."""
    for column, name in ("map", "Current MAP"), ("cuff", "Cuff pressure"):
        if column in scored.windows and any(label.startswith(name) for label in scored.baselines):
            share = scored.windows[column].notna().mean()
            if share < 0.5:
                yield f"{name} is known in only {share:.0%} of the windows, so it is a weak rival."


def _classification(scored: Scored, metrics: dict[str, Any]) -> Iterator[Section]:
    no_replay, prevalence = metrics["replay"]["reason"], metrics["test"]["prevalence"]
    in_use = ["events_caught", "false_alarms_per_hour", "lead_minutes"]
    in_use = ["sensitivity", "specificity", "precision"] if no_replay else in_use
    yield tables.scorers(metrics, ["auroc", "auprc", *in_use]).section(
        _OVERVIEW,
        footnote=f"{_INTERVALS} AUROC is how often a positive window scores above a negative one: "
        "0.5 is chance and 1 is perfect. AUPRC is the average share of flagged windows that are "
        f"positive: chance is {prevalence:.3f}. Each row's alarm threshold was fitted on "
        "validation patients.",
    )
    if 0 < prevalence < 1:
        yield Section(
            "Does it tell positive windows from negative ones?",
            png=png_bytes(charts.discrimination(scored, metrics)),
            footnotes=["Higher curves are better. The best baselines are in black and grey."],
        )
        yield Section(
            "Can its risks be believed, and is acting on them worthwhile?",
            png=png_bytes(charts.risks(scored, metrics)),
            footnotes=[
                "Left: on the dotted line, a predicted 20% comes true 20% of the time. Right: true "
                "positives less false ones, weighed by the risk at which one would act; the "
                "highest curve there is the best policy. Bands are 95% intervals for "
                f"{scored.main}."
            ],
        )
    if not no_replay:
        yield tables.scorers(metrics, ALARM_MEASURES).section(
            "What would its alarms be like?", *_replay(scored, metrics["replay"])
        )
    elif scored.task != "mortality":
        yield Section("Alarms", [f"Alarms are not replayed, because {no_replay}."])


def _replay(scored: Scored, replay: dict[str, Any]) -> list[str]:
    lead = scored.lead or 0
    span = f"{duration(lead)} to " if lead else "up to "
    span += duration(lead + (scored.horizon or 0))
    unscored = "" if replay["unscored"] is None else (
        f"{replay['unscored']:.1%} of the monitored time has no score here: the signal was "
        "unusable, an event was under way, or the outcome is unknown. "
    )  # fmt: skip
    return [
        "A score that reaches the threshold sounds an alarm and silences the next "
        f"{duration(scored.silence)}. An alarm is right if an event starts {span} after it. An "
        "earlier one counts as false, and may silence the one that would have been right.",
        f"{unscored}False alarms are counted over the {replay['scored_hours']:,.1f} scored hours. "
        f"Of {counted(replay['events'], 'event')}, {replay['events'] - replay['events_scored']:,} "
        "had no scored window in time, and count as missed.",
    ]


def _regression(scored: Scored, metrics: dict[str, Any]) -> Iterator[Section]:
    seconds = trend_seconds(scored)
    yield tables.scorers(
        metrics, ["mae", "mape", "bias", "percentage_error", "concordance"]
    ).section(
        _OVERVIEW,
        footnote=f"{_INTERVALS} Error and bias are in {UNIT}; the mean reference is "
        f"{metrics['test']['mean_label']:.1f}. MAPE is the mean absolute error as a share of the "
        "reference. Percentage error is half the distance between the limits of agreement, over "
        "the mean reference. Trend agreement is how often the estimate moves the same way when the "
        f"reference changes by {TREND_ZONE:.0%} or more in {duration(seconds)}.",
    )
    yield Section(
        f"How closely does {scored.main} follow the reference?",
        png=png_bytes(charts.bland_altman(scored, metrics, seconds)),
        footnotes=[
            "Middle: 95% of differences are expected between the limits, which allow for repeated "
            "measurements of a patient; bands are 95% intervals. Right: changes agree in the upper "
            "right and lower left, and those in the grey zone are not counted. Large test sets are "
            "thinned for drawing."
        ],
    )


def _details(scored: Scored, metrics: dict[str, Any], title: str) -> Iterator[Section]:
    if scored.is_regression:
        yield tables.scorers(metrics, ["rmse", "lower_limit", "upper_limit"]).section(
            "Other measures", footnote=f"In {UNIT}. The limits are those of agreement."
        )
    else:
        names = ["accuracy", "f1", "sensitivity", "specificity", "precision", "brier"]
        yield tables.scorers(metrics, [*names, "observed_to_expected"]).section(
            "Other measures, window by window",
            footnote="The first five are at the threshold, with no silencing. Accuracy and F1 are "
            "for comparison with papers: when the outcome is rare, never flagging is accurate too.",
        )
    is_pooled = len(metrics["folds"]) > 1
    if is_pooled:
        yield tables.folds(metrics).section(
            f"{title} by fold",
            footnote="Every other result pools the folds. Each fold has its own fit, so even a "
            "constant differs between them, and its pooled AUROC need not be 0.5.",
        )
    yield tables.splits(metrics).section(
        "The patients" + (", as split in the first fold" if is_pooled else ""),
        footnote="Mean ± SD over records.",
    )
    if metrics["attrition"]:
        yield tables.attrition(metrics).section("What was left out")
    if scored.notes:
        yield Section("Notes", scored.notes)
    yield tables.provenance(metrics).section("Versions, seeds and options")
