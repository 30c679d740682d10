"""Ranking, averaging and searching over models."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayesreg as br

RNG = np.random.default_rng(12)
DATA = pd.DataFrame({"x": RNG.uniform(-1, 1, 50), "z": RNG.normal(size=50)})
DATA["y"] = DATA.x + 0.3 * DATA.z + RNG.normal(0, 0.5, 50)
KNOWN = {"prior": br.Normal(sd=2), "noise": br.Known(sd=0.6)}
FITS = {name: br.Model(f"y ~ {name}", **KNOWN).fit(DATA) for name in ("z", "x", "1")}


def test_the_table_agrees_with_arviz():
    table = br.compare(FITS, DATA).table
    peer = az.compare({k: fit.to_arviz(DATA) for k, fit in FITS.items()}, round_to="none")
    assert list(table.index) == list(peer.index)
    # PSIS from 4,000 independent draws has a Monte Carlo error near √(p/4000) ≈ 0.03 here.
    assert_allclose(
        table[["elpd", "elpd_se", "difference_se"]], peer[["elpd", "se", "dse"]], atol=0.15
    )
    assert_allclose(table["weight"], peer["weight"], atol=0.01)


def test_without_rows_the_ranking_is_by_evidence():
    table = br.compare(FITS).table
    columns = np.column_stack([np.ones(50), DATA.x])
    marginal = stats.multivariate_normal(cov=4 * columns @ columns.T + 0.36 * np.eye(50))
    assert table.loc["x", "log_evidence"] == pytest.approx(marginal.logpdf(DATA.y))
    odds = np.exp(table["log_evidence"])
    assert_allclose(table["weight"], odds / odds.sum())


def test_the_average_predicts_with_the_mixtures_quantiles():
    comparison = br.compare(FITS, DATA)
    new = pd.DataFrame({"x": [0.5, np.nan, 3], "z": [-2, 0, 1]})
    weights, predicted = comparison.table["weight"], comparison.predict(new)
    each = {name: FITS[name].predict(new) for name in weights.index}
    below = sum(
        w * stats.norm.cdf(predicted["upper"], each[k]["mean"], each[k]["sd"])
        for k, w in weights.items()
    )
    assert_allclose(below, [0.975, np.nan, 0.975])
    squares = sum(w * (each[k]["mean"] ** 2 + each[k]["sd"] ** 2) for k, w in weights.items())
    assert_allclose(predicted["sd"] ** 2 + predicted["mean"] ** 2, squares)
    assert predicted["extrapolated"].tolist()[1:] == [False, True]
    assert_allclose(br.compare([FITS["x"]], DATA).predict(new)["lower"], each["x"]["lower"])


@pytest.mark.parametrize("with_rows", [True, False])
def test_different_rows_or_responses_are_refused(with_rows):
    data = DATA.assign(a=DATA.z.mask(DATA.index == 1), b=DATA.z.mask(DATA.index == 2))
    for formulas in (
        ("y ~ x", "z ~ x"),
        ("y ~ x", "y ~ a"),
        ("y ~ a", "y ~ b"),
    ):
        fits = [br.Model(formula).fit(data) for formula in formulas]
        with pytest.raises(br.BayesregError, match="cannot be compared"):
            br.compare(fits, data if with_rows else None)


def test_an_improper_prior_has_no_evidence():
    models = [br.Model("y ~ x", prior=br.Flat()), br.Model("y ~ x")]
    assert br.compare(models, DATA).table["log_evidence"].isna().sum() == 1
    with pytest.raises(br.BayesregError, match=r"no evidence for 'y ~ x \(1\)'"):
        br.compare(models, DATA, by="evidence")


def test_draws_compare_with_fits():
    table = br.compare(
        {"exact": FITS["x"], "sampled": FITS["x"].model.sample(DATA, seed=1)}, DATA
    ).table
    assert (table["elpd_difference"] > -0.2).all()


def test_select_finds_the_basis_that_made_the_rows():
    data = DATA.rename(columns={"x": "a b"}).assign(y=4 * DATA.x**3 + DATA.z + DATA.y / 10)
    found = br.select("y ~ z + `a b`", data, over="a b", by="evidence")
    # A spline with three columns has no inner knot, so it is a cubic too.
    assert set(found.table.index[:2]) == {"polynomial(`a b`, 3)", "spline(`a b`, 3)"}
    assert found.best.model.formula == f"y ~ z + {found.table.index[0]}"
    assert len(found.table) == 32
    assert [label.get_text() for label in found.plot().get_yticklabels()] == list(found.results)
    with pytest.raises(br.BayesregError, match="over="):
        br.select("y ~ z + x", DATA)


def test_select_gives_each_basis_the_prior_of_the_term_that_it_replaces():
    prior = br.Normal(sd=3)
    found = br.select(br.Model("y ~ x", prior={"x": prior}), DATA, families="gaussian", sizes=4)
    alone = br.Model("y ~ gaussian(x, 4)", prior={"gaussian(x, 4)": prior}).fit(DATA)
    assert len(found.results) == 3
    assert found.results["gaussian(x, 4)"].log_evidence == alone.log_evidence


def test_select_leaves_out_and_names_the_bases_with_no_posterior():
    model, few = br.Model("y ~ x", prior=br.Flat()), DATA[:8]
    with pytest.warns(br.BayesregWarning, match=r"Left out 'polynomial\(x, 9\)'.*improper"):
        found = br.select(model, few, families="polynomial", sizes=[1, 2, 9])
    assert set(found.results) == {"polynomial(x, 1)", "polynomial(x, 2)"}
    with pytest.raises(br.BayesregError, match="improper"):
        br.select(model, few, families="polynomial", sizes=9)


def test_select_takes_one_size_or_width_without_a_list():
    search = br.select("y ~ x", DATA, families="gaussian", sizes=4, widths=1)
    assert list(search.results) == ["gaussian(x, 4)"]


def test_predict_cov_takes_a_numpy_flag():
    fit = FITS["x"]
    noise = fit.predict_cov(DATA[:2], noise=np.True_) - fit.predict_cov(DATA[:2], noise=np.False_)
    assert_allclose(noise, 0.36 * np.eye(2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: FITS["x"].contrast([0, 1]), "a dict like"),
        (lambda: br.compare(FITS, by=["loo"]), "by must be"),
        (lambda: br.select("y ~ x", DATA, over=3), "Name the term"),
        (lambda: br.select("y ~ x", DATA, families="spline", sizes=2), "no basis to try"),
    ],
)
def test_options_of_the_wrong_kind_are_refused(call, message):
    with pytest.raises(br.BayesregError, match=message):
        call()


def test_select_keeps_the_groups(models):
    formula = "Reaction ~ Days + (Days || Subject)"
    search = br.select(formula, models / "data/sleepstudy.csv", families="polynomial", sizes=[1])
    assert search.best.model.formula == "Reaction ~ polynomial(Days, 1) + (Days || Subject)"


def test_an_average_keeps_its_forecasts_when_the_best_model_has_a_link():
    rng = np.random.default_rng(3)
    table = pd.DataFrame({"t": range(60), "y": np.exp(rng.normal(0, 0.6, 60))})
    table.loc[20:, "y"] = 2.2 + np.sin(table.t[20:] / 3)
    models = {
        "gamma": br.Model("y ~ 1", likelihood=br.Gamma()),
        "series": br.Model("y ~ 1", correlation=br.ARMA(1, time="t")),
    }
    found, new = br.compare(models, table), pd.DataFrame({"t": [60]})
    weights = found.table["weight"]
    assert weights.index[0] == "gamma" and weights.min() > 0.05
    means = [result.predict(new)["mean"].item() for result in found.results.values()]
    assert_allclose(found.predict(new)["mean"], weights @ means, rtol=1e-6)
