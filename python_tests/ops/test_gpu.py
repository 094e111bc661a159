"""Which route a CUDA tensor takes, and how the kernels behave on a real device."""

import re
import warnings

import pytest
import torch
from torch._subclasses import FakeTensorMode

import physio_ext as px
from physio_ext import doctor
from physio_ext.ops import gpu

WITH_KERNELS = pytest.mark.parametrize(
    "check", [check for check in doctor.CHECKS if check.route], ids=lambda check: check.name
)


def fake(*shape, dtype=torch.float32):
    with FakeTensorMode():
        return torch.empty(shape, dtype=dtype, device="cuda:0")


def test_the_manual_shows_the_routes(checkout, monkeypatch):
    monkeypatch.setattr(gpu, "_probe", lambda device: True)
    page = (checkout / "docs/gpu.md").read_text()
    rows = re.findall(r"^\| `(\w+)`.*? \| (Ours.*?) \| (.*?) \|$", page, re.MULTILINE)
    routes = {check.name: check.route for check in doctor.CHECKS}
    assert {routes[name] for name, *_ in rows} == set(gpu.ROUTES)
    for name, single, half in rows:
        widest = int((re.findall(r"\d+", single) or [10**6])[0])
        assert not px.ops.uses_reference(fake(2, widest), routes[name])
        assert px.ops.uses_reference(fake(2, widest + 1), routes[name]) == (widest < 10**6)
        in_half = fake(2, 8, dtype=torch.bfloat16)
        assert px.ops.uses_reference(in_half, routes[name]) == (half == "PyTorch")
    assert px.ops.uses_reference(fake(2, 8))


def test_a_gpu_that_cannot_run_the_kernels_gets_the_reference_and_one_warning(monkeypatch):
    monkeypatch.setattr(gpu, "cuda_fault", lambda device: "it was built without nvcc")
    gpu._probe.cache_clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert all(px.ops.uses_reference(fake(2, 8), name) for name in gpu.ROUTES)
    gpu._probe.cache_clear()
    (warning,) = caught
    assert "cuda:0 through plain PyTorch: it was built without nvcc" in str(warning.message)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_without_a_driver_the_module_says_why():
    assert gpu._C.cuda_fault(0)


@pytest.mark.cuda_tensors
@WITH_KERNELS
def test_cuda_tensors_agree_with_the_reference_on_a_side_stream(check):
    assert not px.ops.cuda_fault(0)
    with torch.cuda.stream(torch.cuda.Stream()):
        assert doctor.error_of(check, "cuda", torch.float32) < 1e-4


@pytest.mark.cuda_tensors
@WITH_KERNELS
def test_a_cuda_graph_captures_the_kernels(check):
    """Capture fails if anything synchronises, allocates or uses another stream."""
    inputs = [torch.randn(shape, device="cuda") for shape in check.shapes]
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        doctor.results_of(check, inputs)
    with torch.cuda.graph(graph, stream=stream):
        captured = doctor.results_of(check, inputs)
    for x in inputs:
        x.normal_()
    graph.replay()
    torch.testing.assert_close(captured, doctor.results_of(check, inputs))


@pytest.mark.cuda_tensors
@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("name", ["se", "cbam", "nl", None])
def test_a_network_on_the_gpu_agrees_with_the_reference(name, autocast):
    torch.manual_seed(0)
    net = px.models.create("resnet" if name else "transformer", name, length=200, n_static=0).cuda()
    x, outputs = torch.randn(4, 2, 200, device="cuda"), []
    for backend in "native", "reference":
        with px.backend(backend), torch.autocast("cuda", enabled=autocast):
            outputs.append(net(x))
        outputs[-1].sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in net.parameters())
    torch.testing.assert_close(*outputs, rtol=0, atol=2e-2 if autocast else 2e-3)
