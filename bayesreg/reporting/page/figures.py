"""The charts of the fit and of its residuals. The templates say how to read each."""

from dataclasses import replace

import numpy as np

from bayesreg import plots
from bayesreg.checks.covariates import Input, inputs_of
from bayesreg.checks.noise.serial_correlation import neighbours
from bayesreg.common.arrays import Floats
from bayesreg.plots import canvas
from bayesreg.plots.coefficients import MOST_DRAWN_LEVELS
from bayesreg.plots.fits import draw_section, label_section
from bayesreg.plots.surfaces import Surface
from bayesreg.posterior.marginals import central
from bayesreg.reporting.context import Context
from bayesreg.reporting.effects import Effect, changes_with_time, setting_in_words
from bayesreg.reporting.page.panels import (
    BLUE,
    GREY,
    LINES,
    MOST_VECTOR_MARKS,
    ORANGE,
    Panel,
    finished,
    new_axes,
)
from bayesreg.specification.rows import GroupTerm

_MOST_RESIDUALS = 6
_MOST_LEVELS = 30
_MOST_LAGS = 24
_MOST_GROUPS = 6
_MOST_EFFECTS = 4  # With more, they are those of a basis.


def effect(context: Context, shown: Effect, *, wide: bool) -> Panel:
    if isinstance(shown, Surface):
        ax = new_axes(large=True, measured=True)
        plots.surface(context.result, context.table, list(shown.box), goal=None, ax=ax)
        return finished(ax, f"{context.response} over {' and '.join(shown.box)}")
    ax, title = new_axes(large=True), f"{context.response} against {shown.along}"
    draw_section(ax, shown, context.posterior, 0.95)
    label_section(ax, shown, context.response)
    if shown.part:
        part = "last cycle" if changes_with_time(shown) else shown.part
        title = f"The {part} along {shown.along}"
    names = (setting_in_words(context, line) for line in shown.lines if line)
    return finished(ax, title, wide=wide, key=tuple(zip(names, LINES, strict=False)))


def by_row(context: Context) -> Panel:
    """With no input to draw along, the rows are ranked by their fitted values."""
    curve, new = context.posterior.predictive(replace(context.rows, series=None))
    constant = np.ptp(curve.mean) <= 1e-12 * np.abs(curve.mean).max()
    order = np.arange(len(context.rows)) if constant else np.argsort(curve.mean)
    x, ax = np.arange(1, len(order) + 1), new_axes(large=True)
    for each, alpha in ((curve, 0.32), (new, 0.13)):
        canvas.band(ax, x, each.quantiles(central(0.95))[:, order], BLUE, alpha)
        ax.collections[-1].set_rasterized(len(x) > MOST_VECTOR_MARKS)
    ax.plot(x, curve.mean[order], color=BLUE)
    canvas.scatter(ax, x, context.rows.response.values[order])
    ax.locator_params(axis="x", integer=True)
    ranking = "rows, in order" if constant else "rows, ranked by fitted value"
    ax.set(xlabel=ranking, ylabel=context.response)
    return finished(ax, f"{context.response} and its fit, row by row", wide=True)


def groups(context: Context) -> list[Panel]:
    terms = (t for t in context.sampled.design.layout.groups if len(t.effects) <= _MOST_EFFECTS)
    effects = [(term, effect) for term in terms for effect in term.effects]
    return [_group(context, *each) for each in effects[:_MOST_GROUPS]]


def _group(context: Context, term: GroupTerm, effect: str) -> Panel:
    ax = plots.groups(context.result, term.factor, effect, ax=new_axes(large=True, measured=True))
    ax.set_xlabel("difference from the average")
    if (count := len(term.levels)) > _MOST_LEVELS:
        ax.set_yticks([])
    title = f"{context.effect_in_words(term, effect)}, by {term.factor}"
    some = f"{MOST_DRAWN_LEVELS} of the {count:,} groups, evenly spread through the order"
    return finished(ax, title[0].upper() + title[1:], some if count > MOST_DRAWN_LEVELS else "")


def residuals(context: Context) -> list[Panel]:
    found, rows = context.residuals, context.sampled.rows
    flagged = [label for finding in context.findings for label in finding.rows]
    marked = np.flatnonzero(rows.index.isin(flagged) & ~rows.index.duplicated(keep=False))
    places = np.union1d(found.left_out, marked)
    blamed = {name for finding in context.findings for name in finding.names}
    inputs = inputs_of(context.sampled.design, rows.take(places))
    inputs = [each for each in inputs if len(each.levels) <= _MOST_LEVELS]
    chosen = sorted(inputs, key=lambda each: each.name not in blamed)[: _MOST_RESIDUALS - 2]
    if np.ptp(fitted := rows.with_offset(found.fitted)[places]) > 1e-9 * np.abs(fitted).max():
        chosen.append(Input("the fitted value", fitted))
    scores, named, panels = found.scores[places], np.isin(places, marked), []
    for along in [*chosen, Input("row order", places + 1.0)]:
        ax, x = new_axes(), along.values
        ax.axhspan(-1.96, 1.96, color=BLUE, alpha=0.1, linewidth=0)
        ax.axhline(0, color=GREY, linewidth=0.8)
        if along.levels:
            x = canvas.jittered(x)
            canvas.label_levels(ax, along.levels)
        elif along.dated:
            canvas.label_dates(ax)
        canvas.scatter(ax, x, scores)
        ax.scatter(x[named], scores[named], s=55, facecolors="none", edgecolors=ORANGE)
        ax.set_ylabel("residual, in sds")
        panels.append(finished(ax, f"Along {along.name}"))
    return panels


def autocorrelation(context: Context) -> list[Panel]:
    """For a model with correlated noise, or one whose errors call for it."""
    found = context.residuals
    if found.resolved.noise.correlation:
        raw = (found.rows.less_offset - found.fitted) / found.noise.scale[0]
        stages = {"Before allowing for the correlation": raw, "After": found.standard}
    else:
        warned = any(each.kind == "order" and each.warns for each in context.findings)
        stages = {"The residuals": found.scores} if warned else {}
    return [_correlogram(context, title, x[found.examined]) for title, x in stages.items()]


def _correlogram(context: Context, title: str, errors: Floats) -> Panel:
    most = min(_MOST_LAGS, max(len(errors) // 3, 1))
    pairs = {lag: neighbours(context.residuals, lag) for lag in range(1, most + 1)}
    pairs = {lag: each for lag, each in pairs.items() if len(each.later) > 1}
    ax, lags = new_axes(), np.array(list(pairs))
    reach = 1.96 / np.sqrt([len(each.later) for each in pairs.values()])
    canvas.band(ax, lags, (-reach, reach), BLUE, 0.12)
    ax.vlines(lags, 0, [each.correlation(errors) for each in pairs.values()], BLUE, linewidth=3)
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.set(xlabel="rows apart", ylabel="correlation", ylim=(-1, 1))
    ax.locator_params(axis="x", integer=True)
    return finished(ax, title)
