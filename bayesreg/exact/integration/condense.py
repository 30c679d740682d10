"""A short rule that stands in for a long one, when each point costs a pass over many levels.

A few of the points can match the whole rule on any n functions: n of them suffice
(Carathéodory), and non-negative least squares finds them. The functions are polynomials and the
marginals of some probes. The other probes are held out, to show that the short rule also serves
coefficients that it never saw. Where that fails, a systematic sample may pass the same test.
"""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from math import comb

import numpy as np
from scipy.special import ndtr

from bayesreg.common.arrays import Floats, Integers
from bayesreg.common.quantiles import mixture_quantiles
from bayesreg.exact.integration.integrand import Evaluation, Integrand, influences

_LEVELS = (0.025, 0.25, 0.975)
_FITTED_LEVELS = (0.005, 0.025, 0.08, 0.25, 0.5, 0.75, 0.92, 0.975, 0.995)
_MAX_POLYNOMIALS = 220  # With more, choosing the points takes longer than it saves.
_SAMPLE_SIZES = (700, 1_400, 2_800, 5_600)


def condense(
    integrand: Integrand, points: Floats, weights: Floats, probes: Evaluation, tolerance: float
) -> tuple[Integers, Floats]:
    """Some rows of the points, and their new weights. All of them, if no fewer will do."""
    order, size = int(integrand.orders.min()), integrand.size
    # An observation, or a new level, adds a Gaussian whose sd is one of the scales.
    squares = np.exp(2 * points[:, integrand.is_scale])
    means = np.hstack([probes.means[:, ::2], np.zeros_like(squares)])
    variances = np.hstack([probes.variances[:, ::2], squares])
    seen = _marginals(weights, means, variances, order, _FITTED_LEVELS)
    held_out = _marginals(weights, probes.means[:, 1::2], probes.variances[:, 1::2], order, _LEVELS)
    every = np.hstack([seen, held_out])

    def miss(rows: Integers, shares: Floats) -> float:
        return float(np.abs(shares @ every[rows] - weights @ every).max(initial=0))

    earlier = np.inf
    for degree in [n for n in (2, 4, 6, 8) if comb(size + n, n) <= _MAX_POLYNOMIALS] or [1]:
        functions = np.hstack([_polynomials(_bounded(points, weights), degree), seen])
        if (latest := miss(*(short := _recombined(functions, weights, tolerance)))) <= tolerance:
            return short
        if latest > max(earlier / 2, 10 * tolerance):  # Higher degrees would not get there either.
            break
        earlier = latest
    samples = (thinned(points, weights, count) for count in _SAMPLE_SIZES)
    return next((x for x in samples if miss(*x) <= tolerance), (np.arange(len(points)), weights))


def thinned(points: Floats, weights: Floats, count: int) -> tuple[Integers, Floats]:
    """The rows of a systematic sample, and weights that match the points' first two moments."""
    if len(points) <= count:
        return np.arange(len(points)), weights
    marks = (np.arange(count) + 0.5) / count
    rows, shares = np.unique(np.cumsum(weights).searchsorted(marks), return_counts=True)
    scores = _bounded(points, weights)
    powers = np.column_stack([np.ones(len(points)), scores, scores**2])
    slopes = np.linalg.lstsq(powers[rows].T * shares @ powers[rows], weights @ powers)[0]
    adjusted = shares * np.maximum(powers[rows] @ slopes, 0.1 / count)
    return rows, adjusted / adjusted.sum()


def _bounded(points: Floats, weights: Floats) -> Floats:
    """Standardised coordinates, in which outliers are drawn in."""
    centred = points - weights @ points
    return np.asarray(4 * np.tanh(centred / (4 * np.sqrt(weights @ centred**2))))


def _marginals(
    weights: Floats, means: Floats, variances: Floats, order: int, levels: Sequence[float]
) -> Floats:
    """Functions (K, F) whose averages fix some mixtures' quantiles, and moments up to `order`.

    They are scaled so that an error in an average is one of about that many sds.
    """
    quantiles = mixture_quantiles(weights, means, variances, levels)
    sds, unit = np.sqrt(np.maximum(variances, 1e-300)), (quantiles[-1] - quantiles[0]) / 4
    functions = []
    for quantile in quantiles:
        scores = ((quantile - means) / sds).clip(-30, 30)
        density = weights @ (np.exp(-(scores**2) / 2) / sds) / np.sqrt(2 * np.pi)
        functions.append(ndtr(scores) / np.maximum(density * unit, 1e-3))
    return np.hstack([*functions, *influences(weights, means, variances)[:order]])


def _polynomials(points: Floats, degree: int) -> Floats:
    """Every product of at most `degree` coordinates, and their squares in any case."""
    factors = np.vstack([np.ones(len(points)), points.T])
    chosen = combinations_with_replacement(range(len(factors)), degree)
    products = np.column_stack([factors[list(each)].prod(axis=0) for each in chosen])
    return products if degree > 1 else np.hstack([products, points**2])


def _recombined(functions: Floats, weights: Floats, tolerance: float) -> tuple[Integers, Floats]:
    """Rows and positive weights that give the columns of `functions` the same averages."""
    from scipy.optimize import nnls

    scaled = functions * np.sqrt(weights)[:, None]
    sizes, directions = np.linalg.eigh(scaled.T @ scaled)
    # Combinations that hardly vary are matched by any rule.
    varying = sizes > max((tolerance / 3) ** 2, 1e-14 * sizes[-1])
    basis = functions @ (directions[:, varying] / np.sqrt(sizes[varying]))
    lengths = np.linalg.norm(basis, axis=1)
    # Choosing among a systematic sample of the points is as good, and far quicker.
    importance = np.cumsum(np.sqrt(weights) * lengths)
    marks = np.linspace(0, importance[-1], 10 * basis.shape[1], endpoint=False)
    rows = np.unique(np.searchsorted(importance, marks))
    found = nnls(basis[rows].T / lengths[rows], weights @ basis, maxiter=30 * len(rows))[0]
    shares = found / lengths[rows]
    return rows[shares > 0], shares[shares > 0] / shares.sum()
