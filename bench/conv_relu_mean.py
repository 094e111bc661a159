"""ops.conv_relu_mean against eager and compiled PyTorch."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import harness
import physio_ext as px

# Batch, channels, length, filters, width. The study trains 30 initialisations of 12 filters.
SHAPES = [
    (32, 20, 480, 360, 20),
    (32, 1, 480, 360, 20),
    (32, 20, 48, 360, 20),
    (1, 20, 480, 12, 20),
]


def case(shape: tuple[int, ...], backward: bool) -> harness.Case:
    batch, channels, length, filters, width = shape
    torch.manual_seed(0)
    x, layer = torch.randn(batch, channels, length), torch.nn.Conv1d(channels, filters, width)
    parameters = list(layer.requires_grad_(backward).parameters())

    def run(function: Callable[..., Tensor]) -> tuple[Tensor, ...]:
        means = function(x, *parameters)
        return torch.autograd.grad(means.sum(), parameters) if backward else (means,)

    functions: dict[str, Callable[..., Tensor]] = {
        harness.OURS: px.ops.conv_relu_mean,
        "PyTorch": px.reference.conv_relu_mean,
        "PyTorch, compiled": harness.compiled(px.reference.conv_relu_mean),
    }
    contenders = {name: partial(run, function) for name, function in functions.items()}
    # Rounding can put an activation on either side of the ReLU's kink.
    return harness.Case(contenders, tolerance=0.02 if backward else 1e-5)


if __name__ == "__main__":
    harness.main(
        "conv_relu_mean",
        {
            "{} × {} × {}, {} filters of {}".format(*shape) + ", and backward" * backward: partial(
                case, shape, backward
            )
            for backward in (False, True)
            for shape in SHAPES
        },
    )
