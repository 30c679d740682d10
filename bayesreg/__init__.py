"""Bayesian linear regression with basis functions, solved exactly and checked by MCMC."""

from bayesreg.errors import BayesregError, BayesregWarning
from bayesreg.files.table import Table
from bayesreg.model import Model
from bayesreg.result import Loo
from bayesreg.spec.likelihoods import StudentT, Varying
from bayesreg.spec.priors import Horseshoe, Laplace, Normal, ScaledNormal
from bayesreg.spec.scales import (
    Exponential,
    Flat,
    GammaPrecision,
    HalfCauchy,
    HalfNormal,
    HalfStudentT,
    Jeffreys,
    Known,
)

__version__ = "0.1.0"

__all__ = [
    "BayesregError",
    "BayesregWarning",
    "Exponential",
    "Flat",
    "GammaPrecision",
    "HalfCauchy",
    "HalfNormal",
    "HalfStudentT",
    "Horseshoe",
    "Jeffreys",
    "Known",
    "Laplace",
    "Loo",
    "Model",
    "Normal",
    "ScaledNormal",
    "StudentT",
    "Table",
    "Varying",
]
