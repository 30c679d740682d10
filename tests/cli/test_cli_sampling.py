"""The commands that run MCMC. One small model serves them all, so it is compiled once."""

from types import SimpleNamespace

import pandas as pd
import pytest
from commands import run
from pandas.testing import assert_frame_equal

import bayesreg as br
from bayesreg.exact.solution import Solution


@pytest.fixture
def line(models):
    return models / "line.toml"


def test_saved_draws_are_the_printed_ones_and_verify_as_the_command_does(line, tmp_path):
    outcome = run("sample", line, "--seed", 1, "--json", "--save", tmp_path / "line.nc")
    assert (outcome.code, outcome.json["seed"], outcome.json["health"]["healthy"]) == (0, 1, True)
    run("fit", line, "--save", tmp_path / "line.fit")
    fit, draws = br.load(tmp_path / "line.fit"), br.load(tmp_path / "line.nc")
    assert_frame_equal(draws.summary(), outcome.summary, rtol=1e-10)
    verified = run("verify", line, "--seed", 1, "--json")
    assert (verified.code, verified.json["status"]) == (0, "agree")
    expected = br.verify(fit, draws).to_dict()
    assert verified.json.keys() == {*expected, "seed", "warnings"}
    assert_frame_equal(pd.DataFrame(verified.json["table"]), pd.DataFrame(expected["table"]))


def test_short_chains_draw_a_warning_and_an_inconclusive_verdict(line):
    code, _, err = run("sample", line, "--draws", 20, "--seed", 1)
    assert code == 0
    assert "Do not rely on these draws. The chains are too short" in err
    assert run("verify", line, "--draws", 20, "--seed", 1).code == 3


def test_compare_samples_what_it_cannot_solve_and_says_so(line, monkeypatch):
    monkeypatch.setattr(
        "bayesreg.specification.description.obstacle_to_exact",
        lambda model: model.prior and "This model",
    )
    outcome = run("compare", "t ~ 1", line, "--draws", 50, "--seed", 1, "--json")
    assert (outcome.json["best"], outcome.json["models"][str(line)]["log_evidence"]) == (
        str(line),
        None,
    )
    assert "was sampled, with seed 1" in outcome.err
    assert "Do not rely on these draws" in outcome.err


def test_a_planted_error_exits_with_one(line, monkeypatch):
    fit = br.Model.fit
    wrong = br.Model("t ~ x", prior=br.Normal(sd=2), noise=br.Known(sd=0.2))
    monkeypatch.setattr(br.Model, "fit", lambda _, data, **__: fit(wrong, data))
    outcome = run("verify", line, "--draws", 20, "--seed", 1, "--json")
    assert (outcome.code, outcome.json["status"]) == (1, "disagree")


@pytest.mark.parametrize(
    ("status", "healthy", "code"),
    [
        ("agree", True, 0),
        ("disagree", False, 1),
        ("inconclusive", True, 3),
        ("unchecked", True, 0),
        ("unchecked", False, 3),
    ],
)
def test_the_exit_code_of_a_report(line, tmp_path, monkeypatch, status, healthy, code):
    written = SimpleNamespace(status=status, healthy=healthy, to_dict=dict)
    monkeypatch.setattr(br, "report", lambda *_, **__: written)
    assert run("report", line, "--out", tmp_path / "line.html").code == code


def test_calibrate_passes_draws_its_plot_and_fails_on_a_planted_error(line, tmp_path, monkeypatch):
    words = "calibrate", line, "--simulations", 40, "--seed", 1, "--json"
    outcome = run(*words, "--out", tmp_path / "ranks.svg")
    assert (outcome.code, outcome.json["passed"], outcome.json["simulations"]) == (0, True, 40)
    assert "<svg" in (tmp_path / "ranks.svg").read_text()
    draw = Solution.draw
    monkeypatch.setattr(Solution, "draw", lambda *given: {"w": draw(*given)["w"] + 1})
    assert run(*words).code == 1
