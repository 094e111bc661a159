"""Hand-made records, and cohorts of them."""

import numpy as np
import pytest

import physio_ext as px


def minutes(name="a", subject=None, **arrays):
    return px.Record.from_arrays(arrays, rate=1 / 60, name=name, subject=subject)


def wandering(size, seed=0, level=80.0, spread=2.0):
    """Values that the mask does not take for a stuck line."""
    return level + np.random.default_rng(seed).uniform(-spread, spread, size)


def patients(count, size=200, seed=0):
    """Minute records in which pressure falls for ten minutes before each hypotensive episode."""
    rng = np.random.default_rng(seed)
    records = {}
    for number in range(count):
        pressure, rate = rng.normal(rng.uniform(74, 90), 1.5, size), rng.normal(80, 3, size)
        for onset in range(rng.integers(45, 65), size - 10, 60):
            pressure[onset - 10 : onset] = np.linspace(pressure[onset - 10], 70, 10)
            pressure[onset : onset + 4] = rng.normal(58, 1, 4)
            rate[onset - 6 : onset] += 15
        records[f"r{number:02}"] = minutes(f"r{number:02}", f"p{number}", map=pressure, hr=rate)
    return records


@pytest.fixture
def build(tmp_path):
    """`px.cohorts.build`, each time into a new folder."""

    def build(task, source, **options):
        folder = tmp_path / f"cohort{len(list(tmp_path.iterdir()))}"
        return px.cohorts.build(task, source, folder, **options)

    return build


def removed(cohort):
    rows = cohort.attrition.query("removed > 0")
    return dict(zip(rows["filter"], rows["removed"], strict=True))
