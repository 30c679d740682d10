"""Each likelihood as a PyMC distribution, and again for the compiled density.

Every run of the sampler checks the one against the other. To add a likelihood, write a class here
with the name that it has in the specification.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import pymc as pm

from bayesreg.mcmc.compiled.arithmetic import LOG_ROOT_TAU, betaln, digamma
from bayesreg.specification.likelihoods import Likelihood

type Call = tuple[Any, dict[str, Any]]  # A distribution of PyMC's, and its arguments.
type Row = tuple[float, float, float]


class Distribution(ABC):
    """A likelihood with at most one positive parameter. Under a noise, the compiled σ is 1."""

    by_name: ClassVar[dict[str, type["Distribution"]]] = {}

    def __init_subclass__(cls) -> None:
        cls.by_name[cls.__name__] = cls

    @staticmethod
    @abstractmethod
    def in_pymc(eta: Any, given: Mapping[str, Any]) -> Call:
        """`given` has the likelihood's parameters, the trials and the noise's sd."""

    @staticmethod
    @abstractmethod
    def row(t: float, trials: float, eta: float, parameter: float) -> Row:
        """log p(t) less the `normaliser`, and its slopes by η and by the log of the parameter."""

    @staticmethod
    def normaliser(parameter: float) -> tuple[float, float]:
        """The part of log p(t) that all rows share, and its slope by the log of the parameter."""
        return 0.0, 0.0


def distribution_of(likelihood: Likelihood) -> type[Distribution]:
    return Distribution.by_name[type(likelihood).__name__]


class Gaussian(Distribution):
    @staticmethod
    def in_pymc(eta: Any, given: Mapping[str, Any]) -> Call:
        return pm.Normal, {"mu": eta, "sigma": given["sd"]}

    @staticmethod
    def row(t: float, trials: float, eta: float, _: float) -> Row:
        return -(t - eta) * (t - eta) / 2 - LOG_ROOT_TAU, t - eta, 0.0


class StudentT(Distribution):
    @staticmethod
    def in_pymc(eta: Any, given: Mapping[str, Any]) -> Call:
        return pm.StudentT, {"nu": given["df"], "mu": eta, "sigma": given["sd"]}

    @staticmethod
    def row(t: float, trials: float, eta: float, df: float) -> Row:
        z = t - eta
        spread, pull = np.log1p(z * z / df), z * (df + 1) / (df + z * z)
        return -(df + 1) * spread / 2, pull, (pull * z - df * spread) / 2

    @staticmethod
    def normaliser(df: float) -> tuple[float, float]:
        slope = df * (digamma(df / 2 + 0.5) - digamma(df / 2)) - 1
        return -betaln(df / 2, 0.5) - np.log(df) / 2, slope / 2
