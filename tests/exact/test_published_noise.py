"""Every published model with unequal or correlated noise agrees with nlme."""

import pandas as pd
import pytest
from published import published_cases

import bayesreg as br
from bayesreg.exact.integration import sampling

CASES = [
    "ovary_gls_ar1",
    "ovary_car1",
    "hartnagel_ar2",
    "wheat_spherical",
    "orthodont_by_sex",
    "dialyzer_gls_power",
]


@pytest.fixture(params=[0, 1])
def any_seed(request, monkeypatch):
    monkeypatch.setattr(sampling, "SEED", request.param)


def test_no_case_is_left_out(reference):
    assert set(published_cases(reference, "gls", "lme")) == set(CASES)


@pytest.mark.filterwarnings("error::bayesreg.errors.IntegrationWarning")
@pytest.mark.filterwarnings("ignore::bayesreg.errors.ForecastWarning")
@pytest.mark.parametrize("name", CASES)
def test_default_priors_agree_with_reml(reference, name, any_seed):
    case = published_cases(reference)[name]
    data = case.data()
    assert case.disagreements(case.model().fit(data), data) == []


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
def test_the_ridge_of_sigma_and_the_range_is_integrated_to_its_end(reference):
    """The values are from dense matrices on a 100 × 90 × 25 grid of σ, range and nugget."""
    case = published_cases(reference)["wheat_spherical"]
    fit = case.model().fit(case.data())
    summary = fit.summary()
    grid = {
        "sigma": (8.757, 1.795),
        "noise[range]": (44.71, 21.42),
        "noise[nugget]": (0.1762, 0.0713),
    }
    for name, (mean, sd) in grid.items():
        allowed = (0.005 + 4 * fit.integration_error) * sd  # The grid has an error too.
        assert list(summary.loc[name, ["mean", "sd"]]) == pytest.approx([mean, sd], abs=allowed)


@pytest.mark.filterwarnings("ignore::bayesreg.errors.PersistenceWarning")
@pytest.mark.parametrize("seed", [0, 8, 20, 21])
def test_a_shoulder_of_the_posterior_is_not_walled_off(reference, seed, monkeypatch):
    """The values are from a 50 × 50 × 30 grid. These seeds' first points all miss the shoulder."""
    monkeypatch.setattr(sampling, "SEED", seed)
    case = published_cases(reference)["hartnagel_ar2"]
    fit = case.model().fit(case.data())
    found = list(fit.summary().loc["ar[2]", ["mean", "sd"]])
    assert found == pytest.approx([-0.4249, 0.1771], abs=4 * fit.integration_error * 0.1771)


def test_a_remote_tail_that_holds_much_of_a_variance_is_integrated(models, any_seed):
    """Near ar[1] = 1, σ passes 30. The values are from a 23 × 41 × 100 grid."""
    co2 = pd.read_csv(models / "data/co2.csv", parse_dates=["month"])[:-24]
    formula = "co2 ~ smooth(month) + fourier(month, 3, period=365.25)"
    fit = br.Model(formula, correlation=br.ARMA(1, time="month")).fit(co2)
    found = list(fit.summary().loc["sigma", ["mean", "sd"]])
    assert found == pytest.approx([0.46763, 0.07977], abs=4 * fit.integration_error * 0.07977)
