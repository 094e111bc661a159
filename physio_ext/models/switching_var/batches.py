"""Users' series, checked and packed into the padded batches that the kernels take."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from physio_ext.models.switching_var.parameters import Parameters

Series = Iterable[Any]

# Up to this many units from zero, float32 resolves a thousandth of a unit.
_FLOAT32_REACH = 1e4
# Squares of values and their sums must stay finite.
_LARGEST_VALUE = 1e100
_CPU = torch.device("cpu")


def as_arrays(series: Series) -> tuple[list[np.ndarray], torch.device]:
    """Each series as a real array [T_i,D], without a copy where that is possible; and their device.

    That is the first CUDA device that holds any of them, or else the CPU.
    """
    if hasattr(series, "shape") and len(series.shape) != 3:
        raise ValueError(
            f"series must be a list of [T] or [T,D] arrays, or one [B,T,D] array, but has shape "
            f"{list(series.shape)}; pass [y] for one series, or list(y) for one series in each row"
        )
    if not isinstance(series, Iterable) or isinstance(series, str | dict):
        raise TypeError(f"series must be a list of arrays, not {type(series).__name__}")
    given: list[Any] = [series] if isinstance(series, Tensor) else list(series)
    device = next((x.device for x in given if isinstance(x, Tensor) and x.is_cuda), _CPU)
    items = _as_numpy(series, "series") if isinstance(series, Tensor) else given
    arrays = []
    for index, item in enumerate(items):
        array = _as_numpy(item, f"series[{index}]")
        if array.ndim not in (1, 2) or array.size == 0:
            raise ValueError(
                f"series[{index}] must have shape [T] or [T,D] and not be empty, "
                f"but has shape {list(array.shape)}"
            )
        arrays.append(array.reshape(len(array), -1))
        if arrays[-1].shape[1] != arrays[0].shape[1]:
            raise ValueError(
                f"series[{index}] has {arrays[-1].shape[1]} channels, "
                f"but series[0] has {arrays[0].shape[1]}"
            )
    if not arrays:
        raise ValueError("series is empty")
    return arrays, device


def _as_numpy(item: Any, name: str) -> np.ndarray:
    if isinstance(item, Tensor):
        if item.is_meta:
            raise ValueError(f"{name} is on the meta device, which holds no values")
        item = (item.float() if item.dtype == torch.bfloat16 else item).numpy(force=True)
    try:
        array = np.asanyarray(item)
    except ValueError as error:
        raise ValueError(f"{name} is not an array: {error}") from None
    if array.dtype.kind not in "fiu":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
    if isinstance(array, np.ma.MaskedArray):
        return np.ma.filled(array.astype(np.float64), np.nan)
    return array if array.dtype in (np.float32, np.float64) else array.astype(np.float64)


class Batch(NamedTuple):
    members: np.ndarray  # [B], positions in the user's list
    y: Tensor  # [B,T,D], NaN past a length
    lengths: Tensor  # [B]

    def evidence(self, order: int) -> np.ndarray:
        """Which steps have all channels, and all their lags, present: [B,T]."""
        present = ~np.isnan(self.y.numpy()).any(2)
        evidence = present.copy()
        evidence[:, :order] = False
        for lag in range(1, order + 1):
            evidence[:, lag:] &= present[:, :-lag]
        return evidence


class Batches:
    """The series `(y - origin) / unit`, in batches of similar length.

    Padding at most doubles a batch, and one of over 16 series has at most `most_steps` steps.
    With `dtype=None` they are float32, unless that would blur a change of `unit`.
    The rows `share` of each are copied to `device` once, and operators run on those.
    """

    def __init__(
        self,
        arrays: list[np.ndarray],
        unit: np.ndarray,
        origin: np.ndarray | float = 0.0,
        *,
        dtype: Any = None,
        device: torch.device = _CPU,
        share: slice = slice(None),
        most_steps: int = 1 << 20,
    ) -> None:
        self.batches = []
        lengths = np.array([len(array) for array in arrays])
        for members in _group(lengths, most_steps):
            y = np.full((len(members), lengths[members[0]], len(unit)), np.nan)
            for row, member in zip(y, members, strict=True):
                row[: lengths[member]] = arrays[member]
            if _reach(y) > _LARGEST_VALUE:
                row, step, _ = np.argwhere(np.abs(y) > _LARGEST_VALUE)[0]
                raise ValueError(
                    f"series[{members[row]}] is infinite or beyond {_LARGEST_VALUE:g} at step "
                    f"{step}; mark a missing value with NaN"
                )
            y -= origin
            y /= unit
            fitting = np.float32 if _reach(y) < _FLOAT32_REACH else np.float64
            if dtype == "float32" and _reach(y) > _FLOAT32_REACH**3:
                raise ValueError("series has values too far apart for dtype='float32'")
            packed = torch.from_numpy(y.astype(dtype or fitting, copy=False))
            self.batches.append(Batch(members, packed, torch.from_numpy(lengths[members])))
        shares = (Batch(members[share], y[share], sizes[share]) for members, y, sizes in self)
        self._on_device = [
            (own, own.y.to(device).contiguous(), own.lengths.to(device).contiguous())
            for own in shares
            if len(own.members)
        ]

    def __iter__(self) -> Iterator[Batch]:
        return iter(self.batches)

    def count_evidence(self, order: int) -> int:
        """The number of steps with evidence, which must not be zero."""
        count = sum(np.count_nonzero(batch.evidence(order)) for batch in self)
        if count == 0:
            raise ValueError(
                f"series has no usable step: order {order} needs {order + 1} consecutive "
                "samples with no channel missing"
            )
        return int(count)

    def apply(self, operator: Callable[..., Any], model: Parameters) -> Iterator[tuple[Batch, Any]]:
        """Run one of the `ops.svar_*` operators on each batch."""
        for batch, y, lengths in self._on_device:
            dtype = np.float32 if y.dtype == torch.float32 else np.float64
            *tensors, intercepts = (
                None if array is None else torch.from_numpy(array.astype(dtype)).to(y.device)
                for array in model
            )
            yield batch, operator(y, *tensors, lengths, intercepts=intercepts)


def _reach(y: np.ndarray) -> float:
    return max(np.fmax.reduce(y, None, initial=0), -np.fmin.reduce(y, None, initial=0))


def _group(lengths: np.ndarray, most_steps: int) -> Iterator[np.ndarray]:
    order = np.argsort(-lengths, kind="stable")
    while len(order):
        longest = lengths[order[0]]
        # At least a few long series go together, to keep the lanes and threads busy.
        candidates = lengths[order[: max(most_steps // longest, 16)]]
        fits = np.cumsum(candidates) * 2 >= longest * np.arange(1, len(candidates) + 1)
        yield order[: fits.sum()]
        order = order[fits.sum() :]
