"""What was observed in each row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from bayesreg.common.arrays import Flags, Floats, Integers


@dataclass(frozen=True, eq=False)
class Response:
    """The left side of the formula at N rows. Every field is (N,)."""

    values: Floats  # Zeros in rows to predict.
    trials: Floats | None = None  # Of a binomial response, if they are not all 1.
    counts: Floats | None = None  # How many like rows each one stands for, if that is not 1.
    # Under censoring, the bounds of the true value. They are infinite at an open end, and both
    # equal `values` in a row that was observed.
    lower: Floats | None = None
    upper: Floats | None = None

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        if self.lower is None or self.upper is None:
            return self.values, self.values
        return self.lower, self.upper

    @property
    def censored(self) -> Flags:
        lower, upper = self.bounds
        return lower < upper

    def recording(self, values: Floats) -> "Response":
        """What would be recorded of new values: a row stays censored if one falls in its bounds."""
        if self.lower is None or self.upper is None:
            return replace(self, values=values)
        hidden = (self.lower <= values) & (values <= self.upper)
        kept, lower, upper = np.where(hidden, [self.values, self.lower, self.upper], values)
        return replace(self, values=kept, lower=lower, upper=upper)

    @property
    def n_trials(self) -> Floats | float:
        return 1.0 if self.trials is None else self.trials

    @property
    def n_rows(self) -> Floats:
        return np.ones(len(self.values)) if self.counts is None else self.counts

    @property
    def repeats(self) -> Floats | None:
        """How many single observations each row stands for, unless each is one."""
        return None if self.counts is None and self.trials is None else self.n_rows * self.n_trials

    def take(self, chosen: slice | Flags | Integers) -> "Response":
        return _by_field([self], lambda arrays: arrays[0][chosen])

    @staticmethod
    def joined(parts: Sequence["Response"]) -> "Response":
        return _by_field(parts, np.concatenate)


def _by_field(parts: Sequence[Response], combine: Callable[[list[Floats]], Floats]) -> Response:
    names = [field.name for field in fields(Response) if getattr(parts[0], field.name) is not None]
    return Response(**{name: combine([getattr(part, name) for part in parts]) for name in names})
