"""Marginal means, differences and slopes."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import bayesreg as br
from bayesreg.results.result import posterior_of

HERE = Path(__file__).parent
EMMEANS = json.loads((HERE / "emmeans.json").read_text())["cases"]
FLAT = {"prior": br.Flat(), "noise": br.Jeffreys()}


@pytest.fixture(scope="module")
def penguins():
    return pd.read_csv(HERE / "../../models/data/penguins.csv")


@pytest.mark.parametrize("case", EMMEANS, ids=lambda case: case["call"])
def test_equal_to_emmeans(case, penguins):
    fit = br.Model(case["formula"], **FLAT).fit(penguins)
    table = getattr(fit, case["question"])(**case["arguments"])
    keys = ["|".join(str(x).removesuffix(".0") for x in np.atleast_1d(key)) for key in table.index]
    assert keys == case["keys"]
    allowed = 1e-5 if "emtrends" in case["call"] else 1e-8  # emtrends takes a forward step.
    for column in ("mean", "lower", "upper"):
        gap = (table[column] - case[column]) / table["sd"]
        np.testing.assert_array_less(np.abs(gap), allowed)
    assert table["estimable"].all()


def test_a_logged_response_gives_medians_and_ratios(penguins):
    fit = br.Model("log10(body_mass_g) ~ sex", **FLAT).fit(penguins)
    geometric = np.exp(np.log(penguins["body_mass_g"]).groupby(penguins["sex"]).mean())
    assert fit.means("sex")["original_median"].to_dict() == pytest.approx(geometric.to_dict())
    pair = fit.differences("sex").loc["male - female"]
    assert pair["ratio"] == pytest.approx(geometric["male"] / geometric["female"])
    assert pair["ratio_upper"] == pytest.approx(10 ** pair["upper"])
    assert "ratio" not in br.Model("log1p(body_mass_g) ~ sex").fit(penguins).differences("sex")


@pytest.mark.parametrize("species", ["species", "C(species, contr.sum)"])
def test_empty_cells_are_marked(penguins, species):
    with pytest.warns(br.BayesregWarning, match="collinear"):
        fit = br.Model(f"body_mass_g ~ {species} * island + year").fit(penguins)
    with pytest.warns(br.BayesregWarning, match="cannot tell 'Chinstrap, Biscoe'"):
        cells = fit.means(["species", "island"])
    measured = set(zip(penguins["species"], penguins["island"], strict=True))
    assert set(cells.index[cells["estimable"]]) == measured
    assert set(cells.dropna(subset=["mean", "sd", "lower", "upper"], how="all").index) == measured
    with pytest.warns(br.BayesregWarning, match="cannot tell"):
        assert fit.means("species")["estimable"].tolist() == [True, False, False]
    assert fit.differences("island", at={"species": "Adelie"})["estimable"].all()
    assert fit.slopes("year")["estimable"].all()


@pytest.mark.parametrize(
    ("term", "x", "slope"),
    [
        ("log(x)", np.geomspace(1e-4, 1e3, 30), lambda x: 1 / x),
        ("I(x**3)", np.arange(2000.0, 2030), lambda x: 3 * x**2),
        ("sin(40*x)", np.linspace(0, 3000, 30), lambda x: 40 * np.cos(40 * x)),
        ("exp(x*1e9)", np.linspace(-1e-9, 1e-9, 30), lambda x: 1e9 * np.exp(x * 1e9)),
    ],
)
def test_slopes_are_derivatives_at_any_scale(term, x, slope):
    y = np.random.default_rng(0).normal(size=30)
    fit = br.Model(f"y ~ {term}", **FLAT).fit({"x": x, "y": y})
    found = fit.slopes("x", at={"x": x})["mean"] / fit.mean.iloc[1]
    np.testing.assert_allclose(found, slope(x), rtol=1e-6)


def test_slopes_in_dates_are_per_day():
    when = pd.date_range("2024-03-01", periods=40, freq="min")
    y = np.arange(40) + np.random.default_rng(0).normal(size=40)
    fit = br.Model("y ~ when", **FLAT).fit({"when": when, "y": y})
    table = fit.slopes("when")
    assert table.index[0] == pd.Timestamp("2024-03-01 00:19:30")
    assert table["mean"].item() == pytest.approx(1440 * np.polyfit(np.arange(40), y, 1)[0], 1e-6)
    half_hour = fit.differences("when", at={"when": ["2024-03-01 00:00", "2024-03-01 00:30"]})
    assert half_hour["mean"].item() == pytest.approx(table["mean"].item() / 48, 1e-6)


def test_groups_are_at_zero_unless_named(models):
    fit = br.Model("Reaction ~ Days + group(Subject)").fit(models / "data/sleepstudy.csv")
    line = {"Intercept": 1, "Days": 4.5}
    assert fit.means([]).iloc[0, :4].tolist() == pytest.approx(fit.contrast(line)[:4].tolist())
    one = fit.contrast(line | {"(1 | Subject)[309]": 1})[:4].tolist()
    assert fit.means("Subject").loc["309"].iloc[:4].tolist() == pytest.approx(one)
    assert fit.means("Days", at={"Subject": 309}).iloc[0, :4].tolist() == pytest.approx(one)


def test_many_additive_categories_need_no_full_grid():
    rng = np.random.default_rng(0)
    data = {f"g{j}": rng.choice(list("abcde"), 300) for j in range(14)}
    fit = br.Model("y ~ .").fit(data | {"y": rng.normal(size=300)})
    others = fit.mean[[name for name in fit.mean.index[1:] if not name.startswith("g0[")]]
    assert fit.means("g0").loc["a", "mean"] == pytest.approx(fit.mean.iloc[0] + others.sum() / 5)


def test_a_version_1_file_asks_for_the_inputs_values():
    fit = br.load(HERE / "../saved/version_1/line.fit")
    [x] = posterior_of(fit).design.numeric_inputs
    with pytest.raises(br.BayesregError, match=r"early release.*at="):
        fit.means(x)
    assert fit.slopes(x, at={x: 0})["mean"].item() == pytest.approx(fit.mean[x])


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda fit: fit.means("specie"), "Did you mean 'species'.*'sex'"),
        (lambda fit: fit.means("sex", at={"species": "Emperor"}), "levels are 'Adelie', 'Chin"),
        (lambda fit: fit.means("sex", at={"yaer": 1}), "Did you mean 'year'"),
        (lambda fit: fit.means("sex", at={"year": np.nan}), "missing"),
        (lambda fit: fit.means("sex", at={"year": []}), "No value"),
        (lambda fit: fit.means("sex", at={"year": "2020-01-01"}), "holds numbers"),
        (lambda fit: fit.means("sex", at={"year": "last"}), "holds numbers"),
        (lambda fit: fit.means("sex", at=3), "at= must be values by input"),
        (lambda fit: fit.means("sex", prob=95), "between 0 and 1"),
        (lambda fit: fit.differences("year"), "nothing to compare"),
        (lambda fit: fit.differences("sex", by="sex"), "named twice"),
        (lambda fit: fit.slopes("sex"), "has levels.*'year'"),
        (lambda fit: fit.slopes("year", at={"year": 2008}), "no slope"),
    ],
)
def test_mistakes_get_the_valid_choices(penguins, ask, message):
    fit = br.Model("body_mass_g ~ species + sex + year + I(year > 2008)").fit(penguins)
    with pytest.raises(br.BayesregError, match=message):
        ask(fit)


def test_a_value_far_outside_the_rows_is_pointed_out(penguins, recwarn):
    fit = br.Model("body_mass_g ~ sex + flipper_length_mm").fit(penguins)
    fit.means("sex", at={"flipper_length_mm": 235})
    assert not recwarn
    with pytest.warns(br.BayesregWarning, match="from 172 to 231.*at 20 is an extrapolation"):
        fit.means("sex", at={"flipper_length_mm": 20})
    with pytest.warns(br.BayesregWarning, match="at 300 is an extrapolation"):
        fit.optimum("flipper_length_mm", within=(200, 300))


@pytest.mark.filterwarnings("ignore:.*extrapolation")
def test_an_offset_is_part_of_the_curve(penguins):
    shifted = br.Model("body_mass_g ~ sex + offset(bill_depth_mm**2)", **FLAT).fit(penguins)
    plain = br.Model("I(body_mass_g - bill_depth_mm**2) ~ sex", **FLAT).fit(penguins)
    at, ends = {"bill_depth_mm": [10, 20]}, ["mean", "lower", "upper"]
    np.testing.assert_allclose(shifted.means("sex", at=at)[ends], plain.means("sex")[ends] + 250)
    slope = shifted.slopes("bill_depth_mm", at={"bill_depth_mm": 15}).iloc[0]
    assert slope.tolist() == pytest.approx([30, 0, 30, 30, 1, True])
    best = shifted.optimum("bill_depth_mm", within=(10, 20))["mean"]
    assert best.tolist() == pytest.approx([20, plain.means([])["mean"].item() + 400], abs=3)


def test_the_slope_of_a_daily_cycle_over_many_years():
    day = np.random.default_rng(0).uniform(0, 4_000, 50)
    model = br.Model("y ~ fourier(day, 1, period=1)", prior=br.Flat(), noise=br.Known(sd=1))
    fit = model.fit({"day": day, "y": np.sin(2 * np.pi * day)})
    slopes = fit.slopes("day", at={"day": [2_000, 2_000.1]})["mean"]
    assert slopes.tolist() == pytest.approx(2 * np.pi * np.cos([0, 0.2 * np.pi]))


def test_simultaneous_differences_are_tukeys_under_flat_priors(penguins):
    rows = penguins.dropna()[::9]
    fit = br.Model("body_mass_g ~ species", prior=br.Flat(), noise=br.Jeffreys()).fit(rows)
    theirs = stats.tukey_hsd(*(x for _, x in rows.groupby("species")["body_mass_g"]))
    low, high = (ends[np.tril_indices(3, -1)] for ends in theirs.confidence_interval())
    found = fit.differences("species", simultaneous=True)
    assert_allclose(found["upper"] - found["lower"], high - low, rtol=0.01)
    assert_allclose(found["mean"], (low + high) / 2)


def test_simultaneous_ratios_hold_together_in_the_draws():
    data = {"g": list("abcd"), "y": [2, 9, 5, 14], "n": [20] * 4}
    fit = br.Model("y ~ 0 + g", likelihood=br.Binomial(trials="n")).fit(data)
    table, w = fit.differences("g", simultaneous=True), posterior_of(fit).pooled["w"]
    later, earlier = np.tril_indices(4, -1)
    chances = special.expit(w)
    for values, ends in [
        (np.exp(w[:, later] - w[:, earlier]), ["ratio_lower", "ratio_upper"]),
        (chances[:, later] - chances[:, earlier], ["lower", "upper"]),
    ]:
        low, high = table[ends].to_numpy().T
        assert ((low < values) & (values < high)).all(axis=1).mean() == pytest.approx(
            0.95, abs=1e-3
        )


def test_shares_of_variance_come_from_the_variance_components(models):
    sleep = pd.read_csv(models / "data/sleepstudy.csv")
    fit = br.Model("Reaction ~ Days + (Days || Subject)").fit(sleep)

    def share(d):
        between = d["sd(Intercept | Subject)"] ** 2 + d["sd(Days | Subject)"] ** 2 * 28.5
        return between / (between + d["sigma"] ** 2)

    assert_allclose(fit.variance_shares().loc["Subject"], fit.derive(share).iloc[0, :4], atol=0.01)
    for likelihood, response, noise in [
        (br.Binomial(), "I(Reaction > 300)", lambda d: np.pi**2 / 3),
        (br.Gamma(), "Reaction", lambda d: np.log1p(1 / d["shape"])),
    ]:
        fit = br.Model(f"{response} ~ Days + (1 | Subject)", likelihood=likelihood).fit(sleep)
        expected = fit.derive(lambda d, f=noise: 1 / (1 + f(d) / d["sd(Intercept | Subject)"] ** 2))
        assert_allclose(fit.variance_shares().loc["Subject"], expected.iloc[0, :4], rtol=1e-6)
