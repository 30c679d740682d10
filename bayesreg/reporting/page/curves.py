"""The curve along each input, over the data."""

from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.sparse import csr_array

from bayesreg.answers.estimable import estimable
from bayesreg.answers.inputs import Settings, encoded, levels_of, shown
from bayesreg.answers.marginals import central
from bayesreg.common.arrays import Floats
from bayesreg.model_checks.findings import in_words
from bayesreg.reporting.effects import Effect, value_of
from bayesreg.reporting.page import panels
from bayesreg.reporting.page.panels import BLUE, INK, LINES, Gallery, Panel, finished, new_axes
from bayesreg.reporting.subject import Subject


def curves(subject: Subject, effects: list[Effect], left_out: list[str]) -> Gallery:
    drawn = _one_for_each_interaction(effects)
    reading = "The line is the fit, and the dark band holds the true curve with 95% probability."
    if any(each.levels is not None for each in drawn):
        reading += " For a category, these are a diamond and a bar."
    if not drawn or any(map(_has_noise_band, drawn)):
        reading += " The pale band is for a new observation: 19 points in 20 should lie in it."
    if drawn and subject.rows.groups:
        reading += " Curves are for the average group, and the points keep their groups' effects."
    if any(each.curve.others.keys() & set().union(*each.curve.terms.values()) for each in drawn):
        reading += (
            " Each panel holds other numbers at their means, averages over other categories, and "
            "moves the points to match."
        )
    if any(each.part for each in drawn):
        reading += " The trend's points have the cycle taken out, and the cycle's the trend."
    if left_out:
        reading += f" There is no panel for {in_words(left_out)}."
    found = [_panel(each, wide=len(drawn) == 1) for each in drawn] or [_by_row(subject)]
    return Gallery("", f"{reading} {subject.subsample}", found)


def _one_for_each_interaction(effects: list[Effect]) -> list[Effect]:
    """x by g shows all that g by x does."""
    kept: list[Effect] = []
    for each in sorted(effects, key=lambda each: each.levels is not None):
        inputs = {each.along, *each.by}
        if not any(inputs <= {k.along, *k.by} and k.along != each.along for k in kept):
            kept.append(each)
    return [each for each in effects if each in kept]


def _has_noise_band(effect: Effect) -> bool:
    rows = effect.subject.rows
    alike = rows.weights is None and rows.series is None and not rows.groups
    return alike and not effect.by and effect.levels is None and effect.part != "cycle"


def _panel(effect: Effect, *, wide: bool) -> Panel:
    subject, ax = effect.subject, new_axes()
    for number, (line, matrix) in enumerate(zip(effect.lines, effect.matrices, strict=True)):
        colour = LINES[number]
        shift = 0.7 * ((number + 0.5) / len(effect.lines) - 0.5)  # Levels stand side by side.
        _draw_points(ax, effect, line, colour if line else INK, shift)
        _draw_line(ax, effect, line, matrix, colour, shift)
    if effect.levels is not None:
        panels.name_levels(ax, [value_of(subject, effect.along, x) for x in effect.levels])
    elif subject.design.kinds.get(effect.along) == "dates":
        panels.name_dates(ax)
    response = f"change in {subject.response}" if effect.part == "cycle" else subject.response
    ax.set(xlabel=panels.short(effect.along, 40), ylabel=panels.short(response, 26))
    title = f"{subject.response} against {effect.along}"
    if effect.part:
        title = f"The {effect.part} along {effect.along}"
    key = tuple(zip(map(effect.name_of, filter(None, effect.lines)), LINES, strict=False))
    return finished(ax, title, wide=wide, key=key)


def _positions(effect: Effect, x: Floats, shift: float) -> Floats:
    if effect.levels is not None:
        return np.asarray(pd.Index(effect.levels).get_indexer(x) + shift)
    if effect.period and effect.subject.design.kinds.get(effect.along) != "dates":
        return np.asarray(x - effect.grid({})[0])
    return np.asarray(shown(effect.subject.design, effect.along, x))


def _draw_line(
    ax: Axes, effect: Effect, line: Settings, matrix: csr_array, colour: str, shift: float
) -> None:
    grid, curve = effect.grid(line), effect.subject.posterior(matrix)
    x, (low, middle, high) = _positions(effect, grid, shift), curve.quantiles([0.025, 0.5, 0.975])
    if effect.levels is not None:
        told = estimable(effect.subject.result, matrix)
        ax.vlines(x[told], low[told], high[told], color=colour, alpha=0.5, linewidth=5)
        ax.plot(x[told], middle[told], "D", color=colour, markersize=5)
        return
    ax.fill_between(x, low, high, color=colour, alpha=0.2 if line else 0.35, linewidth=0)
    ax.plot(x, middle, color=colour)
    if _has_noise_band(effect):
        others = {name: values[:1] for name, values in effect.curve.others.items()}
        rows = encoded(effect.subject.design, others | {effect.along: grid}, groups=False)
        _, observation = effect.subject.result.predictive(
            replace(rows, plain=matrix.toarray(), offset=None)
        )
        ends = observation.quantiles(central(0.95))
        ax.fill_between(x, *ends, color=colour, alpha=0.13, linewidth=0, zorder=0)


def _draw_points(ax: Axes, effect: Effect, line: Settings, colour: str, shift: float) -> None:
    """Partial residuals: each row keeps its distance from the curve of the average group."""
    subject, on = effect.subject, effect.rows_on(line)
    if not on.any() or any(levels_of(subject.design, name) is None for name in line):
        return
    w, rows = subject.residuals.coefficients, subject.rows.take(on)
    x = effect.folded(subject.inputs[effect.along][on])
    y = effect.matrix(line, x) @ w + rows.target - rows.plain @ w[rows.plain_columns]
    places = _positions(effect, x, shift)
    if effect.levels is not None:
        places = panels.jittered(places, 0.2 / len(effect.lines))
    panels.scatter(ax, places, y, colour, among=len(subject.shown), alpha=0.55)


def _by_row(subject: Subject) -> Panel:
    """With no input to draw along, the rows are ranked by their fitted values."""
    fitted = subject.residuals.fitted[subject.shown]
    constant = np.ptp(fitted) <= 1e-12 * np.abs(fitted).max()
    order = np.arange(len(fitted)) if constant else np.argsort(fitted)
    rows = replace(subject.rows.take(order), series=None, offset=None)
    x, ax = np.arange(1, len(order) + 1), new_axes()
    for band, alpha in zip(subject.result.predictive(rows), (0.35, 0.15), strict=True):
        low, high = band.quantiles(central(0.95))
        area = ax.fill_between(x, low, high, color=BLUE, alpha=alpha, linewidth=0, step="mid")
        area.set_rasterized(len(x) > panels.MOST_VECTOR_POINTS)
    ax.plot(x, fitted[order], color=BLUE)
    panels.scatter(ax, x, rows.target)
    ax.locator_params(axis="x", integer=True)
    ax.set_xlabel("rows, in order" if constant else "rows, ranked by fitted value")
    ax.set_ylabel(panels.short(subject.response, 26))
    return finished(ax, f"{subject.response} and its fit, row by row", wide=True)
