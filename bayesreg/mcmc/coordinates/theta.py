"""The sampler's θ: every unknown but w, as one vector of real numbers.

It starts with the unconstrained form x of the model's hyperparameters. The logs of a horseshoe's
scales follow.
"""

from typing import Any

import numpy as np

from bayesreg.common.arrays import Floats, Integers
from bayesreg.mcmc.compiled.density import EntryPrior, Family
from bayesreg.mcmc.identity import ROUNDING
from bayesreg.specification.priors import scales
from bayesreg.specification.priors.blocks import HorseshoeBlock
from bayesreg.specification.priors.hyperparameters import Hyperparameter, Multinormal, Scale
from bayesreg.specification.resolved import ResolvedModel


def _scale_prior(prior: scales.ScalePrior) -> EntryPrior:
    """Of the log of a scale s. For example, under a half-normal (s/scale)²/2 is Gamma(½)."""
    match prior:
        case scales.HalfNormal(scale):
            return EntryPrior(Family.LOG_GAMMA, np.log(scale * 2**0.5), 2, 0.5)
        case scales.FlooredHalfNormal(scale, floor):
            return _scale_prior(scales.HalfNormal(scale))._replace(second=floor / scale)
        case scales.HalfCauchy(scale):
            return _scale_prior(scales.HalfStudentT(1, scale))
        case scales.HalfStudentT(df, scale):
            return EntryPrior(Family.LOGIT_BETA, np.log(scale * df**0.5), 2, 0.5, df / 2)
        case scales.Exponential(scale=scale):
            return EntryPrior(Family.LOG_GAMMA, np.log(scale))
        case scales.GammaPrecision(shape, rate):
            return EntryPrior(Family.LOG_GAMMA, np.log(rate) / 2, -2, shape)
        case scales.GammaDensity(shape, rate):
            return EntryPrior(Family.LOG_GAMMA, -np.log(rate), 1, shape)
    return EntryPrior(Family.IMPROPER, shape=isinstance(prior, scales.Flat))


def _entry_priors(part: Hyperparameter) -> list[EntryPrior]:
    if isinstance(part, Multinormal):
        return [EntryPrior(Family.NORMAL)] * part.size
    shares = (EntryPrior(Family.LOGIT_BETA, 0, part.stretch, a, b) for a, b in part.beta_shapes.T)
    return [*map(_scale_prior, part.scale_priors), *shares]


class ThetaLayout:
    """The layout of θ. A `form` is a vector f (S + 1,) that stands for the value f · (θ, 1)."""

    def __init__(self, resolved: ResolvedModel) -> None:
        self.resolved, parts = resolved, list(resolved.theta.parts)
        self.horseshoes = [block for block in resolved.blocks if isinstance(block, HorseshoeBlock)]
        for block in self.horseshoes:
            overall, slab, local = block.names  # The first is in units of sparsity × σ.
            parts += [Scale(overall, scales.HalfCauchy(1)), Scale(slab, block.slab_prior)]
            parts += [Scale(local, scales.HalfCauchy(1))] * len(block.columns)
        self.names = [name for part in parts for name in part.names]
        self.size = len(self.names)
        self.entry_priors = [each for part in parts for each in _entry_priors(part)]
        # A narrow prior's log density is the difference of terms that are as large as its constant.
        self.prior_rounding = 100 * ROUNDING * sum(abs(p.log_constant) for p in self.entry_priors)
        self.is_scale = [j < len(part.scale_priors) for part in parts for j in range(part.size)]
        # It is zero under a likelihood that has no noise.
        self.log_sigma = self.log_of("sigma", getattr(resolved.noise.baseline, "sigma", None))
        stated = resolved.noise.correlation
        self.correlation_places = self.places_of(*(stated.hyperparameters if stated else ()))
        # These shape every row's distribution, and so are correlated. σ is last.
        shared = (*resolved.noise.shape_parameters, resolved.cutpoints, resolved.zeros)
        self.shared_places = self.places_of(*filter(None, (*shared, resolved.noise.sigma)))

    def places(self, name: str) -> Integers:
        return np.flatnonzero([each == name for each in self.names])

    def places_of(self, *parts: Hyperparameter) -> Integers:
        every = np.arange(self.size)
        return np.concatenate([every[:0], *(every[self.resolved.theta.places[p]] for p in parts)])

    def form(self, name: str) -> Floats:
        """Each entry of that name, (count, S + 1)."""
        return np.asarray(self.places(name)[:, None] == np.arange(self.size + 1), dtype=float)

    def constant(self, value: float) -> Floats:
        return np.append(np.zeros(self.size), value)[None]

    def coloured(self, part: Multinormal) -> Floats:
        """The forms of mean + Lx."""
        forms = np.zeros((part.size, self.size + 1))
        forms[:, self.places_of(part)], forms[:, -1] = part.root, part.mean
        return forms

    def log_of(self, name: str, known: Any) -> Floats:
        """The form of the log of a positive number, which is `known` unless θ has it."""
        return self.form(name) if name in self.names else self.constant(np.log(known))

    def log_global(self, block: HorseshoeBlock) -> Floats:
        unit = self.log_sigma + self.constant(np.log(block.sparsity))
        return self.form(block.names[0]) + unit

    def named(self, theta: Floats) -> dict[str, Floats]:
        """θ (..., S) as the model's own variables."""
        state = np.concatenate([theta, np.ones((*theta.shape[:-1], 1))], axis=-1)
        named = self.resolved.theta.named(theta)
        for block in self.horseshoes:
            _, slab, local = block.names
            forms = self.log_global(block)[0], self.form(slab)[0], self.form(local).T
            named |= zip(block.names, (np.exp(state @ form) for form in forms), strict=True)
        return named
