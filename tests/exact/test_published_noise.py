"""Every published model with unequal or correlated noise agrees with nlme."""

import pytest
from published import published_cases

CASES = [
    "ovary_gls_ar1",
    "ovary_car1",
    "hartnagel_ar2",
    "wheat_spherical",
    "orthodont_by_sex",
    "dialyzer_gls_power",
]


def test_no_case_is_left_out(reference):
    assert set(published_cases(reference, "gls", "lme")) == set(CASES)


@pytest.mark.filterwarnings("ignore::bayesreg.errors.ForecastWarning")
@pytest.mark.parametrize("name", CASES)
def test_default_priors_agree_with_reml(reference, name):
    case = published_cases(reference)[name]
    data = case.data()
    assert case.disagreements(case.model().fit(data), data) == []
