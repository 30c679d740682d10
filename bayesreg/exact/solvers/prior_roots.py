"""The prior on the coefficients at S values of θ: u ~ N(mean, ΛΛᵀ), with Λ in small blocks."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from bayesreg.common.arrays import Floats, Integers
from bayesreg.specification.priors import blocks
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import GroupTerm


class InverseRoot(NamedTuple):
    """Λ⁻¹ for L sets of K columns, as `matrices` over `scales`."""

    columns: Integers  # (L, K)
    matrices: Floats  # (S or 1, L or 1, K, K)
    squares: Floats  # matricesᵀmatrices
    scales: Floats  # (S, L or 1, 1, 1)
    log_determinant: Floats  # (S,): of all L together.


class PriorRoots:
    """Λ(θ). Its methods take θ in unconstrained form, x (S, D)."""

    def __init__(self, resolved: ResolvedModel) -> None:
        self.resolved, size = resolved, len(resolved.names)
        self.mean = np.zeros(size)
        self.flat = np.zeros(size, dtype=bool)
        # A column with an independent prior has the sd `units` × exp(x[`entries`]), or `units`
        # alone where its entry is −1. The unit is NaN for any other column.
        self.units, self.entries = np.full(size, np.nan), np.full(size, -1)
        self.correlated: list[blocks.CorrelatedBlock] = []
        self.full: list[blocks.GaussianBlock | blocks.RelatedBlock] = []
        for block in resolved.blocks:
            self.mean[block.columns] = getattr(block, "mean", 0.0)
            match block:
                case blocks.FlatBlock():
                    self.flat[block.columns] = True
                case blocks.GaussianBlock() if block.root.ndim == 1:
                    self.units[block.columns] = block.root
                case blocks.GaussianBlock() | blocks.RelatedBlock():
                    self.full.append(block)
                case blocks.LearnedBlock():
                    self.units[block.columns] = 1
                    self.entries[block.columns] = resolved.theta.places[block.scale].start
                case blocks.CorrelatedBlock():
                    self.correlated.append(block)

    def _multiplier(self, x: Floats) -> Floats:
        return self.resolved.sigma_at(x) if self.resolved.scaled else np.ones(len(x))

    def _factor(self, full: blocks.GaussianBlock | blocks.RelatedBlock, x: Floats) -> Floats:
        """What multiplies a full block's root, (S,)."""
        if isinstance(full, blocks.RelatedBlock):
            return np.exp(x[:, self.resolved.theta.entry(full.scale.name)])
        return self._multiplier(x)

    @cached_property
    def _full_inverses(self) -> list[InverseRoot]:
        """At a scale of 1. Each costs K³."""
        inverses = (solve_triangular(x.root, np.eye(len(x.root)), lower=True) for x in self.full)
        return [
            _repeated(x.columns, each[None]) for x, each in zip(self.full, inverses, strict=True)
        ]

    def effective_parameters(self, x: Floats, columns: Integers, variances: Floats) -> Floats:
        """How many of some coefficients the rows determine (S,), from their variances (S, n).

        A coefficient with an independent prior counts 1 − its posterior variance / its prior's.
        Any other counts 1.
        """
        return np.asarray(np.sum(1 - np.nan_to_num(variances / self.sd(x, columns) ** 2), axis=1))

    def sd(self, x: Floats, columns: Integers) -> Floats:
        """The prior sds (S, n) of some columns whose priors are independent."""
        scales = np.column_stack([np.exp(x), np.ones(len(x))]) * self._multiplier(x)[:, None]
        return np.asarray(self.units[columns] * scales[:, self.entries[columns]])

    def draw(self, x: Floats, count: int, rng: np.random.Generator) -> Floats:
        """Λξ (count, M) at one θ, x (1, D). Flat columns stay at zero."""
        scores = rng.standard_normal((count, len(self.mean)))
        drawn = np.nan_to_num(self.sd(x, np.arange(len(self.mean)))) * scores
        for full in self.full:
            drawn[:, full.columns] = scores[:, full.columns] @ full.root.T * self._factor(full, x)
        for block in self.correlated:
            root = block.covariance.root(self._own(block, x))[0]
            levels = block.columns.reshape(-1, len(root))
            drawn[:, levels] = scores[:, levels] @ root.T
        return np.asarray(drawn)

    def _own(self, block: blocks.CorrelatedBlock, x: Floats) -> Floats:
        return x[:, self.resolved.theta.places[block.covariance]]

    def is_related(self, term: GroupTerm) -> bool:
        return any(np.array_equal(x.columns, term.columns[:, 0]) for x in self.full)

    def inverses(self, x: Floats, among: Integers) -> list[InverseRoot]:
        """Λ⁻¹ for the columns `among`, less the flat ones. They must not split a block."""
        single = among[~np.isnan(self.units[among])]
        sd = self.sd(x, single)
        one, volume = np.ones((1, 1, 1, 1)), -np.log(sd).sum(axis=1)
        found = [InverseRoot(single[:, None], one, one, sd[:, :, None, None], volume)]
        for full, unit in zip(self.full, self._full_inverses, strict=True):
            if full.columns[0] in among:
                scales = self._factor(full, x)
                volume = unit.log_determinant - len(full.columns) * np.log(scales)
                found.append(
                    unit._replace(scales=scales[:, None, None, None], log_determinant=volume)
                )
        for block in (block for block in self.correlated if block.columns[0] in among):
            inverse = np.linalg.inv(block.covariance.centred_root(self._own(block, x)).mT).mT
            found.append(_repeated(block.columns, inverse, block.covariance.to_effects))
        return found


def _repeated(columns: Integers, triangles: Floats, basis: Floats | None = None) -> InverseRoot:
    """The same triangle (S, K, K) for each set. It acts in a `basis` whose determinant is 1."""
    sets = columns.reshape(-1, triangles.shape[-1])
    logs = np.log(np.diagonal(triangles, axis1=1, axis2=2)).sum(axis=1)
    matrices = (triangles if basis is None else triangles @ np.linalg.inv(basis))[:, None]
    ones = np.ones((len(triangles), 1, 1, 1))
    return InverseRoot(sets, matrices, matrices.mT @ matrices, ones, len(sets) * logs)
