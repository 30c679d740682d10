"""Answers that are worked out from draws, with their Monte Carlo error."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Floats
from bayesreg.common.validation import whole
from bayesreg.errors import BayesregError, listing, suggestion
from bayesreg.posterior.empirical import Empirical
from bayesreg.posterior.interface import Posterior
from bayesreg.posterior.marginals import COLUMNS, central
from bayesreg.specification.simulate import scalars

_BATCHES = 40
_LEAST_TAIL = 20  # Draws.
# Past these Pareto shapes, draws cannot give the sd, and the mean (Vehtari and others, 2024).
_HEAVIEST_FOR_SD, _HEAVIEST_FOR_MEAN = 0.5, 0.7


def summarised(draws: Mapping[str, Floats], prob: float) -> pd.DataFrame:
    """The `COLUMNS` of each quantity, and `mcse`, the Monte Carlo standard error of its mean.

    That comes from the means of consecutive batches, so it allows for a chain's autocorrelation.
    """
    rows = []
    for values in draws.values():
        batches = [batch.mean() for batch in np.array_split(values, min(_BATCHES, len(values)))]
        mcse = np.std(batches, ddof=1) / np.sqrt(len(batches))
        rows.append([values.mean(), values.std(), *np.quantile(values, central(prob)), mcse])
    return pd.DataFrame(rows, list(draws), [*COLUMNS, "mcse"])


def held_together(draws: Empirical, centre: Floats, ends: Floats, prob: float) -> Floats:
    """Stretch the ends (2, N) of intervals from their centres until all hold in `prob` of draws."""
    reach, farthest = ends - centre, np.zeros(draws.draws)
    units = np.where(reach != 0, reach, np.inf)
    for some in draws.pieces:
        away = draws.values(some) - centre[some]
        stretch = np.maximum(away / units[0, some], away / units[1, some])
        farthest = np.maximum(farthest, stretch.max(axis=1))
    return np.asarray(centre + max(np.quantile(farthest, prob), 1) * reach)


class NamedDraws(Mapping[str, Floats]):
    """Draws (S,) under each name in the summary. A model may have a million, so few are drawn."""

    def __init__(self, posterior: Posterior, seed: int) -> None:
        self._posterior, self._seed, layout = posterior, seed, posterior.design.layout
        drawn = posterior.sample_of(layout.fixed_columns, seed)
        whole = posterior.resolved.cutpoints  # These are reported with the help of all of w.
        self._others = scalars(
            posterior.resolved, posterior.sample_of(None, seed) if whole else drawn
        )
        self._drawn = dict(
            zip((layout.names[j] for j in layout.fixed_columns), drawn["w"].T, strict=True)
        )
        self._names = dict.fromkeys([*layout.names, *self._others])
        self.count = len(drawn["w"])

    def __getitem__(self, name: str) -> Floats:
        if name not in self._names:
            choices = [*self._others, *self._posterior.design.layout.names[:1_000]]
            raise BayesregError(
                f"The summary has no row {name!r}.{suggestion(str(name), choices)} "
                f"Its rows are {listing(choices, 30)}."
            )
        if name not in self._others and name not in self._drawn:
            self._draw_term_of(name)
        return (self._others if name in self._others else self._drawn)[name].copy()

    def _draw_term_of(self, name: str) -> None:
        """Add a group's effect, and those near it. The same seed gives the same joint draws."""
        names = self._posterior.design.layout.names
        start = names.index(name) // 1_000 * 1_000
        columns = np.arange(start, min(start + 1_000, len(names)))
        draws = self._posterior.sample_of(columns, self._seed)["w"].T
        self._drawn |= zip(names[start : start + 1_000], draws, strict=True)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def derive(
    posterior: Posterior, function: Callable[..., Any], prob: float, seed: int
) -> pd.DataFrame:
    if not callable(function):
        raise BayesregError("derive takes a function of draws, like lambda d: d['x'] / d['sigma'].")
    draws = NamedDraws(posterior, whole(seed, "seed", 0))
    returned = function(draws)
    named = returned if isinstance(returned, Mapping) else {"derived": returned}
    values = {name: np.asarray(each, dtype=float) for name, each in named.items()}
    for name, each in values.items():
        if each.shape != (draws.count,):
            raise BayesregError(
                f"The function must give one value for each of the {draws.count:,} draws, or a "
                f"dict of such arrays. It gave the shape {each.shape}."
            )
        if undefined := np.count_nonzero(~np.isfinite(each)):
            raise BayesregError(
                f"{name!r} is undefined or infinite in {undefined:,} of the {draws.count:,} draws. "
                "Give it a value in every draw, with numpy.where if need be."
            )
    table = summarised(values, prob)
    shapes = np.array([_tail_shape(each) for each in values.values()])
    table.loc[shapes > _HEAVIEST_FOR_SD, ["sd", "mcse"]] = np.nan
    table.loc[shapes > _HEAVIEST_FOR_MEAN, "mean"] = np.nan
    return table


def _tail_shape(values: Floats) -> float:
    """The Pareto shape k of the draws furthest out. Moments of order 1/k and above do not exist.

    A ratio whose denominator may be zero has k = 1.
    """
    from scipy.stats import genpareto

    distances = np.sort(np.abs(values - np.median(values)))
    tail = distances[-int(min(len(values) / 5, 3 * np.sqrt(len(values)))) - 1 :]
    if len(excess := np.unique(tail - tail[0])[1:]) < _LEAST_TAIL:
        return 0.0
    return float(genpareto.fit(excess / np.median(excess), 0.1, floc=0)[0])
