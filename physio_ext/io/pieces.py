"""Consecutive samples of a signal, for work that goes through a record a part at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from physio_ext.io.resampling import SLACK
from physio_ext.io.signal import Signal, regular_times


@dataclass(frozen=True, slots=True)
class Piece:
    """Samples from number `first` on. Irregular ones have `stamps` in place of a `rate`."""

    values: np.ndarray
    rate: float | None
    first: int = 0
    stamps: np.ndarray | None = None

    @classmethod
    def of(cls, signal: Signal) -> "Piece":
        return cls(signal.values, signal.rate, 0, None if signal.rate else signal.times)

    @classmethod
    def joined(cls, pieces: Sequence["Piece"]) -> "Piece":
        """Consecutive pieces as one."""
        head = pieces[0]
        if len(pieces) == 1:
            return head
        stamps = None if head.rate else np.concatenate([each.times for each in pieces])
        return cls(np.concatenate([each.values for each in pieces]), head.rate, head.first, stamps)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def end(self) -> int:
        """The number of the next sample."""
        return self.first + len(self.values)

    @property
    def times(self) -> np.ndarray:
        if self.stamps is not None:
            return self.stamps
        assert self.rate is not None
        return regular_times(self.first, self.end, self.rate)

    def count_until(self, time: float) -> int:
        """How many samples lie at or before a time."""
        if self.rate is None:
            return int(np.searchsorted(self.times, time, "right"))
        return min(max(math.floor(time * self.rate + SLACK) + 1 - self.first, 0), len(self))

    def part(self, start: int, stop: int | None = None) -> "Piece":
        stamps = None if self.stamps is None else self.stamps[start:stop]
        return Piece(self.values[start:stop], self.rate, self.first + start, stamps)

    def with_values(self, values: np.ndarray) -> "Piece":
        return Piece(values, self.rate, self.first, self.stamps)

    def followed_by(self, later: "Piece") -> "Piece":
        if not len(self):
            return Piece(later.values, self.rate, self.first, later.stamps)
        return Piece.joined([self, later])
