"""Pictures of a basis, a fitted curve, a penalty's path and a pair of coefficients."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg.answers.grid import Slice, complete_table, is_discrete, with_formula
from bayesreg.common.arrays import Floats
from bayesreg.common.validation import probability, whole
from bayesreg.errors import BayesregError, listing, suggestion
from bayesreg.results.estimates import LeastSquares, Penalized
from bayesreg.results.result import Result
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula.functions import Functions
from bayesreg.specification.formula.parsing import Formula
from bayesreg.tables.dataset import known_data, new_rows, training_data

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BANDS = (("", "new data", 0.15, 7), ("curve_", "the curve", 0.35, 14))  # Opacity, bar width.
_MOST_POINTS = 5_000
_MOST_LEGEND_ENTRIES = 10  # As many as there are colours.


def basis(
    terms: str,
    data: Any,
    *,
    along: str | None = None,
    at: Mapping[str, Any] | None = None,
    functions: Functions | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Each column φⱼ of some terms, placed by `data` and drawn over its range.

    >>> len(basis("gaussian(x, 9)", {"x": [0, 1]}).lines)
    9
    """
    inputs = Formula.parse(f"`no response` ~ 0 + {terms}", functions=functions).inputs
    if (first := next((name for name, kind in inputs.items() if kind != "label"), None)) is None:
        raise BayesregError(f"{terms!r} has no numeric input. Give a basis like 'gaussian(x, 9)'.")
    # A basis has no response, so an input stands in for one.
    formula = Formula.parse(f"I(0 * `{first}`) ~ 0 + {terms}", functions=functions)
    design = with_formula(training_data(formula, data).design)
    table = complete_table(design, data)
    through = Slice.through(design, table, along, at)
    grid, ax = through.grid(design, table), _axes(ax)
    ax.plot(_positions(design, grid, through.along), _phi(design, grid))
    return _labelled(ax, design, through, grid, terms)


def fit(
    result: Result | LeastSquares | Penalized,
    data: Any = None,
    *,
    along: str | None = None,
    at: Mapping[str, Any] | None = None,
    span: tuple[Any, Any] | None = None,
    prob: float = 0.95,
    ax: "Axes | None" = None,
) -> "Axes":
    """The fitted curve over the data, with a posterior's bands for the curve and a new observation.

    With several inputs, each point is moved to where the others are held: it keeps its residual.
    `span` is the range to draw, by default that of `data`.
    """
    prob = probability(prob)
    design, table, through, grid = _sliced(result, data, along, at, span)
    x, discrete = _positions(design, grid, through.along), is_discrete(design, through.along)
    ax = _axes(ax)
    if isinstance(result, Result):
        bands = result.predict(grid, prob)
        for prefix, name, alpha, width in _BANDS:
            ends = x, bands[f"{prefix}lower"], bands[f"{prefix}upper"]
            label = f"{100 * prob:g}% for {name}"
            if discrete:
                ax.vlines(*ends, color="C0", alpha=alpha, linewidth=width, label=label)
            else:
                ax.fill_between(*ends, color="C0", alpha=alpha, linewidth=0, label=label)
    ax.plot(x, _mean(result, grid), "D" if discrete else "-", color="C0", label="fit", zorder=3)
    _scatter(ax, result, design, table, through, grid)
    return _labelled(ax, design, through, grid, design.formula.response.label)


def curves(
    result: Result,
    data: Any = None,
    *,
    count: int = 10,
    seed: int = 0,
    along: str | None = None,
    at: Mapping[str, Any] | None = None,
    span: tuple[Any, Any] | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """wᵀφ(x) for `count` draws of w from the posterior, over the data. The rest is as in `fit`."""
    draws = _draws(result, whole(count, "count", 1, 1_000), seed)
    design, table, through, grid = _sliced(result, data, along, at, span)
    x, ax = _positions(design, grid, through.along), _axes(ax)
    ax.plot(x, _phi(design, grid) @ draws.T, color="C0", alpha=0.6, linewidth=1)
    _scatter(ax, result, design, table, through, grid)
    return _labelled(ax, design, through, grid, design.formula.response.label)


def path(result: Penalized, strengths: Any = None, *, ax: "Axes | None" = None) -> "Axes":
    """Each penalised weight against the strength λ, with the fit's own λ as a dashed line.

    The legend names the ten weights that grow largest; any others are grey.
    """
    if not isinstance(result, Penalized):
        raise BayesregError("A path needs the result of penalized(…).")
    table, ax = result.path(strengths).sort_index(), _axes(ax)
    table = table.drop(columns=table.columns[result.problem.order[: result.problem.free]])
    largest = table.abs().max().nlargest(_MOST_LEGEND_ENTRIES).index
    named = [name for name in table if name in largest]
    ax.plot(table.index, table.drop(columns=named).to_numpy(), color="0.8", linewidth=1)
    lines = ax.plot(table.index, table[named].to_numpy())
    ax.axvline(result.strength, color="0.3", linestyle="--", linewidth=1)
    ax.set(xscale="log", xlabel="strength λ", ylabel="weight")
    # Matplotlib would hide a name that starts with an underscore, and typeset one like $x$.
    beside: dict[str, Any] = {"loc": "center left", "bbox_to_anchor": (1, 0.5)}
    legend = ax.legend(lines, ["name"] * len(lines), fontsize="small", **beside)
    for text, name in zip(legend.get_texts(), named, strict=True):
        text.set(text=name, parse_math=False)
    return ax


def posterior(
    result: Result,
    x: str,
    y: str,
    *,
    probs: Sequence[float] = (0.5, 0.95),
    seed: int = 0,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draws of the two weights named `x` and `y`, with ellipses that hold the shares `probs`."""
    shares = [probability(prob, "Each of probs") for prob in np.ravel(probs).tolist()]
    draws, names = _draws(result, 4_000, seed), list(result.names)
    for name in (x, y):
        if name not in names:
            raise BayesregError(
                f"There is no weight named {name!r}.{suggestion(str(name), names)} "
                f"Give two of {listing(names)}."
            )
    if x == y:
        raise BayesregError(f"Give two different weights, not {x!r} twice.")
    pairs, ax = draws[:, [names.index(x), names.index(y)]], _axes(ax)
    centre, angles = pairs.mean(axis=0), np.linspace(0, 2 * np.pi, 200)
    round_pairs, shape = np.linalg.qr(pairs - centre)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    ax.scatter(pairs[:1_000, 0], pairs[:1_000, 1], s=4, color="C0", alpha=0.3, linewidths=0)
    for share, radius in zip(shares, np.quantile(np.hypot(*round_pairs.T), shares), strict=True):
        outline = centre + radius * circle @ shape
        ax.plot(*outline.T, color="C0", linewidth=2.5 - 1.5 * share, label=f"{100 * share:g}%")
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)
    return ax


def _axes(ax: "Axes | None") -> "Axes":
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def _sliced(
    result: Any, data: Any, along: str | None, at: Mapping[str, Any] | None, span: Any
) -> tuple[Design, pd.DataFrame, Slice, pd.DataFrame]:
    if not isinstance(result, Result | LeastSquares | Penalized):
        raise BayesregError(f"Cannot draw a {type(result).__name__}. Give the result of a fit.")
    design = with_formula(result.design)
    table = complete_table(design, data)
    through = Slice.through(design, table, along, at)
    return design, table, through, through.grid(design, table, span)


def _draws(result: Any, count: int, seed: int) -> Floats:
    """Weights from the posterior, (count, M), or all that a sampler has if that is fewer."""
    if not isinstance(result, Result):
        raise BayesregError("This plot needs a posterior, from Model.fit or Model.sample.")
    return result.draw(count, np.random.default_rng(whole(seed, "seed", 0)))["w"]


def _phi(design: Design, table: pd.DataFrame) -> Floats:
    return np.vstack([rows.phi for rows, _, _ in new_rows(design, table, curve_only=True)])


def _mean(result: Result | LeastSquares | Penalized, table: pd.DataFrame) -> Floats:
    if isinstance(result, Result):
        return np.asarray(result.predict(table, None)["mean"])
    return np.asarray(result.predict(table))


def _positions(design: Design, grid: pd.DataFrame, along: str) -> Any:
    return grid[along].to_numpy() if along in design.numeric_inputs else np.arange(len(grid))


def _scatter(
    ax: "Axes", result: Any, design: Design, table: pd.DataFrame, through: Slice, grid: pd.DataFrame
) -> None:
    if table.empty:
        return
    table = table.sample(_MOST_POINTS, random_state=0) if len(table) > _MOST_POINTS else table
    x, t = table[through.along], known_data(design, table).rows().target
    if through.held:
        t = t - _mean(result, table) + _mean(result, through.rows(x))
    if through.along not in design.numeric_inputs:
        x = pd.Index(grid[through.along]).get_indexer(x)
    label = "data, adjusted" if through.held else "data"
    size = float(np.clip(150 / np.sqrt(len(t)), 3, 25))
    ax.scatter(x, t, s=size, color="0.15", linewidths=0, label=label, zorder=2.5)


def _labelled(ax: "Axes", design: Design, through: Slice, grid: pd.DataFrame, y: str) -> "Axes":
    held = [f"{name} = {_short(value)}" for name, value in through.held.items()]
    note = f"\nat {', '.join(held[:3])}{', …' * (len(held) > 3)}" if held else ""
    ax.set_xlabel(through.along + note, parse_math=False)
    ax.set_ylabel(y, parse_math=False)
    if through.along not in design.numeric_inputs:
        turn = 90 if len(grid) > 8 else 0
        ax.set_xticks(range(len(grid)), grid[through.along], parse_math=False, rotation=turn)
        ax.set_xlim(-0.5, len(grid) - 0.5)
    elif design.kinds.get(through.along) == "dates":
        from matplotlib.dates import ConciseDateFormatter

        dates = ConciseDateFormatter(ax.xaxis.get_major_locator())  # type: ignore[no-untyped-call]
        ax.xaxis.set_major_formatter(dates)
    return ax


def _short(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")
