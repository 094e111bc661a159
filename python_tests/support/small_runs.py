"""Cohorts and runs that several test files share, each made once."""

import numpy as np
import pytest
import torch

import physio_ext as px
from small_cohorts import patients


class Small(torch.nn.Module):
    def __init__(self, n_inputs=60):
        super().__init__()
        self.dense = torch.nn.Linear(n_inputs + 4, 1)

    def forward(self, x, static):
        return self.dense(torch.cat([x.flatten(1), static], 1))


def small(n_inputs=60):
    with px.training.seeded(0):
        return Small(n_inputs)


def bedside(seed, seconds=400):
    """Waves at odd rates, and irregular pressures with a dead line, a gap and a cuff."""
    rng = np.random.default_rng(seed)
    signals = []
    for name, rate, level, size in ("II", 250, 0, 0.5), ("PLETH", 62.4725, 40, 5):
        times = np.arange(round(seconds * rate)) / rate
        values = level + size * np.sin(7 * times) * (1 + np.sin(times / 30) / 2)
        values[(times > 100) & (times < 108)] = np.nan
        signals.append(px.Signal(values.astype("f4"), rate=rate, source_name=name))
    times = np.cumsum(rng.uniform(1, 3, seconds // 2))
    times = times[times < seconds]
    pressure = rng.normal(85, 2, len(times))
    pressure[(times > 300) & (times < 380)] = 60 if seed % 4 else 80
    pressure[(times > 40) & (times < 44)] = 0
    signals.append(px.Signal(pressure, times, source_name="map"))
    signals.append(px.Signal(rng.normal(80, 5, seconds // 2), rate=0.5, source_name="hr"))
    return px.Record(f"bed{seed}", signals)


@pytest.fixture(scope="session")
def minute_cohort(tmp_path_factory):
    folder = tmp_path_factory.mktemp("minutes")
    return px.cohorts.build("hypotension", patients(16), folder, channels="hr,map")


@pytest.fixture(scope="session")
def minute_run(minute_cohort, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    px.train(minute_cohort, "resnet-nl", folder, max_epochs=4, batch_size=64)
    return folder


@pytest.fixture(scope="session")
def wave_cohort(tmp_path_factory):
    options = {"channels": "ecg,ppg,map,hr", "rate": 25, "window": 8, "stride": 4, "horizon": 40}
    records = [bedside(seed) for seed in range(12)]
    folder = tmp_path_factory.mktemp("waves")
    return px.cohorts.build("hypotension", records, folder, duration=20, **options)
