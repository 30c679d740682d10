"""Fitting a smooth's knots and size to the rows.

A penalised spline stands for a curve with infinitely many wiggles, cut off where the rows can
show no more. To find that place, the response is smoothed against the smooth's inputs alone at
several sizes, and their evidences are compared.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Floats
from bayesreg.specification.formula.margins import Margin, OpenMargin, Warp
from bayesreg.specification.formula.smooths import Smooth

# By number of inputs: the sizes to try, and how many bins along each input resolve them.
_SIZES = {1: (10, 20, 40, 80, 160, 320, 640, 1000), 2: (5, 7, 10, 14, 20, 28, 40)}
_BINS = {1: 1024, 2: 32}

_MOST_ROWS = 50_000
_SLIGHT = 2.0  # A difference in log evidence that is not worth a larger basis.
_STRONG = 10.0  # One that is worth a warning.
_QUICK = 200  # Columns.
# How far the inputs are from even, as the mean log of the density that a warp gives them.
_UNEVEN, _CROWDED = 0.15, 0.7


@dataclass(frozen=True, eq=False)
class Scatter:
    """A response against a smooth's inputs, in a sample of rows that no chunking changes."""

    table: Floats  # (N, D + 2): the inputs, the response and the row weights.

    @classmethod
    def of(cls, inputs: list[Floats], response: Floats, weights: Floats | None) -> "Scatter":
        weights = np.ones(len(response)) if weights is None else weights
        return cls(np.column_stack([*inputs, response, weights]))._thinned()

    def merged(self, other: "Scatter") -> "Scatter":
        return Scatter(np.vstack([self.table, other.table]))._thinned()

    def _thinned(self) -> "Scatter":
        if len(self.table) <= _MOST_ROWS:
            return self
        keys = pd.util.hash_pandas_object(pd.DataFrame(self.table), index=False).to_numpy()
        return Scatter(self.table[np.argpartition(keys, _MOST_ROWS)[:_MOST_ROWS]])

    @property
    def inputs(self) -> Floats:
        return self.table[:, :-2].T

    @cached_property
    def _binned(self) -> tuple[Floats, Floats, Floats, float]:
        """The inputs, response and weight of each bin, and the sum of squares within the bins."""
        cells, count = np.zeros(len(self.table), dtype=int), _BINS[len(self.inputs)]
        for x in self.inputs:
            # A bin is narrow both in rank and in value.
            _, place, repeats = np.unique(x, return_inverse=True, return_counts=True)
            by_rank = (np.cumsum(repeats) - repeats)[place] * count // len(x)
            by_value = ((x - x.min()) / (np.ptp(x) or 1.0) * count + 0.382).astype(int)
            cells = cells * (2 * count + 1) + by_rank + by_value
        bins = np.unique(cells, return_inverse=True)[1]
        response, weights = self.table[:, -2] - self.table[0, -2], self.table[:, -1]
        response, weights = response / (np.ptp(response) or 1.0), weights / weights.max()
        totals = np.bincount(bins, weights)
        *inputs, means = (np.bincount(bins, weights * x) / totals for x in (*self.inputs, response))
        return np.array(inputs), means, totals, float(weights @ (response - means[bins]) ** 2)

    def supports(self, smooth: Smooth) -> bool:
        """Whether there are rows enough, at inputs enough, to tell this size from a smaller one."""
        columns = prod(smooth.sizes)
        return columns <= min(len(self.table) / 2, 1.5 * len(self._binned[1]))

    def log_evidence(self, smooth: Smooth) -> float:
        """Up to a constant, at the best noise and the best single scale for all the wiggles."""
        inputs, means, totals, within = self._binned
        smooth = replace(smooth, parts=smooth.all_parts, departure=False)
        weighted = np.sqrt(totals)[:, None] * np.column_stack([smooth(*inputs), means])
        free = smooth.penalties.count(0)
        lines = np.linalg.qr(weighted[:, :free])[0]
        rest = weighted[:, free:] - lines @ (lines.T @ weighted[:, free:])
        products = rest.T @ rest
        values, vectors = np.linalg.eigh(products[:-1, :-1])
        ratios = np.geomspace(1e-3, 1e13, 161)[:, None] / totals.sum()  # τ²/σ²
        growth = 1 + ratios * np.maximum(values, 0)
        explained = np.sum(ratios * (products[-1, :-1] @ vectors) ** 2 / growth, axis=1)
        # Below a ten-thousandth of the response's range, a misfit is not worth more columns.
        left = np.maximum(within + products[-1, -1] - explained, 0) + 1e-8 * totals.sum()
        degrees = max(len(self.table) - free, 0)
        return float(np.max(-np.log(growth).sum(axis=1) - degrees * np.log(left)) / 2)


def fitted_to(scatter: Scatter, stated: Smooth, placed: Smooth, most_columns: int) -> Smooth:
    """The placed smooth, with the knots and the size that were left open chosen for the rows."""
    candidates = [_sized(scatter, stated, placed, most_columns)]
    pairs = zip(scatter.inputs, placed.margins, strict=True)
    offers = [_warps(x, margin) for x, margin in pairs if stated.span is None]
    # Other terms may hide the curve here. In doubt, crowded rows get crowded knots.
    favour = _SLIGHT if any(offer.unevenness > _CROWDED for offer in offers) else -_SLIGHT
    for warps in dict.fromkeys(zip(*(offer.warps for offer in offers), strict=True)):
        if any(warps):
            evidence, smooth = _sized(scatter, stated, replace(placed, warps=warps), most_columns)
            candidates.append((evidence + favour, smooth))
    return max(candidates, key=lambda candidate: round(candidate[0], 6))[1]


def _sized(
    scatter: Scatter, stated: Smooth, placed: Smooth, most_columns: int
) -> tuple[float, Smooth]:
    """The smallest size that is nearly as good as any, and its log evidence."""
    sizes = [placed]
    if stated.n is None and not stated.shared:
        larger = (replace(placed, n=n) for n in _SIZES[placed.dimensions] if n > placed.usual_size)
        sizes += [x for x in larger if prod(x.sizes) <= most_columns and scatter.supports(x)]
    return _smallest_adequate(sizes, [scatter.log_evidence(smooth) for smooth in sizes])


def needed_size(scatter: Scatter, smooth: Smooth) -> int | None:
    """A larger size for a smooth, if the rows speak strongly for one."""
    if len(scatter.table) < 2 * prod(smooth.sizes):
        return None
    sizes, evidences = [smooth], [scatter.log_evidence(smooth)]
    for n in _SIZES[smooth.dimensions]:
        if n <= max(smooth.sizes):
            continue
        larger = replace(smooth, n=n)
        # Large sizes are slow to try, so go on to them only while the evidence still rises.
        rising = len(sizes) == 1 or evidences[-1] > max(evidences[:-1]) + _SLIGHT
        if not scatter.supports(larger) or (prod(larger.sizes) > _QUICK and not rising):
            break
        sizes.append(larger)
        evidences.append(scatter.log_evidence(larger))
    if max(evidences) < evidences[0] + _STRONG:
        return None
    return max(_smallest_adequate(sizes, evidences)[1].sizes)


def _smallest_adequate(sizes: list[Smooth], evidences: list[float]) -> tuple[float, Smooth]:
    pairs = zip(evidences, sizes, strict=True)
    return next(pair for pair in pairs if pair[0] >= max(evidences) - _SLIGHT)


class _Offer(NamedTuple):
    warps: tuple[Warp | None, Warp | None] = (None, None)
    unevenness: float = 0.0


def _warps(x: Floats, margin: Margin) -> _Offer:
    """Two warps to try: the one that spreads x most evenly, and the log of a skewed x."""
    if not isinstance(margin, OpenMargin):
        return _Offer()
    low, length = margin.span[0], margin.span[1] - margin.span[0]
    # Distinct values, so that a heap of zeros does not draw the knots to where they are no use.
    u = np.quantile((np.unique(x) - low) / length, np.linspace(0, 1, 201))
    centres, widths = u[::10, None], np.geomspace(1e-9, 1, 61)
    distances = np.abs(u - centres)
    reach = np.arcsinh((1 - centres) / widths) + np.arcsinh(centres / widths)
    mean_log = np.log(np.hypot(widths[:, None], distances[:, None])).mean(axis=2)
    log_density = -mean_log - np.log(reach)
    # No narrower than a twentieth of the values, or each centre would be a spike on itself.
    log_density[widths < np.sort(distances, axis=1)[:, 10, None]] = -np.inf
    i, j = np.unravel_index(np.argmax(log_density.round(9)), log_density.shape)
    if not log_density[i, j] > _UNEVEN:
        return _Offer()
    even = log = centres[i, 0], widths[j]
    if abs(centres[i, 0] - 0.5) > 0.4:
        log = (u[0], u[2] - u[0]) if centres[i, 0] < 0.5 else (u[-1], u[-1] - u[-3])
    first, second = ((float(low + length * c), float(length * s)) for c, s in (even, log))
    return _Offer((first, second), float(log_density[i, j]))
