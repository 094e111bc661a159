"""The papers' models."""

from physio_ext.models.catalogue import create
from physio_ext.models.end_to_end import EndToEndSVARCNN
from physio_ext.models.export import export_onnx
from physio_ext.models.inception import Inception
from physio_ext.models.mvha import MVHA
from physio_ext.models.resnet import ResNet
from physio_ext.models.svar_cnn import SVARCNN
from physio_ext.models.switching_var import SwitchingVAR
from physio_ext.models.transformer import Transformer
from physio_ext.models.vgg import VGG
from physio_ext.models.waveform_network import WaveformNetwork

__all__ = [
    "MVHA",
    "SVARCNN",
    "VGG",
    "EndToEndSVARCNN",
    "Inception",
    "ResNet",
    "SwitchingVAR",
    "Transformer",
    "WaveformNetwork",
    "create",
    "export_onnx",
]
