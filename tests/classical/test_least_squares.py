import json
import pickle

import mpmath
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesreg as br

NIST = ["norris", "pontius", "noint1", "noint2", "filip", "longley"]
NIST += [f"wampler{number}" for number in range(1, 6)]
SMALL = {"x": [1, 2, 3, 5], "y": [1, 2, 4, 3]}


def digits(values, certified):
    """The least number of correct digits; absolute where the certified value is zero."""
    certified = np.array(certified, dtype=float)
    errors = np.abs(values - certified) / np.where(certified == 0, 1, np.abs(certified))
    return -np.log10(np.maximum(np.max(np.asarray(errors)), 1e-15))


def nist(reference, name, route):
    case = json.loads((reference / "nist/certified.json").read_text())[name]
    path = reference / f"nist/{name}.csv"
    if route == "formula":
        terms = f"polynomial(x, {case['degree']})" if case["degree"] else "."
        return case, br.least_squares(f"y ~ {int(case['intercept'])} + {terms}", path)
    table = pd.read_csv(path, dtype=str).map(float)
    phi = table.drop(columns="y").to_numpy() ** np.arange(1, (case["degree"] or 1) + 1)
    if case["intercept"]:
        phi = np.column_stack([np.ones(len(phi)), phi])
    return case, br.least_squares(phi, table["y"])


def slow_solution(phi, t, weights=None):
    with mpmath.workdps(120):
        phi, t = mpmath.matrix(phi.tolist()), mpmath.matrix(t.tolist())
        weighted = phi.T if weights is None else phi.T * mpmath.diag(weights.tolist())
        return np.array(list(mpmath.lu_solve(weighted * phi, weighted * t)), dtype=float)


@pytest.mark.parametrize("route", ["formula", "matrix"])
@pytest.mark.parametrize("name", NIST)
def test_nist_certified_values(reference, name, route):
    case, fit = nist(reference, name, route)
    assert digits(fit.coef, case["estimates"]) >= (7.5 if name == "filip" else 12)
    assert digits(fit.std_errors, case["std_errors"]) >= 7
    assert digits(fit.residual_sd, case["residual_sd"]) >= 8


@pytest.mark.parametrize("name", NIST)
def test_nist_under_a_flat_prior(reference, name):
    case, classical = nist(reference, name, "formula")
    model = br.Model(classical._design.formula.text, prior=br.Flat(), noise=br.Known(sd=1))
    assert digits(model.fit(reference / f"nist/{name}.csv").mean, case["estimates"]) >= 5


@pytest.mark.parametrize(
    "published",
    [
        "0.19",
        "0.82 -1.27",
        "0.31 7.99 -25.43 17.37",
        "0.35 232.37 -5321.83 48568.31 -231639.30 640042.26 -1061800.52 1042400.18 -557682.99 "
        "125201.43",
    ],
)
def test_bishops_table_of_weights(models, published):
    weights = np.array(published.split(), dtype=float)
    fit = br.least_squares(f"t ~ polynomial(x, {len(weights) - 1})", models / "data/curve.csv")
    np.testing.assert_allclose(fit.coef, weights, atol=0.005, rtol=1e-5)


@pytest.mark.parametrize("weighted", [False, True])
def test_refinement_solves_the_matrix_as_given(weighted):
    rng = np.random.default_rng(0)
    phi, t = np.vander(rng.uniform(-9, -3, 80), 11), rng.normal(size=80)
    weights = rng.uniform(0.1, 10, 80) if weighted else None
    fit = br.least_squares(phi, t, weights=weights)
    np.testing.assert_allclose(fit.coef, slow_solution(phi, t, weights), rtol=1e-11)


def test_refinement_adds_up_blocks_of_rows():
    x = np.tile(np.arange(21.0), 200)
    phi, noise = np.vander(x, 6), np.repeat([1e7, -1e7], 2100)
    np.testing.assert_allclose(br.least_squares(phi, phi.sum(axis=1) + noise).coef, 1, rtol=1e-13)


def test_weighted_fit_against_statsmodels_and_scipy():
    from statsmodels.regression.linear_model import WLS

    rng = np.random.default_rng(1)
    table = pd.DataFrame(rng.uniform(1, 2, (40, 4)), columns=["y", "a", "b", "n"])
    phi = np.column_stack([np.ones(40), table["a"], table["b"]])
    fit, peer = br.least_squares("y ~ a + b", table, weights="n"), WLS(table.y, phi, table.n).fit()
    np.testing.assert_allclose(fit.coef, peer.params, rtol=1e-11)
    np.testing.assert_allclose(fit.std_errors, peer.bse, rtol=1e-11)
    assert fit.noise_variance == pytest.approx(peer.ssr / 40)
    assert fit.condition_number == pytest.approx(peer.condition_number)
    noise = stats.norm(fit.predict(table), np.sqrt(fit.noise_variance / table.n))
    assert fit.log_likelihood == pytest.approx(noise.logpdf(table.y).sum())


@pytest.mark.parametrize(("offset", "unit"), [(1e9, 1), (1e15, 1), (0, 1e-200), (0, 1e90)])
def test_size_and_offset_are_not_dependence(offset, unit):
    plain = br.least_squares("y ~ x", SMALL)
    fit = br.least_squares("y ~ x", {**SMALL, "x": offset + unit * np.array(SMALL["x"])})
    assert (fit.rank, fit.dependent) == (2, ())
    assert fit.coef["x"] * unit == pytest.approx(plain.coef["x"], rel=1e-13)
    assert fit.std_errors["x"] * unit == pytest.approx(plain.std_errors["x"], rel=1e-13)


@pytest.mark.parametrize("offset", [0, 1e9])
def test_dependent_columns_are_named_and_share_the_weight(offset):
    x = offset + np.array(SMALL["x"])
    table = {**SMALL, "x": x, "z": 2 * x, "tiny": [1e-20, 0, 0, 3e-20]}
    with pytest.warns(br.BayesregWarning, match="of 'x', 'z':"):
        fit = br.least_squares("y ~ x + z + tiny", table)
    alone = br.least_squares("y ~ x + tiny", table)
    np.testing.assert_allclose(fit.coef[["x", "z"]], alone.coef["x"] * np.array([0.2, 0.4]))
    assert fit.std_errors.isna().tolist() == [False, True, True, False]
    assert fit.std_errors["tiny"] == pytest.approx(alone.std_errors["tiny"])
    assert (fit.rank, fit.condition_number) == (3, np.inf)


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
@pytest.mark.parametrize("seed", range(10))
def test_a_vast_weight_does_not_reach_columns_that_are_not_tied_to_it(seed):
    rng = np.random.default_rng(seed)
    (a, b, c, t), order = rng.normal(size=(4, 9)), rng.permutation(5)
    phi = np.column_stack([a, 2 * a, 1e-12 * b, 4e-12 * b, 1e-15 * c])
    alone = np.linalg.lstsq(np.column_stack([a, b, c]), t)[0]
    expected = alone[[0, 0, 1, 1, 2]] * [1 / 5, 2 / 5, 1e12 / 17, 4e12 / 17, 1e15]
    np.testing.assert_allclose(br.least_squares(phi[:, order], t).coef, expected[order], rtol=1e-11)


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
@pytest.mark.parametrize("seed", range(30))
def test_short_rank_gives_the_pseudo_inverse(seed):
    rng = np.random.default_rng(seed)
    count, size = rng.integers(1, 12, 2)
    rank = rng.integers(0, min(count, size) + 1)
    phi = rng.normal(size=(count, rank)) @ rng.normal(size=(rank, size))
    if seed % 2:
        phi = np.insert(phi + 20, rng.integers(size), 3.0, axis=1)
    t = rng.normal(size=count) + 30
    fit = br.least_squares(phi, t)
    assert fit.rank == np.linalg.matrix_rank(phi, rtol=1e-12)
    np.testing.assert_allclose(fit.coef, np.linalg.pinv(phi, rtol=1e-12) @ t, rtol=1e-7, atol=1e-9)


def test_the_least_norm_gives_way_where_it_would_spoil_the_fit(models):
    table = pd.read_csv(models / "data/mcycle.csv")
    with pytest.warns(br.BayesregWarning, match="columns of unit length"):
        fit = br.least_squares("accel ~ polynomial(times, 30)", table)
    residuals = table["accel"] - fit.predict(table)
    assert np.mean(residuals**2) == pytest.approx(fit.noise_variance, rel=0.02)


def test_dependence_is_found_among_many_rows():
    rng = np.random.default_rng(2)
    x, dummies = rng.normal(size=200_000), np.eye(3)[rng.integers(3, size=200_000)]
    with pytest.warns(br.BayesregWarning):
        fit = br.least_squares(np.column_stack([np.ones(len(x)), dummies, x]), x**2)
    assert fit.dependent == ("w[0]", "w[1]", "w[2]", "w[3]")


def test_a_column_that_varies_only_by_rounding_is_constant():
    with pytest.warns(br.BayesregWarning, match="'Intercept', 'z':"):
        br.least_squares("y ~ x + z", {**SMALL, "z": [0.3, 0.1 + 0.2, 0.3, 0.3]})


def test_perfect_fits():
    constant = br.least_squares("y ~ x", {**SMALL, "y": [7] * 4})
    assert constant.coef.tolist() == [7, 0]
    assert (constant.residual_sd, constant.log_likelihood) == (0, np.inf)
    saturated = br.least_squares("y ~ polynomial(x, 3)", SMALL)
    assert saturated.noise_variance == 0
    assert saturated.std_errors.isna().all()


def test_missing_rows_are_counted_and_predictions_stay_in_step():
    fit = br.least_squares("y ~ x", {"x": [0, 1, np.nan, 2, 3], "y": [1, 3, 0, 5, np.nan]})
    assert (fit.rows_used, fit.rows_dropped) == (3, 2)
    predicted = fit.predict(pd.DataFrame({"x": [1, np.nan, 3]}, index=list("abc")))
    expected = pd.Series([3, np.nan, 7], list("abc"), name="mean")
    pd.testing.assert_series_equal(predicted, expected)


def test_a_fit_prints_pickles_and_cannot_be_changed():
    fit = br.least_squares("y ~ `<b>`", {"<b>": SMALL["x"], "y": SMALL["y"]})
    coef = fit.coef
    coef.iloc[1] = 0
    assert "0.51" in repr(pickle.loads(pickle.dumps(fit)))
    assert "<b>" not in fit._repr_html_()


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("y ~ x", {"x": [np.nan], "y": [1]}), {}, "no complete rows"),
        (("y ~ x", SMALL), {"weights": [1, 1, 1, 1]}, "name of a column"),
        ((pd.DataFrame(SMALL), "y ~ x"), {}, "formula and then a table"),
        ((np.eye(2), [1, np.inf]), {}, "infinite at row 1"),
        ((np.eye(2), [1, 2]), {"weights": [1, 0]}, "positive"),
    ],
)
def test_refusals(arguments, options, message):
    with pytest.raises(br.BayesregError, match=message):
        br.least_squares(*arguments, **options)
