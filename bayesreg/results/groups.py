"""What results do with groups: levels never seen, effects by level, and rows to leave out."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Flags, Floats, Integers, Labels
from bayesreg.errors import BayesregError, listing, suggestion
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.design.table import Design, complete_scope
from bayesreg.specification.priors.population import Population, population
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import GroupTerm, Layout, Rows, locate
from bayesreg.tables.sources import open_following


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
        if (source := population(resolved, group.term)) is None:
            raise BayesregError(
                f"The level {str(labels[unseen[0]])!r} at {locate(rows.index, unseen[0])} is new "
                f"to {group.term.label}, whose prior describes no population to draw it from. "
                "Give all its levels one Normal prior, or keep the default."
            )
        yield NewLevels(group.term, source, labels, group.values * (labels != "")[:, None])


def effect_columns(layout: Layout, group: str) -> tuple[Integers, pd.Index]:
    """The columns of every term of one group, level by level, and their labels."""
    terms = [term for term in layout.groups if group in (term.factor, term.label)]
    if not terms:
        known = list(dict.fromkeys(term.factor for term in layout.groups))
        advice = f"It has {listing(known)}." if known else f"Add (1 | {group}) to the formula."
        raise BayesregError(
            f"The model has no group {group!r}.{suggestion(str(group), known)} {advice}"
        )
    levels = pd.Index(terms[0].levels, name=terms[0].factor)
    columns = np.hstack([term.columns[pd.Index(term.levels).get_indexer(levels)] for term in terms])
    effects = pd.Index([effect for term in terms for effect in term.effects], name="effect")
    index = levels if len(effects) == 1 else pd.MultiIndex.from_product([levels, effects])
    return columns.ravel(), index


def rows_by_level(design: AnyDesign, rows: Rows, name: str, data: Any) -> dict[str, Integers]:
    """The positions of the rows in each level of a group of the model, or of a column of `data`."""
    group = next((group for group in rows.groups if group.term.factor == name), None)
    if group:
        labels = pd.Categorical.from_codes(group.codes, group.term.levels)
    elif isinstance(design, Design) and data is not None and isinstance(name, str):
        labels = _read_labels(design, rows, name, data)
    else:
        raise BayesregError(
            f"leave_out={name!r} names no group of the model. To leave out the levels of another "
            "column, give its name, and pass the table that has it."
        )
    by_level = pd.Series(np.arange(len(rows))).groupby(labels, observed=True).indices
    if len(by_level) < 2:
        raise BayesregError(
            f"{name!r} has one level, so without it no rows are left to learn from."
        )
    return {str(level): positions for level, positions in by_level.items()}


def _read_labels(design: Design, rows: Rows, name: str, data: Any) -> pd.Categorical:
    wanted, parts = design.wanted(design.formula.wanted), []
    for chunk in open_following(design.conventions, data).chunks({name: "label", **wanted}):
        complete = complete_scope(chunk[list(wanted)], design.placements)[1]
        parts.append(chunk[name][complete].astype(object))
    labels = pd.concat(parts)
    if (missing := np.flatnonzero(labels.isna())).size:
        raise BayesregError(
            f"{name!r} is missing at {locate(rows.index, missing[0])}, so that row is in no group "
            "to leave out. Fill it in, or remove the row and fit again."
        )
    return pd.Categorical(labels)
