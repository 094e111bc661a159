"""Statistics and convolutional features of a signal's segments."""

from collections.abc import Sequence
from math import inf, nan
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional


class SegmentStats(NamedTuple):
    sd: Tensor  # [...,M]: the population standard deviation
    max: Tensor  # [...,M]
    mean: Tensor  # [...,M]
    min: Tensor  # [...,M]
    # These two are of the series scaled to [0, 1], and are 0 if it is constant.
    differences: Tensor  # [...,3,M-1]: absolute neighbour differences of max, mean and min
    trend: Tensor  # [...]: the largest mean less the smallest


class EncoderLayer(NamedTuple):
    """The arguments of `conv1d`, then those of `batch_norm`."""

    weight: Tensor  # [O,C,taps]
    bias: Tensor
    stride: int
    running_mean: Tensor
    running_var: Tensor
    norm_weight: Tensor
    norm_bias: Tensor
    training: bool
    momentum: float
    eps: float


def segment_stats(x: Tensor, segment_length: int) -> SegmentStats:
    segments = x.unflatten(-1, (x.shape[-1] // segment_length, segment_length))
    present = ~segments.isnan()
    count = present.sum(-1, keepdim=True)
    highest, lowest = _extremes(segments, present)
    # Summing from the lowest sample keeps a small wobble on a large offset.
    origin = lowest.detach().nan_to_num(posinf=0)[..., None]
    above = (segments - origin).where(present, 0)
    offset = above.sum(-1, keepdim=True) / count.clamp(min=1)
    variance = (above - offset).where(present, 0).square().sum(-1) / count[..., 0].clamp(min=1)
    sd = variance.where(variance > 0, 1).sqrt().where(variance > 0, 0)
    mean = (origin + offset)[..., 0]

    filled = count[..., 0] > 0
    span = highest.amax(-1) - lowest.amin(-1)
    scale = span.where(span > 0, inf).reciprocal()
    levels = torch.stack([highest, mean, lowest], -2).where(filled[..., None, :], 0)
    differences = levels.diff().abs() * scale[..., None, None]
    trend = torch.sub(*_extremes(mean, filled)).where(filled.any(-1), 0) * scale
    return SegmentStats(
        sd.where(filled, nan),
        highest.where(filled, nan),
        mean.where(filled, nan),
        lowest.where(filled, nan),
        differences.where((filled[..., 1:] & filled[..., :-1])[..., None, :], nan),
        trend.where(filled.any(-1), nan),
    )


def _extremes(values: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
    return values.where(present, -inf).amax(-1), values.where(present, inf).amin(-1)


def encode_segments(
    x: Tensor, layers: Sequence[EncoderLayer], fill: Tensor | None = None
) -> Tensor:
    x = fill_gaps(x, fill)[:, None]
    for layer in layers:
        x = functional.conv1d(x, layer.weight, layer.bias, layer.stride)
        x = functional.max_pool1d(functional.batch_norm(x, *layer[3:]).relu(), 2)
    return x.sum(2)


def fill_gaps(x: Tensor, fill: Tensor | None) -> Tensor:
    """Segments [N,S] with each one's NaN samples replaced by its `fill` [N]."""
    return x if fill is None else fill[:, None].where(x.isnan(), x)
