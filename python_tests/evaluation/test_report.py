import io
import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.metrics import roc_auc_score

from physio_ext.evaluation import OUTPUTS, Scores, make_report, replay_alarms
from physio_ext.evaluation.sections import sections
from report_cases import simulated_scores


@pytest.fixture(scope="module")
def scored():
    return simulated_scores(40, 150)


@pytest.fixture(scope="module")
def report(scored):
    return make_report(scored)


def small(*arguments, **changes):
    """One model and one baseline, which is quicker."""
    scored = simulated_scores(*arguments, **changes)
    models, baselines = {"MVHA": scored.models["MVHA"]}, {"MAP": scored.baselines["Current MAP"]}
    return replace(scored, models=models, baselines=baselines)


def text(report):
    """The page's words, after checking that nothing is missing without a reason."""

    def check(found):
        if "low" in found:
            assert (found["low"] is None) == bool(found["reason"])
        return found

    files = report.files()
    assert json.loads(files["metrics.json"], object_hook=check) == report.metrics
    words = re.sub(r"<style>.*</style>|<[^>]*>", " ", report.html, flags=re.DOTALL)
    assert not re.search(r"\b(nan|inf|None)\b", words)
    return words


def test_the_verdict_compares_each_model_with_the_best_baseline(report):
    best = "the best simple baseline, Gradient boosting."
    assert report.verdict[0].startswith(f"MVHA beats {best}")
    assert report.verdict[1].startswith(f"ResNet-NL does not differ clearly from {best}")
    assert report.verdict[2].startswith(f"SVAR-CNN is worse than {best}")
    assert re.match(r"As an alarm, MVHA catches .* Gradient boosting catches \d", report.verdict[3])
    words = text(report)
    assert words.index("MVHA beats") < words.index("Against simple baselines")


def test_pairing_makes_a_difference_sharper_than_its_terms(report):
    ours = report.metrics["models"]["MVHA"]["auroc"]
    difference = report.metrics["differences"]["MVHA"]["Gradient boosting"]["auroc"]
    assert difference["high"] - difference["low"] < 0.7 * (ours["high"] - ours["low"])


def test_a_model_that_only_rescales_a_baseline_does_not_beat_it():
    scored = small(20, 100)
    copy = replace(scored, models={"Copy": Scores(scored.baselines["MAP"].values ** 2)})
    report = make_report(copy)
    assert report.verdict[0].startswith("Copy does not differ clearly from")
    assert report.metrics["models"]["Copy"]["f1"]["reason"] == "no threshold was fitted"


def test_the_verdict_says_when_auprc_disagrees():
    scored = small(30, 200)
    values = scored.models["MVHA"].values.copy()
    values[np.flatnonzero(scored.labels == 0)[::40]] = 1
    rival = Scores(np.where(values < 0.25, 0, scored.models["MVHA"].values))
    report = make_report(replace(scored, models={"A": Scores(values)}, baselines={"B": rival}))
    assert re.match("A beats .* By AUPRC it is worse than B", report.verdict[0])


def test_the_files_give_back_the_numbers_and_name_the_data(report):
    files = report.files()
    assert tuple(files) == OUTPUTS
    assert all(b"simulated" in file and b"prospective" in file for file in files.values())
    table = pd.read_csv(io.BytesIO(files["predictions.csv"]))
    area = roc_auc_score(table.label, table["score: MVHA"])
    assert report.metrics["models"]["MVHA"]["auroc"]["value"] == pytest.approx(area)
    assert not re.search(r"""<script|<link|src="(?!data:)""", report.html)


def test_alarm_measures_are_those_of_the_replay(scored, report):
    flagged = scored.models["MVHA"].values >= 0.2
    replay = replay_alarms(scored.windows, flagged, scored.events, horizon=300)
    expected = {
        "events_caught": replay.caught.mean(),
        "alarm_precision": replay.true.mean(),
        "false_alarms_per_hour": (~replay.true).sum() / 100,
        "lead_minutes": np.nanmedian(replay.lead_times) / 60,
    }
    found = report.metrics["models"]["MVHA"]
    assert {name: found[name]["value"] for name in expected} == pytest.approx(expected)
    assert report.metrics["replay"]["unscored"] == pytest.approx(30 / 180)


def test_a_test_record_with_no_window_adds_missed_events_and_unscored_time():
    scored = small(10, 100, n_folds=1)
    before = make_report(scored).metrics
    records = scored.records.reindex([*scored.records.index, "dead line", "trained on"])
    records.iloc[-2:, records.columns.get_indexer(["patient", "duration", "split"])] = [
        ["x", 3600, "test"],
        ["y", 3600, "training"],
    ]
    events = pd.concat([scored.events, pd.DataFrame({"record": ["dead line"], "time": [600.0]})])
    after = make_report(replace(scored, records=records, events=events)).metrics
    gained = {"events": 1, "events_scored": 0, "monitored_hours": 1}
    assert {k: after["replay"][k] - before["replay"][k] for k in gained} == pytest.approx(gained)


def test_subgroups_and_splits_hold_the_right_patients(scored, report):
    groups = {(group["factor"], group["group"]): group for group in report.metrics["subgroups"]}
    assert {factor for factor, _ in groups} == {"Current MAP", "Sex", "Age"}
    rows = scored.records.age[scored.windows.record].to_numpy() >= 70
    area = roc_auc_score(scored.labels[rows], scored.models["MVHA"].values[rows])
    assert groups["Age", "70 or over"]["model"]["auroc"]["value"] == pytest.approx(area)
    assert groups["Current MAP", "65–75"]["windows"] == (scored.windows["map"] <= 75).sum()
    training = scored.records.query("split == 'training'")
    assert report.metrics["splits"]["training"]["age"]["sd"] == pytest.approx(training.age.std())


def test_a_regression_is_judged_by_its_error_and_shown_by_device():
    report = make_report(small(30, 60, "stroke-volume"))
    assert re.match("MVHA beats .* Mean absolute error", report.verdict[0])
    assert "within the conventional limit of 30%" in report.verdict[1]
    assert "Device: Vigileo" in text(report)


@pytest.mark.parametrize("label", [0, 1])
def test_one_class_gives_a_message(label):
    scored = small(8, 30)
    report = make_report(replace(scored, windows=scored.windows.assign(label=label)))
    assert report.verdict[0].startswith("MVHA cannot be compared with the baselines")
    assert f"{['no', 'every'][label]} window is positive" in text(report)


@pytest.mark.parametrize(("task", "n_patients"), [("hypotension", 4), ("stroke-volume", 1)])
def test_too_few_patients_give_values_but_no_interval(task, n_patients):
    report = make_report(small(n_patients, 400, task))
    assert report.verdict[0].startswith("MVHA cannot be judged")
    assert "too few patients for an interval" in text(report)
    assert not re.search(r'"low": [-\d]', json.dumps(report.metrics))


def test_the_papers_injection_protocol_is_named_and_not_replayed():
    report = make_report(small(10, 60, "injection", protocol="paper", simulated=False))
    assert "inflates" in report.verdict[-1]
    assert "events_caught" not in report.metrics["models"]["MVHA"]
    assert "Alarms are not replayed" in text(report)
    assert "simulated" not in text(report)


def test_names_stay_text():
    name, scored = r"=<b>$\oops$", small(10, 60, "mortality")
    report = make_report(
        replace(
            scored,
            windows=scored.windows.replace({"p0": name}),
            records=scored.records.rename(index={"p0": name}).assign(device=name, age=np.nan),
            models={f"_{name}": scored.models["MVHA"]},
            events=None,
            figures=[(name, name, Figure((1, 1)))],
            notes=[name],
            attrition=pd.DataFrame([{"filter": name, "unit": "records", "removed": 1, "left": 10}]),
            provenance={"options": {"out": Path(name), "seed": np.int64(3)}},
        )
    )
    assert "seed = 3" in text(report)
    assert "<b>" not in report.html
    assert f"\n'{name},'{name},".encode() in report.files()["predictions.csv"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: {"task": "sepsis"}, "task must be one of"),
        (lambda s: {"windows": s.windows[:0]}, "no test windows"),
        (lambda s: {"windows": s.windows.drop(columns="patient")}, r"lacks the columns \['patient"),
        (lambda s: {"windows": s.windows.assign(label=2)}, "labels must be 0 or 1"),
        (lambda s: {"records": s.records[1:]}, "records has no row for 'p0'"),
        (lambda s: {"baselines": {}}, "one model and one baseline"),
        (lambda s: {"baselines": s.models}, "names both a model and a baseline"),
        (lambda s: {"models": {"A": Scores(s.labels * np.nan)}}, "A must have one finite score"),
        (lambda s: {"models": {"A": Scores(s.labels - 1)}}, "must be probabilities"),
        (lambda s: {"models": {"A": Scores(s.labels, [0.1, 0.2])}}, "A must have one threshold"),
    ],
)
def test_bad_input_is_named(scored, change, message):
    with pytest.raises(ValueError, match=message):
        replace(scored, **change(scored))


def test_a_baseline_that_mostly_lacks_its_input_is_marked():
    scored = small(10, 100)
    scored.baselines = {"Current MAP": next(iter(scored.baselines.values()))}
    scored.windows.loc[len(scored.windows) // 10 :, "map"] = np.nan
    overview = next(sections(scored, make_report(scored).metrics))
    assert "Current MAP is known in only 10% of the windows" in overview.footnotes[-1]
