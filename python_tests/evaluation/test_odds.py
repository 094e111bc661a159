import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import expit

from physio_ext.evaluation import mode_odds_ratios

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("patients", [None, np.arange(300) // 3])
def test_odds_ratios_match_statsmodels(patients):
    rng = np.random.default_rng(0)
    proportions = rng.dirichlet([5, 3, 1, 0.1], 300)
    outcomes = rng.random(300) < expit(4 * proportions[:, 1] - 3)
    clusters = {"groups": patients, "use_correction": False}
    options = {} if patients is None else {"cov_type": "cluster", "cov_kwds": clusters}
    table = mode_odds_ratios(proportions, outcomes, patients)
    assert sorted(table["mode"]) == [0, 1, 2, 3]
    assert table["odds_ratio"].is_monotonic_increasing
    for row in table.itertuples():
        design = sm.add_constant(10 * proportions[:, row.mode])
        fitted = sm.Logit(outcomes, design).fit(disp=False, **options)
        expected = [*np.exp([fitted.params[1], *fitted.conf_int()[1]]), fitted.pvalues[1]]
        actual = [row.odds_ratio, row.ci_low, row.ci_high, row.p_value]
        assert actual == pytest.approx(expected, rel=1e-4)


def test_unused_and_separating_modes_are_marked_and_ordered():
    outcomes = np.arange(40) >= 30
    rising = np.linspace(0.1, 0.9, 40)
    table = mode_odds_ratios(np.column_stack([rising, 1e-9 * rising, 1 - rising]), outcomes)
    assert table["mode"].tolist() == [2, 1, 0]
    assert table["odds_ratio"].tolist() == [0, 1, np.inf]
    assert table["note"].tolist() == ["separates the outcomes", "unused", "separates the outcomes"]
    assert table["p_value"].tolist() == pytest.approx([0, 1, 0], abs=1e-4)
    assert table[["ci_low", "ci_high"]].to_numpy().tolist() == [[0, np.inf]] * 3


def test_nearly_separating_and_one_patient_modes_give_no_nan():
    outcomes = np.arange(40) >= 30
    nearly = np.linspace(0, 0.002, 40)
    nearly[[29, 30]] = nearly[[30, 29]]
    lone = np.random.default_rng(0).random(40) * 1e-12
    lone[3] = 0.5
    table = mode_odds_ratios(np.column_stack([nearly, lone]), outcomes)
    assert table["mode"].tolist() == [1, 0]
    assert not table.isna().any(axis=None)


def test_one_outcome_is_an_error():
    with pytest.raises(ValueError, match="outcomes must hold both 0 and 1"):
        mode_odds_ratios(np.eye(3), np.zeros(3))
