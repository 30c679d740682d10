"""The triangular factor of many rows, block by block, on every core.

Householder reflections are always accurate. Sums of products are three times faster but square
the condition number, so they are used only when their result shows that to be harmless.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from bayesreg.common.arrays import Floats
from bayesreg.common.factor import BLOCK_ROWS, absorb
from bayesreg.common.limits import MAX_MAGNITUDE
from bayesreg.common.threads import in_parallel, shares
from bayesreg.specification.rows import Rows

_FOLD = 32
SAFE_CONDITION = 300.0  # Of the centred, scaled [Φ t]. Its square times ε is 2e-11.


class Factored(NamedTuple):
    origin: Floats
    factor: Floats
    low: Floats
    high: Floats

    @property
    def sound(self) -> bool:
        largest = np.abs(self.factor).max() + np.abs(self.origin).max()
        return bool(largest < MAX_MAGNITUDE)


def factorise(rows: Rows) -> Factored:
    """The factor of √weight · [1, [Φ t] − origin], with the range of the inputs."""
    origin = _origin(rows.take(slice(BLOCK_ROWS)) if len(rows) > BLOCK_ROWS else rows)
    width = len(origin) + 1

    def over(
        count: int, work: Callable[["_ShiftedRows"], Floats]
    ) -> tuple[list[Floats], list[_ShiftedRows]]:
        parts = [_ShiftedRows(rows, span, origin) for span in shares(count, 4 * BLOCK_ROWS)]
        return in_parallel(work, parts), parts

    factor, pilot = None, max(BLOCK_ROWS, 4 * width)
    if len(rows) >= 2 * pilot and _safe_root(over(pilot, _products)[0]) is not None:
        sums, parts = over(len(rows), _products)
        factor = _safe_root(sums)
    if factor is None:
        (factor, *others), parts = over(len(rows), _reflections)
        for other in others:
            factor = absorb(factor, other)
    low, high = np.min([p.low for p in parts], axis=0), np.max([p.high for p in parts], axis=0)
    return Factored(origin, factor, low, high)


def _origin(rows: Rows) -> Floats:
    """The mean of a few rows, exact in a constant column so that it is centred to zeros.

    If a full block of Φ is centred already, zero serves as well and spares a copy of every block.
    """
    values = np.column_stack([rows.fixed_phi, rows.less_offset])
    if not len(values) or (rows.weights is not None and not rows.weights.any()):
        return np.zeros(values.shape[1])
    origin: Floats = values[0] + np.average(values - values[0], axis=0, weights=rows.weights)
    unweighted_block = len(values) == BLOCK_ROWS and rows.weights is None
    if unweighted_block and (np.abs(origin) <= values.std(axis=0) / 4)[:-1].all():
        origin[:-1] = 0
    return origin


class _ShiftedRows:
    """One thread's rows as shifted, weighted blocks. It notes the inputs' range on the way."""

    def __init__(self, rows: Rows, span: range, origin: Floats) -> None:
        self.rows, self.span, self.origin = rows, span, origin
        self.width = len(origin) + 1
        self.low = np.full(rows.inputs.shape[1], np.inf)
        self.high = -self.low

    def __iter__(self) -> Iterator[tuple[Floats, Floats]]:
        """Yield a block's columns of Φ (n, M), and its ones and its t (2, n)."""
        rows, shifts = self.rows, np.tile(self.origin[:-1], _FOLD)
        buffer = np.empty_like(rows.fixed_phi[:BLOCK_ROWS], dtype=float)
        for start in self.span[::BLOCK_ROWS]:
            these = slice(start, min(start + BLOCK_ROWS, self.span.stop))
            self._note_range(rows.inputs[these])
            columns, target = rows.fixed_phi[these], rows.less_offset[these] - self.origin[-1]
            if shifts.any() or rows.weights is not None:
                folded, columns = _folded(columns), buffer[: len(columns)]
                np.subtract(folded, shifts[: folded.shape[1]], out=columns.reshape(folded.shape))
            ends = np.array([np.ones(len(target)), target])
            if rows.weights is not None:
                roots = np.sqrt(rows.weights[these])
                columns *= roots[:, None]
                ends *= roots
            yield columns, ends

    def _note_range(self, inputs: Floats) -> None:
        if size := len(self.low):
            inputs = _folded(inputs)
            np.minimum(self.low, inputs.min(axis=0).reshape(-1, size).min(axis=0), out=self.low)
            np.maximum(self.high, inputs.max(axis=0).reshape(-1, size).max(axis=0), out=self.high)


def _folded(matrix: Floats) -> Floats:
    """A view with several rows end to end, if there can be one. NumPy is faster on long rows."""
    if matrix.flags.c_contiguous and len(matrix) == BLOCK_ROWS:
        return matrix.reshape(BLOCK_ROWS // _FOLD, _FOLD * matrix.shape[1])
    return matrix


def _reflections(blocks: _ShiftedRows) -> Floats:
    factor: Floats = np.zeros((blocks.width, blocks.width), order="F")
    buffer = np.empty((min(BLOCK_ROWS, len(blocks.span)), blocks.width), order="F")
    for columns, ends in blocks:
        block = buffer[: len(columns)]
        block[:, 0], block[:, 1:-1], block[:, -1] = ends[0], columns, ends[1]
        factor = absorb(factor, block)
    return factor


def _products(blocks: _ShiftedRows) -> Floats:
    size = blocks.width - 2
    inner, cross, outer = np.zeros((size, size)), np.zeros((2, size)), np.zeros((2, 2))
    for columns, ends in blocks:
        inner += columns.T @ columns
        cross += ends @ columns
        outer += ends @ ends.T
    order = np.r_[size, :size, size + 1]
    products: Floats = np.block([[inner, cross.T], [cross, outer]])[np.ix_(order, order)]
    return products


def _safe_root(sums: list[Floats]) -> Floats | None:
    """The Cholesky factor of the sums of products, unless it would have lost digits."""
    products = np.sum(sums, axis=0)
    if not np.isfinite(products).all():
        return None
    varying = np.ix_(*[np.flatnonzero(np.diag(products))] * 2)
    size = np.sqrt(np.diag(products[varying]))
    scaled = products[varying] / np.outer(size, size)
    spectrum = np.linalg.eigvalsh(scaled)
    if spectrum[0] * SAFE_CONDITION**2 < spectrum[-1] or size.min() < 1 / MAX_MAGNITUDE:
        return None
    factor = np.zeros_like(products, order="F")
    factor[varying] = np.linalg.cholesky(scaled).T * size
    return factor
