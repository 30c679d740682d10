"""Extreme units give the answer of ordinary ones, or a refusal that says to change them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayesreg as br

RNG = np.random.default_rng(0)
X, G = RNG.normal(size=30), np.arange(30) % 5
Y = 1 + 2 * X + RNG.normal(size=5)[G] + RNG.normal(size=30)
MODELS = [
    br.Model("y ~ x"),
    br.Model("y ~ x", prior=br.Flat(), noise=br.Jeffreys()),
    br.Model("y ~ x + (1 | g)"),
]


def slope(model, x_unit, y_unit):
    fit = model.fit({"x": X * x_unit, "y": Y * y_unit, "g": G})
    return fit.summary().loc["x"] * x_unit / y_unit


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize("units", [(1e60, 1e-60), (1e-60, 1e60), (1, 1e-130), (1e-130, 1)])
def test_units_within_the_limits_change_nothing(model, units):
    assert_allclose(slope(model, *units), slope(model, 1, 1), rtol=1e-3)


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize("units", [(1e90, 1e-90), (1e-90, 1e90), (1e-155, 1), (1e-300, 1)])
def test_a_coefficient_whose_variance_would_overflow_is_refused(model, units):
    with pytest.raises(br.BayesregError, match=r"column 'x' is about.*Change the units"):
        slope(model, *units)


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize("unit", [1e-155, 1e-300])
def test_a_tiny_response_is_refused_with_a_factor_that_works(model, unit):
    with pytest.raises(br.BayesregError, match="Multiply it by") as refusal:
        slope(model, 1, unit)
    factor = float(str(refusal.value).split("Multiply it by ")[1].split(",")[0])
    assert_allclose(slope(model, 1, unit * factor), slope(model, 1, 1), rtol=1e-3)


def test_a_stated_prior_sets_its_own_units():
    model = br.Model("y ~ 0 + x", prior=br.Normal(sd=2), noise=br.Known(sd=1))
    assert model.fit({"x": X * 1e-120, "y": Y * 1e30}).summary().loc["x", "sd"] == pytest.approx(2)
