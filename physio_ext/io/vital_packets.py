"""A `.vital` file as checked packets, of which vitaldb's parser is given only those wanted.

Left to itself, that parser stops without a word at damage, matches track names by their ending,
and takes time zero from the tracks that were asked for. Only the framing is read here.
"""

import io
import struct
import zlib
from array import array
from pathlib import Path
from types import FunctionType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

MAX_BYTES = 2**31  # Once decompressed.
MAX_PACKETS = 2**26
MAX_DECLARATIONS = 2**14  # Of tracks and devices.

_TRACK, _DATA, _DEVICE = 0, 1, 9  # Kinds of packet.
_FRAME = 5  # A packet opens with its kind and its length.
_TIME, _NUMBER, _VALUES = 7, 15, 17  # Where a data packet has these.
_TRACK_NAME, _UNIT_TO_DEVICE = 9, 33  # The same in a track's packet, whose texts vary in length.


class Declaration(NamedTuple):
    """A track as declared once. A device that is reconnected can declare its tracks again."""

    track: Any  # vitaldb's Track, without its data.
    packet: bytes  # With that of its device before it.
    rows: np.ndarray  # Its data packets, as indices into `Packets.times`.


class Packets:
    """The packets of one file. `times` (Unix seconds) and `sizes` describe those with data."""

    def __init__(self, path: Path) -> None:
        self._data = data = _decompress(path)
        self.size = len(data)
        if not data.startswith(b"VITA"):
            raise ValueError("not a .vital file" if data else "the file is empty")
        body = 10 + int.from_bytes(data[8:10], "little")
        bounds = _frame(data, body)
        self._head = bytes(data[:body])
        starts, sizes = bounds[:-1], np.diff(bounds)
        kinds = np.frombuffer(data, np.uint8)[starts]

        rows = np.flatnonzero((kinds == _DATA) & (sizes >= _VALUES))
        if not len(rows):
            raise ValueError("the file holds no readings")
        self._starts, self.sizes = starts[rows], sizes[rows]
        self.times = times = _gather(data, self._starts + _TIME, "<f8")
        ids = _gather(data, self._starts + _NUMBER, "<u2")

        head = _parse(self._head)
        self.packed: bool = head.packed
        order = np.argsort(ids, kind="stable")
        order = order[times[order] > 0]  # A recorder writes 0 for a time that it does not have.
        edges = np.concatenate([[0], np.bincount(ids[order], minlength=2**16).cumsum()])
        self.declarations: list[Declaration] = []
        until: dict[int, int] = {}  # A declaration holds until the next of the same number.
        places = np.flatnonzero((kinds == _TRACK) | (kinds == _DEVICE))
        for position, number, packet in reversed(_tracks(data, bounds, places)):
            own = order[edges[number] : edges[number + 1]]
            span = self._starts.searchsorted([position, until.get(number, len(data))])
            own, until[number] = own[slice(*own.searchsorted(span))], position
            for track in _parse(self._head + packet).trks.values():
                self.declarations.append(Declaration(track, packet, own))
        self.declarations.reverse()
        firsts = [times[each.rows].min() for each in self.declarations if len(each.rows)]
        if not firsts:
            raise ValueError("the file holds no readings")
        self.zero = float(min(*firsts, head.dtstart if head.dtstart > 0 else np.inf))

    def values(self, declaration: Declaration, rows: np.ndarray) -> list[Any]:
        """What the parser finds in some data packets: a number or an array of counts for each."""
        if not len(rows):
            return []
        starts, sizes = self._starts[rows], self.sizes[rows]
        if len(rows) > 1 and (sizes == sizes[0]).all():
            parts = [_gather(self._data, starts, f"V{sizes[0]}").data]
        else:
            view = memoryview(self._data)
            parts = [view[a : a + n] for a, n in zip(starts.tolist(), sizes.tolist(), strict=True)]
        stream = b"".join([self._head, declaration.packet, *parts])
        [track] = _parse(stream).trks.values()
        if len(track.recs) != len(rows):
            raise ValueError(f"track {track.dtname!r} has damaged packets")
        return [entry["val"] for entry in track.recs]


def _decompress(path: Path) -> bytearray:
    """All of the file, because only the checksum at its end shows that any part is sound."""
    data, member = bytearray(), None
    try:
        with path.open("rb") as file:
            # Python's gzip module reads 8 kB at a time, and took a third longer.
            while block := file.read(2**16):
                while block := block if member else block.lstrip(b"\0"):  # gzip may be padded.
                    member = member or zlib.decompressobj(16 + zlib.MAX_WBITS)
                    data += member.decompress(block)
                    block, member = member.unused_data, None if member.eof else member
                if len(data) > MAX_BYTES:
                    raise ValueError(f"the file unpacks to over {MAX_BYTES:,} bytes, the limit")
    except zlib.error as error:
        cause = str(error).replace("incorrect data check", "the CRC does not match")
        raise ValueError(f"corrupt, or not a .vital file: {cause}") from error
    if member:
        raise ValueError("the file is truncated")
    return data


def _frame(data: bytearray, position: int) -> np.ndarray:
    """Where each packet starts, and where the last one ends."""
    bounds = array("q")
    length_at, last = struct.Struct("<xI").unpack_from, len(data) - _FRAME
    while position <= last:
        for _ in range(256):
            bounds.append(position)
            position += _FRAME + length_at(data, position)[0]
            if position > last:
                break
        # A packed file has its numerics in long runs of one size, which need no loop.
        size, ahead = position - bounds[-1], 64
        while position <= last and len(bounds) <= MAX_PACKETS:
            starts = np.arange(position, min(position + ahead * size, last + 1), size)
            differs = _gather(data, starts + 1, "<u4") != size - _FRAME
            run = int(differs.argmax()) if differs.any() else len(starts)
            bounds.frombytes(starts[:run].tobytes())
            position, ahead = position + run * size, 2**14
            if run < len(starts):
                break
        if len(bounds) > MAX_PACKETS:
            raise ValueError(f"the file has over {MAX_PACKETS:,} packets, the limit")
    if position != len(data):
        raise ValueError("the file is truncated: it ends within a packet")
    bounds.append(position)
    return np.frombuffer(bounds, np.int64)


def _tracks(
    data: bytearray, bounds: np.ndarray, places: np.ndarray
) -> list[tuple[int, int, bytes]]:
    """Each track's position and number, and its packet after that of its device at the time."""
    if len(places) > MAX_DECLARATIONS:
        raise ValueError(
            f"the file declares over {MAX_DECLARATIONS:,} tracks and devices, the limit"
        )
    packets = [(int(bounds[i]), bytes(data[bounds[i] : bounds[i + 1]])) for i in places]

    def integer(packet: bytes, at: int, size: int = 4) -> int:
        return int.from_bytes(packet[at : at + size], "little")

    # A track that comes before its device takes the first of that number.
    devices = {integer(p, _FRAME): p for _, p in reversed(packets) if p[0] == _DEVICE}
    tracks = []
    for position, packet in packets:
        if packet[0] == _DEVICE:
            devices[integer(packet, _FRAME)] = packet
            continue
        at = _TRACK_NAME
        for _ in "name", "unit":
            at += 4 + integer(packet, at)
        device = devices.get(integer(packet, at + _UNIT_TO_DEVICE), b"")
        tracks.append((position, integer(packet, _FRAME, 2), device + packet))
    return tracks


def _gather(data: bytearray, offsets: np.ndarray, dtype: str) -> np.ndarray:
    """The item that begins at each of some byte offsets."""
    count = len(data) - np.dtype(dtype).itemsize + 1
    return np.ndarray((count,), dtype, data, strides=(1,))[offsets]


def _parse(stream: bytes) -> Any:
    """A `VitalFile` from decompressed bytes.

    `load_vital` takes only the name of a gzipped file, and prints its errors. So its code is run
    with other meanings for a few global names, which leaves the package itself untouched.
    """
    from vitaldb import utils

    messages: list[str] = []
    names = vars(utils) | {
        "open": lambda *_: io.BytesIO(stream),
        "gzip": SimpleNamespace(GzipFile=lambda fileobj: fileobj),
        "print": messages.append,
        # vitaldb reads these as C longs, which on most systems are not 32 bits.
        "FMT_TYPE_LEN": utils.FMT_TYPE_LEN | {7: ("i", 4), 8: ("I", 4)},
    }
    load = utils.VitalFile.load_vital
    file = utils.VitalFile()
    file.dtstart = 0
    try:
        sound = FunctionType(load.__code__, names, argdefs=load.__defaults__)(file, "")
    except struct.error as error:
        raise ValueError(f"the file's header is damaged: {error}") from error
    if not sound:
        raise ValueError(f"the file has a damaged packet: {' '.join(messages)}")
    return file
