"""The model run forwards, against SciPy's distributions."""

import numpy as np
import pytest
from scipy import stats

import bayesreg as br
from bayesreg.model import prepare
from bayesreg.results import inference_data
from bayesreg.specification.priors.scales import FlooredHalfNormal
from bayesreg.specification.simulate import log_prior, prior_draws

TABLE = {"x": [0.0, 1, 2, 4], "z": [1.0, 0, 3, 1], "y": [1.0, 2, 2, 5], "k": [1.0, 2, 4, 0.5]}
COUNT = 4000


def posed(formula="y ~ x + z", **stated):
    _, rows, resolved = prepare(br.Model(formula, **stated), TABLE)
    return resolved, rows, prior_draws(resolved, COUNT, np.random.default_rng(0))


def follows(values, distribution):
    return stats.kstest(np.ravel(values), distribution.cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    ("noise", "power", "distribution"),
    [
        (br.HalfNormal(2), 1, stats.halfnorm(scale=2)),
        (br.HalfCauchy(2), 1, stats.halfcauchy(scale=2)),
        (br.HalfStudentT(3, 2), 2, stats.f(1, 3, scale=4)),
        (br.Exponential(scale=2), 1, stats.expon(scale=2)),
        (br.GammaPrecision(3, 2), -2, stats.gamma(3, scale=1 / 2)),
        (FlooredHalfNormal(2, 1), 2, stats.geninvgauss(0.5, 1 / 2, scale=2)),
    ],
)
def test_scale_priors(noise, power, distribution):
    resolved, _, drawn = posed(noise=noise)
    sigma = drawn["sigma"]
    assert follows(sigma**power, distribution)
    expected = distribution.logpdf(sigma**power) + np.log(abs(power) * sigma ** (power - 1))
    np.testing.assert_allclose(log_prior(resolved, drawn)["sigma"], expected, atol=1e-9)


def test_scaled_normal_with_a_full_covariance():
    mean, cov = [1, 2, 3], [[2, 1, 0], [1, 2, 1], [0, 1, 3]]
    resolved, _, drawn = posed(prior=br.ScaledNormal(mean, cov=cov), noise=br.HalfNormal(2))
    unit = (drawn["w"] - mean) / drawn["sigma"][:, None]
    assert follows(np.sum(unit @ np.linalg.inv(cov) * unit, axis=1), stats.chi2(3))
    expected = stats.multivariate_normal(cov=cov).logpdf(unit) - 3 * np.log(drawn["sigma"])
    np.testing.assert_allclose(log_prior(resolved, drawn)["w"], expected)


def test_laplace_beside_an_intercept_at_the_centre():
    resolved, rows, drawn = posed(prior=br.Laplace(0.5))
    w, level = drawn["w"], stats.norm(2.5, 2.5 * np.std(TABLE["y"]))
    centred, laplace = w @ rows.phi.mean(axis=0), stats.laplace(scale=0.5)
    assert follows(w[:, 1:], laplace) and follows(centred, level)
    expected = laplace.logpdf(w[:, 1:]).sum(axis=1) + level.logpdf(centred)
    np.testing.assert_allclose(log_prior(resolved, drawn)["w"], expected)


def test_horseshoe():
    resolved, rows, drawn = posed(prior=br.Horseshoe(0.5, slab_scale=3))
    tau, c, local = drawn["global(w)"], drawn["slab(w)"], drawn["local(w)"]
    unit, slab = 0.5 / 1.5 * drawn["sigma"] / np.sqrt(4), stats.invgamma(2, scale=2 * 3**2)
    spike = (tau[:, None] * local) ** 2
    sd = np.sqrt(c[:, None] ** 2 * spike / (c[:, None] ** 2 + spike)) / rows.phi[:, 1:].std(axis=0)
    assert follows(tau / unit, stats.halfcauchy) and follows(local, stats.halfcauchy)
    assert follows(c**2, slab) and follows(drawn["w"][:, 1:] / sd, stats.norm)
    expected = {
        "global(w)": stats.halfcauchy.logpdf(tau, scale=unit),
        "slab(w)": slab.logpdf(c**2) + np.log(2 * c),
        "local(w)": stats.halfcauchy.logpdf(local).sum(axis=1),
        "w | local(w)": stats.norm.logpdf(drawn["w"][:, 1:], scale=sd).sum(axis=1),
    }
    terms = log_prior(resolved, drawn)
    for name, values in expected.items():
        np.testing.assert_allclose(terms[name], values, atol=1e-9)


def test_weighted_varying_student_noise():
    noise = br.Varying("z", prior=br.Normal(0.1, sd=0.3))
    resolved, rows, drawn = posed(noise=noise, weights="k", likelihood=br.StudentT())
    log_sd = np.log(drawn["sigma"])[:, None] + drawn["gamma"] * (np.array(TABLE["z"]) - 1.25)
    sd = np.exp(log_sd) / np.sqrt(TABLE["k"])
    expected = stats.t(drawn["df"][:, None], drawn["w"] @ rows.phi.T, sd)
    observations = resolved.observations(rows, drawn)
    np.testing.assert_allclose(
        observations.log_likelihood(rows.less_offset), expected.logpdf(rows.less_offset)
    )
    np.testing.assert_allclose(observations.cdf(rows.less_offset), expected.cdf(rows.less_offset))
    assert follows(expected.cdf(observations.simulate(np.random.default_rng(1))), stats.uniform)
    terms = log_prior(resolved, drawn)
    for name, prior in {"df": stats.gamma(2, scale=10), "gamma": stats.norm(0.1, 0.3)}.items():
        assert follows(drawn[name], prior)
        np.testing.assert_allclose(terms[name], prior.logpdf(drawn[name].ravel()))


def test_a_large_tree_is_thinned_and_a_vast_one_refused(monkeypatch):
    fit = br.Model("y ~ x + z").fit(TABLE)
    monkeypatch.setattr(inference_data, "MAX_CELLS", 4000)
    with pytest.warns(br.BayesregWarning, match="one draw in 4"):
        tree = fit.to_arviz(TABLE)
    assert tree["log_likelihood"]["t"].shape == (4, 250, 4)
    monkeypatch.setattr(inference_data, "MAX_CELLS", 1200)
    with pytest.raises(br.BayesregError, match=r"Too many rows.*the limit is 3"):
        fit.to_arviz(TABLE)
