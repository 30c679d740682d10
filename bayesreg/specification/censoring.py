"""Responses of which only a bound is known: what the user states, and each row's bounds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from bayesreg.common.arrays import Flags, Floats
from bayesreg.common.validation import check_kind, finite
from bayesreg.errors import BayesregError, listing
from bayesreg.specification.formula.categories import Sighting, as_label, natural_order, tidy_label
from bayesreg.specification.formula.expressions import (
    Arithmetic,
    Column,
    Constant,
    Expression,
    LabelTest,
    Scope,
    spelled,
)
from bayesreg.specification.priors.scales import Described
from bayesreg.specification.rows import Response, check_finite, locate
from bayesreg.specification.source import marks_of


@dataclass(frozen=True, repr=False, kw_only=True)
class Censored(Described):
    """Rows whose true value y* lies between bounds. Their likelihood is P(lower ≤ y* ≤ upper).

    Cells such as <0.5 and >200 mark themselves. Text is a column, or an expression as inside
    I(…). Under a response like log(y), limits are in the units of y.

    Args:
        left: True where y* is at most the recorded value. A number is a limit, and marks the rows
            at or below it.
        right: Likewise, where y* is at least the recorded value.
        upper: y* lies between the response and this. A blank in either is an open end, and
            `left` and `right` outrank it.

    >>> Censored(right="status == 0")
    Censored(right='status == 0')
    """

    left: float | str | None = None
    right: float | str | None = None
    upper: str | None = None

    def __post_init__(self) -> None:
        for name in ("left", "right"):
            if not isinstance(given := getattr(self, name), str | None):
                what = f"Unless it is a column or a condition in quotes, {name}="
                self._keep(**{name: finite(given, what)})
        check_kind(self.upper, str | None, "upper=", "a column in quotes (for a limit, use right=)")
        limits = [x for x in (self.left, self.right) if isinstance(x, float)]
        if len(limits) == 2 and limits[0] >= limits[1]:
            raise BayesregError("The limit left= must be below the limit right=.")


@dataclass(frozen=True, eq=False)
class Censoring:
    """`Censored` with its expressions read, beside the response that it bounds."""

    response: Expression
    left: Expression | float | None
    right: Expression | float | None
    upper: Expression | None

    @classmethod
    def of(
        cls, stated: Censored, response: Expression, read: Callable[[str, str], Expression]
    ) -> "Censoring":
        left, right = (
            read(name, given) if isinstance(given, str) else given
            for name, given in (("left", stated.left), ("right", stated.right))
        )
        upper = None if stated.upper is None else read("upper", stated.upper)
        parsed = cls(response, left, right, upper)
        if not all(x.columns for x in parsed.expressions):
            raise BayesregError("A limit is a number without quotes, like Censored(left=0.5).")
        only_marks = parsed.expressions and not (upper or float in (type(left), type(right)))
        if not (parsed.measured or only_marks):
            raise BayesregError(
                f"{response.label} is made of several columns, so the units of a limit are "
                "unclear. Compute it beforehand, or mark the rows with a condition, such as "
                "Censored(left='y <= limit')."
            )
        return parsed

    @property
    def expressions(self) -> list[Expression]:
        return [x for x in (self.left, self.right, self.upper) if isinstance(x, Expression)]

    @property
    def measured(self) -> str | None:
        """The one column of the response, in whose units the limits are."""
        return self.response.columns[0] if len(self.response.columns) == 1 else None

    @property
    def compared(self) -> dict[Expression, str]:
        """For marks like status == 0, the column and the value."""
        found = {}
        for mark in self.expressions:
            match mark:
                case LabelTest(arguments=(column,), level=level):
                    found[column] = tidy_label(level)
                case Arithmetic(
                    function=np.equal | np.not_equal,
                    arguments=(Column() as column, Constant(constant=value)),
                ):
                    found[column] = tidy_label(as_label(float(value)))
        return found

    def check_compared(self, held: Mapping[str, Sighting]) -> None:
        """A mistaken code would mark no row, or all of them. `held` has each column's values."""
        for column, value in self.compared.items():
            if len(values := held[column.label].levels) > 1 and value not in values:
                raise BayesregError(
                    f"censoring= looks for {value!r} in {column.label!r}, which holds only "
                    f"{listing(natural_order(values))}. Name the one that means censored, or "
                    "leave out censoring= if none does."
                )

    def read(self, scope: Scope) -> Response:
        recorded = scope.columns[self.measured] if self.measured else self.response.column(scope)
        lower, upper = self._recorded_bounds(recorded, scope)
        if self.measured and not isinstance(self.response, Column):
            lower, upper = self._transformed(lower, upper, scope)
        with np.errstate(invalid="ignore"):
            middle = np.where(lower == upper, lower, (lower + upper) / 2)
        values = np.where(np.isinf(lower), upper, np.where(np.isinf(upper), lower, middle))
        check_finite(values, repr(self.response.label), scope.index)
        return Response(values, lower=lower, upper=upper)

    def _recorded_bounds(self, recorded: Floats, scope: Scope) -> tuple[Floats, Floats]:
        signs = scope.columns.get(marks_of(self.measured or ""), np.zeros(len(recorded)))
        left = (signs < 0) | _marked(self.left, "left", scope)
        right = (signs > 0) | _marked(self.right, "right", scope)
        _refuse(left & right, scope, "is marked as censored on the left and on the right")
        lower, upper = recorded.copy(), recorded.copy()
        if self.upper:
            stated, known = scope.where_known(self.upper.columns)
            upper[known], upper[~known] = self.upper.column(stated), np.inf
            blank = np.isnan(recorded)
            _refuse(blank & right, scope, "is marked as at least its value, which is blank")
            lower[blank], upper[left & ~blank] = -np.inf, recorded[left & ~blank]
            _refuse((upper < lower) & ~right, scope, f"has {self.upper.label} below its response")
        observed = (lower == upper) & ~left & ~right
        if isinstance(self.left, float):
            beyond = observed & (recorded <= self.left)
            upper[beyond], left = self.left, left | beyond
        if isinstance(self.right, float):
            beyond = observed & (recorded >= self.right)
            lower[beyond], right = self.right, right | beyond
        return np.where(left, -np.inf, lower), np.where(right, np.inf, upper)

    def _transformed(self, lower: Floats, upper: Floats, scope: Scope) -> tuple[Floats, Floats]:
        """The bounds on the scale of the response, which may fall as its column rises."""
        inside = np.where(np.isinf(upper), lower, upper)

        def at(values: Floats) -> Floats:
            columns = {**scope.columns, self.response.columns[0]: values}
            with np.errstate(all="ignore"):
                return np.asarray(self.response.value(replace(scope, columns=columns)), float)

        with np.errstate(invalid="ignore"):
            rise = at(inside + 1e-9 * (np.abs(inside) + (inside == 0))) - at(inside)
        if (rise > 0).any() and (rise < 0).any():
            raise BayesregError(
                f"{self.response.label} both rises and falls with {self.measured}, so a bound on "
                "one is no bound on the other. Use a response that only rises, such as a log."
            )
        sign = -1 if (rise < 0).any() else 1
        ends = [
            np.where(np.isinf(x), sign * x, at(np.where(np.isinf(x), inside, x)))
            for x in (lower, upper)
        ]
        return ends[::sign][0], ends[::sign][1]


def _marked(mark: Expression | float | None, side: str, scope: Scope) -> Flags:
    if not isinstance(mark, Expression):
        return np.zeros(len(scope.index), dtype=bool)
    values = np.asarray(mark.value(scope) if isinstance(mark, Column) else mark.column(scope))
    if (bad := (values != 0) & (values != 1)).any():
        raise BayesregError(
            f"{side}= marks the censored rows, so it must be true or false, or 1 or 0. At "
            f"{locate(scope.index, bad.argmax())}, {mark.label} is "
            f"{as_label(values[bad.argmax()])}. Say which value means censored, as in "
            f"{side}='{spelled(mark)} == …'."
        )
    return np.asarray(values == 1)


def _refuse(bad: Flags, scope: Scope, fault: str) -> None:
    if bad.any():
        place = locate(scope.index, bad.argmax())
        raise BayesregError(f"The data's {place} {fault}. Correct it, or the model's censoring=.")
