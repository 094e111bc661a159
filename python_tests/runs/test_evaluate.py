import numpy as np
import pandas as pd
import pytest

import physio_ext as px
from small_cohorts import minutes, patients, wandering
from small_runs import small


def renamed(records, subject=lambda number: None):
    return [
        minutes(f"x{number}", subject(number), **{n: s.values for n, s in record.items()})
        for number, record in enumerate(records.values())
    ]


def test_another_site_is_scored_with_the_saved_calibration(minute_run, build, tmp_path):
    cohort = build("hypotension", renamed(patients(8, seed=1)), channels="map,hr", stride="2min")
    report = px.evaluate(minute_run, cohort, tmp_path / "out")
    table = pd.read_csv(tmp_path / "out" / "predictions.csv").sort_values(["record", "time"])
    expected = px.Predictor.load(minute_run).score_cohort(cohort)
    np.testing.assert_allclose(table["score: ResNet-NL"], expected, atol=1e-6)
    assert report.metrics["test"]["patients"] == 8
    by_map = px.evaluation.auroc(cohort.windows["label"], -cohort.windows["map"])
    assert report.metrics["baselines"]["Current MAP"]["auroc"]["value"] == pytest.approx(by_map)
    assert report.metrics["baselines"]["Gradient boosting"]["auroc"]["value"] > 0.9


def test_one_patient_is_compared_with_the_baselines_that_need_no_others(minute_run, build):
    cohort = build("hypotension", renamed(patients(1, seed=1)), channels="hr,map")
    report = px.evaluate(minute_run, cohort)
    assert list(report.metrics["baselines"]) == ["Constant", "Current MAP", "Extrapolated MAP"]
    assert "cannot be judged" in report.verdict[0]


def test_training_recordings_are_left_out_under_any_name_and_protocol(minute_run, build):
    options = {"channels": "hr,map", "protocol": "paper", "stride": "3min"}
    cohort = build("hypotension", renamed(patients(16, size=200)), **options)
    report = px.evaluate(minute_run, cohort)
    assert report.metrics["test"]["patients"] == 4
    assert "12 patients on whom the model was fitted are left out." in report.metrics["notes"]


def test_a_training_patients_other_recordings_are_left_out_unless_ids_only_collide(build):
    def site(seed, ages):
        table = pd.DataFrame({"record": list(patients(10)), "age": ages})
        return build("hypotension", patients(10, seed=seed), channels="hr,map", demographics=table)

    first = site(0, 40)
    predictor = px.train(first, small(), max_epochs=1).predictor
    fitted = set(first.records["patient"]) - set(first.split().test.records["patient"])
    assert predictor.seen_in(site(1, 43)) == fitted
    assert not predictor.seen_in(site(1, 43), by_id=False)
    assert not predictor.seen_in(site(1, 70))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"channels": "map"}, "the cohort has no hr"),
        ({"channels": "hr,map", "window": "20min"}, "takes 30 min of hr, map every 1 min, but"),
        ({"channels": "hr,map", "threshold": 40}, "every window is negative"),
    ],
)
def test_a_cohort_that_will_not_do_is_an_error(minute_run, build, options, message):
    cohort = build("hypotension", renamed(patients(2, seed=1)), **options)
    with pytest.raises(ValueError, match=message):
        px.evaluate(minute_run, cohort)


def test_a_training_patient_with_only_the_fallback_channel_is_known_again(build):
    cuffs = [minutes(f"c{k}", nibp_map=wandering(40, k)) for k in range(15)]
    flat = [minutes(f"f{k}", nibp_map=np.full(40, 70.0 + k)) for k in range(5)]
    outcomes = pd.DataFrame({"record": [each.name for each in cuffs + flat], "died": [0, 1] * 10})
    options = {"channels": "map:nibp_map", "window": "30min", "outcomes": outcomes}
    cohort = build("mortality", cuffs + flat, **options)
    predictor = px.train(cohort, small(30), max_epochs=1).predictor
    tested = set(cohort.split().test.records["patient"])
    assert predictor.seen_in(cohort) == set(cohort.records["patient"]) - tested
