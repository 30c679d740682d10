"""A rough first fit, so that each smooth's basis is chosen with the other terms taken out."""

import numpy as np

from bayesreg.common.arrays import Floats, Integers
from bayesreg.specification.design.subsample import Subsample
from bayesreg.specification.design.table import Design

_MOST_COLUMNS = 600
_ROUNDS = 12


def pilot_coefficients(design: Design, sample: Subsample) -> Floats:
    """w (M,) by ridge regression on the plain columns, or zero if they are too many.

    Each smooth's penalties follow MacKay's (1992) update towards the largest evidence. The other
    columns share one more penalty, so that they cannot absorb all of a few rows.
    """
    layout, w = design.layout, np.zeros(len(design.layout.names))
    if not 0 < len(layout.plain) <= _MOST_COLUMNS:
        return w
    products = _products(design, sample)
    lengths = np.sqrt(np.diag(products))
    lengths[lengths == 0] = 1
    blocks = np.zeros(len(layout.plain), dtype=int)
    curves = (curve for each in layout.curves.values() for curve in each)
    for block, columns in enumerate((x for c in curves for x in c.scales.values()), start=1):
        own = np.searchsorted(layout.plain, columns)
        blocks[own], lengths[own] = block, np.linalg.norm(lengths[own])
    scaled = _ridge(products / np.outer(lengths, lengths), blocks, float(sample.counts.sum()))
    w[layout.plain] = scaled * lengths[-1] / lengths[:-1]
    return w


def _products(design: Design, sample: Subsample) -> Floats:
    """The sums of products of the plain columns and the target, about their means.

    Centring stands for the intercept, which no partial residual's shape depends on.
    """
    pieces = (rows for rows, _ in design.encode(sample.table, response=True))
    table = np.vstack([np.column_stack([rows.plain, rows.less_offset]) for rows in pieces])
    weights = sample.repeats
    if design.formula.weights:
        weights = weights * sample.table[design.formula.weights].to_numpy()
    weights = weights / weights.sum()
    table -= table[0].copy()  # So that a constant column becomes exactly zero.
    table -= weights @ table
    table *= np.sqrt(weights)[:, None]
    return np.asarray(table.T @ table)


def _ridge(products: Floats, blocks: Integers, count: float) -> Floats:
    gram, target = products[:-1, :-1], products[:-1, -1]
    penalties = np.full(blocks.max() + 1, 0.1 / count)
    for _ in range(_ROUNDS):
        inverse = np.linalg.inv(gram + np.diag(penalties[blocks]))
        w = inverse @ target
        determined = np.bincount(blocks, 1 - penalties[blocks] * np.diag(inverse))
        misfit = max(float(1 - 2 * w @ target + w @ gram @ w), 1e-12)
        noise = misfit / max(count - 1 - float(determined.sum()), 1)
        penalties = np.clip(noise * determined / (np.bincount(blocks, w**2) + 1e-30), 1e-11, 1e3)
    return np.asarray(w)
