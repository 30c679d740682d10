"""The weighted draws at every value of θ that has been visited."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.special import logsumexp, softmax

from bayesreg.common.arrays import Floats, Matrix, slices
from bayesreg.common.progress import Advance
from bayesreg.common.threads import in_parallel
from bayesreg.exact.integration.integrand import Evaluation, joined
from bayesreg.exact.propagation.weighting import Weighted, Weighting

_PROBES_OF_FIXED, _PROBES_OF_A_BLOCK = 48, 8


@dataclass
class Pool:
    weighting: Weighting
    count: int  # Draws at each point.
    rng: np.random.Generator
    advance: Advance
    points: list[Floats] = field(default_factory=list)
    found: list[Weighted] = field(default_factory=list)  # At each of the points.

    @cached_property
    def probes(self) -> Matrix:
        """From u, the coefficients whose error is measured: some fixed, and some of each block."""
        target = self.weighting.target
        sets = [(block.columns, _PROBES_OF_A_BLOCK) for block in target.resolved.blocks]
        sets.append((target.fixed_columns, _PROBES_OF_FIXED))
        chosen = np.unique(np.concatenate([x[:: -(-len(x) // most) or 1] for x, most in sets]))
        return target.resolved.projected(target.resolved.unit_rows[chosen])

    @property
    def seconds(self) -> float:
        """Roughly, for one point."""
        return self.weighting.approximation.solver.cost + self.count * self.weighting.seconds

    def evaluate(self, y: Floats, probes: bool = True) -> Evaluation:
        """log p(t, y), and the probes' moments given y. Without `probes` the draws are not kept."""
        x, log_jacobians = self.weighting.approximation.funnelled(y)
        room = 500_000 // (self.count * max(self.weighting.target.rows.width, 1))
        size = min(self.weighting.approximation.solver.batch, room, -(-len(x) // 2))
        batches = list(slices(len(x), size))

        def draw(task: tuple[slice, np.random.Generator]) -> tuple[Weighted, Evaluation]:
            drawn = self.weighting.drawn(x[task[0]], self.count, task[1])
            self.advance()
            return drawn, self._evaluation(drawn)

        parts = in_parallel(draw, list(zip(batches, self.rng.spawn(len(batches)), strict=True)))
        if probes:
            self.points += list(y)
            self.found += [Weighted(*each) for part, _ in parts for each in zip(*part, strict=True)]
        heights, *moments = joined([found for _, found in parts])
        return Evaluation(heights + log_jacobians, *moments)

    def _evaluation(self, drawn: Weighted) -> Evaluation:
        u, shares = drawn.u, softmax(drawn.log_weights, axis=1)[:, None]
        w = (u.reshape(shares.size, u.shape[-1]) @ self.probes.T).reshape(
            *u.shape[:2], self.probes.shape[0]
        )
        means = shares @ w
        variances = shares @ (w - means) ** 2
        heights = logsumexp(drawn.log_weights, axis=1) - np.log(self.count)
        return Evaluation(heights, means[:, 0], variances[:, 0])

    def resampled(
        self, points: Floats, weights: Floats, most: int
    ) -> tuple[dict[str, Floats], Floats]:
        """Draws of equal weight from those at some weighted points, and the weights they had."""
        resolved, found = self.weighting.target.resolved, self.found
        if points.size:
            by_point = dict(zip((x.tobytes() for x in self.points), found, strict=True))
            found = [by_point[x.tobytes()] for x in points]
        shares = np.nan_to_num(weights[:, None] * softmax([x.log_weights for x in found], axis=1))
        count, cumulative = min(shares.size, most), shares.cumsum()
        marks = (np.arange(count) + self.rng.random()) / count
        chosen = self.rng.permutation(cumulative.searchsorted(marks * cumulative[-1]))
        u = np.array([found[k // self.count].u[k % self.count] for k in chosen.tolist()])
        x = self.weighting.approximation.funnelled(points)[0][chosen // self.count]
        draws = {"w": resolved.w_from(u)} | resolved.theta.named(x)
        return draws, shares.ravel()
