"""Changes of the likelihood: heavy tails, counts, extra spread, extra zeros and censoring."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayesreg.advice.change import Change, Remedy
from bayesreg.advice.formula_changes import formula_of, with_term
from bayesreg.checks.covariates import other_columns, typed
from bayesreg.checks.findings import Finding
from bayesreg.checks.fitted_rows import Residuals
from bayesreg.specification.censoring import Censored
from bayesreg.specification.likelihoods import (
    Binomial,
    Gamma,
    Likelihood,
    NegativeBinomial,
    Poisson,
    StudentT,
    Weibull,
)
from bayesreg.specification.likelihoods.discrete import Count


def _using(likelihood: Likelihood, words: str) -> Change:
    return Change(repr(likelihood), words, "likelihood", likelihood)


def other_tails(residuals: Residuals, finding: Finding) -> Remedy:
    """The nearest likelihood under which far rows are less of a surprise."""
    likelihood, words = residuals.resolved.likelihood, "If far values are real, allow for them."
    if residuals.resolved.noise.correlation:
        yield "A real, sudden event can have a column of its own."
    elif likelihood == StudentT():
        yield "Student-t noise has not been enough, so try transforming the response."
    elif likelihood.has_noise:
        yield _using(StudentT(), "If far values are real, heavy tails stop them dragging the fit.")
    elif isinstance(likelihood, Poisson):
        yield _using(NegativeBinomial(zeros=likelihood.zeros), words)
    elif isinstance(likelihood, Gamma | Weibull):
        yield _using(Weibull() if isinstance(likelihood, Gamma) else Gamma(), words)


def suit_the_response(residuals: Residuals, finding: Finding) -> Remedy:
    stated, numbers = residuals.stated, finding.numbers
    if "negative" in numbers:
        # Stated priors and offsets are in the response's units, which a log link would change.
        if stated.prior is not None or residuals.rows.offset is not None:
            return
        if residuals.rows.response.values.max() == 1:
            yield _using(Binomial(), "Fit the probability of a 1, which then stays below 1.")
        else:
            words = "If they are counts, fit them as such. Effects are then ratios of rates."
            yield from (_using(each, words) for each in (Poisson(), NegativeBinomial()))
    elif residuals.table is not None and len(read := formula_of(residuals).response.columns) == 1:
        side, end = ("left", "lower") if "lower" in numbers else ("right", "upper")
        piled = residuals.table[list(read)][residuals.rows.response.values == numbers[end]]
        limits: dict[str, Any] = {side: float(piled.iloc[0, 0])}
        censoring = replace(stated.censoring or Censored(), **limits)
        words = "If that is a limit, which hides the values beyond it, treat them as censored."
        yield Change("censoring", words, "censoring", censoring)
    else:
        yield "If that is a limit, give the response a column of its own, and state censoring=."


def more_spread(residuals: Residuals, finding: Finding) -> Remedy:
    likelihood, design, rows = residuals.resolved.likelihood, residuals.design, residuals.rows
    if finding.numbers["ratio"] < 1:
        yield "The intervals err on the safe side. Counts with an upper limit suit Binomial."
    elif isinstance(likelihood, Poisson):
        yield _using(NegativeBinomial(zeros=likelihood.zeros), "Let the counts vary more.")
    elif isinstance(likelihood, NegativeBinomial):
        yield "Look for a missing input or group, or for a few far rows."
        if likelihood.shape is not None:
            yield _using(replace(likelihood, shape=None), "Let the shape be learned.")
    else:
        words = "Give each row an effect of its own."
        for column in other_columns(design, residuals.table, residuals.inputs):
            if len(np.unique(column.values)) == len(rows) and not (column.values % 1).any():
                yield with_term(residuals, words, f"(1 | {typed(column.name)})")
                return
        yield f"{words} Add a column that numbers the rows, and check again."


def extra_zeros(residuals: Residuals, finding: Finding) -> Remedy:
    likelihood = residuals.resolved.likelihood
    assert isinstance(likelihood, Count)
    if finding.numbers["observed"] < finding.numbers["expected"]:
        yield "If a zero cannot occur, as in the length of a stay, fit the count less 1."
        return
    if isinstance(likelihood, Poisson):
        yield _using(NegativeBinomial(zeros=likelihood.zeros), "Let the counts vary more.")
    if likelihood.zeros is None:
        words = "Allow for extra zeros, from rows that could not have had an event."
        yield _using(replace(likelihood, zeros="1"), words)
