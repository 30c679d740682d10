"""The Gaussian approximation at any θ, for the price of one factorisation.

The sites are converged at the mode of θ and along each axis from it, and interpolated elsewhere.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.sparse import eye_array

from bayesreg.common.arrays import Floats, Integers, slices
from bayesreg.common.progress import Advance
from bayesreg.errors import UnsettledIntegral
from bayesreg.exact.integration.modes import Mode
from bayesreg.exact.propagation.sites import Propagation, Sites
from bayesreg.exact.solvers.blocked import BlockedSolver
from bayesreg.exact.theta.integrand import column_lengths
from bayesreg.exact.theta.scale_priors import in_logs

_KNOTS = np.array([-10, -4, -1.6, 0, 1.6, 4, 10])  # In sds from the mode.
_FARTHEST = np.array([5, 3, 1.2, 0, 1.2, 3, 5])  # In x, as are the next two.
_WIDEST_SD = 1.5
_LONGEST_MOVE = 1.5
_NEGLIGIBLE = 25.0  # In the log density, below the mode.
_ROUGH, _FINE = 0.15, 0.03  # Tolerances of the sites, in sds.


@dataclass(frozen=True, eq=False)
class Approximation:
    solver: BlockedSolver  # It takes the sites' stand-ins.
    mode: Mode
    at_mode: Sites  # (1, N)
    axes: Floats  # (D, D): uncorrelated ones, a column each, as near as can be to those of x.
    knots: Floats  # (D, J): along each axis, distances from the mode.
    changes: Floats  # (2, D J, N): from the mode to each knot, in log precisions and in slopes.
    growths: Floats  # (D J,): in the log of the mean precision, which the slopes are relative to.

    @classmethod
    def of(cls, propagation: Propagation, advance: Advance) -> "Approximation":
        mode, at_mode = _mode(propagation, advance)
        size, (left, _, right) = len(mode.x), np.linalg.svd(mode.root / mode.sds[:, None])
        axes = mode.root @ right.T @ left.T
        knots = np.sign(_KNOTS) * np.minimum(np.abs(_KNOTS), _FARTHEST / mode.sds[:, None])
        x = mode.x + (knots[:, :, None] * axes.T[:, None]).reshape(knots.size, size)
        start = at_mode.take(np.zeros(len(x), int))
        found, heights = propagation.converged(x, start, _FINE, floor=mode.height - _NEGLIGIBLE)
        growths = np.log(found.precisions.sum(axis=1) / at_mode.precisions.sum())
        growths = np.where(np.isfinite(heights + growths), growths, 0)
        slopes = found.about(at_mode.centres).slopes / np.exp(growths)[:, None] - at_mode.slopes
        changes = np.array([np.log(found.precisions / at_mode.precisions), slopes])
        changes[:, np.isinf(heights)] = 0
        return cls(propagation.solver, mode, at_mode, axes, knots, changes, growths)

    def effective_parameters(self, x: Floats, columns: Integers) -> Floats:
        """As `Components.effective_parameters`, with the stand-ins for rows."""
        chosen = eye_array(len(self.solver.resolved.names), format="csr")[columns]
        batches = (x[some] for some in slices(len(x), self.solver.batch))
        found = [self.solver.given(x, self.sites(x).stand_ins).moments(chosen)[1] for x in batches]
        shares = np.vstack(found) / self.solver.roots.sd(x, columns) ** 2
        return np.asarray(np.sum(1 - np.nan_to_num(shares), axis=1))

    def sites(self, x: Floats) -> Sites:
        """At S points. Past the last knot of an axis they change no more."""
        hats = [
            np.interp(away, knots, corner)
            for away, knots in zip(
                np.linalg.solve(self.axes, (x - self.mode.x).T), self.knots, strict=True
            )
            for corner in np.eye(len(knots))
        ]
        shares, at_mode = np.reshape(hats, (self.knots.size, len(x))).T, self.at_mode
        logs, slopes = shares @ self.changes
        slopes = (at_mode.slopes + slopes) * np.exp(shares @ self.growths)[:, None]
        centres = np.broadcast_to(at_mode.centres, slopes.shape)
        return Sites(at_mode.precisions * np.exp(logs), slopes, centres)


def _mode(propagation: Propagation, advance: Advance) -> tuple[Mode, Sites]:
    """Newton's method, with differences so wide that the sites' own error does not show."""
    x = _first_guess(propagation)
    size = len(x)
    sites, (height,) = propagation.converged(x[None], propagation.first_sites(x[None]), _ROUGH)
    axes = np.eye(size)
    frame: Floats = 0.3 * axes
    pairs = [axes[i] + axes[j] for i, j in combinations(range(size), 2)]
    stencil = np.vstack([np.zeros(size), axes, -axes, *pairs])
    best, longest = (x, -np.inf, sites), _LONGEST_MOVE
    for _ in range(40 if size else 0):
        points = x + stencil @ frame.T
        found, heights = propagation.converged(points, sites.take(np.zeros(len(points), int)), 0.05)
        advance()
        if not heights[0] > best[1] - 0.5:  # The last move overshot.
            x, sites, longest = (x + best[0]) / 2, best[2], longest / 2
            continue
        best = x, height, sites = x, heights[0], found.take(slice(1))
        earlier, (frame, move) = frame, _newton(np.maximum(heights - height, -50), frame)
        x = x + move / max(np.abs(move).max() / longest, 1)
        resized = np.abs(np.log(np.linalg.svd(np.linalg.solve(earlier, frame))[1])).max()
        if np.linalg.norm(np.linalg.solve(frame, x - best[0])) < 0.4 and resized < 1:
            break
    sites, (height,) = propagation.converged(x[None], sites, _FINE / 3)
    if not np.isfinite(height):
        raise UnsettledIntegral(
            "The approximation that guides the integration did not converge. Check that the "
            "priors are on the scale of the link, or use sample in place of fit."
        )
    return Mode(x, float(height), frame), sites


def _newton(rises: Floats, frame: Floats) -> tuple[Floats, Floats]:
    """The principal axes, each one sd long, and the move to the peak, from the stencil's rises."""
    size, (first, second) = len(frame), np.triu_indices(len(frame), 1)
    above, below, both = np.split(rises[1:], [size, 2 * size])
    hessian, inverse = np.diag(above + below), np.linalg.inv(frame)
    hessian[first, second] = hessian[second, first] = both - above[first] - above[second]
    curvatures, directions = np.linalg.eigh(inverse.T @ hessian @ inverse)
    frame = directions / np.sqrt(np.maximum(np.abs(curvatures), _WIDEST_SD**-2))
    return frame, frame @ frame.T @ inverse.T @ (above - below) / 2


def _first_guess(propagation: Propagation) -> Floats:
    """Each scale starts where it explains a quarter of the variance, or lower if its prior says."""
    target, lengths = propagation.target, column_lengths(propagation.solver)
    theta, count = target.resolved.theta, len(target.rows)
    variance = float(np.var(target.rough)) if count else 0.0
    variance = variance or 1.0
    values = {"sigma": np.sqrt(variance) / 2, **target.density.first_guess(variance)}
    for name, each in lengths.items():
        unit = variance if target.resolved.scaled else 1.0
        values[name] = np.sqrt(variance / unit * count / (each @ each)) / 2 if each.any() else 1.0
    x = np.zeros(theta.size)
    for part in theta.parts:
        for name, prior in zip(part.names, part.scale_priors, strict=False):
            highest = max(in_logs(prior).landmarks, default=np.inf)
            x[theta.entry(name)] = min(np.log(values.get(name, 1.0)), highest + 1)
    return x
