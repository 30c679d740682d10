"""A rough and quick posterior, for trying out models: θ is held at a mode, not integrated over."""

from bayesreg.exact.blocked import BlockedSolver
from bayesreg.exact.integrand import posterior_integrand
from bayesreg.exact.integration.modes import first_mode
from bayesreg.exact.posterior import Posterior, at_theta, solve
from bayesreg.exact.summary import Summary
from bayesreg.exact.tails import Tails
from bayesreg.specification.priors.resolved import Priors


def at_mode(summary: Summary, priors: Priors) -> Posterior:
    """The Gaussian posterior of w, at the mode of θ that a climb from the first guess reaches."""
    if priors.theta.parts in ((), (priors.noise.sigma,)):  # Integrating over σ alone is quick.
        return at_theta(summary, priors, solve(summary, priors).modes[0])
    solver = BlockedSolver(summary, priors)
    with solver.threads():
        mode = first_mode(posterior_integrand(solver, Tails(summary, priors)))
    return at_theta(summary, priors, mode.x)
