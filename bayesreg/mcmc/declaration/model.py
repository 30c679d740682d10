"""The model as a PyMC user would write it: one distribution for each prior, one for the rows."""

from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from bayesreg.common.arrays import Flags, Floats
from bayesreg.mcmc.declaration.correlation import declare_correlated
from bayesreg.mcmc.declaration.priors import declare_coefficients, declare_scale
from bayesreg.specification import likelihoods
from bayesreg.specification.noise.model import NoiseCurve, ProportionalNoise
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Rows

type _Given = dict[str, Any]  # The likelihood's parameters, the trials and the noise's sd.

# Our graphs are built under these settings, whatever the user's are.
double_precision = partial(pytensor.config.change_flags, floatX="float64", warn_float64="ignore")


def declare(resolved: ResolvedModel, rows: Rows) -> Any:
    """The `pm.Model`. Its variables are named as in draws, and the response is `t`.

    `density` sets the free ones in the order in which they are made here.
    """
    rows = resolved.centred(rows)
    coords = {"term": resolved.names, "row": np.arange(len(rows))}
    with double_precision(), pm.Model(coords=coords) as model:
        sigma = declare_scale("sigma", resolved.noise.baseline)
        if "sigma" in model.named_vars and "beta" not in model.named_vars:
            pm.Deterministic("beta", sigma**-2)
        w = declare_coefficients(resolved, sigma)

        curve = pt.dot(rows.fixed_phi, w[rows.fixed_columns] if rows.groups else w)
        for group in rows.groups:
            by_level = w[group.term.columns]
            curve += pt.sum(by_level[group.codes] * group.values, axis=1)
        _response(resolved, rows, w, rows.with_offset(curve), _noise_sd(resolved, rows, sigma))
    return model


def _noise_sd(resolved: ResolvedModel, rows: Rows, sigma: Any) -> Any:
    """σᵢ, one number or (N,)."""
    sd, noise = sigma, resolved.noise
    if isinstance(noise.varying, NoiseCurve) and rows.noise_phi is not None:
        stated = noise.varying.gamma
        pm.modelcontext(None).add_coord("noise_term", stated.columns)
        gamma = pm.MvNormal("gamma", stated.mean, chol=stated.root, dims="noise_term")
        sd = sigma * pt.exp(pt.dot(rows.noise_phi - noise.varying.centre, gamma))
    elif isinstance(noise.varying, ProportionalNoise) and rows.noise_phi is not None:
        kappa = declare_scale(noise.varying.proportion.name, noise.varying.proportion.prior)
        sd = pt.sqrt(sigma**2 + (kappa * rows.noise_phi[:, 0]) ** 2)
    return sd if rows.weights is None else sd / np.sqrt(rows.weights)


def _response(resolved: ResolvedModel, rows: Rows, w: Any, eta: Any, sd: Any) -> None:
    """The variable `t`. Censored rows and repeated ones add a `Potential`."""
    response, t = rows.response, rows.response.values
    if resolved.noise.correlation and rows.series:
        declare_correlated(resolved.noise.correlation, rows.series, t, eta, sd)
        return
    given = _parameters(resolved, rows, w) | {"trials": response.n_trials, "sd": sd}
    if resolved.cutpoints:
        t = t - 1  # PyMC counts the levels from 0.

    def at(some: Flags) -> tuple[Any, _Given]:
        return eta[some], given | {"sd": (sd * np.ones(len(rows)))[some]}

    def log_tail(bound: Floats, above: bool, some: Flags) -> Any:
        return _log_tail(resolved, bound[some], above, *at(some))

    seen = ~response.censored
    kind, arguments = _distribution(resolved, *((eta, given) if seen.all() else at(seen)))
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


def _distribution(resolved: ResolvedModel, eta: Any, given: _Given) -> tuple[Any, _Given]:
    """One of PyMC's, and its arguments."""
    mean, trials, sd = pt.exp(eta), given["trials"], given["sd"]
    match resolved.likelihood:
        case likelihoods.StudentT():
            return pm.StudentT, {"nu": given["df"], "mu": eta, "sigma": sd}
        case likelihoods.Gamma():
            return pm.Gamma, {"alpha": given["shape"], "beta": given["shape"] / mean}
        case likelihoods.Weibull():
            return pm.Weibull, {"alpha": given["shape"], "beta": mean}
        case likelihoods.Proportion():
            alpha, beta = (given["precision"] * pt.sigmoid(sign * eta) for sign in (1, -1))
            return pm.Beta, {"alpha": alpha, "beta": beta}
        case likelihoods.Binomial(link="logit"):
            return pm.Binomial, {"n": trials, "logit_p": eta}
        case likelihoods.Binomial(link="probit"):
            return pm.Binomial, {"n": trials, "p": pt.erfc(-eta / np.sqrt(2)) / 2}
        case likelihoods.Binomial(link="cloglog"):
            return pm.Binomial, {"n": trials, "p": -pt.expm1(-mean)}
        case likelihoods.Ordinal(link="logit"):
            return pm.Categorical, {"p": pm.OrderedLogistic.compute_p(eta, given["cutpoints"])}
        case likelihoods.Ordinal(link="probit"):
            return pm.Categorical, {"p": pm.OrderedProbit.compute_p(eta, given["cutpoints"], sd)}
        case likelihoods.Poisson() if resolved.zeros:
            return pm.ZeroInflatedPoisson, {"mu": mean, "psi": given["psi"]}
        case likelihoods.Poisson():
            return pm.Poisson, {"mu": mean}
        case likelihoods.NegativeBinomial() if resolved.zeros:
            arguments = {"mu": mean, "alpha": given["shape"], "psi": given["psi"]}
            return pm.ZeroInflatedNegativeBinomial, arguments
        case likelihoods.NegativeBinomial():
            return pm.NegativeBinomial, {"mu": mean, "alpha": given["shape"]}
    return pm.Normal, {"mu": eta, "sigma": sd}


def _log_tail(resolved: ResolvedModel, t: Floats, above: bool, eta: Any, given: _Given) -> Any:
    """The log of the chance of a value above t, or below it. Each tail keeps its own digits."""
    match resolved.likelihood:
        case likelihoods.Gamma():
            tail = pt.gammaincc if above else pt.gammainc
            return pt.log(tail(given["shape"], given["shape"] * t / pt.exp(eta)))
        case likelihoods.StudentT() if above:
            t, above, eta = -t, False, -eta
        case likelihoods.Proportion() if above:
            t, above, eta = 1 - t, False, -eta
    kind, arguments = _distribution(resolved, eta, given)
    return (pm.logccdf if above else pm.logcdf)(kind.dist(**arguments), t)


def _parameters(resolved: ResolvedModel, rows: Rows, w: Any) -> _Given:
    stated = resolved.likelihood.parameters
    found = {name: declare_scale(name, prior) for name, prior in stated.items()}
    if zeros := resolved.zeros:
        pm.modelcontext(None).add_coord("zeros_term", zeros.columns)
        logits = pm.MvNormal(zeros.name, zeros.mean, chol=zeros.root, dims="zeros_term")
        slopes = 0 if rows.noise_phi is None else pt.dot(rows.noise_phi, logits[1:])
        found["psi"] = pt.sigmoid(-logits[0] - slopes)
    if cutpoints := resolved.cutpoints:
        z = pm.MvNormal("middle cutpoint and log gaps", cutpoints.mean, chol=cutpoints.root)
        values = z[0] + pt.dot(cutpoints.steps, pt.exp(z[1:]))
        found["cutpoints"] = pm.Deterministic("cutpoints at the centre", values)
        pm.modelcontext(None).add_coord("cutpoints_term", cutpoints.names)
        pm.Deterministic("cutpoints", values + pt.dot(w, cutpoints.centre), dims="cutpoints_term")
    return found
