"""Basis functions. A basis of size n gives n columns, none of them constant."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from itertools import product
from math import log2, prod
from typing import Any, Self

import numpy as np
from formulaic.transforms import poly

from bayesreg.common.arrays import Floats
from bayesreg.common.limits import MAX_COLUMNS, MAX_DEGREE
from bayesreg.common.validation import check_kind, positive, whole
from bayesreg.errors import BayesregError
from bayesreg.specification.formula.transform import Profile, Reach, Transform, interval, position


@dataclass
class Polynomial(Transform):
    """x, x², …, x^degree: raw powers."""

    degree: int

    def __post_init__(self) -> None:
        self.degree = whole(self.degree, "the degree", 0, MAX_DEGREE)

    def __call__(self, *inputs: Floats) -> Floats:
        return inputs[0][:, None] ** np.arange(1.0, self.degree + 1)


@dataclass(kw_only=True)
class Spanned(Transform):
    """A basis laid over an interval, which by default is the training rows' range."""

    left_to_rows = ("span",)
    span: Any = None

    def __post_init__(self) -> None:
        self.span = interval(self.span)

    def place(self, profiles: Sequence[Profile]) -> Self:
        return replace(self, span=profiles[0].span())

    def along(self, x: Floats) -> Floats:
        """How far along the span x is: 0 at its low end and 1 at its high end."""
        fraction: Floats = (x - self.span[0]) / (self.span[1] - self.span[0])
        return fraction


@dataclass
class Fourier(Spanned):
    """sin(2πkx/period), then cos(2πkx/period), for k = 1 … n.

    Without a period, one period is the span, and x is measured from its low end.
    """

    n: int
    period: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.n = whole(self.n, "n", 1, MAX_COLUMNS // 2)
        if self.period is not None:
            self.period = positive(self.period, "period")
            if self.span:
                raise BayesregError("give period= or span=, not both.")

    @property
    def placed(self) -> bool:
        return self.period is not None or super().placed

    @property
    def reach(self) -> Sequence[Reach]:
        return [] if self.period else [Reach.of(self.span, 8 * self.n)]

    def __call__(self, *inputs: Floats) -> Floats:
        x = inputs[0]
        turns = self.along(x) if self.period is None else x % self.period / self.period
        half_turns = 2 * np.outer(turns, np.arange(1, self.n + 1))
        waves = np.stack([_sin_pi(half_turns), _sin_pi(half_turns + 0.5)], axis=2)
        return waves.reshape(len(x), 2 * self.n)


def _sin_pi(x: Floats) -> Floats:
    """sin(πx), exactly zero at whole x. Rounding noise there would pass for a real column."""
    nearest = np.round(x)
    gap = np.where(np.abs(x - nearest) <= 4 * np.spacing(np.abs(x)), 0, x - nearest)
    sine: Floats = (1 - 2 * (nearest % 2)) * np.sin(np.pi * gap)
    return sine


@dataclass
class Wavelet(Spanned):
    """Haar wavelets 2^(j/2) ψ(2ʲu − k) for j < levels: 2^levels − 1 columns, coarsest first."""

    levels: int

    def __post_init__(self) -> None:
        super().__post_init__()
        self.levels = whole(self.levels, "levels", 1, MAX_COLUMNS.bit_length() - 1)

    @property
    def reach(self) -> Sequence[Reach]:
        return [Reach.of(self.span, 100)]  # It is zero beyond its span, so only stray rows may be.

    def __call__(self, *inputs: Floats) -> Floats:
        u = self.along(inputs[0])
        inside = np.flatnonzero((u >= 0) & (u <= 1))
        columns = np.zeros((len(u), 2**self.levels - 1))
        for level in range(self.levels):
            halves = 2 ** (level + 1)
            cell, second_half = np.divmod(np.minimum(u[inside] * halves, halves - 1).astype(int), 2)
            columns[inside, 2**level - 1 + cell] = 2 ** (level / 2) * (1 - 2 * second_half)
        return columns


def cubic_splines(u: Floats, knots: Floats, combinations: Floats) -> Floats:
    """Combinations of cubic B-splines on [0, 1], continued beyond it as straight lines."""
    from scipy.interpolate import BSpline

    spline = BSpline(knots, combinations, 3)
    edge = np.clip(u, 0, 1)
    columns: Floats = spline(edge)
    outside = u != edge
    columns[outside] += (u - edge)[outside, None] * spline(edge[outside], nu=1)
    return columns


@dataclass
class Spline(Spanned):
    """Cubic B-splines on even knots. Of the n + 1, which sum to one, the first is left out."""

    n: int

    def __post_init__(self) -> None:
        super().__post_init__()
        self.n = whole(self.n, "n", 3, MAX_COLUMNS)

    @property
    def reach(self) -> Sequence[Reach]:
        return [Reach.of(self.span, self.n)]

    def __call__(self, *inputs: Floats) -> Floats:
        knots = np.r_[0, 0, 0, np.linspace(0, 1, self.n - 1), 1, 1, 1]
        return cubic_splines(self.along(inputs[0]), knots, np.eye(self.n + 1)[:, 1:])


@dataclass
class Centred(Transform):
    """Copies of one shape at several centres. Once placed, it has centres and a width."""

    left_to_rows = ("centers",)
    n: Any = None
    _: KW_ONLY
    span: Any = None
    centers: Any = None
    width: Any = None

    def __post_init__(self) -> None:
        if self.width is not None:
            self.width = tuple(positive(width, "width") for width in _listed(self.width))
        if self.n is not None:
            self.n = tuple(whole(n, "n", 1, MAX_COLUMNS) for n in _listed(self.n))
            whole(prod(map(float, self.n)), "the number of centres", 1, MAX_COLUMNS)
        if self.centers is not None:
            self._take_centres()
        elif self.n is None:
            raise BayesregError("give the number of centres, n, or centers=[…].")
        elif self.span is not None:
            nested = all(isinstance(span, tuple) for span in _listed(self.span))
            spans = _listed(self.span) if nested else [self.span]
            self._spread_centres(np.array([interval(span) for span in spans]))

    def _take_centres(self) -> None:
        points = [[position(x, "a centre") for x in _listed(p)] for p in _listed(self.centers)]
        if self.span is not None or len(set(map(len, points))) != 1:
            raise BayesregError("centers must list points of equal length, and replaces span.")
        if self.n is not None and prod(self.n) != len(points):
            raise BayesregError(f"n is {prod(self.n)}, but {len(points)} centres are given.")
        self.centers, self.n = tuple(map(tuple, points)), None
        if self.width is None:
            axes = [np.unique(axis) for axis in np.transpose(points)]
            if min(map(len, axes)) < 2:
                raise BayesregError("these centres have no spacing to use, so give width=.")
            self.width = tuple(float(np.diff(axis).mean()) for axis in axes)

    def _spread_centres(self, spans: Floats) -> None:
        if len(self.n) not in (1, len(spans)):
            raise BayesregError("n must be one number, or one for each input and span.")
        points, per_side = _even_points(self.n, len(spans))
        low, length = spans[:, 0], spans[:, 1] - spans[:, 0]
        self.centers = tuple(map(tuple, (low + points * length).tolist()))
        self.width = self.width or tuple((length / np.maximum(per_side - 1, 1)).tolist())
        self.n = self.span = None

    def place(self, profiles: Sequence[Profile]) -> Self:
        return replace(self, span=tuple(profile.span() for profile in profiles))

    @property
    def reach(self) -> Sequence[Reach]:
        low, high = np.min(self.centers, axis=0), np.max(self.centers, axis=0)
        return [Reach(a, b, s, s) for a, b, s in np.broadcast(low, high, self.width)]

    def distances(self, inputs: Sequence[Floats]) -> list[Floats]:
        """For each input, (x − μⱼ)/s as an (N, n) array."""
        centres = np.transpose(self.centers)
        if len(centres) != len(inputs) or len(self.width) not in (1, len(inputs)):
            raise BayesregError(
                f"there are {len(inputs)} inputs, so span, centers and width must each have one "
                "entry for every input."
            )
        widths = np.broadcast_to(self.width, len(inputs))
        return [(x[:, None] - mu) / s for x, mu, s in zip(inputs, centres, widths, strict=True)]


def _listed(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list) and value else (value,)


def _even_points(n: tuple[int, ...], dimensions: int) -> tuple[Floats, Floats]:
    """Points in the unit cube, and how many lie along each side: a grid, if n allows one."""
    side = n[0] ** (1 / dimensions)
    sides = n if len(n) == dimensions else (round(side),) * dimensions
    if prod(sides) == prod(n):
        axes = [np.linspace(0, 1, count) if count > 1 else [0.5] for count in sides]
        return np.array(list(product(*axes))), np.array(sides, dtype=float)
    from scipy.stats import qmc

    others = qmc.Halton(dimensions - 1, scramble=False).random(n[0])
    hammersley = np.column_stack([np.linspace(0, 1, n[0]), others / others.max(axis=0)])
    return hammersley, np.full(dimensions, side)


@dataclass
class Gaussian(Centred):
    """exp(−Σ (x − μⱼ)²/2s²), the sum being over the inputs."""

    inputs = 10

    def __call__(self, *inputs: Floats) -> Floats:
        squares: Floats = np.sum(np.square(self.distances(inputs)), axis=0)
        return np.exp(-squares / 2)


@dataclass
class Sigmoid(Centred):
    """1 / (1 + exp(−(x − μⱼ)/s))."""

    def __call__(self, *inputs: Floats) -> Floats:
        return np.exp(-np.logaddexp(0, -self.distances(inputs)[0]))


@dataclass
class Poly(Transform):
    """Polynomials that are orthonormal over the training rows, by their three-term recurrence."""

    needs_values = True
    remedy = "Use polynomial(x, degree), which needs no placing."
    degree: int = 1
    raw: bool = False
    _: KW_ONLY
    alpha: tuple[float, ...] | None = None
    norms2: tuple[float, ...] | None = None
    unit: float = 1.0  # x is divided by it, or the norms of high degrees could underflow.

    def __post_init__(self) -> None:
        self.degree = whole(self.degree, "the degree", 1, MAX_DEGREE)
        check_kind(self.raw, bool, "raw", "True or False")

    @property
    def placed(self) -> bool:
        return bool(self.raw) or self.alpha is not None

    def place(self, profiles: Sequence[Profile]) -> Self:
        x, state = np.concatenate(profiles[0].values), dict[str, Any]()
        if len(np.unique(x)) <= self.degree:
            raise BayesregError("the degree must be below the number of distinct values.")
        unit = 2.0 ** round(log2(profiles[0].high - profiles[0].low))
        poly(x / unit, self.degree, _state=state)
        ordered = {key: tuple(float(v[k]) for k in sorted(v)) for key, v in state.items()}
        return replace(self, alpha=ordered["alpha"], norms2=ordered["norms2"], unit=unit)

    def __call__(self, *inputs: Floats) -> Floats:
        if self.raw:
            return Polynomial(self.degree)(*inputs)
        alpha, norms2 = (dict(enumerate(each or ())) for each in (self.alpha, self.norms2))
        state = {"alpha": alpha, "norms2": norms2}
        return np.array(poly(inputs[0] / self.unit, self.degree, _state=state))


@dataclass
class BSplines(Transform):
    """B-splines with knots at quantiles. Beyond the bounds, the end pieces carry on."""

    left_to_rows = ("knots", "lower_bound", "upper_bound")
    needs_values = True
    remedy = "Fix it beforehand with knots=, lower_bound= and upper_bound=."
    df: int | None = None
    knots: Any = None
    degree: int = 3
    include_intercept: bool = False
    lower_bound: Any = None
    upper_bound: Any = None

    def __post_init__(self) -> None:
        self.degree = whole(self.degree, "the degree", 0, MAX_DEGREE)
        check_kind(self.include_intercept, bool, "include_intercept", "True or False")
        if self.df is not None:
            self.df = whole(self.df, "df", self.degree + self.include_intercept, MAX_COLUMNS)
            if self.knots is not None:
                raise BayesregError("give df= or knots=, not both.")
        else:
            check_kind(self.knots, tuple | list | None, "knots", "a list")
            self.knots = tuple(sorted(position(knot, "a knot") for knot in self.knots or ()))
        ends = self.lower_bound, self.upper_bound
        low, high = (None if end is None else position(end, "a bound") for end in ends)
        self.lower_bound, self.upper_bound = low, high
        if low is not None and high is not None:
            if low >= high:
                raise BayesregError("lower_bound must be less than upper_bound.")
            if not all(low <= knot <= high for knot in self.knots or ()):
                raise BayesregError("the knots must lie between the bounds of the input.")

    @property
    def reach(self) -> Sequence[Reach]:
        if not self.knots:  # One polynomial, whose bounds do not matter.
            return []
        return [Reach.of((self.lower_bound, self.upper_bound), len(self.knots) + 1)]

    def place(self, profiles: Sequence[Profile]) -> Self:
        x, knots, (low, high) = np.concatenate(profiles[0].values), self.knots, profiles[0].span()
        low = low if self.lower_bound is None else self.lower_bound
        high = high if self.upper_bound is None else self.upper_bound
        if self.df is not None:
            inner = self.df - self.degree - self.include_intercept
            shares = np.linspace(0, 1, inner + 2)[1:-1]
            if not (inside := x[(x >= low) & (x <= high)]).size:
                raise BayesregError("no row lies between the bounds.")
            knots = np.quantile(inside, shares).tolist()
        return replace(self, df=None, knots=knots, lower_bound=low, upper_bound=high)

    def __call__(self, *inputs: Floats) -> Floats:
        from scipy.interpolate import BSpline

        ends = self.degree + 1
        # Ties can put knots on the upper bound. Their splines are empty, and SciPy would let
        # them blank out the others there.
        inner = [knot for knot in self.knots if knot < self.upper_bound]
        knots = [self.lower_bound] * ends + inner + [self.upper_bound] * ends
        each = np.eye(len(inner) + ends, len(self.knots) + ends)[:, 1 - self.include_intercept :]
        columns: Floats = BSpline(knots, each, self.degree)(inputs[0])
        return columns
