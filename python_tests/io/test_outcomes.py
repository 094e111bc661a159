import numpy as np
import pytest
from numpy.testing import assert_array_equal

from physio_ext.io import Record, read_outcomes, read_table
from physio_ext.io.keyed import positions


@pytest.fixture
def read(tmp_path):
    def read(text, columns, **options):
        (tmp_path / "outcomes.csv").write_text(text, encoding="utf-8")
        return read_outcomes(tmp_path / "outcomes.csv", columns, **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "RecordID,Score,Died\n007,1.5,1\n8,,0\n",
        "\ufeffOutcomes 2024\n\nrecord; SCORE ;died\n007;1,5;Yes\n;;\n8;NA;no\n",
        "note\tid\tscore\tdied\nx\t007\t1.5\tTRUE\ny\t8\t\tFALSE\n",
    ],
)
def test_columns_come_back_as_floats_under_the_requested_names(read, text):
    outcomes = read(text, ["died", "score"])
    assert (list(outcomes.index), list(outcomes)) == (["007", "8"], ["died", "score"])
    assert_array_equal(outcomes.to_numpy(), [[1, 1.5], [0, np.nan]])


def test_patient_ids_stay_text(read):
    outcomes = read("bed,MRN,died\n1,04,0\n2,04,1\n", ["died"], record="bed", patient="mrn")
    assert outcomes["patient"].to_dict() == {"1": "04", "2": "04"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("record,died\na,0\nb,1\na,0\n", "line 4, column 'record': 'a' is a duplicate"),
        ("record,died\na,maybe\n", "line 2, column 'died': 'maybe' is not a number, yes/no"),
        ("record,dead\na,0\n", r"no column 'died'; the columns are \['record', 'dead'\]"),
        ("record,Died,DIED\na,0,1\n", "could each be 'died'"),
        ("bed,died\na,0\n", "no record column; name it with record="),
        ("record,died\na,1\nTotal,1\n", "line 3.*'Total' is a summary"),
    ],
)
def test_bad_tables_name_the_cause(read, text, message):
    with pytest.raises(ValueError, match=rf"outcomes\.csv: .*{message}"):
        read(text, ["died"])


def test_challenge2012_outcomes_cover_its_records(real_data):
    folder = real_data / "challenge2012"
    outcomes = read_outcomes(folder / "outcomes.csv", ["in-hospital_death", "SAPS-I"])
    assert (len(outcomes), outcomes["in-hospital_death"].sum()) == (4000, 554)
    assert set(read_table(folder / "vitals.csv.gz", channels=["hr"])) <= set(outcomes.index)


def test_outcomes_are_named_by_the_column_that_names_the_records(read, tmp_path):
    (tmp_path / "vitals.csv").write_text("patient,time,hr\n1,0,70\n2,0,80\n")
    records = read_table(tmp_path / "vitals.csv")
    outcomes = read("id,PatientID,died\n1,2,1\n2,1,0\n", ["died"], records=records)
    assert outcomes["died"].to_dict() == {"1": 0, "2": 1}


def test_a_choice_between_like_numbered_ids_is_not_made_silently(read):
    with pytest.raises(ValueError, match="either 'id' or 'patient' could name the records"):
        read("id,patient,died\n1,2,1\n2,1,0\n", ["died"])
    text = "stay_id,patient,died\n1,2,1\n2,3,0\n"
    with pytest.warns(UserWarning, match="either 'stay_id' or 'patient'"):
        assert list(read(text, ["died"]).index) == ["1", "2"]
    with pytest.raises(ValueError, match="either 'stay_id' or 'patient'"):
        read(text, ["died"], records={name: Record(name, []) for name in "23"})


def test_numbers_match_by_value_where_that_is_clear():
    found = positions(["0007", "1234", "8", "b"], ["1,234", "7", "08", "008", "b"])
    assert found.tolist() == [1, 0, -1, 4]
