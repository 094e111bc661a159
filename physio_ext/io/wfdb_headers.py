"""A WFDB header, parsed once, and the decoding of the signal files that it describes.

`wfdb.read_header` followed by `wfdb.read_record` parses each header twice, which took 1.6 times
as long on records of short segments. So this module alone calls the functions beneath those two.
"""

from collections import Counter
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from physio_ext.io.selection import check_size

GAP = "~"
_LONGEST_SKEW = 2**16  # Frames, in a record that is shorter or does not give its length.


class Header:
    """`fields` is wfdb's description, without a list of segments.

    A record in one piece is its own only segment. `bounds` holds the first frame of each of
    `segments`, and the end of the last.
    """

    def __init__(self, path: Path, content: bytes) -> None:
        from wfdb.io import _header, header, headers

        self.path = path
        try:
            self._parsed = parsed = _header._parse_header_fields(
                header._decode_header_bytes(content)
            )
        except (ValueError, IndexError, OverflowError) as error:
            raise ValueError(f"{path.name} is empty or not a WFDB header: {error}") from error
        self.is_master = hasattr(parsed, "segments")
        if self.is_master:
            self.fields = headers._from_parsed_header(replace(parsed, segments=()))
            self.segments = [segment.seg_name for segment in parsed.segments]
            self.bounds = [0, *accumulate(segment.seg_len for segment in parsed.segments)]
        else:
            self.fields = headers._from_parsed_header(parsed)
            self.segments, self.bounds = [path.stem], [0, self.fields.n_frames or 0]

    @property
    def is_layout(self) -> bool:
        signals = () if self.is_master or self.bounds[-1] else self.fields.signals
        return bool(signals) and all(signal.file_name in (GAP, None) for signal in signals)

    @cached_property
    def gap_frames(self) -> int:
        spans = zip(self.segments, pairwise(self.bounds), strict=True)
        return sum(end - start for name, (start, end) in spans if name == GAP)

    @cached_property
    def signals(self) -> dict[str, Any]:
        """The signal lines by name. Unnamed ones are numbered, and a second `ECG` is `ECG #2`."""
        if self.is_master:
            raise ValueError(f"segment {self.path.stem} has segments of its own")
        if len(self.fields.signals) != self.fields.n_signals:
            raise ValueError(
                f"{self.path.name} announces {self.fields.n_signals} signals, "
                f"but lists {len(self.fields.signals)}"
            )
        signals, counts = {}, Counter[str]()
        for number, signal in enumerate(self.fields.signals):
            name = (signal.name or "").strip() or f"signal {number}"
            counts[name] += 1
            signals[name if counts[name] == 1 else f"{name} #{counts[name]}"] = signal
        return signals

    def segment(self, name: str) -> "Header":
        return parse(self.path.with_name(f"{name}.hea")) if self.is_master else self

    def measured_bounds(self) -> list[int]:
        """`bounds`, checked against the header's totals, or from the files if it gives none."""
        fields, frames = self.fields, self.bounds[-1]
        if not self.is_master:
            if fields.n_frames is not None or not self.signals or self.is_layout:
                return self.bounds
            first = self.decode([0], 0, None, np.dtype(np.float32))[0]
            return [0, len(first) // per_frame(fields.signals[0])]
        if len(self.segments) != fields.n_segments or fields.n_frames not in (None, 0, frames):
            raise ValueError(
                f"the header announces {fields.n_segments} segments and {fields.n_frames} frames, "
                f"but lists {len(self.segments)} and {frames}"
            )
        return self.bounds

    @np.errstate(over="raise", divide="raise")  # A damaged gain would give infinite values.
    def decode(
        self, channels: list[int], start: int, stop: int | None, dtype: np.dtype
    ) -> tuple[np.ndarray, ...]:
        """Every sample of some signal lines, in physical units, between two frames."""
        from wfdb.io._read_model import read_single_segment

        # wfdb unpacks every channel that shares a file with a wanted one, and a skew's frames.
        files = {self.fields.signals[channel].file_name for channel in channels}
        sharing = [signal for signal in self.fields.signals if signal.file_name in files]
        if any((signal.skew or 0) > max(self.bounds[-1], _LONGEST_SKEW) for signal in sharing):
            raise ValueError(f"{self.path.name} gives a skew that is longer than the record")
        frames = 1 if stop is None else stop - start
        check_size(sum(per_frame(signal) * (frames + (signal.skew or 0)) for signal in sharing))
        try:
            return read_single_segment(
                self._parsed, dir_name=str(self.path.parent), wfdb_archive=None, start=start,
                stop=stop, channels=channels, channel_names=None, missing_channels="error",
                kind="physical", layout="expanded", signal_alignment="aligned",
                resolution=8 * dtype.itemsize,
            ).values  # fmt: skip
        except (FileNotFoundError, PermissionError):
            raise
        except Exception as error:  # The decoders, libsndfile among them, raise many kinds.
            names = " or ".join(sorted(map(str, files)))
            raise ValueError(f"{names} is truncated, damaged or misdescribed: {error}") from error


def parse(path: Path) -> Header:
    return Header(path, path.read_bytes())


# A long master header costs more to parse than a window does to decode. Its content is part of
# the key, so an entry is never stale.
remembered = lru_cache(maxsize=16)(Header)


def per_frame(signal: Any) -> int:
    return signal.samples_per_frame or 1
