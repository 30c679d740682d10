"""The likelihoods that simulate and predict, against SciPy and mpmath."""

import mpmath
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from bayesreg import BayesregError
from bayesreg.specification.likelihoods import Binomial, NegativeBinomial, Observations, Poisson
from bayesreg.specification.response import Response

ETA = np.array([-9, -2, -0.3, 0, 1, 2.5])
CASES = {
    "logit": (Binomial("n"), stats.binom(12, special.expit(ETA))),
    "probit": (Binomial("n", link="probit"), stats.binom(12, stats.norm.cdf(ETA))),
    "cloglog": (Binomial("n", link="cloglog"), stats.binom(12, stats.gumbel_l.cdf(ETA))),
    "poisson": (Poisson(), stats.poisson(np.exp(ETA))),
    "negative binomial": (
        NegativeBinomial(shape=0.7),
        stats.nbinom(0.7, 0.7 / (0.7 + np.exp(ETA))),
    ),
}


def given(likelihood, eta=ETA, trials=12.0):
    return Observations(likelihood, eta, np.ones_like(eta), likelihood.parameters_in({}), trials)


@pytest.mark.parametrize(("likelihood", "expected"), CASES.values(), ids=CASES)
def test_each_distribution_is_that_of_scipy(likelihood, expected):
    found, t = given(likelihood), np.arange(13.0)[:, None]
    close = {"rtol": 1e-8, "atol": 1e-14, "equal_nan": False}
    np.testing.assert_allclose(found.log_likelihood(t), expected.logpmf(t), **close)
    for values in (t, t - 1.5, t + 8):
        np.testing.assert_allclose(found.cdf(values), expected.cdf(values), **close)
    np.testing.assert_allclose(found.mean, expected.mean(), **close)
    np.testing.assert_allclose(found.variance, expected.var(), **close)
    levels = np.array([[0.001], [0.3], [0.975]])
    np.testing.assert_array_equal(found.quantile(levels), expected.ppf(levels))
    drawn = given(likelihood, np.tile(ETA[1:5], (4_000, 1))).simulate(np.random.default_rng(0))
    for t in (0, 3):
        chance = expected.cdf(t)[1:5]
        allowed = 4.5 * np.sqrt(chance * (1 - chance) / 4_000) + 1 / 4_000
        assert (np.abs(np.mean(drawn <= t, axis=0) - chance) <= allowed).all()


@pytest.mark.parametrize("eta", [-300.0, -40.0, 40.0, 300.0])
def test_a_binary_row_keeps_its_digits_far_out(eta):
    with mpmath.workdps(200):
        logs = {
            "logit": [-mpmath.log1p(mpmath.exp(side * eta)) for side in (1, -1)],
            "probit": [mpmath.log(mpmath.ncdf(side * eta)) for side in (-1, 1)],
            "cloglog": [-mpmath.exp(eta), mpmath.log(-mpmath.expm1(-mpmath.exp(eta)))],
        }
    for link, expected in logs.items():
        found = given(Binomial(link=link), np.full(2, eta), 1.0).log_likelihood(np.arange(2.0))
        assert found.tolist() == pytest.approx(list(map(float, expected)), rel=1e-12, abs=1e-13)


def test_a_vast_shape_is_the_poisson_limit():
    vast, limit, t = given(NegativeBinomial(shape=1e18)), given(Poisson()), np.c_[[0.0, 3, 40]]
    np.testing.assert_allclose(vast.log_likelihood(t), limit.log_likelihood(t), atol=1e-9)
    np.testing.assert_allclose(vast.cdf(t), limit.cdf(t), rtol=1e-9)


@pytest.mark.parametrize(
    ("likelihood", "values", "trials", "message"),
    [
        (Poisson(), [1, 2.5], None, "a count, but at row 1 it is 2.5"),
        (NegativeBinomial(), [-1, 2], None, "a count, but at row 0 it is -1"),
        (Binomial(), [0, 2], None, "0 or 1, but at row 1 it is 2.*trials="),
        (Binomial("n"), [0.25, 1], [4, 4], "row 0 it is 0.25.*not their share"),
        (Binomial("n"), [1, 5], [4, 4], "at most n, the number of trials, but at row 1"),
        (Binomial("n"), [1, 1], [4, 2.5], "trials must be a count, but at row 1"),
    ],
)
def test_an_impossible_response_is_refused_by_its_row(likelihood, values, trials, message):
    response = Response(np.array(values, float), trials and np.array(trials, float))
    with pytest.raises(BayesregError, match=message):
        likelihood.check(response, pd.RangeIndex(2))
