"""Mixed models from the formula to the answers, against references that build everything dense."""

import itertools
import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp

import bayesreg as br
from bayesreg.results.result import posterior_of


def simulated(levels, each, seed=0):
    rng = np.random.default_rng(seed)
    g, x = np.repeat(np.arange(levels), each), rng.normal(size=levels * each)
    h, effects = rng.integers(4, size=len(g)), rng.normal(size=(levels, 2))
    y = 1 + effects[g, 0] + (0.5 + 0.6 * effects[g, 1]) * x + 0.4 * h
    labels = {"g": [f"g{i:02}" for i in g], "h": [f"h{i}" for i in h]}
    return pd.DataFrame({"x": x, "y": y + 0.5 * rng.normal(size=len(g)), **labels})


SMALL, DATA = simulated(5, 3), simulated(12, 10)
SLOPES = br.Model(
    "y ~ x + (x | g)",
    prior={
        "Intercept": br.Normal(sd=3),
        "x": br.Normal(sd=2),
        "(x | g)": br.Correlated(sd=[br.HalfNormal(1), br.HalfNormal(0.7)], eta=2),
    },
    noise=br.HalfNormal(0.5),
)


class BruteForce:
    """SLOPES by a product of Gauss–Legendre rules over (σ, the two sds, the correlation)."""

    def __init__(self, size=14):
        nodes, widths = np.polynomial.legendre.leggauss(size)
        ranges = np.array([[0.02, 1.8], [0, 4], [0, 2.8], [-1, 1]])
        axes = ranges[:, :1] + np.diff(ranges) * (nodes + 1) / 2
        self.theta = np.array(list(itertools.product(*axes)))
        sigma, first, second, cor = self.theta.T
        volumes = np.prod(list(itertools.product(*(np.diff(ranges) * widths / 2))), axis=1)
        self.log_prior = np.log(volumes) + stats.beta(2, 2, loc=-1, scale=2).logpdf(cor)
        for values, scale in [(sigma, 0.5), (first, 1), (second, 0.7)]:
            self.log_prior += stats.halfnorm(scale=scale).logpdf(values)

    def covariance(self, a, b, groups=True):
        """Of the curve at the rows of two tables, at each point."""
        _, first, second, cor = self.theta.T[:, :, None, None]
        products, sums = np.outer(a.x, b.x), np.add.outer(a.x.to_numpy(), b.x.to_numpy())
        same = groups & np.equal.outer(a.g.to_numpy(), b.g.to_numpy())
        own = first**2 + cor * first * second * sums + second**2 * products
        return 9 + 4 * products + same * own

    def joint(self, rows):
        return self.covariance(rows, rows) + self.theta[:, :1, None] ** 2 * np.eye(len(rows))

    def log_joint(self, rows):
        joint, y = self.joint(rows), rows.y.to_numpy()
        squares = np.linalg.solve(joint, y) @ y
        return self.log_prior - (np.linalg.slogdet(2 * np.pi * joint)[1] + squares) / 2

    def weights(self, rows):
        density = self.log_joint(rows)
        return np.exp(density - logsumexp(density))

    def curve(self, rows, new, groups=True):
        """The posterior mean and covariance of the curve at new rows."""
        weights, between = self.weights(rows), self.covariance(rows, new, groups)
        gains = np.linalg.solve(self.joint(rows), between)
        means = rows.y.to_numpy() @ gains
        within = np.tensordot(weights, self.covariance(new, new, groups) - between.mT @ gains, 1)
        return weights @ means, within + np.cov(means.T, aweights=weights, ddof=0)


@pytest.fixture(scope="module")
def brute():
    return BruteForce()


@pytest.fixture(scope="module")
def fit():
    return SLOPES.fit(SMALL)


def assert_close(found, mean, sd):
    """To the default accuracy of the integrator."""
    assert_allclose((found["mean"] - mean) / sd, 0, atol=0.02)
    assert_allclose(found["sd"] / sd, 1, atol=0.02)


def test_hyperparameters_and_evidence_match_brute_force(fit, brute):
    weights = brute.weights(SMALL)
    mean = weights @ brute.theta
    names = ["sigma", "sd(Intercept | g)", "sd(x | g)", "cor(Intercept, x | g)"]
    assert list(fit.summary().index[-4:]) == names
    assert_close(fit.summary().loc[names], mean, np.sqrt(weights @ (brute.theta - mean) ** 2))
    assert fit.log_evidence == pytest.approx(logsumexp(brute.log_joint(SMALL)), abs=0.01)


NEW = pd.DataFrame({"x": [0.0, 1.5, -1.0, 2.0, 0.5], "g": ["g01", "g01", "new", "new", "other"]})


def test_known_and_new_levels_are_predicted_as_brute_force_has_them(fit, brute):
    mean, cov = brute.curve(SMALL, NEW)
    found, sd = fit.predict(NEW), np.sqrt(np.diag(cov))
    assert_close(found.assign(sd=found.curve_sd), mean, sd)
    assert_close(found, mean, np.sqrt(sd**2 + brute.weights(SMALL) @ brute.theta[:, 0] ** 2))
    assert_allclose((fit.predict_cov(NEW, noise=False) - cov) / np.outer(sd, sd), 0, atol=0.03)
    assert list(found.extrapolated[2:]) == [True] * 3


def test_the_average_group_needs_no_group_column(fit, brute):
    mean, cov = brute.curve(SMALL, NEW, groups=False)
    found = fit.predict(NEW[["x"]], groups=False)
    assert_close(found.assign(sd=found.curve_sd), mean, np.sqrt(np.diag(cov)))


def test_group_effects_are_what_a_level_adds_to_the_average_group(fit):
    effects, new = fit.group_effects("g")["mean"], pd.DataFrame({"x": [0, 2], "g": "g03"})
    gaps = fit.predict(new)["mean"] - fit.predict(new, groups=False)["mean"]
    intercept, slope = effects["g03", "Intercept"], effects["g03", "x"]
    assert_allclose(gaps, [intercept, intercept + 2 * slope], atol=1e-3)
    with pytest.raises(br.BayesregError, match=r"no group 'h'.*groups are 'g'"):
        fit.group_effects("h")


def test_leaving_out_rows_or_groups_is_a_ratio_of_evidences(fit, brute):
    whole = logsumexp(brute.log_joint(SMALL))

    def gain(left_out):
        return whole - logsumexp(brute.log_joint(SMALL[~left_out]))

    by_group = fit.loo(SMALL, leave_out="g").pointwise[:3]
    assert_allclose(by_group, [gain(SMALL.g == level) for level in by_group.index], atol=0.05)
    by_row = fit.loo(SMALL).pointwise[:2]
    assert_allclose(by_row, [gain(SMALL.index == row) for row in range(2)], atol=0.03)


def test_r2_with_and_without_groups():
    fit = br.Model("y ~ x + (1 | g)").fit(DATA)
    drawn = posterior_of(fit).sample(4_000, seed=1)
    names = list(fit.mean.index)
    plain = np.outer(drawn["w"][:, names.index("x")], DATA.x)
    whole = plain + drawn["w"][:, 2:][:, pd.factorize(DATA.g)[0]]
    for groups, curve in [(True, whole), (False, plain)]:
        shares = curve.var(axis=1) / (whole.var(axis=1) + drawn["sigma"] ** 2)
        error = shares.std() * np.sqrt(2 / 4_000)
        assert fit.r2(groups=groups)["mean"] == pytest.approx(shares.mean(), abs=4 * error)


def assert_same_posterior(found, expected):
    expected = expected.summary()
    found = found.summary().loc[expected.index]
    assert_allclose(found.sub(expected).div(expected.sd, axis=0), 0, atol=0.06)


FORMULAS = ["y ~ x + (x | g)", "y ~ x + (1 | g) + (1 | h)", "y ~ (1 | g/h)", "y ~ x + group(g)"]
MODELS = [*map(br.Model, FORMULAS), br.Model("y ~ x + (1 | g)", noise=br.Varying("h"))]


@pytest.mark.parametrize("model", MODELS, ids=[*FORMULAS, "noise by category"])
def test_batches_with_new_levels_give_the_fit_of_all_the_rows(model):
    whole, (early, late) = model.fit(DATA), (DATA[:55], DATA[55:])
    assert_same_posterior(model.fit(early).update(late), whole)
    assert_same_posterior(br.merge(model.fit(late), model.fit(early)), whole)
    assert_same_posterior(model.fit(iter([early, late])), whole)
    assert_same_posterior(model.fit(dd.from_pandas(DATA, npartitions=3)), whole)


def test_forgetting_with_groups_is_weighting_the_rows():
    prior = {"Intercept": br.Normal(sd=3), "(1 | g)": br.Normal(sd=br.HalfNormal(1))}
    model = br.Model("y ~ (1 | g)", prior=prior, noise=br.Known(sd=0.5))
    forgetful = model.fit(DATA[:50], forget=0.98).update(DATA[50:])
    weighted = br.Model("y ~ (1 | g)", prior=prior, noise=br.Known(sd=0.5), weights="share")
    shares = 0.98 ** np.arange(len(DATA) - 1, -1, -1)
    assert_same_posterior(forgetful, weighted.fit(DATA.assign(share=shares)))


def test_the_default_prior_of_slopes_depends_on_neither_origin_nor_units():
    model = br.Model("y ~ x + (x | g)")
    plain = model.fit(DATA).predict(NEW)
    moved = model.fit(DATA.assign(x=2000 + 5 * DATA.x, y=1e3 * DATA.y))
    assert_close(moved.predict(NEW.assign(x=2000 + 5 * NEW.x)) / 1e3, plain["mean"], plain["sd"])


def test_many_levels_have_a_summary_and_refuse_a_covariance():
    rng, levels = np.random.default_rng(0), 6_000
    g = np.repeat(np.arange(levels), 3)
    rows = pd.DataFrame({"g": g, "y": 2 * rng.normal(size=levels)[g] + rng.normal(size=len(g))})
    with warnings.catch_warnings(action="error"):
        fit = br.Model("y ~ (1 | g)").fit(rows)
    # With so many balanced levels, the posterior sits on the estimates of an analysis of variance.
    within, means = rows.groupby("g").y.var().mean(), rows.groupby("g").y.mean()
    expected = np.sqrt([within, means.var() - within / 3])
    found = fit.summary().loc[["sigma", "sd(Intercept | g)"]]
    assert_allclose((found["mean"] - expected) / found.sd, 0, atol=0.05)
    assert "6,000 levels" in repr(fit) and len(repr(fit).splitlines()) < 20
    with pytest.raises(br.BayesregError, match=r"Too many coefficients for cov.*summary"):
        _ = fit.cov


def test_crossed_groups_past_the_limit_are_refused():
    rng = np.random.default_rng(0)
    g = np.tile(np.arange(5_100), 2)
    rows = {"g": g, "h": rng.permutation(g), "y": rng.normal(size=len(g))}
    with pytest.raises(br.BayesregError, match=r"5,000 columns.*Leave one out"):
        br.Model("y ~ (1 | g) + (1 | h)").fit(rows)
