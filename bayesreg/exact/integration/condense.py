"""A short rule that stands in for a long one, when each point costs a pass over many levels.

A few of the points can match the whole rule on any n functions: n of them suffice
(Carathéodory), and non-negative least squares finds them. The functions are polynomials and the
marginals of some probes. The other probes are held out, to show that the short rule also serves
coefficients that it never saw.
"""

from itertools import combinations_with_replacement
from math import comb

import numpy as np
from scipy.special import ndtr, ndtri

from bayesreg.common.arrays import Floats, Integers
from bayesreg.common.quantiles import mixture_quantiles
from bayesreg.exact.integration.integrand import Evaluation, Integrand

_LEVELS = (0.025, 0.5, 0.975)
_MAX_POLYNOMIALS = 300


def condense(
    integrand: Integrand, points: Floats, weights: Floats, probes: Evaluation, tolerance: float
) -> tuple[Integers, Floats]:
    """Some rows of `points`, and their new weights. All of them, if no fewer will do."""
    count = probes.means.shape[1]
    # An observation, or a new level, adds a Gaussian whose sd is one of the scales.
    squares = np.exp(2 * points[:, integrand.is_scale])
    means = np.hstack([probes.means, np.zeros_like(squares)])
    variances = np.hstack([probes.variances, squares])
    marginals = _marginals(weights, means, variances, int(integrand.orders.min()))
    held_out = np.isin(np.arange(means.shape[1]), np.arange(1, count, 2))
    seen = marginals[:, ~held_out].reshape(len(points), -1)
    every = marginals.reshape(len(points), -1)

    centred = points - weights @ points
    bounded = np.tanh(centred / (4 * np.sqrt(weights @ centred**2)))
    attempts = [(degree, seen) for degree in _degrees(points.shape[1])]
    for degree, functions in [*attempts, (attempts[-1][0], every)]:
        functions = np.hstack([_polynomials(bounded, degree), functions])
        if functions.shape[1] > len(points):
            break
        rows, shares = _recombined(functions, weights, tolerance)
        if np.abs(shares @ every[rows] - weights @ every).max(initial=0) <= tolerance:
            return rows, shares
    return np.arange(len(points)), weights


def _marginals(weights: Floats, means: Floats, variances: Floats, order: int) -> Floats:
    """Functions (K, Q, F) whose averages fix each mixture's quantiles, mean and sd.

    They are scaled so that an error in an average is one of that many sds.
    """
    quantiles = mixture_quantiles(weights, means, variances, _LEVELS)
    sds = np.sqrt(np.maximum(variances, 1e-300))
    densities = np.exp(-(ndtri(_LEVELS) ** 2) / 2) / np.sqrt(2 * np.pi)
    functions = [
        ndtr((q - means) / sds) / each for q, each in zip(quantiles, densities, strict=True)
    ]
    away = means - weights @ means
    spreads = away**2 + variances
    variance = np.maximum(weights @ spreads, 1e-300)
    moments = [away / np.sqrt(variance), spreads / (2 * variance)]
    return np.stack(functions + moments[:order], axis=-1)


def _degrees(size: int) -> list[int]:
    return [1, *(n for n in (2, 3, 4, 6, 8, 10) if comb(size + n, n) <= _MAX_POLYNOMIALS)]


def _polynomials(points: Floats, degree: int) -> Floats:
    """Every product of at most `degree` coordinates, and their squares in any case."""
    products: dict[tuple[int, ...], Floats] = {(): np.ones(len(points))}
    for count in range(1, degree + 1):
        for axes in combinations_with_replacement(range(points.shape[1]), count):
            products[axes] = products[axes[:-1]] * points[:, axes[-1]]
    for j, coordinate in enumerate(points.T):
        products[j, j] = coordinate**2
    columns = np.transpose(list(products.values()))
    return np.asarray(columns * 4.0 ** np.array([len(axes) for axes in products]))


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
