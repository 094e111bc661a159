"""The attention study's VGG-16."""

from itertools import pairwise

from torch import Tensor, nn

from physio_ext.models.waveform_network import (
    Head,
    Stack,
    WaveformNetwork,
    fitting_depth,
    he_conv,
    trunk,
)

# Each level's convolutions, their width, and its pooling.
LEVELS = ((2, 64, 3), (2, 128, 2), (3, 256, 3), (3, 512, 3), (3, 512, 3))
_DENSE = 4096


class VGG(WaveformNetwork):
    """VGG-16 in one dimension: unpadded kernel-3 convolutions, max pooling and two dense layers.

    From "Attention mechanisms for physiological signal deep learning: which attention should we
    take?", after Simonyan and Zisserman (2015). `create` describes the arguments. `depth` is 1 to
    5, by default 5. The head reads every position, so it takes only waveforms of `length` samples.

    Without static features, levels 2 to 4 have the parameter counts of the paper's Table A1. The
    count printed for level 1 differs in one digit, and that for level 5 lacks the output layer.

    Departures from the paper:

    - Its counts fix the poolings' strides but not their windows. We make the two equal.
    - It names no initialisation. The convolutions have He's, since there is no batch norm.
    - The original has dropout in its head. The paper mentions none, and there is none here.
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
        shortest = [_shortest(n) for n in range(1, len(LEVELS) + 1)]
        self.depth = fitting_depth("VGG", depth, 5, self.length, shortest)
        levels, channels, positions = [], self.in_channels, self.length
        for n_convs, width, pooling in LEVELS[: self.depth]:
            convs = [he_conv(*pair, 3) for pair in pairwise([channels] + [width] * n_convs)]
            levels.append((Stack(*convs, pool=nn.MaxPool1d(pooling)), width))
            channels, positions = width, (positions - 2 * n_convs) // pooling
        self.features = trunk({}, levels, attention, fraction)
        self.head = Head(channels * positions, self.n_static, self.n_outputs, _DENSE)

    def summarise(self, features: Tensor) -> Tensor:
        """Every position's channels in turn."""
        return features.mT.flatten(1)


def _shortest(depth: int) -> int:
    """The length that leaves one position after this many levels."""
    length = 1
    for n_convs, _, pooling in reversed(LEVELS[:depth]):
        length = length * pooling + 2 * n_convs
    return length
