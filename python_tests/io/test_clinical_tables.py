"""VitalDB's clinical table, and users' own tables of demographics and events."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from physio_ext.io import read_demographics, read_events, read_table, read_vitaldb_cases

CASES = """\ufeffcaseid,subjectid,caseend,anestart,aneend,dis,icu_days,death_inhosp,age,sex,height,\
weight,optype,preop_hb,intraop_eph
1,59,11542,-552,10848,627780,0,0,77,M,160.2,67.5,Stomach,14.1,10
2,59,15741,-1039,-3691470000,1506840,9,1,>89,F,167.3,54.8,,,20
"""


@pytest.fixture
def save(tmp_path):
    def save(text, name="table.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return save


@pytest.fixture
def records():
    return read_table(pd.DataFrame({"stay_id": ["007", "8"], "time": 0, "hr": 60}))


@pytest.mark.parametrize("age", [">89", "90"])
def test_vitaldb_cases_hold_nothing_that_leaks(save, age):
    cases = read_vitaldb_cases(save(CASES.replace(">89", age), "clinical_data.csv").parent)
    expected = {
        "patient": ["59", "59"],
        "age": [77, 90],
        "male": [1, 0],
        "height": [160.2, 167.3],
        "weight": [67.5, 54.8],
        "died": [0, 1],
        "death": [np.nan, 1506840],
        "anaesthesia_start": [-552, -1039],
        "anaesthesia_end": [10848, np.nan],
        "case_end": [11542, 15741],
        "optype": ["Stomach", np.nan],
        "preop_hb": [14.1, np.nan],
    }
    expected = pd.DataFrame(expected, pd.Index(["1", "2"], name="record"))
    pd.testing.assert_frame_equal(cases, expected, check_dtype=False)


def test_vitaldb_cases_are_found_by_file_name(save):
    cases = read_vitaldb_cases(save(CASES), records=["0002", "1"])
    assert cases["age"].to_dict() == {"0002": 90, "1": 77}
    with pytest.raises(ValueError, match="no case for record '0020'"):
        read_vitaldb_cases(save(CASES), records=["1", "0020"])


def test_the_real_vitaldb_table_has_its_known_counts(real_data):
    cases = read_vitaldb_cases(real_data / "vitaldb")
    assert (len(cases), cases["patient"].nunique()) == (6388, 6090)
    assert ((cases["age"] == 90).sum(), cases["died"].sum()) == (8, 57)
    assert cases[["age", "male", "height", "weight"]].notna().all(axis=None)
    assert not cases.columns.str.startswith("intraop").any()


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("id,age,sex,height,weight\n007,61,M,177.8,90.7\n8,>89,F,,-1\n", {}),
        ("Ward 4\n\nID;Age (years);Gender;Height [m];Weight_kg\n007;61;male;1,778;90,7\n"
         "8;90+;Female ;NA;0\n", {}),
        ("id,AgeMonths,male,height (in),Weight (lbs)\n007,732,yes,70,200\n8,1080,no,-,-\n", {}),
        ("nr,alter,sex,height,weight\n007,61,2.0,177.8,90.7\n8,90,1.0,,\n",
         {"record": "nr", "columns": {"age": "Alter"}, "male": 2}),
    ],
)  # fmt: skip
def test_demographics_come_back_in_years_cm_and_kg(save, text, options):
    table = read_demographics(save(text), **options)
    assert (list(table.index), list(table)) == (["007", "8"], ["age", "male", "height", "weight"])
    assert_allclose(table, [[61, 1, 177.8, 90.7], [90, 0, np.nan, np.nan]], atol=0.02)


def test_demographics_are_named_like_the_records(save, records):
    table = read_demographics(save("id,mrn,stay,sex\n1,a,8,unknown\n2,a,007,f\n"), records=records)
    assert list(table.index) == ["8", "007"]
    assert_array_equal(table["male"], [np.nan, 0])
    assert list(table["patient"]) == ["a", "a"]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("id,sex\na,1\nb,2\n", {}, "line 2, column 'sex': '1' is not M or F; pass the code"),
        ("id,sex\na,1\nb,2\nc,2\nd,9\n", {"male": 1}, "line 5.*'9' is a third code"),
        ("id,sex\na,M\nb,F\n", {"male": 1}, "'M' means male"),
        ("id,sex\na,Male\n", {"male": "M"}, "'Male' means male"),
        ("id,male\na,2\n", {}, "is neither 1 nor 0"),
        ("id,height\na,1.78\n", {}, "'1.78' is outside 20 to 275 cm.*its unit"),
        ("id,age,height\na,50,70\n", {}, "too short for an adult"),
        ("id,age\na,300\n", {}, "'300' is outside 0 to 125 years"),
        ("id,age\na,60-69\n", {}, "'60-69' is not a number"),
        ("id,age\na,1\na,2\n", {}, "is a duplicate"),
        ("id,alter\na,1\n", {}, "no column of age.*columns="),
        ("id,age\na,1\n", {"columns": {"bmi": "age"}}, r"not \['bmi'\]"),
        ("id,age,Weight (st)\na,50,11\n", {}, r"'Weight \(st\)' has a unit that is not"),
    ],
)
def test_doubtful_demographics_are_errors(save, text, options, message):
    with pytest.raises(ValueError, match=message):
        read_demographics(save(text), **options)


@pytest.mark.parametrize(
    ("text", "zone"),
    [
        ("stay_id,time,drug\n007,2896-10-13 09:30,Esmolol\n007,2896-10-13 07:59,dopamine\n", None),
        ("Stay;Date;Time;Event\n007;13.10.2896;9:30;esmolol\n007;13.10.2896;7:59;Dopamine\n", None),
        ("stay,start,name\n007,2896-10-13T11:30+02:00,esmolol\n"
         "007,2896-10-13T07:59Z,dopamine\n", UTC),
        ("stay_id,time (min),event\n007,90,esmolol\n007,-1,dopamine\n007,90,ESMOLOL\n", None),
    ],
)  # fmt: skip
def test_events_come_on_the_records_clock(save, records, text, zone):
    events = read_events(save(text), records=records)
    start = datetime(2896, 10, 13, 8, tzinfo=zone)
    found = events.on_clock("007", start)
    assert found.to_dict("list") == {"time": [-60, 5400], "name": ["dopamine", "esmolol"]}
    assert events.on_clock("8", start).empty
    assert events.on_clock("9", start) is None


def test_dropped_events_are_counted(save, records):
    events = read_events(save("stay,time\n8,5\n8,5\n9,5\n7,5\n"), records=records)
    assert events.dropped == {"not among the records": 1, "repeated": 1}
    assert len(events.on_clock("007")) == 1  # As a spreadsheet saves that name.
    assert events.on_clock("8").to_dict("list") == {"time": [5], "name": ["event"]}


def test_events_that_cannot_be_placed_are_errors(save, records):
    with pytest.raises(ValueError, match=r"'9' is none of the records, such as \['007', '8'\]"):
        read_events(save("stay,time\n9,5\n"), records=records)
    with pytest.raises(ValueError, match="no time column"):
        read_events(save("stay,when\n7,5\n"))
    with pytest.raises(ValueError, match="time_format='unix'"):
        read_events(save("stay,time\n7,1700000000\n"))
    events = read_events(save("stay,time\n7,2024-01-01T10:00Z\n"))
    with pytest.raises(ValueError, match="need the date and time at which the record starts"):
        events.on_clock("7")
    with pytest.raises(ValueError, match="table's times have a time zone and the record's have"):
        events.on_clock("7", datetime(2024, 1, 1))
