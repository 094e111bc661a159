"""Torch operators over the native kernels. `physio_ext.reference` has each in plain PyTorch."""

from physio_ext.ops.backends import backend
from physio_ext.ops.chain import forward_backward, forward_filter, viterbi
from physio_ext.ops.chain_support import MAX_MODES
from physio_ext.ops.conv import conv_relu_mean
from physio_ext.ops.native import instruction_set, instruction_sets, use_instruction_set
from physio_ext.ops.svar import (
    MAX_REGRESSORS,
    svar_filter,
    svar_posterior,
    svar_statistics,
    svar_viterbi,
)
from physio_ext.reference import Decoded, Filtered, Posterior, SvarStatistics

__all__ = [
    "MAX_MODES",
    "MAX_REGRESSORS",
    "Decoded",
    "Filtered",
    "Posterior",
    "SvarStatistics",
    "backend",
    "conv_relu_mean",
    "forward_backward",
    "forward_filter",
    "instruction_set",
    "instruction_sets",
    "svar_filter",
    "svar_posterior",
    "svar_statistics",
    "svar_viterbi",
    "use_instruction_set",
    "viterbi",
]
