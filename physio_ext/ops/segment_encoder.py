"""A stack of convolution, batch norm, ReLU and max pooling, then a sum over time.

The kernels (`encoder_stages`) do all that touches the signal. Batch norm's algebra is done here, on
one number a channel, so autograd supplies its gradient.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from physio_ext import reference
from physio_ext.ops import gpu, native
from physio_ext.ops.backends import autocast_input, uses_reference
from physio_ext.ops.checks import check_leading, check_like, check_rank, check_tensors
from physio_ext.ops.encoder_stages import convolved_length, run_stage, window_moments
from physio_ext.reference import EncoderLayer
from physio_ext.reference.segments import fill_gaps

# An expanded tensor can be far larger than memory, and its statistics would take days.
MAX_SAMPLES = 2**36


class _Source(NamedTuple):
    """The first arguments of a stage."""

    values: Tensor
    fill: Tensor | None = None
    origin: Tensor | None = None
    gain: Tensor | None = None
    shift: Tensor | None = None


def encode_segments(
    x: Tensor, layers: Sequence[EncoderLayer], fill: Tensor | None = None
) -> Tensor:
    """Each segment's features, summed over time; differentiable. `px.nn.SegmentEncoder` wraps it.

    Args:
        x: [N,S], N segments of one signal.
        layers: each is `conv1d`, `batch_norm`, ReLU and max pooling by 2. A layer in training
            updates its running statistics.
        fill: [N], the value of each segment's NaN samples. Without it they give NaN.

    Returns:
        [N,O], for the last layer's O filters.
    """
    check_tensors(x=x)
    x, fill = autocast_input(x), None if fill is None else autocast_input(fill)
    _check(x, layers, fill)
    segments, length = x.shape
    if uses_reference(x, "encode_segments") or segments == 0:
        return reference.encode_segments(x, layers, fill)

    vector_bytes = x.element_size() if gpu.holds(x) else native.vector_bytes()
    source_stride = 1
    if torch.is_grad_enabled() and (x.requires_grad or (fill is not None and fill.requires_grad)):
        # A folded first layer has no gradient for the samples, so it becomes a stage like the rest.
        source = _Source(_tiled(fill_gaps(x, fill), vector_bytes // x.element_size()))
    else:
        first, *layers = layers
        positions = convolved_length(length, first.weight.shape[2], first.stride)
        source = _folded(first, x, fill, segments * positions)
        source_stride, length = first.stride, positions // 2

    for layer in layers:
        positions = convolved_length(length, layer.weight.shape[2], layer.stride)
        settings = segments, source_stride, layer.stride, layer.training, vector_bytes
        pooled, moments = run_stage(*source, layer.weight, layer.norm_weight, *settings)
        centre, scale = _normalise(layer, moments if layer.training else None, segments * positions)
        origin, shift = centre, layer.norm_bias
        if centre.requires_grad:
            origin = centre.detach()
            shift = shift - (centre - origin) * scale  # the same value, with the centre's gradient
        source, length = _Source(pooled, None, origin, scale.unsqueeze(1), shift), positions // 2
    return run_stage(*source, None, None, segments, source_stride, 1, False, vector_bytes)[0]


def shortest_segment(kernels: Sequence[int], strides: Sequence[int]) -> int:
    """The fewest samples that leave something after every layer's pooling."""
    length = 1
    for taps, stride in zip(kernels[::-1], strides[::-1], strict=True):
        length = (2 * length - 1) * stride + taps
    return length


def _check(x: Tensor, layers: Sequence[EncoderLayer], fill: Tensor | None) -> None:
    segments, length = check_leading("x", x, "NS")
    check_like("fill", fill, (segments,), x)
    if not torch.compiler.is_compiling() and segments * length > MAX_SAMPLES:
        raise ValueError(f"x has {segments * length:,} samples, over the limit of {MAX_SAMPLES:,}")
    if not layers:
        raise ValueError("layers is empty")
    channels = 1
    for index, layer in enumerate(layers):
        name = f"layers[{index}].weight"
        filters, _, taps = check_rank(name, layer.weight, "OCJ")
        check_like(name, layer.weight, (filters, channels, taps), x)
        for name in "bias", "running_mean", "running_var", "norm_weight", "norm_bias":
            vector = getattr(layer, name)
            if vector.shape != (filters,) or vector.dtype != x.dtype:
                check_like(f"layers[{index}].{name}", vector, (filters,), x)
        if layer.stride < 1:
            raise ValueError(f"layers[{index}].stride must be at least 1, not {layer.stride}")
        channels = filters
    check_segment_length(
        length, [layer.weight.shape[2] for layer in layers], [layer.stride for layer in layers]
    )


def check_segment_length(length: int, kernels: Sequence[int], strides: Sequence[int]) -> None:
    if length < (needed := shortest_segment(kernels, strides)):
        raise ValueError(
            f"x has segments of {length} samples, which is too short: kernels {list(kernels)} "
            f"at strides {list(strides)} need {needed}"
        )


def _tiled(x: Tensor, lanes: int) -> Tensor:
    """[N,S] as [tile,S,1,lane]."""
    padded = torch.nn.functional.pad(x, (0, 0, 0, -len(x) % lanes))
    return padded.unflatten(0, (-1, lanes)).mT[:, :, None].contiguous()


def _folded(layer: EncoderLayer, x: Tensor, fill: Tensor | None, count: int) -> _Source:
    """The samples, with the first layer's convolution and batch norm as one convolution."""
    taps = layer.weight.squeeze(1)
    if not layer.training:
        centre, scale = _normalise(layer, None, count)
        shift = layer.norm_bias.addcmul(centre, scale, value=-1)
        return _Source(x, fill, None, taps * scale.unsqueeze(1), shift)

    mean, covariance = window_moments(x, fill, taps.shape[1], layer.stride)
    taps, origin = taps.double(), mean[:1].to(x.dtype)
    variance = ((taps @ covariance) * taps).sum(1).clamp(min=0)
    centre, scale = _normalise(layer, (taps @ mean, variance), count)
    shift = layer.norm_bias - (centre - taps.sum(1) * origin) * scale
    return _Source(x, fill, origin, (taps * scale.unsqueeze(1)).to(x.dtype), shift.to(x.dtype))


def _normalise(layer: EncoderLayer, moments: Any, count: int) -> tuple[Tensor, Tensor]:
    """What the bias and the norm take from the convolution, and what they then multiply it by.

    In training, `moments` is the mean and variance of `count` values, before the bias.
    """
    if moments is None:
        centre, variance = layer.running_mean - layer.bias, layer.running_var
    else:
        mean, variance = moments
        with torch.no_grad():
            dtype = layer.bias.dtype
            layer.running_mean.lerp_((mean + layer.bias).to(dtype), layer.momentum)
            layer.running_var.lerp_((variance * (count / (count - 1))).to(dtype), layer.momentum)
        # The bias cancels, but optimisers and DDP expect it to get a gradient.
        centre = mean.add(layer.bias, alpha=0)
    return centre, layer.norm_weight * variance.add(layer.eps).rsqrt_()
