"""What the inputs that a question does not name are held at, or averaged over."""

import numpy as np
import pandas as pd
import pytest

import bayesreg as br

FLAT = {"prior": br.Flat(), "noise": br.Jeffreys()}
WIDE = {"prior": br.Normal(sd=1e4), "noise": br.Jeffreys()}

pytestmark = pytest.mark.filterwarnings("ignore:.*collinear")


@pytest.fixture(scope="module")
def farms():
    i = np.arange(60)
    table = pd.DataFrame({"arm": np.array(["A", "B"])[i % 2], "smoker": i % 10 >= 8})
    table["dose"], table["x"] = np.where(i % 7 == 0, 20, 5), np.cos(i)
    table["region"] = np.where(i < 24, "north", "south")
    table["farm"] = np.array(list("abcde"))[i // 12]
    table["plot"] = np.array(list("uvuvw"))[i // 12]
    table["field"] = table["farm"] + np.where((i % 12 < 3) & (i < 36), "p", "q")
    effect = (table["arm"] == "B") * (2 + 6 * table["smoker"]) + i // 12 + 3 * (i % 12 < 3)
    return table.assign(y=10 + effect + np.log(table["dose"]) + np.sin(i * i))


# The estimates and standard errors of R's emmeans, with its defaults, on lm(formula).
BY_FARM = [13.99995264, 15.00453132, 15.94150371, 16.89569563, 18.83467849]
EMMEANS = [
    ("y ~ arm * smoker + x", "differences", ["arm"], [4.85995862], [0.683]),
    ("y ~ arm * smoker + x", "differences", ["smoker"], [3.41793180], [0.684]),
    ("y ~ arm * log(dose)", "means", ["arm"], [15.23204671, 18.25693444], [0.687, 0.753]),
    ("y ~ region/farm", "differences", ["region"], [2.72171730], [0.738]),
    ("y ~ region/farm", "means", ["farm"], BY_FARM, [0.809] * 5),
    ("y ~ region/plot", "means", ["plot"], BY_FARM, [0.809] * 5),
    ("y ~ region + farm + arm", "means", ["arm"], [14.37190454, 17.35429672], [0.434] * 2),
    ("y ~ region/farm/field", "means", ["region"], [15.07707206, 17.32635677], [0.658, 0.490]),
    ("y ~ region + farm + field + x", "means", ["region"], [15.037436, 17.298939], [0.667, 0.497]),
    ("y ~ arm * (region/farm)", "differences", ["arm"], [2.96243974], [0.642]),
]


@pytest.mark.parametrize(("formula", "question", "arguments", "estimates", "errors"), EMMEANS)
def test_equal_to_emmeans(farms, formula, question, arguments, estimates, errors):
    table = getattr(br.Model(formula, **WIDE).fit(farms), question)(*arguments)
    np.testing.assert_allclose(table["mean"], estimates, atol=1e-5)
    np.testing.assert_allclose(table["sd"], errors, rtol=0.025)  # A t's sd exceeds its scale.


def test_nested_levels_keep_to_the_combinations_that_exist(farms):
    fit = br.Model("y ~ x * (region/plot)", **WIDE).fit(farms)
    np.testing.assert_allclose(fit.slopes("x", by="region")["mean"], [0.844154, 0.361046], 1e-5)
    cells = [("north", "u"), ("north", "v"), ("south", "u"), ("south", "v"), ("south", "w")]
    assert list(fit.means("plot").index) == cells
    assert list(fit.differences("plot", by="region").index.get_level_values(0)) == [
        "north",
        *["south"] * 3,
    ]
    with pytest.warns(br.BayesregWarning, match="cannot tell 'north'"):
        assert fit.means("region", at={"plot": "w"})["mean"].isna().tolist() == [True, False]


def test_inputs_that_are_one_and_the_same_are_not_nested(farms):
    fit = br.Model("y ~ region + copy").fit(farms.assign(copy=farms["region"]))
    with pytest.warns(br.BayesregWarning, match="cannot tell"):
        assert fit.differences("region").drop(columns="estimable").isna().all(axis=None)


def test_two_values_are_counted_over_all_the_batches(farms, tmp_path):
    model = br.Model("y ~ arm * dose")
    model.fit(farms[farms["dose"] == 5]).update(farms[farms["dose"] == 20]).save(tmp_path / "fit")
    fit = br.load(tmp_path / "fit")
    assert list(fit.means("dose").index) == [5, 20]
    assert fit.slopes("dose")["mean"].item() == pytest.approx(
        fit.differences("dose")["mean"].item() / 15
    )
    third = fit.update(farms[:1].assign(dose=10))
    assert third.means("dose").index.item() == pytest.approx((farms["dose"].sum() + 10) / 61)


@pytest.mark.parametrize(
    "season",
    [
        "fourier(day, 2, period=365)",
        "smooth(day, period=365)",
        "fourier(day / 7, 1, period=52.142857142857)",
        "(sin(2 * pi * day / 365) + cos(2 * pi * day / 365))",
    ],
)
def test_a_season_is_averaged_over_the_year(season):
    day = np.arange(0, 365, 5.0).repeat(2)
    site = np.tile(["a", "b"], len(day) // 2)
    y = 10 - 8 * np.cos(2 * np.pi * day / 365) + 2 * (site == "b") + 0.01 * np.sin(day**2)
    fit = br.Model(f"y ~ site + {season}").fit({"day": day, "site": site, "y": y})
    np.testing.assert_allclose(fit.means("site")["mean"], [10, 12], atol=0.01)
    np.testing.assert_allclose(fit.means("site", at={"day": 182.5})["mean"], [18, 20], atol=0.02)


def test_a_part_of_a_wave_is_no_cycle():
    angle = np.linspace(0.2, 1.2, 21)
    y = 5 * np.sin(2 * angle) + 0.01 * np.cos(99 * angle)
    fit = br.Model("y ~ sin(2 * angle)").fit({"angle": angle, "y": y})
    assert fit.means([])["mean"].item() == pytest.approx(5 * np.sin(1.4), abs=0.01)


@pytest.mark.parametrize("dated", [False, True])
def test_a_column_may_be_a_label_and_a_time(dated):
    rng, month, subject = np.random.default_rng(0), np.tile([1, 2, 3], 20), np.arange(20).repeat(3)
    table = pd.DataFrame({"id": subject, "arm": np.where(subject < 10, "a", "b"), "month": month})
    table["y"] = month * (subject >= 10) + rng.normal(size=60)
    if dated:
        table["month"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(month, unit="D")
    series = br.ARMA(1, time="month", by="id")
    fit = br.Model("y ~ arm * C(month)", prior=br.Flat(), correlation=series).fit(table)
    # With every subject seen at every time, generalised least squares gives the cells' means.
    cells = table.groupby(["arm", "month"])["y"].mean()
    np.testing.assert_allclose(fit.means(["arm", "month"])["mean"], cells)
    np.testing.assert_allclose(fit.differences("arm", by="month")["mean"], cells["b"] - cells["a"])
    last = fit.means("arm", at={"month": table["month"].max()})
    np.testing.assert_allclose(last["mean"], cells.iloc[[2, 5]])
    assert fit.means("month").index[0] == (table["month"][0] if dated else "1")


@pytest.mark.parametrize(
    ("response", "has_ratio"),
    [
        ("log(y + 1)", False),
        ("log1p(y)", False),
        ("log(y / 1000)", True),
        ("I(-log10(y))", True),
        ("log(1 / y)", True),
        ("log(2 - y)", False),
        ("sqrt(y)", False),
        ("I((y**0.25 - 1) / 0.25)", False),
        ("arcsin(sqrt(y))", False),
        ("log(y / (1 - y))", False),
    ],
)
def test_a_transformed_response_is_turned_back(response, has_ratio):
    table = {"x": [0, 0, 1, 1], "y": [0.2, 0.2, 0.7, 0.7]}
    fit = br.Model(f"{response} ~ x", prior=br.Flat(), noise=br.Known(sd=1e-3)).fit(table)
    for found in (fit.means("x"), fit.predict({"x": [0, 1]})):
        np.testing.assert_allclose(found["original_median"], [0.2, 0.7])
        assert (found["original_lower"] < found["original_median"]).all()
        assert (found["original_median"] < found["original_upper"]).all()
    assert fit.differences("x").iloc[0].get("ratio") == (pytest.approx(3.5) if has_ratio else None)
    assert fit.invert("x", [0.7])["mean"].item() == pytest.approx(1, abs=1e-4)


def test_a_reading_of_a_logged_ratio_is_the_ratio():
    conc, standard = np.array([1.0, 2, 5, 20, 50]), np.array([990, 1040, 1010, 970, 1020])
    table = {"conc": conc, "istd": standard, "area": conc * standard / 10}
    fit = br.Model("log(area / istd) ~ log(conc)", noise=br.Known(sd=0.01)).fit(table)
    assert fit.predict({"conc": [10]})["original_median"].item() == pytest.approx(1, abs=1e-3)
    assert fit.invert("conc", [1.0])["mean"].item() == pytest.approx(10, abs=0.01)


def test_invert_keeps_an_input_that_was_never_negative_so():
    x = np.linspace(0, 10, 21)
    fit = br.Model("y ~ I(x**2)", prior=br.Flat(), noise=br.Known(sd=0.01)).fit({"x": x, "y": x**2})
    found = fit.invert("x", [1.0]).iloc[0]
    assert (found["mean"], found["problem"]) == (pytest.approx(1, abs=1e-3), "")


@pytest.mark.parametrize("terms", ["x", "x + (1 | farm)"])
def test_r2_counts_the_offset(farms, terms, tmp_path):
    table = farms.assign(before=10 * farms["x"] + farms["dose"])
    table["after"] = table["before"] + table["y"]
    model = br.Model(f"after ~ {terms} + offset(before)", noise=br.Known(sd=2.5))
    model.fit(table[:30]).update(table[30:]).save(tmp_path / "fit")
    fit = br.load(tmp_path / "fit")
    predicted = fit.predict(table)
    variance = predicted["mean"].var(ddof=0)
    assert fit.r2()["mean"] == pytest.approx(variance / (variance + 2.5**2), abs=0.004)


@pytest.mark.parametrize("formula", ["y ~ 0 + x", None])
def test_new_rows_without_their_weights_have_no_spread(formula):
    x, y, weights = np.array([1.0, 2]), np.array([1.0, 2]), np.array([0.5, 2])
    model = br.Model(formula, prior=br.Flat(), noise=br.Known(sd=1), weights=formula and "w")
    if formula:
        fit, new = model.fit({"x": x, "y": y, "w": weights}), {"x": [1.0, 3]}
    else:
        fit, new = model.fit(x[:, None], y, weights=weights), np.array([[1.0], [3]])
    with pytest.warns(br.BayesregWarning, match="new rows have none"):
        predicted = fit.predict(new)
    assert predicted[["sd", "lower", "upper"]].isna().all(axis=None)
    np.testing.assert_allclose(predicted[["mean", "curve_sd"]], np.outer([1, 3], [1, 8.5**-0.5]))
    with pytest.warns(br.BayesregWarning, match="new rows have none"):
        np.testing.assert_allclose(fit.predict_cov(new), [[np.nan, 3 / 8.5], [3 / 8.5, np.nan]])
