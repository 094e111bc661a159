"""Writes WFDB headers and signal files byte by byte, so that they can test the readers."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

INVALID = -32768  # A missing sample, in format 16.


def write_wfdb(
    path: Path,
    counts: Mapping[str, ArrayLike],
    rate: str = "125",
    gain: str | Mapping[str, str] = "10/mmHg",
    clock: str = "",
    comments: Sequence[str] = (),
) -> Path:
    """A record or segment in format 16. A longer channel has several samples a frame."""
    frames = min(map(np.size, counts.values()))
    columns = [np.reshape(np.asarray(each), (frames, -1)) for each in counts.values()]
    np.hstack(columns).astype("<i2").tofile(path.with_suffix(".dat"))
    lines = [
        _signal(f"{path.name}.dat", f"16x{column.shape[1]}", gain, name)
        for name, column in zip(counts, columns, strict=True)
    ]
    return write_header(path, len(counts), rate, frames, clock, [*lines, *comments])


def write_master(
    path: Path,
    channels: Sequence[str] | Mapping[str, int],
    segments: Sequence[tuple[str, int]],
    clock: str = "",
    *,
    rate: str = "125",
    gain: str | Mapping[str, str] = "1/mmHg",
    layout: str = "layout",
    comments: Sequence[str] = (),
) -> Path:
    """The master and layout headers. `channels` may give each one's samples a frame."""
    per_frame = channels if isinstance(channels, Mapping) else dict.fromkeys(channels, 1)
    signals = [_signal("~", f"0x{count}", gain, name) for name, count in per_frame.items()]
    write_header(path.with_name(layout), len(channels), rate, 0, "", signals)
    lines = [f"{name} {length}" for name, length in [(layout, 0), *segments]]
    frames = sum(length for _, length in segments)
    return write_header(path, len(channels), rate, frames, clock, [*lines, *comments], len(lines))


def write_header(
    path: Path,
    n_signals: int,
    rate: str,
    frames: int,
    clock: str,
    lines: Sequence[str],
    n_segments: int = 0,
) -> Path:
    name = f"{path.name}/{n_segments}" if n_segments else path.name
    first = f"{name} {n_signals} {rate} {frames} {clock}".strip()
    path.with_suffix(".hea").write_text("\n".join([first, *lines, ""]))
    return path.with_suffix(".hea")


def _signal(file: str, form: str, gain: str | Mapping[str, str], name: str) -> str:
    return f"{file} {form} {gain if isinstance(gain, str) else gain[name]} 16 0 0 0 0 {name}"
