"""The peak of the density of θ under expectation propagation, and the sites there."""

import numpy as np

from bayesreg.common.arrays import Floats
from bayesreg.common.progress import Advance
from bayesreg.errors import UnsettledIntegral
from bayesreg.exact.integration.modes import Mode, newton_step, stencil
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
