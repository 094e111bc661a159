"""From the simulator's files to the labels that it planted."""

import json
import shutil
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from typer.testing import CliRunner

import physio_ext as px
from physio_ext.cli import app
from small_cohorts import removed

FORMATS = ["vitaldb", "mimic3", "mimic4", "table"]
#: Seconds between two readings of pressure, so how late a planted moment can show.
PERIOD = {"vitaldb": 2, "mimic3": 1, "mimic4": 1.03, "table": 60}
each_protocol = pytest.mark.parametrize("protocol", ["prospective", "paper"])


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    @cache
    def simulated(format, n_patients=3, minutes=100, waves=True):
        folder = tmp_path_factory.mktemp(format)
        return px.cohorts.simulate_recordings(
            folder, n_patients, minutes, format=format, waves=waves
        )

    return simulated


def tables(truth, *names):
    """MIMIC's or VitalDB's tables if there are any, and otherwise the named ones."""
    if truth.clinical:
        return {"clinical": truth.clinical}
    return {name: truth.folder / f"{name}.csv" for name in names}


def of(table, record):
    return table[table["record"] == record]


def assert_patients(cohort, truth):
    expected = truth.records.loc[cohort.records.index]
    assert cohort.records["patient"].tolist() == expected["patient"].astype(str).tolist()
    assert_allclose(cohort.records["age"], expected["age"], atol=1)
    assert_array_equal(cohort.records["male"], expected["male"])
    assert cohort.simulated


@each_protocol
@pytest.mark.parametrize("format", FORMATS)
def test_hypotension(simulated, build, format, protocol):
    truth, late = simulated(format), PERIOD[format]
    options = {"channels": "map"} if format == "table" else {}
    cohort = build(
        "hypotension", truth.source, protocol=protocol, **options, **tables(truth, "demographics")
    )
    assert_patients(cohort, truth)
    # Neither a dip nor a dead or flat line is an event.
    assert cohort.events["record"].tolist() == truth.episodes["record"].tolist()
    assert (cohort.events["time"] - truth.episodes["start"]).between(0, late).all()

    for record, windows in cohort.windows.groupby("record"):
        times = windows["time"].to_numpy()[:, None]
        starts, stops = of(truth.episodes, record)[["start", "stop"]].to_numpy().T
        if format == "table":
            starts, stops = np.ceil(starts / 60) * 60, stops // 60 * 60
        ongoing = (starts <= times) & (times <= stops)
        expected = ((times < starts) & (starts <= times + 300)).any(1)
        if protocol == "paper":
            expected |= (ongoing & (stops >= times + 60)).any(1)
        else:
            assert not ongoing.any()
        assert_array_equal(windows["label"], expected)
        for start, stop in of(truth.artefacts, record).query("kind == 'gap'").iloc[:, 1:3].values:
            assert not ((times > start - 300) & (times < stop)).any()
    assert cohort.windows["label"].sum() >= 10
    assert (cohort.windows["label"] == 0).sum() > 50


@each_protocol
@pytest.mark.parametrize("format", FORMATS)
def test_stroke_volume(simulated, build, format, protocol):
    truth = simulated(format)
    options = {"channels": "hr", "stride": "1min"} if format == "table" else {}
    options |= tables(truth, "demographics")
    if format.startswith("mimic"):  # Its tables have no height.
        options["demographics"] = truth.records[["height", "weight"]].reset_index()
    cohort = build("stroke-volume", truth.source, protocol=protocol, **options)
    assert_patients(cohort, truth)
    both = cohort.windows.merge(truth.stroke_volume_index, on=["record", "time"])
    assert len(both) == (cohort.windows["time"] < 6000).sum() > 150
    assert (both["label"] / both["value"] - 1).abs().median() < 0.01
    assert_allclose(both["label"], both["value"], rtol=0.1)
    if format == "vitaldb":
        assert set(cohort.records["device"]) == {"EV1000", "Vigileo"}
        assert cohort.records["patient"].duplicated().sum() == 1


@each_protocol
@pytest.mark.parametrize("format", FORMATS)
def test_injection(simulated, build, format, protocol):
    truth = simulated(format)
    options = tables(truth, "demographics")
    if not format.startswith("mimic"):
        options["events"] = truth.folder / "events.csv"
    if format == "table":
        options["channels"] = "hr,pulse,resp_rate,spo2"
    cohort = build("injection", truth.source, protocol=protocol, min_valid=0.5, **options)
    assert_patients(cohort, truth)
    planted = truth.injections[truth.injections["record"].isin(cohort.records.index)]
    assert cohort.events["record"].tolist() == planted["record"].tolist()
    assert_allclose(cohort.events["time"], planted["time"], atol=1e-3)

    for record, windows in cohort.windows.groupby("record"):
        times, given = windows["time"].to_numpy(), of(planted, record)["time"].to_numpy()
        ahead = given - times[:, None]
        if protocol == "paper":
            assert windows["label"].tolist() == [0, 1] * (len(times) // 2)
            assert (abs(ahead[1::2]) < 1e-3).any(1).all()
            assert_allclose(times[1::2] - times[::2], 900)
        else:
            assert_array_equal(windows["label"], ((ahead > 300) & (ahead <= 1200)).any(1))
            assert not ((ahead > -900) & (ahead <= 300)).any()
    assert set(cohort.windows["label"]) == {0, 1}
    (signals, _), _ = cohort.batch(slice(None))
    assert np.isnan(signals["spo2"]).any() == (protocol == "prospective")


@each_protocol
@pytest.mark.parametrize("format", FORMATS)
def test_mortality(simulated, build, format, protocol):
    truth = simulated(format, 6, 500, waves=False)
    options = tables(truth, "demographics", "outcomes")
    cohort = build("mortality", truth.source, protocol=protocol, window="8h", **options)
    assert_patients(cohort, truth)
    assert sorted(cohort.records.index) == sorted(truth.records.index)
    assert_array_equal(cohort.windows["label"], truth.records["died"][cohort.records.index])
    assert set(cohort.windows["label"]) == {0, 1}
    level = np.nanmean(cohort.batch(slice(None))[0][0]["map"])
    assert abs(level) < 1 if protocol == "paper" else level > 65


def test_a_death_within_the_first_day_is_not_predicted_from_that_day(simulated, build):
    truth = simulated("mimic4", 6, 500, waves=False)
    options = {"clinical": truth.clinical, "window": "30d", "min_valid": "7h"}
    assert build("mortality", truth.source, **options).windows["label"].sum() == 0
    assert build("mortality", truth.source, **options, protocol="paper").windows["label"].sum() > 0


def test_a_carevue_stay_is_unlabelled_and_not_negative(simulated, build):
    truth = simulated("mimic3", 6, 500, waves=False)
    cohort = build("injection", truth.source, channels="hr", clinical=truth.clinical)
    assert set(cohort.records.index) == set(truth.records.query("drugs_charted").index)
    assert removed(cohort)["drugs not charted"] == 1
    assert removed(cohort)["rewritten"] > 0


@pytest.mark.parametrize("channels", ["resp", "resp,resp_rate", "ecg:ppg,hr"])
def test_waves_and_numerics_of_mimic3_are_told_apart(simulated, build, channels):
    truth = simulated("mimic3")
    cohort = build("injection", truth.source, channels=channels, clinical=truth.clinical)
    (signals, _), _ = cohort[0]
    assert [len(values) for values in signals.values()] == [112_500, 900][: len(signals)]
    assert all(np.nanmean(values) > 5 for values in list(signals.values())[1:])


def test_a_clinical_table_that_is_only_nearby_need_not_match(simulated, build, tmp_path):
    truth = simulated("vitaldb", 6, 500, waves=False)
    (folder := tmp_path / "mine").mkdir()
    shutil.copy(truth.clinical, folder)
    shutil.copy(truth.source / "0001.vital", folder / "theatre 4.vital")
    assert "No patient ids" in build("hypotension", folder, channels="map").notes[0]


def test_the_command_builds_a_cohort_and_accounts_for_every_record(simulated, tmp_path):
    source = shutil.copytree(simulated("vitaldb", 6, 500, waves=False).folder, tmp_path / "data")
    (source / "vital_files" / "0003.vital").write_bytes(b"")
    command = ["cohort", "hypotension", str(source), "--out", str(tmp_path / "cohort")]
    options = "--channels map,hr --window 10min --horizon 10min --threshold 60 --protocol paper"
    done = CliRunner().invoke(app, command + options.split(), catch_exceptions=False)
    assert (done.exit_code, done.stderr) == (0, "")
    for words in (
        "0003.vital: the file is empty",
        "outcome not observed",
        "MAP ≤ 60 mmHg for over 1 min, starting within 10 min, from 10 min of map, hr",
        "(paper protocol)",
        "in 6 records of 5 simulated patients",
    ):
        assert words in done.stdout
    saved = json.loads((tmp_path / "cohort" / "cohort.json").read_text())
    assert saved["task"]["protocol"] == "paper"

    done = CliRunner().invoke(app, command, catch_exceptions=False)
    assert done.exit_code == 1
    assert done.stderr.startswith("Error: the cohort is empty: the filter ")
    assert "'no ecg' removed" in done.stderr
    assert px.Cohort(tmp_path / "cohort").task.protocol == "paper"
