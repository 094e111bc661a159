"""Scaled dot-product attention, in memory linear in the length."""

from numbers import Real
from types import NoneType
from typing import Any

import torch
from torch import Tensor

from physio_ext import reference
from physio_ext.ops.backends import autocast_input, is_supported_dtype, uses_reference
from physio_ext.ops.checks import check_leading, check_like, check_rank, check_tensors
from physio_ext.ops.native import define, launch


def attention(q: Tensor, k: Tensor, v: Tensor, scale: float | None = None) -> Tensor:
    """`softmax(scale × q @ k.mT) @ v`, without storing the weights; differentiable.

    Half precision goes to torch, except under autocast, where the kernel runs in float32.

    Args:
        q: [B,H,L,d].
        k: [B,H,S,d].
        v: [B,H,S,d].
        scale: 1 / sqrt(d) by default.

    Returns:
        [B,H,L,d]. A position's heads are adjacent in memory, so merging them copies nothing.
    """
    check_tensors(q=q, k=k, v=v)
    if not isinstance(scale, (Real, NoneType, torch.SymFloat)):
        raise TypeError(f"scale must be a number, not {type(scale).__name__}; scale q to learn one")
    if uses_reference(q, "attention") or (q.is_floating_point() and not is_supported_dtype(q)):
        return reference.attention(q, k, v, scale)
    if q.ndim == k.ndim == 4 and q.shape[3] >= 4 * max(k.shape[2], 32):
        # Torch measured faster for a few wide keys, where the weights are far smaller than q.
        _check(*map(autocast_input, (q, k, v)))
        if q.shape[0] * q.shape[1] < 8:
            return reference.attention(q, k, v, scale)
        return ((q @ k.mT) * _scale(q, scale)).softmax(3) @ v
    return _forward(q, k, v, scale)[0]


def _check(q: Tensor, k: Tensor, v: Tensor) -> torch.Size:
    batch, heads, _, width = check_leading("q", q, "BHLd")
    shape = batch, heads, check_rank("k", k, "BHSd")[2], width
    check_like("k", k, shape, q)
    check_like("v", v, shape, q)
    if shape[2] == 0 or width == 0:
        raise ValueError(f"k needs a position and a width, but its shape is {list(shape)}")
    return q.shape


def _empty_heads(like: Tensor) -> Tensor:
    _, heads, length, width = like.shape
    strides = length * heads * width, width, heads * width, 1
    return like.new_empty_strided(like.shape, strides)


def _scale(q: Tensor, scale: float | None) -> float:
    return q.shape[3] ** -0.5 if scale is None else scale


def _allocate(q: Tensor, k: Tensor, v: Tensor, scale: float | None) -> tuple[Tensor, Tensor]:
    """The output, and each query's largest logit and softmax denominator."""
    batch, heads, length, _ = _check(q, k, v)
    return _empty_heads(q), q.new_empty(batch, heads, length, 2)


def _compute(
    outputs: tuple[Tensor, Tensor], q: Tensor, k: Tensor, v: Tensor, scale: float | None
) -> None:
    launch("attention", _scale(q, scale), q=q, k=k, v=v, output=outputs[0], softmax=outputs[1])


def _allocate_gradients(
    grad: Tensor, output: Tensor, softmax: Tensor, q: Tensor, k: Tensor, v: Tensor, *_: Any
) -> tuple[Tensor, Tensor, Tensor]:
    shape = _check(q, k, v)
    check_like("grad", grad, shape, q)
    check_like("output", output, shape, q)
    check_like("softmax", softmax, (*shape[:3], 2), q)
    return _empty_heads(q), _empty_heads(k), _empty_heads(v)


def _compute_gradients(
    outputs: tuple[Tensor, Tensor, Tensor],
    grad: Tensor,
    output: Tensor,
    softmax: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale: float | None,
) -> None:
    launch(
        "attention",
        _scale(q, scale),
        q=q,
        k=k,
        v=v,
        output=output,
        softmax=softmax,
        grad=grad,
        grad_q=outputs[0],
        grad_k=outputs[1],
        grad_v=outputs[2],
    )


_ARGUMENTS = "Tensor q, Tensor k, Tensor v, float? scale"
_backward = define(
    f"attention_backward(Tensor grad, Tensor output, Tensor softmax, {_ARGUMENTS})"
    " -> (Tensor, Tensor, Tensor)",
    _allocate_gradients,
    _compute_gradients,
)
_forward = define(
    f"attention({_ARGUMENTS}) -> (Tensor, Tensor)",
    _allocate,
    _compute,
    backward=lambda needed, saved, grad, _: _backward(grad, *saved),
    keep=lambda outputs, *arguments: (*outputs, *arguments),
    internal=(1,),
)
