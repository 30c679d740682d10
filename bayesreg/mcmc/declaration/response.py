"""The response given η, as a PyMC user would write it."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesreg.common.arrays import Flags, Floats
from bayesreg.mcmc.declaration.noise import declare_correlated
from bayesreg.mcmc.declaration.scales import declare_scale
from bayesreg.mcmc.likelihoods import distribution_of
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Rows

CUTPOINT_STEPS = "middle cutpoint and log gaps"
CENTRED_CUTPOINTS = "cutpoints at the centre"


def declare_response(resolved: ResolvedModel, rows: Rows, eta: Any, sd: Any) -> None:
    """The variable `t`. Censored rows and repeated ones add a `Potential`."""
    response, t = rows.response, rows.response.values
    if resolved.noise.correlation and rows.series:
        declare_correlated(resolved.noise.correlation, rows.series, t, eta, sd)
        return
    given = _parameters(resolved, rows) | {"trials": response.n_trials, "sd": sd}
    distribution: Any = distribution_of(resolved.likelihood)
    if resolved.cutpoints:
        t = t - 1  # PyMC counts the levels from 0.

    def at(some: Flags) -> tuple[Any, dict[str, Any]]:
        return eta[some], given | {"sd": (sd * np.ones(len(rows)))[some]}

    def log_tail(bound: Floats, above: bool, some: Flags) -> Any:
        return distribution.log_tail_in_pymc(bound[some], above, *at(some))

    seen = ~response.censored
    kind, arguments = distribution.in_pymc(*((eta, given) if seen.all() else at(seen)))
    kind("t", **arguments, observed=t[seen], dims="row" if seen.all() else None)
    if response.counts is not None:
        repeats = response.counts[seen] - 1
        pm.Potential("repeats of t", repeats * pm.logp(kind.dist(**arguments), t[seen]))

    (lower, upper), (low, high) = response.bounds, resolved.likelihood.support
    floored, capped = ~seen & (lower > low), ~seen & (upper < high)
    if (some := capped & ~floored).any():
        pm.Potential("t below a bound", response.n_rows[some] * log_tail(upper, False, some))
    if (some := floored & ~capped).any():
        pm.Potential("t above a bound", response.n_rows[some] * log_tail(lower, True, some))
    if (some := floored & capped).any():
        below, above = log_tail(upper, False, some), log_tail(lower, True, some)
        beyond = pt.where(below < above, log_tail(lower, False, some), log_tail(upper, True, some))
        between = pm.math.logdiffexp(pt.minimum(below, above), beyond)
        pm.Potential("t between bounds", response.n_rows[some] * between)


def _parameters(resolved: ResolvedModel, rows: Rows) -> dict[str, Any]:
    stated = resolved.likelihood.parameters
    found = {name: declare_scale(name, prior) for name, prior in stated.items()}
    if zeros := resolved.zeros:
        pm.modelcontext(None).add_coord("zeros_term", zeros.columns)
        logits = pm.MvNormal(zeros.name, zeros.mean, chol=zeros.root, dims="zeros_term")
        slopes = 0 if rows.noise_phi is None else pt.dot(rows.noise_phi, logits[1:])
        found["zeros"] = logits[0] + slopes
    if cutpoints := resolved.cutpoints:
        z = pm.MvNormal(CUTPOINT_STEPS, cutpoints.mean, chol=cutpoints.root)
        values = z[0] + pt.dot(cutpoints.steps, pt.exp(z[1:]))
        found["cutpoints"] = pm.Deterministic(CENTRED_CUTPOINTS, values)
    return found
