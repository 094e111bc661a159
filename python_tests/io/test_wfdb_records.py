import gzip
import socket
import tracemalloc
from datetime import datetime

import numpy as np
import pandas as pd
import pytest
import wfdb
from numpy.testing import assert_allclose, assert_array_equal

import physio_ext as px
from physio_ext.cohorts.simulator.wfdb_writer import write_master, write_wfdb

NAN = np.nan
INVALID = -32768


@pytest.fixture
def segmented(tmp_path):
    """2 s of II and ABP, a gap of 1 s, and 2 s of ABP alone with another gain."""
    write_wfdb(tmp_path / "a", {"ABP": np.arange(250), "II": np.full(250, 5)})
    write_wfdb(tmp_path / "b", {"ABP": np.arange(250)}, gain="2(-100)/mmHg")
    segments = [("a", 250), ("~", 125), ("b", 250)]
    path = tmp_path / "p000123-2896-10-10-00-31"
    return write_master(path, ["II", "ABP", "PLETH"], segments, "00:31:25.894 10/10/2896")


@pytest.fixture
def mimic4(tmp_path):
    counts = {"II": np.arange(4000), "Pleth": np.arange(2000), "Resp": np.arange(1000)}
    path = write_wfdb(tmp_path / "83411188", counts, "62.4725/999.56", comments=["# subject_id 17"])
    rows = '"time","ABPm [mmHg]","HR [bpm]","Rhythm"\n9995.6,70,,SR\n0,0,60,\n9995.6,72,61,\n'
    (tmp_path / "83411188n.csv.gz").write_bytes(gzip.compress(rows.encode()))
    return path


def test_segments_keep_their_own_gain_and_gaps_are_nan(segmented):
    record = px.read(segmented)
    expected = np.r_[np.arange(250) / 10, np.full(125, NAN), (np.arange(250) + 100) / 2]
    assert_allclose(record["abp"].values, expected, rtol=1e-6)
    assert_array_equal(record["ecg"].values, np.r_[np.full(250, 0.5), np.full(375, NAN)])
    assert np.isnan(record["ppg"].values).all()
    assert (record.subject, record.duration) == ("123", 5)
    assert record.start == datetime(2896, 10, 10, 0, 31, 25, 894000)


@pytest.mark.parametrize(("start", "stop"), [(1, 4), (2, 3), (0, 0.008), (3, 99), (1.003, None)])
def test_a_range_is_a_slice_of_the_whole(segmented, start, stop):
    whole, part = px.read(segmented), px.read(segmented, channels=["abp"], start=start, stop=stop)
    assert list(part) == ["abp"]
    expected = whole["abp"].values[int(start * 125) : stop and round(stop * 125)]
    assert_array_equal(part["abp"].values, expected)
    assert (part.start - whole.start).total_seconds() == pytest.approx(start)


def test_segments_outside_the_request_are_not_decoded(segmented):
    segmented.with_name("b.dat").unlink()
    assert len(px.read(segmented, stop=3)["abp"]) == 375
    assert len(px.read(segmented, channels=["ecg"])["ecg"]) == 625
    with pytest.raises(FileNotFoundError, match=r"00-31\.hea: b\.dat is missing"):
        px.read(segmented)


def test_a_window_of_a_three_day_record_takes_little_memory(tmp_path):
    write_wfdb(tmp_path / "hour", {"ABP": np.arange(450_000) % 1000})
    path = write_master(tmp_path / "days", ["ABP"], [("hour", 450_000)] * 72)
    assert px.read(path).duration == 3 * 86400
    tracemalloc.start()
    window = px.read(path, start=71 * 3600 - 10, stop=71 * 3600 + 10)["abp"].values
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(window, np.arange(-1250, 1250) % 1000 / 10, rtol=1e-6)
    assert peak < 1e6


def test_every_sample_of_a_frame_is_kept_and_an_invalid_one_voids_only_itself(tmp_path):
    path = write_wfdb(tmp_path / "r", {"II": [10, INVALID, 30, 40], "ABP": [800, 900]})
    record = px.read(path)
    assert_array_equal(record["ecg"].values, [1, NAN, 3, 4])
    assert (record["ecg"].rate, record["abp"].rate) == (250, 125)
    assert_array_equal(px.read(path, start=0.004, stop=0.012)["ecg"].values, [NAN, 3])


@pytest.mark.parametrize("fmt", ["16", "212", "80", "508", "516", "524"])
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_each_format_has_its_own_invalid_sample(tmp_path, fmt):
    values = np.array([[1.5], [NAN], [-2], [0]])
    wfdb.wrsamp(
        "r", 125, ["mV"], ["II"], values, fmt=[fmt], adc_gain=[10], baseline=[0], write_dir=tmp_path
    )
    assert_array_equal(px.read(tmp_path / "r")["ecg"].values, values[:, 0])


@pytest.mark.parametrize(
    ("rate", "period"), [("1", 1), ("0.016666667", 60), ("0.0166666666667/125", 60)]
)
def test_numerics_have_a_whole_period_and_no_zeros(tmp_path, rate, period):
    counts = {"ABPMean": [651, 0, 700], "PAPMean": [1, 0, 1], "RESP": [1, 1, 1], "ABP": [1, 1, 1]}
    record = px.read(write_wfdb(tmp_path / "s00042-2896-10-10-00-31n", counts, rate))
    assert list(record) == ["map", "PAPMean", "resp_rate", "ABP"]
    assert_array_equal(record["map"].times, [0, period, 2 * period])
    assert_array_equal(record["map"].values, [65.1, NAN, 70])
    assert record.subject == "42"


def test_numerics_keep_their_times_if_start_lies_between_them(tmp_path):
    path = write_wfdb(tmp_path / "r", {"HR": [600, 610, 620, 630]}, "0.016666667")
    assert px.read(path, start=60)["hr"].rate == 1 / 60
    between = px.read(path, start=90)["hr"]
    assert (between.times.tolist(), between.values.tolist()) == ([30, 90], [62, 63])


def test_mimic4_numerics_count_the_headers_ticks(mimic4):
    record = px.read(mimic4)
    assert (list(record), record.subject) == (["ecg", "ppg", "resp", "map", "hr"], "17")
    assert_allclose(record["map"].times, [0, 10])
    assert_array_equal(record["map"].values, [NAN, 71])
    assert_allclose(px.read(mimic4, channels=["hr"], start=4)["hr"].times, [6])
    alone = px.read(mimic4.with_name("83411188n.csv.gz"))
    assert list(alone) == ["map", "hr"]
    assert_allclose(alone["hr"].times, [0, 10])


def test_mimic4_numerics_are_read_only_if_asked_for_and_need_their_header(mimic4):
    table = mimic4.with_name("83411188n.csv.gz")
    table.write_bytes(gzip.compress(b'"time","HR [bpm]"\n'))
    assert list(px.read(mimic4)) == ["ecg", "ppg", "resp"]
    table.write_bytes(b"damaged")
    assert list(px.read(mimic4, channels=["ecg"])) == ["ecg"]
    with pytest.raises(ValueError, match=r"83411188n\.csv\.gz: cannot be read"):
        px.read(mimic4)
    mimic4.unlink()
    with pytest.raises(FileNotFoundError, match=r"83411188\.hea is missing"):
        px.read(table)


def test_channels_are_required_or_optional_and_aliases_apply(mimic4):
    record = px.read(mimic4, channels="wave", optional=["hr", "co"], aliases={"Pleth": "wave"})
    assert list(record) == ["wave", "hr"]
    with pytest.raises(
        ValueError, match=r"88\.hea: no channel 'resp_rate'; the channels are.*Resp"
    ):
        px.read(mimic4, channels=["ecg", "resp_rate"])


def test_unnamed_and_repeated_channels_and_a_header_without_a_length(tmp_path):
    np.arange(6, dtype="<i2").tofile(tmp_path / "r.dat")
    (tmp_path / "r.hea").write_text("r 3 100\n" + "r.dat 16 1 16 0 0 0 0 V\n" * 2 + "r.dat 16 1\n")
    values = {name: signal.values.tolist() for name, signal in px.read(tmp_path / "r.dat").items()}
    assert values == {"V": [0, 3], "V #2": [1, 4], "signal 2": [2, 5]}


def test_a_signal_file_stands_for_the_header_that_lists_it(tmp_path):
    write_wfdb(tmp_path / "3975656n", {"HR": [600]}, "1").rename(tmp_path / "stay.hea")
    assert px.read(tmp_path / "3975656n.dat").name == "stay"


def test_a_rewritten_header_is_read_anew(tmp_path):
    for gain, expected in ("1/mV", 8), ("2/mV", 4):
        assert px.read(write_wfdb(tmp_path / "r", {"II": [8]}, gain=gain))["ecg"].values == expected


def test_a_change_of_unit_is_announced(segmented):
    write_wfdb(segmented.with_name("b"), {"ABP": np.arange(250)}, gain="1/kPa")
    with pytest.warns(UserWarning, match="ABP changes its unit from mmHg to kPa"):
        px.read(segmented)


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("", "empty or not a WFDB header"),
        ("time,hr\n0,60", "empty or not a WFDB header"),
        ("r 1 125 500\nr.dat 16", r"r\.dat is truncated"),
        ("r 1 125 4\nr.dat 516", r"r\.dat is truncated, damaged"),
        ("r 2 125 4\nr.dat 16", "announces 2 signals, but lists 1"),
        ("r 1 125 0\n~ 0", "holds no samples"),
        ("r 1 125 2999999999\nr.dat 16", "limit for one read is 1,073,741,824"),
        ("r 2 125 4\nr.dat 16\nr.dat 16x999999999", "limit for one read"),
        ("r 1 125 4\nr.dat 16:99999999999", "skew that is longer"),
        ("r/2 1 125 2999999999\nsound 4\n~ 2999999995", "limit for one read"),
        ("r/2 1 125 9\nsound 4\n~ 4", "announces 2 segments and 9 frames, but lists 2 and 8"),
        ("r/1 1 250 4\nsound 4", "segment sound is not sampled at the record's rate"),
        ("r/1 1 125 4\nr 4", "has segments of its own"),
    ],
)
def test_a_damaged_record_is_refused_with_its_name_and_the_cause(tmp_path, header, message):
    write_wfdb(tmp_path / "sound", {"II": [1, 2, 3, 4]})
    write_wfdb(tmp_path / "r", {"II": [1, 2, 3, 4]}).write_text(header + "\n")
    with pytest.raises(ValueError, match=rf"r\.hea: .*{message}"):
        px.read(tmp_path / "r.hea")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": 5}, "start is 5 s, but the record ends at 5 s"),
        ({"start": -1}, "start must be seconds"),
        ({"start": "1h"}, "start must be seconds"),
        ({"start": 2, "stop": 2}, "stop must be seconds after start=2"),
        ({"channels": []}, "no channel to read"),
    ],
)
def test_an_impossible_request_is_refused(segmented, options, message):
    with pytest.raises(ValueError, match=message):
        px.read(segmented, **options)


@pytest.mark.parametrize("path", ["physionet://db/r", "https://a.invalid/1.vital", "s3://b/r.hea"])
def test_only_local_paths_are_read(path, monkeypatch):
    monkeypatch.delattr(socket, "socket")
    monkeypatch.delattr(socket, "getaddrinfo")
    for function in px.read, px.io.find_records:
        with pytest.raises(ValueError, match="only local files are read"):
            function(path)


def test_a_folder_lists_masters_and_damaged_files_but_no_parts(segmented, tmp_path):
    (below := tmp_path / "below").mkdir()
    (below / "loop").symlink_to(tmp_path)
    lone = write_wfdb(below / "3000003_0003", {"II": [1]})
    for name in "bad.hea", "1.vital", "._1.vital", "notes.csv":
        (below / name).touch()
    assert px.io.find_records(tmp_path) == [below / "1.vital", lone, below / "bad.hea", segmented]
    with pytest.raises(IsADirectoryError, match="find_records"):
        px.read(below)
    with pytest.raises(FileNotFoundError, match="absent: no such folder"):
        px.io.find_records(tmp_path / "absent")


def test_a_table_of_one_record_is_read_like_a_recording(tmp_path):
    table = pd.DataFrame({"time": [0, 60, 120, 180], "HR": [60, 61, 62, 63], "MAP": 70})
    table.to_csv(tmp_path / "bed.csv", index=False)
    for source in table, tmp_path / "bed.csv":
        record = px.read(source, channels=["hr"], optional=["co"], start=60, stop=180)
        assert (list(record), record["hr"].values.tolist()) == (["hr"], [61, 62])
    with pytest.raises(ValueError, match=r"holds 2 records; read it with px\.read_table"):
        px.read(table.assign(record=[1, 1, 2, 2]))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_real_records_equal_wfdbs_older_reader(real_data):
    headers = [path for path in px.io.find_records(real_data) if path.suffix == ".hea"]
    assert len(headers) == 116
    for path in headers:
        record = px.read(path)
        theirs = wfdb.rdrecord(str(path.with_suffix("")), smooth_frames=False)
        for name, values, factor in zip(
            theirs.sig_name, theirs.e_p_signal, theirs.samps_per_frame, strict=True
        ):
            signal = record[name.strip()]
            if theirs.fs <= 1 and not (signal.values == 0).any():
                values = np.where(values == 0, NAN, values)
            assert_allclose(signal.values, values, rtol=2e-7, err_msg=f"{path} {name}")
            assert signal.rate == pytest.approx(theirs.fs * factor)
        assert record.start == theirs.base_datetime


def test_real_minute_numerics_equal_their_bytes(real_data):
    folder = real_data / "mimic3-waveforms/s00001"
    record = px.read(folder / "s00001-2896-10-10-00-31n")
    counts = np.fromfile(folder / "3975656n.dat", "<i2").reshape(-1, 10)
    assert_array_equal(record["map"].values, np.where(counts[:, 3], counts[:, 3] / 10, NAN))
    assert np.isnan(record["map"].values).sum() == 1928
    assert (record.subject, record.start.year, record["map"].times[-1]) == ("1", 2896, 1935 * 60)


def test_real_mimic4_numerics_lie_on_the_waves_clock(real_data):
    folder = real_data / "mimic4-waveforms/82284982"
    record = px.read(folder / "82284982")
    rows = pd.read_csv(folder / "82284982n.csv.gz").dropna(subset="SpO2 [%]")
    assert_allclose(record["spo2"].times, rows["time"] / 999.56)
    assert_array_equal(record["spo2"].values, rows["SpO2 [%]"])
    assert record.subject == "16955095"
    assert "map" not in record
    window = px.read(folder / "82284982", start=590)["ppg"]
    assert_array_equal(window.values, record["ppg"].values[int(590 * window.rate) :])


@pytest.mark.parametrize("name", ["ward [2] é", "a*b", "100% #1"])
def test_a_folders_name_is_not_a_pattern(tmp_path, name):
    for folder, count in (name, 10), ("a-b", 20):
        (tmp_path / folder).mkdir()
        write_wfdb(tmp_path / folder / "r", {"II": [count]})
    assert px.read(tmp_path / name / "r")["ecg"].values.tolist() == [1]
