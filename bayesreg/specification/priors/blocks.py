"""Prior blocks: the prior on some columns, as numbers. Each engine dispatches on these."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from bayesreg.common.arrays import Floats, Integers
from bayesreg.specification.priors.hyperparameters import (
    Hyperparameter,
    Parametrised,
    Scale,
    Unknowns,
    prior_text,
    variable_name,
)
from bayesreg.specification.priors.scales import GammaPrecision, ScalePrior


@dataclass(frozen=True, eq=False)
class PriorBlock(Parametrised):
    """The prior on some K columns."""

    label: str
    columns: Integers
    description: str


class FlatBlock(PriorBlock):
    """p(u) ∝ 1."""


@dataclass(frozen=True, eq=False)
class GaussianBlock(PriorBlock):
    """u ~ N(mean, LLᵀ). `root` is the lower triangle L (K, K), or its diagonal (K,)."""

    mean: Floats
    root: Floats
    default: bool = False  # Whether it stands in for a prior that was not stated.


@dataclass(frozen=True, eq=False)
class LearnedBlock(PriorBlock):
    """u ~ N(mean, τ²I), where τ is the `scale`."""

    mean: Floats
    scale: Scale


@dataclass(frozen=True, eq=False)
class RelatedBlock(LearnedBlock):
    """u ~ N(mean, τ²LLᵀ). `root` is the lower triangle L (K, K)."""

    root: Floats


class Lkj(Hyperparameter):
    """A hyperparameter that ends in the correlations of K `effects`, with an LKJ(`eta`) prior.

    Their x is the atanh of the partial correlations, in the order of `pairs`. That of the pair
    (i, j) is given the effects before i. Under LKJ(η) these are independent, and each is a
    Beta(a, a) stretched over (−1, 1), with a = η + (K − 2 − i)/2.
    """

    effects: tuple[str, ...]
    eta: float

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        """(0, 1), (0, 2), …, (1, 2), …."""
        return list(combinations(range(len(self.effects)), 2))

    @cached_property
    def beta_shapes(self) -> Floats:
        return np.tile([self.eta + (len(self.effects) - 2 - i) / 2 for i, _ in self.pairs], (2, 1))

    def triangle(self, x: Floats) -> Floats:
        """The Cholesky factor (..., K, K) of the correlations, from the end of x."""
        size, (earlier, later) = len(self.effects), np.transpose(self.pairs)
        angles = np.zeros((*x.shape[:-1], size, size))
        angles[..., later, earlier] = x[..., -len(later) :]
        # Each partial correlation takes its share of the length that the earlier ones have left.
        left = np.ones(angles.shape)
        left[..., 1:] = np.cumprod(1 / np.cosh(angles[..., :-1]), axis=-1)
        return left * (np.tanh(angles) + np.eye(size))

    def _correlations(self, values: Floats) -> Floats:
        """The matrix (..., K, K), from the end of the values."""
        size, (first, second) = len(self.effects), np.transpose(self.pairs)
        matrix = np.ones((*values.shape[:-1], size, size))
        matrix[..., first, second] = matrix[..., second, first] = values[..., -len(first) :]
        return matrix

    def _partials(self, lower: Floats) -> Floats:
        """The inverse of `triangle`. The rows may have any lengths."""
        each = (
            lower[..., j, i] / np.linalg.norm(lower[..., j, i + 1 :], axis=-1)
            for i, j in self.pairs
        )
        return np.asarray(np.arcsinh(np.stack(list(each), axis=-1)))


@dataclass(frozen=True, eq=False)
class Covariance(Lkj):
    """The covariance of one level's K effects b, reported as their sds and then correlations.

    The prior is on c, where b = `to_effects` @ c: each sd has a scale prior, and the correlations
    are LKJ(`eta`). The default has c at the centre of the data; a stated prior has c = b.

    x holds the logs of c's sds, and then its partial correlations.
    """

    factor: str
    effects: tuple[str, ...]
    sd_priors: tuple[ScalePrior, ...]
    eta: float
    to_effects: Floats  # (K, K), with determinant 1.
    default: bool = False  # Whether the sds' priors stand in for ones that were not stated.

    @property
    def names(self) -> tuple[str, ...]:
        effects = self.effects
        sds = [f"sd({effect} | {self.factor})" for effect in effects]
        correlations = [f"cor({effects[i]}, {effects[j]} | {self.factor})" for i, j in self.pairs]
        return tuple(map(variable_name, sds + correlations))

    @property
    def scale_priors(self) -> tuple[ScalePrior, ...]:
        return self.sd_priors

    def centred_root(self, x: Floats) -> Floats:
        """The Cholesky factor (..., K, K) of the covariance of c."""
        return np.exp(x[..., : len(self.effects), None]) * self.triangle(x)

    def root(self, x: Floats) -> Floats:
        """Λ (..., K, K), with b ~ N(0, ΛΛᵀ)."""
        return self.to_effects @ self.centred_root(x)

    def root_in(self, unknowns: Unknowns) -> Floats:
        """Λ in some draws."""
        return self.root(self.unconstrained(self.read(unknowns)))

    def values(self, x: Floats) -> Floats:
        root = self.root(x)
        sds = np.linalg.norm(root, axis=-1)
        unit, (first, second) = root / sds[..., None], np.transpose(self.pairs)
        correlations = np.sum(unit[..., first, :] * unit[..., second, :], axis=-1)
        return np.concatenate([sds, correlations], axis=-1)

    def unconstrained(self, values: Floats) -> Floats:
        inverse, size = np.linalg.inv(self.to_effects), len(self.effects)
        sds = values[..., :size]
        # Values whose correlation has rounded to ±1 fix each variance only to within this much.
        rounding = 8 * size * np.finfo(float).eps * (sds @ np.abs(inverse).T) ** 2
        covariance = self._correlations(values) * sds[..., None] * sds[..., None, :]
        centred = inverse @ covariance @ inverse.T
        lower = np.linalg.cholesky(centred + rounding[..., None] * np.eye(size))
        log_sds = np.log(np.linalg.norm(lower, axis=-1))
        return np.concatenate([log_sds, self._partials(lower)], axis=-1)

    def described(self) -> dict[str, str]:
        stated = np.array_equal(self.to_effects, np.eye(len(self.effects)))
        where = "at the centre of the data" if self.effects[0] == "Intercept" else "once recoded"
        place = "" if stated else f" {where}"
        sds = [prior_text(prior, self.default, place) for prior in self.sd_priors]
        correlations = [f"LKJ(eta={self.eta:g}){place}"] * len(self.pairs)
        return dict(zip(self.names, sds + correlations, strict=True))


@dataclass(frozen=True, eq=False)
class CorrelatedBlock(PriorBlock):
    """The columns go level by level, and each level's effects are N(0, `covariance`)."""

    covariance: Covariance


@dataclass(frozen=True, eq=False)
class LaplaceBlock(PriorBlock):
    """uⱼ ~ Laplace(0, scaleⱼ)."""

    scale: Floats


@dataclass(frozen=True, eq=False)
class HorseshoeBlock(PriorBlock):
    """uⱼ spreadⱼ has the regularised horseshoe prior, with τ ~ HalfCauchy(sparsity × σ)."""

    spread: Floats
    sparsity: float
    slab_scale: float
    slab_df: float = 4.0

    @property
    def names(self) -> tuple[str, str, str]:
        """What τ, c and λ are called in draws."""
        label = variable_name(self.label)
        return f"global({label})", f"slab({label})", f"local({label})"

    @property
    def slab_prior(self) -> GammaPrecision:
        """c² ~ InverseGamma(df/2, df slab_scale²/2), as a prior on the scale c."""
        return GammaPrecision(self.slab_df / 2, self.slab_df / 2 * self.slab_scale**2)
