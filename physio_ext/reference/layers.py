"""The layers of a convolutional network, each with what usually follows it."""

from torch import Tensor
from torch.nn import functional


def activate(x: Tensor, residual: Tensor | None = None, relu: bool = False) -> Tensor:
    """relu(x + residual), where both steps are optional."""
    if residual is not None:
        x = x + residual
    return x.relu() if relu else x


def conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int = 1,
    padding: int = 0,
    *,
    residual: Tensor | None = None,
    relu: bool = False,
) -> Tensor:
    return activate(functional.conv1d(x, weight, bias, stride, padding), residual, relu)


def batch_norm(
    x: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor,
    bias: Tensor,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    residual: Tensor | None = None,
    relu: bool = False,
) -> Tensor:
    x = functional.batch_norm(x, running_mean, running_var, weight, bias, training, momentum, eps)
    return activate(x, residual, relu)


def max_pool1d(
    x: Tensor, kernel_size: int, stride: int, padding: int = 0, ceil_mode: bool = False
) -> Tensor:
    return functional.max_pool1d(x, kernel_size, stride, padding, ceil_mode=ceil_mode)
