"""Departures from constant Gaussian noise. They have no exact posterior: use `sample`."""

from dataclasses import KW_ONLY, dataclass

from bayesreg.common.validation import positive
from bayesreg.errors import BayesregError
from bayesreg.specification.priors.coefficients import Normal
from bayesreg.specification.priors.scales import Described, ScalePrior


@dataclass(frozen=True, repr=False)
class StudentT(Described):
    """Heavy-tailed noise, which outliers cannot drag: (t − wᵀφ)/σ ~ Student-t(df).

    Without `df`, the degrees of freedom are learned under df ~ Gamma(shape 2, rate 0.1).

    >>> StudentT(4)
    StudentT(df=4)
    """

    df: float | None = None

    def __post_init__(self) -> None:
        if self.df is not None:
            object.__setattr__(self, "df", positive(self.df, "The df of StudentT"))


@dataclass(frozen=True, repr=False)
class Varying(Described):
    """Noise that depends on the inputs: log σ(x) = log σ + γᵀ(ψ(x) − ψ̄).

    `formula` is a right-hand side, and gives the columns ψ; ψ̄ is their mean over the rows.
    `baseline` is the prior on σ, the typical noise, and `prior` is the one on γ. By default σ has
    the usual noise prior and γⱼ ~ N(0, 1/sd(ψⱼ)²).

    >>> Varying("spline(times, 6)")
    Varying(formula='spline(times, 6)')
    """

    formula: str
    _: KW_ONLY
    prior: Normal | None = None
    baseline: ScalePrior | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.formula, str):
            raise BayesregError('Varying takes a formula, such as Varying("spline(x, 6)").')
        if self.prior is not None and (not isinstance(self.prior, Normal) or self.prior.learned):
            raise BayesregError("The prior of Varying must be a Normal with a known spread.")
        if not isinstance(self.baseline, ScalePrior | None):
            raise BayesregError("The baseline of Varying must be a prior such as HalfNormal(5).")
