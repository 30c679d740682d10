"""The expected response in some cells, or its slope, averaged over a grid or over a table's rows.

On a grid, as in emmeans, η is averaged and then turned into the expected response. Over a table,
as in marginaleffects, the expected response itself is averaged. Where the response is η plus a
noise, either is a linear function of w and takes no draws.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, eye_array
from scipy.special import softmax

from bayesreg.common.arrays import Flags, Floats, Integers, slices
from bayesreg.common.derivatives import derivative
from bayesreg.common.progress import bar
from bayesreg.common.validation import check_count
from bayesreg.errors import BayesregError
from bayesreg.posterior.inputs import Settings, crossed, size_of, values_of
from bayesreg.posterior.interface import Posterior
from bayesreg.posterior.marginals import CELLS, Empirical, Linear, Marginals, of_draws
from bayesreg.posterior.predictive import new_levels
from bayesreg.questions.curve import MAX_GRID_POINTS, Curve, affine, averaged, needed_inputs
from bayesreg.questions.estimable import estimable
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula.categories import NEW_LEVEL
from bayesreg.specification.likelihoods import Observations
from bayesreg.specification.likelihoods.links import LOG
from bayesreg.specification.priors.hyperparameters import Unknowns
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Rows
from bayesreg.tables.sources import open_following

_MOST_KEPT = 20_000_000  # Draws × cells.
_MOST_WORK = 200_000_000  # Draws × rows × nodes, unless that leaves too few draws.
_LEAST_DRAWS = 2_000

type Pieces = Callable[[float], Iterable[tuple[Rows, csr_array]]]
"""With x shifted so far: n rows at a time, and the share (C, n) of each in each of C cells."""


@dataclass(frozen=True, eq=False)
class Averages:
    """C quantities. Under a link they are known through draws."""

    posterior: Posterior
    matrix: csr_array  # (C, M + 1): on the scale of η, as from `Curve.matrix`.
    drawn: Floats | None = None  # (S, C)
    linked: Floats | None = None  # (S, C): on the link's scale, if its differences give ratios.
    levels: Floats | None = None  # (C, K): the mean probability of each ordinal level.
    offset: Floats | None = None  # (C,): the exposure under a log link, or else the offset.

    @cached_property
    def marginals(self) -> Marginals:
        if self.drawn is None:
            return affine(self.posterior, self.matrix)
        resolved = self.posterior.resolved
        wide = bool(self.posterior.design.layout.groups) or resolved.censored
        return of_draws(self.drawn, wide and resolved.likelihood.link_function is LOG)

    @cached_property
    def estimable(self) -> Flags:
        return estimable(self.posterior.inputs, self.matrix)

    def draws(self, chosen: Flags) -> Empirical:
        """Of some of them. There are enough to place the end of a joint interval to about 0.3%."""
        if self.drawn is not None:
            return of_draws(self.drawn[:, chosen])
        matrix = self.matrix[chosen]
        columns = np.unique(matrix[:, :-1].indices)
        count = int(np.clip(_MOST_KEPT // max(matrix.shape), 4_000, 100_000))
        w = self.posterior.sample(count, columns)["w"]
        return Linear(w, matrix[:, columns], matrix[:, [-1]].toarray()[:, 0])

    def differences(self, later: Integers, earlier: Integers) -> "Averages":
        some = slice(max(_MOST_KEPT // len(later), 200))
        drawn, linked = (
            None if x is None else x[some, later] - x[some, earlier]
            for x in (self.drawn, self.linked)
        )
        levels = None if self.levels is None else self.levels[later] - self.levels[earlier]
        if (offset := self.offset) is not None:
            offset = np.where(np.isclose(offset[later], offset[earlier]), offset[later], np.nan)
        matrix = self.matrix[later] - self.matrix[earlier]
        return Averages(self.posterior, matrix, drawn, linked, levels, offset)


def on_grid(posterior: Posterior, curve: Curve, cells: Settings, x: str | None = None) -> Averages:
    """At some points of a curve. With `x`, the slopes in that input."""
    if x:
        curve.refuse_flat(x)

    def pieces(shift: float) -> Iterator[tuple[Rows, csr_array]]:
        yield curve.rows(_shifted(cells, x, shift)), eye_array(size_of(cells), format="csr")

    found = _averages(posterior, pieces, max(_MOST_KEPT // size_of(cells), 200), cells, x)
    if found.drawn is None or posterior.resolved.likelihood.link_function.ratio_of != "odds":
        return found
    w = posterior.sample(len(found.drawn))["w"]
    return replace(found, linked=curve.rows(cells, found.matrix).eta(w))  # Exact near 0 and 1.


def over_table(
    posterior: Posterior, table: Any, weights: Any, cells: Settings, at: Settings, x: str | None
) -> Averages:
    """Every row of a table is given each cell's values in turn, and each of those in `at`."""
    inputs, held = posterior.inputs, crossed({k: v for k, v in at.items() if k not in cells})
    columns, shares = _read_table(inputs.design, table, weights, {*cells, *held})
    shape = size_of(cells), size_of(held), len(shares)
    count = int(np.prod(shape))
    remedy = "Ask about fewer levels, or give over= a random sample of the table."
    check_count(count, MAX_GRID_POINTS, "rows to average", remedy)

    def pieces(shift: float) -> Iterator[tuple[Rows, csr_array]]:
        with bar("Averaging over the table", count) as advance:
            for some in slices(count, CELLS // (len(inputs.design.layout.fixed_columns) + 50)):
                places = np.unravel_index(np.arange(some.start, some.stop), shape)
                sources = zip((cells, held, columns), places, strict=True)
                points = {name: v[place] for part, place in sources for name, v in part.items()}
                rows = inputs.encoded(_shifted(points, x, shift), groups=True)
                entries = shares[places[2]] / shape[1], (places[0], np.arange(len(rows)))
                yield rows, csr_array(entries, shape=(shape[0], len(rows)))
                advance(len(rows))

    nodes = 20 if any(NEW_LEVEL in values[:1] for values in columns.values()) else 1
    draws = min(max(_MOST_WORK // (count * nodes), _LEAST_DRAWS), _MOST_KEPT // shape[0])
    return _averages(posterior, pieces, draws, cells, x)


def _read_table(
    design: Design, table: Any, weights: Any, settled: set[str]
) -> tuple[Settings, Floats]:
    """The other inputs in a table's distinct complete rows, and the share of each row."""
    formula, source = design.formula, open_following(design.conventions, table)
    weights = weights or (formula.counts if formula.counts in source.names else None)
    lacking = formula.inputs.keys() - needed_inputs(design) - {*source.names, *settled}
    read = {name: kind for name, kind in formula.inputs.items() if name not in settled | lacking}
    wanted = design.wanted(read)
    if weights:
        wanted[weights] = "number"
    frame = pd.concat(source.chunks(wanted)) if wanted else pd.DataFrame(index=[0])
    frame = frame.dropna(subset=list(read))
    sizes = values_of(frame[weights]) if weights else np.ones(len(frame))
    if sizes.dtype.kind != "f" or not (np.isfinite(sizes) & (sizes >= 0)).all():
        raise BayesregError(
            f"The weights in {weights!r} must be numbers, none missing or negative."
        )
    if not sizes.any():
        raise BayesregError("The table in over= has no complete row that counts. Give some.")
    frame, sizes = frame[sizes > 0], sizes[sizes > 0]
    kinds = frame.groupby(list(read), observed=True).ngroup() if read else np.zeros(len(frame), int)
    first = np.unique(kinds, return_index=True)[1]
    columns = {name: values_of(frame[name])[first] for name in read}
    columns |= {name: np.full(len(first), NEW_LEVEL, dtype=object) for name in lacking}
    return columns, np.bincount(kinds, sizes) / sizes.sum()


def _shifted(points: Settings, x: str | None, shift: float) -> Settings:
    return points | {x: points[x] + shift} if x else points


def _averages(
    posterior: Posterior, pieces: Pieces, count: int, cells: Settings, x: str | None
) -> Averages:
    """Or their slopes in x. Under a link they take `count` draws."""
    resolved, link = posterior.resolved, posterior.resolved.likelihood.link_function

    def matrix_at(shift: float) -> csr_array:
        total: Any = 0
        for rows, shares in pieces(shift):
            new = (each.values @ each.population.mean for each in new_levels(resolved, rows))
            offset = sum(new, rows.with_offset(np.zeros(len(rows))))
            total += averaged(replace(rows, offset=offset), shares)
        return total

    matrix, step = _slopes(posterior, matrix_at, cells, x) if x else (matrix_at(0), 0)
    if resolved.likelihood.has_noise:
        return Averages(posterior, matrix)
    draws, shifts = posterior.sample(count), [-step, step] if x else [0]
    means, levels = zip(*(_in_draws(resolved, pieces(each), draws) for each in shifts), strict=True)

    def answer(values: Any) -> Floats:
        return np.asarray((values[1] - values[0]) / (2 * step) if x else values[0])

    linked = offset = None
    if link.ratio_of and not levels[0].size:
        with np.errstate(divide="ignore", invalid="ignore"):
            linked = answer(link.of(np.array(means))).T
    if posterior.inputs.design.formula.offsets:
        shown: Any = np.exp if link is LOG else np.asarray
        offset = np.sum([shares @ shown(rows.offset) for rows, shares in pieces(0)], axis=0)
    return Averages(posterior, matrix, answer(means).T, linked, answer(levels), offset)


def _slopes(
    posterior: Posterior, matrix_at: Callable[[float], csr_array], cells: Settings, x: str
) -> tuple[csr_array, float]:
    """The derivative of a matrix in the shift of x, and a step for a plain difference."""
    inputs, (low, high) = posterior.inputs, posterior.inputs.range(x)
    # Amounts may span many decades, and a step must be small beside the least of them.
    step = (high - low) * (np.clip(1e-3 * low / high, 1e-11, 1e-7) if low > 0 else 1e-7)
    used = abs(matrix_at(0))
    for shift in (-step, step):
        with suppress(BayesregError):  # The curve ends there, as the derivative will show.
            used += abs(matrix_at(shift))
    entries, origin = used.nonzero(), max(-low, high)  # Shifts from there add without rounding.
    found = derivative(
        lambda moved: matrix_at(moved[0] - origin)[entries][None], np.array([origin]), high - low
    )[0]
    if (undefined := entries[0][np.isnan(found)]).size:
        place = inputs.labels(x, cells[x][undefined[:1]])[0] if x in cells else "as in some rows"
        raise BayesregError(
            f"The curve has no slope where {x!r} is {place}: it jumps or ends there. "
            f"Choose another place with at={{{x!r}: …}}."
        )
    return csr_array((found, entries), shape=used.shape), step


def _in_draws(
    resolved: ResolvedModel, pieces: Iterable[tuple[Rows, csr_array]], draws: Unknowns
) -> tuple[Floats, Floats]:
    """Each cell's expected response (C, S), and its mean probabilities (C, K)."""
    means, levels = np.zeros(()), np.zeros(())
    for rows, shares in pieces:
        for some in slices(len(rows), CELLS // len(draws["w"])):
            mean, chances = _expected(resolved, rows.take(some), draws)
            means, levels = means + shares[:, some] @ mean.T, levels + shares[:, some] @ chances
    return means, levels


def _expected(resolved: ResolvedModel, rows: Rows, draws: Unknowns) -> tuple[Floats, Floats]:
    """The expected response (S, n) and mean probabilities (n, K), integrated over new levels."""
    each, variance = resolved.observations(rows, draws), np.zeros(())
    for new in new_levels(resolved, rows):
        each = replace(each, eta=each.eta + new.values @ new.population.mean)
        variance = variance + np.sum((new.values @ new.population.root(draws)) ** 2, axis=2)
    if resolved.likelihood.link_function is LOG:  # The mean of a lognormal.
        each, variance = replace(each, eta=each.eta + variance / 2), np.zeros(())
    # The trapezoid rule, with steps short enough to follow the link at the effects' spread.
    spread = np.sqrt(variance)
    fineness = ceil(np.hypot(1, np.quantile(spread, 0.9)))
    scores = np.arange(-4 * fineness, 4 * fineness + 1) * 1.25 / fineness if spread.any() else [0]
    mean, levels = np.zeros(()), np.zeros(())
    for score, weight in zip(scores, softmax(-np.square(scores) / 2), strict=True):
        there = replace(each, eta=each.eta + score * spread)
        mean, levels = mean + weight * there.expected, levels + weight * _levels(there)
    return mean, levels


def _levels(each: Observations) -> Floats:
    ranks = range(1, len(getattr(each.likelihood, "levels", ())) + 1)
    below = [np.zeros(each.eta.shape[1]), *(each.cdf(np.array(k)).mean(axis=0) for k in ranks)]
    return np.diff(below, axis=0).T
