"""Writes `.vital` files byte by byte, so that they can test the reader."""

import gzip
import struct
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

EPOCH = 4102444800.0  # 2100-01-01, where VitalDB puts its cases.
WAVE, NUMERIC, TEXT = 1, 2, 5
FORMATS = {"f4": 1, "f8": 2, "i1": 3, "u1": 4, "i2": 5, "u2": 6, "i4": 7, "u4": 8}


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


def data(number: int, seconds: ArrayLike, values: ArrayLike, dtype: str = "f4") -> bytes:
    """A packet for each of `seconds` after `EPOCH`: a numeric's value, or a row of samples."""
    times, array = np.asarray(seconds), np.asarray(values, f"<{dtype}")
    samples = array.shape[times.ndim :]
    packets = np.empty(times.shape, _data_layout(dtype, samples))
    packets[...] = (1, packets.itemsize - 5, 10, 0, number, samples, 0)
    packets["time"], packets["values"] = EPOCH + times, array
    return packets.tobytes()


def write_vital(path: Path, packets: Iterable[bytes], start: float | None = None) -> Path:
    """Without `start`, the header is the short one that gives no time."""
    header = bytes(10) + (b"" if start is None else struct.pack("<dd", EPOCH + start, 0))
    with path.open("wb") as raw, gzip.GzipFile("", "wb", 1, raw, mtime=0) as file:
        file.write(b"VITA" + struct.pack("<IH", 3, len(header)) + header)
        file.writelines(packets)
    return path


@lru_cache
def _data_layout(dtype: str, samples: tuple[int, ...]) -> np.dtype:
    """Only a wave's packet has a count of samples."""
    head = [("kind", "u1"), ("size", "<u4"), ("info", "<u2"), ("time", "<f8"), ("track", "<u2")]
    return np.dtype([*head, ("count", "<u4", (len(samples),)), ("values", f"<{dtype}", samples)])


def _packet(kind: int, body: bytes) -> bytes:
    return struct.pack("<BI", kind, len(body)) + body


def _text(text: str) -> bytes:
    return struct.pack("<I", len(text.encode())) + text.encode()
