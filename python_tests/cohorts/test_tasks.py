import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import physio_ext as px
from small_cohorts import minutes, removed, wandering

NAN = np.nan
DOPAMINE = pd.DataFrame({"record": ["a"], "time": 600, "drug": "Dopamine"})
SHORT = {"channels": "map", "window": "3min"}


def labels(cohort, unit=60):
    return dict(zip(cohort.windows["time"] / unit, cohort.windows["label"], strict=True))


def positives(cohort, unit=60):
    return [time for time, label in labels(cohort, unit).items() if label]


def with_low(size, *spans, level=60):
    values = wandering(size)
    for start, stop in spans:
        values[start:stop] = level + np.arange(stop - start) % 2 * -0.5
    return values


def test_two_low_minutes_are_an_episode_and_one_is_not(build):
    cohort = build("hypotension", minutes(map=with_low(40, (10, 11), (20, 22), level=65)), **SHORT)
    assert positives(cohort) == [15, 16, 17, 18, 19]
    assert sorted(set(range(40)) - labels(cohort).keys()) == [0, 1, 10, 20, 21, *range(34, 40)]
    assert cohort.events.to_numpy().tolist() == [["a", 1200]]


@pytest.mark.parametrize(("period", "readings"), [(1, 61), (2, 31)])
def test_an_episode_lasts_over_a_minute_at_any_rate(build, period, readings):
    spans = (
        (600 // period, 600 // period + readings - 1),
        (1500 // period, 1500 // period + readings),
    )
    record = px.Record.from_arrays({"map": with_low(2400 // period, *spans)}, rate=1 / period)
    assert build("hypotension", record, **SHORT).events["time"].tolist() == [1500]


def test_the_zone_from_65_to_75_is_kept(build):
    cohort = build("hypotension", minutes(map=wandering(30, level=68)), **SHORT)
    assert len(cohort) == 22
    assert cohort.windows["map"].between(65, 75).all()


@pytest.mark.parametrize("fault", [NAN, 0, 5, 280])
def test_an_unobserved_outcome_is_neither_negative_nor_positive(build, fault):
    pressure = with_low(40, (22, 25))
    pressure[20] = fault
    cohort = build("hypotension", minutes(map=pressure), **SHORT, min_valid="60%")
    assert not labels(cohort).keys() & set(range(14, 21))
    assert positives(cohort) == [21]


def test_hourly_charting_observes_nothing(build):
    record = px.Record.from_arrays({"map": wandering(48)}, rate=1 / 3600)
    with pytest.raises(ValueError, match="the filter 'outcome not observed' removed the last 47"):
        build("hypotension", record, **SHORT)


def test_a_pressure_on_every_sixtieth_row_is_a_minute_pressure(build):
    pressure = np.full(2400, NAN)
    pressure[::60] = with_low(40, (20, 22))
    record = px.Record.from_arrays({"map": pressure}, rate=1)
    assert positives(build("hypotension", record, **SHORT)) == [15, 16, 17, 18, 19]


def test_a_flat_line_at_a_low_level_is_not_hypotension(build):
    pressure = with_low(60, (30, 36), level=50)
    pulse = np.where(pressure < 65, 1, 20)
    record = minutes(map=pressure, sbp=pressure + pulse, dbp=pressure - pulse)
    assert positives(build("hypotension", record, **SHORT)) == []
    assert len(positives(build("hypotension", record, **SHORT, mask=False))) == 5


def test_horizon_lead_threshold_and_duration_are_options(build):
    record = minutes(map=with_low(60, (20, 22), (40, 44), level=70))
    options = {"horizon": "2min", "lead": "3min", "threshold": 72, "duration": "3min"}
    cohort = build("hypotension", record, **SHORT, **options)
    assert positives(cohort) == [35, 36]
    assert removed(cohort)["onset within the lead time"] == 3


def test_the_papers_protocol_keeps_ongoing_episodes_and_is_named(build):
    cohort = build("hypotension", minutes(map=with_low(40, (20, 24))), **SHORT, protocol="paper")
    assert positives(cohort) == list(range(15, 23))
    assert labels(cohort)[23] == 0
    assert "paper protocol" in repr(cohort)


def waves(seconds=600, **others):
    time = np.arange(seconds * 250) / 250
    signals = {"II": np.sin(7 * time), "PLETH": 2 + np.sin(8 * time)}
    return signals | others, dict.fromkeys(signals, 250) | dict.fromkeys(others, 1)


def test_wave_windows_are_20_s_at_100_hz_and_pass_the_range_checks(build):
    signals, rates = waves(900, map=wandering(900))
    signals["II"][110 * 250 : 111 * 250] = 5
    signals["PLETH"][170 * 250 : 171 * 250] = -0.1
    signals["II"][200 * 250 : 245 * 250] = 0.3
    signals["PLETH"][285 * 250 : 295 * 250] = NAN
    cohort = build("hypotension", px.Record.from_arrays(signals, rate=rates))
    assert list(labels(cohort)) == [1, 6, 7, 8]
    assert removed(cohort) == {
        "outcome not observed": 7,
        "ecg is flat": 1,
        "ecg out of range": 1,
        "ppg in under 1,600 of 2,000 samples": 1,
        "ppg out of range": 1,
    }
    (window, _), _ = cohort[0]
    expected = px.Signal(signals["II"], rate=250).resample(100).values[4001:6001]
    assert_allclose(window["ecg"], expected, atol=1e-6)


def test_without_a_numeric_the_wave_gives_the_labels(build):
    time = np.arange(900 * 125) / 125
    pressure = np.where((time > 500) & (time < 600), 55, 85) + 20 * np.sin(2 * np.pi * 1.2 * time)
    signals, rates = waves(900)
    record = px.Record.from_arrays(signals | {"ABP": pressure}, rate=rates | {"ABP": 125})
    assert positives(build("hypotension", record)) == [4, 5, 6, 7, 8]


def test_stroke_volume_index_and_its_filter(build):
    output = np.repeat([6.0, 1.0, 15.0, NAN], [101, 100, 100, 99])
    signals, rates = waves(400, **{"Vigileo/CO": output, "hr": np.full(400, 60)})
    record = px.Record.from_arrays(signals, rate=rates, name="a")
    people = pd.DataFrame({"record": ["a"], "height": [180], "weight": [80]})
    cohort = build("stroke-volume", {"a": record, "b": record}, demographics=people)
    assert list(labels(cohort, 1)) == [20, 40, 60, 80, 100]
    assert_allclose(cohort.windows["label"], 100 / 1.9964, rtol=1e-4)  # Du Bois's area.
    assert removed(cohort) == {
        "no height or weight": 1,
        "no cardiac output or heart rate": 5,
        "stroke volume outside 20 to 200 mL": 10,
    }
    assert cohort.records["device"].tolist() == ["Vigileo"]


def test_a_unit_is_not_taken_for_a_device(build):
    record = minutes(**{"CO [L/min]": wandering(9, level=5), "hr": wandering(9)})
    people = pd.DataFrame({"record": ["a"], "height": [180], "weight": [80]})
    cohort = build("stroke-volume", record, channels="hr", window="1min", demographics=people)
    assert cohort.records["device"].tolist() == [""]


def injected(build, times, values=None, **options):
    events = pd.DataFrame({"record": "a", "time_min": times})
    record = minutes(hr=wandering(200) if values is None else values)
    return build("injection", record, channels="hr", events=events, **options)


def test_injections_are_grouped_and_have_a_lead_time(build):
    cohort = injected(build, [60, 62, 63.5])
    assert cohort.events["time"].tolist() == [3600]
    assert positives(cohort) == list(range(40, 55))
    assert list(labels(cohort)) == [*range(14, 55), *range(79, 181)]


def test_events_with_unusual_columns_and_other_drugs(build):
    events = pd.DataFrame({"record": "a", "given": [3600, 7200], "what": ["Saline", "Esmolol"]})
    options = {"channels": "hr", "events": events, "event_name_column": "what", "drugs": "esmolol"}
    with pytest.raises(ValueError, match="name it with event_time_column="):
        build("injection", minutes(hr=wandering(200)), **options)
    cohort = build("injection", minutes(hr=wandering(200)), **options, event_time_column="given")
    assert cohort.events["time"].tolist() == [7200]


def test_the_papers_injections_are_halves_with_splines(build):
    values = 60 + (np.arange(200) / 30) ** 3
    gappy = np.where(np.isin(np.arange(200), [44, 45, 46]), NAN, values)
    cohort = injected(build, [20, 60, 61, 80, 150], gappy, protocol="paper")
    assert labels(cohort) == {45: 0, 60: 1, 135: 0, 150: 1}
    assert_allclose(cohort[0][0][0]["hr"], values[31:46], rtol=1e-6)
    assert np.isnan(injected(build, [150], gappy).batch([31])[0][0]["hr"][0, -2:]).all()


def test_a_papers_window_goes_with_its_pair(build):
    values = np.where((np.arange(200) > 35) & (np.arange(200) < 44), NAN, wandering(200))
    assert labels(injected(build, [60, 150], values, protocol="paper")) == {135: 0, 150: 1}


def died(*names):
    return pd.DataFrame({"record": names, "died": 1})


def test_mortality_takes_the_first_day_if_it_has_eight_hours(build):
    records = [minutes(str(size), map=wandering(size)) for size in (479, 480, 2000)]
    cohort = build("mortality", records, outcomes=died("479", "480", "2000", "gone"))
    (signals, _), _ = cohort.batch(slice(None))
    assert cohort.records.index.tolist() == ["2000", "480"]
    assert_array_equal(signals["map"][0], wandering(2000)[:1440].astype(np.float32))
    assert np.isnan(signals["map"][1]).sum() == 960
    assert cohort.excluded[["record", "reason"]].to_numpy().tolist() == [
        ["479", "map in under 480 of 1,440 samples"],
        ["gone", "no recording"],
    ]


def test_the_papers_mortality_is_detrended_and_filled(build):
    values = np.where(np.arange(600) == 7, NAN, wandering(600) + np.arange(600) / 50)
    cohort = build("mortality", minutes(map=values), outcomes=died("a"), protocol="paper")
    series = cohort[0][0][0]["map"][:600]
    assert np.abs(np.polyfit(np.arange(600), series, 1)).max() < 0.05


def test_a_fallback_fills_only_gaps_and_artefacts_are_not_averaged(build):
    arterial = px.Signal([70, 80, 290, 0, 0, 5, 60], rate=1 / 30, source_name="ABPm")
    record = px.Record("a", [arterial, px.Signal([91, 92], [50, 110], source_name="NBP Mean")])
    cohort = build("mortality", record, outcomes=died("a"), channels="map:nibp_map", window="4min")
    assert cohort[0][0][0]["map"].tolist() == [70, 80, 92, 60]


def test_a_scores_lone_negative_value_means_unknown(build):
    records = [minutes(name, map=wandering(500)) for name in "abc"]
    for scores, expected in ([-1, 0, 5], [NAN, 0, 5]), ([-2.5, -1, 5], [-2.5, -1, 5]):
        outcomes = died(*"abc").assign(saps=scores)
        cohort = build("mortality", records, outcomes=outcomes, acuity_column="saps")
        assert_array_equal(cohort.records["acuity"], expected)


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("sepsis", {}, "task must be one of hypotension, stroke-volume"),
        ("hypotension", {"protocol": "other"}, "protocol must be"),
        ("hypotension", {"window": "90s"}, "holds 1.5 samples of map"),
        ("hypotension", {"window": "30"}, "window must be a duration"),
        ("hypotension", {"horizon": -1}, "horizon must be a duration"),
        ("hypotension", {"threshold": 8.7}, "threshold must lie between 20 and 200 mmHg"),
        ("hypotension", {"group": 5}, "the hypotension task has no option 'group'"),
        ("hypotension", {"channels": "map,MAP"}, "each channel once"),
        ("hypotension", {"channels": "V@fast"}, "cannot read the channel 'V@fast'"),
        ("hypotension", {"channels": "hr"}, "the filter 'no hr' removed the last 1 record "),
        ("hypotension", {"min_valid": "120%"}, "min_valid must be a share"),
        ("hypotension", {"plausible": {"hr": (1, 2)}}, "'hr', which is not among the channels"),
        ("hypotension", {"plausible": {"map": (2, 1)}}, "range of 'map' must rise"),
        ("hypotension", {"threshold": 150}, "the filter 'MAP already at or under 150' removed"),
        ("hypotension", {"window": "2h"}, "the filter 'no prediction time'"),
        ("hypotension", {"stride": 1e-6}, "over the limit of 16,777,216 a record"),
        ("hypotension", {"rate": 50}, "rate is for waves, and no channel takes it"),
        ("hypotension", {"channels": "ecg", "step": 2}, "step is for numerics"),
        ("hypotension", {"events": "a.csv"}, "the hypotension task has no option 'events'"),
        ("hypotension", {"patient_column": "who"}, "patient_column= describes a table.*subject="),
        ("hypotension", {"acuity_column": "saps"}, "acuity_column= describes a table: give outc"),
        ("stroke-volume", {"channels": "ppg,co"}, "the label is computed from it"),
        ("injection", {"protocol": "paper", "lead": 60}, "injection protocol has no option 'lead'"),
        ("injection", {"events": DOPAMINE, "drugs": "dopamin"}, "'dopamin', but the events are of"),
        ("injection", {}, "injection needs drug times"),
        ("mortality", {}, "mortality needs outcomes"),
        ("mortality", {"stride": 60}, "the mortality task has no option 'stride'"),
        ("mortality", {"outcomes": died("a").assign(died=2)}, "must be 0 or 1, got 2 for 'a'"),
        ("mortality", {"outcomes": died("b")}, r"none of the records: it names \['b'\]"),
    ],
)
def test_bad_options_are_named_and_leave_nothing(build, tmp_path, task, options, message):
    with pytest.raises(ValueError, match=message):
        build(task, minutes(map=wandering(60)), **{"channels": "map"} | options)
    assert not list(tmp_path.iterdir())


def test_challenge2009_matches_an_independent_count(build, real_data):
    table = real_data / "challenge2009" / "vitals.csv.gz"
    cohort = build("hypotension", table, channels="map", mask=False)
    assert len(cohort) == 382_879
    assert round(cohort.windows["label"].mean(), 3) == 0.047


def test_challenge2012_accounts_for_all_4000_stays(build, real_data):
    folder = real_data / "challenge2012"
    outcomes = {"outcomes": folder / "outcomes.csv", "outcome_column": "In-hospital_death"}
    inputs = {"channels": "hr,map:nibp_map", "step": "1h", "window": "48h"}
    cohort = build("mortality", folder / "vitals.csv.gz", **outcomes, **inputs)
    assert len(cohort) + len(cohort.excluded) == 4000
    assert len(cohort) > 3800


def test_real_mimic_waves_and_numerics_share_a_window(build, real_data):
    events = pd.DataFrame({"record": ["s25047-2704-05-04-10-44"], "time": 3000})
    options = {"channels": "ecg,hr", "step": "1min", "window": "5min", "events": events}
    cohort = build("injection", real_data / "mimic3-waveforms", **options)
    assert cohort.records["patient"].tolist() == ["25047"]
    (signals, _), _ = cohort[0]
    waves, numerics = (
        px.read(real_data / "mimic3-waveforms" / "s25047" / f"s25047-2704-05-04-10-44{n}")
        for n in ("", "n")
    )
    time = cohort.windows["time"][0]
    end, shift = round(125 * time) + 1, (numerics.start - waves.start).total_seconds()
    assert_array_equal(signals["ecg"], waves["ecg"].values[end - 37_500 : end])
    latest = numerics["hr"].values[numerics["hr"].times + shift <= time][-5:]
    assert_allclose(signals["hr"], latest, rtol=1e-6)


def test_challenge2015s_dead_lines_give_no_hypotension(build, real_data):
    folder = real_data / "challenge2015"
    cohort = build("hypotension", folder, channels="ppg", plausible={"ppg": (-99, 99)}, horizon=60)
    kept = [px.read(folder / name, channels=["abp"])["abp"].values for name in cohort.records.index]
    assert len(kept) > 50
    assert min(map(np.nanmedian, kept)) > 40
