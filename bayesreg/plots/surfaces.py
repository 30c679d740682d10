"""The picture of the curve over two inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.spatial import KDTree

from bayesreg.common.arrays import Flags
from bayesreg.errors import BayesregError
from bayesreg.plots import canvas
from bayesreg.plots.sections import Section, curve_label
from bayesreg.posterior.inputs import Settings, complete_table, crossed, values_of
from bayesreg.posterior.interface import Posterior
from bayesreg.questions.optimum import best_points, curve_in_box
from bayesreg.results.result import Result, posterior_of

_POINTS = 61  # Along each side.


@dataclass(frozen=True, eq=False, kw_only=True)
class Surface(Section):
    """The curve over two numeric inputs, on a grid that fills their `box`."""

    box: dict[str, tuple[float, float]]

    @classmethod
    def of(cls, posterior: Posterior, table: pd.DataFrame, box: Any, at: Settings) -> Self:
        w, first = posterior.coefficient_means, next(iter(box))
        return cls(posterior.inputs, w, table, first, at=at, posterior=posterior, box=box)

    @property
    def inputs(self) -> list[str]:
        return list(self.box)

    def grid(self, line: Settings) -> Settings:
        return crossed({name: np.linspace(*ends, _POINTS) for name, ends in self.box.items()})

    @cached_property
    def near(self) -> Flags:
        """Which points lie near some row. The fewer settings were measured, the wider the gaps."""
        ranges = np.ptp(list(self.box.values()), axis=1)
        rows = np.unique([values_of(self.table[name]) for name in self.box], axis=1).T
        points = np.column_stack(list(self.grid({}).values()))
        distances = KDTree(rows / ranges).query(points / ranges)[0]
        return np.asarray(distances < max(0.1, 1.3 / np.sqrt(len(rows))))


def surface(
    result: Result,
    data: Any,
    inputs: Sequence[str],
    *,
    goal: str | None = "max",
    within: Mapping[str, tuple[Any, Any]] | None = None,
    at: Mapping[str, Any] | None = None,
    seed: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """Contours of the curve over two `inputs`, with draws of its optimum and the runs in `data`.

    The arguments are those of `result.optimum`. `data=None` leaves the runs out. `goal=None` leaves
    the optimum out, and then only the part near the runs is shaded, unless `within` is given.
    """
    curve, box = curve_in_box(posterior_of(result), inputs, within, at)
    if len(box) != 2:
        raise BayesregError("A surface needs two inputs. Hold the others with at=.")
    design, (first, second) = curve.inputs.design, box
    table, ax = complete_table(design, data), canvas.axes(ax)
    section = Surface.of(posterior_of(result), table, box, curve.inputs.read_settings(at))

    def place(points: Mapping[str, Any]) -> tuple[Any, Any]:
        return curve.inputs.shown(first, points[first]), curve.inputs.shown(second, points[second])

    heights = section.heights(points := section.grid({}))
    if goal is None and within is None and not table.empty:
        heights = np.where(section.near, heights, np.nan)
    grid = pd.Series(heights, pd.MultiIndex.from_arrays(place(points), names=list(box))).unstack()
    canvas.contours(ax, grid, curve_label(design), cmap="Blues", alpha=0.8)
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
    return ax
