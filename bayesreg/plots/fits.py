"""Pictures of a basis and of a fitted curve, along one input."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Floats, as_dense
from bayesreg.common.validation import whole
from bayesreg.errors import BayesregError
from bayesreg.plots import canvas
from bayesreg.plots.sections import Section, is_discrete
from bayesreg.questions.curve import check_levels
from bayesreg.questions.inputs import (
    complete_table,
    levels_of,
    one_input,
    read_values,
    short,
    shown,
    values_of,
    with_formula,
)
from bayesreg.questions.marginals import central
from bayesreg.results.estimates import LeastSquares, Penalized
from bayesreg.results.result import Result
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula.functions import Functions
from bayesreg.specification.formula.parsing import Formula
from bayesreg.specification.rows import Rows, concatenate
from bayesreg.tables.dataset import training_data

if TYPE_CHECKING:
    from matplotlib.axes import Axes

type Fitted = Result | LeastSquares | Penalized

_MOST_POINTS = 5_000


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
    section = Section.through(design, table, along, at, average_group=False)
    grid, ax = section.grid(table), canvas.axes(ax)
    ax.plot(section.positions(grid, grid), as_dense(section.rows(grid).phi))
    return _labelled(ax, section, grid, terms)


def fit(
    result: Fitted,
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
    `span` is the range to draw, by default that of `data`. `by` gives a curve with its own band
    for each level of a category or a group, or for each value that `at` lists for a number.
    """
    design, table = _design_and_table(result, data)
    if by is not None:
        return _fit_by_level(result, table, along, one_input(design, by), at, span, prob, ax)
    section = Section.through(design, table, along, at, average_group=isinstance(result, Result))
    grid, ax = section.grid(table, span), canvas.axes(ax)
    _draw_curve(ax, result, section, grid, prob, "C0", new_data=True)
    _scatter(ax, result, table, section, grid, "0.15")
    return _labelled(ax, section, grid, design.formula.response.label)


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
    design, table = _design_and_table(canvas.require_posterior(result), data)
    section = Section.through(design, table, along, at, average_group=True)
    grid, ax = section.grid(table, span), canvas.axes(ax)
    rows = section.rows(grid)
    drawn = rows.eta(result.draw(count, rng)["w"])
    ax.plot(section.positions(grid, grid), drawn.T, color="C0", alpha=0.6, linewidth=1)
    _scatter(ax, result, table, section, grid, "0.15")
    return _labelled(ax, section, grid, design.formula.response.label)


def _design_and_table(result: Any, data: Any) -> tuple[Design, pd.DataFrame]:
    if not isinstance(result, Result | LeastSquares | Penalized):
        raise BayesregError(f"Cannot draw a {type(result).__name__}. Give the result of a fit.")
    design = with_formula(result.design)
    return design, complete_table(design, data)


def _fit_by_level(
    result: Fitted,
    table: pd.DataFrame,
    along: str | None,
    by: str,
    at: Mapping[str, Any] | None,
    span: Any,
    prob: float,
    ax: "Axes | None",
) -> "Axes":
    design, at = with_formula(result.design), dict(at or {})
    levels = read_values(design, by, at[by]) if by in at else levels_of(design, by)
    if levels is None:
        raise BayesregError(f"{by!r} has no levels. List the values to draw: at={{{by!r}: […]}}.")
    check_levels(design, by, levels)
    canvas.require_colours(by, len(levels))
    at[by] = shown(design, by, levels)[0]
    first = Section.through(design, table, along, at, average_group=isinstance(result, Result))
    grid, ax, lines = first.grid(table, span), canvas.axes(ax), []
    for number, level in enumerate(levels):
        section = replace(first, held=first.held | {by: levels[[number]]})
        lines.append(_draw_curve(ax, result, section, grid, prob, f"C{number}", new_data=False))
        own = table if table.empty else table[values_of(table[by]) == level]
        _scatter(ax, result, own, section, grid, f"C{number}")
    canvas.legend(ax, lines, [short(level) for level in shown(design, by, levels)], by)
    y = design.formula.response.label
    if not table.empty and design.formula.inputs.keys() - {first.along, by}:
        y += " (points adjusted for the other inputs)"
    return _labelled(ax, first, grid, y, unsaid=by)


def _draw_curve(
    ax: "Axes",
    result: Fitted,
    section: Section,
    grid: Any,
    prob: float,
    colour: str,
    new_data: bool,
) -> Any:
    x, rows, levels = section.positions(grid, grid), section.rows(grid), central(prob)
    discrete = is_discrete(section.design, section.along)
    if isinstance(result, Result):
        curve, observation = result.predictive(rows)
        bands = [(observation, "new data", 0.15, 7), (curve, "the curve", 0.35, 14)]
        for marginals, name, alpha, width in bands if new_data else [(curve, "the curve", 0.2, 7)]:
            ends = x, *marginals.quantiles(levels)
            style: dict[str, Any] = {
                "color": colour,
                "alpha": alpha,
                "label": f"{100 * prob:g}% for {name}",
            }
            if discrete:
                ax.vlines(*ends, linewidth=width, **style)
            else:
                ax.fill_between(*ends, linewidth=0, **style)
    marker = "D" if discrete else "-"
    return ax.plot(x, _mean(result, rows), marker, color=colour, label="fit", zorder=3)[0]


def _mean(result: Fitted, rows: Rows) -> Floats:
    coefficients = result.mean if isinstance(result, Result) else result.coef
    return rows.eta(coefficients.to_numpy())


def _scatter(
    ax: "Axes", result: Fitted, table: pd.DataFrame, section: Section, grid: Any, colour: str
) -> None:
    if table.empty:
        return
    table = table.sample(_MOST_POINTS, random_state=0) if len(table) > _MOST_POINTS else table
    rows = concatenate([each for each, _ in section.design.encode(table, response=True)])
    x, t = values_of(table[section.along]), rows.response.values
    if adjusted := len(section.design.formula.inputs) > 1:
        t = t - _mean(result, rows) + _mean(result, section.rows(x))
    size = float(np.clip(150 / np.sqrt(len(t)), 3, 25))
    label = "data, adjusted" if adjusted else "data"
    ax.scatter(
        section.positions(x, grid), t, s=size, color=colour, linewidths=0, label=label, zorder=2.5
    )


def _labelled(ax: "Axes", section: Section, grid: Any, y: str, unsaid: str = "") -> "Axes":
    design, along = section.design, section.along
    held = [
        f"{name} = {short(shown(design, name, values)[0], digits=6)}"
        for name, values in section.held.items()
        if name != unsaid
    ]
    notes = ["the average group"] if section.averages_groups else []
    notes += held if len(held) <= 3 else [*held[:3], "…"]
    if along not in design.numeric_inputs:
        canvas.label_levels(ax, grid)
    canvas.label_dates(ax, design, along)
    return canvas.label_axes(ax, f"{along}\nat {', '.join(notes)}" if notes else along, y)
