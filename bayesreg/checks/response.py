"""Whether the likelihood suits the response: its kind, its spread, its zeros and its ends."""

from dataclasses import replace

import numpy as np
from scipy import special

from bayesreg.checks.any_likelihood.collinearity import unshrunk
from bayesreg.checks.findings import LEVEL, Finding, Fix, in_words
from bayesreg.checks.fitted_rows import Residuals
from bayesreg.checks.projection import ResidualProjection
from bayesreg.common.arrays import Floats
from bayesreg.exact.propagation.tails import separated_by
from bayesreg.exact.summary.reduction import reduce_columns

LEAST_PILE = 0.05  # The share of the rows at one end.
_LEAST_TIES = 5
_TALLER = 3  # How many times as many rows a pile has as any other value.
_LARGEST_COUNT = 100  # A larger median is likelier to be a rounded measurement.
LEAST_DISPERSION = 1.25  # The ratio of the variances, either way round.
LEAST_ZEROS = 0.02  # The share of all the rows.
_LEAST_SPARE = 4  # Rows beyond the number of columns.
_DRAWS = 500


def kind_of_response(residuals: Residuals) -> Finding:
    """A finding of counts is tentative: it stands only if a likelihood of counts does better."""
    response = residuals.rows.response
    seen = ~response.censored
    values, which = np.unique(response.values[seen], return_inverse=True)
    ties, total = np.bincount(which, response.n_rows[seen]), response.n_rows.sum()
    formula = residuals.design.formula
    name = formula.response.label if formula else "t"
    if not values.size:
        return Finding("response", False, "Every row is censored.")
    whole = seen.all() and 0 <= values[0] < values[-1] and not (values % 1).any()
    counts = whole and np.median(response.values[response.values > 0]) <= _LARGEST_COUNT
    end = -1 if ties[-1] > ties[0] else 0
    least = max(_LEAST_TIES, LEAST_PILE * total, _TALLER * ties[1:-1].max(initial=0))
    if len(values) > 2 and ties[end] >= least and not (counts and values[end] == 0):
        message = (
            f"{ties[end] / total:.0%} of the rows are piled up where {name} is {values[end]:.6g}, "
            f"its {'greatest' if end else 'least'} value, but the model spreads them out."
        )
        numbers = {"share": ties[end] / total, "upper" if end else "lower": values[end]}
        return Finding("response", True, message, numbers)
    if counts and residuals.resolved.likelihood.has_noise:
        message = f"{name} holds whole numbers from {values[0]:.0f} to {values[-1]:,.0f}."
        below = float(np.mean(residuals.noise.cdf(np.array(-0.5))))
        if below >= 0.01:
            message += f" The model gives {below:.0%} of its probability to negative ones."
        return Finding("response", True, message, {"negative": below})
    message = "The response shows no sign of being a count, or of being piled up at a limit."
    return Finding("response", False, message, {"share": ties[end] / total})


def dispersion(projection: ResidualProjection, bend: Floats) -> Finding:
    """Pearson's χ², against the gamma distribution that it has in simulated data."""
    if projection.spare < _LEAST_SPARE:
        return Finding("dispersion", False, projection.obstacle())
    simulated = np.sum(projection.simulated**2, axis=0)
    ratio = np.sum((projection.errors - bend) ** 2) / simulated.mean()
    shape = simulated.mean() ** 2 / simulated.var()
    below = special.gammainc(shape, shape * ratio)
    numbers = {"p_value": 2 * min(below, 1 - below), "ratio": ratio}
    name = type(projection.residuals.resolved.likelihood).__name__
    times = f"{ratio:,.{2 if ratio < 10 else 0}f} times"
    message = f"The variance of the rows about the fit is {times} what {name} expects"
    if numbers["p_value"] >= LEVEL or 1 / LEAST_DISPERSION < ratio < LEAST_DISPERSION:
        return Finding("dispersion", False, f"{message}, which is no clear defect.", numbers)
    kind, width = ("over", "narrow") if ratio > 1 else ("under", "wide")
    factor = np.sqrt(max(ratio, 1 / ratio))
    message += f" ({kind}dispersion), so intervals may be about {factor:.1f} times too {width}."
    return Finding("dispersion", True, message, numbers)


def zeros(residuals: Residuals) -> Finding:
    """The number of zeros against its posterior mean.

    Their difference has the variance of the number, less the part that the fit has followed.
    """
    rows = residuals.rows.take(residuals.examined)
    draws = {name: x[:: max(len(x) // _DRAWS, 1)] for name, x in residuals.draws.items()}
    given = residuals.resolved.observations(rows, draws)
    chances = np.exp(given.log_likelihood(np.zeros(len(rows))))
    totals, variance = chances.sum(axis=1), np.sum(chances * (1 - chances)) / len(chances)
    sd = np.sqrt(max(variance - totals.var(), variance / 5, 1))
    observed, expected = np.mean(rows.response.values == 0), totals.mean() / len(rows)
    p = 2 * special.ndtr(-abs(observed - expected) * len(rows) / sd)
    numbers = {"p_value": p, "observed": observed, "expected": expected}
    shares = f"{observed:.0%} of the rows are zero, where the model expects {expected:.0%}."
    if p >= LEVEL or abs(observed - expected) < LEAST_ZEROS:
        return Finding("zeros", False, shares, numbers)
    amount = "many" if observed > expected else "few"
    return Finding("zeros", True, f"There are too {amount} zeros: {shares}", numbers)


def separation(residuals: Residuals) -> list[Finding]:
    """One finding, or none if every row bounds η on both sides."""
    rows, resolved = residuals.rows, residuals.resolved
    sides, places = resolved.likelihood.open_sides(rows.response), unshrunk(residuals.posterior)
    if not (sides.any() and places.size):
        return []
    tied = reduce_columns(residuals.posterior.row_summary, places).dependent
    columns = rows.fixed_columns[np.setdiff1d(places, tied)]  # Collinearity is another defect.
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
