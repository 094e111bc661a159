import os
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

# `python -m pytest` puts the checkout first on the path, where the source would shadow the
# installed package. An editable install does not need that entry either.
ROOT = Path(__file__).parents[1]
sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != ROOT.resolve()]

import gpu_testing  # noqa: E402

gpu_testing.load_module()

import physio_ext as px  # noqa: E402
from small_cohorts import build  # noqa: E402, F401
from small_runs import minute_cohort, minute_run, wave_cohort  # noqa: E402, F401

pytest_collection_modifyitems = gpu_testing.select


@pytest.fixture(scope="session")
def real_data():
    """The folder of open recordings that PHYSIO_EXT_DATA names."""
    folder = os.environ.get("PHYSIO_EXT_DATA")
    if not folder:
        pytest.skip("PHYSIO_EXT_DATA is not set")
    return Path(folder)


@pytest.fixture(params=["cuda"] if gpu_testing.MODE else px.ops.instruction_sets())
def isa(request):
    """Runs a test once on each instruction set that this processor has."""
    with nullcontext() if gpu_testing.MODE else px.ops.use_instruction_set(request.param):
        yield request.param


@pytest.fixture(autouse=bool(gpu_testing.MODE))
def on_cuda_kernels(request, monkeypatch):
    """Sends CPU tensors to the CUDA kernels, and fails a test that reaches none."""
    if request.node.get_closest_marker("cuda_tensors"):
        yield
        return
    launches = gpu_testing.redirect(monkeypatch)
    yield
    assert launches, "this test is marked for the CUDA kernels, but launched none"


@pytest.fixture
def checkout():
    return ROOT
