"""Pictures of a basis and of a fitted curve, along one input."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Floats
from bayesreg.common.validation import whole
from bayesreg.errors import BayesregError
from bayesreg.exact.summary.summary import summarise
from bayesreg.plots import canvas
from bayesreg.plots.sections import Section
from bayesreg.posterior.interface import Posterior
from bayesreg.posterior.marginals import central
from bayesreg.posterior.training import Training
from bayesreg.questions.curve import affine, check_levels
from bayesreg.questions.estimable import estimable
from bayesreg.questions.inputs import (
    Settings,
    category_levels,
    complete_table,
    is_date,
    levels_of,
    one_input,
    read_held,
    read_range,
    read_values,
    short,
    shown,
    training_range,
    with_formula,
)
from bayesreg.results.estimates import PointEstimate, design_of
from bayesreg.results.result import Result, posterior_of
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula.functions import Functions
from bayesreg.specification.formula.parsing import Formula
from bayesreg.specification.response import Response
from bayesreg.specification.rows import Rows, concatenate
from bayesreg.tables.dataset import training_data

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def basis(
    terms: str,
    data: Any,
    *,
    along: str | None = None,
    at: Mapping[str, Any] | None = None,
    functions: Functions | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Each column φⱼ of some terms, placed by `data` and drawn over its range.

    >>> len(basis("gaussian(x, 9)", {"x": [0, 1]}).lines)
    9
    """
    inputs = Formula.parse(f"`no response` ~ 0 + {terms}", functions=functions).inputs
    if (first := next((name for name, kind in inputs.items() if kind != "label"), None)) is None:
        raise BayesregError(f"{terms!r} has no numeric input. Give a basis like 'gaussian(x, 9)'.")
    # A basis has no response, so an input stands in for one.
    formula = Formula.parse(f"I(0 * `{first}`) ~ 0 + {terms}", functions=functions)
    design = with_formula(training_data(formula, data).design)
    table = complete_table(design, data)
    known = _training_of(design, table)
    section = _section(known, np.zeros(len(design.layout.names)), table, along or first, at)
    if levels_of(design, section.along) is None:  # Even if the table gives only the two ends.
        section = replace(section, span=training_range(known, section.along))
    grid, ax = section.grid({}), canvas.axes(ax)
    ax.plot(section.positions(grid), section.matrix({}, grid)[:, :-1].toarray())
    return _labelled(ax, section, terms)


def fit(
    result: Result | PointEstimate,
    data: Any = None,
    *,
    along: str | None = None,
    by: str | None = None,
    at: Mapping[str, Any] | None = None,
    span: tuple[Any, Any] | None = None,
    prob: float = 0.95,
    ax: "Axes | None" = None,
) -> "Axes":
    """The fitted curve over the data, with a posterior's bands for the curve and a new observation.

    With several inputs, each point is moved to where the others are held: it keeps its residual.
    `span` is the range to draw, by default that of the rows. `by` gives a curve with its own band
    for each level of a category or a group, or for each value that `at` lists for a number.
    """
    if isinstance(result, PointEstimate):
        design = with_formula(design_of(result))
        posterior, table, w = None, complete_table(design, data), result.coef.to_numpy()
        section = _section(_training_of(design, table), w, table, along, at, span, by)
    else:
        posterior = posterior_of(result)
        section = _section_of(posterior, data, along, at, span, by)
    marks = draw_section(ax := canvas.axes(ax), section, posterior, prob)
    y = section.design.formula.response.label
    for name in section.by:
        levels = np.concatenate([line[name] for line in section.lines])
        canvas.legend(ax, marks, list(map(short, shown(section.design, name, levels))), name)
        if not section.table.empty and section.held:
            y += " (points adjusted for the other inputs)"
    return _labelled(ax, section, y)


def curves(
    result: Result,
    data: Any = None,
    *,
    count: int = 10,
    seed: int = 0,
    along: str | None = None,
    at: Mapping[str, Any] | None = None,
    span: tuple[Any, Any] | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """wᵀφ(x) for `count` draws of w from the posterior, over the data. The rest is as in `fit`."""
    count, rng = whole(count, "count", 1, 1_000), np.random.default_rng(whole(seed, "seed", 0))
    section = _section_of(posterior_of(result), data, along, at, span)
    grid, ax = section.grid({}), canvas.axes(ax)
    w = posterior_of(result).draw(count, rng)["w"]
    drawn = section.matrix({}, grid) @ np.c_[w, np.ones(len(w))].T
    ax.plot(section.positions(grid), section.link.inverse(drawn), "C0", alpha=0.6, linewidth=1)
    _draw_points(ax, section, {}, "0.15")
    return _labelled(ax, section, section.design.formula.response.label)


def draw_section(
    ax: "Axes", section: Section, posterior: Posterior | None, prob: float
) -> list[Any]:
    """Each line with its bands and its rows. It gives the lines' marks, for a legend."""
    marks, bars = [], section.levels is not None
    for number, line in enumerate(section.lines):
        colour, grid = f"C{number}", section.grid(line)
        shift, matrix = canvas.beside(number, len(section.lines)), section.matrix(line, grid)
        if bars:
            told = np.flatnonzero(estimable(section.training, matrix))
            grid, matrix = grid[told], matrix[told]
        x = section.positions(grid, shift)
        if posterior and len(x):
            if section.has_one_spread:
                new = posterior.predictive(section.new_rows(grid, matrix))[1]
                label = f"{100 * prob:g}% for new data"
                canvas.band(ax, x, new.quantiles(central(prob)), colour, 0.13, label, bars=bars)
            ends = section.link.inverse(affine(posterior, matrix).quantiles(central(prob)))
            label = f"{100 * prob:g}% for the curve"
            canvas.band(ax, x, ends, colour, 0.2 if line else 0.32, label, bars=bars)
        marker, heights = "D" if bars else "-", section.heights(matrix)
        marks += ax.plot(x, heights, marker, color=colour, markersize=4.5, label="fit", zorder=3)
        _draw_points(ax, section, line, colour if line else "0.15", shift)
    return marks


def _draw_points(
    ax: "Axes", section: Section, line: Settings, colour: str, shift: float = 0
) -> None:
    if section.table.empty or not section.rows_on(line).any():
        return
    x, y = section.points(line)
    places, alpha = section.positions(x, shift), 0.7
    if section.levels is not None:
        places, alpha = canvas.jittered(places, 0.2 / len(section.lines)), 0.3
    label = "data, adjusted" if section.held else "data"
    canvas.scatter(ax, places, y, colour, among=len(section.table), alpha=alpha, label=label)


def label_section(ax: "Axes", section: Section, y: str, note: str = "") -> "Axes":
    design, along = section.design, section.along
    if section.levels is not None:
        canvas.label_levels(ax, list(map(short, shown(design, along, section.levels))))
    elif section.period and not section.calendar:
        along += f", within one period of {section.period:g}"
    elif is_date(design, along):
        canvas.label_dates(ax, section.calendar)
    return canvas.label_axes(ax, along + note, y)


def _training_of(design: Design, table: pd.DataFrame) -> Training:
    """A table stands in for the fitted rows, where a fit keeps nothing of them."""
    if not table.empty:
        rows = concatenate([each for each, _ in design.encode(table, response=False)])
        return Training(design, summarise(rows))
    plain, inputs = (np.empty((0, len(x))) for x in (design.layout.plain, design.numeric_inputs))
    rows = Rows(plain, Response(np.empty(0)), None, table.index, inputs)
    return Training(design, summarise(rows), learned=range(len(design.layout.names)))


def _section_of(
    posterior: Posterior, data: Any, along: str | None, at: Any, span: Any, by: str | None = None
) -> Section:
    table, w = complete_table(with_formula(posterior.design), data), posterior.coefficient_means
    section = _section(posterior.training, w, table, along, at, span, by)
    return replace(section, link=posterior.resolved.likelihood.link_function)


def _section(
    training: Training,
    w: Floats,
    table: pd.DataFrame,
    along: str | None,
    at: Any,
    span: Any = None,
    by: str | None = None,
) -> Section:
    """The section that a plot's arguments ask for."""
    design, lines = with_formula(training.design), {}
    if by is not None:
        by, at = one_input(design, by), dict(at or {})
        levels = read_values(design, by, at.pop(by)) if by in at else category_levels(training, by)
        if levels is None:
            raise BayesregError(
                f"{by!r} has no levels. List the values to draw: at={{{by!r}: […]}}."
            )
        check_levels(design, by, levels)
        canvas.require_colours(by, len(levels))
        lines = {by: levels}
    held = read_held(design, at)
    if along is None:
        numbers = sorted(
            design.numeric_inputs, key=lambda x: category_levels(training, x) is not None
        )
        free = [name for name in (*numbers, *design.formula.inputs) if name not in held | lines]
        if not free:
            raise BayesregError("The formula leaves no input to draw along.")
        along = free[0]
    if (along := one_input(design, along)) in held | lines:
        raise BayesregError(f"{along!r} cannot both vary and be held. Take it out of at= or by=.")
    if span is not None:
        if along not in design.numeric_inputs:
            raise BayesregError(f"{along!r} holds labels, so it has no span.")
        span = read_range(design, along, span)
    elif along in design.numeric_inputs:
        low, high = (ends[design.numeric_inputs.index(along)] for ends in training.input_range)
        if not low < high:
            raise BayesregError(f"Give rows where {along!r} varies, or its range as span=.")
    if len(table) > canvas.MOST_POINTS:
        table = table.sample(canvas.MOST_POINTS, random_state=0)
    return Section(training, w, table, along, lines, held, span)


def _labelled(ax: "Axes", section: Section, y: str) -> "Axes":
    """Say under the axis where the other inputs are."""
    at = ["the average group"] if section.averages_groups else []
    for name, values in section.held.items():
        if len(values) == 1:
            at.append(f"{name} = {short(shown(section.design, name, values)[0], digits=4)}")
        else:
            at.append(f"the average {name}")
    note = f"\nat {', '.join(at if len(at) <= 3 else [*at[:3], '…'])}" if at else ""
    return label_section(ax, section, y, note)
