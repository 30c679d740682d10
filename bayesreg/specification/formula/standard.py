"""formulaic's own stateful functions, made to learn from chunks and to be stored as numbers."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from bayesreg.common.arrays import Floats
from bayesreg.common.limits import MAX_COLUMNS, MAX_DEGREE
from bayesreg.common.validation import finite, positive, whole
from bayesreg.errors import BayesregError
from bayesreg.specification.formula.bases import Polynomial
from bayesreg.specification.formula.transform import Profile, Reach, Transform, position


@dataclass
class Center(Transform):
    """x − center. True stands for the training rows' mean."""

    remedy: ClassVar[str] = "Fix it beforehand with center=, a number."
    center: Any = True

    def __post_init__(self) -> None:
        if self.center is not True:
            self.center = position(self.center or 0, "center")

    @property
    def placed(self) -> bool:
        return self.center is not True

    def place(self, profiles: Sequence[Profile]) -> Self:
        return replace(self, center=profiles[0].mean if self.center is True else self.center)

    def __call__(self, *inputs: Floats) -> Floats:
        return inputs[0] - float(self.center)


@dataclass
class Scale(Center):
    """(x − center)/scale. True stands for the training rows' mean, or their spread about it."""

    remedy: ClassVar[str] = "Fix it beforehand with center= and scale=, both numbers."
    scale: Any = True
    ddof: float = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self.ddof = finite(self.ddof, "ddof")
        if self.scale is not True:
            self.scale = positive(1 if self.scale is False else self.scale, "scale")

    @property
    def placed(self) -> bool:
        return super().placed and self.scale is not True

    def place(self, profiles: Sequence[Profile]) -> Self:
        centred, x = super().place(profiles), profiles[0]
        if self.scale is not True:
            return centred
        x.require_spread()
        correction = math.sqrt(x.count / positive(x.count - self.ddof, "N − ddof"))
        return replace(centred, scale=correction * math.hypot(x.sd, x.mean - centred.center))

    def __call__(self, *inputs: Floats) -> Floats:
        return super().__call__(*inputs) / float(self.scale)


@dataclass
class Poly(Transform):
    """Polynomials that are orthonormal over the training rows, by their three-term recurrence."""

    needs_values: ClassVar[bool] = True
    remedy: ClassVar[str] = "Use polynomial(x, degree), which needs no placing."
    degree: int = 1
    raw: bool = False
    _: KW_ONLY
    alpha: tuple[float, ...] | None = None
    norms2: tuple[float, ...] | None = None
    unit: float = 1.0  # x is divided by it, or the norms of high degrees could underflow.

    def __post_init__(self) -> None:
        self.degree = whole(self.degree, "the degree", 1, MAX_DEGREE)
        _check_switch(self.raw, "raw")
        counts = len(self.alpha or ()), len(self.norms2 or ())
        if (self.alpha, self.norms2) != (None, None) and counts != (self.degree, self.degree + 1):
            raise BayesregError("its recurrence does not suit its degree.")

    @property
    def placed(self) -> bool:
        return bool(self.raw) or self.alpha is not None

    def place(self, profiles: Sequence[Profile]) -> Self:
        from formulaic.transforms import poly

        x, state = np.concatenate(profiles[0].values), dict[str, Any]()
        if len(np.unique(x)) <= self.degree:
            raise BayesregError("the degree must be below the number of distinct values.")
        unit = 2.0 ** round(math.log2(profiles[0].high - profiles[0].low))
        poly(x / unit, self.degree, _state=state)
        ordered = {key: tuple(float(v[k]) for k in sorted(v)) for key, v in state.items()}
        return replace(self, alpha=ordered["alpha"], norms2=ordered["norms2"], unit=unit)

    def __call__(self, *inputs: Floats) -> Floats:
        from formulaic.transforms import poly

        if self.raw:
            return Polynomial(self.degree)(*inputs)
        alpha, norms2 = (dict(enumerate(each or ())) for each in (self.alpha, self.norms2))
        state = {"alpha": alpha, "norms2": norms2}
        return np.array(poly(inputs[0] / self.unit, self.degree, _state=state))


@dataclass
class BSplines(Transform):
    """B-splines with knots at quantiles. Beyond the bounds, the end pieces carry on."""

    needs_values: ClassVar[bool] = True
    remedy: ClassVar[str] = "Fix it beforehand with knots=, lower_bound= and upper_bound=."
    df: int | None = None
    knots: Any = None
    degree: int = 3
    include_intercept: bool = False
    lower_bound: Any = None
    upper_bound: Any = None

    def __post_init__(self) -> None:
        self.degree = whole(self.degree, "the degree", 0, MAX_DEGREE)
        _check_switch(self.include_intercept, "include_intercept")
        if self.df is not None:
            self.df = whole(self.df, "df", self.degree + self.include_intercept, MAX_COLUMNS)
            if self.knots is not None:
                raise BayesregError("give df= or knots=, not both.")
        elif not isinstance(self.knots, tuple | list | None):
            raise BayesregError("knots must be a list.")
        else:
            self.knots = tuple(sorted(position(knot, "a knot") for knot in self.knots or ()))
        for name in ("lower_bound", "upper_bound"):
            if getattr(self, name) is not None:
                setattr(self, name, position(getattr(self, name), name))
        if (
            None not in (self.lower_bound, self.upper_bound)
            and self.lower_bound >= self.upper_bound
        ):
            raise BayesregError("lower_bound must be less than upper_bound.")
        if self.placed and not all(
            self.lower_bound <= k <= self.upper_bound for k in self.knots or ()
        ):
            raise BayesregError("the knots must lie between the bounds of the input.")

    @property
    def placed(self) -> bool:
        return None not in (self.knots, self.lower_bound, self.upper_bound)

    @property
    def reach(self) -> Sequence[Reach]:
        if not self.knots:  # One polynomial, whose bounds do not matter.
            return []
        return [Reach.of((self.lower_bound, self.upper_bound), len(self.knots) + 1)]

    def place(self, profiles: Sequence[Profile]) -> Self:
        profiles[0].require_spread()
        x, knots = np.concatenate(profiles[0].values), self.knots
        low = profiles[0].low if self.lower_bound is None else self.lower_bound
        high = profiles[0].high if self.upper_bound is None else self.upper_bound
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


def _check_switch(value: Any, what: str) -> None:
    if not isinstance(value, bool):
        raise BayesregError(f"{what} must be True or False, not {value!r}.")
