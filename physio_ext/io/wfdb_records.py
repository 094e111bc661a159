"""WFDB records. `wfdb` decodes one segment at a time, straight into the record's arrays."""

import math
import re
import warnings
from bisect import bisect_right
from collections.abc import Set
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from physio_ext.io.cells import is_text, numbers
from physio_ext.io.channels import describe, matching
from physio_ext.io.record import Record
from physio_ext.io.selection import Selection, check_duration, check_size
from physio_ext.io.series import readings
from physio_ext.io.sheet import Sheet, read_sheet
from physio_ext.io.signal import Signal, is_wave
from physio_ext.io.wfdb_headers import GAP, Header, parse, per_frame, remembered

_NUMERICS_ENDINGS = ("n.csv.gz", "n.csv")  # MIMIC-IV's, after the record's name.


def header_of(path: Path) -> Path | None:
    """The header that a record's name, its signal file or its MIMIC-IV numerics stand for."""
    if path.suffix == ".hea":
        return path
    name = re.sub(r"(\.dat|n\.csv(\.gz)?)$", "", path.name)
    header = path.parent / f"{name}.hea"
    if re.fullmatch(r"\d{8}n\.csv\.gz", path.name):  # Its times mean nothing without the header.
        return header
    if header.is_file() and (name != path.name or not path.is_file()):
        return header
    others = sorted(path.parent.glob("*.hea")) if path.suffix == ".dat" else []
    return next((each for each in others if path.name.encode() in each.read_bytes().split()), None)


def masters(headers: list[Path]) -> list[Path]:
    """Those of one folder's headers that are neither a segment of another nor a layout."""
    found = []
    parts: set[str] = set()
    # Likely segments come last, so that most are never opened.
    for path in sorted(headers, key=lambda path: bool(re.search(r"_(\d+|layout)$", path.stem))):
        if path.stem not in parts:
            found.append(path)
            with suppress(ValueError, OSError):
                header = parse(path)
                if header.is_master or header.is_layout:
                    parts.update(header.segments)
    return [path for path in found if path.stem not in parts]


def extent(path: Path) -> tuple[str | None, datetime | None, float]:
    """A record's subject, start and seconds, from its header alone if that gives its length."""
    header = parse(path)
    seconds = header.measured_bounds()[-1] / _frame_rate(header.fields.fs)
    return _subject(path.absolute(), header.fields), header.fields.base_datetime, seconds


def files_of(path: Path) -> list[Path]:
    """A header and every file that reading it can open, whether or not they are there.

    Only each line's first word is read: parsing MIMIC's million segment headers takes minutes.
    """

    def named(header: Path) -> tuple[bool, list[str]]:
        text = header.read_text("latin-1") if header.is_file() else ""
        words = [line.split()[0] for line in text.splitlines() if line.strip()]
        first, *others = [word for word in words if not word.startswith("#")] or [""]
        return "/" in first, [word for word in dict.fromkeys(others) if word != GAP]

    is_master, names = named(path)
    if is_master:
        segments = [f"{name}.hea" for name in names]
        names = [*segments, *(name for each in segments for name in named(path.parent / each)[1])]
    names += [path.stem + ending for ending in _NUMERICS_ENDINGS]
    return [path, *(path.parent / name for name in names)]


def read_wfdb(path: Path, selection: Selection) -> Record:
    """Read the record of a header, with its MIMIC-IV numerics; or those numerics alone."""
    file = (header_of(path) or path).absolute()
    master = remembered(file, file.read_bytes())
    header, bounds = master.fields, master.measured_bounds()
    alone = path.name.endswith(_NUMERICS_ENDINGS)
    if not alone and not bounds[-1]:
        raise ValueError("the record holds no samples")
    declared = {} if alone else _declared(master)
    frame_rate = _frame_rate(header.fs)
    sources = {name: is_wave(frame_rate * per_frame(each)) for name, each in declared.items()}

    tables = [path] if alone else [file.with_name(file.stem + e) for e in _NUMERICS_ENDINGS]
    table = next((table for table in tables if alone or table.is_file()), None)
    sheet = None
    if table and (
        selection.channels is None
        or not all(
            matching(wanted, sources, selection.aliases)
            for wanted in (*selection.channels, *selection.optional)
        )
    ):
        sheet = _numerics_sheet(table)
        sources = sources | {c: False for c in (sheet.columns if sheet else ()) if c != "time"}
    chosen = set(selection.choose(sources))
    numerics = _numerics(sheet, chosen - declared.keys(), header, selection) if sheet else []
    lasts = [signal.times[-1] + 1 / frame_rate for signal in numerics if len(signal)]
    duration = max([bounds[-1] / frame_rate, *lasts])
    selection.check_start(duration)
    check_duration(min(duration, selection.end) - selection.start)
    signals = _decode(master, bounds, declared, chosen, selection)
    signals += map(selection.cut, numerics)
    return selection.record(file.stem, signals, header.base_datetime, _subject(file, header))


def _declared(master: Header) -> dict[str, Any]:
    """The record's channels: its own, or those of its layout or first segment."""
    first = next((name for name in master.segments if name != GAP), None)
    return {} if first is None else master.segment(first).signals


def _frame_rate(fs: float) -> float:
    """Headers write one frame a minute as 0.016666667."""
    if not 0 < fs < math.inf:
        raise ValueError(f"the header gives a sampling rate of {fs}")
    period = round(1 / fs)
    return 1 / period if math.isclose(period * fs, 1, rel_tol=1e-4) and fs < 1 else float(fs)


def _decode(
    master: Header,
    bounds: list[int],
    declared: dict[str, Any],
    chosen: Set[str],
    selection: Selection,
) -> list[Signal]:
    wanted = {name: signal for name, signal in declared.items() if name in chosen}
    if not wanted:
        return []
    frame_rate = _frame_rate(master.fields.fs)
    factors = {name: per_frame(signal) for name, signal in wanted.items()}
    kept = {n: selection.samples(frame_rate * k, bounds[-1] * k) for n, k in factors.items()}
    first = min(kept[name].start // k for name, k in factors.items())
    last = max(-(-kept[name].stop // k) for name, k in factors.items())
    width = sum(factors.values())
    check_size((last - first) * width, recorded=(bounds[-1] - master.gap_frames) * width)
    # Single precision holds 24 bits exactly, and halves a long record of waves.
    single = is_wave(frame_rate) and all(signal.format != "32" for signal in wanted.values())
    dtype = np.dtype(np.float32 if single else np.float64)

    arrays: dict[str, np.ndarray] = {}
    units: dict[str, str] = {}
    for number in range(bisect_right(bounds, first) - 1, len(master.segments)):
        offset, end = bounds[number : number + 2]
        frames = range(max(first, offset) - offset, min(last, end) - offset)
        if offset >= last:
            break
        if not frames or master.segments[number] == GAP:
            continue
        for name, unit, values in _segment(master, number, declared, chosen, frames, dtype):
            if units.setdefault(name, unit) != unit:
                message = f"{master.path}: {name} changes its unit from {units[name]} to {unit}"
                warnings.warn(f"{message}; values are not converted", stacklevel=2)
            size, at = (last - first) * factors[name], offset + frames.start - first
            if len(values) == size:
                arrays[name] = values
                continue
            if name not in arrays:
                arrays[name] = np.full(size, np.nan, dtype)
            arrays[name][at * factors[name] :][: len(values)] = values

    signals = []
    for name, k in factors.items():
        if name in arrays:
            values = arrays[name][kept[name].start - first * k :][: len(kept[name])]
        else:
            values = np.full(len(kept[name]), np.nan, dtype)
        unit = units.get(name, wanted[name].units or "")
        signals.append(selection.regular(values, frame_rate * k, unit, name))
    return signals


def _segment(
    master: Header,
    number: int,
    declared: dict[str, Any],
    wanted: Set[str],
    frames: range,
    dtype: np.dtype,
) -> list[tuple[str, str, np.ndarray]]:
    """The name, unit and values of those wanted channels that one segment has."""
    segment = master.segment(master.segments[number])
    present = segment.signals
    if master.bounds[1]:  # Without a layout, channels go by position.
        present = dict(zip(declared, present.values(), strict=False))
    names = {position: name for position, name in enumerate(present) if name in wanted}
    if not names:
        return []
    if not math.isclose(segment.fields.fs, master.fields.fs, rel_tol=1e-4) or any(
        per_frame(present[name]) != per_frame(declared[name]) for name in names.values()
    ):
        raise ValueError(f"segment {segment.path.stem} is not sampled at the record's rate")
    decoded = segment.decode(list(names), frames.start, frames.stop, dtype)
    return [
        (name, present[name].units or "", values)
        for name, values in zip(names.values(), decoded, strict=True)
    ]


def _numerics_sheet(path: Path) -> Sheet | None:
    """MIMIC-IV's numerics, or None if the monitor reported none."""
    try:
        return read_sheet(path, ["time"], "utf-8")
    except ValueError as error:
        if str(error).endswith("the table has no rows"):
            return None
        raise


def _numerics(sheet: Sheet, columns: set[str], header: Any, selection: Selection) -> list[Signal]:
    """Times count the ticks of the header's counter. A blank cell is no reading."""
    time = sheet.require("time")
    ticks = numbers(sheet, time, ".")
    if (blank := np.isnan(ticks)).any():
        raise sheet.cell_error(time, blank.argmax(), "is not a time")
    seconds = (ticks - (header.base_counter or 0)) / (header.counter_frequency or header.fs)
    signals = []
    for column in sheet.columns:
        known = describe(column, aliases=selection.aliases).name
        if column in columns and (known or not is_text(sheet, column)):
            values = numbers(sheet, column, ".")
            filled = ~np.isnan(values)
            signals.append(readings(seconds[filled], values[filled], column, "", selection.aliases))
    return signals


def _subject(master: Path, header: Any) -> str | None:
    """From MIMIC-IV's comments, MIMIC-III's record names, or the folder of a MIMIC-III segment."""
    match = (
        re.search(r"(?m)^\s*subject_id\s+(\d+)\s*$", "\n".join(header.comments))
        or re.fullmatch(r"[ps](\d{5,6})(?:-\d+){5}n?", master.stem)
        or re.fullmatch(r"p(\d{6})/3\d{6}_\d{4}", f"{master.parent.name}/{master.stem}")
    )
    return str(int(match[1])) if match else None
