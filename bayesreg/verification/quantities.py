"""What the comparison looks at: scalar functions of the unknowns, in the fit and as sampled."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import svd
from scipy.sparse import csr_array, eye_array, vstack

from bayesreg.common.arrays import Floats, Integers
from bayesreg.posterior.empirical import of_draws
from bayesreg.posterior.exact import ExactPosterior
from bayesreg.posterior.marginals import Marginals
from bayesreg.posterior.weighted import StreamedPosterior, WeightedPosterior
from bayesreg.specification.rows import Rows, locate

type Solved = ExactPosterior | WeightedPosterior | StreamedPosterior

LEVELS = (0, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 1)
QUARTILES = slice(3, 6)  # Among the levels.

_DIRECTIONS = 100
_DRAWS, _MOST_NUMBERS = 20_000, 10_000_000  # Of a fit in closed form: several times the chains'.
_LEAST_CROSSINGS = 10
_MAX_BLUR = 0.02  # Of the interquartile range. Rounding below this is lost in Monte Carlo error.


class Quantities(NamedTuple):
    """K quantities: linear functions of w, and then the entries of θ."""

    names: Any
    sampled: Floats  # (K, chain, draw). All the rest is the fit's.
    drawn: Floats  # (K, 1, S): independent draws.
    mean: Floats
    sd: Floats
    tail_index: Floats  # Moments of this order and above do not exist, as far as the fit knows.
    quantiles: Floats  # (K, the LEVELS)


def quantities(
    fit: Solved, sampled: Mapping[str, Floats], rows: Rows | None
) -> tuple[Quantities, list[str]]:
    """Those that can be compared, and the names of those that rounding blurs."""
    names, matrix = _linear_functions(fit, rows)
    used, others = np.unique(matrix.indices), fit.other_unknowns()
    factors = matrix[:, used].toarray()
    if isinstance(fit, ExactPosterior):
        count = min(_DRAWS, _MOST_NUMBERS // len(used))
        drawn = fit.draw(count, np.random.default_rng(0), used)
        w, tails = drawn["w"], fit.linear(matrix).tail_index()
    else:
        drawn, w, tails = fit.pooled, fit.pooled["w"][:, used], np.full(len(names), np.inf)

    def values(w: Floats, theta: Mapping[str, Floats]) -> Floats:
        return np.array([*np.moveaxis(w @ factors.T, -1, 0), *(theta[name] for name in others)])

    marginals: list[Marginals] = [fit.linear(matrix), *others.values()]
    quantiles = np.hstack([each.quantiles(LEVELS[1:-1]) for each in marginals]).T
    found = Quantities(
        np.array([*names, *others], dtype=object),
        values(sampled["w"][..., used], sampled),
        values(w, fit.resolved.scalars(drawn))[:, None],
        np.hstack([each.mean for each in marginals]),
        np.hstack([each.sd for each in marginals]),
        np.append(tails, [getattr(each, "tail_index", np.inf) for each in others.values()]),
        np.pad(quantiles, [(0, 0), (1, 1)], constant_values=(-np.inf, np.inf)),
    )
    blur = 4 * np.finfo(float).eps * np.abs(factors) @ np.quantile(np.abs(w[:1000]), 0.9, axis=0)
    clear = np.pad(blur, (0, len(others))) < _MAX_BLUR * np.ptp(found.quantiles[:, QUARTILES], 1)
    clear[len(names) :] = True
    return Quantities(*(field[clear] for field in found)), list(found.names[~clear])


def _linear_functions(fit: Solved, rows: Rows | None) -> tuple[Any, csr_array]:
    """Coefficients, their principal axes, and the curve at the average row and some real ones."""
    columns = fit.design.layout.tested_columns
    names, parts = list(fit.names[columns]), [eye_array(len(fit.names), format="csr")[columns]]
    if len(columns) > 1:
        labels, axes = _principal_axes(fit, columns, parts[0])
        names, parts = [*names, *labels], [*parts, axes]
    if fit.row_summary.rows:
        average = np.zeros((1, len(fit.names)))
        average[0, fit.design.layout.fixed_columns] = fit.row_summary.moments.mean[:-1]
        names.append("the curve at the average row")
        parts.append(csr_array(average))
    if rows:
        names += [f"the curve at {locate(rows.index, i)}" for i in range(len(rows))]
        parts.append(csr_array(rows.fixed_phi))
    matrix = vstack(parts, format="csr")
    nonzero = abs(matrix).sum(axis=1) > 0
    return np.array(names, dtype=object)[nonzero], matrix[nonzero]


def _principal_axes(
    fit: Solved, columns: Integers, chosen: csr_array
) -> tuple[list[str], csr_array]:
    """Those of the correlations at θ's mode. The narrow ones show a lost correlation."""
    if not isinstance(fit, WeightedPosterior):
        at_mode = fit.solution.solver.given(fit.solution.rule.modes[:1])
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


def uncrossed_valley(fit: Solved, sampled: Mapping[str, Floats]) -> tuple[str, float] | None:
    """An unknown with two modes in the fit that the chains seldom cross between, and the divide."""
    unknowns = [(name, each, sampled[name]) for name, each in fit.other_unknowns().items()]
    if not isinstance(fit, ExactPosterior):  # Given θ too, the coefficients may have two modes.
        for j in fit.design.layout.fixed_columns:
            unknowns.append((fit.names[j], of_draws(fit.pooled["w"][:, j]), sampled["w"][..., j]))
    for name, marginal, chains in unknowns:
        # Draws cannot tell whether they missed a mode with much less than 1% of the mass.
        low, high = np.clip(marginal.quantiles([0.005, 0.995])[:, 0], -1e150, 1e150)
        edges = np.linspace(low, high) if low < 0 else np.geomspace(max(low, 1e-150), high)
        mass = np.diff([marginal.cdf(edge)[0] for edge in edges[:, None]])
        banks = np.minimum(np.maximum.accumulate(mass), np.maximum.accumulate(mass[::-1])[::-1])
        if (valley := np.flatnonzero(mass < 0.05 * banks)).size:
            floor = edges[valley[len(valley) // 2]]
            if np.count_nonzero(np.diff(chains > floor, axis=1)) < _LEAST_CROSSINGS:
                return name, float(floor)
    return None
