"""The choice between the native kernels and the plain PyTorch reference."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch
from torch import Tensor
from torch.autograd import forward_ad


class _Choice(threading.local):
    """Not a ContextVar, which torch.compile(fullgraph=True) cannot trace."""

    def __init__(self) -> None:
        self.reference = False


_thread = _Choice()


@contextmanager
def backend(name: Literal["native", "reference"]) -> Iterator[None]:
    """Run this thread's operators and models on the native kernels or on plain PyTorch."""
    if name not in ("native", "reference"):
        raise ValueError(f"backend must be 'native' or 'reference', not {name!r}")
    before = _thread.reference
    _thread.reference = name == "reference"
    try:
        yield
    finally:
        _thread.reference = before


def autocast_input(tensor: Tensor) -> Tensor:
    """Under CPU autocast, a half-precision tensor as float32, in which the kernels run."""
    half = tensor.dtype in (torch.float16, torch.bfloat16)
    return tensor.float() if half and torch.is_autocast_enabled("cpu") else tensor


def is_supported_dtype(tensor: Tensor) -> bool:
    """Whether the kernels take this tensor as it is, or as autocast will convert it."""
    return tensor.dtype in (torch.float32, torch.float64) or (
        tensor.is_floating_point() and torch.is_autocast_enabled("cpu")
    )


def uses_reference(tensor: Tensor) -> bool:
    """Whether the reference was asked for, or is the only way to serve this call."""
    return (
        _thread.reference
        or not (tensor.is_cpu or tensor.is_meta)
        # torch.library has no forward-mode rule, and would give a derivative of 0 without a word.
        or forward_ad._current_level >= 0
        or torch._C._are_functorch_transforms_active()
    )
