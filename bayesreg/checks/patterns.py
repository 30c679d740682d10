"""Patterns in the errors: a bend, slopes that differ, a changing size, and like neighbours.

Each statistic is set against the same one in errors simulated from the model, so the tests hold
for any groups, smooths and likelihood.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.polynomial.legendre import legvander
from scipy import linalg, sparse, special

from bayesreg.checks.covariates import Input, Timeline, act_together
from bayesreg.checks.findings import LEVEL, Finding, Fix
from bayesreg.checks.fitted_rows import Residuals
from bayesreg.checks.projection import ResidualProjection
from bayesreg.common.arrays import Floats, Integers
from bayesreg.specification.likelihoods.links import IDENTITY

FITTED = "the fitted value"

LEAST_BEND = 0.1  # The size of a missed curve that matters, over that of the errors.
LEAST_SPREAD = 0.15  # The same of what the differences between slopes add to the errors.
LEAST_RATIO = 1.4  # Of the largest noise to the smallest.
LEAST_CORRELATION = 0.1

_LEAST_SPARE = 6  # Rows beyond the number of columns.
_LEAST_PAIRS = 12  # Of neighbours.
_BIN = 12  # The fewest rows from which a spread is quoted.
_MOST_WAVES, _MOST_TILTS = 60, 60
_WIDTHS = ["far too wide", "too wide", "about right", "too narrow", "far too narrow"]

type Candidate = tuple[tuple[Input, ...], Any]
"""Some inputs, and orthonormal columns (n, K) of them, which may be sparse."""


class Pattern(NamedTuple):
    p: float
    size: float  # Its root mean square beyond chance, over that of the other errors.
    inputs: tuple[Input, ...]
    shape: Floats  # (n,)


def clearest(candidates: Iterable[Candidate], errors: Floats, simulated: Floats) -> Pattern | None:
    """The pattern in errors (n,) that is least like those in simulated ones (n, S).

    Its p is corrected by Bonferroni's rule. An input goes before the fit, which inherits from it.
    """
    both = np.column_stack([errors, simulated])
    both /= np.linalg.norm(both, axis=0)
    found = []
    for inputs, basis in candidates:
        shares = np.sum((basis.T @ both) ** 2, axis=0)
        if shares[1:].std() > 1e-7:  # Or else the model has these columns already.
            p = _upper_tail(shares)
            p = max(p, _upper_tail(_robust_shares(basis, both))) if p < LEVEL else p
            size = np.sqrt(max(shares[0] - shares[1:].mean(), 0) / max(1 - shares[0], 1e-12))
            found.append(Pattern(p, size, inputs, basis @ (basis.T @ errors)))
    found = [each._replace(p=min(each.p * len(found), 1)) for each in found]
    named = [each for each in found if each.inputs[0].name != FITTED and each.p < LEVEL]
    return min(named or found, key=lambda each: (each.p, -each.size), default=None)


def _robust_shares(basis: Any, errors: Floats) -> Floats:
    """Each column counts for less where the rows that it rests on are noisier than the others."""
    amounts, weights = basis.T @ errors, basis * basis
    left = (errors - basis @ amounts) ** 2 + 1e-300
    variances = left / np.maximum(1 - weights.sum(axis=1), 0.01)[:, None]
    inflation = np.maximum(weights.T @ variances / variances.mean(axis=0), 1)
    explained = np.sum(amounts**2 / inflation, axis=0)
    return np.asarray(explained / (explained + left.sum(axis=0)))


def _upper_tail(shares: Floats) -> float:
    """Of the first share, in the beta distribution that has the mean and variance of the rest."""
    mean, variance = float(shares[1:].mean()), float(shares[1:].var())
    total = max(mean * (1 - mean) / variance - 1, 1e-9)
    return float(special.betaincc(mean * total, (1 - mean) * total, min(shares[0], 1)))


def _directions(residuals: Residuals) -> list[Input]:
    """The inputs, and the average group's curve itself where several of them make it."""
    rows, inputs = residuals.rows, residuals.inputs
    fitted = rows.fixed_phi[residuals.examined] @ residuals.coefficients[rows.fixed_columns]
    if len(inputs) < 2 or np.ptp(fitted) <= 1e-9 * np.abs(fitted).max():
        return inputs
    step = 1e-9 * np.ptp(fitted)  # Equal rows must tie, whatever rounding did to them.
    return [*inputs, Input(FITTED, step * np.round(fitted / step))]


def by_level(by: Input, column: Floats) -> Any:
    """A column (n,), cut into one for each level, of length 1 or 0."""
    level = by.values.astype(int)
    lengths = np.maximum(np.sqrt(np.bincount(level, column**2)), 1e-7 * np.abs(column).max())
    return sparse.csr_array((column / lengths[level], (np.arange(len(level)), level)))


def ranks(values: Floats) -> Floats:
    """In (0, 1), within each column. Ties share their mean."""
    ranked = pd.DataFrame(values).rank().to_numpy().reshape(values.shape)
    return np.asarray((ranked - 0.5) / len(values))


def curvature(projection: ResidualProjection, aside: Integers) -> tuple[Finding, Floats]:
    """The finding, and the part of the examined rows' errors that the bend accounts for.

    The rows set `aside` get a column each: a bend that they alone make is no curve.
    """
    nothing = np.zeros(len(projection.rows))
    if projection.spare < _LEAST_SPARE + len(aside):
        return Finding("curvature", False, projection.obstacle), nothing
    own = projection.new_part(1.0 * (projection.residuals.examined[:, None] == aside))
    errors, simulated = (x - own @ (own.T @ x) for x in (projection.errors, projection.simulated))
    if not (found := clearest(_bends(projection, own), errors, simulated)):
        return Finding("curvature", False, "No input has enough values to bend along."), nothing
    (along,), numbers = found.inputs, {"p_value": found.p, "size": found.size}
    if found.p >= LEVEL or found.size < LEAST_BEND:
        message = "The residuals show no clear bend along any input."
        return Finding("curvature", False, message, numbers), nothing
    above, below = (along.between(*_peak(along.values, sign * found.shape)) for sign in (1, -1))
    message = (
        f"The fit misses a bend along {along.name}, of {found.size:.2g} times the rows' scatter: "
        f"the data lie above the fit where {above}, and below it where {below}."
    )
    link = projection.residuals.resolved.likelihood.link_function
    if along.name == FITTED and link is not IDENTITY:
        message += f" Fitted values are on the {link.name} scale."
    finding = Finding("curvature", True, message, numbers, (along.name,))
    return finding, found.shape + projection.errors - errors


def _bends(projection: ResidualProjection, known: Floats) -> Iterator[Candidate]:
    """A cubic in each numeric input, and as many waves as the columns can make, with some more."""
    residuals, spare = projection.residuals, projection.spare
    for along in (each for each in _directions(residuals) if not each.levels):
        x = along.values
        cubic, before = legvander(2 * (x - x.min()) / np.ptp(x) - 1, 3), known
        if along.name == FITTED:  # A shrunk curve always leaves a little of itself.
            before = np.hstack([known, projection.new_part(cubic[:, :2], known)])
        yield (along,), projection.new_part(cubic, before)
        if along.name != FITTED and spare >= 24:
            columns = residuals.rows.fixed_phi.shape[1] // len(residuals.inputs)
            waves = np.arange(min(columns + 7, spare // 3, _MOST_WAVES) + 1)
            yield (along,), projection.new_part(np.cos(np.pi * np.outer(ranks(x), waves)), known)


def _peak(x: Floats, shape: Floats) -> tuple[float, float]:
    """The stretch of x around the greatest value of `shape`, out to half of its height.

    It is made of tenths of the rows, so that a few odd ones cannot be all of it.
    """
    _, which, counts = np.unique(np.floor(10 * ranks(x)), return_inverse=True, return_counts=True)
    heights = np.bincount(which, shape) / counts
    top = heights.argmax()
    low = np.flatnonzero(heights < heights[top] / 2)
    inside = (which > low[low < top].max(initial=-1)) & (which < low[low > top].min(initial=10))
    return float(x[inside].min()), float(x[inside].max())


def varying_slopes(projection: ResidualProjection, bend: Floats) -> Finding:
    if projection.spare < _LEAST_SPARE + 2:
        return Finding("slopes", False, projection.obstacle)
    tilts = islice(_tilts(projection), _MOST_TILTS)
    if not (found := clearest(tilts, projection.errors - bend, projection.simulated)):
        return Finding("slopes", False, "The model has no slope that groups or categories share.")
    (along, by), numbers = found.inputs, {"p_value": found.p, "size": found.size}
    if found.p >= LEVEL or found.size < LEAST_SPREAD:
        message = "The slopes show no clear difference between groups or categories."
        return Finding("slopes", False, message, numbers)
    message = (
        f"The effect of {along.name} differs from one {by.name} to another, by enough to move "
        f"the rows {found.size:.2g} times their scatter, but the model gives them all the same."
    )
    return Finding("slopes", True, message, numbers, (along.name, by.name))


def _tilts(projection: ResidualProjection) -> Iterator[Candidate]:
    """Each numeric input, centred within each level of an input that shares no term with it."""
    inputs, design = projection.residuals.inputs, projection.residuals.design
    if (weights := projection.rows.weights) is None:
        weights = np.ones(len(projection.rows))
    for by in sorted((each for each in inputs if each.levels), key=lambda each: not each.pooled):
        level = np.unique(by.values, return_inverse=True)[1]
        for along in (x for x in inputs if not (x.levels or act_together(design, x, by))):
            means = np.bincount(level, weights * along.values) / np.bincount(level, weights)
            if np.ptp(centred := along.values - means[level]) > 1e-9 * np.ptp(along.values):
                yield (along, by), by_level(by, projection.whiten(centred[:, None])[:, 0])


def unequal_spread(projection: ResidualProjection, errors: Floats) -> tuple[Finding, Floats]:
    """The finding, and the errors' size near each row.

    As in Fligner and Killeen's test, the sizes are ranked, so that outliers do not sway it.
    """
    ones = np.ones(len(errors))
    if len(errors) < 2 * _BIN:
        return Finding("noise", False, f"This check needs {2 * _BIN} rows."), ones
    if not projection.spare:
        return Finding("noise", False, projection.obstacle), ones
    simulated = projection.simulated / np.sqrt(1 - projection.leverage[:, None])
    trends = (x for along in _directions(projection.residuals) for x in _trends(along))
    if not (found := clearest(trends, _sizes(errors), _sizes(simulated))):
        return Finding("noise", False, "There is no input for the noise to vary with."), ones
    p, (along,) = found.p, found.inputs
    bins = _bins(along)
    counts = np.bincount(bins)
    spreads = np.sqrt(np.bincount(bins, errors**2) / np.maximum(counts, 1))
    quotable = np.flatnonzero(counts >= min(_BIN // 2, np.sort(counts)[-2]))
    calm, rough = quotable[spreads[quotable].argmin()], quotable[spreads[quotable].argmax()]
    numbers = {"p_value": p, "smallest": spreads[calm], "largest": spreads[rough]}
    if p >= LEVEL or spreads[rough] < LEAST_RATIO * spreads[calm]:
        message = "The size of the errors shows no clear change along any input."
        return Finding("noise", False, message, numbers), ones
    places = []
    for which in (calm, rough):
        values, spread = along.values[bins == which], spreads[which]
        where = along.between(values.min(), values.max())
        size = f"errors are {spread:.2g} times the size that the model expects"
        width = _WIDTHS[np.searchsorted([0.4, 0.85, 1.15, 2.5], spread)]
        places.append(f"Where {where}, the prediction band is {width}: {size}.")
    message = f"The noise varies with {along.name}. {' '.join(places)}"
    finding = Finding("noise", True, message, numbers, (along.name,))
    # Absolute errors, so that an outlier cannot excuse itself.
    sizes = np.sqrt(np.pi / 2) * np.bincount(bins, np.abs(errors)) / np.maximum(counts, 1)
    return finding, np.maximum(sizes[bins], 1e-3)


def _sizes(errors: Floats) -> Floats:
    """The half-normal values that have the same ranks as the errors' sizes, centred."""
    sizes = special.ndtri((1 + ranks(np.abs(errors))) / 2)
    return np.asarray(sizes - sizes.mean(axis=0))


def _trends(along: Input) -> Iterator[Candidate]:
    """The levels; or a line and a quartic in the input's rank."""
    if along.levels:
        yield (along,), by_level(along, np.ones(len(along.values)))
        return
    for degree in (1, 4):
        powers = legvander(2 * ranks(along.values) - 1, degree)
        yield (along,), linalg.orth(powers - powers.mean(axis=0), 1e-7)


def _bins(along: Input) -> Integers:
    """Each row's level, or its place among up to six equal shares of the rows."""
    values, which = np.unique(along.values, return_inverse=True)
    if along.levels or len(values) <= 6:
        return np.asarray(which)
    shares = (ranks(along.values) * min(len(which) // _BIN, 6)).astype(int)
    return np.searchsorted(np.unique(shares), shares)


def neighbours(residuals: Residuals, lag: int = 1) -> Integers:
    """The places (2, P) of the examined rows that are `lag` apart in a series of the timeline."""
    line, examined = residuals.timeline, residuals.examined
    places, series = np.argsort(line.order)[examined], line.series[examined]
    paired = (places[lag:] - places[:-lag] == lag) & (series[lag:] == series[:-lag])
    earlier = np.flatnonzero(paired)
    return np.array([earlier, earlier + lag])


def correlation_of(pairs: Integers, errors: Floats) -> Floats:
    """The autocorrelation of errors (n,), or of each column of (n, K)."""
    first, second = errors[pairs]
    lengths = np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0)
    return np.asarray(np.sum(first * second, axis=0) / np.maximum(lengths, 1e-300))


def serial_correlation(projection: ResidualProjection, pulled: bool, bend: Floats) -> Finding:
    """The correlation of each error with the next, against that in data simulated from the model.

    The errors are those of the model as fitted. Where a prior has `pulled` the curve, or a `bend`
    was missed, the message says whether that accounts for the correlation.
    """
    residuals = projection.residuals
    pairs = neighbours(residuals)
    if residuals.rows.response.counts is not None:
        return Finding("order", False, "Rows that stand for several have no neighbours.")
    if min(projection.spare, pairs.shape[1]) < _LEAST_PAIRS:
        return Finding("order", False, projection.obstacle)
    steps, line = np.diff(residuals.rows.response.values), residuals.timeline
    modelled = residuals.resolved.noise.correlation is not None
    if ((steps >= 0).all() or (steps <= 0).all()) and not (line.along or modelled):
        message = "The rows are sorted by the response, so their order says nothing."
        return Finding("order", False, message)
    errors = projection.as_fitted if pulled else projection.errors
    correlation = float(correlation_of(pairs, errors))
    p, excess = _test(projection, pairs, errors)
    numbers = {"p_value": p, "correlation": correlation}
    subject = "The residuals of neighbouring rows"
    if line.along:
        within = f"Within each {line.by}, the" if line.by else "The"
        subject = f"{within} residuals of neighbours along {line.along}"
    if modelled:
        subject = "Beyond the correlation that the model allows for, neighbouring residuals"
    expected = ""
    if abs(correlation - excess) >= LEAST_CORRELATION:
        expected = f", where fitting alone would leave {correlation - excess:z.2f}"
    if p >= LEVEL:
        message = f"{subject} show no clear correlation ({correlation:z.2f}{expected})."
        return Finding("order", False, message, numbers)
    if abs(excess) < LEAST_CORRELATION:
        message = f"{subject} are correlated, but too little ({correlation:z.2f}) to matter much."
        return Finding("order", False, message, numbers)
    message = f"{subject} are correlated ({correlation:z.2f}{expected})"
    if modelled or line.is_time:
        message += f", so the intervals are likely too {'narrow' if excess > 0 else 'wide'}."
        fix = Fix()
    else:
        cause, fix = _without_a_time(line)
        message += f". {cause}"
    unexplained = projection.errors - bend
    if (pulled or bend.any()) and _test(projection, pairs, unexplained)[0] > LEVEL:
        message += f" The {'missed bend' if bend.any() else 'prior'} may be the whole cause."
    return Finding("order", True, message, numbers, fix=fix)


def _without_a_time(line: Timeline) -> tuple[str, Fix]:
    """Correlated noise would take whatever the rows are sorted by for noise, and bias the rest."""
    retry = "add a column named time that holds it as numbers or dates, and check again."
    if line.along:
        words = f"Each {line.by} may need a curve of its own. " if line.by else ""
        cause = f"{line.along} is not known to be a time."
        return cause, Fix(f"{words}If {line.along} is a time, {retry}")
    key = line.sorted_by or "something that bears on the response"
    cause = f"No column orders them in time: they seem merely to be sorted by {key}."
    words = (
        "Sorting does no harm by itself. If the rows are sorted by a cause of the response, or by "
        f"a batch, the formula must allow for that. If their order is that of time, {retry}"
    )
    return cause, Fix(words)


def _test(projection: ResidualProjection, pairs: Integers, errors: Floats) -> tuple[float, float]:
    """The p-value, and how far the correlation is from what fitting the model leaves by itself."""
    simulated = correlation_of(pairs, projection.simulated)
    excess = float(correlation_of(pairs, errors) - simulated.mean())
    # Under uneven noise the products vary more than they do in the simulations.
    products = errors[pairs].prod(axis=0) / max(float(np.mean(errors**2)), 1e-300)
    sd = max(simulated.std(), products.std() / np.sqrt(len(products)), 1e-12)
    return float(2 * special.ndtr(-abs(excess) / sd)), excess
