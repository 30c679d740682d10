"""The curve along one input or over two, beside some rows: what plots draw and reports describe.

The other inputs are held or averaged over by `Curve`, as in every question.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, diags_array
from scipy.spatial import KDTree

from bayesreg.common.arrays import Flags, Floats
from bayesreg.errors import BayesregError
from bayesreg.posterior.inputs import Inputs, Settings, columns_read, crossed, size_of, values_of
from bayesreg.posterior.interface import Posterior
from bayesreg.posterior.marginals import Marginals
from bayesreg.posterior.predictive import Predictive
from bayesreg.questions.curve import Curve, cycle_in, group_inputs
from bayesreg.questions.estimable import estimable, existing_cells
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula.expressions import Term, term_label
from bayesreg.specification.likelihoods.links import IDENTITY, LOG, OF_PROBABILITIES
from bayesreg.specification.rows import Response, Rows, concatenate

_CALENDARS = {1: "%H:%M", 7: "%a", 365: "%d %b"}  # By the days in a cycle.
_POINTS = {1: 301, 2: 61}  # Along each input of a line, or of a surface.
_BINS = 10
_DRAWS = 200  # Enough to place a line, though not its band.
_FEW_VALUES = 10  # With more, hardly any row lies on a line that holds a number at one of them.


@dataclass(eq=False)
class Section:
    """The curve along one input, in a line for each combination of the values in `by`."""

    training: Inputs
    w: Floats  # (M,): the posterior mean, or a point estimate.
    posterior: Posterior | None  # None for a point estimate.
    table: pd.DataFrame  # The rows to show, if any.
    along: str
    by: Settings = field(default_factory=dict)
    at: Settings = field(default_factory=dict)  # One value for each, and perhaps a row weight.
    box: dict[str, Any] = field(default_factory=dict)  # Ranges: one for a line, two for a surface.
    part: Literal["", "trend", "cycle"] = ""

    def __post_init__(self) -> None:
        self.design, self.inputs = self.training.design, list(self.box) or [self.along]
        # Whether the expected response is η itself.
        self.is_linear = self.posterior is None or self.design.likelihood.has_noise
        self.levels: Any = None if self.box else self.levels_of(self.along)  # Of a category.
        self.terms = terms_reading(self.design, *self.inputs)  # Those that vary, in this part.
        if self.part:
            cyclic = self.part == "cycle"
            self.terms = [term for term in self.terms if bool(self.period_of(term)) == cyclic]
        self.period = max(map(self.period_of, self.terms)) if self.part == "cycle" else 0
        # How to write a moment of the cycle, if it is a day, a week or a year of dates.
        dated = self.training.is_date(self.along)
        self.calendar = _CALENDARS.get(round(self.period), "") if dated else ""
        cells = existing_cells(self.training, self.by)
        self.lines = [taken(cells, [j]) for j in range(size_of(cells))]

        formula = self.design.formula
        self._at = {name: values for name, values in self.at.items() if name in formula.inputs}
        for name in formula.population_inputs.keys() - {*self.inputs, *self.by, *self._at}:
            if self.training.levels(name) is None and self.levels_of(name) is not None:
                self._at[name] = self.levels_of(name)

    @classmethod
    def of(cls, posterior: Posterior, table: pd.DataFrame, along: str, **rest: Any) -> "Section":
        return cls(posterior.inputs, posterior.coefficient_means, posterior, table, along, **rest)

    @cached_property
    def curve(self) -> Curve:
        return Curve.of(self.training, [*self.inputs, *self.by], self._at)

    def levels_of(self, name: str) -> Any:
        """For I(site == 'north') the fit has no list of the sites, but the table has."""
        levels = self.training.levels(name)
        if levels is None and name not in self.design.numeric_inputs and len(self.table):
            return np.unique(values_of(self.table[name]))
        return levels

    def period_of(self, term: Term) -> float:
        """The length of a term's cycle, if the rows go round it more than once; else 0."""
        if self.levels is not None or not (cycle := cycle_in(self.training, term, self.along)):
            return 0
        repeats = np.ptp(self.training.range(self.along)) > 1.01 * cycle.period
        return cycle.period if repeats else 0

    def grid(self, line: Settings) -> Settings:
        """Where a line is drawn: at each level, over the last cycle, or over its own rows."""
        if self.levels is not None:
            return existing_cells(self.training, line | {self.along: self.levels})
        box, count = self.box or {self.along: self._ends(line)}, _POINTS[len(self.inputs)]
        return crossed(line | {x: np.linspace(low, high, count) for x, (low, high) in box.items()})

    def _ends(self, line: Settings) -> tuple[float, float]:
        if self.along not in self.design.numeric_inputs:
            raise BayesregError(f"The fit has no list of the levels of {self.along!r}. Give data.")
        low, high = self.training.range(self.along)
        if self.period:
            high = self.period * np.floor(high / self.period)
            low = high - self.period
        elif len(self.table):
            own = np.unique(values_of(self.table[self.along])[self.rows_on(line)])
            low, high = own[[0, -1]] if len(own) > 1 else (low, high)
        return low, high

    def matrix(self, points: Settings) -> csr_array:
        """A (N, M + 1), such that A [w, 1] is η at N points."""
        whole = self.curve.matrix(points)
        if not self.part:
            return whole
        # The other part's terms are held as for a question about another input.
        other_part = (x for x in terms_reading(self.design, self.along) if x not in self.terms)
        still = diags_array(1.0 * self._columns_of(map(term_label, other_part)))
        held = {name: points[name] for name in self.by}
        at_mean = Curve.of(self.training, list(held), self._at).matrix(held)
        return whole + (at_mean[np.arange(size_of(points)) % size_of(held)] - whole) @ still

    def supported(self, points: Settings) -> Flags:
        """Which levels the rows can tell, or which points of a surface lie near some row."""
        if self.levels is not None:
            return estimable(self.training, self.matrix(points))
        if len(self.inputs) == 1:
            return np.ones(size_of(points), dtype=bool)
        ranges = np.ptp(list(self.box.values()), axis=1)
        rows = np.unique([values_of(self.table[name]) for name in self.box], axis=1).T
        distances = KDTree(rows / ranges).query(np.column_stack([*points.values()]) / ranges)[0]
        # The fewer settings were measured, the wider the gaps.
        return np.asarray(distances < max(0.1, 1.3 / np.sqrt(len(rows))))

    def given(self, points: Settings, count: int = _DRAWS) -> Predictive:
        """The distribution of the response at some points, in `count` draws."""
        return in_draws(self.posterior, self.curve.rows(points, self.matrix(points)), count)

    def heights(self, points: Settings) -> Floats:
        """The expected response. Under a link, its posterior median."""
        if self.is_linear:
            return np.asarray(self.matrix(points) @ np.r_[self.w, 1])
        return self.given(points).curve.quantiles([0.5]).ravel()

    def positions(self, x: Any, shift: float = 0) -> Any:
        """Where values lie on the axis. Levels are numbered, and a cycle of numbers starts at 0."""
        if self.levels is not None:
            return pd.Index(self.levels).get_indexer(x) + shift
        if self.period and not self.calendar:
            return x - self._ends({})[0]
        return self.training.shown(self.along, x)

    def rows_on(self, line: Settings) -> Flags:
        """Which rows of the table have a line's values."""
        on = np.ones(len(self.table), dtype=bool)
        for name, value in line.items():
            column = self.table[name]
            discrete = self.levels_of(name) is not None or column.nunique() <= _FEW_VALUES
            on &= discrete & (values_of(column) == value)
        return on

    def adjusted_rows(self, line: Settings) -> tuple[Any, Floats, Response | None]:
        """A line's rows, moved to where the other inputs are held, and their response.

        Each keeps its residual: as a difference, or under a link as a ratio of means or of odds.
        One rating or one trial shows nothing, so those are pooled with their neighbours.
        """
        on, likelihood = self.rows_on(line), self.design.likelihood
        x, response = values_of(self.table[self.along])[on], self._rows.response.take(on)
        if self.period:
            start = self._ends(line)[0]
            x = start + (x - start) % self.period
        held = self.heights(crossed(line | {self.along: x}))
        values = np.array([per_trial(response), self._fitted[on], held])
        if pooled := self.pools_rows:
            sizes = response.n_rows * response.n_trials
            distinct, bins = np.unique(x, return_inverse=True)
            if self.levels is None and len(distinct) > 2 * _BINS:
                bins = np.searchsorted(np.quantile(x, np.arange(1, _BINS) / _BINS), x)
            shares = sizes * (bins == np.unique(bins[sizes > 0])[:, None])
            shares /= shares.sum(axis=1, keepdims=True)
            x = shares @ x if self.levels is None else x[shares.argmax(axis=1)]
            values = values @ shares.T
        link = LOG if likelihood.link_function is LOG else OF_PROBABILITIES["logit"]
        if self.is_linear or (likelihood.categorical and not likelihood.is_probability):
            link = IDENTITY
        with np.errstate(divide="ignore", invalid="ignore"):
            observed, fitted, held = link.of(values)
            return x, link.inverse(observed - fitted + held), None if pooled else response

    @property
    def pools_rows(self) -> bool:
        pooled = self.design.likelihood.categorical and not self.table.empty
        return bool(pooled and np.mean(self._rows.response.n_trials) < _BINS)

    @property
    def held(self) -> Settings:
        """The other inputs that move the curve, each with its value or those averaged over."""
        return {k: x for k, x in self.curve.others.items() if k in self.curve.moved_by} | self.at

    @property
    def averages_groups(self) -> bool:
        return not group_inputs(self.design).keys() <= self.curve.terms.keys()

    @property
    def has_one_spread(self) -> bool:
        """Whether one band for a new row suits all the points that lie at one place."""
        formula, likelihood = self.design.formula, self.design.likelihood
        sets_spread = columns_read(factor for term in formula.noise_terms for factor in term)
        sets_spread |= {formula.weights} if formula.weights else set()
        # One place in a cycle stands for many values of its input.
        settled = {*self.at} if self.period else {self.along, *self.at}
        if likelihood.categorical or (likelihood.discrete and formula.offsets):
            return False  # The points are pooled, or come from different exposures.
        return sets_spread <= settled and not (self.by or self.averages_groups)

    def new_observations(self, points: Settings) -> Marginals:
        if not (self.posterior and self.is_linear):
            return self.given(points)
        others = {name: values[:1] for name, values in self.curve.others.items()}
        groups, matrix = bool(self.design.layout.groups), self.matrix(points)
        rows = self.training.encoded(others | self.at | points, groups=groups)
        fixed, offset = matrix[:, self.design.layout.fixed_columns], matrix[:, [-1]]
        rows = replace(rows, fixed_phi=fixed.toarray(), offset=offset.toarray()[:, 0])
        return self.posterior.predictive(rows)[1]

    @cached_property
    def _rows(self) -> Rows:
        return fitted_rows(self.design, self.table)

    @cached_property
    def _fitted(self) -> Floats:
        """Without a link, a group that is not named is left out, so the points show its spread."""
        if self.is_linear:
            return self._rows.eta(self.w * self._columns_of(self.curve.terms)[:-1])
        return in_draws(self.posterior, self._rows).curve.quantiles([0.5]).ravel()

    def _columns_of(self, labels: Iterable[str]) -> Flags:
        columns = [j for label in labels for j in self.design.layout.terms[label]]
        return np.isin(np.arange(self.curve.width), columns)


def taken(points: Settings, chosen: Any) -> Settings:
    return {name: values[chosen] for name, values in points.items()}


def per_trial(response: Response) -> Floats:
    return np.asarray(response.values / np.maximum(response.n_trials, 1))


def fitted_rows(design: Design, table: pd.DataFrame) -> Rows:
    if table.empty:
        raise BayesregError("This plot needs data with some complete rows, such as those fitted.")
    return concatenate([each for each, _ in design.encode(table, response=True)])


def in_draws(posterior: Posterior | None, rows: Rows, count: int = _DRAWS) -> Predictive:
    """The distribution of the response at some rows, in the same draws each time."""
    assert posterior is not None
    return Predictive(posterior.resolved, rows, posterior.sample(count))


def curve_label(design: Design) -> str:
    """What the expected response is called on an axis that the rows share."""
    name, likelihood = design.formula.response.label, design.likelihood
    return likelihood.mean_name(name) if likelihood.categorical else name


def terms_reading(design: Design, *inputs: str) -> list[Term]:
    """Those that read any of the inputs, apart from groups and offsets."""
    columns, fixed = design.layout.terms, design.layout.fixed_columns
    own = (term for term in design.formula.terms if not columns_read(term).isdisjoint(inputs))
    return [term for term in own if np.isin(columns[term_label(term)][:1], fixed).any()]
