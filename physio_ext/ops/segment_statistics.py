"""Statistics of a signal's segments, in one pass."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from physio_ext import reference
from physio_ext.ops.backends import autocast_input, uses_reference
from physio_ext.ops.checks import check_float, check_like, check_tensors
from physio_ext.ops.native import define, launch
from physio_ext.reference import SegmentStats


def segment_stats(x: Tensor, segment_length: int) -> SegmentStats:
    """Each segment's SD, max, mean and min, their neighbour differences, and the trend.

    Args:
        x: [...,M × S], series of M segments.
        segment_length: S.

    NaN samples are skipped. A segment with none left is NaN, as are its differences, and the trend
    is over the other segments. Every output is differentiable. Ties share a gradient equally, and
    the SD's is 0 on a constant segment.
    """
    check_tensors(x=x)
    if not isinstance(segment_length, (int, torch.SymInt, Integral)):
        raise TypeError(f"segment_length must be an integer, not {type(segment_length).__name__}")
    if uses_reference(x, "segment_stats"):
        x = autocast_input(x)
        _shapes(x, segment_length)
        return reference.segment_stats(x, segment_length)
    return SegmentStats(*_forward(x, segment_length))


def _shapes(x: Tensor, segment_length: int) -> list[tuple[int, ...]]:
    """Check the arguments, and return the shapes of the outputs."""
    check_float("x", x)
    if x.ndim == 0 or x.shape[-1] == 0:
        raise ValueError(f"x has no samples: its shape is {list(x.shape)}")
    *leading, length = x.shape
    if segment_length < 1 or length % segment_length:
        raise ValueError(f"segment_length must divide x's length {length}, but is {segment_length}")
    segments = length // segment_length
    return [(*leading, segments)] * 4 + [(*leading, 3, segments - 1), (*leading,)]


def _allocate(x: Tensor, segment_length: int) -> tuple[Tensor, ...]:
    each, *_, differences, trend = _shapes(x, segment_length)
    sd = x.new_empty(each)
    others = torch.empty_like(sd), torch.empty_like(sd), torch.empty_like(sd)  # twice as quick
    return sd, *others, x.new_empty(differences), x.new_empty(trend)


def _compute(outputs: Any, x: Tensor, segment_length: int, grad_x: Tensor | None = None) -> None:
    series = x if x.ndim == 2 else x.reshape(-1, x.shape[-1])
    named = dict(zip(SegmentStats._fields, outputs, strict=True))
    launch("segment_stats", segment_length, x=series, grad_x=grad_x, **named)


def _allocate_gradient(x: Tensor, segment_length: int, *gradients: Tensor | None) -> Tensor:
    shapes = _shapes(x, segment_length)
    for name, gradient, shape in zip(SegmentStats._fields, gradients, shapes, strict=True):
        check_like(f"grad_{name}", gradient, shape, x)
    return x.new_empty(x.shape)


def _compute_gradient(grad_x: Tensor, x: Tensor, length: int, *gradients: Tensor | None) -> None:
    contiguous = [None if gradient is None else gradient.contiguous() for gradient in gradients]
    _compute(contiguous, x, length, grad_x.view(-1, x.shape[-1]))


_forward = define(
    f"segment_stats(Tensor x, SymInt segment_length) -> ({', '.join(['Tensor'] * 6)})",
    _allocate,
    _compute,
    backward=lambda needed, saved, *gradients: (_backward(*saved, *gradients), None),
)
_backward: Callable[..., Tensor] = define(
    "segment_stats_backward(Tensor x, SymInt segment_length, "
    f"{', '.join(f'Tensor? grad_{name}' for name in SegmentStats._fields)}) -> Tensor",
    _allocate_gradient,
    _compute_gradient,
)
