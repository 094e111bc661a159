"""Simulated patients as plain tables, such as a user might export."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from physio_ext.cohorts.simulator.cases import Case
from physio_ext.cohorts.simulator.numerics import numerics
from physio_ext.cohorts.simulator.physiology import Course

RECORDINGS = "vitals.csv"


def write_record(folder: Path, course: Course, waves: bool) -> str:
    """Add a patient's rows, one a minute. The table holds no waves."""
    name, path = f"simulated-{course.case.number + 1}", folder / RECORDINGS
    times = np.arange(0, course.case.duration, 60)
    rows = pd.DataFrame({"record": name, "time": times, **numerics(course, times)})
    rows.to_csv(path, mode="a", header=not path.exists(), index=False, float_format="%g")
    return name


def write_tables(folder: Path, cases: Mapping[str, Case]) -> None:
    patients = {name: case.patient for name, case in cases.items()}
    pd.DataFrame(
        [(name, p.id, p.age, p.sex, p.height, p.weight) for name, p in patients.items()],
        columns=["record", "patient", "age", "sex", "height", "weight"],
    ).to_csv(folder / "demographics.csv", index=False)
    pd.DataFrame(
        [(name, p.id, int(p.died), p.acuity) for name, p in patients.items()],
        columns=["record", "patient", "died", "acuity"],
    ).to_csv(folder / "outcomes.csv", index=False)
    write_events(folder, cases)


def write_events(folder: Path, cases: Mapping[str, Case]) -> None:
    pd.DataFrame(
        [
            (name, *dose)
            for name, case in cases.items()
            for group in case.injections
            for dose in group
        ],
        columns=["record", "time", "drug"],
    ).to_csv(folder / "events.csv", index=False)
