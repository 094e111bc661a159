"""Fused kernels standing in for ordinary child modules, where they may.

Parameters are read from the modules' dicts: attribute lookup is slow enough to show at batch 1.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as torch_module

from physio_ext import ops


def convolve(
    x: Tensor,
    conv: nn.Module,
    norm: nn.Module | None = None,
    *,
    residual: Tensor | None = None,
    relu: bool = False,
) -> Tensor:
    """`relu(norm(conv(x)) + residual)` for an `nn.Conv1d` and an `nn.BatchNorm1d`."""
    arguments = None if runs_plainly(x) else plain_convolution(conv)
    if arguments is None or arguments[0].itemsize < 4:  # half precision stays with torch
        x = conv(x)
    elif norm is None:
        return ops.conv1d(x, *arguments, residual=residual, relu=relu)
    elif is_plain_norm(norm):
        x = ops.conv1d_norm(x, *arguments, norm_arguments(norm), residual, relu)
        count_batch(norm)
        return x
    else:
        x = ops.conv1d(x, *arguments)
    return ops.activate(x if norm is None else norm(x), residual, relu)


def pool(x: Tensor, layer: Any) -> Tensor:
    """`layer(x)` for an `nn.MaxPool1d`."""
    if not runs_plainly(x) and is_plain(layer, nn.MaxPool1d):
        window = layer.kernel_size, layer.stride, layer.padding
        if layer.dilation == 1 and not layer.return_indices and set(map(type, window)) == {int}:
            return ops.max_pool1d(x, *window, layer.ceil_mode)
    return layer(x)


def concatenate(tensors: Sequence[Tensor]) -> Tensor:
    """Join [B,C,L] tensors on their channels, keeping them channels-last if the first one is."""
    if tensors[0].stride(1) == 1:
        return torch.cat([x.mT for x in tensors], 2).mT
    return torch.cat(list(tensors), 1)


def runs_plainly(x: Tensor, operator: str = "") -> bool:
    """Whether this input goes to the child modules, whatever they are.

    `operator` is as for `ops.uses_reference`.
    """
    return ops.uses_reference(x, operator) or not (x.is_cuda or ops.is_supported_dtype(x))


def plain_parameters(module: Any, kind: type[nn.Module]) -> tuple[Tensor, Tensor] | None:
    """The weight and bias of a plain module that has both."""
    if not is_plain(module, kind):
        return None
    weight, bias = module._parameters.get("weight"), module._parameters.get("bias")
    return None if weight is None or bias is None else (weight, bias)


def plain_convolution(conv: Any) -> tuple[Tensor, Tensor | None, int, int] | None:
    """The weight, bias, stride and padding of a plain `nn.Conv1d` that has no other options."""
    if (
        is_plain(conv, nn.Conv1d)
        and (conv.dilation, conv.groups, conv.padding_mode) == ((1,), 1, "zeros")
        and not isinstance(conv.padding, str)
        and "weight" in (own := conv._parameters)
        and "bias" in own
    ):
        return own["weight"], own["bias"], conv.stride[0], conv.padding[0]
    return None


def is_plain_norm(norm: Any) -> bool:
    """Whether it is a plain `nn.BatchNorm1d` with parameters and running statistics."""
    return (
        plain_parameters(norm, nn.BatchNorm1d) is not None
        and norm.track_running_stats
        and norm._buffers["running_mean"] is not None
    )


def norm_arguments(norm: Any) -> tuple[Tensor, Tensor, Tensor, Tensor, bool, float, float]:
    """A plain norm, as the arguments of `batch_norm`. Follow the call with `count_batch`."""
    # Without a momentum, batch norm keeps the plain mean over all batches.
    momentum = 1 / (int(norm.num_batches_tracked) + 1) if norm.momentum is None else norm.momentum
    affine, running = norm._parameters, norm._buffers
    vectors = running["running_mean"], running["running_var"], affine["weight"], affine["bias"]
    return *vectors, norm.training, momentum, norm.eps


def count_batch(norm: Any) -> None:
    if norm.training:
        norm._buffers["num_batches_tracked"].add_(1)


def is_plain(module: nn.Module, kind: type[nn.Module]) -> bool:
    """Whether a module is exactly of this class, and no hook or patch expects it to be called."""
    return type(module) is kind and not (
        "forward" in vars(module)
        or module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or torch_module._global_forward_hooks
        or torch_module._global_forward_pre_hooks
        or torch_module._global_backward_hooks
        or torch_module._global_backward_pre_hooks
    )
