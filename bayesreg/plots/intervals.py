"""Pictures of marginal means and of their differences. One that is not estimable has no mark."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayesreg.common.arrays import Floats
from bayesreg.errors import BayesregError, listing
from bayesreg.plots import canvas
from bayesreg.plots.sections import curve_label
from bayesreg.posterior.inputs import short, with_formula
from bayesreg.questions import means as linear
from bayesreg.results.result import Result, posterior_of
from bayesreg.specification.likelihoods.links import LOG

_MOST_NAMED_ROWS = 60


def means(
    result: Result,
    terms: str | Sequence[str],
    *,
    at: Mapping[str, Any] | None = None,
    over: Any = None,
    prob: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """`result.means` with their intervals: one input along the axis, and a second by colour.

    For a response like log(y), these are the medians of y.
    """
    design = with_formula(posterior_of(result).design)
    if len(names := posterior_of(result).inputs.named(terms)) not in (1, 2):
        raise BayesregError("A plot of means takes one input, or two. Hold the others with at=.")
    table, y = result.means(names, at=at, over=over, prob=prob), curve_label(design)
    columns = ["mean", "lower", "upper"]
    if (inverse := design.formula.inverse) and "original_median" in table:
        columns = ["original_median", "original_lower", "original_upper"]
        y = f"median {inverse.original.label}"
    if table.index.nlevels > 2:
        raise BayesregError(
            f"These means are by {listing(table.index.names)}, since some are nested in others, "
            "and a plot takes two inputs. Hold one of them with at=."
        )
    names, places = table.index.names, pd.factorize(table.index.get_level_values(0))[0]
    levels, colours = table.index.unique(0), np.zeros(len(table), dtype=int)
    if len(names) == 2:
        colours = pd.factorize(table.index.get_level_values(1))[0]
    count = colours.max() + 1
    canvas.require_colours(names[-1], count)
    ax, marks = canvas.axes(ax), []
    for number in range(count):
        x = places[colours == number] + canvas.beside(number, count)
        middle, *ends = table[columns][colours == number].to_numpy().T
        canvas.band(ax, x, ends, f"C{number}", 0.25, bars=True)
        marks.append(ax.scatter(x, middle, s=30, color=f"C{number}", zorder=3))
    if len(names) == 2:
        labels = [short(level) for level in table.index.unique(1)]
        canvas.legend(ax, marks, labels, names[1], **canvas.OUTSIDE)
    canvas.label_levels(ax, [short(level, digits=6) for level in levels])
    return canvas.label_axes(ax, names[0], f"{y}, with {100 * prob:g}% intervals")


def differences(
    result: Result,
    term: str | Sequence[str],
    *,
    by: str | Sequence[str] | None = None,
    slope: str | None = None,
    at: Mapping[str, Any] | None = None,
    over: Any = None,
    simultaneous: bool = False,
    prob: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """`result.differences` with their intervals. For log(y), or a log link, they are ratios."""
    design = with_formula(posterior_of(result).design)
    inverse = design.formula.inverse
    logged = inverse.original.label if inverse and inverse.gives_ratios and over is None else ""
    as_ratios = logged or design.likelihood.link_function is LOG
    sign = "/" if as_ratios else "-"
    table = linear.differences(
        posterior_of(result), term, by, slope, at, prob, sign, (over, None), simultaneous
    )
    names = [", ".join(map(short, key if isinstance(key, tuple) else [key])) for key in table.index]
    if as_ratios:
        values, none = table[["ratio", "ratio_lower", "ratio_upper"]], 1
        what = f"Ratio of the {'medians' if logged else 'means'} of {logged or curve_label(design)}"
    else:
        values, none = table[["mean", "lower", "upper"]], 0
        what = f"Difference in {'the ' * design.likelihood.discrete}{curve_label(design)}"
    if slope is not None:
        what += f" per unit of {slope}"
    ax = interval_rows(ax, values.to_numpy(), names, none)
    title = ", ".join(table.index.names)
    return canvas.label_axes(ax, f"{what}, with {100 * prob:g}% intervals", title)


def interval_rows(ax: Axes | None, values: Floats, names: Sequence[str], reference: float) -> Axes:
    """A row for each of `values` (N, 3), a middle and two ends, and a line at `reference`."""
    rows, crowded = np.arange(len(values)), len(values) > _MOST_NAMED_ROWS
    ax = canvas.axes(ax, height=None if crowded else 1.6 + 0.16 * len(rows))
    ax.axvline(reference, color="0.6", linewidth=1)
    ax.hlines(rows, values[:, 1], values[:, 2], color="C0", alpha=0.3 if crowded else 0.6)
    ax.scatter(values[:, 0], rows, s=np.clip(500 / len(rows), 3, 30), color="C0", zorder=3)
    if crowded:
        ax.set_yticks([])
    else:
        points_by_row = 0.9 * 72 * ax.bbox.height / ax.figure.dpi / len(rows)
        ax.set_yticks(rows, names, parse_math=False, fontsize=np.clip(points_by_row, 4, 10))
    ax.set_ylim(len(rows) - 0.5, -0.5)
    return ax
