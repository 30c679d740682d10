"""Noise whose size depends on the inputs, and the share of extra zeros, which does likewise."""

from dataclasses import KW_ONLY, dataclass, field

import numpy as np
from scipy.linalg import qr

from bayesreg.common.arrays import Floats
from bayesreg.common.validation import check_kind
from bayesreg.errors import BayesregError
from bayesreg.specification.design.structure import is_restrained
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula.bases import Spline
from bayesreg.specification.formula.expressions import term_label
from bayesreg.specification.moments import Moments
from bayesreg.specification.noise.correlated import NoisePart, NoisePriors
from bayesreg.specification.noise.model import NoiseCurve, ProportionalNoise
from bayesreg.specification.priors.coefficients import Normal
from bayesreg.specification.priors.defaults import Defaults
from bayesreg.specification.priors.hyperparameters import NoiseCoefficients
from bayesreg.specification.priors.resolve import gaussian_block, in_range
from bayesreg.specification.priors.response_scale import BREADTH, span, widening
from bayesreg.specification.priors.scales import Described, HalfNormal, ScalePrior

PROPORTION = "noise[proportion]"
# Prior sds of the change in log σ: over one spread of a number, between two levels or over the
# height of a basis function, and from one coefficient of a spline to the next.
PER_SPREAD, PER_LEVEL, PER_KNOT = 1.0, 2.0, 1.5
_FARTHEST = 0.4  # How many prior sds out the rough estimate may lie.
_ROUGH_BREADTH = 10.0  # The rough estimate's own prior, in units of the modest one.
_WIDEST = 2e7  # Of a stated prior, as an sd of log σᵢ. Past it, rounding hides the posterior.
_LEAST_NOISE = 1e-10  # As a share of the response's spread. Less is a perfect fit.


@dataclass(frozen=True, repr=False)
class Varying(Described):
    """Noise that depends on the inputs: log σ(x) = log σ + γᵀ(ψ(x) − ψ̄).

    `formula` is a right-hand side, and gives the columns ψ; ψ̄ is their mean over the rows.
    `baseline` is the prior on σ, the typical noise, and `prior` is the one on γ. By default σ has
    the usual noise prior, and the noise may change severalfold between levels, between a spline's
    knots, or over one standard deviation of a number.

    >>> Varying("spline(times, 6)")
    Varying(formula='spline(times, 6)')
    """

    formula: str
    _: KW_ONLY
    prior: Normal | None = None
    baseline: ScalePrior | None = None

    def __post_init__(self) -> None:
        check_kind(self.formula, str, "The formula of Varying", "text, like 'spline(x, 6)'")
        if self.prior is not None and (not isinstance(self.prior, Normal) or self.prior.learned):
            raise BayesregError("The prior of Varying must be a Normal with a known spread.")
        check_kind(self.baseline, ScalePrior | None, "baseline=", "a prior such as HalfNormal(5)")

    def resolved(self, design: Design, defaults: Defaults) -> NoiseCurve | None:
        if not (names := design.noise_names):
            return None
        label, moments = f"log sigma ~ {self.formula}", _noise_moments(defaults)
        if self.prior:
            block = gaussian_block(label, np.arange(len(names)), self.prior)
            mean, text = block.mean, block.description
            root = np.diag(block.root) if block.root.ndim == 1 else block.root
            reach = np.linalg.norm(moments.centred[:, :-1] @ root) / np.sqrt(moments.total_weight)
            if reach > _WIDEST:
                raise BayesregError(
                    f"The prior of Varying lets log sigma differ by {reach:.0e} between rows, too "
                    "much to compute with. Narrow it, or leave it out: 10 is already very wide."
                )
        else:
            mean, root = np.zeros(len(names)), _default_root(design, moments, defaults)
            text = f"Normal(mean=0, sd={in_range(np.linalg.norm(root, axis=1))}), by default"
        return NoiseCurve(moments.mean[:-1], NoiseCoefficients(label, text, names, mean, root))


@dataclass(frozen=True, repr=False)
class ConstantPlusProportional(NoisePart):
    """An instrument's noise, a floor and a share of the amount: σᵢ² = σ² + (κxᵢ)².

    x is the `column`, and κ is reported as `noise[proportion]`. `baseline` is the prior on σ, the
    noise of a blank, and `prior={"noise[proportion]": …}` is the one on κ.

    >>> ConstantPlusProportional("amount")
    ConstantPlusProportional(column='amount')
    """

    column: str
    _: KW_ONLY
    prior: NoisePriors | None = field(default=None, hash=False)
    baseline: ScalePrior | None = None

    def __post_init__(self) -> None:
        self._check_column(self.column, "The first argument")
        check_kind(self.baseline, ScalePrior | None, "baseline=", "a prior such as HalfNormal(5)")
        self._check_priors({PROPORTION: ScalePrior})

    @property
    def formula(self) -> str:
        """The noise formula whose one column is x."""
        return self.column if self.column.isidentifier() else f"`{self.column}`"

    def resolved(self, design: Design, defaults: Defaults) -> ProportionalNoise:
        if (kind := design.kinds.get(self.column, "numbers")) != "numbers":
            raise BayesregError(
                f"Noise can be proportional only to numbers, and {self.column!r} holds {kind}. "
                f"Use noise=Varying({self.formula!r})."
            )
        moments = _noise_moments(defaults)
        size = float(np.hypot(moments.mean[0], moments.sd[0])) or 1.0
        default = HalfNormal(defaults.breadth * defaults.moments.root_weight / size)
        return ProportionalNoise(self._scale(PROPORTION, default))


def _noise_moments(defaults: Defaults) -> Moments:
    """Of the noise formula's columns, with every row alike, and a response of zeros."""
    columns = defaults.rows.noise_phi
    assert columns is not None
    return Moments.of_columns(np.pad(columns, ((0, 0), (0, 1))), defaults.moments.counts)


def _default_root(design: Design, moments: Moments, defaults: Defaults) -> Floats:
    """The lower triangular root of γ's covariance. `moments` are of the noise formula's columns.

    No spread of the response bounds how unequal the noise can be. So the prior starts modest, and
    is widened along a rough estimate of γ if that lies far out in it.
    """
    root, noise_phi = _modest_root(design, moments), defaults.rows.noise_phi
    is_free = np.ones(len(root), dtype=bool)
    for family in design.noise_layout.families:
        is_free[family] = False
    if noise_phi is not None and is_free.any():
        breadth = np.where(is_free, _ROUGH_BREADTH, 1.0)
        columns = (noise_phi - moments.mean[:-1]) @ root * breadth
        estimate = is_free * breadth * _rough_estimate(columns, defaults)
        if (distance := float(np.linalg.norm(estimate))) > _FARTHEST:
            direction = estimate / distance
            root += (distance / _FARTHEST - 1) * np.outer(root @ direction, direction)
    return _lower_root(root)


def _lower_root(root: Floats) -> Floats:
    """The Cholesky factor of root @ root.T, without the digits that the product would lose."""
    lower: Floats = qr(root.T, mode="r")[0].T
    return lower * np.sign(np.diag(lower))


def _modest_root(design: Design, moments: Moments) -> Floats:
    """Zellner's prior, except that a column of bounded height is not scaled by its spread.

    A basis function that barely touches any row would otherwise be free to be vast between them.
    """
    layout, size = design.noise_layout, len(design.noise_names)
    every = np.ones(size, dtype=bool)
    sd, projection = Defaults(layout, moments, outer_intercept=True).unit_prior(every, ~every)
    identity = np.eye(size)
    root: Floats = PER_SPREAD * (identity - projection) * sd
    for term in filter(None, design.formula.noise_terms):
        columns = np.array(layout.terms[term_label(term)], dtype=int)
        if len(term) == 1 and isinstance(getattr(term[0], "transform", None), Spline):
            # A random walk, so that the curve bridges a stretch with no rows.
            root[:, columns] = PER_KNOT * identity[:, columns] @ np.tri(len(columns))
        elif all(factor.label in design.codings or is_restrained(factor) for factor in term):
            root[:, columns] = PER_LEVEL * identity[:, columns]
    return root


def _rough_estimate(columns: Floats, defaults: Defaults) -> Floats:
    """The x ~ N(0, I) in log σᵢ = log σ + columnsᵢ x, by REML about the ungrouped columns alone.

    It is zero if some rows are fitted perfectly, since no width would then be enough.
    """
    from scipy.optimize import minimize

    moments, rows = defaults.moments, defaults.rows
    counts = 1.0 if moments.counts is None else moments.counts
    table = moments.scaled(np.column_stack([rows.fixed_phi, rows.less_offset]))
    basis = span(table[:, :-1])
    target = table[:, -1] * np.sqrt(moments.count) / defaults.response.spread
    target -= basis @ (basis.T @ target)
    columns = np.column_stack([columns, np.full(len(columns), _ROUGH_BREADTH)])

    def cost(x: Floats) -> tuple[float, Floats]:
        log_sd = np.clip(columns @ x, -100, 100)
        whitened, upper = np.linalg.qr(basis * np.exp(-log_sd)[:, None])
        errors = target * np.exp(-log_sd)
        squares = (errors - whitened @ (whitened.T @ errors)) ** 2
        squares += counts * (_LEAST_NOISE * np.exp(-log_sd)) ** 2
        value = np.sum(counts * log_sd) + np.log(np.abs(np.diag(upper))).sum()
        slopes = counts - np.sum(whitened**2, axis=1) - squares
        return float(value + (squares.sum() + x @ x) / 2), slopes @ columns + x

    x = minimize(cost, np.zeros(columns.shape[1]), jac=True, options={"gtol": 1e-9}).x
    perfect = np.min(columns @ x) < np.log(10 * _LEAST_NOISE)
    return np.zeros(len(x) - 1) if perfect else np.asarray(x[:-1])


def zeros_prior(design: Design, defaults: Defaults) -> NoiseCoefficients:
    """At the centre of the data the logit of the share is N(0, 2.5²), as for a binary response."""
    rows, terms = defaults.rows, ("Intercept", *design.noise_names)
    root = BREADTH * np.eye(len(terms))
    if design.noise_names:
        moments = _noise_moments(defaults)
        root[1:, 1:] = BREADTH * _modest_root(design, moments)
        root[0, 1:] = -moments.mean[:-1] @ root[1:, 1:]
        counts, columns = rows.response.n_rows, np.c_[np.ones(len(rows)), rows.noise_phi]
        zeros = counts * (rows.response.values == 0)
        root *= widening(zeros, counts, columns, np.zeros(len(rows)), mixed=True)
    description = f"Normal(mean=0, sd={root[0, 0]:g}) at the centre of the data, by default"
    label, mean = f"logit zeros ~ {defaults.likelihood.zeros}", np.zeros(len(root))
    return NoiseCoefficients(label, description, terms, mean, _lower_root(root), "zeros")
