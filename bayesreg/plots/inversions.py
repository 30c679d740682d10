"""The picture of a calibration: the standards, their curve, and the unknowns read off it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayesreg.plots import fits
from bayesreg.posterior.inputs import short, with_formula
from bayesreg.questions.inversion import as_response
from bayesreg.results.result import Result, posterior_of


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
    ax: Axes | None = None,
) -> Axes:
    """The standards in `data` and their curve, with the intervals of `result.invert`."""
    design = with_formula(posterior_of(result).design)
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
