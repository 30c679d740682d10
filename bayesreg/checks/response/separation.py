"""Coefficients that the rows bound on one side only, such as that of a level with no events."""

from dataclasses import replace

import numpy as np

from bayesreg.checks.any_likelihood.collinearity import unshrunk
from bayesreg.checks.findings import Finding, Fix, in_words
from bayesreg.checks.fitted_rows import Residuals
from bayesreg.exact.propagation.tails import separated_by
from bayesreg.exact.summary.reduction import reduce_columns


def separation(residuals: Residuals) -> list[Finding]:
    """One finding, or none if every row bounds η on both sides."""
    rows, resolved = residuals.rows, residuals.resolved
    sides, places = resolved.likelihood.open_sides(rows.response), unshrunk(residuals.posterior)
    if not (sides.any() and places.size):
        return []
    tied = reduce_columns(residuals.posterior.row_summary, places).dependent
    columns = rows.plain_columns[np.setdiff1d(places, tied)]  # Collinearity is another defect.
    some, names = residuals.examined, list[str]()
    resolved = replace(resolved, projection=None)  # Name the coefficients that are printed.
    # What does not separate some of the rows cannot separate them all.
    if columns.size and separated_by(rows.take(some), resolved, sides[some], columns):
        names = separated_by(rows, resolved, sides, columns)
    if not names:
        message = "No input separates the outcomes, so the rows bound every coefficient."
        return [Finding("separation", False, message, {"count": 0})]
    message = (
        f"The outcomes are separated by {in_words(names)}: some rows are fitted ever better as "
        "the effect grows. The rows give its direction and its least size, but its size and the "
        "far end of its interval rest on the prior."
    )
    if not np.ptp(sides):
        message = "Every row has the same extreme outcome, so the coefficients rest on the prior."
    fix = Fix(
        "Report the near end of the interval, with the prior. If you know how large such effects "
        "can be, state that in prior=; if a level has few rows, merge it with another."
    )
    return [Finding("separation", True, message, {"count": len(names)}, tuple(names), fix=fix)]
