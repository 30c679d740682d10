"""Bayesian linear regression with basis functions, solved exactly and checked by MCMC."""

from bayesreg import plots
from bayesreg.calibration.ranks import Calibration
from bayesreg.calibration.simulation import calibrate
from bayesreg.classical.robbins_monro import RobbinsMonro
from bayesreg.common.version import __version__ as __version__
from bayesreg.comparison.ranking import Comparison, compare
from bayesreg.comparison.selection import select
from bayesreg.errors import BayesregError, BayesregWarning
from bayesreg.exact.online import Online
from bayesreg.loading import load, read_model
from bayesreg.model import Model
from bayesreg.model_checks.checking import check
from bayesreg.model_checks.findings import Finding
from bayesreg.reporting.study import Report, report
from bayesreg.results.draws import Draws
from bayesreg.results.estimates import LeastSquares, Penalized, least_squares, penalized
from bayesreg.results.fit import Fit, merge
from bayesreg.results.result import Loo
from bayesreg.specification.priors.coefficients import (
    Correlated,
    Horseshoe,
    Laplace,
    Normal,
    ScaledNormal,
)
from bayesreg.specification.priors.noise import StudentT, Varying
from bayesreg.specification.priors.scales import (
    Exponential,
    Flat,
    GammaPrecision,
    HalfCauchy,
    HalfNormal,
    HalfStudentT,
    Jeffreys,
    Known,
)
from bayesreg.tables.table import Table
from bayesreg.verification.cross_check import verify
from bayesreg.verification.verdict import Verdict

__all__ = [
    "BayesregError",
    "BayesregWarning",
    "Calibration",
    "Comparison",
    "Correlated",
    "Draws",
    "Exponential",
    "Finding",
    "Fit",
    "Flat",
    "GammaPrecision",
    "HalfCauchy",
    "HalfNormal",
    "HalfStudentT",
    "Horseshoe",
    "Jeffreys",
    "Known",
    "Laplace",
    "LeastSquares",
    "Loo",
    "Model",
    "Normal",
    "Online",
    "Penalized",
    "Report",
    "RobbinsMonro",
    "ScaledNormal",
    "StudentT",
    "Table",
    "Varying",
    "Verdict",
    "calibrate",
    "check",
    "compare",
    "least_squares",
    "load",
    "merge",
    "penalized",
    "plots",
    "read_model",
    "report",
    "select",
    "verify",
]
