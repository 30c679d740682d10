"""The checks that are cheap enough for every fit, which warns of what they find."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from bayesreg import errors
from bayesreg.checks.findings import Finding, Fix
from bayesreg.common.arrays import Floats, Integers
from bayesreg.errors import in_words
from bayesreg.exact.correlation import whitener_of
from bayesreg.exact.summary.cells import Cells
from bayesreg.exact.summary.reduction import reduce_columns
from bayesreg.posterior.draws import McmcPosterior
from bayesreg.posterior.fitted import ExactPosterior
from bayesreg.posterior.interface import Posterior
from bayesreg.specification.description import obstacle_to_exact
from bayesreg.specification.design.sizing import Subsample, needed_size, scatters_at
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula.expressions import Categorical, Smoothed, spelled, term_label
from bayesreg.specification.priors.blocks import FlatBlock, GaussianBlock, PriorBlock, RelatedBlock
from bayesreg.specification.rows import GroupRows
from bayesreg.specification.source import Source

REMOVE_ONE = Fix("Remove one, or read their coefficients only in combination.")

_WARNINGS = {
    "collinearity": errors.CollinearityWarning,
    "mixing": errors.MixingWarning,
    "term": errors.UninformedTermWarning,
    "pooling": errors.PriorWarning,
    "persistence": errors.PersistenceWarning,
    "curvature": errors.SmallSmoothWarning,
}
UNMIXED = 1.1  # An R̂ that no healthy run of the default length reaches by chance.
_FEW_ROWS, _LIKELY, _DRAWS = 3, 0.2, 50  # For persistent noise.


def cheap_findings(posterior: Posterior, source: Source | None = None) -> Iterator[Finding]:
    """Only those that warn. The size of a smooth can be judged only from its table."""
    yield from _unmixed_chains(posterior)
    yield from _exact_collinearity(posterior)
    if posterior.design.formula and posterior.row_summary.rows:
        yield from _uninformed_groups(posterior)
        yield from _pooled_towards_a_baseline(posterior, posterior.design)
        yield from _small_smooths(posterior, posterior.design, source)
    yield from _persistence(posterior)


def warn_of(findings: Iterable[Finding]) -> None:
    for finding in findings:
        errors.warn(f"{finding.message} {finding.advice}", _WARNINGS[finding.kind])


def _exact_collinearity(posterior: Posterior) -> Iterator[Finding]:
    summary, places = posterior.row_summary, unshrunk(posterior)
    if 0 < len(places) <= summary.rows and (tied := reduce_columns(summary, places).dependent).size:
        names = tuple(posterior.names[posterior.design.layout.fixed_columns[tied]])
        message = (
            f"The rows cannot tell apart, or say nothing of, the coefficients of "
            f"{in_words(names)}: these columns are collinear. Only the prior separates them."
        )
        yield Finding("collinearity", True, message, {"inflation": np.inf}, names, fix=REMOVE_ONE)


def unshrunk(posterior: Posterior) -> Integers:
    """Places among the columns outside the groups. Shrunk columns are meant to overlap."""
    fixed = (b for b in posterior.resolved.blocks if isinstance(b, GaussianBlock | FlatBlock))
    return np.flatnonzero(np.isin(posterior.design.layout.fixed_columns, columns_in(fixed)))


def columns_in(blocks: Iterable[PriorBlock]) -> Integers:
    return np.concatenate([np.arange(0), *(block.columns for block in blocks)])


def _unmixed_chains(draws: Posterior) -> Iterator[Finding]:
    if not isinstance(draws, McmcPosterior):
        return
    columns = draws.design.layout.tested_columns
    labels, series = labelled_series(draws.unknowns, draws.resolved.names, columns)
    if (rhats := np.nan_to_num(r_hat(series))).max() > UNMIXED:
        worst, length = labels[rhats.argmax()], max(4 * series.shape[2], 2000)
        message = (
            f"Do not rely on these draws: the chains give different answers for {worst} (R-hat is "
            f"{rhats.max():.3g}, and should be close to 1)."
        )
        exact = "" if obstacle_to_exact(draws.description) else ", or use fit in place of sample"
        fix = Fix(f"Sample again with longer chains, such as tune=2000 and draws={length}{exact}.")
        yield Finding("mixing", True, message, {"r_hat": float(rhats.max())}, (worst,), fix=fix)


def labelled_series(
    posterior: Mapping[str, Floats], names: Sequence[str], columns: Integers | None
) -> tuple[list[str], Floats]:
    """A label for each scalar, and their draws (K, chain, draw). `columns` choose among w's."""
    chosen = np.arange(len(names)) if columns is None else columns
    labels, parts = [names[j] for j in chosen.tolist()], [posterior["w"][..., chosen]]
    for name, values in ((name, x) for name, x in posterior.items() if name != "w"):
        size = int(np.prod(values.shape[2:]))
        labels += [f"{name}[{j + 1}]" for j in range(size)] if values.ndim > 2 else [name]
        parts.append(values.reshape(*values.shape[:2], size))
    return labels, np.moveaxis(np.concatenate(parts, axis=-1), -1, 0)


def r_hat(series: Floats) -> Floats:
    """Of each of K series (K, chain, draw). It is NaN for one chain, or for very short ones."""
    from arviz_stats.base import array_stats

    if series.shape[1] < 2 or series.shape[2] < 4:
        return np.full(len(series), np.nan)
    with np.errstate(all="ignore"):
        return np.asarray(array_stats.rhat(series))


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
    layout, learned = design.layout, columns_in(posterior.resolved.learned)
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


def _persistence(posterior: Posterior) -> Iterator[Finding]:
    """Noise that wanders so slowly that the rows say little of its level.

    For their mean, rows with the correlation C are worth 1ᵀC⁻¹1 independent ones.
    """
    rows = posterior.kept_rows
    algebra = whitener_of(posterior.resolved, rows) if rows else None
    if not (algebra and rows) or len(rows) < 4 * _FEW_ROWS:
        return
    ones = np.ones((1, len(rows), 1))
    points = posterior.resolved.noise.correlation_points(posterior.theta_draws)
    some = points[:: max(len(points) // _DRAWS, 1)]
    chance = np.mean([np.sum(algebra.whiten(x[None], ones)[0] ** 2) < _FEW_ROWS for x in some])
    if chance > _LIKELY:
        message = (
            "The noise is so persistent, near a unit root, that for its level the "
            f"{len(rows):,} rows may be worth fewer than {_FEW_ROWS} independent ones. So the "
            "intercept, any slow trend and sigma rest partly on their priors, as do distant "
            "forecasts; near forecasts and the effects of fast-changing inputs do not."
        )
        fix = Fix(
            "Add the trend or the input that the noise is standing in for, or, for a series that "
            "wanders like a random walk, model its changes from step to step."
        )
        yield Finding("persistence", True, message, {"probability": float(chance)}, fix=fix)


def _small_smooths(
    posterior: Posterior, design: Design, source: Source | None
) -> Iterator[Finding]:
    """A summary knows nothing of the wiggles that a basis lacks, so the table is read again.

    Each curve's partial residuals are smoothed at larger sizes.
    """
    # Correlated noise wiggles by itself, and so do the residuals of rows that have faded.
    wiggly = posterior.resolved.noise.correlation or posterior.forget
    if wiggly or not (source and isinstance(posterior, ExactPosterior) and design.layout.curves):
        return
    subsample = partial(Subsample.of, formula=design.formula)
    sample = source.reduce(design.wanted(), subsample, Subsample.merged)
    scatters = scatters_at(design, posterior.solution.mean_at_mode, sample)
    for call in (call for call in design.formula.smooths if not call.transform.shared):
        smooth = design.smooth(call)
        if size := needed_size(scatters[call.label], smooth):
            message = (
                f"{call.label} is too small, at size {max(smooth.sizes)}: the rows show detail "
                f"that it cannot follow, so its curve and bands may be wrong. Try "
                f"{resized(call, size)}."
            )
            fix = Fix("If that detail is noise that drifts, or a season, state that instead.")
            yield Finding("curvature", True, message, {"needed": size}, (call.label,), fix=fix)


def resized(call: Smoothed, size: int) -> str:
    """The same smooth in another size, as a formula spells it."""
    words = [*map(spelled, call.arguments), str(size)]
    if call.by:
        words.append(f"by={spelled(call.by)}")
    words += [f"{name}={x}" for name in ("period", "span") if (x := getattr(call.transform, name))]
    return f"smooth({', '.join(words)})"
