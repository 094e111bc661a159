"""Squeeze-and-excitation and CBAM: one kernel, since CBAM's first half is SE with a maximum too."""

from typing import Any

import torch
from torch import Tensor

from physio_ext import reference
from physio_ext.ops import gpu
from physio_ext.ops.backends import uses_reference
from physio_ext.ops.checks import check_float, check_like, check_rank, check_tensors
from physio_ext.ops.layout import empty_channels_last
from physio_ext.ops.native import define, launch

_PARAMETERS = (
    "squeeze_weight",
    "squeeze_bias",
    "excite_weight",
    "excite_bias",
    "spatial_weight",
    "spatial_bias",
)
_GRADIENTS = tuple(f"grad_{name}" for name in _PARAMETERS)


def squeeze_excitation(
    x: Tensor,
    squeeze_weight: Tensor,
    squeeze_bias: Tensor,
    excite_weight: Tensor,
    excite_bias: Tensor,
) -> Tensor:
    """x [B,C,L] with each channel scaled by a gate computed from the channels' means.

    The weights are those of two dense layers, [R,C] and [C,R], with biases [R] and [C].
    """
    parameters = squeeze_weight, squeeze_bias, excite_weight, excite_bias
    check_tensors(x=x, **dict(zip(_PARAMETERS[:4], parameters, strict=True)))
    if uses_reference(x, "gates"):
        return reference.squeeze_excitation(x, *parameters)
    return _squeeze_excitation(x, *_widened(x, parameters))[0]


def cbam(
    x: Tensor,
    squeeze_weight: Tensor,
    squeeze_bias: Tensor,
    excite_weight: Tensor,
    excite_bias: Tensor,
    spatial_weight: Tensor,
    spatial_bias: Tensor,
) -> Tensor:
    """x [B,C,L] gated by channel and then by position, each from means and maxima.

    The dense layers are as in `squeeze_excitation`. `spatial_weight` [1,2,W], with W odd, and
    `spatial_bias` [1] are a convolution's. Values that tie for a maximum share its gradient.
    """
    dense = squeeze_weight, squeeze_bias, excite_weight, excite_bias
    parameters = *dense, spatial_weight, spatial_bias
    check_tensors(x=x, **dict(zip(_PARAMETERS, parameters, strict=True)))
    if uses_reference(x, "gates"):
        return reference.cbam(x, *parameters)
    return _cbam(x, *_widened(x, parameters))[0]


def _is_half_on_gpu(x: Tensor) -> bool:
    return x.dtype in (torch.float16, torch.bfloat16) and gpu.holds(x)


def _widened(x: Tensor, parameters: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """A GPU reads and writes half precision, but computes in float32."""
    return tuple(p.float() for p in parameters) if _is_half_on_gpu(x) else parameters


def _arithmetic(x: Tensor) -> torch.dtype:
    if _is_half_on_gpu(x):
        return torch.float32
    check_float("x", x)
    return x.dtype


def _state_shape(x: Tensor, parameters: tuple[Tensor, ...]) -> tuple[int, int]:
    """Check the arguments. The state is laid out in csrc/gates/problem.h."""
    batch, channels, length = check_rank("x", x, "BCL")
    if channels == 0 or length == 0:
        raise ValueError(f"x needs a channel and a position, but its shape is {list(x.shape)}")
    hidden = check_rank("squeeze_weight", parameters[0], "RC")[0]
    shapes: list[tuple[int, ...]] = [(hidden, channels), (hidden,), (channels, hidden), (channels,)]
    size = 2 * channels + hidden
    if len(parameters) > 4:
        width = check_rank("spatial_weight", parameters[4], "12W")[2]
        if width % 2 == 0:
            raise ValueError(f"spatial_weight's width must be odd, not {width}")
        shapes += (1, 2, width), (1,)
        size += channels + hidden + 3 * length
    dtype = _arithmetic(x)
    for name, parameter, shape in zip(_PARAMETERS, parameters, shapes, strict=False):
        check_like(name, parameter, shape, x, dtype)
    return batch, size


def _empty_contiguous(x: Tensor) -> Tensor:
    return torch.empty_like(x, memory_format=torch.contiguous_format)


def _empty_like(x: Tensor) -> Tensor:
    """The kernel takes either layout, and keeps it."""
    if x.stride(1) == 1 and x.stride(2) != 1:
        return empty_channels_last(x, *x.shape)
    return _empty_contiguous(x)


def _in_layout_of(output: Tensor, x: Tensor) -> Tensor:
    if x.stride(2 if output.stride(2) == 1 else 1) == 1:
        return x
    return _empty_like(output).copy_(x)


def _allocate(x: Tensor, *parameters: Tensor) -> tuple[Tensor, Tensor]:
    state = parameters[0].new_empty(*_state_shape(x, parameters))
    return _empty_like(x), state


def _compute(outputs: tuple[Tensor, Tensor], x: Tensor, *parameters: Tensor) -> None:
    output, state = outputs
    named = {name: p.contiguous() for name, p in zip(_PARAMETERS, parameters, strict=False)}
    launch(
        "gates",
        x.dtype == torch.bfloat16,
        x=_in_layout_of(output, x),
        state=state,
        output=output,
        **named,
    )


def _allocate_gradients(
    grad: Tensor, state: Tensor, x: Tensor, *parameters: Tensor
) -> tuple[Tensor, ...]:
    check_like("state", state, _state_shape(x, parameters), parameters[0])
    check_like("grad", grad, x.shape, x)
    return _empty_like(x), *map(_empty_contiguous, parameters)


def _compute_gradients(
    outputs: tuple[Tensor, ...], grad: Tensor, state: Tensor, x: Tensor, *parameters: Tensor
) -> None:
    grad_x, state = outputs[0], state.contiguous()
    named = {name: p.contiguous() for name, p in zip(_PARAMETERS, parameters, strict=False)}
    named.update(zip(_GRADIENTS, outputs[1:], strict=False))
    x, grad = _in_layout_of(grad_x, x), _in_layout_of(grad_x, grad)
    launch("gates", x.dtype == torch.bfloat16, x=x, state=state, grad=grad, grad_x=grad_x, **named)


def _define(name: str, count: int) -> Any:
    arguments = ", ".join(f"Tensor {argument}" for argument in ("x", *_PARAMETERS[:count]))
    gradients = ", ".join(["Tensor"] * (count + 1))
    backward = define(
        f"{name}_backward(Tensor grad, Tensor state, {arguments}) -> ({gradients})",
        _allocate_gradients,
        _compute_gradients,
        takes_half=True,
    )
    return define(
        f"{name}({arguments}) -> (Tensor, Tensor)",
        _allocate,
        _compute,
        backward=lambda needed, saved, grad, _: backward(grad, *saved),
        keep=lambda outputs, *arguments: (outputs[1], *arguments),
        internal=(1,),
        takes_half=True,
    )


_squeeze_excitation, _cbam = _define("squeeze_excitation", 4), _define("cbam", 6)
