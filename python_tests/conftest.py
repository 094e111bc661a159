import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    """The folder of open recordings that PHYSIO_EXT_DATA names."""
    folder = os.environ.get("PHYSIO_EXT_DATA")
    if not folder:
        pytest.skip("PHYSIO_EXT_DATA is not set")
    return Path(folder)
