"""A model as a description: what the user stated, and the priors that follow from it."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from functools import partial
from numbers import Number
from types import MappingProxyType
from typing import Any

import numpy as np

from bayesreg.common.validation import check_kind
from bayesreg.errors import BayesregError
from bayesreg.specification.censoring import Censored
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.design.left_side import settled_likelihood
from bayesreg.specification.formula.expressions import Functions
from bayesreg.specification.formula.parsing import Formula
from bayesreg.specification.likelihoods import Binomial, Gaussian, Likelihood, Ordinal
from bayesreg.specification.moments import Moments
from bayesreg.specification.noise.correlated import StatedCorrelation
from bayesreg.specification.noise.model import NoiseModel
from bayesreg.specification.noise.unequal import ConstantPlusProportional, Varying, zeros_prior
from bayesreg.specification.priors import coefficients, resolve
from bayesreg.specification.priors.defaults import Defaults, refuse_extreme_units
from bayesreg.specification.priors.scales import Known, ScalePrior
from bayesreg.specification.resolved import ResolvedModel, refuse_many_hyperparameters
from bayesreg.specification.rows import Layout


@dataclass(frozen=True, repr=False)
class Description:
    """The arguments of `Model`, checked. Users see its members, so helpers are functions."""

    formula: str | None = None
    _: KW_ONLY
    prior: coefficients.StatedPrior = field(default=None, hash=False)
    noise: ScalePrior | Varying | ConstantPlusProportional | None = None
    correlation: StatedCorrelation | None = None
    weights: str | None = None
    likelihood: Likelihood | None = None
    counts: str | None = None
    censoring: Censored | None = None
    functions: Functions | None = field(default=None, hash=False)
    _formula: Formula | None = field(default=None, init=False, compare=False)

    def __post_init__(self) -> None:
        self._check_kinds()
        self._check_combination()
        for name in ("prior", "functions"):
            if isinstance(given := getattr(self, name), Mapping):
                object.__setattr__(self, name, MappingProxyType(dict(given)))
        varying = getattr(self.noise, "formula", None) or getattr(self.likelihood, "zeros", None)
        known = known_by_row(self)
        if self.formula is not None:
            parsed = Formula.parse(
                self.formula,
                noise_text=varying,
                weights=self.weights or (known.column if known else None),
                weights_are_sds=bool(known and known.sd == known.column),
                functions=self.functions,
                correlation=self.correlation,
                likelihood=self.likelihood,
                counts=self.counts,
                censoring=self.censoring,
            )
            object.__setattr__(self, "_formula", resolve.with_related_levels(parsed, self.prior))
        elif self.weights:
            raise BayesregError(
                "A weights column needs a formula and a table. "
                "With a design matrix, pass weights as an array: fit(Phi, t, weights=…)."
            )
        elif needy := self._arguments_that_read_columns(varying):
            raise BayesregError(
                f"With {needy[0]}, the model needs a formula and a table. Put the columns in a "
                "table, and write a formula such as 'y ~ 0 + .'."
            )

    def _arguments_that_read_columns(self, noise_formula: str | None) -> list[str]:
        given = {
            "unequal noise or zeros=": noise_formula,
            "a column in Known": known_by_row(self),
            "correlated noise": self.correlation,
            "counts=": self.counts,
            "censoring=": self.censoring,
            "trials=": getattr(self.likelihood, "trials", None),
            "Ordinal": isinstance(self.likelihood, Ordinal),
        }
        return [name for name, argument in given.items() if argument]

    def _check_kinds(self) -> None:
        coefficients.check_stated(self.prior)
        if isinstance(self.noise, StatedCorrelation):
            raise BayesregError(f"Correlated noise is written correlation={self.noise!r}.")
        noises = "a prior such as HalfNormal(5) or Known(sd=1), Varying or ConstantPlusProportional"
        series = "like ARMA(1, time='year'), Decay('x', 'y') or Unstructured('visit', by='subject')"
        expected: dict[str, tuple[Any, str]] = {
            "noise": (ScalePrior | Varying | ConstantPlusProportional, noises),
            "correlation": (StatedCorrelation, series),
            "weights": (str, "the name of a column"),
            "likelihood": (Likelihood, "like Gaussian(), StudentT(), Binomial() or Poisson()"),
            "censoring": (Censored, "like Censored(left=0.5) or Censored(right='status == 0')"),
            "counts": (str, "the name of a column"),
            "functions": (Mapping, "a dict of functions by name"),
        }
        for name, (kind, wanted) in expected.items():
            check_kind(getattr(self, name), kind | None, f"{name}=", wanted)

    def _check_combination(self) -> None:
        name = type(self.likelihood or Gaussian()).__name__
        if self.likelihood and self.likelihood.discrete and self.censoring:
            raise BayesregError(
                f"censoring= needs a continuous response, and that of {name} is not. For counts "
                "that stop at a cap, use Ordinal(), whose top level holds all that lies beyond."
            )
        if self.likelihood and not self.likelihood.has_noise:
            if self.noise is not None:
                own = [f"state its {parameter}=" for parameter in self.likelihood.parameters]
                other = "use NegativeBinomial()" if name == "Poisson" else "add (1 | row_id)"
                raise BayesregError(
                    f"{name} has no noise σ, since its spread follows from its mean. Leave out "
                    f"noise=. For rows that vary more, {next(iter(own), other)}."
                )
            if self.weights is not None:
                nearest = "offset(log(exposure)) in the formula, if they are exposures"
                if not self.likelihood.discrete:
                    nearest = "a Gaussian model of the response's log or logit"
                if isinstance(self.likelihood, Binomial):
                    nearest = f"Binomial(trials={self.weights!r}) with the number of successes"
                raise BayesregError(
                    f"weights= divides the variance of a noise, and {name} has none. Use "
                    f"counts={self.weights!r} if a row stands for so many like rows, or {nearest}."
                )
        if self.correlation and not is_gaussian(self):
            raise BayesregError(
                "Correlated noise is Gaussian and fully observed, so it cannot be combined with "
                f"{'censoring=' if self.censoring else name}. Leave out "
                "correlation=, and let neighbouring rows be alike through terms of the formula: "
                "smooth(time) for a series, smooth(east, north) for places, (1 | g) for subjects."
            )
        if self.weights and known_by_row(self):
            raise BayesregError(
                f"{known_by_row(self)!r} already gives each row its own noise. Leave out weights=."
            )
        if self.correlation and self.counts:
            raise BayesregError(
                "Under correlated noise each row has a place of its own, so it cannot stand for "
                "several. Give the rows one by one, or leave out correlation= or counts=."
            )
        if self.counts is not None and self.counts in ("", self.weights):
            raise BayesregError("counts= must name a column, and not that of weights=.")

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), **arguments_of(self)), ()

    def __repr__(self) -> str:
        shown = (f"{k}={v!r}".removeprefix("formula=") for k, v in arguments_of(self).items())
        return f"Model({', '.join(shown)})"


def parsed_formula(model: Description) -> Formula | None:
    return model._formula


def arguments_of(model: Description) -> dict[str, Any]:
    """The arguments that were given."""
    given = {f.name: getattr(model, f.name) for f in fields(model) if f.init}
    plain = {k: dict(v) if isinstance(v, Mapping) else v for k, v in given.items()}
    return {name: value for name, value in plain.items() if value is not None}


def baseline_of(model: Description) -> ScalePrior | None:
    """What is stated of σ."""
    return model.noise if isinstance(model.noise, ScalePrior | None) else model.noise.baseline


def known_by_row(model: Description) -> Known | None:
    """The noise, if a column holds its size in each row."""
    return known if isinstance(known := baseline_of(model), Known) and known.column else None


def is_gaussian(model: Description) -> bool:
    """Whether w integrates out in closed form."""
    return isinstance(model.likelihood, Gaussian | None) and model.censoring is None


def obstacle_to_exact(model: Description) -> str | None:
    """What keeps this model from the exact engine, as far as can be told without rows."""
    priors = model.prior.values() if isinstance(model.prior, Mapping) else [model.prior]
    sparse = (
        each for each in priors if isinstance(each, coefficients.Laplace | coefficients.Horseshoe)
    )
    return next((f"A model with {each!r}" for each in sparse), None)


def admit_to_fit(model: Description, layout: Layout) -> None:
    """Refuse what the formula and the levels already put beyond `fit`."""
    refuse_many_hyperparameters(list(resolve.certain_hyperparameters(layout, model.prior)))


def resolve_priors(model: Description, design: AnyDesign, moments: Moments) -> ResolvedModel:
    """The priors in force."""
    likelihood = settled_likelihood(model.likelihood, design.response_levels)
    if design.layout.bare and moments.rows:  # A table's rows were checked as they were read.
        likelihood.check(moments.rows.response, moments.rows.index)
    layout, baseline = design.layout, baseline_of(model)
    known_sigma = baseline.sigma if isinstance(baseline, Known) else 0.0
    defaults = Defaults(layout, moments, likelihood, known_sigma)
    with np.errstate(over="ignore"):  # Only units that are refused next can overflow.
        blocks, projection = resolve.resolve_coefficients(model.prior, defaults)
        noise, zeros = NoiseModel(baseline or defaults.noise), None
        if design.formula:
            if not isinstance(model.noise, ScalePrior | None):
                noise = replace(noise, varying=model.noise.resolved(design, defaults))
            if stated := model.correlation:
                noise = replace(noise, correlation=stated.resolved(design, defaults.rows))
            zeros = zeros_prior(design, defaults) if likelihood.zeros else None
        resolved = ResolvedModel(
            layout.names,
            blocks,
            noise,
            isinstance(model.prior, coefficients.ScaledNormal),
            projection,
            likelihood,
            cutpoints=defaults.cutpoints,
            zeros=zeros,
            censored=model.censoring is not None,
            from_data=defaults.used,
        )
    refuse_extreme_units(layout, moments, resolved)
    return resolved


def difference_between(model: Description, other: Description) -> str | None:
    """The first argument in which two models differ, in words. Spacing does not count."""
    mine, theirs = arguments_of(model), arguments_of(other)
    for each, stated in ((model, mine), (other, theirs)):
        stated["formula"] = each._formula and each._formula.canonical
        stated["functions"] = {k: _signature(f) for k, f in (each.functions or {}).items()}
    if mine["functions"] != theirs["functions"]:
        return "their functions are not the same"
    for name in mine | theirs:
        if mine.get(name) != theirs.get(name):
            return f"{name} is {mine.get(name)!r} in one and {theirs.get(name)!r} in the other"
    return None


def _signature(function: Any) -> Any:
    """What a function does, as far as can be seen: its code and constants, or else its name."""
    if code := getattr(function, "__code__", None):
        return code.co_code, code.co_names, [c for c in code.co_consts if isinstance(c, Number)]
    return getattr(function, "__name__", type(function).__name__)
