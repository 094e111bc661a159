"""Fitting networks."""

from physio_ext.training.fitting import DivergenceError, History, fit, seeded
from physio_ext.training.losses import binary_cross_entropy

__all__ = ["DivergenceError", "History", "binary_cross_entropy", "fit", "seeded"]
