"""The attention study's stand-alone self-attention network."""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from physio_ext.models.waveform_network import Head, WaveformNetwork
from physio_ext.nn import AttentionMap, MultiHeadSelfAttention, fusing
from physio_ext.nn.sizes import check_size

# The paper's search. Other sizes work too.
GRID = {
    "width": (16, 32, 64),
    "heads": (2, 4, 6, 8),
    "feed_forward": (32, 64, 128),
    "layers": (1, 2, 3),
}


class Transformer(WaveformNetwork):
    """One convolution, transformer encoder layers over every sample, the mean and a small head.

    The "MSA-based model" of "Attention mechanisms for physiological signal deep learning: which
    attention should we take?", after Vaswani et al. (2017). It scores waveforms of any length.

    Departures from the paper:

    - Its best width and feed-forward width are stated, but not its heads and layers. We take 4
      and 2, from the middle of its grid.
    - Its six heads divide none of its widths. A head is ceil(width / heads) wide, and the output
      projection returns to `width`.
    - It gives no size for the input convolution. We take ResNet's kernel of 7, at stride 1, since
      the layer is said only to match the width.
    - It leaves the rest open. We take the original's sinusoidal positions and normalisation after
      each residual, no dropout, the mean over time, and ResNet's head.

    Args:
        in_channels, length, n_static, n_outputs: as for `create`.
        width: the channels between layers.
        heads: of each attention.
        feed_forward: the inner width of each layer's two dense layers.
        layers: the number of encoder layers.
    """

    def __init__(
        self,
        in_channels: int = 2,
        length: int = 2000,
        n_static: int = 4,
        n_outputs: int = 1,
        *,
        width: int = 32,
        heads: int = 4,
        feed_forward: int = 128,
        layers: int = 2,
    ) -> None:
        super().__init__(in_channels, length, n_static, n_outputs)
        self.shortest, self.depth = 1, check_size("layers", layers)
        if self.length < self.shortest:
            raise ValueError(f"length={length} is too short: the minimum length is {self.shortest}")
        width = check_size("width", width, least=2)  # layer norm makes a lone channel constant
        heads, feed_forward = check_size("heads", heads), check_size("feed_forward", feed_forward)
        modules: OrderedDict[str, nn.Module] = OrderedDict(stem=Embedding(self.in_channels, width))
        for number in range(1, self.depth + 1):
            modules[f"layer{number}"] = EncoderLayer(width, heads, feed_forward)
        self.features = nn.Sequential(modules)
        self.head = Head(width, self.n_static, self.n_outputs)


class Embedding(nn.Module):
    """A convolution to the network's width, plus each position's code."""

    def __init__(self, in_channels: int, width: int) -> None:
        super().__init__()
        self.conv = nn.Conv1d(in_channels, width, 7, padding=3)

    def forward(self, x: Tensor) -> Tensor:
        x = fusing.convolve(x, self.conv)
        return x + _sinusoids(x).mT


class EncoderLayer(nn.Module):
    """Self-attention, then two dense layers at each position, each with a residual and a norm."""

    def __init__(self, width: int, heads: int, feed_forward: int) -> None:
        super().__init__()
        self.attention = MultiHeadSelfAttention(width, heads)
        self.norm1 = nn.LayerNorm(width)
        self.expand = nn.Conv1d(width, feed_forward, 1)
        self.contract = nn.Conv1d(feed_forward, width, 1)
        self.norm2 = nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm1((x + self.attention(x)).mT).mT
        hidden = fusing.convolve(x, self.expand, relu=True)
        return self.norm2(fusing.convolve(hidden, self.contract, residual=x).mT).mT

    def attention_map(self, x: Tensor) -> AttentionMap:
        """The self-attention's weights for this input to the layer."""
        return self.attention.attention_map(x)


def _sinusoids(like: Tensor) -> Tensor:
    """The codes [L,C] of the positions of `like` [B,C,L]: sines in even channels, else cosines."""
    _, width, length = like.shape
    # Half precision cannot count to 2,000.
    dtype = torch.promote_types(like.dtype, torch.float32)
    exponents = torch.arange(0, width, 2, dtype=dtype, device=like.device) / -width
    angles = torch.arange(length, dtype=dtype, device=like.device)[:, None] * 10_000**exponents
    return torch.stack([angles.sin(), angles.cos()], 2).flatten(1)[:, :width].to(like.dtype)
