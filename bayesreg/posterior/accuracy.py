"""What a fit says of its own accuracy, and when that is too poor to accept."""

import math
from textwrap import wrap

from bayesreg.common.validation import positive
from bayesreg.errors import IntegrationWarning, UnsettledIntegral, warn

TOLERANCE = 0.05
"""The largest `integration_error` that a fit accepts by default, in posterior sds."""

_REMEDY = (
    "This happens when the rows say little about many unknowns, when a prior has a very heavy "
    "tail, or when two quite different curves fit. Use sample in place of fit, state HalfNormal "
    "priors on the sds, or simplify the model: leave out a term, or write || for a group's |."
)


def checked_tolerance(tolerance: object) -> float:
    return math.inf if tolerance == math.inf else positive(tolerance, "tolerance")


def accept(error: float, converged: bool, tolerance: float | None) -> None:
    """Refuse an integral whose error is past the tolerance, and warn of one that fell short."""
    size = f"an estimated error of {error:.2g} posterior sds"
    unsettled = "The numerical integration did not settle: the means and sds have " + (
        size if error < math.inf else "an error that is too uncertain to estimate"
    )
    if tolerance is not None and not error <= tolerance:
        accepted = "state it with tolerance=" if error < math.inf else "write tolerance=math.inf"
        raise UnsettledIntegral(
            f"{unsettled}, and the limit is {tolerance:g}. {_REMEDY} To accept a larger error, "
            f"{accepted}."
        )
    if not converged:
        warn(f"{unsettled}. {_REMEDY}", IntegrationWarning)


def method_lines(method: str, error: float, converged: bool) -> list[str]:
    """For the foot of a printed fit."""
    size = "below 0.0001" if error < 1e-4 else f"{error:.1g}"
    doubt = "" if converged else ", and it did not settle"
    return wrap(f"{method} (estimated error {size} posterior sd{doubt}).", 96)
