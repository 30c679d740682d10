"""Simulation-based calibration: does an engine's posterior hold the truth as often as it says?

Draw the unknowns from the prior, simulate responses and refit. If the engine is right, the rank of
each true value among the posterior draws is uniform. The log-likelihood of all the rows is ranked
too: it shows faults in the dependence, and an engine that ignores the data.
"""

from dataclasses import dataclass, field
from functools import cached_property
from html import escape
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.common.arrays import Floats

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LEVEL = 0.001
"""The chance that a correct engine fails, over all quantities together."""

_PANELS = 12


@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """The outcome of `calibrate`.

    `ranks` has a row for each simulation and a column for each quantity: the share of the
    posterior draws below the true value, with ties broken at random, so that it is uniform on
    (0, 1). `divergent` counts the refits that had a divergence. `from_data` says whether the
    priors or the basis, which were held fixed, came from the data.
    """

    ranks: pd.DataFrame
    engine: str
    seed: int
    from_data: bool
    divergent: int = field(default=0, kw_only=True)

    @property
    def simulations(self) -> int:
        return len(self.ranks)

    @property
    def passed(self) -> bool:
        """A correct engine fails once in 1,000 runs at most."""
        return bool(self.table["passed"].all())

    @property
    def table(self) -> pd.DataFrame:
        """For each quantity, how often its central intervals held the truth, and the rank test.

        `p_value` is not adjusted for the number of quantities; `passed` is. `fault` says what is
        wrong with the posterior where it failed.
        """
        return self._table.copy()

    @cached_property
    def _table(self) -> pd.DataFrame:
        ranks = self.ranks.to_numpy()
        tests = _tests(ranks)
        p_value = np.minimum(len(tests.columns) * tests.min(axis=1).to_numpy(), 1)
        passed = p_value >= LEVEL / ranks.shape[1]
        columns = {f"coverage_{n}": (np.abs(ranks - 0.5) < n / 200).mean(axis=0) for n in (50, 90)}
        # A shift or a wrong spread also moves Kolmogorov's distance, and is the plainer cause.
        plain = tests.drop(columns="misshapen")
        explained = len(tests.columns) * plain.min(axis=1) < LEVEL / ranks.shape[1]
        fault = np.where(passed, "", np.where(explained, plain.idxmin(axis=1), "misshapen"))
        columns |= {"p_value": p_value, "passed": passed, "fault": fault}
        return pd.DataFrame(columns, self.ranks.columns.rename("quantity"))

    @property
    def message(self) -> str:
        """The outcome in words."""
        table = self._table.sort_values("p_value", kind="stable")
        engine = "The exact engine" if self.engine == "exact" else "The sampler"
        if self.passed:
            text = (
                f"{engine} passed: in {self.simulations:,} simulations, the intervals of all "
                f"{len(table)} quantities held the true values as often as they should."
            )
        else:
            failed = table[~table["passed"]]
            text = (
                f"{engine} failed for {len(failed)} of {len(table)} quantities in "
                f"{self.simulations:,} simulations. At worst, the posterior of {failed.index[0]} "
                f"is {failed['fault'].iloc[0]}: its 90% interval held the truth "
                f"{failed['coverage_90'].iloc[0]:.0%} of the time."
            )
        if self.divergent:
            text += f" {self.divergent:,} of the refits had divergences."
        if self.from_data:
            text += " The default priors or the basis came from the data, and were held fixed."
        return text

    def plot(self) -> "Figure":
        """Each quantity's ECDF of ranks, less the uniform one. Past 12, the worst are drawn.

        A calibrated curve is inside the band at 99% of its points. A hump means that the
        posterior is too high and a dip too low; a hump and then a dip, that it is too narrow.
        """
        from matplotlib import pyplot
        from scipy.stats import binom

        shown = np.sort(np.argsort(self._table["p_value"].to_numpy(), kind="stable")[:_PANELS])
        down = -(-len(shown) // 4)
        across, count = -(-len(shown) // down), self.simulations
        figure = pyplot.figure(figsize=(2.6 * across + 1, 2 * down + 0.8), layout="constrained")
        levels = np.linspace(0, 1, 201)
        low, high = np.array(binom.interval(0.99, count, levels)) / count - levels
        ax = None
        for place, column in enumerate(shown, 1):
            ax = figure.add_subplot(down, across, place, sharey=ax)
            row = self._table.iloc[column]
            ecdf = np.searchsorted(np.sort(self.ranks.iloc[:, column]), levels) / count
            ax.fill_between(levels, low, high, color="0.88", linewidth=0)
            ax.plot(levels, ecdf - levels, color="C0" if row["passed"] else "C3")
            title = f"{row.name}: {row['fault']}" if row["fault"] else row.name
            ax.set_title(title, fontsize="medium", parse_math=False)
            ax.set(xlim=(0, 1), xticks=[0, 0.5, 1])
            ax.tick_params(labelleft=place % across == 1 or across == 1)
        figure.supxlabel("rank of the truth among the draws", fontsize="medium")
        figure.supylabel("ECDF − uniform", fontsize="medium")
        return figure

    def _shown(self) -> pd.DataFrame:
        table = self._table.rename_axis(None)
        text = {f"{n}% covers": table[f"coverage_{n}"].map("{:.0%}".format) for n in (50, 90)}
        verdict = table["fault"].replace("", "ok")
        return pd.DataFrame({**text, "p": table["p_value"].map("{:.2g}".format), "": verdict})

    def __repr__(self) -> str:
        return f"{self.message}\n\n{self._shown().to_string(max_rows=60)}"

    def _repr_html_(self) -> str:
        body = f"<p>{escape(self.message)}</p>{self._shown().to_html(max_rows=60)}"
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def _tests(ranks: Floats) -> pd.DataFrame:
    """p-values for each quantity, by fault. Each holds for any number of simulations.

    The ranks' normal scores have a normal sum and a χ² scatter. Kolmogorov's distance is
    there for any other departure.
    """
    count, scores = len(ranks), special.ndtri(ranks)
    shift, squares = scores.sum(axis=0) / np.sqrt(count), count * scores.var(axis=0)
    gaps = np.sort(ranks, axis=0) - (np.arange(count)[:, None] + 0.5) / count
    distance = np.abs(gaps).max(axis=0) + 0.5 / count
    return pd.DataFrame(
        {
            "too high": special.ndtr(shift),
            "too low": special.ndtr(-shift),
            "too narrow": special.chdtrc(count - 1, squares),
            "too wide": special.chdtr(count - 1, squares),
            "misshapen": 2 * special.smirnov(count, distance),
        }
    )
