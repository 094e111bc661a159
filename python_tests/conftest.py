import os
import sys
from pathlib import Path

import pytest

# `python -m pytest` puts the checkout first on the path, where the source would shadow the
# installed package. An editable install does not need that entry either.
ROOT = Path(__file__).parents[1]
sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != ROOT.resolve()]

import physio_ext as px  # noqa: E402


@pytest.fixture(scope="session")
def real_data():
    """The folder of open recordings that PHYSIO_EXT_DATA names."""
    folder = os.environ.get("PHYSIO_EXT_DATA")
    if not folder:
        pytest.skip("PHYSIO_EXT_DATA is not set")
    return Path(folder)


@pytest.fixture(params=px.ops.instruction_sets())
def isa(request):
    """Runs a test once on each instruction set that this processor has."""
    with px.ops.use_instruction_set(request.param):
        yield request.param


@pytest.fixture
def checkout():
    return ROOT
