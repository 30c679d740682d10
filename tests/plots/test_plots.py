import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import bayesreg as br

LINE = {"x": [0, 1, 2, 3], "y": [1, 3, 5, 7]}
KNOWN = br.Model("y ~ x", prior=br.Flat(), noise=br.Known(sd=1))


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture
def sites():
    x, site = np.arange(9.0), np.array(list("abbabbabc"))
    return pd.DataFrame({"x": x, "site": site, "y": 2 * x + 10 * (site == "b") + np.sin(x)})


def test_importing_bayesreg_leaves_pyplot_alone():
    code = "import sys, bayesreg; bayesreg.plots.fit; sys.exit('matplotlib.pyplot' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_basis_is_drawn_column_by_column(ax):
    assert br.plots.basis("polynomial(t, 3)", {"t": [-1, 2]}, ax=ax) is ax
    for power, line in enumerate(ax.lines, 1):
        np.testing.assert_allclose(line.get_ydata(), line.get_xdata() ** power)
    assert (power, line.get_xdata()[0], line.get_xdata()[-1]) == (3, -1, 2)


def test_a_fit_has_its_curve_both_bands_and_the_points(ax):
    br.plots.fit(KNOWN.fit(LINE), LINE, prob=0.9, ax=ax)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), 1 + 2 * ax.lines[0].get_xdata())
    *bands, points = ax.collections
    for band, noise in zip(bands, (1, 0), strict=True):
        x, y = band.get_paths()[0].vertices.T
        sd = np.sqrt(noise + 1 / 4 + (x - 1.5) ** 2 / 5)
        np.testing.assert_allclose(abs(y - 1 - 2 * x), stats.norm.ppf(0.95) * sd)
    assert points.get_offsets().T.tolist() == [LINE["x"], LINE["y"]]


def test_other_inputs_are_held_and_points_keep_their_residuals(ax, sites):
    fit = br.least_squares("y ~ x + site", sites)
    br.plots.fit(fit, sites, ax=ax)
    assert ax.get_xlabel() == "x\nat the average site"
    average = sum(fit.predict(sites.assign(site=site)) for site in "abc") / 3
    expected = average + sites.y - fit.predict(sites)
    np.testing.assert_allclose(ax.collections[0].get_offsets()[:, 1], expected)


def test_along_labels_there_is_a_mark_for_each_level(ax, sites):
    fit = br.Model("y ~ x + site").fit(sites)
    br.plots.fit(fit, sites, along="site", at={"x": 2}, ax=ax)
    assert [text.get_text() for text in ax.get_xticklabels()] == ["a", "b", "c"]
    expected = fit.predict({"x": [2] * 3, "site": list("abc")})["mean"]
    np.testing.assert_allclose(ax.lines[0].get_ydata(), expected)
    assert ax.collections[-1].get_offsets()[:, 0].round().tolist() == [0, 1, 1, 0, 1, 1, 0, 1, 2]


def test_numbers_that_stand_for_levels_take_only_the_values_seen(ax, sites):
    table = sites.assign(year=[2000, 2002] * 4 + [2004])
    fit = br.least_squares("y ~ x + C(year)", table)
    assert br.plots.fit(fit, table, ax=ax).get_xlabel() == "x\nat the average year"
    assert len(br.plots.fit(fit, table, along="year", ax=ax).lines[-1].get_xdata()) == 3


@pytest.mark.parametrize("span", [None, ("2024-01-01", "2024-01-04")])
def test_dates_stay_dates(ax, span):
    table = {**LINE, "x": pd.date_range("2024-01-01", periods=4)}
    line = br.plots.fit(KNOWN.fit(table), table, span=span, ax=ax).lines[0]
    assert line.get_xdata()[-1] == np.datetime64("2024-01-04")
    np.testing.assert_allclose(line.get_ydata()[[0, -1]], [1, 7])


def test_curves_are_seeded_draws_from_the_posterior(ax):
    for _ in range(2):
        br.plots.curves(KNOWN.fit(LINE), span=(0, 1.5), count=400, seed=1, ax=ax)
    ends = np.array([line.get_ydata()[-1] for line in ax.lines])
    assert ends[:400].tolist() == ends[400:].tolist()
    assert stats.kstest(ends[:400], stats.norm(4, 0.5).cdf).pvalue > 1e-3


def test_the_ellipses_are_the_contours_of_a_gaussian_posterior(ax):
    fit = KNOWN.fit(LINE)
    br.plots.posterior(fit, "Intercept", "x", ax=ax)
    for line, prob in zip(ax.lines, (0.5, 0.95), strict=True):
        gaps = line.get_xydata() - [1, 2]
        squares = np.sum(gaps @ [[4, 6], [6, 14]] * gaps, axis=1)
        np.testing.assert_allclose(squares, stats.chi2.ppf(prob, 2), rtol=0.2)


def test_sampled_draws_are_drawn_like_an_exact_fit(ax):
    draws = KNOWN.sample(LINE, seed=1)
    line = br.plots.fit(draws, LINE, ax=ax).lines[0]
    np.testing.assert_allclose(line.get_ydata(), 1 + 2 * line.get_xdata(), atol=0.15)
    assert len(br.plots.curves(draws, LINE, count=3, ax=ax).lines) == 4
    points = br.plots.posterior(draws, "Intercept", "x", ax=ax).collections[-1].get_offsets()
    np.testing.assert_allclose(points.mean(axis=0), [1, 2], atol=0.15)


def test_a_path_leaves_out_the_intercept(ax):
    br.plots.path(br.penalized("y ~ x", LINE, strength=5), ax=ax)
    weight, marker = ax.lines
    np.testing.assert_allclose(weight.get_ydata(), 10 / (5 + weight.get_xdata()))
    assert marker.get_xdata()[0] == 5


def test_names_stay_text():
    table = {"$\\x$": LINE["x"], "_g": ["$\\a$", "b"] * 2, "$\\y$": [1, 3, 4, 8]}
    formula, figure = "`$\\y$` ~ `$\\x$` + _g", Figure()
    fit, axes = br.Model(formula).fit(table), figure.subplots(5)
    br.plots.fit(fit, table, ax=axes[0])
    br.plots.curves(fit, table, along="_g", ax=axes[1])
    br.plots.posterior(fit, "$\\x$", "_g[T.b]", ax=axes[2])
    br.plots.basis("spline(`$\\x$`, 4)", table, ax=axes[3])
    br.plots.path(br.penalized(formula, table, strength=1), ax=axes[4])
    figure.savefig(io.BytesIO(), format="svg")  # As mathematics, none of these names would parse.
    assert [text.get_text() for text in axes[4].get_legend().get_texts()] == ["$\\x$", "_g[T.b]"]


def test_refusals(ax, sites):
    fit = br.Model("y ~ x + site").fit(sites)
    refusals = {
        "Did you mean 'x'": lambda: br.plots.fit(fit, sites, along="X", ax=ax),
        "as span=": lambda: br.plots.fit(br.least_squares("y ~ x", sites), ax=ax),
        "both vary and be held": lambda: br.plots.fit(fit, along="site", by="site", ax=ax),
        "values by input": lambda: br.plots.fit(fit, sites, at="site", ax=ax),
        "no coefficient 'site'": lambda: br.plots.posterior(fit, "x", "site", ax=ax),
        "must be a posterior": lambda: br.plots.curves(br.least_squares("y ~ x", sites), ax=ax),
        "with a formula": lambda: br.plots.fit(br.least_squares(np.eye(2), [1, 2]), ax=ax),
        "penalized": lambda: br.plots.path(fit, ax=ax),
    }
    for message, call in refusals.items():
        with pytest.raises(br.BayesregError, match=message):
            call()
