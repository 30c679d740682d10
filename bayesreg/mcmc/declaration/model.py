"""The model as a PyMC user would write it: one distribution for each prior, one for the rows."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesreg.mcmc.declaration.noise import declare_noise
from bayesreg.mcmc.declaration.response import CENTRED_CUTPOINTS, declare_response
from bayesreg.mcmc.declaration.scales import declare_scale, exactly
from bayesreg.mcmc.settings import double_precision
from bayesreg.specification.priors.blocks import (
    CorrelatedBlock,
    GaussianBlock,
    HorseshoeBlock,
    LaplaceBlock,
    LearnedBlock,
    PriorBlock,
    RelatedBlock,
)
from bayesreg.specification.priors.covariances import Covariance
from bayesreg.specification.priors.hyperparameters import variable_name
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Rows


def declare(resolved: ResolvedModel, rows: Rows) -> Any:
    """The `pm.Model`. Its variables are named as in draws, and the response is `t`."""
    rows = resolved.centred(rows)
    coords = {"term": resolved.names, "row": np.arange(len(rows))}
    with double_precision(), pm.Model(coords=coords) as model:
        sigma = declare_scale("sigma", resolved.noise.baseline)
        if "sigma" in model.named_vars and "beta" not in model.named_vars:
            pm.Deterministic("beta", sigma**-2)
        w = _coefficients(resolved, sigma)

        curve = pt.dot(rows.fixed_phi, w[rows.fixed_columns] if rows.groups else w)
        for group in rows.groups:
            by_level = w[group.term.columns]
            curve += pt.sum(by_level[group.codes] * group.values, axis=1)
        sd = declare_noise(resolved, rows, sigma)
        declare_response(resolved, rows, rows.with_offset(curve), sd)
        if cutpoints := resolved.cutpoints:
            model.add_coord("cutpoints_term", cutpoints.names)
            reported = model[CENTRED_CUTPOINTS] + pt.dot(w, cutpoints.centre)
            pm.Deterministic("cutpoints", reported, dims="cutpoints_term")
    return model


def block_name(resolved: ResolvedModel, block: PriorBlock) -> str:
    """The variable that holds a block's coefficients, in the form on which its prior is stated."""
    if _is_all_of_w(resolved):
        return "w"
    centred = resolved.projection is not None and resolved.projection[block.columns].nnz
    if isinstance(block, CorrelatedBlock):
        centred = _is_centred(block.covariance)
    # PyMC reserves "/" and "::" in names.
    return variable_name(f"w[{block.label}{' at the centre' if centred else ''}]").replace(
        "::", "∷"
    )


def covariance_names(covariance: Covariance) -> tuple[list[str], str]:
    """The free variables of a covariance: each sd, and the correlations' Cholesky factor."""
    sds = covariance.names[: len(covariance.effects)]
    factor = variable_name(f"chol({', '.join(covariance.effects)} | {covariance.factor})")
    return [f"{sd} at the centre" if _is_centred(covariance) else sd for sd in sds], factor


def _is_centred(covariance: Covariance) -> bool:
    return not np.array_equal(covariance.to_effects, np.eye(len(covariance.effects)))


def _is_all_of_w(resolved: ResolvedModel) -> bool:
    one = len(resolved.blocks) == 1 and not isinstance(resolved.blocks[0], CorrelatedBlock)
    return one and resolved.projection is None


def _coefficients(resolved: ResolvedModel, sigma: Any) -> Any:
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


def _block(block: PriorBlock, resolved: ResolvedModel, sigma: Any, dims: str | None) -> Any:
    name, size = block_name(resolved, block), len(block.columns)
    factor = sigma if resolved.scaled else 1.0
    match block:
        case GaussianBlock() if block.root.ndim == 1:
            return pm.Normal(name, mu=block.mean, sigma=factor * block.root, dims=dims)
        case GaussianBlock():
            return pm.MvNormal(name, mu=block.mean, chol=factor * block.root, dims=dims)
        case LearnedBlock():
            sd = factor * declare_scale(block.scale.name, block.scale.prior)
            if isinstance(block, RelatedBlock):
                return pm.MvNormal(name, mu=block.mean, chol=sd * block.root, dims=dims)
            return pm.Normal(name, mu=block.mean, sigma=sd, dims=dims)
        case CorrelatedBlock(covariance=covariance):
            shape = size // len(covariance.effects), len(covariance.effects)
            by_level = pm.MvNormal(name, mu=0, chol=_covariance_root(covariance), shape=shape)
            return pt.dot(by_level, covariance.to_effects.T).ravel()
        case LaplaceBlock():
            return pm.Laplace(name, mu=0, b=block.scale, dims=dims)
        case HorseshoeBlock():
            overall, slab, local = block.names
            tau = pm.HalfCauchy(overall, beta=block.sparsity * sigma)
            c = declare_scale(slab, block.slab_prior)
            spike = tau * pm.HalfCauchy(local, beta=exactly(1), shape=size)
            sd = c * spike / pt.sqrt(c**2 + spike**2) / block.spread
            return pm.Normal(name, mu=0, sigma=sd, dims=dims)
    return pm.Flat(name, shape=size, dims=dims)


def _covariance_root(covariance: Covariance) -> Any:
    """Unlike `LKJCholeskyCov`, `LKJCorr` lets each sd have a prior of its own kind."""
    size, (sd_names, factor_name) = len(covariance.effects), covariance_names(covariance)
    sds = pt.stack(list(map(declare_scale, sd_names, covariance.sd_priors)))
    root = sds[:, None] * pm.LKJCorr(factor_name, n=size, eta=exactly(covariance.eta))

    reported = pt.dot(covariance.to_effects, root)
    lengths = pt.sqrt(pt.sum(reported**2, axis=1))
    if _is_centred(covariance):
        for j, name in enumerate(covariance.names[:size]):
            pm.Deterministic(name, lengths[j])
    for name, (i, j) in zip(covariance.names[size:], covariance.pairs, strict=True):
        pm.Deterministic(name, pt.dot(reported[i], reported[j]) / (lengths[i] * lengths[j]))
    return root
