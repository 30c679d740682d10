"""How a response is distributed given η = Φw + offset: one small class for each likelihood.

These densities serve `fit`, predictions and checks. The sampler writes its own, to check them.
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
