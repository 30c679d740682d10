import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def reference():
    """The folder of outside data with known answers."""
    folder = os.environ.get("BAYESREG_REFERENCE_DATA")
    if not folder:
        pytest.skip("BAYESREG_REFERENCE_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def models():
    return Path(__file__).parent.parent / "models"
