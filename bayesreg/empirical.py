"""Distributions known through draws, worked out a few rows at a time so that memory is bounded."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from bayesreg.arrays import Floats
from bayesreg.spec.simulate import Observations

_CELLS = 2**19  # The most draws × rows in one array.
_TOLERANCE = 1e-4  # On Newton's last step, in scales. The error left is about its square.


def pieces(rows: int, draws: int) -> Iterator[slice]:
    step = max(_CELLS // draws, 1)
    return (slice(start, start + step) for start in range(0, max(rows, 1), step))


@dataclass(frozen=True, eq=False)
class Empirical:
    """N quantities, each given by S draws. `values` makes the draws (S, k) of some of them."""

    count: int
    draws: int
    values: Callable[[slice], Floats]

    def _each(self, summary: Callable[[Floats, slice], Floats]) -> Floats:
        parts = [summary(self.values(some), some) for some in pieces(self.count, self.draws)]
        return np.concatenate(parts, axis=-1)

    @cached_property
    def mean(self) -> Floats:
        return self._each(lambda values, _: values.mean(axis=0))

    @cached_property
    def sd(self) -> Floats:
        return self._each(lambda values, _: values.std(axis=0))

    def cdf(self, values: Floats) -> Floats:
        return self._each(lambda drawn, some: (drawn <= values[some]).mean(axis=0))

    def quantiles(self, levels: Sequence[float]) -> Floats:
        return self._each(lambda values, _: np.quantile(values, levels, axis=0))


@dataclass(frozen=True, eq=False)
class Mixture:
    """N observations, each an equal mixture of one normal or Student-t for every draw."""

    curve: Empirical
    components: Callable[[slice], Observations]

    def _each(self, summary: Callable[[Observations, slice], Floats]) -> Floats:
        chosen = pieces(self.curve.count, self.curve.draws)
        return np.concatenate([summary(self.components(some), some) for some in chosen], axis=-1)

    @property
    def mean(self) -> Floats:
        return self.curve.mean

    @cached_property
    def sd(self) -> Floats:
        return np.sqrt(self.curve.sd**2 + self._each(lambda each, _: each.variance.mean(axis=0)))

    def cdf(self, values: Floats) -> Floats:
        return self._each(lambda each, some: each.cdf(values[some]).mean(axis=0))

    def quantiles(self, levels: Sequence[float]) -> Floats:
        return self._each(lambda each, _: np.array([_quantile(each, level) for level in levels]))


def _quantile(mixture: Observations, level: float) -> Floats:
    """Newton's method, kept by bisection between the components' own quantiles."""
    if level > 0.5:  # The lower tail has the digits.
        return -_quantile(replace(mixture, location=-mixture.location), 1 - level)
    df = mixture.df
    score = special.ndtri(level) if df is None else special.stdtrit(df, level)
    ends = mixture.location + mixture.scale * score
    low, high = ends.min(axis=0), ends.max(axis=0)
    spread = np.sqrt(mixture.location.var(axis=0) + np.mean(mixture.scale**2, axis=0))
    found: Floats = np.clip(mixture.location.mean(axis=0) + spread * np.median(score), low, high)
    tolerance = _TOLERANCE * mixture.scale.min(axis=0) + 4 * np.spacing(np.abs(found))

    active = np.arange(len(found))
    for _ in range(200):
        part = Observations(mixture.location[:, active], mixture.scale[:, active], df)
        at = found[active]
        excess = part.cdf(at).mean(axis=0) - level
        low[active[excess < 0]], high[active[excess > 0]] = at[excess < 0], at[excess > 0]
        with np.errstate(all="ignore"):
            step = at - excess / np.exp(part.log_likelihood(at)).mean(axis=0)
        inside = (low[active] <= step) & (step <= high[active])
        found[active] = np.where(inside, step, (low[active] + high[active]) / 2)
        if not (active := active[np.abs(found[active] - at) > tolerance[active]]).size:
            break
    return found
