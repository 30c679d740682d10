"""From a result to the records that are saved of it."""

import os
from dataclasses import fields, replace
from typing import Any

import numpy as np

from bayesreg.errors import BayesregWarning, warn
from bayesreg.exact.summary.summary import Summary
from bayesreg.results.draws import Draws
from bayesreg.results.fit import Fit
from bayesreg.results.inference_data import to_tree
from bayesreg.results.result import Result
from bayesreg.storage.contents import SavedDraws, SavedFit
from bayesreg.storage.saved import write_saved

MAX_POINTWISE_CELLS = 2_000_000
"""Past this many draws × rows, ArviZ's part of the file leaves out what it holds for each row."""


class KeptRowsWarning(BayesregWarning):
    """An exact fit was saved together with its rows."""


def save(result: Result, path: str | os.PathLike[str]) -> None:
    if isinstance(result, Draws):
        draws = replace(result, rows=result.rows.anonymous())
        write_saved(
            path, draws.description, draws.design, _fields_of(draws, SavedDraws), _netcdf(draws)
        )
        return
    assert isinstance(result, Fit)
    summary = _anonymous(result.row_summary)
    contents = replace(_fields_of(result, SavedFit), row_summary=summary)
    write_saved(path, result.description, result.design, contents)
    if reason := _why_it_holds_rows(summary):
        warn(
            f"{path} holds the fitted rows themselves, or nearly so, since {reason}. "
            "Share it only with those who may see the data.",
            KeptRowsWarning,
        )


def _anonymous(summary: Summary) -> Summary:
    cells, offsets = (each and each.anonymous() for each in (summary.cells, summary.offsets))
    return replace(summary, cells=cells, offsets=offsets)


def _why_it_holds_rows(summary: Summary) -> str | None:
    if summary.cells and summary.cells.rows.series:
        return "correlated noise allows no shorter summary"
    if summary.cells and np.count_nonzero(summary.cells.counts) > max(summary.rows / 2, 1):
        return "few rows share their level of noise"
    return "the model has as many columns as rows" if 0 < summary.rows <= summary.width else None


def _fields_of(result: Result, record: Any) -> Any:
    return record(**{field.name: getattr(result, field.name) for field in fields(record)})


def _netcdf(draws: Draws) -> memoryview:
    """ArviZ's part. It is made in memory, where HDF5 cannot meet a full disk."""
    if 0 < draws.rows_used * draws.draw_count <= MAX_POINTWISE_CELLS:
        tree = draws.to_arviz()
    else:
        nothing = draws.rows.take(slice(0))
        tree = to_tree(
            draws.resolved_priors, nothing, draws.unknowns, draws.sampler_stats, draws.seed
        )
        tree = tree.drop_nodes([name for name, group in tree.children.items() if "t" in group])
    contents: memoryview = tree.to_netcdf(engine="h5netcdf")
    return contents
