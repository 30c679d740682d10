"""Changes of what a model states beside its formula: the likelihood, the noise and the priors."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bayesreg.advice import formula_changes
from bayesreg.advice.spelling import Change, Remedy
from bayesreg.checks.covariates import Input, other_columns, typed
from bayesreg.checks.findings import Finding
from bayesreg.checks.fitted_rows import Residuals
from bayesreg.posterior.inputs import columns_read, with_formula
from bayesreg.specification import likelihoods
from bayesreg.specification.censoring import Censored
from bayesreg.specification.description import baseline_of, is_gaussian
from bayesreg.specification.formula.expressions import spelled
from bayesreg.specification.likelihoods.links import LOG
from bayesreg.specification.noise.correlated import ARMA, Decay, Unstructured
from bayesreg.specification.noise.unequal import ConstantPlusProportional, Varying
from bayesreg.specification.priors.scales import HalfNormal, Known

_MOST_NOISE_LEVELS = 12
_MOST_LAGS = 3
_MOST_VISITS = 5


def _wider(likelihood: likelihoods.Likelihood, words: str) -> list[Change]:
    """The nearest likelihoods that allow more spread, or under which far rows surprise less."""
    options: list[likelihoods.Likelihood] = []
    if likelihood.has_noise:
        options = [likelihoods.StudentT()]
    elif likelihood.link_function is LOG:
        counts = likelihoods.NegativeBinomial(zeros=likelihood.zeros)
        options = [counts] if likelihood.discrete else [likelihoods.Gamma(), likelihoods.Weibull()]
    return [Change(words, "likelihood", each) for each in options if each != likelihood]


def other_tails(residuals: Residuals, finding: Finding) -> Remedy:
    likelihood = residuals.resolved.likelihood
    if residuals.resolved.noise.correlation:
        yield "A real, sudden event can have a column of its own."
    elif likelihood == likelihoods.StudentT():
        yield "Student-t noise has not been enough, so try transforming the response."
    else:
        words = "If far values are real, heavier tails stop them dragging the fit."
        yield from _wider(likelihood, words)


def suit_the_response(residuals: Residuals, finding: Finding) -> Remedy:
    stated, formula, numbers = residuals.stated, residuals.design.formula, finding.numbers
    if "negative" in numbers:
        # Stated priors and offsets are in the response's units, which a log link would change.
        if stated.prior is not None or residuals.rows.offset is not None:
            return
        if residuals.rows.response.values.max() == 1:
            yield Change(
                "Fit the probability of a 1 instead.", "likelihood", likelihoods.Binomial()
            )
        else:
            words = "If they are counts, fit them as such. Effects are then ratios of rates."
            for likelihood in (likelihoods.Poisson(), likelihoods.NegativeBinomial()):
                yield Change(words, "likelihood", likelihood)
    elif formula and residuals.table is not None and len(read := formula.response.columns) == 1:
        side, end = ("left", "lower") if "lower" in numbers else ("right", "upper")
        piled = residuals.table[list(read)][residuals.rows.response.values == numbers[end]]
        limits: dict[str, Any] = {side: float(piled.iloc[0, 0])}
        censoring = replace(stated.censoring or Censored(), **limits)
        words = "If that is a limit, which hides the values beyond it, treat them as censored."
        yield Change(words, "censoring", censoring)
    else:
        yield "If that is a limit, give the response a column of its own, and state censoring=."


def more_spread(residuals: Residuals, finding: Finding) -> Remedy:
    likelihood, design, rows = residuals.resolved.likelihood, residuals.design, residuals.rows
    if finding.numbers["ratio"] < 1:
        yield "The intervals err on the safe side. Counts with an upper limit suit Binomial."
    elif not likelihood.categorical:
        changes = _wider(likelihood, "Let the counts vary more.")
        yield from changes or ("Look for a missing input or group, or for a few far rows.",)
    else:
        words = "Give each row an effect of its own."
        for column in other_columns(design, residuals.table, residuals.inputs):
            if len(np.unique(column.values)) == len(rows) and not (column.values % 1).any():
                yield formula_changes.with_term(residuals, words, f"(1 | {typed(column.name)})")
                return
        yield f"{words} Add a column that numbers the rows, and check again."


def extra_zeros(residuals: Residuals, finding: Finding) -> Remedy:
    likelihood: Any = residuals.resolved.likelihood
    if finding.numbers["observed"] < finding.numbers["expected"]:
        yield "If a zero cannot occur, as in the length of a stay, fit the count less 1."
        return
    yield from _wider(likelihood, "Let the counts vary more.")
    if likelihood.zeros is None:
        words = "Allow for extra zeros, from rows that could not have had an event."
        yield Change(words, "likelihood", replace(likelihood, zeros="1"))


def vary_noise(residuals: Residuals, finding: Finding) -> Remedy:
    (along,), stated = formula_changes.named_inputs(residuals, finding), residuals.stated
    if not stated.formula:
        yield "Give the rows weights, or use a formula with noise=br.Varying(…)."
    elif len(along.levels) > _MOST_NOISE_LEVELS:
        yield f"{along.name} has too many levels for a noise sd each."
        yield "If the rows are averages over units of unequal size, give those sizes as weights=."
        if not stated.correlation:
            yield from other_tails(residuals, finding)
    else:
        baseline = baseline_of(stated)
        words = f"Let the noise depend on {along.name if along.code else 'the inputs'}."
        for noise in _noise_models(residuals, along):
            noise = noise if isinstance(baseline, Known) else replace(noise, baseline=baseline)
            if noise != stated.noise:
                yield Change(words, "noise", noise)
        yield from formula_changes.changing_cycles(residuals, along)
        yield from formula_changes.logged_response(residuals)


def _noise_models(residuals: Residuals, along: Input) -> Iterator[Any]:
    """Simplest first."""
    if not (x := along.code):  # The noise follows the fitted value, and so every input at once.
        codes = [each.code for each in residuals.inputs if not each.levels][:_MOST_NOISE_LEVELS]
        codes += [f"C({g.code})" for g in residuals.inputs if g.levels and not g.pooled][:2]
        yield Varying(" + ".join(codes) or "1")
        return
    terms, own = with_formula(residuals.design).formula.noise_terms, set(along.name.split(":"))
    others = [":".join(map(spelled, term)) for term in terms if term and columns_read(term) != own]
    shapes = [":".join(f"C({part})" for part in x.split(":")) if along.levels else x]
    if not along.levels:
        low, high = along.values.min(), along.values.max()
        if 0 <= low < high - low and not (along.dated or others):
            yield ConstantPlusProportional(along.name)
        if 0 < 4 * low < high:
            shapes.append(f"log({x})")
        if len(np.unique(along.values)) >= 10 and len(residuals.rows) >= 60:
            shapes.append(f"spline({x}, 6)")
    yield from (Varying(" + ".join([*others, shape])) for shape in shapes)


def correlate(residuals: Residuals, finding: Finding) -> Remedy:
    model, line = residuals.stated, residuals.timeline
    stated, by = model.correlation, line.by or None
    if not (stated or line.is_time):
        return
    if not model.formula:
        yield "Add columns for what neighbouring rows share, such as their time or batch."
        return
    if not is_gaussian(model):
        yield from formula_changes.follow_time(residuals)
        return
    options: list[Any] = []
    if isinstance(stated, Decay):
        kinds = [("exponential", True), ("matern32", False), ("matern32", True)]
        options = [Decay(*stated.columns, by=stated.by, kind=k, nugget=n) for k, n in kinds]
    elif isinstance(stated, ARMA):
        orders = [(stated.p + 1, stated.q), (stated.p, stated.q + 1)]
        options = [replace(stated, p=p, q=q) for p, q in orders if p + q <= _MOST_LAGS]
    elif not stated and line.regular:
        options = [ARMA(p, q, time=line.along, by=by) for p, q in [(1, 0), (2, 0), (1, 1)]]
    elif not stated:
        options = [Decay(line.along, by=by, nugget=nugget) for nugget in (False, True)]
    if by and line.times <= _MOST_VISITS:
        options.append(Unstructured(line.along, by=by))
    words = f"Let neighbours' errors be correlated{' in another way' if stated else ''}."
    changes = [Change(words, "correlation", each) for each in options if each != stated]
    yield from changes or ("Look for a missing input that neighbours share.",)


def _learn_noise(residuals: Residuals, factor: float) -> Change:
    """A prior that is wide for noise so many times the fitted size."""
    noise: Any = HalfNormal(float(f"{3 * factor * residuals.sigma:.2g}"))
    stated = residuals.stated.noise
    if isinstance(stated, Varying | ConstantPlusProportional):
        noise = replace(stated, baseline=noise)
    return Change("Let the data decide the size of the noise.", "noise", noise, "a wider prior")


def mend_coverage(residuals: Residuals, finding: Finding) -> Remedy:
    size, known = finding.numbers["size"], isinstance(residuals.resolved.noise.baseline, Known)
    if not residuals.resolved.likelihood.has_noise:
        yield from other_tails(residuals, finding)
    elif size <= 1e-3:
        yield "The curve passes through every row. Check that no input repeats the response."
    elif known and not 0.8 < size < 1.25:
        yield f"The errors suggest a noise sd of {size * residuals.sigma:.2g}."
        yield _learn_noise(residuals, size)
    elif finding.fix.words:  # Another warning explains it.
        return
    elif finding.numbers["inside_50"] > 0.5:
        yield "Most errors are small and a few large."
        yield from other_tails(residuals, finding)
    else:
        yield "The errors are not bell-shaped. Look for a missing input that splits the rows."


def resolve_conflict(residuals: Residuals, finding: Finding) -> Remedy:
    if change := _by_default(residuals, finding.names):
        yield change
    elif "sigma" in finding.names:
        yield _learn_noise(residuals, float(np.sqrt(np.mean(residuals.standard**2))) or 1)
    else:
        yield "To let the data speak, state a wider one with prior=."


def let_the_data_decide(residuals: Residuals, finding: Finding) -> Remedy:
    names = residuals.resolved.names
    of_curve = set(finding.names) - {*names, "sigma"}  # Every prior shapes the curve.
    if change := _by_default(residuals, names if of_curve else finding.names):
        yield "If the prior is real knowledge, keep it."
        yield change
    else:
        yield "Report the prior with the result. Only more informative rows can change this."


def _by_default(residuals: Residuals, names: Collection[str]) -> Change | None:
    """The defaults, which never overrule the rows, in place of the priors stated for some names."""
    stated, resolved = residuals.stated.prior, residuals.resolved
    named = {j for j, name in enumerate(resolved.names) if name in names}
    for block in resolved.blocks:
        if any(name in names for part in block.hyperparameters for name in part.names):
            named |= set(block.columns.tolist())
    labels = [resolved.names[j] for j in named]
    labels += [label for label, own in residuals.design.layout.terms.items() if named & {*own}]
    blamed = {"".join(label.split()) for label in labels}
    entries = stated if isinstance(stated, Mapping) else {}
    kept = {key: prior for key, prior in entries.items() if "".join(key.split()) not in blamed}
    if not named or stated is None or kept == stated:
        return None
    return Change("To let the data speak, use the default.", "prior", kept, "the default prior")
