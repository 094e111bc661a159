"""ops.conv1d, forward and backward, at shapes from the networks."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import harness
import physio_ext as px

# Channels, length, filters, taps and stride.
SHAPES = [
    (2, 2000, 64, 7, 2),
    (64, 500, 64, 3, 1),
    (64, 500, 128, 3, 2),
    (256, 125, 256, 3, 1),
    (512, 34, 512, 3, 1),
    (480, 125, 192, 1, 1),
]


def case(channels: int, length: int, filters: int, taps: int, stride: int) -> harness.Case:
    torch.manual_seed(0)
    x, bias = torch.randn(128, channels, length), torch.randn(filters)
    weight = torch.randn(filters, channels, taps) / (channels * taps) ** 0.5
    grad = torch.randn_like(torch.conv1d(x, weight, bias, stride, taps // 2))

    def contender(function: Callable[..., Tensor], x: Tensor, grad: Tensor) -> Callable[[], object]:
        leaves = [tensor.clone().requires_grad_() for tensor in (x, weight, bias)]
        return lambda: torch.autograd.grad(function(*leaves, stride, taps // 2), leaves, grad)

    # Each gets the layout that it has in its own network.
    contenders = {
        harness.OURS: contender(px.ops.conv1d, *map(px.ops.channels_last, (x, grad))),
        "PyTorch": contender(px.reference.conv1d, x, grad),
        "PyTorch, compiled": contender(harness.compiled(px.reference.conv1d), x, grad),
    }
    products = 1.5 if (taps, stride) == (3, 1) else taps
    return harness.Case(contenders, flops=3 * 2 * grad.numel() * channels * products)


def label(channels: int, length: int, filters: int, taps: int, stride: int) -> str:
    return f"{harness.label((128, channels, length))}, {filters} filters of {taps}, stride {stride}"


if __name__ == "__main__":
    harness.main("conv1d", {label(*shape): partial(case, *shape) for shape in SHAPES})
