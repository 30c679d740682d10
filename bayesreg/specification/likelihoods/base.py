"""What every likelihood can say, and the distribution that one gives to some rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Floats
from bayesreg.errors import BayesregError
from bayesreg.specification.likelihoods.links import IDENTITY, Link
from bayesreg.specification.priors.hyperparameters import Hyperparameter, Scale, Unknowns
from bayesreg.specification.priors.scales import Described, HalfStudentT, Known, ScalePrior
from bayesreg.specification.rows import Response

LONG_TAILED = HalfStudentT(df=0.5, scale=2)  # For a shape that the rows may send to infinity.


class Likelihood(Described, ABC):
    """p(t | η, θ) for one row. The methods broadcast t (N,) against the arrays of `given`."""

    # Whether t is η plus a noise, whose scale is the model's σᵢ. Otherwise σ is 1, and unused.
    has_noise: ClassVar[bool] = False
    discrete: ClassVar[bool] = False  # Whether t is a whole number, and its density a probability.
    categorical: ClassVar[bool] = False  # Whether each trial has one of a few outcomes.
    is_probability: ClassVar[bool] = False  # Whether the expected response is one.
    is_lifetime: ClassVar[bool] = False  # Whether t is the time until an event.
    support: ClassVar[tuple[float, float]] = (-np.inf, np.inf)  # Of a t that is not discrete.
    default_priors: ClassVar[Mapping[str, ScalePrior]] = {}  # Of its own positive parameters.
    zeros: str | None = None  # The formula for extra zeros, which only counts can have.

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, stated in self.parameters.items():
            if isinstance(stated, Known):
                raise BayesregError(f"A known {name} is a plain number: {name}={stated.sigma:g}.")

    @property
    def link_function(self) -> Link:
        return IDENTITY

    @property
    def parameters(self) -> dict[str, float | ScalePrior]:
        """Its own positive parameters by name, each as a known value or as a prior."""
        return {name: getattr(self, name) or prior for name, prior in self.default_priors.items()}

    @property
    def depends_on_eta_alone(self) -> bool:
        """Whether it adds nothing to θ, and has no σ."""
        return not (self.has_noise or self.hyperparameters or self.zeros)

    @cached_property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        """Its part of θ: the parameters that have priors."""
        return tuple(
            Scale(name, prior)
            for name, prior in self.parameters.items()
            if isinstance(prior, ScalePrior)
        )

    def described(self) -> str:
        """The call that makes it, and the default prior of each parameter that it leaves out."""
        parameters = self.parameters.items()
        defaults = (f"{name} ~ {x!r}" for name, x in parameters if getattr(self, name) is None)
        return ", ".join([repr(self), *defaults])

    def mean_name(self, response: str) -> str:
        """What the expected response is called."""
        return f"mean of {response}"

    def link_subject(self, response: str) -> str:
        """What η is the link of."""
        apart = ", apart from the extra zeros" if self.zeros else ""
        return f"the {self.mean_name(response)}{apart}"

    def parameters_in(self, unknowns: Unknowns) -> dict[str, Floats]:
        """Each parameter in some draws, (..., 1), whether it is known or not."""
        return {
            name: unknowns[name][..., None]
            if isinstance(stated, ScalePrior)
            else np.array([stated])
            for name, stated in self.parameters.items()
        }

    def check(self, response: Response, index: pd.Index) -> None:
        """Refuse a response that this likelihood cannot give, and name its row."""

    def rough_eta(self, response: Response) -> Floats:
        """A finite η (N,) near which each row alone would be likeliest."""
        return self.link_function.of(response.values)

    def typical_eta(self, response: Response) -> float:
        """The link of the mean response, kept finite."""
        return float(self.link_function.of(np.average(response.values, 0, response.n_rows)))

    def open_sides(self, response: Response) -> Floats:
        """−1 or 1 where a row only grows likelier as η runs to −∞ or ∞, and otherwise 0: (N,).

        It is NaN where a row is as likely at any η.
        """
        (lower, upper), (low, high) = response.bounds, self.support
        return np.where(upper >= high, np.where(lower <= low, np.nan, 1), -1.0 * (lower <= low))

    def mean(self, given: "Observations") -> Floats:
        return self.link_function.inverse(given.eta)

    @abstractmethod
    def variance(self, given: "Observations") -> Floats: ...

    @abstractmethod
    def kernel(self, t: Floats, given: "Observations") -> Floats:
        """The part of the log density that depends on η, in η's precision."""

    @abstractmethod
    def log_constant(self, t: Floats, given: "Observations") -> Floats:
        """The rest of it."""

    def cdf(self, t: Floats, given: "Observations") -> Floats:
        """A subclass gives this, or `log_tail`, or both."""
        return np.exp(given.log_tail(t))

    def log_tail(self, t: Floats, given: "Observations", above: bool) -> Floats:
        """`Observations.log_tail`, for t within the support. Censoring needs it."""
        raise NotImplementedError

    def quantile(self, level: Floats | float, given: "Observations") -> Floats:
        """Only of a number that is positive, such as a lifetime."""
        raise NotImplementedError

    @abstractmethod
    def draw(self, given: "Observations", rng: np.random.Generator) -> Floats: ...


@dataclass(frozen=True, eq=False)
class Observations:
    """The distribution of the response at N rows, in each of some draws of shape (...).

    Only `simulate` knows of correlation. The rest describes each row alone, so under correlation
    the log-likelihoods do not add up.
    """

    likelihood: Likelihood
    eta: Floats  # (..., N), the offset included.
    scale: Floats  # (..., N): σᵢ.
    parameters: Mapping[str, Floats] = field(default_factory=dict)  # Each (..., 1 or N).
    trials: Floats | float = 1.0  # (N,), of a binomial response.
    draw_correlated: Callable[[np.random.Generator], Floats] | None = None  # The noise, (..., N).

    def take(self, chosen: Any) -> "Observations":
        """Some of the rows, each alone."""

        def own(values: Any) -> Any:
            return values[..., chosen] if np.shape(values)[-1:] > (1,) else values

        eta, parameters = self.eta[..., chosen], {k: own(x) for k, x in self.parameters.items()}
        return Observations(self.likelihood, eta, own(self.scale), parameters, own(self.trials))

    @property
    def mean(self) -> Floats:
        """E[t]. Under `Binomial` that is for all of a row's trials, unlike link⁻¹(η)."""
        return self.likelihood.mean(self)

    @property
    def expected(self) -> Floats:
        """The expected response, which is the `mean` of one trial."""
        return replace(self, trials=1.0).mean

    @property
    def variance(self) -> Floats:
        return self.likelihood.variance(self)

    def log_likelihood(self, t: Floats) -> Floats:
        """log p(tᵢ), (..., N)."""
        return self.likelihood.kernel(t, self) + self.likelihood.log_constant(t, self)

    def log_probability(self, response: Response) -> Floats:
        """The same of what was recorded, which for a censored row is a probability: (..., N)."""
        return self.kernel(response) + self.log_constant(response)

    def kernel(self, response: Response) -> Floats:
        """The part of `log_probability` that depends on η. For a censored row that is all."""
        if not (censored := response.censored).any():
            return self.likelihood.kernel(response.values, self)
        (lower, upper), (low, high) = response.bounds, self.likelihood.support
        seen, left, right = ~censored, censored & (lower <= low), censored & (upper >= high)
        found, between = np.empty_like(self.eta), censored & ~left & ~right
        found[..., seen] = self.likelihood.kernel(response.values[seen], self.take(seen))
        found[..., left] = self.take(left).log_tail(upper[left])
        found[..., right] = self.take(right).log_tail(lower[right], above=True)
        found[..., between] = self.take(between).log_between(lower[between], upper[between])
        return found

    def log_constant(self, response: Response) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):  # A limit may be 0.
            each = self.likelihood.log_constant(response.values, self)
        return np.where(response.censored, 0, each)

    def cdf_range(self, response: Response) -> tuple[Floats, Floats]:
        """The chance of a value below what was recorded, and of one not above it: (..., N)."""
        lower, upper = response.bounds
        return self.cdf(lower - self.likelihood.discrete), self.cdf(upper)

    def log_tail(self, t: Floats, above: bool = False) -> Floats:
        """log P(a new tᵢ ≤ tᵢ), or log P(a new tᵢ > tᵢ): (..., N)."""
        with np.errstate(divide="ignore"):
            return self.likelihood.log_tail(np.clip(t, *self.likelihood.support), self, above)

    def log_between(self, lower: Floats, upper: Floats) -> Floats:
        return log_between(*((self.log_tail(t), self.log_tail(t, True)) for t in (lower, upper)))

    def cdf(self, t: Floats) -> Floats:
        """P(a new tᵢ ≤ tᵢ), (..., N)."""
        return self.likelihood.cdf(t, self)

    def quantile(self, level: Floats | float) -> Floats:
        return self.likelihood.quantile(level, self)

    def standardised(self, t: Floats) -> Floats:
        """(t − η)/σᵢ, for a likelihood that has a noise."""
        return (t - self.eta) / self.scale

    def simulate(self, rng: np.random.Generator) -> Floats:
        """One new response for each draw, (..., N)."""
        if self.draw_correlated:
            return self.eta + self.scale * self.draw_correlated(rng)
        return self.likelihood.draw(self, rng)


def log_between(lower: tuple[Floats, Floats], upper: tuple[Floats, Floats]) -> Floats:
    """log P(a < t ≤ b) from the log tails at a and b. The smaller tails have kept their digits."""
    on_the_left = upper[0] < lower[1]
    whole = np.where(on_the_left, upper[0], lower[1])
    beyond = np.where(on_the_left, lower[0], upper[1])
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(beyond == -np.inf, whole, whole + np.log(-np.expm1(beyond - whole)))
