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
from physio_ext.reference.lstm import bidirectional_lstm
from physio_ext.reference.segments import EncoderLayer, SegmentStats, encode_segments, segment_stats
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
    "EncoderLayer",
    "Filtered",
    "Posterior",
    "SegmentStats",
    "SvarStatistics",
    "bidirectional_lstm",
    "conv_relu_mean",
    "encode_segments",
    "forward_backward",
    "forward_filter",
    "segment_stats",
    "svar_filter",
    "svar_log_emission",
    "svar_posterior",
    "svar_statistics",
    "svar_viterbi",
    "viterbi",
]
