import numpy as np
import pytest

from physio_ext.cohorts import patient_folds, patient_holdout

PATIENTS = np.random.default_rng(0).permutation(np.arange(100).repeat(np.arange(100) % 4 + 1))
OUTCOMES = (PATIENTS < 10).astype(int)


def test_folds_test_each_row_once_and_share_out_event_patients_whole():
    folds = patient_folds(OUTCOMES, PATIENTS, 10, seed=0)
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(len(PATIENTS)))
    for train, test in folds:
        assert not set(PATIENTS[train]) & set(PATIENTS[test])
        assert len(set(PATIENTS[test][OUTCOMES[test] == 1])) == 1


def test_a_holdout_takes_its_share_of_whole_patients():
    kept, held = patient_holdout(OUTCOMES, PATIENTS, 0.3, seed=0)
    assert not set(PATIENTS[kept]) & set(PATIENTS[held])
    assert len(set(PATIENTS[held])) == 30
    assert len(set(PATIENTS[held][OUTCOMES[held] == 1])) == 3


def test_patients_are_counted_and_not_rows():
    with pytest.raises(ValueError, match=r"11 folds: at least 11 with the .* got 10 and 90"):
        patient_folds(OUTCOMES, PATIENTS, 11, seed=0)
