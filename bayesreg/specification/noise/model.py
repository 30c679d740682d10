"""The noise in force: ε ~ N(0, R(θ)), with Rᵢⱼ = σᵢ σⱼ × the correlation of rows i and j.

σᵢ is σ, changed by `varying` if there is one, and divided by the root of the row's weight.
Each correlation can draw a `noise` (N,) of unit variance, at the unconstrained form x of its
hyperparameters. Those draws share no factorisation with an engine.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.linalg import solve_banded
from scipy.special import expit

from bayesreg.common.arrays import Floats, Integers
from bayesreg.common.validation import check_count
from bayesreg.specification.noise.time_grid import TimeGrid
from bayesreg.specification.priors.blocks import Lkj
from bayesreg.specification.priors.hyperparameters import (
    Hyperparameter,
    LagCoefficients,
    NoiseCoefficients,
    Parametrised,
    Scale,
    Share,
    Unknowns,
    variable_name,
)
from bayesreg.specification.priors.scales import Known, ScalePrior
from bayesreg.specification.series import Series, visit_place

_MOST_STEPS = 20_000_000  # Of an ARMA process in one draw, the gaps included.


@dataclass(frozen=True, eq=False)
class NoiseCurve(Parametrised):
    """log σᵢ = log σ + γᵀ(ψᵢ − centre), where ψ is the rows' `noise_phi`."""

    centre: Floats
    gamma: NoiseCoefficients

    def sd(self, sigma: Floats, noise_phi: Floats, unknowns: Unknowns) -> Floats:
        """σᵢ (..., N) at weight 1, in draws whose σ is (..., 1)."""
        return sigma * np.exp(self.gamma.read(unknowns) @ (noise_phi - self.centre).T)


@dataclass(frozen=True, eq=False)
class ProportionalNoise(Parametrised):
    """σᵢ² = σ² + (κxᵢ)², where x is the one column of the rows' `noise_phi`."""

    proportion: Scale

    def sd(self, sigma: Floats, noise_phi: Floats, unknowns: Unknowns) -> Floats:
        """σᵢ (..., N) at weight 1, in draws whose σ is (..., 1)."""
        return np.hypot(sigma, self.proportion.read(unknowns) * noise_phi[:, 0])


@dataclass(frozen=True, eq=False)
class ArmaCorrelation(Parametrised):
    """That of a stationary ARMA process at the rows' whole steps. Either part may be absent."""

    ar: LagCoefficients | None
    ma: LagCoefficients | None
    grid: TimeGrid = field(default_factory=TimeGrid)

    def steps(self, series: Series) -> Integers:
        """Each row's whole step, counted from the first row of its series."""
        return np.rint(self.grid.positions(series)).astype(int)

    def noise(self, series: Series, x: Floats, rng: np.random.Generator) -> Floats:
        """A moving average of an autoregression, which starts in its stationary state."""
        order, codes, steps = self.ar.size if self.ar else 0, series.codes, self.steps(series)
        average = np.append(1, self.ma.values(x[order:]) if self.ma else [])
        lead, lengths = len(average) - 1, np.zeros(codes.max() + 1, dtype=int)
        np.maximum.at(lengths, codes, steps + lead + 1)
        total = lengths.sum()
        remedy = "Gaps count too, so make each side of a long gap a series, with by=."
        check_count(total, _MOST_STEPS, "steps of ARMA noise to simulate", remedy)
        # The first steps of a series follow the autoregressions of order 0, 1, …, each of which
        # leaves 1 − r² of the variance that the one before it left.
        partials = np.tri(order + 1, order, -1) * x[:order]
        filters = np.c_[np.ones(order + 1), -self.ar.values(partials) if self.ar else partials].T
        sds = np.cumprod(np.append(1, 1 / np.cosh(x[:order])))

        def autoregression(places: Integers, shocks: Floats) -> Floats:
            known = np.minimum(places, order)
            bands = np.array([np.roll(filters[lag, known], -lag) for lag in range(order + 1)])
            return _solve_lower(bands, (sds[known] * shocks.T).T)

        starts = np.cumsum(lengths) - lengths
        places = np.arange(total) - np.repeat(starts, lengths)
        noise = np.convolve(autoregression(places, rng.standard_normal(total)), average)
        # The same recursion over one window gives the variance of the average.
        sd = np.linalg.norm(average[::-1] @ autoregression(np.arange(lead + 1), np.eye(lead + 1)))
        return np.asarray(noise[starts[codes] + steps + lead] / sd)


def _solve_lower(bands: Floats, right: Floats) -> Floats:
    return np.asarray(solve_banded((len(bands) - 1, 0), bands, right, check_finite=False))


class PairwiseCorrelation(Parametrised, ABC):
    """A correlation that depends on one number for each pair of rows, their separation."""

    @abstractmethod
    def separations(self, first: Floats, second: Floats) -> Floats:
        """Between each of some places (…, n, C) and each of others (…, m, C): (…, n, m)."""

    @abstractmethod
    def at(self, x: Floats, separations: Floats) -> Floats:
        """The correlations (K, …) of different rows, at K unconstrained points x (K, c)."""

    def noise(self, series: Series, x: Floats, rng: np.random.Generator) -> Floats:
        noise = rng.standard_normal(series.count)
        for members in series.members_by_size:
            places, each = series.places[members], np.arange(members.shape[1])
            matrices = self.at(x[None], self.separations(places, places))[0]
            matrices[:, each, each] = 1
            try:
                roots = np.linalg.cholesky(matrices)
            except np.linalg.LinAlgError:  # A long range makes them singular, to rounding.
                values, vectors = np.linalg.eigh(matrices)
                roots = vectors * np.sqrt(np.maximum(values, 0))[..., None, :]
            noise[members] = np.matvec(roots, noise[members])
        return noise


_DECAYS: dict[str, Callable[[Floats], Floats]] = {
    "exponential": lambda d: np.exp(-d),
    "gaussian": lambda d: np.exp(-d * d),
    "matern32": lambda d: (1 + 3**0.5 * d) * np.exp(-(3**0.5) * d),
    "spherical": lambda d: np.maximum(1 - d, 0) ** 2 * (1 + d / 2),
}


@dataclass(frozen=True, eq=False)
class DecayCorrelation(PairwiseCorrelation):
    """(1 − nugget) f(d) between two rows, where d is their distance over the range."""

    kind: str
    range: Scale
    nugget: Share | None

    def is_markov(self, series: Series) -> bool:
        return self.kind == "exponential" and series.places.shape[1] == 1

    def separations(self, first: Floats, second: Floats) -> Floats:
        return np.asarray(np.linalg.norm(first[..., None, :] - second[..., None, :, :], axis=-1))

    def at(self, x: Floats, separations: Floats) -> Floats:
        shape = _DECAYS[self.kind](np.exp(-x[:, :1]) * separations.ravel())
        correlations = expit(-x[:, 1:]) * shape if self.nugget else shape
        return correlations.reshape(len(x), *separations.shape)

    def noise(self, series: Series, x: Floats, rng: np.random.Generator) -> Floats:
        if not self.is_markov(series):
            return super().noise(series, x, rng)
        nugget = expit(x[1]) if self.nugget else 0.0
        noise, independent = rng.standard_normal((2, series.count))
        carried = np.exp(-series.gaps(series.places[:, 0]) * np.exp(-x[0]))
        bands = np.array([np.ones(series.count), -np.roll(carried, -1)])
        noise[series.order] = _solve_lower(bands, np.sqrt(1 - carried**2) * noise)
        return np.asarray(np.sqrt(1 - nugget) * noise + np.sqrt(nugget) * independent)


@dataclass(frozen=True, eq=False)
class VisitCorrelations(Lkj, PairwiseCorrelation):
    """A free correlation for each pair of K visits, which are its `effects`.

    The separation of visits i and j is K i + j, the place of their correlation in its matrix.

    LKJ weighs against a part that all visits share as about K² subjects would, which shrinks σ. So
    by `default` the K − 1 correlations with the first visit are Beta(b, b), with b = 1/(K − 1).
    """

    effects: tuple[str, ...]
    eta: float
    default: bool = False

    @property
    def beta_shapes(self) -> Floats:
        of_first = [self.default and i == 0 for i, _ in self.pairs]
        return np.where(of_first, 1 / (len(self.effects) - 1), super().beta_shapes)

    @property
    def names(self) -> tuple[str, ...]:
        visits = self.effects
        return tuple(variable_name(f"cor({visits[i]}, {visits[j]})") for i, j in self.pairs)

    def values(self, x: Floats) -> Floats:
        lower, (first, second) = self.triangle(x), np.transpose(self.pairs)
        return (lower @ lower.mT)[..., first, second]

    def unconstrained(self, values: Floats) -> Floats:
        # Values that have rounded to ±1 fix the matrix only to within this much.
        rounding = 8 * len(self.effects) * np.finfo(float).eps * np.eye(len(self.effects))
        return self._partials(np.linalg.cholesky(self._correlations(values) + rounding))

    def described(self) -> dict[str, str]:
        wider = ", widened for those with the first, by default" if self.default else ""
        return {"the correlations of the visits": f"LKJ(eta={self.eta:g}){wider}"}

    def numbers(self, places: Floats) -> Integers:
        """Which visit each of some places (…, 1) is; −1 if none."""
        known = places == [visit_place(visit) for visit in self.effects]
        return np.where(known.any(axis=-1), known.argmax(axis=-1), -1)

    def separations(self, first: Floats, second: Floats) -> Floats:
        rows, columns = self.numbers(first)[..., None], self.numbers(second)[..., None, :]
        return np.asarray(len(self.effects) * rows + columns, float)

    def at(self, x: Floats, separations: Floats) -> Floats:
        lower = self.triangle(x)
        return (lower @ lower.mT).reshape(len(x), -1).take(separations.astype(int), axis=1)


type Correlation = ArmaCorrelation | DecayCorrelation | VisitCorrelations


@dataclass(frozen=True, eq=False)
class NoiseModel:
    baseline: ScalePrior  # The prior on σ, or its known value.
    varying: NoiseCurve | ProportionalNoise | None = None
    correlation: Correlation | None = None

    @cached_property
    def sigma(self) -> Scale | None:
        """σ as a hyperparameter, unless it is known."""
        return None if isinstance(self.baseline, Known) else Scale("sigma", self.baseline)

    @property
    def shape_parameters(self) -> tuple[Hyperparameter, ...]:
        """The hyperparameters beside σ. Without any, the noise is constant and independent."""
        parts = (part for part in (self.varying, self.correlation) if part)
        return tuple(each for part in parts for each in part.hyperparameters)

    def correlation_points(self, unknowns: Unknowns) -> Floats:
        """The correlation's hyperparameters in all S draws, unconstrained: (S, c)."""
        parts = self.correlation.hyperparameters if self.correlation else ()
        x = np.concatenate([part.unconstrained(part.read(unknowns)) for part in parts], axis=-1)
        return x.reshape(-1, x.shape[-1])

    def correlated(self, series: Series, unknowns: Unknowns, rng: np.random.Generator) -> Floats:
        """Noise (..., N) of unit variance, once for each draw of the unknowns."""
        assert self.correlation is not None
        points = self.correlation_points(unknowns) if series.count else ()
        noise = [self.correlation.noise(series, x, rng) for x in points]
        return np.reshape(noise, (*unknowns["w"].shape[:-1], series.count))

    @property
    def curve(self) -> NoiseCurve | None:
        return self.varying if isinstance(self.varying, NoiseCurve) else None
