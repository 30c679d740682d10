"""The flags that state a likelihood give the model that Python states."""

import numpy as np
import pandas as pd
import pytest
from commands import run
from pandas.testing import assert_frame_equal

import bayesreg as br

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.errors.BayesregWarning")


@pytest.fixture(autouse=True)
def rows(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    x, n = rng.normal(size=40), rng.integers(3, 9, 40)
    hits, time = rng.binomial(n, 1 / (1 + np.exp(-x))), np.exp(x + rng.normal(size=40)).round(2)
    columns = {"x": x, "n": n, "hits": hits, "time": time, "arm": ["a", "b"] * 20}
    columns["fate"] = np.where(hits > 2, "alive", "dead")
    columns["rating"] = np.array(["poor", "fair", "good"])[np.minimum(hits // 2, 2)]
    columns["lead"] = np.where(time < 0.5, "<0.5", time.astype(str))
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(columns).to_csv("rows.csv", index=False)


CASES = {
    "hits --likelihood binomial --trials n": {"likelihood": br.Binomial("n")},
    "fate --likelihood Binomial --success alive --link probit --counts n": {
        "likelihood": br.Binomial(link="probit", success="alive"),
        "counts": "n",
    },
    "hits --likelihood negative-binomial": {"likelihood": br.NegativeBinomial()},
    "hits --likelihood poisson --zeros 1": {"likelihood": br.Poisson(zeros="1")},
    "rating --likelihood ordinal --levels poor --levels fair --levels good": {
        "likelihood": br.Ordinal(["poor", "fair", "good"])
    },
    "time --likelihood weibull --right n>7": {
        "likelihood": br.Weibull(),
        "censoring": br.Censored(right="n>7"),
    },
    "log(lead) --censored": {"censoring": br.Censored()},
    "log(time) --left 0.5": {"censoring": br.Censored(left=0.5)},
}


@pytest.mark.parametrize("words", CASES)
def test_flags_state_the_model(words):
    response, *flags = words.split()
    found = run("fit", f"{response} ~ x", "rows.csv", *flags, "--json").summary
    expected = br.Model(f"{response} ~ x", **CASES[words]).fit("rows.csv").summary()
    assert_frame_equal(found[["lower", "upper"]], expected[["lower", "upper"]], check_names=False)


def test_a_flag_changes_only_its_own_part_of_a_model_file(tmp_path):
    (tmp_path / "a.toml").write_text(
        'formula = "hits ~ x"\ndata = "rows.csv"\nlikelihood = { kind = "binomial", trials = "n" }'
    )
    run("fit", "a.toml", "--link", "probit", "--save", "a.fit")
    assert br.load("a.fit").model.likelihood == br.Binomial("n", link="probit")


@pytest.mark.parametrize(
    ("words", "says"),
    [
        ("fate", "--likelihood binomial"),
        ("lead", "--censored"),
        ("rating --likelihood ordinal", "--levels LABEL"),
        ("hits --trials n", "--trials goes with --likelihood binomial."),
        ("hits --likelihood poisson --link probit", "binomial or ordinal"),
        ("hits --likelihood nbinom", "negative-binomial"),
        ("hits --likelihood poisson --weights n", "--counts COLUMN"),
    ],
)
def test_a_refusal_names_the_flag(words, says):
    response, *flags = words.split()
    outcome = run("fit", f"{response} ~ x", "rows.csv", *flags)
    assert outcome.code == 2
    assert says in outcome.err


@pytest.mark.parametrize(
    ("question", "name"), [("means", "arm"), ("differences", "arm"), ("slopes", "x")]
)
def test_averages_over_a_table(question, name):
    run("fit", "fate ~ x + arm", "rows.csv", "--likelihood", "binomial", "--save", "a.fit")
    words = question, "a.fit", name, "--over", "rows.csv", "--over-weights", "n", "--out"
    expected = getattr(br.load("a.fit"), question)(name, over="rows.csv", over_weights="n")
    assert run(*words, "-").table["mean"].tolist() == pytest.approx(expected["mean"].tolist())
    assert "one of the inputs" in run(*words, "rows.csv").err


@pytest.mark.parametrize("limits", [2, [1, 2]])
def test_the_chance_of_exceeding_a_value(limits):
    run("fit", "hits ~ x", "rows.csv", "--likelihood", "poisson", "--save", "a.fit")
    flags = (f"--above={each}" for each in np.ravel(limits))
    found = run("predict", "a.fit", "rows.csv", *flags).table.filter(like="probability")
    expected = br.load("a.fit").predict("rows.csv", above=limits).filter(like="probability")
    assert found.shape[1] == np.size(limits)
    assert_frame_equal(found, expected.reset_index(drop=True))


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("differences rating --simultaneous", {"term": "rating", "simultaneous": True}),
        ("variance-shares", {}),
        ("heterogeneity", {}),
    ],
)
def test_the_questions_of_study_designs(words, named):
    fit = br.Model("x ~ rating + (1 | n)", noise=br.Known(sd="time")).fit("rows.csv")
    fit.save("a.fit")
    command, *rest = words.split()
    expected = getattr(fit, command.replace("-", "_"))(**named)["upper"]
    found = run(command, "a.fit", *rest, "--out", "-").table["upper"]
    assert found.tolist() == pytest.approx(expected.tolist())
