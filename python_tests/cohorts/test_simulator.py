import subprocess
import sys
from functools import cache

import numpy as np
import pandas as pd
import pytest
import vitaldb
import wfdb
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy.signal import find_peaks
from sklearn.metrics import roc_auc_score

import physio_ext as px
from physio_ext.cohorts.simulator import MARKER, simulate_recordings
from physio_ext.cohorts.simulator.cases import LINE_FAULTS
from physio_ext.io import Fault

RECORDED = ["vitaldb", "mimic3", "mimic4"]
FORMATS = [*RECORDED, "table"]


def read_all(simulation):
    if simulation.source.is_file():
        return px.read_table(simulation.source)
    return {path.stem: px.read(path) for path in px.io.find_records(simulation.source)}


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    @cache
    def make(format, n_patients=6, minutes=60, **options):
        folder = tmp_path_factory.mktemp(format)
        simulation = simulate_recordings(folder, n_patients, minutes, format=format, **options)
        return simulation, read_all(simulation)

    return make


def numeric(records, name, channel):
    """Times on the clock of the record `name`, and values. MIMIC-III keeps numerics apart."""
    record = records.get(f"{name}n", records[name])
    delay = (record.start - records[name].start).total_seconds() if record.start else 0
    return record[channel].times + delay, record[channel].values


def rows(table, name):
    return table[table["record"] == name]


def within(times, spans, before=0.0, after=0.0):
    inside = np.zeros(len(times), bool)
    for start, stop in zip(spans["start"], spans["stop"], strict=True):
        inside |= (times >= start - before) & (times <= stop + after)
    return inside


@pytest.mark.parametrize("waves", [True, False])
@pytest.mark.parametrize("format", FORMATS)
def test_recorded_map_is_low_exactly_in_episodes_and_dips(simulated, format, waves):
    truth, records = simulated(format) if waves else simulated(format, waves=False)
    assert len(truth.episodes) >= 4
    assert (truth.episodes.eval("stop - start") > 180).all()
    assert truth.dips.eval("stop - start").between(10, 44).all()
    for name in truth.records.index:
        assert ("ecg" in records[name]) == (waves and format != "table")
        assert records[name].duration == pytest.approx(3600, abs=2)
        times, values = numeric(records, name, "map")
        clean = ~within(times, rows(truth.artefacts, name), after=-1e-6)
        low = within(times, rows(pd.concat([truth.episodes, truth.dips]), name))
        assert_array_equal(values[clean] <= 65, low[clean])
        assert_array_equal(values[clean] > 65, ~low[clean])


@pytest.mark.parametrize("format", FORMATS)
def test_the_mask_catches_line_faults_and_nothing_else(simulated, format):
    truth, records = simulated(format)
    verdicts = dict(zip(LINE_FAULTS, [Fault.DEAD, Fault.FLAT, Fault.FLUSH], strict=True))
    assert set(truth.artefacts["kind"]) == {*LINE_FAULTS, "gap", "probe_off", "lead_off"}
    for name in truth.records.index:
        planted = rows(truth.artefacts, name)
        faults = px.io.arterial_faults(records.get(f"{name}n", records[name]))
        checked = [(numeric(records, name, "map")[0], faults["map"], 0)]
        if "abp" in records[name]:
            faults = px.io.arterial_faults(records[name])
            checked.append((records[name]["abp"].times, faults["abp"], 3.2))
        for times, fault, lag in checked:
            assert not fault[(times > 2) & ~within(times, planted, after=4.5)].any()
            for kind, verdict in verdicts.items():
                inside = within(times, planted[planted["kind"] == kind], -lag, -1e-6)
                assert (fault[inside] == verdict).all()


def test_artefacts_keep_clear_of_episodes_and_the_ten_minutes_before(simulated):
    truth, _ = simulated("table", 30, 480)
    pairs = truth.episodes.merge(truth.artefacts, on="record", suffixes=("", "_fault"))
    assert pairs.eval("stop_fault < start - 600 or start_fault > stop").all()
    assert 60 <= truth.records["duration"].sum() / 60 / len(truth.episodes) <= 90
    assert truth.episodes["record"].nunique() == 24


@pytest.mark.parametrize("format", RECORDED)
def test_waves_agree_with_the_numerics_and_show_their_artefacts(simulated, format):
    truth, records = simulated(format)
    for name in truth.records.index[:3]:
        ecg, ppg, abp = (records[name][channel] for channel in ("ecg", "ppg", "abp"))
        planted = rows(truth.artefacts, name)
        for signal, kinds in (abp, ["gap"]), (ppg, ["gap", "probe_off"]):
            absent = planted[planted["kind"].isin(kinds)]
            assert np.isnan(signal.values[within(signal.times, absent, -0.02, -0.02)]).all()
            assert (signal.values[~within(signal.times, absent, 0.02, 0.02)] > 0).all()
        assert (
            ecg.values[within(ecg.times, planted.query("kind == 'lead_off'"), 0, -0.01)] > 4.5
        ).all()
        clean = ecg.values[~within(ecg.times, planted, 0.02, 0.02)]
        assert -2 < clean.min() < clean.max() < 4.5

        start = rows(truth.episodes, name)["start"].iloc[0] + 60

        def minute(times, values, start=start):
            return values[(times >= start) & (times < start + 60)]

        shown = {c: minute(*numeric(records, name, c)).mean() for c in ("hr", "map", "sbp", "dbp")}
        beats, _ = find_peaks(minute(ecg.times, ecg.values), prominence=0.6)
        assert len(beats) == pytest.approx(shown["hr"], abs=1.5)
        pressure = minute(abp.times, abp.values)
        assert pressure.mean() == pytest.approx(shown["map"], abs=1)
        assert pressure[find_peaks(pressure, prominence=10)[0]].mean() == pytest.approx(
            shown["sbp"], abs=2
        )


def test_vitaldbs_own_reader_finds_the_same_values(simulated):
    truth, records = simulated("vitaldb")
    assert {record["co"].source_name for record in records.values()} == {"EV1000/CO", "Vigileo/CO"}
    file = vitaldb.VitalFile(str(truth.source / "0001.vital"))
    for name, interval in ("SNUADC/ECG_II", 1 / 500), ("SNUADC/ART", 1 / 500):
        assert_allclose(file.get_track_samples(name, interval), records["0001"][name].values, 1e-6)
    readings = file.trks["Solar8000/ART_MBP"].recs
    assert_array_equal([each["val"] for each in readings], records["0001"]["map"].values)
    assert_array_equal(
        [each["dt"] - file.dtstart for each in readings], records["0001"]["map"].times
    )


@pytest.mark.parametrize(
    ("format", "rates"), [("mimic3", [125] * 4), ("mimic4", [249.89, 124.945, 124.945, 62.4725])]
)
def test_wfdbs_own_reader_finds_the_same_values(simulated, format, rates):
    truth, records = simulated(format)
    path = px.io.find_records(truth.source)[0]
    signals = [records[path.stem][channel] for channel in ("ecg", "ppg", "abp", "resp")]
    assert [signal.rate for signal in signals] == rates
    theirs = wfdb.read_record(path, layout="expanded").signals.values
    for signal, values in zip(signals, theirs, strict=True):
        assert_allclose(signal.values, values, 1e-6)
    assert "\n~ " in path.read_text()
    segments = path.parent.glob("*_0*.hea")
    assert {wfdb.read_header(each).n_signals for each in segments} == {3, 4}


def test_mimic3_numerics_start_before_or_after_the_waves(simulated):
    truth, records = simulated("mimic3")
    delays = [numeric(records, name, "map")[0][0] for name in truth.records.index]
    assert min(delays) < 0 < max(delays)
    assert all(0 < abs(delay) < 20 for delay in delays)


@pytest.mark.parametrize("waves", [True, False])
@pytest.mark.parametrize("format", ["mimic3", "mimic4"])
def test_mimics_tables_give_the_planted_stays_and_injections(simulated, format, waves):
    truth, records = simulated(format) if waves else simulated(format, waves=False)
    stays = px.io.read_mimic_stays(truth.clinical)
    links = px.io.link_records([records[name] for name in truth.records.index], stays)
    columns = ["patient", "age", "male", "died", "stay_start", "stay_end"]
    assert_frame_equal(links[columns], truth.records[columns], check_dtype=False, atol=0.01)
    assert truth.records["stay_start"].abs().between(1, 300).all()
    assert (~truth.records["drugs_charted"]).sum() == (format == "mimic3")

    drugs = px.io.read_mimic_inputs(truth.clinical, stays)
    assert set(drugs.table["kind"]) == {"start", "bolus", "rate_change"}
    assert drugs.dropped["diluent"] > 0
    assert (drugs.dropped["rewritten"] > 0) == (format == "mimic3")
    assert (drugs.table["time"].dt.second == 0).all()
    assert (drugs.table["kind"] != "rate_change").sum() > len(truth.injections)
    for name, charted in truth.records["drugs_charted"].items():
        given = drugs.on_clock(links.loc[name, "stay"], records[name].start)
        assert (given is not None) == charted
        if charted:
            times = given.loc[given["kind"] != "rate_change", "time"]
            assert_array_equal(times[~(times.diff() <= 120)], rows(truth.injections, name)["time"])


@pytest.mark.parametrize("format", ["vitaldb", "table"])
def test_the_other_tables_give_the_planted_patients_and_injections(simulated, format):
    truth, records = simulated(format)
    if format == "vitaldb":
        found = px.io.read_vitaldb_cases(truth.clinical, records=records)
        assert (len(found), found["patient"].nunique()) == (7, 6)
    else:
        found = px.io.read_demographics(truth.folder / "demographics.csv", records=records)
        outcomes = px.io.read_outcomes(truth.folder / "outcomes.csv", ["died", "acuity"])
        found["died"] = outcomes["died"]
        assert_array_equal(outcomes["acuity"], truth.records["acuity"])
    columns = ["patient", "age", "male", "height", "weight", "died"]
    assert_frame_equal(found[columns], truth.records[columns], check_dtype=False)
    events = px.io.read_events(truth.folder / "events.csv", records=records)
    for name in records:
        times = events.on_clock(name)["time"]
        assert_array_equal(times[~(times.diff() <= 120)], rows(truth.injections, name)["time"])


def test_cardiac_output_and_the_ppg_carry_the_stroke_volume(simulated):
    truth, records = simulated("vitaldb", 6, 20, artefacts=False)
    assert truth.artefacts.empty
    heights = []
    for name, patient in truth.records.iterrows():
        record, area = records[name], 0.007184 * patient.height**0.725 * patient.weight**0.425
        index = 1000 * record["co"].values / record["hr"].values / area
        assert_allclose(index[::5], rows(truth.stroke_volume_index, name)["value"], rtol=0.015)
        heights += list(record["ppg"].values.reshape(-1, 5000).std(1))
    assert np.corrcoef(heights, truth.stroke_volume_index["value"])[0, 1] > 0.7


def test_the_ppg_warns_of_an_episode_better_than_map_but_imperfectly(simulated):
    truth, records = simulated("mimic3", 10, 120, artefacts=False)
    labels, swings, pressures = [], [], []
    for name in truth.records.index:
        record, episodes = records[name], rows(truth.episodes, name)
        times = np.arange(60, 6900, 30)
        times = times[~within(times, episodes, after=180)]
        labels += list(within(times, episodes, before=300))
        pressures += list(np.interp(times, *numeric(records, name, "map")))
        for end in (times * record["ppg"].rate).astype(int):
            pulses = np.ptp(record["ppg"].values[end - 2500 : end].reshape(20, -1), axis=1)
            swings.append(pulses.std() / pulses.mean())
    assert 0.6 < roc_auc_score(labels, -np.array(pressures)) < roc_auc_score(labels, swings) < 0.99
    assert 0.15 < np.mean(np.array(pressures) <= 75) < 0.5


def test_numerics_grow_restless_before_an_injection(simulated):
    truth, records = simulated("table", 30, 480)
    labels, scores = [], []
    for name, record in records.items():
        times = record["hr"].times
        due = rows(truth.injections, name).eval("start = time - 900\nstop = time - 300")
        labels += list(within(times, due))
        scores += list(pd.Series(record["hr"].values).diff().abs().rolling(10, 1).mean().fillna(0))
    assert 0.7 < roc_auc_score(labels, scores) < 0.99


def test_death_goes_with_erratic_pressure_and_acuity(simulated):
    truth, records = simulated("table", 30, 480)
    steps = [np.nanmedian(np.abs(np.diff(records[n]["map"].values))) for n in truth.records.index]
    assert truth.records["died"].sum() == pytest.approx(9, abs=1)
    assert roc_auc_score(truth.records["died"], steps) > 0.6
    assert roc_auc_score(truth.records["died"], truth.records["acuity"].fillna(15)) > 0.55


@pytest.mark.parametrize("format", FORMATS)
def test_a_seed_fixes_the_patients_whatever_the_other_arguments(simulated, format):
    few, table = simulated("table", 3, artefacts=False)
    truth, records = simulated(format)
    for short, name in zip(few.records.index, truth.records.index, strict=False):
        assert few.records.loc[short, :"duration"].equals(truth.records.loc[name, :"duration"])
        for part in "episodes", "injections", "stroke_volume_index":
            expected, found = rows(getattr(few, part), short), rows(getattr(truth, part), name)
            assert_array_equal(found.iloc[:, 1:], expected.iloc[:, 1:])
        minutes = table[short]["map"].times
        clean = ~within(minutes, rows(truth.artefacts, name), 2, 2) & (minutes > 0)
        found = np.interp(minutes, *numeric(records, name, "map"))
        assert_allclose(found[clean], table[short]["map"].values[clean], atol=2)


@pytest.mark.parametrize("format", FORMATS)
def test_a_seed_fixes_every_byte(tmp_path, format):
    def files(name, seed):
        folder = simulate_recordings(tmp_path / name, 1, 10, format=format, seed=seed).folder
        assert "simulated" in (folder / MARKER).read_text()
        return [path.read_bytes() for path in sorted(folder.rglob("*.*")) if path.name != MARKER]

    assert files("a", 1) == files("b", 1) != files("c", 2)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"n_patients": 0}, ValueError, "n_patients must be at least 1, not 0"),
        ({"minutes": 9}, ValueError, "minutes must be from 10 to 10,080, not 9"),
        ({"minutes": 30.5}, TypeError, "minutes must be a whole number, not 30.5"),
        ({"seed": None}, TypeError, "seed must be a whole number"),
        ({"format": "edf"}, ValueError, "one of vitaldb, mimic3, mimic4, table, not 'edf'"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_written(tmp_path, options, error, message):
    with pytest.raises(error, match=message):
        simulate_recordings(tmp_path / "new", **options)
    assert not any(tmp_path.iterdir())


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "vitals.csv").write_text("mine")
    for path in tmp_path, tmp_path / "vitals.csv":
        with pytest.raises(FileExistsError, match="not an empty folder"):
            simulate_recordings(path, format="table")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_the_simulator_does_not_import_torch(tmp_path):
    program = "import sys, physio_ext.cohorts.simulator; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path).returncode == 0
