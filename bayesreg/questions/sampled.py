"""Answers that are worked out from draws, with their Monte Carlo error."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Floats, slices
from bayesreg.errors import BayesregError, listing, suggestion
from bayesreg.posterior.interface import Posterior
from bayesreg.posterior.marginals import COLUMNS, central

_BATCHES = 40
_BLOCK = 1_000  # Coefficients that are drawn together.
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


class NamedDraws(Mapping[str, Floats]):
    """Draws (S,) under each name in the summary. A model may have a million, so few are drawn."""

    def __init__(self, posterior: Posterior, seed: int) -> None:
        names, resolved = posterior.names, posterior.resolved
        # A seed gives the same joint draws for each block of coefficients.
        blocks = [np.arange(some.start, some.stop) for some in slices(len(names), _BLOCK)]
        self._block = cache(lambda number: posterior.sample(columns=blocks[number], seed=seed))
        # Cutpoints are reported with the help of all of w.
        drawn = posterior.sample(seed=seed) if resolved.cutpoints else self._block(0)
        self._others = resolved.scalars(drawn)
        self._places = {name: place for place, name in enumerate([*names, *self._others])}

    def __getitem__(self, name: str) -> Floats:
        if name not in self:
            choices = [*dict.fromkeys([*self._others, *islice(self, _BLOCK)])]
            raise BayesregError(
                f"The summary has no row {name!r}.{suggestion(str(name), choices)} "
                f"Its rows are {listing(choices, 30)}."
            )
        block, column = divmod(self._places[name], _BLOCK)
        found = self._others[name] if name in self._others else self._block(block)["w"][:, column]
        return np.array(found)

    def __contains__(self, name: object) -> bool:
        return name in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)


def derive(
    posterior: Posterior, function: Callable[..., Any], prob: float, seed: int
) -> pd.DataFrame:
    if not callable(function):
        raise BayesregError("derive takes a function of draws, like lambda d: d['x'] / d['sigma'].")
    returned, count = function(NamedDraws(posterior, seed)), posterior.draw_count
    named = returned if isinstance(returned, Mapping) else {"derived": returned}
    values = {name: np.asarray(each, dtype=float) for name, each in named.items()}
    for name, each in values.items():
        if each.shape != (count,):
            raise BayesregError(
                f"The function must give one value for each of the {count:,} draws, or a "
                f"dict of such arrays. It gave the shape {each.shape}."
            )
        if undefined := np.count_nonzero(~np.isfinite(each)):
            raise BayesregError(
                f"{name!r} is undefined or infinite in {undefined:,} of the {count:,} draws. "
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
