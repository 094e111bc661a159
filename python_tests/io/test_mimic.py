import gzip
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from physio_ext.io import MVHA_DRUGS, Record, link_records, read_mimic_inputs, read_mimic_stays
from physio_ext.io.clinical import mimic_inputs

HOUR = 3600
DAY = datetime(2896, 10, 10)  # Beyond datetime64[ns].
NOREPINEPHRINE, SALINE = 221906, 225158
TABLES = {
    "ICUSTAYS.csv": """SUBJECT_ID,HADM_ID,ICUSTAY_ID,DBSOURCE,INTIME,OUTTIME
1,10,100,metavision,2896-10-10 00:00:00,2896-10-12 00:00:00
1,10,101,metavision,2896-10-12 10:00:00,2896-10-13 00:00:00
2,20,200,carevue,2150-01-01 00:00:00,2150-01-02 00:00:00
2,21,201,both,2151-01-01 00:00:00,
""",
    "patients.csv": """subject_id,gender,dob,dod
2,F,1850-01-01 00:00:00,2153-05-05 00:00:00
1,M,2836-10-10 00:00:00,2896-10-13 00:00:00
""",
    "Admissions.csv": """HADM_ID,DEATHTIME,HOSPITAL_EXPIRE_FLAG
10,2896-10-13 06:00:00,1
20,,0
21,,0
""",
}


def given(start, end, **changes):
    """A row of input events, between two minutes of the day."""
    return {
        "ICUSTAY_ID": 100,
        "STARTTIME": DAY + timedelta(minutes=start),
        "ENDTIME": DAY + timedelta(minutes=end),
        "ITEMID": NOREPINEPHRINE,
        "AMOUNT": 1,
        "AMOUNTUOM": "mg",
        "RATE": 0.1,
        "RATEUOM": "mcg/kg/min",
        "ORDERCOMPONENTTYPEDESCRIPTION": "Main order parameter",
        "ORDERCATEGORYDESCRIPTION": "Continuous Med",
        "STATUSDESCRIPTION": "FinishedRunning",
    } | {name.upper(): value for name, value in changes.items()}


@pytest.fixture
def folder(tmp_path):
    for name, text in TABLES.items():
        (tmp_path / name).write_text(text)
    return tmp_path


@pytest.fixture
def stays(folder):
    return read_mimic_stays(folder)


@pytest.fixture
def inputs(folder):
    def read(rows, **options):
        pd.DataFrame(rows).to_csv(folder / "INPUTEVENTS_MV.csv.gz", index=False)
        return read_mimic_inputs(folder, **options)

    return read


def test_stays_have_their_patients_age_sex_and_death(stays):
    assert list(stays.index) == ["100", "101", "200", "201"]
    assert list(stays["patient"]) == ["1", "1", "2", "2"]
    assert_allclose(stays["age"], [60, 60, 90, 90], atol=0.01)  # Not 300.
    assert_array_equal(stays[["male", "died"]].T, [[1, 1, 0, 0], [1, 1, 0, 0]])
    assert stays.loc["100", "death"] == datetime(2896, 10, 13, 6)
    assert pd.isna(stays.loc["200", "death"])
    assert stays.loc["200", "death_date"] == datetime(2153, 5, 5)
    assert list(stays["inputs_charted"]) == [True, True, False, False]


def test_mimic4_ages_advance_from_the_anchor_year(tmp_path):
    tables = {
        "icu/icustays": "subject_id,hadm_id,stay_id,intime,outtime\n"
        "1,10,100,2154-04-24 23:03:44,2154-05-02 15:55:21\n2,20,200,2150-01-01,2150-01-02\n",
        "hosp/patients": "subject_id,gender,anchor_age,anchor_year,dod\n"
        "1,F,50,2150,\n2,M,91,2150,\n",
        "hosp/admissions": "hadm_id,deathtime,hospital_expire_flag\n10,,0\n20,,0\n",
    }
    for name, text in tables.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.csv.gz").write_bytes(gzip.compress(text.encode()))
    stays = read_mimic_stays(tmp_path)
    assert list(stays["age"]) == [54, 90]
    assert stays["inputs_charted"].all()


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("ICUSTAYS.csv", "DBSOURCE", "SOURCE", "no column 'dbsource'"),
        ("ICUSTAYS.csv", "2,21,", "2,22,", "row 4, column 'hadm_id': '22' is not in .*Admissions"),
        ("ICUSTAYS.csv", "2151-01-01 00:00:00", "soon", "row 4, column 'intime': 'soon' is not a"),
        ("patients.csv", ",", " ", "not MIMIC's table"),
    ],
)
def test_a_damaged_table_is_named(folder, name, old, new, message):
    (folder / name).write_text(TABLES[name].replace(old, new))
    with pytest.raises(ValueError, match=f"{name}: {message}"):
        read_mimic_stays(folder)


def test_a_missing_or_truncated_table_is_an_error(folder, inputs):
    with pytest.raises(FileNotFoundError, match=r"no inputevents_mv\.csv"):
        read_mimic_inputs(folder)
    inputs([given(minute, minute + 1) for minute in range(300)])
    path = folder / "INPUTEVENTS_MV.csv.gz"
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match="cannot be read"):
        read_mimic_inputs(folder)


def test_starts_boluses_rate_changes_and_new_bags_are_told_apart(inputs):
    rows = [
        ("start", given(0, 1, statusdescription="Changed")),  # One minute, yet no bolus.
        ("rate_change", given(1, 60, rate=0.102)),
        ("bolus", given(30, 31, rate=None, ordercategorydescription="Drug Push")),
        ("start", given(40, 50, itemid=221749)),
        ("continuation", given(50, 55, itemid=229630)),  # The same drug, from another item.
        ("continuation", given(60, 90, rate=0.1021, statusdescription="Paused")),
        ("rate_change", given(93, 100, rate=0.2, statusdescription="Stopped")),
        ("start", given(200, 400, rate=0.2)),
        ("start", given(205, 300, rate=0.2, icustay_id=101)),
        ("rate_change", given(210, 220, rate=0.3)),
        ("rate_change", given(350, 360, rate=0.4)),  # The row from 200 is still running.
    ]
    kinds, table = zip(*rows, strict=True)
    assert tuple(inputs(table[::-1]).table["kind"]) == kinds
    assert inputs(table, max_pause=0).table["kind"][6] == "start"


def test_each_filter_is_counted(inputs):
    events = inputs(
        [
            given(5, 9, itemid=SALINE, ordercomponenttypedescription="Mixed solution"),
            given(5, 9, itemid=SALINE),
            given(0, 5, statusdescription="Rewritten", cancelreason=0),
            given(9, 5, statusdescription="Rewritten", cancelreason=2, amount=-1),
            given(5, 9, icustay_id=None),  # The other ids are now saved as floats.
            given(5, 9, icustay_id=999),
            given(5, 9, icustay_id=201),
            given(9, 5),
            given(5, 9, amount=0),
            given(5, 9),
        ]
    )
    assert events.dropped == {
        "diluent": 1,
        "another item": 1,
        "rewritten": 2,
        "no stay id": 1,
        "not among the stays": 1,
        "stay not wholly in MetaVision": 1,
        "times missing or reversed": 1,
        "nothing given": 1,
    }
    (event,) = events.on_clock("100", DAY + timedelta(minutes=6)).itertuples()
    assert (event.name, event.kind, event.time, event.end) == ("norepinephrine", "start", -60, 180)


@pytest.mark.parametrize("item", [NOREPINEPHRINE, SALINE])
def test_stays_without_metavision_are_unlabelled_and_not_negative(inputs, item):
    events = inputs([given(0, 5, itemid=item)])
    assert events.on_clock("101", DAY).empty
    assert all(events.on_clock(stay, DAY) is None for stay in ("200", "201", "999", np.nan))


def test_other_drugs_can_be_chosen(inputs):
    diluent = given(0, 5, itemid=SALINE, ordercomponenttypedescription="Mixed solution")
    rows = [given(0, 5), diluent, given(9, 10, itemid=SALINE, ordercategorydescription="Bolus")]
    table = inputs(rows, drugs={"saline": SALINE}).table
    assert table[["name", "kind"]].to_numpy().tolist() == [["saline", "bolus"]]
    for drugs, message in [
        (["dopamine"], "must map names to item ids"),
        ({"a": "dopamine"}, "must be item ids"),
        ({"a": [1], "b": [1]}, "under both 'a' and 'b'"),
    ]:
        with pytest.raises(ValueError, match=message):
            inputs(rows, drugs=drugs)


def test_memory_does_not_grow_with_the_rows_left_out(folder, inputs, monkeypatch):
    header, other, drug = (
        pd.DataFrame([given(0, 5, itemid=SALINE), given(0, 5)]).to_csv(index=False).splitlines(True)
    )
    (folder / "inputevents_mv.csv").write_text(header + (other * 9_999 + drug) * 100)
    held, survivors = [], mimic_inputs._survivors

    def spy(*arguments):
        held.append(pa.total_allocated_bytes())
        return survivors(*arguments)

    monkeypatch.setattr(mimic_inputs, "_survivors", spy)
    before = pa.total_allocated_bytes()
    events = read_mimic_inputs(folder)
    assert (len(events.table), events.dropped["another item"]) == (100, 999_900)
    assert max(held) - before < 0.6 * (folder / "inputevents_mv.csv").stat().st_size


@pytest.mark.parametrize(
    ("subject", "start", "hours", "stay", "reason"),
    [
        ("1", 1, 5, "100", None),
        ("p000001", -3, 5, "100", None),
        (1, -13, 1, "100", None),  # Ends exactly the slack before the stay.
        ("s00001", 47, 2, "100", None),  # Overlapping one stay beats being near another.
        ("1", 60, 0, "101", None),
        ("1", -13, 0.9, None, "no stay within the slack"),
        ("1", 24 * 900, 5, None, "no stay within the slack"),
        ("1", 40, 24, None, "ambiguous: overlaps several stays"),
        ("1", 50, 2, None, "ambiguous: between stays"),
        ("10", 1, 5, None, "the subject has no stay"),
        (None, 1, 5, None, "the record names no subject"),
        ("1", None, 5, None, "the record has no date"),
    ],
)
def test_a_record_has_a_stay_or_a_reason(stays, subject, start, hours, stay, reason):
    start = None if start is None else DAY + timedelta(hours=start)
    link = link_records([("r", subject, start, hours * HOUR)], stays).loc["r"]
    assert link[["stay", "reason"]].dropna().tolist() == [stay or reason]
    assert pd.isna(link["died"]) == pd.isna(link["death"]) == (stay is None)


def test_a_linked_stay_is_on_the_records_clock(stays):
    start = DAY - timedelta(hours=1)
    record = Record.from_arrays({"HR": np.ones(180)}, rate=1 / 60, start=start, subject="1")
    link = link_records({"record": record}, stays).loc["record"]
    times = link[["overlap", "stay_start", "stay_end", "death"]].to_numpy(float)
    assert_allclose(times / HOUR, [2, 1, 49, 79])
    assert (link["patient"], link["male"], link["inputs_charted"]) == ("1", 1, True)


def test_slack_is_an_option_and_a_stay_may_have_no_end(stays):
    extent = [("r", "2", datetime(2151, 1, 1, 2), 60)]
    link = link_records(extent, stays).loc["r"]
    assert (link["stay"], link["overlap"], pd.isna(link["stay_end"])) == ("201", 0, True)
    assert link_records(extent, stays, slack=0).loc["r", "reason"] == "no stay within the slack"
    assert link_records([], stays).empty


def test_linking_refuses_what_it_cannot_compare(stays):
    extent = ("r", "1", DAY, 60)
    for records, table, options, message in [
        ([extent], stays, {"slack": -1}, "slack must be"),
        ([extent, extent], stays, {}, "two records are named 'r'"),
        ([("r", "1", DAY, np.nan)], stays, {}, "duration must be"),
        ([("r", "1", DAY.replace(tzinfo=UTC), 60)], stays, {}, "record's times have a time zone"),
        ([extent], stays.drop(columns="stay_end"), {}, "stays needs"),
    ]:
        with pytest.raises(ValueError, match=message):
            link_records(records, table, **options)


@pytest.mark.parametrize(
    ("demo", "n_stays", "n_charted", "n_rows", "rewritten", "pushes", "n_subjects"),
    [
        # Of the 32 pushes in MIMIC-III, one was rewritten.
        ("mimic3-demo", 136, 77, 719, 164, 31, 22),
        ("mimic4-demo", 140, 140, 2051, 0, 77, 59),
    ],
)
def test_the_demos_have_their_known_counts(
    real_data, demo, n_stays, n_charted, n_rows, rewritten, pushes, n_subjects
):
    stays = read_mimic_stays(real_data / demo)
    assert (len(stays), stays["patient"].nunique()) == (n_stays, 100)
    assert stays["age"].between(15, 90).all()
    assert (stays["death"].notna() == stays["died"]).all()
    events = read_mimic_inputs(real_data / demo)
    assert len(events.labelled) == n_charted
    assert (len(events.table), events.dropped["rewritten"]) == (n_rows - rewritten, rewritten)
    assert (events.table["kind"] == "bolus").sum() == pushes
    assert stays.loc[events.table["key"], "patient"].nunique() == n_subjects
    minutes = [(stay, s.patient, s.stay_start, 60) for stay, s in stays.iterrows()]
    assert list(link_records(minutes, stays)["stay"]) == list(stays.index)


def test_the_item_ids_are_those_drugs(real_data):
    paths = ["mimic3-demo/D_ITEMS.csv", "mimic4-demo/icu/d_items.csv.gz"]
    items = pd.concat(pd.read_csv(real_data / path) for path in paths)
    labels = dict(zip(items["itemid"], items["label"].str.lower(), strict=True))
    assert len(MVHA_DRUGS) == 18
    for name, ids in MVHA_DRUGS.items():
        assert all(name.replace("isoproterenol", "isuprel") in labels[item] for item in ids)


def test_tables_saved_by_a_spreadsheet_read_the_same(folder):
    clean = read_mimic_stays(folder)
    text = TABLES["ICUSTAYS.csv"].replace(",", ";")
    (folder / "ICUSTAYS.csv").write_text(
        f"\ufeffsep=;\n{text.rstrip()}\n{';' * text.splitlines()[0].count(';')}\n"
    )
    assert read_mimic_stays(folder).equals(clean)
