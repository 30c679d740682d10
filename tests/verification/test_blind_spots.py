"""What the verdict takes on trust: the design matrix, the priors and the sampler's Jacobian.

The density that the chains run is held to one that is written out here, from the raw table.
"""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesreg as br
from bayesreg.mcmc.coordinates.search import plan
from bayesreg.mcmc.coordinates.system import restate
from bayesreg.model import prepare

_rng = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": _rng.uniform(1, 9, 24), "years": _rng.uniform(1, 3, 24)})
TABLE = TABLE.assign(arm=list("ab") * 12, site=list("pqr") * 8, y=_rng.poisson(4, 24))
MODEL = br.Model(
    "y ~ log(x) * arm + offset(log(years)) + (x | site)",
    likelihood=br.NegativeBinomial(shape=br.Exponential(scale=5)),
    prior={
        **dict.fromkeys(["Intercept", "log(x)", "arm"], br.Normal(1, sd=2)),
        "log(x):arm": br.Laplace(0.5),
        "(x | site)": br.Correlated(sd=(br.HalfNormal(2), br.HalfCauchy(0.3)), eta=3),
    },
)


def by_hand(point):
    """The log density of w, the logs of the two sds, atanh of their correlation, and log shape."""
    fixed, effects, (first, second, turn, log_shape) = np.split(point, [4, 10])
    sds, correlation, shape = np.exp([first, second]), np.tanh(turn), np.exp(log_shape)
    x, b, own = TABLE["x"], TABLE["arm"] == "b", effects.reshape(3, 2)[np.arange(24) % 3]
    line = fixed[0] + fixed[1] * np.log(x) + (fixed[2] + fixed[3] * np.log(x)) * b
    mean = TABLE["years"] * np.exp(line + own[:, 0] + own[:, 1] * x)
    covariance = np.outer(sds, sds) * [[1, correlation], [correlation, 1]]
    terms = [
        stats.nbinom.logpmf(TABLE["y"], shape, shape / (shape + mean)),
        stats.norm.logpdf(fixed[:3], 1, 2),
        stats.laplace.logpdf(fixed[3], 0, 0.5),
        stats.multivariate_normal.logpdf(effects.reshape(3, 2), cov=covariance),
        stats.halfnorm.logpdf(sds[0], 0, 2) + stats.halfcauchy.logpdf(sds[1], 0, 0.3),
        stats.beta.logpdf(special.expit(2 * turn), 3, 3) + np.log((1 - correlation**2) / 2),
        stats.expon.logpdf(shape, 0, 5) + first + second + log_shape,
    ]
    return sum(map(np.sum, terms))


def test_the_sampler_runs_the_model_that_the_formula_and_the_priors_state():
    _, rows, resolved = prepare(MODEL, TABLE)
    chosen = plan(restate(resolved, rows))
    density = chosen.density()

    def point_at(x):
        density(x)
        point = density.inputs.point[:-1]
        return np.append(chosen.frame.named(point)["w"], point[:4])

    for x in np.random.default_rng(1).normal(size=(3, 14)):
        jacobian = [(point_at(x + step) - point_at(x - step)) / 2e-5 for step in 1e-5 * np.eye(14)]
        expected = by_hand(point_at(x)) + np.linalg.slogdet(jacobian).logabsdet
        assert density(x)[0] == pytest.approx(expected, abs=1e-6)
