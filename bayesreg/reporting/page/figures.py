"""The charts of the fit and of its residuals. The templates say how to read each."""

from dataclasses import replace
from math import comb

import numpy as np
from matplotlib.colors import to_hex
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from bayesreg import plots
from bayesreg.checks.covariates import Input, inputs_of
from bayesreg.checks.noise.serial_correlation import neighbours
from bayesreg.common.arrays import Floats
from bayesreg.errors import without_warnings
from bayesreg.plots import canvas
from bayesreg.plots.coefficients import MOST_DRAWN_LEVELS
from bayesreg.plots.fits import draw_probabilities, draw_section, label_section
from bayesreg.plots.lifetimes import draw_survival
from bayesreg.plots.sections import Section, curve_label
from bayesreg.plots.surfaces import Surface
from bayesreg.posterior.marginals import central
from bayesreg.posterior.predictive import expected_response
from bayesreg.questions.inputs import short, shown
from bayesreg.reporting.context import Context
from bayesreg.reporting.effects import Effect, changes_with_time, exposure_of, setting_in_words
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
from bayesreg.specification.likelihoods import Binomial, Ordinal
from bayesreg.specification.rows import GroupTerm

_MOST_RESIDUALS = 6
_MOST_LEVELS = 30
_MOST_LAGS = 24
_MOST_GROUPS = 6
_MOST_EFFECTS = 4  # With more, they are those of a basis.


def of_effects(context: Context, effects: list[Effect], *, wide: bool) -> list[Panel]:
    """A chart for each. Ratings and lifetimes have one more, in their own terms."""
    panels = []
    for each in effects:
        if isinstance(each, Surface):
            ax = new_axes(large=True, measured=True)
            plots.surface(context.result, context.table, list(each.box), goal=None, ax=ax)
            panels.append(
                finished(ax, f"{_curve_name(context)} over {' and '.join(each.box)}", kind="map")
            )
        elif isinstance(context.likelihood, Ordinal):
            panels += [_probabilities(context, replace(each, by={})), _section(context, each)]
        elif context.is_lifetime and each.levels is not None and len(each.levels) <= len(LINES):
            panels += [
                survival(context, each.along),
                *([_section(context, each)] if each.by else []),
            ]
        else:
            panels.append(_section(context, each, wide=wide and len(effects) == 1))
    return panels


def _curve_name(context: Context) -> str:
    return f"mean {context.response}" if _is_weibull(context) else curve_label(context.design)


def _is_weibull(context: Context) -> bool:
    return context.is_lifetime and not context.likelihood.has_noise


def _section(context: Context, section: Section, *, wide: bool = False) -> Panel:
    ax, name = new_axes(large=True), _curve_name(context)
    if exposure := exposure_of(context):
        name = f"rate of {name} per unit of {exposure}"
    draw_section(ax, section, 0.95)
    label_section(ax, section, name)
    if _is_weibull(context):
        ax.set_yscale("log")
        ax.yaxis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())
    title = (
        f"{name} against {section.along}"
        if name == context.response
        else f"The {name}, by {section.along}"
    )
    if section.part:
        part = "last cycle" if changes_with_time(section) else section.part
        title = f"The {part} along {section.along}"
    kind = "curve" if section.levels is None else "category"
    names = (setting_in_words(context, line) for line in section.lines if line)
    return finished(ax, title, wide=wide, key=tuple(zip(names, LINES, strict=False)), kind=kind)


def differences(context: Context, section: Section) -> Panel:
    """Among the rows, a difference can be too small to see."""
    ax, count = (
        new_axes(large=True, measured=True),
        comb(len(section.levels), 2) * len(section.lines),
    )
    ax.figure.set_figheight(0.8 + 0.3 * count)  # type: ignore[union-attr]
    at = {name: shown(context.design, name, x) for name, x in section.by.items()}
    with without_warnings():  # A difference that the data cannot tell has its sentence.
        plots.differences(context.result, section.along, by=list(at), at=at, ax=ax)
    title, rows = ax.get_xlabel(), ax.get_ylabel()
    ax.set(xlabel="", ylabel="")
    return finished(ax, title, f"by {rows}", kind="differences")


def _probabilities(context: Context, section: Section) -> Panel:
    levels = draw_probabilities(ax := new_axes(large=True), section)
    key = tuple((name, to_hex(mark.get_facecolor())) for name, mark in levels.items())
    title = f"Each level of {context.response} against {section.along}"
    return finished(label_section(ax, section, "probability"), title, key=key, kind="levels")


def survival(context: Context, by: str | None) -> Panel:
    levels = dict(
        draw_survival(ax := new_axes(large=True), context.posterior, context.table, by, 0.95)
    )
    key = tuple((f"{by} = {name}", to_hex(mark.get_color())) for name, mark in levels.items() if by)
    return finished(ax, f"Survival by {by}" if by else "Survival", key=key, kind="survival")


def forest(context: Context) -> Panel:
    ax = new_axes(large=True, measured=True)
    ax.figure.set_figheight(1.1 + 0.24 * min(len(context.rows), 62))  # type: ignore[union-attr]
    plots.forest(context.result, context.table, ax=ax)
    return finished(ax, "Forest plot", wide=True)


def by_row(context: Context) -> Panel:
    """With no input to draw along, the rows are ranked by their fitted values."""
    curve, new = context.posterior.predictive(replace(context.rows, series=None))
    constant = np.ptp(curve.mean) <= 1e-12 * np.abs(curve.mean).max()
    order = np.arange(len(context.rows)) if constant else np.argsort(curve.mean)
    x, ax = np.arange(1, len(order) + 1), new_axes(large=True)
    response, name = context.rows.response.take(order), context.response
    bands = [(curve, 0.32), (new, 0.13)]
    if isinstance(context.likelihood, Binomial | Ordinal):
        bands, name = bands[:1], curve_label(context.design) if context.source else name
    for each, alpha in bands:
        canvas.band(ax, x, each.quantiles(central(0.95))[:, order], BLUE, alpha)
        ax.collections[-1].set_rasterized(len(x) > MOST_VECTOR_MARKS)
    ax.plot(x, curve.mean[order], color=BLUE)
    canvas.scatter(ax, x, response.values / np.maximum(response.n_trials, 1), response=response)
    ax.locator_params(axis="x", integer=True)
    ranking = "rows, in order" if constant else "rows, ranked by fitted value"
    ax.set(xlabel=ranking, ylabel=name)
    return finished(ax, f"{context.response} and its fit, row by row", wide=True, kind="rows")


def groups(context: Context, factors: list[str]) -> list[Panel]:
    terms = (t for t in context.sampled.design.layout.groups if len(t.effects) <= _MOST_EFFECTS)
    effects = [
        (term, effect) for term in terms if term.factor in factors for effect in term.effects
    ]
    return [_group(context, *each) for each in effects[:_MOST_GROUPS]]


def _group(context: Context, term: GroupTerm, effect: str) -> Panel:
    ax = plots.groups(context.result, term.factor, effect, ax=new_axes(large=True, measured=True))
    ax.set_xlabel("difference from the average")
    if (count := len(term.levels)) > _MOST_LEVELS:
        ax.set_yticks([])
    title = f"Each {term.factor} against the average, in {context.effect_in_words(term, effect)}"
    some = f"{MOST_DRAWN_LEVELS} of the {count:,} groups, evenly spread through the order"
    return finished(ax, title, some if count > MOST_DRAWN_LEVELS else "")


def residuals(context: Context) -> list[Panel]:
    found, rows = context.residuals, context.sampled.rows
    flagged = [label for finding in context.findings for label in finding.rows]
    marked = np.flatnonzero(rows.index.isin(flagged) & ~rows.index.duplicated(keep=False))
    places = np.union1d(found.left_out, marked)
    blamed = {name for finding in context.findings for name in finding.names}
    inputs = inputs_of(context.sampled.design, rows.take(places))
    inputs = [each for each in inputs if len(each.levels) <= _MOST_LEVELS]
    chosen = sorted(inputs, key=lambda each: each.name not in blamed)[: _MOST_RESIDUALS - 2]
    if np.ptp(fitted := expected_response(found.noise)[0, places]) > 1e-9 * np.abs(fitted).max():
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
        elif len(ends := np.unique(x)) == 2:
            x = canvas.jittered(1.0 * (x == ends[1]))
            canvas.label_levels(ax, [short(end, digits=4) for end in ends])
        canvas.scatter(ax, x, scores, response=rows.response.take(places))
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
        stages = {"The residuals": found.standard} if warned else {}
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
