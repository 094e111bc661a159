"""Torch operators over the native kernels. `physio_ext.reference` has each in plain PyTorch."""

from physio_ext.ops.backends import backend, is_supported_dtype, uses_reference
from physio_ext.ops.chain import forward_backward, forward_filter, viterbi
from physio_ext.ops.chain_support import MAX_MODES
from physio_ext.ops.conv import conv_relu_mean
from physio_ext.ops.convolution import conv1d, conv1d_norm
from physio_ext.ops.encoder_stages import convolved_length
from physio_ext.ops.gating import cbam, squeeze_excitation
from physio_ext.ops.gpu import cuda_architectures, cuda_fault
from physio_ext.ops.layout import channels_last
from physio_ext.ops.lstm import bidirectional_lstm
from physio_ext.ops.native import instruction_set, instruction_sets, use_instruction_set
from physio_ext.ops.norm import batch_norm
from physio_ext.ops.pool import max_pool1d
from physio_ext.ops.segment_encoder import check_segment_length, encode_segments, shortest_segment
from physio_ext.ops.segment_statistics import segment_stats
from physio_ext.ops.softmax_attention import attention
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
from physio_ext.reference.attention_blocks import gates
from physio_ext.reference.layers import activate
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
    "activate",
    "attention",
    "backend",
    "batch_norm",
    "bidirectional_lstm",
    "cbam",
    "channels_last",
    "check_segment_length",
    "conv1d",
    "conv1d_norm",
    "conv_relu_mean",
    "convolved_length",
    "cuda_architectures",
    "cuda_fault",
    "encode_segments",
    "fill_gaps",
    "forward_backward",
    "forward_filter",
    "gates",
    "instruction_set",
    "instruction_sets",
    "is_supported_dtype",
    "max_pool1d",
    "segment_stats",
    "shortest_segment",
    "squeeze_excitation",
    "svar_filter",
    "svar_posterior",
    "svar_statistics",
    "svar_viterbi",
    "use_instruction_set",
    "uses_reference",
    "viterbi",
]
