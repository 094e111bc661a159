"""Building blocks for networks."""

from physio_ext.nn.guided_attention import FluctuantAttention, TrendAttention
from physio_ext.nn.segment_encoder import SegmentEncoder

__all__ = ["FluctuantAttention", "SegmentEncoder", "TrendAttention"]
