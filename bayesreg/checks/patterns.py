"""What the searches for a pattern in the residuals have in common.

One defect can pass for another, so each check hands on the errors with its own pattern removed.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.checks.covariates import Input
from bayesreg.checks.findings import LEVEL, Finding
from bayesreg.checks.fitted_rows import Residuals
from bayesreg.common.arrays import Floats

LEAST_SPARE = 6  # Rows beyond the number of columns.


class Pattern(NamedTuple):
    """A finding, and what it would take to flatten the pattern at the examined rows."""

    finding: Finding
    shape: Floats


class PatternTest(NamedTuple):
    p: float
    along: Input
    shape: Floats


def ranks(values: Floats) -> Floats:
    """In (0, 1), with ties sharing their mean."""
    return np.asarray((pd.Series(values).rank().to_numpy() - 0.5) / len(values))


def directions(residuals: Residuals) -> list[Input]:
    """The inputs, and the average group's curve itself where several of them make it."""
    rows = residuals.rows
    fitted = rows.plain[residuals.examined] @ residuals.coefficients[rows.plain_columns]
    several = len(residuals.inputs) > 1 and np.ptp(fitted) > 1e-9 * np.abs(fitted).max()
    # Equal rows must tie, whatever rounding did to them.
    step = 1e-9 * np.ptp(fitted)
    curve = [Input("the fitted value", step * np.round(fitted / step))] if several else []
    return residuals.inputs + curve


def clearest(residuals: Residuals, tests: list[PatternTest]) -> PatternTest:
    """The least p, by Bonferroni's rule. An input goes before the curve, which inherits from it."""
    named = [t for t in tests if t.along in residuals.inputs and t.p * len(tests) < LEVEL]
    best = min(named or tests, key=lambda test: test.p)
    return best._replace(p=min(best.p * len(tests), 1))


def f_test(explained: float, count: int, left: float, spare: int) -> float:
    """The chance that `count` columns explain this sum of squares, against that which is left."""
    ratio = max(explained, 0) / count / (left / spare + 1e-200)
    return float(special.fdtrc(count, spare, ratio))
