"""The marks and labels that every plot shares. Whatever came from the user's table stays text."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import dates
from matplotlib.axes import Axes

from bayesreg.common.arrays import Floats
from bayesreg.common.validation import check_count
from bayesreg.specification.rows import Response

MOST_COLOURS = 10
MOST_POINTS = 5_000
OUTSIDE: dict[str, Any] = {"loc": "center left", "bbox_to_anchor": (1, 0.5)}  # For a legend.
_MOST_LABELS = 30


def axes(ax: Axes | None, height: float | None = None) -> Axes:
    """The axes given, or new ones, in a figure that is `height` inches tall if that is stated."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    width, usual = pyplot.rcParams["figure.figsize"]
    return pyplot.subplots(figsize=(width, height or usual), layout="constrained")[1]


def require_colours(name: str, count: int) -> None:
    remedy = f"Choose some: at={{{name!r}: […]}}."
    check_count(count, MOST_COLOURS, f"levels of {name!r} for a plot to tell apart", remedy)


def label_axes(ax: Axes, x: str, y: str) -> Axes:
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)
    return ax


def label_levels(ax: Axes, levels: Sequence[str]) -> None:
    """Of many levels, some are named."""
    step = -(-len(levels) // _MOST_LABELS)
    labels = levels[::step]
    turn = 90 if len(labels) * max(map(len, labels)) > 34 else 0
    size = "x-small" if len(labels) > 14 else None
    ax.set_xticks(range(0, len(levels), step), labels, parse_math=False, rotation=turn, size=size)
    ax.set_xlim(-0.5, len(levels) - 0.5)


def label_dates(ax: Axes, pattern: str = "") -> None:
    """For dates, or for days since 1970, which is how Matplotlib counts them."""
    untyped: Any = dates
    zone = getattr(ax.xaxis.get_major_locator(), "tz", None)
    ax.xaxis.set_major_locator(locator := untyped.AutoDateLocator(zone, minticks=2, maxticks=6))
    concise = untyped.ConciseDateFormatter(locator, zone)
    ax.xaxis.set_major_formatter(untyped.DateFormatter(pattern, zone) if pattern else concise)


def band(
    ax: Axes, x: Any, ends: Any, colour: str, alpha: float, label: str = "", *, bars: bool = False
) -> None:
    """Shade between two `ends` (2, N), or at the levels of a category draw `bars`."""
    low, high = ends
    if bars:
        ax.vlines(x, low, high, color=colour, alpha=2.5 * alpha, linewidth=3, label=label)
    else:
        ax.fill_between(x, low, high, color=colour, alpha=alpha, linewidth=0, label=label)


def contours(ax: Axes, heights: pd.DataFrame, name: str, **colouring: Any) -> None:
    """Heights over two inputs, which name the index and the columns."""
    filled = ax.contourf(heights.index, heights.columns, heights.T, levels=12, **colouring)
    ax.figure.colorbar(filled, ax=ax).set_label(name, parse_math=False)
    label_axes(ax, heights.index.name, heights.columns.name)
    if heights.index.dtype.kind == "M":
        label_dates(ax)


def scatter(
    ax: Axes, x: Any, y: Any, response: Response | None = None, among: int = 0, **look: Any
) -> None:
    """Points that are smaller the more there are, or the more they are `among`.

    The censored rows of a `response` are hollow, and point to where the true value lies.
    """
    look = {"color": "0.15", "alpha": 0.7, **look}
    size = np.clip(130 / np.sqrt(max(among, len(y), 1)), 3, 25)
    if response and (censored := response.censored).any():
        below, above = np.isinf(response.bounds)
        kinds = {"v": ("at most", below), "^": ("at least", above)}
        kinds["d"] = "between two values", censored & ~below & ~above
        for marker, (name, these) in kinds.items():
            if these.any():
                hollow = {"facecolors": "none", "edgecolors": look["color"], "label": name}
                ax.scatter(x[these], y[these], 8 + size, marker=marker, linewidths=0.7, **hollow)
        x, y = x[~censored], y[~censored]
    ax.scatter(x, y, s=size, linewidths=0, **look)


def beside(number: int, count: int) -> float:
    """How far to move one of several marks, so that they stand side by side at a level."""
    return 0.7 * ((number + 0.5) / count - 0.5)


def jittered(places: Floats, reach: float = 0.2) -> Floats:
    """By steps of the golden ratio: random numbers might be those of a randomised residual."""
    return np.asarray(places + reach * (2 * (np.arange(len(places)) * 0.618034 % 1) - 1))


def legend(
    ax: Axes, marks: Sequence[Any], names: Sequence[str], title: str = "", **placing: Any
) -> None:
    # Matplotlib would hide a name that starts with an underscore, and typeset one like $x$.
    box = ax.legend(marks, ["name"] * len(marks), title=title, fontsize="small", **placing)
    box.get_title().set_parse_math(False)
    for text, name in zip(box.get_texts(), names, strict=True):
        text.set(text=name, parse_math=False)
