import numpy as np
import pytest
import torch

from physio_ext.cohorts import SeriesCohort, simulate_map

SERIES = [np.arange(5.0), np.arange(8.0)]


def test_lists_arrays_and_tensors_become_time_by_channel():
    for series, shape in [
        (SERIES, (5, 1)),
        (np.ones((2, 5)), (5, 1)),
        (torch.ones(2, 5, 3), (5, 3)),
    ]:
        assert SeriesCohort(series, [False, True]).series[0].shape == shape


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"series": []}, "series is empty"),
        ({"series": [SERIES[0], np.ones((4, 2))]}, r"same number of channels, got \[1, 2\]"),
        ({"series": [SERIES[0], np.ones((4, 1, 1))]}, r"series\[1\] must be \[T\] or \[T, D\]"),
        ({"series": [SERIES[0], [1, 2, np.inf]]}, r"series\[1\] holds an infinity"),
        ({"series": [[1, np.nan, 2], SERIES[0]]}, r"series\[0\] needs at least 3 values"),
        ({"outcomes": [0, 1, 1]}, "outcomes must have one value for each of the 2 series"),
        ({"outcomes": [0, 2]}, "outcomes must be 0 or 1, got 2"),
        ({"outcomes": [0, np.nan]}, "outcomes must be 0 or 1, got nan"),
        ({"acuity": [1, "high"]}, "acuity must hold finite numbers, got 'high'"),
        ({"patients": ["a", None]}, r"patients is missing for series\[1\]"),
        ({"patients": ["a", np.nan]}, r"patients is missing for series\[1\]"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        SeriesCohort(**{"series": SERIES, "outcomes": [0, 1]} | arguments)


def test_simulated_patients_are_labelled_seeded_and_imperfect():
    cohort = simulate_map(100, 200, mortality=0.2, seed=1)
    assert cohort.simulated
    assert cohort.outcomes.sum() == 20
    assert 0 < np.isnan(cohort.series).mean() < 0.05
    assert 0 < np.isnan(cohort.acuity).sum() < 15
    np.testing.assert_array_equal(
        cohort.series, simulate_map(100, 200, mortality=0.2, seed=1).series
    )
