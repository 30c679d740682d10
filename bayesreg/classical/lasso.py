"""The lasso, solved exactly by an active set.

Coordinate descent crawls on correlated columns, such as raw powers. Here the signs of w are
guessed, which leaves a linear problem, and the guess is mended one column at a time (Osborne,
Presnell and Turlach, 2000). Each change lowers the objective, so the search ends.
"""

import numpy as np
from scipy import linalg

from bayesreg.common.arrays import Floats
from bayesreg.common.factor import EPSILON, lengths


def lasso(matrix: Floats, target: Floats, slopes: Floats, start: Floats) -> Floats:
    """The w that minimises ½‖target − matrix w‖² + Σ slopesⱼ|wⱼ|.

    The columns where `start` is not zero must be independent, as they are in any solution.
    """
    coef, active, sizes = start.copy(), np.flatnonzero(start), lengths(matrix)
    q, r = linalg.qr(matrix[:, active])
    rounding, visited = 8 * EPSILON * sizes * linalg.norm(target), set()
    while True:
        count, signs = len(active), np.sign(coef[active])
        upper, rotated = r[:count], q.T @ target
        pull = _solve(upper, slopes[active] * signs, "T")
        best = _solve(upper, rotated[:count] - pull)
        if (np.sign(best) != signs).any():
            coef[active] = _advanced(coef[active], best - coef[active], 1.0)[0]
        else:
            coef[active] = best
            # Residuals from the factor keep their digits, however large the coefficients are.
            gradient = matrix.T @ (q @ np.append(pull, rotated[count:]))
            excess = np.where(coef == 0, np.abs(gradient) - slopes - rounding, 0)
            pattern = np.sign(coef).astype(np.int8).tobytes()
            if not (excess > 0).any() or pattern in visited:  # Only rounding can lead back.
                return coef
            visited.add(pattern)
            new = np.argmax(excess / np.where(sizes > 0, sizes, 1))
            column, sign = q.T @ matrix[:, new], np.sign(gradient[new])
            # The new column takes over from the others; what they cannot mimic limits it.
            own = linalg.norm(column[count:])
            limit = excess[new] / own / own if own > 8 * EPSILON * sizes[new] else np.inf
            moved, distance = _advanced(coef[active], -sign * _solve(upper, column[:count]), limit)
            if distance == np.inf:
                return coef
            coef[active], coef[new] = moved, sign * distance
            q, r = linalg.qr_insert(q, r, matrix[:, new], count, "col", check_finite=False)
            active = np.append(active, new)
        for place in np.flatnonzero(coef[active] == 0)[::-1]:
            q, r = linalg.qr_delete(q, r, place, which="col", check_finite=False)
            active = np.delete(active, place)


def _solve(upper: Floats, values: Floats, trans: str = "N") -> Floats:
    solution: Floats = linalg.solve_triangular(upper, values, trans=trans, check_finite=False)
    return solution


def _advanced(coef: Floats, direction: Floats, limit: float) -> tuple[Floats, float]:
    """Move as far as the limit, or until a coefficient is zero. Gives w and the distance."""
    reach = np.full(len(coef), np.inf)
    np.divide(-coef, direction, out=reach, where=np.sign(coef) * direction < 0)
    distance = min(limit, reach.min(initial=np.inf))
    if distance == np.inf:
        return coef, distance
    return np.where(reach <= distance, 0, coef + distance * direction), distance
