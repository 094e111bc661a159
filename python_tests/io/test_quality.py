import numpy as np
import pytest
from numpy.testing import assert_array_equal

import physio_ext as px
from physio_ext.io import Fault, Record, Signal, arterial_faults, mask_arterial
from pressure_wave import simulated_pressure

NAN = np.nan
RATE = 125


def wave_faults(*parts, rate=RATE):
    return arterial_faults(Record.from_arrays({"ABP": np.concatenate(parts)}, rate=rate))["abp"]


def minute_faults(rows):
    arrays = dict(zip(("sbp", "map", "dbp"), np.transpose(rows), strict=True))
    return arterial_faults(Record.from_arrays(arrays, rate=1 / 60))["map"].tolist()


@pytest.mark.parametrize("rate", [62.5, 124.945, 500])
@pytest.mark.parametrize(
    ("mean", "pulse", "beats"),
    [(85, 40, 72), (55, 10, 150), (35, 22, 110), (50, 30, 25), (150, 130, 60)],
)
def test_a_beating_line_is_kept_however_low_or_high(rate, mean, pulse, beats):
    faults = wave_faults(simulated_pressure(30, rate, mean, pulse, beats), rate=rate)
    assert not faults[round(3 * rate) :].any()


@pytest.mark.parametrize(
    ("mean", "pulse", "fault", "delay"),
    [
        (-16, 0, Fault.DEAD, 0),
        (0, 0, Fault.DEAD, 0),
        (25, 10, Fault.DEAD, 3.2),
        (50, 0, Fault.FLAT, 3.2),
        (60, 2, Fault.FLAT, 3.2),
        (190, 0, Fault.FLUSH, 1.2),
        (320, 0, Fault.FLUSH, 0),
    ],
)
def test_a_fault_is_masked_soon_after_it_starts_until_soon_after_it_ends(mean, pulse, fault, delay):
    normal = simulated_pressure(10)
    faults = wave_faults(normal, simulated_pressure(20, mean=mean, pulse=pulse), normal)
    assert not faults[RATE : 10 * RATE].any()
    assert set(faults[round((10 + delay) * RATE) : 30 * RATE]) == {fault}
    assert not faults[34 * RATE :].any()


def test_a_line_that_was_never_alive_is_masked_from_its_first_sample():
    assert wave_faults(simulated_pressure(10, mean=50, pulse=0)).all()


def test_knocks_on_a_dead_line_are_not_a_pulse():
    knocks = simulated_pressure(10, mean=30, pulse=25)
    assert wave_faults(simulated_pressure(5, mean=30, pulse=0), knocks).all()


def test_dropouts_cost_no_more_than_themselves():
    values = simulated_pressure(20)
    values[::50] = NAN
    assert not wave_faults(values)[RATE:].any()


def test_the_three_pressures_vouch_for_each_other():
    rows = [(120, 85, 70), (70, 50, 40), (52, 50, 49), (0, 50, 0), (33, 28, 25), (50, 35, 28)]
    rows += [(5, 2, 1), (280, 270, 260), (0, 0, 0)]
    kept, dead, flat, flush = Fault
    assert minute_faults(rows) == [kept, kept, flat, flat, dead, kept, dead, flush, kept]


def test_a_mean_noted_more_often_than_the_others_is_kept():
    assert not any(minute_faults([(90, 60, 50), (NAN, 61, NAN), (NAN, 59, NAN)] * 3))


def test_a_stuck_numeric_is_masked_after_a_quarter_of_an_hour():
    faults = arterial_faults(Record.from_arrays({"map": np.full(20, 55)}, rate=1 / 60))["map"]
    assert faults.tolist() == [Fault.NONE] * 15 + [Fault.FLAT] * 5


def test_the_wave_overrules_the_numerics_only_where_it_was_recorded():
    wave = np.r_[simulated_pressure(10), np.zeros(10 * RATE), np.full(10 * RATE, NAN)]
    numeric = Signal([60, 61, 62, 63], times=[5, 15, 25, 35], source_name="ABPm")
    record = Record("r", [Signal(wave, rate=RATE, source_name="ABP"), numeric])
    assert_array_equal(mask_arterial(record)["map"].values, [60, NAN, 62, 63])


def test_masking_changes_only_a_copy_and_only_arterial_channels():
    record = Record.from_arrays({"ABPMean": [5, 70], "NBPMean": [5, 70]}, rate=1, subject="7")
    masked = mask_arterial(record)
    assert_array_equal(masked["ABPMean"].values, [NAN, 70])
    assert masked["map"] is masked["ABPMean"]
    assert (masked["nibp_map"].values[0], record["map"].values[0], masked.subject) == (5, 5, "7")
    kilopascals = Record.from_arrays({"MAP [kPa]": [11, 1]}, rate=1)
    assert_array_equal(mask_arterial(kilopascals)["map"].values, [11, NAN])


@pytest.mark.parametrize("size", [0, 1, 11])
def test_very_short_signals_have_a_verdict_for_each_sample(size):
    arrays = dict.fromkeys(px.io.ARTERIAL, np.full(size, 3.0))
    for record in (
        Record.from_arrays(arrays, rate=RATE),
        Record.from_arrays(arrays, times=range(size)),
    ):
        assert [f.tolist() for f in arterial_faults(record).values()] == [[Fault.DEAD] * size] * 4


@pytest.mark.parametrize("regular", [True, False])
def test_changing_or_removing_the_future_changes_no_verdict(regular):
    def simulated(seed):
        rng = np.random.default_rng(seed)
        levels = rng.choice([0, 25, 42, 55, 90, 90, 190, 320, NAN], 24)
        wave = np.concatenate([simulated_pressure(5, RATE, m, rng.choice([0, 30])) for m in levels])
        mean, half = rng.choice([10, 30, 60, 90], 120), rng.choice([1, 20, 20, NAN], 120)
        return {"abp": wave, "map": mean, "sbp": mean + half, "dbp": mean - half}

    times = {"abp": np.arange(120 * RATE) / RATE}
    for lag, name in enumerate(["map", "sbp", "dbp"]):
        times[name] = np.arange(120) + (0 if regular else 0.3 * lag)

    def faults(arrays):
        signals = [
            Signal(values, rate=RATE if name == "abp" else 1, source_name=name)
            if regular or name == "abp"
            else Signal(values, times[name][: len(values)], source_name=name)
            for name, values in arrays.items()
        ]
        return arterial_faults(Record("simulated", signals))

    original = simulated(0)
    expected = faults(original)
    assert set(expected["abp"]) == set(Fault)
    for seed, now in enumerate(np.linspace(0, 119, 40), 1):
        past, other = {name: times[name] <= now for name in times}, simulated(seed)
        changed = faults({n: np.where(past[n], original[n], other[n]) for n in times})
        removed = faults({n: original[n][past[n]] for n in times})
        for name in times:
            assert_array_equal(changed[name][past[name]], expected[name][past[name]])
            assert_array_equal(removed[name], expected[name][past[name]])


def test_real_dead_lines_go_and_real_hypotension_stays(real_data):
    dead, low = [], []
    for path in px.io.find_records(real_data / "challenge2015"):
        record = px.read(path, channels=["abp"])
        values = np.nan_to_num(record["abp"].values)
        kept = np.mean(~np.isnan(mask_arterial(record)["abp"].values))
        if not 40 < np.median(values) < 200:
            dead.append(kept)
        elif np.median(values) <= 65:
            low.append(kept)
    assert (len(dead), len(low)) == (25, 10)
    assert max(dead) < 0.15
    assert np.mean(dead) < 0.01
    assert min(low) > 0.9


def test_the_dead_line_of_s25047_is_masked(real_data):
    record = px.read(real_data / "mimic3-waveforms/s25047/s25047-2704-05-04-10-44")
    assert np.count_nonzero(record["abp"].values < 65) == 97_500
    assert np.isnan(mask_arterial(record)["abp"].values).all()


def test_real_minutes_of_hypotension_are_mostly_kept(real_data):
    records = px.read_table(real_data / "challenge2009/vitals.csv.gz").values()
    before = np.concatenate([record["map"].values for record in records])
    after = np.concatenate([mask_arterial(record)["map"].values for record in records])
    assert np.isnan(after[(before < 20) | (before > 200)]).all()
    assert 0.95 < np.mean(~np.isnan(after[(before >= 20) & (before <= 65)])) < 0.99
