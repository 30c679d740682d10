import os
import random
import secrets
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def repeatable_fresh_seeds(monkeypatch):
    """Calls without a seed still differ from each other, but not from one run to the next."""
    monkeypatch.setattr(secrets, "randbits", random.Random(0).getrandbits)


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
