"""Blocks that scale a signal by gates: squeeze-and-excitation and CBAM."""

from torch import Tensor, nn

from physio_ext import ops
from physio_ext.nn.blocks import AttentionMap, check_input
from physio_ext.nn.fusing import plain_convolution, plain_parameters, runs_plainly
from physio_ext.nn.sizes import check_size


class _Gate(nn.Module):
    def __init__(self, channels: int, reduction: int) -> None:
        super().__init__()
        channels, reduction = check_size("channels", channels), check_size("reduction", reduction)
        self.channels = channels
        self.squeeze = nn.Linear(channels, max(channels // reduction, 1))
        self.excite = nn.Linear(self.squeeze.out_features, channels)

    def attention_map(self, x: Tensor) -> AttentionMap:
        """The gates that x [B,C,L] gets."""
        check_input(x, self.channels)
        return AttentionMap(*self._plainly(x)[1:], None)

    def _plainly(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        return ops.gates(x, self.squeeze, self.excite, self._modules.get("spatial"))

    def _dense_parameters(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor] | None:
        """None unless the kernel may stand in for the two layers."""
        check_input(x, self.channels)
        squeeze = plain_parameters(self._modules["squeeze"], nn.Linear)
        excite = plain_parameters(self._modules["excite"], nn.Linear)
        return (*squeeze, *excite) if squeeze and excite and not runs_plainly(x, "gates") else None


class SqueezeExcitation(_Gate):
    """Scales each channel of [B,C,L] by a gate computed from all the channels' means.

    Hu, Shen and Sun, Squeeze-and-Excitation Networks, CVPR 2018.

    Args:
        channels: C.
        reduction: the hidden layer has C // reduction units, and at least one.
    """

    def __init__(self, channels: int, reduction: int = 16) -> None:
        super().__init__(channels, reduction)

    def forward(self, x: Tensor) -> Tensor:
        dense = self._dense_parameters(x)
        return ops.squeeze_excitation(x, *dense) if dense else self._plainly(x)[0]


class CBAM(_Gate):
    """Gates the channels of [B,C,L] and then its positions, each from means and maxima.

    Woo, Park, Lee and Kweon, CBAM: Convolutional Block Attention Module, ECCV 2018. Values that tie
    for a maximum share its gradient equally.

    Args:
        channels: C.
        reduction: the hidden layer has C // reduction units, and at least one.
        kernel_size: the taps of the convolution that gates positions; odd.
    """

    def __init__(self, channels: int, reduction: int = 16, kernel_size: int = 7) -> None:
        super().__init__(channels, reduction)
        if check_size("kernel_size", kernel_size) % 2 == 0:
            raise ValueError(f"kernel_size must be odd, not {kernel_size}")
        self.spatial = nn.Conv1d(2, 1, kernel_size, padding=kernel_size // 2)

    def forward(self, x: Tensor) -> Tensor:
        dense, spatial = self._dense_parameters(x), plain_convolution(self._modules["spatial"])
        if dense and spatial:
            weight, bias, stride, padding = spatial
            if bias is not None and stride == 1 and 2 * padding + 1 == weight.shape[2]:
                return ops.cbam(x, *dense, weight, bias)
        return self._plainly(x)[0]
