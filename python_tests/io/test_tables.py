import gzip
import io
import re
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from physio_ext.io import read_table

NAN = np.nan
WIDE = """\
record,time,hr,map
007,2024-03-14 23:58:00,80.5,
007,2024-03-14 23:59:00,81,0
007,2024-03-15 00:01:00,82,88.25
007,2024-03-15 00:02:00,83,
b 1,2024-03-02 08:00:00,60,70
"""
HEADER, *ROWS = WIDE.splitlines()
STAMP = r"(\d{4})-(\d\d)-(\d\d)"


@pytest.fixture
def read(tmp_path):
    def read(content, name="vitals.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, **options)

    return read


def assert_is_wide(records):
    assert sorted(records) == ["007", "b 1"]
    record = records["007"]
    assert (list(record), record.start) == (["hr", "map"], datetime(2024, 3, 14, 23, 58))
    assert (record["map"].rate, record.duration) == (1 / 60, 300)
    assert_array_equal(record["hr"].values, [80.5, 81, NAN, 82, 83])
    assert_array_equal(record["map"].values, [NAN, NAN, NAN, 88.25, NAN])
    assert records["b 1"].start == datetime(2024, 3, 2, 8)


SPELLINGS = {
    "clean": WIDE,
    "semicolons and decimal commas": WIDE.replace(",", ";").replace(".", ","),
    "quoted decimal commas": re.sub(r"(\d+)\.(\d+)", r'"\1,\2"', WIDE),
    "tabs": WIDE.replace(",", "\t"),
    "BOM and CRLF": "\ufeff" + WIDE.replace("\n", "\r\n"),
    "padding": WIDE.replace(",", " , "),
    "capitals and units": WIDE.replace(HEADER, "Record ID,TIME,HR (bpm),MAP [mmHg]"),
    "title": "Vitals, ward 3\nTime,12:00,,\n\n" + WIDE,
    "empty rows": WIDE.replace("\n", "\n\n,,,\n  \n"),
    "trailing separators": "\n".join([HEADER, *(row + "," for row in ROWS)]),
    "row numbers": "\n".join(["," + HEADER, *(f"{i},{row}" for i, row in enumerate(ROWS))]),
    "reversed": "\n".join([HEADER, *ROWS[::-1]]),
    "repeated rows": "\n".join([HEADER, *ROWS, *ROWS]),
    "missing words": WIDE.replace(",\n", ",N/A\n"),
    "no-break space": WIDE.replace("b 1", "b\xa01"),
    "day first": re.sub(STAMP, r"\3.\2.\1", WIDE),
    "month first": re.sub(STAMP, r"\2/\3/\1", WIDE),
    "month names": re.sub(STAMP, r"\3 Mar \1", WIDE),
    "weekdays": re.sub(STAMP, r"Thu \3/\2/\1", WIDE),
    "ordinals": re.sub(STAMP, r'"March \3th, \1"', WIDE)
    .replace('" ', " ")
    .replace(":00,", ':00",'),
    "twelve hours": re.sub(
        r" (\d\d)(:\S{5})", lambda m: f" {int(m[1]) % 12 or 12}{m[2]} {'AP'[m[1] > '11']}M", WIDE
    ),
    "one trailing separator": WIDE.replace("88.25", "88.25,"),
    "date column": re.sub(STAMP + " ", r"\1-\2-\3,", WIDE).replace("time", "date,time"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_table_reads_the_same_however_it_was_saved(read, spelling):
    assert_is_wide(read(SPELLINGS[spelling]))


def test_every_container_gives_the_same_records(read):
    frame = pd.read_csv(io.StringIO(WIDE), dtype={"record": "category"}, parse_dates=["time"])
    assert_is_wide(read(gzip.compress(WIDE.encode()), "vitals.csv.gz"))
    assert_is_wide(read(WIDE.encode("utf-16"), encoding="utf-16"))
    assert_is_wide(read(frame.to_parquet(), "vitals.parquet"))
    assert_is_wide(read_table(frame))
    assert_is_wide(read_table(frame.set_index(["record", "time"])))
    assert_is_wide(read_table(frame.astype(object)))


def test_a_long_table_gives_the_same_records_as_a_wide_one():
    frame = pd.read_csv(io.StringIO(WIDE), dtype=str).melt(["record", "time"])
    assert_is_wide(read_table(frame))


def test_columns_can_be_named(read):
    text = "bed,who,at,what,x,unit\n1,p7,7,HF,60,bpm\n1,p7,9,hf,62,\n1,p7,9,note,calm,\n"
    names = {"record": "bed", "subject": "who", "time": "at", "channel": "what", "value": "x"}
    record = read(text, **names, time_unit="min", aliases={"HF": "hr"}, channels=["hr"])["1"]
    assert (list(record), record.subject, record["hr"].unit) == (["hr"], "p7", "bpm")
    assert_array_equal(record["hr"].times, [420, 540])


def test_elapsed_time_keeps_its_zero(read):
    records = read("record,time,hr\na,120,1\na,180,2\nb,-30,1\nb,30,2\n")
    assert_array_equal(records["a"]["hr"].values, [NAN, NAN, 1, 2])
    assert_array_equal(records["b"]["hr"].times, [-30, 30])
    assert (records["b"]["hr"].rate, records["b"].start) == (None, None)


def test_readings_at_one_time_are_averaged_without_the_missing_ones(read):
    record = read("time,hr\n0,60\n0,0\n0,70\n0,\n1,0\n1,0\n")["vitals"]
    assert_array_equal(record["hr"].values, [65, NAN])


def test_a_long_table_keeps_native_rates_through_rounded_times():
    times = np.concatenate([(np.arange(1080) / 360).round(3), [0, 1, 2], [0.4, 2.1]])
    channels = ["ecg"] * 1080 + ["hr"] * 3 + ["nibp_map"] * 2
    record = read_table(pd.DataFrame({"time": times, "channel": channels, "value": 1}))["record"]
    found = [(signal.rate, len(signal)) for signal in record.values()]
    assert found == [(360, 1080), (1, 3), (None, 2)]


@pytest.mark.parametrize(
    ("column", "cells", "options", "start"),
    [
        ("time", "2896-10-10 00:31|2896-10-10 00:32", {}, datetime(2896, 10, 10, 0, 31)),
        (
            "time",
            "2024-03-31 01:59+01:00|2024-03-31 03:00+02:00",
            {},
            datetime(2024, 3, 31, 0, 59, tzinfo=UTC),
        ),
        (
            "time",
            "1/2/24 0:00|1/2/24 0:01",
            {"time_format": "%d/%m/%y %H:%M"},
            datetime(2024, 2, 1),
        ),
        ("time", "86400|86460", {"time_format": "unix"}, datetime(1970, 1, 2, tzinfo=UTC)),
        ("time", "45292|45292.0006944444", {"time_format": "excel"}, datetime(2024, 1, 1)),
        ("time", "00:00|00:01", {"time_unit": "h"}, None),
        ("Time (min)", "0|1", {}, None),
        ("time_ms", "0|60000", {}, None),
        ("time_us", "0|60000000", {}, None),
        ("MinutesSinceAdmission", "0|1", {"time": "MinutesSinceAdmission"}, None),
        ("Time (s)", "00:00:00|00:01:00", {}, None),
        ("time", "00:00|0:01:00", {"time_unit": "min"}, None),
        ("time", "0 days 00:00:00|0 days 00:01:00", {}, None),
        ("time", "13.10.2896 9:30|13.10.2896 9:31", {}, datetime(2896, 10, 13, 9, 30)),
        (
            "time",
            "2024-01-01 1:00 PM GMT+1|2024-01-01 12:01 UTC",
            {},
            datetime(2024, 1, 1, 12, tzinfo=UTC),
        ),
    ],
)
def test_every_kind_of_time_gives_seconds(read, column, cells, options, start):
    text = f"{column},hr\n" + "".join(f"{cell},70\n" for cell in cells.split("|"))
    record = read(text, **options)["vitals"]
    assert record.start == start
    assert_array_equal(record["hr"].times, [0, 60])


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        ("1.234;2,5", {}, 1234),
        ("1,234;2,5", {}, 1.234),
        ("1,234;2.5", {}, 1234),
        ("1 234,5;2", {}, 1234.5),
        ("1,234;2", {"decimal": ","}, 1.234),
    ],
)
def test_the_rest_of_the_table_settles_an_ambiguous_number(read, cells, options, expected):
    assert read(f"time;x;y\n0;{cells}\n", **options)["vitals"]["x"].values[0] == expected


def test_record_names_saved_as_floats_are_whole_numbers_again(read):
    assert list(read("record,time,hr\n12.0,0,60\n")) == ["12"]
    assert list(read("record,time,hr\n1.0,0,60\n1.10,0,60\n")) == ["1.0", "1.10"]


def test_a_text_column_is_left_out_with_a_warning(read):
    with pytest.warns(UserWarning, match="column 'note' is text"):
        assert list(read('time,hr,note\n0,60,"two\nlines"\n')["vitals"]) == ["hr"]


def test_line_breaks_in_cells_survive_a_file_of_several_blocks(read):
    note = '"' + "9,9,calm\n" * 100 + '"'
    text = "time,hr,note\n" + "".join(f"{second},60,{note}\n" for second in range(3000))
    assert_array_equal(read(text, channels=["hr"])["vitals"]["hr"].values, [60] * 3000)


def test_a_far_off_row_allocates_no_grid(read):
    signal = read("time,ecg\n0,1\n0.002,1\n0.004,1\n30000000,1\n")["vitals"]["ecg"]
    assert (signal.rate, len(signal)) == (None, 4)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        ("time,hr\n", "the table has no rows"),
        ("when,hr\n0,1\n", r"no time column; name it with time=; the columns are \['when', 'hr'\]"),
        ("record,time\na,0\n", "no column of readings"),
        ("time,hr,hr\n0,1,2\n", "two columns are named 'hr'"),
        ("Title\ntime,hr\n\n0,1\n,\n1,abc\n", "line 6, column 'hr': 'abc' is not a number"),
        ("time,hr\n0,inf\n", "line 2, column 'hr': 'inf' is not finite"),
        ("time,hr\n0,80,5\n", "line 2 has 3 cells but the header has 2"),
        ("time,hr,map\n0,1,2\n1,3", "line 3 has 2 cells but the header has 3"),
        ("time,hr\n0,1\n,2\n", "line 3, column 'time': an empty cell is not a time"),
        ("record,time,hr\n,0,1\n", "line 2, column 'record': an empty cell needs a name"),
        ("time;x\n0;1.234\n", "'1.234' could hold a decimal mark or a thousands separator"),
        ("time,hr\n01/02/2024 10:00,1\n", "line 2.*day or its month first; pass time_format"),
        ("time,hr\n14/03/24 10:00,1\n", "'14/03/24 10:00' is not a time.*pass time_format"),
        ("time,hr\nMon 01/02/2024 10:00,1\n", "day or its month first"),
        ("time,hr\n13/02/2024,1\n02/13/2024,1\n", "day or its month first"),
        ("time,hr\n10:00:00.0000 AM,1\n", "is not a time"),
        ("time,hr\n0000-01-01 00:00,1\n", "is not a time"),
        ("time,hr\n2024-01-01 10:00,1\n2024,1\n", "line 3.*is not a time"),
        ("date,time,hr\n2024-01-01,23:00,1\n2024-01-01,,1\n", "line 3.*is not a time"),
        ("date,hour,hr\n2024-01-01,1,1\n2024-01-02,1,1\n", "midnight of its 'date'"),
        ("record,day,hour,hr\na,1,8,1\na,2,8,1\n", "midnight of its 'day'"),
        ("date,hr\n45292,1\n", "could be seconds or a spreadsheet's date"),
        ('time,hr,note\n0,1,a\n1,2,"b\n2,3,c\n', "quotation mark after line 2 is not closed"),
        ("record,time,hr\n1.23457E+11,0,1\n", "an id that a spreadsheet has rounded"),
        ("record,time,hr\n1,0,1\nNA,0,1\n", "line 3.*'NA' needs a name"),
        ("id,patient,time,hr\n1,p,0,1\n2,p,1,1\n3,p,2,1\n", "'id' differs in every row"),
        ("time,ecg\n" + "0,1\n" * 10, "'ecg' has 10 rows at each time"),
        pytest.param("time,hr\n" + "0" * 2**20, "a line reaches the limit", id="long line"),
        ("time,hr\n23:59,1\n00:00,1\n", "could be a time of day or elapsed time"),
        ("time,hr\n45292.5,1\n", "could be seconds or a spreadsheet's date"),
        ("time,hr\n1700000000,1\n", "time_format='unix'"),
        ("time,hr\n2024-01-01 10:00Z,1\n2024-01-01 11:00,1\n", "line 3.*without a time zone"),
        (WIDE.replace("2024-03-15 00:01", "1924-03-15 00:01"), "line 4.*'1924.*last 36,525 days"),
        ("bed,time,hr\n1,0,60\n2,0,70\n", "no record column; pass record='bed'"),
        ("record,time,kind,value\na,0,HR,1\n", "no channel column for the values in 'value'"),
        ("record,time,kind,x\na,0,HR,1\n", "column 'kind' holds channel names"),
        ("record,subject,time,hr\na,1,0,1\na,2,1,1\n", "line 3.*earlier subject of its record"),
        ("time,channel,value,unit\n0,T,37,C\n1,T,99,F\n", "line 3.*earlier unit of its channel"),
        ("time,hr\n0,é\n".encode("cp1252"), "not utf-8 text.*encoding='cp1252'"),
    ],
)
def test_bad_tables_name_the_cause(read, content, message):
    with pytest.raises(ValueError, match=rf"vitals\.csv: .*{message}"):
        read(content)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cut.csv.gz", "cannot be read as a table"),
        ("not.parquet", "cannot be read as a table"),
        ("frame.pkl", "not read; save it as CSV or Parquet"),
    ],
)
def test_unreadable_files_name_the_cause(read, name, message):
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        read(gzip.compress(WIDE.encode())[:-20], name)


def test_only_existing_local_files_are_read(tmp_path):
    (tmp_path / "vitals.csv").write_text(WIDE)
    with pytest.raises(ValueError, match="only local files are read"):
        read_table((tmp_path / "vitals.csv").as_uri())
    with pytest.raises(FileNotFoundError, match=r"absent\.csv: no such file"):
        read_table(tmp_path / "absent.csv")


def test_challenge2009_has_one_value_a_minute(real_data):
    path = real_data / "challenge2009/vitals.csv.gz"
    records, frame = read_table(path), pd.read_csv(path)
    assert len(records) == 56
    for name, rows in frame.groupby("record"):
        assert records[name].start == datetime.fromisoformat(rows["time"].iloc[0])
        for channel in ("hr", "sbp", "dbp", "map"):
            assert records[name][channel].rate == 1 / 60
            assert_array_equal(records[name][channel].values, rows[channel].replace(0, NAN))


def test_challenge2012_gives_hourly_means_since_admission(real_data):
    path = real_data / "challenge2012/vitals.csv.gz"
    records, frame = read_table(path), pd.read_csv(path, dtype={"record": str})
    assert len(records) == frame["record"].nunique()
    assert all(signal.rate is None for record in records.values() for signal in record.values())
    for source, name in [("HR", "hr"), ("MAP", "map"), ("NIMAP", "nibp_map")]:
        rows = frame[(frame["channel"] == source) & (frame["value"] != 0)]
        rows = rows.groupby(["record", "time"], as_index=False)["value"].mean()
        expected = rows.groupby(["record", -(-rows["time"] // 3600)])["value"].mean()
        hourly = {r: records[r][name].resample(1 / 3600).values for r in rows["record"].unique()}
        assert_allclose([hourly[r][hour] for r, hour in expected.index], expected)
        assert sum(np.isfinite(values).sum() for values in hourly.values()) == len(expected)


@pytest.mark.parametrize("column", ["admission_id", "Visit ID"])
def test_a_patients_stays_are_not_averaged_together(column):
    table = pd.DataFrame({"patient": "p", column: ["a", "b"], "time": 0, "hr": [60, 100]})
    found = [(one.subject, *one["hr"].values) for one in read_table(table).values()]
    assert found == [("p", 60), ("p", 100)]


@pytest.mark.parametrize("long", [False, True])
@pytest.mark.parametrize(
    ("column", "times"),
    [
        ("episode", [0, 60, 120, 180, 240, 300]),
        ("Aufenthalt", [0, 60, 120, 0, 60, 120]),
        ("Aufenthalt", [0, 60, 120, 90_000, 90_060, 90_120]),
    ],
)
def test_stays_under_an_unlisted_name_are_not_merged_unasked(column, times, long):
    table = pd.DataFrame({"patient": "p", column: [1, 1, 1, 2, 2, 2], "time": times, "hr": 60})
    table = table.melt(["patient", column, "time"]) if long else table
    with pytest.raises(ValueError, match=f"stays of one 'patient'; pass record='{column}'"):
        read_table(table)
    assert list(read_table(table, record=column)) == ["1", "2"]
    assert list(read_table(table, record="patient")) == ["p"]


def test_an_unknown_channel_is_not_taken_for_stays():
    times = [0, 60, 60, 120, 180, 90_000, 90_060]
    table = {"patient": "p", "time": times, "peep": [5, 5, 5, 8, 8, 5, 5], "x": range(7)}
    assert list(read_table(pd.DataFrame(table))["p"]) == ["peep", "x"]


def test_ids_units_and_names_are_compared_as_a_person_would():
    table = pd.DataFrame(
        {
            "record": 123456789012.0,
            "subject": ["12.0", "12", "NA", "12"],
            "time": range(4),
            "channel": ["T1.5", "T15", "hr", "hr"],
            "value": 1,
            "unit": ["C", "C", "bpm", "/min"],
        }
    )
    record = read_table(table, channels="T15", optional="hr")["123456789012"]
    assert (record.subject, list(record), len(record["T15"])) == ("12", ["T15", "hr"], 1)


def test_a_parquet_file_of_too_many_cells_is_refused(read, monkeypatch):
    monkeypatch.setattr("physio_ext.io.sheet.MAX_CELLS", 3)
    with pytest.raises(ValueError, match="it has 4 cells, and the limit is 3"):
        read(pd.DataFrame({"time": [0, 1], "hr": 60}).to_parquet(), "vitals.parquet")
