"""Draws, exact or sampled, as the DataTree that ArviZ reads."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesreg.common.validation import check_count
from bayesreg.errors import warn
from bayesreg.exact.correlation.residuals import given_other_rows
from bayesreg.posterior.interface import Posterior
from bayesreg.specification.priors.blocks import HorseshoeBlock
from bayesreg.specification.priors.hyperparameters import Unknowns, variable_name
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Rows
from bayesreg.specification.simulate import log_prior, prior_draws

MAX_CELLS = 40_000_000
"""The most draws × rows in one group: 320 MB."""

LEAST_DRAWS = 100
"""Thinning stops here, in each chain."""

_PRIOR_DRAWS = 500


def to_tree(
    posterior: Posterior, rows: Rows, drawn: Unknowns, stats: Mapping[str, Any], seed: int
) -> Any:
    """An `xarray.DataTree` from draws and a sampler's statistics, of shape (chain, draw, ...).

    The response is `t`, along `row`, and its log-likelihood is given the other rows. The prior's
    groups are there if the priors are proper. Past `MAX_CELLS` the draws are thinned.
    """
    import xarray as xr

    chains, draws, _ = drawn["w"].shape
    step = _thinning(chains, draws, len(rows))
    drawn = {name: values[:, ::step] for name, values in drawn.items()}
    resolved, rng = posterior.resolved, np.random.default_rng(seed)
    each = given_other_rows(resolved, rows, drawn).log_probability(rows.response)
    groups: dict[str, Mapping[str, Any]] = {
        "posterior": _as_reported(resolved, drawn),
        "sample_stats": {name: values[:, ::step] for name, values in stats.items()},
        "posterior_predictive": {"t": resolved.observations(rows, drawn).simulate(rng)},
        "log_likelihood": {"t": each * rows.response.n_rows},
    }
    if resolved.proper:
        prior = prior_draws(resolved, (1, min(_PRIOR_DRAWS, MAX_CELLS // max(len(rows), 1))), rng)
        with np.errstate(all="ignore"):  # A vague prior's draws can overflow.
            groups["prior"] = _as_reported(resolved, prior)
            simulated = resolved.observations(rows, prior).simulate(rng)
            groups["prior_predictive"] = {"t": simulated}
        groups["log_prior"] = log_prior(resolved, drawn)

    axes = _axes(resolved, rows)
    tree = {name: _dataset(group, axes) for name, group in groups.items() if group}
    by_row = {"observed_data": {"t": rows.response.values}}
    if inputs := posterior.design.numeric_inputs:
        names = ("row(input)" if name == "row" else variable_name(name) for name in inputs)
        by_row["constant_data"] = dict(zip(names, rows.inputs.T, strict=True))
    for name, group in by_row.items():
        tree[name] = xr.Dataset({k: ("row", x.copy()) for k, x in group.items()}, dict([axes["t"]]))
    return xr.DataTree.from_dict(tree)


def _thinning(chains: int, draws: int, rows: int) -> int:
    room = MAX_CELLS // max(chains * rows, 1)
    if draws <= room:
        return 1
    most = MAX_CELLS // (chains * min(draws, LEAST_DRAWS))
    remedy = "Use summary, predict and loo, which have no such limit."
    check_count(rows, most, "rows for to_arviz, which keeps a value for every draw and row", remedy)
    step = -(-draws // room)
    warn(f"With {rows:,} rows, to_arviz keeps one draw in {step}, to bound its memory.")
    return step


def _as_reported(resolved: ResolvedModel, unknowns: Unknowns) -> Unknowns:
    if resolved.cutpoints:  # Draws hold those of the centred columns.
        reported = resolved.cutpoints.reported(unknowns).values()
        unknowns = {**unknowns, "cutpoints": np.stack(list(reported), axis=-1)}
    return {**unknowns, "beta": unknowns["sigma"] ** -2} if "sigma" in unknowns else unknowns


def _axes(resolved: ResolvedModel, rows: Rows) -> dict[str, tuple[str, Any]]:
    """The name and the labels of each vector's last axis."""
    # Labels that repeat, or that netCDF cannot hold, give way to positions.
    numbered = rows.index.dtype.kind == "i" and rows.index.is_unique
    axes = {
        "w": ("term", list(resolved.names)),
        "t": ("row", np.array(rows.index if numbered else range(len(rows)), dtype=int)),
    }
    for name, part in {"cutpoints": resolved.cutpoints, "zeros": resolved.zeros}.items():
        if part:
            axes[name] = (f"{name}_term", list(part.names))
    if resolved.noise.curve:
        axes["gamma"] = ("noise_term", list(resolved.noise.curve.gamma.columns))
    for block in resolved.blocks:
        if isinstance(block, HorseshoeBlock):
            local = block.names[2]
            axes[local] = (f"{local}_term", [resolved.names[j] for j in block.columns])
    return axes


def _dataset(group: Mapping[str, Any], axes: Mapping[str, tuple[str, Any]]) -> Any:
    import xarray as xr

    variables, coords = {}, dict[str, Any]()
    for name, values in group.items():
        labels = {"chain": np.arange(values.shape[0]), "draw": np.arange(values.shape[1])}
        labels |= [axes[name]] if values.ndim > 2 else []
        variables[name] = (list(labels), np.require(values, requirements=["O", "W"]))
        coords |= labels
    return xr.Dataset(variables, coords, attrs={"sample_dims": ["chain", "draw"]})
