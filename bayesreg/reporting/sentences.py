"""What each input goes with, in sentences: associations in the data's units, never causes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from scipy.sparse import csr_array, vstack

from bayesreg.checks.findings import in_words
from bayesreg.common import display
from bayesreg.common.arrays import Floats
from bayesreg.plots.sections import Section, curve_label, terms_reading
from bayesreg.plots.surfaces import Surface
from bayesreg.posterior.marginals import described
from bayesreg.posterior.predictive import Predictive, expected_response
from bayesreg.questions.averages import over_table
from bayesreg.questions.curve import affine
from bayesreg.questions.estimable import estimable
from bayesreg.questions.inputs import (
    Settings,
    columns_read,
    crossed,
)
from bayesreg.reporting.comparisons import Comparison, comparisons_of, has_odds, step_of
from bayesreg.reporting.context import Context
from bayesreg.reporting.effects import (
    Effect,
    exposure_of,
    partners_of,
    setting_in_words,
)
from bayesreg.reporting.wording import LEVELS, interval, percent
from bayesreg.specification.formula.expressions import Term, term_label
from bayesreg.specification.likelihoods import Binomial, Ordinal, Weibull
from bayesreg.specification.likelihoods.links import LOG

_MOST_LISTED = 4  # Curves of one smooth.


@dataclass(frozen=True, eq=False)
class Contrast:
    """A comparison on one line of the curve."""

    comparison: Comparison
    row: csr_array  # (1, M + 1): the change in η is row @ [w, 1].
    drawn: Floats | None  # (S, 2): under a link, what is compared at the two values.


def sentences(context: Context, effect: Effect) -> list[str]:
    if isinstance(effect, Surface):
        return _of_surface(context, effect)
    found = list(_of_section(context, effect))
    for term in effect.terms:  # Each smooth is described once, with its first input.
        if effect.along in columns_read(term[0].arguments[:1]):
            found += _of_smooth(context, term)
    return found


def _of_section(context: Context, section: Section) -> Iterator[str]:
    """The effect on average, and then how it depends on the inputs that it interacts with."""
    overall, lines = replace(section, by={}), section.lines
    where = [f"Where {setting_in_words(context, line)}, " if line else "" for line in lines]
    average = _on_average(section)
    bounded = not (section.is_linear or _gives_ratios(context) or section.part)
    if bounded and section.along in context.focus and len(context.design.formula.inputs) > 1:
        yield from _over_the_rows(context, overall)
        average = average or "With the other inputs at their averages, "
    if section.levels is None:
        shared = step_of(context, section) is not None
    else:  # Nested levels differ from line to line.
        shared = all(len(section.grid(line)) == len(section.levels) for line in lines)
    if not (shared and section.by):
        for line, words in zip(lines, where, strict=True):
            for comparison in comparisons_of(context, section, line):
                contrast = _contrast(context, section, line, comparison)
                yield _sentence(context, contrast, words or average)
        return
    comparisons = comparisons_of(context, overall, {})
    for comparison in comparisons:
        contrast = _contrast(context, overall, {}, comparison)
        if estimable(section.training, contrast.row).all():
            yield _sentence(context, contrast, average)
    if section.levels is None:  # Only a step is the same all along a line.
        comparisons = comparisons[-1:]
    table = [[_contrast(context, section, line, each) for line in lines] for each in comparisons]
    yield from _of_interaction(context, table, where, in_words(list(section.by)))


def _on_average(section: Section) -> str:
    partners = partners_of(section)
    numbers = [name for name in partners if section.levels_of(name) is None]
    categories = [name for name in partners if name not in numbers]
    parts = [f"averaged over {in_words(categories)}"] if categories else []
    if categories and not section.is_linear:
        parts[0] += f" on the {section.design.likelihood.link_function.name} scale"
    if numbers:
        parts.append(f"at the mean of {in_words(numbers)}")
    words = " and ".join(parts)
    return f"{words[0].upper()}{words[1:]}, " if words else ""


def _of_interaction(
    context: Context, table: list[list[Contrast]], where: list[str], by: str
) -> Iterator[str]:
    """`table` has each comparison on each line. The clearest gap between two lines is judged."""
    pairs = [(each, *pair) for each in table for pair in combinations(range(len(where)), 2)]
    gaps = vstack([each[j].row - each[i].row for each, i, j in pairs], format="csr")
    told = np.flatnonzero(estimable(context.posterior.training, gaps) & (abs(gaps).sum(axis=1) > 0))
    if not told.size:
        yield f"The data cannot tell whether this depends on {by}."
        return
    mean, sd = described(affine(context.posterior, gaps[told]), 0.5)[:2]
    sizes = np.abs(mean) / sd  # Gaps that are multiples of one another count as one.
    clearest = told[np.argmax(sizes)]
    contrasts, *pair = pairs[clearest]
    clear = _excludes_zero(context, gaps[[clearest]], among=len(np.unique(sizes.round(6))))
    what = "the odds ratio" if has_odds(context) else "this"
    if context.scale_words and not (has_odds(context) or _gives_ratios(context)):
        what = f"the change{context.scale_words}"
    depends = f"{what} depends on {by}"
    if clear:
        yield f"T{depends[1:]}{'.' if len(table) == 1 else '. It is clearest here:'}"
    else:
        yield f"There is no clear sign that {depends}."
    if clear or (len(table) == 1 and context.focus):
        for j in range(len(where)) if len(table) == 1 else pair:
            yield _sentence(context, contrasts[j], where[j])


def _excludes_zero(context: Context, row: csr_array, among: int) -> bool:
    """A change that was chosen for its size is judged as one of all those that it was among."""
    tail = LEVELS[0] / among
    low, high = affine(context.posterior, row).quantiles([tail, 1 - tail])[:, 0]
    return bool(low > 0 or high < 0)


def _of_surface(context: Context, surface: Surface) -> list[str]:
    points, posterior = crossed(surface.sides), context.posterior
    heights = np.where(surface.near, surface.heights(posterior), np.nan)
    ends = np.array([np.nanargmin(heights), np.nanargmax(heights)])
    low, high = (
        setting_in_words(context, {name: x[[j]] for name, x in points.items()}, " and ")
        for j in ends
    )
    words = f"at its highest point, near {high},", f"at its lowest, near {low}"
    row = surface.matrix[ends[1:]] - surface.matrix[ends[:1]]
    linked = not context.likelihood.has_noise
    drawn = _compared(surface.given(posterior, ends, posterior.draw_count)) if linked else None
    found = [_sentence(context, Contrast(Comparison(ends, *words), row, drawn), "")]
    for term in terms_reading(context.design, *surface.box):
        found += _of_smooth(context, term)
    return found


def _of_smooth(context: Context, term: Term) -> Iterator[str]:
    curves = context.design.layout.curves.get(term_label(term), ())
    parts = {curve.label: curve.columns for curve in curves}
    if len(parts) > _MOST_LISTED:
        parts = {term_label(term): np.concatenate(list(parts.values()))}
    for label, columns in parts.items():
        if count := context.posterior.effective_parameters(columns):
            yield (
                f"{label} is as flexible as {count.mean[0]:.1f} free coefficients (its effective "
                f"degrees of freedom), of {len(columns)} at most."
            )


def _contrast(context: Context, section: Section, line: Settings, of: Comparison) -> Contrast:
    matrix, count = section.matrix(line, of.values), context.posterior.draw_count
    drawn = None if section.is_linear else _compared(section.given(line, of.values, count))
    return Contrast(of, matrix[[1]] - matrix[[0]], drawn)


def _compared(given: Predictive) -> Floats:
    """The expected response; but a mean lifetime rests on a tail that censoring hides."""
    each = given.at(slice(None))
    return each.quantile(0.5) if isinstance(each.likelihood, Weibull) else expected_response(each)


def _over_the_rows(context: Context, section: Section) -> Iterator[str]:
    """An average of probabilities is not the probability at the average."""
    for of in (each for each in comparisons_of(context, section, {}) if each.baseline):
        found = over_table(
            context.posterior, context.table, None, {section.along: of.values}, {}, None
        )
        contrast = Contrast(
            replace(of, has_odds=False), found.matrix[[1]] - found.matrix[[0]], found.drawn
        )
        yield _sentence(context, contrast, "On average over the rows, ")


def _gives_ratios(context: Context) -> bool:
    likelihood, inverse = context.likelihood, context.design.formula.inverse
    logged = likelihood.has_noise and inverse is not None and inverse.gives_ratios
    return logged or likelihood.link_function is LOG


def _sentence(context: Context, contrast: Contrast, where: str) -> str:
    """The size of a change in the response's own units, and under a logit its odds ratio too."""
    of, likelihood = contrast.comparison, context.likelihood
    subject, inverse = _subject(context), context.design.formula.inverse
    if not estimable(context.posterior.training, contrast.row).all():
        told = f"the data cannot tell whether {subject} is higher or lower {of.words('than')}."
        return _opened(where, told)
    eta = affine(context.posterior, contrast.row).quantiles(LEVELS)[:, 0]
    which = " of a higher level" if isinstance(likelihood, Ordinal) else ""
    odds = f"odds ratio{which} is {interval(np.exp(eta))}" if has_odds(context) else ""
    if odds and not of.baseline:
        return _opened(where, f"the {odds} {of.described}.")
    ratios = _gives_ratios(context)
    if contrast.drawn is None:
        change, both = np.sort(inverse.ratio(eta)) if inverse and ratios else eta, ""
    else:
        earlier, later = contrast.drawn.T
        change = np.quantile(later / earlier if ratios else later - earlier, LEVELS)
        both = _both(context, contrast.drawn) if of.baseline else ""
    said = f"{subject} {_change_in_words(context, of, change, ratios, both)}."
    if of.among > 1 and eta[0] > 0 and not _excludes_zero(context, contrast.row, of.among):
        said += " Among so many levels, chance alone could give such a gap."
    return _opened(where, said + (f" The {odds}." if odds and of.has_odds else ""))


def _change_in_words(
    context: Context, of: Comparison, change: Floats, ratios: bool, both: str
) -> str:
    """`change` holds the quantiles of a difference or a ratio. A modest ratio is a percentage."""
    words = ("longer", "shorter", "long") if context.is_lifetime else ("higher", "lower", "high")
    as_times, unit, after = ratios and not (0.1 < change[1] < 2 and change[2] < 5), "", ""
    if ratios and not as_times:
        change, unit = 100 * (change - 1), "%"
    elif isinstance(context.likelihood, Binomial):
        change, after = 100 * change, " percentage points"
    if change[0] <= int(as_times) <= change[2]:
        size = interval(change, unit, signed=not as_times) + after
        if not of.baseline:
            size = f"a factor of {size}" if as_times else size
            return f"shows no clear trend: it changes by {size} {of.described}"
        size = f"the {'ratio' if as_times else 'difference'} is {size}{both and f', or {both}'}"
        return f"is not clearly {words[0]} or {words[1]} {of.words('than')}: {size}"
    if as_times:
        said = f"{interval(change)} times as {words[2]} {of.words('as')}"
    else:
        falls = bool(change[1] < 0)
        size = interval(-change[::-1] if falls else change, unit) + after
        said = f"{size} {words[falls]} {of.words('than')}"
    return f"is {said}{both and f': {both}'}"


def _subject(context: Context) -> str:
    likelihood, formula = context.likelihood, context.design.formula
    if formula.inverse and formula.inverse.gives_ratios and likelihood.has_noise:
        return formula.inverse.original.label
    if isinstance(likelihood, Binomial | Ordinal):
        return f"the {curve_label(context.design)}"
    if likelihood.has_noise or isinstance(likelihood, Weibull):
        return context.response
    return f"the {'rate' if exposure_of(context) else 'mean'} of {context.response}"


def _both(context: Context, values: Floats) -> str:
    """The two things that were compared: "42% against 30%"."""
    likelihood, exposure = context.likelihood, exposure_of(context)
    medians = isinstance(likelihood, Weibull)
    earlier, later = np.median(values, axis=0)
    if isinstance(likelihood, Binomial):
        return f"{percent(later)} against {percent(earlier)}"
    sd = values.std(axis=0).min()
    texts = [display.to_spread(x, float(min(x, 10 * sd))) for x in (later, earlier)]
    said = f"{'a median of ' * medians}{texts[0]} against {texts[1]}"
    return f"{said} per unit of {exposure}" if exposure else said


def _opened(where: str, said: str) -> str:
    """A sentence's first word has a capital, unless it is a name of the user's."""
    return where + said if where or not said.startswith("the ") else f"T{said[1:]}"
