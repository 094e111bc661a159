"""The switching vector autoregression and its EM algorithm."""

from physio_ext.models.switching_var.estimator import SwitchingVAR

__all__ = ["SwitchingVAR"]
