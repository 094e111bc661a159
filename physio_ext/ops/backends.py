"""The choice between the native kernels and the plain PyTorch reference."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from torch import Tensor

# Not a ContextVar, which torch.compile(fullgraph=True) cannot trace.
_thread = threading.local()


@contextmanager
def backend(name: Literal["native", "reference"]) -> Iterator[None]:
    """Run this thread's operators and models on the native kernels or on plain PyTorch."""
    if name not in ("native", "reference"):
        raise ValueError(f"backend must be 'native' or 'reference', not {name!r}")
    before = getattr(_thread, "reference", False)
    _thread.reference = name == "reference"
    try:
        yield
    finally:
        _thread.reference = before


def uses_reference(tensor: Tensor) -> bool:
    """Whether the reference was asked for, or the tensor's device has no kernel."""
    return getattr(_thread, "reference", False) or not (tensor.is_cpu or tensor.is_meta)
