"""Torch operators over the native kernels. `physio_ext.reference` has each in plain PyTorch."""

from physio_ext.ops.backends import backend, uses_reference
from physio_ext.ops.chain import forward_backward, forward_filter, viterbi
from physio_ext.ops.chain_support import MAX_MODES
from physio_ext.ops.conv import conv_relu_mean
from physio_ext.ops.encoder_stages import convolved_length
from physio_ext.ops.lstm import bidirectional_lstm
from physio_ext.ops.native import instruction_set, instruction_sets, use_instruction_set
from physio_ext.ops.segment_encoder import check_segment_length, encode_segments, shortest_segment
from physio_ext.ops.segment_statistics import segment_stats
from physio_ext.ops.svar import (
    MAX_REGRESSORS,
    svar_filter,
    svar_posterior,
    svar_statistics,
    svar_viterbi,
)
from physio_ext.reference import (
    Decoded,
    EncoderLayer,
    Filtered,
    Posterior,
    SegmentStats,
    SvarStatistics,
)
from physio_ext.reference.segments import fill_gaps

__all__ = [
    "MAX_MODES",
    "MAX_REGRESSORS",
    "Decoded",
    "EncoderLayer",
    "Filtered",
    "Posterior",
    "SegmentStats",
    "SvarStatistics",
    "backend",
    "bidirectional_lstm",
    "check_segment_length",
    "conv_relu_mean",
    "convolved_length",
    "encode_segments",
    "fill_gaps",
    "forward_backward",
    "forward_filter",
    "instruction_set",
    "instruction_sets",
    "segment_stats",
    "shortest_segment",
    "svar_filter",
    "svar_posterior",
    "svar_statistics",
    "svar_viterbi",
    "use_instruction_set",
    "uses_reference",
    "viterbi",
]
