"""The noise in force: ε ~ N(0, R(θ)), with Rᵢⱼ = σᵢ σⱼ × the correlation of rows i and j.

σᵢ is σ, changed by `varying` if there is one, and divided by the root of the row's weight.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from bayesreg.common.arrays import Floats, Integers
from bayesreg.specification.noise.time_grid import TimeGrid
from bayesreg.specification.priors.hyperparameters import (
    Hyperparameter,
    LagCoefficients,
    NoiseCoefficients,
    Scale,
    Share,
    Unknowns,
)
from bayesreg.specification.priors.scales import Known, ScalePrior
from bayesreg.specification.series import Series


@dataclass(frozen=True, eq=False)
class NoiseCurve:
    """log σᵢ = log σ + γᵀ(ψᵢ − centre), where ψ is the rows' `noise_phi`."""

    centre: Floats
    gamma: NoiseCoefficients

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return (self.gamma,)

    def sd(self, sigma: Floats, noise_phi: Floats, unknowns: Unknowns) -> Floats:
        """σᵢ (..., N) at weight 1, in draws whose σ is (..., 1)."""
        return sigma * np.exp(self.gamma.read(unknowns) @ (noise_phi - self.centre).T)


@dataclass(frozen=True, eq=False)
class ProportionalNoise:
    """σᵢ² = σ² + (κxᵢ)², where x is the one column of the rows' `noise_phi`."""

    proportion: Scale

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return (self.proportion,)

    def sd(self, sigma: Floats, noise_phi: Floats, unknowns: Unknowns) -> Floats:
        """σᵢ (..., N) at weight 1, in draws whose σ is (..., 1)."""
        return np.hypot(sigma, self.proportion.read(unknowns) * noise_phi[:, 0])


@dataclass(frozen=True, eq=False)
class ArmaCorrelation:
    """That of a stationary ARMA process at the rows' whole steps. Either part may be absent."""

    ar: LagCoefficients | None
    ma: LagCoefficients | None
    grid: TimeGrid = field(default_factory=TimeGrid)

    def steps(self, series: Series) -> Integers:
        """Each row's whole step, counted from the first row of its series."""
        return self.grid.steps(series)

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return tuple(part for part in (self.ar, self.ma) if part)


@dataclass(frozen=True, eq=False)
class DecayCorrelation:
    """(1 − nugget) f(d) between two rows, where d is their distance over the range.

    exponential   exp(−d)
    gaussian      exp(−d²)
    matern32      (1 + √3 d) exp(−√3 d)
    spherical     1 − 1.5 d + 0.5 d³ up to d = 1, and 0 beyond
    """

    kind: str
    range: Scale
    nugget: Share | None

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return (self.range, self.nugget) if self.nugget else (self.range,)


@dataclass(frozen=True, eq=False)
class NoiseModel:
    baseline: ScalePrior  # The prior on σ, or its known value.
    varying: NoiseCurve | ProportionalNoise | None = None
    correlation: ArmaCorrelation | DecayCorrelation | None = None

    @cached_property
    def sigma(self) -> Scale | None:
        """σ as a hyperparameter, unless it is known."""
        return None if isinstance(self.baseline, Known) else Scale("sigma", self.baseline)

    @property
    def shape_parameters(self) -> tuple[Hyperparameter, ...]:
        """The hyperparameters beside σ. Without any, the noise is constant and independent."""
        parts = (part for part in (self.varying, self.correlation) if part)
        return tuple(each for part in parts for each in part.hyperparameters)

    @property
    def curve(self) -> NoiseCurve | None:
        return self.varying if isinstance(self.varying, NoiseCurve) else None
