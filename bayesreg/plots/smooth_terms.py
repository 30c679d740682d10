"""Pictures of a model's smooths, one term at a time."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Floats
from bayesreg.errors import BayesregError
from bayesreg.plots import canvas
from bayesreg.posterior.interface import Posterior
from bayesreg.questions.inputs import complete_table, shown, with_formula
from bayesreg.questions.smooths import (
    basis_means,
    columns_by_level,
    find_smooth,
    level_name,
    mean_curve,
)
from bayesreg.results.result import Result, posterior_of
from bayesreg.specification.design.partial_residuals import PartialResiduals, partial_residuals
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula.expressions import Smoothed
from bayesreg.specification.formula.margins import CyclicMargin

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_PANELS = 40
_MOST_THIN_CURVES = 100

type _ResidualsByLevel = Mapping[str | None, PartialResiduals]


def smooths(
    result: Result,
    data: Any = None,
    *,
    term: str | None = None,
    prob: float = 0.95,
    ax: "Axes | None" = None,
) -> list["Axes"]:
    """A panel for each smooth, or for the one `term`, as `result.smooth_curve` gives it.

    A curve has its pointwise band, and a paler simultaneous one. The curves of a term's levels
    share a panel, and a surface is drawn as contours. With `data`, the points are the partial
    residuals: each row's residual plus the term's own value there. Each level's curve then
    spans only its own rows.
    """
    posterior = posterior_of(result)
    design = with_formula(posterior.design)
    calls = design.formula.smooths
    if term is not None or not calls:
        calls = (find_smooth(design, term),)
    panels = [(call, levels) for call in calls for levels in _panels(design, call)]
    w, table = result.mean.to_numpy(), complete_table(design, data)
    residuals = {} if table.empty else partial_residuals(design, w, table)
    axes = _axes(len(panels), ax)
    for (call, levels), panel in zip(panels, axes, strict=True):
        by, own = level_name(design, call), residuals.get(call.label, {})
        at = {by: levels} if by else None
        if len(call.arguments) == 2:
            _draw_surface(
                panel, design, call, levels[0], mean_curve(posterior, w, call.label, at), own
            )
        elif len(levels) > canvas.MOST_COLOURS:
            _draw_thin_curves(panel, design, call, mean_curve(posterior, w, call.label, at))
        else:
            curves = result.smooth_curve(call.label, at=at, prob=prob)
            _draw_curves(panel, design, call, curves, _centred(posterior, w, call, own))
    return axes


def _centred(
    posterior: Posterior, w: Floats, call: Smoothed, residuals: _ResidualsByLevel
) -> _ResidualsByLevel:
    """The residuals about each curve as it is drawn."""
    design, means = with_formula(posterior.design), basis_means(posterior, call)
    # Residuals divided by a number that may be near zero would swamp its curve.
    if call.by and not level_name(design, call):
        return {}
    return {
        level: own._replace(values=own.values - np.sum(means * w[columns]))
        for level, columns in columns_by_level(design, call).items()
        if (own := residuals.get(level)) and len(own.values)
    }


def _panels(design: Design, call: Smoothed) -> list[list[str | None]]:
    """The levels that each panel shows."""
    levels = list(columns_by_level(design, call))
    if len(call.arguments) == 2:
        return [[level] for level in levels]
    return [levels[:: -(-len(levels) // _MOST_THIN_CURVES)]]


def _axes(count: int, ax: "Axes | None") -> list["Axes"]:
    if count == 1:
        return [canvas.axes(ax)]
    if ax is not None or count > _MOST_PANELS:
        raise BayesregError(
            f"These smooths need {count} panels, and there is room for "
            f"{_MOST_PANELS if ax is None else 'one on ax'}. Choose a smooth with term=."
        )
    from matplotlib import pyplot

    across = 2 if count == 4 else min(count, 3)
    down = -(-count // across)
    figure = pyplot.figure(figsize=(4.2 * across, 3.3 * down), layout="constrained")
    return [figure.add_subplot(down, across, place + 1) for place in range(count)]


def _draw_curves(
    ax: "Axes", design: Design, call: Smoothed, curves: pd.DataFrame, residuals: _ResidualsByLevel
) -> None:
    by, lines = level_name(design, call), []
    levels = list(curves.index.unique(by)) if by else [None]
    for place, level in enumerate(levels):
        curve, colour = curves if level is None else curves.loc[level], f"C{place}"
        if own := residuals.get(level):
            (x,), dots = _places(design, call, own), colour if by else "0.25"
            ax.scatter(x, own.values[_some(own)], s=7, c=dots, alpha=0.5, linewidths=0)
            # Far from a level's own rows, its band would dwarf the others.
            first, last = curve.index.searchsorted([x.min(), x.max()])
            curve = curve.iloc[max(first - 1, 0) : last + 1] if by else curve
        lines += ax.plot(curve.index, curve["mean"], color=colour, linewidth=1.6)
        for band in ("", "simultaneous_") if len(levels) == 1 else ("",):
            ends = curve[f"{band}lower"], curve[f"{band}upper"]
            ax.fill_between(curve.index, *ends, color=colour, alpha=0.17, linewidth=0)
    if by:
        canvas.legend(ax, lines, list(map(str, levels)), by)
    _label_curves(ax, design, call, curves)


def _draw_thin_curves(ax: "Axes", design: Design, call: Smoothed, curves: pd.DataFrame) -> None:
    heights = curves["mean"].unstack(0)
    ax.plot(heights.index, heights, color="C0", linewidth=0.7)
    _label_curves(ax, design, call, curves)


def _draw_surface(
    ax: "Axes",
    design: Design,
    call: Smoothed,
    level: str | None,
    curves: pd.DataFrame,
    residuals: _ResidualsByLevel,
) -> None:
    heights = (curves if level is None else curves.loc[level])["mean"].unstack()
    reach = float(heights.abs().max(axis=None)) or 1.0
    grid = heights.index, heights.columns, heights.T
    filled = ax.contourf(*grid, levels=12, cmap="RdBu_r", vmin=-reach, vmax=reach)
    ax.contour(filled, colors="0.3", linewidths=0.4)
    title = call.label if level is None else f"{call.label}[{level}]"
    ax.figure.colorbar(filled, ax=ax).set_label(title, parse_math=False)
    if own := residuals.get(level):
        x, z = _places(design, call, own)
        ax.scatter(x, z, s=5, color="0.15", alpha=0.6, linewidths=0)
    _label(ax, call, curves, call.arguments[1].label)


def _some(residuals: PartialResiduals) -> slice:
    return slice(None, None, len(residuals.values) // canvas.MOST_POINTS + 1)


def _places(design: Design, call: Smoothed, residuals: PartialResiduals) -> list[Any]:
    """Where the rows lie on each axis."""
    places, margins = [], design.structure.smooth(call).margins
    for x, values, margin in zip(call.arguments, residuals.inputs, margins, strict=True):
        some = values[_some(residuals)]
        cyclic = isinstance(margin, CyclicMargin)
        places.append(margin.at(margin.along(some)) if cyclic else shown(design, x.label, some))
    return places


def _label_curves(ax: "Axes", design: Design, call: Smoothed, curves: pd.DataFrame) -> None:
    smooth, x = design.structure.smooth(call), curves.index.get_level_values(-1)
    if smooth.warps and x.dtype.kind == "f" and 0 < 100 * x.min() < x.max():
        ax.set_xscale("log")
    _label(ax, call, curves, call.label)
    ax.axhline(0, color="0.6", linewidth=0.6, zorder=0)


def _label(ax: "Axes", call: Smoothed, curves: pd.DataFrame, y: str) -> None:
    x = call.arguments[0].label
    if curves.index.get_level_values(x).dtype.kind == "M":
        canvas.label_dates(ax)
    canvas.label_axes(ax, x, y)
