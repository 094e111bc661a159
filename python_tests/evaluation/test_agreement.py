import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

from physio_ext.evaluation import bland_altman, trend_agreement
from physio_ext.evaluation.agreement import errors, limits
from physio_ext.evaluation.bootstrap import Resamples


def measurements():
    rng = np.random.default_rng(0)
    patients = rng.integers(12, size=200)
    reference = rng.uniform(30, 60, 200)
    return reference, reference + rng.normal(2, 4, 12)[patients] + rng.normal(size=200), patients


def test_limits_of_a_worked_example():
    # Differences 1, 3 and 5, 7, 9. Mean squares: 10 / 3 within and 30 between; the divisor is 2.4.
    spread = 1.96 * np.sqrt(10 / 3 + (30 - 10 / 3) / 2.4)
    found = bland_altman([50] * 5, [51, 53, 55, 57, 59], list("aabbb"))
    assert found == pytest.approx((5, 5 - spread, 5 + spread, spread / 50))


def test_one_measurement_a_patient_gives_the_ordinary_limits():
    reference, estimates, _ = measurements()
    found = bland_altman(reference, estimates, range(200))
    spread = 1.96 * np.std(estimates - reference, ddof=1)
    assert found.upper_limit - found.bias == pytest.approx(spread)


def test_each_draw_is_the_statistic_of_the_copied_patients():
    reference, estimates, patients = measurements()
    resamples = Resamples.draw(patients, 3)
    found = limits(reference, estimates, resamples) | errors(reference, estimates, resamples)
    for draw, copies in enumerate(resamples.copies.T.astype(int)):
        drawn = [np.flatnonzero(resamples.patients == p) for p in np.repeat(range(12), copies)]
        rows = np.concatenate(drawn)
        pair = reference[rows], estimates[rows]
        expected = bland_altman(*pair, np.repeat(range(12), list(map(len, drawn))))._asdict() | {
            "mae": sk.mean_absolute_error(*pair),
            "mape": sk.mean_absolute_percentage_error(*pair),
            "rmse": sk.root_mean_squared_error(*pair),
        }
        assert {name: found[name].draws[draw] for name in found} == pytest.approx(expected)


def test_trends_skip_small_changes_gaps_and_other_records():
    windows = pd.DataFrame({"record": list("aaaaaab"), "time": [0, 60, 300, 600, 900, 2000, 2300]})
    reference = [50, 99, 60, 61, 40, 80, 20]
    assert trend_agreement(windows, reference, [50, 0, 51, 40, 45, 90, 10]) == 0.5
    with pytest.raises(ValueError, match="no changes of the reference by 10% or more"):
        trend_agreement(windows, [50] * 7, reference)


def test_bad_measurements_are_named():
    with pytest.raises(ValueError, match="need at least 2 patients"):
        bland_altman([1, 2], [2, 4], [0, 0])
    with pytest.raises(ValueError, match="must be finite"):
        bland_altman([1, 2], [2, np.nan], [0, 1])
    with pytest.raises(ValueError, match=r"must both be \[3\]"):
        bland_altman([1, 2], [2, 3], [0, 1, 2])
