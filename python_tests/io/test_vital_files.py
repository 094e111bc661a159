import gzip
from datetime import UTC, datetime

import numpy as np
import pytest
import vitaldb
from numpy.testing import assert_allclose, assert_array_equal

import physio_ext as px
from physio_ext.cohorts.simulator.vital_writer import EPOCH, TEXT, data, track, write_vital
from physio_ext.io import vital_packets

NAN = np.nan
COUNTS = np.arange(1000, 1100)


@pytest.fixture
def case(tmp_path):
    """HR from second 0, and a wave of 100 Hz in seconds 200-202 and 203-204."""
    packets = [
        track(1, "Solar8000/PLETH_HR"),
        track(2, "Solar8000/HR"),
        track(3, "EV1000/ART_MBP"),
        track(4, "Solar8000/ART_MBP", dtype="i2", gain=2, offset=9),
        track(5, "SNUADC/ART", 100, "u2", gain=0.5, offset=-450),
        track(6, "Solar8000/PA_MBP"),
        track(7, "EVENT", kind=TEXT),
        *(data(2, second, value) for second, value in [(0, 60), (4.1, 0), (2.3, 61), (2.3, 63)]),
        data(1, 1, 99),
        data(3, 1, 50),
        data(4, 1.5, 80, "i2"),
        *(data(5, second, COUNTS, "u2") for second in (200, 201, 203)),
    ]
    return write_vital(tmp_path / "0001.vital", packets)


def test_waves_are_scaled_and_their_gaps_are_nan_packed_or_not(case):
    packed = case.with_name("packed.vital")
    vitaldb.VitalFile(str(case)).to_vital(str(packed))
    second = COUNTS / 2 - 450
    expected = np.r_[np.full(20_000, NAN), second, second, np.full(100, NAN), second]
    for path in case, packed:
        assert_array_equal(px.read(path)["abp"].values, expected)
        assert_array_equal(
            px.read(path, start=201.5, stop=203.2)["abp"].values, expected[20150:20320]
        )


def test_time_zero_does_not_depend_on_the_tracks_chosen(case):
    record = px.read(case, channels=["abp"])
    assert (list(record), record.name, record.duration) == (["abp"], "0001", 204)
    assert record.start == datetime(2100, 1, 1, tzinfo=UTC)


def test_the_headers_start_is_time_zero(tmp_path):
    packets = [track(1, "HR"), data(1, 5, 60), data(1, -EPOCH, 1)]
    assert px.read(write_vital(tmp_path / "a.vital", packets, start=2))["hr"].times.tolist() == [3]


def test_numerics_keep_their_own_times_and_values(case):
    record = px.read(case)
    assert_allclose(record["hr"].times, [0, 2.3, 4.1], atol=1e-6)
    assert_array_equal(record["hr"].values, [60, 62, NAN])
    assert record["map"].values.tolist() == [80]
    assert_allclose(px.read(case, start=2, stop=4)["hr"].times, [0.3], atol=1e-6)


def test_only_whole_names_match(case):
    record = px.read(case, channels=["HR", "map"])
    assert {name: signal.source_name for name, signal in record.items()} == {
        "hr": "Solar8000/HR",
        "map": "Solar8000/ART_MBP",
        "EV1000/ART_MBP": "EV1000/ART_MBP",
    }
    for name in "PA_MBP", "ecg", "EVENT":
        with pytest.raises(ValueError, match=rf"0001\.vital: no channel '{name}'"):
            px.read(case, channels=[name])


def test_a_fast_tone_is_kept_and_does_not_alias(tmp_path):
    tone = np.sin(2 * np.pi * 60 * np.arange(2000) / 500)
    path = write_vital(tmp_path / "a.vital", [track(1, "SNUADC/ECG_II", 500), data(1, 0, tone)])
    ecg = px.read(path)["ecg"]
    assert_allclose(ecg.values, tone, atol=1e-7)
    assert np.abs(ecg.resample(100).values[200:]).max() < 0.002


@pytest.mark.parametrize(
    ("dtype", "last", "expected"),
    [
        *[("i2", -32768, NAN), ("u2", 65535, NAN), ("i4", -(2**31), NAN), ("u4", 2**32 - 1, NAN)],
        *[("u1", 255, 511), ("i1", -128, -255), ("f4", np.inf, NAN), ("f8", 5e9, NAN)],
    ],
)
def test_every_format_and_its_marker(tmp_path, dtype, last, expected):
    packets = [track(1, "X", 10, dtype, gain=2, offset=1), data(1, 0, [3, last], dtype)]
    values = px.read(write_vital(tmp_path / "a.vital", packets))["X"].values
    assert_array_equal(values, [3 if "f" in dtype else 7, expected])


def test_jitter_under_half_a_sample_leaves_no_holes(tmp_path):
    packets = [track(1, "X", 100), track(2, "HR"), data(2, 0, 60)]
    packets += [data(1, 0.005 + k + 0.003 * np.sin(k), COUNTS) for k in range(20)]
    values = px.read(write_vital(tmp_path / "a.vital", packets))["X"].values
    assert_array_equal(values, np.r_[NAN, np.tile(COUNTS, 20)])


@pytest.mark.parametrize("number", [1, 2])
def test_a_track_declared_again_keeps_both_parts(tmp_path, number):
    packets = [track(1, "A/X", 4, "i2"), data(1, 0, [1, 2], "i2")]
    packets += [track(number, "A/X", 4, "i2", gain=10), data(number, 1, [1, 2], "i2")]
    values = px.read(write_vital(tmp_path / "a.vital", packets))["A/X"].values
    assert_array_equal(values, [1, 2, NAN, NAN, 10, 20])


def test_a_device_number_used_again_does_not_rename_earlier_tracks(tmp_path):
    packets = [track(1, "Solar8000/HR"), data(1, 0, 60), track(1, "Other/HR"), data(1, 1, 99)]
    record = px.read(write_vital(tmp_path / "a.vital", packets))
    assert {name: signal.values.tolist() for name, signal in record.items()} == {
        "hr": [60],
        "Other/HR": [99],
    }


def test_long_runs_of_packets_and_several_gzip_members_read_whole(tmp_path):
    times = np.arange(20_000)
    packets = [track(1, "A"), track(2, "B", dtype="i2"), data(1, times, times)]
    path = write_vital(tmp_path / "a.vital", packets)
    path.write_bytes(path.read_bytes() + gzip.compress(data(2, times, times, "i2")) + bytes(3))
    assert_array_equal([signal.values for signal in px.read(path).values()], [times, times])


def repacked(change):
    return lambda content: gzip.compress(change(gzip.decompress(content)))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: b"", "the file is empty"),
        (lambda content: content[:-40], "the file is truncated"),
        (lambda content: content[:-4], "the file is truncated"),
        (lambda content: content[:-8] + bytes(4) + content[-4:], "corrupt.*CRC"),
        (lambda content: content[:99] + bytes(9) + content[108:], "(corrupt|the file is trunc)"),
        (gzip.decompress, "corrupt, or not a .vital file"),
        (repacked(lambda plain: b"time,hr"), "not a .vital file"),
        (repacked(lambda plain: plain[:-3]), "the file is truncated"),
        (repacked(lambda plain: plain[:7]), "the file is truncated"),
        (repacked(lambda plain: plain[:20]), "the file holds no readings"),
        (
            repacked(lambda plain: plain + bytes([0, 1, 0, 0, 0, 9])),
            "the file has a damaged packet",
        ),
        (repacked(lambda plain: plain + data(2, 9, 1, "u1")), "track 'Solar8000/HR' has damaged"),
        (repacked(lambda plain: plain + track(9, "")), "a track has no name"),
        (repacked(lambda plain: plain + data(2, 1e9, 1)), "its times span 11,574 days"),
        (repacked(lambda plain: plain + data(5, 3e7, [1], "u2")), "this would be .* the limit"),
        (repacked(lambda plain: plain + data(5, 3e6, [1], "u2")), ".*99% of them in gaps"),
        (repacked(lambda plain: plain + track(5, "SNUADC/ART")), ".*both a wave and a numeric"),
        (
            repacked(lambda plain: plain + track(9, "X", 9, "u1", 1e300) + data(9, 0, [1], "u1")),
            "track 'X' has a gain of",
        ),
        (repacked(lambda plain: plain + track(5, "SNUADC/ART", 50)), ".*rate of 100 and 50 Hz"),
    ],
)
def test_damage_is_an_error_that_names_the_file(case, damage, message, capsys):
    case.write_bytes(damage(case.read_bytes()))
    with pytest.raises(ValueError, match=rf"0001\.vital: {message}"):
        px.read(case)
    assert capsys.readouterr().out == ""


def test_a_missing_or_enormous_file_is_refused(case, monkeypatch):
    with pytest.raises(FileNotFoundError, match=r"2\.vital: no such file"):
        px.read(case.with_name("2.vital"))
    monkeypatch.setattr(vital_packets, "MAX_BYTES", 100)
    with pytest.raises(ValueError, match="unpacks to over 100 bytes"):
        px.read(case)


def test_real_files_equal_vitaldbs_packets(real_data):
    paths = sorted(real_data.glob("*/*.vital"))
    assert len(paths) == 3
    for path in paths:
        record, theirs = px.read(path), vitaldb.VitalFile(str(path))
        assert {"abp", "ecg"} <= set(record)
        assert record.start.timestamp() == pytest.approx(theirs.dtstart, rel=0, abs=1e-6)
        for name, each in theirs.trks.items():
            if each.type == TEXT:
                continue
            signal = record[name]
            present = ~np.isnan(signal.values)
            values = np.hstack([entry["val"] for entry in each.recs]) * each.gain + each.offset
            assert_allclose(signal.values[present], values, rtol=1e-6, atol=1e-9)
            late = signal.times[present][0] - (each.recs[0]["dt"] - theirs.dtstart)
            assert -1e-5 < late < 1 / (signal.rate or 1e5)


def test_the_demo_monitors_numerics_agree_with_its_wave(real_data):
    record = px.read(real_data / "vital-recorder/test_data_demo.vital")
    assert [set(record[name].values) for name in ("hr", "map", "nibp_map")] == [{60}, {91}, {90}]
    assert np.nanmean(record["abp"].values) == pytest.approx(91, abs=1.5)
