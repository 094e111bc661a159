from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import physio_ext as px
from physio_ext.cohorts.cleaning import Cleaner, clean
from physio_ext.cohorts.tasks import create_task
from physio_ext.io.pieces import Piece

SECONDS = 2400
CHANNELS = "ecg,ppg,abp,map:nibp_map,sbp,dbp,hr"


@cache
def messy(seed, future=None):
    """A record with every kind of rate, gap and line fault; from `future` on, another one."""
    rng = np.random.default_rng(seed)
    irregular = np.cumsum(np.random.default_rng(0).uniform(0.5, 3, SECONDS // 2))
    irregular = irregular[irregular < SECONDS]
    kinds = {"ecg": (250, 0, 0.3), "ppg": (62.4725, 5, 0.3), "abp": (125, 85, 20)}
    kinds |= {"map": (None, 85, 3), "sbp": (None, 120, 3), "dbp": (None, 70, 3)}
    kinds |= {"hr": (0.5, 70, 3), "nibp_map": (1 / 60, 80, 3), "co": (0.5, 5, 0.2)}
    signals = []
    for name, (rate, level, spread) in kinds.items():
        times = irregular if rate is None else np.arange(SECONDS * rate) / rate
        values = level + spread * (np.sin(7 * times) + rng.normal(0, 0.2, len(times)))
        for fault in np.nan, np.nan, 0.0, level, 2.5 * level:
            start = rng.uniform(0, SECONDS)
            values[(times > start) & (times < start + rng.uniform(0, 30))] = fault
        values[rng.random(len(times)) < 0.003] = np.nan
        if name == "dbp":
            values[(times > 1300) & (times < 2300)] = 70
        if future is not None:
            values[times > future] = messy(seed + 1)[name].values[times > future] * 0.9
        signals.append(px.Signal(values, None if rate else times, rate, source_name=name))
    return px.Record("a", signals)


@pytest.mark.parametrize("task", ["hypotension", "stroke-volume", "injection"])
def test_changing_the_future_changes_no_window(build, task):
    now = 1200
    options = {"channels": CHANNELS, "window": "40s", "stride": "10s", "min_valid": 0.3}
    options |= {"demographics": pd.DataFrame({"record": ["a"], "height": 170, "weight": 70})}
    if task == "injection":
        options |= {"events": pd.DataFrame({"record": ["a"], "time": 2000}), "horizon": 60}
    before, after = (build(task, messy(1, future), **options) for future in (None, now))
    shared = before.windows.reset_index().merge(after.windows.reset_index(), on="time")
    past = shared[shared["time"] <= now]
    assert len(past) > 15
    for name in "map", "map_slope", "cuff":
        assert_array_equal(past[f"{name}_x"], past[f"{name}_y"])
    (old, _), (new, _) = before.batch(past["index_x"])[0], after.batch(past["index_y"])[0]
    for name in old:
        assert_array_equal(old[name], new[name])


@pytest.mark.parametrize("step", [1, 60])
@pytest.mark.parametrize("seed", range(3))
def test_outputs_do_not_depend_on_later_samples_or_on_the_pieces(seed, step):
    record = messy(seed)
    inputs = create_task("injection", channels=CHANNELS, step=step, rate=100).inputs
    pieces = {source.name: Piece.of(record[source.name]) for source in inputs.sources}
    cleaner = Cleaner(inputs, {name: piece.rate for name, piece in pieces.items()})
    outputs = []
    for time in [*np.sort(np.random.default_rng(seed).uniform(0, SECONDS, 150)), SECONDS]:
        for name, piece in pieces.items():
            count = piece.count_until(time)
            cleaner.push(name, piece.part(0, count))
            pieces[name] = piece.part(count)
        outputs.append(cleaner.advance(time))
    for name, whole in clean(record, inputs, SECONDS).items():
        assert_array_equal(np.concatenate([each[name] for each in outputs]), whole)
        assert 0 < np.isnan(whole).mean() < 0.5 or step == 60


def test_a_reading_is_held_for_seconds_and_minutes_are_never_spread():
    inputs = create_task("injection", channels="hr", step=1).inputs
    every_two = px.Record.from_arrays({"hr": [60, 61, 62]}, rate=0.5)
    assert clean(every_two, inputs)["hr"].tolist() == [60, 60, 61, 61, 62, 62, 62]
    every_minute = px.Record.from_arrays({"hr": [60, 61]}, rate=1 / 60)
    assert np.isfinite(clean(every_minute, inputs)["hr"]).sum() == 12


@pytest.mark.parametrize(("name", "unit"), [("map", "kPa"), ("ecg", "uV"), ("hr", "Hz")])
def test_another_unit_is_an_error(name, unit):
    record = px.Record("a", [px.Signal(np.ones(500), rate=100, unit=unit, source_name=name)])
    with pytest.raises(ValueError, match=f"{name} is in {unit}, but must be in"):
        clean(record, create_task("injection", channels=name).inputs)


@pytest.mark.parametrize("unit", ["bpm", "1/min", "beats/min", "/min", "pm", "BPM", ""])
def test_spellings_of_one_unit_pass(unit):
    record = px.Record("a", [px.Signal([70], rate=1, unit=unit, source_name="hr")])
    assert clean(record, create_task("injection", channels="hr").inputs)["hr"][0] == 70
