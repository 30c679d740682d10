"""The triangular factor of many rows, block by block, on every core.

Householder reflections are always accurate. Sums of products are three times faster but square
the condition number, so they are used only when their result shows that to be harmless.
"""

from collections.abc import Iterator
from functools import reduce
from math import gcd

import numpy as np

from bayesreg.common.arrays import Floats, slices
from bayesreg.common.factor import BLOCK_ROWS, absorb
from bayesreg.common.limits import MAX_MAGNITUDE
from bayesreg.common.threads import in_parallel, shares
from bayesreg.specification.rows import Rows

SAFE_CONDITION = 300.0  # Of the centred, scaled [Φ t]. Its square times ε is 2e-11.


def factorise(rows: Rows) -> tuple[Floats, Floats]:
    """An origin among the rows, and the factor of √weight · [1, [Φ t] − origin]."""
    origin, spans = _origin(rows), shares(len(rows), 4 * BLOCK_ROWS)
    width = len(origin) + 1

    def products(span: range) -> Floats:
        return sum((x.T @ x for x in _blocks(rows, span, origin)), np.zeros((width, width)))

    def reflections(span: range) -> Floats:
        return reduce(absorb, _blocks(rows, span, origin), np.zeros((width, width), order="F"))

    factor, pilot = None, max(BLOCK_ROWS, 4 * width)
    if len(rows) >= 2 * pilot and _safe_root(products(range(pilot))) is not None:
        factor = _safe_root(np.sum(in_parallel(products, spans), axis=0))
    return origin, reduce(absorb, in_parallel(reflections, spans)) if factor is None else factor


def _origin(rows: Rows) -> Floats:
    """The mean of a few rows, exact in a constant column so that it is centred to zeros."""
    values = np.column_stack([rows.fixed_phi[:BLOCK_ROWS], rows.less_offset[:BLOCK_ROWS]])
    weights = np.ones(len(values)) if rows.weights is None else rows.weights[:BLOCK_ROWS]
    if not weights.any():
        return np.zeros(values.shape[1])
    return np.asarray(values[0] + np.average(values - values[0], axis=0, weights=weights))


def _blocks(rows: Rows, span: range, origin: Floats) -> Iterator[Floats]:
    """Some of the shifted, weighted rows, a block at a time. Each overwrites the one before."""
    buffer = np.empty_like(rows.fixed_phi, float, shape=(BLOCK_ROWS, len(origin) + 1))
    for start in span[::BLOCK_ROWS]:
        these = slice(start, min(start + BLOCK_ROWS, span.stop))
        block = buffer[: these.stop - start]
        block[:, 0], block[:, -1] = 1, rows.less_offset[these] - origin[-1]
        np.subtract(rows.fixed_phi[these], origin[:-1], out=block[:, 1:-1])
        if rows.weights is not None:
            block *= np.sqrt(rows.weights[these, None])
        yield block


def _safe_root(products: Floats) -> Floats | None:
    """The Cholesky factor of the sums of products, unless it would have lost digits."""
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


def ranges(inputs: Floats) -> tuple[Floats, Floats]:
    """The least and the greatest of each column."""
    blocks = [inputs[some] for some in slices(len(inputs), 4 * BLOCK_ROWS)]

    def of(block: Floats) -> Floats:
        fold = gcd(len(block), 32)  # NumPy is faster on several rows end to end.
        folded = block.reshape(len(block) // fold, fold, block.shape[1])
        return np.array([folded.min(axis=0).min(axis=0), folded.max(axis=0).max(axis=0)])

    ends = np.vstack([inputs[:0], *in_parallel(of, blocks)])
    return ends.min(axis=0, initial=np.inf), ends.max(axis=0, initial=-np.inf)
