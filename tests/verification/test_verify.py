"""The verdict on our own sampler, and on draws whose faults are known."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import verdict as bench
from scipy import signal, stats

import bayesreg as br
from bayesreg.mcmc.declaration import density
from bayesreg.mcmc.identity import BeyondPymc
from bayesreg.model import prepare
from bayesreg.results.result import posterior_of
from bayesreg.verification.health import health, health_of

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")

DATA = bench.random_table(np.random.default_rng(0), 30, 2)
GROUPED = bench.grouped_table(np.random.default_rng(0), 60, 6)
BARELY = {"draws": 5, "tune": 5, "chains": 1, "seed": 0}
MODEL = br.Model("y ~ x0 + x1", prior=br.Normal(sd=3), noise=br.HalfNormal(2))


@pytest.fixture(scope="module")
def fit():
    return MODEL.fit(DATA)


@pytest.fixture(scope="module")
def draws():
    return MODEL.sample(DATA, seed=1)


def independent(fit, draws=1000, seed=0):
    drawn = posterior_of(fit).sample(4 * draws, seed=seed)
    return {name: x.reshape(4, draws, *x.shape[1:]) for name, x in drawn.items()}


def judged(fit, posterior):
    return br.verify(fit, bench.as_tree(posterior))


def barely_sampled(model, *data):
    return model.sample(*data, **BARELY)


def test_agreement_states_what_it_could_have_seen(fit, draws):
    verdict = br.verify(fit, draws)
    assert (verdict.status, verdict.skipped) == ("agree", {})
    assert verdict.table["passed"].all()
    assert {"x0", "sigma", "log evidence"} < set(verdict.table["quantity"])
    means = verdict.table.query("statistic == 'mean'").set_index("quantity")
    assert means.loc["x0", "exact"] == pytest.approx(fit.mean["x0"])
    assert means.loc["x0", "sampled"] == pytest.approx(draws.mean["x0"])

    shift = float(verdict.message.split("a shift of ")[1].split()[0])
    assert 0.03 < shift < 0.12
    moved = posterior_of(draws).unknowns["w"] + [0, 2 * shift * fit.summary().loc["x0", "sd"], 0]
    assert judged(fit, posterior_of(draws).unknowns | {"w": moved}).status == "disagree"


def test_a_verdict_is_immutable_and_fit_for_json(fit, draws):
    verdict = br.verify(fit, draws)
    assert json.loads(json.dumps(verdict.to_dict(), allow_nan=False))["status"] == "agree"
    skipped, table = verdict.skipped, verdict.health.table
    skipped["identity"], table["r_hat"] = "", 2
    assert not verdict.skipped
    assert verdict.health.max_rhat < 1.01
    with pytest.raises(AttributeError):
        verdict.status = "disagree"


@pytest.mark.parametrize(
    ("make_case", "seed"),
    [(bench.random_case, 0), (bench.random_case, 15), (bench.structured_case, 9)],
)
def test_random_models_agree_and_planted_faults_do_not(make_case, seed):
    _, model, data, fit = make_case(seed)
    draws = model.sample(data, seed=seed)
    assert br.verify(fit, draws).status == "agree"
    for name, posterior in bench.planted(fit, draws, np.random.default_rng(seed)):
        assert judged(fit, posterior).status == "disagree", name


@pytest.mark.parametrize("fault", bench.SAMPLER_FAULTS)
def test_a_fault_in_the_sampler_alone_is_caught(fault):
    model = br.Model("y ~ x + (x | g)", correlation=br.ARMA(1, time="time"))
    with pytest.warns(br.BayesregWarning, match="Do not use these draws"):
        draws = bench.sampled_with_fault(bench.SAMPLER_FAULTS[fault], model, GROUPED, **BARELY)
    assert "the sampler ran" in health_of(posterior_of(draws)).message


def test_well_mixed_draws_of_the_wrong_density_are_rejected(fit):
    fault = bench.SAMPLER_FAULTS["Prior sds off by 0.1%"]
    verdict = br.verify(fit, bench.sampled_with_fault(fault, MODEL, DATA, seed=1))
    assert verdict.status == "disagree" and "the sampler ran" in verdict.message
    robust = replace(MODEL, likelihood=br.StudentT(4))
    assert health_of(posterior_of(robust.sample(DATA, seed=1, draws=500))).healthy
    assert not health_of(
        posterior_of(bench.sampled_with_fault(fault, robust, DATA, seed=1, draws=500))
    ).healthy


@pytest.mark.parametrize("correlation", [br.Decay("time", by="g"), br.ARMA(2, time="time")])
def test_series_with_gaps_agree(correlation):
    model = br.Model("y ~ x", correlation=correlation)
    verdict = br.verify(model.fit(GROUPED), model.sample(GROUPED, seed=1))
    assert (verdict.status, verdict.skipped) == ("agree", {})


def test_groups_smooths_and_both_kinds_of_noise_agree_together():
    model = br.Model(
        "y ~ smooth(time, 6, period=12) + x + offset(z) + (x | g)",
        noise=br.Varying("kind"),
        correlation=br.ARMA(1, time="time", by="g"),
    )
    verdict = br.verify(model.fit(GROUPED), model.sample(GROUPED, seed=1))
    assert (verdict.status, verdict.skipped) == ("agree", {})
    tested = set(verdict.table["quantity"])
    assert {"cor(Intercept, x | g)", "ar[1]", "gamma[kind[T.b]]"} < tested


@pytest.mark.parametrize("name", ["eight_schools", "mcycle_smooth"])
def test_learned_scales_agree(models, name):
    model, data = br.read_model(models / f"{name}.toml")
    verdict = br.verify(model.fit(data), model.sample(data, seed=1))
    assert (verdict.status, verdict.skipped) == ("agree", {})
    assert verdict.table["quantity"].str.startswith("sd(").any()


def test_errors_are_calibrated_on_autocorrelated_chains():
    """The chains are AR(1) about a posterior that is worked out here."""
    rng = np.random.default_rng(0)
    phi, target = rng.normal(size=(60, 25)), rng.normal(size=60)
    fit = br.Model(prior=br.Normal(sd=1), noise=br.Known(sd=1)).fit(phi, target)
    cov, scores = np.linalg.inv(np.eye(25) + phi.T @ phi), []
    for _ in range(4):
        white = signal.lfilter([0.8], [1, -0.6], rng.normal(size=(4, 1550, 25)), axis=1)[:, 50:]
        verdict = judged(fit, {"w": cov @ phi.T @ target + white @ np.linalg.cholesky(cov).T})
        assert verdict.status == "agree"
        scores += list(verdict.table["z"])
    assert np.std(scores) == pytest.approx(1, abs=0.1)


def test_a_dependence_is_known_no_better_than_the_integrators_points_tell_it():
    fit = br.Model("y ~ x + (x | g)").fit(GROUPED)
    posterior = posterior_of(fit)
    drawn = independent(fit, draws=10_000)
    table = judged(fit, drawn).table.set_index(["quantity", "statistic"])
    low, middle, high = np.quantile(np.log(drawn["sigma"]), [0.25, 0.5, 0.75])
    spread = np.tanh((np.log(drawn["sigma"]) - middle) / (high - low)).std()
    of_points = spread * np.linalg.norm(posterior.integral.weights)
    assert of_points > spread * fit.integration_error
    assert table.loc[("x", "dependence on sigma"), "mcse"] > 0.98 * of_points


def test_a_disagreement_names_the_quantity_and_the_amount(fit):
    posterior = independent(fit)
    posterior["w"][..., 2] += 0.5 * fit.summary().loc["x1", "sd"]
    message = judged(fit, posterior).message
    assert message.startswith("The mean of x1 is ")
    assert float(message.split("(")[1].split()[0]) == pytest.approx(0.5, abs=0.06)


def test_lost_dependence_between_weights_and_noise_is_seen():
    fit = MODEL.fit(DATA[:7])
    posterior = independent(fit)
    verdict = judged(fit, posterior | {"sigma": np.roll(posterior["sigma"], 1, axis=0)})
    assert verdict.status == "disagree"
    assert "dependence between" in verdict.message


def test_heavy_tails_are_judged_on_quantiles():
    values, rng = np.array([1.0, 3.0]), np.random.default_rng(0)
    fit = br.Model("y ~ 1", prior=br.Flat(), noise=br.Jeffreys()).fit({"y": values})
    sigma = np.sqrt(2 / stats.chi2(1).rvs((4, 1000), random_state=rng))
    away = (sigma / np.sqrt(2) * rng.normal(size=sigma.shape))[..., None]  # A standard Cauchy.
    verdict = judged(fit, {"w": 2 + away, "sigma": sigma})
    assert verdict.status == "agree"
    assert not verdict.table["statistic"].isin(["mean", "sd"]).any()
    assert judged(fit, {"w": 2.3 + away, "sigma": sigma}).status == "disagree"


def test_chains_in_one_of_two_modes_are_inconclusive():
    y = 8 + np.array([-0.01, 0.01, 0.0, 0.02, -0.02])
    candidates = (
        br.Model("y ~ 1", prior=br.Normal(sd=sd), noise=br.HalfCauchy(1)).fit({"y": y})
        for sd in np.linspace(1, 1.5, 26)
    )
    fit = next(
        f
        for f in candidates
        if 0.3 < posterior_of(f).other_unknowns()["sigma"].cdf(np.array([0.5])) < 0.7
    )
    posterior = independent(fit)
    assert judged(fit, posterior).status == "agree"
    low = np.flatnonzero(posterior["sigma"] < 0.2)[:1000].reshape(4, -1)
    verdict = judged(fit, {k: x.reshape(4000, *x.shape[2:])[low] for k, x in posterior.items()})
    assert verdict.status == "inconclusive"
    assert "two modes" in verdict.message


def _stuck(x):
    x[0] = x[0, 0]
    return x


def _holed(x):
    x[1, 5] = np.nan
    return x


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda x: x[:, :40], "too short"),
        (lambda x: x[:, :2], "too short"),
        (lambda x: x[:, :0], "too short"),
        (lambda x: x[:1], "One chain"),
        (lambda x: x * np.array([1, 1, 1, 2]).reshape(4, *[1] * (x.ndim - 1)), "not mixed"),
        (_stuck, "stuck"),
        (_holed, "not finite"),
    ],
)
def test_unhealthy_chains_are_inconclusive_with_a_remedy(fit, spoil, words):
    verdict = judged(fit, {name: spoil(x) for name, x in independent(fit).items()})
    assert verdict.status == "inconclusive"
    assert words in verdict.message
    assert "sample" in verdict.message.partition(";")[2]
    assert "comparison" in verdict.skipped
    assert "INCONCLUSIVE" in repr(verdict)
    json.dumps(verdict.to_dict(), allow_nan=False)


def test_one_divergence_is_inconclusive(fit, draws):
    diverging = np.zeros_like(posterior_of(draws).sampler_stats["diverging"])
    diverging[2, 7] = True
    verdict = br.verify(
        fit,
        br.Draws(draws.model, replace(posterior_of(draws), sampler_stats={"diverging": diverging})),
    )
    assert (verdict.status, verdict.health.divergences) == ("inconclusive", 1)


def test_health_matches_arviz_whatever_the_units(draws):
    import arviz as az

    expected = az.summary(draws.to_arviz(), var_names=["w", "sigma"], round_to="none")
    tiny = {name: 1e-20 * x for name, x in posterior_of(draws).unknowns.items()}
    table = health(tiny, None, posterior_of(draws).design.layout).table
    table["mcse_mean"] *= 1e20
    columns = ["r_hat", "ess_bulk", "mcse_mean"]
    np.testing.assert_allclose(table[columns], expected[columns].astype(float), rtol=1e-4)


@pytest.mark.parametrize("seed", [0, 5])
def test_the_identity_alone_catches_every_slip(seed):
    for name, right, data, wrong, wrong_data in bench.misstated(seed):
        verdict = br.verify(right.fit(data), barely_sampled(wrong, wrong_data))
        assert verdict.status == "disagree", name
        assert not verdict.health.healthy


def test_a_covariance_that_rounds_to_a_singular_one_is_beyond_pymc():
    _, rows, resolved = prepare(br.Model("y ~ x", correlation=br.ARMA(2, time="time")), GROUPED)
    x = np.array([[0, -1.6, -18]])
    with pytest.raises(BeyondPymc, match="cannot compute"):
        density.log_joint(resolved, rows, {"w": np.zeros((1, 2))} | resolved.theta.named(x), x)


def test_an_infinite_density_does_not_pass_for_rounding(fit, draws, monkeypatch):
    found = np.zeros(16), np.full(16, 1e-7)
    found[0][3], found[1][3] = -np.inf, np.inf
    monkeypatch.setattr(density, "log_joint", lambda *_: found)
    assert br.verify(fit, draws).status == "disagree"


def test_the_identity_raises_no_false_alarm_on_hard_designs(reference):
    for name, model, data in bench.nist_cases(reference / "nist"):
        if any(case in name for case in ("filip", "longley", "wampler1", "wampler5")):
            table = br.verify(model.fit(data), barely_sampled(model, data)).table
            assert table["passed"].tolist() == [True, True], name


def test_the_identity_allows_for_many_rows_and_stays_sharp():
    rng = np.random.default_rng(0)
    phi = rng.normal(size=(300_000, 3))
    target = phi.sum(axis=1) + 0.03 * rng.normal(size=len(phi))
    model = br.Model(prior=br.Normal(sd=3), noise=br.HalfNormal(1))
    draws = barely_sampled(model, phi, target)
    assert br.verify(model.fit(phi, target), draws).table["passed"].tolist() == [True, True]
    other = replace(model, prior=br.Normal(sd=3.003))
    assert br.verify(other.fit(phi, target), draws).status == "disagree"


@pytest.mark.parametrize(
    ("model", "data", "words"),
    [
        (replace(MODEL, prior=br.Normal(sd=0.1)), DATA, "the prior on w is Normal(mean=0, sd=0.1)"),
        (MODEL, DATA[1:], "the fit has 29 rows and the draws have 30"),
        (MODEL, DATA.assign(y=DATA["y"] + 1e-3), "different data"),
        (replace(MODEL, formula="y ~ x0"), DATA, "only the draws have 'x1'"),
        (replace(MODEL, noise=br.Known(sd=1)), DATA, "only the draws have 'sigma'"),
    ],
)
def test_different_priors_data_or_unknowns_disagree(draws, model, data, words):
    verdict = br.verify(model.fit(data), draws)
    assert verdict.status == "disagree"
    assert words in verdict.message


def test_the_order_of_rows_and_terms_does_not_matter(draws):
    fit = replace(MODEL, formula="y ~ x1 + x0").fit(DATA[::-1])
    verdict = br.verify(fit, draws)
    assert (verdict.status, verdict.skipped) == ("agree", {})


def test_a_posterior_narrower_than_rounding_is_inconclusive():
    fit = br.Model("y ~ 1", prior=br.Flat(), noise=br.Known(sd=1e-14)).fit({"y": [1.0] * 4})
    verdict = judged(fit, independent(fit))
    assert verdict.status == "inconclusive"
    assert "rounding" in verdict.message


def test_labels_stay_text_in_a_notebook():
    fit = br.Model("y ~ g").fit(pd.DataFrame({"y": DATA["y"], "g": ["!", "<img src=x>"] * 15}))
    posterior = independent(fit)
    posterior["w"][..., 1] += 1
    page = judged(fit, posterior)._repr_html_()
    assert "&lt;img" in page
    assert "<img" not in page


def test_wrong_arguments_are_refused(fit, draws):
    for arguments, options, words in [
        ((draws, fit), {}, "first argument must be the exact fit"),
        ((fit, fit), {}, "neither"),
        ((fit, draws), {"names": {"w": "b"}}, "Draws need none"),
        ((fit, draws), {"pymc_model": MODEL}, "must be a pymc.Model"),
        ((MODEL.fit(DATA, forget=0.9), draws), {}, "forget"),
    ]:
        with pytest.raises(br.BayesregError, match=words):
            br.verify(*arguments, **options)
