"""Priors so narrow that the plain formula for their log density would cancel to noise."""

import mpmath
import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg.results.result import posterior_of
from bayesreg.specification.priors.scales import in_logs

_rng = np.random.default_rng(0)
TABLE = pd.DataFrame({"t": np.arange(60), "x": _rng.normal(size=60), "g": np.arange(60) // 6})
TABLE["y"] = TABLE.x + _rng.normal(size=60)
MODELS = {
    "beta": lambda n: br.Model(
        "y ~ x", correlation=br.ARMA(1, time="t", prior={"ar[1]": br.Beta(n, n / 3)})
    ),
    "eta": lambda n: br.Model("y ~ x + (x | g)", prior={"(x | g)": br.Correlated(eta=n)}),
    "gamma": lambda n: br.Model("y ~ x", noise=br.GammaPrecision(n, n)),
}
SHAPES = [0.01, 3, 9_999, 10_001, 1e8, 1e16]


@pytest.mark.parametrize("shape", SHAPES)
def test_a_gamma_density_is_mpmaths(shape):
    x = np.array([-1, 0, 0.5]) / np.sqrt(shape + 1)
    with mpmath.workdps(60):
        k = mpmath.mpf(shape)
        scaled = (k * mpmath.exp(-2 * mpmath.mpf(each)) for each in x)
        truth = [float(mpmath.log(2 * g**k) - g - mpmath.loggamma(k)) for g in scaled]
    found = in_logs(br.GammaPrecision(shape, shape)).log_density(x)
    np.testing.assert_allclose(found, truth, rtol=0, atol=1e-10 + 3e-14 * np.sqrt(shape))


@pytest.mark.parametrize("shape", SHAPES)
def test_a_beta_density_is_mpmaths(shape):
    x = np.log(3) / 2 + np.array([-1, 0, 0.5]) / np.sqrt(shape + 1)
    with mpmath.workdps(60):
        a, b = mpmath.mpf(shape), mpmath.mpf(shape / 3)
        shares = ((1 + mpmath.tanh(each)) / 2 for each in x)
        truth = [float(mpmath.log(2 * s**a * (1 - s) ** b / mpmath.beta(a, b))) for s in shares]
    resolved = posterior_of(MODELS["beta"](shape).fit(TABLE)).resolved
    (part,) = resolved.noise.correlation.hyperparameters
    found = part.log_density(x[:, None])
    np.testing.assert_allclose(found, truth, rtol=0, atol=1e-10 + 3e-14 * np.sqrt(shape))


def test_the_narrowest_prior_on_the_noise_gives_the_evidence_of_known_noise():
    noises = br.GammaPrecision(1e16, 1e16), br.Known(sd=1)
    narrow, known = (br.Model("y ~ x", prior=br.Normal(sd=2), noise=n).fit(TABLE) for n in noises)
    assert narrow.log_evidence == pytest.approx(known.log_evidence, abs=1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_sample_refuses_the_narrowest_and_its_advice_works(name):
    with pytest.raises(br.BayesregError, match=r"Use fit, or keep .* to 1e8 or less"):
        MODELS[name](1e14).sample(TABLE)
    fit, wider = MODELS[name](1e14).fit(TABLE), MODELS[name](1e8)
    assert fit.log_evidence == pytest.approx(wider.fit(TABLE).log_evidence, abs=0.01)
    verdict = br.verify(wider.fit(TABLE), wider.sample(TABLE, seed=1, progress=False))
    assert verdict.status == "agree", verdict.message
