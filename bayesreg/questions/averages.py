"""The expected response in some cells, or its slope, averaged over a grid or over a table's rows.

On a grid, as in emmeans, η is averaged and then turned into the expected response. Over a table,
as in marginaleffects, the expected response itself is averaged. Where the response is η plus a
noise, either is a linear function of w and takes no draws.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, eye_array, hstack
from scipy.special import softmax

from bayesreg.common.arrays import Floats, Integers, slices
from bayesreg.common.derivatives import derivative
from bayesreg.common.progress import bar
from bayesreg.errors import BayesregError
from bayesreg.posterior.empirical import CELLS, of_draws
from bayesreg.posterior.interface import Posterior
from bayesreg.posterior.marginals import Marginals
from bayesreg.posterior.new_levels import new_levels
from bayesreg.posterior.predictive import expected_response
from bayesreg.questions.curve import MAX_GRID_POINTS, Curve, affine, group_inputs
from bayesreg.questions.inputs import (
    NEW_LEVEL,
    Settings,
    crossed,
    encoded,
    shown,
    size_of,
    training_range,
    values_of,
    with_formula,
)
from bayesreg.specification.design.table import Design
from bayesreg.specification.likelihoods import Observations
from bayesreg.specification.likelihoods.links import LOG
from bayesreg.specification.priors.hyperparameters import Unknowns
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.response import Response
from bayesreg.specification.rows import Rows
from bayesreg.specification.simulate import observation_model
from bayesreg.tables.sources import open_following

_MOST_KEPT = 20_000_000  # Draws × cells.
_MOST_WORK = 200_000_000  # Draws × rows × nodes, unless that leaves too few draws.
_LEAST_DRAWS = 2_000
_STEP = 1e-7  # Of a difference along the slope of the columns, as a share of x's range.


class Piece(NamedTuple):
    """Some n rows, and the share (C, n) that each has in each of C cells."""

    rows: Rows
    shares: csr_array
    slopes: Rows | None  # The same rows, with each column's derivative in its place.


@dataclass(frozen=True, eq=False)
class Averages:
    """C quantities. Under a link they are known through draws."""

    posterior: Posterior
    matrix: csr_array  # (C, M + 1): on the scale of η, as from `Curve.matrix`.
    drawn: Floats | None = None  # (S, C)
    linked: Floats | None = None  # (S, C): on the link's scale, if its differences give ratios.
    levels: Floats | None = None  # (C, K): the mean probability of each ordinal level.
    offset: Floats | None = None  # (C,): the exposure under a log link, or else the offset.

    @property
    def marginals(self) -> Marginals:
        if self.drawn is None:
            return affine(self.posterior, self.matrix)
        resolved = self.posterior.resolved
        wide = bool(self.posterior.design.layout.groups) or resolved.censored
        return of_draws(self.drawn, wide and resolved.likelihood.link_function is LOG)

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
    matrix = curve.matrix(cells) if x is None else _slope_matrix(curve, cells, x)
    if posterior.resolved.likelihood.has_noise:
        return Averages(posterior, matrix)
    rows = as_rows(curve.matrix(cells) if x else matrix, curve.zeros_matrix(cells))
    slopes = as_rows(matrix, rows.noise_phi) if x else None
    if x and slopes and rows.noise_phi is not None:
        zeros = _derivative(curve, lambda at: curve.zeros_matrix(cells | {x: at}), x, cells[x])
        slopes = replace(slopes, noise_phi=zeros)
    count, every = max(_MOST_KEPT // len(rows), 200), eye_array(len(rows), format="csr")
    draws = posterior.draw(count, np.random.default_rng(0))
    pieces = (
        Piece(rows.take(some), every[:, some], slopes and slopes.take(some))
        for some in slices(len(rows), CELLS // len(draws["w"]))
    )
    found = _averages(posterior, pieces, draws, x)
    if posterior.resolved.likelihood.link_function.ratio_of != "odds":
        return found
    return replace(found, linked=as_rows(matrix, None).eta(draws["w"]))  # Exact near 0 and 1.


def as_rows(matrix: Any, noise_phi: Floats | None) -> Rows:
    """Rows whose η is that of a matrix from `Curve.matrix`."""
    count, offset = matrix.shape[0], matrix[:, [-1]].toarray()[:, 0]
    rest = Response(np.zeros(count)), None, pd.RangeIndex(count), np.empty((count, 0)), noise_phi
    return Rows(matrix[:, :-1], *rest, offset=offset)


def _slope_matrix(curve: Curve, cells: Settings, x: str) -> csr_array:
    """The derivative in x of `curve.matrix(cells)`."""
    design, (low, high) = curve.design, training_range(curve.training, x)
    # Only the columns that read x can have a slope, and of a group's only the named levels'.
    reading = [columns for inputs, columns in curve.parts if x in inputs]
    if not reading and design.likelihood.has_noise:
        raise BayesregError(f"{x!r} is in the noise's formula alone, so the curve is flat in it.")
    places = np.full(size_of(cells), low), np.full(size_of(cells), high), cells[x]
    used = [curve.matrix(cells | {x: each}).indices for each in places]
    possible = np.concatenate([design.layout.fixed_columns, [curve.width - 1], *used])
    columns = np.intersect1d(np.concatenate(reading or [[curve.width - 1]]), possible)

    def at_x(values: Floats) -> Floats:
        return np.asarray(curve.matrix(cells | {x: values})[:, columns].toarray())

    return curve.placed(csr_array(_derivative(curve, at_x, x, cells[x])), columns)


def _derivative(owner: Curve | Posterior, function: Any, x: str, values: Floats) -> Floats:
    found = derivative(function, values, np.ptp(training_range(owner.training, x)))
    if (undefined := np.isnan(found).any(axis=1)).any():
        place = shown(with_formula(owner.design), x, values[undefined])[0]
        raise BayesregError(
            f"The curve has no slope where {x!r} is {place}: it jumps or ends there. "
            f"Choose another place with at={{{x!r}: …}}."
        )
    return found


def over_table(
    posterior: Posterior, table: Any, weights: Any, cells: Settings, at: Settings, x: str | None
) -> Averages:
    """Every row of a table is given each cell's values in turn, and each of those in `at`."""
    design, held = with_formula(posterior.design), {k: v for k, v in at.items() if k not in cells}
    columns, shares = _read_table(design, table, weights, {*cells, *held})
    held = crossed(held)
    shape = size_of(cells), size_of(held), len(shares)
    if (count := int(np.prod(shape))) > MAX_GRID_POINTS:
        raise BayesregError(
            f"That averages {count:,} rows, and the limit is {MAX_GRID_POINTS:,}. Ask about fewer "
            "levels, or give over= a random sample of the table."
        )
    draws, step = None, CELLS // (len(design.layout.fixed_columns) + 1)
    if not posterior.resolved.likelihood.has_noise:
        nodes = 20 if any(NEW_LEVEL in values[:1] for values in columns.values()) else 1
        most = min(max(_MOST_WORK // (count * nodes), _LEAST_DRAWS), _MOST_KEPT // shape[0])
        draws = posterior.draw(most, np.random.default_rng(0))
        step = CELLS // len(draws["w"])

    def pieces() -> Iterator[Piece]:
        with bar("Averaging over the table", count) as advance:
            for some in slices(count, step):
                places = np.unravel_index(np.arange(some.start, some.stop), shape)
                sources = zip((cells, held, columns), places, strict=True)
                points = {name: x[place] for part, place in sources for name, x in part.items()}
                rows = encoded(design, points, groups=True)
                entries = shares[places[2]] / shape[1], (places[0], np.arange(len(rows)))
                slopes = _row_slopes(posterior, rows, points, x) if x else None
                yield Piece(rows, csr_array(entries, shape=(shape[0], len(rows))), slopes)
                advance(len(rows))

    return _averages(posterior, pieces(), draws, x)


def _read_table(
    design: Design, table: Any, weights: Any, settled: set[str]
) -> tuple[Settings, Floats]:
    """The other inputs in a table's distinct complete rows, and the share of each row."""
    formula, source = design.formula, open_following(design.conventions, table)
    if not isinstance(weights, str | None):
        raise BayesregError("over_weights= is the name of a column of the table in over=.")
    weights = weights or (formula.counts if formula.counts in source.names else None)
    groups = group_inputs(design).values()
    optional = {name for grouped_by, _ in groups for name in grouped_by}
    optional -= {*formula.population_inputs, *(name for _, inputs in groups for name in inputs)}
    lacking = optional - settled - set(source.names)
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


def _numbers(rows: Rows) -> list[Floats]:
    """All that the expected response depends on, in blocks of columns."""
    noise = np.empty((len(rows), 0)) if rows.noise_phi is None else rows.noise_phi
    offset = rows.with_offset(np.zeros(len(rows)))[:, None]
    return [rows.fixed_phi, offset, noise, *(group.values for group in rows.groups)]


def _with_numbers(rows: Rows, blocks: list[Floats]) -> Rows:
    fixed, offset, noise, *values = blocks
    groups = tuple(replace(g, values=x) for g, x in zip(rows.groups, values, strict=True))
    noise_phi = None if rows.noise_phi is None else noise
    return replace(rows, fixed_phi=fixed, offset=offset[:, 0], noise_phi=noise_phi, groups=groups)


def _row_slopes(posterior: Posterior, rows: Rows, points: Settings, x: str) -> Rows:
    def at_x(values: Floats) -> Floats:
        moved = encoded(with_formula(posterior.design), points | {x: values}, groups=True)
        return np.hstack(_numbers(moved))

    ends = np.cumsum([block.shape[1] for block in _numbers(rows)])[:-1]
    return _with_numbers(rows, np.hsplit(_derivative(posterior, at_x, x, points[x]), ends))


def _averages(
    posterior: Posterior, pieces: Iterator[Piece], draws: Unknowns | None, x: str | None
) -> Averages:
    resolved, link = posterior.resolved, posterior.resolved.likelihood.link_function
    step = _STEP * np.ptp(training_range(posterior.training, x)) if x else 0
    matrix: Any = 0
    means, levels, offsets = np.zeros(()), np.zeros(()), np.zeros(())
    for rows, shares, slopes in pieces:
        linear = slopes or rows
        constant = sum(
            (new.values @ new.population.mean for new in new_levels(resolved, linear)),
            linear.with_offset(np.zeros(len(rows))),
        )
        matrix += shares @ hstack([csr_array(linear.phi), constant[:, None]], "csr")
        if draws is None:
            continue
        ends = [_moved(rows, slopes, k * step) for k in (-1, 1)] if slopes else [rows]
        found = [_expected(resolved, each, draws) for each in ends]
        means = means + np.array([shares @ mean.T for mean, _ in found])
        levels = levels + np.array([shares @ chances for _, chances in found])
        offset = rows.with_offset(np.zeros(len(rows)))
        offsets = offsets + shares @ (np.exp(offset) if link is LOG else offset)
    if draws is None:
        return Averages(posterior, matrix)

    def answer(values: Floats) -> Floats:
        return np.asarray((values[1] - values[0]) / (2 * step) if x else values[0])

    with np.errstate(divide="ignore", invalid="ignore"):
        linked = answer(link.of(means)).T if link.ratio_of and not levels.size else None
    has_offset = bool(with_formula(posterior.design).formula.offsets)
    return Averages(
        posterior, matrix, answer(means).T, linked, answer(levels), offsets if has_offset else None
    )


def _moved(rows: Rows, slopes: Rows, step: float) -> Rows:
    pairs = zip(_numbers(rows), _numbers(slopes), strict=True)
    return _with_numbers(rows, [values + step * slope for values, slope in pairs])


def _expected(resolved: ResolvedModel, rows: Rows, draws: Unknowns) -> tuple[Floats, Floats]:
    """The expected response (S, n) and mean probabilities (n, K), integrated over new levels."""
    each, variance = observation_model(resolved, rows, draws), np.zeros(())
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
        mean, levels = mean + weight * expected_response(there), levels + weight * _levels(there)
    return mean, levels


def _levels(each: Observations) -> Floats:
    ranks = range(1, len(getattr(each.likelihood, "levels", ())) + 1)
    below = [np.zeros(each.eta.shape[1]), *(each.cdf(np.array(k)).mean(axis=0) for k in ranks)]
    return np.diff(below, axis=0).T
