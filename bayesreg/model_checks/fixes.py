"""The remedies that model checks advise, written for the model at hand."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from bayesreg.model_checks.findings import Fix, quoted
from bayesreg.model_checks.inputs import Input, spelled
from bayesreg.model_checks.residuals import Residuals
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula.expressions import Column, Transformed
from bayesreg.specification.formula.parsing import Term, term_label
from bayesreg.specification.priors.noise import Varying


def columns_read(term: Term) -> set[str]:
    """The columns of the user's table that a term reads."""
    return {part.label for factor in term for part in factor.walk() if isinstance(part, Column)}


def _terms(residuals: Residuals) -> Sequence[Term]:
    design = residuals.result.design
    return design.formula.terms if isinstance(design, Design) else ()


def _formula(
    residuals: Residuals, words: str, dropped: Iterable[Term] = (), added: str = ""
) -> Fix:
    """The model's formula with some terms taken out and one put in."""
    design, gone = residuals.result.design, set(dropped)
    if not isinstance(design, Design):
        return Fix(words)
    stated = residuals.result.model.prior
    if isinstance(stated, Mapping) and any(term_label(term) in stated for term in gone):
        words += " Take the old term out of prior= too."
    formula = design.formula
    kept = [_spelled(term) for term in formula.terms if term and term not in gone]
    parts = ["0"] * (() not in formula.terms) + kept + [added] * bool(added)
    text = quoted(f"{_spelled((formula.response,))} ~ {' + '.join(parts) or 1}")
    return Fix(words, f"formula={text}", f"formula = {text}")


def _spelled(term: Term) -> str:
    return ":".join(spelled(f.label) if isinstance(f, Column) else f.label for f in term)


def _flexible(residuals: Residuals, code: str, size: int) -> str:
    """A curve of learned smoothness, unless the model has no room for another learned scale."""
    whole = any(block.label == "w" for block in residuals.priors.blocks)
    if whole or len(residuals.priors.learned) > 1:
        return f"spline({code}, {max(size, 10)})"
    return f"smooth({code}, {size})" if size > 20 else f"smooth({code})"


def bend(residuals: Residuals, along: Input) -> Fix:
    if not _terms(residuals):
        return Fix(f"Add columns that bend with {along.name}, such as its square.")
    if not along.code:
        return Fix(
            "Inputs may act together: try an interaction such as a:b, or the log of a positive "
            "response."
        )
    layout = residuals.result.design.layout
    alone = [
        term
        for term in _terms(residuals)
        if columns_read(term) == {along.name} and isinstance(term[0], Column | Transformed)
    ]
    size = sum(len(layout.terms[term_label(term)]) for term in alone)
    distinct = len(np.unique(along.values))
    added = f"C({along.code})" if distinct < 7 else _flexible(residuals, along.code, 2 * size)
    return _formula(residuals, f"Give {along.name} a more flexible term.", alone, added)


def drift(residuals: Residuals) -> Fix:
    if not _terms(residuals):
        return Fix("Add columns for what neighbouring rows share, such as their time or batch.")
    lagged = "add the previous row's response as a column"
    if any("row_number" in columns_read(term) for term in _terms(residuals)):
        return Fix(f"A curve in row_number has not been enough, so {lagged}.")
    words = (
        f"Model what neighbours share. For batches use group(…); for a short memory, {lagged}; "
        "for a slow drift, add a column row_number that counts the rows, and a curve in it."
    )
    return _formula(residuals, words, added=_flexible(residuals, "row_number", 40))


def drop(residuals: Residuals, column: int) -> Fix:
    layout = residuals.result.design.layout
    label = next(label for label, columns in layout.terms.items() if column in columns)
    if len(layout.terms[label]) > 1 and not np.ptp(residuals.rows.phi[:, column]):
        return Fix("Merge the levels that have no rows, or simplify that term.")
    words = f"Drop one of them, say {label}, or read their weights only in combination."
    return _formula(residuals, words, [t for t in _terms(residuals) if term_label(t) == label])


def vary_noise(residuals: Residuals, along: Input) -> Fix:
    if not _terms(residuals):
        return Fix("Give the rows weights, or use a formula with noise=br.Varying(…).")
    if not along.code:
        return Fix("If the response is positive, fit its log; else try noise=br.Varying(…).")
    noise, distinct = residuals.result.model.noise, len(np.unique(along.values))
    design, size = residuals.result.design, 6
    assert isinstance(design, Design)
    terms = [term for term in design.formula.noise_terms if term]
    kept = [_spelled(term) for term in terms if columns_read(term) != {along.name}]
    if isinstance(noise, Varying) and len(kept) < len(terms):
        size = max(size, 2 * len(design.noise_names))
    few = along.levels or distinct < 10 or len(residuals.rows) < 60
    text = quoted(" + ".join([*kept, along.code if few else f"spline({along.code}, {size})"]))
    return Fix(
        f"Let the noise depend on {along.name}.",
        f"noise=br.Varying({text})",
        f'noise = {{ kind = "varying", formula = {text} }}',
    )


def heavy_tails(residuals: Residuals, first: str) -> Fix:
    """Student-t noise, after whatever should be done `first`."""
    likelihood = residuals.priors.likelihood
    if likelihood and likelihood.df is None:
        return Fix(f"{first} transform the response: Student-t noise has not been enough.")
    return Fix(
        f"{first} use Student-t noise{' with learned df' * bool(likelihood)}, which far rows "
        "cannot drag.",
        "likelihood=br.StudentT()",
        'likelihood = { kind = "student_t" }',
    )


def learn_noise(words: str, scale: float) -> Fix:
    scale = float(f"{scale:.2g}")
    return Fix(
        words,
        f"noise=br.HalfNormal({scale:g})",
        f'noise = {{ kind = "half_normal", scale = {scale:g} }}',
    )


def widen_prior(residuals: Residuals, words: str, column: int, sd: float) -> Fix:
    """A wider prior in place of the one that covers a column."""
    priors, sd = residuals.priors, float(f"{sd:.2g}")
    block = next(block for block in priors.blocks if column in block.columns)
    python, toml = f"br.Normal(sd={sd:g})", f'{{ kind = "normal", sd = {sd:g} }}'
    if block.label == "w":
        return Fix(words, f"prior={python}", f"prior = {toml}")
    if isinstance(stated := residuals.result.model.prior, Mapping) and len(stated) > 1:
        words += " Keep the other entries of prior= as they are."
    is_term = block.label in residuals.result.design.layout.terms
    key = quoted(block.label if is_term else priors.names[column])
    return Fix(words, f"prior={{{key}: {python}}}", f"prior.{key} = {toml}")
