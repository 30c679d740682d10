"""What a fit says of its own accuracy: which part is numerical, and how large the error is."""

import math
from textwrap import wrap

from bayesreg.common.validation import positive
from bayesreg.errors import IntegrationWarning, UnsettledIntegral, warn
from bayesreg.exact.posterior import Posterior

TOLERANCE = 0.05
"""The largest `integration_error` that a fit accepts by default, in posterior sds."""

_REMEDY = (
    "This happens when the rows say little about many sds or correlations, or when a prior has a "
    "very heavy tail. Use sample in place of fit, state HalfNormal priors on the sds, or simplify "
    "the model: leave out a term, write || for a group's |, or give the noise fewer unknowns."
)


def method_lines(posterior: Posterior) -> list[str]:
    """For the foot of a printed fit."""
    rule, names = posterior.rule, posterior.resolved.theta.names
    if not names:
        return ["All of this is in closed form."]
    subject = names[0] if len(names) == 1 else f"the {len(names)} hyperparameters"
    how = "quadrature" if rule.deterministic else "importance sampling"
    error = "below 0.0001" if rule.error < 1e-4 else f"{rule.error:.1g}"
    doubt = "" if rule.converged else ", and it did not settle"
    text = (
        f"The coefficients are in closed form given {subject}, integrated out numerically by "
        f"{how} (estimated error {error} posterior sd{doubt})."
    )
    return wrap(text, 96)


def checked_tolerance(tolerance: object) -> float:
    return math.inf if tolerance == math.inf else positive(tolerance, "tolerance")


def within_tolerance(posterior: Posterior, tolerance: float | None) -> Posterior:
    """Refuse an integral whose error is past the tolerance, and warn of one that fell short."""
    rule = posterior.rule
    unsettled = (
        f"The numerical integration over the {posterior.resolved.theta.size} hyperparameters did "
        f"not settle: the means and sds have an estimated error of {rule.error:.2g} posterior sds"
    )
    if tolerance is not None and not rule.error <= tolerance:
        raise UnsettledIntegral(
            f"{unsettled}, and the limit is {tolerance:g}. {_REMEDY} To accept a larger error, "
            "state it with tolerance=."
        )
    if not rule.converged:
        warn(f"{unsettled}. {_REMEDY}", IntegrationWarning)
    return posterior
