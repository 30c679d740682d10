"""The priors on the scales and on the coefficients, as PyMC variables."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesreg.specification.priors import blocks, scales
from bayesreg.specification.priors.hyperparameters import variable_name
from bayesreg.specification.resolved import ResolvedModel


def exactly(number: float) -> Any:
    """PyTensor would narrow a round Python float to 32 bits, and its logarithm with it."""
    return pt.constant(number, dtype="float64")


def declare_scale(name: str, prior: scales.ScalePrior | float) -> Any:
    match prior:
        case float():
            return exactly(prior)
        case scales.Known():
            return exactly(prior.sigma)
        case scales.GammaPrecision(shape, rate):
            precision = "beta" if name == "sigma" else f"precision of {name}"
            beta = pm.Gamma(precision, alpha=exactly(shape), beta=exactly(rate))
            return pm.Deterministic(name, beta**-0.5)
        case scales.GammaDensity(shape, rate):
            return pm.Gamma(name, alpha=exactly(shape), beta=exactly(rate))
        case scales.HalfNormal(scale):
            return pm.HalfNormal(name, sigma=exactly(scale))
        case scales.FlooredHalfNormal(scale, floor):
            value = pm.HalfNormal(name, sigma=exactly(scale))
            pm.Potential(f"floor of {name}", exactly(floor / scale) - (floor / value) ** 2 / 2)
            return value
        case scales.HalfCauchy(scale):
            return pm.HalfCauchy(name, beta=exactly(scale))
        case scales.HalfStudentT(df, scale):
            return pm.HalfStudentT(name, nu=exactly(df), sigma=exactly(scale))
        case scales.Exponential(scale=scale):
            return pm.Exponential(name, scale=exactly(scale))
    value = pm.HalfFlat(name)
    if isinstance(prior, scales.Jeffreys):
        pm.Potential(f"Jeffreys on {name}", -pt.log(value))
    return value


def _block_name(resolved: ResolvedModel, block: blocks.PriorBlock) -> str:
    """The variable that holds a block's coefficients, in the form on which its prior is stated."""
    if _is_all_of_w(resolved):
        return "w"
    centred = resolved.projection is not None and resolved.projection[block.columns].nnz
    if isinstance(block, blocks.CorrelatedBlock):
        centred = _is_centred(block.covariance)
    name = variable_name(f"w[{block.label}{' at the centre' if centred else ''}]")
    return name.replace("::", "∷")  # PyMC reserves it.


def _is_centred(covariance: blocks.Covariance) -> bool:
    return not np.array_equal(covariance.to_effects, np.eye(len(covariance.effects)))


def _is_all_of_w(resolved: ResolvedModel) -> bool:
    one = len(resolved.blocks) == 1 and not isinstance(resolved.blocks[0], blocks.CorrelatedBlock)
    return one and resolved.projection is None


def declare_coefficients(resolved: ResolvedModel, sigma: Any) -> Any:
    if not resolved.blocks:  # Ratings may have cutpoints alone.
        return pm.Deterministic("w", pt.zeros(0), dims="term")
    if _is_all_of_w(resolved):
        return _block(resolved.blocks[0], resolved, sigma, "term")
    parts = [_block(block, resolved, sigma, None) for block in resolved.blocks]
    order = np.argsort(np.concatenate([block.columns for block in resolved.blocks]))
    w = pt.concatenate(parts)[order]
    if resolved.projection is not None and resolved.projection.nnz:
        moved, moving = map(np.unique, resolved.projection.nonzero())
        w = w[moved].inc(-pt.dot(resolved.projection[moved][:, moving].toarray(), w[moving]))
    return pm.Deterministic("w", w, dims="term")


def _block(block: blocks.PriorBlock, resolved: ResolvedModel, sigma: Any, dims: str | None) -> Any:
    name, size = _block_name(resolved, block), len(block.columns)
    factor = sigma if resolved.scaled else 1.0
    match block:
        case blocks.GaussianBlock() if block.root.ndim == 1:
            return pm.Normal(name, mu=block.mean, sigma=factor * block.root, dims=dims)
        case blocks.GaussianBlock():
            return pm.MvNormal(name, mu=block.mean, chol=factor * block.root, dims=dims)
        case blocks.LearnedBlock():
            sd = factor * declare_scale(block.scale.name, block.scale.prior)
            if isinstance(block, blocks.RelatedBlock):
                return pm.MvNormal(name, mu=block.mean, chol=sd * block.root, dims=dims)
            return pm.Normal(name, mu=block.mean, sigma=sd, dims=dims)
        case blocks.CorrelatedBlock(covariance=covariance):
            shape = size // len(covariance.effects), len(covariance.effects)
            by_level = pm.MvNormal(name, mu=0, chol=_covariance_root(covariance), shape=shape)
            return pt.dot(by_level, covariance.to_effects.T).ravel()
        case blocks.LaplaceBlock():
            return pm.Laplace(name, mu=0, b=block.scale, dims=dims)
        case blocks.HorseshoeBlock():
            overall, slab, local = block.names
            tau = pm.HalfCauchy(overall, beta=block.sparsity * sigma)
            c = declare_scale(slab, block.slab_prior)
            spike = tau * pm.HalfCauchy(local, beta=exactly(1), shape=size)
            sd = c * spike / pt.sqrt(c**2 + spike**2) / block.spread
            return pm.Normal(name, mu=0, sigma=sd, dims=dims)
    return pm.Flat(name, shape=size, dims=dims)


def _covariance_root(covariance: blocks.Covariance) -> Any:
    """Unlike `LKJCholeskyCov`, `LKJCorr` lets each sd have a prior of its own kind."""
    size, place = len(covariance.effects), " at the centre" if _is_centred(covariance) else ""
    sds = map(declare_scale, (name + place for name in covariance.names), covariance.sd_priors)
    factor = variable_name(f"chol({', '.join(covariance.effects)} | {covariance.factor})")
    root = pt.stack([*sds])[:, None] * pm.LKJCorr(factor, n=size, eta=exactly(covariance.eta))

    reported = pt.dot(covariance.to_effects, root)
    lengths = pt.sqrt(pt.sum(reported**2, axis=1))
    if place:
        for j, name in enumerate(covariance.names[:size]):
            pm.Deterministic(name, lengths[j])
    for name, (i, j) in zip(covariance.names[size:], covariance.pairs, strict=True):
        pm.Deterministic(name, pt.dot(reported[i], reported[j]) / (lengths[i] * lengths[j]))
    return root
