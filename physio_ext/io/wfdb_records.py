"""WFDB records. `wfdb` decodes one segment at a time, straight into the record's arrays."""

import math
import re
import warnings
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from physio_ext.io.cells import is_text, numbers
from physio_ext.io.channels import describe, matching
from physio_ext.io.record import Record
from physio_ext.io.selection import Selection, check_size
from physio_ext.io.series import readings
from physio_ext.io.sheet import Sheet, read_sheet
from physio_ext.io.signal import Signal, is_wave

_NUMERICS_ENDINGS = ("n.csv.gz", "n.csv")  # MIMIC-IV's, after the record's name.
_GAP = "~"


class _Index(NamedTuple):
    """A parsed header. A record in one piece is its own only segment."""

    header: Any
    segments: list[str]
    bounds: list[int]  # The first frame of each segment, and the end of the last.


def header_of(path: Path) -> Path | None:
    """The header that a record's name, its signal file or its MIMIC-IV numerics stand for."""
    if path.suffix == ".hea":
        return path
    name = re.sub(r"(\.dat|n\.csv(\.gz)?)$", "", path.name)
    header = path.parent / f"{name}.hea"
    if re.fullmatch(r"\d{8}n\.csv\.gz", path.name):  # Its times mean nothing without the header.
        return header
    return header if header.is_file() and (name != path.name or not path.is_file()) else None


def masters(headers: list[Path]) -> list[Path]:
    """Those of one folder's headers that are neither a segment of another nor a layout."""
    found, parts = [], set()
    # Likely segments come last, so that most are never opened.
    for path in sorted(headers, key=lambda path: bool(re.search(r"_(\d+|layout)$", path.stem))):
        if path.stem not in parts:
            found.append(path)
            with suppress(ValueError, OSError):
                header = _parse(path)
                parts.update(segment.name for segment in getattr(header, "segments", ()))
                if _is_layout(header):
                    parts.add(path.stem)
    return [path for path in found if path.stem not in parts]


def read_wfdb(path: Path, selection: Selection) -> Record:
    """Read the record of a header, with its MIMIC-IV numerics; or those numerics alone."""
    master = (header_of(path) or path).absolute()
    index = _index(master)
    header = index.header
    alone = path.name.endswith(_NUMERICS_ENDINGS)
    declared = {} if alone else _declared(master, index)
    frame_rate = _frame_rate(header.fs)
    sources = {name: is_wave(frame_rate * _per_frame(each)) for name, each in declared.items()}

    tables = [path] if alone else [master.with_name(master.stem + e) for e in _NUMERICS_ENDINGS]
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
        sources = dict.fromkeys(sheet.columns.keys() - {"time"} if sheet else (), False) | sources
    chosen = set(selection.choose(sources))
    wanted = {name: each for name, each in declared.items() if name in chosen}
    numerics = _numerics(sheet, chosen - declared.keys(), header, selection) if sheet else []
    lasts = [signal.times[-1] + 1 / frame_rate for signal in numerics if len(signal)]
    selection.check_start(max([index.bounds[-1] / frame_rate, *lasts]))
    signals = _decode(master, index, wanted, frame_rate, selection)
    signals += map(selection.cut, numerics)
    return selection.record(master.stem, signals, header.base_datetime, _subject(master, header))


@contextmanager
def _wfdb(what: str) -> Iterator[Any]:
    """The `wfdb` package, whose many kinds of error become a ValueError about `what`."""
    import wfdb

    try:
        yield wfdb
    except (FileNotFoundError, PermissionError):
        raise
    except Exception as error:
        raise ValueError(f"{what}: {error}") from error


def _parse(path: Path) -> Any:
    with _wfdb(f"{path.name} is empty or not a WFDB header") as wfdb:
        return wfdb.read_header(path.absolute())


def _index(path: Path) -> _Index:
    index = _cached_index(path, path.read_bytes())
    if index.bounds[-1] or not getattr(index.header, "signals", ()) or _is_layout(index.header):
        return index
    with _wfdb("the header gives no length, and the signal file cannot be read") as wfdb:
        length = wfdb.read_record(path, layout="expanded", channels=[0]).signals.n_frames
    return index._replace(bounds=[0, length])


@lru_cache(maxsize=64)
def _cached_index(path: Path, content: bytes) -> _Index:
    """Parsing a long master header costs more than decoding a window. `content` is the key."""
    header = _parse(path)
    if not hasattr(header, "segments"):
        return _Index(header, [path.stem], [0, header.n_frames or 0])
    bounds = [0, *accumulate(segment.n_frames for segment in header.segments)]
    if len(header.segments) != header.n_segments or header.n_frames not in (None, 0, bounds[-1]):
        raise ValueError(
            f"the header announces {header.n_segments} segments and {header.n_frames} frames, "
            f"but lists {len(header.segments)} and {bounds[-1]}"
        )
    return _Index(header, [segment.name for segment in header.segments], bounds)


def _is_layout(header: Any) -> bool:
    signals = getattr(header, "signals", ())
    return bool(signals) and not header.n_frames and all(s.file_name == _GAP for s in signals)


def _declared(master: Path, index: _Index) -> dict[str, Any]:
    """The record's channels: its own, or those of its layout or first segment."""
    first = next((name for name in index.segments if name != _GAP), None)
    if first is None or not index.bounds[-1]:
        raise ValueError("the record holds no samples")
    header = index.header if first == master.stem else _index(master.with_stem(first)).header
    return _by_name(header)


def _by_name(header: Any) -> dict[str, Any]:
    """A header's signals. Unnamed ones are numbered, and a second `ECG` is `ECG #2`."""
    if not hasattr(header, "signals"):
        raise ValueError(f"segment {header.record_name} has segments of its own")
    if len(header.signals) != header.n_signals:
        raise ValueError(
            f"the header of {header.record_name} announces {header.n_signals} signals, "
            f"but lists {len(header.signals)}"
        )
    signals, counts = {}, Counter[str]()
    for number, signal in enumerate(header.signals):
        name = (signal.name or "").strip() or f"signal {number}"
        counts[name] += 1
        signals[name if counts[name] == 1 else f"{name} #{counts[name]}"] = signal
    return signals


def _per_frame(signal: Any) -> int:
    return signal.samples_per_frame or 1


def _frame_rate(fs: float) -> float:
    """Headers write one frame a minute as 0.016666667."""
    if not 0 < fs < math.inf:
        raise ValueError(f"the header gives a sampling rate of {fs}")
    period = round(1 / fs)
    return 1 / period if math.isclose(period * fs, 1, rel_tol=1e-4) and fs < 1 else float(fs)


def _decode(
    master: Path, index: _Index, wanted: dict[str, Any], frame_rate: float, selection: Selection
) -> list[Signal]:
    if not wanted:
        return []
    factors = {name: _per_frame(signal) for name, signal in wanted.items()}
    kept = {n: selection.samples(frame_rate * k, index.bounds[-1] * k) for n, k in factors.items()}
    first = min(kept[name].start // k for name, k in factors.items())
    last = max(-(-kept[name].stop // k) for name, k in factors.items())
    check_size((last - first) * sum(factors.values()))
    # Single precision holds 24 bits exactly, and halves a long record of waves.
    single = is_wave(frame_rate) and all(signal.format != "32" for signal in wanted.values())
    dtype = np.dtype(np.float32 if single else np.float64)

    arrays: dict[str, np.ndarray] = {}
    units: dict[str, str] = {}
    for number in range(bisect_right(index.bounds, first) - 1, len(index.segments)):
        offset, end = index.bounds[number : number + 2]
        frames = range(max(first, offset) - offset, min(last, end) - offset)
        if offset >= last:
            break
        if not frames or index.segments[number] == _GAP:
            continue
        for name, unit, values in _segment(master, index, number, factors, frames, dtype):
            if units.setdefault(name, unit) != unit:
                message = f"{master}: {name} changes its unit from {units[name]} to {unit}"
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
    master: Path,
    index: _Index,
    number: int,
    factors: dict[str, int],
    frames: range,
    dtype: np.dtype,
) -> list[tuple[str, str, np.ndarray]]:
    """The name, unit and values of those wanted channels that one segment has."""
    path = master.with_stem(index.segments[number])
    header = index.header if path == master else _parse(path)
    present = _by_name(header)
    if getattr(index.header, "layout", None) == "fixed":  # Channels go by position.
        present = dict(zip(_declared(master, index), present.values(), strict=False))
    names = {position: name for position, name in enumerate(present) if name in factors}
    if not names:
        return []
    if not math.isclose(header.fs, index.header.fs, rel_tol=1e-4) or any(
        _per_frame(present[name]) != factors[name] for name in names.values()
    ):
        raise ValueError(f"segment {path.stem} is not sampled at the record's rate")
    # wfdb unpacks every channel that shares a file with a wanted one, and the frames of a skew.
    files = {present[name].file_name for name in names.values()}
    sharing = [signal for signal in present.values() if signal.file_name in files]
    check_size(sum(_per_frame(each) * (len(frames) + (each.skew or 0)) for each in sharing))
    with _wfdb(f"{' or '.join(sorted(files))} is truncated, damaged or misdescribed") as wfdb:
        decoded = wfdb.read_record(
            path,
            layout="expanded",
            start=frames.start,
            stop=frames.stop,
            channels=list(names),
            resolution=8 * dtype.itemsize,
        )
    return [
        (name, present[name].units or "", values)
        for name, values in zip(names.values(), decoded.signals.values, strict=True)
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
