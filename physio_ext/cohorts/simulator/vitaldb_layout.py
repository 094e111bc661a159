"""Simulated cases as VitalDB publishes its own."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from physio_ext.cohorts.simulator.cases import Case
from physio_ext.cohorts.simulator.numerics import numerics
from physio_ext.cohorts.simulator.physiology import Course
from physio_ext.cohorts.simulator.table_layout import write_events
from physio_ext.cohorts.simulator.vital_writer import data, track, write_vital
from physio_ext.cohorts.simulator.waves import COUNTS_A_UNIT, wave
from physio_ext.io.clinical.vitaldb_cases import CLINICAL_TABLE

RECORDINGS = "vital_files"

_RATE, _NUMERIC_SECONDS, _CHUNK_SECONDS = 500, 2, 600
_WAVES = {"ecg": "SNUADC/ECG_II", "ppg": "SNUADC/PLETH", "abp": "SNUADC/ART"}
_MONITOR = {
    "hr": "HR", "pulse": "PLETH_HR", "spo2": "PLETH_SPO2", "resp_rate": "RR",
    "map": "ART_MBP", "sbp": "ART_SBP", "dbp": "ART_DBP",
    "nibp_map": "NIBP_MBP", "nibp_sbp": "NIBP_SBP", "nibp_dbp": "NIBP_DBP",
}  # fmt: skip


def write_record(folder: Path, course: Course, waves: bool) -> str:
    path = folder / RECORDINGS / f"{course.case.number + 1:04}.vital"
    path.parent.mkdir(exist_ok=True)
    write_vital(path, _packets(course, _WAVES if waves else {}), course.case.start.second)
    return path.stem


def write_tables(folder: Path, cases: Mapping[str, Case]) -> None:
    rows = [
        {
            "caseid": case.number + 1,
            "subjectid": case.patient.id,
            "casestart": 0,
            "caseend": case.duration,
            "anestart": -300,
            "aneend": case.duration,
            "opstart": case.duration // 10,
            "opend": case.duration - case.duration // 10,
            "dis": 86400 * (case.duration // 86400 + 3),
            "death_inhosp": int(case.patient.died),
            "age": case.patient.age,
            "sex": case.patient.sex,
            "height": case.patient.height,
            "weight": case.patient.weight,
        }
        for case in cases.values()
    ]
    pd.DataFrame(rows).to_csv(folder / CLINICAL_TABLE, index=False)
    write_events(folder, cases)


def _packets(course: Course, waves: Mapping[str, str]) -> Iterator[bytes]:
    case = course.case
    tracks = {name: f"Solar8000/{source}" for name, source in _MONITOR.items()}
    tracks["co"] = "Vigileo/CO" if case.number % 3 == 2 else "EV1000/CO"
    numbers = {name: number for number, name in enumerate([*waves, *tracks], 1)}
    for name, source in waves.items():
        yield track(numbers[name], source, _RATE, "i2", 1 / COUNTS_A_UNIT[name])
    for name, source in tracks.items():
        yield track(numbers[name], source)
    for first in range(0, case.duration, _CHUNK_SECONDS):
        seconds = np.arange(first, min(first + _CHUNK_SECONDS, case.duration))
        clock = case.start.second + seconds
        for name in waves:
            rows = wave(course, name, _RATE, first * _RATE, len(seconds) * _RATE).reshape(-1, _RATE)
            kept = ~np.isnan(rows[:, 0])  # Artefacts last whole seconds.
            yield data(numbers[name], clock[kept], rows[kept], "i2")
        for name, values in numerics(course, seconds[::_NUMERIC_SECONDS]).items():
            kept = ~np.isnan(values)
            yield data(numbers[name], clock[::_NUMERIC_SECONDS][kept], values[kept])
