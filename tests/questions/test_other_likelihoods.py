"""Answers under a link: against emmeans, statsmodels, and sums over the draws written out here."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special, stats

import bayesreg as br
from bayesreg.posterior.loo import leave_groups_out, leave_rows_out
from bayesreg.results.result import posterior_of


def many_rows(count=1_500):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {
            "a": rng.choice(["p", "q"], count),
            "b": rng.choice(["u", "v", "w"], count, p=[0.6, 0.3, 0.1]),
            "x": rng.uniform(0, 10, count),
            "years": rng.uniform(0.5, 4, count),
        }
    )
    eta = -2 + 0.3 * data.x + (data.a == "q") * (1 - 0.1 * data.x) + (data.b == "w")
    hidden = eta + rng.logistic(size=count)
    return data.assign(
        yes=1 * (hidden > 0),
        rating=1 + np.digitize(hidden, [-1, 1]),
        count=rng.poisson(np.exp(eta) * data.years),
        some=rng.poisson(np.exp(eta + 1)) * (rng.random(count) < special.expit(2 - 0.3 * data.x)),
        time=np.exp(eta) * rng.weibull(0.7, count),
    )


DATA = many_rows()
NEW = pd.DataFrame({"a": ["p", "q"], "b": "u", "x": [2.0, 9.0], "years": 3.0})


def draws_of(fit):
    """Those that the answers rest on, by their names in the summary."""
    found = {}
    fit.derive(lambda d: found.update(d) or 0 * next(iter(found.values())))
    return pd.DataFrame(found)


def agrees(table, estimates, errors):
    assert_allclose((table["mean"] - estimates) / errors, 0, atol=0.15)
    assert_allclose(table["sd"], errors, rtol=0.04)


@pytest.fixture(scope="module")
def binary():
    return br.Model("yes ~ a * x + b", likelihood=br.Binomial()).fit(DATA)


@pytest.fixture(scope="module")
def herds():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"g": np.repeat(range(40), 3), "x": rng.normal(size=120), "n": 4})
    data["y"] = rng.binomial(4, special.expit(1 + data.x + rng.normal(0, 2.5, 40)[data.g]))
    return br.Model("y ~ x + (1 | g)", likelihood=br.Binomial(trials="n")).fit(data), data


def test_probabilities_and_odds_are_those_of_emmeans(binary):
    """From emmeans(m, ~a, type="response"), its pairs with and without regrid, and emtrends."""
    agrees(binary.means("a"), [0.463, 0.556], [0.0239, 0.0222])
    difference = binary.differences("a")
    agrees(difference, [0.0937], [0.0277])
    assert_allclose(difference.filter(like="ratio"), [[1.46, 1.17, 1.81]], rtol=0.02)
    # Its regrid averages over b after the link, not before.
    grid = {"b": ["u", "v", "w"], "x": [DATA["x"].mean()] * 3}
    agrees(binary.slopes("x", by="a", over=grid), [0.0681, 0.0542], [0.00740, 0.00648])
    slopes = binary.slopes("x", by="a")
    assert slopes["ratio"]["p"] == pytest.approx(np.exp(draws_of(binary)["x"].median()), rel=1e-4)


def test_a_rate_states_its_exposure():
    """From emmeans(m, ~a, type="response", offset=log(2))."""
    fit = br.Model("count ~ a * x + b + offset(log(years))", likelihood=br.Poisson()).fit(DATA)
    stated, default = fit.means("a", at={"years": 2}), fit.means("a")
    agrees(stated, [1.8472, 2.7644], [0.0601, 0.0665])
    assert_allclose(stated["exposure"], 2)
    assert_allclose(default["exposure"], DATA["years"].mean())
    assert_allclose(default["mean"] / default["exposure"], stated["mean"] / 2)
    assert_allclose(fit.differences("a", over=NEW)["exposure"], 3)
    assert_allclose(fit.means("a", at={"years": 1_000})["mean"], 500 * stated["mean"])


def test_a_mean_that_one_draw_would_decide_is_not_given():
    data = {"g": list("abcd"), "y": [2, 90, 15, 400]}
    fit = br.Model("y ~ (1 | g)", likelihood=br.Poisson()).fit(data)
    known, new = fit.predict({"g": ["b", "new"]}).itertuples()
    assert known.mean == pytest.approx(90, rel=0.02)
    assert np.isnan(new.mean) and new.sd == np.inf and new.lower < 15 < new.upper < np.inf


def test_ratings_get_the_probability_of_each_level():
    """From emmeans on polr, with mode="prob" and "mean.class"."""
    fit = br.Model("rating ~ a * x + b", likelihood=br.Ordinal()).fit(DATA)
    means = fit.means("a", over={"b": ["u", "v", "w"], "x": [DATA["x"].mean()] * 3})
    expected = np.array([[0.313, 0.432, 0.255], [0.234, 0.430, 0.336]])
    assert_allclose(means.filter(like="probability["), expected, atol=0.003)
    agrees(means, expected @ [1, 2, 3], [0.0325, 0.0297])
    found = fit.predict(NEW, above=2)
    assert_allclose(found.filter(like="probability[") @ [1, 2, 3], found["mean"])
    assert_allclose(found["probability"], found["probability[3]"])
    cutpoints = fit.to_arviz(draws=100)["posterior"]["cutpoints"].mean(["chain", "draw"])
    assert_allclose(cutpoints, fit.summary()["mean"][-2:], atol=0.03)
    assert fit.differences("a").filter(like="change[").sum(axis=None) == pytest.approx(0, abs=1e-9)


def test_average_effects_are_those_of_statsmodels(binary):
    additive = br.Model("yes ~ a + x + b", likelihood=br.Binomial()).fit(DATA)
    theirs = smf.logit("yes ~ a + x + b", DATA).fit(disp=0).get_margeff(dummy=True).summary_frame()
    agrees(additive.slopes("x", over=DATA), *theirs.loc[["x"]].to_numpy().T[:2])
    agrees(additive.differences("a", over=DATA), *theirs.loc[["a[T.q]"]].to_numpy().T[:2])
    weighted = binary.means("a", over=NEW.assign(n=[3, 1]), over_weights="n")
    assert_allclose(weighted["mean"], binary.means("a", over=NEW.iloc[[0, 0, 0, 1]])["mean"])
    assert binary.means(over=NEW)["mean"].item() == pytest.approx(
        binary.predict(NEW)["mean"].mean()
    )


def test_a_gaussian_average_over_a_table_is_exact():
    model = br.Model("log(time) ~ a * x + I(x**2) + b", prior=br.Flat(), noise=br.Jeffreys())
    fit, theirs = model.fit(DATA), smf.ols("np.log(time) ~ a * x + I(x**2) + b", DATA).fit()
    share, mean = (DATA["a"] == "q").mean(), DATA["x"].mean()
    factors = {"x": 1, "a[T.q]:x": share, "I(x ** 2)": 2 * mean}
    expected = theirs.t_test(pd.Series(factors).reindex(theirs.params.index, fill_value=0))
    assert_allclose(fit.slopes("x", over=DATA)[["lower", "upper"]], expected.conf_int(), rtol=1e-5)
    new = theirs.get_prediction(NEW)
    spread = np.hypot(new.se_mean, np.sqrt(theirs.scale))
    found = fit.predict(NEW, above=[0, 2])
    assert_allclose(found["probability[>0]"], 1)
    beyond = stats.t.sf(np.log(2), theirs.df_resid, new.predicted_mean, spread)
    assert_allclose(found["probability[>2]"], beyond, rtol=1e-5)


def test_the_average_over_groups_is_not_the_typical_group(herds):
    fit, _ = herds
    drawn, (nodes, weights) = draws_of(fit), special.roots_hermitenorm(200)
    eta = (drawn["Intercept"] + drawn["x"]).to_numpy()
    chances = special.expit(eta[:, None] + np.outer(drawn["sd(Intercept | g)"], nodes))
    average, slope = (x @ weights / weights.sum() for x in (chances, chances * (1 - chances)))
    found = fit.means(over={"x": [1]})[["mean", "sd"]]
    assert_allclose(found, [[average.mean(), average.std()]], 1e-3)
    rate = fit.slopes("x", over={"x": [1]})["mean"].item()
    assert rate == pytest.approx(np.mean(slope * drawn["x"]), rel=1e-3)
    typical = fit.predict({"x": [1]}, groups=False)["mean"].item()
    assert typical == pytest.approx(special.expit(eta).mean()) and typical > average.mean() + 0.08

    found = fit.predict({"x": [1], "g": ["new"], "n": [50]}, above=40).iloc[0]
    assert found["mean"] == pytest.approx(average.mean(), abs=0.005)
    cdf = np.array([stats.binom.cdf(k, 50, chances[:500]) @ weights for k in range(51)])
    cdf = cdf.mean(axis=1) / weights.sum()
    assert_allclose(found[["lower", "upper"]].tolist(), cdf.searchsorted([0.025, 0.975]), atol=1)
    assert found["probability"] == pytest.approx(1 - cdf[40], abs=0.015)


@pytest.mark.parametrize("name", ["zeros", "Weibull", "Student-t"])
def test_a_prediction_is_the_mixture_over_the_draws(name):
    response, likelihood = {
        "zeros": ("some", br.Poisson(zeros="x")),
        "Weibull": ("time", br.Weibull()),
        "Student-t": ("time", br.StudentT(3)),
    }[name]
    fit = br.Model(f"{response} ~ x", likelihood=likelihood).fit(DATA[:200])
    d, x = {k: v.to_numpy()[:, None] for k, v in draws_of(fit).items()}, NEW["x"].to_numpy()
    eta, zeros = d["Intercept"] + d["x"] * x, 0
    if name == "zeros":
        each = stats.poisson(np.exp(eta))
        zeros = special.expit(d["zeros[Intercept]"] + d["zeros[x]"] * x)
    elif name == "Weibull":
        each = stats.weibull_min(d["shape"], scale=np.exp(eta))
    else:
        each = stats.t(3, eta, d["sigma"])
    found, means = fit.predict(NEW, 0.8, above=1), (1 - zeros) * each.mean()

    def cdf(t):
        return np.mean(zeros * (t >= 0) + (1 - zeros) * each.cdf(t), axis=0)

    assert_allclose(found[["mean", "curve_sd"]].T, [means.mean(axis=0), means.std(axis=0)])
    assert_allclose(found["sd"] ** 2, np.mean((1 - zeros) * each.moment(2), 0) - found["mean"] ** 2)
    assert_allclose(found["probability"], 1 - cdf(1))
    for level, end in zip([0.1, 0.9], found[["lower", "upper"]].to_numpy().T, strict=True):
        assert (cdf(end - likelihood.discrete) < level + 0.002).all()
        assert (cdf(end) > level - 0.002).all()
    assert_allclose(fit.means("x", at={"x": x})["mean"], found["mean"])
    near = fit.predict({"x": [1.999, 2.001]}, None)["mean"]
    assert_allclose(fit.slopes("x", at={"x": 2})["mean"], np.diff(near) / 0.002, rtol=1e-4)


def test_an_effective_dose_is_the_root_in_each_draw():
    fit = br.Model("yes ~ log(x)", likelihood=br.Binomial()).fit(DATA)
    drawn = draws_of(fit)
    roots = np.exp((special.logit(0.3) - drawn["Intercept"]) / drawn["log(x)"])
    with pytest.warns(br.BayesregWarning, match="No 'x' in the range"):
        found = fit.invert("x", [0.3, 0.99])
    assert_allclose(found.loc[0, ["lower", "upper"]].tolist(), roots.quantile([0.025, 0.975]), 1e-4)
    assert found["problem"].tolist() == ["", "no answer"]


def test_the_optimum_r2_and_residuals_are_in_probabilities():
    rng = np.random.default_rng(0)
    x = np.linspace(-2, 2, 21)
    data = pd.DataFrame({"x": x, "n": 200, "y": rng.binomial(200, special.expit(1 - x**2))})
    fit = br.Model("y ~ x + I(x**2)", likelihood=br.Binomial(trials="n")).fit(data)
    assert_allclose(fit.optimum("x")["mean"], [0, special.expit(1)], atol=0.03)
    chances = fit.predict(data)["mean"]
    assert fit.r2()["mean"] == pytest.approx(
        chances.var(ddof=0) / (data.y.mean() / 200 * (1 - data.y.mean() / 200)), abs=0.002
    )
    pearson = (data.y - 200 * chances) / np.sqrt(200 * chances * (1 - chances))
    assert_allclose(fit.residuals(data, whitened=True), pearson, atol=0.02)


def test_printing_says_whose_probability_it_is_and_counts_censored_rows():
    alive = DATA[:50].assign(fate=np.where(DATA["yes"][:50], "dead", "alive"))
    assert "probability that fate is dead" in repr(
        br.Model("fate ~ x", likelihood=br.Binomial()).fit(alive)
    )
    model = br.Model("log(time) ~ x", censoring=br.Censored(left=0.1))
    below = (alive["time"] <= 0.1).sum()
    assert f"{50 - below} observed, {below} left-censored" in repr(model.fit(alive))


def test_leaving_out_a_row_or_a_level_is_a_ratio_of_evidences(herds):
    """Each level is summed over a fine grid, and so are the three other unknowns."""
    _, data = herds
    prior = {
        "Intercept": br.Normal(sd=2),
        "x": br.Normal(sd=2),
        "(1 | g)": br.Normal(sd=br.HalfNormal(2)),
    }
    fit = br.Model("y ~ x + (1 | g)", likelihood=br.Binomial(trials="n"), prior=prior).fit(data)
    axes = np.linspace(-2, 4, 15), np.linspace(-0.2, 2.4, 13), np.linspace(0.8, 5.5, 15)
    a, b, sd = (x.reshape(-1, 1, 1) for x in np.meshgrid(*axes))
    z = np.linspace(-5, 5, 61)
    weights, by_level = special.softmax(-(z**2) / 2), data.to_numpy().reshape(40, 3, 4)
    levels, without = [], []
    for _, x, _, y in by_level.transpose(0, 2, 1)[..., None]:
        chances = special.expit(a + b * x + sd * z)
        rows = special.comb(4, y) * chances**y * (1 - chances) ** (4 - y)
        levels.append(rows.prod(axis=1) @ weights)
        without += [np.delete(rows, i, axis=1).prod(axis=1) @ weights for i in range(3)]
    posterior = special.softmax(np.log(levels).sum(axis=0) - (a**2 + b**2 + sd**2).ravel() / 8)
    by_row, by_group = fit.loo(data), fit.loo(data, leave_out="g")
    expected = -np.log((np.array(without) / np.repeat(levels, 3, axis=0)) @ posterior)
    assert_allclose(by_row.pointwise, expected, atol=0.08)
    assert_allclose(by_group.pointwise, -np.log(np.reciprocal(levels) @ posterior), atol=0.05)
    assert (by_row.pareto_k < 0.7).all() and (by_group.pareto_k < 0.7).all()


def test_draws_leave_out_pairs_as_the_exact_engine_does():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.repeat(range(30), 2), "h": np.repeat(range(10), 6)})
    data["y"] = rng.normal(0, 3, 30)[data.g] + rng.normal(0, 2, 10)[data.h] + rng.normal(size=60)
    fit = br.Model("y ~ (1 | g) + (1 | h)").fit(data)
    posterior = posterior_of(fit)
    given = posterior.resolved, posterior.fitted_rows(data), posterior.sample(4_000)
    (elpd, pit, _), exact = leave_rows_out(*given), fit.loo(data)
    assert_allclose(elpd, exact.pointwise, atol=0.1)
    assert_allclose(pit, exact.pit, atol=0.03)
    elpd, _, _ = leave_groups_out(*given, list(np.arange(60).reshape(10, 6)))
    assert_allclose(elpd, fit.loo(data, leave_out="h").pointwise, atol=0.15)


@pytest.mark.parametrize("likelihood", [br.Gaussian(), br.Poisson()], ids=repr)
def test_counted_rows_are_left_out_one_at_a_time(likelihood):
    single = DATA[:120].assign(y=np.minimum(DATA["count"], 4), g=np.arange(120) % 6)
    counted = single.groupby(["a", "g", "y"]).size().reset_index(name="n")
    models = [br.Model("y ~ a + (1 | g)", likelihood=likelihood, counts=n) for n in (None, "n")]
    for leave_out in (None, "g"):
        one, other = (
            model.fit(rows).loo(rows, leave_out=leave_out)
            for model, rows in zip(models, (single, counted), strict=True)
        )
        error = 1e-4 if likelihood == br.Gaussian() else 0.3
        assert (one.elpd, one.se) == pytest.approx((other.elpd, other.se), abs=error)


@pytest.mark.parametrize("censoring", [None, br.Censored(right=2)], ids=repr)
def test_positive_responses_are_ranked_on_one_scale(censoring):
    """The elpd is the maximum log likelihood less 2 for two unknowns, or more if the model errs."""
    times = DATA[["time"]][:120]
    models = {
        "gamma": br.Model("time ~ 1", likelihood=br.Gamma(), censoring=censoring),
        "weibull_min": br.Model("time ~ 1", likelihood=br.Weibull(), censoring=censoring),
        "lognorm": br.Model("log(time) ~ 1", censoring=censoring),
    }
    table, beyond = br.compare(models, times).table, times["time"] >= (2 if censoring else np.inf)
    observed = times["time"][~beyond]
    sample = stats.CensoredData(observed, right=np.full(beyond.sum(), 2.0))
    for name in models:
        best = getattr(stats, name)(*getattr(stats, name).fit(sample, floc=0))
        highest = best.logpdf(observed).sum() + beyond.sum() * best.logsf(2)
        assert 1 < highest - table.loc[name, "elpd"] < (3 if name == "weibull_min" else 6)


def test_only_scores_of_the_same_events_are_compared():
    data = DATA[:100]
    counts = [br.Model("count ~ x", likelihood=x) for x in (br.Poisson(), br.NegativeBinomial())]
    ranking = br.compare(counts, data)
    found = ranking.predict(NEW, above=[1, 2])
    each = [fit.predict(NEW, above=1)["probability"] for fit in ranking.results.values()]
    assert_allclose(found["probability[>1]"], ranking.table["weight"].to_numpy() @ each)
    assert (found[["lower", "upper"]] % 1 == 0).all(axis=None)
    with pytest.raises(br.BayesregError, match=r"a probability and .* a density"):
        br.compare([counts[0], br.Model("count ~ x")], data)
    with pytest.raises(br.BayesregError, match="different events"):
        br.compare([br.Model("time ~ x", censoring=x) for x in (None, br.Censored(right=2))], data)
    with pytest.raises(br.BayesregError, match="responses differ"):
        br.compare([counts[0], br.Model("I(count > 0) ~ x", likelihood=br.Binomial())], data)


def test_ratings_are_predicted_and_scored_alike_wherever_an_input_has_its_zero():
    data = DATA[:60]
    model = br.Model("rating ~ x + (1 | b)", likelihood=br.Ordinal())
    near, far = (model.fit(data.assign(x=data.x + shift)) for shift in (0, 10_000))
    new, ends = NEW.assign(x=[-10.0, 30.0]), ["lower", "upper"]
    assert_allclose(far.predict(new.assign(x=new.x + 10_000), 0.5)[ends], [[1, 1], [3, 3]])
    assert_allclose(near.predict(new, 0.5)[ends], [[1, 1], [3, 3]])
    for leave_out in (None, "b"):
        expected = near.loo(leave_out=leave_out).elpd
        assert far.loo(leave_out=leave_out).elpd == pytest.approx(expected, abs=0.3)


def test_a_mean_lifetime_that_one_draw_would_decide_is_not_given():
    data = {"time": [1, 3] + [4] * 38, "a": ["p", "p"] + ["p", "q"] * 19}
    fit = br.Model("time ~ a", likelihood=br.Weibull(), censoring=br.Censored(right=4)).fit(data)
    for row in (fit.means("a").loc["q"], fit.predict({"a": ["q"]}).iloc[0]):
        assert np.isnan(row["mean"])
        assert row["sd"] == np.inf
        assert 0 < row["lower"] < row["upper"] < np.inf


def test_a_limit_is_in_the_columns_own_units_under_a_link_too():
    data = DATA[:60].assign(root=np.sqrt(DATA.time))
    inside, before = (
        br.Model(f"{left} ~ x", likelihood=br.Gamma()).fit(data) for left in ("sqrt(time)", "root")
    )
    found, expected = inside.predict(NEW, above=4), before.predict(NEW, above=2)
    assert_allclose(found["probability"], expected["probability"], atol=1e-3)
    assert_allclose(found["original_upper"], expected["upper"] ** 2, rtol=0.01)
