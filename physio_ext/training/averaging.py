"""An exponential moving average of a model's weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.optim.swa_utils import get_ema_multi_avg_fn


class Average:
    """The average of the floating-point weights and buffers; with ``decay=0``, of nothing.

    torch's ``AveragedModel`` needs a copy of the model, walks both at every step and has no
    warm-up, so only its update is used.
    """

    def __init__(self, model: nn.Module, decay: float) -> None:
        self.decay = decay
        tensors = model.state_dict().values() if decay else ()
        # A mask of infinities would average to NaN.
        self.current = [x for x in tensors if x.is_floating_point() and x.isfinite().all()]
        self.means = [x.clone() for x in self.current]

    def update(self, step: int) -> None:
        """Take in the weights after ``step`` steps."""
        if self.means:
            # At first the average spans about the last tenth of the steps.
            decay = min(self.decay, step / (step + 9))
            get_ema_multi_avg_fn(decay)(self.means, self.current, step)

    def apply(self) -> None:
        """Give the model the average."""
        _copy(self.current, self.means)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Lend the model the average."""
        own = [x.clone() for x in self.current]
        self.apply()
        try:
            yield
        finally:
            _copy(self.current, own)

    def state_dict(self) -> dict[str, Any]:
        return {"means": self.means}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        _copy(self.means, state["means"])


def _copy(targets: list[torch.Tensor], sources: list[torch.Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)
