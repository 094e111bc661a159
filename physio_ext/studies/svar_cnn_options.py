"""The options of the SVAR-CNN study. The command line reads them without loading torch."""

from dataclasses import dataclass
from math import inf
from numbers import Integral

_MINIMUMS = {
    "n_folds": 2,
    "n_modes": 2,
    "order": 1,
    "em_starts": 1,
    "em_iterations": 1,
    "window": 1,
    "width": 1,
    "n_filters": 1,
    "n_init": 1,
    "n_subsets": 1,
    "max_epochs": 1,
    "patience": 1,
    "batch_size": 1,
    "seed": 0,
}


@dataclass(frozen=True)
class Options:
    """The defaults are the paper's where it gives one, and otherwise train to convergence."""

    n_folds: int = 10
    n_modes: int = 20
    order: int = 3
    em_starts: int = 1
    em_iterations: int = 500  #: the most that a start may take
    em_tol: float = 1e-4  #: 0 runs exactly ``em_iterations``
    window: int = 480  #: the CNNs see this many last steps of a series
    width: int = 20  #: of the kernel, in steps; at most the window
    n_filters: int = 12
    n_init: int = 30
    validation_fraction: float = 0.3
    n_subsets: int = 5  #: of the validation patients, for choosing an initialisation
    max_epochs: int = 300
    patience: int | None = 10  #: ``None`` runs exactly ``max_epochs``
    batch_size: int = 32
    learning_rate: float = 0.02  #: of Adam
    seed: int = 0

    def __post_init__(self) -> None:
        for name, minimum in _MINIMUMS.items():
            value = getattr(self, name)
            if name == "patience" and value is None:
                continue
            if not isinstance(value, Integral) or int(value) < minimum:
                raise ValueError(f"{name} must be an integer of at least {minimum}, got {value!r}")
            object.__setattr__(self, name, int(value))  # JSON cannot hold NumPy's integers
        if not 0 < self.validation_fraction < 1:
            raise ValueError(
                f"validation_fraction must be between 0 and 1, got {self.validation_fraction}"
            )
        if not 0 < self.learning_rate < inf:
            raise ValueError(f"learning_rate must be positive, got {self.learning_rate}")
        if not 0 <= self.em_tol < inf:
            raise ValueError(f"em_tol must be 0 or positive, got {self.em_tol}")
