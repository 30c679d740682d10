"""A sampled posterior, as users hold it."""

import os
from typing import Any

from bayesreg.posterior.draws import McmcPosterior
from bayesreg.results.inference_data import to_tree
from bayesreg.results.result import M, Result
from bayesreg.storage.saved import write_saved

MAX_POINTWISE_CELLS = 2_000_000
"""Past this many draws × rows, ArviZ's part of the file leaves out what it holds for each row."""


class Draws(Result[M, McmcPosterior]):
    """Draws from the posterior, as `Model.sample` returns them.

    Every answer is an average over the draws, so it has Monte Carlo error, but asking twice gives
    the same numbers. The draws keep their rows: `loo` and `to_arviz` need no data.

    >>> import bayesreg as br
    >>> model = br.Model("y ~ 1", prior=br.Flat(), noise=br.Known(sd=2))
    >>> model.sample({"y": [1, 2, 4, 5]}, seed=1).mean.round().to_dict()
    {'Intercept': 3.0}
    """

    @property
    def seed(self) -> int:
        """Passing this to `sample`, with the same other arguments, repeats these draws."""
        return int(self._posterior.sampler_settings["seed"])

    def to_arviz(self, data: Any = None, target: Any = None, *, weights: Any = None) -> Any:
        """An `xarray.DataTree` for ArviZ, with `w` along `term` and the response `t` along `row`.

        It has the sampler's statistics, the posterior predictive and the log-likelihood, and the
        prior's groups if that is proper. Any data given must be the sampled rows.
        """
        posterior, rows = self._posterior, self._posterior.fitted_rows(data, target, weights)
        return to_tree(posterior, rows, posterior.unknowns, posterior.sampler_stats, self.seed)

    def save(self, path: str | os.PathLike[str]) -> None:
        posterior, rows = self._posterior, self._posterior.rows.anonymous()
        if len(rows) * posterior.draw_count > MAX_POINTWISE_CELLS:
            rows = rows.take(slice(0))
        tree = to_tree(posterior, rows, posterior.unknowns, posterior.sampler_stats, self.seed)
        if not len(rows):
            tree = tree.drop_nodes([name for name in tree.children if "row" in tree[name].dims])
        # ArviZ's part is made in memory, where HDF5 cannot meet a full disk.
        write_saved(path, posterior, tree.to_netcdf(engine="h5netcdf"))
