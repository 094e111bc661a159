"""Losses for ``fit``."""

from torch import Tensor, linalg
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


def root_mean_squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    """The batch's RMSE: a scalar, or ``[n]`` for ``[B, n]`` against ``[B]``."""
    targets = targets.to(outputs.dtype)
    if outputs.ndim == 2 and targets.ndim == 1:
        errors = outputs - targets[:, None]
    elif outputs.shape == targets.shape:
        errors = (outputs - targets).flatten()
    else:
        raise ValueError(
            f"outputs have shape {list(outputs.shape)}, but targets have {list(targets.shape)}"
        )
    # At zero a norm's gradient is zero, where a square root's is infinite.
    return linalg.vector_norm(errors, dim=0) / len(errors) ** 0.5
