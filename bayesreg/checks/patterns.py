"""Patterns left in the residuals: a missed curve, and noise that varies.

One defect can pass for another, so each check hands on the errors with its own pattern removed.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.polynomial.legendre import legvander
from scipy import special

from bayesreg.checks import fixes
from bayesreg.checks.findings import LEVEL, Finding
from bayesreg.checks.inputs import Input
from bayesreg.checks.projection import ResidualProjection, orthonormal, without
from bayesreg.checks.residuals import Residuals
from bayesreg.common.arrays import Floats, Integers

LEAST_BEND = 0.1  # The size of a missed curve that matters, in noise sds.
LEAST_RATIO = 1.4  # Of the largest noise to the smallest.

_LEAST_SPARE = 6  # Rows beyond the number of columns.
_MOST_WAVES = 60
_BIN = 12  # The fewest rows from which a spread is quoted.


class Pattern(NamedTuple):
    """A finding, and what it would take to flatten the pattern at the examined rows."""

    finding: Finding
    shape: Floats


class _PatternTest(NamedTuple):
    p: float
    along: Input
    shape: Floats


def _ranks(values: Floats) -> Floats:
    """In (0, 1), with ties sharing their mean."""
    return np.asarray((pd.Series(values).rank().to_numpy() - 0.5) / len(values))


def _directions(residuals: Residuals) -> list[Input]:
    """The inputs, and the average group's curve itself where several of them make it."""
    rows = residuals.rows
    fitted = rows.plain[residuals.examined] @ residuals.coefficients[rows.plain_columns]
    several = len(residuals.inputs) > 1 and np.ptp(fitted) > 1e-9 * np.abs(fitted).max()
    # Equal rows must tie, whatever rounding did to them.
    step = 1e-9 * np.ptp(fitted)
    curve = [Input("the fitted value", step * np.round(fitted / step))] if several else []
    return residuals.inputs + curve


def _clearest(residuals: Residuals, tests: list[_PatternTest]) -> _PatternTest:
    """The least p, by Bonferroni's rule. An input goes before the curve, which inherits from it."""
    named = [t for t in tests if t.along in residuals.inputs and t.p * len(tests) < LEVEL]
    best = min(named or tests, key=lambda test: test.p)
    return best._replace(p=min(best.p * len(tests), 1))


def f_test(explained: Floats, count: int, left: Floats, spare: int) -> float:
    """The chance that `count` columns explain so much, with `spare` degrees of freedom left."""
    ratio = np.sum(explained**2) / count / (np.sum(left**2) / spare + 1e-200)
    return float(special.fdtrc(count, spare, ratio))


def curvature(projection: ResidualProjection, aside: Integers) -> Pattern:
    """F tests of adding a cubic, or some waves, in each numeric input.

    The rows set `aside` get a column each: a bend that they alone make is no curve.
    """
    residuals, count = projection.residuals, len(projection.rows)
    nothing = np.zeros(count)
    if projection.spare < _LEAST_SPARE + len(aside):
        return Pattern(Finding("curvature", False, projection.obstacle()), nothing)
    span = projection.span
    if aside.size:
        own = projection.extend(1.0 * (residuals.examined[:, None] == aside))
        span = orthonormal(np.hstack([span, own]), 1e-7)
    errors = without(span, projection.errors)
    numeric = [each for each in _directions(residuals) if not each.levels]
    tests = [test for along in numeric for test in _bends(projection, along, span, errors)]
    if not tests:
        return Pattern(
            Finding(
                "curvature", False, "There is no numeric input with enough values to bend along."
            ),
            nothing,
        )
    p, along, shape = _clearest(residuals, tests)
    size = float(np.sqrt(np.mean(shape**2) / np.mean((errors[:count] - shape) ** 2 + 1e-12)))
    numbers = {"p_value": p, "size": size}
    if p >= LEVEL or size < LEAST_BEND:
        message = "The residuals show no clear bend along any input."
        return Pattern(Finding("curvature", False, message, numbers), nothing)
    above, below = (along.between(*_peak(along.values, sign * shape)) for sign in (1, -1))
    message = (
        f"The fit misses a bend along {along.name}: the data lie above the fit where {above}, "
        f"and below it where {below}."
    )
    fix = fixes.bend(residuals, along)
    finding = Finding("curvature", True, message, numbers, (along.name,), fix=fix)
    return Pattern(finding, shape + (projection.errors - errors)[:count])


def _bends(
    projection: ResidualProjection, along: Input, span: Floats, errors: Floats
) -> Iterator[_PatternTest]:
    x, inputs, rows = along.values, projection.residuals.inputs, projection.rows
    if along not in inputs:  # A shrunk curve always leaves a little of itself in the residuals.
        span = orthonormal(np.hstack([span, projection.extend(x[:, None])]), 1e-7)
        errors = without(span, errors)
    spare = len(rows) - span.shape[1]
    candidates = [legvander(2 * (x - x.min()) / np.ptp(x) - 1, 3)]
    if along in inputs and spare >= 24:
        # As many waves as the columns can make, and some finer ones.
        waves = min(rows.plain.shape[1] // len(inputs) + 7, spare // 3, _MOST_WAVES)
        candidates.append(np.cos(np.pi * np.outer(_ranks(x), np.arange(waves + 1))))
    for columns in map(projection.extend, candidates):
        added = orthonormal(without(span, columns), 1e-7, np.linalg.norm(columns, axis=0))
        if not (count := added.shape[1]):
            continue
        shape = added @ (amounts := added.T @ errors)
        left = errors - shape
        p = f_test(shape, count, left, spare - count)
        if p < LEVEL and not _survives_uneven_noise(projection, added, amounts, left):
            p = max(p, LEVEL)
        yield _PatternTest(p, along, shape[: len(rows)])


def _survives_uneven_noise(
    projection: ResidualProjection, added: Floats, amounts: Floats, left: Floats
) -> bool:
    """Whether the bend is still plain when each row has its own variance (a sandwich test)."""
    count = len(projection.rows)
    leverage = np.minimum(projection.leverage + np.sum(added[:count] ** 2, axis=1), 0.99)
    pooled = left @ left / count
    variances = np.full(len(left), pooled)
    variances[:count] = left[:count] ** 2 / (1 - leverage)
    covariance = (added.T * variances) @ added + 0.1 * pooled * np.eye(len(amounts))
    statistic = amounts @ np.linalg.lstsq(covariance, amounts)[0]
    return bool(special.chdtrc(len(amounts), statistic) < LEVEL or not left.any())


def _peak(x: Floats, shape: Floats) -> tuple[float, float]:
    """The stretch of x around the greatest value of `shape`, out to half of its height."""
    _, which, counts = np.unique(np.floor(20 * _ranks(x)), return_inverse=True, return_counts=True)
    heights = np.bincount(which, shape) / counts
    top = heights.argmax()
    low = np.flatnonzero(heights < heights[top] / 2)
    inside = (which > low[low < top].max(initial=-1)) & (which < low[low > top].min(initial=20))
    return float(x[inside].min()), float(x[inside].max())


def noise(projection: ResidualProjection, errors: Floats) -> Pattern:
    """Fligner and Killeen's test along each input. It uses ranks, so outliers do not sway it."""
    residuals, ones = projection.residuals, np.ones(len(errors))
    if len(errors) < 2 * _BIN:
        return Pattern(Finding("noise", False, f"This check needs {2 * _BIN} rows."), ones)
    if np.abs(errors).max() < 1e-3:
        return Pattern(Finding("noise", False, projection.obstacle()), ones)
    sizes = _sizes(errors)
    tests = [test for along in _directions(residuals) for test in _spreads(sizes, along)]
    tests = [_confirmed(projection, test) for test in tests]
    if not tests:
        return Pattern(
            Finding("noise", False, "There is no input for the noise to vary with."), ones
        )
    p, along, _ = _clearest(residuals, tests)
    bins = _bins(along)
    counts = np.bincount(bins)
    spreads = np.sqrt(np.bincount(bins, errors**2) / np.maximum(counts, 1))
    quotable = np.flatnonzero(counts >= min(_BIN // 2, np.sort(counts)[-2]))
    calm, rough = quotable[spreads[quotable].argmin()], quotable[spreads[quotable].argmax()]
    numbers = {"p_value": p, "smallest": spreads[calm], "largest": spreads[rough]}
    if p >= LEVEL or spreads[rough] < LEAST_RATIO * spreads[calm]:
        message = "The size of the errors shows no clear change along any input."
        return Pattern(Finding("noise", False, message, numbers), ones)
    places = []
    for which in (calm, rough):
        values, spread = along.values[bins == which], spreads[which]
        where = along.between(values.min(), values.max())
        size = f"errors are {spread:.2g} times the size that the model expects"
        places.append(f"Where {where}, the prediction band is {_width(spread)}: {size}.")
    message = f"The noise varies with {along.name}. {' '.join(places)}"
    fix = fixes.vary_noise(residuals, along)
    finding = Finding("noise", True, message, numbers, (along.name,), fix=fix)
    return Pattern(finding, _local_spread(along, bins, errors))


def _sizes(errors: Floats) -> Floats:
    """The half-normal values that have the same ranks as the errors' sizes, centred."""
    sizes = special.ndtri((1 + _ranks(np.abs(errors))) / 2)
    return np.asarray(sizes - sizes.mean())


def _confirmed(projection: ResidualProjection, test: _PatternTest) -> _PatternTest:
    """Rows that share a fitted mean have errors of like size: in a level of two, of equal size.

    So a difference between levels must also stand out from those in data simulated from the model.
    """
    if not (test.along.levels and test.p < LEVEL and projection.spare):
        return test
    _, level, counts = np.unique(test.along.values, return_inverse=True, return_counts=True)
    replicates = projection.replicates / np.sqrt(1 - projection.leverage[:, None])
    explained = [np.sum(np.bincount(level, _sizes(x)) ** 2 / counts) for x in replicates.T[:200]]
    mean, variance = np.mean(explained), np.var(explained) + 1e-12
    # The tail of the gamma distribution with these moments.
    p = special.gammaincc(mean**2 / variance, np.sum(test.shape**2) * mean / variance)
    return test._replace(p=max(test.p, float(p)))


def _spreads(sizes: Floats, along: Input) -> Iterator[_PatternTest]:
    """Regress the sizes on the levels, or on a line and on a quartic in the input's rank."""
    fits = []
    if along.levels:
        _, which, counts = np.unique(along.values, return_inverse=True, return_counts=True)
        fits.append(((np.bincount(which, sizes) / counts)[which], len(counts) - 1))
    else:
        waves = legvander(2 * _ranks(along.values) - 1, 4)[:, 1:]
        for degree in (1, 4):
            basis = orthonormal(waves[:, :degree] - waves[:, :degree].mean(axis=0), 1e-7)
            fits.append((basis @ (basis.T @ sizes), basis.shape[1]))
    for shape, count in fits:
        if (spare := len(sizes) - 1 - count) >= _LEAST_SPARE:
            left = sizes - shape
            yield _PatternTest(f_test(shape, count, left, spare), along, shape)


def _bins(along: Input) -> Integers:
    """Each row's level, or its place among up to six equal shares of the rows."""
    values, which = np.unique(along.values, return_inverse=True)
    if along.levels or len(values) <= 6:
        return np.asarray(which)
    shares = (_ranks(along.values) * min(len(which) // _BIN, 6)).astype(int)
    return np.searchsorted(np.unique(shares), shares)


def _local_spread(along: Input, bins: Integers, errors: Floats) -> Floats:
    """The size of the errors near each row."""
    if along.levels or len(np.unique(along.values)) <= 6:
        sizes = (np.bincount(bins, np.abs(errors)) / np.bincount(bins))[bins]
    else:
        order = np.argsort(along.values, kind="stable")
        window = pd.Series(np.abs(errors[order])).rolling(max(len(errors) // 8, _BIN), 1, True)
        sizes = window.mean().to_numpy()[np.argsort(order)]
    return np.asarray(np.maximum(sizes, 1e-3) * np.sqrt(np.pi / 2))


def _width(spread: float) -> str:
    words = ["far too wide", "too wide", "about right", "too narrow", "far too narrow"]
    return words[int(np.searchsorted([0.4, 0.85, 1.15, 2.5], spread))]
