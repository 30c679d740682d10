"""The exact posterior of observations whose noise is partly foreseen from their neighbours.

Given θ, the foreseen noise is linear in the neighbours' residuals, A(t − Φw). So an observation
is the linear function (φ − AΦ)w + At of the coefficients, plus the noise that is not foreseen.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, eye_array

from bayesreg.common.arrays import Floats, Integers, slices
from bayesreg.exact.correlation.neighbours import Neighbours
from bayesreg.exact.correlation.residuals import UNCONSTRAINED
from bayesreg.exact.solution import Solution
from bayesreg.exact.solvers.components import Components
from bayesreg.specification.priors.hyperparameters import Unknowns
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Rows

_CELLS = 2**21
_MOST_CONDENSED = 5_000  # Points. A rule that cannot be condensed comes back whole.


class Conditioned(NamedTuple):
    """Some n of the rows at some S of the points, less the noise that is not foreseen."""

    points: Integers
    places: Integers
    means: Floats  # (S, n)
    roots: Floats  # (S, n, R): L, such that the covariance is LLᵀ.
    noise_variances: Floats  # (S, n)


def theta_at(resolved: ResolvedModel, x: Floats) -> Unknowns:
    """Points (K, D) as draws of θ alone."""
    return resolved.theta.named(x) | {"w": np.empty((len(x), 0)), UNCONSTRAINED: x}


def fitted_neighbours(solution: Solution, new: Rows) -> Neighbours:
    """New rows, among the fitted ones that tell of their noise."""
    theta = theta_at(solution.resolved, solution.thinned.points)
    return Neighbours.of(solution.resolved, solution.summary.as_cells().rows, new, theta)


def components_for(
    solution: Solution, neighbours: Neighbours, *, jointly: bool = False
) -> Components:
    """All the points if foreseeing these rows at them is quick, or else fewer."""
    columns = neighbours.rows.fixed_phi.shape[1] + 4 + (len(neighbours.wanted) if jointly else 0)
    each = 1e-8 * len(neighbours.rows) * columns
    each += neighbours.whitener.cost(columns) if neighbours.whitener else 0
    # As so many linear functions, each of which takes about 10⁻⁷ s at a point.
    parts = solution.components_for(int(5e7 * each), seconds=2)
    not_condensed = parts is not solution.whole and len(parts.weights) > _MOST_CONDENSED
    return solution.thinned if not_condensed else parts


def foreseen(parts: Components, neighbourhoods: list[Neighbours]) -> Iterator[Conditioned]:
    """Each neighbourhood at each point, in pieces of bounded size."""
    used = [_columns_used(each) for each in neighbourhoods]
    for batch, given in parts.conditionals():
        points = np.arange(len(parts.points))[batch]
        for neighbours, (selection, columns) in zip(neighbourhoods, used, strict=True):
            means, roots = given.roots(selection)
            step = _CELLS // (len(columns) * max(columns.shape[1], roots.shape[-1]))
            for some in slices(len(points), step):
                theta = theta_at(neighbours.resolved, parts.points[points[some]])
                shift, variances = neighbours.foresee(theta, columns[None])
                matrix = columns[neighbours.wanted, :-1] - shift[..., :-1]
                centres = np.matvec(matrix, means[some]) + shift[..., -1]
                places = neighbours.places[neighbours.wanted]
                yield Conditioned(points[some], places, centres, matrix @ roots[some], variances)


def foreseen_moments(parts: Components, neighbours: Neighbours) -> Floats:
    """The means, their variances, and those of the noise that is not foreseen: (3, K, n)."""
    moments = np.empty((3, len(parts.points), len(neighbours.wanted)))
    with parts.solver.threads():
        for each in foreseen(parts, [x for x in neighbours.by_series() if x.wanted.size]):
            found = each.means, np.sum(each.roots**2, axis=-1), each.noise_variances
            moments[:, each.points[:, None], each.places] = found
    return moments


def foreseen_jointly(
    parts: Components, neighbours: Neighbours
) -> Iterator[tuple[int, Floats, Floats]]:
    """For each point: its number, and the mean (n,) and covariance (n, n) of new observations."""
    step = _CELLS // (len(neighbours.rows) * len(neighbours.wanted))
    for each in foreseen(parts, [neighbours]):
        for some in slices(len(each.points), step):
            points, roots = each.points[some], each.roots[some]
            noise = neighbours.covariance(theta_at(neighbours.resolved, parts.points[points]))
            yield from zip(points, each.means[some], noise + roots @ roots.mT, strict=True)


def _columns_used(neighbours: Neighbours) -> tuple[csr_array, Floats]:
    """The matrix that picks the entries of u which these rows use, and [their columns, t]."""
    matrix = csr_array(neighbours.resolved.projected(neighbours.rows.phi))
    used = np.unique(matrix.indices)
    selection = eye_array(matrix.shape[1], format="csr")[used]
    return selection, np.column_stack([matrix[:, used].toarray(), neighbours.rows.less_offset])
