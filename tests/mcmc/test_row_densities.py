"""Each likelihood's compiled density is SciPy's, far into both tails."""

import numpy as np
import pytest
from scipy import special, stats

import bayesreg as br
from bayesreg.mcmc.compiled.rows import NORMALISER, ROW, Observed, log_density
from bayesreg.mcmc.internals import Native, c_function
from bayesreg.mcmc.likelihoods import Distribution
from bayesreg.results.result import posterior_of


def binomial(log_chances):
    return lambda t, eta, _: np.log(special.comb(9, t)) + np.dot([t, 9 - t], log_chances(eta))


COUNTS, FAR = [0, 1, 11, 12, 1e7], [-30, -2, 0.5, 16.1]
# The log density at (t, η, parameter), and the values of each to try.
CASES = {
    "StudentT": (lambda t, eta, df: stats.t.logpdf(t, df, eta), [0, 1e6], FAR, [0.5, 4, 1e5]),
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
    (expected, *grid), distribution = CASES[name], Distribution.by_name[name]
    functions = c_function(distribution.row, ROW), c_function(distribution.normaliser, NORMALISER)
    for t, eta, parameter in np.reshape(np.meshgrid(*grid), (3, -1)).T:
        rows = np.array([[t], [9.0], [1.0], [eta]])
        density = Native(log_density, Observed(*(each.address for each in functions), *rows))
        value, gradient = density(np.array([np.log(parameter), 0]))
        assert value == pytest.approx(expected(t, eta, parameter), rel=1e-9, abs=1e-7)
        for slope, (up, z) in zip(gradient, 1e-4 * np.eye(2), strict=True):
            ends = [expected(t, eta - s * z, parameter * np.exp(s * up)) for s in (-1, 1)]
            noise = 1e-5 + 1e-9 * (t + abs(value))
            assert slope == pytest.approx(np.diff(ends)[0] / 2e-4, rel=1e-5, abs=noise)


def test_a_row_that_pymc_rounds_to_impossible_raises_no_alarm():
    x = np.append(np.linspace(-3, 3, 3000), 60)
    y = np.append(np.random.default_rng(0).random(3000) < special.expit(2 * x[:-1]), False)
    model = br.Model("y ~ x", likelihood=br.Binomial())
    draws = model.sample({"x": x, "y": y}, seed=1, chains=1, draws=20, tune=50)
    assert "rounds the chance" in posterior_of(draws).sampler_settings["identity_skipped"]
