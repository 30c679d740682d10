"""The sampler's θ: every unknown but w, as one vector of real numbers.

It starts with the unconstrained form x of the model's hyperparameters. The logs of a horseshoe's
scales follow.
"""

import numpy as np

from bayesreg.common.arrays import Floats, Integers
from bayesreg.mcmc.compiled.priors import EntryPrior, Family
from bayesreg.specification.priors import scales
from bayesreg.specification.priors.blocks import HorseshoeBlock
from bayesreg.specification.priors.hyperparameters import Hyperparameter, Multinormal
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
        self.resolved = resolved
        self.names = list(resolved.theta.names)  # A horseshoe's local scales will share a name.
        parts = resolved.theta.parts
        self.entry_priors = [each for part in parts for each in _entry_priors(part)]
        self.is_scale = [j < len(part.scale_priors) for part in parts for j in range(part.size)]
        self.horseshoes = [block for block in resolved.blocks if isinstance(block, HorseshoeBlock)]
        for block in self.horseshoes:
            overall, slab, local = block.names
            self._add(overall, scales.HalfCauchy(1))  # In units of sparsity × σ.
            self._add(slab, block.slab_prior)
            self._add(local, scales.HalfCauchy(1), len(block.columns))
        self.size = len(self.names)

    def _add(self, name: str, prior: scales.ScalePrior, count: int = 1) -> None:
        self.names += [name] * count
        self.is_scale += [True] * count
        self.entry_priors += [_scale_prior(prior)] * count

    @property
    def shared_places(self) -> Integers:
        """The entries that shape every row's distribution, and so are correlated, with σ last."""
        resolved = self.resolved
        parts = (*resolved.noise.shape_parameters, resolved.cutpoints, resolved.zeros)
        return np.append(self.places_of(*filter(None, parts)), self.places("sigma"))

    def places(self, name: str) -> Integers:
        return np.flatnonzero([each == name for each in self.names])

    def places_of(self, *parts: Hyperparameter) -> Integers:
        every = np.arange(self.size)
        return np.concatenate([every[:0], *(every[self.resolved.theta.place(p)] for p in parts)])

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

    def log_of(self, name: str, stated: float | scales.ScalePrior) -> Floats:
        """The form of the log of a positive number, whether it is known or has a prior."""
        if isinstance(stated, scales.Known):
            stated = stated.sigma
        if isinstance(stated, scales.ScalePrior):
            return self.form(name)
        return self.constant(np.log(stated))

    @property
    def log_sigma(self) -> Floats:
        """Zero, under a likelihood that has no noise."""
        return self.log_of("sigma", self.resolved.noise.baseline)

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
