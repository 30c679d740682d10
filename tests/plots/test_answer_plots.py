"""Each picture of an answer shows that answer's numbers."""

import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import bayesreg as br


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="module")
def penguins(models):
    return pd.read_csv(models / "data/penguins.csv").dropna()


def segments(collection):
    return np.array(collection.get_segments())


def test_means_are_drawn_by_colour_on_the_original_scale(ax, penguins):
    fit = br.Model("log(body_mass_g) ~ species * sex").fit(penguins)
    br.plots.means(fit, ["species", "sex"], ax=ax)
    males = fit.means(["species", "sex"]).xs("male", level="sex")
    ends = males[["original_lower", "original_upper"]]
    np.testing.assert_allclose(segments(ax.collections[2])[:, :, 1], ends)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["female", "male"]
    assert ax.get_ylabel().startswith("median body_mass_g")


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
def test_a_difference_that_the_data_cannot_tell_has_no_mark(ax, penguins):
    fit = br.Model("body_mass_g ~ species * island").fit(penguins)
    table = fit.differences("species", by="island")
    bars, marks = br.plots.differences(fit, "species", by="island", ax=ax).collections
    drawn = np.array([bar for bar in bars.get_segments() if len(bar)])
    np.testing.assert_allclose(drawn[:, :, 0], table[["lower", "upper"]][table["estimable"]])
    assert marks.get_offsets().mask[:, 0].tolist() == (~table["estimable"]).tolist()
    assert ax.get_yticklabels()[0].get_text() == "Biscoe, Chinstrap - Adelie"


def test_a_logged_response_is_drawn_as_ratios(ax, penguins):
    fit = br.Model("log(body_mass_g) ~ sex").fit(penguins)
    bars, _ = br.plots.differences(fit, "sex", ax=ax).collections
    ends = fit.differences("sex")[["ratio_lower", "ratio_upper"]]
    np.testing.assert_allclose(segments(bars)[:, :, 0], ends)
    assert ax.get_yticklabels()[0].get_text() == "male / female"


def test_each_level_has_its_own_curve_and_points(ax, penguins):
    fit = br.Model("body_mass_g ~ species * flipper_length_mm").fit(penguins)
    br.plots.fit(fit, penguins, by="species", ax=ax)
    for number, (species, own) in enumerate(penguins.groupby("species")):
        x, y = ax.lines[number].get_data()
        new = {"flipper_length_mm": x, "species": [species] * len(x)}
        np.testing.assert_allclose(y, fit.predict(new, None)["mean"])
        points = ax.collections[2 * number + 1].get_offsets()
        np.testing.assert_allclose(points, own[["flipper_length_mm", "body_mass_g"]])


def test_the_curve_is_that_of_the_average_group(ax, models):
    data = models / "data/sleepstudy.csv"
    fit = br.Model("Reaction ~ Days + (1 | Subject)").fit(data)
    x, y = br.plots.fit(fit, data, ax=ax).lines[0].get_data()
    np.testing.assert_allclose(y, fit.mean["Intercept"] + fit.mean["Days"] * x)
    assert ax.get_xlabel() == "Days\nat the average group"
    named = br.plots.fit(fit, data, at={"Subject": 308}, ax=ax).lines[1].get_ydata()
    np.testing.assert_allclose(named - y, fit.mean["(1 | Subject)[308]"])


def test_a_calibration_shows_its_unknowns(ax, models):
    data, readings = models / "data/lactic.csv", {"$\\a$": 6.0, "b": 15.0}
    fit = br.Model("reading ~ concentration").fit(data)
    br.plots.calibration(fit, data, "concentration", readings, ax=ax)
    drawn, table = segments(ax.collections[-1]), fit.invert("concentration", readings)
    np.testing.assert_allclose(drawn[:, :, 0], table[["lower", "upper"]])
    assert drawn[:, 0, 1].tolist() == [6, 15]
    ax.figure.savefig(io.BytesIO(), format="svg")  # As mathematics, the name would not parse.


def test_a_forecast_is_drawn_in_order_of_time(ax):
    days = pd.date_range("2024-01-01", periods=12, tz="Asia/Tokyo")
    past = pd.DataFrame({"day": days[:9], "y": np.exp(np.arange(9) / 5 + np.sin(range(9)) / 9)})
    fit = br.Model("log(y) ~ day").fit(past)
    seen, ahead = br.plots.forecast(fit, past[::-1], {"day": days[:8:-1]}, ax=ax).lines
    np.testing.assert_allclose(seen.get_ydata(), past["y"])
    np.testing.assert_allclose(ahead.get_ydata(), fit.predict({"day": days[9:]})["original_median"])


def test_a_surface_has_its_optimum_inside_its_top_contour(ax, models):
    data = models / "data/reaction.csv"
    fit = br.Model("Yield ~ Block + Time * Temp + I(Time**2) + I(Temp**2)").fit(data)
    contours, runs, draws = br.plots.surface(fit, data, ["Time", "Temp"], ax=ax).collections
    assert len(runs.get_offsets()) == 14
    assert contours.get_paths()[-1].contains_point(draws.get_offsets().mean(axis=0))


@pytest.fixture(scope="module")
def trial():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.gamma(4, 10, 60), "smoker": np.arange(60) % 6 == 0})
    table["arm"], table["n"] = rng.choice(["a", "b", "c"], 60), rng.uniform(1, 9, 60)
    return table.assign(y=table.age * (1 + table.smoker) / 10 + rng.normal(size=60))


def test_a_curve_and_its_band_are_the_marginal_means(ax, trial):
    fit = br.Model("y ~ smoker * age + arm + offset(log(n))").fit(trial)
    br.plots.fit(fit, trial, ax=ax)
    x, y = ax.lines[0].get_data()
    means = fit.means("age", at={"age": x})
    np.testing.assert_allclose(y, means["mean"])
    assert ax.collections[1].get_paths()[0].vertices[:, 1].max() == pytest.approx(means.upper.max())


def test_an_input_with_two_values_is_drawn_as_a_category(ax, trial):
    fit = br.Model("y ~ smoker * age").fit(trial)
    br.plots.fit(fit, trial, along="smoker", ax=ax)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), fit.means("smoker")["mean"])
    assert len(br.plots.fit(fit, trial, by="smoker", ax=ax).get_legend().get_texts()) == 2


@pytest.mark.parametrize("noise", [{"weights": "n"}, {"noise": br.Varying("n")}])
def test_the_band_for_new_data_needs_whatever_sets_their_spread(ax, trial, noise):
    fit = br.Model("y ~ age", **noise).fit(trial)
    br.plots.fit(fit, trial, ax=ax)
    assert "95% for new data" not in ax.get_legend_handles_labels()[1]
    ax.clear()
    top = br.plots.fit(fit, trial, at={"n": 4}, ax=ax).collections[0].get_paths()[0].vertices.max(0)
    expected = fit.predict({"age": [trial.age.max()], "n": [4]})["upper"].item()
    assert top[1] == pytest.approx(expected)


def test_labels_that_the_fit_does_not_list_are_taken_from_the_table(ax, trial):
    fit = br.Model("y ~ age + I(arm == 'b')").fit(trial)
    x, y = br.plots.fit(fit, trial, ax=ax).lines[0].get_data()
    np.testing.assert_allclose(y, fit.means("age", at={"age": x, "arm": list("abc")})["mean"])
