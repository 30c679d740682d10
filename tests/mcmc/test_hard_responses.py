"""The sampler needs no tuning on responses that are extreme, or that say very little."""

import numpy as np
import pytest
from scipy import special

import bayesreg as br
from bayesreg.results.result import posterior_of
from bayesreg.verification.health import health_of

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")

_rng = np.random.default_rng(0)
X = np.linspace(-1, 1, 30)
WEIBULL = {"likelihood": br.Weibull(), "censoring": br.Censored(right=1e9)}
CASES = {
    "separation": ({"likelihood": br.Binomial()}, X > 0),
    "separation at a cliff": ({"likelihood": br.Binomial(link="cloglog")}, X > 0),
    "one value": ({"likelihood": br.Poisson()}, 0 * X),
    "vast counts": ({"likelihood": br.Poisson()}, _rng.poisson(1e7 * np.exp(X))),
    "no overdispersion": ({"likelihood": br.NegativeBinomial()}, _rng.poisson(5, 30)),
    "no extra zeros": ({"likelihood": br.Poisson(zeros="1")}, _rng.poisson(3, 30)),
    "a level without rows": ({"likelihood": br.Ordinal(range(5))}, _rng.choice([0, 1, 3, 4], 30)),
    "a narrow gamma": ({"likelihood": br.Gamma()}, _rng.gamma(1e6, np.exp(X))),
    "a steep Weibull": (WEIBULL, np.minimum(1e9 * np.exp(X) * _rng.weibull(40, 30), 1e9)),
    "mostly below a limit": ({"censoring": br.Censored(left=1)}, np.fmax(_rng.normal(X), 1)),
}


@pytest.mark.parametrize("case", CASES)
def test_it_agrees_with_fit(case):
    arguments, y = CASES[case]
    model, data = br.Model("y ~ year", **arguments), {"year": 2000 + 10 * X, "y": y}
    verdict = br.verify(model.fit(data), model.sample(data, seed=1))
    assert (verdict.status, verdict.skipped) == ("agree", {}), verdict


def test_ratings_need_no_columns():
    model, data = br.Model("y ~ 1", likelihood=br.Ordinal()), {"y": [1, 2, 2, 3] * 9}
    assert br.verify(model.fit(data), model.sample(data, seed=1)).status == "agree"


def test_a_sparse_prior_under_a_link_against_a_grid():
    x, y = np.array([1.0, 2, -1, 3]), np.array([1, 1, 0, 0])
    w = np.linspace(-15, 15, 6001)
    mass = np.exp(-np.abs(w)) * special.expit(np.outer(w, x * (2 * y - 1))).prod(axis=1)
    mean = np.average(w, weights=mass)
    sd = np.sqrt(np.average((w - mean) ** 2, weights=mass))
    model = br.Model("y ~ 0 + x", prior=br.Laplace(1), likelihood=br.Binomial())
    draws = model.sample({"x": x, "y": y}, seed=1)
    error = 4 / np.sqrt(health_of(posterior_of(draws)).min_ess_bulk)
    np.testing.assert_allclose(
        draws.summary().loc["x", ["mean", "sd"]], [mean, sd], atol=error * sd
    )
