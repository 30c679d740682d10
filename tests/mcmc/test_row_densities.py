"""Each likelihood's compiled density is SciPy's, far into both tails."""

import numpy as np
import pytest
from scipy import special, stats

import bayesreg as br
from bayesreg.mcmc.compiled.likelihoods import (
    DISTRIBUTIONS,
    NORMALISER,
    ROW,
    TAIL,
    Observed,
    log_density,
)
from bayesreg.mcmc.internals import Native, c_function
from bayesreg.results.result import posterior_of


def binomial(log_chances):
    return lambda t, eta, _: np.log(special.comb(9, t)) + np.dot([t, 9 - t], log_chances(eta))


COUNTS, FAR = [0, 1, 11, 12, 1e7], [-30, -2, 0.5, 16.1]
CONTINUOUS = {
    "Gaussian": (lambda eta, _: stats.norm(eta), [0, 40], FAR, [1]),
    "StudentT": (lambda eta, df: stats.t(df, eta), [0, 30], FAR, [0.5, 4, 100]),
    "Gamma": (lambda eta, a: stats.gamma(a, 0, np.exp(eta) / a), [1e-9, 9], [-1, 9], [0.1, 20]),
    "Weibull": (lambda eta, a: stats.weibull_min(a, 0, np.exp(eta)), [1e-9, 9], [-1, 9], [0.3, 5]),
    "Proportion": (
        lambda eta, n: stats.beta(*n * special.expit([eta, -eta])),
        [1e-6, 0.4, 1 - 1e-6],
        [-9, 0.5, 9],
        [0.5, 40],
    ),
}
# The log density at (t, η, parameter), and the values of each to try.
CASES = {
    **{
        name: (lambda t, *rest, frozen=frozen: frozen(*rest).logpdf(t), *grid)
        for name, (frozen, *grid) in CONTINUOUS.items()
    },
    "LogitBinomial": (
        binomial(lambda x: special.log_expit([x, -x])),
        [0, 4, 9],
        [-800, 1, 800],
        [1],
    ),
    "ProbitBinomial": (binomial(lambda x: special.log_ndtr([x, -x])), [0, 4, 9], [-50, 1, 50], [1]),
    "CloglogBinomial": (
        binomial(lambda x: [stats.gumbel_l.logcdf(x), stats.gumbel_l.logsf(x)]),
        [0, 4, 9],
        [-50, *FAR],
        [1],
    ),
    "Poisson": (lambda t, eta, _: stats.poisson.logpmf(t, np.exp(eta)), COUNTS, FAR, [1]),
    "NegativeBinomial": (
        lambda t, eta, shape: stats.nbinom.logpmf(t, shape, shape / (shape + np.exp(eta))),
        COUNTS,
        [-3, 0.5, 16.1],
        [0.01, 3, 1e3],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_slopes(name):
    (expected, *grid), distribution = CASES[name], DISTRIBUTIONS[name]
    functions = c_function(distribution.row, ROW), c_function(distribution.normaliser, NORMALISER)
    for t, eta, parameter in np.reshape(np.meshgrid(*grid), (3, -1)).T:
        rows = *np.array([[t], [9], [1], [eta], [t], [t]], dtype=float), np.zeros(1, int)
        density = Native(log_density, Observed(*(each.address for each in functions), 0, *rows))
        value, gradient = density(np.array([np.log(parameter), 0]))
        assert value == pytest.approx(expected(t, eta, parameter), rel=1e-9, abs=1e-7)
        for slope, (up, z) in zip(gradient, 1e-4 * np.eye(2), strict=True):
            ends = [expected(t, eta - s * z, parameter * np.exp(s * up)) for s in (-1, 1)]
            noise = 1e-5 + 1e-9 * (t + abs(value))
            assert slope == pytest.approx(np.diff(ends)[0] / 2e-4, rel=1e-5, abs=noise)


@pytest.mark.parametrize("name", CONTINUOUS)
def test_both_tails(name):
    frozen, *grid = CONTINUOUS[name]
    log_tail = c_function(DISTRIBUTIONS[name].log_tail, TAIL).ctypes
    for t, eta, parameter in np.reshape(np.meshgrid(*grid), (3, -1)).T:
        found = [log_tail(t, above, eta, parameter) for above in (False, True)]
        expected = frozen(eta, parameter).logcdf(t), frozen(eta, parameter).logsf(t)
        np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-12, equal_nan=False)


def test_a_row_that_pymc_rounds_to_impossible_raises_no_alarm():
    x = np.append(np.linspace(-3, 3, 3000), 60)
    y = np.append(np.random.default_rng(0).random(3000) < special.expit(2 * x[:-1]), False)
    model = br.Model("y ~ x", likelihood=br.Binomial())
    draws = model.sample({"x": x, "y": y}, seed=1, chains=1, draws=20, tune=50)
    assert "rounds the chance" in posterior_of(draws).sampler_settings["identity_skipped"]
