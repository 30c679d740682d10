"""Pictures of coefficients: along a penalty's path, in pairs, and level by level."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from bayesreg.classical.penalized import Penalized, penalised_terms
from bayesreg.common.validation import probability
from bayesreg.errors import BayesregError, listing, suggestion
from bayesreg.plots import canvas
from bayesreg.plots.intervals import interval_rows
from bayesreg.posterior.marginals import described
from bayesreg.results.result import Result, posterior_of

MOST_DRAWN_LEVELS = 500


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
            raise BayesregError(
                f"There is no coefficient named {name!r}.{suggestion(str(name), names[:1_000])} "
                f"Give two of {listing(names)}."
            )
    if x == y:
        raise BayesregError(f"Give two different coefficients, not {x!r} twice.")
    columns = np.array([names.index(x), names.index(y)])
    pairs, ax = (
        posterior_of(result).sample(columns=columns, seed=seed)["w"],
        canvas.axes(ax),
    )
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
        factors = dict.fromkeys(factor for factor, _ in effects)
        raise BayesregError(
            f"{group!r} is not a group. The model has {listing(factors) or 'none'}."
        )
    if (effect := effect or own[0]) not in own:
        raise BayesregError(f"{group!r} has no effect {effect!r}. It has {listing(own)}.")
    levels, columns = effects[group, effect]
    order = np.argsort(-result.mean.to_numpy()[columns])
    order = order[np.unique(np.linspace(0, len(order) - 1, MOST_DRAWN_LEVELS).round().astype(int))]
    mean, _, lower, upper = described(posterior_of(result).coefficients(columns[order]), prob)
    ax = interval_rows(ax, np.column_stack([mean, lower, upper]), [levels[j] for j in order], 0)
    what = "Distance" if own == ["Intercept"] else f"Coefficient of {effect}: distance"
    what += "" if posterior_of(result).resolved.likelihood.has_noise else " on the link's scale"
    label = f"{what} from the average {group}, with {100 * prob:g}% intervals"
    return canvas.label_axes(ax, label, group)
