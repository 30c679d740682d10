"""ArviZ's diagnostic plots, each drawn on a panel of the report.

ArviZ sees every quantity as `x`, so it never has to print, or parse, a name of the user's.
"""

from collections.abc import Callable, Mapping
from typing import Any

import arviz_plots
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from scipy import special

from bayesreg.common.arrays import Floats
from bayesreg.reporting.context import Context
from bayesreg.reporting.page.panels import (
    BLUE,
    CHAINS,
    GREY,
    INK,
    ORANGE,
    Gallery,
    Panel,
    finished,
    new_axes,
    without_height,
)
from bayesreg.specification.priors.hyperparameters import Unknowns
from bayesreg.specification.simulate import observation_model, prior_draws

_REPLICATES = 25
_MOST_PRIOR_NUMBERS = 10**7  # Draws times coefficients.
_MOST_TRACED = 300  # Draws of one chain.
_MOST_CHAINS = 8
_LEAST_DRAWS = 20
_LEAST_ROWS = 5
_SIMULATED = "Simulated data beside the real"
_WIDEST = 1e3  # How far a window follows a vague prior, in multiples of the posterior's size.
_VAST = 1e150  # A vague prior's draws can overflow.


def _drawn(
    plot: Callable[..., Any],
    groups: Mapping[str, Any],
    overlay: Mapping[str, Any],
    colours: list[str] | None = None,
    **options: Any,
) -> Axes:
    """Run one of ArviZ's plots on new axes, with a line for each coordinate in `overlay`."""
    ax = new_axes()
    canvas = {"/": {"figure": np.array(ax.figure, dtype=object)}, "plot": {"x": np.array(ax)}}
    lines = xr.DataArray(np.zeros([len(each) for each in overlay.values()]), dict(overlay))
    aesthetics = {"color": colours} if colours else {}
    collection = arviz_plots.PlotCollection(
        xr.Dataset({"x": lines}),
        xr.DataTree.from_dict({name: xr.Dataset(part) for name, part in canvas.items()}),
        aes={"color" if colours else "overlay": list(overlay)} if overlay else {},
        backend="matplotlib",
        **aesthetics,
    )
    visuals = {"title": False, **options.pop("visuals", {})}
    plot(xr.DataTree.from_dict(groups), plot_collection=collection, visuals=visuals, **options)
    ax.figure.legends.clear()  # The line above the panels explains the colours.
    return ax


def _group(
    values: Floats, dims: tuple[str, ...] = ("chain", "draw", "row"), name: str = "x"
) -> Any:
    coords = {dim: np.arange(size) for dim, size in zip(dims, values.shape, strict=False)}
    return xr.Dataset({name: (list(coords), values)}, coords)


def chains(context: Context, slowest: list[str]) -> list[Gallery]:
    """Trace and rank plots of the unknowns named."""
    diverging = context.sampled.sampler_stats["diverging"][:_MOST_CHAINS]
    count, length = diverging.shape
    if length < _LEAST_DRAWS:
        return []
    each, colours = {"chain": np.arange(count)}, (CHAINS * 2)[:count]
    traces, ranks = [], []
    step = -(-length // _MOST_TRACED)  # A panel has no room for more draws.
    # Each draw that is shown stands for those skipped after it, so that no divergence is lost.
    diverging = np.logical_or.reduceat(diverging, np.arange(0, length, step), axis=1)
    for name in slowest:
        groups = {
            "posterior": _group(context.chains[name][:_MOST_CHAINS, ::step]),
            "sample_stats": _group(diverging, name="diverging"),
        }
        visuals: dict[str, Any] = {"trace": {"width": 0.5, "alpha": 0.7}}
        ax = _drawn(arviz_plots.plot_trace, groups, each, colours, visuals=visuals)
        ax.set_xlabel(f"draws, one in every {step}" if step > 1 else "draws")
        traces.append(finished(ax, name))
        if count > 1:
            visuals = {"ecdf_lines": {"width": 1}, "remove_axis": False}
            ax = _drawn(arviz_plots.plot_rank, groups, each, colours, visuals=visuals)
            for mark in (*ax.texts, *ax.collections):  # R̂ and ESS give the verdict on mixing.
                mark.remove()
            ax.axhline(0, color=GREY, linewidth=0.8, zorder=0)
            ax.set_xlabel("share of all the draws")
            ranks.append(finished(ax, name))
    of_traces = (
        "The sampler's path through the unknowns that it explored most slowly. Each colour is one "
        "independent run, or chain. Together they should form an even band, with no drift and no "
        "flat stretch."
    )
    if diverging.any():
        of_traces += " Ticks below mark divergences: steps at which the sampler lost its way."
    of_ranks = (
        "How much more of one chain lies below each value than of all the chains together. The "
        "lines should wander about zero. One that arches far from the rest is a chain that keeps "
        "to a region of its own."
    )
    galleries = [Gallery("Traces", of_traces, traces), Gallery("Ranks", of_ranks, ranks)]
    return [gallery for gallery in galleries if gallery.panels]


def prior_and_posterior(context: Context) -> Gallery:
    title = "Prior against posterior"
    if not context.sampled.resolved.proper:
        return Gallery(title, "A flat prior cannot be drawn from, so there is nothing to show.", [])
    count, panels = np.clip(_MOST_PRIOR_NUMBERS // len(context.sampled.names), 50, 1_000), []
    prior = _prior(context, int(count))
    for name in context.featured:
        before, after = context.one(prior, name), context.chains[name]
        low, high = _window(before, after)
        groups = {
            "prior": _group(_cropped(before, low, high)[None]),
            "posterior": _group(_cropped(after, low, high)),
        }
        ax = _drawn(
            arviz_plots.plot_prior_posterior,
            groups,
            {"group": ["prior", "posterior"]},
            [GREY, BLUE],
            kind="ecdf",
        )
        panels.append(finished(_cumulative(ax, low, high), name))
    reading = (
        "The probability that an unknown lies below each value, before the data (the prior, in "
        "grey) and after (the posterior, in blue). A steep blue step means that the data decided. "
        "If the lines coincide, the prior did. If the step lies beyond the grey line's rise, the "
        "prior did not expect it."
    )
    return Gallery(title, reading, panels)


def predictive(context: Context) -> Gallery:
    rows, draws = context.rows, context.sampled
    if len(rows) < _LEAST_ROWS:
        return Gallery(_SIMULATED, "There are too few rows to draw a distribution.", [])
    rng = np.random.default_rng(draws.seed)
    some = rng.choice(draws.draw_count, _REPLICATES)
    posterior = {name: values[some] for name, values in draws.pooled.items()}
    panels = [_replicates(context, posterior, "posterior", rng), _pit(context)]
    reading = (
        "Black is the distribution of the observed response, and each pale line is that of a data "
        "set simulated from the model. After fitting, black should look like one of them"
    )
    if draws.resolved.proper:
        panels.insert(0, _replicates(context, _prior(context, _REPLICATES), "prior", rng))
        reading += "; before fitting, it need only lie among them"
    reading += (
        ". The last chart asks whether 10% of the rows fall below their predicted 10% point, 20% "
        "below their 20% point, and so on. It should stay near zero, and orange marks a clear "
        "departure. Down and then up means that the intervals are too wide for most rows; up and "
        "then down, too narrow."
    )
    return Gallery(_SIMULATED, f"{reading} {context.subsample}", panels)


def _replicates(
    context: Context, unknowns: Unknowns, stage: str, rng: np.random.Generator
) -> Panel:
    observed, group = context.rows.response.values, f"{stage}_predictive"
    with np.errstate(all="ignore"):
        simulated = observation_model(context.sampled.resolved, context.rows, unknowns).simulate(
            rng
        )
    low, high = _window(simulated, observed)
    # A kernel estimate needs many distinct values, and tails that stay near.
    smooth = stage == "posterior" and len(np.unique(observed)) >= 30
    smooth &= bool(np.ptp(simulated) < 4 * np.ptp(observed))
    groups = {
        group: _group((simulated if smooth else _cropped(simulated, low, high))[None]),
        "observed_data": _group(observed, ("row",)),
    }
    colour = BLUE if stage == "posterior" else GREY
    ax = _drawn(
        arviz_plots.plot_ppc_dist,
        groups,
        {"sample": np.arange(_REPLICATES)},
        group=group,
        kind="kde" if smooth else "ecdf",
        num_samples=_REPLICATES,
        visuals={
            "predictive_dist": {"color": colour, "width": 0.8},
            "observed_dist": {"color": INK},
            "remove_axis": False,
        },
    )
    if smooth:
        without_height(ax)
    else:
        _cumulative(ax, low, high)
    ax.set_xlabel(context.response)
    when = "before fitting" if stage == "prior" else "after fitting"
    return finished(ax, f"{stage.capitalize()} predictive", when)


def _pit(context: Context) -> Panel:
    pit = np.clip(special.ndtr(context.residuals.scores[context.shown]), 1e-12, 1 - 1e-12)
    ax = _drawn(
        arviz_plots.plot_ecdf_pit,
        {"loo_pit": _group(pit, ("row",))},
        {},
        group="loo_pit",
        sample_dims=["row"],
        visuals={
            "p_value_text": False,
            "xlabel": False,
            "ecdf_lines": {"color": BLUE},
            "suspicious_points": {"color": ORANGE, "size": 9, "marker": "o", "rasterized": True},
        },
    )
    ax.set(xlabel="predicted share below", ylabel="actual less predicted")
    return finished(ax, "LOO-PIT", "each row predicted without itself")


def _prior(context: Context, count: int) -> dict[str, Floats]:
    with np.errstate(all="ignore"):
        return prior_draws(
            context.sampled.resolved, count, np.random.default_rng(context.draws.seed)
        )


def _window(broad: Floats, kept: Floats) -> tuple[float, float]:
    """A range that holds the bulk of `broad`, and nearly all of `kept`."""
    finite = np.clip(np.nan_to_num(broad), -_VAST, _VAST)
    low, high = np.quantile(kept, [0.001, 0.999])
    reach = _WIDEST * max(abs(low), abs(high)) or _VAST
    first, last = np.clip(np.quantile(finite, [0.03, 0.97]), -reach, reach)
    low, high = min(low, first), max(high, last)
    margin = max(0.03 * (high - low), 1e-12 * abs(high), 1e-300)
    return low - margin, high + margin


def _cropped(values: Floats, low: float, high: float) -> Floats:
    """A cumulative curve stays true within a window when far values are drawn in to its sides."""
    margin = 0.02 * (high - low)
    return np.clip(np.nan_to_num(values), low - margin, high + margin)


def _cumulative(ax: Axes, low: float, high: float) -> Axes:
    ax.set(xlim=(low, high), ylim=(-0.02, 1.02), yticks=[0, 0.5, 1], ylabel="share below")
    return ax
