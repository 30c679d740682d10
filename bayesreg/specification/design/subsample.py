"""As many of a table's rows as are needed to see the shape of its curves."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Floats
from bayesreg.specification.design.left_side import usable_rows
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula.parsing import Formula

MOST_ROWS = 40_000


@dataclass(frozen=True, eq=False)
class Subsample:
    """Complete rows. Of too many, the distinct ones with the lowest hashes, so that neither the
    rows' order nor their chunking changes which are kept."""

    table: pd.DataFrame
    repeats: Floats  # (N,): how many rows of the whole table each stands for.

    @classmethod
    def of(cls, chunk: pd.DataFrame, formula: Formula) -> "Subsample":
        table, counts = chunk[usable_rows(formula, chunk)], formula.counts
        return _thinned(table, table[counts].to_numpy() if counts else np.ones(len(table)))

    def merged(self, other: "Subsample") -> "Subsample":
        if self.table.empty or other.table.empty:
            return other if self.table.empty else self
        labels = {name: "category" for name, x in self.table.items() if x.dtype == "category"}
        table = pd.concat([self.table, other.table]).astype(labels)
        return _thinned(table, np.append(self.repeats, other.repeats))

    def weights(self, design: Design) -> Floats:
        return np.asarray(self.repeats * design.precisions(design.scope(self.table)[0]))

    @property
    def counts(self) -> Floats:
        """How many observations each row is worth. Once rows are left out, repeats add none."""
        return self.repeats if len(self.table) < MOST_ROWS else np.ones(len(self.table))


def _thinned(table: pd.DataFrame, repeats: Floats) -> Subsample:
    if len(table) < MOST_ROWS:
        return Subsample(table, repeats)
    hashes = pd.util.hash_pandas_object(table, index=False).to_numpy()
    _, first, which = np.unique(hashes, return_index=True, return_inverse=True)
    kept = np.sort(first[:MOST_ROWS])
    return Subsample(table.take(kept), np.bincount(which, repeats)[which[kept]])
