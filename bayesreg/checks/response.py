"""Whether the likelihood suits the response: its kind, spread, zeros, far rows and intervals."""

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.checks.findings import LEVEL, MOST_ROWS, Finding, Fix
from bayesreg.checks.fitted_rows import Residuals
from bayesreg.checks.projection import ResidualProjection
from bayesreg.common.arrays import Floats, Integers
from bayesreg.specification.rows import locate

LEAST_PILE = 0.05  # The share of the rows at one end.
LEAST_DISPERSION = 1.25  # The ratio of the variances, either way round.
LEAST_ZEROS = 0.02  # The share of all the rows.
LEAST_SHIFT = 1.0  # Of the coefficients when a row is removed, in posterior sds.
LEAST_MISCOVERAGE = {0.5: 0.07, 0.95: 0.02}
HEAVIEST_RATIO = 0.77  # Of the mean absolute error to the root mean square. A normal's is 0.798.

_LEAST_TIES = 5
_TALLER = 3  # How many times as many rows a pile has as any other value.
_LARGEST_COUNT = 100  # A larger median is likelier to be a rounded measurement.
_LEAST_SPARE = 4  # Rows beyond the number of columns.
_DRAWS = 500
_LEAST_ROWS = 4
_TOO_FEW = "There are too few rows to tell."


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
        return Finding("dispersion", False, projection.obstacle)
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


def outliers(residuals: Residuals, errors: Floats, places: Integers) -> Finding:
    """The largest error by Bonferroni's rule, and the tails' weight by Geary's ratio.

    `errors` are the scores of the rows at `places`, cleared of patterns already reported.
    """
    if (count := len(errors)) < _LEAST_ROWS:
        return Finding("outliers", False, _TOO_FEW)
    spread = max(np.sqrt(np.mean(errors**2)), 1e-300)
    bulk = np.median(np.abs(errors)) / 0.6745
    # Noise that is stated too small is a matter for coverage, not for every row.
    sizes = np.abs(errors) / max(min(bulk, spread), 1)
    p_largest = min(2 * count * special.ndtr(-sizes.max()), 1)
    ratio = np.mean(np.abs(errors)) / spread
    p_tails = special.ndtr((ratio - 0.7979) * np.sqrt(count) / 0.2123) if spread > 1e-3 else 1
    if residuals.resolved.likelihood.discrete or residuals.rows.response.censored.any():
        p_tails = 1  # Their least scores are not normal.
    heavy = p_tails < LEVEL / 3 and ratio < HEAVIEST_RATIO
    p = min(2 * p_largest, 3 * p_tails, 1)
    numbers = {"p_value": p, "largest": sizes.max(), "ratio": ratio}
    if p_largest >= LEVEL / 2 and not heavy:
        return Finding("outliers", False, "No row is further out than chance allows.", numbers)
    if heavy:  # Many outliers inflate σ and hide one another, so the bulk sets the scale.
        sizes = np.abs(errors) / max(bulk, spread / 4)
    limit = -special.ndtri((0.025 if heavy else LEVEL / 4) / count)
    far = np.flatnonzero(sizes >= min(limit, sizes.max()))
    # Scores are capped, so the plain residual settles ties.
    far = far[np.lexsort([-np.abs(residuals.standard[places[far]]), -sizes[far]])]
    index = residuals.rows.index[pd.unique(places[far])]
    which = f"{len(index):,} rows lie" if len(index) > 1 else "One row lies"
    least = f"{sizes[far].min():.1f} sds or more"
    message = f"{which} far from what the others predict, by {least}: {locate(index)}."
    if heavy and len(index) > 1:
        message = f"The residuals have heavy tails. {message}"
    fix = Fix("Check the data there for mistakes.")
    rows = tuple(index[:MOST_ROWS].tolist())
    return Finding("outliers", True, message, numbers | {"count": len(index)}, rows=rows, fix=fix)


def steering(
    residuals: Residuals, errors: Floats, places: Integers
) -> tuple[Integers, dict[str, float]]:
    """The rows that steer the fit, worst first, and the numbers of the worst.

    Removing a row moves the coefficients by |score| √(h/(1 − h)) posterior sds (DFFITS). It
    steers the fit if that is more than one, and more than any of these rows should reach by chance.
    """
    # A row that alone decides a coefficient would otherwise set the bar for all the rest.
    leverage = np.clip(residuals.leverage[places], 1e-12, 0.9)
    reach = np.sqrt(leverage / (1 - leverage))
    shifts = np.abs(errors) * reach
    if not residuals.resolved.is_gaussian:  # Under heavy tails, a far row pulls less.
        shifts = np.minimum(shifts, np.abs(residuals.standard[places]) * reach / (1 - leverage))

    def chance(shift: float) -> float:
        return float(min(2 * special.ndtr(-shift / reach).sum(), 1))

    numbers = {"p_value": chance(shifts.max()), "shift": shifts.max()}
    largest = np.argsort(-shifts)[:MOST_ROWS]
    named = [i for i in largest if shifts[i] > LEAST_SHIFT and chance(shifts[i]) < LEVEL]
    return places[named], numbers


def influence(residuals: Residuals, errors: Floats, places: Integers) -> Finding:
    if len(errors) < _LEAST_ROWS:
        return Finding("influence", False, _TOO_FEW)
    named, numbers = steering(residuals, errors, places)
    if not named.size:
        return Finding("influence", False, "No row moves the fit more than chance allows.", numbers)
    index = residuals.rows.index[named]
    which = "A few rows steer" if len(named) > 1 else "One row steers"
    message = (
        f"{which} the fit: {locate(index)}. Leaving out {locate(index[:1])} moves the "
        f"fit there by {numbers['shift']:.1f} times its uncertainty (posterior sd), or more."
    )
    fix = Fix("Check the data there for mistakes, inputs included.")
    return Finding("influence", True, message, numbers, rows=tuple(index.tolist()), fix=fix)


def coverage(residuals: Residuals, explained: bool) -> Finding:
    """Binomial tests of the 50% and 95% intervals. Another warning may have `explained` a miss."""
    every = residuals.rows.response.counts is None
    places = np.arange(len(residuals.rows)) if every else residuals.examined
    scores = residuals.scores[places[residuals.leverage[places] < 1 - 1e-9]]
    if (count := len(scores)) < _LEAST_ROWS:
        return Finding("coverage", False, _TOO_FEW)
    shares, chances, warns = {}, [], False
    for prob, least in LEAST_MISCOVERAGE.items():
        inside = int(np.sum(np.abs(scores) < special.ndtri((1 + prob) / 2)))
        tails = special.bdtr(inside, count, prob), special.bdtr(count - inside, count, 1 - prob)
        shares[prob] = inside / count
        chances.append(min(2 * len(LEAST_MISCOVERAGE) * min(tails), 1))
        warns |= chances[-1] < LEVEL and abs(shares[prob] - prob) > least
    numbers = {"p_value": min(chances), "inside_50": shares[0.5], "inside_95": shares[0.95]}
    message = (
        f"Each predicted from the others, {shares[0.95]:.0%} of the rows fall in their 95% "
        f"interval, and {shares[0.5]:.0%} in their 50% interval."
    )
    if not warns:
        return Finding("coverage", False, message, numbers)
    message = f"The intervals do not hold the share of rows that they claim. {message}"
    variances = residuals.standard**2 / (1 - np.minimum(residuals.leverage, 0.9))
    numbers["size"] = np.sqrt(variances.mean())
    fix = Fix("This follows from another warning: mend that one first." if explained else "")
    return Finding("coverage", True, message, numbers, fix=fix)
