"""What is known of the training rows without the rows themselves."""

from collections.abc import Sequence
from dataclasses import dataclass

from bayesreg.common.arrays import Flags, Floats
from bayesreg.common.threads import by_blocks
from bayesreg.exact.summary.summary import Summary
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.rows import Rows


@dataclass(frozen=True, eq=False)
class Training:
    """The rows behind a posterior, which have K numeric inputs and P columns outside the groups."""

    design: AnyDesign
    summary: Summary
    learned: Sequence[int] = ()  # The columns whose prior has a scale that the rows inform.

    @property
    def input_range(self) -> tuple[Floats, Floats]:
        """The least and the greatest of each numeric input."""
        return self.summary.low, self.summary.high

    @property
    def input_means(self) -> Floats | None:
        """The mean of each numeric input, if it is known."""
        sums = self.summary.input_sums
        return sums / self.summary.rows if sums is not None and self.summary.rows else None

    def lacks_weights(self, rows: Rows) -> bool:
        """Whether some rows have no row weights, though the training rows had."""
        return rows.weights is None and self.summary.weighted

    def extrapolated(self, rows: Rows) -> Flags:
        """Which rows have a numeric input outside its range, or a level that is new."""
        low, high = self.input_range
        outside: Flags = by_blocks(
            lambda these: ((rows.inputs[these] < low) | (rows.inputs[these] > high)).any(axis=1),
            len(rows),
            len(low) // 8,  # A flag takes an eighth of a number's room.
        )
        for levels in rows.unseen.values():
            outside |= levels != ""
        return outside
