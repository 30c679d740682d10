"""Pictures of a basis and of a fitted curve, along one input."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes

from bayesreg.classical.estimate import PointEstimate, design_of
from bayesreg.common.arrays import Floats
from bayesreg.common.validation import whole
from bayesreg.errors import BayesregError
from bayesreg.exact.summary.summary import summarise
from bayesreg.plots import canvas
from bayesreg.plots.sections import Section, curve_label
from bayesreg.posterior.inputs import Inputs, Settings, complete_table, with_formula
from bayesreg.posterior.interface import Posterior
from bayesreg.posterior.marginals import central
from bayesreg.questions.curve import affine
from bayesreg.results.result import Result, posterior_of
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula.expressions import Functions
from bayesreg.specification.formula.parsing import Formula
from bayesreg.specification.likelihoods import Ordinal
from bayesreg.specification.response import Response
from bayesreg.specification.rows import Rows, concatenate
from bayesreg.tables.dataset import training_data

_BAND_DRAWS = 4_000


def basis(
    terms: str,
    data: Any,
    *,
    along: str | None = None,
    at: Mapping[str, Any] | None = None,
    functions: Functions | None = None,
    ax: Axes | None = None,
) -> Axes:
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
    if known.coded_levels(section.along) is None:  # Even if the table gives only the two ends.
        section = replace(section, span=known.range(section.along))
    grid, ax = section.grid({}), canvas.axes(ax)
    ax.plot(section.positions(grid[section.along]), section.matrix(grid)[:, :-1].toarray())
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
    ax: Axes | None = None,
) -> Axes:
    """The fitted curve over the data, with a posterior's bands for the curve and a new observation.

    With several inputs, each point is moved to where the others are held: it keeps its residual.
    Under a link the curve is the expected response, and binary rows or ratings are pooled with
    their neighbours. Censored rows are hollow, and point to where the true value lies.

    `span` is the range to draw, by default that of the rows. `by` gives a curve with its own band
    for each level of a category or a group, or for each value that `at` lists for a number.
    """
    if isinstance(result, PointEstimate):
        design = with_formula(design_of(result))
        table, w = complete_table(design, data), result.coef.to_numpy()
        section = _section(_training_of(design, table), w, table, along, at, span, by)
    else:
        section = _section_of(posterior_of(result), data, along, at, span, by)
    draw_section(ax := canvas.axes(ax), section, prob)
    y = curve_label(section.design)
    if section.by and section.held and not section.table.empty:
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
    ax: Axes | None = None,
) -> Axes:
    """The curve in `count` draws from the posterior, over the data. The rest is as in `fit`."""
    count, rng = whole(count, "count", 1, 1_000), np.random.default_rng(whole(seed, "seed", 0))
    section = _section_of(posterior_of(result), data, along, at, span)
    grid, ax = section.grid({}), canvas.axes(ax)
    drawn = replace(section.given(grid), draws=posterior_of(result).draw(count, rng)).curve
    x = section.positions(grid[section.along])
    ax.plot(x, drawn.values(slice(None)).T, "C0", alpha=0.6, linewidth=1)
    _draw_points(ax, section, {}, "0.15")
    return _labelled(ax, section, curve_label(section.design))


def probabilities(
    result: Result,
    data: Any = None,
    *,
    along: str | None = None,
    at: Mapping[str, Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The probability of each level of an `Ordinal` response, stacked. The rest is as in `fit`."""
    section, ax = _section_of(posterior_of(result), data, along, at, None), canvas.axes(ax)
    if not isinstance(likelihood := section.design.likelihood, Ordinal):
        raise BayesregError("Only an Ordinal response has levels. For another, use plots.fit.")
    grid = section.estimable(section.grid({}))
    shares = likelihood.probabilities(section.given(grid, 1_000).at(slice(None))).mean(axis=0).T
    x = section.positions(grid[section.along])
    colours, marks = colormaps["Blues"](np.linspace(0.15, 0.95, len(shares))), list[Any]()
    for share, top, colour in zip(shares, shares.cumsum(axis=0), colours, strict=True):
        if section.levels is None:
            marks.append(ax.fill_between(x, top - share, top, facecolor=colour, edgecolor="white"))
        else:
            marks.append(ax.bar(x, share, 0.7, top - share, color=colour, edgecolor="white"))
    ax.margins(0)
    name, levels = section.design.formula.response.label, likelihood.levels or ()
    canvas.legend(ax, marks[::-1], levels[::-1], name, **canvas.OUTSIDE)
    return _labelled(ax, section, "probability")


def draw_section(ax: Axes, section: Section, prob: float) -> None:
    """Each line with its bands and its rows, and a legend if there are several."""
    marks, bars = {}, section.levels is not None
    for number, line in enumerate(section.lines):
        colour, grid = f"C{number}", section.estimable(section.grid(line))
        if not len(grid[section.along]):
            continue
        shift = canvas.beside(number, len(section.lines))
        x = section.positions(grid[section.along], shift)
        if section.posterior and section.has_one_spread:
            ends = section.new_observations(grid).quantiles(central(prob))
            canvas.band(ax, x, ends, colour, 0.13, f"{100 * prob:g}% for new data", bars=bars)
        if section.posterior and section.is_linear:
            curve = affine(section.posterior, section.matrix(grid))
        elif section.posterior:
            curve = section.given(grid, _BAND_DRAWS).curve
        if section.posterior:
            ends, label = curve.quantiles(central(prob)), f"{100 * prob:g}% for the curve"
            canvas.band(ax, x, ends, colour, 0.2 if line else 0.32, label, bars=bars)
        heights = section.heights(grid) if section.is_linear else curve.quantiles([0.5])[0]
        name = ", ".join(section.training.labels(k, v, 6)[0] for k, v in line.items())
        (marks[name],) = ax.plot(x, heights, colour + "-D"[bars], ms=4.5, label="fit", zorder=3)
        _draw_points(ax, section, line, colour if line else "0.15", shift)
    if section.by:
        canvas.legend(ax, list(marks.values()), list(marks), ", ".join(section.by))


def _draw_points(ax: Axes, section: Section, line: Settings, colour: str, shift: float = 0) -> None:
    if section.table.empty or not section.rows_on(line).any():
        return
    x, y, response = section.adjusted_rows(line)
    places, alpha = section.positions(x, shift), 0.7
    if section.levels is not None and response:
        places, alpha = canvas.jittered(places, 0.2 / len(section.lines)), 0.3
    elif section.levels is not None:
        places = places + 0.15 / len(section.lines)  # Beside the level's own mark.
    label = "data, adjusted" if section.held else "data"
    among = len(section.table) if response else 0
    canvas.scatter(ax, places, y, colour, among=among, alpha=alpha, label=label, response=response)


def label_section(ax: Axes, section: Section, y: str, note: str = "") -> Axes:
    along = section.along
    if section.levels is not None:
        canvas.label_levels(ax, section.training.labels(along, section.levels))
    elif section.period and not section.calendar:
        along += f", within one period of {section.period:g}"
    elif section.training.is_date(along):
        canvas.label_dates(ax, section.calendar)
    return canvas.label_axes(ax, along + note, y)


def _training_of(design: Design, table: pd.DataFrame) -> Inputs:
    """A table stands in for the fitted rows, where a fit keeps nothing of them."""
    if not table.empty:
        rows = concatenate([each for each, _ in design.encode(table, response=False)])
        return Inputs(design, summarise(rows))
    fixed, inputs = (
        np.empty((0, len(x))) for x in (design.layout.fixed_columns, design.numeric_inputs)
    )
    rows = Rows(fixed, Response(np.empty(0)), None, table.index, inputs)
    return Inputs(design, summarise(rows), learned=range(len(design.layout.names)))


def _section_of(
    posterior: Posterior, data: Any, along: str | None, at: Any, span: Any, by: str | None = None
) -> Section:
    table, w = complete_table(with_formula(posterior.design), data), posterior.coefficient_means
    section = _section(posterior.inputs, w, table, along, at, span, by)
    return replace(section, posterior=posterior)


def _section(
    training: Inputs,
    w: Floats,
    table: pd.DataFrame,
    along: str | None,
    at: Any,
    span: Any = None,
    by: str | None = None,
) -> Section:
    """The section that a plot's arguments ask for."""
    design, lines = training.design, {}
    if by is not None:
        by, at = training.one(by), dict(at or {})
        levels = training.read_settings({by: at.pop(by)})[by] if by in at else training.levels(by)
        if levels is None:
            raise BayesregError(
                f"{by!r} has no levels. List the values to draw: at={{{by!r}: […]}}."
            )
        canvas.require_colours(by, len(levels))
        lines = {by: levels}
    held = training.read_held(at)
    if along is None:
        numbers = sorted(design.numeric_inputs, key=lambda x: training.levels(x) is not None)
        free = [name for name in (*numbers, *design.formula.inputs) if name not in held | lines]
        if not free:
            raise BayesregError("The formula leaves no input to draw along.")
        along = free[0]
    if (along := training.one(along)) in held | lines:
        raise BayesregError(f"{along!r} cannot both vary and be held. Take it out of at= or by=.")
    if span is not None:
        if along not in design.numeric_inputs:
            raise BayesregError(f"{along!r} holds labels, so it has no span.")
        span = training.read_range(along, span)
    elif along in design.numeric_inputs:
        low, high = training.ends(along)
        if not low < high:
            raise BayesregError(f"Give rows where {along!r} varies, or its range as span=.")
    if len(table) > canvas.MOST_POINTS:
        table = table.sample(canvas.MOST_POINTS, random_state=0)
    return Section(training, w, table, along, lines, held, span)


def _labelled(ax: Axes, section: Section, y: str) -> Axes:
    """Say under the axis where the other inputs are."""
    at = ["the average group"] if section.averages_groups else []
    for name, values in section.held.items():
        if len(values) == 1:
            at.append(f"{name} = {section.training.labels(name, values, digits=4)[0]}")
        else:
            at.append(f"the average {name}")
    note = f"\nat {', '.join(at if len(at) <= 3 else [*at[:3], '…'])}" if at else ""
    return label_section(ax, section, y, note)
