"""The cross-check: does a sampler's posterior equal the exact one?"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.common.validation import check_kind
from bayesreg.errors import BayesregError, listing
from bayesreg.exact.summary.summary import summarise
from bayesreg.mcmc.identity import BeyondPymc
from bayesreg.posterior.draws import McmcPosterior
from bayesreg.results.draws import Draws
from bayesreg.results.fit import Fit
from bayesreg.results.result import posterior_of
from bayesreg.specification.description import difference_between
from bayesreg.specification.likelihoods import Observations
from bayesreg.specification.rows import Rows
from bayesreg.verification.comparison import Solved, compare, uncrossed_valley
from bayesreg.verification.foreign import read_tree
from bayesreg.verification.health import health, health_of
from bayesreg.verification.identity import identity_of_draws, identity_of_model, sampled_identity
from bayesreg.verification.verdict import Verdict, weigh

_ROWS = 5  # At which the curve and a new observation are compared.
_GROSS = 3  # With gaps in the log density that vary by more, two posteriors cannot look alike.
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
    solved.refuse_forgetful("counterpart to sample")
    ours = posterior_of(draws) if isinstance(draws, Draws) else None
    layout, names, skipped = solved.design.layout, names or {}, {}

    if ours:
        sampled = {"w": ours.unknowns["w"]} | ours.resolved.scalars(ours.unknowns)
        chains, ran = health_of(ours), sampled_identity(ours)
        if not ran:
            skipped["sampler"] = ours.sampler_settings.get("identity_skipped", _NOT_RECORDED)
    else:
        sampled, diverging = read_tree(draws, layout, list(solved.other_unknowns()), names)
        chains, ran = health(sampled, diverging, layout), None
        if diverging is None:
            skipped["divergences"] = "The draws have no `diverging` among their sample_stats."
    if mismatch := _mismatch(solved, [*(ours or solved).names, *list(sampled)[1:]]):
        skipped |= dict.fromkeys(["comparison", "identity"], "The unknowns are not the same.")
        return Verdict("disagree", mismatch, chains, None, None, ran, skipped)
    if ours and not ours.names.equals(solved.names):
        sampled["w"] = sampled["w"][..., ours.names.get_indexer(solved.names)]

    comparison = compare(solved, sampled, *_predicted(solved, ours)) if chains.healthy else None
    if not comparison:
        skipped["comparison"] = "The chains are not healthy."
    elif blurred := comparison.blurred:
        if set(solved.names[layout.tested_columns]) <= set(blurred):
            comparison = None
        why = f"Rounding is as wide as the posterior of {listing(blurred, 3)}."
        skipped["quantities" if comparison else "comparison"] = why

    identity = None
    try:
        if pymc_model is not None:
            identity = identity_of_model(solved, pymc_model, names)
        elif ours:
            identity = identity_of_draws(solved, ours, _as_fitted(solved, ours, ours.rows))
        else:
            skipped["identity"] = "It needs the model behind the draws: pass pymc_model=."
    except BeyondPymc as reason:
        skipped["identity"] = str(reason)
    if identity and identity.holds and abs(identity.offset) > 1e-3 + identity.tolerance:
        skipped["evidence"] = (
            f"The densities match up to a constant, {identity.offset:.4g}, which is all that can "
            "be asked of a model with a Potential or an improper prior."
        )

    cause = ""
    if ours and ((identity and not identity.holds) or (comparison and not comparison.passed)):
        cause = _cause(solved, ours)
    elif identity and identity.scatter > _GROSS and comparison and comparison.passed:
        cause = (
            "yet the draws match, so its variables may not be the ones that were saved "
            "(Bambi's are not, unless center_predictors=False)"
        )
    # The ESS is NaN for stuck or non-finite chains, whose fault is a plainer one.
    valley = uncrossed_valley(solved, sampled) if chains.min_ess_bulk > 0 else None
    status, message = weigh(chains, comparison, identity, ran, valley, cause)
    return Verdict(status, message, chains, comparison, identity, ran, skipped)


def _check_arguments(fit: Any, draws: Any, pymc_model: Any, names: Any) -> None:
    check_kind(fit, Fit, "The first argument", "the exact fit, as in verify(fit, draws)")
    foreign = "posterior" in getattr(draws, "children", ())
    if not (foreign or isinstance(draws, Draws)):
        raise BayesregError(
            "verify takes draws from Model.sample, or an ArviZ DataTree with a posterior group; "
            f"this {type(draws).__name__} is neither."
        )
    check_kind(names, Mapping | None, "names=", "a dict from our names to theirs, like {'w': 'b'}")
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
    ours, theirs = (pd.Index(getattr(side.design, "noise_names", ())) for side in (fit, draws))
    if rows.noise_phi is None or ours.equals(theirs) or set(ours) != set(theirs):
        return rows
    return replace(rows, noise_phi=rows.noise_phi[:, theirs.get_indexer(ours)])


def _predicted(fit: Solved, draws: McmcPosterior | None) -> tuple[Rows | None, Observations | None]:
    """A few of the draws' rows as the fit takes them, and what the draws predict there."""
    if not (draws and draws.rows):
        return None, None
    some = np.unique(np.linspace(0, len(draws.rows) - 1, _ROWS).astype(int))
    rows = replace(draws.rows.take(some), series=None).dense()
    return _as_fitted(fit, draws, rows), draws.resolved.observations(rows, draws.unknowns)


def _cause(fit: Solved, draws: McmcPosterior) -> str:
    """How the two sides were set up differently, if that can be told."""
    counts = fit.row_summary.rows, draws.row_summary.rows
    if counts[0] != counts[1]:
        return f"the fit has {counts[0]:,} rows and the draws have {counts[1]:,}"
    weighted = not fit.resolved.is_gaussian and fit.kept_rows is not None
    if fit.design.layout.groups == draws.design.layout.groups and not fit.row_summary.matches(
        summarise(_as_fitted(fit, draws, draws.rows), keep_rows=weighted)
    ):
        return "the two sides have different data, columns or row weights"
    exact, sampled = fit.resolved.described(), draws.resolved.described()
    for name, prior in exact.items():
        if prior != sampled.get(name, prior):
            return f"the prior on {name} is {prior} in the fit and {sampled[name]} in the draws"
    if difference_between(fit.description, draws.description):
        return "the two models are stated differently"
    return ""
