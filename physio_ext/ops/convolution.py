"""Convolution, fused with a bias or an evaluating batch norm, a residual and a ReLU."""

from typing import Any

import torch
from torch import Tensor

from physio_ext import reference
from physio_ext.ops.backends import uses_reference
from physio_ext.ops.checks import check_leading, check_like, check_rank, check_tensors
from physio_ext.ops.layout import empty_channels_last, for_kernel
from physio_ext.ops.native import define, launch
from physio_ext.ops.norm import batch_norm, check_norm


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
    """`relu(conv1d(x, weight, bias, stride, padding) + residual)`; differentiable.

    Args:
        x: [B,C,L].
        weight: [O,C,W].
        bias: [O].
        residual: [B,O,N], as the output.

    Returns:
        [B,O,N], channels-last in memory.
    """
    check_tensors(x=x, weight=weight)
    if uses_reference(x):
        return reference.conv1d(x, weight, bias, stride, padding, residual=residual, relu=relu)
    return _forward(x, weight, bias, residual, stride, padding, relu)


def conv1d_norm(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: int,
    padding: int,
    norm: tuple[Tensor, Tensor, Tensor, Tensor, bool, float, float],
    residual: Tensor | None,
    relu: bool,
) -> Tensor:
    """`conv1d`, then `batch_norm` with the arguments `norm`: one kernel, if only scoring."""
    check_tensors(x=x, weight=weight)
    *vectors, training, _, eps = norm
    differentiable = torch.is_grad_enabled() and any(
        tensor is not None and tensor.requires_grad
        for tensor in (x, weight, bias, residual, *vectors)
    )
    # A trace is checked against a second run without gradients, which must take the same route.
    if training or differentiable or torch.jit.is_tracing() or uses_reference(x):
        x = conv1d(x, weight, bias, stride, padding)
        return batch_norm(x, *norm, residual=residual, relu=relu)
    return _scoring(x, weight, bias, residual, stride, padding, relu, *vectors, eps)


def _output_shape(x: Tensor, weight: Tensor, stride: int, padding: int) -> tuple[int, int, int]:
    batch, channels, length = check_leading("x", x, "BCL")
    filters, _, width = check_rank("weight", weight, "OCW")
    check_like("weight", weight, (filters, channels, width), x)
    if filters == 0 or channels == 0 or width == 0:
        raise ValueError(f"weight is empty: its shape is {list(weight.shape)}")
    if not (1 <= stride < 2**31 and 0 <= padding < 2**31):
        raise ValueError(f"stride must be positive and padding not negative: {stride}, {padding}")
    if length == 0 or length + 2 * padding < width:
        raise ValueError(f"x has length {length}, too short for {width} taps and padding {padding}")
    return batch, filters, (length + 2 * padding - width) // stride + 1


def _allocate(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    stride: int,
    padding: int,
    relu: bool,
    *norm: Any,
) -> Tensor:
    shape = _output_shape(x, weight, stride, padding)
    check_like("bias", bias, shape[1:2], x)
    check_like("residual", residual, shape, x)
    if norm:
        check_norm(x, shape[1], *norm[:4])
    return empty_channels_last(x, *shape)


def _compute(
    output: Tensor,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    stride: int,
    padding: int,
    relu: bool,
    mean: Tensor | None = None,
    variance: Tensor | None = None,
    norm_weight: Tensor | None = None,
    norm_bias: Tensor | None = None,
    eps: float = 0,
) -> None:
    launch(
        "conv1d",
        stride,
        padding,
        relu,
        eps,
        x=for_kernel(x),
        weight=weight,
        bias=bias,
        residual=for_kernel(residual),
        mean=mean,
        variance=variance,
        norm_weight=norm_weight,
        norm_bias=norm_bias,
        output=output,
    )


def _keep(output: Tensor, x: Tensor, weight: Tensor, *others: Any) -> tuple[Any, ...]:
    stride, padding, relu = others[2:]
    return x, weight, output if relu else None, stride, padding


def _allocate_gradients(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    activated: Tensor | None,
    stride: int,
    padding: int,
    for_x: bool,
    for_weight: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of x, the weight and the bias. Those not asked for are empty."""
    shape = _output_shape(x, weight, stride, padding)
    check_like("grad", grad, shape, x)
    check_like("activated", activated, shape, x)
    filters = shape[1] if for_weight else 0
    return (
        empty_channels_last(x, shape[0] if for_x else 0, *x.shape[1:]),
        x.new_empty(filters, *weight.shape[1:]),
        x.new_empty(filters),
    )


def _compute_gradients(
    outputs: tuple[Tensor, Tensor, Tensor],
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    activated: Tensor | None,
    stride: int,
    padding: int,
    for_x: bool,
    for_weight: bool,
) -> None:
    launch(
        "conv1d_backward",
        stride,
        padding,
        grad=for_kernel(grad),
        x=for_kernel(x) if for_weight else None,
        weight=weight,
        activated=for_kernel(activated),
        grad_x=outputs[0],
        grad_weight=outputs[1],
        grad_bias=outputs[2],
    )


def _differentiate(needed: tuple[bool, ...], saved: tuple[Any, ...], grad: Tensor) -> Any:
    grad_x, grad_weight, grad_bias = _backward(grad, *saved, needed[0], needed[1] or needed[2])
    if needed[3] and (activated := saved[2]) is not None:
        grad = torch.ops.aten.threshold_backward(grad, activated, 0)
    return grad_x, grad_weight, grad_bias, grad


_ARGUMENTS = (
    "Tensor x, Tensor weight, Tensor? bias, Tensor? residual, int stride, int padding, bool relu"
)
_forward = define(
    f"conv1d({_ARGUMENTS}) -> Tensor", _allocate, _compute, backward=_differentiate, keep=_keep
)
_scoring = define(
    f"conv1d_norm({_ARGUMENTS}, Tensor mean, Tensor variance, Tensor norm_weight, Tensor norm_bias,"
    " float eps) -> Tensor",
    _allocate,
    _compute,
)
_backward = define(
    "conv1d_backward(Tensor grad, Tensor x, Tensor weight, Tensor? activated, int stride,"
    " int padding, bool for_x, bool for_weight) -> (Tensor, Tensor, Tensor)",
    _allocate_gradients,
    _compute_gradients,
)
