"""Outliers and sparsity: the models that only sampling can fit."""

import numpy as np
import pytest
from test_sample import assert_matches

import bayesreg as br

SHORT = {"seed": 1, "chains": 2, "draws": 600, "tune": 300}


def test_outliers_do_not_drag_the_student_slope():
    rng = np.random.default_rng(0)
    x = np.linspace(0, 1, 200)
    data = {"x": x, "y": 1 + 2 * x + rng.normal(0, 0.3, 200) + 10 * (x > 0.95)}
    robust = br.Model("y ~ x", likelihood=br.StudentT()).sample(data, **SHORT).summary()
    gaussian = br.Model("y ~ x").fit(data).summary()
    errors = [
        abs(table.loc["x", "mean"] - 2) / table.loc["x", "sd"] for table in (robust, gaussian)
    ]
    assert errors[0] < 3 < errors[1]
    assert robust.loc["df", "upper"] < 3


def test_the_horseshoe_beats_ridge_on_a_sparse_truth():
    rng = np.random.default_rng(0)
    phi = rng.normal(size=(580, 100))
    t = phi[:, :5] @ [3, -2, 2, 1.5, -1] + rng.normal(size=580)
    sparse = br.Model(prior=br.Horseshoe(5)).sample(
        phi[:80], t[:80], seed=1, chains=1, draws=200, tune=200
    )
    ridge = br.Model(prior=br.Normal(sd=br.HalfNormal(2))).fit(phi[:80], t[:80])
    errors = [np.std(t[80:] - result.predict(phi[80:], None)["mean"]) for result in (sparse, ridge)]
    assert errors[0] < 0.7 * errors[1]


@pytest.mark.filterwarnings("error:Do not use these draws")
@pytest.mark.parametrize(
    "limit",
    [
        {"likelihood": br.StudentT(1e7)},
        {"noise": br.Varying("1")},
        {"noise": br.Varying("x", prior=br.Normal(sd=1e-6))},
    ],
    ids=str,
)
def test_gaussian_limits(limit, models):
    data = models / "data/curve.csv"
    draws = br.Model("t ~ x", **limit).sample(data, seed=1, chains=2, draws=1000)
    assert_matches(draws, br.Model("t ~ x").fit(data))


def test_laplace_against_a_grid():
    data = {"x": [1.0, 2, -1], "y": [0.9, 0.7, 0.2]}
    model = br.Model("y ~ 0 + x", prior=br.Laplace(0.2), noise=br.Known(sd=1))
    w = np.linspace(-3, 3, 6001)
    mass = np.exp(-np.abs(w) / 0.2 - np.sum((data["y"] - np.outer(w, data["x"])) ** 2, axis=1) / 2)
    mean = np.average(w, weights=mass)
    sd = np.sqrt(np.average((w - mean) ** 2, weights=mass))
    found = model.sample(data, seed=1).summary().loc["x"]
    # Four standard errors, at 1,600 effective draws.
    np.testing.assert_allclose(found[["mean", "sd"]], [mean, sd], atol=0.1 * sd)


def test_a_column_may_be_called_df():
    data = {"df": [1, 2, 3, 4], "y": [1, 3, 2, 5]}
    draws = br.Model("y ~ df", likelihood=br.StudentT()).sample(data, seed=1, draws=20, tune=20)
    assert list(draws.summary().index) == ["Intercept", "df", "sigma", "df(noise)"]
