"""Levels of a group that new rows have and the fit never saw."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bayesreg.common.arrays import Flags, Floats, Labels
from bayesreg.errors import BayesregError
from bayesreg.specification.priors.population import Population, population
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import GroupTerm, Rows, locate


@dataclass(frozen=True, eq=False)
class NewLevels:
    """The levels of one group term that N rows have and the fit did not."""

    term: GroupTerm
    population: Population
    labels: Labels  # (N,); empty where the level is known.
    values: Floats  # (N, K): what multiplies the level's effects; zero where it is known.

    @property
    def shared(self) -> Flags:
        """Which pairs of rows have the same new level, (N, N)."""
        return np.asarray((self.labels[:, None] == self.labels) & (self.labels != ""))


def new_levels(resolved: ResolvedModel, rows: Rows) -> Iterator[NewLevels]:
    for group in rows.groups:
        labels = rows.unseen.get(group.term.label)
        if labels is None or not (unseen := np.flatnonzero(labels != "")).size:
            continue
        if (source := population(resolved, group.term, unrelated=True)) is None:
            raise BayesregError(
                f"The level {str(labels[unseen[0]])!r} at {locate(rows.index, unseen[0])} is new "
                f"to {group.term.label}, whose prior describes no population to draw it from. "
                "Give all its levels one Normal prior, or keep the default."
            )
        yield NewLevels(group.term, source, labels, group.values * (labels != "")[:, None])
