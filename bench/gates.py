"""SqueezeExcitation and CBAM, forward and backward, at their shapes in the networks."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn

import harness
import physio_ext as px

# Channels and length: two from ResNet, one from Inception, and the last from VGG.
SHAPES = [(64, 500), (256, 125), (480, 250), (512, 34)]
BLOCKS = {"SE": px.nn.SqueezeExcitation, "CBAM": px.nn.CBAM}


def case(
    kind: Callable[[int], nn.Module], shape: tuple[int, int, int], device: str = "cpu"
) -> harness.Case:
    torch.manual_seed(0)
    block, grad = kind(shape[1]).to(device), torch.randn(shape, device=device)
    x = torch.randn_like(grad).relu().requires_grad_()
    leaves = [x, *block.parameters()]

    def differentiate(
        backend: Literal["native", "reference"], forward: Callable[[Tensor], Tensor]
    ) -> Callable[[], tuple[Tensor, ...]]:
        def run() -> tuple[Tensor, ...]:
            with px.backend(backend):
                output = forward(x)
            return torch.autograd.grad(output, leaves, grad)

        return run

    source, (output, grad_x) = x.detach(), grad.new_empty(2, *shape)

    def move_the_data() -> None:
        torch.neg(source, out=output)
        torch.mul(source, grad, out=grad_x)

    contenders = {
        harness.OURS: differentiate("native", block),
        "PyTorch": differentiate("reference", block),
        "PyTorch, compiled": differentiate("reference", harness.compiled(block)),
    }
    return harness.Case(contenders, floor=move_the_data)


if __name__ == "__main__":
    harness.main(
        "gates",
        {
            f"{name}, {harness.label((batch, *shape))}": partial(case, kind, (batch, *shape))
            for name, kind in BLOCKS.items()
            for batch in (128, 1)
            for shape in SHAPES
        },
    )
