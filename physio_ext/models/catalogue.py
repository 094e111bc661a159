"""The attention study's 13 networks by name."""

from physio_ext.models.inception import Inception
from physio_ext.models.resnet import ResNet
from physio_ext.models.transformer import GRID, Transformer
from physio_ext.models.vgg import VGG
from physio_ext.models.waveform_network import WaveformNetwork, check_fraction

_CONVOLUTIONAL: dict[str, type[VGG | ResNet | Inception]] = {
    "vgg": VGG,
    "resnet": ResNet,
    "inception": Inception,
}
_NAMES = (*_CONVOLUTIONAL, "transformer")


def create(
    name: str,
    attention: str | None = None,
    fraction: float = 0.5,
    in_channels: int = 2,
    length: int = 2000,
    n_static: int = 4,
    n_outputs: int = 1,
    *,
    depth: int | None = None,
    **sizes: int,
) -> WaveformNetwork:
    """One of the attention study's networks, untrained, to be called as `net(waveforms, static)`.

    The defaults are the paper's: 20 s of ECG and PPG at 100 Hz, and age, sex, height and weight.

    Args:
        name: "vgg", "resnet", "inception" or "transformer".
        attention: None, "se", "nl" or "cbam". The transformer has its own, and takes None.
        fraction: the share of levels that an attention block follows: 0, 0.5 (every second level,
            or the only one) or 1.
        in_channels, length: C and L of the waveforms [B,C,L].
        n_static: the number of static features; with 0, call `net(waveforms)`.
        n_outputs: the number of logits or values.
        depth: the number of levels. By default it is the paper's, or as many as a short input has
            room for. For the transformer it is another name for `layers`.
        sizes: the transformer's `width`, `heads`, `feed_forward` and `layers`.
    """
    if name not in _NAMES:
        raise ValueError(f"name must be one of {list(_NAMES)}, not {name!r}")
    for size in sizes:
        if name != "transformer" or size not in GRID:
            raise TypeError(f"{name} has no setting {size!r}; the transformer takes {list(GRID)}")
    shapes = in_channels, length, n_static, n_outputs
    if name in _CONVOLUTIONAL:
        return _CONVOLUTIONAL[name](attention, fraction, *shapes, depth=depth)
    if attention is not None:
        raise ValueError(f"the transformer has its own attention: pass None, not {attention!r}")
    check_fraction(fraction)
    if depth is not None and sizes.setdefault("layers", depth) != depth:
        raise ValueError("depth and layers are one setting of the transformer: pass only one")
    return Transformer(*shapes, **sizes)
