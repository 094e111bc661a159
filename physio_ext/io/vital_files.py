"""Records from Vital Recorder's `.vital` files, the format of VitalDB."""

import math
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from physio_ext.io.record import Record
from physio_ext.io.selection import Selection, check_duration, check_size
from physio_ext.io.series import readings
from physio_ext.io.signal import Signal, is_wave
from physio_ext.io.vital_packets import Declaration, Packets

_WAVE, _NUMERIC = 1, 2  # Kinds of track. The others hold text.
_LARGEST = 4e9  # vitaldb takes a larger value for a missing one.
_SLACK = 0.01  # Of a sample: a Unix time in a double is good to half a microsecond.


class _Wave(NamedTuple):
    """A wave's packets, placed but not yet scaled."""

    parts: list[tuple[Any, np.ndarray, list[np.ndarray]]]  # Track, first samples, counts.
    rate: float
    kept: range
    size: int


def read_vital(path: Path, selection: Selection) -> Record:
    """Read waves and numerics. Second zero is the file's start, whichever tracks are chosen."""
    packets = Packets(path)
    tracks: dict[str, list[Declaration]] = {}
    for declaration in packets.declarations:
        if declaration.track.type in (_WAVE, _NUMERIC):
            if not declaration.track.dtname:
                raise ValueError("a track has no name")
            tracks.setdefault(declaration.track.dtname, []).append(declaration)
    latest = max(packets.times[each.rows].max(initial=0) for each in packets.declarations)
    check_duration(latest - packets.zero)
    kinds = {name: declared[0].track for name, declared in tracks.items()}
    for name, declared in tracks.items():
        if any(each.track.type != kinds[name].type for each in declared):
            raise ValueError(f"track {name!r} is declared as both a wave and a numeric")
    chosen = selection.choose({n: t.type == _WAVE and is_wave(t.srate) for n, t in kinds.items()})
    waves = {
        name: _place(packets, tracks[name], selection)
        for name in chosen
        if kinds[name].type == _WAVE and any(len(each.rows) for each in tracks[name])
    }
    check_size(sum(len(wave.kept) for wave in waves.values()), recorded=packets.size)
    ends = [wave.size / wave.rate for wave in waves.values()]
    selection.check_start(check_duration(max([latest - packets.zero + 1e-6, *ends])))
    signals = []
    for name in chosen:
        if (wave := waves.pop(name, None)) is None:
            signals.append(_numeric(packets, tracks[name], selection))
        else:
            values = _fill(wave, packets.packed)
            signals.append(selection.regular(values, wave.rate, kinds[name].unit, name))
    return selection.record(path.stem, signals, datetime.fromtimestamp(packets.zero, UTC))


def _numeric(packets: Packets, declarations: list[Declaration], selection: Selection) -> Signal:
    """Each reading at its own time. Gain and offset do not apply to numerics."""
    times, values = [], []
    for declaration in declarations:
        seconds = packets.times[declaration.rows] - packets.zero
        inside = (seconds >= selection.start) & (seconds < selection.end)
        times.append(seconds[inside] - selection.start)
        values += packets.values(declaration, declaration.rows[inside])
    array, track = np.array(values, np.float64), declarations[0].track
    array[np.abs(array) > _LARGEST] = np.nan
    return readings(np.concatenate(times), array, track.dtname, track.unit, selection.aliases)


def _place(packets: Packets, declarations: list[Declaration], selection: Selection) -> _Wave:
    """Parse the packets that reach into the selection, and find the first sample of each."""
    name, rate = declarations[0].track.dtname, declarations[0].track.srate
    if not 0 < rate < 1e6 or any(each.track.srate != rate for each in declarations):
        rates = " and ".join(sorted({f"{each.track.srate:g}" for each in declarations}))
        raise ValueError(f"track {name!r} has a sampling rate of {rates} Hz")
    parts, size = [], 0
    for declaration in declarations:
        if not len(rows := declaration.rows):
            continue
        positions = (packets.times[rows] - packets.zero) * rate
        # The wave starts no earlier than its time. Rounding from there on keeps packets abutting.
        origin = positions.min()
        firsts = math.ceil(origin - _SLACK) + np.rint(positions - origin).astype(np.int64)
        # A packet has fewer samples than bytes. The last one tells where the wave ends.
        wanted = firsts + packets.sizes[rows] > selection.start * rate
        wanted &= firsts <= selection.end * rate
        wanted[firsts.argmax()] = True
        firsts, counts = firsts[wanted], packets.values(declaration, rows[wanted])
        size = max(size, int((firsts + np.fromiter(map(len, counts), np.int64)).max()))
        parts.append((declaration.track, firsts, counts))
    return _Wave(parts, rate, selection.samples(rate, size), size)


def _fill(wave: _Wave, packed: bool) -> np.ndarray:
    """The wave in physical units. Where packets overlap, the later one in the file holds."""
    values = np.full(len(wave.kept), np.nan, np.float32)
    for track, firsts, counts in wave.parts:
        lengths = np.fromiter(map(len, counts), np.int64)
        breaks = (np.flatnonzero(firsts[1:] != (firsts + lengths)[:-1]) + 1).tolist()
        joined = counts[0] if len(counts) == 1 else np.concatenate(counts)
        offsets = np.concatenate([[0], lengths.cumsum()])
        for a, b in zip([0, *breaks], [*breaks, len(counts)], strict=True):
            at = int(firsts[a]) - wave.kept.start
            run = joined[offsets[a] : offsets[b]][max(-at, 0) : max(len(values) - at, 0)]
            _scale(run, track, packed, out=values[max(at, 0) :][: len(run)])
    return values


def _scale(counts: np.ndarray, track: Any, packed: bool, out: np.ndarray) -> None:
    from vitaldb.utils import FMT_NAN

    if counts.dtype.kind == "f":
        out[:] = np.where(np.abs(counts) > _LARGEST, np.nan, counts)
        return
    if not abs(track.gain) + abs(track.offset) < _LARGEST:
        raise ValueError(
            f"track {track.dtname!r} has a gain of {track.gain:g} and an offset of {track.offset:g}"
        )
    out[:] = counts * (track.gain or 1.0) + track.offset  # The gain is 0 if none is declared.
    # Packing marks gaps with a count at the end of the range, which a byte can really reach.
    if packed or counts.itemsize > 1:
        out[counts == FMT_NAN[track.fmt]] = np.nan
