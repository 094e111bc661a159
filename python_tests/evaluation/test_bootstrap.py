import numpy as np
import pytest
from sklearn import metrics as sk

from physio_ext.evaluation import auprc, net_benefit
from physio_ext.evaluation.bootstrap import UNVARYING, Resamples, Statistic
from physio_ext.evaluation.metrics import at_threshold, ranking
from physio_ext.evaluation.risks import calibration, calibration_bins


def clustered(n, rng=None, n_patients=30):
    """Calibrated risks of patients who differ, and nearly all of whom have both outcomes."""
    rng = rng or np.random.default_rng(0)
    patients = rng.integers(n_patients, size=n)
    risks = 1 / (1 + np.exp(1 + rng.normal(size=n) + rng.normal(0, 0.7, n_patients)[patients]))
    return rng.random(n) < risks, risks, patients


def weights(resamples):
    return resamples.copies[resamples.patients].T.astype(float)


@pytest.mark.parametrize(
    ("n", "decimals", "tolerance"),
    [(600, 0, 1e-12), (600, 1, 1e-12), (600, 9, 1e-12), (20_000, 9, 1e-4)],
)
def test_areas_match_scikit_learn_on_the_sample_and_on_each_resample(n, decimals, tolerance):
    events, risks, patients = clustered(n)
    risks, resamples = risks.round(decimals), Resamples.draw(patients, 8)
    found = ranking(events, risks, resamples)
    for name, area in ("auroc", sk.roc_auc_score), ("auprc", sk.average_precision_score):
        expected = [area(events, risks, sample_weight=w) for w in weights(resamples)]
        assert found[name].draws[0] == pytest.approx(area(events, risks), abs=1e-12)
        assert found[name].draws == pytest.approx(expected, abs=tolerance)
    assert auprc(events, risks) == pytest.approx(found["auprc"].draws[0])


def test_threshold_and_calibration_measures_match_scikit_learn():
    events, risks, patients = clustered(600)
    flagged, resamples = risks >= 0.3, Resamples.draw(patients, 3)
    found = at_threshold(events, flagged, resamples) | calibration(events, risks, resamples)
    for draw, w in enumerate(weights(resamples)):
        expected = {
            "sensitivity": sk.recall_score(events, flagged, sample_weight=w),
            "specificity": sk.recall_score(~events, ~flagged, sample_weight=w),
            "precision": sk.precision_score(events, flagged, sample_weight=w),
            "accuracy": sk.accuracy_score(events, flagged, sample_weight=w),
            "f1": sk.f1_score(events, flagged, sample_weight=w),
            "brier": sk.brier_score_loss(events, risks, sample_weight=w),
            "observed_to_expected": (w @ events) / (w @ risks),
        }
        assert {name: found[name].draws[draw] for name in found} == pytest.approx(expected)


def test_intervals_cover_the_truth_when_every_patient_has_both_outcomes():
    rng = np.random.default_rng(1)
    truth = sk.roc_auc_score(*clustered(200_000, rng, 20_000)[:2])
    covered = []
    for _ in range(100):
        events, risks, patients = clustered(1000, rng, 50)
        area = ranking(events, risks, Resamples.draw(patients, 200))["auroc"].estimate()
        covered.append(area["low"] < truth < area["high"])
    assert 0.88 <= np.mean(covered) < 1


def test_net_benefit_of_a_worked_example():
    outcomes, risks = [1, 1, 0, 0, 0], [0.9, 0.2, 0.5, 0.2, 0.1]
    expected = [(1 - 1) / 5, (2 - 2 * 0.25) / 5, 2 / 5, 0]
    assert net_benefit(outcomes, risks, [0.5, 0.2, 0, 0.95]) == pytest.approx(expected)
    with pytest.raises(ValueError, match="thresholds must be at least 0 and below 1"):
        net_benefit(outcomes, risks, 1)


def test_calibration_bins_expect_equal_positives_and_find_true_risks_right():
    events, risks, patients = clustered(50_000)
    bins = calibration_bins(events, risks, Resamples.draw(patients, 50))
    expected = [b["windows"] * b["predicted"] for b in bins]
    assert expected == pytest.approx([risks.sum() / 10] * 10, rel=0.01)
    observed = [b["observed"]["value"] for b in bins]
    assert observed == pytest.approx([b["predicted"] for b in bins], abs=0.03)


@pytest.mark.parametrize(
    ("draws", "reason"),
    [([1.0] * 9, UNVARYING), ([1.0, 2, 3, np.nan], "too few patients for an interval")],
)
def test_draws_that_support_no_interval_give_none(draws, reason):
    expected = {"value": 1, "low": None, "high": None, "reason": reason}
    assert Statistic(np.array(draws)).estimate() == expected
