"""From a result to the records that are saved of it."""

import os
from dataclasses import replace

import numpy as np

from bayesreg.errors import BayesregWarning, warn
from bayesreg.exact.summary.summary import Summary
from bayesreg.posterior.draws import McmcPosterior
from bayesreg.posterior.fitted import FittedPosterior
from bayesreg.results.inference_data import tree_of_chains
from bayesreg.specification.rows import Rows
from bayesreg.storage.contents import SavedDraws, SavedFit
from bayesreg.storage.saved import write_saved

MAX_POINTWISE_CELLS = 2_000_000
"""Past this many draws × rows, ArviZ's part of the file leaves out what it holds for each row."""


class KeptRowsWarning(BayesregWarning):
    """An exact fit was saved together with its rows."""


def save_draws(posterior: McmcPosterior, path: str | os.PathLike[str]) -> None:
    rows = posterior.rows.anonymous()
    sampler = posterior.sampler_stats, posterior.sampler_settings
    contents = SavedDraws(posterior.resolved, rows, posterior.unknowns, *sampler)
    write_saved(path, posterior.description, posterior.design, contents, _netcdf(posterior, rows))


def save_fit(posterior: FittedPosterior, path: str | os.PathLike[str]) -> None:
    summary = _anonymous(posterior.row_summary)
    history = posterior.forget, posterior.batches, posterior.files, posterior.streamed
    contents = SavedFit(posterior.resolved, summary, *history)
    write_saved(path, posterior.description, posterior.design, contents)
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
    if summary.cells and summary.cells.keeps_rows:
        return "its likelihood allows no shorter summary"
    if summary.cells and summary.cells.rows.series:
        return "correlated noise allows no shorter summary"
    if summary.cells and np.count_nonzero(summary.cells.counts) > max(summary.rows / 2, 1):
        return "few rows share their level of noise"
    return "the model has as many columns as rows" if 0 < summary.rows <= summary.width else None


def _netcdf(posterior: McmcPosterior, rows: Rows) -> memoryview:
    """ArviZ's part. It is made in memory, where HDF5 cannot meet a full disk."""
    if 0 < len(rows) * posterior.draw_count <= MAX_POINTWISE_CELLS:
        tree = tree_of_chains(posterior, rows)
    else:
        tree = tree_of_chains(posterior, rows.take(slice(0)))
        tree = tree.drop_nodes(
            [name for name, group in tree.children.items() if "row" in group.dims]
        )
    contents: memoryview = tree.to_netcdf(engine="h5netcdf")
    return contents
