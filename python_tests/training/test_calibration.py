import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

from physio_ext.training.calibration import Calibrator


def test_the_line_is_a_logistic_regression_and_the_threshold_has_the_best_f1():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 3, 20_000).round(1)
    labels = (rng.random(20_000) < expit(0.5 * logits - 2)).astype(float)
    found = Calibrator.of_logits(logits, labels)
    exact = LogisticRegression(C=1e9).fit(logits[:, None], labels)
    assert (found.slope, found.intercept) == pytest.approx(
        (exact.coef_[0, 0], exact.intercept_[0]), abs=5e-3
    )
    best = max(f1_score(labels, logits >= cut) for cut in np.unique(logits[abs(logits - 2) < 2]))
    assert f1_score(labels, found(logits) >= found.threshold) == pytest.approx(best)


@pytest.mark.parametrize("logits", [[-2, -1, 1, 2], [2, 1, -1, -2], [3, 3, 3, 3]])
def test_few_windows_never_give_certainty_or_turn_a_score_round(logits):
    found = Calibrator.of_logits(np.array(logits, float), np.array([0.0, 0, 1, 1]))
    assert found.slope > 0
    assert (abs(found(np.array(logits)) - 0.5) < 0.4).all()


def test_one_class_is_an_error():
    with pytest.raises(ValueError, match="all negative"):
        Calibrator.of_logits(np.arange(3.0), np.zeros(3))
