"""Comparing across transformed responses, by whole groups, and by forecasts."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayesreg as br

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.normal(size=40), "g": np.repeat(list("dcba"), 10), "t": range(40)})
DATA["y"] = np.exp(2 * DATA["x"] + RNG.normal(0, 0.5, 40))
KNOWN = {"prior": br.Normal(sd=2), "noise": br.Known(sd=0.5)}


def marginal(values, rows=slice(None)):
    """log p of some rows under KNOWN, for a line in x."""
    columns = np.column_stack([np.ones(40), DATA["x"]])[rows]
    covariance = 4 * columns @ columns.T + 0.25 * np.eye(len(columns))
    return stats.multivariate_normal(cov=covariance).logpdf(np.asarray(values)[rows])


@pytest.mark.parametrize(
    ("response", "transform", "slope"),
    [
        ("log(y)", np.log, lambda y: 1 / y),
        ("sqrt(y)", np.sqrt, lambda y: 0.5 / np.sqrt(y)),
        ("I(1 / y)", lambda y: 1 / y, lambda y: 1 / y**2),
        ("log10(y + 1)", lambda y: np.log10(y + 1), lambda y: 1 / (y + 1) / np.log(10)),
        ("arcsinh(y)", np.arcsinh, lambda y: 1 / np.hypot(1, y)),
    ],
)
def test_scores_are_densities_of_the_column_itself(response, transform, slope):
    models = {"plain": br.Model("y ~ x", **KNOWN), "other": br.Model(f"{response} ~ x", **KNOWN)}
    t, jacobian = transform(DATA["y"]), np.log(slope(DATA["y"].to_numpy()))

    def found(column, **options):
        return br.compare(models, DATA, **options).table.loc["other", column]

    def left_out(parts):
        return sum(marginal(t) - marginal(t, parts != each) for each in set(parts))

    assert found("log_evidence") == pytest.approx(marginal(t) + jacobian.sum())
    assert found("elpd") == pytest.approx(left_out(DATA["t"]) + jacobian.sum())
    assert found("elpd", leave_out="g") == pytest.approx(left_out(DATA["g"]) + jacobian.sum())
    later = marginal(t) - marginal(t, slice(20)) + jacobian[20:].sum()
    assert found("elpd", by="forecast") == pytest.approx(later)


def test_the_transform_that_made_the_rows_wins_and_units_make_no_difference():
    responses = ["y", "I(1000 * y)", "scale(y)", "sqrt(y)", "log(y)"]
    ranking = br.compare({name: br.Model(f"{name} ~ x") for name in responses}, DATA)
    assert list(ranking.table.index[:2]) == ["log(y)", "sqrt(y)"]
    same = ranking.table.loc[responses[:3], ["elpd", "log_evidence"]]
    assert_allclose(same - same.iloc[0], 0, atol=1e-4)
    with pytest.raises(br.BayesregError, match=r"best\.predict"):
        ranking.predict(DATA)
    with pytest.raises(br.BayesregError, match="pass the data"):
        br.compare(ranking.results)


def test_an_offset_leaves_the_response_as_it_is():
    models = [br.Model("y ~ offset(x)"), br.Model("I(y - x) ~ 1"), br.Model("y ~ x")]
    table = br.compare(models, DATA).table
    assert table.loc["y ~ offset(x)", "elpd"] == pytest.approx(table.loc["I(y - x) ~ 1", "elpd"])
    assert "Jacobian" not in repr(br.compare(models[::2], DATA))


@pytest.mark.parametrize(
    ("response", "message"),
    [
        ("sqrt(y)", "no density to y = 0 at row 3"),
        ("minimum(y, 2)", "slope of zero"),
        ("I((y - 1)**2)", "rises and falls"),
        ("I(y % 7.123 + y / 99)", "rises and falls|no density"),
    ],
)
def test_transforms_without_a_jacobian_are_refused(response, message):
    data = DATA.assign(y=DATA["y"].mask(DATA.index == 3, 0))
    with pytest.raises(br.BayesregError, match=message):
        br.compare([br.Model("y ~ x"), br.Model(f"{response} ~ x")], data)


def test_groups_are_paired_by_level():
    models = [br.Model("log(y) ~ x"), br.Model("log(y) ~ x + (1 | g)")]
    ranking = br.compare(models, DATA, leave_out="g")
    first, second = (fit.loo(DATA, leave_out="g").pointwise for fit in ranking.results.values())
    assert ranking.table["difference_se"].max() == pytest.approx(2 * (first - second).std(ddof=0))
    assert "leave-one-g-out" in repr(ranking)
    assert ranking.predict({"x": [0]}, groups=False)["mean"].item() == pytest.approx(0, abs=0.3)


def test_correlated_noise_is_noted_and_averaged():
    data = DATA.assign(y=np.random.default_rng(1).normal(size=40).cumsum())
    series = br.Model("y ~ 1", correlation=br.ARMA(1, time="t"))
    models = {"series": series, "independent": br.Model("y ~ 1")}
    assert "flatters a forecast" in repr(br.compare(models, data))
    ranking = br.compare(models, data, by="forecast")
    assert ranking.best.model is series
    assert "flatters" not in repr(ranking)
    new = {"t": [40, 45]}
    each = [fit.predict(new)["mean"] for fit in ranking.results.values()]
    assert_allclose(ranking.predict(new)["mean"], ranking.table["weight"].to_numpy() @ each)
