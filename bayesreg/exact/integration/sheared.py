"""Importance sampling of a density of which one coordinate follows a known curve in the others.

Taking the curve out straightens a bent ridge, which no warp of single axes can do. The Jacobian
is 1, so only the points need to be put back.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np

from bayesreg.common.arrays import Floats
from bayesreg.exact.integration.integrand import Integrand
from bayesreg.exact.integration.modes import Mode, as_mode, find_modes
from bayesreg.exact.integration.sampling import SampledRule, sampled_rule

_DEPTH = 18.0  # A point with exp(−18) of the mode's density moves no variance.


class Shear(NamedTuple):
    axis: int
    curve: Callable[[Floats], Floats]  # (K,) at points (K, d). It does not read that axis.


@dataclass(frozen=True, eq=False, kw_only=True)
class ShearedRule(SampledRule):
    straight: SampledRule  # The same rule, with the curve taken out of its points.
    shear: Shear

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        return _bent(self.straight.draw(count, rng), self.shear)


def sheared_rule(integrand: Integrand, shear: Shear) -> ShearedRule:
    straight = replace(
        integrand,
        evaluate=lambda points, probes: integrand.evaluate(_bent(points, shear), probes),
        values=lambda points: integrand.values(_bent(points, shear)),
    )
    modes, ridge_points = find_modes(straight, _DEPTH)
    rule = sampled_rule(
        straight, modes + _far_end(straight, shear, modes[0], ridge_points), ridge_points
    )
    parts = {field.name: getattr(rule, field.name) for field in fields(rule)}
    peaks = rule.modes[: len(modes)]
    parts |= {"points": _bent(rule.points, shear), "modes": _bent(peaks, shear)}
    parts["integrand"] = integrand
    return ShearedRule(**parts, straight=rule, shear=shear)


def _far_end(straight: Integrand, shear: Shear, peak: Mode, ridge_points: Floats) -> list[Mode]:
    """The point far up the ridge that adds most to the variance of that coordinate, if any does.

    It has too little mass for the proposal to find, so it is given as a mode.
    """
    rises = shear.curve(ridge_points) - shear.curve(peak.x[None])
    heights = straight.log_density(ridge_points)
    if not (far := np.flatnonzero(rises > 1)).size:
        return []
    best = far[np.argmax((heights + 2 * rises)[far])]
    return [as_mode(straight, ridge_points[best], heights[best])]


def _bent(points: Floats, shear: Shear) -> Floats:
    bent = points.copy()
    bent[:, shear.axis] += shear.curve(points)
    return bent
