"""The operators of `physio_ext.ops` in plain PyTorch, short enough to check by eye.

They have the same signatures, run on any device, and do not check their arguments.
"""

from physio_ext.reference.attention_blocks import attention, cbam, squeeze_excitation
from physio_ext.reference.chain import (
    Decoded,
    Filtered,
    Posterior,
    forward_backward,
    forward_filter,
    viterbi,
)
from physio_ext.reference.conv import conv_relu_mean
from physio_ext.reference.layers import batch_norm, conv1d, max_pool1d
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
    "attention",
    "batch_norm",
    "bidirectional_lstm",
    "cbam",
    "conv1d",
    "conv_relu_mean",
    "encode_segments",
    "forward_backward",
    "forward_filter",
    "max_pool1d",
    "segment_stats",
    "squeeze_excitation",
    "svar_filter",
    "svar_log_emission",
    "svar_posterior",
    "svar_statistics",
    "svar_viterbi",
    "viterbi",
]
