"""Noise whose size varies: against a grid, in any units, between the rows, and by every route."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesreg as br
from bayesreg.errors import PriorWarning
from bayesreg.results.result import posterior_of


def standards(seed=0):
    """Four replicates at each of six amounts, whose noise is a tenth of the signal."""
    amount = np.repeat([4.6, 23, 116, 580, 3_000, 15_000], 4)
    errors = 0.1 * np.random.default_rng(seed).normal(size=24)
    return pd.DataFrame({"amount": amount, "area": 2 * amount * (1 + errors)})


def laboratories(count=600):
    rng = np.random.default_rng(0)
    x, lab = rng.normal(size=count), np.sort(np.resize(["a", "b", "c"], count))
    sd = pd.Series(lab).map({"a": 1, "b": 3, "c": 0.5})
    return pd.DataFrame({"x": x, "lab": lab, "y": 1 + x + sd * rng.normal(size=count)})


def test_a_floor_and_a_proportion_match_a_fine_grid():
    table = standards().query("amount < 1000").assign(area=lambda t: t.area + np.cos(t.index))
    noise = br.ConstantPlusProportional(
        "amount", baseline=br.HalfNormal(3), prior={"noise[proportion]": br.HalfNormal(1)}
    )
    fit = br.Model("area ~ amount", prior=br.Normal(sd=5), noise=noise).fit(table)

    axes = np.linspace(-9, 3, 120), np.linspace(-4, 1, 70)
    sigma, kappa = (np.exp(each).ravel() for each in np.meshgrid(*axes))
    phi, area = np.column_stack([np.ones(16), table.amount]), table.area.to_numpy()
    variances = sigma[:, None] ** 2 + np.outer(kappa, table.amount) ** 2
    covs = 25 * phi @ phi.T + variances[:, None] * np.eye(16)
    solved = np.linalg.solve(covs, area)
    joint = -(solved @ area + np.linalg.slogdet(2 * np.pi * covs)[1]) / 2
    joint += stats.halfnorm(scale=3).logpdf(sigma) + stats.halfnorm.logpdf(kappa)
    joint += np.log(sigma * kappa * np.prod([axis[1] - axis[0] for axis in axes]))
    weights = special.softmax(joint)

    assert fit.log_evidence == pytest.approx(special.logsumexp(joint), abs=1e-3)
    expected = [*(25 * weights @ solved @ phi), weights @ sigma, weights @ kappa]
    np.testing.assert_allclose(fit.summary()["mean"], expected, rtol=1e-3)
    blank = fit.predict({"amount": 0}).iloc[0]
    assert blank.sd**2 - blank.curve_sd**2 == pytest.approx(weights @ sigma**2, rel=1e-3)


@pytest.mark.parametrize("formula", ["x", "polynomial(x, 2)", "x * lab"])
@pytest.mark.parametrize(("origin", "unit"), [(0, 1e-9), (0, 1e9), (2_000, 1)])
def test_the_noise_curve_ignores_units_and_origins(formula, origin, unit):
    table = laboratories(60).assign(y=lambda t: t.y * np.exp(t.x))
    model, moved = br.Model("y ~ x", noise=br.Varying(formula)), unit * (table.x + origin)
    plain, other = model.fit(table), model.fit(table.assign(x=moved))
    assert other.log_evidence == pytest.approx(plain.log_evidence, abs=0.05)
    expected, found = plain.predict(table[::10]), other.predict(table.assign(x=moved)[::10])
    # Over six seeds of the integrator, the least certain width scatters by about its error.
    allowed = 3 * np.hypot(plain.integration_error, other.integration_error) + 0.002
    np.testing.assert_allclose(found.upper - found.lower, expected.upper - expected.lower, allowed)


@pytest.mark.parametrize(
    "noise",
    [
        br.Varying("spline(amount, 6)"),
        br.Varying("log(amount)"),
        br.ConstantPlusProportional("amount"),
    ],
    ids=repr,
)
def test_the_noise_stays_sane_between_the_rows(noise):
    fit = br.Model("area ~ amount", noise=noise).fit(standards())
    with warnings.catch_warnings(action="error"):
        between = fit.predict({"amount": [1_500, 8_000]})
    ratios = (between.upper - between.lower) / (2 * 1.96 * 0.2 * np.array([1_500, 8_000]))
    assert ratios.between(1 / 3, 3).all()


@pytest.mark.parametrize(
    ("formula", "amount"),
    [("polynomial(amount, 3)", 8_000), ("gaussian(amount, 6)", 8_000), ("spline(amount, 6)", 3e4)],
)
def test_predict_warns_where_the_noise_is_all_but_unknown(formula, amount):
    fit = br.Model("area ~ amount", noise=br.Varying(formula)).fit(standards())
    with pytest.warns(PriorWarning, match="At row 1 of the new rows, the noise is unc") as caught:
        fit.predict({"amount": [3_000, amount]})
    assert caught[0].filename == __file__


def test_noise_by_category_streams_merges_and_runs_on_dask(tmp_path):
    import dask.dataframe as dd

    table = laboratories()  # Sorted by laboratory, so later pieces bring new levels.
    model = br.Model("y ~ x", noise=br.Varying("lab"))
    batch = model.fit(table)
    routes = [
        model.fit(table[:250]).update(table[250:500]).update(table[500:]),
        model.fit(iter([table[:100], table[100:450], table[450:]])),
        br.merge(model.fit(table[:300:2]), model.fit(table.drop(table.index[:300:2]))),
        model.fit(dd.from_pandas(table, npartitions=4)),
    ]
    for fit in routes:
        np.testing.assert_allclose(fit.summary(), batch.summary(), rtol=1e-4)
        assert len(posterior_of(fit).row_summary.cells.rows) < 50

    batch.save(tmp_path / "few.fit")
    model.fit(laboratories(60_000)).save(tmp_path / "many.fit")
    assert (tmp_path / "many.fit").stat().st_size < 1.1 * (tmp_path / "few.fit").stat().st_size


def test_forgetting_follows_a_change_in_one_level_of_the_noise():
    table = laboratories(1_500).sample(frac=1, random_state=0)
    later = table.assign(
        y=np.where(table.lab == "c", 8 * (table.y - 1 - table.x) + 1 + table.x, table.y)
    )
    fit = br.Model("y ~ x", noise=br.Varying("lab")).fit(pd.concat([table, later]), forget=0.995)
    sd = fit.predict({"x": [0, 0, 0], "lab": ["a", "b", "c"]}).sd
    np.testing.assert_allclose(sd, [1, 3, 4], rtol=0.2)


def test_a_printed_fit_names_its_noise():
    model = br.Model("y ~ x", noise=br.Varying("lab"), correlation=br.ARMA(1, by="lab"))
    text = repr(model.fit(laboratories(30)))
    assert "unequal: Varying(formula='lab')" in text
    assert "correlated: ARMA(p=1, q=0, by='lab')" in text


def test_the_motorcycle_band_is_narrow_before_the_impact(models):
    data, mean = pd.read_csv(models / "data/mcycle.csv"), "accel ~ gaussian(times, 12)"
    varying = br.Model(mean, noise=br.Varying("spline(times, 6)")).fit(data)
    constant = br.Model(mean).fit(data)
    assert varying.loo(data).elpd > constant.loo(data).elpd + 30
    early = data[data["times"] < 12]
    narrow, wide = varying.predict(early), constant.predict(early)
    assert (narrow["sd"] < wide["sd"] / 3).all()
    assert early["accel"].between(narrow["lower"], narrow["upper"]).all()
