"""ops.attention, forward and backward, at the shapes of the transformer's and non-local heads."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import harness
import physio_ext as px

# Heads, length and width: the transformer's grid, then ResNet's, VGG's and Inception's blocks.
SHAPES = [
    (4, 2000, 4),
    (4, 2000, 8),
    (2, 2000, 16),
    (1, 500, 32),
    (1, 250, 64),
    (1, 125, 128),
    (1, 125, 256),
    (1, 34, 256),
]


def with_stored_weights(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return (q * q.shape[3] ** -0.5 @ k.mT).softmax(3) @ v


def case(shape: tuple[int, int, int, int], device: str = "cpu") -> harness.Case:
    torch.manual_seed(0)
    *inputs, grad = (torch.randn(shape, device=device, requires_grad=i < 3) for i in range(4))

    def differentiate(function: Callable[..., Tensor]) -> tuple[Tensor, ...]:
        return torch.autograd.grad(function(*inputs), inputs, grad)

    functions = {harness.OURS: px.ops.attention, "SDPA": px.reference.attention}
    if shape[2] <= 500:  # beyond that, the weights take gigabytes
        functions["PyTorch"] = with_stored_weights
        functions["PyTorch, compiled"] = harness.compiled(with_stored_weights)
    contenders = {name: partial(differentiate, function) for name, function in functions.items()}
    return harness.Case(contenders, flops=7 * 2 * grad.numel() * shape[2])


if __name__ == "__main__":
    shapes = [(batch, *shape) for batch in (128, 1) for shape in SHAPES]
    harness.main("attention", {harness.label(shape): partial(case, shape) for shape in shapes})
