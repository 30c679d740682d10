"""Pictures of a fit put to use: a forecast, a calibration, and a response surface."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg.errors import BayesregError, listing
from bayesreg.plots import canvas, fits
from bayesreg.questions.inputs import complete_table, crossed, short, shown, values_of, with_formula
from bayesreg.questions.inversion import as_response
from bayesreg.questions.optimum import best_points, curve_in_box
from bayesreg.results.result import Result
from bayesreg.specification.design.table import complete_scope
from bayesreg.tables.sources import open_following

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CONTOUR_POINTS = 81


def forecast(
    result: Result,
    data: Any,
    new: Any,
    *,
    along: str | None = None,
    prob: float = 0.95,
    ax: "Axes | None" = None,
) -> "Axes":
    """One series' past rows, `data`, and `result.predict(new)` with its band for new observations.

    `along` is the column of times: by default that of the correlation, or the first numeric input.
    A response like log(y) is drawn as y.
    """
    design = with_formula(canvas.require_posterior(result).design)
    formula, past = design.formula, complete_table(design, data)
    times = [*(formula.correlation.columns if formula.correlation else ()), *design.numeric_inputs]
    if (along := along or next(iter(times), None)) not in times:
        raise BayesregError(f"along must name the times, one of {listing(times) or 'no column'}.")
    source = open_following(design.conventions, new)
    ahead = pd.concat(source.chunks(design.wanted({along: "number"})))[along]
    if ahead.dropna().duplicated().any():
        raise BayesregError(f"The new rows repeat a value of {along!r}. Draw one series at a time.")
    order, ax = np.argsort(values_of(ahead)), canvas.axes(ax)
    predicted, x = result.predict(source, prob).iloc[order], ahead.to_numpy()[order]
    columns, y = ["mean", "lower", "upper"], formula.response.label
    if formula.inverse:
        columns = ["original_median", "original_lower", "original_upper"]
        y = formula.inverse.original.label
    if not past.empty:
        past = past.sort_values(along)
        t = formula.response.column(complete_scope(past, design.placements)[0])
        observed = formula.inverse(t) if formula.inverse else t
        when = past[along].to_numpy()
        ax.plot(when, observed, ".-", color="0.15", linewidth=0.7, markersize=3, label="data")
    middle, lower, upper = predicted[columns].to_numpy().T
    ax.plot(x, middle, color="C0", label="forecast")
    band = f"{100 * prob:g}% for new data"
    ax.fill_between(x, lower, upper, color="C0", alpha=0.25, linewidth=0, label=band)
    ax.legend(fontsize="small")
    canvas.label_dates(ax, design, along)
    return canvas.label_axes(ax, along, y)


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
    ax: "Axes | None" = None,
) -> "Axes":
    """The standards in `data` and their curve, with the intervals of `result.invert`."""
    design = with_formula(canvas.require_posterior(result).design)
    table = result.invert(x, readings, replicates=replicates, within=within, at=at, prob=prob)
    ax = fits.fit(result, data, along=x, at=at, prob=prob, ax=ax)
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


def surface(
    result: Result,
    data: Any,
    inputs: Sequence[str],
    *,
    goal: str | None = "max",
    within: Mapping[str, tuple[Any, Any]] | None = None,
    at: Mapping[str, Any] | None = None,
    seed: int = 0,
    ax: "Axes | None" = None,
) -> "Axes":
    """Contours of the curve over two `inputs`, with draws of its optimum and the runs in `data`.

    The arguments are those of `result.optimum`. `goal=None` leaves the optimum out, and
    `data=None` the runs.
    """
    curve, box = curve_in_box(canvas.require_posterior(result), inputs, within, at)
    if len(box) != 2:
        raise BayesregError("A surface needs two inputs. Hold the others with at=.")
    design, (first, second) = curve.design, box
    sides = {name: np.linspace(*ends, _CONTOUR_POINTS) for name, ends in box.items()}
    heights = (curve.matrix(crossed(sides)) @ np.r_[result.mean, 1]).reshape(_CONTOUR_POINTS, -1)

    def place(points: Mapping[str, Any]) -> tuple[Any, Any]:
        return shown(design, first, points[first]), shown(design, second, points[second])

    ax = canvas.axes(ax)
    filled = ax.contourf(*place(sides), heights.T, levels=12, cmap="Blues", alpha=0.8)
    ax.figure.colorbar(filled, ax=ax).set_label(design.formula.response.label, parse_math=False)
    if not (table := complete_table(design, data)).empty:
        runs = place({name: values_of(table[name]) for name in box})
        ax.scatter(
            *runs, clip_on=within is not None, s=18, color="white", edgecolors="0.15", label="data"
        )
    if goal is not None:
        best = best_points(curve, box, goal, seed)[0]
        some = place({name: x[:: max(len(x) // 500, 1)] for name, x in best.items()})
        ax.scatter(
            *some, s=6, color="C1", alpha=0.5, linewidths=0, label=f"draws of the {goal}imum"
        )
    if goal is not None or not table.empty:
        ax.legend(
            fontsize="small", markerscale=1.5, loc="lower left", bbox_to_anchor=(0, 1), ncols=2
        )
    across, up = place({name: np.array(ends) for name, ends in box.items()})
    ax.set(xlim=tuple(across), ylim=tuple(up))
    canvas.label_dates(ax, design, first)
    return canvas.label_axes(ax, first, second)
