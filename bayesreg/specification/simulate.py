"""The model run forwards: draws from the priors, and observations given the unknowns.

A set of draws is a dict of arrays that share their leading shape, written ... below:

    w              (..., M)
    sigma          (...)       unless it is known
    sd(label)      (...)       and every other entry of θ, under its name in a summary
    gamma          (..., G)    the coefficients of a noise formula, as `zeros` holds those of zeros=
    cutpoints      (..., K − 1)  for centred columns; `scalars` has them as they are reported
    global(label)  (...)       a horseshoe's τ, with slab(label) for c and local(label) for λ
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.linalg import solve_triangular

from bayesreg.common.arrays import Floats
from bayesreg.errors import BayesregError
from bayesreg.specification.likelihoods import Observations
from bayesreg.specification.noise.simulate import correlated_noise
from bayesreg.specification.priors import scales
from bayesreg.specification.priors.blocks import (
    CorrelatedBlock,
    FlatBlock,
    GaussianBlock,
    HorseshoeBlock,
    LaplaceBlock,
    LearnedBlock,
    PriorBlock,
    RelatedBlock,
)
from bayesreg.specification.priors.distributions import (
    draw_scale,
    log_bell,
    log_scale_density,
)
from bayesreg.specification.priors.hyperparameters import Unknowns, variable_name
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Rows


def horseshoe_names(block: HorseshoeBlock) -> tuple[str, str, str]:
    """What τ, c and λ are called in draws."""
    label = variable_name(block.label)
    return f"global({label})", f"slab({label})", f"local({label})"


def slab_prior(block: HorseshoeBlock) -> scales.GammaPrecision:
    """c² ~ InverseGamma(df/2, df slab_scale²/2), as a prior on the scale c."""
    return scales.GammaPrecision(block.slab_df / 2, block.slab_df / 2 * block.slab_scale**2)


def sigma_of(resolved: ResolvedModel, unknowns: Unknowns) -> Floats:
    """σ in each draw, whether it is known or not."""
    if isinstance(resolved.noise.baseline, scales.Known):
        return np.full(unknowns["w"].shape[:-1], resolved.noise.baseline.sigma)
    return unknowns["sigma"]


def scalars(resolved: ResolvedModel, unknowns: Unknowns) -> dict[str, Floats]:
    """The unknowns beside w, one by one and θ first, less a horseshoe's local scales."""
    named = {name: x for name, x in unknowns.items() if x.ndim < unknowns["w"].ndim}
    for part in resolved.theta.parts:
        named |= zip(part.names, np.moveaxis(part.read(unknowns), -1, 0), strict=True)
    named |= resolved.cutpoints.reported(unknowns) if resolved.cutpoints else {}
    order = dict.fromkeys([*resolved.theta.names, *named])
    # A column of the user's may be called df too.
    return {f"{name}(noise)" if name in resolved.names else name: named[name] for name in order}


def noise_scale(resolved: ResolvedModel, rows: Rows, unknowns: Unknowns) -> Floats:
    """σᵢ in each draw, (..., N)."""
    scale = sigma_of(resolved, unknowns)[..., None]
    if resolved.noise.varying and rows.noise_phi is not None:
        scale = resolved.noise.varying.sd(scale, rows.noise_phi, unknowns)
    if rows.weights is not None:
        scale = scale / np.sqrt(rows.weights)
    return np.broadcast_to(scale, (*scale.shape[:-1], len(rows)))


def observation_model(resolved: ResolvedModel, rows: Rows, posterior: Unknowns) -> Observations:
    """The distribution of the response at the rows, given each draw."""
    correlated = None
    if resolved.noise.correlation and rows.series:
        correlated = partial(correlated_noise, resolved.noise.correlation, rows.series, posterior)
    likelihood, scale = resolved.likelihood, noise_scale(resolved, rows, posterior)
    parameters = resolved.parameters_in(posterior, rows)
    eta, trials = rows.eta(posterior["w"]), rows.response.n_trials
    return Observations(likelihood, eta, scale, parameters, trials, correlated)


def anchored(resolved: ResolvedModel, each: Observations) -> Observations:
    """The same distributions, with an ordinal η measured from a cutpoint.

    If an input lies far from zero, η and the cutpoints vary together from draw to draw, so η's own
    spread would say nothing of the row.
    """
    if not (cutpoints := resolved.cutpoints):
        return each
    origin = each.parameters[cutpoints.names[cutpoints.anchor]]
    moved = {name: x - origin for name, x in each.parameters.items()}
    return replace(each, eta=each.eta - origin, parameters=moved)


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
    sigma = sigma_of(resolved, drawn)
    for block in resolved.blocks:
        size = (*shape, len(block.columns))
        if isinstance(block, LaplaceBlock):
            u[..., block.columns] = rng.laplace(0, block.scale, size)
            continue
        if isinstance(block, CorrelatedBlock):
            root = _level_root(block, drawn)
            effects = rng.standard_normal(size).reshape(*shape, -1, root.shape[-1]) @ root.mT
            u[..., block.columns] = effects.reshape(size)
            continue
        if isinstance(block, HorseshoeBlock):
            overall, slab, local = horseshoe_names(block)
            drawn[overall] = block.sparsity * sigma * np.abs(rng.standard_cauchy(shape))
            drawn[slab] = draw_scale(slab_prior(block), shape, rng)
            drawn[local] = np.abs(rng.standard_cauchy(size))
        noise = _spread(resolved, block, drawn) * rng.standard_normal(size)
        u[..., block.columns] = _coloured(block, noise)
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
        name, values = "w", u[..., block.columns]
        if isinstance(block, CorrelatedBlock):
            root = _level_root(block, posterior)
            levels = values.reshape(*root.shape[:-2], -1, root.shape[-1])
            each = log_bell(np.linalg.solve(root, levels.mT)).sum(axis=(-2, -1))
            volume = levels.shape[-2] * np.linalg.slogdet(root).logabsdet
            terms[f"w | {block.covariance.names[0]}"] = each - volume
            continue
        if isinstance(block, LearnedBlock):
            name = f"w | {block.scale.name}"
        elif isinstance(block, HorseshoeBlock):
            overall, slab, local = horseshoe_names(block)
            name, unit = f"w | {local}", block.sparsity * sigma_of(resolved, posterior)
            cauchy = scales.HalfCauchy(1)
            terms[overall] = log_scale_density(cauchy, posterior[overall] / unit) - np.log(unit)
            terms[slab] = log_scale_density(slab_prior(block), posterior[slab])
            terms[local] = log_scale_density(cauchy, posterior[local]).sum(axis=-1)
        density = _log_block(block, values, _spread(resolved, block, posterior))
        terms[name] = terms.get(name, 0.0) + density
    return terms


def _level_root(block: CorrelatedBlock, unknowns: Unknowns) -> Floats:
    """A root (..., K, K) of the covariance of one level's effects."""
    covariance = block.covariance
    return covariance.root(covariance.unconstrained(covariance.read(unknowns)))


def _spread(resolved: ResolvedModel, block: PriorBlock, unknowns: Unknowns) -> Floats:
    """The part of a Gaussian block's sd that depends on the unknowns, (..., 1 or K)."""
    if isinstance(block, HorseshoeBlock):
        overall, slab, local = (unknowns[name] for name in horseshoe_names(block))
        return 1 / np.hypot(1 / slab[..., None], 1 / (overall[..., None] * local)) / block.spread
    spread = (
        unknowns[block.scale.name][..., None] if isinstance(block, LearnedBlock) else np.ones(1)
    )
    return spread * sigma_of(resolved, unknowns)[..., None] if resolved.scaled else spread


def _coloured(block: PriorBlock, noise: Floats) -> Floats:
    if isinstance(block, GaussianBlock | RelatedBlock):
        noise = noise * block.root if block.root.ndim == 1 else noise @ block.root.T
    return noise + getattr(block, "mean", 0.0)


def _log_block(block: PriorBlock, values: Floats, spread: Floats) -> Floats:
    if isinstance(block, FlatBlock):
        return np.zeros(values.shape[:-1])
    if isinstance(block, LaplaceBlock):
        return np.asarray(-np.sum(np.abs(values) / block.scale + np.log(2 * block.scale), axis=-1))
    values, root = values - getattr(block, "mean", 0.0), getattr(block, "root", np.ones(1))
    if root.ndim == 2:
        flat = solve_triangular(root, values.reshape(-1, len(root)).T, lower=True)
        values, root = flat.T.reshape(values.shape) * np.diag(root), np.diag(root)
    return np.asarray(np.sum(log_bell(values / root / spread) - np.log(root * spread), axis=-1))
