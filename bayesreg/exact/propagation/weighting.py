"""Draws of w from the Gaussian approximation, weighted by the true density.

The mean weight of the draws at one θ estimates p(t, θ), without bias.
"""

from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from bayesreg.common.arrays import Floats, slices
from bayesreg.exact.propagation.approximation import Approximation
from bayesreg.exact.propagation.guides import Guide, RelatedGuide
from bayesreg.exact.propagation.levels import LevelQuadrature
from bayesreg.exact.propagation.target import Target

_NODE_COUNTS = (5, 8, 13, 21, 34, 55, 89, 144)  # Fewer than 3.2ᴷ would miss the tails.
_MANY_ROWS = 20  # In a level, on average. With fewer, a guide saves little.
_PILOT_DRAWS = 64
_NEARLY_EVEN = 0.02  # The variance of log weights.
_ROUNDING = 0.002  # The most by which single precision may move a log weight.
_WIDE_SHARE = 0.1
_PROBE = 4.0  # In sds.
_CELLS = 2**17


class Weighted(NamedTuple):
    """n draws at each of S values of θ."""

    u: Floats  # (S, n, M)
    log_weights: Floats  # (S, n)


@dataclass(frozen=True, eq=False)
class Weighting:
    target: Target
    approximation: Approximation
    dtype: Any = np.float64  # Of the work on the rows.
    levels: LevelQuadrature | None = None  # Without it, every effect is simply drawn.
    guide: Guide | None = None
    # (2, P): how much longer than a Gaussian's the lower and upper tail of each fixed column is.
    stretches: Floats | None = None

    @classmethod
    def tuned(
        cls, target: Target, approximation: Approximation, rng: np.random.Generator
    ) -> "Weighting":
        """With the precision and the nodes that give effective draws cheaply, and apt tails."""
        mode, solver = approximation.mode, approximation.solver
        x = mode.x + np.outer([-0.5, 1], mode.sds)  # Larger scales are harder.
        x = x[: solver.batch] if solver.batch > 1 else x[1:]

        @cache
        def pilot(trial: Weighting) -> Floats:
            return trial.drawn(x, _PILOT_DRAWS, np.random.default_rng(0)).log_weights

        def log_cost(trial: Weighting) -> float:
            # Variance counts for more than its cost in draws, because it also hides rare weights.
            return float(np.log(trial.nodes + 10) + 1.5 * pilot(trial).var(axis=1).max())

        double, single = cls(target, approximation), cls(target, approximation, np.float32)
        errors = pilot(single) - pilot(double)
        base = single if errors.std() < _ROUNDING and abs(errors.mean()) < _ROUNDING else double
        uneven, dtype = pilot(base).var(axis=1).max() > _NEARLY_EVEN, base.dtype
        for group in solver.arrangement.crossed[:1]:
            if uneven and solver.roots.is_related(group.term):
                guided = replace(base, guide=RelatedGuide(target, approximation, group, dtype, rng))
                base = min(base, guided, key=log_cost)
        trials = [base]
        for tier in solver.tiers[:1]:
            if uneven and tier.size == 1:
                trials = []  # A pilot can miss one level's long tail, and here nodes cost little.
                if len(target.rows) > _MANY_ROWS * tier.levels and not base.guide:
                    guide = Guide(target, approximation, tier.group, dtype, rng)
                    trials = [replace(base, guide=guide)]
            for nodes in (n for n in _NODE_COUNTS if n >= min(3.2**tier.size, _NODE_COUNTS[-1])):
                if trials and np.log(nodes + 10) > min(map(log_cost, trials)):
                    break
                trials.append(replace(base, levels=LevelQuadrature(tier.group, nodes, dtype, rng)))
        best = min(trials, key=log_cost)
        return replace(best, stretches=best._probed(rng))

    @property
    def nodes(self) -> int:
        """How many times each row is evaluated in a draw."""
        return self.levels.count if self.levels else 1

    @property
    def seconds(self) -> float:
        """Roughly, for one draw."""
        rows, nodes = self.target.rows, self.nodes
        return len(rows) * (nodes + 1) * 6e-9 + rows.width * (nodes + 8) * 1e-8 + 1e-6

    def _probed(self, rng: np.random.Generator) -> Floats:
        """A level with no events has its prior's tail on one side, far longer than a Gaussian's."""
        fixed = self.target.fixed_columns
        scores = np.zeros((1, 2 * len(fixed) + 1, self.target.rows.width))
        scores[0, :-1, fixed] = _PROBE * np.hstack([-np.eye(len(fixed)), np.eye(len(fixed))])
        x, middles = self.approximation.mode.x[None], np.full(scores.shape, 0.5)
        log_weights = replace(self, guide=None)._weighed(x, scores, middles, rng).log_weights[0]
        falls = _PROBE**2 / 2 - (log_weights[:-1] - log_weights[-1])
        reached = np.sqrt(2 * np.fmax(falls, 1.5))  # The score at which a Gaussian falls as far.
        return np.asarray(np.maximum((_PROBE - 1) / (reached - 1), 1).reshape(2, len(fixed)))

    def drawn(self, x: Floats, count: int, rng: np.random.Generator) -> Weighted:
        """At S ≤ `solver.batch` points. Each point's draws are a Latin hypercube."""
        shape = len(x), self.target.rows.width, count
        strata = rng.permuted(np.broadcast_to(np.arange(count), shape), axis=-1)
        uniforms = ((strata + rng.random(shape)) / count).mT
        scores, normal = np.zeros(uniforms.shape), np.ones(shape[1], dtype=bool)
        for nodes in filter(None, (self.levels, self.guide)):
            normal[nodes.columns] = False
        scores[..., normal] = ndtri(uniforms[..., normal])
        log_ratios: Floats | float = 0.0
        if self.stretches is not None:
            fixed = self.target.fixed_columns
            scores[..., fixed], log_ratios = _heavier(scores[..., fixed], self.stretches, rng)
        u, log_weights = self._weighed(x, scores, uniforms, rng)
        log_weights += log_ratios
        return Weighted(u, np.where(log_weights < np.inf, log_weights, -np.inf))

    def _weighed(
        self, x: Floats, scores: Floats, uniforms: Floats, rng: np.random.Generator
    ) -> Weighted:
        """u at some standard normal scores, and the true density over the Gaussian's there."""
        target, sites = self.target, self.approximation.sites(x)
        given = self.approximation.solver.given(x, sites.stand_ins)
        later, guide = self.levels.columns if self.levels else None, self.guide
        chances = guide.choose(x, sites, given, scores, uniforms, later, rng) if guide else 0.0
        u, (points, count, _) = given.from_scores(scores), scores.shape
        log_weights, room = np.empty((points, count)), _CELLS // max(len(target.rows), 1)
        for some, draws in product(slices(points, room // count), slices(count, max(room, 8))):
            own, at = u[some, draws], target.log_likelihoods_at(x[some], self.dtype)
            curve = target.curve(own, self.dtype)
            if room < 16 and self.levels is None:  # So few draws would make short inner loops.
                curve = np.asfortranarray(curve)
            of_sites = sites.take(some).at(curve).sum(axis=0, dtype=float)
            # At an absurd θ the terms are so vast that rounding would decide the weight.
            lost = np.abs(of_sites) * np.finfo(self.dtype).eps > 1
            log_weights[some, draws] = np.where(lost, -np.inf, -of_sites)
            if self.levels is None:
                log_weights[some, draws] += at(curve).sum(axis=0, dtype=float)
            else:
                log_weights[some, draws] += self.levels.integrated(
                    given,
                    some,
                    own,
                    lambda changes: at(np.add(changes, curve, out=changes)),  # noqa: B023
                    uniforms[some, draws],
                    rng,
                )
        constants = given.log_marginal + target.constant(x) - sites.log_heights
        return Weighted(u, log_weights + chances + constants[:, None])


def _heavier(normal: Floats, stretches: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Scores (S, n, P) with longer tails, and the log of the normal density over theirs (S, n).

    A few draws are wider in every direction, for the tails that lie along no axis.
    """
    size = normal.shape[-1]
    breadth = 1 + 1.5 / np.sqrt(max(size / 2, 1))
    wide = rng.random((*normal.shape[:-1], 1)) < _WIDE_SHARE
    z = np.where(wide, breadth, 1) * normal
    squares = np.sum(z**2, axis=-1) / 2
    log_drawn = np.logaddexp(
        np.log(1 - _WIDE_SHARE) - squares,
        np.log(_WIDE_SHARE) - size * np.log(breadth) - squares / breadth**2,
    )
    slopes = np.where(z < -1, stretches[0], np.where(z > 1, stretches[1], 1))
    scores = z + (slopes - 1) * (z - np.sign(z))
    return scores, np.sum(np.log(slopes) - scores**2 / 2, axis=-1) - log_drawn
