"""The warnings of `fit`: ways in which a correct posterior is easy to misread."""

import numpy as np

from bayesreg.errors import CollinearityWarning, PersistenceWarning, listing, warn
from bayesreg.exact.correlation import whitener
from bayesreg.exact.correlation.forecast import theta_at
from bayesreg.exact.correlation.residuals import correlation_points
from bayesreg.exact.summary.reduction import reduce_columns
from bayesreg.results.fit import Fit
from bayesreg.results.prior_doubts import warn_of_pooling_towards_a_baseline
from bayesreg.results.term_doubts import warn_of_terms

_FEW_ROWS, _LIKELY, _DRAWS = 3, 0.2, 50


def warn_of_doubts(fit: Fit) -> None:
    """Give every warning that the fit's summary is enough to decide."""
    _warn_of_collinearity(fit)
    warn_of_terms(fit)
    warn_of_pooling_towards_a_baseline(fit.design, fit.resolved_priors)
    _warn_of_persistence(fit)


def _warn_of_collinearity(fit: Fit) -> None:
    resolved, plain = fit.resolved_priors, fit.design.layout.plain
    # Columns under a learned scale are meant to overlap others, and few rows are no surprise.
    learned = np.concatenate([[], *(block.columns for block in resolved.learned)])
    fixed = np.flatnonzero(~np.isin(plain, learned))
    if not 0 < len(fixed) <= fit.rows_used:
        return
    if (dependent := plain[reduce_columns(fit.row_summary, fixed).dependent]).size:
        warn(
            f"The rows cannot tell apart, or say nothing of, the coefficients of "
            f"{listing(resolved.names[j] for j in dependent)}: these columns are collinear. Only "
            "the prior separates them. Remove one, or read them only in combination.",
            CollinearityWarning,
        )


def _warn_of_persistence(fit: Fit) -> None:
    """For their mean, rows with the correlation C are worth 1ᵀC⁻¹1 independent ones."""
    resolved, rows = fit.resolved_priors, fit.correlated_rows
    if not (resolved.noise.correlation and rows and rows.series) or len(rows) < 4 * _FEW_ROWS:
        return
    algebra, ones = whitener(resolved.noise.correlation, rows.series), np.ones((1, len(rows), 1))
    draws = theta_at(resolved, fit.posterior.rule.draw(_DRAWS, np.random.default_rng(0)))
    whitened = (algebra.whiten(x[None], ones)[0] for x in correlation_points(resolved, draws))
    if np.mean([np.sum(each**2) < _FEW_ROWS for each in whitened]) > _LIKELY:
        warn(
            "The noise is so persistent, near a unit root, that for its level the "
            f"{len(rows):,} rows may be worth fewer than {_FEW_ROWS} independent ones. So the "
            "intercept, any slow trend and sigma rest partly on their priors, as do distant "
            "forecasts; near forecasts and the effects of fast-changing inputs do not. Add the "
            "trend or the input that the noise is standing in for, or, for a series that wanders "
            "like a random walk, model its changes from step to step.",
            PersistenceWarning,
        )
