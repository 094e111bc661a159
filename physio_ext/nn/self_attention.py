"""Blocks in which every position attends to every other: non-local and multi-head."""

from torch import Tensor, nn

from physio_ext import ops
from physio_ext.nn.blocks import AttentionMap, check_input
from physio_ext.nn.fusing import convolve, runs_plainly
from physio_ext.nn.sizes import check_size


class _SelfAttention(nn.Module):
    def __init__(self, channels: int, heads: int, head_width: int, scale: float) -> None:
        super().__init__()
        self.channels, self.heads, self.scale = channels, heads, scale
        self.qkv = nn.Conv1d(channels, 3 * heads * head_width, 1)
        self.output = nn.Conv1d(heads * head_width, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        check_input(x, self.channels)
        inner = x if runs_plainly(x) else ops.channels_last(x)
        attended = ops.attention(*self._project(inner), self.scale)
        output = self._finish(attended.transpose(1, 2).flatten(2).mT, inner)
        # A network that is not channels-last may go on to `view` the output.
        return output.contiguous() if x.is_contiguous() else output

    def attention_map(self, x: Tensor) -> AttentionMap:
        """The weights that x [B,C,L] gets. Unlike `forward`, this stores L × L numbers a head."""
        check_input(x, self.channels)
        q, k, _ = self._project(x)
        pairs = (q * self.scale @ k.mT).softmax(3)
        return AttentionMap(None, pairs.mean((1, 2)), pairs)

    def _project(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Queries, keys and values, each [B,H,L,d]."""
        # Split where the gradients will be joined: that leaves them channels-last.
        q, k, v = convolve(x, self.qkv).mT.unflatten(2, (3, self.heads, -1)).unbind(2)
        return q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)

    def _finish(self, attended: Tensor, x: Tensor) -> Tensor:
        return convolve(attended, self.output)


class MultiHeadSelfAttention(_SelfAttention):
    """Projections, scaled dot-product attention and an output projection, on [B,C,L].

    Vaswani et al., Attention Is All You Need, NeurIPS 2017. It adds no residual and no norm.

    Args:
        channels: C.
        heads: their number, which need not divide C.
        head_width: C / heads, rounded up, by default.
    """

    def __init__(self, channels: int, heads: int = 4, head_width: int | None = None) -> None:
        channels, heads = check_size("channels", channels), check_size("heads", heads)
        head_width = -(-channels // heads) if head_width is None else head_width
        head_width = check_size("head_width", head_width)
        super().__init__(channels, heads, head_width, head_width**-0.5)


class NonLocal(_SelfAttention):
    """The embedded Gaussian non-local block on [B,C,L], with its batch norm and residual.

    Wang, Girshick, Gupta and He, Non-local Neural Networks, CVPR 2018. It has one head of half the
    width and unscaled logits. The norm's weight starts at zero, so a new block is the identity.
    """

    def __init__(self, channels: int) -> None:
        channels = check_size("channels", channels)
        super().__init__(channels, 1, max(channels // 2, 1), 1.0)
        self.norm = nn.BatchNorm1d(channels)
        nn.init.zeros_(self.norm.weight)

    def _finish(self, attended: Tensor, x: Tensor) -> Tensor:
        return convolve(attended, self.output, self.norm, residual=x)
