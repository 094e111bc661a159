"""MVHA's convolutional encoder of one signal's segments."""

from collections.abc import Iterable, Sequence
from typing import Any

from torch import Tensor, nn

from physio_ext import ops
from physio_ext.nn.fusing import is_plain

_KINDS = nn.Conv1d, nn.BatchNorm1d, nn.ReLU, nn.MaxPool1d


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
        if ops.uses_reference(x) or not (
            is_plain(self.layers, nn.Sequential) and _fusable(modules)
        ):
            ops.check_segment_length(x.shape[-1], self.kernels, self.strides)
            features = self.layers(ops.fill_gaps(segments, fill)[:, None]).sum(2)
        else:
            layers = [_as_layer(*pair) for pair in zip(modules[::4], modules[1::4], strict=True)]
            features = ops.encode_segments(segments, layers, fill)
            for norm in modules[1::4]:
                if norm.training:
                    norm.num_batches_tracked.add_(1)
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


def _fusable(modules: list[Any]) -> bool:
    if len(modules) % 4 or not all(map(is_plain, modules, _KINDS * len(modules))):
        return False
    return all(
        (conv.padding, conv.dilation, conv.groups) == ((0,), (1,), 1)
        and conv._parameters.get("bias") is not None
        and "weight" in conv._parameters
        and norm.affine
        and norm.track_running_stats
        and norm._buffers["running_mean"] is not None
        and (pool.kernel_size, pool.stride, pool.padding, pool.dilation, pool.ceil_mode)
        == (2, 2, 0, 1, False)
        for conv, norm, pool in zip(modules[::4], modules[1::4], modules[3::4], strict=True)
    )


def _as_layer(conv: Any, norm: Any) -> ops.EncoderLayer:
    # Without a momentum, batch norm keeps the plain mean over all batches.
    momentum = 1 / (int(norm.num_batches_tracked) + 1) if norm.momentum is None else norm.momentum
    # Read from the dicts: a module's attribute lookup is slow enough to show at batch 1.
    own, affine, running = conv._parameters, norm._parameters, norm._buffers
    statistics = running["running_mean"], running["running_var"], affine["weight"], affine["bias"]
    return ops.EncoderLayer(
        own["weight"], own["bias"], conv.stride[0], *statistics, norm.training, momentum, norm.eps
    )
