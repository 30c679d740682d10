"""Pictures of the groups and of the residuals."""

import numpy as np
from scipy.sparse import eye_array

from bayesreg.common.arrays import Floats
from bayesreg.model_checks.inputs import Input, inputs_of
from bayesreg.model_checks.order import neighbours
from bayesreg.reporting.page.charts import (
    BLUE,
    INK,
    MOST_NAMED,
    ORANGE,
    Axis,
    Chart,
    Gallery,
    dot_width,
    jittered,
)
from bayesreg.reporting.subject import Subject
from bayesreg.specification.rows import GroupTerm

_MOST_RESIDUALS = 6
_MOST_LEVELS = 30
_MOST_LAGS = 24
_MOST_GROUPS = 6
_MOST_BARS = 100
_MOST_EFFECTS = 4  # With more, they are those of a basis.


def groups(subject: Subject) -> Gallery | None:
    terms = (t for t in subject.draws.design.layout.groups if len(t.effects) <= _MOST_EFFECTS)
    effects = [(term, k) for term in terms for k in range(len(term.effects))]
    charts = [_group(subject, *each) for each in effects[:_MOST_GROUPS]]
    reading = (
        "How far each group lies from the average group, from lowest to highest, with a 95% "
        "interval. The estimate for a group with few rows is pulled towards the average."
    )
    return Gallery("The groups", reading, charts) if charts else None


def _group(subject: Subject, term: GroupTerm, effect: int) -> Chart:
    w, columns = subject.residuals.coefficients, term.columns[:, effect]
    ranks = np.unique(np.linspace(0, len(columns) - 1, _MOST_BARS).round().astype(int))
    order = np.argsort(w[columns])[ranks]
    chosen = eye_array(len(w), format="csr")[columns[order]]
    low, middle, high = subject.band(chosen)
    levels = tuple(term.levels[j] for j in order)
    along = Axis(term.factor, levels=levels, marked=len(levels) <= MOST_NAMED)
    title = f"{subject.effect_in_words(term, term.effects[effect])}, by {term.factor}"
    chart = Chart(title[0].upper() + title[1:], along, Axis("difference from the average"))
    if len(order) < len(columns):
        chart.note = f"{len(order)} of the {len(columns):,} groups, evenly spread through the order"
    chart.zero_line()
    places, size = np.arange(len(order), dtype=float), dot_width(5 * len(order))
    chart.bars(places, low, high, BLUE, size / 2.5, 0.5)
    chart.dots(places, middle, BLUE, size)
    return chart


def residuals(subject: Subject) -> Gallery:
    found, rows = subject.residuals, subject.draws.rows
    flagged = [label for finding in subject.findings for label in finding.rows]
    marked = np.flatnonzero(rows.index.isin(flagged) & ~rows.index.duplicated(keep=False))
    places = np.union1d(subject.shown, marked)
    blamed = {name for finding in subject.findings for name in finding.names}
    inputs = inputs_of(subject.draws.design, rows.take(places))
    inputs = [each for each in inputs if len(each.levels) <= _MOST_LEVELS]
    chosen = sorted(inputs, key=lambda each: each.name not in blamed)[: _MOST_RESIDUALS - 2]
    if np.ptp(fitted := rows.with_offset(found.fitted)[places]) > 1e-9 * np.abs(fitted).max():
        chosen.append(Input("the fitted value", fitted))
    scores, named, charts = found.scores[places], np.isin(places, marked), []
    for along in [*chosen, Input("row order", places + 1.0)]:
        x = jittered(along.values) if along.levels else along.values
        axis = Axis(levels=along.levels, dated=along.dated)
        chart = Chart(f"Along {along.name}", axis, Axis("residual, in sds"))
        chart.band([-np.inf, np.inf], -1.96, 1.96, BLUE, 0.1)
        chart.zero_line()
        chart.dots(x[named], scores[named], ORANGE, 12, 0.6)
        chart.dots(x, scores, INK, dot_width(2 * len(x)), 0.6)
        charts.append(chart)
    reading = (
        "Each row's distance from what the other rows predict, in standard deviations (sds). Look "
        "for an even cloud, with 19 points in 20 in the shade: a funnel is varying noise, and an "
        "arch is a missed curve."
    )
    if found.priors.noise.correlation:
        reading = (
            "The part of each row's error that the errors before it do not foretell (its whitened "
            "residual), in standard deviations (sds). Look for an even cloud, with 19 points in 20 "
            "in the shade."
        )
    if named.any():
        reading += " Orange marks the rows that a check names."
    return Gallery("Residuals", f"{reading} {subject.subsample}", charts)


def autocorrelation(subject: Subject) -> Gallery | None:
    """For a model with correlated noise, or one whose errors call for it."""
    found = subject.residuals
    modelled = found.priors.noise.correlation is not None
    if not (modelled or any(each.kind == "order" and each.warns for each in subject.findings)):
        return None
    raw = (found.rows.target - found.fitted) / found.noise.scale[0]
    stages = {"The residuals": raw}
    reading = (
        "How alike the errors are of rows that lie 1, 2, … rows apart. For independent errors, "
        "about 19 bars in 20 stay within the shade."
    )
    if modelled:
        stages = {"Before allowing for the correlation": raw, "After": found.standard}
        reading += " Tall bars before are what the model describes; after, they should be gone."
    charts = [_correlogram(subject, title, x[found.examined]) for title, x in stages.items()]
    return Gallery("Autocorrelation", reading, charts)


def _correlogram(subject: Subject, title: str, errors: Floats) -> Chart:
    most = min(_MOST_LAGS, max(len(errors) // 3, 1))
    pairs = {lag: neighbours(subject.residuals, lag) for lag in range(1, most + 1)}
    pairs = {lag: each for lag, each in pairs.items() if len(each.later) > 1}
    lags = np.array(list(pairs), dtype=float)
    along = Axis("rows apart", (0, max(lags.max(initial=0) + 1, 5)))
    chart = Chart(title, along, Axis("correlation", (-1, 1)))
    reach = np.repeat([1.96 / np.sqrt(len(each.later)) for each in pairs.values()], 2)
    chart.band(np.ravel(lags[:, None] + [-0.5, 0.5]), -reach, reach, BLUE, 0.12)
    chart.zero_line()
    heights = np.array([each.correlation(errors) for each in pairs.values()])
    chart.bars(lags, 0 * lags, heights, BLUE, 5)
    return chart
