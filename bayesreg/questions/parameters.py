"""Tables of the unknowns themselves: the summary, a group's effects, and contrasts."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Integers
from bayesreg.common.limits import MAX_COLUMNS
from bayesreg.common.validation import finite
from bayesreg.errors import BayesregError, listing, suggestion
from bayesreg.posterior.interface import Posterior
from bayesreg.posterior.marginals import COLUMNS, described
from bayesreg.specification.rows import Layout


def summary_of(posterior: Posterior, columns: Integers | slice, prob: float) -> pd.DataFrame:
    """The rows of `summary` for some coefficients, and for all the other unknowns."""
    others = posterior.other_unknowns()
    parts = [posterior.coefficients(columns), *others.values()]
    values = np.concatenate([described(part, prob) for part in parts], axis=1)
    index = posterior.names[columns].append(pd.Index(list(others), dtype=str)).rename("term")
    return pd.DataFrame(values.T, index, COLUMNS)


def covariance(posterior: Posterior) -> pd.DataFrame:
    if len(names := posterior.names) > MAX_COLUMNS:
        raise BayesregError(
            f"cov is limited to {MAX_COLUMNS:,} coefficients, and this model has {len(names):,}. "
            "Use summary for their sds, contrast for a combination of them, or predict_cov for "
            "the curve at some rows."
        )
    return pd.DataFrame(posterior.covariance(), names, names)


def contrast(posterior: Posterior, terms: Any, above: float, prob: float) -> pd.Series:
    names, row = list(posterior.names), np.zeros((1, len(posterior.names)))
    if not isinstance(terms, str | Mapping | pd.Series):
        raise BayesregError("Give a coefficient's name, or a dict like {'a': 1, 'b': -1}.")
    for name, coefficient in ({terms: 1} if isinstance(terms, str) else dict(terms)).items():
        if name not in names:
            raise BayesregError(
                f"There is no coefficient named {name!r}.{suggestion(str(name), names)} Give "
                f"one of {listing(names)}, or a dict of factors like {{'a': 1, 'b': -1}}."
            )
        row[0, names.index(name)] = finite(coefficient, f"The coefficient of {name!r}")
    if not row.any():
        raise BayesregError("A contrast needs at least one coefficient that is not zero.")
    # Use the lower tail of the negation to avoid cancellation.
    chance = posterior.linear(-row).cdf(np.array([-finite(above, "above")]))
    values = np.append(described(posterior.linear(row), prob), chance)
    return pd.Series(values, [*COLUMNS, "probability"])


def group_effects(posterior: Posterior, group: str, prob: float) -> pd.DataFrame:
    columns, index = effect_columns(posterior.design.layout, group)
    return pd.DataFrame(described(posterior.coefficients(columns), prob).T, index, COLUMNS)


def effect_columns(layout: Layout, group: str) -> tuple[Integers, pd.Index]:
    """The columns of every term of one group, level by level, and their labels."""
    terms = [term for term in layout.groups if group in (term.factor, term.label)]
    if not terms:
        known = list(dict.fromkeys(term.factor for term in layout.groups))
        advice = f"It has {listing(known)}." if known else f"Add (1 | {group}) to the formula."
        raise BayesregError(
            f"The model has no group {group!r}.{suggestion(str(group), known)} {advice}"
        )
    levels = pd.Index(terms[0].levels, name=terms[0].factor)
    columns = np.hstack([term.columns[pd.Index(term.levels).get_indexer(levels)] for term in terms])
    effects = pd.Index([effect for term in terms for effect in term.effects], name="effect")
    index = levels if len(effects) == 1 else pd.MultiIndex.from_product([levels, effects])
    return columns.ravel(), index
