"""The optimum, the next runs, and functions of draws."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import bayesreg as br
from bayesreg.questions.optimum import best_points, curve_in_box
from bayesreg.results.result import posterior_of

FLAT = {"prior": br.Flat(), "noise": br.Jeffreys()}
QUADRATIC = "y ~ a * b + I(a**2) + I(b**2)"


def runs(surface, sd):
    table = pd.DataFrame(product(np.linspace(80, 90, 4), np.linspace(0, 0.01, 4)), columns=[*"ab"])
    noise = np.random.default_rng(2).normal(0, sd, len(table))
    return table.assign(y=surface((table["a"] - 85) / 5, table["b"] * 200 - 1) + noise)


@pytest.mark.parametrize(
    "surface",
    [
        lambda u, v: -((u - 0.3) ** 2) - (v + 0.2) ** 2,
        lambda u, v: -30 * (u - v) ** 2 + 0.2 * u,
        lambda u, v: u**2 - v**2,
        lambda u, v: 0 * u,
    ],
    ids=["peak", "ridge", "saddle", "noise"],
)
def test_each_draws_optimum_is_as_good_as_scipys(surface):
    fit = br.Model(QUADRATIC, **FLAT).fit(runs(surface, 0.1))
    posterior = posterior_of(fit)
    places, heights, _ = best_points(
        posterior, *curve_in_box(posterior, ["a", "b"], None, None), "max", 0
    )
    for draw, w in enumerate(posterior_of(fit).sample(columns=np.arange(6))["w"][:8]):
        c = dict(zip(fit.mean.index, w, strict=True))

        def height(a, b, c=c):
            curved = c["I(a ** 2)"] * a**2 + c["I(b ** 2)"] * b**2 + c["a:b"] * a * b
            return c["Intercept"] + c["a"] * a + c["b"] * b + curved

        found = [
            optimize.minimize(lambda p: -height(80 + 10 * p[0], p[1] / 100), p, bounds=[(0, 1)] * 2)
            for p in product([0, 1], repeat=2)
        ]
        assert heights[draw] == pytest.approx(height(places["a"][draw], places["b"][draw]))
        assert heights[draw] >= -min(each.fun for each in found) - 1e-4


def test_the_optimum_of_a_parabola_is_its_vertex():
    fit = br.Model("y ~ a + I(a**2)", **FLAT).fit(runs(lambda u, v: (u - 0.3) ** 2, 0.01))
    vertex = fit.derive(lambda d: -d["a"] / (2 * d["I(a ** 2)"])).iloc[0]
    table = fit.optimum("a", goal="min")
    assert table.loc["a"].iloc[:5].tolist() == pytest.approx(vertex.tolist(), rel=1e-3)
    assert table["on_boundary"].tolist() == [0, 0]
    edge = fit.optimum("a", within=(82, 88)).loc["a"]
    assert (edge["mean"], edge["on_boundary"]) == (82, 1)


def test_the_higher_of_two_peaks_is_found_at_a_level():
    x, g = np.tile(np.linspace(0, 1, 100), 2), np.repeat(["p", "q"], 100)
    y = np.sin(4 * np.pi * x) + np.where(g == "p", x, -x) / 2
    y += np.random.default_rng(0).normal(0, 0.02, 200)
    fit = br.Model("y ~ g * x + fourier(x, 2, period=1)").fit({"x": x, "g": g, "y": y})
    found = [fit.optimum("x", at={"g": level}).loc["x", "mean"] for level in "pq"]
    assert found == pytest.approx([0.628, 0.122], abs=0.002)


def test_suggestions_are_the_best_by_refitting():
    data = runs(lambda u, v: u, 1).iloc[:12]
    model = br.Model(QUADRATIC, prior=br.Flat(), noise=br.Known(sd=1))
    fit, candidates = (
        model.fit(data),
        runs(lambda u, v: u, 1).iloc[3:].rename(index="run {}".format),
    )

    def variance(each):
        return (each.predict(candidates, None)["curve_sd"] ** 2).sum()

    start, table = variance(fit), fit.suggest(candidates, 3)
    for label, left in table["variance_left"].items():
        best = min(variance(fit.update(candidates.loc[[each]])) for each in candidates.index)
        fit = fit.update(candidates.loc[[label]].assign(y=left))
        assert left == pytest.approx(variance(fit) / start) == pytest.approx(best / start)


def test_runs_that_share_correlated_noise_are_refused():
    table = runs(lambda u, v: u, 0.1).assign(day=range(16))
    fit = br.Model("y ~ a", correlation=br.ARMA(1, time="day")).fit(table)
    with pytest.raises(br.BayesregError, match="leave 'day' out of the candidates"):
        fit.suggest({"a": [80, 85], "day": [16, 17]})
    assert fit.suggest({"a": [80, 85]})["a"].tolist() == [80]


def test_a_ratio_that_has_no_mean_is_given_none():
    fit = br.Model("y ~ 1", prior=br.Flat(), noise=br.Known(sd=1)).fit({"y": [0.0]})
    table = fit.derive(
        lambda d: {
            "ratio": 1 / d["Intercept"],
            "size": d["Intercept"] ** 2,
            "sign": d["Intercept"] > 0,
        }
    )
    assert table.loc["ratio", ["mean", "sd", "mcse"]].isna().all()
    assert table.loc["ratio", "upper"] == pytest.approx(1 / stats.norm.ppf(0.525), rel=0.3)
    assert table.loc[["size", "sign"], "sd"].tolist() == pytest.approx([2**0.5, 0.5], rel=0.1)


def test_derive_has_the_right_distribution_and_error():
    y = np.random.default_rng(0).normal(3, 2, 12)
    fit = br.Model("y ~ 1", **FLAT).fit({"y": y})
    tables = [fit.derive(lambda d: d["sigma"] ** -2, seed=seed).iloc[0] for seed in range(30)]
    exact = stats.gamma(11 / 2, scale=2 / np.sum((y - y.mean()) ** 2))
    scores = [(row["mean"] - exact.mean()) / row["mcse"] for row in tables]
    assert stats.kstest(scores, stats.t(39).cdf).pvalue > 0.001
    ends = pd.DataFrame(tables)[["lower", "upper"]].mean()
    assert ends.tolist() == pytest.approx(exact.interval(0.95), abs=0.05 * exact.std())
    pd.testing.assert_series_equal(fit.derive(lambda d: d["sigma"] ** -2).iloc[0], tables[0])


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda fit: fit.optimum("c"), "inputs are 'a', 'b'"),
        (lambda fit: fit.optimum("a", goal="best"), "'max' or 'min'"),
        (lambda fit: fit.optimum("a", within={"b": (0, 1)}), "not among 'a'"),
        (lambda fit: fit.optimum("a:b", within=(0, 1)), "ranges by input"),
        (lambda fit: fit.optimum("a", within=(3, 3)), "runs from 80 to 90"),
        (lambda fit: fit.optimum("a", at={"a": 1}), "vary and be held"),
        (lambda fit: fit.suggest({"a": [1]}), "'b'"),
        (lambda fit: fit.derive(lambda d: d["sgima"]), "Did you mean 'sigma'"),
        (lambda fit: fit.derive(lambda d: d["a"].mean()), "one value for each"),
        (lambda fit: fit.derive(lambda d: np.where(d["a"] > 0, np.nan, 1)), "undefined"),
    ],
)
def test_mistakes_about_surfaces(ask, message):
    with pytest.raises(br.BayesregError, match=message):
        ask(br.Model("y ~ a + b").fit(runs(lambda u, v: u, 0.1)))
