"""What awkward input costs ops.svar_posterior, beside ordinary input of the same shape."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

import harness
import physio_ext as px
from svar_cases import Shape, simulate

SHAPE = Shape(128, 1440, 20, 1)
_DISTANCE = (torch.arange(SHAPE.modes)[:, None] - torch.arange(SHAPE.modes)).abs()


def spiked(y: Tensor, transition: Tensor) -> None:
    y[:, 100::200] = 200  # 50 standard deviations of the noisiest mode


def spiked_and_sparse(y: Tensor, transition: Tensor) -> None:
    spiked(y, transition)
    transition.masked_fill_(_DISTANCE > 1, 0)


def spiked_and_ordered(y: Tensor, transition: Tensor) -> None:
    spiked(y, transition)
    transition.triu_()


CHANGES: dict[str, Callable[[Tensor, Tensor], object]] = {
    "Ordinary": lambda y, transition: None,
    "A 50-sigma spike every 200 steps": spiked,
    "Denormal samples": lambda y, transition: y.mul_(1e-41),
    "Most transitions denormal": lambda y, transition: transition.masked_fill_(
        _DISTANCE > 1, 1e-41
    ),
    "Most transitions zero": lambda y, transition: transition.masked_fill_(_DISTANCE > 1, 0),
    "Most transitions zero, and the spikes": spiked_and_sparse,
    "Modes in a fixed order, which the data contradicts": lambda y, transition: transition.triu_(),
    "Modes in a fixed order, and the spikes": spiked_and_ordered,
}


def milliseconds(change: Callable[[Tensor, Tensor], object]) -> float:
    y, coefficients, covariances, transition, initial = simulate(SHAPE)
    change(y, transition)
    arguments = y, coefficients, covariances, transition / transition.sum(1, True), initial
    return 1e3 * float(np.median(harness.timings(lambda: px.ops.svar_posterior(*arguments))))


if __name__ == "__main__":
    harness.record(
        "svar_extremes",
        [{"Input": name, "ms": f"{milliseconds(change):.1f}"} for name, change in CHANGES.items()],
    )
