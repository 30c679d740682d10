# The public names. __init__.py imports each one when it is first used.

from . import plots
from .advice.checking import check
from .calibration import Calibration, calibrate
from .checks.findings import Finding
from .classical.least_squares import LeastSquares, least_squares
from .classical.penalized import Penalized, penalized
from .classical.robbins_monro import RobbinsMonro
from .comparison.ranking import Comparison, compare
from .comparison.selection import select
from .errors import BayesregError, BayesregWarning
from .exact.online import Online
from .loading import load, read_model
from .model import Model
from .posterior.loo import Loo
from .reporting.context import Report
from .reporting.study import report
from .results.draws import Draws
from .results.fit import Fit, merge
from .specification.censoring import Censored
from .specification.likelihoods import (
    Binomial,
    Gamma,
    Gaussian,
    NegativeBinomial,
    Ordinal,
    Poisson,
    Proportion,
    StudentT,
    Weibull,
)
from .specification.noise.stated import ARMA, Beta, Decay, Unstructured
from .specification.noise.unequal import ConstantPlusProportional, Varying
from .specification.priors.coefficients import (
    Correlated,
    Horseshoe,
    Laplace,
    Normal,
    ScaledNormal,
)
from .specification.priors.related import Related
from .specification.priors.scales import (
    Exponential,
    Flat,
    GammaPrecision,
    HalfCauchy,
    HalfNormal,
    HalfStudentT,
    Jeffreys,
    Known,
)
from .tables.table import Table
from .verification.cross_check import verify
from .verification.verdict import Verdict

__version__: str

__all__ = [
    "ARMA",
    "BayesregError",
    "BayesregWarning",
    "Beta",
    "Binomial",
    "Calibration",
    "Censored",
    "Comparison",
    "ConstantPlusProportional",
    "Correlated",
    "Decay",
    "Draws",
    "Exponential",
    "Finding",
    "Fit",
    "Flat",
    "Gamma",
    "GammaPrecision",
    "Gaussian",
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
    "NegativeBinomial",
    "Normal",
    "Online",
    "Ordinal",
    "Penalized",
    "Poisson",
    "Proportion",
    "Related",
    "Report",
    "RobbinsMonro",
    "ScaledNormal",
    "StudentT",
    "Table",
    "Unstructured",
    "Varying",
    "Verdict",
    "Weibull",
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
