"""Writes WFDB and `.vital` files byte by byte, for the readers' benchmark and tests."""

import gzip
import struct
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

EPOCH = 4102444800.0  # 2100-01-01, where VitalDB puts its cases.
WAVE, NUMERIC, TEXT = 1, 2, 5
FORMATS = {"f4": 1, "f8": 2, "i1": 3, "u1": 4, "i2": 5, "u2": 6, "i4": 7, "u4": 8}


def simulated_pressure(
    seconds: float, rate: float = 125, mean: float = 85, pulse: float = 40, beats: float = 72
) -> np.ndarray:
    """A simulated arterial wave in mmHg, with a little noise."""
    phase = 2 * np.pi * beats / 60 * np.arange(round(seconds * rate)) / rate
    shape = np.sin(phase) + 0.4 * np.sin(2 * phase)
    return mean + pulse * shape / 2.42 + np.random.default_rng(0).normal(0, 0.3, len(phase))


def write_wfdb(
    path: Path,
    counts: Mapping[str, ArrayLike],
    rate: str = "125",
    gain: str = "10/mmHg",
    clock: str = "",
    comments: Sequence[str] = (),
) -> Path:
    """A record or segment in format 16. A longer channel has several samples a frame."""
    frames = min(map(np.size, counts.values()))
    columns = [np.reshape(np.asarray(each), (frames, -1)) for each in counts.values()]
    np.hstack(columns).astype("<i2").tofile(path.with_suffix(".dat"))
    lines = [f"{path.name} {len(counts)} {rate} {frames} {clock}".strip()]
    for name, column in zip(counts, columns, strict=True):
        lines.append(f"{path.name}.dat 16x{column.shape[1]} {gain} 16 0 0 0 0 {name}")
    path.with_suffix(".hea").write_text("\n".join([*lines, *comments, ""]))
    return path.with_suffix(".hea")


def write_master(
    path: Path, channels: Sequence[str], segments: Sequence[tuple[str, int]], clock: str = ""
) -> Path:
    """The master and layout headers of a multi-segment record at 125 Hz."""
    layout = [f"layout {len(channels)} 125 0", *(f"~ 0 1/mmHg 16 0 0 0 0 {c}" for c in channels)]
    path.with_name("layout.hea").write_text("\n".join([*layout, ""]))
    frames = sum(length for _, length in segments)
    lines = [f"{path.name}/{len(segments) + 1} {len(channels)} 125 {frames} {clock}".strip()]
    lines += ["layout 0", *(f"{name} {length}" for name, length in segments)]
    path.with_suffix(".hea").write_text("\n".join([*lines, ""]))
    return path.with_suffix(".hea")


def _packet(kind: int, body: bytes) -> bytes:
    return struct.pack("<BI", kind, len(body)) + body


def _text(text: str) -> bytes:
    return struct.pack("<I", len(text.encode())) + text.encode()


def track(
    number: int,
    name: str,
    rate: float = 0,
    dtype: str = "f4",
    gain: float = 1,
    offset: float = 0,
    kind: int | None = None,
) -> bytes:
    """Declares `Device/TRACK` and its device: a wave if it has a rate, else a numeric."""
    device, _, name = name.rpartition("/")
    body = struct.pack("<HBB", number, kind or (WAVE if rate else NUMERIC), FORMATS[dtype])
    body += _text(name) + _text("")
    body += struct.pack("<ffIfddBI", 0, 0, 0, rate, gain, offset, 0, number if device else 0)
    return _packet(9, struct.pack("<I", number) + _text(device) * 2) + _packet(0, body)


def data(number: int, seconds: float, values: ArrayLike, dtype: str = "f4") -> bytes:
    """A numeric's one value or a wave's samples, `seconds` after `EPOCH`."""
    array = np.asarray(values, f"<{dtype}")
    count = struct.pack("<I", array.size) if array.ndim else b""
    return _packet(1, struct.pack("<HdH", 10, EPOCH + seconds, number) + count + array.tobytes())


def write_vital(path: Path, packets: Iterable[bytes], start: float | None = None) -> Path:
    """Without `start`, the header is the short one that gives no time."""
    header = bytes(10) + (b"" if start is None else struct.pack("<dd", EPOCH + start, 0))
    content = b"".join([b"VITA", struct.pack("<IH", 3, len(header)), header, *packets])
    path.write_bytes(gzip.compress(content, 1))
    return path
