"""A rough and quick posterior, for trying out models: θ is held at a mode, not integrated over."""

from bayesreg.exact.integration.modes import first_mode
from bayesreg.exact.posterior import Posterior, at_theta, is_spectral, solve
from bayesreg.exact.solvers.blocked import BlockedSolver
from bayesreg.exact.summary.summary import Summary
from bayesreg.exact.theta.integrand import posterior_integrand
from bayesreg.exact.theta.tails import Tails
from bayesreg.specification.resolved import ResolvedModel


def at_mode(summary: Summary, resolved: ResolvedModel) -> Posterior:
    """The Gaussian posterior of w, at the mode of θ that a climb from the first guess reaches."""
    if not resolved.theta.size or is_spectral(summary, resolved):  # Then integrating is quick.
        return at_theta(summary, resolved, solve(summary, resolved).modes[0])
    solver = BlockedSolver(summary, resolved)
    with solver.threads():
        mode = first_mode(posterior_integrand(solver, Tails(summary, resolved)))
    return at_theta(summary, resolved, mode.x)
