"""Prior blocks: the prior on some columns, as numbers. Each engine dispatches on these."""

from dataclasses import dataclass

from bayesreg.common.arrays import Floats, Integers
from bayesreg.specification.priors.covariances import Covariance
from bayesreg.specification.priors.hyperparameters import Hyperparameter, Scale, variable_name
from bayesreg.specification.priors.scales import GammaPrecision


@dataclass(frozen=True, eq=False)
class PriorBlock:
    """The prior on some K columns."""

    label: str
    columns: Integers
    description: str

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        """The entries of θ that it depends on."""
        return ()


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

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return (self.scale,)


@dataclass(frozen=True, eq=False)
class RelatedBlock(LearnedBlock):
    """u ~ N(mean, τ²LLᵀ). `root` is the lower triangle L (K, K)."""

    root: Floats


@dataclass(frozen=True, eq=False)
class CorrelatedBlock(PriorBlock):
    """The columns go level by level, and each level's effects are N(0, `covariance`)."""

    covariance: Covariance

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return (self.covariance,)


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
