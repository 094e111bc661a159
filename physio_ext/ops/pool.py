"""Max pooling that keeps no indices."""

from typing import Any

from torch import Tensor

from physio_ext import reference
from physio_ext.ops.backends import uses_reference
from physio_ext.ops.checks import check_leading, check_like, check_tensors
from physio_ext.ops.layout import empty_channels_last, for_kernel
from physio_ext.ops.native import define, launch


def max_pool1d(
    x: Tensor, kernel_size: int, stride: int, padding: int = 0, ceil_mode: bool = False
) -> Tensor:
    """Torch's `max_pool1d` for x [B,C,L], channels-last; differentiable."""
    check_tensors(x=x)
    if uses_reference(x):
        return reference.max_pool1d(x, kernel_size, stride, padding, ceil_mode)
    return _forward(x, kernel_size, stride, padding, ceil_mode)


def _output_shape(
    x: Tensor, width: int, stride: int, padding: int, ceil_mode: bool
) -> tuple[int, int, int]:
    batch, channels, length = check_leading("x", x, "BCL")
    if not (1 <= width < 2**24 and 1 <= stride < 2**31 and 0 <= 2 * padding <= width):
        raise ValueError(
            "kernel_size and stride must be positive, and padding at most half of kernel_size: "
            f"{width}, {stride}, {padding}"
        )
    # Rounding up never adds a window that starts in the padding.
    slack = min(stride, width - padding) - 1 if ceil_mode else 0
    span = length + 2 * padding - width + slack
    if length == 0 or span < 0:
        raise ValueError(f"x has length {length}, too short for a window of {width}")
    return batch, channels, span // stride + 1


def _allocate(x: Tensor, *window: Any) -> Tensor:
    return empty_channels_last(x, *_output_shape(x, *window))


def _compute(output: Tensor, x: Tensor, *window: Any) -> None:
    launch("max_pool", *window[:3], x=for_kernel(x), output=output)


def _allocate_gradient(grad: Tensor, x: Tensor, *window: Any) -> Tensor:
    check_like("grad", grad, _output_shape(x, *window), x)
    return empty_channels_last(x, *x.shape)


def _compute_gradient(grad_x: Tensor, grad: Tensor, x: Tensor, *window: Any) -> None:
    launch("max_pool", *window[:3], x=for_kernel(x), grad=for_kernel(grad), grad_x=grad_x)


_ARGUMENTS = "Tensor x, int width, int stride, int padding, bool ceil_mode"
_backward = define(
    f"max_pool1d_backward(Tensor grad, {_ARGUMENTS}) -> Tensor",
    _allocate_gradient,
    _compute_gradient,
)
_forward = define(
    f"max_pool1d({_ARGUMENTS}) -> Tensor",
    _allocate,
    _compute,
    backward=lambda needed, saved, grad: (_backward(grad, *saved),),
)
