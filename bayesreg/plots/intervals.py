"""Pictures of marginal means and of their differences. The data cannot tell a hollow mark."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Floats
from bayesreg.errors import BayesregError
from bayesreg.plots import canvas
from bayesreg.questions import means as linear
from bayesreg.questions.inputs import input_names, short, with_formula
from bayesreg.results.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NAMED_ROWS = 60


def means(
    result: Result,
    terms: str | Sequence[str],
    *,
    at: Mapping[str, Any] | None = None,
    prob: float = 0.95,
    ax: "Axes | None" = None,
) -> "Axes":
    """`result.means` with their intervals: one input along the axis, and a second by colour.

    For a response like log(y), these are the medians of y.
    """
    design = with_formula(canvas.require_posterior(result).design)
    if len(names := input_names(design, terms)) not in (1, 2):
        raise BayesregError("A plot of means takes one input, or two. Hold the others with at=.")
    table, y = result.means(names, at=at, prob=prob), design.formula.response.label
    columns = ["mean", "lower", "upper"]
    if design.formula.inverse:
        columns = ["original_median", "original_lower", "original_upper"]
        y = f"median {design.formula.response.arguments[0].label}"
    levels = table.index.unique(0)
    count = len(table) // len(levels)
    canvas.require_colours(names[-1], count)
    ax, marks = canvas.axes(ax), []
    for number in range(count):
        own = table.iloc[number::count]
        x = np.arange(len(levels)) + 0.5 * (number - (count - 1) / 2) / count
        middle, lower, upper = own[columns].to_numpy().T
        ax.vlines(x, lower, upper, color=f"C{number}")
        marks.append(_marks(ax, x, middle, own["estimable"], f"C{number}"))
    if len(names) == 2:
        colours = [short(level) for level in table.index.unique(1)]
        canvas.legend(ax, marks, colours, names[1], loc="center left", bbox_to_anchor=(1, 0.5))
    canvas.label_levels(ax, [short(level, digits=6) for level in levels])
    return canvas.label_axes(ax, names[0], f"{y}, with {100 * prob:g}% intervals")


def differences(
    result: Result,
    term: str | Sequence[str],
    *,
    by: str | Sequence[str] | None = None,
    slope: str | None = None,
    at: Mapping[str, Any] | None = None,
    prob: float = 0.95,
    ax: "Axes | None" = None,
) -> "Axes":
    """`result.differences` with their intervals. For a response like log(y), these are ratios."""
    design = with_formula(canvas.require_posterior(result).design)
    response, as_ratios = design.formula.response, linear.ratio_of(design) is not None
    table = linear.differences(result, term, by, slope, at, prob, "/" if as_ratios else "-")
    names = [", ".join(map(short, key if isinstance(key, tuple) else [key])) for key in table.index]
    if as_ratios:
        values, none = table[["ratio", "ratio_lower", "ratio_upper"]], 1
        what = f"Ratio of the medians of {response.arguments[0].label}"
    else:
        values, none, what = table[["mean", "lower", "upper"]], 0, f"Difference in {response.label}"
    if slope is not None:
        what += f" per unit of {slope}"
    ax = forest(ax, values.to_numpy(), names, none, table["estimable"])
    title = ", ".join(table.index.names)
    return canvas.label_axes(ax, f"{what}, with {100 * prob:g}% intervals", title)


def forest(
    ax: "Axes | None",
    values: Floats,
    names: Sequence[str],
    reference: float,
    estimable: pd.Series | None = None,
) -> "Axes":
    """A row for each of `values` (N, 3), a middle and two ends, and a line at `reference`."""
    rows, crowded = np.arange(len(values)), len(values) > _MOST_NAMED_ROWS
    ax = canvas.axes(ax, height=None if crowded else 1.6 + 0.16 * len(rows))
    ax.axvline(reference, color="0.6", linewidth=1)
    ax.hlines(rows, values[:, 1], values[:, 2], color="C0", alpha=0.3 if crowded else 1)
    told = np.ones(len(rows), dtype=bool) if estimable is None else estimable
    _marks(ax, values[:, 0], rows, told, "C0").set_sizes([np.clip(500 / len(rows), 3, 30)])
    if crowded:
        ax.set_yticks([])
    else:
        points_by_row = 0.9 * 72 * ax.bbox.height / ax.figure.dpi / len(rows)
        ax.set_yticks(rows, names, parse_math=False, fontsize=np.clip(points_by_row, 4, 10))
    ax.set_ylim(len(rows) - 0.5, -0.5)
    return ax


def _marks(ax: "Axes", x: Any, y: Any, estimable: Any, colour: str) -> Any:
    faces = [colour if told else "white" for told in estimable]
    return ax.scatter(x, y, s=30, facecolors=faces, edgecolors=colour, zorder=3)
