"""Quantiles of many distributions at once, from their cdfs and densities.

SciPy's `find_root` needs about eight evaluations of a cdf. Newton's method from a good guess
often needs one, and those evaluations are most of the time that a prediction takes.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import ndtr, ndtri

from bayesreg.common.arrays import Floats, Integers

_TOLERANCE = 2e-5  # On the cdf's relative error before the last step, which about squares it.
_MAX_STEPS = 300


def _lower_quantile(
    weights: Floats, means: Floats, sds: Floats, level: float, guess: Floats
) -> Floats:
    """Solve cdf(x) = level for N mixtures, by Newton's method kept within a bracket.

    For a level above ½, solve for the mirrored mixture: the lower tail avoids cancellation.
    """
    each = means + ndtri(level) * sds  # The mixture's quantile lies among its components'.
    low, high, unit = each.min(axis=0), each.max(axis=0), sds.min(axis=0)
    x = np.fmin(np.fmax(guess, low), high)
    result: Floats = x.copy()
    active: slice | Integers = slice(None)
    with np.errstate(all="ignore"):
        for _ in range(_MAX_STEPS):
            scores = (x - means[:, active]) / sds[:, active]
            density = weights @ (np.exp(-0.5 * scores**2) / sds[:, active]) / np.sqrt(2 * np.pi)
            below = weights @ ndtr(scores)
            error = np.log(level / below)  # In logs, Newton's method is as quick in a far tail.
            moved = x + error * below / density
            close = np.abs(error) < _TOLERANCE
            result[active] = np.where(close & (low <= moved) & (moved <= high), moved, x)
            unsettled = ~close & (high - low > 1e-15 * np.abs(x))
            if not unsettled.any():
                break
            low, high = np.where(error > 0, x, low), np.where(error > 0, high, x)
            # Halving in asinh crosses the many decades of a heavy tail in a few steps.
            middle = unit * np.sinh((np.arcsinh(low / unit) + np.arcsinh(high / unit)) / 2)
            x = np.where((low < moved) & (moved < high) & (np.abs(error) < 2), moved, middle)
            if not unsettled.all():
                x, low, high, unit = (each[unsettled] for each in (x, low, high, unit))
                active = np.arange(len(result))[active][unsettled]
    return result


def inverted_cdf(
    cdf: Callable[[Floats, Integers], Floats],
    levels: Sequence[float],
    low: Floats,
    high: Floats,
    whole: bool,
) -> Floats:
    """The least x (len(levels), N) at which each cdf reaches each level, where no density helps.

    The search starts between `low` and `high`. `whole` distributions are of whole numbers.
    """
    from scipy.optimize.elementwise import bracket_root, find_root

    def excess(x: Floats, places: Integers, level: Floats) -> Floats:
        return cdf(x.ravel(), places.ravel()).reshape(x.shape) - level

    args = tuple(np.broadcast_arrays(np.arange(low.shape[1]), np.array(levels)[:, None]))
    low = low - 1 if whole else np.minimum(low, np.nextafter(high, -np.inf))
    with np.errstate(all="ignore"):
        bracket = bracket_root(excess, low, high, args=args).bracket
        tolerances = {"xatol": 1.0, "fatol": 0.0} if whole else {"fatol": 1e-11}
        found = find_root(excess, bracket, args=args, tolerances=tolerances)
    return np.asarray(np.floor(np.max(found.bracket, axis=0)) + 0.0 if whole else found.x)


def mixture_quantiles(
    weights: Floats, means: Floats, variances: Floats, levels: Sequence[float]
) -> Floats:
    """The quantiles (len(levels), N) of N Gaussian mixtures, whose components are (K, N)."""
    scores = ndtri(np.array(levels))
    if len(weights) == 1:
        return np.array([means[0] + score * np.sqrt(variances[0]) for score in scores])
    with np.errstate(all="ignore"):
        centre = weights @ means
        means = means - centre
        sds, spreads = np.sqrt(variances), means**2 + variances
        variance = weights @ spreads
        skew = weights @ (means * (spreads + 2 * variances)) / (variance * np.sqrt(variance))
        kurtosis = weights @ (3 * spreads**2 - 2 * (means**2) ** 2) / variance**2 - 3
        found = []
        for level, score in zip(levels, scores, strict=True):
            # Cornish and Fisher's expansion is often so close that one Newton step finishes.
            guess = score + skew * ((score**2 - 1) / 6) + kurtosis * ((score**3 - 3 * score) / 24)
            guess *= np.sqrt(variance)
            if level <= 0.5:
                found.append(_lower_quantile(weights, means, sds, level, guess))
            else:
                found.append(-_lower_quantile(weights, -means, sds, 1 - level, -guess))
    return np.array([centre + quantile for quantile in found])
