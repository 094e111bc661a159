"""Fitting networks."""

from physio_ext.training import ranks
from physio_ext.training.fitting import History, fit
from physio_ext.training.loop import DivergenceError
from physio_ext.training.losses import binary_cross_entropy, root_mean_squared_error
from physio_ext.training.seeds import seeded

__all__ = [
    "DivergenceError",
    "History",
    "binary_cross_entropy",
    "fit",
    "ranks",
    "root_mean_squared_error",
    "seeded",
]
