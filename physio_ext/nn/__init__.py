"""Building blocks for networks."""

from physio_ext.nn.blocks import AttentionMap
from physio_ext.nn.gates import CBAM, SqueezeExcitation
from physio_ext.nn.guided_attention import FluctuantAttention, TrendAttention
from physio_ext.nn.segment_encoder import SegmentEncoder
from physio_ext.nn.self_attention import MultiHeadSelfAttention, NonLocal

__all__ = [
    "CBAM",
    "AttentionMap",
    "FluctuantAttention",
    "MultiHeadSelfAttention",
    "NonLocal",
    "SegmentEncoder",
    "SqueezeExcitation",
    "TrendAttention",
]
