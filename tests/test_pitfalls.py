"""Kinds of fault that other regression tools have had, and bad priors."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayesreg as br

A = pd.DataFrame({"x": [100.0, 101, 102, 103, 104], "y": [1, 2.2, 2.9, 4.1, 5]})
B = pd.DataFrame({"x": [1.0, 2, 3, 5], "y": [1.0, 2, 4, 3]})
FLAT = br.Model("y ~ x", prior=br.Flat(), noise=br.Known(sd=1))


def test_predictive_variance_is_least_at_the_centre_and_counts_the_intercept():
    predicted = FLAT.fit(A).predict({"x": [102, 0]})
    assert_allclose(predicted["sd"] ** 2, [1 + 1 / 5, 1 + 1 / 5 + 102**2 / 10])


@pytest.mark.parametrize("factor", [1e-6, 1e6])
@pytest.mark.parametrize("formula", ["y ~ x", "y ~ 0 + x", "y ~ smooth(x, 4)"])
def test_default_priors_are_free_of_units(formula, factor):
    fit, scaled = (br.Model(formula).fit(A.assign(y=A.y * c)) for c in (1, factor))
    tolerance = 1e-5 if "smooth" in formula else 1e-9
    assert_allclose(scaled.summary() / factor, fit.summary(), rtol=tolerance, atol=tolerance)
    assert scaled.log_evidence == pytest.approx(fit.log_evidence - 5 * np.log(factor), abs=1e-6)


@pytest.mark.parametrize("terms", ["x", "gaussian(x, 3)", "fourier(x, 1, period=7 * {unit})"])
def test_default_priors_are_free_of_origins(terms):
    fit = br.Model(f"y ~ {terms.format(unit=1)}").fit(A)
    moved = A.assign(x=A.x * 60 + 1e6, y=A.y - 1e4)
    predicted = br.Model(f"y ~ {terms.format(unit=60)}").fit(moved).predict(moved)
    assert_allclose(predicted["upper"] + 1e4, fit.predict(A)["upper"], rtol=1e-9)


def test_constant_responses_and_columns_stay_finite():
    for level in (7, 0):
        summary = br.Model("y ~ x").fit(A.assign(y=level)).summary()
        assert np.isfinite(summary.to_numpy()).all()
        assert_allclose(summary["mean"], [level, 0, 0], atol=1e-7)
    with pytest.warns(br.BayesregWarning, match="Intercept and c"):
        assert np.isfinite(br.Model("y ~ x + c").fit(A.assign(c=0.1)).summary().to_numpy()).all()


def test_the_default_noise_prior_does_not_inflate_a_tiny_sigma():
    x = np.linspace(0, 1, 200)
    noise = np.random.default_rng(1).normal(0, 3e-7, 200)
    sigma = br.Model("y ~ x").fit({"x": x, "y": x + noise}).summary().loc["sigma", "mean"]
    assert sigma == pytest.approx(noise.std(), rel=0.02)


def test_collinear_columns_are_named():
    data = B.assign(z=2 * B.x)
    with pytest.warns(br.BayesregWarning, match="of x and z:"):
        br.Model("y ~ x + z").fit(data)
    with pytest.raises(br.BayesregError, match=r"improper.*'x', 'z'"):
        br.Model("y ~ x + z", prior=br.Flat()).fit(data)


def test_predictions_keep_in_step_with_their_rows():
    new = pd.DataFrame({"x": [1, np.nan, 3]}, index=["c", "a", "a"])
    fit = FLAT.fit(B)
    predicted = fit.predict(new)
    assert predicted.index.equals(new.index)
    assert_allclose(predicted["mean"], np.polyval(np.polyfit(B.x, B.y, 1), new.x))
    assert [len(fit.predict(new[rows])) for rows in (slice(0), slice(1), slice(1, 2))] == [0, 1, 1]


def test_an_sd_is_not_a_variance():
    model = br.Model("y ~ 0 + x", prior=br.Normal(sd=1), noise=br.Known(precision=1 / 16))
    predicted = model.fit({"x": 1, "y": 1}).predict({"x": 0}).iloc[0]
    assert_allclose(
        predicted[["sd", "upper", "curve_sd", "curve_upper"]].tolist(), [4, 7.839856, 0, 0]
    )


def test_a_curve_with_no_spread_has_an_interval_of_no_width():
    predicted = br.Model("y ~ 0 + x").fit(B).predict({"x": np.arange(3000)})
    assert predicted.loc[0, ["curve_lower", "curve_upper"]].tolist() == [0, 0]


def test_digits_follow_the_spread():
    fit = br.Model("y ~ 1", prior=br.Flat(), noise=br.Known(sd=0.3)).fit({"y": [1234.5]})
    assert "1233.91  1235.09" in repr(fit)


def test_names_stay_text_in_a_notebook():
    fit = br.Model("y ~ `<b>`").fit(B.rename(columns={"x": "<b>"}))
    assert "<b><b>" not in fit._repr_html_()
    assert "<th>&lt;b&gt;</th>" in fit._repr_html_()


def test_row_weights_in_new_rows_set_their_noise():
    model = br.Model("y ~ 1", prior=br.Flat(), noise=br.Known(sd=2), weights="n")
    fit = model.fit({"y": [1, 5], "n": [3, 1]})
    assert_allclose(fit.predict({"n": [4, np.nan]})[["mean", "sd"]], [[2, 2**0.5], [np.nan] * 2])
    assert fit.predict({"other": [0]})["sd"].isna().all()
    with pytest.raises(br.BayesregError, match="positive and finite, but at row 1"):
        model.fit({"y": [1, 5], "n": [3, 0]})


def test_a_log_response_is_also_given_in_its_own_units():
    predicted = br.Model("log(y) ~ x", prior=br.Flat()).fit(A).predict(A)
    original = predicted[["original_median", "original_lower", "original_upper"]]
    assert_allclose(np.log(original), predicted[["mean", "lower", "upper"]], atol=1e-9)


def test_contrasts_joint_covariance_and_r2():
    fit, phi = FLAT.fit(B), np.column_stack([np.ones(4), B.x])
    cov, coef = np.linalg.inv(phi.T @ phi), np.linalg.lstsq(phi, B.y)[0]
    normal = stats.norm(coef @ [1, -2], np.sqrt([1, -2] @ cov @ [1, -2]))
    expected = [normal.mean(), normal.std(), *normal.interval(0.9), normal.sf(20)]
    assert_allclose(fit.contrast({"Intercept": 1, "x": -2}, above=20, prob=0.9), expected)
    assert_allclose(fit.predict_cov(B), phi @ cov @ phi.T + np.eye(4))
    slope = stats.norm(coef[1], np.sqrt(cov[1, 1]))
    r2 = fit.r2()
    mean = slope.expect(lambda w: 1 - 1 / (1 + w**2 * np.var(B.x)))
    assert r2["mean"] == pytest.approx(mean, abs=4 * r2["sd"] / np.sqrt(4000))


def test_a_columns_prior_overrides_its_terms():
    priors = {"polynomial(x,2)": br.Normal(sd=2), "polynomial(x, 2)[2]": br.Normal(5, sd=3)}
    fit = br.Model("y ~ 0 + polynomial(x, 2)", prior=priors, noise=br.Known(sd=1)).fit()
    assert_allclose(fit.summary()[["mean", "sd"]], [[0, 2], [5, 3]])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: br.Model("y ~ x", prior={"X": br.Flat()}).fit(B), "mean 'x'.*'Intercept', 'x'"),
        (lambda: br.Model("y ~ x", prior=br.Normal(sd=[1, 2, 3])).fit(B), "length 3.*2 columns"),
        (lambda: br.Normal(cov=[[1, 2], [2, 1]]), "not positive definite"),
        (lambda: br.Normal(cov=[[1, 0.5], [0, 1]]), "not symmetric"),
        (lambda: br.Normal(sd=1, precision=1), "exactly one"),
        (lambda: br.Normal(sd=0), "greater than 0"),
        (lambda: br.Normal(sd=br.GammaPrecision(1, 1)), "prior on the precision"),
        (lambda: br.HalfNormal(np.nan), "finite"),
        (lambda: br.Model("y ~ x", noise=1.0), "Known"),
        (lambda: br.Model("y ~ x", prior=br.HalfNormal(1)), "not a prior on coefficients"),
        (lambda: br.Model("y ~ x", prior={"x": br.ScaledNormal(sd=1)}), "whole model"),
        (lambda: br.Model("y ~ x", prior={"x": br.Laplace()}).fit(B), "Use sample"),
        (lambda: br.Model().fit(B.to_numpy(), [1, 2]), "each of the 4 rows"),
        (lambda: br.Model().fit([[1, np.inf]], [1]), "Column 1.*infinite at row 0"),
        (lambda: FLAT.fit(B).log_evidence, "improper prior"),
        (lambda: FLAT.fit(B).summary(95), "between 0 and 1"),
    ],
)
def test_refusals_name_the_cause(make, message):
    with pytest.raises(br.BayesregError, match=message):
        make()
