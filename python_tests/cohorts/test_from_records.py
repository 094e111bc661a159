import numpy as np
import pandas as pd
import pytest

from physio_ext.cohorts import series_from_records
from physio_ext.io import Record, read_outcomes, read_table

NAN = np.nan
GRID = {"step": 60, "first": 300, "min_valid": 180}
OUTCOMES = pd.DataFrame({"died": [1]}, index=["a"])


def record(rate=1 / 60, **arrays):
    return Record.from_arrays(arrays, rate=rate)


def only_series(one, **options):
    return series_from_records({"a": one}, OUTCOMES, "died", **GRID | options).series[0]


def test_a_series_keeps_inner_gaps_and_ends_at_the_cut():
    series = only_series(record(map=[NAN, 71, NAN, 73, 74, 75, 76, 77]))
    np.testing.assert_array_equal(series[:, 0], [71, NAN, 73, 74, 75])


def test_an_artefact_is_masked_before_it_is_averaged():
    one = record(rate=1 / 30, ABPm=[70, 80, 290, 70, 72, 5, 60])
    assert only_series(one, channels=["ABPm"])[:, 0].tolist() == [70, 80, 71, 60]
    wide = only_series(one, plausible={"map": (1, 300)})
    assert wide[:, 0].tolist() == [70, 185, 71, 32.5]


def test_the_cuff_is_used_only_when_named_and_only_in_gaps():
    one = record(map=[70, NAN, 999, 73, 74], nibp_map=[90, 91, 92, 93, NAN], hr=[60] * 5)
    assert np.isnan(only_series(one)[1:3]).all()
    series = only_series(one, channels=["hr", "map:nibp_map"])
    assert series.T.tolist() == [[60] * 5, [70, 91, 92, 73, 74]]


def test_every_record_is_either_included_or_given_a_reason():
    good = record(map=[70, 71, 72])
    records = dict.fromkeys(["1", "2", "blank", "unlisted"], good)
    records |= {"short": record(map=[70, 0, 72]), "cuff": record(nibp_map=[70] * 4)}
    outcomes = pd.DataFrame(
        {"died": [0, 1, NAN, 0, 0, 1], "saps": [-1, 0, 5, 5, 5, 5], "who": list("ppqrst")},
        index=[2, 1, "blank", "short", "cuff", "absent"],
    )
    cohort = series_from_records(records, outcomes, "died", acuity="saps", patient="who", **GRID)
    assert cohort.names.tolist() == ["1", "2"]
    assert cohort.outcomes.tolist() == [1, 0]
    assert cohort.patients.tolist() == ["p", "p"]
    np.testing.assert_array_equal(cohort.acuity, [0, NAN])
    assert cohort.excluded["absent"] == "no recording"
    assert cohort.attrition == {
        "no recording": 1,
        "no outcome": 2,
        "fewer than 3 valid steps of map": 2,
    }


def test_a_records_subject_is_its_patient_by_default():
    one = Record.from_arrays({"map": [70, 71, 72]}, rate=1 / 60, subject="s1")
    assert series_from_records({"a": one}, OUTCOMES, "died", **GRID).patients.tolist() == ["s1"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"outcome": "death"}, r"outcomes has no column 'death'; it has \['died'\]"),
        ({"outcomes": OUTCOMES * 2}, "column 'died' must be 0 or 1, got 2 for 'a'"),
        ({"outcomes": pd.concat([OUTCOMES] * 2)}, "outcomes lists record 'a' twice"),
        ({"channels": ["map:cuff"]}, "no record has a channel 'cuff'; the channels are: map"),
        ({"channels": "map"}, "channels must be a list of names"),
        ({"plausible": {"hr": (1, 2)}}, "'hr', which is not among the channels"),
        ({"plausible": {"map": (2, 1)}}, "range of 'map' must rise"),
        ({"min_valid": 301}, "neither it nor min_valid may exceed first"),
        ({"min_valid": 300}, "no record is left .* 1 with fewer than 5 valid steps of map"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    defaults = {"records": {"a": record(map=[70] * 4)}, "outcomes": OUTCOMES, "outcome": "died"}
    with pytest.raises(ValueError, match=message):
        series_from_records(**defaults | GRID | arguments)


def test_challenge2012_accounts_for_all_4000_stays(real_data):
    folder = real_data / "challenge2012"
    outcomes = read_outcomes(folder / "outcomes.csv", ["In-hospital_death", "SAPS-I"])
    cohort = series_from_records(
        read_table(folder / "vitals.csv.gz"),
        outcomes,
        "In-hospital_death",
        acuity="SAPS-I",
        channels=["hr", "map:nibp_map"],
        step=3600,
        first=48 * 3600,
    )
    assert len(cohort) + len(cohort.excluded) == 4000
    assert len(cohort) > 3800
    assert np.nanmin(cohort.acuity) >= 0
    assert max(map(len, cohort.series)) == 49


def test_a_score_whose_scale_goes_below_zero_keeps_its_values():
    outcomes = pd.DataFrame({"died": [0, 0, 1], "logit": [-2.5, -1, 0.5]}, index=list("abc"))
    records = dict.fromkeys("abc", record(map=[70, 71, 72]))
    cohort = series_from_records(records, outcomes, "died", acuity="logit", **GRID)
    assert cohort.acuity.tolist() == [-2.5, -1, 0.5]
