"""The charts of the fit and of its residuals. The templates say how to read each."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import comb

import numpy as np

from bayesreg import plots
from bayesreg.checks.covariates import Input, inputs_of
from bayesreg.checks.findings import Finding
from bayesreg.checks.patterns import correlation_of, neighbours
from bayesreg.errors import without_warnings
from bayesreg.plots import canvas
from bayesreg.plots.estimates import MOST_DRAWN_LEVELS
from bayesreg.plots.fits import draw_section
from bayesreg.plots.sections import Section, per_trial
from bayesreg.posterior.inputs import short
from bayesreg.posterior.marginals import central
from bayesreg.reporting.context import Context
from bayesreg.reporting.effects import MOST_LINES, changes_with_time, charted
from bayesreg.reporting.page.panels import BLUE, GREY, LARGE, ORANGE, Panel, finished, new_axes
from bayesreg.reporting.sentences import MOST_LISTED
from bayesreg.reporting.topics import Topics

_MOST_RESIDUALS = 6
_MOST_LEVELS = 30
_MOST_LAGS = 24
_MOST_GROUPS = 6
_MOST_EFFECTS = 4  # With more, they are those of a basis.


def of_topics(context: Context, topics: Topics, *, leading: bool) -> list[Panel]:
    """A chart for each effect, and more for a focus, for ratings and for lifetimes."""
    panels, drawn = [], charted(topics.effects)
    few = [x for x in topics.effects if x.levels is not None and len(x.levels) <= MOST_LINES]
    if leading and context.focus:
        panels += [_differences(context, x) for x in few if len(x.levels) <= MOST_LISTED]
    if context.is_lifetime:
        overall = [None] if leading and not context.focus else []
        for by in dict.fromkeys(x.along for x in few) or overall:
            ax = plots.survival(context.result, context.table, by=by, ax=new_axes(LARGE))
            panels.append(finished(ax, f"Survival by {by}" if by else "Survival", kind="survival"))
        drawn = [each for each in drawn if each.by or each not in few]
    for each in drawn:
        if context.likelihood.categorical and not (context.likelihood.is_probability or each.box):
            ax = new_axes(LARGE)
            plots.probabilities(context.result, context.table, along=each.along, ax=ax)
            panels.append(finished(ax, f"Each level, by {each.along}", kind="levels"))
        alone = leading and len(drawn) == 1 and not (panels or context.focus)
        panels.append(_effect(context, each, wide=alone))
    if leading and context.is_meta_analysis:
        ax = new_axes(1.1 + 0.24 * min(len(context.rows), 62), measured=True)
        plots.forest(context.result, context.table, ax=ax)
        panels.append(finished(ax, "Forest plot", wide=True, kind="forest"))
    return [_by_row(context)] if leading and not (panels or context.focus) else panels


def _effect(context: Context, section: Section, *, wide: bool) -> Panel:
    name, inputs = context.mean_name, " and ".join(section.inputs)
    title = f"The {name}, by {inputs}"
    if context.likelihood.has_noise:
        name, title = context.response, f"{context.response} against {inputs}"
    if section.box:
        ax, at = new_axes(LARGE, measured=True), section.at
        plots.surface(context.result, context.table, section.inputs, goal=None, at=at, ax=ax)
        return finished(ax, title, kind="map")
    y = f"per unit of {context.exposure}" if context.exposure else name
    ax = draw_section(new_axes(LARGE), section, 0.95, y)
    if context.likelihood.is_lifetime:
        ax.set_yscale("log")
    if section.part:
        title = f"The {'last cycle' if changes_with_time(section) else section.part} along {inputs}"
    return finished(ax, title, wide=wide, kind="curve" if section.levels is None else "category")


def _differences(context: Context, section: Section) -> Panel:
    """Among the rows, a difference can be too small to see."""
    ax = new_axes(0.8 + 0.3 * comb(len(section.levels), 2) * len(section.lines), measured=True)
    at = {name: section.training.shown(name, x) for name, x in section.by.items()}
    with without_warnings():  # A difference that the data cannot tell has its sentence.
        plots.differences(context.result, section.along, by=list(at), at=at, ax=ax)
    title, rows = ax.get_xlabel(), ax.get_ylabel()
    return finished(canvas.label_axes(ax, "", ""), title, f"by {rows}", kind="differences")


def _by_row(context: Context) -> Panel:
    """With no input to draw along, the rows are ranked by their fitted values."""
    curve, new = context.posterior.predictive(replace(context.rows, series=None))
    order = np.argsort(curve.mean.astype(np.float32), kind="stable")  # Rounding must not rank.
    x, ax = np.arange(1, len(order) + 1), new_axes(LARGE)
    canvas.band(ax, x, curve.quantiles(central(0.95))[:, order], BLUE, 0.32)
    if not context.likelihood.categorical:
        canvas.band(ax, x, new.quantiles(central(0.95))[:, order], BLUE, 0.13)
    ax.plot(x, curve.mean[order], color=BLUE)
    response = context.rows.response.take(order)
    canvas.scatter(ax, x, per_trial(response), response=response)
    ax.set_rasterization_zorder(1.5)  # The bands have a corner for each row.
    ax.locator_params(axis="x", integer=True)
    ax.set(xlabel="rows, ranked by fitted value", ylabel=context.response)
    return finished(ax, f"{context.response} and its fit, row by row", wide=True, kind="rows")


def groups(context: Context, topics: Topics) -> list[Panel]:
    """A forest plot already shows the first group of a meta-analysis."""
    terms, panels = topics.groups[1:] if context.is_meta_analysis else topics.groups, []
    effects = [(x, each) for x in terms if len(x.effects) <= _MOST_EFFECTS for each in x.effects]
    for term, effect in effects[:_MOST_GROUPS]:
        ax = plots.groups(context.result, term.factor, effect, ax=new_axes(LARGE, measured=True))
        ax.set_xlabel(f"difference from the average{context.scale_words}")
        if (count := len(term.levels)) > _MOST_LEVELS:
            ax.set_yticks([])
        what = context.effect_in_words(term, effect)
        some = f"{MOST_DRAWN_LEVELS} of the {count:,} groups, evenly spread through the order"
        note = some if count > MOST_DRAWN_LEVELS else ""
        panels.append(finished(ax, f"Each {term.factor} against the average, in {what}", note))
    return panels


def residuals(context: Context, findings: Sequence[Finding]) -> list[Panel]:
    found, rows = context.residuals, context.sampled.rows
    flagged = [label for finding in findings for label in finding.rows]
    marked = np.flatnonzero(rows.index.isin(flagged) & ~rows.index.duplicated(keep=False))
    places = np.union1d(found.left_out, marked)
    blamed = {name for finding in findings for name in finding.names}
    inputs = inputs_of(context.sampled.design, rows.take(places))
    inputs = [each for each in inputs if len(each.levels) <= _MOST_LEVELS]
    chosen = sorted(inputs, key=lambda each: each.name not in blamed)[: _MOST_RESIDUALS - 2]
    if np.ptp(fitted := found.noise.expected[0, places]) > 1e-9 * np.abs(fitted).max():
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


def autocorrelation(context: Context, findings: Sequence[Finding]) -> Iterator[Panel]:
    """For a model with correlated noise, or one whose errors call for it."""
    found = context.residuals
    if found.resolved.noise.correlation:
        raw = (found.rows.less_offset - found.fitted) / found.noise.scale[0]
        stages = {"Before allowing for the correlation": raw, "After": found.standard}
    elif any(each.kind == "order" and each.warns for each in findings):
        stages = {"The residuals": found.standard}
    else:
        return
    lags = range(1, min(_MOST_LAGS, max(len(found.examined) // 3, 1)) + 1)
    pairs = {lag: each for lag in lags if (each := neighbours(found, lag)).shape[1] > 1}
    reach = 1.96 / np.sqrt([each.shape[1] for each in pairs.values()])
    for title, errors in stages.items():
        heights = [correlation_of(each, errors[found.examined]) for each in pairs.values()]
        ax = new_axes()
        canvas.band(ax, list(pairs), (-reach, reach), BLUE, 0.12)
        ax.vlines(list(pairs), 0, heights, BLUE, linewidth=3)
        ax.axhline(0, color=GREY, linewidth=0.8)
        ax.set(xlabel="rows apart", ylabel="correlation", ylim=(-1, 1))
        ax.locator_params(axis="x", integer=True)
        yield finished(ax, title)
