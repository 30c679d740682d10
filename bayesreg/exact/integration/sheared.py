"""Importance sampling of a density whose first coordinate follows a known curve in the others.

Taking the curve out straightens a bent ridge, which no warp of single axes can do. The Jacobian
is 1, so only the points need to be put back.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace

import numpy as np

from bayesreg.common.arrays import Floats
from bayesreg.exact.integration.integrand import Integrand
from bayesreg.exact.integration.modes import find_modes
from bayesreg.exact.integration.sampling import SampledRule, sampled_rule

type Shear = Callable[[Floats], Floats]
"""The curve (K,) at points (K, d). It does not read their first coordinate."""


@dataclass(frozen=True, eq=False)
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
    rule = sampled_rule(straight, *find_modes(straight))
    parts = {field.name: getattr(rule, field.name) for field in fields(rule)}
    parts |= {name: _bent(parts[name], shear) for name in ("points", "modes")}
    return ShearedRule(**parts | {"integrand": integrand}, straight=rule, shear=shear)


def _bent(points: Floats, shear: Shear) -> Floats:
    return np.column_stack([points[:, 0] + shear(points), points[:, 1:]])
