"""What correlated noise adds to the integration over θ."""

from bayesreg.errors import ImproperPosterior
from bayesreg.exact.correlation import correlation_entries
from bayesreg.exact.correlation.arma import log_variance_ratio
from bayesreg.exact.integration import Integrand, Rule, Shear, integrate
from bayesreg.exact.theta.scale_priors import in_logs
from bayesreg.specification.noise.model import ArmaCorrelation
from bayesreg.specification.resolved import ResolvedModel


def integrate_correlated(integrand: Integrand, resolved: ResolvedModel) -> Rule:
    """As `integrate`, for a model with correlated noise."""
    try:
        return integrate(integrand, _innovations_ridge(resolved))
    except ImproperPosterior:
        if not resolved.proper:
            raise
        raise ImproperPosterior(
            "The formula and the correlation together predict every row exactly, so no noise is "
            "left to be correlated. Check that the response is measured, and not constant or "
            "computed from the inputs. Otherwise leave out correlation=."
        ) from None


def _innovations_ridge(resolved: ResolvedModel) -> Shear | None:
    """The rows fix the innovations' sd, so σ rises along a curve as the AR part nears a unit root.

    AR(1) with σ alone is left to the lattice, which is more accurate, unless an improper prior on
    σ lets the ridge run on for ever.
    """
    correlation, sigma, theta = resolved.noise.correlation, resolved.noise.sigma, resolved.theta
    if not (isinstance(correlation, ArmaCorrelation) and correlation.ar and sigma):
        return None
    if theta.size == 2 and in_logs(sigma.prior).upper_index > 0:
        return None
    places = correlation_entries(resolved)
    return Shear(
        theta.entry(sigma.name), lambda x: log_variance_ratio(correlation, x[:, places]) / 2
    )
