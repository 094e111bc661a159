"""Writes simulated patients to a folder, and returns what is true of them."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from physio_ext.cohorts.simulator import mimic_records, mimic_tables, table_layout, vitaldb_layout
from physio_ext.cohorts.simulator.cases import Case, draw_case, draw_patient
from physio_ext.cohorts.simulator.physiology import Course, draw_course
from physio_ext.io.clinical.vitaldb_cases import CLINICAL_TABLE

MARKER = "SIMULATED.txt"

_MINUTES = (10, 7 * 1440)  # A longer `.vital` file would be too large to read.
_TRUTH_SECONDS = 10


@dataclass(frozen=True, eq=False)
class Simulation:
    """Simulated files and the truth about them, in seconds on each record's clock.

    Attributes:
        folder: Holds every file.
        source: The folder of recordings, or the table of readings.
        clinical: The folder of MIMIC's tables, or VitalDB's table; None for plain tables.
        records: By record: `patient`, `age`, `male`, `height`, `weight`, `died`, `acuity`,
            `duration`, `drugs_charted`, `stay_start` and `stay_end`.
        episodes: `record`, `start`, `stop`. MAP is 65 or less from one to the other, inclusive.
        dips: The same, but too short to be episodes.
        injections: `record` and the `time` of a group's first drug, charted or not.
        artefacts: `record`, `start`, `stop` (exclusive) and `kind`.
        stroke_volume_index: `record`, `time` and `value`, in mL/m².
    """

    folder: Path
    source: Path
    clinical: Path | None
    records: pd.DataFrame = field(repr=False)
    episodes: pd.DataFrame = field(repr=False)
    dips: pd.DataFrame = field(repr=False)
    injections: pd.DataFrame = field(repr=False)
    artefacts: pd.DataFrame = field(repr=False)
    stroke_volume_index: pd.DataFrame = field(repr=False)


class _Format(NamedTuple):
    write_record: Callable[[Path, Course, bool], str]
    write_tables: Callable[[Path, Mapping[str, Case]], None]
    source: str
    clinical: str | None


_MIMIC = (mimic_records.RECORDINGS, mimic_tables.CLINICAL)
_FORMATS = {
    "vitaldb": _Format(
        vitaldb_layout.write_record,
        vitaldb_layout.write_tables,
        vitaldb_layout.RECORDINGS,
        CLINICAL_TABLE,
    ),
    "mimic3": _Format(mimic_records.write_mimic3, mimic_tables.write_mimic3, *_MIMIC),
    "mimic4": _Format(mimic_records.write_mimic4, mimic_tables.write_mimic4, *_MIMIC),
    "table": _Format(
        table_layout.write_record, table_layout.write_tables, table_layout.RECORDINGS, None
    ),
}


def simulate_recordings(
    folder: str | os.PathLike[str],
    n_patients: int = 20,
    minutes: int = 120,
    *,
    format: str = "vitaldb",
    waves: bool = True,
    artefacts: bool = True,
    seed: int = 0,
) -> Simulation:
    """Write simulated patients in a data set's own files. The effects are planted, not physiology.

    Args:
        folder: Must be new or empty.
        n_patients: Each has one record. In "vitaldb", every fifth has a second, after the rest.
        minutes: The length of each record, from 10 minutes to 7 days.
        format: "vitaldb", "mimic3", "mimic4" or "table".
        waves: Whether to write waves beside the numerics. A table has none.
        artefacts: Whether to plant gaps and faulty sensors.
        seed: With `minutes`, fixes the patients, whatever the other arguments.
    """
    n_patients, seed = _whole("n_patients", n_patients, 1), _whole("seed", seed, 0)
    minutes = _whole("minutes", minutes, *_MINUTES)
    if not isinstance(format, str) or format not in _FORMATS:
        raise ValueError(f"format must be one of {', '.join(_FORMATS)}, not {format!r}")
    layout, folder = _FORMATS[format], Path(folder).expanduser()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FileExistsError(f"{folder}: not an empty folder, and nothing is overwritten")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / MARKER).write_text(
        "These patients are simulated. Their effects are planted, and are not physiology.\n"
        f"simulate_recordings({n_patients=}, {minutes=}, {format=}, {waves=}, {artefacts=}, "
        f"{seed=})\n"
    )

    patients = [draw_patient(seed, number) for number in range(n_patients)]
    patients += patients[1::5] if format == "vitaldb" else []
    cases, indices = {}, []
    for number, patient in enumerate(patients):
        course = draw_course(draw_case(seed, number, patient, minutes, artefacts))
        cases[layout.write_record(folder, course, waves)] = course.case
        indices.append(course.stroke_volume_index[:-1:_TRUTH_SECONDS].copy())
    layout.write_tables(folder, cases)

    def table(rows: Callable[[Case], list], **columns: type) -> pd.DataFrame:
        found = [(name, *row) for name, case in cases.items() for row in rows(case)]
        return pd.DataFrame(found, columns=["record", *columns]).astype({"record": str, **columns})

    times = np.arange(0.0, 60 * minutes, _TRUTH_SECONDS)
    return Simulation(
        folder,
        folder / layout.source,
        folder / layout.clinical if layout.clinical else None,
        records=_records(cases, format),
        episodes=table(lambda case: case.episodes, start=float, stop=float),
        dips=table(lambda case: case.dips, start=float, stop=float),
        injections=table(lambda case: [[group[0].time] for group in case.injections], time=float),
        artefacts=table(lambda case: case.artefacts, start=float, stop=float, kind=str),
        stroke_volume_index=pd.DataFrame(
            {
                "record": pd.Index(list(cases)).repeat(len(times)),
                "time": np.tile(times, len(cases)),
                "value": np.concatenate(indices),
            }
        ),
    )


def _whole(name: str, value: int, least: int, most: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if value < least or (most is not None and value > most):
        bounds = f"at least {least}" if most is None else f"from {least} to {most:,}"
        raise ValueError(f"{name} must be {bounds}, not {value}")
    return int(value)


def _records(cases: Mapping[str, Case], format: str) -> pd.DataFrame:
    rows = []
    for case in cases.values():
        patient = case.patient
        stay = case.stay if format.startswith("mimic") else (0, case.duration)
        measures = ("age", "male", "height", "weight", "died", "acuity")
        rows.append(
            {
                "patient": patient.id,
                **{name: float(getattr(patient, name)) for name in measures},
                "duration": float(case.duration),
                "drugs_charted": not (format == "mimic3" and mimic_tables.in_carevue(case)),
                "stay_start": float(stay[0]),
                "stay_end": float(stay[1]),
            }
        )
    return pd.DataFrame(rows, pd.Index(list(cases), name="record"))
