"""Marginal means, their differences, and slopes, as tables."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import comb, prod
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Floats, Integers
from bayesreg.common.validation import check_count
from bayesreg.errors import BayesregError, listing, warn
from bayesreg.posterior.inputs import Inputs, Settings, short, size_of
from bayesreg.posterior.interface import Posterior
from bayesreg.posterior.marginals import COLUMNS, central
from bayesreg.questions.averages import Averages, on_grid, over_table
from bayesreg.questions.curve import Curve, affine
from bayesreg.questions.estimable import existing_cells, nests_of
from bayesreg.specification.likelihoods.links import LOG

MAX_ANSWERS = 100_000
_FEWER = "Choose some levels with at=, or for a group's levels use group_effects."

_ORIGINALS = ["original_median", "original_lower", "original_upper"]
_RATIOS = ["ratio", "ratio_lower", "ratio_upper"]


class Means:
    """One question about a curve, whose other inputs are held `at` values or averaged `over`."""

    def __init__(
        self, posterior: Posterior, at: Any, prob: float, over: Any, over_weights: Any = None
    ) -> None:
        self.posterior, self.inputs, self.prob = posterior, posterior.inputs, prob
        self.at, self.over, self.over_weights = self.inputs.read_settings(at), over, over_weights
        if over_weights is not None and (over is None or not isinstance(over_weights, str)):
            raise BayesregError("over_weights= names a column of the table in over=. Give both.")

    def of(self, terms: Any) -> pd.DataFrame:
        cells, formula = self._cells(self._with_outer(terms)), self.inputs.design.formula
        found, index = self._averaged(cells), _index(self.inputs, cells, formula.response.label)
        table = _table(found, ends := _ends(found, self.prob), index)
        # An average of logs over a table turns back into no median.
        if formula.inverse and found.drawn is None and self.over is None:
            table[_ORIGINALS] = _turned(formula.inverse, ends)
        return _finished(table, found, "probability")

    def differences(
        self, term: Any, by: Any, slope: Any, simultaneous: bool, sign: str = "-"
    ) -> pd.DataFrame:
        """`sign` stands between the two levels in each pair's name."""
        inputs, compared = self.inputs, self.inputs.named(term)
        inputs.named([*inputs.named(by), *compared])  # None may be in both.
        by = self._with_outer(by, compared)
        compared = self._with_outer(compared, by)
        slope = None if slope is None else inputs.continuous(slope)
        if slope not in (*by, *compared) and len(self.at.get(slope, ())) > 1:
            by = *by, slope
        cells = self._cells([*by, *compared])
        later, earlier = _pairs(cells, by)
        if not len(later):
            name, where = next(iter(compared), "x"), f" for each {listing(by)}" if by else ""
            raise BayesregError(
                f"There is one value of {name!r}{where}, so nothing to compare. "
                f"Give two or more, as in at={{{name!r}: [1, 2]}}, or ask for slopes."
            )
        parts = (inputs.labels(name, cells[name]) for name in compared)
        labels = np.array([", ".join(cell) for cell in zip(*parts, strict=True)], dtype=object)
        keys = {name: cells[name][later] for name in by}
        keys[":".join(compared)] = labels[later] + f" {sign} " + labels[earlier]
        found = self._averaged(cells, slope).differences(later, earlier)
        return _changes(found, _index(inputs, keys), self.prob, simultaneous)

    def slopes(self, x: Any, by: Any) -> pd.DataFrame:
        x = self.inputs.continuous(x)
        by = self._with_outer(by, [x])
        if not by and x not in self.at and self.over is None:
            self.at[x] = self.inputs.mean(x)
        if x in by or len(self.at.get(x, ())) > 1 or (x in self.at and not by):
            by = *(name for name in by if name != x), x
        cells = self._cells(by)
        return _changes(self._averaged(cells, x), _index(self.inputs, cells, x), self.prob)

    def _with_outer(self, given: Any, beside: Sequence[str] = ()) -> tuple[str, ...]:
        """Some inputs, each after any that it is nested in and that its labels do not imply."""
        names, found = self.inputs.named(given), []
        settled = {*names, *beside, *(name for name, values in self.at.items() if len(values) == 1)}
        for name in names:
            outer = (each for nest in nests_of(self.inputs) for each in nest.needed_with(name))
            found += [*(each for each in outer if each not in settled), name]
        return tuple(dict.fromkeys(found))

    def _cells(self, names: Sequence[str]) -> Settings:
        values = {x: self.at[x] if x in self.at else self.inputs.typical(x) for x in names}
        check_count(prod(map(len, values.values())), MAX_ANSWERS, "rows in the answer", _FEWER)
        self.inputs.warn_of_extrapolation(self.at)
        return existing_cells(self.inputs, values)

    def _averaged(self, cells: Settings, x: str | None = None) -> Averages:
        if self.over is not None:
            return over_table(self.posterior, self.over, self.over_weights, cells, self.at, x)
        if x and x not in cells:
            place = self.at[x] if x in self.at else self.inputs.mean(x)
            cells = cells | {x: place.repeat(size_of(cells))}
        return on_grid(self.posterior, Curve.of(self.inputs, cells, self.at), cells, x)


def _pairs(cells: Settings, by: Sequence[str]) -> tuple[Integers, Integers]:
    """The later and the earlier of every two cells that have the same values of `by`."""
    table = pd.DataFrame(cells, range(size_of(cells)))
    sets = [*table.groupby(list(by), sort=False).indices.values()] if by else [table.index.values]
    sets.sort(key=lambda each: each[0])
    check_count(sum(comb(len(each), 2) for each in sets), MAX_ANSWERS, "differences", _FEWER)
    later, earlier = np.hstack([each[np.array(np.tril_indices(len(each), -1))] for each in sets])
    return later, earlier


def _index(inputs: Inputs, keys: Settings, otherwise: str = "") -> pd.Index:
    if not keys:
        return pd.Index([otherwise])
    # A key may hold pairs of dates, which are text already.
    columns = [x if x.dtype.kind == "O" else inputs.shown(name, x) for name, x in keys.items()]
    index = pd.MultiIndex.from_arrays(columns, names=list(keys))
    return index if len(keys) > 1 else index.get_level_values(0)


def _ends(found: Averages, prob: float, together: bool = False) -> Floats:
    """The median and the interval of each answer, (3, N). The intervals may hold all together."""
    ends = found.marginals.quantiles([0.5, *central(prob)])
    if together and (told := found.estimable).any():
        ends[1:, told] = found.draws(told).held_together(ends[0, told], ends[1:, told], prob)
    return ends


def _table(found: Averages, ends: Floats, index: pd.Index) -> pd.DataFrame:
    return pd.DataFrame(np.c_[found.marginals.mean, found.marginals.sd, ends[1:].T], index, COLUMNS)


def _turned(monotone: Callable[[Floats], Floats], ends: Floats) -> Floats:
    """The `_ends` of a monotone function of each answer, (N, 3)."""
    with np.errstate(over="ignore"):
        return np.column_stack([monotone(ends[0]), *np.sort(monotone(ends[1:]), axis=0)])


def _changes(found: Averages, index: pd.Index, prob: float, together: bool = False) -> pd.DataFrame:
    """The table for differences or slopes, which a log or a logit turns into ratios."""
    table = _table(found, ends := _ends(found, prob, together), index)
    if found.drawn is None:
        # The lower tail of the negation keeps a tiny probability's digits.
        chance = affine(found.posterior, -found.matrix).cdf(np.zeros(len(table)))
        table["probability"] = np.where(table["sd"] > 0, chance, table["mean"] > 0)
        if (inverse := found.posterior.inputs.design.formula.inverse) and inverse.gives_ratios:
            table[_RATIOS] = _turned(inverse.ratio, ends)
    else:
        table["probability"] = np.mean(found.drawn > 0, axis=0)
        if found.linked is not None:
            linked = replace(found, drawn=found.linked)
            table[_RATIOS] = _turned(np.exp, _ends(linked, prob, together))
    return _finished(table, found, "change")


def _finished(table: pd.DataFrame, found: Averages, of_level: str) -> pd.DataFrame:
    """Add what the likelihood calls for, and blank the answers that the rows cannot tell."""
    likelihood = found.posterior.resolved.likelihood
    if levels := getattr(likelihood, "levels", ()):
        table[[f"{of_level}[{level}]" for level in levels]] = found.levels
    if found.offset is not None:
        table["exposure" if likelihood.link_function is LOG else "offset"] = found.offset
    if not (told := found.estimable).all():
        table.iloc[~told] = np.nan
        rows = (", ".join(map(short, np.atleast_1d(key))) for key in table.index[~told])
        warn(
            f"The data cannot tell {listing(rows)}, as when a combination of levels has no rows, "
            "so the answer there is NaN. Choose settings that were measured with at=, or fit a "
            "model with fewer interactions."
        )
    return table.assign(estimable=told)
