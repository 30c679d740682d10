"""The curve along each input, over the data."""

from dataclasses import replace

import numpy as np

from bayesreg import plots
from bayesreg.checks.findings import in_words
from bayesreg.plots import canvas
from bayesreg.plots.sections import draw_section
from bayesreg.posterior.marginals import central
from bayesreg.questions.sections import Section, Surface
from bayesreg.reporting.context import Context
from bayesreg.reporting.effects import Effect, changes_with_time, setting_in_words
from bayesreg.reporting.page.panels import (
    BLUE,
    LINES,
    MOST_VECTOR_MARKS,
    Gallery,
    Panel,
    finished,
    new_axes,
)


def curves(context: Context, effects: list[Effect], left_out: list[str]) -> Gallery:
    maps = [each for each in effects if isinstance(each, Surface)]
    drawn = _one_for_each_interaction([each for each in effects if isinstance(each, Section)])
    reading = []
    if not effects or any(each.levels is None for each in drawn):
        reading.append(
            "A line is the fit, and the band around it holds the true curve with 95% probability."
        )
    if not effects or any(each.has_one_spread for each in drawn):
        reading.append("The wider, paler band is for single rows: 19 in 20 should lie in it.")
    if any(each.levels is not None for each in drawn):
        reading.append("For a category, a diamond is the mean, and its bar the 95% interval.")
    if maps:
        reading.append("A map shades the fitted surface near the rows, which are its dots.")
    if drawn and context.rows.groups:
        reading.append(
            "The fit is for the average group; the small dots are rows from every group."
        )
    if any(each.held for each in drawn):
        reading.append(
            "Each chart holds the other numeric inputs at their means and averages over the other "
            "categories, and the rows are adjusted to match."
        )
    if any(each.part == "trend" for each in drawn):
        reading.append(
            "The trend is averaged over the cycle, and the cycle is drawn at the trend's middle."
        )
    if left_out:
        reading.append(f"There is no chart for {in_words(left_out)}.")
    found = [_section(context, each, wide=len(drawn) + len(maps) == 1) for each in drawn]
    found += (_map(context, each) for each in maps)
    return Gallery("", " ".join([*reading, context.subsample]), found or [_by_row(context)])


def _one_for_each_interaction(effects: list[Section]) -> list[Section]:
    """x by g shows all that g by x does."""
    kept: list[Section] = []
    for each in sorted(effects, key=lambda each: (each.levels is not None, len(each.lines))):
        inputs = {each.along, *each.by}
        if not any(inputs <= {k.along, *k.by} and k.along != each.along for k in kept):
            kept.append(each)
    return [each for each in effects if each in kept]


def _section(context: Context, section: Section, *, wide: bool) -> Panel:
    ax, title = new_axes(large=True), f"{context.response} against {section.along}"
    draw_section(ax, section, context.posterior, 0.95)
    if section.part:
        part = "last cycle" if changes_with_time(section) else section.part
        title = f"The {part} along {section.along}"
    names = (setting_in_words(context, line) for line in section.lines if line)
    return finished(ax, title, wide=wide, key=tuple(zip(names, LINES, strict=False)))


def _map(context: Context, surface: Surface) -> Panel:
    ax = new_axes(large=True, measured=True)
    plots.surface(context.result, context.table, list(surface.box), goal=None, ax=ax)
    return finished(ax, f"{context.response} over {' and '.join(surface.box)}")


def _by_row(context: Context) -> Panel:
    """With no input to draw along, the rows are ranked by their fitted values."""
    curve, new = context.posterior.predictive(replace(context.rows, series=None))
    constant = np.ptp(curve.mean) <= 1e-12 * np.abs(curve.mean).max()
    order = np.arange(len(context.rows)) if constant else np.argsort(curve.mean)
    x, ax = np.arange(1, len(order) + 1), new_axes(large=True)
    for band, alpha in ((curve, 0.32), (new, 0.13)):
        low, high = band.quantiles(central(0.95))[:, order]
        area = ax.fill_between(x, low, high, color=BLUE, alpha=alpha, linewidth=0, step="mid")
        area.set_rasterized(len(x) > MOST_VECTOR_MARKS)
    ax.plot(x, curve.mean[order], color=BLUE)
    canvas.scatter(ax, x, context.rows.response.values[order])
    ax.locator_params(axis="x", integer=True)
    ranking = "rows, in order" if constant else "rows, ranked by fitted value"
    ax.set(xlabel=ranking, ylabel=context.response)
    return finished(ax, f"{context.response} and its fit, row by row", wide=True)
