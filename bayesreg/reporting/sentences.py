"""What each input goes with, in sentences: associations in the data's units, never causes.

Estimates have as many digits as their intervals support.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from math import comb

import numpy as np
from scipy.sparse import csr_array, vstack

from bayesreg.checks.covariates import written
from bayesreg.common import display
from bayesreg.common.arrays import Floats
from bayesreg.errors import in_words
from bayesreg.plots.sections import Section, taken
from bayesreg.posterior.inputs import Settings, columns_read, crossed, size_of, values_of
from bayesreg.posterior.marginals import Marginals
from bayesreg.questions.averages import over_table
from bayesreg.questions.curve import affine, zeros_factors
from bayesreg.questions.estimable import estimable
from bayesreg.reporting.context import Context
from bayesreg.reporting.effects import changes_with_time, partners_of
from bayesreg.specification.formula.expressions import Term, term_label

LEVELS = [0.025, 0.5, 0.975]
MOST_LISTED = 4  # With more levels, only the highest and the lowest are compared.

_ANSWERS = {"yes", "true", "false", "none", "low", "high", "medium", "other"}
_DAYS_A_YEAR = 365.25
_OF_SIZES, _OF_TIMES = ("higher", "lower", "high"), ("longer", "shorter", "long")


@dataclass(frozen=True, eq=False)
class Comparison:
    """Two points of a section, with the words for each. A step has words for the change alone."""

    section: Section
    points: Settings  # The one compared with, and then the one described.
    described: str
    baseline: str = ""
    among: int = 1  # If it was chosen as the largest, of how many.
    has_odds: bool = True  # False if another sentence gives the odds ratio.

    def on(self, section: Section, line: Settings) -> "Comparison":
        return replace(self, section=section, points=crossed(line | self.points))

    @cached_property
    def row(self) -> csr_array:
        """(1, M + 1): the change in η is row @ [w, 1]."""
        matrix = self.section.matrix(self.points)
        return matrix[[1]] - matrix[[0]]

    def words(self, than: str) -> str:
        return f"{self.described} {than} {self.baseline}" if self.baseline else self.described


def _comparisons_of(context: Context, section: Section, line: Settings) -> list[Comparison]:
    x, grid = section.along, section.grid(line)
    if (supported := section.supported(grid)).sum() > 1:
        grid = taken(grid, supported)
    heights, count = section.heights(grid), size_of(grid)
    low, high = int(heights.argmin()), int(heights.argmax())

    def at(place: int) -> str:
        if section.levels is not None and _levels_are_words(section):
            return section.training.labels(x, grid[x][[place]])[0]
        return _setting_in_words(section, {k: grid[k][[place]] for k in section.inputs}, " and ")

    def pair(first: int, second: int, described: str, baseline: str, among: int = 1) -> Comparison:
        return Comparison(section, taken(grid, [first, second]), described, baseline, among)

    if section.levels is not None and count > MOST_LISTED:
        highest = f"for {at(high)}, the highest of {count} levels,"
        return [pair(low, high, highest, f"for {at(low)}, the lowest", comb(count, 2))]
    if section.levels is not None:
        return [pair(0, j, f"for {at(j)}", f"for {at(0)}") for j in range(1, count)]
    if section.period:
        trough, peak = (_within_cycle(section, grid[x][j], grid[x][0]) for j in (low, high))
        cycle = "last cycle" if changes_with_time(section) else "cycle"
        return [pair(low, high, f"at the {cycle}'s peak, {peak},", f"at its trough, {trough}")]
    if step := _step_of(section):
        if section.is_linear or context.gives_ratios:
            return [step.on(section, line)]
        # A probability changes by no fixed amount, but its odds by a fixed ratio.
        usual = np.percentile(values_of(section.table[x]), [10, 90], method="nearest")
        grid = crossed(line | {x: usual}) if usual[0] < usual[1] else grid
        found = replace(pair(0, -1, f"at {at(-1)}", f"at {at(0)}"), has_odds=False)
        return [found, step.on(section, line)] if context.gives_odds else [found]
    if abs(heights[-1] - heights[0]) >= 0.98 * np.ptp(heights):
        return [pair(0, -1, f"at {at(-1)}", f"at {at(0)}")]
    words = f"at its highest point, near {at(high)},", f"at its lowest, near {at(low)}"
    return [pair(low, high, *words)]


def _levels_are_words(section: Section) -> bool:
    """Whether they can be understood without their column's name."""
    levels = [str(level).lower() for level in section.levels]
    return all(len(x) > 2 and x[0].isalpha() and x not in _ANSWERS for x in levels)


def _within_cycle(section: Section, x: float, start: float) -> str:
    if section.calendar:
        (moment,) = section.training.shown(section.along, np.array([x]))
        return f"near {moment.strftime(section.calendar)}"
    return f"near {x - start:.2g} in a period of {section.period:g}"


def _step_of(section: Section) -> Comparison | None:
    """A round change in the input, if it moves η equally all along: in x, or else in log x."""
    x, (low, high) = section.along, section.training.range(section.along)

    def is_straight(values: Floats) -> bool:
        lines = (section.matrix(crossed(line | {x: values})) for line in section.lines)
        columns = np.hstack([matrix.toarray() for matrix in lines])
        steps, rounding = np.diff(columns, axis=0), 1e-12 * (1 + np.abs(columns).max(axis=0))
        return bool(np.all(np.ptp(steps, axis=0) <= 1e-7 * np.abs(steps).max(axis=0) + rounding))

    if section.period or section.box or x in columns_read(zeros_factors(section.design)):
        return None
    if not is_straight(np.linspace(low, high, 24)):
        if not (low > 0 and is_straight(np.geomspace(low, high, 24))):
            return None
        return Comparison(section, {x: np.r_[low, 1.1 * low]}, f"for each increase of 10% in {x}")
    span = high - low
    size = 1.0 if 2 <= span <= 300 else 10 ** np.floor(np.log10(span / 3))
    words = f"increase of {size:,.10g} in {x}"
    if section.training.is_date(x):
        size, words = (1.0, "day") if span > 2 else (1 / 24, "hour")
        if span > 2 * _DAYS_A_YEAR:
            size, words = _DAYS_A_YEAR, "year"
    return Comparison(section, {x: low + np.array([0, size])}, f"for each {words}")


def _setting_in_words(section: Section, setting: Settings, joined_by: str = ", ") -> str:
    """As in "Type = Quebec, dose = 2". A number has as many digits as its range calls for."""
    inputs, said = section.training, []
    for name, x in setting.items():
        value = inputs.labels(name, x)[0]
        if section.levels_of(name) is None:
            value = written(x[0], np.ptp(inputs.range(name)), dated=inputs.is_date(name))
        said.append(f"{name} = {value}")
    return joined_by.join(said)


def sentences(context: Context, section: Section) -> Iterator[str]:
    """The effect on average, and then how it depends on the inputs that it interacts with."""
    overall, lines, average = replace(section, by={}), section.lines, _on_average(section)
    where = [f"Where {_setting_in_words(section, line)}, " if line else "" for line in lines]
    bounded = not (section.is_linear or context.gives_ratios or section.part)
    if bounded and section.along in context.focus and len(context.design.formula.inputs) > 1:
        # An average of probabilities is not the probability at the average.
        for of in (each for each in _comparisons_of(context, overall, {}) if each.baseline):
            drawn = over_table(context.posterior, context.table, None, of.points, {}, None).drawn
            yield _sentence(context, of, "On average over the rows, ", drawn)
        average = average or "With the other inputs at their averages, "
    if section.levels is None:
        shared = bool(section.by and _step_of(section))
    else:  # Nested levels differ from line to line.
        sizes = {size_of(section.grid(line)) for line in lines}
        shared = bool(section.by) and sizes == {len(section.levels)}
    comparisons = _comparisons_of(context, overall, {}) if shared else []
    if comparisons and all(estimable(section.training, of.row).all() for of in comparisons):
        yield from (_sentence(context, of, average) for of in comparisons)
        if section.levels is None:  # Only a step is the same all along a line.
            comparisons = comparisons[-1:]
        table = [[of.on(section, line) for line in lines] for of in comparisons]
        yield from _of_interaction(context, table, where, " or ".join(section.by))
    else:
        for line, words in zip(lines, where, strict=True):
            found = _comparisons_of(context, section, line)
            yield from (_sentence(context, of, words or average) for of in found)
    for term in section.terms:  # Each smooth is described once, with its first input.
        if not columns_read(term[0].arguments[:1]).isdisjoint(section.inputs):
            yield from _of_smooth(context, term)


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
    context: Context, table: list[list[Comparison]], where: list[str], by: str
) -> Iterator[str]:
    """`table` has each comparison on each line. The clearest gap between two lines is judged."""
    pairs = [(each, *pair) for each in table for pair in combinations(range(len(where)), 2)]
    gaps = vstack([each[j].row - each[i].row for each, i, j in pairs], format="csr")
    told = np.flatnonzero(estimable(context.posterior.inputs, gaps) & (abs(gaps).sum(axis=1) > 0))
    if not told.size:
        yield f"The data cannot tell whether this depends on {by}."
        return
    found = affine(context.posterior, gaps[told])
    sizes = np.abs(found.mean) / found.sd  # Gaps that are multiples of one another count as one.
    clearest = told[np.argmax(sizes)]
    on_lines, *pair = pairs[clearest]
    clear = _excludes_zero(context, gaps[[clearest]], among=len(np.unique(sizes.round(6))))
    what = "the odds ratio" if context.gives_odds else "this"
    if context.scale_words and not (context.gives_odds or context.gives_ratios):
        what = f"the change{context.scale_words}"
    depends = f"{what} depends on {by}"
    if clear:
        yield _opened("", f"{depends}." if len(table) == 1 else f"{depends}. It is clearest here:")
    else:
        yield f"There is no clear sign that {depends}."
    if clear or (len(table) == 1 and context.focus):
        for j in range(len(where)) if len(table) == 1 else pair:
            yield _sentence(context, on_lines[j], where[j])


def _excludes_zero(context: Context, row: csr_array, among: int) -> bool:
    """A change that was chosen for its size is judged as one of all those that it was among."""
    tail = LEVELS[0] / among
    low, high = affine(context.posterior, row).quantiles([tail, 1 - tail])[:, 0]
    return bool(low > 0 or high < 0)


def _of_smooth(context: Context, term: Term) -> Iterator[str]:
    curves = context.design.layout.curves.get(term_label(term), ())
    parts = {curve.label: curve.columns for curve in curves}
    if len(parts) > MOST_LISTED:
        parts = {term_label(term): np.concatenate(list(parts.values()))}
    for label, columns in parts.items():
        if count := context.posterior.effective_parameters(columns):
            yield (
                f"{label} is as flexible as {count.mean[0]:.1f} free coefficients (its effective "
                f"degrees of freedom), of {len(columns)} at most."
            )


def _sentence(context: Context, of: Comparison, where: str, drawn: Floats | None = None) -> str:
    """The size of a change in the response's own units, and under a logit its odds ratio too.

    `drawn` (S, 2) is what is compared, unless that is the curve at the two points. Averages have
    no odds ratio.
    """
    posterior, likelihood = context.posterior, context.likelihood
    inverse, subject = context.design.formula.inverse, context.response
    if not (likelihood.has_noise or context.is_lifetime):
        subject = f"the {context.mean_name}"
    elif inverse and likelihood.has_noise and context.gives_ratios:
        subject = inverse.original.label
    if not estimable(posterior.inputs, of.row).all():
        told = f"the data cannot tell whether {subject} is higher or lower {of.words('than')}."
        return _opened(where, told)
    change = eta = affine(posterior, of.row).quantiles(LEVELS)[:, 0]
    which, both = "" if likelihood.is_probability else " of a higher level", ""
    has_odds = context.gives_odds and of.has_odds and drawn is None
    odds = f"odds ratio{which} is {interval(np.exp(eta))}" if has_odds else ""
    if odds and not of.baseline:
        return _opened(where, f"the {odds} {of.described}.")
    if not likelihood.has_noise:
        if drawn is None:  # A mean lifetime rests on a tail that censoring hides.
            each = of.section.given(of.points, posterior.draw_count).at(slice(None))
            drawn = each.quantile(0.5) if context.is_lifetime else each.expected
        earlier, later = drawn.T
        change = np.quantile(later / earlier if context.gives_ratios else later - earlier, LEVELS)
        both = _both(context, drawn) if of.baseline else ""
    elif inverse and context.gives_ratios:
        change = np.sort(inverse.ratio(eta))
    said = f"{subject} {_change_in_words(context, of, change, both)}."
    if of.among > 1 and eta[0] > 0 and not _excludes_zero(context, of.row, of.among):
        said += " Among so many levels, chance alone could give such a gap."
    return _opened(where, said + (f" The {odds}." if odds else ""))


def _change_in_words(context: Context, of: Comparison, change: Floats, both: str) -> str:
    """`change` holds the quantiles of a difference or a ratio. A modest ratio is a percentage."""
    more, less, much = _OF_TIMES if context.is_lifetime else _OF_SIZES
    ratios = context.gives_ratios
    as_times, unit, after = ratios and not (0.1 < change[1] < 2 and change[2] < 5), "", ""
    if ratios and not as_times:
        change, unit = 100 * (change - 1), "%"
    elif context.likelihood.is_probability:
        change, after = 100 * change, " percentage points"
    if change[0] <= int(as_times) <= change[2]:
        size = interval(change, unit, signed=not as_times) + after
        if not of.baseline:
            size = f"a factor of {size}" if as_times else size
            return f"shows no clear trend: it changes by {size} {of.described}"
        size = f"the {'ratio' if as_times else 'difference'} is {size}{both and f', or {both}'}"
        return f"is not clearly {more} or {less} {of.words('than')}: {size}"
    if as_times:
        said = f"{interval(change)} times as {much} {of.words('as')}"
    else:
        ends, direction = (-change[::-1], less) if change[1] < 0 else (change, more)
        said = f"{interval(ends, unit)}{after} {direction} {of.words('than')}"
    return f"is {said}{both and f': {both}'}"


def _both(context: Context, values: Floats) -> str:
    """The two things that were compared: "42% against 30%"."""
    earlier, later = np.median(values, axis=0)
    if context.likelihood.is_probability:
        return f"{percent(later)} against {percent(earlier)}"
    sd = values.std(axis=0).min()
    texts = [display.to_spread(x, float(min(x, 10 * sd))) for x in (later, earlier)]
    said = f"{'a median of ' if context.is_lifetime else ''}{texts[0]} against {texts[1]}"
    return f"{said} per unit of {context.exposure}" if context.exposure else said


def _opened(where: str, said: str) -> str:
    """A sentence's first word has a capital, unless it is a name of the user's."""
    ours = said.startswith(("the ", "this "))
    return f"T{said[1:]}" if ours and not where else where + said


def interval(ends: Floats, unit: str = "", *, signed: bool = False) -> str:
    """A value and its interval, from the quantiles at `LEVELS`.

    >>> interval([7.143, 10.467, 13.79]), interval([-3.1, 1.2, 5.9], "%", signed=True)
    ('10.5 (7.1 to 13.8)', '+1.2% (−3.1% to +5.9%)')
    """
    low, middle, high = ends
    texts = [display.to_spread(x, (high - low) / 2) for x in (middle, low, high)]
    if 0 < 5 * low < high - low and high > 3 * middle:  # Skewed, as a ratio or a scale can be.
        texts = [rough(x) for x in (middle, low, high)]
    texts = [f"+{x}" if signed and x[0] != "-" and x.strip("0.") else x for x in texts]
    texts = [f"−{x[1:]}" if x.startswith("-") else x for x in texts]
    return "{} ({} to {})".format(*(text + unit for text in texts))


def estimate(marginal: Marginals) -> str:
    return interval(marginal.quantiles(LEVELS)[:, 0])


def rough(value: float) -> str:
    """To two digits."""
    return f"{float(f'{value:.2g}'):,.10g}"


def percent(share: float, most: int = 4) -> str:
    """With decimals, `most` at most, only where they keep it from reading as 0 or 100.

    >>> percent(0.791), percent(0.99875)
    ('79%', '99.9%')
    """
    gap = 100 * max(min(share, 1 - share), 1e-9)
    return f"{share:.{np.clip(-int(np.floor(np.log10(gap))), 0, most)}%}"


def percentages(ends: Floats) -> str:
    """A share and its interval.

    >>> percentages([0.742, 0.791, 0.834])
    '79% (74% to 83%)'
    """
    low, middle, high = (percent(x, most=2) for x in ends)
    return f"{middle} ({low} to {high})"
