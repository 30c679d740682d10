"""How a response is distributed given η = Φw + offset: one small class for each likelihood.

These densities serve simulation, predictions and checks. Each engine writes its own.
"""

from bayesreg.specification.likelihoods.base import Likelihood, Observations
from bayesreg.specification.likelihoods.continuous import (
    Gamma,
    Gaussian,
    Proportion,
    StudentT,
    Weibull,
)
from bayesreg.specification.likelihoods.discrete import Binomial, NegativeBinomial, Ordinal, Poisson

__all__ = [
    "Binomial",
    "Gamma",
    "Gaussian",
    "Likelihood",
    "NegativeBinomial",
    "Observations",
    "Ordinal",
    "Poisson",
    "Proportion",
    "StudentT",
    "Weibull",
]
