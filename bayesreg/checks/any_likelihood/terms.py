"""Terms that the rows cannot inform, or that may not say what was meant."""

from collections.abc import Iterator

import numpy as np

from bayesreg.checks.findings import Finding, Fix
from bayesreg.exact.summary.cells import Cells
from bayesreg.posterior.interface import Posterior
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula.expressions import Categorical, spelled, term_label
from bayesreg.specification.priors.blocks import RelatedBlock
from bayesreg.specification.rows import GroupRows


def doubtful_terms(posterior: Posterior) -> Iterator[Finding]:
    design = posterior.design
    if design.formula and posterior.row_summary.rows:
        yield from _uninformed_groups(posterior)
        yield from _pooled_towards_a_baseline(posterior, design)


def _finding(label: str, message: str, remedy: str, kind: str = "term") -> Finding:
    return Finding(kind, True, message, names=(label,), fix=Fix(remedy))


def _uninformed_groups(posterior: Posterior) -> Iterator[Finding]:
    summary, resolved = posterior.row_summary, posterior.resolved
    if (cells := summary.cells) is None:
        return
    learned = {int(block.columns[0]) for block in resolved.blocks if block.hyperparameters}
    # Relatives inform each other, even with one row each.
    learned -= {int(x.columns[0]) for x in resolved.blocks if isinstance(x, RelatedBlock)}
    for group in (group for group in cells.rows.groups if group.term.start in learned):
        term, label = group.term, group.term.label
        if len(term.levels) == 1:
            yield _finding(
                label,
                f"{term.factor} has only one level, so the rows cannot tell how much its levels "
                f"vary: the sds of {label} are those of its prior, and widen other intervals.",
                "Leave the term out, or add rows from other levels.",
            )
        elif term.effects[0] != "Intercept":
            continue
        elif len(term.levels) < summary.rows:
            for effect in _constant_within_levels(group, cells):
                yield _finding(
                    label,
                    f"{effect} never changes within a level of {term.factor}, so the rows show no "
                    f"level's own slope, and {label} learns only whether the levels' spread "
                    "changes with it.",
                    "Take it out from left of the bar, and keep it as a term.",
                )
        elif resolved.noise.sigma and not (summary.weighted or resolved.noise.shape_parameters):
            yield _finding(
                label,
                f"Each level of {term.factor} has one row, so the rows cannot tell {label} from "
                "the noise. Only the prior divides the spread between them.",
                "Leave the term out, or state the noise with noise=Known(sd=…).",
            )


def _constant_within_levels(group: GroupRows, cells: Cells) -> Iterator[str]:
    """The effects, other than the intercept, that are a multiple of it within each level."""
    known = group.codes >= 0
    codes, values = group.codes[known], (cells.root_weights[:, None] * group.values)[known]
    ones = values[:, 0]
    totals = np.bincount(codes, ones**2)[codes]
    for effect, x in zip(group.term.effects[1:], values.T[1:], strict=True):
        within = x - ones * np.bincount(codes, ones * x)[codes] / np.where(totals > 0, totals, 1)
        if np.linalg.norm(within) <= 1e-12 * np.linalg.norm(x):
            yield effect


def _pooled_towards_a_baseline(posterior: Posterior, design: Design) -> Iterator[Finding]:
    """A learned scale on differences from one level shrinks all the others towards that level."""
    layout = design.layout
    learned = np.concatenate([[], *(block.columns for block in posterior.resolved.learned)])
    for term in filter(None, design.formula.terms):
        columns = layout.terms[label := term_label(term)]
        if label in layout.pooled or not len(columns) or not np.isin(columns, learned).all():
            continue
        categories = [factor for factor in term if factor.label in design.codings]
        treated = [f for f in categories if f"{f.label}[T." in layout.names[columns[-1]]]
        if any(len(design.codings[factor.label].seen) > 2 for factor in treated):
            inputs = (f.arguments[0] if isinstance(f, Categorical) else f for f in categories)
            groups = ":".join(map(spelled, inputs))
            effect = ":".join(spelled(factor) for factor in term if factor not in categories)
            bar = f"{effect} + (0 + {effect} || {groups})" if effect else f"(1 | {groups})"
            yield _finding(
                label,
                f"{label} holds differences from the baseline level, so a learned scale pulls the "
                "other levels towards that one, and the terms below it describe the baseline "
                "rather than the average.",
                f"To treat the levels alike, write {bar} in its place, and take it out of prior=.",
                kind="pooling",
            )
