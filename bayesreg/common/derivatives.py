"""Derivatives of functions that can only be evaluated, such as a formula's columns."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from bayesreg.common.arrays import Floats
from bayesreg.errors import BayesregError

# As shares of the scale. Round steps could be whole periods of a cycle, and so see no slope.
_STEPS = np.exp(-np.arange(6, 28, 2))
_TOLERANCE = 1e-4
_SETTLED = 1e-10


def derivative(function: Callable[[Floats], Floats], x: Floats, scale: Floats | float) -> Floats:
    """The derivative (N, K) of a function that maps each of x (N,) to a row of K numbers.

    Five-point differences are taken at ever smaller steps, and each entry keeps the estimate that
    is nearest the one before it. So no step need suit both a fast wave and a raw power of the
    year. A step that the function refuses is passed over. Where there is no derivative, as at a
    jump or at the end of the function's domain, the entry is NaN.
    """
    centre = function(x)
    best, previous = np.full((2, *centre.shape), np.nan)
    least_change = np.full(centre.shape, np.inf)
    scale = np.broadcast_to(scale, len(x))
    floor = (np.abs(centre) + np.abs(centre).max(initial=0) * 1e-6) / scale[:, None]
    for share in _STEPS:
        step = (x + share * scale) - x  # So that x + step is exact.
        with suppress(BayesregError), np.errstate(divide="ignore", invalid="ignore"):
            near, far = (function(x + k * step) - function(x - k * step) for k in (1, 2))
            estimate = (8 * near - far) / (12 * step[:, None])
            # Rounding is counted too, or two tiny steps might agree by chance.
            change = np.abs(estimate - previous) + np.spacing(np.abs(centre)) / step[:, None]
            better = change < least_change
            best[better], least_change[better] = previous[better], change[better]
            previous = estimate
        if (least_change <= _SETTLED * (np.abs(best) + floor)).all():
            break
    return np.where(least_change <= _TOLERANCE * (np.abs(best) + floor), best, np.nan)


def stencil(size: int) -> Floats:
    """The steps whose rises give a gradient and a Hessian."""
    axes, (first, second) = np.eye(size), np.triu_indices(size, 1)
    return np.vstack([axes, -axes, axes[first] + axes[second]])


def differences(rises: Floats, size: int) -> tuple[Floats, Floats]:
    """The gradient (..., D) and the Hessian (..., D, D), from the rises at the `stencil`."""
    (above, below, both), (i, j) = np.split(rises, [size, 2 * size], -1), np.triu_indices(size, 1)
    hessian = (above + below)[..., None] * np.eye(size)
    hessian[..., i, j] = hessian[..., j, i] = both - above[..., i] - above[..., j]
    return (above - below) / 2, hessian
