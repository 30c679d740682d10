"""A basis is placed once, so later rows must be within its reach."""

import re

import numpy as np
import pandas as pd
import pytest
from saved_examples import FOLDER

import bayesreg as br
from bayesreg.model import prepare
from bayesreg.results.result import posterior_of


def wave(count=400, frequency=1.0):
    x = np.linspace(0, 10, count)
    noise = 0.1 * np.random.default_rng(0).normal(size=count)
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.round(10 * x), "D")
    return pd.DataFrame({"x": x, "z": x * 7.3 % 1, "day": day, "y": np.sin(frequency * x) + noise})


ROWS = wave()
BASES = "smooth(x)", "smooth(z, x, 4)", "smooth(x, span=(0, 2.5))", "smooth(sqrt(x))"
BASES += "spline(x, 5)", "bs(x, df=6)", "gaussian(x, 8)", "gaussian(z, x, n=9)", "sigmoid(x, 8)"
BASES += "fourier(x, 2)", "wavelet(x, 3)", "z + (0 + spline(x, 3) || C(z > 0.5))"


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
@pytest.mark.parametrize("basis", BASES)
def test_rows_far_beyond_a_basis_are_refused_and_near_ones_taken(basis):
    fit = br.Model(f"y ~ {basis}").fit(ROWS[:100])
    assert fit.update(ROWS[100:101]).rows_used == 101
    with pytest.raises(br.BayesregError, match=r"cannot follow rows.*at row 399.*beforehand"):
        fit.update(ROWS[100:])
    with pytest.raises(br.BayesregError, match="cannot follow rows"):
        for place in range(100, 200, 5):
            fit = fit.update(ROWS[place : place + 1])


@pytest.mark.parametrize("term", ["poly(x, 3)", "scale(x)", "fourier(x, 1, period=6.2832)"])
def test_columns_that_hold_everywhere_take_any_rows(term):
    model = br.Model(f"y ~ {term}", prior=br.Flat())
    curves = model.fit(ROWS[:100]).update(ROWS[100:]), model.fit(ROWS)
    np.testing.assert_allclose(*(fit.predict(ROWS)["mean"] for fit in curves), atol=1e-8)


def test_the_refusal_speaks_of_dates_and_covers_a_first_fit():
    with pytest.raises(br.BayesregError, match=r"2024-01-01 to 2024-01-26.*day = 2024-04-10"):
        br.Model("y ~ smooth(day, span=('2024-01-01', '2024-01-26'))").fit(ROWS)


@pytest.mark.parametrize(
    ("frequency", "option"), [(1, "span=(0, 10)"), (8, "span=(0, 10)"), (8, "period=10.2102")]
)
def test_a_smooth_with_its_range_stated_follows_rows_in_time_order(frequency, option):
    rows = wave(800, frequency)
    fit = br.Model(f"y ~ smooth(x, {option})").fit(rows[:200]).update(rows[200:])
    curve, truth = fit.predict(rows), np.sin(frequency * rows["x"])
    assert ((curve["curve_lower"] < truth) & (truth < curve["curve_upper"])).mean() > 0.85
    assert np.abs(curve["mean"] - truth).mean(skipna=False) < 0.04


def test_later_rows_with_more_detail_than_the_size_can_follow_are_refused_with_the_size():
    rows = wave(800, 0)
    rows["y"] += (truth := np.sin(rows["x"] ** 3 / 16))
    with pytest.raises(br.BayesregError, match="size stated") as refusal:
        br.Model("y ~ smooth(x, span=(0, 10))").fit(rows[:200]).update(rows[200:])
    size = re.search(r"n=\d+", str(refusal.value))[0]
    fit = br.Model(f"y ~ smooth(x, span=(0, 10), {size})").fit(rows[:200]).update(rows[200:])
    curve = fit.predict(rows)
    assert ((curve["curve_lower"] < truth) & (truth < curve["curve_upper"])).mean() > 0.85


def test_merge_names_the_size_to_state():
    rows = wave(800, 8)
    parts = rows[::2], ROWS[1::2]
    with pytest.raises(br.BayesregError, match="State its size") as refusal:
        br.merge(*map(br.Model("y ~ smooth(x, span=(0, 10))").fit, parts))
    size = re.search(r"n=\d+", str(refusal.value))[0]
    assert int(size[2:]) >= 40
    assert (
        br.merge(*map(br.Model(f"y ~ smooth(x, span=(0, 10), {size})").fit, parts)).rows_used == 600
    )


def levels():
    rows = wave(120)
    rows["g"] = np.array(["a", "b", "c"])[np.arange(120) % 3]
    return rows.assign(y=rows["y"] + 10 * (rows["g"] == "b"))


@pytest.mark.parametrize(
    ("short", "full"),
    [
        ("smooth(x, 6, by=g)", "g + smooth(x, 6, by=g)"),
        ("0 + smooth(x, 6, by=C(g))", "0 + C(g) + smooth(x, 6, by=C(g))"),
        ("g:z + smooth(x, 6, by=g)", "g:z + g + smooth(x, 6, by=g)"),
        ("smooth(x, 6, by=g, shared=True)", "smooth(x, 6, by=g, shared=True) + (1 | g)"),
    ],
)
def test_curves_by_level_get_their_heights(short, full, tmp_path):
    fit = br.Model(f"y ~ {short}").fit(levels())
    fit.save(tmp_path / "y.fit")
    loaded = br.load(tmp_path / "y.fit")
    assert list(loaded.mean.index) == list(prepare(br.Model(f"y ~ {full}"), levels())[2].names)
    means = loaded.predict({"x": 5, "z": 0.5, "g": ["a", "b"]})["mean"]
    assert means.diff().iloc[1] == pytest.approx(10, abs=0.3)


def test_a_fit_saved_without_heights_keeps_its_columns(tmp_path):
    """The release wrote it, from levels() and y ~ smooth(x, 4, by=g)."""
    br.load(FOLDER / "heightless_version_2.fit").save(tmp_path / "y.fit")
    assert len(posterior_of(br.load(tmp_path / "y.fit").update(levels()[::2])).names) == 1 + 3 * 4
