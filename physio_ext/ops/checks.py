"""Checks of types, shapes, dtypes and devices. Values are checked where the kernels read them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def check_tensors(**arguments: Any) -> None:
    for name, argument in arguments.items():
        if not isinstance(argument, Tensor):
            raise TypeError(f"{name} must be a torch.Tensor, not {type(argument).__name__}")


def check_float(name: str, tensor: Tensor) -> None:
    if tensor.dtype not in (torch.float32, torch.float64):
        raise TypeError(f"{name} must be float32 or float64, not {tensor.dtype}")


def check_leading(name: str, tensor: Tensor, axes: str) -> torch.Size:
    """Check the tensor whose dtype and device the others must share, and return its shape."""
    check_float(name, tensor)
    return check_rank(name, tensor, axes)


def check_rank(name: str, tensor: Tensor, axes: str) -> torch.Size:
    if tensor.ndim != len(axes):
        raise ValueError(f"{name} must have shape [{','.join(axes)}], not {list(tensor.shape)}")
    return tensor.shape


def check_like(
    name: str,
    tensor: Tensor | None,
    shape: Sequence[int],
    leading: Tensor,
    dtype: torch.dtype | None = None,
) -> None:
    """Check an argument, if it was given, against a shape and the leading tensor."""
    if tensor is None:
        return
    if tensor.shape != shape:
        raise ValueError(f"{name} must have shape {list(shape)}, not {list(tensor.shape)}")
    if tensor.dtype != (dtype or leading.dtype):
        raise TypeError(f"{name} must be {dtype or leading.dtype}, not {tensor.dtype}")
    if not (tensor.is_cpu and leading.is_cpu) and tensor.device != leading.device:
        raise ValueError(f"{name} is on {tensor.device}, but the data is on {leading.device}")
