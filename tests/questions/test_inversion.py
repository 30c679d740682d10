"""Inverse prediction, against classical intervals and brute force."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import bayesreg as br

FLAT = {"prior": br.Flat(), "noise": br.Jeffreys()}
X = np.repeat([0.0, 2, 4, 6, 8, 10], 3)


def standards(sd, curve=lambda x: 1 + 2 * x):
    return {"x": X, "y": curve(X) + np.random.default_rng(1).normal(0, sd, len(X))}


def textbook(data, x, replicates=1):
    """The Student-t distribution of the mean of new readings at x, from least squares."""
    slope, intercept = np.polyfit(X, data["y"], 1)
    variance = np.sum((data["y"] - intercept - slope * X) ** 2) / (len(X) - 2)
    leverage = 1 / len(X) + (x - X.mean()) ** 2 / np.sum((X - X.mean()) ** 2)
    scale = np.sqrt(variance * (1 / replicates + leverage))
    return stats.t(len(X) - 2, intercept + slope * x, scale)


def where(data, reading, chance, replicates=1):
    return optimize.brentq(lambda x: textbook(data, x, replicates).cdf(reading) - chance, -9, 19)


@pytest.mark.parametrize("sd", [0.1, 1e-6])
def test_a_good_line_gives_the_classical_inversion_interval(sd):
    data, readings, replicates = standards(sd), [3.0, 12.0, 20.0], [1, 4, 2]
    table = br.Model("y ~ x", **FLAT).fit(data).invert("x", readings, replicates=replicates)
    for row, count in zip(table.itertuples(), replicates, strict=True):
        ends = [where(data, row.reading, chance, count) for chance in (0.975, 0.025)]
        assert [row.lower, row.upper] == pytest.approx(ends, abs=0.01 * row.sd)
    assert not table["problem"].any()


def test_a_poor_line_matches_brute_force_and_says_that_the_range_cuts_it():
    data, grid = standards(6), np.linspace(0, 12, 20_001)
    with pytest.warns(br.BayesregWarning, match="cuts the interval"):
        row = br.Model("y ~ x", **FLAT).fit(data).invert("x", 20, prob=0.9).iloc[0]
    shares = textbook(data, grid).pdf(20)
    shares /= shares.sum()
    mean = shares @ grid
    ends = np.interp([0.05, 0.95], shares.cumsum(), grid)
    expected = [mean, np.sqrt(shares @ (grid - mean) ** 2), *ends]
    assert row[["mean", "sd", "lower", "upper"]].tolist() == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("sign", [1, -1])
def test_limits_are_those_of_hubaux_and_vos(sign):
    data = standards(0.3)
    critical = textbook(data, 0, 2).ppf(0.95)
    expected = [where(data, critical, chance, 2) for chance in (0.5, 0.05)]
    fit = br.Model("y ~ x", **FLAT).fit({"x": X, "y": sign * data["y"]})
    row = fit.invert("x", sign * 9, replicates=2).iloc[0]
    assert [row["decision_limit"], row["detection_limit"]] == pytest.approx(expected, rel=1e-3)


def test_a_curve_may_give_several_answers_or_none():
    fit = br.Model("y ~ x + I(x**2)").fit(standards(0.2, lambda x: 25 - (x - 5) ** 2))
    with pytest.warns(br.BayesregWarning) as caught:
        table = fit.invert("x", {"twice": 16, "never": 40, "lost": np.nan})
    assert table["problem"].tolist() == ["several answers", "no answer", ""]
    assert table["mean"].isna().tolist() == [False, True, True]
    assert len(caught) == 2
    assert fit.invert("x", 16, within=(0, 5))["mean"].item() == pytest.approx(2, abs=0.05)


def test_readings_are_in_the_columns_own_units():
    x = np.geomspace(0.01, 1000, 24)
    y = 3 * x * np.exp(np.random.default_rng(0).normal(0, 0.02, 24))
    table = br.Model("log(y) ~ log(x)").fit({"x": x, "y": y}).invert("x", [0.06, 900])
    assert table["mean"].tolist() == pytest.approx([0.02, 300], rel=0.03)
    assert (table["sd"] / table["mean"]).tolist() == pytest.approx([0.02, 0.02], rel=0.3)
    assert table["detection_limit"].isna().all()


def test_the_default_range_of_a_log_stays_near_the_standards():
    """Far below them a smooth could be anything, so any reading might have come from there."""
    x = np.repeat(np.geomspace(0.05, 12.5, 8), 4)
    y = 2.4 * x / (x + 4.5) + np.random.default_rng(0).normal(0, 0.03, 32)
    fit = br.Model("y ~ smooth(log(x))").fit({"x": x, "y": y})
    with pytest.warns(br.BayesregWarning, match="could give the reading.s. '3'"):
        table = fit.invert("x", [0.8, 3])
    assert table["problem"].tolist() == ["", "no answer"]
    assert table["lower"][0] < 2.25 < table["upper"][0]


def test_an_unnamed_group_is_a_new_one(models):
    fit = br.Model("Reaction ~ Days + group(Subject)").fit(models / "data/sleepstudy.csv")
    for at in ({"Subject": "308"}, {}):
        spread = fit.predict({"Days": 4.5, "Subject": "new"} | at)["sd"].item() / fit.mean["Days"]
        found = fit.invert("Days", 320, at=at, within=(-60, 60))["sd"].item()
        assert found == pytest.approx(spread, rel=0.05)


def test_row_weights_count_as_replicates():
    fit = br.Model("y ~ x", weights="n").fit(standards(0.2) | {"n": np.ones(len(X))})
    with pytest.raises(br.BayesregError, match=r"at=\{'n'"):
        fit.invert("x", 9)
    pd.testing.assert_frame_equal(
        fit.invert("x", 9, at={"n": 4}), fit.invert("x", 9, at={"n": 1}, replicates=4)
    )


def test_dates_come_back_as_dates():
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(X, "D")
    row = br.Model("y ~ x").fit(standards(0.1) | {"x": days}).invert("x", 10).iloc[0]
    assert row["lower"] < pd.Timestamp("2024-01-05 12:00") < row["upper"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": "z"}, "inputs are 'x', 'g'"),
        ({"at": None}, "also depends on 'g'"),
        ({"at": {"g": "c"}}, "levels are 'a', 'b'"),
        ({"at": {"g": ["a", "b"]}}, "one value"),
        ({"within": (5, 1)}, "runs from 0 to 10"),
        ({"within": (-1, 5)}, "not defined.*from 0 to 10"),
        ({"readings": [[1, 2], [3, 4]]}, "replicates="),
        ({"replicates": [1, 2, 3]}, "one for each"),
        ({"prob": "95%"}, "prob must be"),
    ],
)
def test_mistakes_in_inverting(arguments, message):
    fit = br.Model("y ~ sqrt(x) + g").fit(standards(0.1) | {"g": ["a", "b"] * 9})
    with pytest.raises(br.BayesregError, match=message):
        fit.invert(**{"x": "x", "readings": [5, 6], "at": {"g": "a"}} | arguments)
