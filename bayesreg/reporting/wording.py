"""Estimates in words, with as many digits as their intervals support."""

import numpy as np

from bayesreg.common import display
from bayesreg.common.arrays import Floats
from bayesreg.posterior.marginals import Marginals

LEVELS = [0.025, 0.5, 0.975]


def interval(ends: Floats, unit: str = "", *, signed: bool = False) -> str:
    """A value and its interval, from the quantiles at `LEVELS`.

    >>> interval([7.143, 10.467, 13.79]), interval([-3.1, 1.2, 5.9], "%", signed=True)
    ('10.5 (7.1 to 13.8)', '+1.2% (−3.1% to +5.9%)')
    """
    low, middle, high = ends
    texts = [display.to_spread(x, (high - low) / 2) for x in (middle, low, high)]
    if 0 < 5 * low < high - low and high > 3 * middle:  # Skewed, as a ratio or a scale can be.
        texts = [rough(x) for x in (middle, low, high)]
    texts = [f"+{x}" if signed and x[0] != "-" and x.strip("0.") else x for x in texts]
    texts = [f"−{x[1:]}" if x.startswith("-") else x for x in texts]
    return "{} ({} to {})".format(*(text + unit for text in texts))


def estimate(marginal: Marginals) -> str:
    return interval(marginal.quantiles(LEVELS)[:, 0])


def rough(value: float) -> str:
    """To two digits."""
    return f"{float(f'{value:.2g}'):,.10g}"


def percent(share: float, most: int = 4) -> str:
    """With decimals, `most` at most, only where they keep it from reading as 0 or 100.

    >>> percent(0.791), percent(0.99875)
    ('79%', '99.9%')
    """
    gap = 100 * max(min(share, 1 - share), 1e-9)
    return f"{share:.{np.clip(-int(np.floor(np.log10(gap))), 0, most)}%}"


def percentages(ends: Floats) -> str:
    """A share and its interval.

    >>> percentages([0.742, 0.791, 0.834])
    '79% (74% to 83%)'
    """
    low, middle, high = (percent(x, most=2) for x in ends)
    return f"{middle} ({low} to {high})"
