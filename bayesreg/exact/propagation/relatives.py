"""Drawing related levels one after another, each guided by its own rows.

No related level is independent of the others, so none can be integrated out alone. But given the
levels before it, each is a Gaussian in one dimension. One of its nodes is chosen by the true
density of its rows (sequential importance sampling), which leaves the weights only what earlier
levels did to those rows. The weights allow for the choice, so a poor guide adds no bias.
"""

from typing import Any

import numpy as np

from bayesreg.common.arrays import Floats, slices
from bayesreg.exact.propagation.levels import SHIFTS, Nodes, summed
from bayesreg.exact.propagation.sites import Sites
from bayesreg.exact.propagation.target import Target
from bayesreg.exact.solvers.blocked import BlockedSolver
from bayesreg.exact.solvers.blocked_conditional import BlockedConditional
from bayesreg.exact.solvers.levels import membership
from bayesreg.exact.solvers.stacks import solve_lower
from bayesreg.specification.rows import GroupRows

_RUN = 32  # The most levels that are chosen at once, blind to each other.


class Relatives(Nodes):
    def __init__(
        self,
        target: Target,
        solver: BlockedSolver,
        group: GroupRows,
        count: int,
        dtype: Any,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(count, 1, dtype, rng)
        places = np.flatnonzero(np.isin(solver.remainder, group.term.columns))
        self.target, self.places = target, slice(places[0], places[-1] + 1)
        self.columns = solver.remainder[self.places]
        self.codes = np.argsort(self.columns)[group.codes]  # In the order of the factor.
        self.runs = []
        for run in slices(len(places), min(len(places) // 8, _RUN)):
            rows = np.flatnonzero((run.start <= self.codes) & (self.codes < run.stop))
            members = membership(self.codes[rows] - run.start, run.stop - run.start).T.astype(dtype)
            self.runs.append((run, rows, members, Target(target.rows.take(rows), target.resolved)))

    def choose(
        self,
        x: Floats,
        sites: Sites,
        given: BlockedConditional,
        scores: Floats,
        rng: np.random.Generator,
    ) -> Floats:
        """Replace the levels' scores (S, n, M), and give the log of their chance's ratio (S, n)."""
        dtype, shape = self.scores.dtype, scores.shape[:2]
        drawn = given.from_scores(scores)
        scores[..., self.columns] = 0
        centres = given.from_scores(scores)
        curve = self.target.curve(centres, dtype)
        # How far a row follows its level's effect, once other groups have taken their share.
        moves = np.moveaxis(drawn - centres, -1, 0)[self.columns[self.codes]]
        shares = np.sum((self.target.curve(drawn, dtype) - curve) * moves, 2) / np.sum(moves**2, 2)

        factor = given.factor[:, self.places, self.places]
        effects, log_ratios = np.zeros((len(x), len(self.columns), shape[1])), np.zeros(shape)
        for run, rows, members, own in reversed(self.runs):
            triangle, later = factor[:, run, run].mT, slice(run.stop, None)
            pulls = factor[:, run, later] @ effects[:, later]
            means = -solve_lower(triangle, pulls, transposed=True).swapaxes(0, 1)
            sds = (given.sigma[:, None] / np.diagonal(triangle, axis1=1, axis2=2)).T[..., None]
            shifts = rng.integers(SHIFTS, size=means.shape)
            nodes = self.scores[:, 0].take(shifts, axis=1)  # (Q, levels, S, n)
            etas = (means + sds * nodes)[:, self.codes[rows] - run.start]
            etas = (curve[rows] + shares[rows, :, None] * etas).astype(dtype)
            etas = np.moveaxis(etas, 0, 2).reshape(len(rows), len(x), self.count * shape[1])
            tilts = own.log_likelihoods_at(x, dtype)(etas) - sites.of_rows(rows).at(etas)
            tilts = members @ tilts.reshape(len(rows), nodes[:, 0].size)
            tilts = np.moveaxis(tilts.reshape(-1, len(x), self.count, shape[1]), 2, 0)
            terms = self.log_weights.take(shifts, axis=1) - nodes**2 / 2 + tilts
            log_integrals, which = summed(terms, rng.random(means.shape))
            chosen, tilts = (np.take_along_axis(a, which[None], 0)[0] for a in (nodes, tilts))
            log_ratios += np.sum(log_integrals - tilts, axis=0, dtype=float)
            scores[..., self.columns[run]] = np.moveaxis(chosen, 0, -1)
            right = given.sigma[:, None, None] * chosen.swapaxes(0, 1) - pulls
            effects[:, run] = solve_lower(triangle, right, transposed=True)
        return log_ratios
