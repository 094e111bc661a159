"""Batch norm, fused with a residual and a ReLU."""

from typing import Any

import torch
from torch import Tensor

from physio_ext import reference
from physio_ext.ops.backends import uses_reference
from physio_ext.ops.checks import check_leading, check_like, check_tensors
from physio_ext.ops.layout import empty_channels_last, for_kernel
from physio_ext.ops.native import define, launch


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
    """`relu(batch_norm(x, ...) + residual)` for x [B,C,L], channels-last; differentiable.

    As torch's, it updates the running statistics in training.
    """
    check_tensors(x=x, running_mean=running_mean, running_var=running_var, weight=weight, bias=bias)
    if uses_reference(x) or (training and x.numel() == 0):
        vectors = running_mean, running_var, weight, bias
        return reference.batch_norm(
            x, *vectors, training, momentum, eps, residual=residual, relu=relu
        )
    # Detached, because no gradient reaches them.
    running = running_mean.detach(), running_var.detach()
    output, statistics = _forward(x, weight, bias, residual, *running, training, eps, relu)
    if training:
        with torch.no_grad():
            count = x.shape[0] * x.shape[2]
            running_mean.lerp_(statistics[0], momentum)
            running_var.lerp_(statistics[1] * (count / (count - 1)), momentum)
    return output


def check_norm(x: Tensor, channels: int, *vectors: Tensor) -> None:
    names = "running_mean", "running_var", "the norm's weight", "the norm's bias"
    for name, vector in zip(names, vectors, strict=True):
        check_like(name, vector, (channels,), x)


def _allocate(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    residual: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    training: bool,
    eps: float,
    relu: bool,
) -> tuple[Tensor, Tensor]:
    """The output, and the mean and variance [2,C] that it was normalised by."""
    batch, channels, length = check_leading("x", x, "BCL")
    check_norm(x, channels, mean, variance, weight, bias)
    check_like("residual", residual, x.shape, x)
    if not eps >= 0:
        raise ValueError(f"eps must not be negative, but is {eps}")
    if training and batch * length < 2:
        raise ValueError(f"training needs two values a channel or more, but x is {list(x.shape)}")
    return empty_channels_last(x, *x.shape), x.new_empty(2, channels)


def _compute(
    outputs: tuple[Tensor, Tensor],
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    residual: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    training: bool,
    eps: float,
    relu: bool,
) -> None:
    output, statistics = outputs
    if not training:
        torch.stack([mean, variance], out=statistics)
    launch(
        "batch_norm",
        training,
        eps,
        relu,
        x=for_kernel(x),
        statistics=statistics,
        weight=weight,
        bias=bias,
        residual=for_kernel(residual),
        output=output,
    )


def _keep(
    outputs: tuple[Tensor, Tensor], x: Tensor, weight: Tensor, *others: Any
) -> tuple[Any, ...]:
    training, eps, relu = others[4:]
    return x, weight, outputs[1], outputs[0] if relu else None, training, eps


def _allocate_gradients(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    statistics: Tensor,
    activated: Tensor | None,
    training: bool,
    eps: float,
    for_residual: bool,
) -> tuple[Tensor, ...]:
    """The gradients of x, the weight, the bias and, if it was asked for, the residual."""
    batch, channels, length = check_leading("x", x, "BCL")
    check_like("grad", grad, x.shape, x)
    check_like("activated", activated, x.shape, x)
    check_like("weight", weight, (channels,), x)
    check_like("statistics", statistics, (2, channels), x)
    return (
        empty_channels_last(x, batch, channels, length),
        x.new_empty(channels),
        x.new_empty(channels),
        empty_channels_last(x, batch if for_residual else 0, channels, length),
    )


def _compute_gradients(
    outputs: tuple[Tensor, ...],
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    statistics: Tensor,
    activated: Tensor | None,
    training: bool,
    eps: float,
    for_residual: bool,
) -> None:
    launch(
        "batch_norm",
        training,
        eps,
        False,
        x=for_kernel(x),
        statistics=statistics,
        weight=weight,
        grad=for_kernel(grad),
        activated=for_kernel(activated),
        grad_x=outputs[0],
        grad_weight=outputs[1],
        grad_bias=outputs[2],
        grad_residual=outputs[3],
    )


def _differentiate(needed: tuple[bool, ...], saved: tuple[Any, ...], grad: Tensor, _: None) -> Any:
    # Without a ReLU, the residual's gradient is the output's.
    for_residual = needed[3] and saved[3] is not None
    *gradients, grad_residual = _backward(grad, *saved, for_residual)
    return *gradients, grad_residual if for_residual else grad


_forward = define(
    "batch_norm(Tensor x, Tensor weight, Tensor bias, Tensor? residual, Tensor mean,"
    " Tensor variance, bool training, float eps, bool relu) -> (Tensor, Tensor)",
    _allocate,
    _compute,
    backward=_differentiate,
    keep=_keep,
    internal=(1,),
)
_backward = define(
    "batch_norm_backward(Tensor grad, Tensor x, Tensor weight, Tensor statistics,"
    " Tensor? activated, bool training, float eps, bool for_residual)"
    " -> (Tensor, Tensor, Tensor, Tensor)",
    _allocate_gradients,
    _compute_gradients,
)
