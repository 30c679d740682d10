"""smooth(x) and smooth(x, z): curves and surfaces whose smoothness is learned."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property, lru_cache, reduce
from itertools import product
from typing import Any, Literal, Self

import numpy as np

from bayesreg.common.arrays import Floats, row_products
from bayesreg.common.limits import MAX_SMOOTH_SIZE
from bayesreg.common.validation import check_kind, positive, whole
from bayesreg.errors import BayesregError
from bayesreg.specification.formula.bases import Fourier, cubic_splines
from bayesreg.specification.formula.transform import Profile, Reach, Transform, interval

type Crowding = tuple[float, float]
type ColumnKinds = tuple[str, ...]
"""Some of a smooth's columns: for each input, "constant", "line" or "wiggles"."""

# A penalised line shares the wiggles' scale, and curves differ more in slope than in bend.
_LINE_WEIGHT = 3.0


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


@dataclass
class Smooth(Transform):
    """A penalised spline: a straight line, and then n − 1 ever finer wiggles.

    A surface has the products of its two inputs' parts, and a scale for the wiggles along each
    input and along both (Wood, Scheipl and Faraway, 2013). Its n, span and period are pairs.
    """

    inputs = 2
    remedy = (
        "Fix it beforehand with span=(low, high), or for a surface with "
        "span=((low, high), (low, high))."
    )
    n: Any = None
    _: KW_ONLY
    span: Any = None
    period: Any = None
    shared: bool = False
    dimensions: Literal[1, 2] = 1
    warps: tuple[Crowding | None, ...] | None = None  # Where each input's knots are densest.
    parts: Sequence[ColumnKinds] | None = None  # Those that no other term holds, if it lacks any.
    departure: bool = False  # Whether it departs from another curve, so its lines are penalised.
    means: tuple[float, ...] | None = None  # Taken from its columns, if it is centred.
    by_origin: float = 0.0  # Taken from the number that multiplies it.

    def __post_init__(self) -> None:
        check_kind(self.shared, bool, "shared", "True or False")
        self.may_grow = self.n is None and not self.shared
        if self.dimensions == 2 and not isinstance(self.n, tuple | None):
            self.n = (self.n, self.n)
        most = MAX_SMOOTH_SIZE[self.dimensions]
        self.n = self._checked(self.n, "n", lambda n: whole(n, "n", 3, most))
        self.span = self._checked(self.span, "span", interval)
        self.period = self._checked(self.period, "period", lambda p: p and positive(p, "period"))
        if 0 in self._each(self.period):
            raise BayesregError("period must be greater than 0.")
        if any(all(pair) for pair in self._spans_and_periods):
            raise BayesregError("give period= or span=, not both.")
        if self.n is None and self.placed:
            self.n = self.usual_size if self.dimensions == 1 else (self.usual_size,) * 2

    def _checked(self, option: Any, name: str, check: Any) -> Any:
        if option is None or self.dimensions == 1:
            return None if option is None else check(option)
        if not (isinstance(option, tuple | list) and len(option) == 2):
            raise BayesregError(f"{name} must have an entry for each of the two inputs.")
        return tuple(map(check, option))

    def _each(self, option: Any) -> tuple[Any, ...]:
        """An option's entry for each input."""
        return (option,) * self.dimensions if option is None or self.dimensions == 1 else option

    @property
    def _spans_and_periods(self) -> list[tuple[Any, Any]]:
        return list(zip(self._each(self.span), self._each(self.period), strict=True))

    @property
    def usual_size(self) -> int:
        """The size along each input, unless the rows ask for more."""
        curve, surface = (10, 5) if self.shared else (20, 7)
        return curve if self.dimensions == 1 else surface

    @property
    def sizes(self) -> tuple[int, ...]:
        return self._each(self.n)

    @property
    def placed(self) -> bool:
        return all(any(pair) for pair in self._spans_and_periods)

    @property
    def is_open(self) -> bool:
        """Whether the rows are to choose its knots or its size."""
        return self.may_grow or not self.placed

    def place(self, profiles: Sequence[Profile]) -> Self:
        """Even knots over the rows' range. `design.sizing` then fits them to the rows."""
        pairs = zip(self._spans_and_periods, profiles, strict=True)
        spans = [None if period else span or profile.span() for (span, period), profile in pairs]
        return replace(self, span=spans[0] if self.dimensions == 1 else tuple(spans))

    @property
    def reach(self) -> Sequence[Reach | None]:
        return [margin.reach for margin in self.margins]

    @cached_property
    def margins(self) -> list[Margin]:
        # A curve whose line belongs to another term has one more wiggle, and so still n columns.
        lines = 0 if self.dimensions == 1 and ("line",) not in self.kept_parts else 1
        warps = self.warps or (None,) * self.dimensions
        each = zip(self.sizes, self._spans_and_periods, warps, strict=True)
        return [
            CyclicMargin(n, period) if period else OpenMargin(n - lines, span, warp)
            for n, (span, period), warp in each
        ]

    @property
    def all_parts(self) -> list[ColumnKinds]:
        """The constant, the other parts without wiggles, and then the rest."""
        each = [
            ("constant", "wiggles") if period else ("constant", "line", "wiggles")
            for period in self._each(self.period)
        ]
        return sorted((part[::-1] for part in product(*each[::-1])), key=_wiggling)

    @property
    def kept_parts(self) -> list[ColumnKinds]:
        return self.all_parts[1:] if self.parts is None else list(self.parts)

    @cached_property
    def penalties(self) -> list[int]:
        """For each column, which scale it has: 0 for none, else 1, 2 or 3 for x, z or both."""
        least = 1 if self.departure else 0
        scales = []
        for part in self.kept_parts:
            pairs = zip(part, self.margins, strict=True)
            count = np.prod([margin.wiggle_count for name, margin in pairs if name == "wiggles"])
            scales += [_wiggling(part) or least] * int(count)
        return scales

    def __call__(self, *inputs: Floats) -> Floats:
        each = [margin.parts(x) for margin, x in zip(self.margins, inputs, strict=True)]
        blocks = []
        for part in self.kept_parts:
            block = reduce(row_products, (of[name] for of, name in zip(each, part, strict=True)))
            blocks.append(_LINE_WEIGHT * block if self.departure and not _wiggling(part) else block)
        return np.hstack(blocks) if self.means is None else np.hstack(blocks) - self.means


def _wiggling(part: ColumnKinds) -> int:
    return sum(2**place for place, name in enumerate(part) if name == "wiggles")
