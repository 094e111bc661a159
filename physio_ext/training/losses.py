"""Losses for ``fit``."""

from torch import Tensor
from torch.nn import functional


def binary_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Mean cross-entropy of 0/1 targets: a scalar, or ``[n]`` for ``[B, n]`` against ``[B]``.

    The second form is that of a model with ``n`` independent members.
    """
    targets = targets.to(logits.dtype)
    if logits.ndim == 2 and targets.ndim == 1:
        targets = targets[:, None].expand_as(logits)
        losses = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
        return losses.mean(0)
    return functional.binary_cross_entropy_with_logits(logits, targets)
