"""How a [B,C,L] tensor lies in memory. The networks' kernels put a position's channels together."""

from torch import Tensor


def channels_last(x: Tensor) -> Tensor:
    """x with its channels adjacent in memory, copied only if they are not."""
    return x if x.stride(1) == 1 or x.shape[1] == 1 else x.mT.contiguous().mT


def empty_channels_last(like: Tensor, batch: int, channels: int, length: int) -> Tensor:
    return like.new_empty_strided((batch, channels, length), (channels * length, 1, channels))


def optional_channels_last(x: Tensor | None) -> Tensor | None:
    return None if x is None else channels_last(x)
