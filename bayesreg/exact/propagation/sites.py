"""Expectation propagation (Minka, 2001): a Gaussian stand-in, or site, for each row.

A site is right when swapping it for the true row changes neither the mean nor the variance of that
row's Φw. All the sites are updated at once, from Gauss–Hermite nodes about those marginals.
"""

from dataclasses import replace
from math import pi
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from bayesreg.common.arrays import Floats, Integers, slices
from bayesreg.common.threads import in_parallel
from bayesreg.exact.propagation.target import Target
from bayesreg.exact.solvers.blocked import BlockedSolver, StandIns
from bayesreg.exact.summary.cells import Cells
from bayesreg.exact.summary.summary import Summary
from bayesreg.specification.rows import Response

ROUGH, FINE = 0.15, 0.03  # Tolerances of the sites, in sds.
_NODES, _NODE_WEIGHTS = hermegauss(12)
_POWERS = (_NODE_WEIGHTS / _NODE_WEIGHTS.sum())[:, None] * np.vander(_NODES, 3, increasing=True)
_DAMPING = 0.8
_MOST_SWEEPS = 40
# In the density's units. A site says little of its row further than this from its centre.
_LONGEST_MOVE = 2.0
_LEAST_PRECISION = 1e-6


class Sites(NamedTuple):
    """Parabolas in each row's Φw, at S values of θ. All three are (S, N)."""

    precisions: Floats
    slopes: Floats  # At the centres, where the parabolas are zero.
    centres: Floats

    def take(self, points: Integers | slice) -> "Sites":
        return Sites(*(part[points] for part in self))

    def about(self, centres: Floats) -> "Sites":
        slopes = self.slopes - self.precisions * (centres - self.centres)
        return Sites(self.precisions, slopes, np.broadcast_to(centres, slopes.shape))

    def at(self, curve: Floats) -> Floats:
        """Their values (N, S, n)."""
        precisions, slopes, centres = (np.asarray(x.T[..., None], curve.dtype) for x in self)
        away = curve - centres
        values = away * (-precisions / 2)
        values += slopes
        values *= away
        return np.asarray(values)

    @property
    def stand_ins(self) -> StandIns:
        return StandIns(self.precisions, self.centres + self.slopes / self.precisions)

    @property
    def log_heights(self) -> Floats:
        """The log density (S,) of the stand-ins at the centres."""
        each = np.log(self.precisions / (2 * pi)) - self.slopes**2 / self.precisions
        return np.asarray(each.sum(axis=1) / 2)


class Propagation:
    def __init__(self, summary: Summary, target: Target) -> None:
        # The stand-ins carry the response, the offset, the weights and the counts.
        ones = np.ones(len(target.rows))
        bare = replace(target.rows, response=Response(0 * ones), offset=None, weights=None)
        blank = replace(summary, count=len(ones), log_weights=0.0, cells=Cells(bare, ones, ones))
        self.target, self.solver = target, BlockedSolver(blank, target.resolved, stand_ins=True)

    def converged(
        self, x: Floats, start: Sites, tolerance: float, floor: float = -np.inf
    ) -> tuple[Sites, Floats]:
        """The sites, once a sweep moves no marginal by `tolerance` sds, and log p(t, x) under them.

        That density is −inf where they broke down. Below `floor`, rough sites will do.
        """
        sites, active = Sites(*(np.array(part) for part in start)), np.arange(len(x))
        heights, damping, changes = np.outer([0, _DAMPING, np.inf], np.ones(len(x)))
        marginals = np.full((2, *sites.centres.shape), np.inf)
        step = min(self.solver.batch, 400_000 // (len(_NODES) * max(len(self.target.rows), 1)))
        for _ in range(_MOST_SWEEPS):
            runs = [active[run] for run in slices(len(active), step)]
            swept = in_parallel(lambda some: self._sweep(x[some], sites.take(some)), runs)
            for some, (updated, height, found) in zip(runs, swept, strict=True):
                heights[some] = height
                change = np.max(np.abs(found - marginals[:, some]) / found[1], (0, 2), initial=0)
                damping[some] *= np.where(change > changes[some], 0.7, 1)
                changes[some], marginals[:, some] = change, found
                before = sites.take(some).about(updated.centres)
                for whole, old, new in zip(sites, before, updated, strict=True):
                    whole[some] = old + damping[some, None] * (new - old)
            allowed = np.where(heights < floor, 0.9, tolerance)
            if not (active := np.flatnonzero(changes > allowed)).size:
                break
        return sites, np.where(np.isfinite(heights) & (changes < 1), heights, -np.inf)

    def _sweep(self, x: Floats, sites: Sites) -> tuple[Sites, Floats, Floats]:
        """Better sites, log p(t, x), and the means and sds (2, S, N) of the rows' Φw."""
        target, unit = self.target, self.target.unit(x)
        given = self.solver.given(x, sites.stand_ins)
        means, variances = given.moments(target.phi)
        # A marginal of no width would show nothing of its row.
        sds = np.sqrt(np.maximum(variances, 1e-6 / np.maximum(sites.precisions, unit**-2)))
        curve = means.T[..., None] + sds.T[..., None] * _NODES
        tilts = target.log_likelihoods_at(x)(curve) - sites.at(curve)
        top = tilts.max(axis=-1, keepdims=True)
        mass, first, second = (np.exp(tilts - top) @ _POWERS).T
        shifts = first / mass
        spreads = second / mass - shifts**2
        height = given.log_marginal + target.constant(x) - sites.log_heights
        height += np.sum(np.log(mass) + top[..., 0].T, axis=1)

        precisions = sites.precisions + (1 / spreads - 1) / sds**2
        precisions = np.maximum(precisions, _LEAST_PRECISION / unit**2)
        # This slope matches the mean, even where the precision is held from going negative.
        pull = shifts * sds * (precisions - sites.precisions + sds**-2)
        updated = Sites(precisions, sites.about(means).slopes + pull, means)
        moves, longest = means - sites.centres, np.maximum(_LONGEST_MOVE * unit, sds)
        # Far from convergence the nodes miss the row's peak, and Newton's method is safer.
        unresolved = ~((np.abs(shifts) < 2) & (spreads > 0.1) & (np.abs(moves) < longest))
        if unresolved.any():
            tangent = self.tangent(x, sites.centres + moves.clip(-longest, longest))
            updated = Sites(*np.where(unresolved, tangent, updated))
        return updated, height, np.array([means, sds])

    def tangent(self, x: Floats, centres: Floats) -> Sites:
        """The parabolas that touch the rows' log densities, as in Laplace's method."""
        unit = self.target.unit(x)
        step = unit / 100
        around = np.array([centres - step, centres, centres + step]).T
        below, at, above = self.target.log_likelihoods_at(x)(around).T
        slopes, gaps = (above - below) / (2 * step), self.target.rough - centres
        # No parabola may peak beyond its row's own peak, which keeps an outlier from flinging it.
        least = np.maximum(slopes * gaps / (gaps**2 + unit**2), _LEAST_PRECISION / unit**2)
        return Sites(np.maximum((2 * at - below - above) / step**2, least), slopes, centres)
