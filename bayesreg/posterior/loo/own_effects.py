"""The probability of some rows, with the effects that only they inform integrated out.

Draws of a level's effects were fitted to its rows. If those are few, no reweighting of the draws
can undo that, so leaving them out needs an integral over the effects in each draw of the rest.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from bayesreg.common.arrays import Floats, Integers
from bayesreg.specification.likelihoods import Observations
from bayesreg.specification.priors.hyperparameters import Unknowns
from bayesreg.specification.priors.scales import log_bell
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Response, Rows
from bayesreg.specification.simulate import population


@dataclass(frozen=True, eq=False)
class OwnEffects:
    """n rows in S draws, whose η = centre + loadings @ z for D standard normal effects z."""

    drawn: Observations  # With the effects as they were drawn.
    response: Response
    centre: Floats  # (S, n)
    loadings: Floats  # (S, n, D)
    is_gaussian: bool

    @classmethod
    def each(
        cls, resolved: ResolvedModel, rows: Rows, draws: Unknowns, sets: Sequence[Integers]
    ) -> Iterator["OwnEffects"]:
        """For each set of row positions. It owns the levels that have no rows outside it."""
        sizes = [np.bincount(group.codes) for group in rows.groups]
        sources = [population(resolved, group.term) for group in rows.groups]
        roots = [source and source.root(draws) for source in sources]
        for positions in sets:
            these = rows.take(positions)
            drawn = resolved.anchored(resolved.observations(these, draws))
            centre, parts = drawn.eta.copy(), [np.empty((*drawn.eta.shape, 0))]
            for group, size, source, root in zip(these.groups, sizes, sources, roots, strict=True):
                levels, counts = np.unique(group.codes, return_counts=True)
                for level in levels[counts == size[levels]] if source else ():
                    assert source and root is not None
                    values, width = group.values * (group.codes == level)[:, None], len(source.mean)
                    effects = draws["w"][:, group.term.start + level * width + np.arange(width)]
                    centre -= (effects - source.mean) @ values.T
                    parts.append(np.broadcast_to(values @ root, (*centre.shape, width)))
            loadings = np.concatenate(parts, axis=2)
            yield cls(drawn, these.response, centre, loadings, resolved.is_gaussian)

    def log_probability(self, counts: Floats) -> Floats:
        """log p(the rows | the other unknowns), (S,), if row i counts countsᵢ times."""
        return np.asarray(special.logsumexp([x for x, _ in self.nodes(counts)], axis=0))

    def nodes(self, counts: Floats) -> Iterator[tuple[Floats, Floats]]:
        """The log of each node's term (S,) in that integral, and η (S, n) there.

        The nodes lie about a Gaussian approximation, and are shifted at random in each draw.
        """
        from scipy.stats import qmc

        (draws, _, size), loadings = self.loadings.shape, self.loadings
        slopes, curvatures = (counts * x for x in self._quadratic)
        precision = np.eye(size) + loadings.mT @ (curvatures[..., None] * loadings)
        root = np.linalg.inv(np.linalg.cholesky(precision)).mT
        middle = np.matvec(root @ root.mT, np.vecmat(slopes, loadings))
        count = 16 * min(size, 4) ** 2 if size and not self.is_gaussian else 4 if size else 1
        count = 2 ** min(count.bit_length() - 1, 7)
        volume = np.log(np.diagonal(root, axis1=1, axis2=2)).sum(axis=1) - np.log(count)
        shifts = np.random.default_rng(0).random((draws, size))
        for point in qmc.Sobol(size, scramble=False).random(count):
            scores, log_density = self._scores((point + shifts) % 1)
            z = middle + np.matvec(root, scores)
            eta = self.centre + np.matvec(loadings, z)
            gain = np.sum(log_bell(z) - log_density, axis=1)
            yield self._log_probabilities(eta) @ counts + gain + volume, eta

    def _scores(self, uniforms: Floats) -> tuple[Floats, Floats]:
        """Points in each dimension, and their log density. Logistic tails cover a skewed shape."""
        if self.is_gaussian:
            return (scores := special.ndtri(uniforms)), log_bell(scores)
        scale = 0.57 + 0.3 / max(uniforms.shape[1], 1)
        return scale * special.logit(uniforms), np.log(uniforms * (1 - uniforms) / scale)

    def _log_probabilities(self, eta: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.maximum(replace(self.drawn, eta=eta).log_probability(self.response), -1e300)

    @cached_property
    def _quadratic(self) -> tuple[Floats, Floats]:
        """The slope at `centre` and the curvature of a parabola through each log likelihood."""
        eta = self.drawn.eta
        mean, step = eta.mean(axis=0), np.sqrt(3) * np.maximum(eta.std(axis=0), 1e-100)
        low, middle, high = (
            self._log_probabilities(np.broadcast_to(mean + k * step, eta.shape)) for k in (-1, 0, 1)
        )
        curvatures = np.maximum(2 * middle - low - high, 0) / step**2
        return (high - low) / (2 * step) - curvatures * (self.centre - mean), curvatures
