"""The warnings of `fit`: ways in which a correct posterior is easy to misread."""

import numpy as np

from bayesreg.errors import CollinearityWarning, listing, warn
from bayesreg.exact.reduction import reduce_columns
from bayesreg.results.fit import Fit
from bayesreg.results.term_doubts import warn_of_terms


def warn_of_doubts(fit: Fit) -> None:
    """Give every warning that the fit's summary is enough to decide."""
    _warn_of_collinearity(fit)
    warn_of_terms(fit)


def _warn_of_collinearity(fit: Fit) -> None:
    priors, plain = fit.resolved_priors, fit.design.layout.plain
    # Columns under a learned scale are meant to overlap others, and few rows are no surprise.
    learned = np.concatenate([[], *(block.columns for block in priors.learned)])
    fixed = np.flatnonzero(~np.isin(plain, learned))
    if not 0 < len(fixed) <= fit.rows_used:
        return
    if (dependent := plain[reduce_columns(fit.row_summary, fixed).dependent]).size:
        warn(
            f"The rows cannot tell apart, or say nothing of, the weights of "
            f"{listing(priors.names[j] for j in dependent)}: these columns are collinear. Only "
            "the prior separates them. Remove one, or read them only in combination.",
            CollinearityWarning,
        )
