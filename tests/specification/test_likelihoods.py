"""The likelihoods that simulate and predict, against SciPy and mpmath."""

from dataclasses import replace

import mpmath
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from bayesreg import BayesregError, Known
from bayesreg.specification.likelihoods import (
    Binomial,
    Gamma,
    Gaussian,
    NegativeBinomial,
    Observations,
    Ordinal,
    Poisson,
    Proportion,
    StudentT,
    Weibull,
)
from bayesreg.specification.rows import Response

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


def test_only_a_likelihood_with_nothing_to_learn_depends_on_eta_alone():
    alone = [Binomial(), Poisson(), NegativeBinomial(shape=2), Gamma(shape=1), Weibull(shape=1)]
    others = [Gaussian(), StudentT(4), Ordinal(), Poisson(zeros="1"), NegativeBinomial(), Gamma()]
    assert all(each.depends_on_eta_alone for each in alone)
    assert not any(each.depends_on_eta_alone for each in others)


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
        (Gamma(), [0, 0], None, "than 0, but at row 0 it is 0. See also row 1.*Censored"),
        (Weibull(), [3, -1], None, "than 0, but at row 1"),
        (Proportion(), [0.5, 1], None, "between 0 and 1, but at row 1.*Binomial"),
    ],
)
def test_an_impossible_response_is_refused_by_its_row(likelihood, values, trials, message):
    response = Response(np.array(values, float), trials and np.array(trials, float))
    with pytest.raises(BayesregError, match=message):
        likelihood.check(response, pd.RangeIndex(2))


FAR = np.array([[1e-250], [1e-30], [1e-3], [0.4]])
MEAN = special.expit(ETA[1:])
CONTINUOUS = {
    "gaussian": (Gaussian(), stats.norm(ETA[1:])),
    "student": (StudentT(7), stats.t(7, ETA[1:])),
    "gamma": (Gamma(shape=3.5), stats.gamma(3.5, scale=np.exp(ETA[1:]) / 3.5)),
    "weibull": (Weibull(shape=1.7), stats.weibull_min(1.7, scale=np.exp(ETA[1:]))),
    "proportion": (Proportion(precision=900), stats.beta(900 * MEAN, 900 * (1 - MEAN))),
}
CLOSE = {"rtol": 1e-8, "atol": 1e-12, "equal_nan": False}


@pytest.mark.parametrize(("likelihood", "expected"), CONTINUOUS.values(), ids=CONTINUOUS)
def test_each_density_and_cdf_is_that_of_scipy_far_into_both_tails(likelihood, expected):
    found, t = given(likelihood, ETA[1:]), np.vstack([expected.ppf(FAR), expected.isf(FAR)])
    np.testing.assert_allclose(found.log_likelihood(t), expected.logpdf(t), **CLOSE)
    tails = np.log([expected.cdf(t), expected.sf(t)])
    np.testing.assert_allclose([found.log_tail(t), found.log_tail(t, above=True)], tails, **CLOSE)
    np.testing.assert_allclose(found.cdf(t), expected.cdf(t), rtol=1e-8)
    np.testing.assert_allclose([found.mean, found.variance], expected.stats(), **CLOSE)
    if not likelihood.has_noise:
        np.testing.assert_allclose(found.quantile(FAR[1:]), t[1:4], rtol=1e-8)
    np.testing.assert_array_equal(found.cdf(np.c_[[-np.inf, np.inf]]).round(12).T, [[0, 1]] * 5)
    drawn = given(likelihood, np.tile(ETA[1:], (800, 1))).simulate(np.random.default_rng(0))
    assert stats.kstest(expected.cdf(drawn).ravel(), "uniform").pvalue > 1e-4


@pytest.mark.parametrize(("likelihood", "expected"), CONTINUOUS.values(), ids=CONTINUOUS)
def test_a_censored_row_has_the_probability_of_its_interval(likelihood, expected):
    low, high = expected.ppf([[1e-40], [3e-40]]), expected.isf([[5e-40], [1e-40]])
    middle, far = expected.median(), np.full(5, np.inf)
    # The rows: observed, below a limit, above one, and within an interval far out on each side.
    lower = np.diag([middle, -far, high[0], low[0], high[0]])
    upper = np.diag([middle, low[0], far, low[1], high[1]])
    response = Response(np.where(np.isfinite(lower), lower, upper), lower=lower, upper=upper)
    found = given(likelihood, ETA[1:])
    chances = [expected.pdf(middle)[0], 1e-40, 5e-40, 2e-40, 4e-40]
    np.testing.assert_allclose(found.log_probability(response), np.log(chances), rtol=1e-7)
    ranges = [[0.5, 0, 1, 0, 1]] * 2
    np.testing.assert_allclose(found.cdf_range(response), ranges, **CLOSE)
    np.testing.assert_array_equal(likelihood.open_sides(response), [0, -1, 1, 0, 0])


@pytest.mark.parametrize("name", ["poisson", "negative binomial"])
def test_extra_zeros_are_mixed_in(name):
    (likelihood, counts), logit = CASES[name], np.linspace(-3, 2, 6)
    parameters = {**likelihood.parameters_in({}), "zeros": logit}
    found = Observations(replace(likelihood, zeros="x"), ETA, np.ones(6), parameters)
    t, share = np.arange(1_000.0)[:, None], special.expit(logit)
    chances = share * (t == 0) + (1 - share) * counts.pmf(t)
    logs = [found.log_likelihood(each) for each in np.repeat(t, 6, axis=1)]
    np.testing.assert_allclose(np.exp(logs), chances, **CLOSE)
    np.testing.assert_allclose(found.cdf(t), chances.cumsum(axis=0), **CLOSE)
    np.testing.assert_allclose(found.mean, np.sum(t * chances, axis=0), **CLOSE)
    np.testing.assert_allclose(found.variance, np.sum((t - found.mean) ** 2 * chances, 0), **CLOSE)
    drawn = found.take(np.full(4_000, 4)).simulate(np.random.default_rng(0))
    assert stats.binomtest(np.sum(drawn == 0), 4_000, chances[0, 4]).pvalue > 1e-4


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_a_rating_falls_between_its_cutpoints_even_far_out(link):
    likelihood, eta = Ordinal(range(4), link=link), np.array([-60, -1, 0.3, 2, 60])
    cutpoints = dict(zip(likelihood.cutpoint_names, np.c_[[-1, 0.5, 0.501]], strict=True))
    found = Observations(likelihood, eta, np.ones(5), cutpoints)
    cdf = mpmath.ncdf if link == "probit" else mpmath.sigmoid
    with mpmath.workdps(900):
        below = [[0, *(cdf(mpmath.mpf(c) - x) for c in (-1, 0.5, 0.501)), 1] for x in eta]
        logs = np.array([[float(mpmath.log(p)) for p in np.diff(row)] for row in below])
    ranks, chances = np.c_[1.0:5], np.exp(logs)
    np.testing.assert_allclose(found.log_likelihood(ranks).T, logs, **CLOSE)
    np.testing.assert_allclose(found.cdf(ranks).T, chances.cumsum(axis=1), **CLOSE)
    np.testing.assert_allclose(found.mean, chances @ ranks[:, 0], **CLOSE)
    np.testing.assert_allclose(found.variance, chances @ ranks[:, 0] ** 2 - found.mean**2, **CLOSE)
    drawn = found.take(np.full(4_000, 2)).simulate(np.random.default_rng(0))
    assert stats.chisquare(np.sum(drawn == ranks, axis=1), 4_000 * chances[2]).pvalue > 1e-4


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Ordinal("abc"), "a list, lowest first"),
        (lambda: Ordinal(5), "a list, lowest first"),
        (lambda: Ordinal([1, 2, 2.0]), "twice as '2'"),
        (lambda: Ordinal(["a"]), "two at least"),
        (lambda: Ordinal(range(500)), "Merge neighbouring"),
        (lambda: Ordinal(link="cloglog"), "'logit' or 'probit'"),
        (lambda: Gamma(shape=0), "shape of Gamma"),
        (lambda: Proportion(precision=Known(sd=2)), "plain number"),
        (lambda: Poisson(zeros=True), "zeros='1'"),
    ],
)
def test_a_wrong_argument_is_refused(make, message):
    with pytest.raises(BayesregError, match=message):
        make()
