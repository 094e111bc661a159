"""MVHA's convolutional encoder of one signal's segments."""

from collections.abc import Iterable, Sequence
from typing import Any

from torch import Tensor, nn

from physio_ext import ops
from physio_ext.nn.fusing import (
    count_batch,
    is_plain,
    is_plain_norm,
    norm_arguments,
    plain_convolution,
)


class SegmentEncoder(nn.Module):
    """Layers of convolution, batch norm, ReLU and max pooling by 2, then a sum over time.

    It maps segments [...,S] to features [...,filters]. Convolutions are unpadded.

    `layers` holds ordinary modules, and the fused kernels compute just what they would, running
    statistics included. The modules themselves run on the reference backend, and whenever one
    carries a hook or was replaced, as by `SyncBatchNorm`.

    Args:
        kernels: each layer's number of taps.
        filters: each layer's number of filters, or one number for all.
        strides: each layer's stride, or one number for all.
    """

    def __init__(
        self,
        kernels: Sequence[int] = (10, 5, 3),
        filters: int | Sequence[int] = 8,
        strides: int | Sequence[int] = 1,
    ) -> None:
        super().__init__()
        self.kernels = per_layer("kernels", kernels, len(kernels))
        self.filters = per_layer("filters", filters, len(kernels))
        self.strides = per_layer("strides", strides, len(kernels))
        self.layers = nn.Sequential()
        for shape in zip(
            (1, *self.filters), self.filters, self.kernels, self.strides, strict=False
        ):
            modules = nn.Conv1d(*shape), nn.BatchNorm1d(shape[1]), nn.ReLU(), nn.MaxPool1d(2)
            self.layers.extend(nn.Sequential(*modules))

    def forward(self, x: Tensor, fill: Tensor | None = None) -> Tensor:
        """`fill` [...] is the value of each segment's NaN samples. Without it they give NaN."""
        if x.ndim == 0 or (fill is not None and fill.shape != x.shape[:-1]):
            raise ValueError(f"x must be [...,S] and fill [...], but x is {list(x.shape)}")
        segments = x.flatten(0, -2) if x.ndim > 1 else x[None]
        fill = None if fill is None else fill.flatten()
        modules: list[Any] = list(self.layers)
        plain = ops.uses_reference(x, "encode_segments") or not is_plain(self.layers, nn.Sequential)
        layers = None if plain else _as_layers(modules)
        if layers is None:
            ops.check_segment_length(x.shape[-1], self.kernels, self.strides)
            features = self.layers(ops.fill_gaps(segments, fill)[:, None]).sum(2)
        else:
            features = ops.encode_segments(segments, layers, fill)
            for norm in modules[1::4]:
                count_batch(norm)
        return features.view(*x.shape[:-1], features.shape[1])

    def output_length(self, length: int) -> int:
        """How many terms the sum over time has, for segments of this length."""
        for taps, stride in zip(self.kernels, self.strides, strict=True):
            length = ops.convolved_length(length, taps, stride) // 2
        return length


def per_layer(name: str, sizes: int | Sequence[int], depth: int) -> tuple[int, ...]:
    """One positive integer for each layer."""
    sizes = tuple(sizes) if isinstance(sizes, Iterable) else (sizes,) * depth
    if depth == 0 or len(sizes) != depth or any(size != int(size) or size < 1 for size in sizes):
        raise ValueError(f"{name} must be a positive integer for each layer, not {list(sizes)}")
    return tuple(map(int, sizes))


def _as_layers(modules: list[Any]) -> list[ops.EncoderLayer] | None:
    """None unless the kernels may stand in for the modules."""
    if len(modules) % 4:
        return None
    layers = []
    for first in range(0, len(modules), 4):
        conv, norm, relu, pool = modules[first : first + 4]
        arguments = plain_convolution(conv)
        if not (arguments and is_plain_norm(norm) and is_plain(relu, nn.ReLU) and _halves(pool)):
            return None
        weight, bias, stride, padding = arguments
        if bias is None or padding:
            return None
        layers.append(ops.EncoderLayer(weight, bias, stride, *norm_arguments(norm)))
    return layers


def _halves(pool: Any) -> bool:
    return is_plain(pool, nn.MaxPool1d) and (
        (pool.kernel_size, pool.stride, pool.padding, pool.dilation, pool.ceil_mode)
        == (2, 2, 0, 1, False)
    )
