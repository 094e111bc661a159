import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from physio_ext.evaluation import auroc, auroc_interval


def sample(n=300):
    rng = np.random.default_rng(0)
    outcomes = (rng.random(n) < 0.3).astype(int)
    return outcomes, rng.normal(outcomes)


def test_auroc_matches_scikit_learn_with_ties():
    outcomes, scores = sample()
    columns = np.column_stack([scores, scores.round(), -scores, 0 * scores])
    assert auroc(outcomes, columns) == pytest.approx(
        [roc_auc_score(outcomes, x) for x in columns.T]
    )
    assert auroc(outcomes, scores) == pytest.approx(roc_auc_score(outcomes, scores))


def test_the_interval_is_as_wide_as_delong_predicts():
    outcomes, scores = sample()
    wins = scores[outcomes == 1, None] > scores[outcomes == 0]
    error = np.sqrt(wins.mean(1).var() / wins.shape[0] + wins.mean(0).var() / wins.shape[1])
    low, high = auroc_interval(outcomes, scores, np.arange(300))
    assert low < wins.mean() < high
    assert high - low == pytest.approx(2 * 1.96 * error, rel=0.1)


def test_repeating_a_patients_rows_does_not_narrow_the_interval():
    arrays = (*sample(60), np.arange(60))
    once = auroc_interval(*arrays, n_resamples=100)
    repeated = auroc_interval(*(array.repeat(5) for array in arrays), n_resamples=100)
    assert repeated == pytest.approx(once)


def test_an_undefined_auroc_is_an_error():
    with pytest.raises(ValueError, match="outcomes must hold both 0 and 1"):
        auroc([1, 1], [0.2, 0.3])
    with pytest.raises(ValueError, match="scores must not hold NaN"):
        auroc([0, 1], [0.2, np.nan])
    with pytest.raises(ValueError, match="too few patients for an interval"):
        auroc_interval(np.array([0, 0, 1]), np.arange(3.0), np.arange(3))
    with pytest.raises(ValueError, match="outcomes must be 0 or 1"):
        auroc([0, 2], [0.2, 0.3])
    with pytest.raises(ValueError, match="one outcome a score"):
        auroc([0, 1], [0.2, 0.3, 0.4])
