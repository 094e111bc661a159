"""The operators of `physio_ext.ops` in plain PyTorch, short enough to check by eye.

They have the same signatures, run on any device, and do not check their arguments.
"""

from physio_ext.reference.chain import (
    Decoded,
    Filtered,
    Posterior,
    forward_backward,
    forward_filter,
    viterbi,
)
from physio_ext.reference.conv import conv_relu_mean
from physio_ext.reference.svar import (
    SvarStatistics,
    svar_filter,
    svar_log_emission,
    svar_posterior,
    svar_statistics,
    svar_viterbi,
)

__all__ = [
    "Decoded",
    "Filtered",
    "Posterior",
    "SvarStatistics",
    "conv_relu_mean",
    "forward_backward",
    "forward_filter",
    "svar_filter",
    "svar_log_emission",
    "svar_posterior",
    "svar_statistics",
    "svar_viterbi",
    "viterbi",
]
