"""Fits of other likelihoods, against R's published ones and two true posteriors."""

import numpy as np
import pytest
from published_likelihoods import likelihood_cases, true_posteriors

# The three slowest, and the one that has no maximum, are in benchmarks/likelihoods.py.
CASES = """birthwt bacteria kyphosis menarche_probit cbpp insurance epil quine epil_slopes fishing
biochemists_zip arabidopsis_zinb chickweight_gamma trees_gamma_smooth gasoline housing wine
lung_weibull affairs_tobit bcdeter_interval"""


@pytest.mark.parametrize("name", CASES.split())
def test_a_default_fit_agrees_with_r(reference, name):
    case = likelihood_cases(reference)[name]
    fit = case.model().fit(case.data())
    assert case.disagreements(fit) == []
    assert fit.integration_error < 0.02


@pytest.mark.parametrize("name", ["bacteria", "toenail"])
def test_a_fit_is_the_true_posterior_where_laplace_is_not(reference, name):
    model, data, truth = true_posteriors(reference)[name]
    fit = model.fit(data)
    np.testing.assert_array_less(truth.errors(fit).abs() / [0.03, 0.03, 0.1, 0.1], 1)
    assert fit.log_evidence == pytest.approx(truth.log_evidence, abs=0.02)
