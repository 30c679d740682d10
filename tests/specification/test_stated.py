"""What users may state as priors, noise and likelihoods, and what is refused."""

import numpy as np
import pandas as pd
import pytest

import bayesreg as br

K = np.arange(12)
TABLE = {"x": np.sin(K), "y": np.cos(K) + K % 3, "g": np.array(list("abc"))[K % 3]}
NORMAL, HALF = br.Normal(sd=1), br.HalfNormal(1)


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        (lambda: br.HalfNormal(None), "scale of HalfNormal must be a finite number"),
        (lambda: br.Known(sd=True), "sd of Known must be a finite number"),
        (lambda: br.Known(sd=""), "exactly one of"),
        (lambda: br.Beta(1, 0), "b of Beta must be greater than 0"),
        (lambda: br.Laplace(-1), "scale of Laplace must be greater than 0"),
        (lambda: br.Horseshoe(2, slab_scale="1"), "slab_scale of Horseshoe"),
        (lambda: br.Correlated(eta=np.inf), "eta of Correlated"),
        (lambda: br.Correlated(sd=[HALF, br.Flat()]), "proper prior on a scale"),
        (lambda: br.Related(pd.DataFrame(np.eye(2)), sd=0), "sd of Related must be greater"),
        (lambda: br.Unstructured("t", by="g", eta=0), "eta of Unstructured"),
        (lambda: br.Gamma(shape=0), "shape of Gamma must be greater than 0"),
        (lambda: br.StudentT(br.Known(sd=4)), "plain number: df=4"),
        (lambda: br.Normal(sd=br.Known(sd=2)), r"plain number: Normal\(sd=2\)"),
        (lambda: br.Normal(sd=br.Jeffreys()), "improper posterior"),
        (lambda: br.Normal(cov=np.ones((2, 3))), "square matrix"),
        (lambda: br.Varying("x", prior=br.Normal(sd=HALF)), "known spread"),
        (lambda: br.Varying("x", baseline=1), "baseline= must be a prior"),
        (lambda: br.ARMA(1, prior=br.Beta(1, 1)), "dict by name"),
        (lambda: br.Binomial(trials=5), "trials= must be text in quotes"),
        (lambda: br.Censored(upper=5), "upper= must be a column"),
        (lambda: br.Model("y ~ (x | g)", prior=br.Correlated()), "Give it by name"),
    ],
)
def test_a_wrong_argument_is_refused(stated, message):
    with pytest.raises(br.BayesregError, match=message):
        stated()


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ({"z": NORMAL}, r"valid names are 'Intercept', 'x', '\(1 \| g\)'"),
        ({"(x | g)": NORMAL}, "not a term with a bar"),
        ({"x": br.Correlated()}, "not a term with a bar"),
        ({"(1|g)": NORMAL, "group(g)": NORMAL}, "two priors"),
        ({"x": NORMAL, " x": NORMAL}, "two priors"),
        ({"(1 | g)": br.Normal(sd=[1, 2])}, "lists 2 spreads"),
        (br.ScaledNormal(sd=1), "must cover all"),
    ],
)
def test_a_prior_that_does_not_suit_the_terms_is_refused(prior, message):
    with pytest.raises(br.BayesregError, match=message):
        br.Model("y ~ x + (1 | g)", prior=prior).fit(TABLE)


@pytest.mark.parametrize("sd", [1e8, 1e30, 1e300])
def test_a_prior_on_the_noise_curve_that_is_too_wide_to_compute_with_is_refused(sd):
    model = br.Model("y ~ x", noise=br.Varying("x", prior=br.Normal(sd=sd)))
    with pytest.raises(br.BayesregError, match="Narrow it"):
        model.fit(TABLE)
