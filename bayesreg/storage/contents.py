"""What a saved file holds, as records. Fields have the names that they have in a result."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components

from bayesreg.common.arrays import Floats
from bayesreg.exact.propagation.passes import Streamed
from bayesreg.exact.summary.summary import Summary
from bayesreg.specification.description import Description, is_gaussian
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.design.left_side import settled_likelihood
from bayesreg.specification.noise.model import VisitCorrelations
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Rows
from bayesreg.storage.archive import Damaged

_LARGEST_LOG = 745  # Of any positive double, in size.
_UNSUITED = "the rows do not suit the columns"


@dataclass(frozen=True)
class SavedFit:
    resolved_priors: ResolvedModel
    row_summary: Summary
    forget: float | None
    batches: tuple[int, ...] = ()
    files: tuple[int, ...] = ()
    streamed: Streamed | None = None

    def check(self, model: Description, design: AnyDesign) -> None:
        _check_priors(self.resolved_priors, model, design)
        summary, width = self.row_summary, len(design.layout.fixed_columns)
        inputs = (len(design.numeric_inputs),)
        kept = summary.cells is not None and summary.cells.keeps_rows
        sources = kept + is_gaussian(model) + bool(self.streamed)
        _require(sources == 1, "its rows do not suit its likelihood")
        _check_series(summary.cells.rows if summary.cells else None, self.resolved_priors)
        if self.streamed:
            factor = self.streamed.stand_ins.factor
            _require(factor.shape == summary.factor.shape and np.isfinite(factor).all(), _UNSUITED)
        for cells in filter(None, (summary.cells, summary.offsets)):
            _check_rows(cells.rows, design, own=cells.unreduced)
            _require(cells.ones.shape == cells.counts.shape == (len(cells.rows),), _UNSUITED)
        _require(
            summary.origin.shape == (width + 1,)
            and summary.factor.shape == (width + 2, width + 2)
            and summary.width == len(design.layout.names)
            and summary.low.shape == summary.high.shape == inputs
            and (summary.two_valued is None or (len(summary.two_valued),) == inputs),
            "the summary of the rows does not suit the columns",
        )
        _require(
            np.isfinite(summary.factor).all()
            and summary.count >= 0
            and (summary.count <= summary.rows + 1 or not is_gaussian(model))
            and abs(summary.log_weights) <= _LARGEST_LOG * summary.rows
            and min(summary.rows, summary.dropped) >= 0
            and (self.forget is None or 0 < self.forget <= 1),
            "the summary of the rows holds impossible numbers",
        )


@dataclass(frozen=True)
class SavedDraws:
    resolved_priors: ResolvedModel
    rows: Rows
    unknowns: Mapping[str, Floats]
    sampler_stats: Mapping[str, NDArray[Any]]
    sampler_settings: Mapping[str, Any]

    def check(self, model: Description, design: AnyDesign) -> None:
        _check_priors(self.resolved_priors, model, design)
        _check_rows(self.rows, design)
        _check_series(self.rows, self.resolved_priors)
        w = self.unknowns.get("w", np.empty(0))
        arrays = (*self.unknowns.values(), *self.sampler_stats.values())
        _require(
            w.shape[2:] == (self.rows.width,) and all(x.shape[:2] == w.shape[:2] for x in arrays),
            "the draws differ in shape",
        )
        theta = self.resolved_priors.theta
        needed = theta.named(np.zeros((0, theta.size)))
        _require(needed.keys() <= self.unknowns.keys(), "some unknowns have no draws")
        _require(isinstance(self.sampler_settings.get("seed"), int), "the draws have no seed")


type Contents = SavedFit | SavedDraws


def _check_priors(resolved: ResolvedModel, model: Description, design: AnyDesign) -> None:
    likelihood = settled_likelihood(model.likelihood, design.response_levels)
    cutpoints, zeros = resolved.cutpoints, resolved.zeros
    _require(
        (resolved.likelihood, resolved.censored) == (likelihood, bool(model.censoring))
        and (cutpoints and cutpoints.labels) == getattr(likelihood, "cutpoint_names", None)
        and (not cutpoints or 0 <= cutpoints.anchor < len(cutpoints.mean))
        and bool(zeros) == bool(getattr(likelihood, "zeros", None))
        and (not zeros or (zeros.name, zeros.columns[1:]) == ("zeros", design.noise_names)),
        "its priors are not those of its likelihood",
    )
    width = len(design.layout.names)
    columns = np.concatenate([[], *(block.columns.ravel() for block in resolved.blocks)])
    _require(
        np.array_equal(np.sort(columns), np.arange(width)),
        "the priors do not cover each column once",
    )
    if (projection := resolved.projection) is not None:
        _require(projection.shape == (width, width), "the priors' projection has the wrong shape")
        # With a circle of columns, no order makes P triangular.
        parts, _ = connected_components(projection, connection="strong")
        _require(
            parts == width and not projection.diagonal().any(), "a column is taken from itself"
        )


def _check_rows(rows: Rows, design: AnyDesign, own: bool = True) -> None:
    """Rows that are not the data's `own` are combinations of them, and have no inputs."""
    count, response = len(rows.index), rows.response
    by_row = (rows.weights, rows.offset, *(getattr(response, x.name) for x in fields(response)))
    _require(
        rows.fixed_phi.ndim == 2
        and (len(rows.fixed_phi), rows.width) == (count, len(design.layout.names))
        and all(each is None or each.shape == (count,) for each in by_row)
        and (not own or rows.inputs.shape == (count, len(design.numeric_inputs))),
        _UNSUITED,
    )
    for group in rows.groups:
        _require(
            group.codes.shape == (count,)
            and group.values.shape == (count, len(group.term.effects))
            and (group.codes < len(group.term.levels)).all(),
            f"the rows do not suit the levels of {group.term.label}",
        )


def _check_series(rows: Rows | None, resolved: ResolvedModel) -> None:
    series, correlation = None if rows is None else rows.series, resolved.noise.correlation
    _require((series is None) == (correlation is None), "its rows do not suit its correlation")
    if series and isinstance(correlation, VisitCorrelations):
        known = correlation.effects and (correlation.numbers(series.places) >= 0).all()
        _require(known, "its rows have visits that its priors lack")


def _require(condition: Any, fault: str) -> None:
    if not condition:
        raise Damaged(fault)
