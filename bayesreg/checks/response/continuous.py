"""A response that is fitted as continuous, but is a count or is piled up at a limit."""

import numpy as np

from bayesreg.checks.findings import Finding
from bayesreg.checks.fitted_rows import Residuals

LEAST_PILE = 0.05  # The share of the rows at one end.

_LEAST_TIES = 5
_TALLER = 3  # How many times as many rows a pile has as any other value.
_LARGEST_COUNT = 100  # A larger median is likelier to be a rounded measurement.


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
