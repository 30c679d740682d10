"""Tables of the unknowns themselves: the summary, a group's effects, and functions of them."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import orth

from bayesreg.common.arrays import Floats, Integers, slices
from bayesreg.common.limits import MAX_COLUMNS
from bayesreg.common.validation import check_count, finite
from bayesreg.errors import BayesregError, no_such
from bayesreg.exact.integration.sampling import pareto_k
from bayesreg.posterior.interface import Posterior
from bayesreg.posterior.marginals import COLUMNS, Marginals, central, described, of_draws
from bayesreg.specification.simulate import population
from bayesreg.tables.dataset import new_rows

_BATCHES = 40
_BLOCK = 1_000  # Coefficients that are drawn together.
_LEAST_DISTINCT = 100  # Values, for a tail of 20.
# Past these Pareto shapes, draws cannot give the sd, and the mean (Vehtari and others, 2024).
_HEAVIEST_FOR_SD, _HEAVIEST_FOR_MEAN = 0.5, 0.7


def summary_of(posterior: Posterior, columns: Integers | slice, prob: float) -> pd.DataFrame:
    """The rows of `summary` for some coefficients, and for all the other unknowns."""
    others = posterior.other_unknowns()
    parts = [posterior.coefficients(columns), *others.values()]
    values = np.concatenate([described(part, prob) for part in parts], axis=1)
    index = posterior.names[columns].append(pd.Index(list(others), dtype=str)).rename("term")
    return pd.DataFrame(values.T, index, COLUMNS)


def covariance(posterior: Posterior) -> pd.DataFrame:
    names = posterior.names
    remedy = "Use summary for their sds, contrast for a combination, or predict_cov for the curve."
    check_count(len(names), MAX_COLUMNS, "coefficients for cov", remedy)
    return pd.DataFrame(posterior.covariance(), names, names)


def contrast(posterior: Posterior, terms: Any, above: float, prob: float) -> pd.Series:
    names, row = list(posterior.names), np.zeros((1, len(posterior.names)))
    if not isinstance(terms, str | Mapping | pd.Series):
        raise BayesregError("Give a coefficient's name, or a dict like {'a': 1, 'b': -1}.")
    for name, coefficient in ({terms: 1} if isinstance(terms, str) else dict(terms)).items():
        if name not in names:
            raise no_such("coefficient", name, names, "Give one, or a dict like {'a': 1, 'b': -1}.")
        row[0, names.index(name)] = finite(coefficient, f"The coefficient of {name!r}")
    if not row.any():
        raise BayesregError("A contrast needs at least one coefficient that is not zero.")
    # Use the lower tail of the negation to avoid cancellation.
    chance = posterior.linear(-row).cdf(np.array([-finite(above, "above")]))
    values = np.append(described(posterior.linear(row), prob), chance)
    return pd.Series(values, [*COLUMNS, "probability"])


def group_effects(posterior: Posterior, group: str, prob: float) -> pd.DataFrame:
    """The columns of every term of the group, level by level."""
    layout = posterior.design.layout
    terms = [term for term in layout.groups if group in (term.factor, term.label)]
    if not terms:
        known = dict.fromkeys(term.factor for term in layout.groups)
        raise no_such("group", group, known, "" if known else f"Add (1 | {group}) to the formula.")
    levels = pd.Index(terms[0].levels, name=terms[0].factor)
    columns = np.hstack([term.columns[pd.Index(term.levels).get_indexer(levels)] for term in terms])
    effects = pd.Index([effect for term in terms for effect in term.effects], name="effect")
    index = levels if len(effects) == 1 else pd.MultiIndex.from_product([levels, effects])
    return pd.DataFrame(described(posterior.coefficients(columns.ravel()), prob).T, index, COLUMNS)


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


def summarised(draws: Mapping[str, Floats], prob: float) -> pd.DataFrame:
    """The `COLUMNS` of each quantity, and `mcse`, the Monte Carlo standard error of its mean.

    That comes from the means of consecutive batches, so it allows for a chain's autocorrelation.
    """
    rows = []
    for values in draws.values():
        batches = [batch.mean() for batch in np.array_split(values, min(_BATCHES, len(values)))]
        mcse = np.std(batches, ddof=1) / np.sqrt(len(batches))
        rows.append([values.mean(), values.std(), *np.quantile(values, central(prob)), mcse])
    return pd.DataFrame(rows, list(draws), [*COLUMNS, "mcse"])


class NamedDraws(Mapping[str, Floats]):
    """Draws (S,) under each name in the summary. A model may have a million, so few are drawn."""

    def __init__(self, posterior: Posterior, seed: int) -> None:
        names, resolved = posterior.names, posterior.resolved
        # A seed gives the same joint draws for each block of coefficients.
        blocks = [np.arange(some.start, some.stop) for some in slices(len(names), _BLOCK)]
        self._block = cache(lambda number: posterior.sample(columns=blocks[number], seed=seed))
        # Cutpoints are reported with the help of all of w.
        drawn = posterior.sample(seed=seed) if resolved.cutpoints else self._block(0)
        self._others = resolved.scalars(drawn)
        self._places = {name: place for place, name in enumerate([*names, *self._others])}

    def __getitem__(self, name: str) -> Floats:
        if name not in self:
            raise no_such("summary row", name, dict.fromkeys([*self._others, *self]))
        block, column = divmod(self._places[name], _BLOCK)
        found = self._others[name] if name in self._others else self._block(block)["w"][:, column]
        return np.array(found)

    def __contains__(self, name: object) -> bool:
        return name in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)


def derive(
    posterior: Posterior, function: Callable[..., Any], prob: float, seed: int
) -> pd.DataFrame:
    if not callable(function):
        raise BayesregError("derive takes a function of draws, like lambda d: d['x'] / d['sigma'].")
    returned, count = function(NamedDraws(posterior, seed)), posterior.draw_count
    named = returned if isinstance(returned, Mapping) else {"derived": returned}
    values = {name: np.asarray(each, dtype=float) for name, each in named.items()}
    for name, each in values.items():
        if each.shape != (count,):
            raise BayesregError(
                f"The function must give one value for each of the {count:,} draws, or a "
                f"dict of such arrays. It gave the shape {each.shape}."
            )
        if undefined := np.count_nonzero(~np.isfinite(each)):
            raise BayesregError(
                f"{name!r} is undefined or infinite in {undefined:,} of the {count:,} draws. "
                "Give it a value in every draw, with numpy.where if need be."
            )
    table = summarised(values, prob)
    shapes = np.array([_tail_shape(each) for each in values.values()])
    table.loc[shapes > _HEAVIEST_FOR_SD, ["sd", "mcse"]] = np.nan
    table.loc[shapes > _HEAVIEST_FOR_MEAN, "mean"] = np.nan
    return table


def _tail_shape(values: Floats) -> float:
    """The Pareto shape k of the draws furthest out. Moments of order 1/k and above do not exist.

    A ratio whose denominator may be zero has k = 1.
    """
    distances = np.unique(np.abs(values - np.median(values)))
    return pareto_k(distances) if len(distances) >= _LEAST_DISTINCT else 0.0
