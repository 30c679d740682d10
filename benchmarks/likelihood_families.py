"""A model of each likelihood but the Gaussian, and responses that suit them."""

import numpy as np
from scipy.special import expit

import bayesreg as br

LIKELIHOODS = {
    "binary": br.Model("hit ~ x + (1 | g)", likelihood=br.Binomial()),
    "probit": br.Model("hits ~ x + z", likelihood=br.Binomial("size", link="probit"), counts="n"),
    "cloglog": br.Model("hits ~ smooth(x, 6)", likelihood=br.Binomial("size", link="cloglog")),
    "poisson": br.Model("count ~ x + offset(log(size)) + (x | g)", likelihood=br.Poisson()),
    "negative binomial": br.Model("count ~ x + (1 | g)", likelihood=br.NegativeBinomial()),
    "zeros": br.Model("count ~ x", likelihood=br.Poisson(zeros="z")),
    "zeros and shape": br.Model("count ~ x + (1 | g)", likelihood=br.NegativeBinomial(zeros="1")),
    "ordinal": br.Model("rating ~ x + (1 | g)", likelihood=br.Ordinal([1, 2, 3, 4])),
    "gamma": br.Model("span ~ x + (1 | g)", likelihood=br.Gamma()),
    "proportion": br.Model("share ~ smooth(x, 6)", likelihood=br.Proportion()),
    "weibull": br.Model(
        "span ~ x + (1 | g)", likelihood=br.Weibull(), censoring=br.Censored(right="n == 1")
    ),
    "censored": br.Model("y ~ x + (1 | g)", censoring=br.Censored(left="n == 1")),
    "student": br.Model("y ~ x + (1 | g)", likelihood=br.StudentT(), noise=br.Varying("kind")),
}


def with_responses(rng, table):
    """A response of each kind, which rises with y."""
    rows, eta = len(table), (table["y"] - table["y"].mean()) / table["y"].std()
    size, chance = rng.integers(1, 9, rows), expit(eta)
    return table.assign(
        size=size,
        n=rng.integers(1, 4, rows),
        hit=rng.random(rows) < chance,
        hits=rng.binomial(size, chance),
        count=rng.poisson(np.exp(1 + eta / 2)) * (rng.random(rows) > 0.1),
        rating=1 + np.digitize(eta + rng.logistic(size=rows), [-1, 0, 1.5]),
        span=np.exp(eta / 2) * rng.weibull(3, rows),
        share=rng.beta(9 * chance, 9 - 9 * chance),
    )
