"""Attention over channels, over positions, and between pairs of positions."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

Layer = Callable[[Tensor], Tensor]


def attention(q: Tensor, k: Tensor, v: Tensor, scale: float | None = None) -> Tensor:
    # Torch's fused kernels take only heads whose last axis is contiguous.
    q, k, v = (x if x.stride(-1) == 1 else x.contiguous() for x in (q, k, v))
    return functional.scaled_dot_product_attention(q, k, v, scale=scale)


def gates(
    x: Tensor, squeeze: Layer, excite: Layer, spatial: Layer | None = None
) -> tuple[Tensor, Tensor, Tensor | None]:
    """x [B,C,L] gated, and its gates [B,C] and [B,L]: CBAM's with `spatial`, or else SE's."""
    if spatial is None:
        channels = excite(squeeze(x.mean(2)).relu()).sigmoid()
        return x * channels[:, :, None], channels, None
    channels = excite(squeeze(torch.stack([x.mean(2), x.amax(2)])).relu()).sum(0).sigmoid()
    x = x * channels[:, :, None]
    positions = spatial(torch.stack([x.mean(1), x.amax(1)], 1)).sigmoid()
    return x * positions, channels, positions[:, 0]


def squeeze_excitation(
    x: Tensor,
    squeeze_weight: Tensor,
    squeeze_bias: Tensor,
    excite_weight: Tensor,
    excite_bias: Tensor,
) -> Tensor:
    return gates(x, _dense(squeeze_weight, squeeze_bias), _dense(excite_weight, excite_bias))[0]


def cbam(
    x: Tensor,
    squeeze_weight: Tensor,
    squeeze_bias: Tensor,
    excite_weight: Tensor,
    excite_bias: Tensor,
    spatial_weight: Tensor,
    spatial_bias: Tensor,
) -> Tensor:
    padding = spatial_weight.shape[2] // 2
    spatial = partial(functional.conv1d, weight=spatial_weight, bias=spatial_bias, padding=padding)
    layers = _dense(squeeze_weight, squeeze_bias), _dense(excite_weight, excite_bias), spatial
    return gates(x, *layers)[0]


def _dense(weight: Tensor, bias: Tensor) -> Layer:
    return partial(functional.linear, weight=weight, bias=bias)
