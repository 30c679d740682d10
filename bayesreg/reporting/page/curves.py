"""The curve along each input, over the data."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from scipy.sparse import csr_array

from bayesreg.checks.findings import in_words
from bayesreg.common.arrays import Floats
from bayesreg.questions.estimable import estimable
from bayesreg.questions.inputs import Settings, encoded, levels_of
from bayesreg.questions.marginals import central
from bayesreg.reporting.context import Context
from bayesreg.reporting.effects import Effect, Surface, value_of
from bayesreg.reporting.page import panels
from bayesreg.reporting.page.panels import BLUE, INK, LINES, Gallery, Panel, finished, new_axes
from bayesreg.specification.simulate import observation_model

_SHADES = 7


def curves(context: Context, effects: list[Effect | Surface], left_out: list[str]) -> Gallery:
    maps = [each for each in effects if isinstance(each, Surface)]
    drawn = _one_for_each_interaction([each for each in effects if isinstance(each, Effect)])
    reading = []
    if not effects or any(each.levels is None for each in drawn):
        reading.append(
            "A line is the fit, and the band around it holds the true curve with 95% probability."
        )
    if not effects or any(map(_has_noise_band, drawn)):
        reading.append("The wider, paler band is for single rows: 19 in 20 should lie in it.")
    if any(each.levels is not None for each in drawn):
        reading.append("For a category, a diamond is the mean, and its bar the 95% interval.")
    if maps:
        reading.append("A map shades the fitted surface near the rows, which are its dots.")
    if drawn and context.rows.groups:
        reading.append(
            "The fit is for the average group; the small dots are rows from every group."
        )
    if any(each.curve.others.keys() & set().union(*each.curve.terms.values()) for each in drawn):
        reading.append(
            "Each chart holds the other numeric inputs at their means and averages over the other "
            "categories, and the rows are adjusted to match."
        )
    if any(each.part for each in drawn):
        reading.append("The trend is drawn without the cycle, and the cycle without the trend.")
    if left_out:
        reading.append(f"There is no chart for {in_words(left_out)}.")
    found = [_panel(each, wide=len(drawn) + len(maps) == 1) for each in drawn]
    found += map(_map, maps)
    return Gallery("", " ".join([*reading, context.subsample]), found or [_by_row(context)])


def _one_for_each_interaction(effects: list[Effect]) -> list[Effect]:
    """x by g shows all that g by x does."""
    kept: list[Effect] = []
    for each in sorted(effects, key=lambda each: (each.levels is not None, len(each.lines))):
        inputs = {each.along, *each.by}
        if not any(inputs <= {k.along, *k.by} and k.along != each.along for k in kept):
            kept.append(each)
    return [each for each in effects if each in kept]


def _has_noise_band(effect: Effect) -> bool:
    rows = effect.context.rows
    alike = rows.weights is None and rows.series is None and not rows.groups
    return alike and not effect.by and effect.levels is None and effect.part != "cycle"


def _panel(effect: Effect, *, wide: bool) -> Panel:
    context, ax, along = effect.context, new_axes(large=True), effect.along
    for number, (line, matrix) in enumerate(zip(effect.lines, effect.matrices, strict=True)):
        colour = LINES[number]
        shift = 0.7 * ((number + 0.5) / len(effect.lines) - 0.5)  # Levels stand side by side.
        _draw_rows(ax, effect, line, colour if line else INK, shift)
        _draw_line(ax, effect, line, matrix, colour, shift)
    if effect.levels is not None:
        panels.name_levels(ax, [value_of(context, along, x) for x in effect.levels])
    elif effect.period and not effect.calendar:
        along += f", within one period of {effect.period:g}"
    elif context.design.kinds.get(along) == "dates":
        panels.name_dates(ax, effect.calendar)
    response = f"change in {context.response}" if effect.part == "cycle" else context.response
    ax.set(xlabel=panels.short(along, 50), ylabel=panels.short(response, 34))
    title = f"{context.response} against {effect.along}"
    if effect.part or effect.changing:
        title = f"The {'last cycle' if effect.changing else effect.part} along {effect.along}"
    key = tuple(zip(map(effect.name_of, filter(None, effect.lines)), LINES, strict=False))
    return finished(ax, title, wide=wide, key=key)


def _positions(effect: Effect, x: Floats, shift: float) -> Floats:
    if effect.levels is not None:
        return np.asarray(pd.Index(effect.levels).get_indexer(x) + shift)
    if effect.period and not effect.calendar:
        return np.asarray(x - effect.grid({})[0])
    return x


def _draw_line(
    ax: Axes, effect: Effect, line: Settings, matrix: csr_array, colour: str, shift: float
) -> None:
    grid, (low, middle, high) = effect.grid(line), effect.context.band(matrix)
    x = _positions(effect, grid, shift)
    if effect.levels is not None:
        told = estimable(effect.context.result, matrix)
        ax.vlines(x[told], low[told], high[told], color=colour, alpha=0.7, linewidth=2.5)
        ax.plot(x[told], middle[told], "D", color=colour, markersize=4.5)
        return
    if _has_noise_band(effect):
        ends = _band_for_rows(effect, grid, matrix)
        ax.fill_between(x, *ends, color=colour, alpha=0.12, linewidth=0, zorder=0)
    ax.fill_between(x, low, high, color=colour, alpha=0.18 if line else 0.3, linewidth=0)
    ax.plot(x, middle, color=colour)


def _band_for_rows(effect: Effect, grid: Floats, matrix: csr_array) -> Floats:
    """The 95% interval of a new row, (2, G). One error for each draw keeps its edges smooth."""
    residuals, rng = effect.context.residuals, np.random.default_rng(0)
    others = {name: values[:1] for name, values in effect.curve.others.items()}
    rows = encoded(effect.context.design, others | {effect.along: grid}, groups=False)
    rows = replace(rows, plain=matrix.toarray(), offset=None)
    new = observation_model(residuals.resolved, rows, residuals.draws)
    shares = (rng.permutation(len(new.eta))[:, None] + 0.5) / len(new.eta)
    return np.quantile(new.quantile(shares), central(0.95), axis=0)


def _draw_rows(ax: Axes, effect: Effect, line: Settings, colour: str, shift: float) -> None:
    """Partial residuals: each row keeps its distance from the curve of the average group."""
    context, on = effect.context, effect.rows_on(line)
    if not on.any() or any(levels_of(context.design, name) is None for name in line):
        return
    w, rows = context.residuals.coefficients, context.rows.take(on)
    x = effect.folded(context.inputs[effect.along][on])
    y = effect.matrix(line, x) @ w + rows.less_offset - rows.plain @ w[rows.plain_columns]
    places, alpha = _positions(effect, x, shift), 0.55
    if effect.levels is not None:
        places, alpha = panels.jittered(places, 0.2 / len(effect.lines)), 0.25
    panels.scatter(ax, places, y, colour, among=len(context.shown), alpha=alpha)


def _map(surface: Surface) -> Panel:
    context, ax, (across, up) = surface.context, new_axes(large=True), surface.inputs
    heights = np.full(surface.near.shape, np.nan)
    heights[surface.near] = surface.matrix @ context.residuals.coefficients
    shading = ax.contourf(*surface.grid, heights, _SHADES, cmap="YlGnBu", alpha=0.8)
    panels.scatter(ax, *surface.rows.T, among=4 * len(surface.rows), alpha=0.6)
    ax.use_sticky_edges = False
    ax.set(xlabel=panels.short(across, 50), ylabel=panels.short(up, 34))
    if context.design.kinds.get(across) == "dates":
        panels.name_dates(ax)
    if context.design.kinds.get(up) == "dates":
        ax.yaxis_date()
    meanings = (f"{low:z.10g} to {high:z.10g}" for low, high in pairwise(shading.levels))
    colours = (to_hex(each, keep_alpha=True) for each in np.asarray(shading.get_facecolor()))
    key = tuple(zip(meanings, colours, strict=True))
    return finished(ax, f"{context.response} over {across} and {up}", key=key)


def _by_row(context: Context) -> Panel:
    """With no input to draw along, the rows are ranked by their fitted values."""
    fitted = context.residuals.fitted[context.shown]
    constant = np.ptp(fitted) <= 1e-12 * np.abs(fitted).max()
    order = np.arange(len(fitted)) if constant else np.argsort(fitted)
    rows = replace(context.rows.take(order).without_offset(), series=None)
    x, ax = np.arange(1, len(order) + 1), new_axes(large=True)
    for band, alpha in zip(context.result.predictive(rows), (0.3, 0.12), strict=True):
        low, high = band.quantiles(central(0.95))
        area = ax.fill_between(x, low, high, color=BLUE, alpha=alpha, linewidth=0, step="mid")
        area.set_rasterized(len(x) > panels.MOST_VECTOR_POINTS)
    ax.plot(x, fitted[order], color=BLUE)
    panels.scatter(ax, x, rows.less_offset)
    ax.locator_params(axis="x", integer=True)
    ax.set_xlabel("rows, in order" if constant else "rows, ranked by fitted value")
    ax.set_ylabel(panels.short(context.response, 34))
    return finished(ax, f"{context.response} and its fit, row by row", wide=True)
