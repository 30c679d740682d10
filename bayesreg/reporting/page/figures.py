"""The fit over the data, the residuals, and the exact densities over the draws."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from numpy.typing import ArrayLike

from bayesreg import plots
from bayesreg.answers.grid import is_discrete
from bayesreg.answers.marginals import central
from bayesreg.common.arrays import Floats
from bayesreg.errors import BayesregError
from bayesreg.model_checks.findings import in_words
from bayesreg.model_checks.inputs import Input, columns_read, inputs_of
from bayesreg.reporting.page.panels import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    Gallery,
    Panel,
    finished,
    new_axes,
    without_height,
)
from bayesreg.reporting.page.subject import Subject
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula.parsing import term_label

_MOST_CURVES = 12
_MOST_RESIDUALS = 6
_MOST_LEVELS = 30
_MOST_VECTOR_POINTS = 200  # More than this are drawn as pixels, to keep the file small.
_LONGEST_LABEL = 14


def curves(subject: Subject) -> Gallery:
    design, panels, skipped = subject.draws.design, list[Panel](), []
    names = _inputs(subject, design) if isinstance(design, Design) else []
    for name in names:
        if len(panels) < _MOST_CURVES and (panel := _curve(subject, name, len(names) == 1)):
            panels.append(panel)
        else:
            skipped.append(name)
    reading = (
        "The line is the fit. The dark band holds the true curve with 95% probability, and the "
        "pale band a new observation: about 19 points in 20 should lie in it, all the way along."
    )
    if not panels:
        panels = [_by_row(subject)]
    elif subject.rows.weights is not None:
        reading = (
            "The line is the fit, and the band holds the true curve with 95% probability. "
            "There is no one band for new observations, since it depends on a row's weight."
        )
    if len(names) > 1 and len(skipped) < len(names):
        reading += (
            " Each panel holds the other inputs at a typical value, and moves the points to match."
        )
    if skipped:
        reading += f" There is no panel for {in_words(skipped)}."
    return Gallery("", f"{reading} {subject.subsample}", panels)


def _inputs(subject: Subject, design: Design) -> list[str]:
    """In the formula's order; or, if not all can be drawn, those that move the curve most first."""
    sizes = dict.fromkeys(design.formula.inputs, 0.0)
    if len(sizes) > _MOST_CURVES:
        w = subject.residuals.typical["w"][0]
        for term in design.formula.terms:
            columns = list(design.layout.terms[term_label(term)])
            for name in columns_read(term):
                sizes[name] += float(np.var(subject.rows.phi[:, columns] @ w[columns]))
    return sorted(sizes, key=lambda name: -sizes[name])


def _curve(subject: Subject, name: str, wide: bool) -> Panel | None:
    design, ax = subject.draws.design, new_axes()
    assert isinstance(design, Design)
    if is_discrete(design, name) and subject.table[name].nunique() > _MOST_LEVELS:
        return None
    try:
        plots.fit(subject.result, subject.table, along=name, ax=ax)
    except BayesregError:  # The formula is undefined somewhere on the way, as 1/x is.
        return None
    new_data, *_, points = ax.collections
    if subject.rows.weights is not None:
        new_data.remove()
    points.set(alpha=0.75, rasterized=len(subject.table) > _MOST_VECTOR_POINTS)
    points.set_sizes([_point_size(len(subject.table)) * (1.6 if wide else 1)])  # type: ignore[attr-defined]
    held = ax.get_xlabel().removeprefix(name).strip()
    ax.set(xlabel=_short(name, 40), ylabel=_short(subject.response, 26))
    if name not in design.numeric_inputs:
        places = np.array(points.get_offsets())
        points.set_offsets(np.column_stack([_jittered(places[:, 0]), places[:, 1]]))
        _name_levels(ax, [label.get_text() for label in ax.get_xticklabels()])
    elif design.kinds.get(name) == "dates":
        _name_dates(ax)
    title = f"Along {name}" if held else f"{subject.response} against {name}"
    return finished(ax, title, "" if held.endswith("…") else held, wide=wide)


def _by_row(subject: Subject) -> Panel:
    """With no input to draw along, the rows are ranked by their fitted values."""
    fitted = subject.residuals.fitted[subject.shown]
    constant = np.ptp(fitted) <= 1e-12 * np.abs(fitted).max()
    order = np.arange(len(fitted)) if constant else np.argsort(fitted)
    rows, x, ax = subject.rows.take(order), np.arange(1, len(order) + 1), new_axes()
    for band, alpha in zip(subject.result.predictive(rows), (0.35, 0.15), strict=True):
        low, high = band.quantiles(central(0.95))
        band_area = ax.fill_between(x, low, high, color=BLUE, alpha=alpha, linewidth=0, step="mid")
        band_area.set_rasterized(len(x) > _MOST_VECTOR_POINTS)
    ax.plot(x, fitted[order], color=BLUE)
    _scatter(ax, x, rows.target)
    ax.locator_params(axis="x", integer=True)
    ax.set_xlabel("rows, in order" if constant else "rows, ranked by fitted value")
    ax.set_ylabel(_short(subject.response, 26))
    return finished(ax, f"{subject.response} and its fit, row by row", wide=True)


def residuals(subject: Subject) -> Gallery:
    found, rows = subject.residuals, subject.draws.rows
    flagged = [label for finding in subject.findings for label in finding.rows]
    marked = np.flatnonzero(rows.index.isin(flagged) & ~rows.index.duplicated(keep=False))
    places = np.union1d(subject.shown, marked)
    blamed = {name for finding in subject.findings for name in finding.names}
    inputs = inputs_of(subject.draws.design, rows.take(places))
    inputs = [each for each in inputs if len(each.levels) <= _MOST_LEVELS]
    chosen = sorted(inputs, key=lambda each: each.name not in blamed)[: _MOST_RESIDUALS - 2]
    others = [Input("the fitted value", found.fitted[places]), Input("row order", places + 1.0)]
    scores, named, panels = found.scores[places], np.isin(places, marked), []
    for along in chosen + (others if inputs else others[1:]):
        ax, x = new_axes(), along.values
        ax.axhspan(-1.96, 1.96, color=BLUE, alpha=0.1, linewidth=0)
        ax.axhline(0, color=GREY, linewidth=0.8)
        if along.levels:
            x = _jittered(x)
            _name_levels(ax, list(along.levels))
        elif along.dated:
            x = pd.to_datetime(x, unit="D").to_numpy()
        _scatter(ax, x, scores)
        ax.scatter(x[named], scores[named], s=55, facecolors="none", edgecolors=ORANGE)
        if along.dated:
            _name_dates(ax)
        ax.set_ylabel("residual, in sds")
        panels.append(finished(ax, f"Along {along.name}"))
    reading = (
        "Each row's distance from what the other rows predict. Look for an even cloud, with 19 "
        "points in 20 in the shade: a funnel is varying noise, and an arch is a missed curve."
    )
    if named.any():
        reading += " Rings mark the rows that a check names."
    return Gallery("Residuals", f"{reading} {subject.subsample}", panels)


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
        return Gallery("The draws", "The posterior of the clearest weights and the scales.", panels)
    reading = (
        "The blue line is the exact posterior, and the orange histogram is the sampler's draws. "
        "The two were worked out separately, and should match but for the histogram's jitter."
    )
    if len(subject.chains) > len(panels):
        reading += " These are the clearest weights and the scales; the verdict covers all."
    return Gallery("Exact densities over the draws", reading, panels)


def _scatter(ax: Axes, x: ArrayLike, y: Floats) -> None:
    many = len(y) > _MOST_VECTOR_POINTS
    ax.scatter(x, y, s=_point_size(len(y)), color=INK, alpha=0.7, linewidths=0, rasterized=many)


def _jittered(places: Floats) -> Floats:
    return places + np.random.default_rng(0).uniform(-0.2, 0.2, len(places))


def _point_size(count: int) -> float:
    return float(np.clip(110 / np.sqrt(count), 2.5, 18))


def _name_levels(ax: Axes, levels: list[str]) -> None:
    labels = [_short(level, _LONGEST_LABEL) for level in levels]
    crowded = len(labels) * max(map(len, labels)) > 34
    size = 6.5 if len(labels) > 14 else None
    ax.set_xticks(range(len(labels)), labels, rotation=90 * crowded, fontsize=size)


def _name_dates(ax: Axes) -> None:
    locator = AutoDateLocator(minticks=2, maxticks=6)  # type: ignore[no-untyped-call]
    ax.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]


def _short(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"
