"""Every example in the README and the manual runs, and the reference misses no name."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import pytest
from commands import exit_code

import bayesreg as br
from bayesreg.cli.app import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.DOTALL | re.MULTILINE)
TUTORIAL, ANALYSES = ROOT / "docs/tutorial.md", ROOT / "docs/analyses.md"


@pytest.fixture
def run(models, tmp_path, monkeypatch):
    """Runs a page's examples, and gives the names that they define and the figures shown."""
    shutil.copytree(models, tmp_path / "models")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example", "shown": []}
    monkeypatch.setattr(plt, "show", lambda: namespace["shown"].append(plt.gcf()))

    def run_page(page):
        for language, code in BLOCK.findall(page.read_text()):
            if language == "python":
                exec(compile(code, page.name, "exec"), namespace)
                continue
            for line in code.replace("\\\n", " ").splitlines():
                if line.startswith("bayesreg "):
                    assert exit_code(shlex.split(line, comments=True)[1:]) == 0, line
        return SimpleNamespace(**namespace)

    yield run_page
    plt.close("all")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page not in (TUTORIAL, ANALYSES)], ids=lambda page: page.name
)
def test_examples_run(page, run):
    run(page)


def test_the_tutorial_shows_its_pictures_and_ends_with_a_verified_report(run):
    made = run(TUTORIAL)
    assert len(made.shown) == TUTORIAL.read_text().count("\n![")
    assert made.report.status == "agree"
    assert not any(finding.warns for finding in made.report.findings)


def test_the_worked_analyses_find_what_their_page_says(run):
    made, text = run(ANALYSES), " ".join(ANALYSES.read_text().split())
    assert len(made.shown) == text.count("![")

    def standard_errors_behind(ranking):
        return -ranking.table["elpd_difference"].iloc[1] / ranking.table["difference_se"].iloc[1]

    def quoted(after):
        """The estimate and the ends that the page gives after some words."""
        number = r"(-?\d+(?:\.\d+)?)"
        found = re.search(rf"{after} {number}[^(]*\({number} to {number}\)", text.replace("−", "-"))
        digits = len(found[1].partition(".")[2])
        mean, lower, upper = map(float, found.groups())
        drawn = (upper - lower) / 100  # About 0.04 sd: the error of an end that rests on draws.
        return pytest.approx([mean, lower, upper], abs=0.5 * 10**-digits + drawn)

    rows = {
        "concentration of": made.unknowns.loc["B"],
        "C of": made.unknowns.loc["C"],
        "forecast at": made.forecast.iloc[0],
        "trend is": made.warming.iloc[0],
        "diet 1 by": made.gaps.loc["2 - 1"],
        "first, about": made.leaders.loc["BUCKSKIN"],
        "best time is": made.best.loc["Time"],
        "best temperature": made.best.loc["Temp"],
        "yield there is": made.best.loc["Yield"],
        "share is higher by": made.risk.iloc[0],
        "lowers the score by": made.benefit.iloc[0],
        "month 8 by": made.benefit.iloc[-1],
    }
    for words, row in rows.items():
        assert row[["mean", "lower", "upper"]].tolist() == quoted(words), words
    limits = made.unknowns.loc["A", ["mean", "decision_limit", "detection_limit"]]
    assert limits.tolist() == pytest.approx([1.0, 1.25, 2.5], abs=0.05)
    assert made.future["temperature"].between(made.forecast.lower, made.forecast.upper).sum() == 23
    behind = [standard_errors_behind(each) for each in (made.bend, made.memory, made.layouts)]
    assert behind == pytest.approx([0, 2, 6], abs=0.5)
    assert made.rates["mean"].tolist() == pytest.approx([0.4, 1.0, 0.7], abs=0.05)
    assert made.leaders.index[0] == "BUCKSKIN"
    assert made.next_runs[["Time", "Temp"]].values.tolist() == [[90, 180], [87, 177], [87, 177]]
    assert made.times.filter(like="ratio").iloc[0].tolist() == quoted("a factor of")
    assert made.lasting["probability"].tolist() == pytest.approx([0.78, 0.26], abs=0.01)
    assert made.risk[["probability", "ratio"]].iloc[0].tolist() == pytest.approx([0.97, 2.3], 0.03)
    fits = {"lactic": made.line, "nottingham": made.seasons, "rats": made.growth}
    fits |= {"bacteria": made.carriage, "remission": made.remission, "depression": made.trial}
    for name, fit in (fits | {"wheat": made.field, "reaction": made.process}).items():
        assert br.read_model(f"models/{name}.toml")[0] == fit.model


def test_the_tutorials_script_saves_the_pictures_of_a_page(tmp_path):
    code = "import matplotlib.pyplot as plt\nplt.plot([0, 1])\nplt.show()\n"
    (tmp_path / "page.md").write_text(f"```python\n{code}```\n\n![A line](line.png)\n")
    script = [sys.executable, ROOT / "docs/tutorial.py", tmp_path / "page.md", "--save"]
    subprocess.run(script, check=True)
    assert plt.imread(tmp_path / "line.png").std() > 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_has_every_public_name_and_command():
    text = (ROOT / "docs/reference.md").read_text()
    members = {
        member
        for kind in (br.Model, br.Fit, br.Draws, br.Comparison, br.Online, br.LeastSquares)
        for member in dir(kind)
        if not member.startswith("_")
    }
    names = {*br.__all__, *br.plots.__all__, *members}
    assert [n for n in names if not re.search(rf"(?:[`.=(]|, ){n}\b", text)] == []
    commands = (ROOT / "docs/commands.md").read_text()
    assert [name for name in app.commands if f"\n| `{name} " not in commands] == []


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
