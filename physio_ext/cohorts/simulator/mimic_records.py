"""Simulated waves and numerics as the waveform databases of MIMIC-III and -IV hold theirs."""

import gzip
import math
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from physio_ext.cohorts.simulator.mimic_tables import admission_id
from physio_ext.cohorts.simulator.numerics import CUFF, numerics
from physio_ext.cohorts.simulator.physiology import Course
from physio_ext.cohorts.simulator.waves import COUNTS_A_UNIT, UNITS, wave
from physio_ext.cohorts.simulator.wfdb_writer import INVALID, write_header, write_master, write_wfdb
from physio_ext.io.wfdb_headers import GAP

RECORDINGS = "waveforms"

_SEGMENT_SECONDS = 1800
_FRAME_RATE_IV, _TICKS_A_SECOND, _TICKS_A_READING = 62.4725, 999.56, 1024
# The name in the files, and the samples a frame.
_WAVES_III = {"ecg": ("II", 1), "ppg": ("PLETH", 1), "abp": ("ABP", 1), "resp": ("RESP", 1)}
_WAVES_IV = {"ecg": ("II", 4), "ppg": ("Pleth", 2), "abp": ("ABP", 2), "resp": ("Resp", 1)}
# The names in MIMIC-III and MIMIC-IV, and the unit.
_NUMERICS = {
    "hr": ("HR", "HR", "bpm"),
    "pulse": ("PULSE", "Pulse (SpO2)", "bpm"),
    "spo2": ("SpO2", "SpO2", "%"),
    "resp_rate": ("RESP", "RR", "rpm"),
    "map": ("ABP Mean", "ABPm", "mmHg"),
    "sbp": ("ABP Sys", "ABPs", "mmHg"),
    "dbp": ("ABP Dias", "ABPd", "mmHg"),
    "nibp_map": ("NBP Mean", "NBPm", "mmHg"),
    "nibp_sbp": ("NBP Sys", "NBPs", "mmHg"),
    "nibp_dbp": ("NBP Dias", "NBPd", "mmHg"),
    "co": ("CO", "CO", "L/min"),
}


def write_mimic3(folder: Path, course: Course, waves: bool) -> str:
    """Returns the name of the waves' record or, without waves, of the numerics'."""
    case = course.case
    subject = f"p{case.patient.id:0>6}"
    path = folder / RECORDINGS / subject[:3] / subject / f"{subject}-{case.start:%Y-%m-%d-%H-%M}"
    path.parent.mkdir(parents=True)
    delay = (-1) ** case.number * (7 + case.number % 12) if waves else 0
    counts, gains = {}, {}
    for name, values in numerics(course, np.arange(delay, case.duration)).items():
        source, _, unit = _NUMERICS[name]
        # As in the real records, only the cuff marks a missing reading; the others show zero.
        counts[source] = np.nan_to_num(np.rint(100 * values), nan=INVALID if name in CUFF else 0)
        gains[source] = f"100/{unit}"
    clock = _clock(case.start + timedelta(seconds=delay))
    header = write_wfdb(path.with_name(f"{path.name}n"), counts, "1", gains, clock)
    if waves:
        stem = str(3000001 + case.number)
        header = _write_waves(path, course, _WAVES_III, "125", stem, f"{stem}_layout")
    return header.stem


def write_mimic4(folder: Path, course: Course, waves: bool) -> str:
    case = course.case
    subject, name = f"p{case.patient.id}", str(80000001 + case.number)
    path = folder / RECORDINGS / subject[:4] / subject / name / name
    path.parent.mkdir(parents=True)
    rate = f"{_FRAME_RATE_IV}/{_TICKS_A_SECOND}"
    comments = [f"# subject_id {case.patient.id}", f"# hadm_id {admission_id(case)}"]
    if waves:
        _write_waves(path, course, _WAVES_IV, rate, name, f"{name}_0000", comments)
    else:
        frames = math.floor(case.duration * _FRAME_RATE_IV)
        write_header(path, 0, rate, frames, _clock(case.start), comments)
    ticks = np.arange(0, int(case.duration * _TICKS_A_SECOND), _TICKS_A_READING)
    columns = {"time": pa.array(ticks)}
    for channel, values in numerics(course, ticks / _TICKS_A_SECOND).items():
        _, source, unit = _NUMERICS[channel]
        column = pa.array(values, from_pandas=True)
        columns[f"{source} [{unit}]"] = column if channel == "co" else column.cast(pa.int16())
    with gzip.GzipFile(path.with_name(f"{name}n.csv.gz"), "wb", 1, mtime=0) as file:
        pyarrow.csv.write_csv(pa.table(columns), file)
    return name


def _write_waves(
    path: Path,
    course: Course,
    channels: Mapping[str, tuple[str, int]],
    rate: str,
    stem: str,
    layout: str,
    comments: Sequence[str] = (),
) -> Path:
    """As in the real records, a new segment begins whenever a channel comes or goes."""
    case, frame_rate = course.case, float(rate.partition("/")[0])
    gains = {source: f"{COUNTS_A_UNIT[n]}/{UNITS[n]}" for n, (source, _) in channels.items()}
    cuts = set(range(0, case.duration, _SEGMENT_SECONDS))
    cuts.update(t for *span, kind in case.artefacts if kind in ("gap", "probe_off") for t in span)
    edges = sorted(math.ceil(int(time) * frame_rate) for time in cuts)
    segments: list[tuple[str, int]] = []
    for first, last in pairwise([*edges, math.floor(case.duration * frame_rate)]):
        counts = {}
        for name, (source, k) in channels.items():
            values = wave(course, name, frame_rate * k, first * k, (last - first) * k)
            if not np.isnan(values[0]):
                counts[source] = np.nan_to_num(values, copy=False, nan=INVALID).astype(np.int16)
        segment = f"{stem}_{len(segments) + 1:04}" if counts else GAP
        if counts:
            write_wfdb(path.with_name(segment), counts, rate, gains)
        segments.append((segment, last - first))
    return write_master(
        path, dict(channels.values()), segments, _clock(case.start),
        rate=rate, gain=gains, layout=layout, comments=comments,
    )  # fmt: skip


def _clock(start: datetime) -> str:
    return f"{start:%H:%M:%S %d/%m/%Y}"
