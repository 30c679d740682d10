"""The cross-check: does a sampler's posterior equal the exact one?"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Floats
from bayesreg.errors import BayesregError, listing
from bayesreg.exact.summary.summary import summarise
from bayesreg.posterior.draws import McmcPosterior
from bayesreg.posterior.weighted import WeightedPosterior
from bayesreg.results.draws import Draws
from bayesreg.results.fit import Fit
from bayesreg.results.result import posterior_of
from bayesreg.specification.rows import Rows
from bayesreg.specification.simulate import observation_model, scalars
from bayesreg.specification.subset import tested_columns
from bayesreg.verification.foreign import read_tree
from bayesreg.verification.health import Health, health, health_of, sampled_identity
from bayesreg.verification.identity import Identity, identity_of_draws, identity_of_model
from bayesreg.verification.moments import DrawComparison, compare
from bayesreg.verification.quantities import Solved, uncrossed_valley
from bayesreg.verification.verdict import Verdict, weigh

_ROWS = 5  # At which the curve and a new observation are compared.
_NOT_RECORDED = "These draws were saved before the sampler kept this record. Sample again."


def verify(
    fit: Fit, draws: Any, *, pymc_model: Any = None, names: Mapping[str, str] | None = None
) -> Verdict:
    """Check sampled draws against the exact posterior.

    There are three parts: the chains' health; their means, sds, quantiles, dependence and
    predictions, tested at a family-wise level of 0.1%; and two identities with no Monte Carlo
    error: log p(t, w, θ) − log p(w, θ | t) = log p(t), and that the sampler ran that same density.

    Args:
        fit: The exact posterior, from `Model.fit`.
        draws: From `Model.sample`, or any ArviZ DataTree with `w` (chain, draw, term) and each
            hyperparameter, such as `sigma`, under its name in the summary.
        pymc_model: The `pymc.Model` behind a DataTree, for the identity.
        names: Their variable for each of ours, like {"w": "b", "sigma": "noise"}. A key may also
            be a column, a term, or "beta" for the precision 1/σ²; a value may be an entry, "b[0]".

    >>> import bayesreg as br
    >>> model, data = br.Model("y ~ x"), {"x": [0, 1, 2, 3, 4, 5], "y": [1, 3, 4, 7, 9, 10]}
    >>> br.verify(model.fit(data), model.sample(data, seed=1)).status
    'agree'
    """
    _check_arguments(fit, draws, pymc_model, names)
    solved: Any = posterior_of(fit)
    ours = posterior_of(draws) if isinstance(draws, Draws) else None
    return _verdict(solved, ours, draws, pymc_model, names or {})


def _verdict(
    fit: Solved,
    draws: McmcPosterior | None,
    tree: Any,
    pymc_model: Any,
    names: Mapping[str, str],
) -> Verdict:
    """The draws are either ours, or those of a DataTree."""
    fit.refuse_forgetful("counterpart to sample")
    layout, skipped = fit.design.layout, {}
    if draws:
        sampled, terms, chains = {"w": draws.unknowns["w"]}, list(draws.names), health_of(draws)
        sampled |= scalars(draws.resolved, draws.unknowns)
        if not (ran := sampled_identity(draws)):
            skipped["sampler"] = draws.sampler_settings.get("identity_skipped", _NOT_RECORDED)
    else:
        sampled, stats = read_tree(tree, layout, list(fit.other_unknowns()), names)
        terms, ran = list(fit.names), None
        chains = health(sampled, stats, terms, tested_columns(layout))

    if mismatch := _mismatch(fit, [*terms, *(name for name in sampled if name != "w")]):
        skipped |= dict.fromkeys(["comparison", "identity"], "The unknowns are not the same.")
        return Verdict("disagree", mismatch, chains, None, None, ran, skipped)
    if draws and not draws.names.equals(fit.names):
        sampled["w"] = sampled["w"][..., draws.names.get_indexer(fit.names)]
    comparison, not_compared = _comparison(fit, draws, sampled, chains)
    densities, not_tested = _identity(fit, draws, pymc_model, names)
    # The ESS is NaN for stuck or non-finite chains, whose fault is a plainer one.
    valley = uncrossed_valley(fit, sampled) if chains.min_ess_bulk > 0 else None

    cause, unequal = "", densities and not densities.holds
    if not draws and densities and densities.gross and comparison and comparison.passed:
        cause = (
            "yet the draws match, so its variables may not be the ones that were saved "
            "(Bambi's are not, unless center_predictors=False)"
        )
    elif draws and (unequal or (comparison and not comparison.passed)):
        cause = _cause(fit, draws)
    status, message = weigh(chains, comparison, densities, ran, valley=valley, cause=cause)
    skipped |= not_compared | not_tested
    return Verdict(status, message, chains, comparison, densities, ran, skipped)


def _check_arguments(fit: Any, draws: Any, pymc_model: Any, names: Any) -> None:
    if not isinstance(fit, Fit):
        raise BayesregError(
            f"verify takes the exact fit first, not {type(fit).__name__}: "
            "verify(model.fit(data), model.sample(data))."
        )
    foreign = "posterior" in getattr(draws, "children", ())
    if not (foreign or isinstance(draws, Draws)):
        raise BayesregError(
            "verify takes draws from Model.sample, or an ArviZ DataTree with a posterior group; "
            f"this {type(draws).__name__} is neither."
        )
    if not isinstance(names, Mapping | None):
        raise BayesregError("names= must be a dict from our names to theirs, like {'w': 'b'}.")
    if names and not foreign and pymc_model is None:
        raise BayesregError("names= is for a DataTree or a pymc_model. Draws need none.")


def _mismatch(fit: Solved, sampled: list[str]) -> str:
    """In words, the unknowns that only one side has."""
    exact = [*fit.names, *fit.other_unknowns()]
    sides = {"the fit has": (exact, set(sampled)), "the draws have": (sampled, set(exact))}
    clauses = [
        f"only {side} {listing(extra, 5)}"
        for side, (own, other) in sides.items()
        if (extra := [name for name in own if name not in other])
    ]
    return f"The two sides have different unknowns: {', and '.join(clauses)}." if clauses else ""


def _as_fitted(fit: Solved, draws: McmcPosterior, rows: Rows) -> Rows:
    """Some of the draws' rows, with their columns in the fit's order."""
    places = np.argsort(draws.names.get_indexer(fit.names))[rows.fixed_columns]
    rows = replace(rows, fixed_phi=rows.fixed_phi[:, np.argsort(places)])
    if rows.noise_phi is None:
        return rows
    ours, theirs = (pd.Index(getattr(side.design, "noise_names", ())) for side in (fit, draws))
    if ours.equals(theirs) or set(ours) != set(theirs):
        return rows
    return replace(rows, noise_phi=rows.noise_phi[:, theirs.get_indexer(ours)])


def _comparison(
    fit: Solved, draws: McmcPosterior | None, sampled: Mapping[str, Floats], chains: Health
) -> tuple[DrawComparison | None, dict[str, str]]:
    """The comparison if the draws allow one, and what had to be skipped."""
    skipped = {}
    if chains.divergences is None:
        skipped["divergences"] = "The draws have no `diverging` among their sample_stats."
    if not chains.healthy:
        return None, skipped | {"comparison": "The chains are not healthy."}
    rows = predicted = None
    if draws and draws.rows:
        some = np.unique(np.linspace(0, len(draws.rows) - 1, _ROWS).astype(int))
        rows = replace(draws.rows.take(some), series=None).dense()
        predicted = observation_model(draws.resolved, rows, draws.unknowns)
        rows = _as_fitted(fit, draws, rows)
    found = compare(fit, sampled, rows, predicted)
    why = f"Rounding is as wide as the posterior of {listing(found.blurred, 3)}."
    if found.blurred and set(fit.names[tested_columns(fit.design.layout)]) <= set(found.blurred):
        return None, skipped | {"comparison": why}
    return found, skipped | ({"quantities": why} if found.blurred else {})


def _identity(
    fit: Solved, draws: McmcPosterior | None, model: Any, names: Mapping[str, str]
) -> tuple[Identity | None, dict[str, str]]:
    """The identity if it can be tested, and what had to be skipped."""
    if model is None and draws is None:
        return None, {"identity": "It needs the model behind the draws: pass pymc_model=."}
    from bayesreg.mcmc.declaration.joint import NotInvertible
    from bayesreg.mcmc.declaration.noise import BeyondPymc

    try:
        found = (
            identity_of_draws(fit, draws, _as_fitted(fit, draws, draws.rows))
            if draws and model is None
            else identity_of_model(fit, model, names)
        )
    except (NotInvertible, BeyondPymc) as why:
        return None, {"identity": str(why)}
    if found.holds and not replace(found, slack=1e-3).holds:
        return found, {
            "evidence": f"The densities match up to a constant, {found.offset:.4g}, which is all "
            "that can be asked of a model with a Potential or an improper prior."
        }
    return found, {}


def _cause(fit: Solved, draws: McmcPosterior) -> str:
    """How the two sides were set up differently, if that can be told."""
    counts = fit.row_summary.rows, draws.row_summary.rows
    if counts[0] != counts[1]:
        return f"the fit has {counts[0]:,} rows and the draws have {counts[1]:,}"
    if fit.design.layout.groups == draws.design.layout.groups and not fit.row_summary.matches(
        summarise(_as_fitted(fit, draws, draws.rows), keep_rows=isinstance(fit, WeightedPosterior))
    ):
        return "the two sides have different data, columns or row weights"
    exact, sampled = fit.resolved.described(), draws.resolved.described()
    for name in exact:
        if exact[name] != sampled.get(name, exact[name]):
            return (
                f"the prior on {name} is {exact[name]} in the fit and {sampled[name]} in the draws"
            )
    return (
        "the two models are stated differently"
        if fit.description.difference_from(draws.description)
        else ""
    )
