"""Pictures of the fitted curve, along one input or over two, and of a basis."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes

from bayesreg.classical.estimate import PointEstimate, design_of
from bayesreg.common.validation import whole
from bayesreg.errors import BayesregError
from bayesreg.exact.summary.summary import summarise
from bayesreg.plots import canvas
from bayesreg.plots.sections import Section, curve_label, taken
from bayesreg.posterior.inputs import (
    Inputs,
    Settings,
    complete_table,
    short,
    values_of,
    with_formula,
)
from bayesreg.posterior.interface import Posterior
from bayesreg.posterior.marginals import central
from bayesreg.questions.curve import affine
from bayesreg.questions.inversion import as_response
from bayesreg.questions.optimum import best_points, curve_in_box
from bayesreg.results.result import Result, posterior_of
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula.expressions import Functions
from bayesreg.specification.formula.parsing import Formula
from bayesreg.specification.likelihoods import Ordinal
from bayesreg.specification.rows import Response, Rows, concatenate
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
    section = _section(training_data(formula, data).design, data, along or first, at)
    if section.training.coded_levels(x := section.along) is None:  # Even if it has only two values.
        section = replace(section, box={x: section.training.range(x)})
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
        section = _section(design_of(result), data, along, at, span, by)
        section = replace(section, w=result.coef.to_numpy())
    else:
        section = _section(posterior_of(result), data, along, at, span, by)
    y = curve_label(section.design)
    if section.by and section.held and not section.table.empty:
        y += " (points adjusted for the other inputs)"
    return draw_section(canvas.axes(ax), section, prob, y)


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
    draws = posterior_of(result).sample(whole(count, "count", 1, 1_000), seed=seed)
    section = _section(posterior_of(result), data, along, at, span)
    grid, ax = section.grid({}), canvas.axes(ax)
    drawn = replace(section.given(grid), draws=draws).curve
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
    section, ax = _section(posterior_of(result), data, along, at), canvas.axes(ax)
    if not isinstance(likelihood := section.design.likelihood, Ordinal):
        raise BayesregError("Only an Ordinal response has levels. For another, use plots.fit.")
    grid = taken(grid := section.grid({}), section.supported(grid))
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


def draw_section(ax: Axes, section: Section, prob: float, y: str) -> Axes:
    """Each line with its bands and its rows, and a legend if there are several."""
    marks, bars, posterior = {}, section.levels is not None, section.posterior
    for number, line in enumerate(section.lines):
        if not (supported := section.supported(grid := section.grid(line))).any():
            continue
        colour, shift = f"C{number}", canvas.beside(number, len(section.lines))
        grid = taken(grid, supported)
        x = section.positions(grid[section.along], shift)
        if posterior and section.has_one_spread:
            ends = section.new_observations(grid).quantiles(central(prob))
            canvas.band(ax, x, ends, colour, 0.13, f"{100 * prob:g}% for new data", bars=bars)
        if posterior:
            linear = affine(posterior, section.matrix(grid)) if section.is_linear else None
            curve = linear or section.given(grid, _BAND_DRAWS).curve
            ends, label = curve.quantiles(central(prob)), f"{100 * prob:g}% for the curve"
            canvas.band(ax, x, ends, colour, 0.2 if line else 0.32, label, bars=bars)
        name = ", ".join(section.training.labels(k, v, 6)[0] for k, v in line.items())
        heights = section.heights(grid) if section.is_linear else curve.quantiles([0.5])[0]
        look = f"{colour}D" if bars else f"{colour}-"
        (marks[name],) = ax.plot(x, heights, look, markersize=4.5, label="fit", zorder=3)
        _draw_points(ax, section, line, colour if line else "0.15", shift)
    if section.by:
        canvas.legend(ax, list(marks.values()), list(marks), ", ".join(section.by))
    return _labelled(ax, section, y)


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
    canvas.scatter(ax, places, y, response, among, color=colour, alpha=alpha, label=label)


def _training_of(design: Design, data: Any) -> tuple[Inputs, pd.DataFrame]:
    """A table stands in for the fitted rows, where a fit keeps nothing of them."""
    if not (table := complete_table(design, data)).empty:
        rows = concatenate([each for each, _ in design.encode(table, response=False)])
        return Inputs(design, summarise(rows)), table
    fixed = np.empty((0, len(design.layout.fixed_columns)))
    inputs = np.empty((0, len(design.numeric_inputs)))
    rows = Rows(fixed, Response(np.empty(0)), None, table.index, inputs)
    return Inputs(design, summarise(rows), learned=range(len(design.layout.names))), table


def _section(
    fitted: Posterior | AnyDesign, data: Any, along: Any, at: Any, span: Any = None, by: Any = None
) -> Section:
    """The section that a plot's arguments ask for. A design alone has coefficients of zero."""
    if isinstance(fitted, Posterior):
        training, table = fitted.inputs, complete_table(fitted.inputs.design, data)
        posterior, w = fitted, fitted.coefficient_means
    else:
        training, table = _training_of(with_formula(fitted), data)
        posterior, w = None, np.zeros(len(fitted.layout.names))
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
    if span is not None and along not in design.numeric_inputs:
        raise BayesregError(f"{along!r} holds labels, so it has no span.")
    if span is None and along in design.numeric_inputs and not np.less(*training.ends(along)):
        raise BayesregError(f"Give rows where {along!r} varies, or its range as span=.")
    box = {} if span is None else {along: training.read_range(along, span)}
    if len(table) > canvas.MOST_POINTS:
        table = table.sample(canvas.MOST_POINTS, random_state=0)
    return Section(training, w, posterior, table, along, lines, held, box)


def _labelled(ax: Axes, section: Section, y: str) -> Axes:
    """Say under the axis where the other inputs are."""
    at = ["the average group"] if section.averages_groups else []
    for name, values in section.held.items():
        first = section.training.labels(name, values[:1], digits=4)[0]
        at.append(f"{name} = {first}" if len(values) == 1 else f"the average {name}")
    note = f"\nat {', '.join(at if len(at) <= 3 else [*at[:3], '…'])}" if at else ""
    if section.levels is not None:
        canvas.label_levels(ax, section.training.labels(section.along, section.levels))
    elif section.period and not section.calendar:
        note = f", within one period of {section.period:g}{note}"
    elif section.training.is_date(section.along):
        canvas.label_dates(ax, section.calendar)
    return canvas.label_axes(ax, section.along + note, y)


def surface(
    result: Result,
    data: Any,
    inputs: Sequence[str],
    *,
    goal: str | None = "max",
    within: Mapping[str, tuple[Any, Any]] | None = None,
    at: Mapping[str, Any] | None = None,
    seed: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """Contours of the curve over two `inputs`, with draws of its optimum and the runs in `data`.

    The arguments are those of `result.optimum`. `data=None` leaves the runs out. `goal=None` leaves
    the optimum out, and then only the part near the runs is shaded, unless `within` is given.
    """
    posterior = posterior_of(result)
    curve, box = curve_in_box(posterior, inputs, within, at)
    if len(box) != 2:
        raise BayesregError("A surface needs two inputs. Hold the others with at=.")
    table, held = complete_table(curve.inputs.design, data), curve.inputs.read_settings(at)
    section, ax = Section.of(posterior, table, next(iter(box)), at=held, box=box), canvas.axes(ax)

    def place(points: Any) -> tuple[Any, Any]:
        first, second = (curve.inputs.shown(name, np.asarray(points[name])) for name in box)
        return first, second

    heights = section.heights(points := section.grid({}))
    if goal is None and within is None and not table.empty:
        heights = np.where(section.supported(points), heights, np.nan)
    grid = pd.Series(heights, pd.MultiIndex.from_arrays(place(points), names=list(box))).unstack()
    canvas.contours(ax, grid, curve_label(section.design), cmap="Blues", alpha=0.8)
    if not table.empty:
        runs = place({name: values_of(table[name]) for name in box})
        size, clipped = np.clip(100 / np.sqrt(len(table)), 3, 18), within is not None
        ax.scatter(*runs, s=size, c="w", ec="0.15", lw=size / 18, clip_on=clipped, label="data")
    if goal is not None:
        best = best_points(posterior, curve, box, goal, seed)[0]
        some = place({name: x[:: max(len(x) // 500, 1)] for name, x in best.items()})
        ax.scatter(*some, s=6, color="C1", alpha=0.5, lw=0, label=f"draws of the {goal}imum")
        ax.legend(fontsize="small", loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
    across, up = place(box)
    ax.set(xlim=tuple(across), ylim=tuple(up))
    return ax


def calibration(
    result: Result,
    data: Any,
    x: str,
    readings: Any,
    *,
    replicates: int | Sequence[int] = 1,
    within: tuple[Any, Any] | None = None,
    at: Mapping[str, Any] | None = None,
    prob: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """The standards in `data` and their curve, with the intervals of `result.invert`."""
    design = posterior_of(result).inputs.design
    table = result.invert(x, readings, replicates=replicates, within=within, at=at, prob=prob)
    ax = fit(result, data, along=x, at=at, prob=prob, ax=ax)
    table = table.dropna(subset="mean")
    heights = as_response(design, table["reading"].to_numpy())
    ax.hlines(heights, table["lower"], table["upper"], color="C1", linewidth=2, zorder=4)
    ax.plot(table["mean"], heights, "o", color="C1", label="unknowns", zorder=4)
    if isinstance(readings, Mapping | pd.Series):
        for name, place, height in zip(table.index, table["upper"], heights, strict=True):
            beside: dict[str, Any] = {"xytext": (5, -8), "textcoords": "offset points"}
            ax.annotate(short(name), (place, height), color="C1", parse_math=False, **beside)
    if np.isfinite(limit := table["detection_limit"].max()):
        ax.axvline(limit, color="0.4", linestyle=":", label="detection limit")
    ax.legend(fontsize="small")
    return ax
