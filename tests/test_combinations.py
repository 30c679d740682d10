"""Every likelihood, with and without groups, smooths, offsets, censoring and counts.

Each pair of those meets saving, updating, merging and every question. Each one alone meets the
report, and so `verify`. BAYESREG_SEED chooses other company and other rows.
"""

import os
import random
from contextlib import suppress
from functools import cache
from itertools import combinations, cycle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import bayesreg as br
from bayesreg.posterior.fitted import FittedPosterior
from bayesreg.results.result import posterior_of

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")

SEED = int(os.environ.get("BAYESREG_SEED", "0"))
KINDS = {
    "gaussian": ("number", {}),
    "unequal": ("number", {"noise": br.Varying("site"), "weights": "w"}),
    "correlated": ("number", {"correlation": br.ARMA(1, time="t", by="herd")}),
    "student": ("outlying", {"likelihood": br.StudentT()}),
    "binary": ("outcome", {"likelihood": br.Binomial()}),
    "binomial": ("successes", {"likelihood": br.Binomial("size", link="probit")}),
    "poisson": ("events", {"likelihood": br.Poisson()}),
    "negative": ("clumps", {"likelihood": br.NegativeBinomial()}),
    "zeros": ("inflated", {"likelihood": br.Poisson(zeros="site")}),
    "ordinal": ("rating", {"likelihood": br.Ordinal(["poor", "fair", "good"])}),
    "gamma": ("cost", {"likelihood": br.Gamma()}),
    "proportion": ("share", {"likelihood": br.Proportion()}),
    "weibull": ("days", {"likelihood": br.Weibull()}),
}
TERMS = {
    "groups": ["(1 | herd)", "(x || herd)", "(1 | farm/herd)", "(1 | herd) + (1 | t)"],
    "smooth": ["smooth(z, 5, span=(0, 1))", "smooth(z, 4, period=1)"],
    "offset": ["offset(log(w))"],
}
FEATURES = (*TERMS, "censoring", "counts")


def herds():
    """Twelve herds on four farms, each seen ten times, with a response of every kind."""
    rng, size = np.random.default_rng(SEED), 120
    herd, t = np.divmod(np.arange(size), 10)
    x, z, w = rng.uniform(-1, 1, size), rng.uniform(size=size), rng.uniform(0.8, 1.25, size)
    site = np.tile(["a", "b"], size // 2)
    eta = x + 0.5 * (site == "b") + 0.4 * np.sin(2 * np.pi * z) + 0.4 * rng.normal(size=12)[herd]
    chance, rate = expit(eta), np.exp(1 + eta)
    inputs = {"x": x, "z": z, "w": w, "t": t, "site": site, "herd": herd, "farm": herd // 3}
    responses = {
        "number": eta + rng.normal(0, 0.5, size),
        "outlying": eta + 0.5 * rng.standard_t(4, size),
        "outcome": np.where(rng.random(size) < chance, "sick", "healthy"),
        "successes": rng.binomial(5 + t, chance),
        "events": rng.poisson(rate),
        "clumps": rng.poisson(rate * rng.gamma(3, 1 / 3, size)),
        "inflated": rng.poisson(2 * rate) * (rng.random(size) < 0.7),
        "rating": pd.cut(eta + rng.logistic(size=size), [-99, -0.5, 1, 99], labels=False),
        "cost": rate * rng.gamma(4, 1 / 4, size),
        "share": rng.beta(10 * chance, 10 * (1 - chance)),
        "days": rate * rng.weibull(2, size),
    }
    responses["rating"] = np.array(["poor", "fair", "good"])[responses["rating"]]
    return pd.DataFrame(inputs | responses).assign(size=5 + t, n=1 + (rng.random(size) < 0.3))


ROWS = herds()


def possible(kind):
    likelihood = KINDS[kind][1].get("likelihood", br.Gaussian())
    if kind == "correlated":
        return set(TERMS)
    return set(FEATURES) - ({"censoring"} if likelihood.discrete else set())


def model_of(kind, features, terms):
    response, arguments = KINDS[kind]
    if "censoring" in features:
        low, high = ROWS[response].quantile([0.15, 0.85])
        marked = f"({response} < {low}) & (t > 1)"
        arguments = arguments | {"censoring": br.Censored(left=marked, right=high)}
    formula = " + ".join(
        [f"{response} ~ x + site", *(next(terms[x]) for x in TERMS if x in features)]
    )
    return br.Model(formula, **arguments, counts="n" if "counts" in features else None)


def covers_every_pair(cases):
    met = {frozenset(pair) for kind, some in cases for pair in combinations([kind, *some], 2)}
    wanted = [*combinations(FEATURES, 2), *((kind, x) for kind in KINDS for x in possible(kind))]
    alone = {feature for _, some in cases[::2] for feature in some}
    return set(map(frozenset, wanted)) <= met and alone == set(FEATURES)


def seeded_cases():
    """Each kind twice: with two of the features, and then with the others."""
    rng, cases = random.Random(SEED), []
    while not covers_every_pair(cases):
        pairs = [(kind, set(rng.sample(sorted(possible(kind)), 2))) for kind in KINDS]
        cases = [(kind, each) for kind, two in pairs for each in (two, possible(kind) - two)]
    return cases


IN_TURN = {name: cycle(each) for name, each in TERMS.items()}
MODELS = {
    "-".join([kind, *sorted(features)]): model_of(kind, features, IN_TURN)
    for kind, features in seeded_cases()
}
each_model = pytest.mark.parametrize("name", MODELS, scope="module")


@cache
def fitted(name):
    return MODELS[name].fit(ROWS)


def assert_close(found, expected, tolerance):
    gaps = (found["mean"] - expected["mean"]).abs() / expected["curve_sd"]
    assert_allclose(gaps, 0, atol=tolerance, equal_nan=False)
    assert_allclose(found["curve_sd"], expected["curve_sd"], rtol=tolerance, equal_nan=False)


@each_model
def test_saved_fits_update_and_merge_into_the_fit_to_all_the_rows(name, tmp_path, monkeypatch):
    """The later rows continue one herd's series, and bring new herds and a new farm."""
    model, whole, path = MODELS[name], fitted(name), tmp_path / "saved.fit"
    monkeypatch.setattr(FittedPosterior, "solve", lambda _: None)  # The parts are never asked.
    monkeypatch.setattr("bayesreg.model.warn_of", lambda _: None)
    model.fit(ROWS[:85]).save(path)
    early = br.load(path)
    merged = posterior_of(br.merge(early, model.fit(ROWS[85:])))
    assert merged.row_summary.matches(posterior_of(whole).row_summary)
    early.update(ROWS[85:]).save(path)
    updated = br.load(path)
    assert (updated.model, updated.rows_used) == (model, ROWS["n"].sum() if model.counts else 120)
    error = 1e-3 + 5 * (updated.integration_error + whole.integration_error)
    new = ROWS[::15].assign(t=lambda rows: rows["t"] + 10 * bool(model.correlation))
    assert_close(updated.predict(new, None), whole.predict(new, None), error)


@each_model
def test_averages_over_rows_are_those_of_the_predictions(name):
    fit, some = fitted(name), ROWS[::7].drop(columns=["size"])

    def average(**changed):
        rows = some.assign(**changed).drop(columns="t" if fit.model.correlation else [])
        return np.average(fit.predict(rows, None)["mean"], weights=some.get(fit.model.counts))

    def assert_is(answer, expected):
        assert_allclose(answer["mean"], expected, atol=0.05 * answer["sd"].min(), equal_nan=False)

    by_site = [average(site="a"), average(site="b")]
    assert_is(fit.means("site", over=some), by_site)
    assert_is(fit.differences("site", over=some), by_site[1] - by_site[0])
    rise = average(x=some["x"] + 1e-4) - average(x=some["x"] - 1e-4)
    assert_is(fit.slopes("x", over=some), rise / 2e-4)


@each_model
def test_each_question_has_an_answer_that_suits_the_rows(name):
    fit, features = fitted(name), name.split("-")
    slope = fit.summary().loc["x"]
    assert slope["lower"] > 0
    assert_allclose(fit.contrast({"x": 2})["mean"], 2 * slope["mean"], rtol=0.01)
    assert_allclose(fit.derive(lambda w: w["x"])["mean"], slope["mean"], rtol=0.02)
    assert fit.slopes("x")["lower"].item() > 0
    means = fit.means("site")["mean"]
    assert_allclose(fit.differences("site")["mean"], means.iloc[1] - means.iloc[0], atol=0.01)
    assert fit.optimum("x").loc["x", "mean"] > 0.95
    assert 0.05 < fit.r2()["mean"] < 0.95
    assert np.isfinite([fit.log_evidence, fit.loo(ROWS).elpd]).all()
    assert fit.residuals(ROWS).isna().any() == ("censoring" in features)
    assert fit.to_arviz(ROWS, draws=5).log_likelihood["t"].shape == (4, 5, 120)
    if "groups" in features:
        assert len(fit.group_effects("farm" if "farm" in fit.model.formula else "herd")) >= 4
    if "smooth" in features:
        curve = fit.smooth_curve(at={"z": [0.25, 0.75]})
        assert (curve["lower"] < curve["upper"]).all()
    # These have no meaning for some responses, and must then say so.
    with suppress(br.BayesregError):
        reading = fit.means(at={"x": 0.2, "site": "a"})["mean"].item()
        found = fit.invert("x", reading, at={"site": "a"})
        assert found["lower"].item() < 0.2 < found["upper"].item()
    with suppress(br.BayesregError):
        assert len(fit.suggest(ROWS[:9], 2)) == 2


@pytest.mark.parametrize("name", list(MODELS)[::2])
def test_the_report_is_written_and_the_sampler_agrees(name, tmp_path):
    report = br.report(MODELS[name], ROWS, tmp_path / "report.html", progress=False)
    assert report.status == "agree", report.message
    assert (tmp_path / "report.html").stat().st_size > 10_000
