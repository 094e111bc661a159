"""The attention study's Inception-V1."""

from itertools import accumulate
from typing import NamedTuple

from torch import Tensor, nn

from physio_ext.models.waveform_network import (
    Head,
    Stack,
    WaveformNetwork,
    fitting_depth,
    halving_pool,
    he_conv,
    trunk,
)
from physio_ext.nn import fusing


class Layout(NamedTuple):
    """The widths of one module's convolutions, and whether a pooling halves its input."""

    k1: int
    reduce3: int
    k3: int
    reduce5: int
    k5: int
    pooled: int
    halves: bool = False


LEVELS = (
    Layout(64, 96, 128, 16, 32, 32),
    Layout(128, 128, 192, 32, 96, 64),
    Layout(192, 96, 208, 16, 48, 64, halves=True),
    Layout(160, 112, 224, 24, 64, 64),
    Layout(128, 128, 256, 24, 64, 64),
    Layout(112, 144, 288, 32, 64, 64),
    Layout(256, 160, 320, 32, 128, 128),
    Layout(256, 160, 320, 32, 128, 128, halves=True),
    Layout(384, 192, 384, 48, 128, 128),
)
_STEM_WIDTH, _STEM_STRIDE = 192, 8


class Inception(WaveformNetwork):
    """GoogLeNet in one dimension: a stem, four-branch modules, the mean over time and a small head.

    From "Attention mechanisms for physiological signal deep learning: which attention should we
    take?", after Szegedy et al. (2015). `create` describes the arguments. `depth` is 1 to 9
    modules, by default 4. A depth fits if it leaves two positions for its kernels and attention to
    relate. Any length from `shortest` up can be scored.

    At every depth, `features` has the parameter count of the paper's Table A1. Those counts leave
    no room for batch norm, or for the kernel-1 layer of GoogLeNet's stem.

    Departures from the paper:

    - Its "three convolutions" in a module are three branches; its counts need all six.
    - It gives no strides, padding or pooling. We take the original's, without the local response
      normalisation and the auxiliary heads, which it does not mention.
    - Its counts leave out the head. We take ResNet's: two dense layers of 128.
    - It names no initialisation. The convolutions have He's, since there is no batch norm.
    """

    def __init__(
        self,
        attention: str | None = None,
        fraction: float = 0.5,
        in_channels: int = 2,
        length: int = 2000,
        n_static: int = 4,
        n_outputs: int = 1,
        *,
        depth: int | None = None,
    ) -> None:
        super().__init__(in_channels, length, n_static, n_outputs)
        halvings = accumulate(int(layout.halves) for layout in LEVELS)
        shortest = [_STEM_STRIDE * 2**n + 1 for n in halvings]
        self.depth = fitting_depth("Inception", depth, 4, self.length, shortest)
        self.shortest = shortest[self.depth - 1]
        stem = nn.Sequential(
            Stack(he_conv(self.in_channels, 64, 7, stride=2, padding=3), pool=halving_pool()),
            Stack(he_conv(64, _STEM_WIDTH, 3, padding=1), pool=halving_pool()),
        )
        levels, channels = [], _STEM_WIDTH
        for layout in LEVELS[: self.depth]:
            width = layout.k1 + layout.k3 + layout.k5 + layout.pooled
            levels.append((InceptionModule(channels, layout), width))
            channels = width
        self.features = trunk({"stem": stem}, levels, attention, fraction)
        self.head = Head(channels, self.n_static, self.n_outputs)


class InceptionModule(nn.Module):
    """Kernels of 1, 3 and 5 and a pooling side by side, joined on the channel axis."""

    def __init__(self, in_channels: int, layout: Layout) -> None:
        super().__init__()
        self.halve = halving_pool() if layout.halves else None
        self.k1 = he_conv(in_channels, layout.k1, 1)
        self.reduce3 = he_conv(in_channels, layout.reduce3, 1)
        self.k3 = he_conv(layout.reduce3, layout.k3, 3, padding=1)
        self.reduce5 = he_conv(in_channels, layout.reduce5, 1)
        self.k5 = he_conv(layout.reduce5, layout.k5, 5, padding=2)
        self.pool = nn.MaxPool1d(3, 1, 1)
        self.pooled = he_conv(in_channels, layout.pooled, 1)

    def forward(self, x: Tensor) -> Tensor:
        if self.halve is not None:
            x = fusing.pool(x, self.halve)
        branches = [
            fusing.convolve(x, self.k1, relu=True),
            fusing.convolve(fusing.convolve(x, self.reduce3, relu=True), self.k3, relu=True),
            fusing.convolve(fusing.convolve(x, self.reduce5, relu=True), self.k5, relu=True),
            fusing.convolve(fusing.pool(x, self.pool), self.pooled, relu=True),
        ]
        return fusing.concatenate(branches)
