"""What a column's rows have shown so far, and the faults that only a whole column reveals."""

import re
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from bayesreg.common.arrays import Floats
from bayesreg.errors import BayesregError, warn
from bayesreg.specification.design.table import Holds
from bayesreg.specification.source import joint_zone
from bayesreg.tables import notation
from bayesreg.tables.labels import twins_among
from bayesreg.tables.table import Table, option

_MOST_LABELS = 100_000  # Memory must stay flat even for a column of identifiers.
_KEPT = 14  # At each end: up to three codes, and the values beside them.
# These are codes for a gap even where they occur once; the others must recur.
_USUAL = re.compile(r"(?:-99+|999+)(?:\.9+)?|-200|-?32767|-32768|65535|-?(?:1|9\.9\d*)e\+[2-9]\d")
_POSSIBLE = re.compile(
    rf"{_USUAL.pattern}|-(?:\d0*|9\.9+|99+\d|66+|77+|88+)|99(?:\.9+)?|99+[78]|888+|777+"
)


@dataclass
class ColumnHistory:
    """What a column's earlier rows held, in this table or in the ones before it."""

    form: Holds | None = None
    day_first: bool | None = None  # Of frames alone; each file has its own notation.
    zone: str | None = None  # As in `Conventions.zones`, if the column holds times.
    extremes: Floats = field(default_factory=lambda: np.empty(0))  # Of the current pass.
    labels: pa.Array = field(default_factory=lambda: pa.array([], pa.string()))
    by_hand: bool = False  # Whether some labels are from a file that a person saved.
    place_of_na: str | None = None  # The first NA that was taken for a gap among labels.

    def add_labels(self, labels: pa.Array) -> None:
        if len(self.labels) < _MOST_LABELS:
            self.labels = pa.concat_arrays([self.labels, labels]).unique()

    def joined(self, later: "ColumnHistory", name: str) -> "ColumnHistory":
        """The history of these rows and of later ones, which were read elsewhere."""
        if {self.day_first, later.day_first} == {True, False}:
            raise BayesregError(
                f"The dates in column {name!r} have the day first in one partition, and the month "
                "in another. Write them all alike."
            )
        zones = [zone for zone in (self.zone, later.zone) if zone is not None]
        both = ColumnHistory(
            self.form or later.form,
            later.day_first if self.day_first is None else self.day_first,
            joint_zone(*zones) if zones else None,
            extremes(self.extremes, later.extremes),
            self.labels,
            self.by_hand or later.by_hand,
            self.place_of_na or later.place_of_na,
        )
        both.add_labels(later.labels)
        return both

    def check(self, column: str, table: Table) -> None:
        """Refuse what can be read in two ways. Near twins in a frame get only a warning."""
        if codes := gap_codes(self.extremes):
            raise BayesregError(
                f"{column} holds {' and '.join(codes)}, far from any other value. If that stands "
                f"for a missing value, use {table.adding('missing', *codes)}; if it is a number, "
                f"{table.adding('missing', *(f'not {code}' for code in codes))}."
            )
        if self.place_of_na and (like_na := notation.matches(self.labels, "[A-Z]{2,4}")).any():
            raise BayesregError(
                f"{self.place_of_na} holds 'NA', which may be a missing value or a code like "
                f"{self.labels[like_na.argmax()].as_py()!r}. If it is missing, use "
                f"{option('missing', 'NA')}; if it is a label, {option('missing', '')}."
            )
        if table.label_case or not (twins := twins_among(self.labels)):
            return
        finding = (
            f"{column} holds {twins[0]!r} beside {twins[1]!r}. Correct one of them; or, to keep "
            f"them apart, use {option('label_case', 'keep')}; or, to make them one, in lower case, "
            f"{option('label_case', 'lower')}."
        )
        if self.by_hand:
            raise BayesregError(finding)
        warn(finding)


def extremes(kept: Floats, values: Floats) -> Floats:
    """The lowest and highest values of both, in order. One that recurs is there twice.

    That is all that `gap_codes` needs, so its answer does not depend on how rows are chunked.
    """
    if len(values) > 1000:  # Sorting a few first spares sorting most of the rest.
        kept, values = extremes(kept, values[:1000]), values[1000:]
        if len(ends := np.unique(kept)) == 2 * _KEPT:
            values = values[(values <= ends[_KEPT - 1]) | (values >= ends[_KEPT])]
    distinct, counts = np.unique(np.append(kept, values[np.isfinite(values)]), return_counts=True)
    counts[_KEPT:-_KEPT] = 0
    return np.repeat(distinct, np.minimum(counts, 2))


def gap_codes(values: Floats) -> list[str]:
    """The numbers like −200 or 999.9 at either end of some sorted values, far from all the others.

    >>> gap_codes(np.array([-999, 2.7, 3.1, 3.3, 4.0]))
    ['-999']
    """
    if not any(_POSSIBLE.fullmatch(f"{end:.12g}") for end in (*values[:1], *values[-1:])):
        return []
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < 3:  # Too few to show a spread, as in an update by one row.
        return [f"{value:.0f}" for value in distinct if value in (-999, -9999, -99999)]
    codes: list[str] = []
    for inward, times in ((distinct, counts), (distinct[::-1], counts[::-1])):
        inward = inward[:-1] if len(inward) > 5 else inward  # The far end may be a code too.
        spelled = [f"{value:.12g}" for value in inward[:3]]
        for count in range(1, min(len(inward) - 1, 4)):
            if not _POSSIBLE.fullmatch(spelled[count - 1]):
                break
            code, *nearest = inward[count - 1 : count + 10].tolist()
            gap, spread = abs(nearest[0] - code), abs(nearest[-1] - nearest[0])
            likely = times[:count].max() > 1 or _USUAL.fullmatch(spelled[0])
            if likely and gap > max(3 * spread, abs(code) / 3):
                codes += spelled[:count]
    return list(dict.fromkeys(codes))
