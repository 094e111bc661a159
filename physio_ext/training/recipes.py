"""How each model is trained: its paper's choices, and ours where the paper gives none."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from numbers import Integral
from typing import Any, Self

import torch

from physio_ext.cohorts.tasks import Task
from physio_ext.training.calibration import check_sensitivity
from physio_ext.training.names import ATTENTION_NAMES, MVHA_NAMES, SVAR_CNN

_LEAST = {"batch_size": 1, "max_epochs": 1, "patience": 0, "decay_every": 0, "seed": 0}
_LEAST_EPOCH = 25_600  # Windows, if there are so many.


@dataclass(frozen=True)
class Recipe:
    """The options of training. The defaults here are those for a user's own module."""

    optimizer: str = "adam"  #: or "rmsprop"
    learning_rate: float = 1e-3
    decay_every: int = 0  #: epochs between cuts of the rate to a tenth; 0 is never
    batch_size: int = 128
    max_epochs: int = 60
    patience: int = 10  #: epochs without a better validation loss; 0 runs them all
    average: float = 0.999  #: the decay of a moving average of the weights; 0 is none
    extras: bool = True  #: features of numerics that the papers do not have
    fine_tune: bool = False  #: go on to train SVAR-CNN's modes too
    sensitivity: float | None = None  #: of the alarm threshold; by default it has the best F1
    seed: int = 0
    settings: Mapping[str, Any] = field(default_factory=dict)  #: of the model

    def __post_init__(self) -> None:
        for name, least in _LEAST.items():
            value = getattr(self, name)
            if not isinstance(value, Integral) or not least <= int(value) < 2**31:
                raise ValueError(f"{name} must be an integer of at least {least}, got {value!r}")
            object.__setattr__(self, name, int(value))
        if not 0 < self.learning_rate < math.inf:
            raise ValueError(f"learning_rate must be positive, got {self.learning_rate}")
        if not 0 <= self.average < 1:
            raise ValueError(f"average must be at least 0 and below 1, got {self.average}")
        if self.optimizer not in ("adam", "rmsprop"):
            raise ValueError(f"optimizer must be 'adam' or 'rmsprop', got {self.optimizer!r}")
        check_sensitivity(self.sensitivity)

    @classmethod
    def of(cls, name: str | None, task: Task, **options: Any) -> Self:
        """A named model's recipe, with a user's options, of which None takes the default."""
        given = {key: value for key, value in options.items() if value is not None}
        if unknown := given.keys() - {each.name for each in fields(cls)}:
            raise TypeError(f"training has no option {min(unknown)!r}")
        if task.is_regression and "sensitivity" in given:
            raise ValueError(f"sensitivity is for an alarm's threshold, and {task.name} has none")
        paper: dict[str, Any] = {}
        if name in ATTENTION_NAMES:
            paper = {"decay_every": 20, "patience": 15}  # Long enough to reach the lower rate.
            if name.startswith("inception") and not task.is_regression:
                paper["optimizer"] = "rmsprop"
        elif name in MVHA_NAMES:
            paper = {"learning_rate": 2e-3}
        elif name == SVAR_CNN:
            paper = {"learning_rate": 0.02, "batch_size": 32}
        return replace(cls(**paper), **given)

    def make_optimizer(self, parameters: Any) -> Any:
        optimizer: torch.optim.Optimizer
        if self.optimizer == "adam":
            optimizer = torch.optim.Adam(parameters, self.learning_rate, fused=True)
        else:  # With the constants of Keras, which the paper used.
            optimizer = torch.optim.RMSprop(parameters, self.learning_rate, alpha=0.9, eps=1e-7)
        if not self.decay_every:
            return optimizer
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, self.decay_every, 0.1)]


def epoch_size(n_windows: int, task: Task) -> int:
    """Where windows overlap, an epoch holds each stretch of signal about once."""
    distinct = n_windows * min((task.stride or math.inf) / task.inputs.window, 1)
    return max(round(distinct), min(n_windows, _LEAST_EPOCH))
