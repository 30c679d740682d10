"""The model run forwards: draws from the priors, and observations given the unknowns.

A set of draws is a dict of arrays that share their leading shape, written ... below:

    w              (..., M)
    sigma          (...)       unless it is known
    sd(label)      (...)       each learned scale, under its block's name
    df             (...)       the degrees of freedom of Student-t noise, if they are learned
    gamma          (..., G)    the weights of a noise formula
    global(label)  (...)       a horseshoe's τ, with slab(label) for c and local(label) for λ
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.linalg import solve_triangular

from bayesreg.common.arrays import Floats
from bayesreg.errors import BayesregError
from bayesreg.specification.priors import scales
from bayesreg.specification.priors.resolved import (
    Block,
    FlatBlock,
    GaussianBlock,
    HorseshoeBlock,
    LaplaceBlock,
    LearnedBlock,
    Priors,
)
from bayesreg.specification.rows import Rows

type Unknowns = Mapping[str, Floats]

DF_SHAPE, DF_RATE = 2.0, 0.1  # Of the Gamma prior on learned degrees of freedom.


def horseshoe_names(block: HorseshoeBlock) -> tuple[str, str, str]:
    """What τ, c and λ are called in draws."""
    label = block.label.replace("/", "÷")  # netCDF refuses a slash in a variable's name.
    return f"global({label})", f"slab({label})", f"local({label})"


def slab_prior(block: HorseshoeBlock) -> scales.GammaPrecision:
    """c² ~ InverseGamma(df/2, df slab_scale²/2), as a prior on the scale c."""
    return scales.GammaPrecision(block.slab_df / 2, block.slab_df / 2 * block.slab_scale**2)


def learns_df(priors: Priors) -> bool:
    return priors.likelihood is not None and priors.likelihood.df is None


def sigma_of(priors: Priors, unknowns: Unknowns) -> Floats:
    """σ in each draw, whether it is known or not."""
    if isinstance(priors.noise, scales.Known):
        return np.full(unknowns["w"].shape[:-1], priors.noise.sigma)
    return unknowns["sigma"]


def scalars(priors: Priors, unknowns: Unknowns) -> dict[str, Floats]:
    """The unknowns beside w, one by one and σ first, less a horseshoe's local scales."""
    named = {name: x for name, x in unknowns.items() if x.ndim < unknowns["w"].ndim}
    for j, name in enumerate(priors.noise_curve.names if priors.noise_curve else ()):
        named[f"gamma[{name}]"] = unknowns["gamma"][..., j]
    order = sorted(named, key=lambda name: name != "sigma")
    # A column of the user's may be called df too.
    return {f"{name}(noise)" if name in priors.names else name: named[name] for name in order}


@dataclass(frozen=True, eq=False)
class Observations:
    """tᵢ = locationᵢ + scaleᵢ × noise, in each draw. The noise is Student-t if there is a `df`."""

    location: Floats  # (..., N)
    scale: Floats  # (..., N)
    df: Floats | None = None  # (..., 1)

    @property
    def variance(self) -> Floats:
        """Of the noise, (..., N); infinite where df ≤ 2."""
        if self.df is None:
            return self.scale**2
        with np.errstate(divide="ignore"):
            return self.scale**2 * (self.df / np.maximum(self.df - 2, 0))

    def log_likelihood(self, target: Floats) -> Floats:
        """log p(targetᵢ), (..., N)."""
        return _log_bell((target - self.location) / self.scale, self.df) - np.log(self.scale)

    def cdf(self, target: Floats) -> Floats:
        """P(tᵢ ≤ targetᵢ), (..., N)."""
        z = (target - self.location) / self.scale
        return np.asarray(special.ndtr(z) if self.df is None else special.stdtr(self.df, z))

    def simulate(self, rng: np.random.Generator) -> Floats:
        """One new response for each draw, (..., N)."""
        shape = self.location.shape
        noise = rng.standard_normal(shape) if self.df is None else rng.standard_t(self.df, shape)
        return self.location + self.scale * noise


def observation_model(priors: Priors, rows: Rows, posterior: Unknowns) -> Observations:
    """The distribution of the response at the rows, given each draw."""
    location = posterior["w"] @ rows.phi.T
    scale = sigma_of(priors, posterior)[..., None]
    if rows.weights is not None:
        scale = scale / np.sqrt(rows.weights)
    if priors.noise_curve and rows.noise_phi is not None:
        scale = scale * np.exp(posterior["gamma"] @ (rows.noise_phi - priors.noise_curve.centre).T)
    df = None
    if priors.likelihood:
        stated = priors.likelihood.df or posterior["df"]
        df = np.broadcast_to(stated, location.shape[:-1])[..., None]
    return Observations(location, np.broadcast_to(scale, location.shape), df)


def prior_draws(
    priors: Priors, shape: int | tuple[int, ...], rng: np.random.Generator
) -> dict[str, Floats]:
    """Independent draws of every unknown from priors that are proper."""
    if not priors.proper:
        raise BayesregError(
            "Flat and Jeffreys priors are improper, so no data can be simulated from them. "
            "Use proper priors, such as the defaults."
        )
    shape = (shape,) if isinstance(shape, int) else shape
    u = np.empty((*shape, len(priors.names)))
    drawn: dict[str, Floats] = {"w": u}
    if not isinstance(priors.noise, scales.Known):
        drawn["sigma"] = _draw_scale(priors.noise, shape, rng)
    sigma = sigma_of(priors, drawn)
    for block in priors.blocks:
        size = (*shape, len(block.columns))
        if isinstance(block, LaplaceBlock):
            u[..., block.columns] = rng.laplace(0, block.scale, size)
            continue
        if isinstance(block, LearnedBlock):
            drawn[block.name] = _draw_scale(block.scale, shape, rng)
        elif isinstance(block, HorseshoeBlock):
            overall, slab, local = horseshoe_names(block)
            drawn[overall] = block.sparsity * sigma * np.abs(rng.standard_cauchy(shape))
            drawn[slab] = _draw_scale(slab_prior(block), shape, rng)
            drawn[local] = np.abs(rng.standard_cauchy(size))
        noise = _spread(priors, block, drawn) * rng.standard_normal(size)
        u[..., block.columns] = _coloured(block, noise)
    if priors.noise_curve:
        noise = rng.standard_normal((*shape, len(priors.noise_curve.names)))
        drawn["gamma"] = _coloured(priors.noise_curve.prior, noise)
    if learns_df(priors):
        drawn["df"] = rng.gamma(DF_SHAPE, 1 / DF_RATE, shape)
    return drawn | {"w": priors.uncentred(u)}


def log_prior(priors: Priors, posterior: Unknowns) -> dict[str, Floats]:
    """The terms, each of shape (...), that sum to the log prior density of the draws.

    Every scale's density is in the scale itself, not in its precision. Weights with a learned or
    horseshoe spread have terms of their own, named "w | …": power-scaling should leave those out.
    """
    u = np.array(posterior["w"], dtype=float)
    if priors.centre is not None:
        u[..., priors.intercept] += posterior["w"] @ priors.centre
    terms: dict[str, Floats] = {}
    if "sigma" in posterior:
        terms["sigma"] = _log_scale(priors.noise, posterior["sigma"])
    for block in priors.blocks:
        name, values = "w", u[..., block.columns]
        if isinstance(block, LearnedBlock):
            name = f"w | {block.name}"
            terms[block.name] = _log_scale(block.scale, posterior[block.name])
        elif isinstance(block, HorseshoeBlock):
            overall, slab, local = horseshoe_names(block)
            name, unit = f"w | {local}", block.sparsity * sigma_of(priors, posterior)
            cauchy = scales.HalfCauchy(1)
            terms[overall] = _log_scale(cauchy, posterior[overall] / unit) - np.log(unit)
            terms[slab] = _log_scale(slab_prior(block), posterior[slab])
            terms[local] = _log_scale(cauchy, posterior[local]).sum(axis=-1)
        density = _log_block(block, values, _spread(priors, block, posterior))
        terms[name] = terms.get(name, 0.0) + density
    if priors.noise_curve:
        terms["gamma"] = _log_block(priors.noise_curve.prior, posterior["gamma"], np.ones(1))
    if learns_df(priors):
        terms["df"] = _log_gamma(posterior["df"], DF_SHAPE, DF_RATE)
    return terms


def _spread(priors: Priors, block: Block, unknowns: Unknowns) -> Floats:
    """The part of a Gaussian block's sd that depends on the unknowns, (..., 1 or K)."""
    if isinstance(block, HorseshoeBlock):
        overall, slab, local = (unknowns[name] for name in horseshoe_names(block))
        return 1 / np.hypot(1 / slab[..., None], 1 / (overall[..., None] * local)) / block.spread
    spread = unknowns[block.name][..., None] if isinstance(block, LearnedBlock) else np.ones(1)
    return spread * sigma_of(priors, unknowns)[..., None] if priors.scaled else spread


def _coloured(block: Block, noise: Floats) -> Floats:
    if isinstance(block, GaussianBlock):
        noise = noise * block.root if block.root.ndim == 1 else noise @ block.root.T
    return noise + getattr(block, "mean", 0.0)


def _log_block(block: Block, values: Floats, spread: Floats) -> Floats:
    if isinstance(block, FlatBlock):
        return np.zeros(values.shape[:-1])
    if isinstance(block, LaplaceBlock):
        return np.asarray(-np.sum(np.abs(values) / block.scale + np.log(2 * block.scale), axis=-1))
    values, root = values - getattr(block, "mean", 0.0), getattr(block, "root", np.ones(1))
    if root.ndim == 2:
        flat = solve_triangular(root, values.reshape(-1, len(root)).T, lower=True)
        values, root = flat.T.reshape(values.shape) * np.diag(root), np.diag(root)
    return np.asarray(np.sum(_log_bell(values / root / spread) - np.log(root * spread), axis=-1))


def _log_bell(z: Floats, df: Floats | float | None = None) -> Floats:
    """The standard normal's log density, or Student's."""
    if df is None:
        return np.asarray(-(z**2 + np.log(2 * np.pi)) / 2)
    height = -special.betaln(df / 2, 0.5) - np.log(df) / 2
    return np.asarray(height - (df + 1) / 2 * np.log1p(z**2 / df))


def _log_gamma(x: Floats, shape: float, rate: float) -> Floats:
    return np.asarray(shape * np.log(rate * x) - np.log(x) - rate * x - special.gammaln(shape))


def _log_scale(prior: scales.ScalePrior, x: Floats) -> Floats:
    match prior:
        case scales.GammaPrecision(shape, rate):
            return np.asarray(_log_gamma(x**-2, shape, rate) + math.log(2) - 3 * np.log(x))
        case scales.HalfNormal(scale):
            return _log_bell(x / scale) + math.log(2 / scale)
        case scales.FlooredHalfNormal(scale, floor):
            return _log_scale(scales.HalfNormal(scale), x) + floor / scale - (floor / x) ** 2 / 2
        case scales.HalfCauchy(scale):
            return _log_scale(scales.HalfStudentT(1, scale), x)
        case scales.HalfStudentT(df, scale):
            return _log_bell(x / scale, df) + math.log(2 / scale)
        case scales.Exponential(scale=scale):
            return -x / scale - math.log(scale)
        case scales.Jeffreys():
            return -np.log(x)
    return np.zeros_like(x)


def _draw_scale(
    prior: scales.ScalePrior, size: tuple[int, ...], rng: np.random.Generator
) -> Floats:
    match prior:
        case scales.GammaPrecision(shape, rate):
            # Under a vague prior the precision underflows, and the scale is rightly infinite.
            with np.errstate(divide="ignore"):
                return np.asarray(rng.gamma(shape, 1 / rate, size) ** -0.5)
        case scales.HalfNormal(scale):
            return scale * np.abs(rng.standard_normal(size))
        case scales.FlooredHalfNormal(scale, floor):
            # |σ/s − f/σ| is half-normal. Of its two roots, each is taken in proportion to itself.
            gap = np.abs(rng.standard_normal(size))
            upper = scale * (gap + np.sqrt(gap**2 + 4 * floor / scale)) / 2
            lower = scale * floor / upper
            return np.asarray(np.where(rng.random(size) < upper / (upper + lower), upper, lower))
        case scales.HalfCauchy(scale):
            return _draw_scale(scales.HalfStudentT(1, scale), size, rng)
        case scales.HalfStudentT(df, scale):
            return scale * np.abs(rng.standard_t(df, size))
        case scales.Exponential(scale=scale):
            return np.asarray(rng.exponential(scale, size))
    raise TypeError(f"{prior!r} cannot be drawn from.")
