import re

import numpy as np
import pytest

from pulse_rate import RATE, WINDOW, main, pulse_rate, read, split_records, standardise, windows


def simulated_pressure(beats_a_minute):
    """Arterial pressure with a dicrotic wave, breathing and noise."""
    seconds = np.arange(WINDOW) / RATE
    phase = seconds * beats_a_minute / 60 % 1
    beat = np.exp(-(((phase - 0.25) / 0.13) ** 2)) + 0.3 * np.exp(-(((phase - 0.6) / 0.12) ** 2))
    noise = np.random.default_rng(0).normal(size=WINDOW)
    return 70 + 45 * beat + 4 * np.sin(1.5 * seconds) + noise


@pytest.mark.parametrize("rate", [40, 72, 115, 150])
def test_the_label_counts_beats_and_not_dicrotic_waves(rate):
    assert pulse_rate(simulated_pressure(rate)) == pytest.approx(rate, rel=0.005)


@pytest.mark.parametrize(
    ("samples", "value"),
    [(np.s_[:], 0), (np.s_[:], 80), (np.s_[500:800], 80), (np.s_[9], 300), (np.s_[9], np.nan)],
    ids=["dead", "flat", "interrupted", "flushed", "gap"],
)
def test_a_faulty_line_gives_no_label(samples, value):
    pressure = simulated_pressure(72)
    pressure[samples] = value
    assert np.isnan(pulse_rate(pressure))


def test_an_implausible_rate_gives_no_label():
    assert np.isnan(pulse_rate(simulated_pressure(190)))


def test_uneven_beats_give_no_label_where_even_ones_are_asked_for():
    pressure = simulated_pressure(75)
    assert pulse_rate(pressure, even=True) == pulse_rate(pressure)
    pressure[800:880] = 70  # one beat
    assert pulse_rate(pressure) < 75
    assert np.isnan(pulse_rate(pressure, even=True))


def test_a_window_loses_its_wander_and_gaps_and_a_flat_channel_becomes_zero():
    seconds = np.arange(WINDOW) / RATE
    beats = 2**0.5 * np.sin(2 * np.pi * 3 * seconds)
    waves = np.stack([beats + 5 * np.sin(2 * np.pi * 0.05 * seconds), np.full(WINDOW, 5.0)])
    waves[1, 100] = np.nan
    np.testing.assert_allclose(standardise(waves)[0, 200:-200], beats[200:-200], atol=0.05)
    assert not standardise(waves)[1].any()


def test_the_highest_numbered_fifth_is_held_out(real_data):
    training, held_out = split_records(real_data / "challenge2015")
    assert (len(training), len(held_out)) == (79, 20)
    assert max(int(r.name[1:4]) for r in training) < min(int(r.name[1:4]) for r in held_out)


def test_real_labels_are_the_frequency_of_the_ppg(real_data):
    folder = real_data / "challenge2015"
    dead, live = folder / "v115l", folder / "v135l"
    inputs, rates = windows([read(dead), read(live)], WINDOW)
    assert inputs.shape == (16, 2, WINDOW)
    spectrum, per_minute = np.abs(np.fft.rfft(inputs[:, 1])), 60 * np.fft.rfftfreq(WINDOW, 1 / RATE)
    strongest = per_minute[(spectrum * (per_minute > 40)).argmax(1)]
    assert np.median(np.abs(strongest - rates.numpy())) < 2


def test_the_script_runs_on_two_records(real_data, tmp_path, capsys):
    for name in "v135l.hea", "v135l.dat", "v140s.hea", "v140s.dat":
        (tmp_path / name).symlink_to(real_data / "challenge2015" / name)
    main([str(tmp_path), "--epochs", "1"])
    assert re.search(r"network \d+\.\d%, constant \d+\.\d%", capsys.readouterr().out)


def test_an_empty_folder_is_named(tmp_path):
    with pytest.raises(SystemExit, match="at least two WFDB records"):
        main([str(tmp_path)])
