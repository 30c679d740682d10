"""The machine code on disk is never stale, and sampling does not depend on its being there."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from bayesreg.mcmc import internals

PACKAGE = Path(internals.__file__).parent.parent

# It compiles a function as the sampler does, but one that takes only a moment.
PROGRAM = """
from bayesreg.mcmc import internals
from bayesreg.mcmc.compiled import likelihoods
from bayesreg.mcmc.compiled.likelihoods import NORMALISER

def work():
    return internals.c_function(likelihoods.StudentT.normaliser, NORMALISER).cache_hits

print("loaded" if internals.despite_damaged_cache(work) else "built")
"""


def run(folder, **environment):
    """In a fresh process, on the copy of the package that is in the folder."""
    environment = {"HOME": str(folder / "home"), "PYTENSOR_FLAGS": "", **environment}
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM],
        cwd=folder,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture
def folder(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "bayesreg", ignore=shutil.ignore_patterns("*.nb?"))
    return tmp_path


@pytest.mark.skipif(os.name == "nt", reason="Windows keeps the cache outside the home")
def test_the_cache_is_used_but_not_if_it_is_cut_short_or_stale(folder):
    assert "built" in run(folder).stdout
    assert not list((folder / "bayesreg").rglob("*.nb?"))  # The installation may be read-only.
    for path in (folder / "home").rglob("*.nb?"):
        os.truncate(path, path.stat().st_size // 2)
    assert "built" in run(folder).stdout
    assert "built" not in run(folder).stdout
    with (folder / "bayesreg/mcmc/compiled/arithmetic.py").open("a") as file:
        file.write("\n")
    assert "built" in run(folder).stdout


def test_the_key_changes_with_the_version(monkeypatch):
    before = internals._key()
    monkeypatch.setattr(internals, "__version__", "99")
    assert internals._key() != before


@pytest.mark.skipif(os.name == "nt", reason="Windows keeps the cache outside the home")
def test_a_home_that_cannot_be_written_to_costs_only_time(folder):
    (folder / "file").touch()  # Nobody, not even root, can make a folder under a file.
    (folder / "temporary").mkdir()
    done = run(folder, HOME=str(folder / "file/home"), TMPDIR=str(folder / "temporary"))
    assert "base_compiledir=FOLDER" in done.stderr
    assert not list((folder / "temporary").iterdir())
