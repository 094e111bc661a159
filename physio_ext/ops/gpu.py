"""Which CUDA tensors go to our kernels, and the queue that those run on."""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any, Literal, NamedTuple

import torch  # before _C, so that both use torch's OpenMP runtime
from torch import Tensor

import physio_ext._C as _C


class Route(NamedTuple):
    """What an operator's CUDA kernel takes. All take float32 and float64."""

    # Half precision goes to the kernel, to torch, or under autocast to the kernel as float32.
    half: Literal["kernel", "torch", "float32"] = "float32"
    widest: int | None = None  # the limit on the last axis


# Every other operator goes to torch.
ROUTES = {
    "forward_backward": Route(),
    "svar": Route(),
    "segment_stats": Route(),
    "encode_segments": Route(),
    "gates": Route(half="kernel"),
    "attention": Route(half="torch", widest=16),
}


def holds(tensor: Tensor) -> bool:
    return tensor.is_cuda


def serves(operator: str, tensor: Tensor) -> bool:
    """Whether this operator has a kernel for this CUDA tensor, and the kernel can run."""
    route = ROUTES.get(operator)
    if route is None or (route.widest and tensor.ndim and tensor.shape[-1] > route.widest):
        return False
    if route.half == "torch" and (tensor.itemsize == 2 or torch.is_autocast_enabled("cuda")):
        return False
    return _is_usable(tensor.get_device())


def cuda_architectures() -> list[str]:
    """Those that the kernels were built for, in CMake's notation; none in a build without CUDA."""
    return _C.cuda_architectures.split()


def cuda_fault(device: int) -> str:
    """Why the kernels cannot run on this GPU, or nothing if they can."""
    with torch.cuda.device(device):
        return _C.cuda_fault(device)


def launch(kernel: Callable[..., None], like: Tensor, *options: Any, **tensors: Any) -> None:
    """Put a binding's kernels on torch's current stream of `like`'s device."""
    device, scratch = like.get_device(), []

    def allocate(size: int) -> int:
        # Torch reuses a freed block only for later work on the same stream.
        scratch.append(like.new_empty(size, dtype=torch.uint8))
        return scratch[-1].data_ptr()

    with torch.cuda.device(device):
        kernel((device, torch._C._cuda_getCurrentRawStream(device), allocate), *options, **tensors)


@cache
def _probe(device: int) -> bool:
    if fault := cuda_fault(device):
        message = f"physio_ext runs tensors on cuda:{device} through plain PyTorch: {fault}"
        warnings.warn(message, stacklevel=1)
    return not fault


def _is_usable(device: int) -> bool:
    return _probe(device)


# As torch.compiler.assume_constant_result, which would import all of the compiler.
_is_usable._dynamo_marked_constant = True  # type: ignore[attr-defined]
