"""The triangular factor of many rows, block by block, on every core.

Householder reflections are always accurate. Sums of products are three times faster but square
the condition number, so they are used only when their result shows that to be harmless.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from bayesreg.common.arrays import Floats
from bayesreg.common.limits import MAX_MAGNITUDE
from bayesreg.common.threads import in_parallel, shares
from bayesreg.specification.rows import Rows

BLOCK_ROWS = 2048  # A block stays in the processor's cache.
_STRIP_ROWS = 128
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


def absorb(factor: Floats, rows: Floats) -> Floats:
    """The triangular factor of `factor` stacked on `rows`. Both may be overwritten."""
    if not len(rows):
        return factor
    panel = min(len(factor), 8 if len(factor) < 128 else 32)
    updated: Floats = lapack.dtpqrt(0, panel, factor, rows, overwrite_a=True, overwrite_b=True)[0]
    return updated


def factorise(rows: Rows) -> Factored:
    """The factor of √weight · [1, [Φ t] − origin], with the range of the inputs."""
    origin = _origin(rows.take(slice(BLOCK_ROWS)) if len(rows) > BLOCK_ROWS else rows)
    width = len(origin) + 1

    def over(count: int, work: Callable[["_Blocks"], Floats]) -> tuple[list[Floats], list[_Blocks]]:
        parts = [_Blocks(rows, span, origin) for span in shares(count, 4 * BLOCK_ROWS)]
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
    """The mean of a few rows, exact in a constant column so that it is centred to zeros."""
    values = np.column_stack([rows.plain, rows.target])
    if not len(values):
        return np.zeros(values.shape[1])
    origin: Floats = values[0] + np.average(values - values[0], axis=0, weights=rows.weights)
    return origin


class _Blocks:
    """One thread's rows as shifted, weighted blocks. It notes the inputs' range on the way."""

    def __init__(self, rows: Rows, span: range, origin: Floats) -> None:
        self.rows, self.span = rows, span
        self._shifts = np.tile(np.append(0, origin), _FOLD)
        self.width = len(origin) + 1
        self.low = np.full(rows.inputs.shape[1], np.inf)
        self.high = -self.low

    def __iter__(self) -> Iterator[Floats]:
        shape = (min(BLOCK_ROWS, len(self.span)), self.width)
        buffer = np.empty(shape, order="C" if self.rows.plain.flags.c_contiguous else "F")
        # A wide block outgrows the cache, so it is filled in strips, each read from memory once.
        wide = buffer.flags.c_contiguous and self.width > 128
        strip = _STRIP_ROWS if wide else BLOCK_ROWS
        for start in self.span[::BLOCK_ROWS]:
            block = buffer[: self.span.stop - start]
            for first in range(0, len(block), strip):
                self._fill(block[first : first + strip], start + first)
            yield block

    def _fill(self, part: Floats, start: int) -> None:
        rows, these = self.rows, slice(start, start + len(part))
        part[:, 0], part[:, 1:-1], part[:, -1] = 1, rows.plain[these], rows.target[these]
        folded = _folded(part)
        folded -= self._shifts[: folded.shape[1]]
        if rows.weights is not None:
            part *= np.sqrt(rows.weights[these, None])
        if size := len(self.low):
            inputs = _folded(rows.inputs[these])
            np.minimum(self.low, inputs.min(axis=0).reshape(-1, size).min(axis=0), out=self.low)
            np.maximum(self.high, inputs.max(axis=0).reshape(-1, size).max(axis=0), out=self.high)


def _folded(matrix: Floats) -> Floats:
    """A view with several rows end to end, if there can be one. NumPy is faster on long rows."""
    if matrix.flags.c_contiguous and len(matrix) == BLOCK_ROWS:
        return matrix.reshape(BLOCK_ROWS // _FOLD, -1)
    return matrix


def _reflections(blocks: _Blocks) -> Floats:
    factor: Floats = np.zeros((blocks.width, blocks.width), order="F")
    for block in blocks:
        factor = absorb(factor, block)
    return factor


def _products(blocks: _Blocks) -> Floats:
    products = np.zeros((blocks.width, blocks.width))
    for block in blocks:
        products += block.T @ block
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
