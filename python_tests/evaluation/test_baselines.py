import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from scipy.special import expit

import physio_ext as px
from physio_ext.evaluation import auroc, baselines, fit_baselines


def build(task, folder, records, **options):
    return px.cohorts.build(task, records, folder, n_jobs=1, progress=False, **options)


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    """Simulated pressure that wanders, and a heart rate that mirrors it three minutes early."""
    rng, records = np.random.default_rng(0), []
    for name in range(15):
        wander = lfilter([1], [1, -0.9], rng.normal(0, 4, 303))
        signals = {"map": 76 + wander[:-3], "hr": 90 - wander[3:]}
        records.append(px.io.Record.from_arrays(signals, rate=1 / 60, name=f"p{name}"))
    folder = tmp_path_factory.mktemp("cohort")
    return build("hypotension", folder, records, channels="map,hr", window="10min").split()


@pytest.fixture(scope="module")
def fitted(split):
    return fit_baselines(split.train, split.validation)


def test_only_baselines_with_known_inputs_are_fitted(split, fitted):
    assert list(fitted) == ["Constant", "Current MAP", "Extrapolated MAP", "Gradient boosting"]
    assert expit(fitted["Constant"](split.test)) == pytest.approx(split.train.windows.label.mean())


def test_pressure_baselines_rank_as_the_pressure_and_boosting_finds_more(split, fitted):
    windows = split.test.windows
    areas = {label: auroc(windows.label, score(split.test)) for label, score in fitted.items()}
    ahead = windows["map"] + 5 * windows.map_slope
    assert areas["Current MAP"] == pytest.approx(auroc(windows.label, -windows["map"]))
    assert areas["Extrapolated MAP"] == pytest.approx(auroc(windows.label, -ahead))
    assert areas["Gradient boosting"] > areas["Current MAP"] + 0.05


def test_the_same_seed_gives_the_same_scores_in_any_batches(split, fitted, monkeypatch):
    expected = fitted["Gradient boosting"](split.test)
    monkeypatch.setattr(baselines, "_BATCH_SAMPLES", 5000)
    again = fit_baselines(split.train, split.validation)["Gradient boosting"](split.test)
    assert again == pytest.approx(expected)


def test_validation_patients_stop_the_boosting(split, fitted):
    misleading = split.validation.select(split.validation.records.patient)
    misleading.windows["label"] = 1 - misleading.windows.label
    stopped = fit_baselines(split.train, misleading)["Gradient boosting"](split.test)
    assert stopped.std() < 0.7 * fitted["Gradient boosting"](split.test).std()


def test_one_class_is_an_error(split):
    train = split.train.select(split.train.records.patient)
    train.windows["label"] = 0
    with pytest.raises(ValueError, match="both positive and negative training windows"):
        fit_baselines(train, split.validation)


def test_a_regression_from_waves_with_some_facts_unknown(tmp_path):
    rng, records = np.random.default_rng(0), []
    for name in range(10):
        output = rng.uniform(3, 8, 20).repeat(20)
        signals = {
            "ppg": 20 + output.repeat(25) * np.sin(2 * np.pi * np.arange(10_000) / 25),
            "co": output,
            "hr": np.full(400, 60.0),
        } | ({"nibp_map": rng.uniform(70, 90, 400)} if name % 2 else {})
        rates = dict.fromkeys(signals, 1) | {"ppg": 25}
        records.append(px.io.Record.from_arrays(signals, rate=rates, name=f"p{name}"))
    ages = [np.nan, 50, 60, 70, 80] * 2
    people = pd.DataFrame({"record": [r.name for r in records], "age": ages})
    options = {"channels": "ppg", "rate": 25, "demographics": people.assign(height=170, weight=70)}
    cohort = build("stroke-volume", tmp_path, records, **options)
    train, validation, test = cohort.split()
    fitted = fit_baselines(train, validation)
    assert list(fitted)[1:] == [
        "Demographics",
        "Cuff pressure and demographics",
        "Gradient boosting",
    ]
    assert all(np.isfinite(score(cohort)).all() for score in fitted.values())
    error = {label: np.abs(f(test) - test.windows.label).mean() for label, f in fitted.items()}
    assert error["Gradient boosting"] < 0.3 * error["Constant"]
