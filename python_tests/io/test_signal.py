import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import cheby2, sosfilt

from physio_ext.io import Record, Signal
from physio_ext.io.resampling import WaveResampler

NAN = np.nan
RATE_PAIRS = [(500, 100), (250, 100), (62.4725, 125), (125, 1), (1, 1 / 60), (0.5, 0.3), (0.1, 1)]


def noise_with_gaps(size, seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(80, 5, size)
    values[rng.random(size) < 0.02] = NAN
    start = rng.integers(size)
    values[start : start + size // 10] = NAN
    return values


def tone(frequency, rate, seconds=8):
    return Signal(np.sin(2 * np.pi * frequency * np.arange(seconds * rate) / rate), rate=rate)


def test_regular_times_are_exact():
    assert_array_equal(Signal([1, 2, 3], rate=1 / 60).times, [0, 60, 120])
    assert Signal(np.zeros(8), rate=100).times[7] == 0.07


@pytest.mark.parametrize(("source", "target"), [*RATE_PAIRS, (None, 0.1)])
@pytest.mark.parametrize("cut", [1, 600, 601, 1333])
def test_no_output_depends_on_a_later_sample(source, target, cut):
    times = None if source else np.cumsum(np.random.default_rng(0).integers(1, 9, 2000))
    values = noise_with_gaps(2000, 1)
    altered = np.concatenate([values[:cut], 3 * noise_with_gaps(2000, 2)[cut:]])
    signal = Signal(values, times, source)
    before, after = signal.resample(target), Signal(altered, times, source).resample(target)
    past = before.times < signal.times[cut]
    assert_array_equal(before.values[past], after.values[past])
    assert not np.array_equal(before.values, after.values, equal_nan=True)


@pytest.mark.parametrize(("source", "target"), RATE_PAIRS)
def test_a_longer_recording_only_appends_outputs(source, target):
    values = noise_with_gaps(2000, 3)
    short = Signal(values[:1234], rate=source).resample(target).values
    assert_array_equal(short, Signal(values, rate=source).resample(target).values[: len(short)])


@pytest.mark.parametrize("source", [500, 250, 125])
def test_downsampling_a_wave_removes_what_would_alias_and_keeps_the_rest(source):
    assert np.abs(tone(60, source).resample(100).values[200:]).max() < 2e-3
    assert_allclose(tone(5, source).resample(100).values[200:].std(), 0.5**0.5, rtol=0.01)


@pytest.mark.parametrize(("source", "target"), [(500, 100), (250, 100), (50, 100)])
def test_a_gap_in_a_wave_keeps_its_extent_and_nothing_crosses_it(source, target):
    resampled = Signal(np.repeat([50, NAN, 120], source), rate=source).resample(target)
    assert_allclose(resampled.values, np.repeat([50, NAN, 120], target))


def test_numerics_become_trailing_means_of_their_readings():
    signal = Signal([1, 2, 4, NAN, NAN, NAN, 8, 9], rate=1)
    assert_array_equal(signal.resample(0.5).values, [1, 3, NAN, 8])


def test_upsampled_numerics_last_one_period():
    assert_array_equal(Signal([1, NAN, 3], rate=0.5).resample(1).values, [1, 1, NAN, NAN, 3, 3])


def test_irregular_channels_share_a_grid_that_holds_every_reading():
    hr = Signal([70, 80, 90, 60], [420, 3600, 3601, 11000], source_name="hr")
    record = Record("a", [hr, Signal([65], [0], source_name="map")])
    assert_array_equal(record["hr"].resample(1 / 3600).values, [NAN, 75, 90, NAN, 60])
    assert_array_equal(record["map"].resample(1 / 3600).values, [65, NAN, NAN, NAN, NAN])


@pytest.mark.parametrize("rate", [1 / 60, 1, 7, 125])
@pytest.mark.parametrize("last", [59.5, 60, 75])
def test_regular_and_irregular_channels_share_a_grid(rate, last):
    signals = [
        Signal(np.ones(7500), rate=125, source_name="ecg"),
        Signal(np.ones(50), rate=1, source_name="hr"),
        Signal([80], [last], source_name="nibp_map"),
    ]
    assert len({len(signal.resample(rate)) for signal in Record("a", signals).values()}) == 1


@pytest.mark.parametrize("rate", [1 / 60, 0.016666667])
def test_resampling_to_the_same_rate_is_the_identity(rate):
    signal = Signal([1, NAN, 3], rate=1 / 60)
    assert signal.resample(rate) is signal


@pytest.mark.parametrize("values", [[], [NAN] * 10])
@pytest.mark.parametrize(("source", "target"), RATE_PAIRS)
def test_a_signal_without_readings_resamples_to_none(values, source, target):
    assert np.isnan(Signal(values, rate=source).resample(target).values).all()


def test_masked_values_are_missing():
    assert_array_equal(Signal(np.ma.array([1, 2], mask=[0, 1]), rate=1).values, [1, NAN])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Signal([1]), "either times or rate"),
        (lambda: Signal([1], rate=0), "rate must be a positive number"),
        (lambda: Signal([[1]], rate=1), r"values must be a 1-D array.*\(1, 1\)"),
        (lambda: Signal([np.inf], rate=1), "values must not be infinite"),
        (lambda: Signal([1, 2], [0]), "2 values but 1 times"),
        (lambda: Signal([1, 2], [5, 5]), "times must increase"),
        (lambda: Signal([1], rate=1).resample(NAN), "rate must be a positive number"),
        (lambda: Signal([1], [1e9]).resample(100), "100,000,000,001 samples; the limit is"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize("step", [5.0, 2.5, 1.25, 1.0, 0.62])
def test_a_wave_resamples_alike_however_it_is_divided(step):
    values = noise_with_gaps(3000, 4)
    whole = WaveResampler(step).push(values)
    resampler = WaveResampler(step)
    cuts = np.sort(np.random.default_rng(0).integers(3000, size=700))
    assert_array_equal(np.concatenate([resampler.push(x) for x in np.split(values, cuts)]), whole)
    assert len(whole) == np.ceil(3000 / step)


def test_a_long_wave_is_filtered_as_scipy_would_in_one_call():
    values = np.random.default_rng(0).normal(size=200_000)
    expected = sosfilt(cheby2(12, 60, 0.2, output="sos"), values - values[0]) + values[0]
    assert_allclose(Signal(values, rate=500).resample(100).values, expected[::5], atol=1e-12)
