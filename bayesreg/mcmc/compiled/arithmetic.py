"""Arithmetic for compiled code: small dense products, sparse ones, and a sparse Cholesky factor.

The factorisation is of P (M, M) bordered by a row hᵀ, so that the factor's last row is L⁻¹h. Its
gradient runs the same steps backwards.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import csc_array, tril

from bayesreg.common.arrays import Floats, Integers
from bayesreg.mcmc.internals import step

LOG_ROOT_TAU = np.log(2 * np.pi) / 2


@step
def softplus(x: float) -> tuple[float, float]:
    """log(1 + eˣ), and its slope, the logistic function."""
    small = np.exp(-abs(x))
    return max(x, 0.0) + np.log1p(small), (1.0 if x > 0 else small) / (1 + small)


@step
def times(left: Floats, right: Floats) -> Floats:
    """left @ right, for square matrices. On tiny ones this is quicker than a call to BLAS."""
    result = np.zeros(left.shape)
    for i in range(len(left)):
        for k in range(len(left)):
            for j in range(len(left)):
                result[i, j] += left[i, k] * right[k, j]
    return result


@step
def add_rows(total: Floats, factors: Floats, matrix: Floats) -> None:
    """total += factors @ matrix."""
    product = factors @ matrix
    for j in range(len(total)):
        total[j] += product[j]


@step
def assign(target: Floats, source: Floats) -> None:
    """target[: len(source)] = source, which Numba takes seconds to compile."""
    for j in range(len(source)):
        target[j] = source[j]


class Sparsity(NamedTuple):
    """Where the factor may be nonzero. A column starts at its diagonal and ends in the border."""

    starts: Integers  # (M + 1,): of each column among the entries.
    rows: Any  # Of each entry.
    updates: Any  # The entry that each product of two others is taken from, in order.

    @classmethod
    def of(cls, lower: Any) -> Self:
        """From a strict lower triangle (M, M) that already has all its fill."""
        size, below = lower.shape[0], lower.tocoo()
        every = np.arange(size)
        rows = np.concatenate([every, below.row, np.full(size, size)])
        keys = np.sort(np.concatenate([every, below.col, every]) * (size + 1) + rows)
        starts, rows = np.searchsorted(keys, np.arange(size + 1) * (size + 1)), keys % (size + 1)

        # Each inner entry pairs with itself and with those below it in its column.
        inner = np.flatnonzero((rows != keys // (size + 1)) & (rows < size))
        partners = starts[keys[inner] // (size + 1) + 1] - inner
        upper = np.repeat(inner, partners)
        under = upper + np.arange(len(upper)) - np.repeat(np.cumsum(partners) - partners, partners)
        updates = np.searchsorted(keys, rows[upper] * (size + 1) + rows[under])
        return cls(starts, rows.astype(np.uint32), updates.astype(np.uint32))

    def find(self, rows: Integers, columns: Integers) -> Integers:
        """The place of each of some entries, or −1 where the pattern has none."""
        height = len(self.starts)
        keys = np.repeat(np.arange(height - 1), np.diff(self.starts)) * height + self.rows
        wanted = columns.astype(np.int64) * height + rows
        places = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
        return np.where(keys[places] == wanted, places, -1)


def filled(links: Any, most_work: float) -> csc_array | None:
    """The strict lower triangle of a factor, unless it takes more multiplications than allowed."""
    lower = csc_array(tril(links, -1), dtype=bool)
    while np.sum((np.diff(lower.indptr) + 1.0) ** 2) / 2 <= most_work:
        grown = csc_array(lower + tril(lower @ lower.T, -1))
        if grown.nnz == lower.nnz:
            return lower
        lower = grown
    return None


class Entries(NamedTuple):
    """The nonzero entries of a matrix."""

    values: Floats
    rows: Any
    columns: Any

    @classmethod
    def of(cls, matrix: Any) -> Self:
        entries = matrix.tocoo()
        return cls(entries.data.astype(float), *np.array(entries.coords, dtype=np.uint32))


@step
def add_product(result: Floats, matrix: Entries, vector: Floats) -> None:
    for k in range(len(matrix.values)):
        result[matrix.rows[k]] += matrix.values[k] * vector[matrix.columns[k]]


@step
def transposed(matrix: Entries) -> Entries:
    return Entries(matrix.values, matrix.columns, matrix.rows)


@step
def colour(factor: Floats, xi: Floats, delta: Floats, pattern: Sparsity) -> float:
    """Factor P = LLᵀ in place, set δ = P⁻¹h + L⁻ᵀξ, and return the log Jacobian −log det L."""
    (starts, rows, updates), done, log_jacobian = pattern, 0, 0.0
    for j in range(len(xi)):
        top, border = starts[j], starts[j + 1] - 1
        factor[top] = np.sqrt(factor[top])
        log_jacobian -= np.log(factor[top])
        for a in range(top + 1, border + 1):
            factor[a] /= factor[top]
        for b in range(top + 1, border):
            upper = factor[b]
            for a in range(b, border + 1):
                factor[updates[done]] -= factor[a] * upper
                done += 1

    for j in range(len(xi) - 1, -1, -1):
        top, border = starts[j], starts[j + 1] - 1
        total = xi[j] + factor[border]
        for a in range(top + 1, border):
            total -= factor[a] * delta[rows[a]]
        delta[j] = total / factor[top]
    return log_jacobian


@step
def colour_backwards(by_xi: Floats, delta: Floats, factor: Floats, pattern: Sparsity) -> Floats:
    """Turn a gradient by δ into that by ξ, and return that by P's entries, with the Jacobian's."""
    (starts, rows, updates), by_entry = pattern, np.empty(len(factor))
    for j in range(len(delta)):
        top, border = starts[j], starts[j + 1] - 1
        by_xi[j] /= factor[top]
        by_entry[top] = -by_xi[j] * delta[j] - 1 / factor[top]
        by_entry[border] = by_xi[j]
        for a in range(top + 1, border):
            by_entry[a] = -by_xi[j] * delta[rows[a]]
            by_xi[rows[a]] -= by_xi[j] * factor[a]

    done = len(updates)
    for j in range(len(delta) - 1, -1, -1):
        top, border = starts[j], starts[j + 1] - 1
        for b in range(border - 1, top, -1):
            upper, by_upper = factor[b], 0.0
            for a in range(border, b - 1, -1):
                done -= 1
                by_update = by_entry[updates[done]]
                by_entry[a] -= by_update * upper
                by_upper -= by_update * factor[a]
            by_entry[b] += by_upper
        for a in range(top + 1, border + 1):
            by_entry[a] /= factor[top]
            by_entry[top] -= by_entry[a] * factor[a]
        by_entry[top] /= 2 * factor[top]
    return by_entry
