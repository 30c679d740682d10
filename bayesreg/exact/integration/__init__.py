"""Numerical integration over the hyperparameters. Nothing here knows of regression.

`integrate` finds the modes of a density, and turns it into weighted points with an estimate of
their error. Up to three hyperparameters get a deterministic rule (`lattice`), and more get
importance sampling (`sampling`), as do three that are costly or that the lattice cannot settle.
Both are seeded and never read the clock, so a fit repeats.
"""

from bayesreg.exact.integration.integrand import Integrand
from bayesreg.exact.integration.lattice import Lattice, lattice_rule
from bayesreg.exact.integration.modes import find_modes
from bayesreg.exact.integration.sampling import SampledRule, sampled_rule

_MAX_LATTICE_AXES = 3
_COSTLY = 4e-4  # Seconds for a point. A lattice of three axes takes some thousands.


def integrate(integrand: Integrand) -> Lattice | SampledRule:
    """Weighted points for the density. Raises `ImproperPosterior` if it has no finite integral."""
    modes, ridge_points = find_modes(integrand)
    most_axes = _MAX_LATTICE_AXES - (integrand.cost > _COSTLY and integrand.sharing < 3)
    if integrand.separable and not integrand.shear and integrand.size <= most_axes:
        rule = lattice_rule(integrand, modes)
        if rule.converged or integrand.size < _MAX_LATTICE_AXES:
            return rule
        # A long ridge takes more nodes than the lattice may have.
        sampled = sampled_rule(integrand, modes, ridge_points)
        return sampled if sampled.converged else rule
    return sampled_rule(integrand, modes, ridge_points)
