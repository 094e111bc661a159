"""The papers' models."""

from physio_ext.models.mvha import MVHA
from physio_ext.models.svar_cnn import SVARCNN
from physio_ext.models.switching_var import SwitchingVAR

__all__ = ["MVHA", "SVARCNN", "SwitchingVAR"]
