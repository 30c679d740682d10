"""Patterns left in the residuals: a missed curve, noise that varies, and a drift in row order.

One defect can pass for another, so each check hands on the errors with its own pattern removed.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.polynomial.legendre import legvander
from scipy import special

from bayesreg.common.arrays import Floats, Integers
from bayesreg.model_checks import fixes
from bayesreg.model_checks.findings import LEVEL, Finding
from bayesreg.model_checks.inputs import Input
from bayesreg.model_checks.residuals import Residuals, orthonormal

LEAST_BEND = 0.1  # The size of a missed curve that matters, in noise sds.
LEAST_RATIO = 1.4  # Of the largest noise to the smallest.
LEAST_CORRELATION = 0.1

_LEAST_SPARE = 6  # Rows beyond the number of columns.
_BIN = 12  # The fewest rows from which a spread is quoted.


class Pattern(NamedTuple):
    """A finding, and what it would take to flatten the pattern at the examined rows."""

    finding: Finding
    shape: Floats


class _Test(NamedTuple):
    p: float
    along: Input
    shape: Floats


def _ranks(values: Floats) -> Floats:
    """In (0, 1), with ties sharing their mean."""
    return np.asarray((pd.Series(values).rank().to_numpy() - 0.5) / len(values))


def _spare(residuals: Residuals) -> int:
    """The degrees of freedom of the unexplained errors; none, if they are only rounding."""
    if residuals.span is None or np.abs(residuals.unexplained).max() < 1e-3:
        return 0
    return len(residuals.span) - len(residuals.span.T)


def _directions(residuals: Residuals) -> list[Input]:
    """The inputs, and the curve itself where several of them make it."""
    fitted = residuals.fitted[residuals.examined]
    several = len(residuals.inputs) > 1 and np.ptp(fitted) > 1e-9 * np.abs(fitted).max()
    # Equal rows must tie, whatever rounding did to them.
    step = 1e-9 * np.ptp(fitted)
    curve = [Input("the fitted value", step * np.round(fitted / step))] if several else []
    return residuals.inputs + curve


def _clearest(residuals: Residuals, tests: list[_Test]) -> _Test:
    """The least p, by Bonferroni's rule. An input goes before the curve, which inherits from it."""
    named = [t for t in tests if t.along in residuals.inputs and t.p * len(tests) < LEVEL]
    best = min(named or tests, key=lambda test: test.p)
    return best._replace(p=min(best.p * len(tests), 1))


def _f_test(explained: Floats, count: int, left: Floats, spare: int) -> float:
    """The chance that `count` columns explain so much, with `spare` degrees of freedom left."""
    ratio = np.sum(explained**2) / count / (np.sum(left**2) / spare + 1e-200)
    return float(special.fdtrc(count, spare, ratio))


def curvature(residuals: Residuals, aside: Integers) -> Pattern:
    """F tests of adding a cubic, or some waves, in each numeric input.

    The rows set `aside` get a column each: a bend that they alone make is no curve.
    """
    nothing = np.zeros(len(residuals.examined))
    if (span := residuals.span) is None or _spare(residuals) < _LEAST_SPARE + len(aside):
        return Pattern(_not_made("curvature", residuals), nothing)
    if aside.size:
        span = orthonormal(np.hstack([span, residuals.examined[:, None] == aside]), 1e-7)
    errors = residuals.unexplained - span @ (span.T @ residuals.unexplained)
    numeric = [each for each in _directions(residuals) if not each.levels]
    tests = [test for along in numeric for test in _bends(residuals, along, span, errors)]
    if not tests:
        return Pattern(Finding("curvature", False, "No input leaves room for a curve."), nothing)
    p, along, shape = _clearest(residuals, tests)
    size = float(np.sqrt(np.mean(shape**2) / np.mean((errors - shape) ** 2 + 1e-12)))
    numbers = {"p_value": p, "size": size}
    if p >= LEVEL or size < LEAST_BEND:
        return Pattern(
            Finding("curvature", False, "No curve is left in the residuals.", numbers), nothing
        )
    places = []
    for side, sign in (("above", 1), ("below", -1)):
        places.append(f"{side} the fit where {along.between(*_peak(along.values, sign * shape))}")
    message = (
        f"The fit misses a bend along {along.name}: the data lie {places[0]}, and {places[1]}."
    )
    fix = fixes.bend(residuals, along)
    finding = Finding("curvature", True, message, numbers, (along.name,), fix=fix)
    return Pattern(finding, shape + residuals.unexplained - errors)


def _bends(residuals: Residuals, along: Input, span: Floats, errors: Floats) -> Iterator[_Test]:
    spare = len(span) - span.shape[1]
    x, scale = along.values, residuals.noise.scale[0, residuals.examined, None]
    candidates = [legvander(2 * (x - x.min()) / np.ptp(x) - 1, 3)]
    if along in residuals.inputs and spare >= 24:
        # As many waves as the columns can make, and some finer ones.
        count = min(span.shape[1] // len(residuals.inputs) + 7, spare // 3, 40)
        candidates.append(np.cos(np.pi * np.outer(_ranks(x), np.arange(count + 1))))
    for columns in (each / scale for each in candidates):
        added = orthonormal(
            columns - span @ (span.T @ columns), 1e-7, np.linalg.norm(columns, axis=0)
        )
        if not (count := added.shape[1]):
            continue
        shape = added @ (amounts := added.T @ errors)
        left = errors - shape
        p = _f_test(shape, count, left, spare - count)
        if p < LEVEL and not _survives_uneven_noise(span, added, amounts, left):
            p = max(p, LEVEL)
        yield _Test(p, along, shape)


def _survives_uneven_noise(span: Floats, added: Floats, amounts: Floats, left: Floats) -> bool:
    """Whether the bend is still plain when each row has its own variance (a sandwich test)."""
    leverage = np.minimum(np.sum(span**2, axis=1) + np.sum(added**2, axis=1), 0.99)
    variance = (added.T * left**2 / (1 - leverage)) @ added
    variance += 0.1 * np.mean(left**2) * np.eye(len(amounts))
    statistic = amounts @ np.linalg.lstsq(variance, amounts)[0]
    return bool(special.chdtrc(len(amounts), statistic) < LEVEL or not left.any())


def _peak(x: Floats, shape: Floats) -> tuple[float, float]:
    """The stretch of x around the greatest value of `shape`, out to half of its height."""
    _, which, counts = np.unique(np.floor(20 * _ranks(x)), return_inverse=True, return_counts=True)
    heights = np.bincount(which, shape) / counts
    top = heights.argmax()
    low = np.flatnonzero(heights < heights[top] / 2)
    inside = (which > low[low < top].max(initial=-1)) & (which < low[low > top].min(initial=20))
    return float(x[inside].min()), float(x[inside].max())


def noise(residuals: Residuals, errors: Floats) -> Pattern:
    """Fligner and Killeen's test along each input. It uses ranks, so outliers do not sway it."""
    ones = np.ones(len(errors))
    if len(errors) < 2 * _BIN or np.abs(errors).max() < 1e-3:
        return Pattern(_not_made("noise", residuals), ones)
    sizes = special.ndtri((1 + _ranks(np.abs(errors))) / 2)
    sizes -= sizes.mean()
    tests = [test for along in _directions(residuals) for test in _spreads(sizes, along)]
    if not tests:
        return Pattern(Finding("noise", False, "There is no input for it to vary with."), ones)
    p, along, _ = _clearest(residuals, tests)
    bins = _bins(along)
    counts = np.bincount(bins)
    spreads = np.sqrt(np.bincount(bins, errors**2) / np.maximum(counts, 1))
    quotable = np.flatnonzero(counts >= min(_BIN // 2, np.sort(counts)[-2]))
    calm, rough = quotable[spreads[quotable].argmin()], quotable[spreads[quotable].argmax()]
    numbers = {"p_value": p, "smallest": spreads[calm], "largest": spreads[rough]}
    if p >= LEVEL or spreads[rough] < LEAST_RATIO * spreads[calm]:
        message = "The errors are about as large as expected along every input."
        return Pattern(Finding("noise", False, message, numbers), ones)
    places = []
    for which in (calm, rough):
        values, spread = along.values[bins == which], spreads[which]
        where = along.between(values.min(), values.max())
        size = f"errors are {spread:.2g} times the size it expects"
        places.append(f"Where {where}, the band is {_width(spread)}: {size}.")
    message = f"The noise varies with {along.name}. {' '.join(places)}"
    fix = fixes.vary_noise(residuals, along)
    finding = Finding("noise", True, message, numbers, (along.name,), fix=fix)
    return Pattern(finding, _local_spread(along, bins, errors))


def _spreads(sizes: Floats, along: Input) -> Iterator[_Test]:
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
            yield _Test(_f_test(shape, count, left, spare), along, shape)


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


def order(residuals: Residuals, bend: Floats) -> Finding:
    """The correlation of each error with the next, less what fitting the columns puts there."""
    span, spare = residuals.span, _spare(residuals)
    if span is None or spare < 2 * _LEAST_SPARE:
        return _not_made("order", residuals)
    steps = np.diff(residuals.rows.target)
    if (steps >= 0).all() or (steps <= 0).all():
        return Finding(
            "order", False, "The rows are sorted by the response, so order says nothing."
        )
    errors = residuals.unexplained - bend
    first = np.flatnonzero(np.diff(residuals.examined) == 1)
    products, variance = errors[first] * errors[first + 1], float(errors @ errors) / spare
    excess = float(products.sum() + variance * np.sum(span[first] * span[first + 1]))
    pairs = len(first) * spare / len(errors)
    # Under uneven noise the products vary more than the errors' variance implies.
    score = excess / np.sqrt(max(variance**2 * pairs, len(first) * float(products.var()), 1e-300))
    p, correlation = 2 * special.ndtr(-abs(score)), excess / max(variance * pairs, 1e-300)
    correlation = float(np.clip(correlation, -1, 1))
    numbers = {"p_value": p, "correlation": correlation}
    if p >= LEVEL or abs(correlation) < LEAST_CORRELATION:
        return Finding("order", False, "Neighbouring rows have unrelated errors.", numbers)
    message = (
        f"The errors of neighbouring rows are correlated ({correlation:.2f}). The model takes "
        f"them as independent, so its intervals are too {'narrow' if correlation > 0 else 'wide'}."
    )
    return Finding("order", True, message, numbers, fix=fixes.drift(residuals))


def _not_made(kind: str, residuals: Residuals) -> Finding:
    if residuals.span is None:
        return Finding(kind, False, "There are too many columns for this check.")
    if len(residuals.span) > residuals.span.shape[1] and not _spare(residuals):
        return Finding(kind, False, "The curve passes through every row, so no errors are left.")
    return Finding(kind, False, "There are too few rows, beside the columns, to tell.")
