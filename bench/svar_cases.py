"""The shapes and the simulated data that the switching VAR's benchmarks share."""

from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from physio_ext.models.switching_var.parameters import Parameters

LAGS = 3


class Shape(NamedTuple):
    batch: int
    steps: int
    modes: int
    channels: int

    def __str__(self) -> str:
        return f"{self.batch} × {self.steps:,}, K={self.modes}, D={self.channels}"

    def flops(self, *, emissions: bool = True, moments: bool = False) -> float:
        """Two matrix products and the counts, then each mode's residuals and moments."""
        regressors = (LAGS + 1) * self.channels
        per_mode = 3 * self.modes + emissions * regressors * self.channels
        per_mode += moments * regressors * (regressors + 1) // 2
        return 2 * self.batch * self.steps * self.modes * per_mode


PAPER = Shape(453, 1440, 20, 1)
GRID = [Shape(b, 1440, k, d) for b, k, d in product((1, 8, 453), (2, 5, 20, 64), (1, 4))]
LONG = [Shape(1, 100_000, k, 1) for k in (2, 5, 20, 64)]


def simulate(shape: Shape) -> list[Tensor]:
    """`svar_posterior`'s arguments in float32: a stable, sticky model, and data drawn from it."""
    random = np.random.RandomState(0)
    k, d = shape.modes, shape.channels
    coefficients = random.normal(0, 0.1 / np.sqrt(d), (k, LAGS, d, d))
    coefficients[:, 0] += random.uniform(0, 0.6, (k, 1, 1)) * np.eye(d)
    roots = (np.eye(d) + random.normal(0, 0.1, (k, d, d))) * np.geomspace(0.5, 4, k)[:, None, None]
    transition = 0.9 * np.eye(k) + 0.1 * random.dirichlet(np.ones(k), k)
    model = Parameters(coefficients, roots @ roots.mT, transition, np.full(k, 1 / k), None)
    y, _ = model.sample(shape.batch, shape.steps, random)
    return [torch.tensor(array, dtype=torch.float32) for array in (y, *model[:4])]
