"""The Gaussian approximation at any θ, for the price of one factorisation.

The mode of θ is found under expectation propagation. The sites are converged there and along each
axis from it, and interpolated elsewhere.
"""

from dataclasses import dataclass

import numpy as np

from bayesreg.common.arrays import Floats, Integers, slices
from bayesreg.common.derivatives import stencil
from bayesreg.common.progress import Advance
from bayesreg.errors import UnsettledIntegral
from bayesreg.exact.integration.modes import Mode, newton_step
from bayesreg.exact.propagation.sites import FINE, ROUGH, Propagation, Sites
from bayesreg.exact.solvers.blocked import BlockedSolver
from bayesreg.exact.theta.integrand import column_lengths
from bayesreg.specification.likelihoods import Weibull
from bayesreg.specification.priors.scales import in_logs

_KNOTS = np.array([-10, -4, -1.6, 0, 1.6, 4, 10])  # In sds from the mode.
_FARTHEST = np.array([5, 3, 1.2, 0, 1.2, 3, 5])  # In x.
_NEGLIGIBLE = 25.0  # In the log density, below the mode.
_WIDEST_SD = _LONGEST_MOVE = 1.5  # In x.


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
        chosen = self.solver.resolved.unit_rows[columns]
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
        terms = (group.term for group in self.solver.cells.rows.groups)
        starts = {term.start for term in terms if term.effects[0] == "Intercept"}
        # The variance of the levels' mean, at a scale of 1. Related levels share more.
        shared = {x.columns[0]: np.sum(x.root.mean(axis=0) ** 2) for x in self.solver.roots.full}
        for name, columns in resolved.scaled_columns.items():
            if columns[0] in starts:
                share = shared.get(columns[0], 1 / len(columns))
                variances += share * np.exp(2 * both[:, resolved.theta.entry(name)])
        sds = (1 / variances + resolved.cutpoints.root[0, 0] ** -2) ** -0.5
        j = resolved.theta.places[resolved.cutpoints].start
        x, stretches = y.copy(), sds[1:] / sds[0]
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


def first_peak(propagation: Propagation, advance: Advance) -> tuple[Mode, Sites]:
    x = _first_guess(propagation)
    sites = propagation.tangent(x[None], propagation.target.rough[None])
    return climb(propagation, x, sites, advance)


def climb(
    propagation: Propagation, x: Floats, sites: Sites, advance: Advance
) -> tuple[Mode, Sites]:
    """Newton's method, with differences so wide that the sites' own error does not show."""
    size = len(x)
    sites, (height,) = propagation.converged(x[None], sites, ROUGH)
    frame: Floats = 0.3 * np.eye(size)
    best, longest = (x, -np.inf, sites), _LONGEST_MOVE
    for _ in range(40 if size else 0):
        points = np.vstack([x, x + stencil(size) @ frame.T])
        found, heights = propagation.converged(points, sites.take(np.zeros(len(points), int)), 0.05)
        advance()
        if not heights[0] > best[1] - 0.5:  # The last move overshot.
            x, sites, longest = (x + best[0]) / 2, best[2], longest / 2
            continue
        best = x, height, sites = x, heights[0], found.take(slice(1))
        rises = np.maximum(heights[1:] - height, -50)
        earlier, (frame, move) = frame, newton_step(rises, frame, _WIDEST_SD)
        x = x + move / max(np.abs(move).max() / longest, 1)
        resized = np.abs(np.log(np.linalg.svd(np.linalg.solve(earlier, frame))[1])).max()
        if np.linalg.norm(np.linalg.solve(frame, x - best[0])) < 0.4 and resized < 1:
            break
    sites, (height,) = propagation.converged(x[None], sites, FINE / 3)
    if not np.isfinite(height):
        raise UnsettledIntegral(
            "The approximation that guides the integration did not converge. Check that the "
            "priors are on the scale of the link, or use sample in place of fit."
        )
    return Mode(x, float(height), frame), sites


def _first_guess(propagation: Propagation) -> Floats:
    """Each scale starts where it explains a quarter of the variance, or lower if its prior says."""
    target, lengths = propagation.target, column_lengths(propagation.solver)
    theta, count = target.resolved.theta, len(target.rows)
    variance = float(np.var(target.rough)) if count else 0.0
    variance = variance or 1.0
    shape = variance ** (-0.5 if isinstance(target.resolved.likelihood, Weibull) else -1)
    values = {"sigma": np.sqrt(variance) / 2, "df": 8.0, "shape": shape, "precision": 1 / variance}
    for name, each in lengths.items():
        unit = variance if target.resolved.scaled else 1.0
        values[name] = np.sqrt(variance / unit * count / (each @ each)) / 2 if each.any() else 1.0
    x = np.zeros(theta.size)
    for name, prior in theta.scale_priors.items():
        highest = max(in_logs(prior).landmarks, default=np.inf)
        x[theta.entry(name)] = min(np.log(values.get(name, 1.0)), highest + 1)
    return x
