import json
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import physio_ext as px
from physio_ext.cohorts.tasks import create_task
from physio_ext.training import stream as streams
from physio_ext.training.calibration import Calibrator
from physio_ext.training.names import LABELS
from physio_ext.training.networks import create_network
from physio_ext.training.seen import joined
from small_cohorts import minutes, patients, wandering
from small_runs import bedside, small


def untrained(model, cohort, **settings):
    with px.training.seeded(0):
        network = create_network(model, cohort.task, settings)
    network.scaler.fit(cohort)
    return px.Predictor(cohort.task, [network.eval()], Calibrator(5, 8, 0.5), joined(), {})


@pytest.fixture(scope="module")
def waves(wave_cohort):
    return untrained("resnet-se", wave_cohort, depth=2)


@pytest.fixture(scope="module")
def predictor(minute_run):
    return px.Predictor.load(minute_run)


def assert_same(found, expected):
    assert len(expected) > 0
    assert_array_equal(found["time"], expected["time"])
    assert_allclose(found["score"], expected["score"], rtol=0, atol=1e-5)


def until(record, time):
    """The samples at or before a time."""
    signals = []
    for each in record.values():
        kept = each.times <= time
        times = None if each.rate else each.times[kept]
        signals.append(px.Signal(each.values[kept], times, each.rate, "", each.source_name))
    return px.Record(record.name, signals)


@pytest.mark.parametrize("name", [name for name in LABELS if name not in ("vgg-se", "vgg-nl")])
def test_every_model_predicts_a_record_as_it_scores_the_cohort(name, minute_cohort, tmp_path):
    predictor = untrained(name, minute_cohort)
    if not name.startswith("vgg"):  # They are large.
        predictor.save(tmp_path)
        scores, predictor = predictor.score_cohort(minute_cohort), px.Predictor.load(tmp_path)
        assert_array_equal(predictor.score_cohort(minute_cohort), scores)
    part = minute_cohort.select("p3")
    table = predictor.predict(patients(4)["r03"])
    assert table["time"].tolist() == list(range(29 * 60, 200 * 60, 60))
    expected = part.windows.assign(score=predictor.score_cohort(part))
    assert_same(table[table["time"].isin(expected["time"])], expected)


@pytest.mark.parametrize("name", ["mvha", "resnet-cbam"])
def test_waves_beside_numerics_are_predicted_as_in_the_cohort(name, wave_cohort):
    predictor, part = untrained(name, wave_cohort), wave_cohort.select("bed1")
    table = predictor.predict(bedside(1))
    expected = part.windows.assign(score=predictor.score_cohort(part))
    assert expected["score"].std() > 1e-3
    assert_same(table[table["time"].isin(expected["time"])], expected)
    assert not table["time"].between(104, 112).any()


@pytest.mark.parametrize("now", [48, 151.3, 300])
def test_no_score_depends_on_a_later_sample(waves, now):
    whole = waves.predict(bedside(1))
    assert_same(waves.predict(until(bedside(1), now)), whole[whole["time"] <= now])


@pytest.mark.parametrize("seed", range(3))
def test_a_stream_gives_the_same_scores_however_it_is_chunked(waves, seed):
    record, rng = bedside(seed), np.random.default_rng(seed)
    stream = waves.stream({name: signal.rate for name, signal in record.items()}, stride=3)
    chunks = {
        name: np.split(np.arange(len(signal)), np.sort(rng.integers(0, len(signal), 5**seed * 3)))
        for name, signal in record.items()
    }
    tables = []
    for name in rng.permutation([key for key in chunks for _ in chunks[key]]):
        signal, rows = record[name], chunks[name].pop(0)
        values = signal.values[rows]
        tables.append(stream.push({signal.source_name: values}, times=signal.times[rows]))
        values[:] = 0  # as a caller that reuses its buffer would
    assert sum(map(len, tables)) > 100
    assert_same(pd.concat([*tables, stream.close()]), waves.predict(record, stride=3))


def test_each_score_comes_with_its_last_sample_and_beds_share_batches(predictor):
    records = patients(3, size=70)
    beds = {name: predictor.stream() for name in records}
    tables = []
    for minute in range(70):
        for name, record in records.items():
            beds[name].add({channel: record[channel].values[minute] for channel in record})
        tables.append(predictor.score_streams(beds))
        assert tables[-1]["time"].tolist() == [60 * minute] * 3 * (minute >= 29)
    found, expected = pd.concat(tables).sort_values(["record", "time"]), predictor.predict(records)
    assert found["record"].tolist() == expected["record"].tolist()
    assert_same(found, expected)


def test_a_record_can_be_pushed_whole(waves):
    stream = waves.stream()
    assert_same(pd.concat([stream.push(bedside(2)), stream.close()]), waves.predict(bedside(2)))


def test_a_silent_channel_is_a_gap_once_the_clock_says_so(predictor):
    record, stream = patients(1, size=60)["r00"], predictor.stream()
    pressure, rate = record["map"].values, record["hr"].values.copy()
    tables = [stream.push({"map": pressure[:40], "hr": rate[:36]})]
    assert tables[0]["time"].max() == 35 * 60
    tables.append(stream.push({}, now=39 * 60))
    tables.append(stream.push({"map": pressure[40:], "hr": rate[40:]}))
    rate[36:40] = np.nan
    assert_same(pd.concat(tables), predictor.predict(minutes(map=pressure, hr=rate)))


def test_a_streams_memory_is_bounded(wave_cohort):
    predictor, record = untrained(small(800), wave_cohort), bedside(0, 20)
    stream = predictor.stream({"ecg": 250, "ppg": 62.5, "map": 0.5, "hr": 0.5})
    chunk = {"ecg": record["ecg"].values, "ppg": np.resize(record["ppg"].values, 1250)}
    chunk |= {"map": record["hr"].values, "hr": record["hr"].values}
    sizes = []
    for _ in range(2):
        tracemalloc.start()
        assert sum(len(stream.push(chunk)) for _ in range(60)) > 200
        sizes.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
    assert sizes[1] < 200_000  # The samples came to 1.5 MB.


def test_a_streams_errors_name_the_cause_and_lose_nothing(predictor, monkeypatch):
    monkeypatch.setattr(streams, "MAX_BACKLOG", 50)
    record = patients(1, size=60)["r00"]
    stream, rate = predictor.stream({"map": None}), record["hr"].values
    stream.add({"map": record["map"].values[:5], "hr": rate}, times=np.arange(5) * 60)
    for samples, times, message in [
        ({"spo2": [99]}, None, "no channel 'spo2'"),
        ({"map": [80]}, None, "map is irregular, so give its times"),
        ({"map": [80]}, [100], "map at 100 s comes too late"),
        ({"map": [80]}, [1.7e9], "days ahead"),
        ({"map": px.Signal([10], [400], unit="kPa")}, None, "map is in kPa"),
        ({"hr": px.Signal([80], rate=1)}, None, "hr is at 1 Hz"),
        ({"hr": []}, [400], "times do not fit hr"),
        ({"map": [80], "hr": [80]}, [400], "samples of hr are waiting for map"),
        ({"map": [np.inf]}, [400], "must not be infinite"),
    ]:
        with pytest.raises(ValueError, match=message):
            stream.push(samples, times=times)
    found = stream.push({"map": record["map"].values[5:]}, times=np.arange(5, 60) * 60)
    assert_same(found, predictor.predict(record))
    stream.close()
    with pytest.raises(ValueError, match="closed"):
        stream.push({"hr": [80]})


def test_a_missing_channel_or_a_wrong_unit_is_named(predictor):
    good = patients(1)["r00"]
    with pytest.raises(ValueError, match="no channel 'hr'"):
        predictor.predict(minutes(map=good["map"].values))
    kilopascals = good["map"].values / 7.5
    with pytest.raises(ValueError, match="map is never within 20 to 200; it must be in mmHg"):
        predictor.predict(good.with_values({"map": kilopascals}))
    bad = minutes(**{"hr": good["hr"].values, "MAP (kPa)": kilopascals})
    with pytest.raises(ValueError, match="cannot score record 'bad': map is in kPa"):
        predictor.predict({"bad": bad})
    with pytest.warns(UserWarning, match="cannot score record 'bad': map is in kPa"):
        assert set(predictor.predict({"bad": bad, "good": good})["record"]) == {"good"}
    with pytest.warns(UserWarning, match="no usable window: hr in under 24 of 30"):
        assert predictor.predict(good.with_values({"hr": np.full(200, np.nan)})).empty


def test_demographics_reach_the_model(build):
    records = patients(3)
    table = pd.DataFrame({"record": list(records), "age": [30, 50, 80]})
    cohort = build("hypotension", records, channels="hr,map", demographics=table)
    predictor = untrained(small(), cohort)
    joined = predictor.predict(records, demographics=table).query("record == 'r02'")
    assert_same(predictor.predict(records["r02"], static={"age": 80, "weight": 99}), joined)
    with pytest.warns(UserWarning, match="the model uses age,"):
        assert not np.allclose(predictor.predict(records["r02"])["score"], joined["score"])
    with pytest.raises(ValueError, match=r"height must be from 20 to 275 cm, got 1\.8"):
        predictor.stream(static={"height": 1.8})


@pytest.mark.parametrize("protocol", ["prospective", "paper"])
def test_mortality_is_predicted_once_even_for_a_short_stay(build, protocol):
    records = patients(4)
    died = pd.DataFrame({"record": list(records), "died": [0, 1, 0, 1]})
    cohort = build("mortality", records, outcomes=died, window="4h", protocol=protocol)
    predictor = untrained("svar-cnn", cohort)
    expected = cohort.windows.assign(score=predictor.score_cohort(cohort))
    assert_same(predictor.predict(records), expected)
    stream = predictor.stream()
    assert stream.push(records["r00"]).empty
    assert_same(stream.close(), expected[:1])


def test_recalibration_follows_another_prevalence(predictor, build):
    cohort = build("hypotension", patients(6, seed=2), channels="hr,map", horizon="15min")
    labels, local = cohort.windows["label"], predictor.recalibrate(cohort, sensitivity=0.9)
    assert predictor.score_cohort(cohort).mean() < 0.6 * labels.mean()
    scores = local.score_cohort(cohort)
    assert scores.mean() == pytest.approx(labels.mean(), rel=0.02)
    assert 0.9 <= (scores[labels == 1] >= local.threshold).mean() < 0.92
    assert len(local.seen_in(cohort, by_id=False)) == 6


def test_a_damaged_run_is_named(minute_run, tmp_path):
    shutil.copytree(minute_run, run := tmp_path / "run")
    manifest, weights = run / "model.json", next(run.glob("*.safetensors"))
    for path, change, message in [
        (weights, lambda old: old[:-1] + b"x", "safetensors is damaged"),
        (manifest, lambda old: old[:500], "model.json is damaged"),
        (manifest, lambda old: old.replace(b'"window": 1800', b'"window": 1e14'), "is damaged"),
        (manifest, lambda old: old.replace(b'"version": 1', b'"version": 2'), "upgrade"),
    ]:
        old = path.read_bytes()
        path.write_bytes(change(old))
        with pytest.raises(ValueError, match=message):
            px.Predictor.load(run)
        path.write_bytes(old)


@pytest.mark.parametrize("name", ["mvha", "resnet-nl", "svar-cnn"])
def test_format_version_1_gives_the_scores_that_it_gave(name):
    saved = Path(__file__).parent / "saved"
    expected = json.loads((saved / "scores.json").read_text())[name]
    found = px.Predictor.load(saved / f"{name}_v1").predict(patients(1)["r00"], stride="10min")
    assert_allclose(found["score"], expected, atol=1e-5)


def test_predicting_does_not_load_lightning(tmp_path):
    program = "import sys, physio_ext as px; px.Predictor; assert 'lightning' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("name", "message"), [("svar-cnn", "one rate"), ("resnet", "up to 20,000 samples")]
)
def test_a_model_that_cannot_take_the_channels_says_so(name, message):
    with pytest.raises(ValueError, match=message):
        create_network(name, create_task("injection"), {})


def test_recalibration_keeps_the_sensitivity_that_was_asked_for(predictor, minute_cohort):
    again = predictor.recalibrate(minute_cohort, sensitivity=0.3).recalibrate(minute_cohort)
    scores = again.score_cohort(minute_cohort)[minute_cohort.windows["label"] == 1]
    assert (scores >= again.threshold).mean() == pytest.approx(0.3, abs=0.01)


def test_a_fallback_stands_in_for_a_line_that_is_never_plausible(build):
    record = minutes(map=wandering(40, level=10), nibp_map=wandering(40))
    outcomes = pd.DataFrame({"record": ["a", "b"], "died": [0, 1]})
    options = {"channels": "map:nibp_map", "window": "30min", "outcomes": outcomes}
    cohort = build("mortality", [record, minutes("b", map=wandering(40))], **options)
    predictor = untrained(small(30), cohort)
    assert_allclose(predictor.predict(record)["score"], predictor.score_cohort(cohort)[:1])


def test_what_gets_no_score_says_why(predictor):
    with pytest.warns(UserWarning, match="ends before the first prediction time"):
        assert predictor.predict(minutes(map=wandering(9), hr=wandering(9))).empty
    stream = predictor.stream()
    assert stream.push({"map": wandering(31) / 7.5, "hr": wandering(31)}).empty
    assert stream.unusable == {"map in under 24 of 30 samples": 2}
    with pytest.raises(ValueError, match="device must be"):
        predictor.to("gpu")
