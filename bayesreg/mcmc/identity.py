"""Whether two log densities are the same, up to rounding. It loads nothing heavy."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from bayesreg.common.arrays import Floats
from bayesreg.errors import BayesregError

ROUNDING = 8 * np.finfo(float).eps
_FLOOR = 1e-7  # For the decompositions. A prior that is 0.1% off moves the density by about 10⁻³.


class BeyondPymc(BayesregError):
    """PyMC cannot hold this model, or cannot give its density at our points."""


class Identity(NamedTuple):
    """Of the gaps between two log densities at some points, the worst for its tolerance."""

    gap: float
    tolerance: float  # How far rounding could take it.
    log_evidence: float = 0.0  # If the identity involves it.
    offset: float = 0.0  # What was taken from every gap, where a constant is allowed.
    scatter: float = 0.0  # How much the gaps differ from each other, beyond their tolerances.

    @classmethod
    def of(cls, gaps: Floats, tolerances: Floats, evidence: float = 0, slack: float = 0) -> Self:
        """A constant of up to `slack` is allowed. A density that is not finite fails."""
        tolerances = np.where(np.isfinite(tolerances), tolerances, 1.0)
        low, high = float((gaps - tolerances).max()), float((gaps + tolerances).min())
        offset = np.clip((low + high) / 2, -slack, slack) if np.isfinite(gaps).all() else 0
        gaps = np.nan_to_num(gaps - offset, nan=1e100, posinf=1e100, neginf=-1e100)  # For files.
        worst = np.argmax(np.abs(gaps) / tolerances)
        return cls(*map(float, (gaps[worst], tolerances[worst], evidence, offset, low - high)))

    @property
    def holds(self) -> bool:
        return abs(self.gap) <= self.tolerance


def nudged(density: Callable[[Floats, Floats], Floats], w: Floats, x: Floats) -> Floats:
    """The density at K points, and a tolerance from how it moves as they are rounded: (2, K)."""
    values, wobble, rng = density(w, x), np.zeros(len(w)), np.random.default_rng(0)
    for _ in range(2):
        near = (each * (1 + ROUNDING * rng.normal(size=each.shape)) for each in (w, x))
        wobble = np.fmax(wobble, np.abs(density(*near) - values))
    return np.array([values, _FLOOR + 8 * wobble])


def of_the_sampler(ran: Identity) -> str:
    """The sampler's density against the declared model's, in words."""
    subject = "The log density that the sampler ran"
    if ran.holds:
        return f"{subject} is the PyMC model's, to within {ran.tolerance:.2g}."
    return (
        f"{subject} differs from the PyMC model's by {abs(ran.gap):.2g} where rounding allows "
        f"{ran.tolerance:.2g}, which is a fault in bayesreg and makes these draws unfit to use."
    )
