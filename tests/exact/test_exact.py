"""The exact engine against a slow reference, published results and closed forms."""

import json

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp
from slow_reference import Reference

import bayesreg as br
from bayesreg.results.result import posterior_of

COV = np.array([[4.0, -1.0], [-1.0, 2.0]])
PHI = np.column_stack([np.ones(5), [0.3, 1.1, 2.0, 2.4, 4.1]])
T = np.array([0.9, 2.4, 2.1, 4.2, 5.0])
NOISES = [
    br.Known(precision=4),
    br.GammaPrecision(2, 1.5),
    br.HalfNormal(2),
    br.HalfCauchy(1),
    br.HalfStudentT(3, 2),
    br.Exponential(scale=1.5),
    br.Flat(),
    br.Jeffreys(),
    None,
]


def default_precision(phi, t):
    """The default prior as the manual states it, for an intercept in the first column."""
    centring = mp.eye(phi.shape[1])
    centring[0, :] = mp.matrix(phi.mean(axis=0).tolist()).T
    sds = 2.5 * t.std() / np.r_[1, phi[:, 1:].std(axis=0)]
    return centring.T * mp.diag([mp.mpf(sd) ** -2 for sd in sds]) * centring


PRIORS = {
    "normal": (br.Normal([1, 0.5], cov=COV), [1, 0.5], np.linalg.inv(COV).tolist()),
    "scaled": (br.ScaledNormal([1, 0.5], precision=COV), [1, 0.5], COV.tolist()),
    "flat": (br.Flat(), [0, 0], [[0, 0], [0, 0]]),
    "mixed": ({"w[0]": br.Flat(), "w[1]": br.Normal(2, sd=0.5)}, [0, 2], [[0, 0], [0, 4]]),
    "default": (None, [T.mean(), 0], default_precision(PHI, T)),
}


def as_reference(noise, t):
    if noise is None:
        return 2.5 * t.std(), 1e-9 * t.std()
    return noise.sigma if isinstance(noise, br.Known) else noise


def assert_matches(fit, reference, new, infinite_variance=False):
    """Moments to 1e-8 of a posterior sd, and bounds to 1e-9 in probability."""
    summary, predicted = fit.summary(), fit.predict(new[None], weights=[1]).iloc[0]
    rows = [summary.iloc[j] for j in range(len(new))]
    rows += [predicted[["mean", "sd", "lower", "upper"]]]
    rows += [predicted[["mean", "curve_sd", "curve_lower", "curve_upper"]]]
    expected = [*map(reference.linear, np.eye(len(new)))]
    expected += [reference.linear(new, noise=1), reference.linear(new)]
    if "sigma" in summary.index:
        rows.append(summary.loc["sigma"])
        expected.append(reference.sigma())
    for (mean, sd, lower, upper), (true_mean, true_sd, cdf) in zip(rows, expected, strict=True):
        assert np.isinf(sd) == infinite_variance
        if infinite_variance:
            true_sd = sd = (upper - lower) / 4
        assert_allclose([mean, sd], [true_mean, true_sd], rtol=0, atol=1e-8 * true_sd)
        assert_allclose([cdf(lower), cdf(upper)], [0.025, 0.975], rtol=0, atol=1e-9)
    if posterior_of(fit).resolved.proper:
        assert fit.log_evidence == pytest.approx(reference.log_evidence, rel=0, abs=1e-8)


@pytest.mark.parametrize("noise", NOISES, ids=repr)
@pytest.mark.parametrize("name", PRIORS)
def test_every_prior_and_noise_on_five_rows(name, noise):
    prior, mean, precision = PRIORS[name]
    noise_prior = as_reference(noise, T)
    reference = Reference(
        PHI, T, mean, precision, noise_prior, scaled=name == "scaled", span=(-3.5, 2)
    )
    fit = br.Model(prior=prior, noise=noise).fit(PHI, T)
    # Flat priors throughout leave Student's t with 5 − 2 − 1 = 2 degrees of freedom.
    assert_matches(fit, reference, np.array([1, 6.0]), prior == noise == br.Flat())


def test_row_weights():
    weights, noise = np.array([1, 4, 0.25, 2, 9]), br.HalfCauchy(1)
    prior, mean, precision = PRIORS["normal"]
    reference = Reference(PHI, T, mean, precision, noise, weights=weights, span=(-3.5, 3))
    fit = br.Model(prior=prior, noise=noise).fit(PHI, T, weights=weights)
    assert_matches(fit, reference, np.array([1, 6.0]))


def test_two_humps_when_the_prior_is_at_odds_with_the_rows():
    phi, t = np.ones((6, 1)), 7.3 + np.array([-0.02, 0.01, 0.03, -0.01, 0.0, -0.015])
    noise = br.HalfCauchy(5)
    reference = Reference(phi, t, [0], [[1]], noise, span=(-7, 5))
    assert 0.1 < reference.sigma()[2](0.5) < 0.9
    assert_matches(br.Model(prior=br.Normal(sd=1), noise=noise).fit(phi, t), reference, np.ones(1))


@pytest.mark.parametrize(
    ("length", "precision", "noise"),
    [
        (1, 0.005, br.Known(precision=11.1)),
        (1, 1e-14, br.HalfNormal(1)),
        (1, 0, br.Known(sd=0.3)),
        (100, 1e-4, br.Known(sd=0.3)),
        (0.01, 1e-20, br.Known(sd=0.3)),
    ],
)
def test_raw_polynomial_of_degree_nine(length, precision, noise):
    x = np.linspace(0, 1, 14)
    t = np.sin(2 * np.pi * x) + np.random.default_rng(1).normal(0, 0.3, 14)
    phi = np.vander(length * x, 10, increasing=True)
    prior = br.Normal(precision=precision) if precision else br.Flat()
    matrix, noise_prior = mp.eye(10) * precision, as_reference(noise, t)
    reference = Reference(phi, t, [0] * 10, matrix, noise_prior, span=(-4, 2))
    new = (0.47 * length) ** np.arange(10)
    assert_matches(br.Model(prior=prior, noise=noise).fit(phi, t), reference, new)


def test_more_columns_than_rows():
    rng = np.random.default_rng(2)
    phi, t, noise = rng.normal(size=(2, 4)), rng.normal(size=2), br.GammaPrecision(3, 2)
    fit = br.Model(prior=br.Normal(1, sd=2), noise=noise).fit(phi, t)
    assert_matches(fit, Reference(phi, t, [1] * 4, mp.eye(4) / 4, noise, span=(-3, 3)), np.ones(4))
    untouched = np.linalg.svd(phi)[2][2:]
    assert_allclose(untouched @ fit.cov.to_numpy() @ untouched.T, 4 * np.eye(2), atol=1e-12)
    assert_allclose(untouched @ (fit.mean - 1), 0, atol=1e-12)


def test_evidence_across_degrees_on_bishops_curve(models):
    data = pd.read_csv(models / "data/curve.csv")
    for degree in range(10):
        phi, size = np.vander(data.x, degree + 1, increasing=True), degree + 1
        reference = Reference(phi, data.t.to_numpy(), [0] * size, mp.eye(size) * 5e-3, 11.1**-0.5)
        prior, noise = br.Normal(precision=5e-3), br.Known(precision=11.1)
        fit = br.Model(f"t ~ polynomial(x, {degree})", prior=prior, noise=noise).fit(data)
        assert fit.log_evidence == pytest.approx(reference.log_evidence, rel=0, abs=1e-8)


def test_no_rows_give_the_prior_back():
    fit = br.Model("y ~ x", prior=br.Normal([1, 2], cov=COV), noise=br.HalfNormal(3)).fit()
    assert_allclose(fit.mean, [1, 2])
    assert_allclose(fit.cov, COV)
    sigma = stats.halfnorm(scale=3)
    expected = [sigma.mean(), sigma.std(), *sigma.interval(0.95)]
    assert_allclose(fit.summary().loc["sigma"], expected, rtol=1e-8)
    assert fit.log_evidence == pytest.approx(0, abs=1e-10)
    with pytest.raises(br.BayesregError, match="no complete rows"):
        br.Model("y ~ x").fit()


@pytest.mark.parametrize("shape", [0.02, 0.4, 0.75, 1.001, 3])
def test_moments_exist_just_when_students_t_has_them(shape):
    prior, noise = br.ScaledNormal(1, sd=2), br.GammaPrecision(shape, 3)
    fit = br.Model("y ~ 1", prior=prior, noise=noise).fit()
    weight, sigma = fit.summary(0.8).to_numpy()
    student = stats.t(2 * shape, 1, 2 * np.sqrt(3 / shape))
    assert_allclose(weight[0], 1 if shape > 0.5 else np.nan)
    assert_allclose(weight[1], student.std() if shape > 1 else np.inf, rtol=1e-8)
    assert_allclose(weight[2:], student.interval(0.8), rtol=1e-8 if shape > 0.1 else 0.01)
    assert_allclose(sigma[2:] ** 2, stats.invgamma(shape, scale=3).interval(0.8), rtol=1e-4)
    mean = np.sqrt(3) * mp.gamma(shape - 0.5) / mp.gamma(shape) if shape > 0.5 else np.inf
    assert_allclose(sigma[0], float(mean), rtol=1e-8)
    assert fit.log_evidence == pytest.approx(0, abs=1e-9)


def test_a_needle_sharp_noise_posterior():
    """A hundred million rows, by merging a fit with itself."""
    fit = br.Model(prior=br.Flat(), noise=br.Jeffreys()).fit(PHI, T)
    for _ in range(25):
        fit = br.merge(fit, fit, allow_repeats=True)
    df, squares = 5 * 2**25 - 2, np.linalg.lstsq(PHI, T)[1][0] * 2**25
    bounds = np.sqrt(squares / stats.chi2(df).isf([0.025, 0.975]))
    sigma = fit.summary().loc["sigma"]
    assert_allclose(sigma[["lower", "upper"]], bounds, rtol=0, atol=1e-6 * sigma["sd"])


def test_many_predictions_have_the_quantiles_of_few():
    rng = np.random.default_rng(3)
    phi, new = rng.normal(size=(60, 3)), rng.normal(size=(5000, 3)) * rng.lognormal(size=(5000, 1))
    t = phi @ [1, 2, 3] + rng.normal(size=60)
    predicted = br.Model(prior=br.Flat(), noise=br.Jeffreys()).fit(phi, t).predict(new)
    coef, [squares], *_ = np.linalg.lstsq(phi, t)
    leverage = np.einsum("ij,jk,ik->i", new, np.linalg.inv(phi.T @ phi), new)
    for prefix, spread in (("", 1 + leverage), ("curve_", leverage)):
        scale = np.sqrt(squares / 57 * spread)
        scores = (predicted[f"{prefix}upper"] - new @ coef) / scale
        assert_allclose(scores, stats.t(57).ppf(0.975), rtol=0, atol=1e-8)


@pytest.mark.parametrize("degree", [2, 9], ids=["by products", "by reflections"])
def test_many_rows_keep_the_accuracy_of_qr(degree):
    rng = np.random.default_rng(4)
    phi = np.vander(rng.random(40_000), degree + 1, increasing=True)
    t = phi.sum(axis=1) + rng.normal(size=len(phi))
    phi[30_000, 1] = np.nan
    fit = br.Model(prior=br.Flat(), noise=br.Known(sd=1)).fit(phi, t)
    coef = np.linalg.lstsq(np.delete(phi, 30_000, 0), np.delete(t, 30_000), rcond=0)[0]
    assert (np.abs(fit.mean - coef) < 1e-8 * fit.summary()["sd"]).all()
    assert fit.rows_dropped == 1
    outside = fit.predict(np.array([np.nanmax(phi, axis=0), np.nanmax(phi, axis=0) + 1e-9]))
    assert outside["extrapolated"].tolist() == [False, True]


def posteriordb_model(case):
    weights, sigma = case["weight_prior"], case["sigma_prior"]
    prior = br.Flat() if weights["kind"] == "flat" else br.Normal(weights["mean"], sd=weights["sd"])
    kinds = {"half_cauchy": br.HalfCauchy, "half_normal": br.HalfNormal}
    noise = kinds[sigma["kind"]](sigma["scale"]) if sigma["kind"] in kinds else br.Flat()
    return br.Model(case["formula"], prior=prior, noise=noise)


def test_posteriordb(reference):
    cases = json.loads((reference / "posteriordb/cases.json").read_text())
    assert len(cases) == 19
    for name, case in cases.items():
        fit = posteriordb_model(case).fit(reference / "posteriordb" / case["data"])
        summary, stan = fit.summary().loc[[*case["terms"], "sigma"]], case["reference"]
        assert (np.abs(summary["mean"] - stan["mean"]) < 4 * np.array(stan["mcse_mean"])).all(), (
            name
        )
        assert_allclose(summary["sd"], stan["sd"], rtol=0.03, err_msg=name)


def test_flat_prior_mean_on_nist(reference):
    for name, case in json.loads((reference / "nist/certified.json").read_text()).items():
        terms = f"polynomial(x, {case['degree']})" if case["degree"] else "."
        formula = f"y ~ {int(case['intercept'])} + {terms}"
        fit = br.Model(formula, prior=br.Flat()).fit(reference / f"nist/{name}.csv")
        assert_allclose(fit.mean, np.array(case["estimates"], float), rtol=1e-5, err_msg=name)


@pytest.mark.parametrize("offset", [0, 1e6])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("weighted", [False, True])
def test_many_blocks_of_rows_give_least_squares(offset, order, weighted):
    rng = np.random.default_rng(3)
    centred = rng.normal(size=(20_001, 3))
    phi, t = np.add(centred, [offset, 0, 0], order=order), rng.normal(size=20_001)
    weights = rng.uniform(0.5, 2, 20_001) if weighted else None
    given = phi.copy()
    fit = br.Model(prior=br.Flat()).fit(phi, t, weights=weights)
    roots = np.sqrt(weights) if weighted else np.ones(20_001)
    assert_allclose(fit.mean, np.linalg.lstsq(phi * roots[:, None], t * roots)[0], rtol=1e-7)
    assert not fit.predict(phi, prob=None)["extrapolated"].any()
    assert (phi == given).all()


def refitted_log_density(prior, noise, phi, t, weights, kept):
    """The density of the one row left out: a normal for each σ, averaged over σ's posterior."""
    roots = np.sqrt(weights[kept])
    left, singular, right = np.linalg.svd(phi[kept] * roots[:, None], full_matrices=False)
    target = left.T @ (t[kept] * roots)
    misfit = np.sum((t[kept] * roots - left @ target) ** 2)
    sigma = np.geomspace(1e-2, 1e5, 4001)
    if isinstance(noise, br.Known):
        sigma, log_mass = np.array([0.5]), np.zeros(1)
    elif isinstance(noise, br.HalfCauchy):
        log_mass = stats.halfcauchy.logpdf(sigma) + np.log(sigma)
    else:
        log_mass = stats.gamma.logpdf(sigma**-2, 1, scale=100) - 2 * np.log(sigma)
    log_mass = log_mass - (kept.sum() - 2) * np.log(sigma) - misfit / (2 * sigma**2)
    sigma = sigma[:, None]
    spread = {br.Normal: 3, br.ScaledNormal: 1e4 * sigma, br.Flat: np.inf}[type(prior)]
    if not isinstance(prior, br.Flat):
        log_mass += stats.norm.logpdf(target, 0, np.hypot(singular * spread, sigma)).sum(axis=1)
    variances = 1 / ((singular / sigma) ** 2 + spread**-2.0)
    row = right @ phi[~kept][0]
    mean = variances * singular * target / sigma**2 @ row
    sd = np.sqrt(variances @ row**2 + sigma[:, 0] ** 2 / weights[~kept])
    return logsumexp(log_mass + stats.norm.logpdf(t[~kept], mean, sd)) - logsumexp(log_mass)


@pytest.mark.parametrize("noise", [br.Known(sd=0.5), br.HalfCauchy(1), br.GammaPrecision(1, 0.01)])
@pytest.mark.parametrize("prior", [br.Normal(sd=3), br.ScaledNormal(sd=1e4), br.Flat()], ids=repr)
def test_leave_one_out_equals_refits(prior, noise):
    rng = np.random.default_rng(5)
    phi = np.column_stack([np.ones(25), rng.normal(size=25)])
    t, weights = phi @ [1, 2] + rng.normal(0, 0.5, 25), rng.uniform(0.5, 2, 25)
    t[3] += 300  # An outlier, whose removal moves σ a long way.
    phi[7, 1], t[7] = 1e4, 2e4  # A row with leverage near one.
    model = br.Model(prior=prior, noise=noise)
    fit = model.fit(phi, t, weights=weights)
    loo = fit.loo(phi, t, weights=weights)
    for i in range(25):
        kept = np.arange(25) != i
        rest = model.fit(phi[kept], t[kept], weights=weights[kept])
        expected = refitted_log_density(prior, noise, phi, t, weights, kept)
        assert loo.pointwise[i] == pytest.approx(expected, rel=1e-7, abs=1e-7)
        if 1e-6 < (pit := loo.pit[i]) < 1 - 1e-6:
            bounds = rest.predict(phi[[i]], abs(2 * pit - 1), weights=weights[[i]]).iloc[0]
            assert bounds["upper" if pit > 0.5 else "lower"] == pytest.approx(t[i], rel=1e-6)
    assert loo.se == pytest.approx(5 * np.std(loo.pointwise))


def test_leave_one_out_checks_its_rows_and_admits_what_it_cannot_predict():
    data = pd.DataFrame({"g": list("aaaaab"), "y": [1, 2, 4, 3, 2, 9.0]})
    fit = br.Model("y ~ g", prior=br.Flat(), noise=br.Jeffreys()).fit(data)
    assert np.isneginf(fit.loo(data).pointwise).tolist() == [False] * 5 + [True]
    assert fit.loo(data[::-1]).pointwise[0] == pytest.approx(fit.loo(data).pointwise[0])
    for other in (data[1:], data.assign(y=data.y + 1e-6), data.assign(y=data.y.to_numpy()[::-1])):
        with pytest.raises(br.BayesregError, match="not the rows that were fitted"):
            fit.loo(other)


def test_independent_draws_follow_the_posterior():
    fit = br.Model(prior=br.Flat(), noise=br.Jeffreys()).fit(PHI, T)
    tree = fit.to_arviz(PHI, T, draws=5000, seed=1)
    coef, [squares], *_ = np.linalg.lstsq(PHI, T)
    sigma, w = tree.posterior["sigma"].values.ravel(), tree.posterior["w"].values.reshape(-1, 2)
    assert stats.kstest(squares / sigma**2, stats.chi2(3).cdf).pvalue > 0.001
    distance = np.sum(((w - coef) @ PHI.T) ** 2, axis=1) / sigma**2
    assert stats.kstest(distance, stats.chi2(2).cdf).pvalue > 0.001


@pytest.mark.parametrize(
    ("prior", "noise", "t", "cause"),
    [
        (br.Flat(), br.Jeffreys(), PHI @ [0.1, 0.7], "perfectly"),
        (br.Normal(sd=1), br.HalfNormal(1), PHI @ [0.1, 0.7], "perfectly"),
        (br.ScaledNormal([0.1, 0.7], sd=1), br.HalfCauchy(1), PHI @ [0.1, 0.7], "perfectly"),
        (br.Flat(), br.Flat(), T[:3], "without bound"),
        (br.Flat(), br.Known(sd=1), T[:1], "1 rows cannot fix 2 coefficients"),
    ],
)
def test_improper_posteriors_are_refused(prior, noise, t, cause):
    model = br.Model(prior=prior, noise=noise)
    for engine in (model.fit, model.sample):
        with pytest.raises(br.BayesregError, match=f"improper.*{cause}"):
            engine(PHI[: len(t)], t)
