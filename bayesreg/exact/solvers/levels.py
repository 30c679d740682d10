"""Small factorisations, one for each level of a group, all done at once.

The level is the last axis of every array, so that NumPy's inner loops run over the levels.
The first axis has one entry for each of S values of θ, or one entry that serves them all.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from bayesreg.common.arrays import Floats, Integers, slices

_ROUNDING = 16 * float(np.finfo(float).eps)
_WIDE = 6  # Effects. From so many, BLAS on each level beats NumPy across the levels.
_RUN = 8_192  # Effects whose arrays stay in the processor's cache.


class LevelFactors(NamedTuple):
    """The QR factorisation of each level's rows, as far as the first K of W columns."""

    rows: Floats  # (S, K, W, L): each level's K rows of the triangular factor.
    rest: Floats  # (S, W − K, N): what is left of the other columns.
    directions: Floats  # (S, K, N): the columns of Q, each of unit length within a level.


def membership(codes: Integers, levels: int) -> csr_array:
    """The indicators (N, L) of N entries' levels."""
    count = len(codes)
    return csr_array((np.ones(count), codes, np.arange(count + 1)), shape=(count, levels))


def sum_by_level(values: Floats, codes: Integers, levels: int) -> Floats:
    """Add up the entries (..., N) of each level, giving (..., L)."""
    flat = values.reshape(int(np.prod(values.shape[:-1])), len(codes))
    sums = np.ascontiguousarray(flat @ membership(codes, levels))
    return sums.reshape(*values.shape[:-1], levels)


def places_within(owners: Integers, items: Integers) -> Integers:
    """For pairs of an owner and an item: the item's number among that owner's distinct ones."""
    total = items.max(initial=0) + 1
    pairs, which = np.unique(owners.astype(int) * total + items, return_inverse=True)
    return np.asarray(which - (pairs // total).searchsorted(owners))


def factor_by_level(columns: Floats, size: int, codes: Integers, levels: int) -> LevelFactors:
    """Factor columns (S, W, N) by modified Gram–Schmidt. A row without a level starts with zeros.

    A column that earlier ones leave nothing of but rounding error gives a row of zeros.
    """
    columns, codes = columns.copy(), np.maximum(codes, 0)
    batch, width, count = columns.shape
    rows, directions = np.zeros((batch, size, width, levels)), np.empty((batch, size, count))
    allowed = _ROUNDING**2 * np.bincount(codes, minlength=levels)
    squares_before = sum_by_level(columns[:, :size] ** 2, codes, levels)
    lengths_before = np.linalg.norm(columns[:, size:], axis=-1)
    for j in range(size):
        squares = sum_by_level(columns[:, j] ** 2, codes, levels) if j else squares_before[:, 0]
        lengths = np.where(squares > allowed * squares_before[:, j], np.sqrt(squares), np.inf)
        directions[:, j] = columns[:, j] / lengths[:, codes]
        rows[:, j, j:] = sum_by_level(directions[:, j, None] * columns[:, j:], codes, levels)
        columns[:, j + 1 :] -= directions[:, j, None] * np.take(rows[:, j, j + 1 :], codes, -1)
    rest = columns[:, size:]
    rest[np.linalg.norm(rest, axis=-1) <= _ROUNDING * lengths_before] = 0
    return LevelFactors(rows, rest, directions)


class Elimination(NamedTuple):
    """Each level's rows [B C] with standard normal coefficients for B, rotated into two parts:

        ⎡ I  0 ⎤  →  ⎡ factor    gain C ⎤      the posterior of those coefficients, given the rest
        ⎣ B  C ⎦     ⎣   0     shrink C ⎦      what the level still says of the rest

    All three are (S, K, K, L), and `factor` is upper triangular.
    """

    factor: Floats
    gain: Floats
    shrink: Floats


def eliminate(loadings: Floats) -> Elimination:
    """Eliminate B (S, K, K, L) by orthogonal steps, which subtract no sums of squares."""
    batch, size, _, levels = loadings.shape
    # The points' levels lie end to end, so that NumPy's inner loops are long even if they are few.
    # With B's rows on top, a large B costs `shrink` no digits.
    rows = np.repeat(np.roll(np.eye(2 * size), size, axis=0)[..., None], batch * levels, axis=2)
    rows[:size, :size] = loadings.transpose(1, 2, 0, 3).reshape(size, size, -1)
    for run in slices(batch * levels, _RUN // size):
        for j in range(size):
            _reflect(rows[j : size + j + 1, j:, run])  # The rows below are still zero in column j.
    upper, lower = rows.reshape(2, size, 2 * size, batch, levels).transpose(0, 3, 1, 2, 4)
    return Elimination(upper[:, :, :size], upper[:, :, size:], lower[:, :, size:])


def _reflect(rows: Floats) -> None:
    """Householder's step on rows (I, W, L), in place. It leaves a positive pivot above zeros."""
    first, others = rows[:, 0], rows[:, 1:]
    length, sign = np.sqrt(np.einsum("il,il->l", first, first)), np.copysign(1, first[0])
    first[0] += sign * length
    others -= first[:, None] * (np.einsum("il,iwl->wl", first, others) / (sign * length * first[0]))
    others[0] *= -sign
    first[0], first[1:] = length, 0


def times(matrices: Floats, rows: Floats) -> Floats:
    """The product of (S, I, K, L) and (S, K, W, L), level by level: (S, I, W, L)."""
    if rows.shape[1] > 1 and matrices.shape[1] * rows.shape[1] * rows.shape[2] >= _WIDE**3:
        left, right = (np.ascontiguousarray(x.transpose(0, 3, 1, 2)) for x in (matrices, rows))
        return (left @ right).transpose(0, 2, 3, 1)
    return np.asarray(np.einsum("sikl,skwl->siwl", matrices, rows))


def solve_upper(upper: Floats, right: Floats, *, transposed: bool = False) -> Floats:
    """Solve triangular systems (S, K, K, L) for right-hand sides (S, K, W, L)."""
    size, solved = upper.shape[1], right.copy()
    matrix = upper.swapaxes(1, 2) if transposed else upper
    for i in range(size) if transposed else reversed(range(size)):
        unsolved = slice(i + 1, None) if transposed else slice(i)
        solved[:, i] /= matrix[:, i, i, None]
        solved[:, unsolved] -= matrix[:, unsolved, i, None] * solved[:, i, None]
    return solved
