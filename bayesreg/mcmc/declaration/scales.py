"""Each prior on a scale, as a PyMC variable."""

from typing import Any

import pymc as pm
import pytensor.tensor as pt

from bayesreg.specification.priors import scales


def precision_name(name: str) -> str:
    """The free variable of a scale whose prior is stated on its precision."""
    return "beta" if name == "sigma" else f"precision of {name}"


def exactly(number: float) -> Any:
    """PyTensor would narrow a round Python float to 32 bits, and its logarithm with it."""
    return pt.constant(number, dtype="float64")


def declare_scale(name: str, prior: scales.ScalePrior | float) -> Any:
    match prior:
        case float():
            return exactly(prior)
        case scales.Known():
            return exactly(prior.sigma)
        case scales.GammaPrecision(shape, rate):
            beta = pm.Gamma(precision_name(name), alpha=exactly(shape), beta=exactly(rate))
            return pm.Deterministic(name, beta**-0.5)
        case scales.GammaDensity(shape, rate):
            return pm.Gamma(name, alpha=exactly(shape), beta=exactly(rate))
        case scales.HalfNormal(scale):
            return pm.HalfNormal(name, sigma=exactly(scale))
        case scales.FlooredHalfNormal(scale, floor):
            value = pm.HalfNormal(name, sigma=exactly(scale))
            pm.Potential(f"floor of {name}", exactly(floor / scale) - (floor / value) ** 2 / 2)
            return value
        case scales.HalfCauchy(scale):
            return pm.HalfCauchy(name, beta=exactly(scale))
        case scales.HalfStudentT(df, scale):
            return pm.HalfStudentT(name, nu=exactly(df), sigma=exactly(scale))
        case scales.Exponential(scale=scale):
            return pm.Exponential(name, scale=exactly(scale))
    value = pm.HalfFlat(name)
    if isinstance(prior, scales.Jeffreys):
        pm.Potential(f"Jeffreys on {name}", -pt.log(value))
    return value
