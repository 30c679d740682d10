"""Priors on the coefficients w, as users state them."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import eigvalsh, lapack, solve_triangular

from bayesreg.common.arrays import Floats
from bayesreg.common.limits import MAX_MAGNITUDE, MAX_RELATED_LEVELS
from bayesreg.errors import BayesregError, listing, refusing
from bayesreg.specification.formula.categories import as_label, tidy_label
from bayesreg.specification.priors.scales import (
    Described,
    Flat,
    GammaPrecision,
    Jeffreys,
    Known,
    ScalePrior,
    is_proper,
)

# As shares of the mean diagonal: what printing a matrix may spoil, and the least eigenvalue used.
_ROUNDING, _LEAST = 1e-4, 1e-6


def _frozen_numbers(value: Any, what: str, dimensions: tuple[int, ...]) -> Any:
    """Copy a number or an array into floats and tuples, which nobody can change later."""
    try:
        array = np.array(value, dtype=float)
    except (TypeError, ValueError):
        raise BayesregError(f"{what} must hold numbers, not {value!r}.") from None
    if array.ndim not in dimensions or not array.size:
        shapes = " or ".join(("a number", "a vector", "a matrix")[d] for d in dimensions)
        raise BayesregError(f"{what} must be {shapes}; its shape is {array.shape}.")
    if not np.isfinite(array).all():
        raise BayesregError(f"{what} must be finite. For an infinitely broad prior, use Flat().")
    if array.ndim == 2:
        return tuple(map(tuple, array.tolist()))
    return tuple(array.tolist()) if array.ndim else float(array)


def _check_spread(spread: Any, what: str) -> None:
    array = np.array(spread)
    if array.ndim < 2:
        if (array <= 0).any():
            raise BayesregError(f"{what} must be greater than 0. For no prior at all, use Flat().")
        return
    if array.shape[0] != array.shape[1]:
        raise BayesregError(f"{what} must be a square matrix; its shape is {array.shape}.")
    size = np.sqrt(np.abs(np.diag(array)))
    if (np.abs(array - array.T) > 1e-8 * np.outer(size, size)).any():
        raise BayesregError(f"{what} is not symmetric. Check the entries across its diagonal.")
    try:
        np.linalg.cholesky(array)
    except np.linalg.LinAlgError:
        raise BayesregError(
            f"{what} is not positive definite. Its diagonal must be positive, and the "
            "correlations that it implies must be possible together and short of ±1."
        ) from None


@dataclass(frozen=True, repr=False)
class GaussianPrior(Described):
    """The arguments that `Normal` and `ScaledNormal` share."""

    mean: Any = 0.0
    _: KW_ONLY
    sd: Any = None
    precision: Any = None
    cov: Any = None

    def __post_init__(self) -> None:
        kind = type(self).__name__
        given = [name for name in ("sd", "precision", "cov") if getattr(self, name) is not None]
        if len(given) != 1:
            raise BayesregError(f"{kind} takes exactly one of sd=, precision= and cov=.")
        name, spread = given[0], getattr(self, given[0])
        self._keep(mean=_frozen_numbers(self.mean, f"The mean of {kind}", (0, 1)))
        if isinstance(spread, ScalePrior):
            self._check_learned(name, spread)
        else:
            what = f"The {name} of {kind}"
            spread = _frozen_numbers(spread, what, (0, 1) if name == "sd" else (0, 1, 2))
            _check_spread(spread, what)
            self._keep(**{name: spread})

    def _check_learned(self, name: str, spread: ScalePrior) -> None:
        kind = type(self).__name__
        if isinstance(spread, Known):
            raise BayesregError(f"A known spread is a plain number: {kind}(sd={spread.sigma:g}).")
        if isinstance(spread, Jeffreys):
            raise BayesregError(
                "Jeffreys() on the coefficients' scale always gives an improper posterior, piled "
                "up at zero. Use a proper prior such as HalfNormal or HalfCauchy."
            )
        fitting = "precision" if isinstance(spread, GammaPrecision) else "sd"
        if name != fitting:
            raise BayesregError(
                f"{type(spread).__name__} is a prior on the {fitting}: "
                f"write {kind}({fitting}={spread!r})."
            )

    @property
    def learned(self) -> ScalePrior | None:
        """The prior on the coefficients' scale, if that scale is unknown."""
        return next((s for s in (self.sd, self.precision) if isinstance(s, ScalePrior)), None)

    @property
    def root(self) -> Floats:
        """Of S₀, unless it is learned: a number, a diagonal or a lower triangle."""
        spread: Floats = np.array(self.sd or self.cov or self.precision)
        if spread.ndim < 2:
            return spread ** (1 if self.sd else 0.5 if self.cov else -0.5)
        if self.cov:
            return np.linalg.cholesky(spread)
        # With P = UUᵀ and U upper triangular, the covariance's lower root is U⁻ᵀ.
        upper = np.linalg.cholesky(spread[::-1, ::-1])[::-1, ::-1]
        return np.asarray(solve_triangular(upper, np.eye(len(upper))).T)


@dataclass(frozen=True, repr=False)
class Normal(GaussianPrior):
    """w ~ N(m₀, S₀), whatever σ is.

    `mean` is a number or a vector (M,). Give one of `sd` (a number or (M,)), `precision` and
    `cov` (a number, a diagonal (M,) or a matrix (M, M)); `precision=α` means S₀ = I/α.
    A scale prior as `sd`, or `GammaPrecision` as `precision`, lets the data set the spread.

    >>> Normal(precision=0.005)
    Normal(mean=0, precision=0.005)
    >>> Normal(precision=GammaPrecision(1, 1)).learned
    GammaPrecision(shape=1, rate=1)
    """


@dataclass(frozen=True, repr=False)
class ScaledNormal(GaussianPrior):
    """w given σ ~ N(m₀, σ²S₀), for all of w. The arguments are those of `Normal`.

    With `noise=GammaPrecision(a, b)` this is the conjugate Normal-Gamma prior.

    >>> ScaledNormal(mean=[0, 1], sd=10)
    ScaledNormal(mean=[0, 1], sd=10)
    """


@dataclass(frozen=True, repr=False)
class Laplace(Described):
    """p(wⱼ) ∝ exp(−|wⱼ| / scale). Given σ, the mode is the lasso with λ = 2σ²/scale.

    The default scale is sd(t)/sd(φⱼ). The intercept is left out. For `sample` only.

    >>> Laplace(0.5)
    Laplace(scale=0.5)
    """

    scale: float | None = None


@dataclass(frozen=True, repr=False)
class Horseshoe(Described):
    """The regularised horseshoe: a few coefficients are large and the rest are near zero.

    For D columns and N rows, with p = `expected_nonzero` and c² ~ InverseGamma(2, 2 slab_scale²):

        wⱼ sd(φⱼ) ~ N(0, c²τ²λⱼ² / (c² + τ²λⱼ²))
        λⱼ ~ HalfCauchy(1)        τ ~ HalfCauchy(p σ / ((D − p) √N))

    The default `slab_scale` is 2.5 sd(t). The intercept is left out. For `sample` only.

    >>> Horseshoe(5)
    Horseshoe(expected_nonzero=5)
    """

    expected_nonzero: float
    _: KW_ONLY
    slab_scale: float | None = None


@dataclass(frozen=True, repr=False, kw_only=True)
class Correlated(Described):
    """The prior on a term like (x | g): each level's K effects are N(0, DCD), with D = diag(sd).

    `sd` is a scale prior for each of the K standard deviations, or a list of K. Left out, it is
    the default. The correlation matrix C has the LKJ prior p(C) ∝ det(C)^(eta − 1): `eta=1` is
    uniform, and more than 1 favours small correlations.

    >>> from bayesreg import HalfNormal
    >>> Correlated(sd=[HalfNormal(50), HalfNormal(10)])
    Correlated(sd=[HalfNormal(scale=50), HalfNormal(scale=10)], eta=2)
    """

    sd: ScalePrior | tuple[ScalePrior, ...] | None = None
    eta: float = 2.0

    def __post_init__(self) -> None:
        if isinstance(self.sd, list):
            self._keep(sd=tuple(self.sd))
        super().__post_init__()
        if self.sd is None:
            return
        for each in self.sd if isinstance(self.sd, tuple) else [self.sd]:
            if not is_proper(each):
                raise BayesregError(
                    "The sd of Correlated is a proper prior on a scale, such as HalfNormal(1), or "
                    f"a list of them, not {each!r}. To fix the sds, write the term with || and "
                    "give it Normal(sd=[…])."
                )


@dataclass(frozen=True, repr=False, eq=False)
class Related(Described):
    """The prior on a term like (1 | g) whose L effects are N(0, sd² `matrix`).

    Args:
        matrix: A table (L, L) whose columns are named by the levels, as are its rows, in the index
            or in a first column. It must hold every level of the rows. Others can be predicted.
        sd: A prior on the scale, or its known value. Left out, it is the default.

    >>> Related(pd.DataFrame({"dam": [1, 0.5], "calf": [0.5, 1]})).levels
    ('dam', 'calf')
    """

    matrix: pd.DataFrame
    _: KW_ONLY
    sd: float | ScalePrior | None = None

    def __post_init__(self) -> None:
        if isinstance(self.sd, Known | Flat | Jeffreys):
            raise BayesregError("The sd of Related is a number, or a prior like HalfNormal(1).")
        super().__post_init__()
        self._keep(matrix=_symmetric(_labelled(self.matrix)))
        _ = self.ridge  # So that any refusal comes now.

    @property
    def levels(self) -> tuple[str, ...]:
        return tuple(self.matrix.columns)

    @cached_property
    def ridge(self) -> float:
        """What the diagonal is given so that a singular matrix has a density. Otherwise it is 0."""
        values = self.matrix.to_numpy()
        size = float(np.diag(values).mean())
        lower, failed = lapack.dpotrf(values, lower=True)
        if not failed and np.diag(lower).min() ** 2 >= _LEAST * size:
            return 0.0
        least = float(eigvalsh(values, subset_by_index=(0, 0))[0])
        if least < -_ROUNDING * size or size <= 0:
            raise BayesregError(
                "The matrix of Related is not positive semi-definite: its least eigenvalue is "
                f"{least:.3g}, and the fault first shows at {self.levels[failed - 1]!r}. It must "
                "hold covariances, not distances. If it was rounded, save it with more digits."
            )
        return _LEAST * size - min(least, 0)

    def root(self, levels: Sequence[str]) -> Floats:
        """The lower triangular root (L, L), with the levels in this order."""
        values = self.matrix.loc[list(levels), list(levels)].to_numpy(copy=True)
        values[np.diag_indices_from(values)] += self.ridge
        return np.linalg.cholesky(values)

    def described(self, sd: str) -> str:
        ridge = f", singular, so with {self.ridge:.2g} more on its diagonal" if self.ridge else ""
        return f"Related(matrix, sd={sd}){ridge}"

    def __eq__(self, other: object) -> bool:
        same_sd = isinstance(other, Related) and self.sd == other.sd
        return same_sd and bool(self.matrix.equals(vars(other)["matrix"]))

    def __repr__(self) -> str:
        return "Related(matrix)" if self.sd is None else f"Related(matrix, sd={self.sd!r})"


def _labelled(given: Any) -> pd.DataFrame:
    """The table with text for labels, and its columns in the order of its rows."""
    if not hasattr(given, "columns"):
        raise BayesregError(
            f"The matrix of Related is a table labelled by level, not a {type(given).__name__}. "
            "Write pd.DataFrame(array, index=levels, columns=levels), or pd.read_csv(path)."
        )
    table = given if isinstance(given, pd.DataFrame) else given.to_pandas()
    if table.shape[1] == len(table) + 1:
        table = table.set_index(table.columns[0])
    elif isinstance(table.index, pd.RangeIndex) and table.shape[1] == len(table):
        table = table.set_axis(table.columns)
    if table.shape[1] != len(table) or not 0 < len(table) <= MAX_RELATED_LEVELS:
        raise BayesregError(
            f"The matrix of Related must be square, with 1 to {MAX_RELATED_LEVELS:,} levels, and "
            f"its shape is {table.shape}. Levels with no rows may be left out of it."
        )
    rows, columns = (
        pd.Index([tidy_label(as_label(x) if isinstance(x, float) else str(x)) for x in axis])
        for axis in table.axes
    )
    if repeated := [*rows[rows.duplicated()], *columns[columns.duplicated()]]:
        raise BayesregError(f"The matrix of Related has {repeated[0]!r} twice. Keep one.")
    if len(lacking := rows.difference(columns)):
        raise BayesregError(
            f"The matrix of Related has rows for {listing(lacking, 3)} and columns for "
            f"{listing(columns.difference(rows), 3)}. Name both by the same levels."
        )
    with refusing("The matrix of Related must hold numbers", (TypeError, ValueError)):
        return pd.DataFrame(table.to_numpy(float), rows, columns)[rows]


def _symmetric(table: pd.DataFrame) -> pd.DataFrame:
    values, levels = table.to_numpy(), table.index
    fault, where = "has no finite number", ~(np.abs(values) < MAX_MAGNITUDE)
    if not where.any():
        allowed = 1e-6 * np.abs(np.diag(values)).mean()
        fault, where = "is not symmetric", np.abs(values - values.T) > allowed
    for i, j in np.argwhere(where)[:1]:
        raise BayesregError(
            f"The matrix of Related {fault} for {levels[i]!r} and {levels[j]!r}: it has "
            f"{values[i, j]:.7g} one way and {values[j, i]:.7g} the other. Give both halves."
        )
    return pd.DataFrame((values + values.T) / 2, levels, levels)


type WeightPrior = Normal | ScaledNormal | Flat | Laplace | Horseshoe | Correlated | Related
type StatedPrior = WeightPrior | Mapping[str, WeightPrior] | None


def check_stated(prior: object) -> None:
    """Refuse anything that is not a prior on coefficients, or a dict of them."""
    if prior is None:
        return
    for entry in prior.values() if isinstance(prior, Mapping) else [prior]:
        if not isinstance(entry, GaussianPrior | Flat | Laplace | Horseshoe | Correlated | Related):
            hint = f" To learn their spread, write Normal(sd={entry!r})."
            raise BayesregError(
                f"{entry!r} is not a prior on coefficients. Use Normal, ScaledNormal, Flat, "
                "Laplace or Horseshoe, such as Normal(sd=10)."
                + (hint if isinstance(entry, ScalePrior) else "")
            )
        if isinstance(entry, Correlated | Related) and entry is prior:
            name, term = type(entry).__name__, "1" if isinstance(entry, Related) else "x"
            raise BayesregError(
                f"{name} is the prior of one term with a bar. Give it by name: "
                f"prior={{'({term} | g)': {name}(…)}}."
            )
        if isinstance(entry, ScaledNormal) and entry is not prior:
            raise BayesregError(
                "ScaledNormal is a prior for the whole model, not for one name. Pass it as "
                "prior=ScaledNormal(mean=[…], sd=[…]), with one entry per column."
            )
