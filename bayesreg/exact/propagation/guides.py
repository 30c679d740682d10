"""Choosing each level's effect among some nodes, with a table of its rows' density as the guide.

This serves where `levels` cannot: for levels with so many rows that each node would cost too much,
and for related levels, which are not independent. The weights allow for the choice, so a poor guide
costs draws and adds no bias. A level has one effect, and arrays have the levels first, (L, S, n).
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import logsumexp

from bayesreg.common.arrays import Floats, Integers, slices
from bayesreg.exact.propagation.approximation import Approximation
from bayesreg.exact.propagation.levels import SHIFTS, Nodes, summed
from bayesreg.exact.propagation.sites import Sites
from bayesreg.exact.propagation.target import Target
from bayesreg.exact.solvers.blocked_conditional import BlockedConditional
from bayesreg.exact.solvers.levels import membership
from bayesreg.exact.solvers.stacks import solve_lower
from bayesreg.specification.rows import GroupRows

_NODES = 13
_GRID = np.linspace(-6, 6, 25)  # In sds of a level's position.
_RUN = 32  # The most related levels that are chosen at once, blind to each other.

type _Choice = Callable[[slice, Floats | float, Floats], Floats]
"""The scores that are chosen for some levels, given their effects' means and sds."""


class _Table(NamedTuple):
    """The log of the true density of each level's rows over their sites', at even positions."""

    firsts: Floats  # (L, S, 1)
    steps: Floats  # (L, S, 1)
    tilts: Floats  # (L, S, G)

    def at(self, levels: slice, positions: Floats) -> Floats:
        """Interpolated at (Q, levels, S, n)."""
        firsts, steps, tilts = (part[levels] for part in self)
        places = ((positions - firsts) / steps).clip(0, len(_GRID) - 1.001)
        starts = np.arange(0, tilts.size, len(_GRID)).reshape(steps.shape)
        below = places.astype(int) + starts
        lower, upper = tilts.take(below, mode="clip"), tilts.take(below + 1, mode="clip")
        return np.asarray(lower + (upper - lower) * (places % 1))

    def blurred(self, sds: Floats) -> "_Table":
        """With Gaussian noise in the positions integrated out."""
        nodes, weights = (each[:, None, None, None] for each in hermegauss(7))
        positions = self.firsts + self.steps * np.arange(len(_GRID)) + sds * nodes
        return self._replace(tilts=logsumexp(self.at(slice(None), positions), 0, weights))


class Guide(Nodes):
    """For independent levels. A level's position is its rows' Φw, regressed on their values."""

    def __init__(
        self,
        target: Target,
        approximation: Approximation,
        group: GroupRows,
        dtype: Any,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(_NODES, 1, np.float64, rng)
        self.target, self.dtype, columns = target, dtype, group.term.columns[:, 0]
        remainder = approximation.solver.remainder
        self.places = np.flatnonzero(np.isin(remainder, columns))  # Related levels lie there.
        self.columns = remainder[self.places] if len(self.places) else columns
        group = replace(group, codes=np.argsort(self.columns)[group.codes])
        self.design, self.members = group.own_matrix(), membership(group.codes, len(columns)).T
        weighted = self.design.T.multiply(approximation.at_mode.precisions).tocsr()
        sizes = (weighted @ self.design).diagonal()
        self.to_positions = (weighted @ target.phi).multiply(1 / (sizes[:, None] + 1e-300)).tocsr()

    def choose(
        self,
        x: Floats,
        sites: Sites,
        given: BlockedConditional,
        scores: Floats,
        uniforms: Floats,
        later: Integers | None,
        rng: np.random.Generator,
    ) -> Floats:
        """Set the levels' scores (S, n, M), and give what that adds to the log weights (S, n).

        The `later` columns will be integrated out afterwards.
        """
        centres = given.from_scores(scores)
        positions = self._positions(centres)

        def moved_by(columns: Integers) -> tuple[Floats, Floats]:
            """The changes in the positions and the effects under trial scores for some columns."""
            trial = scores.copy()
            trial[..., columns] = rng.standard_normal(trial[..., columns].shape)
            changes = given.from_scores(trial) - centres
            return self._positions(changes), np.moveaxis(changes[..., self.columns], -1, 0)

        moves, effects = moved_by(self.columns)
        # How far a position follows its level's effect, once other groups have taken their share.
        shares = _mean(moves * effects) / _mean(effects**2)
        blur = 0.0 if later is None else _mean(moved_by(later)[0] ** 2)
        sds = np.sqrt(positions.var(axis=2, keepdims=True) + _mean(moves**2) + blur) + 1e-300
        table = self._table(x, sites, centres.mean(axis=1, keepdims=True), sds)
        table = table if later is None else table.blurred(np.sqrt(blur))
        uniforms = np.moveaxis(uniforms[..., self.columns], -1, 0)
        log_ratios = np.zeros(scores.shape[:2])

        def chosen(run: slice, means: Floats | float, sds: Floats) -> Floats:
            shifts = rng.integers(SHIFTS, size=uniforms[run].shape)
            nodes = self.scores[:, 0].take(shifts, axis=1)
            tilts = table.at(run, positions[run] + shares[run] * (means + sds * nodes))
            terms = self.log_weights.take(shifts, axis=1) - nodes**2 / 2 + tilts
            log_integrals, which = summed(terms, uniforms[run])
            node, tilt = (np.take_along_axis(each, which[None], 0)[0] for each in (nodes, tilts))
            log_ratios[:] += np.sum(log_integrals - tilt, axis=0)
            scores[..., self.columns[run]] = np.moveaxis(node, 0, -1)
            return np.asarray(node)

        self._in_turn(given, chosen, scores.shape[1])
        return log_ratios

    def _positions(self, u: Floats) -> Floats:
        return np.asarray(self.to_positions @ u.reshape(-1, u.shape[2]).T).reshape(-1, *u.shape[:2])

    def _table(self, x: Floats, sites: Sites, centre: Floats, sds: Floats) -> _Table:
        """About one u (S, 1, M) at each θ."""
        target, dtype = self.target, self.dtype
        curve, kernels = target.curve(centre, dtype), target.log_likelihoods_at(x, dtype)
        moves = (self.design @ sds[..., 0]).astype(dtype)[..., None]
        sites = Sites(*(part.astype(dtype) for part in sites))
        tilts = []
        for score in _GRID.tolist():
            moved = curve + score * moves
            tilts.append(self.members @ (kernels(moved) - sites.at(moved))[..., 0])
        firsts = self._positions(centre) + _GRID[0] * sds
        return _Table(firsts, (_GRID[1] - _GRID[0]) * sds, np.stack(tilts, axis=-1))

    def _in_turn(self, given: BlockedConditional, chosen: _Choice, count: int) -> None:
        tier = given.tiers[0]
        sds = tier.root[:, 0] * given.sigma[:, None] / tier.parts.factor[:, 0, 0]
        for run in slices(len(self.columns), 4_096 // count):
            chosen(run, 0.0, sds.T[run, :, None])


class RelatedGuide(Guide):
    """Given the levels before it, each is a Gaussian (sequential importance sampling).

    That leaves the weights only what earlier levels did to a level's rows.
    """

    def _in_turn(self, given: BlockedConditional, chosen: _Choice, count: int) -> None:
        own, size = slice(self.places[0], self.places[-1] + 1), len(self.places)
        factor, sigma = given.factor[:, own, own], given.sigma[:, None, None]
        effects = np.zeros((len(factor), size, count))
        for run in reversed(list(slices(size, min(size // 8, _RUN)))):
            lower = factor[:, run, run].mT
            pulls = factor[:, run, run.stop :] @ effects[:, run.stop :]
            means = -solve_lower(lower, pulls, transposed=True)
            sds = sigma / np.diagonal(lower, axis1=1, axis2=2)[..., None]
            scores = chosen(run, means.swapaxes(0, 1), sds.swapaxes(0, 1)).swapaxes(0, 1)
            effects[:, run] = solve_lower(lower, sigma * scores - pulls, transposed=True)


def _mean(values: Floats) -> Floats:
    return np.asarray(values.mean(axis=2, keepdims=True))
