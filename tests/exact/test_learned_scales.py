"""Learned scales against brute force: dense covariance matrices on a fine even grid."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.integrate import cumulative_simpson
from scipy.interpolate import CubicSpline
from sklearn.linear_model import BayesianRidge

import bayesreg as br
from bayesreg.results.result import posterior_of

RNG = np.random.default_rng(7)
DATA = pd.DataFrame({"g": np.repeat(list("abcd"), 3), "h": list("uvw") * 4, "x": RNG.random(12)})
DATA["quiet"] = RNG.normal(size=12)
DATA["loud"] = DATA.quiet / 2 + np.repeat([3, -2, 0, 5], 3)
G, H = (pd.get_dummies(DATA[name]).to_numpy(float) for name in "gh")


def brute_force(t, blocks, log_priors, grids):
    """The weight of each node, and the moments of w there. The first scale is σ."""
    logs = np.array(list(product(*grids)))
    phi = np.column_stack([np.ones(len(t)), *blocks])
    sizes = [block.shape[1] for block in blocks]
    prior = np.column_stack([np.full(len(logs), 9.0), np.repeat(np.exp(2 * logs[:, 1:]), sizes, 1)])
    cov = (phi * prior[:, None]) @ phi.T + np.exp(2 * logs[:, :1, None]) * np.eye(len(t))
    solved = np.linalg.solve(
        cov, np.broadcast_to(np.column_stack([t, phi]), (len(cov), len(t), 1 + phi.shape[1]))
    )
    height = -(np.linalg.slogdet(2 * np.pi * cov)[1] + solved[:, :, 0] @ t) / 2
    height += sum(f(np.exp(x)) + x for f, x in zip(log_priors, logs.T, strict=True))
    means = prior * (solved[:, :, 0] @ phi)
    variances = prior - prior**2 * np.einsum("nj,knj->kj", phi, solved[:, :, 1:])
    cell = np.prod([grid[1] - grid[0] for grid in grids if len(grid) > 1])
    return logs, np.exp(height) * cell, means, np.maximum(variances, 1e-300)


def assert_matches(fit, grids, logs, masses, means, variances):
    summary, weights = fit.summary().to_numpy(), masses / masses.sum()
    assert fit.log_evidence == pytest.approx(np.log(masses.sum()), rel=0, abs=1e-5)
    unknown = [j for j, grid in enumerate(grids) if len(grid) > 1]
    values = np.column_stack([means, np.exp(logs[:, unknown])])
    mean = weights @ values
    sd = np.sqrt(weights @ ((values - mean) ** 2 + np.pad(variances, ((0, 0), (0, len(unknown))))))
    assert_allclose((summary[:, :2].T - [mean, sd]) / sd, 0, atol=1e-4)
    size = means.shape[1]
    for column, level in ((2, 0.025), (3, 0.975)):
        parts = stats.norm(means, np.sqrt(variances))
        bounds = summary[:size, column]
        error = (weights @ parts.cdf(bounds) - level) / (weights @ parts.pdf(bounds))
        assert_allclose(error / sd[:size], 0, atol=1e-4)
        for row, axis in enumerate(unknown, start=size):
            marginal = np.moveaxis(weights.reshape([len(g) for g in grids]), axis, 0)
            heights = np.log(marginal.reshape(len(marginal), -1).sum(axis=1) + 1e-300)
            usable = heights > -60
            fine = np.linspace(grids[axis][usable][0], grids[axis][usable][-1], 40_001)
            density = np.exp(CubicSpline(grids[axis][usable], heights[usable])(fine))
            cdf = cumulative_simpson(density, initial=0)
            bound = np.exp(np.interp(level, cdf / cdf[-1], fine))
            assert summary[row, column] == pytest.approx(bound, abs=1e-4 * sd[row])


def gamma_on_precision(shape, rate):
    return lambda s: stats.gamma(shape, scale=1 / rate).logpdf(s**-2) + np.log(2 / s**3)


@pytest.mark.parametrize("response", ["quiet", "loud"], ids=["piled up at zero", "well away"])
@pytest.mark.parametrize(
    ("prior", "log_prior"),
    [
        (br.Normal(sd=br.HalfCauchy(2)), stats.halfcauchy(scale=2).logpdf),
        (br.Normal(sd=br.Exponential(scale=3)), stats.expon(scale=3).logpdf),
        (br.Normal(precision=br.GammaPrecision(0.5, 1e-4)), gamma_on_precision(0.5, 1e-4)),
    ],
    ids=["half-Cauchy", "exponential", "Gamma"],
)
def test_one_scale(response, prior, log_prior):
    priors = {"Intercept": br.Normal(sd=3), "group(g)": prior}
    fit = br.Model(f"{response} ~ group(g)", prior=priors, noise=br.HalfNormal(2)).fit(DATA)
    grids = [np.arange(-2.5, 2.6, 0.08), np.arange(-15, 8, 0.12)]
    densities = [stats.halfnorm(scale=2).logpdf, log_prior]
    assert_matches(fit, grids, *brute_force(DATA[response].to_numpy(), [G], densities, grids))


def test_two_scales_beside_sigma():
    learned = br.Normal(sd=br.HalfNormal(3))
    priors = {"Intercept": br.Normal(sd=3), "group(g)": learned, "group(h)": learned}
    fit = br.Model("loud ~ group(g) + group(h)", prior=priors, noise=br.HalfNormal(3)).fit(DATA)
    grids = [np.arange(-2.4, 2.5, 0.13), np.arange(-13, 3.1, 0.15), np.arange(-13, 3.1, 0.2)]
    densities = [stats.halfnorm(scale=3).logpdf] * 3
    assert_matches(fit, grids, *brute_force(DATA.loud.to_numpy(), [G, H], densities, grids))


def test_a_scale_with_no_rows_keeps_its_prior():
    model = br.Model("y ~ 0 + x", prior=br.Normal(sd=br.HalfCauchy(2)), noise=br.Known(sd=1))
    summary = model.fit().summary()
    assert_allclose(
        summary.iloc[1], [np.inf, np.inf, *stats.halfcauchy(scale=2).interval(0.95)], 1e-4
    )
    assert_allclose(summary.iloc[0, :2], [np.nan, np.inf])


def test_draws_follow_the_scales_posterior():
    fit = br.Model("quiet ~ group(g)").fit(DATA)
    drawn = posterior_of(fit).sample(4000, seed=1)
    for name, marginal in posterior_of(fit).other_unknowns().items():
        assert stats.kstest(drawn[name], marginal.cdf).pvalue > 0.001
    each = posterior_of(fit).linear(np.tile(np.eye(5)[1], (4000, 1)))
    assert stats.kstest(each.cdf(drawn["w"][:, 1]), "uniform").pvalue > 0.001


def test_draws_that_would_be_slow_share_the_points_and_keep_the_moments():
    fit = br.Model("loud ~ group(g)").fit(DATA)
    posterior, summary = posterior_of(fit), fit.summary()
    posterior.solution.solver.cost = 1.0
    drawn = posterior.sample(20_000, np.array([3, 1]), seed=1)
    assert len(np.unique(drawn["sigma"])) <= len(posterior.solution.rule.weights)
    found = np.column_stack([drawn["w"], drawn["sigma"]])
    expected = summary.loc[[*summary.index[[3, 1]], "sigma"]]
    assert_allclose((found.mean(axis=0) - expected["mean"]) / expected["sd"], 0, atol=0.03)
    assert_allclose(found.std(axis=0), expected["sd"], rtol=0.05)


def test_evidence_optimum_is_scikit_learns():
    rng = np.random.default_rng(8)
    phi = rng.normal(size=(40, 6))
    t = phi @ rng.normal(size=6) + rng.normal(0, 2, 40)
    zeros = dict.fromkeys(["alpha_1", "alpha_2", "lambda_1", "lambda_2"], 0)
    peer = BayesianRidge(fit_intercept=False, tol=1e-12, max_iter=10_000, **zeros).fit(phi, t)
    found = br.Model(prior=br.Normal(precision=br.GammaPrecision(1, 1))).fit(phi, t)
    effective = 6 - peer.lambda_ * np.trace(peer.sigma_)
    assert_allclose(found.evidence_optimum(), [peer.lambda_, peer.alpha_, effective], rtol=1e-8)


def test_evidence_optimum_where_sigma_scales_a_known_prior():
    phi, t = np.random.default_rng(8).normal(size=(8, 6)), np.arange(8.0)
    found = br.Model(prior=br.ScaledNormal(sd=2)).fit(phi, t).evidence_optimum()
    squares = t @ np.linalg.solve(np.eye(8) + 4 * phi @ phi.T, t)
    assert found["beta"] == pytest.approx(8 / squares)


def test_leave_one_out_and_updating_keep_working():
    priors = {"Intercept": br.Normal(sd=3), "group(g)": br.Normal(sd=br.HalfCauchy(2))}
    model = br.Model("loud ~ group(g)", prior=priors, noise=br.HalfNormal(2))
    fit = model.fit(DATA)
    refits = [fit.log_evidence - model.fit(DATA.drop(i)).log_evidence for i in DATA.index]
    assert_allclose(fit.loo(DATA).pointwise, refits, atol=1e-4)
    assert_allclose(model.fit(DATA[:5]).update(DATA[5:]).summary(), fit.summary(), rtol=1e-6)


def test_an_unseen_level_comes_from_the_population():
    fit = br.Model("loud ~ group(g)").fit(DATA)
    new, summary = {"g": ["a", "new", "new", "other"]}, fit.summary()
    predicted, cov = fit.predict(new), fit.predict_cov(new, noise=False).to_numpy()
    intercept, population = summary.loc["Intercept"], summary.loc["sd(Intercept | g)"]
    variance = intercept["sd"] ** 2 + population["mean"] ** 2 + population["sd"] ** 2
    assert predicted["mean"][1] == pytest.approx(intercept["mean"])
    assert_allclose(cov[1, 1:], [variance, variance, intercept["sd"] ** 2])
    assert predicted["extrapolated"].tolist() == [False, True, True, True]
    widths = predicted["upper"] - predicted["lower"]
    assert widths[1] > 2 * widths[0]


def test_smooth_follows_a_curve_with_no_choices():
    rng = np.random.default_rng(9)
    x = rng.uniform(0, 1, 300)
    fit = br.Model("y ~ smooth(x)").fit({"x": x, "y": np.sin(9 * x) + rng.normal(0, 0.2, 300)})
    curve = fit.predict({"x": x})
    assert (np.abs(curve["mean"] - np.sin(9 * x)) < 4 * curve["curve_sd"]).all()
    assert curve["curve_sd"].median() < 0.05


def test_refusals():
    slopes = " + ".join(f"I(x**{power})" for power in range(2, 12))
    with pytest.raises(br.BayesregError, match=r"60 hyperparameters at most.*\|\|"):
        br.Model(f"loud ~ ({slopes} | g)").fit(DATA)
    flat = {"Intercept": br.Flat(), "group(g)": br.Normal(sd=br.Flat())}
    with pytest.raises(br.BayesregError, match=r"improper.*sd\(Intercept \| g\)"):
        br.Model("loud ~ group(g)", prior=flat).fit(DATA[:6])
    with pytest.warns(br.BayesregWarning, match="learns no scale"):
        br.Model("loud ~ smooth(x, 4)", prior=br.Normal(sd=1)).fit(DATA)


def test_a_perfect_fit_takes_the_scale_of_its_groups_down_with_sigma():
    prior = {"Intercept": br.Flat(), "group(g)": br.Normal(sd=br.HalfNormal(1))}
    model = br.Model("y ~ group(g)", prior=prior, noise=br.GammaPrecision(1, 1e-20))
    summary = model.fit(DATA.assign(y=7.0)).summary()
    # With four groups of three, p(t | σ, τ) ∝ σ⁻⁸ (σ² + 3τ²)^(−3/2), and τ's prior is flat here.
    # So β is Gamma(1 + 10/2, 1e-20), and τ/σ has the distribution function √3 r / √(1 + 3r²).
    beta = stats.gamma(6, scale=1e20)
    assert summary.loc["sigma", "upper"] == pytest.approx(beta.ppf(0.025) ** -0.5, rel=1e-4, abs=0)
    ratio = summary.loc["sd(Intercept | g)", "mean"] / summary.loc["sigma", "mean"]
    assert ratio == pytest.approx(3**-0.5, rel=1e-4)


def test_two_scales_far_below_their_priors_are_not_taken_for_improper():
    pooled = br.Normal(sd=br.HalfNormal(1))
    prior = {"Intercept": br.Flat(), "group(g)": pooled, "group(h)": pooled}
    model = br.Model("y ~ group(g) + group(h)", prior=prior, noise=br.Known(sd=1e-14))
    # The rows are balanced, so τ for g has the density ∝ (σ² + 3τ²)^(−3/2), whose mean is σ/√3.
    mean = model.fit(DATA.assign(y=0.0)).summary().loc["sd(Intercept | g)", "mean"]
    assert_allclose(mean, 1e-14 / np.sqrt(3), rtol=1e-4)
