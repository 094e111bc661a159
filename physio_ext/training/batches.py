"""Batches of ``(inputs, targets)``: which rows they hold, and how those are cut from the data."""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, default_collate

from physio_ext.training.nested import map_leaves


class MapStyle(Protocol):
    """Samples by position. A method ``batch(rows)``, if there is one, cuts many at once."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Any: ...


#: ``(inputs, targets)`` held in memory, or a collection of such pairs.
Data = tuple[Any, Tensor] | MapStyle | Dataset


class Samples:
    """The argument called ``name``, whatever its form, as a source of batches of tensors."""

    def __init__(self, data: Any, name: str) -> None:
        self.data = data
        if _is_pair(data):
            self.size, self.cut = _common_length(data, name), self._index
        elif not hasattr(data, "__len__") or not hasattr(data, "__getitem__"):
            raise TypeError(
                f"{name} must be (inputs, targets) or have __len__ and __getitem__, "
                f"got {type(data).__name__}"
            )
        else:
            self.size = len(data)
            self.cut = self._ask if callable(getattr(data, "batch", None)) else self._collate
        if self.size == 0:
            raise ValueError(f"{name} is empty")

    def _index(self, rows: np.ndarray) -> Any:
        index = torch.from_numpy(rows)
        return map_leaves(lambda tensor: tensor[index], self.data)

    def _ask(self, rows: np.ndarray) -> Any:
        return map_leaves(_as_tensor, self.data.batch(rows))

    def _collate(self, rows: np.ndarray) -> Any:
        if many := getattr(self.data, "__getitems__", None):
            return default_collate(many(rows.tolist()))
        return default_collate([self.data[row] for row in rows.tolist()])


def shuffled_epochs(size: int, epoch_size: int, batch_size: int, seed: int) -> Iterator[np.ndarray]:
    """Each epoch's rows, which run on through one permutation of the data after another."""
    # A generator of its own keeps the order the same whatever the model draws.
    generator = torch.Generator().manual_seed(seed)
    rows = np.empty(0, np.int64)
    while True:
        while len(rows) < epoch_size:
            # The spare draws are a DataLoader's under Lightning's Trainer, whose order this keeps.
            torch.empty((), dtype=torch.int64).random_(generator=generator)
            rows = np.concatenate([rows, torch.randperm(size, generator=generator).numpy()])
            if size % batch_size:
                torch.randperm(size, generator=generator)
        yield rows[:epoch_size]
        rows = rows[epoch_size:]


def split(rows: np.ndarray, batch_size: int, *, join_lone: bool = False) -> list[np.ndarray]:
    """Consecutive batches. With ``join_lone``, a single row left over joins the one before."""
    end = len(rows) - 1 if join_lone and batch_size > 1 else len(rows)
    return np.split(rows, range(batch_size, end, batch_size))


def _is_pair(data: Any) -> bool:
    """Whether it is ``(inputs, targets)``, and not a sequence of two samples."""
    if isinstance(data, list):
        return len(data) == 2 and isinstance(data[1], Tensor)
    return isinstance(data, tuple) and len(data) == 2


def _common_length(data: Any, name: str) -> int:
    sizes = set()

    def measure(leaf: Any) -> None:
        if not isinstance(leaf, Tensor):
            raise ValueError(f"{name} must hold tensors, got {type(leaf).__name__}")
        sizes.add(len(leaf))

    map_leaves(measure, data)
    if len(sizes) != 1:
        raise ValueError(f"{name} must hold tensors of one length, got {sorted(sizes)}")
    return sizes.pop()


def _as_tensor(leaf: Any) -> Any:
    if not isinstance(leaf, np.ndarray):
        return leaf
    # torch can share neither a read-only array, such as a memory map, nor a reversed one.
    shareable = leaf.flags.writeable and min(leaf.strides, default=0) >= 0
    return torch.from_numpy(leaf if shareable else leaf.copy())
