"""The choice between the native kernels and the plain PyTorch reference."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch
from torch import Tensor
from torch.autograd import forward_ad

from physio_ext.ops import gpu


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
    """Under autocast, a half-precision tensor as float32, in which most kernels run."""
    half = tensor.dtype in (torch.float16, torch.bfloat16)
    return tensor.float() if half and _is_autocast(tensor) else tensor


def is_supported_dtype(tensor: Tensor) -> bool:
    """Whether this tensor is float32 or float64, or autocast will make it so for the kernels."""
    return tensor.dtype in (torch.float32, torch.float64) or (
        tensor.is_floating_point() and _is_autocast(tensor)
    )


def uses_reference(tensor: Tensor, operator: str = "") -> bool:
    """Whether the reference was asked for, or is the only way to serve this call.

    `operator` is a key of `gpu.ROUTES`, if the caller has a CUDA kernel.
    """
    if (
        _thread.reference
        # torch.library has no forward-mode rule, and would give a derivative of 0 without a word.
        or forward_ad._current_level >= 0
        or torch._C._are_functorch_transforms_active()
    ):
        return True
    if gpu.holds(tensor):
        return not gpu.serves(operator, tensor)
    return not (tensor.is_cpu or tensor.is_meta)


def _is_autocast(tensor: Tensor) -> bool:
    return torch.is_autocast_enabled("cuda" if tensor.is_cuda else "cpu")
