"""The summary as a small least-squares problem, with what is only rounding error removed."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import qr, solve_triangular
from scipy.sparse import csr_array

from bayesreg.common.arrays import Floats, Integers
from bayesreg.common.factor import EPSILON
from bayesreg.exact.summary.summary import Summary


@dataclass(frozen=True, eq=False)
class Reduction:
    """‖t − Φw‖² = ‖target − matrix @ w‖² + residual, where the matrix has full row rank."""

    matrix: Floats  # (rank, K), for the K columns chosen.
    target: Floats  # (rank,)
    residual: float  # Exactly zero for a perfect fit.
    dependent: Integers  # The columns that take part in a linear dependence.
    null_space: Floats  # (K, K − rank): the directions of w that the rows do not see.
    target_rounding: float

    @property
    def rank(self) -> int:
        return len(self.matrix)


def reduce_columns(
    summary: Summary, columns: Integers, projection: csr_array | None = None
) -> Reduction:
    """Reduce some columns of Φ − ΦP against t, by QR with column pivoting."""
    whole, rounding = summary.projected(projection), _rounding(summary)
    if projection is not None:
        rounding[:-1] += rounding[:-1] @ abs(projection)
    whole, rounding = whole[:, np.append(columns, -1)], rounding[np.append(columns, -1)]
    scaled, target = whole[:, :-1] / rounding[:-1], whole[:, -1]

    # A constant column goes first. It takes the row of means, untouched by any reflection.
    lead = np.flatnonzero((scaled[0] != 0) & ~scaled[1:].any(axis=0))[:1]
    rest, top = np.setdiff1d(np.arange(len(columns)), lead), len(lead)
    rotation, upper, pivots = qr(scaled[top:, rest], pivoting=True, check_finite=False)
    order = np.r_[lead, rest[pivots]]
    rank = min(top + int((np.abs(np.diag(upper)) > 1).sum()), summary.rows)
    upper = np.vstack([scaled[:top, order], np.pad(upper, ((0, 0), (top, 0)))])[:rank]
    target = np.r_[target[:top], rotation.T @ target[top:]]

    solved = solve_triangular(upper[:, :rank], np.column_stack([upper[:, rank:], target[:rank]]))
    null_space = np.empty((len(columns), len(columns) - rank))
    null_space[order] = np.vstack([-solved[:, :-1], np.eye(len(columns) - rank)])
    null_space[np.abs(null_space) < 1e-8 * np.abs(null_space).max(axis=0, initial=0)] = 0

    # Cancellation between the terms of a perfect fit leaves more than t's own rounding.
    # The cap keeps a nearly singular design from passing real noise off as that.
    cancelled = min(np.abs(solved[:, -1]).sum(), 1e3 * EPSILON * np.linalg.norm(whole[1:, -1]))
    residual = float(np.linalg.norm(target[rank:]))
    perfect = rank == summary.rows or residual <= rounding[-1] + cancelled
    return Reduction(
        upper[:, np.argsort(order)] * rounding[:-1],
        target[:rank],
        0.0 if perfect else residual**2,
        columns[null_space.any(axis=1)],
        null_space / rounding[:-1, None],
        float(rounding[-1]),
    )


def _rounding(summary: Summary) -> Floats:
    """How long a column of pure rounding error could be: that of its values, and that of QR."""
    moments = summary.moments
    each = replace(moments, count=summary.rows).rounding(moments.mean, moments.sd)
    return np.asarray(np.maximum(np.sqrt(moments.total_weight) * each, 1e-150))
