"""Every question on every kind of model: against `predict`, from draws and from a file."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayesreg as br
from bayesreg.posterior.draws import McmcPosterior
from bayesreg.results.result import posterior_of

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "x": RNG.uniform(0, 10, 90),
        "a": RNG.choice(["p", "q"], 90, p=[0.7, 0.3]),
        "g": np.repeat(list("ABCDEFGHI"), 10),
        "z": RNG.uniform(0, 1, 90),
        "t": range(90),
    }
)
DATA["y"] = 3 * DATA["x"] - 0.2 * DATA["x"] ** 2 + (DATA["a"] == "q") * (1 + DATA["x"] / 9)
DATA["y"] += DATA["z"] + np.repeat(RNG.normal(0, 0.3, 9), 10) + RNG.normal(0, 0.3, 90)
BENT = "y ~ a * x + I(x**2) + z"
MODELS = {
    "bars": br.Model(f"{BENT} + (x | g)"),
    "smooths": br.Model("y ~ a + smooth(x, by=a) + offset(z)"),
    "noise by level": br.Model(BENT, noise=br.Varying("a")),
    "growing noise": br.Model(BENT, noise=br.ConstantPlusProportional("x")),
    "series": br.Model(BENT, correlation=br.ARMA(1, time="t", by="g")),
    "decay along an input": br.Model(BENT, correlation=br.Decay("x", by="g", nugget=True)),
}
HELD = {"a": "p", "z": 0.5}
CANDIDATES = pd.DataFrame({"x": [5, 11], **HELD})


@pytest.fixture(scope="module", params=MODELS)
def fit(request):
    return MODELS[request.param].fit(DATA)


def curve(fit, **inputs):
    """`predict` for the average group, in a series that the fit never saw."""
    new = pd.DataFrame({"x": DATA["x"].mean(), "z": DATA["z"].mean(), "g": "new"} | inputs)
    return fit.predict(
        new.assign(t=range(len(new)), g=new["g"] + new.index.astype(str)), groups=False
    )


def every_answer(result):
    return {
        "means": result.means("a"),
        "differences": result.differences("a", slope="x"),
        "slopes": result.slopes("x", by="a"),
        "invert": result.invert("x", [6.0], within=(0, 6), at=HELD),
        "derive": result.derive(lambda d: d["Intercept"] / d["sigma"]),
    }


def test_linear_answers_are_those_of_predict(fit):
    means, expected = fit.means("a"), curve(fit, a=["p", "q"])
    theirs = expected[["mean", "curve_sd", "curve_lower", "curve_upper"]]
    assert_allclose(means[["mean", "sd", "lower", "upper"]], theirs, rtol=1e-6)
    assert fit.differences("a")["mean"].item() == pytest.approx(np.diff(expected["mean"]).item())
    ends = curve(fit, x=[2.999, 3.001] * 2, a=list("ppqq"))["mean"].to_numpy()
    slopes = (ends[1::2] - ends[::2]) / 0.002
    assert_allclose(fit.slopes("x", by="a", at={"x": 3})["mean"], slopes, rtol=1e-5)
    gap = fit.differences("a", slope="x", at={"x": [3, 4]}).loc[(3, "q - p"), "mean"]
    assert gap == pytest.approx(slopes[1] - slopes[0], abs=1e-5)


def test_the_unknown_and_the_optimum_lie_where_predict_puts_them(fit):
    found = fit.invert("x", 6, within=(0, 6), at=HELD).iloc[0]
    ends = pd.DataFrame({"x": found[["lower", "upper"]].tolist(), "g": ["m", "n"], "t": 0, **HELD})
    band = fit.predict(ends)
    assert [band["upper"][0], band["lower"][1]] == pytest.approx([6, 6], abs=0.3 * band["sd"][0])
    best, x = fit.optimum("x", at=HELD).loc["x"], np.linspace(5, 10, 51)
    assert abs(best["mean"] - x[curve(fit, x=x, **HELD)["mean"].argmax()]) < best["sd"] + 0.05


def test_suggestions_and_residuals(fit):
    assert fit.suggest(CANDIDATES.assign(x=[5, 10]))["x"].tolist() == [10]
    assert fit.residuals(DATA, whitened=True).std() == pytest.approx(1, abs=0.2)


@pytest.mark.filterwarnings("ignore:.*holds the fitted rows")
def test_a_saved_fit_gives_the_same_answers(fit, tmp_path):
    fit.save(tmp_path / "saved.fit")
    loaded = every_answer(br.load(tmp_path / "saved.fit"))
    for name, table in every_answer(fit).items():
        pd.testing.assert_frame_equal(loaded[name], table, rtol=1e-6)


def test_draws_give_the_same_answers(fit):
    """Exact draws stand in for the sampler's, whose agreement with them is tested elsewhere."""
    exact = posterior_of(fit)
    unknowns = {name: x[None] for name, x in exact.sample(1_000, seed=1).items()}
    parts = fit.model, exact.design, exact.resolved, exact.fitted_rows(DATA)
    draws = br.Draws(fit.model, McmcPosterior(*parts, unknowns, {}, {}))
    sampled = every_answer(draws) | {"optimum": draws.optimum("x")}
    for name, table in (every_answer(fit) | {"optimum": fit.optimum("x")}).items():
        gaps = (sampled[name]["mean"] - table["mean"]) / table["sd"]
        assert np.abs(gaps.to_numpy()).max() < 5 / np.sqrt(1_000), name
        assert_allclose(sampled[name]["sd"], table["sd"], rtol=0.15, err_msg=name)
    assert draws.suggest(CANDIDATES.assign(x=[5, 10]))["x"].tolist() == [10]
    assert_allclose(draws.residuals(whitened=True), fit.residuals(DATA, whitened=True), atol=0.2)
    assert_allclose(draws.residuals(), draws.residuals(DATA))
    later = DATA.tail(3).assign(t=[90, 91, 93], x=[4.1, 4.2, 4.4])
    joint = fit.predict_cov(later)
    assert_allclose(draws.predict_cov(later), joint, atol=0.1 * joint.max(axis=None))


def test_a_jump_leaves_a_slope_everywhere_else():
    fit = br.Model("y ~ x + I(x > 5)").fit(DATA)
    assert_allclose(fit.slopes("x", at={"x": [2, 7]})["mean"], fit.mean["x"])
    for over, place in ((None, "is 5"), (DATA.assign(x=5), "in some rows")):
        with pytest.raises(br.BayesregError, match=place):
            fit.slopes("x", at={"x": 5} if over is None else None, over=over)


def test_a_slope_under_a_link_holds_at_the_least_of_doses_that_span_decades():
    dose = np.geomspace(1e-4, 1e3, 60)
    data = {"dose": dose, "k": np.random.default_rng(0).poisson(20 * dose**0.3)}
    fit = br.Model("k ~ log(dose)", likelihood=br.Poisson()).fit(data)
    expected = fit.derive(
        lambda d: np.exp(d["Intercept"]) * 2e-4 ** (d["log(dose)"] - 1) * d["log(dose)"]
    )
    assert_allclose(fit.slopes("dose", at={"dose": 2e-4})["mean"], expected["mean"], rtol=1e-4)


def test_an_optimum_and_a_smooth_take_dates_and_expressions():
    data = DATA.assign(day=pd.Timestamp("2024-01-01") + pd.to_timedelta(DATA["x"], "D"))
    best = br.Model("y ~ polynomial(day, 2)").fit(data).optimum("day")
    assert abs(best.loc["day", "mean"] - pd.Timestamp("2024-01-08 14:00")) < pd.Timedelta(days=1)
    fit = br.Model("y ~ smooth(sqrt(x), by=a) + a").fit(DATA)
    curve = fit.smooth_curve(at={"sqrt(x)": [1, 2], "a": "q"})
    assert curve.index.tolist() == [("q", 1), ("q", 2)]
    with pytest.raises(br.BayesregError, match="no level 'r'"):
        fit.smooth_curve(at={"a": "r"})


def test_a_named_level_keeps_its_own_curve_beside_its_plain_term():
    fit = br.Model("y ~ a + smooth(x, by=a, shared=True)").fit(DATA)
    expected = fit.predict({"a": ["p", "q"], "x": [2, 2]})["mean"]
    assert_allclose(fit.means("a", at={"x": 2})["mean"], expected)


def test_derive_has_joint_draws_whichever_names_are_read():
    """Given the sd τ and no effect in the rows, an effect is N(0, 1 / (1/τ² + n/σ²)) exactly."""
    levels = [f"{j:04}" for j in range(1_010)]
    y = np.r_[np.zeros(1_007), -3, 3, 0]
    model = br.Model("y ~ 0 + (1 | g)", noise=br.Known(sd=1))
    fit = model.fit({"g": levels, "y": y})
    first, last, seen = fit.mean.index[0], fit.mean.index[-1], []

    def keep(*names):
        fit.derive(lambda d: seen.append({name: d[name] for name in names}) or d[names[0]])
        return seen[-1]

    tau = "sd(Intercept | g)"
    together, alone = keep(first, tau, last), keep(last, tau)
    assert all(np.array_equal(together[name], alone[name]) for name in alone)
    for name in (first, last):
        scores = together[name] * np.sqrt(1 / together[tau] ** 2 + 1)
        assert stats.kstest(scores, "norm").pvalue > 0.001


def test_arviz_draws_the_line_over_the_inputs():
    import arviz as az
    import matplotlib.pyplot as plt

    tree = br.Model("y ~ x + a").fit(DATA).to_arviz(DATA, draws=50, chains=2)
    assert_allclose(tree["constant_data"]["x"], DATA["x"])
    points = az.plot_lm(tree).viz["observed_scatter"]["x"].item().get_offsets()
    assert_allclose(sorted(points.tolist()), sorted(DATA[["x", "y"]].to_numpy().tolist()))
    plt.close("all")
