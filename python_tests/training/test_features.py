import numpy as np
import pandas as pd
import torch
from numpy.testing import assert_allclose, assert_array_equal

from physio_ext.training import features
from physio_ext.training.scaling import Scaler


def gappy():
    rng = np.random.default_rng(0)
    return np.where(rng.random((20, 12)) < 0.4, np.nan, rng.normal(size=(20, 12)))


def test_gaps_hold_the_last_value_as_pandas_does():
    x = np.vstack([gappy(), np.full(12, np.nan)])
    expected = pd.DataFrame(x).ffill(axis=1).bfill(axis=1).fillna(0)
    assert_array_equal(features.held(torch.tensor(x)), expected)


def test_detrending_removes_the_least_squares_line():
    time = np.arange(12)
    for row, found in zip(gappy(), features.detrended(torch.tensor(gappy())), strict=True):
        line = np.polyfit(time[row == row], row[row == row], 1)
        assert_allclose(found, row - np.polyval(line, time), atol=1e-6)


def test_the_latest_features_are_the_last_position():
    x = torch.tensor(gappy(), dtype=torch.float32).view(5, 4, 12)
    assert_array_equal(features.numeric_features(x, 1), features.numeric_features(x)[..., -1:])


def test_the_scaler_standardises_training_windows(minute_cohort):
    (signals, static), _ = minute_cohort.batch(slice(None))
    tensors = {name: torch.tensor(values) for name, values in signals.items()}
    scaled, static = Scaler(minute_cohort.inputs).fit(minute_cohort)(tensors, torch.tensor(static))
    assert_allclose([torch.std_mean(x) for x in scaled.values()], [[1, 0]] * 2, atol=1e-4)
    assert not static.any()
