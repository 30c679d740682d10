"""The Gaussian approximation at any θ, for the price of one factorisation.

The sites are converged at the mode of θ and along each axis from it, and interpolated elsewhere.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import eye_array

from bayesreg.common.arrays import Floats, Integers, slices
from bayesreg.exact.integration.modes import Mode
from bayesreg.exact.propagation.sites import FINE, Propagation, Sites
from bayesreg.exact.solvers.blocked import BlockedSolver
from bayesreg.exact.solvers.prior_roots import scaled_columns

_KNOTS = np.array([-10, -4, -1.6, 0, 1.6, 4, 10])  # In sds from the mode.
_FARTHEST = np.array([5, 3, 1.2, 0, 1.2, 3, 5])  # In x.
_NEGLIGIBLE = 25.0  # In the log density, below the mode.


@dataclass(frozen=True, eq=False)
class Approximation:
    solver: BlockedSolver  # It takes the sites' stand-ins.
    mode: Mode
    at_mode: Sites  # (1, N)
    axes: Floats  # (D, D): uncorrelated ones, a column each, as near as can be to those of x.
    knots: Floats  # (D, J): along each axis, distances from the mode.
    growths: Floats  # (D J,): from the mode to each knot, in the log of the mean precision.
    changes: Floats  # (2, D J, N): those beyond that growth, in log precisions and in slopes.
    slack: Floats | float = 1.0  # (N,): the share of its hold that each site keeps.

    @classmethod
    def of(cls, propagation: Propagation, mode: Mode, at_mode: Sites) -> "Approximation":
        size, (left, _, right) = len(mode.x), np.linalg.svd(mode.root / mode.sds[:, None])
        axes = mode.root @ right.T @ left.T
        knots = np.sign(_KNOTS) * np.minimum(np.abs(_KNOTS), _FARTHEST / mode.sds[:, None])
        x = mode.x + (knots[:, :, None] * axes.T[:, None]).reshape(knots.size, size)
        start = at_mode.take(np.zeros(len(x), int))
        found, heights = propagation.converged(x, start, FINE, floor=mode.height - _NEGLIGIBLE)
        growths = np.log(found.precisions.sum(axis=1) / at_mode.precisions.sum())
        growths = np.where(np.isfinite(heights + growths), growths, 0)
        shrinkage, cushion = np.exp(-growths)[:, None], _cushion(at_mode)
        ratios = (found.precisions * shrinkage + cushion) / (at_mode.precisions + cushion)
        slopes = found.about(at_mode.centres).slopes * shrinkage - at_mode.slopes
        changes = np.where(np.isinf(heights)[:, None], 0, [np.log(ratios), slopes])
        return cls(propagation.solver, mode, at_mode, axes, knots, growths, changes)

    def effective_parameters(self, x: Floats, columns: Integers) -> Floats:
        """`PriorRoots.effective_parameters`, with the stand-ins for rows."""
        chosen = eye_array(len(self.solver.resolved.names), format="csr")[columns]
        batches = (x[some] for some in slices(len(x), self.solver.batch))
        found = [self.solver.given(x, self.sites(x).stand_ins).moments(chosen)[1] for x in batches]
        return self.solver.roots.effective_parameters(x, columns, np.vstack(found))

    def funnelled(self, y: Floats) -> tuple[Floats, Floats]:
        """x at the points y (S, D) that are integrated over, and the log of the Jacobian (S,).

        The middle cutpoint acts as an intercept, so it is the less certain the more the groups
        differ. No Gaussian proposal can follow such a funnel, and y has none.
        """
        resolved = self.solver.resolved
        if resolved.cutpoints is None:
            return y, np.zeros(len(y))
        both = np.vstack([self.mode.x, y])
        variances = np.full(len(both), 1 / self.at_mode.precisions.sum())
        for term in (group.term for group in self.solver.cells.rows.groups):
            if term.effects[0] == "Intercept":
                for name, columns in scaled_columns(resolved).items():
                    if columns[0] == term.start:
                        variances += np.exp(2 * both[:, resolved.theta.entry(name)]) / len(columns)
        sds = (1 / variances + resolved.cutpoints.root[0, 0] ** -2) ** -0.5
        x, j, stretches = y.copy(), resolved.theta.place(resolved.cutpoints).start, sds[1:] / sds[0]
        x[:, j] = self.mode.x[j] + stretches * (y[:, j] - self.mode.x[j])
        return x, np.log(stretches)

    def sites(self, x: Floats) -> Sites:
        """At S points. Past the last knot of an axis they change no more."""
        distances = np.linalg.solve(self.axes, (x - self.mode.x).T)
        hats = [
            np.interp(away, knots, corner)
            for away, knots in zip(distances, self.knots, strict=True)
            for corner in np.eye(len(knots))
        ]
        shares, at_mode = np.reshape(hats, (self.knots.size, len(x))).T, self.at_mode
        logs, slopes = shares @ self.changes
        growth, cushion = np.exp(shares @ self.growths)[:, None], _cushion(at_mode)
        precisions = (at_mode.precisions + cushion) * np.exp(logs) - cushion
        precisions = np.maximum(precisions, at_mode.precisions / 100) * self.slack
        slopes = (at_mode.slopes + self.slack * slopes) * growth
        return Sites(precisions * growth, slopes, np.broadcast_to(at_mode.centres, slopes.shape))


def _cushion(sites: Sites) -> float:
    """A precision near zero changes by vast factors, which must not multiply across the axes."""
    return float(sites.precisions.sum() / max(10 * sites.precisions.size, 1))
