"""The groups, the residuals, and the exact densities over the draws."""

import numpy as np
import pandas as pd

from bayesreg import plots
from bayesreg.common.arrays import Floats
from bayesreg.model_checks.inputs import Input, inputs_of
from bayesreg.model_checks.order import neighbours
from bayesreg.reporting.page.panels import (
    BLUE,
    GREY,
    ORANGE,
    Gallery,
    Panel,
    finished,
    jittered,
    name_dates,
    name_levels,
    new_axes,
    scatter,
    without_height,
)
from bayesreg.reporting.subject import Subject

_MOST_RESIDUALS = 6
_MOST_LEVELS = 30
_MOST_LAGS = 24
_MOST_GROUPS = 6
_MOST_EFFECTS = 4  # With more, they are those of a basis.


def groups(subject: Subject) -> Gallery | None:
    layout, panels = subject.draws.design.layout, []
    terms = (term for term in layout.groups if len(term.effects) <= _MOST_EFFECTS)
    for factor, effect in [(t.factor, name) for t in terms for name in t.effects][:_MOST_GROUPS]:
        ax = plots.groups(subject.result, factor, effect, ax=new_axes())
        ax.tick_params(axis="y", labelsize=6.5)
        ax.set(xlabel="difference from the average", ylabel="")
        panels.append(finished(ax, f"{'Level' if effect == 'Intercept' else effect}, by {factor}"))
    reading = (
        "How far each group lies from the average, with a 95% interval. A group with few rows is "
        "drawn towards the average."
    )
    return Gallery("The groups", reading, panels) if panels else None


def residuals(subject: Subject) -> Gallery:
    found, rows = subject.residuals, subject.draws.rows
    flagged = [label for finding in subject.findings for label in finding.rows]
    marked = np.flatnonzero(rows.index.isin(flagged) & ~rows.index.duplicated(keep=False))
    places = np.union1d(subject.shown, marked)
    blamed = {name for finding in subject.findings for name in finding.names}
    inputs = inputs_of(subject.draws.design, rows.take(places))
    inputs = [each for each in inputs if len(each.levels) <= _MOST_LEVELS]
    chosen = sorted(inputs, key=lambda each: each.name not in blamed)[: _MOST_RESIDUALS - 2]
    others = [
        Input("the fitted value", rows.with_offset(found.fitted)[places]),
        Input("row order", places + 1.0),
    ]
    scores, named, panels = found.scores[places], np.isin(places, marked), []
    for along in chosen + (others if inputs else others[1:]):
        ax, x = new_axes(), along.values
        ax.axhspan(-1.96, 1.96, color=BLUE, alpha=0.1, linewidth=0)
        ax.axhline(0, color=GREY, linewidth=0.8)
        if along.levels:
            x = jittered(x)
            name_levels(ax, list(along.levels))
        elif along.dated:
            x = pd.to_datetime(x, unit="D").to_numpy()
        scatter(ax, x, scores)
        ax.scatter(x[named], scores[named], s=55, facecolors="none", edgecolors=ORANGE)
        if along.dated:
            name_dates(ax)
        ax.set_ylabel("residual, in sds")
        panels.append(finished(ax, f"Along {along.name}"))
    reading = (
        "Each row's distance from what the other rows predict. Look for an even cloud, with 19 "
        "points in 20 in the shade: a funnel is varying noise, and an arch is a missed curve."
    )
    if found.priors.noise.correlation:
        reading = (
            "What is left of each row's error once its neighbours' errors are allowed for (the "
            "whitened residual). Look for an even cloud, with 19 points in 20 in the shade."
        )
    if named.any():
        reading += " Rings mark the rows that a check names."
    return Gallery("Residuals", f"{reading} {subject.subsample}", panels)


def autocorrelation(subject: Subject) -> Gallery | None:
    """For a model with correlated noise, or one whose errors call for it."""
    found = subject.residuals
    modelled = found.priors.noise.correlation is not None
    if not (modelled or any(each.kind == "order" and each.warns for each in subject.findings)):
        return None
    raw = (found.rows.target - found.fitted) / found.noise.scale[0]
    stages = {"Residuals": raw}
    reading = (
        "How alike the errors are of rows that lie 1, 2, … rows apart. For independent errors, "
        "about 19 bars in 20 stay within the shade."
    )
    if modelled:
        stages = {"Before": raw, "After allowing for the correlation": found.standard}
        reading += " Tall bars before are what the model describes; after, they should be gone."
    panels = [_correlogram(subject, title, x[found.examined]) for title, x in stages.items()]
    return Gallery("Autocorrelation", reading, panels)


def _correlogram(subject: Subject, title: str, errors: Floats) -> Panel:
    ax, most = new_axes(), min(_MOST_LAGS, max(len(errors) // 3, 1))
    lags = {lag: neighbours(subject.residuals, lag) for lag in range(1, most + 1)}
    lags = {lag: pairs for lag, pairs in lags.items() if len(pairs.later) > 1}
    reach = 1.96 / np.sqrt([len(pairs.later) for pairs in lags.values()])
    ax.fill_between(list(lags), -reach, reach, color=BLUE, alpha=0.12, linewidth=0)
    ax.bar(list(lags), [pairs.correlation(errors) for pairs in lags.values()], 0.5, color=BLUE)
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.set(xlabel="rows apart", ylabel="correlation", ylim=(-1, 1))
    ax.locator_params(axis="x", integer=True)
    return finished(ax, title)


def densities(subject: Subject) -> Gallery:
    panels = []
    for name in subject.featured(6):
        values, ax = subject.chains[name].ravel(), new_axes(measured=False)
        ends = np.quantile(values, [0.003, 0.997])
        if subject.fit:  # Both must be in view, even if they disagree.
            ends = np.append(ends, subject.exact(name, 1).quantiles([0.003, 0.997]))
        low, high = ends.min(), max(ends.max(), ends.min() + 1e3 * np.spacing(abs(ends.min())))
        counts, edges = np.histogram(values, np.linspace(low, high, 51))
        ax.stairs(counts / len(values) / np.diff(edges), edges, fill=True, color=ORANGE, alpha=0.4)
        if subject.fit:
            heights = np.diff(subject.exact(name, len(edges)).cdf(edges)) / np.diff(edges)
            ax.plot((edges[1:] + edges[:-1]) / 2, heights, color=BLUE)
        without_height(ax)
        ax.locator_params(axis="x", nbins=5)
        panels.append(finished(ax, name))
    if not subject.fit:
        return Gallery(
            "The draws", "The posterior of the clearest coefficients and the scales.", panels
        )
    reading = (
        "The blue line is the exact posterior, and the orange histogram is the sampler's draws. "
        "The two were worked out separately, and should match but for the histogram's jitter."
    )
    if len(subject.chains) > len(panels):
        reading += " These are the clearest coefficients and the scales; the verdict covers all."
    return Gallery("Exact densities over the draws", reading, panels)
