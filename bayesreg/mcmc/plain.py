"""The model as a PyMC user would write it: one distribution for each prior, one for the rows."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesreg.specification.priors import scales
from bayesreg.specification.priors.resolved import (
    GaussianBlock,
    HorseshoeBlock,
    LaplaceBlock,
    LearnedBlock,
    PriorBlock,
    Priors,
)
from bayesreg.specification.priors.simulate import DF_RATE, DF_SHAPE, horseshoe_names, slab_prior
from bayesreg.specification.rows import Rows


def declare(priors: Priors, rows: Rows) -> Any:
    """The `pm.Model`. Its variables are named as in draws, and the response is `t`."""
    with pm.Model(coords={"term": priors.names, "row": np.arange(len(rows))}) as model:
        sigma = _scale("sigma", priors.noise.baseline, precision="beta")
        if "sigma" in model.named_vars and "beta" not in model.named_vars:
            pm.Deterministic("beta", sigma**-2)
        w = _weights(priors, sigma)

        noise = sigma if rows.weights is None else sigma / np.sqrt(rows.weights)
        if (curve := priors.noise.curve) and rows.noise_phi is not None:
            model.add_coord("noise_term", curve.gamma.columns)
            gamma = pm.MvNormal("gamma", curve.gamma.mean, chol=curve.gamma.root, dims="noise_term")
            noise = noise * pt.exp(pt.dot(rows.noise_phi - curve.centre, gamma))

        observed = {"mu": pt.dot(rows.phi, w), "sigma": noise, "observed": rows.target}
        if priors.likelihood:
            df = _exactly(priors.likelihood.df) if priors.likelihood.df else _learned_df()
            pm.StudentT("t", nu=df, **observed, dims="row")
        else:
            pm.Normal("t", **observed, dims="row")
    return model


def _exactly(number: float) -> Any:
    """PyTensor would narrow a round Python float to 32 bits, and its logarithm with it."""
    return pt.constant(number, dtype="float64")


def _learned_df() -> Any:
    return pm.Gamma("df", alpha=_exactly(DF_SHAPE), beta=_exactly(DF_RATE))


def _scale(name: str, prior: scales.ScalePrior, *, precision: str | None = None) -> Any:
    match prior:
        case scales.Known():
            return _exactly(prior.sigma)
        case scales.GammaPrecision(shape, rate):
            precision = precision or f"precision of {name}"
            beta = pm.Gamma(precision, alpha=_exactly(shape), beta=_exactly(rate))
            return pm.Deterministic(name, beta**-0.5)
        case scales.HalfNormal(scale):
            return pm.HalfNormal(name, sigma=_exactly(scale))
        case scales.FlooredHalfNormal(scale, floor):
            value = pm.HalfNormal(name, sigma=_exactly(scale))
            pm.Potential(f"floor of {name}", _exactly(floor / scale) - (floor / value) ** 2 / 2)
            return value
        case scales.HalfCauchy(scale):
            return pm.HalfCauchy(name, beta=_exactly(scale))
        case scales.HalfStudentT(df, scale):
            return pm.HalfStudentT(name, nu=_exactly(df), sigma=_exactly(scale))
        case scales.Exponential(scale=scale):
            return pm.Exponential(name, scale=_exactly(scale))
    value = pm.HalfFlat(name)
    if isinstance(prior, scales.Jeffreys):
        pm.Potential(f"Jeffreys on {name}", -pt.log(value))
    return value


def _weights(priors: Priors, sigma: Any) -> Any:
    if len(priors.blocks) == 1 and priors.projection is None:
        return _block("w", priors.blocks[0], priors, sigma, "term")
    parts = []
    for block in priors.blocks:
        centred = priors.projection is not None and priors.projection[block.columns].nnz
        name = f"w[{block.label}{' at the centre' if centred else ''}]"
        # PyMC reserves "/" and "::" in names.
        name = name.replace("/", "÷").replace("::", "∷")
        parts.append(_block(name, block, priors, sigma, None))
    order = np.argsort(np.concatenate([block.columns for block in priors.blocks]))
    w = pt.concatenate(parts)[order]
    if priors.projection is not None:
        moved = np.unique(priors.projection.nonzero()[0])
        w = w[moved].inc(-pt.dot(priors.projection[moved].toarray(), w))
    return pm.Deterministic("w", w, dims="term")


def _block(name: str, block: PriorBlock, priors: Priors, sigma: Any, dims: str | None) -> Any:
    factor, size = sigma if priors.scaled else 1.0, len(block.columns)
    match block:
        case GaussianBlock():
            return _gaussian(name, block, factor, dims)
        case LearnedBlock():
            sd = factor * _scale(block.scale.name, block.scale.prior)
            return pm.Normal(name, mu=block.mean, sigma=sd, dims=dims)
        case LaplaceBlock():
            return pm.Laplace(name, mu=0, b=block.scale, dims=dims)
        case HorseshoeBlock():
            overall, slab, local = horseshoe_names(block)
            tau = pm.HalfCauchy(overall, beta=block.sparsity * sigma)
            c = _scale(slab, slab_prior(block))
            spike = tau * pm.HalfCauchy(local, beta=_exactly(1), shape=size)
            sd = c * spike / pt.sqrt(c**2 + spike**2) / block.spread
            return pm.Normal(name, mu=0, sigma=sd, dims=dims)
    return pm.Flat(name, shape=size, dims=dims)


def _gaussian(name: str, block: GaussianBlock, factor: Any, dims: str | None) -> Any:
    if block.root.ndim == 1:
        return pm.Normal(name, mu=block.mean, sigma=factor * block.root, dims=dims)
    return pm.MvNormal(name, mu=block.mean, chol=factor * block.root, dims=dims)
