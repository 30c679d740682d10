"""The panels of `plots.smooths` show the numbers of `smooth_curve`."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesreg as br

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": np.linspace(0, 1, 120), "z": RNG.uniform(size=120)})
TABLE["g"], TABLE["subject"] = np.repeat(["$a$", "_b"], 60), np.arange(120) % 12
TABLE["day"] = pd.date_range("2024-01-01", periods=120, tz="Asia/Tokyo")
TABLE["y"] = np.sin(5 * TABLE.x) + TABLE.z**2 + RNG.normal(0, 0.2, 120)

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    plt.close("all")


def fitted(terms, table=TABLE):
    return br.Model(f"y ~ {terms}", prior=br.Normal(sd=2), noise=br.Known(sd=0.2)).fit(table)


def test_each_smooth_has_a_panel_with_its_curve_bands_and_partial_residuals():
    fit = fitted("smooth(x) + smooth(z)")
    for ax, name in zip(br.plots.smooths(fit, TABLE), "xz", strict=True):
        curve, (dots, *bands) = fit.smooth_curve(f"smooth({name})"), ax.collections
        assert_allclose(ax.lines[0].get_xydata(), curve["mean"].reset_index())
        tops = [band.get_paths()[0].vertices[:, 1].max() for band in bands]
        assert_allclose(tops, curve[["upper", "simultaneous_upper"]].max())
        at_rows = fit.smooth_curve(f"smooth({name})", at={name: TABLE[name]})["mean"].to_numpy()
        assert_allclose(dots.get_offsets()[:, 1], at_rows + fit.residuals(TABLE), atol=1e-9)


@pytest.mark.parametrize("x", ["x", "day"])
def test_the_levels_share_a_panel_and_each_spans_its_own_rows(x):
    (ax,) = br.plots.smooths(fitted(f"g + smooth({x}, by=g)"), TABLE)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["$a$", "_b"]
    assert [len(line.get_xdata()) for line in ax.lines[:2]] == pytest.approx([51, 51], abs=1)
    ax.figure.canvas.draw()


def test_many_levels_are_thin_curves():
    fit = fitted("smooth(x, 4, by=subject, shared=True)")
    (ax,) = br.plots.smooths(fit, TABLE)
    drawn = sorted(line.get_ydata()[0] for line in ax.lines[:-1])
    assert_allclose(drawn, sorted(fit.smooth_curve(at={"x": 0})["mean"]))


def test_a_surface_has_contours():
    fit = fitted("smooth(x, z, 3)")
    (ax,) = br.plots.smooths(fit)
    heights, contours = fit.smooth_curve()["mean"], ax.collections[0]
    assert (contours.zmin, contours.zmax) == pytest.approx((heights.min(), heights.max()))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("x", "z")


def test_a_skewed_input_gets_a_log_axis():
    (ax,) = br.plots.smooths(fitted("smooth(x)", TABLE.assign(x=np.exp(9 * TABLE.x))))
    assert ax.get_xscale() == "log"
