import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def reference():
    """The folder of outside data with known answers. In CI, it must be there."""
    folder = os.environ.get("BAYESREG_REFERENCE_DATA")
    if not folder:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("BAYESREG_REFERENCE_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def models():
    return Path(__file__).parent.parent / "models"
