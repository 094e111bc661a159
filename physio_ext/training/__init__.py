"""Fitting networks, and the predictors that they become.

Names load on first use, so that predicting does not wait for Lightning.
"""

from physio_ext.lazy import loader

_HOMES = {
    "DivergenceError": "loop",
    "History": "fitting",
    "Predictor": "predictor",
    "Stream": "stream",
    "binary_cross_entropy": "losses",
    "fit": "fitting",
    "ranks": None,
    "root_mean_squared_error": "losses",
    "seeded": "seeds",
}
__all__ = list(_HOMES)
__getattr__ = loader(__name__, _HOMES)
