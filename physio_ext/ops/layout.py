"""How a [B,C,L] tensor lies in memory. The networks' kernels put a position's channels together."""

from typing import Any

from torch import Tensor

from physio_ext.ops.native import launch


def channels_last(x: Tensor) -> Tensor:
    """x with its channels adjacent in memory, copied only if they are not."""
    return x if x.stride(1) == 1 or x.shape[1] == 1 else x.mT.contiguous().mT


def empty_channels_last(like: Tensor, batch: int, channels: int, length: int) -> Tensor:
    return like.new_empty_strided((batch, channels, length), (channels * length, 1, channels))


def for_kernel(x: Any) -> Any:
    """`channels_last` of a checked CPU tensor or None, by a kernel and without a gradient."""
    if x is None or x.stride(1) == 1 or x.shape[1] == 1:
        return x
    output = empty_channels_last(x, *x.shape)
    launch("channels_last", x=x, output=output)
    return output
