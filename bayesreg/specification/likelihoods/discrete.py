"""Likelihoods of whole numbers: successes among trials, counts of events, and ratings."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from itertools import pairwise
from typing import ClassVar

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.common.arrays import Floats
from bayesreg.common.limits import MAX_ORDINAL_LEVELS
from bayesreg.common.validation import check_choice, check_count, check_kind
from bayesreg.errors import BayesregError
from bayesreg.specification.formula.categories import as_label, tidy_label
from bayesreg.specification.likelihoods.base import LONG_TAILED, Likelihood, Observations
from bayesreg.specification.likelihoods.links import (
    LOG,
    OF_PROBABILITIES,
    Link,
    bounded_exp,
    log_chance,
    log_chances,
)
from bayesreg.specification.priors.hyperparameters import variable_name
from bayesreg.specification.priors.scales import ScalePrior
from bayesreg.specification.rows import Response, refuse_rows

_LARGEST_COUNT = 2.0**53  # Past it, floating-point numbers skip whole ones.


@dataclass(frozen=True, repr=False)
class Binomial(Likelihood):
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

    discrete = categorical = is_probability = True

    def __post_init__(self) -> None:
        check_choice(self.link, OF_PROBABILITIES, "The link of Binomial")
        check_kind(self.trials, str | None, "trials=", "text in quotes, like 'n' or '10'")
        check_kind(self.success, str | None, "success=", "a label in quotes, like 'yes' or '1'")
        if self.trials and self.success is not None:
            raise BayesregError("With trials=, the response counts successes. Leave out success=.")

    @property
    def link_function(self) -> Link:
        return OF_PROBABILITIES[self.link]

    def mean_name(self, response: str) -> str:
        event = f"of {response}" if self.trials else f"that {response} is {self.success or 1}"
        return f"probability {event}"

    def link_subject(self, response: str) -> str:
        of_trials = f"the probability that one of the trials in {self.trials} counts in {response}"
        return of_trials if self.trials else super().link_subject(response)

    def check(self, response: Response, index: pd.Index) -> None:
        t, n = response.values, response.trials
        if n is None:
            remedy = "For successes among n, use Binomial(trials='n'); for codes, success='2'."
            refuse_rows((t != 0) & (t != 1), t, index, "0 or 1", remedy)
            return
        remedy = "Correct or remove that row."
        refuse_rows((n < 0) | (n % 1 > 0), n, index, "a count", remedy, "The number of trials")
        counted = "Give the number of successes, not their share: I(round(share * n))."
        refuse_rows((t < 0) | (t % 1 > 0), t, index, "a count", counted)
        refuse_rows(t > n, t, index, f"at most {self.trials}, the number of trials", remedy)

    def rough_eta(self, response: Response) -> Floats:
        return self.link_function.of((response.values + 0.5) / (response.n_trials + 1))

    def typical_eta(self, response: Response) -> float:
        trials = np.sum(response.n_rows * response.n_trials)
        successes = np.clip(response.n_rows @ response.values, 0.5, trials - 0.5)
        return float(self.link_function.of(successes / trials))

    def open_sides(self, response: Response) -> Floats:
        t, n = response.values, response.n_trials
        return np.where(n == 0, np.nan, 1.0 * (t == n) - (t == 0))

    def mean(self, given: Observations) -> Floats:
        return given.trials * self.link_function.inverse(given.eta)

    def variance(self, given: Observations) -> Floats:
        return np.asarray(given.trials * np.exp(np.add(*log_chances(self.link, given.eta))))

    def kernel(self, t: Floats, given: Observations) -> Floats:
        if self.link != "cloglog" and np.all(given.trials == 1):  # The others are symmetric.
            return log_chance(self.link, (2 * t - 1) * given.eta)
        of_success, of_failure = log_chances(self.link, given.eta)
        return t * of_success + (given.trials - t) * of_failure

    def log_constant(self, t: Floats, given: Observations) -> Floats:
        return np.asarray(-special.betaln(t + 1, given.trials - t + 1) - np.log1p(given.trials))

    def cdf(self, t: Floats, given: Observations) -> Floats:
        t, n, failure = np.floor(t), given.trials, np.exp(log_chances(self.link, given.eta)[1])
        inside = special.betainc(np.maximum(n - t, 1), np.maximum(t, 0) + 1, failure)
        return np.where(t >= n, 1.0, (t >= 0) * inside)

    def draw(self, given: Observations, rng: np.random.Generator) -> Floats:
        n = np.asarray(given.trials).astype(int)
        return np.asarray(rng.binomial(n, self.link_function.inverse(given.eta)), dtype=float)


@dataclass(frozen=True, repr=False, kw_only=True)
class Count(Likelihood):
    """A count of events with the mean μ = exp(η), which an extra zero may replace.

    The parameter "zeros" is the logit of the chance of that. Without a shape the count is Poisson.
    """

    zeros: str | None = None

    discrete = True
    link_function = LOG

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.zeros is not None and not (isinstance(self.zeros, str) and self.zeros.strip()):
            raise BayesregError(
                "zeros= is the right side of a formula, in quotes: zeros='1' for one share of "
                "extra zeros, or zeros='x' for a share that depends on x."
            )

    def check(self, response: Response, index: pd.Index) -> None:
        t = response.values
        remedy = "Give the number of events in each row, or leave out likelihood=."
        refuse_rows((t < 0) | (t % 1 > 0) | (t > _LARGEST_COUNT), t, index, "a count", remedy)

    def rough_eta(self, response: Response) -> Floats:
        return np.log(response.values + 0.5)

    def typical_eta(self, response: Response) -> float:
        events = np.maximum(response.n_rows @ response.values, 0.5)
        return float(np.log(events / response.n_rows.sum()))

    def open_sides(self, response: Response) -> Floats:
        return np.where(response.values == 0, -1.0, 0.0)

    def _logit(self, given: Observations) -> Floats:
        return given.parameters["zeros"] if self.zeros else np.array([-np.inf])

    def mean(self, given: Observations) -> Floats:
        return np.asarray(special.expit(-self._logit(given)) * np.exp(given.eta))

    def variance(self, given: Observations) -> Floats:
        excess = 1 / given.parameters.get("shape", np.inf) + special.expit(self._logit(given))
        return np.asarray(given.mean * (1 + np.exp(given.eta) * excess))

    def kernel(self, t: Floats, given: Observations) -> Floats:
        kernel, zero = self._count_kernel(t, given), t == 0
        if self.zeros:  # The count's kernel at zero is its whole log density.
            logit = self._logit(given.take(zero))
            kernel[..., zero] = logit - log_chance("logit", logit - kernel[..., zero])
        return kernel

    def log_constant(self, t: Floats, given: Observations) -> Floats:
        return self._count_constant(t, given) + log_chance("logit", -self._logit(given))

    def cdf(self, t: Floats, given: Observations) -> Floats:
        extra = special.expit(self._logit(given))
        counted = self._count_cdf(np.maximum(np.floor(t), 0), given)
        return np.asarray((t >= 0) * (extra + (1 - extra) * counted))

    def draw(self, given: Observations, rng: np.random.Generator) -> Floats:
        mean = np.exp(given.eta)
        if (shape := given.parameters.get("shape")) is not None:
            mean = mean * rng.gamma(shape, 1 / shape, mean.shape)
        # NumPy refuses a vast mean, whose count differs from it by less than a part in 10⁷.
        counts = np.where(mean < _LARGEST_COUNT, rng.poisson(np.fmin(mean, _LARGEST_COUNT)), mean)
        return np.where(rng.logistic(size=counts.shape) < self._logit(given), 0.0, counts)

    def _count_kernel(self, t: Floats, given: Observations) -> Floats:
        return t * given.eta - bounded_exp(given.eta)

    def _count_constant(self, t: Floats, given: Observations) -> Floats:
        return np.asarray(-special.gammaln(t + 1))

    def _count_cdf(self, t: Floats, given: Observations) -> Floats:
        return np.asarray(special.pdtr(t, np.exp(given.eta)))


@dataclass(frozen=True, repr=False, kw_only=True)
class Poisson(Count):
    """A count whose mean and variance are both μ = exp(η).

    For a rate, add the log of the exposure to the formula: `offset(log(years))`. `zeros` is the
    right side of a formula, such as "1" or "age", for the logit of the share of extra zeros.

    >>> Poisson(zeros="1")
    Poisson(zeros='1')
    """


@dataclass(frozen=True, repr=False, kw_only=True)
class NegativeBinomial(Count):
    """A count with the mean μ = exp(η) and the variance μ + μ²/shape.

    `shape` is a known value or a prior. The default prior, HalfStudentT(df=0.5, scale=2), has so
    long a tail that the rows can choose the Poisson limit, where the shape is infinite. `zeros` is
    as for `Poisson`.

    >>> NegativeBinomial(shape=2)
    NegativeBinomial(shape=2)
    """

    shape: float | ScalePrior | None = None

    default_priors: ClassVar = {"shape": LONG_TAILED}

    def _count_kernel(self, t: Floats, given: Observations) -> Floats:
        shape = given.parameters["shape"]
        return t * given.eta - (t + shape) * np.log1p(bounded_exp(given.eta - np.log(shape)))

    def _count_constant(self, t: Floats, given: Observations) -> Floats:
        shape, (t, which) = given.parameters["shape"], np.unique(t, return_inverse=True)
        ways = -special.betaln(shape, t + 1) - np.log(t + shape)
        return np.asarray(ways - t * np.log(shape))[..., which]

    def _count_cdf(self, t: Floats, given: Observations) -> Floats:
        shape = given.parameters["shape"]
        odds = given.eta - np.log(shape)
        found = np.asarray(special.betainc(shape, t + 1, special.expit(-odds)))
        # Near the Poisson limit 1 − p loses its digits. The complement keeps them, but is slow.
        *parts, near = np.broadcast_arrays(t + 1, shape, special.expit(odds), odds < -10)
        found[near] = special.betaincc(*(part[near] for part in parts))
        return found


@dataclass(frozen=True, repr=False)
class Ordinal(Likelihood):
    """One of K ordered levels, with P(t ≤ level k) = link⁻¹(cutpointₖ − η).

    The cutpoints take the place of the intercept. A level is counted by its rank from 1.

    Args:
        levels: The labels or numbers, lowest first. A level may have no rows. They can be left out
            if the response holds numbers or is an ordered category.
        link: "logit" for proportional odds, or "probit".

    >>> Ordinal(["poor", "fair", "good"]).cutpoint_names
    ('cutpoint[poor | fair]', 'cutpoint[fair | good]')
    """

    levels: tuple[str, ...] | None = None
    _: KW_ONLY
    link: str = "logit"

    discrete = categorical = True
    depends_on_eta_alone = False

    def __post_init__(self) -> None:
        check_choice(self.link, ("logit", "probit"), "The link of Ordinal")
        if self.levels is not None:
            self._keep(levels=_checked_levels(self.levels))

    @property
    def link_function(self) -> Link:
        return OF_PROBABILITIES[self.link]

    @property
    def cutpoint_names(self) -> tuple[str, ...]:
        return tuple(variable_name(f"cutpoint[{a} | {b}]") for a, b in pairwise(self.levels or ()))

    @property
    def ranks(self) -> Floats:
        return 1.0 + np.arange(len(self.levels or ()))

    def mean_name(self, response: str) -> str:
        return f"mean rank of {response}"

    def link_subject(self, response: str) -> str:
        return f"the probability of a higher level of {response}: {' < '.join(self.levels or ())}"

    def check(self, response: Response, index: pd.Index) -> None:
        t, expected = response.values, f"a rank from 1 to {len(self.ranks)}"
        refuse_rows(~np.isin(t, self.ranks), t, index, expected, "List every level: Ordinal([…]).")

    def rough_eta(self, response: Response) -> Floats:
        return self.link_function.of((response.values - 0.5) / len(self.ranks))

    def typical_eta(self, response: Response) -> float:
        return 0.0

    def open_sides(self, response: Response) -> Floats:
        return np.asarray(1.0 * (response.values == len(self.ranks)) - (response.values == 1))

    def probabilities(self, given: Observations) -> Floats:
        """Of each level, (..., N, K)."""
        return np.exp(np.stack(list(map(given.log_likelihood, self.ranks)), axis=-1))

    def mean(self, given: Observations) -> Floats:
        inverse, cutpoints = self.link_function.inverse, self.cutpoint_names
        return np.asarray(1 + sum(inverse(given.eta - given.parameters[x]) for x in cutpoints))

    def variance(self, given: Observations) -> Floats:
        away = self.ranks - given.mean[..., None]
        return np.asarray(np.sum(self.probabilities(given) * away**2, axis=-1))

    def _cutpoint(self, t: Floats, given: Observations) -> Floats:
        """The one above each rank."""
        cutpoint = np.where(t < 1, -np.inf, np.inf).astype(given.eta.dtype)
        for rank, name in enumerate(self.cutpoint_names, start=1):
            cutpoint = np.where(np.floor(t) == rank, given.parameters[name], cutpoint)
        return cutpoint

    def kernel(self, t: Floats, given: Observations) -> Floats:
        if self.link == "logit":  # The difference of two logistic cdfs is a product.
            return given.log_tail(t) + given.log_tail(t - 1, above=True)
        return given.log_between(t - 1, t)

    def log_constant(self, t: Floats, given: Observations) -> Floats:
        gaps = self._cutpoint(t, given) - self._cutpoint(t - 1, given)
        return np.log(-np.expm1(-gaps)) if self.link == "logit" else np.zeros_like(gaps)

    def log_tail(self, t: Floats, given: Observations, above: bool) -> Floats:
        return log_chance(self.link, self._cutpoint(t, given) - given.eta, above)

    def draw(self, given: Observations, rng: np.random.Generator) -> Floats:
        hidden = given.eta + self.link_function.of(rng.random(given.eta.shape))
        return np.asarray(1.0 + sum(hidden > given.parameters[x] for x in self.cutpoint_names))


def _checked_levels(levels: Iterable[object]) -> tuple[str, ...]:
    advice = "The levels of Ordinal are a list, lowest first, like ['poor', 'fair', 'good']"
    if isinstance(levels, str | set | frozenset):
        raise BayesregError(f"{advice}, not a {type(levels).__name__}.")
    try:
        labels = tuple(tidy_label(as_label(level)) for level in levels)
    except (TypeError, ValueError):
        raise BayesregError(f"{advice}, not {levels!r}.") from None
    if repeated := pd.Index(labels)[pd.Index(labels).duplicated()].tolist():
        raise BayesregError(f"{advice}, with none twice as {repeated[0]!r} is.")
    if len(labels) < 2:
        raise BayesregError(f"{advice}. There must be two at least, even if some have no rows.")
    remedy = "Merge neighbouring levels, or treat the response as a number with Gaussian()."
    check_count(len(labels), MAX_ORDINAL_LEVELS, "levels for Ordinal", remedy)
    return labels
