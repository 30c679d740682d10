"""Sparse products and a sparse Cholesky factorisation, with their gradients.

The factorisation is of P (M, M) bordered by a row hᵀ, so that the factor's last row is L⁻¹h. Its
gradient runs the same steps backwards.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import csc_array, tril

from bayesreg.common.arrays import Floats, Integers
from bayesreg.mcmc.loops import LoopOp, loop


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


@loop
def _product(vector: Floats, values: Floats, rows: Any, columns: Any, like: Floats) -> Floats:
    """A sparse matrix times a vector. The result is as long as `like`."""
    result = np.zeros(len(like))
    for k in range(len(values)):
        result[rows[k]] += values[k] * vector[columns[k]]
    return result


def _product_gradient(inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
    vector, values, rows, columns, _ = inputs
    return [product(cotangents[0], values, columns, rows, vector)]


product = LoopOp(_product, moving=1, gradient=_product_gradient)


@loop
def _colour(
    entries: Floats, xi: Floats, starts: Integers, rows: Any, updates: Any
) -> tuple[Floats, Floats, Floats]:
    """δ = P⁻¹h + L⁻ᵀξ, where P = LLᵀ; the log Jacobian −log det L, (1,); and the factor."""
    factor, step, log_jacobian = entries.copy(), 0, np.zeros(1)
    for j in range(len(xi)):
        top, border = starts[j], starts[j + 1] - 1
        factor[top] = np.sqrt(factor[top])
        log_jacobian[0] -= np.log(factor[top])
        for a in range(top + 1, border + 1):
            factor[a] /= factor[top]
        for b in range(top + 1, border):
            upper = factor[b]
            for a in range(b, border + 1):
                factor[updates[step]] -= factor[a] * upper
                step += 1

    delta = np.empty(len(xi))
    for j in range(len(xi) - 1, -1, -1):
        top, border = starts[j], starts[j + 1] - 1
        total = xi[j] + factor[border]
        for a in range(top + 1, border):
            total -= factor[a] * delta[rows[a]]
        delta[j] = total / factor[top]
    return delta, log_jacobian, factor


@loop
def _colour_backwards(
    by_delta: Floats,
    by_jacobian: Floats,
    delta: Floats,
    factor: Floats,
    starts: Integers,
    rows: Any,
    updates: Any,
) -> tuple[Floats, Floats]:
    """A gradient by the entries and by ξ, from that by δ and by the log Jacobian."""
    by_xi, by_entry = by_delta.copy(), np.empty(len(factor))
    for j in range(len(delta)):
        top, border = starts[j], starts[j + 1] - 1
        by_xi[j] /= factor[top]
        by_entry[top] = -by_xi[j] * delta[j] - by_jacobian[0] / factor[top]
        by_entry[border] = by_xi[j]
        for a in range(top + 1, border):
            by_entry[a] = -by_xi[j] * delta[rows[a]]
            by_xi[rows[a]] -= by_xi[j] * factor[a]

    step = len(updates)
    for j in range(len(delta) - 1, -1, -1):
        top, border = starts[j], starts[j + 1] - 1
        for b in range(border - 1, top, -1):
            upper, by_upper = factor[b], 0.0
            for a in range(border, b - 1, -1):
                step -= 1
                by_update = by_entry[updates[step]]
                by_entry[a] -= by_update * upper
                by_upper -= by_update * factor[a]
            by_entry[b] += by_upper
        for a in range(top + 1, border + 1):
            by_entry[a] /= factor[top]
            by_entry[top] -= by_entry[a] * factor[a]
        by_entry[top] /= 2 * factor[top]
    return by_entry, by_xi


def _colour_gradient(inputs: Any, outputs: Any, cotangents: Any) -> Any:
    return LoopOp(_colour_backwards, 2)(*cotangents[:2], outputs[0], outputs[2], *inputs[2:])


colour = LoopOp(_colour, count=3, moving=2, gradient=_colour_gradient)
