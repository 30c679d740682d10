"""What the comparison looks at: scalar functions of the unknowns, exact and as sampled."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import svd
from scipy.sparse import csr_array, eye_array, vstack

from bayesreg.common.arrays import Flags, Floats, Integers
from bayesreg.posterior.empirical import of_draws
from bayesreg.posterior.exact import ExactPosterior
from bayesreg.posterior.marginals import Marginals
from bayesreg.posterior.weighted import StreamedPosterior, WeightedPosterior
from bayesreg.specification.rows import Rows, locate
from bayesreg.specification.simulate import scalars
from bayesreg.specification.subset import tested_columns

type Solved = ExactPosterior | WeightedPosterior | StreamedPosterior
type Work = Callable[[Floats, Floats, slice], Floats]

_LEVELS = (0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95)
_DIRECTIONS = 100
_LEAST_CROSSINGS = 10
_MAX_BLUR = 0.02  # Of the interquartile range. Rounding below this is lost in Monte Carlo error.


@dataclass(frozen=True, eq=False)
class Quantities:
    """K quantities: their draws (K, chain, draw), and exact properties (K,)."""

    names: list[str]
    draws: Floats
    mean: Floats
    sd: Floats
    kurtosis: Floats
    tail_index: Floats
    quantiles: dict[float, Floats]

    def named(self, chosen: Flags | Integers) -> list[str]:
        return list(np.array(self.names, dtype=object)[chosen])

    def below(self, level: float) -> Floats:
        """One for each draw below the exact quantile, and zero for the rest."""
        if level in (0, 1):
            return np.full(self.draws.shape, float(level))
        return (self.draws < self.quantiles[level][:, None, None]).astype(float)


@dataclass(frozen=True, eq=False)
class LinearQuantities(Quantities):
    """Linear functions of w. In the fit they are a mixture of S Gaussians, which may be points."""

    weights: Floats  # (S,)
    over_components: Callable[[Work], Floats]  # It joins work(means, variances, which quantities).


def _components(fit: Solved) -> tuple[Floats, Floats]:
    """The weights (S,) of the fit's quadrature points or draws, and θ's values there, (d, S)."""
    if isinstance(fit, ExactPosterior):
        return fit.solution.whole.weights, fit.resolved.theta.values(fit.solution.whole.points).T
    values = list(scalars(fit.resolved, fit.pooled).values())
    return np.full(fit.draw_count, 1 / fit.draw_count), np.reshape(values, (-1, fit.draw_count))


def _tail_index(kurtosis: Any) -> Any:
    """That of a Student-t with this kurtosis, for quantities that are known only through draws."""
    return 4 + 6 / np.maximum(kurtosis - 3, 1e-9)


def _curves(fit: Solved, rows: Rows | None) -> tuple[list[str], csr_array]:
    """Φ at the average row of the average group, and at some real rows."""
    if not fit.row_summary.rows:
        return [], csr_array((0, len(fit.names)))
    average = np.zeros((1, len(fit.names)))
    average[0, fit.design.layout.fixed_columns] = fit.row_summary.moments.mean[:-1]
    places = [locate(rows.index, i) for i in range(len(rows))] if rows else []
    names = [f"the curve at {place}" for place in ("the average row", *places)]
    return names, csr_array(np.vstack([average, rows.fixed_phi]) if rows else average)


def linear_quantities(
    fit: Solved, w: Floats, rows: Rows | None
) -> tuple[LinearQuantities, list[str]]:
    """Coefficients, their principal directions and the curve; and the names that rounding blurs."""
    columns = tested_columns(fit.design.layout)
    coefficients = eye_array(len(fit.names), format="csr")[columns]
    axis_names, axes = _directions(fit, columns, coefficients)
    curve_names, curves = _curves(fit, rows)
    names = np.array([*fit.names[columns], *axis_names, *curve_names], dtype=object)
    matrix = vstack([coefficients, axes, curves], format="csr")
    nonzero = abs(matrix).sum(axis=1) > 0
    names, matrix = names[nonzero], matrix[nonzero]

    exact: Any = fit.linear(matrix)
    quantiles = exact.quantiles(_LEVELS)
    typical = np.abs(quantiles[:, : len(columns)]).max(axis=0, initial=0)
    blur = 4 * np.finfo(float).eps * abs(matrix[:, columns]) @ typical
    clear = blur < _MAX_BLUR * (quantiles[_LEVELS.index(0.75)] - quantiles[_LEVELS.index(0.25)])
    if not clear.all():
        exact = fit.linear(matrix[clear])
    mean, sd, weights = exact.mean, exact.sd, _components(fit)[0]

    def over_components(work: Work) -> Any:
        if isinstance(fit, ExactPosterior):
            return exact.over_components(fit.solution.whole, work)
        return work(exact.values(slice(None)), (1e-9 * sd) ** 2, slice(None))

    def fourth_moment(means: Floats, variances: Floats, some: slice) -> Floats:
        with np.errstate(all="ignore"):
            squares, variances = ((means - mean[some]) / sd[some]) ** 2, variances / sd[some] ** 2
            return np.asarray(weights @ (squares**2 + 6 * squares * variances + 3 * variances**2))

    kurtosis, used = over_components(fourth_moment), np.unique(matrix.indices)
    linear = LinearQuantities(
        list(names[clear]),
        np.moveaxis(w[..., used] @ matrix[clear][:, used].toarray().T, -1, 0),
        mean,
        sd,
        kurtosis,
        exact.tail_index() if isinstance(fit, ExactPosterior) else _tail_index(kurtosis),
        dict(zip(_LEVELS, quantiles[:, clear], strict=True)),
        weights,
        over_components,
    )
    return linear, list(names[~clear])


def _directions(fit: Solved, columns: Integers, chosen: csr_array) -> tuple[list[str], csr_array]:
    """Principal axes of the correlations at θ's mode. The narrow ones show a lost correlation."""
    if len(columns) < 2:
        return [], chosen[:0]
    if not isinstance(fit, WeightedPosterior):
        at_mode = fit.solution.solver.given(fit.solution.modes[:1])
    else:  # Axes that were fitted to the draws would be biased in those same draws.
        guide = fit.solution.approximation
        at_mode = guide.solver.given(guide.mode.x[None], guide.at_mode.stand_ins)
    names, root = fit.names[columns], at_mode.roots(fit.resolved.projected(chosen))[1][0].T
    sd = np.linalg.norm(root, axis=0)
    axes = svd(np.linalg.qr(root / sd, mode="r"), lapack_driver="gesvd")[2]
    numbers = np.arange(len(axes))
    numbers = numbers[(numbers < _DIRECTIONS // 4) | (numbers >= len(axes) - 3 * _DIRECTIONS // 4)]
    labels = []
    for number in numbers:
        first, second = np.argsort(-np.abs(axes[number]))[:2]
        axes[number] *= np.sign(axes[number, first])
        labels.append(f"combination {number + 1} (chiefly of {names[first]} and {names[second]})")
    return labels, csr_array(axes[numbers] / sd) @ chosen


def hyperparameter_quantities(
    fit: Solved, sampled: Mapping[str, Floats]
) -> tuple[Quantities, Floats]:
    """Each entry of θ, from draws by their names in a summary; and the fit's values, (d, S)."""
    marginals, (weights, values) = fit.other_unknowns(), _components(fit)
    properties = np.empty((4 + len(_LEVELS), len(marginals)))
    for j, marginal in enumerate(marginals.values()):
        mean, sd = marginal.mean.item(), marginal.sd.item()
        with np.errstate(all="ignore"):
            kurtosis = weights @ ((values[j] - mean) / sd) ** 4
        index = getattr(marginal, "tail_index", np.inf)
        if not isinstance(fit, ExactPosterior):
            index = np.fmin(index, _tail_index(kurtosis))
        properties[:, j] = [mean, sd, kurtosis, index, *marginal.quantiles(_LEVELS)[:, 0]]
    draws = np.reshape([sampled[name] for name in marginals], (-1, *sampled["w"].shape[:2]))
    by_level: dict[float, Floats] = dict(zip(_LEVELS, properties[4:], strict=True))
    means, sds, kurtoses, indices = properties[:4]
    return Quantities(list(marginals), draws, means, sds, kurtoses, indices, by_level), values


def stretchings(fit: Solved) -> list[tuple[Callable[..., Floats], Callable[..., Floats]]]:
    """For each entry of θ, a function that evens out its posterior, and the inverse."""
    return [
        (np.log, np.exp) if entry < len(part.scale_priors) else (np.positive, np.positive)
        for part in fit.resolved.theta.parts
        for entry in range(part.size)
    ]


def uncrossed_valley(fit: Solved, sampled: Mapping[str, Floats]) -> tuple[str, float] | None:
    """An unknown with two modes in the fit that the chains seldom cross between, and the divide."""
    marginals: dict[str, Marginals] = dict(fit.other_unknowns())
    drawn = dict(sampled)
    if not isinstance(fit, ExactPosterior):  # Given θ too, the coefficients may have two modes.
        for j in fit.design.layout.fixed_columns:
            marginals[fit.names[j]] = of_draws(fit.pooled["w"][:, j])
            drawn[fit.names[j]] = sampled["w"][..., j]
    ways = stretchings(fit) + [(np.positive, np.positive)] * len(fit.design.layout.fixed_columns)
    for (name, marginal), (stretch, back) in zip(marginals.items(), ways, strict=False):
        # Draws cannot tell whether they missed a mode with much less than 1% of the mass.
        with np.errstate(divide="ignore"):
            ends = stretch(marginal.quantiles([0.005, 0.995])[:, 0])
        low, high = np.nan_to_num(ends, neginf=-345, posinf=345)
        edges = back(np.linspace(low, high, 50))
        mass = np.diff([marginal.cdf(edge)[0] for edge in edges[:, None]])
        banks = np.minimum(np.maximum.accumulate(mass), np.maximum.accumulate(mass[::-1])[::-1])
        if (valley := np.flatnonzero(mass < 0.05 * banks)).size:
            floor = edges[valley[len(valley) // 2]]
            if np.count_nonzero(np.diff(drawn[name] > floor, axis=1)) < _LEAST_CROSSINGS:
                return name, float(floor)
    return None
