"""Bayesian linear regression with basis functions, solved exactly and checked by MCMC."""

from bayesreg import plots
from bayesreg.calibration import calibrate
from bayesreg.checks.calibration import Calibration
from bayesreg.checks.findings import Finding
from bayesreg.checks.model_checks import check
from bayesreg.checks.verdict import Verdict
from bayesreg.classical.robbins_monro import RobbinsMonro
from bayesreg.comparison import Comparison, compare
from bayesreg.draws import Draws
from bayesreg.errors import BayesregError, BayesregWarning
from bayesreg.estimates import LeastSquares, Penalized, least_squares, penalized
from bayesreg.exact.online import Online
from bayesreg.files.model_file import read_model
from bayesreg.files.saved import load
from bayesreg.files.table import Table
from bayesreg.fit import Fit, merge
from bayesreg.model import Model
from bayesreg.reporting import Report, report
from bayesreg.result import Loo
from bayesreg.selection import select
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
from bayesreg.verification import verify

__version__ = "0.1.0"

__all__ = [
    "BayesregError",
    "BayesregWarning",
    "Calibration",
    "Comparison",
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
