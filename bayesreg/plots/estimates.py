"""Pictures of estimates: means, differences, levels, studies and single coefficients."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy import special

from bayesreg.classical.penalized import Penalized, penalised_terms
from bayesreg.common.arrays import Floats
from bayesreg.common.validation import probability
from bayesreg.errors import BayesregError, listing, no_such
from bayesreg.plots import canvas
from bayesreg.plots.sections import curve_label, fitted_rows
from bayesreg.posterior.inputs import complete_table, short, with_formula
from bayesreg.posterior.marginals import central, described
from bayesreg.questions.means import Means
from bayesreg.questions.parameters import heterogeneity, is_meta_analysis
from bayesreg.results.result import Result, posterior_of
from bayesreg.specification.likelihoods.links import LOG

_MOST_NAMED_ROWS = 60
MOST_DRAWN_LEVELS = 500


def means(
    result: Result,
    terms: str | Sequence[str],
    *,
    at: Mapping[str, Any] | None = None,
    over: Any = None,
    prob: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """`result.means` with their intervals: one input along the axis, and a second by colour.

    For a response like log(y), these are the medians of y.
    """
    inputs = posterior_of(result).inputs
    table, y = result.means(terms, at=at, over=over, prob=prob), curve_label(inputs.design)
    # An input that is nested in another brings that one with it.
    if len(names := table.index.names) > 2 or not inputs.named(terms):
        raise BayesregError(
            f"A plot of means takes one input or two, and these are by "
            f"{listing(filter(None, names)) or 'none'}. Hold any others with at=."
        )
    columns = ["mean", "lower", "upper"]
    if (inverse := inputs.design.formula.inverse) and "original_median" in table:
        columns = ["original_median", "original_lower", "original_upper"]
        y = f"median {inverse.original.label}"
    parts = dict(list(table.groupby(level=1, sort=False))) if len(names) == 2 else {"": table}
    canvas.require_colours(names[-1], len(parts))
    ax, levels, marks = canvas.axes(ax), table.index.unique(0), []
    for number, part in enumerate(parts.values()):
        x = levels.get_indexer(part.index.get_level_values(0)) + canvas.beside(number, len(parts))
        middle, *ends = part[columns].to_numpy().T
        canvas.band(ax, x, ends, f"C{number}", 0.25, bars=True)
        marks.append(ax.scatter(x, middle, s=30, color=f"C{number}", zorder=3))
    if len(names) == 2:
        canvas.legend(ax, marks, list(map(short, parts)), names[1], **canvas.OUTSIDE)
    canvas.label_levels(ax, [short(level, digits=6) for level in levels])
    return canvas.label_axes(ax, names[0], f"{y}, with {100 * prob:g}% intervals")


def differences(
    result: Result,
    term: str | Sequence[str],
    *,
    by: str | Sequence[str] | None = None,
    slope: str | None = None,
    at: Mapping[str, Any] | None = None,
    over: Any = None,
    simultaneous: bool = False,
    prob: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """`result.differences` with their intervals. For log(y), or a log link, they are ratios."""
    design = with_formula(posterior_of(result).design)
    inverse = design.formula.inverse
    logged = inverse.original.label if inverse and inverse.gives_ratios and over is None else ""
    as_ratios = logged or design.likelihood.link_function is LOG
    sign = "/" if as_ratios else "-"
    asked = Means(posterior_of(result), at, prob, over)
    table = asked.differences(term, by, slope, simultaneous, sign)
    names = [", ".join(map(short, key if isinstance(key, tuple) else [key])) for key in table.index]
    if as_ratios:
        values, none = table[["ratio", "ratio_lower", "ratio_upper"]], 1
        what = f"Ratio of the {'medians' if logged else 'means'} of {logged or curve_label(design)}"
    else:
        values, none = table[["mean", "lower", "upper"]], 0
        what = f"Difference in {'the ' * design.likelihood.discrete}{curve_label(design)}"
    if slope is not None:
        what += f" per unit of {slope}"
    ax = _interval_rows(ax, values.to_numpy(), names, none)
    title = ", ".join(table.index.names)
    return canvas.label_axes(ax, f"{what}, with {100 * prob:g}% intervals", title)


def _interval_rows(ax: Axes | None, values: Floats, names: Sequence[str], reference: float) -> Axes:
    """A row for each of `values` (N, 3), a middle and two ends, and a line at `reference`."""
    rows, crowded = np.arange(len(values)), len(values) > _MOST_NAMED_ROWS
    ax = canvas.axes(ax, height=None if crowded else 1.6 + 0.16 * len(rows))
    ax.axvline(reference, color="0.6", linewidth=1)
    ax.hlines(rows, values[:, 1], values[:, 2], color="C0", alpha=0.3 if crowded else 0.6)
    ax.scatter(values[:, 0], rows, s=np.clip(500 / len(rows), 3, 30), color="C0", zorder=3)
    if crowded:
        ax.set_yticks([])
    else:
        points_by_row = 0.9 * 72 * ax.bbox.height / ax.figure.dpi / len(rows)
        ax.set_yticks(rows, names, parse_math=False, fontsize=np.clip(points_by_row, 4, 10))
    ax.set_ylim(len(rows) - 0.5, -0.5)
    return ax


def forest(result: Result, data: Any, *, prob: float = 0.95, ax: Axes | None = None) -> Axes:
    """A meta-analysis: each study's own estimate, and below it the model's estimate of its effect.

    The model's is drawn towards the other studies. A square's area is the study's precision. The
    diamond is the average effect, if no input moves it, and its line is for a new study's effect.
    """
    posterior, levels = posterior_of(result), [0.5, *central(prob)]
    if not (posterior.resolved.likelihood.has_noise and not posterior.resolved.noise.sigma):
        raise BayesregError("A forest plot needs each row's standard error: noise=Known(sd='se').")
    design = with_formula(posterior.design)
    rows = fitted_rows(design, complete_table(design, data))
    errors = posterior.resolved.noise_scale(rows, posterior.sample(1))[0]
    own = rows.response.values + np.outer(special.ndtri(levels), errors)
    labels = [[group.term.levels[code] for code in group.codes] for group in rows.groups]
    names = [*(labels[0] if labels else map(short, rows.index))]
    estimates, places = posterior.predictive(rows)[0].quantiles(levels), np.arange(len(rows))
    if pooled := len(design.layout.fixed_columns) == 1 and not design.formula.population_inputs:
        names.append("Average")
    ax = _interval_rows(ax, np.full((len(names), 3), np.nan), names, 0)
    ax.hlines(places - 0.17, *own[1:], color="0.3", linewidth=1)
    areas = 5 + 50 * (errors.min() / errors) ** 2
    ax.scatter(own[0], places - 0.17, areas, "0.3", marker="s", label="the study alone")
    ax.hlines(places + 0.17, *estimates[1:], color="C0", linewidth=1.5)
    ax.scatter(estimates[0], places + 0.17, 14, "C0", label="the model's estimate")
    if pooled:
        average = posterior.coefficients(design.layout.fixed_columns)
        middle, low, high = average.quantiles(levels)[:, 0]
        corners = len(rows) + np.array([0, -0.35, 0, 0.35])
        ax.fill([low, middle, high, middle], corners, color="C1", label="the average", zorder=3)
        ax.axvline(middle, color="C1", linewidth=0.8, linestyle=":")
        if is_meta_analysis(posterior):
            ends = heterogeneity(posterior, prob).loc["new study", ["lower", "upper"]]
            ax.hlines(len(rows), *ends, color="C1", label="a new study")
    what = f"{design.formula.response.label}, with {100 * prob:g}% intervals"
    return canvas.label_axes(ax, what, rows.groups[0].term.factor if rows.groups else "")


def path(result: Penalized, strengths: Any = None, *, ax: Axes | None = None) -> Axes:
    """Each penalised coefficient against the strength λ, with the fit's own λ as a dashed line.

    The legend names the ten coefficients that grow largest; any others are grey.
    """
    if not isinstance(result, Penalized):
        raise BayesregError("A path needs the result of penalized(…).")
    table, ax = result.path(strengths).sort_index(), canvas.axes(ax)
    table = table[penalised_terms(result)]
    largest = table.abs().max().nlargest(canvas.MOST_COLOURS).index
    named = [name for name in table if name in largest]
    ax.plot(table.index, table.drop(columns=named).to_numpy(), color="0.8", linewidth=1)
    lines = ax.plot(table.index, table[named].to_numpy())
    ax.axvline(result.strength, color="0.3", linestyle="--", linewidth=1)
    ax.set(xscale="log", xlabel="strength λ", ylabel="coefficient")
    canvas.legend(ax, lines, named, **canvas.OUTSIDE)
    return ax


def posterior(
    result: Result,
    x: str,
    y: str,
    *,
    probs: Sequence[float] = (0.5, 0.95),
    seed: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """Draws of the coefficients named `x` and `y`, with ellipses that hold the shares `probs`."""
    shares = [probability(prob, "Each of probs") for prob in np.ravel(probs).tolist()]
    names = posterior_of(result).design.layout.names
    for name in (x, y):
        if name not in names:
            raise no_such("coefficient", name, names)
    if x == y:
        raise BayesregError(f"Give two different coefficients, not {x!r} twice.")
    columns = np.array([names.index(x), names.index(y)])
    pairs, ax = posterior_of(result).sample(columns=columns, seed=seed)["w"], canvas.axes(ax)
    centre, angles = pairs.mean(axis=0), np.linspace(0, 2 * np.pi, 200)
    round_pairs, shape = np.linalg.qr(pairs - centre)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    some = pairs[:: max(len(pairs) // 1_000, 1)]
    ax.scatter(some[:, 0], some[:, 1], s=4, color="C0", alpha=0.3, linewidths=0)
    for share, radius in zip(shares, np.quantile(np.hypot(*round_pairs.T), shares), strict=True):
        outline = centre + radius * circle @ shape
        ax.plot(*outline.T, color="C0", linewidth=2.5 - 1.5 * share, label=f"{100 * share:g}%")
    return canvas.label_axes(ax, x, y)


def groups(
    result: Result,
    group: str,
    effect: str | None = None,
    *,
    prob: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """How far each level of a `group` lies from the average, in order, with intervals.

    `effect` is "Intercept" or the name of a slope, and by default the group's first. Of more than
    500 levels, 500 evenly spaced in that order are drawn.
    """
    layout = posterior_of(result).design.layout
    effects = {
        (term.factor, name): (term.levels, term.columns[:, k])
        for term in layout.groups
        for k, name in enumerate(term.effects)
    }
    if not (own := [name for factor, name in effects if factor == group]):
        raise no_such("group", group, dict.fromkeys(factor for factor, _ in effects))
    if (effect := effect or own[0]) not in own:
        raise no_such("effect", effect, own, where=f" of {group!r}")
    levels, columns = effects[group, effect]
    order = np.argsort(-result.mean.to_numpy()[columns])
    order = order[np.unique(np.linspace(0, len(order) - 1, MOST_DRAWN_LEVELS).round().astype(int))]
    mean, _, lower, upper = described(posterior_of(result).coefficients(columns[order]), prob)
    ax = _interval_rows(ax, np.column_stack([mean, lower, upper]), [levels[j] for j in order], 0)
    what = "Distance" if own == ["Intercept"] else f"Coefficient of {effect}: distance"
    what += "" if posterior_of(result).resolved.likelihood.has_noise else " on the link's scale"
    label = f"{what} from the average {group}, with {100 * prob:g}% intervals"
    return canvas.label_axes(ax, label, group)
