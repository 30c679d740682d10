"""Fits of other likelihoods, against sums over a grid."""

import brute_force
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesreg as br
from bayesreg.errors import ImproperPosterior, UnsettledIntegral
from bayesreg.exact.propagation.levels import LevelQuadrature
from bayesreg.exact.propagation.weighting import Weighting

HALF = br.HalfNormal(brute_force.SCALE)
GRID = np.linspace(-9, 9, 145)


def table(rows=14):
    rng = np.random.default_rng(0)
    x, span = rng.normal(size=rows), rng.weibull(1.5, rows) * 2
    return pd.DataFrame(
        {
            "x": x,
            "g": np.arange(rows) // 3,
            "hit": 1 * (rng.random(rows) < special.expit(x)),
            "hits": rng.binomial(4, special.expit(x - 1)),
            "count": rng.negative_binomial(1, special.expit(-x / 2)),
            "span": span,
            "later": 2 * span,
            "mark": np.arange(rows) % 3 == 0,
            "share": rng.beta(2, 3, rows),
            "value": x + rng.standard_t(3, rows),
            "n": rng.integers(1, 4, rows),
        }
    )


def censored(frozen, left=False, between=False):
    def log_density(row, eta, value):
        each = frozen(eta, value)
        if between:
            return np.log(each.sf(row.y) - each.sf(row.later))
        return (each.logcdf if left else each.logsf)(row.y) if row.mark else each.logpdf(row.y)

    return log_density


def gamma(eta, shape):
    return stats.gamma(shape, scale=np.exp(eta) / shape)


def weibull(eta, shape):
    return stats.weibull_min(shape, scale=np.exp(eta))


def beta(eta, precision):
    return stats.beta(precision * special.expit(eta), precision * special.expit(-eta))


def binomial(cdf):
    return lambda row, eta, _: stats.binom.logpmf(row.y, 4, cdf(eta))


# The response, the model's arguments, its third parameter, and the log density of a row.
MODELS = {
    "binary": (
        "hit",
        {"likelihood": br.Binomial(), "counts": "n"},
        None,
        lambda row, eta, _: row.n * special.log_expit((2 * row.y - 1) * eta),
    ),
    "logit": ("hits", {"likelihood": br.Binomial("4")}, None, binomial(special.expit)),
    "probit": (
        "hits",
        {"likelihood": br.Binomial("4", link="probit")},
        None,
        binomial(special.ndtr),
    ),
    "cloglog": (
        "hits",
        {"likelihood": br.Binomial("4", link="cloglog")},
        None,
        binomial(stats.gumbel_l.cdf),
    ),
    "poisson": (
        "count",
        {"likelihood": br.Poisson()},
        None,
        lambda row, eta, _: stats.poisson.logpmf(row.y, np.exp(eta)),
    ),
    "negative binomial": (
        "count",
        {"likelihood": br.NegativeBinomial(shape=HALF)},
        "shape",
        lambda row, eta, shape: stats.nbinom.logpmf(row.y, shape, shape / (shape + np.exp(eta))),
    ),
    "gamma": (
        "span",
        {"likelihood": br.Gamma(shape=HALF), "censoring": br.Censored(left="mark")},
        "shape",
        censored(gamma, left=True),
    ),
    "weibull": (
        "span",
        {"likelihood": br.Weibull(shape=HALF), "censoring": br.Censored(right="mark")},
        "shape",
        censored(weibull),
    ),
    "intervals": (
        "span",
        {"likelihood": br.Weibull(shape=HALF), "censoring": br.Censored(upper="later")},
        "shape",
        censored(weibull, between=True),
    ),
    "proportion": (
        "share",
        {"likelihood": br.Proportion(precision=HALF), "censoring": br.Censored(left="mark")},
        "precision",
        censored(beta, left=True),
    ),
    "tobit": (
        "value",
        {"noise": HALF, "censoring": br.Censored(left="mark")},
        "sigma",
        censored(stats.norm, left=True),
    ),
    "student": (
        "value",
        {"likelihood": br.StudentT(3), "noise": HALF, "censoring": br.Censored(right="mark")},
        "sigma",
        censored(lambda eta, sigma: stats.t(3, eta, sigma)),
    ),
}


def assert_is(truth, fit):
    """Every number is within four of its standard errors."""
    assert fit.integration_error < 0.02
    allowed = 4 * fit.integration_error * truth.difficulty
    np.testing.assert_array_less(truth.errors(fit).abs() / allowed, 1)
    assert fit.log_evidence == pytest.approx(truth.log_evidence, abs=0.02)


@pytest.mark.parametrize("name", MODELS)
def test_each_likelihood_matches_brute_force(name):
    response, arguments, third, log_density = MODELS[name]
    data = table().rename(columns={response: "y"})
    grid = np.linspace(-5, 5, 81) if third else GRID
    with np.errstate(divide="ignore"):
        extra = third and (third, np.geomspace(0.05, 12, 36))
        truth = brute_force.posterior(data, log_density, grid, grid, extra)
    assert_is(truth, brute_force.model(False, **arguments).fit(data))


@pytest.mark.parametrize("name", ["binary", "logit", "poisson"])
def test_a_mixed_model_matches_brute_force_in_its_levels_too(name):
    response, arguments, _, log_density = MODELS[name]
    data = table(18).rename(columns={response: "y"})
    truth = brute_force.posterior(data, log_density, GRID, 1.5 * GRID[48:], grouped=True)
    assert_is(truth, brute_force.model(True, **arguments).fit(data))


def test_the_plan_for_a_costly_factorisation_gives_the_same_posterior(monkeypatch):
    monkeypatch.setattr("bayesreg.exact.propagation.solution._COSTLY", 0)
    test_a_mixed_model_matches_brute_force_in_its_levels_too("poisson")


def test_a_level_with_two_rows_far_apart_has_both_modes():
    rng, g = np.random.default_rng(1), np.arange(12) // 2
    y = rng.normal(size=6)[g] + 0.3 * rng.normal(size=12) + 4 * (np.arange(12) == 0)
    data = pd.DataFrame({"x": rng.normal(size=12), "g": g, "y": y})
    truth = brute_force.posterior(
        data,
        lambda row, eta, _: stats.t.logpdf(row.y, 3, eta, 0.4),
        GRID,
        GRID / 4,
        grouped=True,
    )
    model = brute_force.model(True, likelihood=br.StudentT(3), noise=br.Known(sd=0.4))
    assert_is(truth, model.fit(data))


def test_two_lines_that_fit_alike_are_refused():
    x = np.linspace(-1, 1, 20).repeat(2)
    y = np.tile([3, -3], 20) * (x + 0.01 * np.random.default_rng(0).normal(size=20).repeat(2))
    with pytest.raises(UnsettledIntegral, match="Use sample"):
        br.Model("y ~ x", likelihood=br.StudentT(0.5)).fit({"x": x, "y": y})


def test_ratings_match_brute_force():
    """With two levels, the rows tell only of the slope and of one cutpoint."""
    data = table(20).assign(y=lambda rows: rows["hit"] + 1, x=lambda rows: rows.x - rows.x.mean())
    fit = br.Model("y ~ x", prior=br.Normal(sd=3), likelihood=br.Ordinal()).fit(data)
    cutpoints, (cutpoint, slope) = fit._posterior.resolved.cutpoints, np.ix_(GRID, GRID)
    sides, x = 2 * data["hit"].to_numpy() - 1, data["x"].to_numpy()
    logs = special.log_expit(sides * (slope[..., None] * x - cutpoint[..., None])).sum(axis=-1)
    logs += cutpoints.log_prior(cutpoint[..., None]) + stats.norm.logpdf(slope, 0, 3)
    axes = {"cutpoint[1 | 2]": GRID, "x": GRID}
    assert_is(brute_force.summed(logs + 2 * np.log(GRID[1] - GRID[0]), axes), fit)


def test_extra_zeros_match_brute_force():
    data = table(30).assign(y=lambda rows: 3 * rows["count"])
    fit = br.Model("y ~ 1", prior=br.Normal(sd=3), likelihood=br.Poisson(zeros="1")).fit(data)
    zeros, (logit, eta) = fit._posterior.resolved.zeros, np.ix_(GRID, 1.8 + GRID / 8)
    y, share = data["y"].to_numpy(), special.expit(logit)[..., None]
    chances = share * (y == 0) + (1 - share) * stats.poisson.pmf(y, np.exp(eta)[..., None])
    logs = (
        np.log(chances).sum(-1) + zeros.log_prior(logit[..., None]) + stats.norm.logpdf(eta, 0, 3)
    )
    axes = {"zeros[Intercept]": GRID, "Intercept": eta[0]}
    assert_is(brute_force.summed(logs + np.log((GRID[1] - GRID[0]) ** 2 / 8), axes), fit)


@pytest.mark.parametrize(
    ("x", "y"),
    [
        pytest.param([1, 2, 3, 4, 5, 6], [0, 0, 0, 1, 1, 1], id="separated"),
        pytest.param([0] * 20 + [1] * 20, [0, 1] * 10 + [0] * 20, id="a level with no events"),
        pytest.param([-1, 0, 1] * 4, [0] * 12, id="one value only"),
    ],
)
def test_rows_that_leave_one_side_to_the_prior(x, y):
    data, wide = pd.DataFrame({"x": x, "y": y, "n": 1}), 2 * GRID
    truth = brute_force.posterior(data, MODELS["binary"][3], wide, np.linspace(-18, 18, 601))
    assert_is(truth, brute_force.model(False, likelihood=br.Binomial()).fit(data))
    assert np.isfinite(br.Model("y ~ x", likelihood=br.Binomial()).fit(data).summary()).all(
        axis=None
    )
    flat = br.Model("y ~ x", prior=br.Flat(), likelihood=br.Binomial())
    for engine in (flat.fit, flat.sample):
        with pytest.raises(ImproperPosterior, match="separated by 'x'" if any(y) else "separated"):
            engine(data)


@pytest.mark.parametrize(
    "stated",
    [
        {"likelihood": br.Binomial(trials="n")},
        {"likelihood": br.Weibull(shape=1), "censoring": br.Censored(right="x > 0")},
    ],
    ids=["no trials", "censored at time zero"],
)
def test_a_row_that_says_nothing_hides_no_separation(stated):
    data = {"x": [0, 0, 1, 1, 1], "y": [1, 1, 2, 2, 0], "n": [2, 2, 2, 2, 0]}
    with pytest.raises(ImproperPosterior, match="separated by 'x'"):
        br.Model("y ~ x", prior=br.Flat(), **stated).fit(data)


def test_counts_near_ten_million():
    """Under a flat prior on its log, a Poisson mean has a gamma posterior."""
    y = np.random.default_rng(0).poisson(1e7, 5)
    found = br.Model("y ~ 1", prior=br.Flat(), likelihood=br.Poisson()).fit({"y": y}).summary()
    sd = np.sqrt(special.polygamma(1, y.sum()))
    assert found["mean"].item() == pytest.approx(
        special.digamma(y.sum()) - np.log(5), abs=0.03 * sd
    )
    assert found["sd"].item() == pytest.approx(sd, rel=0.03)


def test_a_negative_binomial_of_poisson_counts_settles_on_poisson():
    rng = np.random.default_rng(0)
    data = {"x": (x := rng.normal(size=200)), "y": rng.poisson(np.exp(1 + x / 2))}
    loose, strict = (
        br.Model("y ~ x", likelihood=each).fit(data)
        for each in (br.NegativeBinomial(), br.Poisson())
    )
    np.testing.assert_array_less((loose.mean - strict.mean).abs() / strict.summary()["sd"], 0.1)
    shape = loose.summary().loc["shape"]
    assert shape["mean"] == np.inf and 5 < shape["lower"] < shape["upper"] < np.inf


def test_grouped_single_and_counted_rows_give_one_posterior():
    grouped = br.Model("y ~ 1", likelihood=br.Binomial("n")).fit({"y": [3], "n": [10]})
    single = br.Model("y ~ 1", likelihood=br.Binomial()).fit({"y": [1] * 3 + [0] * 7})
    counted = br.Model("y ~ 1", likelihood=br.Binomial(), counts="n").fit(
        {"y": [1, 0], "n": [3, 7]}
    )
    for fit, ways in ((single, 1), (counted, 1), (grouped, special.comb(10, 3))):
        np.testing.assert_allclose(fit.summary(), single.summary(), atol=0.07)
        assert fit.log_evidence == pytest.approx(single.log_evidence + np.log(ways), abs=0.01)


@pytest.mark.parametrize("unit", [1e-6, 1e7])
def test_the_units_of_a_noisy_response_do_not_matter(unit):
    data = table(30)
    model = br.Model("value ~ x + (1 | g)", likelihood=br.StudentT(4))
    usual, other = (model.fit(data.assign(value=each * data["value"])) for each in (1, unit))
    errors = (other.summary() / unit - usual.summary()).div(usual.summary()["sd"], axis=0)
    np.testing.assert_array_less(errors.abs() / [0.08, 0.08, 0.25, 0.25], 1)


def test_without_rows_the_fit_is_the_prior():
    fit = brute_force.model(False, likelihood=br.Poisson()).fit({"x": [], "y": []})
    np.testing.assert_allclose(fit.summary()["sd"], brute_force.COEFFICIENT_SD, rtol=0.03)
    assert fit.log_evidence == pytest.approx(0, abs=0.01)


def test_ratings_with_cutpoints_alone_give_the_shares_of_the_levels():
    fit = br.Model("y ~ 1", likelihood=br.Ordinal()).fit({"y": [1] * 200 + [2] * 500 + [3] * 300})
    np.testing.assert_allclose(fit.summary()["mean"], special.logit([0.2, 0.7]), atol=0.02)


def test_levels_with_many_rows_and_few_events_match_quadrature():
    """A level's counts matter only through their total, which is often zero."""
    rng, g = np.random.default_rng(0), np.arange(3_000) % 100
    exposure = rng.uniform(0.01, 0.05, 3_000)
    y = rng.poisson(exposure * np.exp(1.5 * rng.normal(size=100)[g]))
    prior = {"Intercept": br.Normal(sd=1), "(1 | g)": br.Normal(sd=1.5)}
    model = br.Model("y ~ offset(log(exposure)) + (1 | g)", prior=prior, likelihood=br.Poisson())
    fit = model.fit({"y": y, "g": g, "exposure": exposure})

    grid = np.linspace(-10, 10, 1_001)
    of_rows = stats.poisson.logpmf(y[:, None], np.outer(exposure, np.exp(grid)))
    of_levels = np.exp(of_rows.reshape(30, 100, -1).sum(axis=0))
    spread = 0.02 * stats.norm.pdf(grid[:, None], grid, 1.5)
    heights = np.log(of_levels @ spread).sum(axis=0) + stats.norm.logpdf(grid)
    empty = np.bincount(g, y).argmin()
    joint = of_levels[empty][:, None] * spread / (of_levels[empty] @ spread)
    weights, effects = (joint * special.softmax(heights)).ravel(), (grid[:, None] - grid).ravel()
    mean, sd = weights @ effects, np.sqrt(np.cov(effects, aweights=weights, ddof=0))
    allowed, found = 4 * fit.integration_error, fit.summary().loc[f"(1 | g)[{empty}]"]
    assert fit.log_evidence == pytest.approx(special.logsumexp(heights, b=0.02), abs=allowed)
    assert [found["mean"], found["sd"]] == pytest.approx([mean, sd], abs=allowed * sd)


def test_the_order_of_the_rows_changes_no_draw():
    model = brute_force.model(True, likelihood=br.Poisson())
    data = table().assign(y=lambda rows: rows["count"])
    np.testing.assert_allclose(model.fit(data).summary(), model.fit(data[::-1]).summary())


def test_rounding_gives_no_weight_to_an_absurd_scale():
    data = table(40).assign(y=lambda rows: rows["value"])
    model = br.Model("y ~ smooth(x) + (1 | g)", likelihood=br.StudentT(4))
    solution = model.fit(data)._posterior.solution
    guide, rng = solution.approximation, np.random.default_rng(0)
    levels = LevelQuadrature(guide.solver.tiers[0].group, 5, np.float32, rng)
    x = guide.mode.x + np.outer(np.arange(20, 45), np.eye(3)[1])
    with np.errstate(all="ignore"):
        drawn = Weighting(solution.target, guide, np.float32, levels).drawn(x, 20, rng)
    assert drawn.log_weights.max() < guide.mode.height - 50
