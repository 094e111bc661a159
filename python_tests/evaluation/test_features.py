import warnings

import numpy as np
import pandas as pd
import pytest

from physio_ext.evaluation.features import series_features, wave_features


def test_series_features_match_pandas_around_gaps():
    rng = np.random.default_rng(0)
    values = rng.normal(1000, 2, (50, 30)).astype(np.float32)
    values[rng.random(values.shape) < 0.3] = np.nan
    values[0] = np.nan
    table = pd.DataFrame(values.T, dtype=float)
    last = table.ffill().iloc[-1]
    expected = [last, last - table.iloc[-2], last - table.iloc[-3], table.notna().mean()]
    for part in map(table.tail, (3, 5, 9, 17, 30)):
        expected += [part.mean(), part.std(ddof=0), part.min(), part.max()]
        expected += [last - part.mean(), last - part.bfill().iloc[0]]
    np.testing.assert_allclose(series_features(values), expected, atol=2e-3)


def test_wave_features_see_level_size_and_rate():
    time = np.arange(2000) / 100
    waves = np.array([5 + 2 * np.sin(2 * np.pi * time), np.sin(4 * np.pi * time)], np.float32)
    level, _, size, _, _, beats = wave_features(waves, 100).reshape(6, -1, 2)[:, 0]
    assert [*level, *size, *beats] == pytest.approx([5, 0, 4, 2, 2, 4], abs=0.01)


@pytest.mark.parametrize("length", [1, 2, 3, 201])
def test_short_flat_and_missing_windows_give_no_infinity_or_warning(length):
    values = np.full((2, length), [[7], [np.nan]], np.float32)
    with warnings.catch_warnings(action="error"):
        for features in series_features(values), wave_features(values, 100):
            assert features[0, 0] == 7
            assert not np.isinf(features).any()
