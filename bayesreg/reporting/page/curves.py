"""The curve along each input, over the data."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special
from scipy.sparse import csr_array

from bayesreg.answers.estimable import estimable
from bayesreg.answers.inputs import Settings, encoded, levels_of
from bayesreg.answers.marginals import central
from bayesreg.common.arrays import Floats
from bayesreg.model_checks.findings import in_words
from bayesreg.reporting.effects import Effect, Surface, value_of
from bayesreg.reporting.page.charts import (
    BLUE,
    INK,
    LINES,
    Axis,
    Chart,
    Gallery,
    dot_width,
    jittered,
    round_numbers,
)
from bayesreg.reporting.subject import Subject
from bayesreg.specification.priors.simulate import observation_model

_SHADES = ["#edf8b1", "#cdebb4", "#a5dcb7", "#7fcdbb", "#55bec1", "#35a9c2", "#278fbf", "#2a63a8"]


def curves(subject: Subject, effects: list[Effect | Surface], left_out: list[str]) -> Gallery:
    maps = [_map(each) for each in effects if isinstance(each, Surface)]
    drawn = _one_for_each_interaction([each for each in effects if isinstance(each, Effect)])
    reading = []
    if not effects or any(each.levels is None for each in drawn):
        reading.append(
            "A line is the fit, and the band around it holds the true curve with 95% probability."
        )
    if not effects or any(map(_has_noise_band, drawn)):
        reading.append("The wider, paler band is for single rows: 19 in 20 should lie in it.")
    if any(each.levels is not None for each in drawn):
        reading.append("For a category, a large dot is the mean, and its bar the 95% interval.")
    if maps:
        reading.append("A map shades the fitted surface near the rows, which are its dots.")
    if drawn and subject.rows.groups:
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
    charts = [*map(_chart, drawn), *maps] or [_by_row(subject)]
    return Gallery("", " ".join([*reading, subject.subsample]), charts)


def _one_for_each_interaction(effects: list[Effect]) -> list[Effect]:
    """x by g shows all that g by x does."""
    kept: list[Effect] = []
    for each in sorted(effects, key=lambda each: (each.levels is not None, len(each.lines))):
        inputs = {each.along, *each.by}
        if not any(inputs <= {k.along, *k.by} and k.along != each.along for k in kept):
            kept.append(each)
    return [each for each in effects if each in kept]


def _has_noise_band(effect: Effect) -> bool:
    rows = effect.subject.rows
    alike = rows.weights is None and rows.series is None and not rows.groups
    return alike and not effect.by and effect.levels is None and effect.part != "cycle"


def _axis(subject: Subject, name: str) -> Axis:
    if (levels := levels_of(subject.design, name)) is not None:
        return Axis(name, levels=tuple(value_of(subject, name, level) for level in levels))
    return Axis(name, dated=subject.design.kinds.get(name) == "dates")


def _chart(effect: Effect) -> Chart:
    subject, along = effect.subject, _axis(effect.subject, effect.along)
    title = f"{subject.response} against {effect.along}"
    if effect.part:
        title = f"The {effect.part} along {effect.along}"
    if effect.changing:
        title = f"The last cycle along {effect.along}"
    if effect.calendar:
        along = replace(along, pattern=effect.calendar)
    elif effect.period:
        along = Axis(f"{effect.along}, within one period of {effect.period:g}")
    response = f"change in {subject.response}" if effect.part == "cycle" else subject.response
    key = tuple(zip(map(effect.name_of, filter(None, effect.lines)), LINES, strict=False))
    chart, count = Chart(title, along, Axis(response), key=key), len(effect.lines)
    shifts = 0.7 * ((np.arange(count) + 0.5) / count - 0.5)  # Levels stand side by side.
    for line, colour, shift in zip(effect.lines, LINES, shifts, strict=False):
        _draw_rows(chart, effect, line, colour if line else INK, shift)
    for each in zip(effect.lines, effect.matrices, LINES, shifts, strict=False):
        _draw_line(chart, effect, *each)
    return chart


def _positions(effect: Effect, x: Floats, shift: float) -> Floats:
    if effect.levels is not None:
        return np.asarray(pd.Index(effect.levels).get_indexer(x) + shift)
    if effect.period and not effect.calendar:
        return np.asarray(x - effect.grid({})[0])
    return x


def _draw_line(
    chart: Chart, effect: Effect, line: Settings, matrix: csr_array, colour: str, shift: float
) -> None:
    grid, (low, middle, high) = effect.grid(line), effect.subject.band(matrix)
    x = _positions(effect, grid, shift)
    if effect.levels is not None:
        told, size = estimable(effect.subject.result, matrix), 1.4 * dot_width(10 * len(x))
        chart.bars(x[told], low[told], high[told], colour, size / 3, 0.8)
        chart.dots(x[told], middle[told], colour, size)
        return
    if _has_noise_band(effect):
        lowest, highest = _band_for_rows(effect, grid, matrix)
        chart.band(x, lowest, highest, colour, 0.12)
    chart.band(x, low, high, colour, 0.18 if line else 0.3)
    chart.lines(x, middle, colour)


def _band_for_rows(effect: Effect, grid: Floats, matrix: csr_array) -> Floats:
    """The 95% interval of a new row, (2, G). One error for each draw keeps its edges smooth."""
    residuals, rng = effect.subject.residuals, np.random.default_rng(0)
    others = {name: values[:1] for name, values in effect.curve.others.items()}
    rows = encoded(effect.subject.design, others | {effect.along: grid}, groups=False)
    rows = replace(rows, plain=matrix.toarray(), offset=None)
    new = observation_model(residuals.priors, rows, residuals.draws)
    shares = (rng.permutation(len(new.location))[:, None] + 0.5) / len(new.location)
    errors = special.ndtri(shares) if new.df is None else special.stdtrit(new.df, shares)
    return np.quantile(new.location + new.scale * errors, central(0.95), axis=0)


def _draw_rows(chart: Chart, effect: Effect, line: Settings, colour: str, shift: float) -> None:
    """Partial residuals: each row keeps its distance from the curve of the average group."""
    subject, on = effect.subject, effect.rows_on(line)
    if not on.any() or any(levels_of(subject.design, name) is None for name in line):
        return
    w, rows = subject.residuals.coefficients, subject.rows.take(on)
    x = effect.folded(subject.inputs[effect.along][on])
    y = effect.matrix(line, x) @ w + rows.target - rows.plain @ w[rows.plain_columns]
    places, count = _positions(effect, x, shift), len(subject.shown)
    if effect.levels is None:
        chart.dots(places, y, colour, dot_width(count), 0.5)
    else:
        chart.dots(jittered(places, 0.2 / len(effect.lines)), y, colour, dot_width(4 * count), 0.3)


def _map(surface: Surface) -> Chart:
    subject, names, rows = surface.subject, surface.inputs, surface.rows
    heights = surface.matrix @ subject.residuals.coefficients
    steps = round_numbers(*Axis().view(heights), len(_SHADES) - 1)
    shades = np.searchsorted(list(steps), heights)
    bounds = list(steps.values())
    meanings = [f"below {bounds[0]}", *map("{} to {}".format, bounds, bounds[1:])]
    colours = [_SHADES[j * (len(_SHADES) - 1) // len(bounds)] for j in range(len(bounds) + 1)]
    key = tuple(zip([*meanings, f"above {bounds[-1]}"], colours, strict=True))
    chart = Chart(f"{subject.response} over {in_words(names)}", *(_axis(subject, x) for x in names))
    chart.key = tuple(key[shade] for shade in np.unique(shades))
    square = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) / 2
    corners = surface.centres[:, None] + square * surface.cell_size
    for shade in np.unique(shades):
        chart.areas(corners[shades == shade, :, 0], corners[shades == shade, :, 1], colours[shade])
    chart.dots(rows[:, 0], rows[:, 1], INK, dot_width(8 * len(rows)), 0.5)
    return chart


def _by_row(subject: Subject) -> Chart:
    """With no input to draw along, the rows are ranked by their fitted values."""
    fitted = subject.residuals.fitted[subject.shown]
    constant = np.ptp(fitted) <= 1e-12 * np.abs(fitted).max()
    order = np.arange(len(fitted)) if constant else np.argsort(fitted)
    rows = replace(subject.rows.take(order), series=None, offset=None)
    x = np.arange(1.0, len(order) + 1)
    along = Axis("rows, in order" if constant else "rows, ranked by fitted value")
    chart = Chart(f"{subject.response} and its fit, row by row", along, Axis(subject.response))
    for band, opacity in zip(subject.result.predictive(rows), (0.3, 0.12), strict=True):
        low, high = band.quantiles(central(0.95))
        chart.band(x, low, high, BLUE, opacity)
    chart.lines(x, fitted[order], BLUE)
    chart.dots(x, rows.target, INK, dot_width(len(x)), 0.6)
    return chart
