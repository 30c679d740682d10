"""Every example in the README and the manual runs, and the reference misses no name."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import bayesreg as br
from bayesreg.cli import app, main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, models, tmp_path, monkeypatch):
    shutil.copytree(models, tmp_path / "models")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            if line.startswith("bayesreg "):
                assert main(shlex.split(line, comments=True)[1:]) == 0, line
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_has_every_public_name_and_command():
    text = (ROOT / "docs/reference.md").read_text()
    members = {
        member
        for kind in (br.Model, br.Fit, br.Draws, br.Comparison, br.Online)
        for member in dir(kind)
        if not member.startswith("_")
    }
    assert [n for n in {*br.__all__, *members} if not re.search(rf"(?:[`.=(]|, ){n}\b", text)] == []
    commands = (ROOT / "docs/commands.md").read_text()
    names = [command.callback.__name__.replace("_", "-") for command in app.registered_commands]
    assert [name for name in names if f"\n| `{name} " not in commands] == []


def test_the_exact_path_loads_no_heavy_library(models):
    script = f"""
import sys, bayesreg as br
model, data = br.read_model({str(models / "mcycle_smooth.toml")!r})
fit = model.fit(data)
fit.summary(), fit.predict(data), fit.loo(data)
print(*sorted({{"pymc", "pytensor", "arviz", "matplotlib", "xarray"}} & set(sys.modules)))
"""
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert loaded.stdout.split() == []
