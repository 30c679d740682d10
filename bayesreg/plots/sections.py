"""The curve along one input, beside some rows: what plots draw and reports describe.

The other inputs are held or averaged over by `Curve`, as in every question.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, diags_array

from bayesreg.common.arrays import Flags, Floats
from bayesreg.errors import BayesregError
from bayesreg.posterior.training import Training
from bayesreg.questions.curve import Curve, group_inputs
from bayesreg.questions.cycles import cycle_in
from bayesreg.questions.inputs import (
    Settings,
    category_levels,
    columns_read,
    crossed,
    encoded,
    is_date,
    shown,
    size_of,
    training_range,
    values_of,
    with_formula,
)
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula.expressions import Term, term_label
from bayesreg.specification.likelihoods.links import IDENTITY, Link
from bayesreg.specification.rows import Rows, concatenate

_CALENDARS = {1: "%H:%M", 7: "%a", 365: "%d %b"}  # By the days in a cycle.
_POINTS = 301
_FEW_VALUES = 10  # With more, hardly any row lies on a line that holds a number at one of them.


@dataclass(frozen=True, eq=False)
class Section:
    """The curve along one input, in a line for each combination of the values in `by`."""

    training: Training
    w: Floats  # (M,): the posterior mean, or a point estimate.
    table: pd.DataFrame  # The rows to show, if any.
    along: str
    by: Settings = field(default_factory=dict)
    at: Settings = field(default_factory=dict)  # One value for each, and perhaps a row weight.
    span: tuple[float, float] | None = None
    part: Literal["", "trend", "cycle"] = ""
    link: Link = IDENTITY

    @property
    def design(self) -> Design:
        return with_formula(self.training.design)

    @cached_property
    def curve(self) -> Curve:
        return Curve.of(self.training, [self.along, *self.by], self._at)

    @cached_property
    def _at(self) -> Settings:
        free, formula = [self.along, *self.by], self.design.formula
        at = {name: values for name, values in self.at.items() if name in formula.inputs}
        for name in formula.population_inputs.keys() - {*free, *at}:
            if category_levels(self.training, name) is None and self.levels_of(name) is not None:
                at[name] = self.levels_of(name)
        return at

    def levels_of(self, name: str) -> Any:
        """For I(site == 'north') the fit has no list of the sites, but the table has."""
        levels = category_levels(self.training, name)
        if levels is None and name not in self.design.numeric_inputs and len(self.table):
            return np.unique(values_of(self.table[name]))
        return levels

    @cached_property
    def levels(self) -> Any:
        """Those of the input that varies, if it is a category."""
        return None if self.span else self.levels_of(self.along)

    @cached_property
    def terms(self) -> list[Term]:
        """Those that make the curve vary, in this part."""
        terms = terms_reading(self.design, self.along)
        if not self.part:
            return terms
        return [term for term in terms if bool(self.period_of(term)) == (self.part == "cycle")]

    def period_of(self, term: Term) -> float:
        """The length of a term's cycle, if the rows go round it more than once; else 0."""
        if self.levels is not None or not (cycle := cycle_in(self.training, term, self.along)):
            return 0
        repeats = np.ptp(training_range(self.training, self.along)) > 1.01 * cycle.period
        return cycle.period if repeats else 0

    @cached_property
    def period(self) -> float:
        return max(map(self.period_of, self.terms)) if self.part == "cycle" else 0

    @property
    def calendar(self) -> str:
        """How to write a moment of the cycle, if it is a day, a week or a year of dates."""
        return _CALENDARS.get(round(self.period), "") if is_date(self.design, self.along) else ""

    @cached_property
    def lines(self) -> list[Settings]:
        cells = self.curve.existing(crossed(self.by))
        return [{name: x[[j]] for name, x in cells.items()} for j in range(size_of(cells))]

    def grid(self, line: Settings) -> Any:
        """Where a line is drawn: at each level, over the last cycle, or over its own rows."""
        if self.levels is not None:
            return self.curve.existing(crossed(line | {self.along: self.levels}))[self.along]
        if self.span:
            return np.linspace(*self.span, _POINTS)
        if self.along not in self.design.numeric_inputs:
            raise BayesregError(f"The fit has no list of the levels of {self.along!r}. Give data.")
        low, high = training_range(self.training, self.along)
        if self.period:
            high = self.period * np.floor(high / self.period)
            low = high - self.period
        elif len(self.table):
            own = np.unique(values_of(self.table[self.along])[self.rows_on(line)])
            low, high = own[[0, -1]] if len(own) > 1 else (low, high)
        return np.linspace(low, high, _POINTS)

    def matrix(self, line: Settings, x: Any) -> csr_array:
        """A (len(x), M + 1), such that A [w, 1] is η on a line at x."""
        held = {name: np.repeat(value, len(x)) for name, value in line.items()}
        whole = self.curve.matrix({self.along: x} | held)
        if not self.part:
            return whole
        # The other part's terms are held as for a question about another input.
        other_part = set(map(term_label, terms_reading(self.design, self.along)))
        other_part -= set(map(term_label, self.terms))
        still = diags_array(1.0 * self._columns_of(other_part))
        at_mean = Curve.of(self.training, list(self.by), self._at).matrix(line)
        return whole + (at_mean[np.zeros(len(x), dtype=int)] - whole) @ still

    def heights(self, matrix: csr_array) -> Floats:
        """The expected response, at the coefficients `w`."""
        return self.link.inverse(matrix @ np.r_[self.w, 1])

    def positions(self, x: Any, shift: float = 0) -> Any:
        """Where values lie on the axis. Levels are numbered, and a cycle of numbers starts at 0."""
        if self.levels is not None:
            return pd.Index(self.levels).get_indexer(x) + shift
        if self.period and not self.calendar:
            return x - self.grid({})[0]
        return shown(self.design, self.along, x)

    def rows_on(self, line: Settings) -> Flags:
        """Which rows of the table have a line's values."""
        on = np.ones(len(self.table), dtype=bool)
        for name, value in line.items():
            column = self.table[name]
            discrete = self.levels_of(name) is not None or column.nunique() <= _FEW_VALUES
            on &= discrete & (values_of(column) == value)
        return on

    def points(self, line: Settings) -> tuple[Any, Floats]:
        """A line's rows, moved to where the other inputs are held. Each keeps its residual."""
        on = self.rows_on(line)
        x = values_of(self.table[self.along])[on]
        if self.period:
            start = self.grid(line)[0]
            x = start + (x - start) % self.period
        return x, self._residuals[on] + self.heights(self.matrix(line, x))

    @property
    def held(self) -> Settings:
        """The other inputs that move the curve, each with its value or those averaged over."""
        moving = set().union(*(inputs for inputs, _ in self.curve.parts))
        return {name: x for name, x in self.curve.others.items() if name in moving} | self.at

    @property
    def averages_groups(self) -> bool:
        return not group_inputs(self.design).keys() <= self.curve.terms.keys()

    @property
    def has_one_spread(self) -> bool:
        """Whether one band for a new row suits all the points that lie at one place."""
        formula = self.design.formula
        sets_spread = columns_read(factor for term in formula.noise_terms for factor in term)
        sets_spread |= {formula.weights} if formula.weights else set()
        # One place in a cycle stands for many values of its input.
        settled = {*self.at} if self.period else {self.along, *self.at}
        return sets_spread <= settled and not (self.by or self.averages_groups)

    def new_rows(self, x: Any, matrix: csr_array) -> Rows:
        """Rows whose η is that of `matrix`, for the band of a new observation."""
        others = {name: values[:1] for name, values in self.curve.others.items()}
        groups = bool(self.design.layout.groups)
        rows = encoded(self.design, others | self.at | {self.along: x}, groups=groups)
        plain, offset = matrix[:, self.design.layout.plain], matrix[:, [-1]]
        return replace(rows, plain=plain.toarray(), offset=offset.toarray()[:, 0])

    @cached_property
    def _residuals(self) -> Floats:
        """A group that is not named stays in them, so that the picture shows its spread."""
        rows = concatenate([each for each, _ in self.design.encode(self.table, response=True)])
        w = self.w * self._columns_of(self.curve.terms)[:-1]
        return rows.response.values - self.link.inverse(rows.eta(w))

    def _columns_of(self, labels: Iterable[str]) -> Flags:
        columns = [j for label in labels for j in self.design.layout.terms[label]]
        return np.isin(np.arange(self.curve.width), columns)


def terms_reading(design: Design, *inputs: str) -> list[Term]:
    """Those that read any of the inputs, apart from groups and offsets."""
    layout = design.layout
    own = (term for term in design.formula.terms if not columns_read(term).isdisjoint(inputs))
    return [term for term in own if np.isin(layout.terms[term_label(term)][:1], layout.plain).any()]
