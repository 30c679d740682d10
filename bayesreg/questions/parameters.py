"""Tables of the unknowns themselves: the summary, a group's effects and spread, and contrasts."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import orth

from bayesreg.common.arrays import Integers
from bayesreg.common.limits import MAX_COLUMNS
from bayesreg.common.validation import finite
from bayesreg.errors import BayesregError, listing, suggestion
from bayesreg.posterior.empirical import of_draws
from bayesreg.posterior.interface import Posterior
from bayesreg.posterior.marginals import COLUMNS, Marginals, described
from bayesreg.specification.rows import Layout
from bayesreg.specification.simulate import population
from bayesreg.tables.dataset import new_rows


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


def is_meta_analysis(posterior: Posterior) -> bool:
    """Whether each row's noise is known, and its true effect varies by terms like (1 | study)."""
    noise, terms = posterior.resolved.noise, posterior.design.layout.groups
    intercepts = all(
        x.effects == ("Intercept",) and population(posterior.resolved, x) for x in terms
    )
    known = posterior.row_summary.weighted and not (noise.sigma or noise.shape_parameters)
    return bool(known and terms and intercepts and posterior.resolved.likelihood.has_noise)


def heterogeneity(posterior: Posterior, prob: float) -> pd.DataFrame:
    if not is_meta_analysis(posterior):
        raise BayesregError(
            "heterogeneity is for a meta-analysis: independent rows with known standard errors, "
            "and no slopes within groups, as in Model('y ~ 1 + (1 | study)', noise=Known(sd='se'))."
        )
    layout, formula, variance = posterior.design.layout, posterior.design.formula, np.zeros(1)
    for source in filter(None, (population(posterior.resolved, term) for term in layout.groups)):
        variance = variance + source.root(posterior.theta_draws)[:, 0, 0] ** 2
    share = variance / (variance + typical_variance(posterior))
    found: dict[str, Marginals] = {"tau": of_draws(np.sqrt(variance)), "I2": of_draws(share)}
    if formula and not formula.population_inputs:
        unseen = {name: ["(a new study)"] for name in formula.inputs}
        rows, _, _ = next(new_rows(posterior.design, unseen, curve_only=True))
        found["new study"] = posterior.predictive(rows)[0]
    values = [described(each, prob)[:, 0] for each in found.values()]
    return pd.DataFrame(values, list(found), COLUMNS)


def typical_variance(posterior: Posterior) -> float:
    """Higgins and Thompson's, with moderators as in metafor: Σ(1 − h) / Σ weight (1 − h).

    h is a study's leverage. Rows that share all their levels count as one study.
    """
    cells = posterior.row_summary.as_cells().reduced()
    fixed, group = cells.rows.fixed_phi, cells.rows.groups[0]
    basis = orth(fixed / np.maximum(np.linalg.norm(fixed, axis=0), 1e-300))
    spare = (group.codes >= 0) * (1 - np.sum(basis**2, axis=1))
    return float(spare.sum() / (spare @ group.values[:, 0] ** 2)) if spare.sum() > 1e-9 else np.nan
