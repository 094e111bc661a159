import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import torch

import physio_ext as px

# Torch's exporter warns of its own use of deprecated names.
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

RUNTIME = """
import sys
sys.modules["physio_ext"] = sys.modules["torch"] = None  # importing either now fails
import numpy, onnxruntime
session = onnxruntime.InferenceSession("net.onnx")
numpy.save("output.npy", session.run(["output"], dict(numpy.load("inputs.npz")))[0])
"""


def run(path, **inputs):
    feed = {name: x.numpy() for name, x in inputs.items()}
    return torch.from_numpy(onnxruntime.InferenceSession(path).run(["output"], feed)[0])


@pytest.mark.parametrize(
    ("name", "attention", "depth"),
    [("vgg", "cbam", 1), ("resnet", "nl", 3), ("inception", "se", 1), ("transformer", None, 1)],
)
def test_a_trained_network_gives_the_same_output_without_the_package(
    name, attention, depth, tmp_path
):
    torch.manual_seed(0)
    net = px.models.create(name, attention, length=40, depth=depth)
    waveforms, static = torch.randn(5, 2, 40), torch.randn(5, 4)
    optimizer = torch.optim.SGD(net.parameters(), 0.02)
    for _ in range(3):
        optimizer.zero_grad()
        (net(waveforms, static) - static[:, 0]).square().mean().backward()
        optimizer.step()
    net.head.eval()
    modes = [module.training for module in net.modules()]

    px.export_onnx(net, (waveforms[:1], static[:1]), tmp_path / "net.onnx")
    assert [module.training for module in net.modules()] == modes
    assert [path.name for path in tmp_path.iterdir()] == ["net.onnx"]
    np.savez(tmp_path / "inputs.npz", waveforms=waveforms, static=static)
    subprocess.run([sys.executable, "-c", RUNTIME], cwd=tmp_path, check=True)
    output = torch.from_numpy(np.load(tmp_path / "output.npy"))
    torch.testing.assert_close(output, net.eval()(waveforms, static), rtol=1e-4, atol=1e-5)


def test_exports_several_outputs_without_static_features(tmp_path):
    net = px.models.create("resnet", length=40, n_static=0, n_outputs=3, depth=1).eval()
    waveforms = torch.randn(4, 2, 40)
    path = px.export_onnx(net, (waveforms, None), str(tmp_path / "net.onnx"))
    torch.testing.assert_close(run(path, waveforms=waveforms[:1]), net(waveforms[:1]))


def test_exports_the_svar_cnn(tmp_path):
    net, marginals = px.models.SVARCNN(3, width=4, n_init=2), torch.rand(5, 3, 20)
    path = px.export_onnx(net, marginals[:2], tmp_path / "net.onnx")
    torch.testing.assert_close(run(path, marginals=marginals), net(marginals))


def test_exports_mvha_with_its_handling_of_gaps(tmp_path):
    torch.manual_seed(0)
    rates = {"ecg": 4, "hr": 0.2}
    net = px.models.MVHA(rates, n_segments=3, n_static=2, n_outputs=2, lstm_layers=1).eval()
    signals = {name: torch.randn(5, length) for name, length in net.lengths.items()}
    static = torch.randn(5, 2)
    examples = {name: x[:1] for name, x in signals.items()}, static[:1]
    path = px.export_onnx(net, examples, tmp_path / "net.onnx")
    signals["ecg"][0, 100:600] = signals["hr"][1] = static[2, 0] = torch.nan
    signals["ecg"][3] = signals["hr"][3] = torch.nan
    torch.testing.assert_close(run(path, **signals, static=static), net(signals, static))


def test_what_cannot_be_exported_is_named(tmp_path, monkeypatch):
    net, path = px.models.create("resnet", depth=1), tmp_path / "net.onnx"
    given = torch.randn(1, 2, 40), torch.randn(1, 4)
    with pytest.raises(ValueError, match="static is missing"):
        px.export_onnx(net, given[0], path)
    assert net.training
    with pytest.raises(TypeError, match=r"must be a torch\.nn\.Module, not SwitchingVAR"):
        px.export_onnx(px.SwitchingVAR(), given, path)
    with pytest.raises(FileNotFoundError, match="there is no folder"):
        px.export_onnx(net, given, tmp_path / "absent" / "net.onnx")
    with torch.device("meta"), pytest.raises(ValueError, match="one ONNX file holds"):
        px.export_onnx(px.models.create("vgg", length=100_000), given, path)
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(ImportError, match="needs onnxscript: run `pip install onnx onnxscript`"):
        px.export_onnx(net, given, path)
    assert not path.exists()
