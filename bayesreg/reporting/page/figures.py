"""The groups, the residuals, and the exact densities over the draws."""

import numpy as np

from bayesreg import plots
from bayesreg.checks.inputs import Input, inputs_of
from bayesreg.checks.order import neighbours
from bayesreg.common.arrays import Floats
from bayesreg.plots import canvas
from bayesreg.plots.coefficients import MOST_DRAWN_LEVELS
from bayesreg.reporting.context import Context
from bayesreg.reporting.page.panels import (
    BLUE,
    GREY,
    ORANGE,
    Gallery,
    Panel,
    finished,
    new_axes,
    without_height,
)
from bayesreg.specification.rows import GroupTerm

_MOST_RESIDUALS = 6
_MOST_LEVELS = 30
_MOST_LAGS = 24
_MOST_GROUPS = 6
_MOST_EFFECTS = 4  # With more, they are those of a basis.


def groups(context: Context) -> Gallery | None:
    terms = (t for t in context.sampled.design.layout.groups if len(t.effects) <= _MOST_EFFECTS)
    effects = [(term, effect) for term in terms for effect in term.effects]
    panels = [_group(context, *each) for each in effects[:_MOST_GROUPS]]
    reading = (
        "How far each group lies from the average group, from highest to lowest, with a 95% "
        "interval. The estimate for a group with few rows is pulled towards the average."
    )
    return Gallery("The groups", reading, panels) if panels else None


def _group(context: Context, term: GroupTerm, effect: str) -> Panel:
    ax = plots.groups(context.result, term.factor, effect, ax=new_axes(large=True, measured=True))
    ax.set_xlabel("difference from the average")
    if (count := len(term.levels)) > _MOST_LEVELS:
        ax.set_yticks([])
    title = f"{context.effect_in_words(term, effect)}, by {term.factor}"
    some = f"{MOST_DRAWN_LEVELS} of the {count:,} groups, evenly spread through the order"
    return finished(ax, title[0].upper() + title[1:], some if count > MOST_DRAWN_LEVELS else "")


def residuals(context: Context) -> Gallery:
    found, rows = context.residuals, context.sampled.rows
    flagged = [label for finding in context.findings for label in finding.rows]
    marked = np.flatnonzero(rows.index.isin(flagged) & ~rows.index.duplicated(keep=False))
    places = np.union1d(context.shown, marked)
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
    reading = (
        "Each row's distance from what the other rows predict, in standard deviations (sds). Look "
        "for an even cloud, with 19 points in 20 in the shade: a funnel is varying noise, and an "
        "arch is a missed curve."
    )
    if found.resolved.noise.correlation:
        reading = (
            "The part of each row's error that the errors before it do not foretell (its whitened "
            "residual), in standard deviations (sds). Look for an even cloud, with 19 points in 20 "
            "in the shade."
        )
    if named.any():
        reading += " Rings mark the rows that a check names."
    return Gallery("Residuals", f"{reading} {context.subsample}", panels)


def autocorrelation(context: Context) -> Gallery | None:
    """For a model with correlated noise, or one whose errors call for it."""
    found = context.residuals
    modelled = found.resolved.noise.correlation is not None
    if not (modelled or any(each.kind == "order" and each.warns for each in context.findings)):
        return None
    raw = (found.rows.less_offset - found.fitted) / found.noise.scale[0]
    stages = {"The residuals": raw}
    reading = (
        "How alike the errors are of rows that lie 1, 2, … rows apart. For independent errors, "
        "about 19 bars in 20 stay within the shade."
    )
    if modelled:
        stages = {"Before allowing for the correlation": raw, "After": found.standard}
        reading += " Tall bars before are what the model describes; after, they should be gone."
    panels = [_correlogram(context, title, x[found.examined]) for title, x in stages.items()]
    return Gallery("Autocorrelation", reading, panels)


def _correlogram(context: Context, title: str, errors: Floats) -> Panel:
    most = min(_MOST_LAGS, max(len(errors) // 3, 1))
    pairs = {lag: neighbours(context.residuals, lag) for lag in range(1, most + 1)}
    pairs = {lag: each for lag, each in pairs.items() if len(each.later) > 1}
    ax, lags = new_axes(), np.array(list(pairs))
    reach = 1.96 / np.sqrt([len(each.later) for each in pairs.values()])
    ax.fill_between(lags, -reach, reach, color=BLUE, alpha=0.12, linewidth=0)
    ax.vlines(lags, 0, [each.correlation(errors) for each in pairs.values()], BLUE, linewidth=3)
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.set(xlabel="rows apart", ylabel="correlation", ylim=(-1, 1))
    ax.locator_params(axis="x", integer=True)
    return finished(ax, title)


def densities(context: Context) -> Gallery:
    panels = []
    for name in context.featured:
        ax, values = new_axes(), context.chains[name].ravel()
        # Both must be in view, even if they disagree.
        exact = context.one(context.residuals.draws, name)
        ends = np.array([np.quantile(each, [0.003, 0.997]) for each in (values, exact)])
        low, high = ends.min(), max(ends.max(), ends.min() + 1e3 * np.spacing(abs(ends.min())))
        counts, edges = np.histogram(values, np.linspace(low, high, 41))
        ax.stairs(counts / len(values), edges, fill=True, color=ORANGE, alpha=0.4)
        if context.fit:
            shares = np.diff(context.exact(name, len(edges)).cdf(edges))
            ax.plot((edges[1:] + edges[:-1]) / 2, shares, color=BLUE)
        without_height(ax)
        panels.append(finished(ax, name))
    if not context.fit:
        return Gallery("The draws", "Histograms of the sampler's draws of some unknowns.", panels)
    reading = (
        "The blue line is the exact posterior, and the orange histogram is the sampler's draws. "
        "The two were worked out separately, and should match but for the histogram's jitter."
    )
    if len(context.chains) > len(panels):
        reading += " Only some of the unknowns that were tested are drawn."
    return Gallery("Exact densities over the draws", reading, panels)
