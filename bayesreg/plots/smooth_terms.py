"""Pictures of a model's smooths, one term at a time."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayesreg.errors import BayesregError
from bayesreg.plots import canvas
from bayesreg.posterior.inputs import Inputs, complete_table
from bayesreg.questions.smooths import SmoothTerm
from bayesreg.results.result import Result, posterior_of
from bayesreg.specification.design.sizing import PartialResiduals, partial_residuals
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula.expressions import Smoothed
from bayesreg.specification.formula.smooths import CyclicMargin

_MOST_PANELS = 40
_MOST_THIN_CURVES = 100

type _ByLevel = Mapping[str | None, PartialResiduals]


def smooths(
    result: Result,
    data: Any = None,
    *,
    term: str | None = None,
    prob: float = 0.95,
    ax: Axes | None = None,
) -> list[Axes]:
    """A panel for each smooth, or for the one `term`, as `result.smooth_curve` gives it.

    A curve has its pointwise band, and a paler simultaneous one. The curves of a term's levels
    share a panel, and a surface is drawn as contours. With `data`, the points are the partial
    residuals: each row's residual plus the term's own value there. Each level's curve then
    spans only its own rows. Under a link or censoring, ticks show where the rows lie instead.
    """
    posterior = posterior_of(result)
    design = posterior.inputs.design
    chosen = [SmoothTerm(posterior, call) for call in design.formula.smooths]
    if term is not None or not chosen:
        chosen = [SmoothTerm.named(posterior, term)]
    panels: list[tuple[SmoothTerm, list[str | None]]] = []  # With the levels that each shows.
    for smooth in chosen:
        levels = list(smooth.columns)
        if len(smooth.call.arguments) == 2:
            panels += [(smooth, [level]) for level in levels]
        else:
            panels.append((smooth, levels[:: -(-len(levels) // _MOST_THIN_CURVES)]))
    w, table = posterior.coefficient_means, complete_table(design, data)
    residuals = {} if table.empty else partial_residuals(design, w, table)
    axes = _axes(len(panels), ax)
    for (smooth, levels), panel in zip(panels, axes, strict=True):
        call, by, own = smooth.call, smooth.by, residuals.get(smooth.call.label, {})
        at = {by: levels} if by else None
        if len(call.arguments) == 2:
            heights = smooth.mean(at)
            reach, name = heights.abs().max() or 1, call.label + (f"[{levels[0]}]" if by else "")
            grid = (heights.loc[levels[0]] if by else heights).unstack()
            canvas.contours(panel, grid, name, cmap="RdBu_r", vmin=-reach, vmax=reach)
            if rows := own.get(levels[0]):
                canvas.scatter(panel, *_points(posterior.inputs, call, rows)[:2])
        elif len(levels) > canvas.MOST_COLOURS:
            curves = smooth.mean(at).unstack(0)
            panel.plot(curves.index, curves, color="C0", linewidth=0.7)
            _label(panel, design, call, curves.index)
        else:
            _draw_curves(panel, smooth, smooth.bands(at, prob), own)
    return axes


def _axes(count: int, ax: Axes | None) -> list[Axes]:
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


def _draw_curves(ax: Axes, smooth: SmoothTerm, curves: pd.DataFrame, residuals: _ByLevel) -> None:
    posterior, call, by, lines = smooth.posterior, smooth.call, smooth.by, []
    levels = list(curves.index.unique(by)) if by else [None]
    for place, level in enumerate(levels):
        curve, colour = curves if level is None else curves.loc[level], f"C{place}"
        # Residuals divided by a number that may be near zero would swamp its curve.
        if (own := residuals.get(level)) and len(own.values) and (by or not call.by):
            x, y = _points(posterior.inputs, call, own)
            y = y - np.sum(smooth.basis_means * posterior.coefficient_means[smooth.columns[level]])
            if posterior.resolved.likelihood.has_noise and not posterior.resolved.censored:
                canvas.scatter(ax, x, y, color=colour if by else "0.25", alpha=0.5)
            else:
                below = ax.get_xaxis_transform()
                ax.vlines(x, 0, 0.025, colour if by else "0.25", linewidth=0.5, transform=below)
            # Far from a level's own rows, its band would dwarf the others.
            first, last = curve.index.searchsorted([x.min(), x.max()])
            curve = curve.iloc[max(first - 1, 0) : last + 1] if by else curve
        lines += ax.plot(curve.index, curve["mean"], color=colour, linewidth=1.6)
        for band in ("", "simultaneous_") if len(levels) == 1 else ("",):
            ends = curve[f"{band}lower"], curve[f"{band}upper"]
            canvas.band(ax, curve.index, ends, colour, 0.17)
    if by:
        canvas.legend(ax, lines, list(map(str, levels)), by)
    _label(ax, posterior.inputs.design, call, curves.index.get_level_values(-1))


def _points(inputs: Inputs, call: Smoothed, residuals: PartialResiduals) -> list[Any]:
    """Where some of the rows lie on each of the smooth's axes, and then their heights."""
    places, margins = [], inputs.design.smooth(call).margins
    for x, values, margin in zip(call.arguments, residuals.inputs, margins, strict=True):
        cyclic = isinstance(margin, CyclicMargin)
        places.append(margin.at(margin.along(values)) if cyclic else inputs.shown(x.label, values))
    step = len(residuals.values) // canvas.MOST_POINTS + 1
    return [each[::step] for each in (*places, residuals.values)]


def _label(ax: Axes, design: Design, call: Smoothed, x: pd.Index) -> None:
    if x.dtype.kind == "M":
        canvas.label_dates(ax)
    elif design.smooth(call).warps and 0 < 100 * x.min() < x.max():
        ax.set_xscale("log")
    canvas.label_axes(ax, call.arguments[0].label, call.label)
    ax.axhline(0, color="0.6", linewidth=0.6, zorder=0)
