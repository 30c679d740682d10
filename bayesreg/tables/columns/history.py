"""What a column's rows have shown so far, and the faults that only a whole column reveals."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pyarrow as pa

from bayesreg.common.arrays import Floats
from bayesreg.errors import BayesregError, warn
from bayesreg.specification.source import joint_zone
from bayesreg.tables import notation
from bayesreg.tables.columns.gaps import extremes, gap_codes
from bayesreg.tables.labels import twins_among
from bayesreg.tables.table import Table, option

type Form = Literal["numbers", "dates", "labels"]

_MOST_LABELS = 100_000  # Memory must stay flat even for a column of identifiers.


@dataclass
class ColumnHistory:
    """What a column's earlier rows held, in this table or in the ones before it."""

    form: Form | None = None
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
        if self.form and later.form and self.form != later.form:
            raise BayesregError(
                f"Column {name!r} holds {self.form} in one partition and {later.form} in another. "
                "Give it one type throughout."
            )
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
