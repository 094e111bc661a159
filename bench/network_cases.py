"""A module on the native backend, against itself in eager and in compiled PyTorch."""

import copy
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor, nn

import harness
import physio_ext as px


def case(
    module: nn.Module, inputs: tuple[Any, ...], training: bool, learning_rate: float = 0.002
) -> harness.Case:
    """A training step with Adam, or an evaluation. The first call's outputs are compared."""

    def contender(backend: Literal["native", "reference"], compiled: bool) -> Callable[[], Any]:
        own = copy.deepcopy(module).train(training)
        optimizer = torch.optim.Adam(own.parameters(), learning_rate)
        forward = harness.compiled(own) if compiled else own
        first: list[Tensor] = []

        def run() -> list[Tensor]:
            with px.backend(backend), torch.set_grad_enabled(training):
                output = forward(*inputs)
            if training:
                optimizer.zero_grad()
                nn.functional.softplus(output).mean().backward()
                optimizer.step()
            first[:] = first or [output.detach()]
            return first

        return run

    contenders = {
        harness.OURS: contender("native", False),
        "PyTorch": contender("reference", False),
    }
    contenders["PyTorch, compiled"] = contender("reference", True)
    return harness.Case(contenders)
