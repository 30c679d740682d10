"""The inputs along which residuals are examined."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Floats
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula.expressions import Column
from bayesreg.specification.rows import Rows


@dataclass(frozen=True, eq=False)
class Input:
    """One value for each row. If there are `levels`, the values are places among them."""

    name: str
    values: Floats
    code: str = ""  # How a formula spells it; empty if none can.
    levels: tuple[str, ...] = ()
    dated: bool = False  # Whether the values are days since 1970.

    def between(self, low: float, high: float) -> str:
        """Some of its values in words: "dose is 1 to 4"."""
        if self.levels:
            return f"{self.name} is {self.levels[int(low)]}"
        if self.dated:
            ends = pd.to_datetime([low, high], unit="D")
            first, last = ends.strftime("%Y-%m-%d" if high - low > 3 else "%Y-%m-%d %H:%M")
        else:
            size = max(abs(low), abs(high)) / (high - low) if high > low else 1e3
            digits = 3 + int(np.log10(max(size, 1)))
            first, last = (f"{float(f'{x:.{digits}g}'):.12g}" for x in (low, high))
        return f"{self.name} is {first}" + (f" to {last}" if last != first else "")


def spelled(name: str) -> str:
    """A column's name as a formula needs it."""
    return name if name.isidentifier() and name.isascii() else f"`{name}`"


def inputs_of(design: AnyDesign, rows: Rows) -> list[Input]:
    """The inputs that vary among the rows: the numeric ones, then the categorical ones."""
    formula = isinstance(design, Design)
    dates = {n for n, kind in design.kinds.items() if kind == "dates"} if formula else set()  # type: ignore[union-attr]
    found = [
        Input(name, values, spelled(name) * formula, dated=name in dates)
        for name, values in zip(design.numeric_inputs, rows.inputs.T, strict=True)
    ]
    if isinstance(design, Design):
        found += _categorical(design, rows)
    return [each for each in found if len(rows) and np.ptp(each.values) > 0]


def _categorical(design: Design, rows: Rows) -> Iterator[Input]:
    """Rows keep no labels, but a term of one categorical factor has a pattern for each level."""
    for label, coding in design.codings.items():
        if not (columns := design.layout.terms.get(label)):
            continue
        patterns = coding.columns(np.arange(len(coding.seen)), len(columns) < len(coding.seen))
        nearness = rows.phi[:, columns] @ patterns.T - np.sum(patterns**2, axis=1) / 2
        factor = design.formula.factors[label]
        source = factor.arguments[0] if factor.arguments else factor
        code = spelled(source.label) if isinstance(source, Column) else source.label
        yield Input(source.label, nearness.argmax(axis=1).astype(float), f"C({code})", coding.seen)
