"""The SVAR-CNN's hidden layer, fused."""

from typing import Any

import torch
from torch import Tensor

from physio_ext import reference
from physio_ext.ops.backends import uses_reference
from physio_ext.ops.checks import check_leading, check_like, check_rank, check_tensors
from physio_ext.ops.native import define, launch

_WORD = 32  # bits; see `active` in csrc/conv_relu_mean/problem.h


def conv_relu_mean(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`relu(conv1d(x, weight, bias)).mean(2)`, without storing the activations; differentiable.

    Args:
        x: [B,C,L].
        weight: [O,C,W], with W at most L.
        bias: [O].

    Returns:
        [B,O].
    """
    check_tensors(x=x, weight=weight, bias=bias)
    if uses_reference(x):
        return reference.conv_relu_mean(x, weight, bias)
    # An export may have a dynamic length, which the comparison would constrain.
    if not torch.compiler.is_exporting() and x.shape[2:] == weight.shape[2:]:
        # One position makes it a dense layer, and a plain matrix product stays with torch.
        _check(x, weight, bias)
        return torch.nn.functional.linear(x.flatten(1), weight.flatten(1), bias).relu()
    return _forward(x, weight, bias)[0]


def _check(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> tuple[int, int]:
    """Check the arguments, and return the shape of `active`."""
    batch, channels, length = check_leading("x", x, "BCL")
    filters, _, width = check_rank("weight", weight, "OCW")
    check_like("weight", weight, (filters, channels, width), x)
    check_like("bias", bias, (filters,), x)
    if weight.numel() == 0:
        raise ValueError(f"weight is empty: its shape is {list(weight.shape)}")
    if width > length:
        raise ValueError(f"x has length {length}, less than weight's width {width}")
    # Flat, because an export would have to know whether an axis of words has size 1.
    return batch, (length - width + _WORD) // _WORD * _padded(filters)


def _padded(filters: int) -> int:
    return (filters + _WORD - 1) // _WORD * _WORD


def _words(active: Tensor, weight: Tensor) -> Tensor:
    """`active` in the kernel's shape."""
    return active.unflatten(1, (-1, _padded(weight.shape[0])))


def _slices(weight: Tensor) -> int:
    """Into how many jobs to cut the batch. Many filters make enough jobs by themselves."""
    return (255 + weight.shape[0]) // weight.shape[0]


def _allocate(x: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    active = x.new_zeros(_check(x, weight, bias), dtype=torch.int32)
    return x.new_empty(x.shape[0], weight.shape[0]), active


def _compute(outputs: tuple[Tensor, Tensor], x: Tensor, weight: Tensor, bias: Tensor) -> None:
    means, active = outputs[0], _words(outputs[1], weight)
    if slices := min(_slices(weight), len(x)):
        launch("conv_relu_mean", slices, x=x, weight=weight, bias=bias, means=means, active=active)


def _allocate_gradients(
    x: Tensor, weight: Tensor, active: Tensor, grad_means: Tensor
) -> tuple[Tensor, Tensor]:
    check_like("active", active, _check(x, weight), x, torch.int32)
    check_like("grad_means", grad_means, (x.shape[0], weight.shape[0]), x)
    slices = torch.sym_max(torch.sym_min(_slices(weight), x.shape[0]), 1)
    return x.new_empty(slices, *weight.shape), x.new_empty(slices, weight.shape[0])


def _compute_gradients(
    outputs: tuple[Tensor, Tensor], x: Tensor, weight: Tensor, active: Tensor, grad_means: Tensor
) -> None:
    grad_weight, grad_bias = outputs
    launch(
        "conv_relu_mean",
        len(grad_bias),
        x=x,
        weight=weight,
        active=_words(active.contiguous(), weight),
        grad_means=grad_means,
        grad_weight=grad_weight,
        grad_bias=grad_bias,
    )


def _differentiate(
    needed: tuple[bool, ...], saved: tuple[Any, ...], grad_means: Tensor, _: None
) -> tuple[Tensor | None, ...]:
    x, weight, _bias, active = saved
    grad_x = grad_weight = grad_bias = None
    if needed[0]:
        positions = x.shape[2] - weight.shape[2] + 1
        bits = torch.arange(_WORD, dtype=torch.int32, device=x.device)
        words = _words(active, weight).mT[:, : len(weight), :, None]
        passed = (words >> bits).bitwise_and_(1).flatten(2)
        gradient = passed[..., :positions] * (grad_means / positions)[..., None]
        grad_x = torch.conv_transpose1d(gradient.to(x.dtype), weight)
    if needed[1] or needed[2]:
        grad_weight, grad_bias = (g.sum(0) for g in _backward(x, weight, active, grad_means))
    return grad_x, grad_weight, grad_bias


_forward = define(
    "conv_relu_mean(Tensor x, Tensor weight, Tensor bias) -> (Tensor, Tensor)",
    _allocate,
    _compute,
    backward=_differentiate,
    keep=lambda outputs, *arguments: (*arguments, outputs[1]),
)
_backward = define(
    "conv_relu_mean_backward(Tensor x, Tensor weight, Tensor active, Tensor grad_means)"
    " -> (Tensor, Tensor)",
    _allocate_gradients,
    _compute_gradients,
)
