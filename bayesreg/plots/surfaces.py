"""The picture of the curve over two inputs."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesreg.errors import BayesregError
from bayesreg.plots import canvas
from bayesreg.questions.inputs import complete_table, is_date, shown, values_of
from bayesreg.questions.optimum import best_points, curve_in_box
from bayesreg.questions.sections import Surface
from bayesreg.results.result import Result, posterior_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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

    The arguments are those of `result.optimum`. `data=None` leaves the runs out. `goal=None` leaves
    the optimum out, and then only the part near the runs is shaded, unless `within` is given.
    """
    curve, box = curve_in_box(posterior_of(result), inputs, within, at)
    if len(box) != 2:
        raise BayesregError("A surface needs two inputs. Hold the others with at=.")
    design, (first, second) = curve.design, box
    section, ax = Surface(curve, box, table := complete_table(design, data)), canvas.axes(ax)

    def place(points: Mapping[str, Any]) -> tuple[Any, Any]:
        return shown(design, first, points[first]), shown(design, second, points[second])

    link = posterior_of(result).resolved.likelihood.link_function
    heights = link.inverse(section.matrix @ np.r_[result.mean, 1])
    if goal is None and within is None and not table.empty:
        heights = np.where(section.near, heights, np.nan)
    heights = heights.reshape(len(section.sides[first]), -1).T
    filled = ax.contourf(*place(section.sides), heights, levels=12, cmap="Blues", alpha=0.8)
    ax.figure.colorbar(filled, ax=ax).set_label(design.formula.response.label, parse_math=False)
    if not table.empty:
        runs = place({name: values_of(table[name]) for name in box})
        size, clipped = np.clip(100 / np.sqrt(len(table)), 3, 18), within is not None
        style: dict[str, Any] = {"color": "white", "edgecolors": "0.15", "linewidths": size / 18}
        ax.scatter(*runs, s=size, clip_on=clipped, label="data", **style)
    if goal is not None:
        best = best_points(posterior_of(result), curve, box, goal, seed)[0]
        some = place({name: x[:: max(len(x) // 500, 1)] for name, x in best.items()})
        ax.scatter(
            *some, s=6, color="C1", alpha=0.5, linewidths=0, label=f"draws of the {goal}imum"
        )
        ax.legend(
            fontsize="small", markerscale=1.5, loc="lower left", bbox_to_anchor=(0, 1), ncols=2
        )
    across, up = place({name: np.array(ends) for name, ends in box.items()})
    ax.set(xlim=tuple(across), ylim=tuple(up))
    if is_date(design, first):
        canvas.label_dates(ax)
    return canvas.label_axes(ax, first, second)
