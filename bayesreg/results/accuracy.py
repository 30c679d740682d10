"""What a fit says of its own accuracy: which part is numerical, and how large the error is."""

from textwrap import wrap

from bayesreg.errors import IntegrationWarning, warn
from bayesreg.exact.posterior import Posterior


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


def warned_if_rough(posterior: Posterior) -> Posterior:
    if not posterior.rule.converged:
        warn(
            f"The numerical integration over the {posterior.resolved.theta.size} hyperparameters "
            "did not settle within its limit of work. The means and sds may be off by "
            f"{posterior.rule.error:.2g} posterior sds or more. This happens when the rows say "
            "little about many sds or correlations, or when a prior has a very heavy tail. Use "
            "sample in place of fit, state HalfNormal priors on the sds, or simplify the model: "
            "leave out a term, write || for a group's |, or give the noise fewer unknowns.",
            IntegrationWarning,
        )
    return posterior
