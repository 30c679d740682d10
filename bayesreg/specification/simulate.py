"""The priors run forwards: draws of all the unknowns, their density, and a group's new levels."""

from dataclasses import dataclass
from math import prod

import numpy as np
from scipy.linalg import solve_triangular

from bayesreg.common.arrays import Floats
from bayesreg.errors import BayesregError
from bayesreg.specification.priors import blocks
from bayesreg.specification.priors.hyperparameters import Scale, Theta, Unknowns
from bayesreg.specification.priors.scales import HalfCauchy, Known, in_logs, log_bell
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import GroupTerm


def prior_draws(
    resolved: ResolvedModel, shape: int | tuple[int, ...], rng: np.random.Generator
) -> dict[str, Floats]:
    """Independent draws of every unknown from priors that are proper."""
    if not resolved.proper:
        raise BayesregError(
            "Flat and Jeffreys priors are improper, so no data can be simulated from them. "
            "Use proper priors, such as the defaults."
        )
    shape = (shape,) if isinstance(shape, int) else shape
    u = np.empty((*shape, len(resolved.names)))
    drawn: dict[str, Floats] = {"w": u}
    for part in resolved.theta.parts:
        drawn |= part.named(part.draw(shape, rng))
    for block in resolved.blocks:
        size = (*shape, len(block.columns))
        if isinstance(block, blocks.HorseshoeBlock):
            overall, slab, local = block.names
            unit = block.sparsity * resolved.sigma_in(drawn)
            drawn[overall] = unit * np.abs(rng.standard_cauchy(shape))
            drawn[slab] = in_logs(block.slab_prior).draw(rng, shape)
            drawn[local] = np.abs(rng.standard_cauchy(size))
        standard = rng.laplace if isinstance(block, blocks.LaplaceBlock) else rng.standard_normal
        z = standard(size=size)
        if (root := _root(block, drawn)).ndim > 1:
            z = (z.reshape(*root.shape[:-2], -1, root.shape[-1]) @ root.mT).reshape(size)
        else:
            z *= root
        u[..., block.columns] = getattr(block, "mean", 0.0) + _spread(resolved, block, drawn) * z
    return drawn | {"w": resolved.w_from(u)}


def log_prior(resolved: ResolvedModel, posterior: Unknowns) -> dict[str, Floats]:
    """The terms, each of shape (...), that sum to the log prior density of the draws.

    Every scale's density is in the scale itself, not in its precision. Coefficients with a learned
    or horseshoe spread have terms of their own, named "w | …", for power-scaling to leave out.
    """
    u, terms = resolved.u_from(posterior["w"]), dict[str, Floats]()
    for part in resolved.theta.parts:
        values = part.read(posterior)
        terms[next(iter(part.named(values)))] = part.log_prior(values)
    for block in resolved.blocks:
        name = next((f"w | {part.names[0]}" for part in block.hyperparameters), "w")
        if isinstance(block, blocks.HorseshoeBlock):
            overall, slab, local = block.names
            name, unit = f"w | {local}", block.sparsity * resolved.sigma_in(posterior)
            cauchy = Scale("", HalfCauchy(1)).log_prior
            terms[overall] = cauchy((posterior[overall] / unit)[..., None]) - np.log(unit)
            terms[slab] = Scale(slab, block.slab_prior).log_prior(posterior[slab][..., None])
            terms[local] = cauchy(posterior[local][..., None]).sum(axis=-1)
        spread = _spread(resolved, block, posterior)
        z = (u[..., block.columns] - getattr(block, "mean", 0.0)) / spread
        density = _log_density(block, z, _root(block, posterior))
        terms[name] = terms.get(name, 0.0) + density - np.log(spread * np.ones(z.shape)).sum(-1)
    return terms


def _spread(resolved: ResolvedModel, block: blocks.PriorBlock, unknowns: Unknowns) -> Floats:
    """The scales that multiply a block's `_root`, (..., 1 or K)."""
    if isinstance(block, blocks.HorseshoeBlock):
        overall, slab, local = (unknowns[name] for name in block.names)
        return 1 / np.hypot(1 / slab[..., None], 1 / (overall[..., None] * local)) / block.spread
    spread = block.scale.read(unknowns) if isinstance(block, blocks.LearnedBlock) else np.ones(1)
    return spread * resolved.sigma_in(unknowns)[..., None] if resolved.scaled else spread


def _root(block: blocks.PriorBlock, unknowns: Unknowns) -> Floats:
    """A diagonal (1 or K,), a triangle (K, K), or that of each level's k effects (..., k, k)."""
    if isinstance(block, blocks.CorrelatedBlock):
        return block.covariance.root_in(unknowns)
    if isinstance(block, blocks.LaplaceBlock):
        return block.scale
    return getattr(block, "root", np.ones(1))


def _log_density(block: blocks.PriorBlock, z: Floats, root: Floats) -> Floats:
    """Of values (..., K) that are the root times standard ones."""
    if isinstance(block, blocks.FlatBlock):
        return np.zeros(z.shape[:-1])
    if isinstance(block, blocks.LaplaceBlock):
        return np.asarray(-np.sum(np.abs(z) / root + np.log(2 * root), axis=-1))
    if root.ndim == 1:
        return np.asarray(np.sum(log_bell(z / root) - np.log(root), axis=-1))
    sets = z.reshape(*root.shape[:-2], -1, root.shape[-1]).mT
    if isinstance(block, blocks.CorrelatedBlock):
        white, volume = np.linalg.solve(root, sets), np.linalg.slogdet(root).logabsdet
    else:
        white, volume = solve_triangular(root, sets, lower=True), np.log(np.diag(root)).sum()
    count = z.shape[-1] // root.shape[-1]
    return np.asarray(log_bell(white).mT.reshape(z.shape).sum(axis=-1) - count * volume)


@dataclass(frozen=True, eq=False)
class Population:
    """The Gaussian that a level's K effects come from, and so those of a level never seen."""

    mean: Floats  # (K,)
    units: Floats  # (K,)
    scales: tuple[tuple[str, ...], ...]  # The names of what multiplies each effect's unit.
    correlated: blocks.Covariance | None = None

    def root(self, unknowns: Unknowns) -> Floats:
        """Λ (S or 1, K, K) in S draws, such that the covariance is ΛΛᵀ."""
        if self.correlated:
            return self.correlated.root_in(unknowns)
        sds = [prod((unknowns[name] for name in names), start=np.ones(1)) for names in self.scales]
        return np.asarray(np.stack(np.broadcast_arrays(*sds), 1)[:, None] * np.diag(self.units))

    def root_at(self, theta: Theta, x: Floats) -> Floats:
        """Λ (S, K, K) at the unconstrained x (S, D).

        Far from a slope's origin the reported correlation rounds to ±1, and x has its digits.
        """
        if correlated := self.correlated:
            return correlated.root(x[:, theta.places[correlated]])
        logs = [x[:, [theta.entry(name) for name in names]].sum(axis=1) for names in self.scales]
        return np.asarray(np.exp(np.column_stack(logs))[:, None] * np.diag(self.units))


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
        split = within.sum() < len(columns)
        if isinstance(block, blocks.CorrelatedBlock):
            size, covariance = len(term.effects), block.covariance
            names = tuple((name,) for name in covariance.names[:size])
            return Population(np.zeros(size), np.ones(size), names, covariance)
        if not isinstance(block, blocks.LearnedBlock | blocks.GaussianBlock) or split:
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
