"""The peak of the density of θ under expectation propagation, and the sites there."""

from itertools import combinations

import numpy as np

from bayesreg.common.arrays import Floats
from bayesreg.common.progress import Advance
from bayesreg.errors import UnsettledIntegral
from bayesreg.exact.integration.modes import Mode
from bayesreg.exact.propagation.sites import FINE, ROUGH, Propagation, Sites
from bayesreg.exact.theta.integrand import column_lengths
from bayesreg.specification.priors.distributions import in_logs

_WIDEST_SD = _LONGEST_MOVE = 1.5  # In x.


def first_peak(propagation: Propagation, advance: Advance) -> tuple[Mode, Sites]:
    x = _first_guess(propagation)
    return climb(propagation, x, propagation.first_sites(x[None]), advance)


def climb(
    propagation: Propagation, x: Floats, sites: Sites, advance: Advance
) -> tuple[Mode, Sites]:
    """Newton's method, with differences so wide that the sites' own error does not show."""
    size = len(x)
    sites, (height,) = propagation.converged(x[None], sites, ROUGH)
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
    sites, (height,) = propagation.converged(x[None], sites, FINE / 3)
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
