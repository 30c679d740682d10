"""The verdict on each likelihood, where the fit is made of weighted draws."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import verdict as bench
from families import grouped_table
from likelihood_families import LIKELIHOODS, with_responses
from scipy import sparse, special, stats

import bayesreg as br
from bayesreg.results import fitting
from bayesreg.results.result import posterior_of

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")

_rng = np.random.default_rng(0)
DATA = with_responses(_rng, grouped_table(_rng, 48, 4))


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_it_agrees_until_a_fault_is_planted_on_either_side(name):
    model = LIKELIHOODS[name]
    fit, draws = model.fit(DATA), model.sample(DATA, seed=1, draws=1000)
    verdict = br.verify(fit, draws)
    assert (verdict.status, verdict.skipped) == ("agree", {}), verdict
    assert verdict.table["quantity"].str.startswith("a new observation").any()

    steeper = bench.sampled_with_fault(bench.with_steeper_rows, model, DATA, draws=5, tune=5)
    verdict = br.verify(fit, steeper)
    assert "the sampler ran differs" in verdict.message and verdict.identity.holds
    with bench.tempered_fits():
        verdict = br.verify(fit, steeper)
    assert not verdict.identity.holds


def test_the_fits_own_error_is_counted():
    """Beside so many draws, nearly all of the error is the fit's."""
    model, rng = br.Model(likelihood=br.Poisson()), np.random.default_rng(0)
    phi, t = rng.normal(size=(30, 2)), rng.poisson(1, 30)
    fit = model.fit(phi, t)
    verdict = br.verify(fit, model.sample(phi, t, seed=1, draws=25_000))
    assert verdict.status == "agree"
    means = verdict.table.query("statistic == 'mean'")[:2]
    assert (means["mcse"].to_numpy() > fit.integration_error * fit.summary()["sd"]).all()


def test_another_persons_pymc_model_is_held_to_the_fit():
    model = br.Model("hit ~ x", prior=br.Normal(sd=2), likelihood=br.Binomial())
    fit, tree = model.fit(DATA), model.sample(DATA, seed=1).to_arviz()
    for sd, status in ((2.0, "agree"), (2.01, "disagree")):
        with pm.Model() as theirs:
            w = pm.Normal("w", 0, sd, shape=2)
            pm.Bernoulli("hit", logit_p=w[0] + w[1] * DATA["x"].to_numpy(), observed=DATA["hit"])
        verdict = br.verify(fit, tree, pymc_model=theirs)
        assert (verdict.status, verdict.skipped) == (status, {})


def test_ratings_are_verified_from_their_tree_and_in_another_order():
    model = br.Model("rating ~ x + z", likelihood=br.Ordinal())
    fit, draws = replace(model, formula="rating ~ z + x").fit(DATA), model.sample(DATA, seed=1)
    assert br.verify(fit, draws).status == br.verify(fit, draws.to_arviz()).status == "agree"


def test_a_fit_made_in_passes_is_verified_too(monkeypatch):
    monkeypatch.setattr(fitting, "MANY_ROWS", 1_000)
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=2_000), "y": rng.poisson(50, 2_000)}
    model = br.Model("y ~ x", likelihood=br.Poisson())
    fit = model.fit(data)
    assert posterior_of(fit).kept_rows is None
    verdict = br.verify(fit, model.sample(data, seed=1, draws=500))
    assert (verdict.status, verdict.skipped) == ("agree", {})


def laplace(phi, t, fixed, count, rng):
    """Draws from a Gaussian at the mode of w, for each sd of a grid, under Laplace's weights."""
    sds, w, found = np.linspace(2, 5.5, 15), np.zeros(phi.shape[1]), []
    for sd in sds:
        precisions = np.where(np.arange(len(w)) < fixed, 3.0, sd) ** -2
        for _ in range(8):
            p = special.expit(phi @ w)
            curvature = (phi.T @ (phi * (p - p * p)[:, None])).toarray() + np.diag(precisions)
            w = w + np.linalg.solve(curvature, phi.T @ (t - p) - precisions * w)
        root = np.linalg.cholesky(np.linalg.inv(curvature))
        prior = stats.norm.logpdf(w, 0, precisions**-0.5).sum() + stats.norm.logpdf(sd, 0, 2)
        height = prior + stats.bernoulli.logpmf(t, p).sum() + np.log(np.diag(root)).sum()
        found.append((height, w, root))
    chosen = rng.choice(len(sds), count, p=special.softmax([each[0] for each in found]))
    w = [found[k][1] + found[k][2] @ rng.normal(size=len(w)) for k in chosen]
    return np.array(w), sds[chosen] + rng.uniform(-0.125, 0.125, count)


def test_laplaces_answer_for_toenail_is_caught(reference):
    table = pd.read_csv(reference / "likelihoods/toenail.csv")
    formula = "outcome ~ visit + I(visit * (treatment == 'terbinafine')) + (1 | patientID)"
    prior = dict.fromkeys(["Intercept", *formula.split(" ~ ")[1].split(" + ")[:2]], br.Normal(sd=3))
    prior["(1 | patientID)"] = br.Normal(sd=br.HalfNormal(2))
    model = br.Model(formula, prior=prior, likelihood=br.Binomial(success="moderate or severe"))
    fit, draws = model.fit(table), model.sample(table, seed=1)
    assert br.verify(fit, draws).status == "agree"

    right = posterior_of(fit)
    phi, t = sparse.csr_array(right.rows.phi), right.rows.response.values
    w, sd = laplace(phi, t, 3, right.draw_count, np.random.default_rng(0))
    wrong = replace(right)
    laplaces = {"w": w, "sd(Intercept | patientID)": sd}
    vars(wrong)["solution"] = replace(right.solution, draws=laplaces, hyperparameters={})
    verdict = br.verify(br.Fit(model, wrong), draws)
    assert verdict.status == "disagree" and verdict.identity.holds
