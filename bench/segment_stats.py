"""ops.segment_stats against eager and compiled PyTorch, and against a plain sum."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

import harness
import physio_ext as px

SHAPES = [
    (128, 15, 7500),
    (1, 15, 7500),
    (128, 15, 60),
    (128, 450, 2),
    (128, 900, 1),
]


def without_gaps(x: Tensor, segment_length: int) -> tuple[Tensor, ...]:
    """Quicker than `px.reference`, since it does not skip NaN."""
    segments = x.unflatten(-1, (-1, segment_length))
    highest, mean, lowest = segments.amax(-1), segments.mean(-1), segments.amin(-1)
    sd = torch.linalg.vector_norm(segments - mean[..., None], dim=-1) / segment_length**0.5
    span = highest.amax(-1) - lowest.amin(-1)
    differences = torch.stack([highest, mean, lowest], -2).diff().abs() / span[..., None, None]
    return sd, highest, mean, lowest, differences, (mean.amax(-1) - mean.amin(-1)) / span


def case(shape: tuple[int, int, int], backward: bool) -> harness.Case:
    torch.manual_seed(0)
    x = torch.randn(shape).flatten(1).requires_grad_(backward)
    weights = [torch.randn_like(output) for output in without_gaps(x, shape[2])]

    def run(function: Callable[..., Any]) -> Any:
        outputs = function(x, shape[2])
        return torch.autograd.grad(outputs, x, weights) if backward else outputs

    functions = {
        harness.OURS: px.ops.segment_stats,
        "PyTorch": without_gaps,
        "PyTorch, compiled": harness.compiled(without_gaps),
        "px.reference, compiled": harness.compiled(px.reference.segment_stats),
    }
    contenders = {name: partial(run, function) for name, function in functions.items()}
    return harness.Case(contenders, floor=None if backward else x.sum)


if __name__ == "__main__":
    harness.main(
        "segment_stats",
        {
            "{} × {} × {:,}".format(*shape) + ", and backward" * backward: partial(
                case, shape, backward
            )
            for backward in (False, True)
            for shape in SHAPES
        },
    )
