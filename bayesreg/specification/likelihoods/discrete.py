"""Likelihoods of whole numbers: successes among trials, and counts of events."""

from abc import ABC
from dataclasses import KW_ONLY, dataclass

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.common.arrays import Flags, Floats
from bayesreg.common.validation import positive
from bayesreg.errors import BayesregError, listing
from bayesreg.specification.likelihoods.base import Likelihood, Observations
from bayesreg.specification.likelihoods.links import LOG, OF_PROBABILITIES, Link
from bayesreg.specification.priors.scales import HalfStudentT, Known, ScalePrior
from bayesreg.specification.response import Response
from bayesreg.specification.rows import locate

_LARGEST_COUNT = 2.0**53  # Past it, floating-point numbers skip whole ones.


@dataclass(frozen=True, repr=False)
class Discrete(Likelihood, ABC):
    """A likelihood of the numbers 0, 1, 2, …."""

    discrete = True

    def check(self, response: Response, index: pd.Index) -> None:
        t = response.values
        remedy = "Give the number of events in each row, or leave out likelihood=."
        _refuse((t < 0) | (t % 1 > 0) | (t > _LARGEST_COUNT), t, index, "a count", remedy)

    def rough_eta(self, response: Response) -> Floats:
        return np.log(response.values + 0.5)

    def typical_eta(self, response: Response) -> float:
        return float(
            np.log(np.maximum(response.n_rows @ response.values, 0.5) / response.n_rows.sum())
        )

    def open_sides(self, response: Response) -> Floats:
        return np.where(response.values == 0, -1.0, 0.0)

    def quantile(self, level: Floats | float, given: Observations) -> Floats:
        shape = np.broadcast_shapes(np.shape(level), given.eta.shape)
        low, high = np.full(shape, -1.0), np.zeros(shape)
        while (short := (self.cdf(high, given) < level) & (high < _LARGEST_COUNT)).any():
            low, high = np.where(short, high, low), np.where(short, 2 * high + 1, high)
        while (high - low > 1).any():
            middle = np.ceil((low + high) / 2)
            reached = self.cdf(middle, given) >= level
            low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        return high


@dataclass(frozen=True, repr=False)
class Binomial(Discrete):
    """t successes in n trials, each with the probability p = link⁻¹(η).

    Args:
        trials: The column that holds n, or an expression such as "dead + alive". Without it each
            row is one trial, and the response is 0 and 1, true and false, or two labels.
        link: "logit", "probit" or "cloglog".
        success: Which of two labels is the success. By default it is the later one.

    >>> Binomial(trials="size")
    Binomial(trials='size', link='logit')
    """

    trials: str | None = None
    _: KW_ONLY
    link: str = "logit"
    success: str | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.link, str) and self.link in OF_PROBABILITIES):
            links = listing(map(repr, OF_PROBABILITIES))
            raise BayesregError(f"The link of Binomial is one of {links}, not {self.link!r}.")
        if not isinstance(self.trials, str | None):
            raise BayesregError(
                f"trials= is a column's name or an expression, in quotes: trials='{self.trials}'."
            )
        if not isinstance(self.success, str | None):
            raise BayesregError(f"success= is a label, in quotes: success='{self.success}'.")
        if self.trials and self.success is not None:
            raise BayesregError("With trials=, the response counts successes. Leave out success=.")

    @property
    def link_function(self) -> Link:
        return OF_PROBABILITIES[self.link]

    def check(self, response: Response, index: pd.Index) -> None:
        t, n = response.values, response.trials
        if n is None:
            remedy = "If it counts successes, name the number of trials: Binomial(trials='n')."
            _refuse((t != 0) & (t != 1), t, index, "0 or 1", remedy)
            return
        remedy = "Correct or remove that row."
        _refuse((n < 0) | (n % 1 > 0), n, index, "a count", remedy, "The number of trials")
        counted = "Give the number of successes, not their share: I(round(share * n))."
        _refuse((t < 0) | (t % 1 > 0), t, index, "a count", counted)
        _refuse(t > n, t, index, f"at most {self.trials}, the number of trials", remedy)

    def rough_eta(self, response: Response) -> Floats:
        return self.link_function.of((response.values + 0.5) / (response.n_trials + 1))

    def typical_eta(self, response: Response) -> float:
        trials = np.sum(response.n_rows * response.n_trials)
        successes = np.clip(response.n_rows @ response.values, 0.5, trials - 0.5)
        return float(self.link_function.of(successes / trials))

    def open_sides(self, response: Response) -> Floats:
        return np.asarray(1.0 * (response.values == response.n_trials) - (response.values == 0))

    def _log_chances(self, given: Observations) -> tuple[Floats, Floats]:
        """log p and log(1 − p), each with its own digits."""
        if self.link == "cloglog":
            hazard = np.exp(np.minimum(given.eta, 700))
            return given.eta + np.log(special.exprel(-hazard)), -hazard
        log_cdf = special.log_expit if self.link == "logit" else special.log_ndtr
        return log_cdf(given.eta), log_cdf(-given.eta)

    def mean(self, given: Observations) -> Floats:
        return given.trials * self.link_function.inverse(given.eta)

    def variance(self, given: Observations) -> Floats:
        return np.asarray(given.trials * np.exp(np.add(*self._log_chances(given))))

    def log_density(self, t: Floats, given: Observations) -> Floats:
        (of_success, of_failure), n = self._log_chances(given), given.trials
        ways = -special.betaln(t + 1, n - t + 1) - np.log1p(n)
        return np.asarray(ways + t * of_success + (n - t) * of_failure)

    def cdf(self, t: Floats, given: Observations) -> Floats:
        t, n, failure = np.floor(t), given.trials, np.exp(self._log_chances(given)[1])
        inside = special.betainc(np.maximum(n - t, 1), np.maximum(t, 0) + 1, failure)
        return np.where(t >= n, 1.0, (t >= 0) * inside)

    def draw(self, given: Observations, rng: np.random.Generator) -> Floats:
        n = np.asarray(given.trials).astype(int)
        return np.asarray(rng.binomial(n, self.link_function.inverse(given.eta)), dtype=float)


@dataclass(frozen=True, repr=False)
class Poisson(Discrete):
    """A count whose mean and variance are both μ = exp(η).

    For a rate, add the log of the exposure to the formula: `offset(log(years))`.

    >>> Poisson()
    Poisson()
    """

    @property
    def link_function(self) -> Link:
        return LOG

    def variance(self, given: Observations) -> Floats:
        return given.mean

    def log_density(self, t: Floats, given: Observations) -> Floats:
        return np.asarray(t * given.eta - given.mean - special.gammaln(t + 1))

    def cdf(self, t: Floats, given: Observations) -> Floats:
        return np.asarray((t >= 0) * special.pdtr(np.maximum(np.floor(t), 0), given.mean))

    def draw(self, given: Observations, rng: np.random.Generator) -> Floats:
        return _poisson(given.mean, rng)


@dataclass(frozen=True, repr=False, kw_only=True)
class NegativeBinomial(Discrete):
    """A count with the mean μ = exp(η) and the variance μ + μ²/shape.

    `shape` is a known value or a prior. The default prior, HalfStudentT(df=0.5, scale=2), has so
    long a tail that the rows can choose the Poisson limit, where the shape is infinite.

    >>> NegativeBinomial(shape=2)
    NegativeBinomial(shape=2)
    """

    shape: float | ScalePrior | None = None

    def __post_init__(self) -> None:
        if isinstance(self.shape, Known):
            raise BayesregError(f"A known shape is a plain number: shape={self.shape.sigma:g}.")
        if not isinstance(self.shape, ScalePrior | None):
            object.__setattr__(self, "shape", positive(self.shape, "The shape"))

    @property
    def link_function(self) -> Link:
        return LOG

    @property
    def parameters(self) -> dict[str, float | ScalePrior]:
        return {"shape": self.shape or HalfStudentT(df=0.5, scale=2)}

    def variance(self, given: Observations) -> Floats:
        return given.mean * (1 + given.mean / given.parameters["shape"])

    def log_density(self, t: Floats, given: Observations) -> Floats:
        shape = given.parameters["shape"]
        odds = given.eta - np.log(shape)
        ways = -special.betaln(shape, t + 1) - np.log(t + shape)
        return np.asarray(ways + t * special.log_expit(odds) + shape * special.log_expit(-odds))

    def cdf(self, t: Floats, given: Observations) -> Floats:
        shape, beyond = given.parameters["shape"], np.maximum(np.floor(t), 0) + 1
        odds = given.eta - np.log(shape)
        # Whichever of p and 1 − p is the smaller has kept its digits.
        few = special.betaincc(beyond, shape, special.expit(odds))
        many = special.betainc(shape, beyond, special.expit(-odds))
        return np.asarray((t >= 0) * np.where(odds < 0, few, many))

    def draw(self, given: Observations, rng: np.random.Generator) -> Floats:
        shape = given.parameters["shape"]
        return _poisson(given.mean * rng.gamma(shape, 1 / shape, given.eta.shape), rng)


def _poisson(mean: Floats, rng: np.random.Generator) -> Floats:
    """NumPy refuses a vast mean, whose count differs from it by less than a part in 10⁷."""
    countable = mean < _LARGEST_COUNT
    return np.where(countable, rng.poisson(np.where(countable, mean, 0)), mean)


def _refuse(
    bad: Flags,
    values: Floats,
    index: pd.Index,
    expected: str,
    remedy: str,
    what: str = "The response",
) -> None:
    if bad.any():
        first = np.argmax(bad)
        raise BayesregError(
            f"{what} must be {expected}, but at {locate(index, first)} it is "
            f"{values[first]:.10g}. {remedy}"
        )
