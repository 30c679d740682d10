"""The priors in force: numbers for every column, with the defaults filled in.

The blocks partition the columns and are independent. They are priors on u, which is w except
that a default intercept is stated at the centre of the data:

    u[intercept] = w[intercept] + centre · w        (the Jacobian is 1)
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesreg.common.arrays import Floats, Integers
from bayesreg.specification.priors.noise import StudentT
from bayesreg.specification.priors.scales import Flat, FlooredHalfNormal, Jeffreys, ScalePrior


@dataclass(frozen=True, eq=False)
class Block:
    """The prior on some K columns."""

    label: str
    columns: Integers
    description: str


@dataclass(frozen=True, eq=False)
class FlatBlock(Block):
    """p(u) ∝ 1."""


@dataclass(frozen=True, eq=False)
class GaussianBlock(Block):
    """u ~ N(mean, LLᵀ). `root` is the lower triangle L (K, K), or its diagonal (K,)."""

    mean: Floats
    root: Floats


@dataclass(frozen=True, eq=False)
class LearnedBlock(Block):
    """u ~ N(mean, τ²I), where τ ~ `scale` is called `name` in summaries and draws."""

    mean: Floats
    scale: ScalePrior
    name: str


@dataclass(frozen=True, eq=False)
class LaplaceBlock(Block):
    """uⱼ ~ Laplace(0, scaleⱼ)."""

    scale: Floats


@dataclass(frozen=True, eq=False)
class HorseshoeBlock(Block):
    """uⱼ spreadⱼ has the regularised horseshoe prior, with τ ~ HalfCauchy(sparsity × σ)."""

    spread: Floats
    sparsity: float
    slab_scale: float
    slab_df: float = 4.0


@dataclass(frozen=True, eq=False)
class NoiseCurve:
    """log σᵢ = log σ + γᵀ(ψᵢ − centre), with γ ~ `prior`."""

    names: tuple[str, ...]
    centre: Floats
    prior: GaussianBlock


class Population(NamedTuple):
    """A new level's weight is N(mean, sd²), its sd times the learned `scale` if there is one."""

    mean: float
    sd: float
    scale: str | None


@dataclass(frozen=True, eq=False)
class Priors:
    """Everything that the engines need to know of a model, other than its rows."""

    names: tuple[str, ...]
    blocks: tuple[Block, ...]
    noise: ScalePrior
    scaled: bool = False  # Whether σ multiplies the spread of w, as under ScaledNormal.
    intercept: int | None = None  # The column that is stated at the centre, if one is.
    centre: Floats | None = None  # (M,), zero at the intercept.
    noise_curve: NoiseCurve | None = None
    likelihood: StudentT | None = None
    from_data: bool = False  # Whether any number here was taken from the rows.

    @property
    def learned(self) -> tuple[LearnedBlock, ...]:
        return tuple(block for block in self.blocks if isinstance(block, LearnedBlock))

    @property
    def proper(self) -> bool:
        scales = [self.noise, *(block.scale for block in self.learned)]
        return not any(isinstance(p, Flat | Jeffreys | FlatBlock) for p in [*scales, *self.blocks])

    def uncentred(self, u: Floats) -> Floats:
        """The weights w, from u (..., M)."""
        if self.centre is None:
            return u
        w = np.array(u, dtype=float)
        w[..., self.intercept] -= u @ self.centre
        return w

    def population(self, columns: Sequence[int]) -> Population | None:
        """The prior that some columns share, if they are independent draws from one Gaussian."""
        for block in self.blocks:
            within = np.isin(block.columns, columns)
            if isinstance(block, LearnedBlock | GaussianBlock) and 0 < within.sum() == len(columns):
                if np.ptp(mean := block.mean[within]):
                    return None
                if isinstance(block, LearnedBlock):
                    return Population(mean[0], 1.0, block.name)
                if block.root.ndim == 1 and not np.ptp(sd := block.root[within]):
                    return Population(mean[0], sd[0], None)
        return None

    def described(self) -> dict[str, str]:
        """Each prior in words, by what it is a prior on."""
        lines = {block.label: block.description for block in self.blocks}
        lines |= {block.name: repr(block.scale) for block in self.learned}
        lines["sigma"] = repr(self.noise)
        if isinstance(self.noise, FlooredHalfNormal):
            scale, floor = self.noise.scale, self.noise.floor
            lines["sigma"] = (
                f"HalfNormal(scale={scale:.4g}), vanishing below {floor:.2g}, by default"
            )
        if self.noise_curve:
            lines[self.noise_curve.prior.label] = self.noise_curve.prior.description
        if self.likelihood:
            learned = "" if self.likelihood.df else ", df ~ Gamma(shape=2, rate=0.1)"
            lines["likelihood"] = f"{self.likelihood!r}{learned}"
        return lines
