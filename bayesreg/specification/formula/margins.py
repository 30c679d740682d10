"""The basis of a smooth along one input: a constant, a line, and ever finer wiggles."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from bayesreg.common.arrays import Floats
from bayesreg.specification.formula.bases import Fourier, cubic_splines
from bayesreg.specification.formula.transform import Reach

type Crowding = tuple[float, float]


@dataclass(frozen=True)
class OpenMargin:
    """A cubic spline with even knots in u, which runs from 0 to 1 over the span.

    Independent N(0, τ²) coefficients on the wiggles amount to a penalty on second differences of
    B-spline coefficients (Eilers and Marx, 1996). τ is the typical departure from a line.

    With `warp` = (c, s), u is linear in asinh((x − c)/s), not in x. The knots are then densest
    within s of c, and spread out like those of log x beyond.
    """

    wiggle_count: int
    span: tuple[float, float]
    warp: Crowding | None = None

    def along(self, x: Floats) -> Floats:
        """u. Beyond the span it is a straight line in x."""
        low, high = self.span
        if self.warp is None:
            return (x - low) / (high - low)
        centre, width = self.warp
        edge = np.clip(x, low, high)
        warped = np.arcsinh((edge - centre) / width) + (x - edge) / np.hypot(width, edge - centre)
        first, last = np.arcsinh((np.array(self.span) - centre) / width)
        return np.asarray((warped - first) / (last - first))

    def at(self, u: Floats) -> Floats:
        """The x that gives each u from 0 to 1."""
        if self.warp is None:
            return np.asarray(np.interp(u, [0, 1], self.span))
        centre, width = self.warp
        ends = np.arcsinh((np.array(self.span) - centre) / width)
        return np.asarray(np.clip(centre + width * np.sinh(np.interp(u, [0, 1], ends)), *self.span))

    @property
    def reach(self) -> Reach:
        """That of even pieces in u, whose length in x differs between the ends of a warp."""
        low, high = self.span
        share, length = Reach.of((0, 1), self.wiggle_count + 1).above, high - low
        before, after = self.along(np.array([low - length, high + length]))
        return Reach(low, high, share * length / -before, share * length / (after - 1))

    def parts(self, x: Floats) -> dict[str, Floats]:
        u = self.along(x)
        wiggles = cubic_splines(u, *_wiggles(self.wiggle_count))
        return {"constant": np.ones((len(x), 1)), "line": 2 * u[:, None] - 1, "wiggles": wiggles}


@dataclass(frozen=True)
class CyclicMargin:
    """Waves whose k-th pair is divided by k², which makes the penalty ∫f″² over one period."""

    wiggle_count: int
    period: float
    reach = None

    def along(self, x: Floats) -> Floats:
        return x % self.period / self.period

    def at(self, u: Floats) -> Floats:
        return u * self.period

    def parts(self, x: Floats) -> dict[str, Floats]:
        frequencies = np.arange(self.wiggle_count) // 2 + 1.0
        waves = Fourier(int(frequencies[-1]), self.period)(x)[:, : self.wiggle_count]
        amplitudes = frequencies**-2 / np.sqrt(np.sum(frequencies**-4) / 2)
        return {"constant": np.ones((len(x), 1)), "wiggles": waves * amplitudes}


type Margin = OpenMargin | CyclicMargin


@lru_cache(maxsize=16)
def _wiggles(count: int) -> tuple[Floats, Floats]:
    """The knots, and each wiggle's coefficients on the count + 2 B-splines."""
    knots = np.arange(-3, count + 3) / (count - 1)
    differences = np.diff(np.eye(count + 2), 2, axis=0)
    _, penalty, directions = np.linalg.svd(differences, full_matrices=False)
    wiggles = (directions.T / penalty)[:, ::-1]
    wiggles *= np.sign(wiggles[0])  # The same signs on every machine.
    curves = cubic_splines(np.linspace(0, 1, 501), knots, wiggles)
    return knots, wiggles / np.sqrt(np.mean(np.sum(curves**2, axis=1)))
