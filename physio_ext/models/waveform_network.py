"""What the attention study's networks share: input, head, levels and the place of attention."""

from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor, nn

from physio_ext.models.modes import evaluating
from physio_ext.models.outputs import squeeze_lone
from physio_ext.nn import CBAM, AttentionMap, NonLocal, SqueezeExcitation, fusing
from physio_ext.nn.sizes import check_size

ATTENTIONS: dict[str, Callable[[int], nn.Module]] = {
    "se": SqueezeExcitation,
    "nl": NonLocal,
    "cbam": CBAM,
}
FRACTIONS = (0, 0.5, 1)


class WaveformNetwork(nn.Module):
    """A trunk `features` and a `head`, from waveforms [B,C,L] and `static` [B,n_static].

    The output is a logit or a value: [B], or [B,n_outputs] when there are several. Standardise both
    inputs and fill their gaps first: NaN spreads to the output.

    Attributes:
        features: the trunk, an `nn.Sequential` from [B,C,L] to [B,channels,positions].
        length: the L that it was built for.
        shortest: the least L that it takes, or None if it takes only `length`.
    """

    features: nn.Sequential
    head: "Head"

    def __init__(self, in_channels: int, length: int, n_static: int, n_outputs: int) -> None:
        super().__init__()
        self.in_channels = check_size("in_channels", in_channels)
        self.length = check_size("length", length, least=0)  # each model names its own minimum
        self.n_static = check_size("n_static", n_static, least=0)
        self.n_outputs = check_size("n_outputs", n_outputs)
        self.shortest: int | None = None

    def forward(self, waveforms: Tensor, static: Tensor | None = None) -> Tensor:
        self._check_waveforms(waveforms)
        self._check_static(static, waveforms)
        return self.head(self.summarise(self.features(waveforms)), static)

    def summarise(self, features: Tensor) -> Tensor:
        """The head's input [B,n] from the trunk's output: the mean over time."""
        # The gradient of `mean` is written out in full, and in a layout of its own choice.
        return features.sum(2) / features.shape[2]

    def explain(self, waveforms: Tensor) -> dict[str, AttentionMap]:
        """Each attention block's map, by its name in `features`, from first to last.

        They are those of evaluation mode and carry no gradient; the network is left as it was.
        `pairs` takes memory quadratic in the length, so pass a few windows at a time.
        """
        self._check_waveforms(waveforms)
        x, maps = waveforms, {}
        with evaluating(self), torch.no_grad():
            for name, module in self.features.named_children():
                if attention_map := getattr(module, "attention_map", None):
                    maps[name] = attention_map(x)
                x = module(x)
        return maps

    def _check_waveforms(self, waveforms: Tensor) -> None:
        self._check_tensor("waveforms", waveforms)
        shape = waveforms.shape
        if len(shape) != 3 or shape[1] != self.in_channels:
            raise ValueError(
                f"waveforms must be [B,{self.in_channels},{self.length}], not {list(shape)}"
            )
        if self.shortest is None:
            if shape[2] != self.length:
                raise ValueError(
                    f"waveforms has {shape[2]} samples, but this network takes only the "
                    f"length={self.length} that it was built for"
                )
        elif shape[2] < self.shortest:
            raise ValueError(
                f"waveforms has {shape[2]} samples, but the minimum length is {self.shortest}"
            )

    def _check_static(self, static: Tensor | None, waveforms: Tensor) -> None:
        if static is None:
            if self.n_static:
                raise ValueError(
                    f"static is missing: pass [B,{self.n_static}], or build with n_static=0"
                )
            return
        self._check_tensor("static", static)
        if static.shape != (waveforms.shape[0], self.n_static):
            raise ValueError(
                f"static must be [{waveforms.shape[0]},{self.n_static}], since the network has "
                f"n_static={self.n_static}, not {list(static.shape)}"
            )

    def _check_tensor(self, name: str, tensor: Tensor) -> None:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
        dtype = next(self.parameters(), tensor).dtype
        if tensor.dtype != dtype and not (
            tensor.is_floating_point() and torch.is_autocast_enabled(tensor.device.type)
        ):
            raise TypeError(f"{name} is {tensor.dtype}, but the network is {dtype}")


class Head(nn.Module):
    """Two dense layers with ReLU, the static features joining after the first, then the output."""

    def __init__(self, n_features: int, n_static: int, n_outputs: int, width: int = 128) -> None:
        super().__init__()
        self.first = nn.Linear(n_features, width)
        self.second = nn.Linear(width + n_static, width)
        self.output = nn.Linear(width, n_outputs)

    def forward(self, x: Tensor, static: Tensor | None = None) -> Tensor:
        x = self.first(x).relu()
        if static is not None:
            x = torch.cat([x, static], 1)
        return squeeze_lone(self.output(self.second(x).relu()))


class Stack(nn.Module):
    """Convolutions, each with a ReLU, then a max pooling if one is given."""

    def __init__(self, *convs: nn.Conv1d, pool: nn.MaxPool1d | None = None) -> None:
        super().__init__()
        self.convs = nn.ModuleList(convs)
        self.pool = pool

    def forward(self, x: Tensor) -> Tensor:
        for conv in self.convs:
            x = fusing.convolve(x, conv, relu=True)
        return x if self.pool is None else fusing.pool(x, self.pool)


def he_conv(
    in_channels: int, out_channels: int, kernel: int, stride: int = 1, padding: int = 0
) -> nn.Conv1d:
    """A convolution that, with its ReLU, keeps the size of its input (He et al. 2015).

    PyTorch's initialisation divides the variance by 6 a layer. With no batch norm to restore it,
    a deep trunk's output would start as its biases, whatever the input.
    """
    conv = nn.Conv1d(in_channels, out_channels, kernel, stride, padding)
    nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")
    assert conv.bias is not None
    nn.init.zeros_(conv.bias)
    return conv


def halving_pool() -> nn.MaxPool1d:
    """ResNet's and GoogLeNet's pooling, from L positions to ceil(L / 2)."""
    return nn.MaxPool1d(3, 2, 1)


def fitting_depth(
    model: str, depth: int | None, default: int, length: int, shortest: Sequence[int]
) -> int:
    """`depth` once checked or, if it is None, as many of `default` levels as `length` has room for.

    `shortest` holds the minimum length of each depth, from 1 on.
    """
    if depth is None:
        depth = max(1, sum(least <= length for least in shortest[:default]))
    elif check_size("depth", depth) > len(shortest):
        raise ValueError(f"{model}'s depth must be from 1 to {len(shortest)}, not {depth}")
    if length < shortest[depth - 1]:
        raise ValueError(
            f"length={length} is too short for {model} at depth {depth}: "
            f"the minimum length is {shortest[depth - 1]}"
        )
    return int(depth)


def trunk(
    stem: Mapping[str, nn.Module],
    levels: Sequence[tuple[nn.Module, int]],
    attention: str | None,
    fraction: float,
) -> nn.Sequential:
    """The stem, then `level1`, `level2`, ..., with `attention1`, ... after a fraction of them.

    Each level comes with its number of output channels. At one half, attention follows every second
    level, or the only one, so that a network asked for attention always has some.
    """
    if attention not in (None, *ATTENTIONS):
        raise ValueError(f"attention must be None or one of {list(ATTENTIONS)}, not {attention!r}")
    check_fraction(fraction)
    modules = OrderedDict(stem)
    for number, (level, channels) in enumerate(levels, 1):
        modules[f"level{number}"] = level
        if attention and fraction and (fraction == 1 or number % 2 == 0 or len(levels) == 1):
            modules[f"attention{number}"] = ATTENTIONS[attention](channels)
    return nn.Sequential(modules)


def check_fraction(fraction: float) -> None:
    if fraction not in FRACTIONS:
        raise ValueError(f"fraction must be one of {list(FRACTIONS)}, not {fraction!r}")
