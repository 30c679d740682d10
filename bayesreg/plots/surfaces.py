"""The picture of the curve over two inputs."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesreg.errors import BayesregError
from bayesreg.plots import canvas
from bayesreg.questions.inputs import complete_table, crossed, shown, values_of
from bayesreg.questions.optimum import best_points, curve_in_box
from bayesreg.results.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CONTOUR_POINTS = 81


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
