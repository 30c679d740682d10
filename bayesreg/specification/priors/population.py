"""The distribution that a group's levels come from, and so that of a level never seen."""

from dataclasses import dataclass

import numpy as np

from bayesreg.common.arrays import Floats
from bayesreg.specification.priors.blocks import CorrelatedBlock, GaussianBlock, LearnedBlock
from bayesreg.specification.priors.covariances import Covariance
from bayesreg.specification.priors.hyperparameters import Theta, Unknowns
from bayesreg.specification.priors.scales import Known
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import GroupTerm


@dataclass(frozen=True, eq=False)
class Population:
    """A level's K effects are Gaussian. Unless correlated, each sd is a unit times some scales."""

    mean: Floats  # (K,)
    units: Floats  # (K,)
    scales: tuple[tuple[str, ...], ...]  # The names of each effect's.
    correlated: Covariance | None = None

    def root(self, unknowns: Unknowns) -> Floats:
        """Λ (S or 1, K, K) in S draws, such that the covariance is ΛΛᵀ."""
        if correlated := self.correlated:
            return correlated.root(correlated.unconstrained(correlated.read(unknowns)))
        sds = [
            np.prod([unknowns[name] for name in names] or [np.ones(1)], axis=0)
            for names in self.scales
        ]
        return np.asarray(
            np.stack(np.broadcast_arrays(*sds), axis=1)[:, None] * np.diag(self.units)
        )

    def root_at(self, theta: Theta, x: Floats) -> Floats:
        """Λ (S, K, K) at the unconstrained x (S, D).

        Far from a slope's origin the reported correlation rounds to ±1, and x has its digits.
        """
        if correlated := self.correlated:
            return correlated.root(x[:, theta.place(correlated)])
        root = self.root(theta.named(x))
        return np.broadcast_to(root, (len(x), *root.shape[1:]))


def population(
    resolved: ResolvedModel, term: GroupTerm, unrelated: bool = False
) -> Population | None:
    """What a term's levels are independent draws from; None if the priors treat them unalike.

    For related levels, `unrelated` asks for one that has their mean variance and no relatives.
    """
    means, units, scales = [], [], []
    for columns in term.columns.T if term.levels else ():
        block = next(block for block in resolved.blocks if columns[0] in block.columns)
        within = np.isin(block.columns, columns)
        if isinstance(block, CorrelatedBlock):
            size, covariance = len(term.effects), block.covariance
            names = tuple((name,) for name in covariance.names[:size])
            return Population(np.zeros(size), np.ones(size), names, covariance)
        if not isinstance(block, LearnedBlock | GaussianBlock) or within.sum() < len(columns):
            return None
        sds = getattr(block, "root", np.ones(len(within)))
        if unrelated and sds.ndim > 1 and within.all():
            sds = np.full(len(sds), np.linalg.norm(sds) / np.sqrt(len(sds)))
        if sds.ndim > 1 or np.ptp(sds[within]) or np.ptp(block.mean[within]):
            return None
        unit, own = sds[within][0], [name for part in block.hyperparameters for name in part.names]
        if resolved.scaled and isinstance(baseline := resolved.noise.baseline, Known):
            unit *= baseline.sigma
        elif resolved.scaled:
            own.append("sigma")
        means.append(block.mean[within][0])
        units.append(unit)
        scales.append(tuple(own))
    return Population(np.array(means), np.array(units), tuple(scales)) if means else None
