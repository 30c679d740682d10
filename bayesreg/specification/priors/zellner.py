"""Zellner's g-prior, N(0, (XᵀX/N)⁻¹), written as independent priors on orthogonal columns.

It says that the curve Xw varies by about 1 in every direction, so no linear change of the columns
alters it. Independent priors on year and year², or on a gross weight and its tare, would instead
forbid whatever lies in the small difference between the two.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import qr, solve_triangular

from bayesreg.common.arrays import Floats


@dataclass(frozen=True, eq=False)
class Zellner:
    """w = `to_coefficients` @ u, where the uⱼ are independent, with the sds `sd`.

    uⱼ is the coefficient of what is left of column j once those before it are regressed out.
    """

    to_coefficients: Floats  # (K, K): upper triangular, with ones on the diagonal.
    sd: Floats  # (K,)

    @classmethod
    def of(cls, columns: Floats, spreads: Floats, rounding: Floats, given: int = 0) -> "Zellner":
        """The prior on the coefficients of all but the first `given` columns, whatever theirs are.

        `columns` (any, K) has the sums of products XᵀX/N, `spreads` their lengths or a positive
        stand-in, and `rounding` how long a column of pure rounding error could be.
        """
        standard = columns / spreads
        # One made-up row for each direction that the rows do not see gives it its plain spread.
        unseen = _null_space(standard, np.maximum(rounding / spreads, np.finfo(float).eps))
        factor = np.linalg.qr(np.vstack([standard, unseen.T]), mode="r")[given:, given:]
        left, spreads = np.diag(factor), spreads[given:]
        inverse = solve_triangular(factor / left[:, None], np.eye(len(left)), unit_diagonal=True)
        inverse[np.abs(inverse) < 1e-13] = 0  # Orthogonal columns are left as they are.
        return cls(inverse * spreads / spreads[:, None], 1 / np.abs(left * spreads))

    @property
    def marginal_sd(self) -> Floats:
        """Of each wⱼ: one over what is left of its column once all the others are regressed out."""
        return np.asarray(np.hypot.reduce(self.to_coefficients * self.sd, axis=1))


def _null_space(columns: Floats, rounding: Floats) -> Floats:
    """An orthonormal basis (K, K − rank) of the combinations that are only rounding error."""
    upper, order = qr(columns / rounding, mode="r", pivoting=True, check_finite=False)
    rank, size = int(np.sum(np.abs(np.diag(upper)) > 1)), len(order)
    solved = solve_triangular(upper[:rank, :rank], upper[:rank, rank:])
    combinations = np.empty((size, size - rank))
    combinations[order] = np.vstack([-solved, np.eye(size - rank)]) / rounding[order, None]
    return np.asarray(np.linalg.qr(combinations)[0])
