"""Drawing a section: its lines, their bands and its rows, for `fit` and for the report."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Floats
from bayesreg.plots import canvas
from bayesreg.posterior.interface import Posterior
from bayesreg.posterior.marginals import central
from bayesreg.questions.curve import affine
from bayesreg.questions.estimable import estimable
from bayesreg.questions.inputs import (
    Settings,
    is_date,
    short,
    shown,
)
from bayesreg.questions.sections import Section

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def draw_section(
    ax: "Axes", section: Section, posterior: Posterior | None, prob: float
) -> list[Any]:
    """Each line with its bands and its rows. It gives the lines' marks, for a legend."""
    marks = []
    for number, line in enumerate(section.lines):
        colour, grid = f"C{number}", section.grid(line)
        shift = 0.7 * ((number + 0.5) / len(section.lines) - 0.5)  # Levels stand side by side.
        matrix = section.matrix(line, grid)
        if section.levels is not None:
            told = np.flatnonzero(estimable(section.training, matrix))
            grid, matrix = grid[told], matrix[told]
        x = positions(section, grid, shift)
        if posterior and len(x):
            if section.has_one_spread:
                new = posterior.predictive(section.new_rows(grid, matrix))[1]
                ends = new.quantiles(central(prob))
                _draw_band(ax, section, x, ends, colour, 0.13, f"{100 * prob:g}% for new data")
            ends = section.link.inverse(affine(posterior, matrix).quantiles(central(prob)))
            alpha = 0.2 if line else 0.32
            _draw_band(ax, section, x, ends, colour, alpha, f"{100 * prob:g}% for the curve")
        marker, heights = "-" if section.levels is None else "D", section.heights(matrix)
        marks += ax.plot(x, heights, marker, color=colour, markersize=4.5, label="fit", zorder=3)
        draw_points(ax, section, line, colour if line else "0.15", shift)
    label_section(ax, section)
    return marks


def _draw_band(
    ax: "Axes", section: Section, x: Any, ends: Floats, colour: str, alpha: float, label: str
) -> None:
    low, high = ends
    if section.levels is None:
        ax.fill_between(x, low, high, color=colour, alpha=alpha, linewidth=0, label=label)
    else:
        ax.vlines(x, low, high, color=colour, alpha=2.5 * alpha, linewidth=3, label=label)


def draw_points(
    ax: "Axes", section: Section, line: Settings, colour: str, shift: float = 0
) -> None:
    if section.table.empty or not section.rows_on(line).any():
        return
    x, y = section.points(line)
    places, alpha = positions(section, x, shift), 0.7
    if section.levels is not None:
        places, alpha = canvas.jittered(places, 0.2 / len(section.lines)), 0.3
    label = "data, adjusted" if section.held else "data"
    canvas.scatter(ax, places, y, colour, among=len(section.table), alpha=alpha, label=label)


def positions(section: Section, x: Any, shift: float = 0) -> Any:
    """Where values lie on the axis. Levels are numbered, and a cycle of numbers starts at 0."""
    if section.levels is not None:
        return pd.Index(section.levels).get_indexer(x) + shift
    if section.period and not section.calendar:
        return x - section.grid({})[0]
    return shown(section.design, section.along, x)


def label_section(ax: "Axes", section: Section) -> "Axes":
    design, along = section.design, section.along
    if section.levels is not None:
        canvas.label_levels(ax, list(map(short, shown(design, along, section.levels))))
    elif section.period and not section.calendar:
        along += f", within one period of {section.period:g}"
    elif is_date(design, along):
        canvas.label_dates(ax, section.calendar)
    return canvas.label_axes(ax, along, design.formula.response.label)
