"""Noise whose size changes along an input."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.polynomial.legendre import legvander
from scipy import linalg, special

from bayesreg.checks.covariates import Input
from bayesreg.checks.findings import LEVEL, Finding
from bayesreg.checks.patterns import (
    LEAST_SPARE,
    Pattern,
    PatternTest,
    clearest,
    directions,
    f_test,
    ranks,
)
from bayesreg.checks.projection import ResidualProjection
from bayesreg.common.arrays import Floats, Integers

LEAST_RATIO = 1.4  # Of the largest noise to the smallest.

_BIN = 12  # The fewest rows from which a spread is quoted.


def unequal_spread(projection: ResidualProjection, errors: Floats) -> Pattern:
    """Fligner and Killeen's test along each input. It uses ranks, so outliers do not sway it."""
    residuals, ones = projection.residuals, np.ones(len(errors))
    if len(errors) < 2 * _BIN:
        return Pattern(Finding("noise", False, f"This check needs {2 * _BIN} rows."), ones)
    if np.abs(errors).max() < 1e-3:
        return Pattern(Finding("noise", False, projection.obstacle()), ones)
    sizes = _sizes(errors)
    tests = [test for along in directions(residuals) for test in _spreads(sizes, along)]
    tests = [_confirmed(projection, test) for test in tests]
    if not tests:
        return Pattern(
            Finding("noise", False, "There is no input for the noise to vary with."), ones
        )
    p, along, _ = clearest(residuals, tests)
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
    finding = Finding("noise", True, message, numbers, (along.name,))
    return Pattern(finding, _local_spread(along, bins, errors))


def _sizes(errors: Floats) -> Floats:
    """The half-normal values that have the same ranks as the errors' sizes, centred."""
    sizes = special.ndtri((1 + ranks(np.abs(errors))) / 2)
    return np.asarray(sizes - sizes.mean())


def _confirmed(projection: ResidualProjection, test: PatternTest) -> PatternTest:
    """Rows that share a fitted mean have errors of like size: in a level of two, of equal size.

    So a difference between levels must also stand out from those in data simulated from the model.
    """
    if not (test.along.levels and test.p < LEVEL and projection.left.spare):
        return test
    _, level, counts = np.unique(test.along.values, return_inverse=True, return_counts=True)
    replicates = projection.replicates / np.sqrt(1 - projection.leverage[:, None])
    explained = [np.sum(np.bincount(level, _sizes(x)) ** 2 / counts) for x in replicates.T[:200]]
    mean, variance = np.mean(explained), np.var(explained) + 1e-12
    # The tail of the gamma distribution with these moments.
    p = special.gammaincc(mean**2 / variance, np.sum(test.shape**2) * mean / variance)
    return test._replace(p=max(test.p, float(p)))


def _spreads(sizes: Floats, along: Input) -> Iterator[PatternTest]:
    """Regress the sizes on the levels, or on a line and on a quartic in the input's rank."""
    fits = []
    if along.levels:
        _, which, counts = np.unique(along.values, return_inverse=True, return_counts=True)
        fits.append(((np.bincount(which, sizes) / counts)[which], len(counts) - 1))
    else:
        waves = legvander(2 * ranks(along.values) - 1, 4)[:, 1:]
        for degree in (1, 4):
            basis = linalg.orth(waves[:, :degree] - waves[:, :degree].mean(axis=0), 1e-7)
            fits.append((basis @ (basis.T @ sizes), basis.shape[1]))
    for shape, count in fits:
        if (spare := len(sizes) - 1 - count) >= LEAST_SPARE:
            left = sizes - shape
            yield PatternTest(f_test(shape @ shape, count, left @ left, spare), along, shape)


def _bins(along: Input) -> Integers:
    """Each row's level, or its place among up to six equal shares of the rows."""
    values, which = np.unique(along.values, return_inverse=True)
    if along.levels or len(values) <= 6:
        return np.asarray(which)
    shares = (ranks(along.values) * min(len(which) // _BIN, 6)).astype(int)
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
