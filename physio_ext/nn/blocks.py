"""What the attention blocks share."""

from typing import NamedTuple

from torch import Tensor


class AttentionMap(NamedTuple):
    """Where a block attends. A field that the block lacks is None."""

    channels: Tensor | None
    """[B,C]: each channel's gate."""
    positions: Tensor | None
    """[B,L]: each position's gate, or its mean weight as a key."""
    pairs: Tensor | None
    """[B,H,L,L]: for each head and query, the weights of the keys."""


def check_input(x: Tensor, channels: int) -> None:
    if not isinstance(x, Tensor):
        raise TypeError(f"x must be a torch.Tensor, not {type(x).__name__}")
    if x.ndim != 3 or x.shape[1] != channels or x.shape[2] == 0:
        raise ValueError(f"x must have shape [B,{channels},L] with L > 0, not {list(x.shape)}")
