"""Noise whose size changes along an input."""

from collections.abc import Iterator

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy import linalg, special

from bayesreg.checks.covariates import Input
from bayesreg.checks.findings import LEVEL, Finding
from bayesreg.checks.patterns import Candidate, by_level, clearest, ranks
from bayesreg.checks.projection import ResidualProjection
from bayesreg.common.arrays import Floats, Integers

LEAST_RATIO = 1.4  # Of the largest noise to the smallest.

_BIN = 12  # The fewest rows from which a spread is quoted.


def unequal_spread(projection: ResidualProjection, errors: Floats) -> tuple[Finding, Floats]:
    """The finding, and the errors' size near each row.

    As in Fligner and Killeen's test, the sizes are ranked, so that outliers do not sway it.
    """
    ones = np.ones(len(errors))
    if len(errors) < 2 * _BIN:
        return Finding("noise", False, f"This check needs {2 * _BIN} rows."), ones
    if not projection.spare:
        return Finding("noise", False, projection.obstacle()), ones
    simulated = projection.simulated / np.sqrt(1 - projection.leverage[:, None])
    trends = (x for along in projection.residuals.directions for x in _trends(along))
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
        places.append(f"Where {where}, the prediction band is {_width(spread)}: {size}.")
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


def _width(spread: float) -> str:
    words = ["far too wide", "too wide", "about right", "too narrow", "far too narrow"]
    return words[int(np.searchsorted([0.4, 0.85, 1.15, 2.5], spread))]
