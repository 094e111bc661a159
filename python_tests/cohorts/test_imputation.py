import numpy as np
import pytest
from scipy.signal import detrend

from physio_ext.cohorts import detrend_and_fill


def test_a_complete_series_is_detrended_as_by_scipy():
    rng = np.random.default_rng(0)
    series = rng.normal(size=(100, 2)).cumsum(0) + 80
    assert detrend_and_fill(series, rng) == pytest.approx(detrend(series, axis=0))


def test_gaps_get_noise_of_their_own_channels_residual_size():
    rng = np.random.default_rng(0)
    series = 80 + 0.1 * np.arange(4000)[:, None] + rng.normal(0, [1, 10], (4000, 2))
    series[1000:3000] = np.nan
    gap = detrend_and_fill(series, rng)[1000:3000]
    assert gap.std(0) == pytest.approx([1, 10], rel=0.06)
    assert np.abs(gap.mean(0) / [1, 10]).max() < 0.1


def test_a_flat_series_becomes_exactly_zero():
    series = np.array([[91.3], [np.nan], [91.3], [91.3]])
    assert not detrend_and_fill(series, np.random.default_rng(0)).any()
