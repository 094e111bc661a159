"""The attention study's ResNet-18."""

from itertools import accumulate
from operator import mul

from torch import Tensor, nn

from physio_ext.models.waveform_network import (
    Head,
    WaveformNetwork,
    fitting_depth,
    halving_pool,
    trunk,
)
from physio_ext.nn import fusing

# Each level's width and stride.
LEVELS = ((64, 1), (64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), (512, 1))
_STEM_WIDTH, _STEM_STRIDE = 64, 4


class ResNet(WaveformNetwork):
    """ResNet-18 in one dimension: a stem, residual blocks, the mean over time and a small head.

    From "Attention mechanisms for physiological signal deep learning: which attention should we
    take?", after He et al. (2016). `create` describes the arguments. `depth` is 1 to 8 blocks, by
    default 6. A depth fits if it leaves two positions, which batch norm needs to train on one
    window. Any length from `shortest` up can be scored.

    At every depth, `features` has the parameter count of the paper's Table A1.

    Departures from the paper:

    - It gives no strides, padding or pooling. We take the original's.
    - Its counts leave out the head, of which it says only that demographics join after the first
      dense layer. We take two dense layers of 128, small beside the trunk.
    - A bias before a batch norm has no effect in training. We keep them, as its counts do.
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
        strides = accumulate((stride for _, stride in LEVELS), mul)
        shortest = [_STEM_STRIDE * stride + 1 for stride in strides]
        self.depth = fitting_depth("ResNet", depth, 6, self.length, shortest)
        self.shortest = shortest[self.depth - 1]
        stem, levels, channels = Stem(self.in_channels), [], _STEM_WIDTH
        for width, stride in LEVELS[: self.depth]:
            levels.append((ResidualBlock(channels, width, stride), width))
            channels = width
        self.features = trunk({"stem": stem}, levels, attention, fraction)
        self.head = Head(channels, self.n_static, self.n_outputs)


class Stem(nn.Module):
    """A kernel-7 convolution and a pooling, each of which halves the length."""

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.conv = nn.Conv1d(in_channels, _STEM_WIDTH, 7, stride=2, padding=3)
        self.norm = nn.BatchNorm1d(_STEM_WIDTH)
        self.pool = halving_pool()

    def forward(self, x: Tensor) -> Tensor:
        return fusing.pool(fusing.convolve(x, self.conv, self.norm, relu=True), self.pool)


class ResidualBlock(nn.Module):
    """Two kernel-3 convolutions beside a shortcut, which is projected if the shape changes."""

    def __init__(self, in_channels: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv1d(in_channels, width, 3, stride, padding=1)
        self.norm1 = nn.BatchNorm1d(width)
        self.conv2 = nn.Conv1d(width, width, 3, padding=1)
        self.norm2 = nn.BatchNorm1d(width)
        projects = stride != 1 or in_channels != width
        self.shortcut = nn.Conv1d(in_channels, width, 1, stride) if projects else None
        self.shortcut_norm = nn.BatchNorm1d(width) if projects else None

    def forward(self, x: Tensor) -> Tensor:
        hidden = fusing.convolve(x, self.conv1, self.norm1, relu=True)
        if self.shortcut is not None:
            x = fusing.convolve(x, self.shortcut, self.shortcut_norm)
        return fusing.convolve(hidden, self.conv2, self.norm2, residual=x, relu=True)
