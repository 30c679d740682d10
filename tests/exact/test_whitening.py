"""Whitening and conditioning under correlated noise, against dense matrices and statsmodels."""

import numpy as np
import pandas as pd
import pytest
from dense_noise import correlation_matrix
from scipy import stats
from scipy.linalg import solve_triangular
from statsmodels.tsa.arima.model import ARIMA
from statsmodels.tsa.arima_process import arma_acovf

import bayesreg as br
from bayesreg.exact.correlation import residuals, whitener_of
from bayesreg.model import prepare
from bayesreg.specification.priors.hyperparameters import Theta
from bayesreg.specification.simulate import prior_draws

ORDERS = [(1, 0), (2, 0), (0, 1), (0, 2), (1, 1), (3, 1), (2, 3)]
KINDS = [
    *(br.ARMA(p, q, time="t", by="g") for p, q in ORDERS),
    br.Decay("u", by="g"),
    br.Decay("u", by="g", nugget=True),
    br.Decay("u", "v", by="g"),
    br.Decay("t", by="g", kind="matern32"),
    br.Decay("u", "v", by="g", kind="gaussian", nugget=True),
    br.Decay("u", "v", by="g", kind="spherical", nugget=True),
]


def table(sizes, gaps, rng):
    steps = [np.cumsum(rng.choice([1, 1, 1, 2, 7], n) if gaps else np.ones(n)) for n in sizes]
    t, g = np.concatenate(steps), np.repeat(np.arange(len(sizes)), sizes)
    u, v, y = rng.uniform(size=(3, len(t)))
    rows = pd.DataFrame({"t": t, "g": g, "u": t + u / 2, "v": v, "y": y})
    return rows.sample(frac=1, random_state=0, ignore_index=True)


def prepared(stated, rows):
    _, encoded, resolved = prepare(br.Model("y ~ 1", correlation=stated), rows)
    correlation = resolved.noise.correlation
    return whitener_of(resolved, encoded), Theta(correlation.hyperparameters)


@pytest.mark.parametrize("stated", KINDS, ids=repr)
@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("sizes", [(1, 2, 2, 5, 5, 30), (390, 3)], ids=["short", "long"])
def test_against_a_dense_matrix(stated, gaps, sizes):
    rng = np.random.default_rng(0)
    rows = table(sizes, gaps, rng)
    algebra, theta = prepared(stated, rows)
    x, columns = rng.normal(size=(2, theta.size)), rng.normal(size=(2, len(rows), 2))
    x[1, -1] = 2.5  # A long memory, which outlasts a lane of the filter.
    observed = rng.random(len(rows)) < 0.7
    whitened, log_determinant = algebra.whiten(x, columns)
    mean, variance = algebra.given_others(x, columns, observed)
    order = np.lexsort((rows[stated.columns[0]], rows.g))
    for k in range(2):
        matrix = correlation_matrix(stated, theta.named(x[k]), rows)
        np.testing.assert_allclose(
            algebra.correlations(x, order[:9])[k], matrix[:, order[:9]], 0, 1e-9
        )
        root = np.linalg.cholesky(matrix[np.ix_(order, order)])
        expected = solve_triangular(root, columns[k, order], lower=True)
        np.testing.assert_allclose(whitened[k, order], expected, rtol=1e-6, atol=1e-6)
        assert log_determinant[k] == pytest.approx(np.linalg.slogdet(matrix)[1], abs=1e-6)
        for i in rng.choice(len(rows), 8, replace=False):
            others = observed & (np.arange(len(rows)) != i)
            shares = np.linalg.solve(matrix[np.ix_(others, others)], matrix[others, i])
            np.testing.assert_allclose(mean[k, i], shares @ columns[k, others], 1e-6, 1e-6)
            assert variance[k, i] == pytest.approx(1 - shares @ matrix[others, i], rel=1e-6)
    shared = algebra.whiten(x, columns[1:])[0]
    np.testing.assert_allclose(shared[1], whitened[1])


@pytest.mark.parametrize(("p", "q"), ORDERS)
@pytest.mark.parametrize("missing", [0, 0.2])
def test_the_likelihood_is_that_of_statsmodels(p, q, missing):
    rng = np.random.default_rng(1)
    y = np.where(rng.random(2000) < missing, np.nan, rng.normal(size=2000))
    algebra, theta = prepared(br.ARMA(p, q), {"y": y})
    x = rng.normal(0, 0.7, (1, p + q))
    whitened, log_determinant = algebra.whiten(x, y[~np.isnan(y)][None, :, None])
    ours = -(np.sum(whitened**2) + log_determinant[0] + whitened.size * np.log(2 * np.pi)) / 2
    values = theta.values(x[0])
    innovations = 1 / arma_acovf(np.r_[1, -values[:p]], np.r_[1, values[p:]], 1)[0]
    theirs = ARIMA(y, order=(p, 0, q), trend="n")
    theirs.ssm.tolerance = 0  # It would stop updating the variance once that nearly settles.
    assert ours == pytest.approx(theirs.loglike(np.r_[values, innovations]), rel=1e-9)


@pytest.mark.parametrize("stated", KINDS, ids=repr)
@pytest.mark.parametrize("gaps", [False, True])
def test_extreme_points_give_a_determinant_or_infinity(stated, gaps):
    rng = np.random.default_rng(2)
    algebra, theta = prepared(stated, table((4, 40), gaps, rng))
    x = np.vstack(
        [np.zeros(theta.size), rng.choice([-800, -40, -9, 0, 9, 40, 800], (60, theta.size))]
    )
    whitened, log_determinant = algebra.whiten(x, rng.normal(size=(1, 44, 2)))
    assert np.isfinite(whitened).all() and np.isfinite(log_determinant[0])
    assert (np.isposinf(log_determinant) | (log_determinant <= 1e-6)).all()


@pytest.mark.parametrize("x", [(9, -3), (12, 1), (8, -8)])
def test_a_zero_moving_average_costs_no_digits_near_a_unit_root(x):
    """Each partial autocorrelation r leaves 1 − r² of the variance of all the rows after it."""
    y = np.random.default_rng(4).normal(size=50)
    algebra, _ = prepared(br.ARMA(2, 1), {"y": y})
    log_determinant = algebra.whiten(np.array([[*x, 0.0]]), y[None, :, None])[1]
    assert log_determinant[0] == pytest.approx(-2 * np.log(np.cosh(x)) @ [49, 48], abs=1e-6)


def one_draw(stated, formula="y ~ v"):
    """Every kind of noise at once: a draw from the prior, and the noise's covariance."""
    rng = np.random.default_rng(3)
    rows = table((1, 2, 9), True, rng).assign(weight=rng.uniform(1, 3, 12))
    model = br.Model(formula, correlation=stated, noise=br.Varying("v"), weights="weight")
    _, encoded, resolved = prepare(model, rows)
    drawn = {name: x[0] for name, x in prior_draws(resolved, 1, rng).items()}
    sd = drawn["sigma"] * np.exp(drawn["gamma"][0] * (rows.v - rows.v.mean())) / rows.weight**0.5
    return encoded, resolved, drawn, np.outer(sd, sd) * correlation_matrix(stated, drawn, rows)


@pytest.mark.parametrize("stated", KINDS, ids=repr)
def test_simulated_noise_has_the_covariance(stated):
    rows, resolved, drawn, covariance = one_draw(stated)
    count = 1000
    repeated = {name: np.broadcast_to(x, (count, *x.shape)) for name, x in drawn.items()}
    simulated = resolved.observations(rows, repeated).simulate(np.random.default_rng(0))
    scores = np.linalg.solve(np.linalg.cholesky(covariance), (simulated - rows.curve(drawn["w"])).T)
    errors = (scores @ scores.T / count - np.eye(12)) / np.sqrt((1 + np.eye(12)) / count)
    assert np.abs(errors).max() < 4.5


@pytest.mark.parametrize("stated", [KINDS[4], KINDS[-1]], ids=repr)
@pytest.mark.parametrize("formula", ["y ~ v + (v | g)", "y ~ v + (1 | t)"])
def test_residuals_at_given_unknowns(stated, formula):
    rows, resolved, drawn, covariance = one_draw(stated, formula)
    errors, precision = rows.less_offset - rows.curve(drawn["w"]), np.linalg.inv(covariance)
    expected = stats.multivariate_normal(cov=covariance).logpdf(errors)
    one = {name: np.asarray(x)[None] for name, x in drawn.items()}
    assert residuals.total_log_likelihood(resolved, rows, one) == pytest.approx([expected])
    alone = residuals.given_other_rows(resolved, rows, drawn)
    np.testing.assert_allclose(alone.scale**-2, np.diag(precision))
    np.testing.assert_allclose(rows.less_offset - alone.eta, precision @ errors * alone.scale**2)
    white = residuals.whitened_rows(resolved, rows, drawn)
    scores = residuals.whitened_residuals(resolved, rows, drawn)
    np.testing.assert_allclose(white.less_offset - white.curve(drawn["w"]), scores)
    assert scores @ scores == pytest.approx(errors @ precision @ errors)
