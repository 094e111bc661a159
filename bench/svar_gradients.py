"""forward_backward alone, then both operators with the backward pass of a loss on the marginals."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import torch

import harness
import physio_ext as px
import svar_rivals as rivals
from svar_cases import PAPER, Shape, simulate

SHAPES = [Shape(1, 1440, 5, 1), Shape(32, 480, 20, 1), Shape(32, 1440, 5, 4), PAPER]


def case(shape: Shape, fused: bool, backward: bool) -> harness.Case:
    arguments = simulate(shape)
    functions: list[Callable[..., Any]]
    if fused:
        functions = [px.ops.svar_posterior, rivals.torch_posterior, rivals.dynamax_posterior]
    else:
        functions = [px.ops.forward_backward, rivals.torch_chain, rivals.dynamax_chain]
        arguments = [px.reference.svar_log_emission(*arguments[:3]), *arguments[3:]]
    ours, plain, dynamax = functions
    if not backward:
        contenders = {
            harness.OURS: lambda: ours(*arguments),
            "dynamax": rivals.jitted(dynamax, arguments),
            "PyTorch": lambda: plain(*arguments),
        }
        return harness.Case(contenders, shape.flops(emissions=fused))

    weights = torch.randn(*shape[:3], generator=torch.Generator().manual_seed(0))
    learned = tuple(range(fused, len(arguments)))  # all but y
    leaves = [arguments[index].requires_grad_() for index in learned]

    def in_torch(function: Callable[..., Any]) -> Any:
        marginals, log_likelihood, _ = function(*arguments)
        ones = torch.ones_like(log_likelihood)
        return torch.autograd.grad((marginals, log_likelihood), leaves, (weights, ones))

    def jax_loss(*arrays: Any) -> Any:
        marginals, log_likelihood, _ = dynamax(*arrays[:-1])
        return jnp.vdot(marginals, arrays[-1]) + log_likelihood.sum()

    contenders = {
        harness.OURS: partial(in_torch, ours),
        "dynamax": rivals.jitted(jax.grad(jax_loss, learned), [*arguments, weights]),
        "PyTorch": partial(in_torch, plain),
    }
    # In float32, PyTorch's sum of the covariances' gradient over 650,000 steps is 1-2% off.
    return harness.Case(contenders, tolerance=0.03)


if __name__ == "__main__":
    kinds = {
        "forward_backward": (False, False),
        "forward_backward and backward": (False, True),
        "svar_posterior and backward": (True, True),
    }
    harness.main(
        "svar_gradients",
        {f"{k}, {shape}": partial(case, shape, *kinds[k]) for k in kinds for shape in SHAPES},
    )
