"""What was learned, in sentences: associations in the data's units, never claims of cause."""

from collections.abc import Iterator
from math import comb
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from bayesreg.common import display
from bayesreg.common.arrays import Floats
from bayesreg.plots.sections import Section, terms_reading
from bayesreg.plots.surfaces import Surface
from bayesreg.posterior.marginals import Marginals
from bayesreg.questions.curve import Curve, affine
from bayesreg.questions.estimable import estimable
from bayesreg.questions.inputs import (
    Settings,
    columns_read,
    crossed,
    is_date,
    is_numeric,
    shown,
    training_range,
)
from bayesreg.reporting.context import Context
from bayesreg.reporting.effects import Effect, changes_with_time, setting_in_words, value_in_words
from bayesreg.specification.formula.expressions import Column, Term, term_label
from bayesreg.specification.noise.model import ArmaCorrelation, DecayCorrelation
from bayesreg.specification.priors.hyperparameters import variable_name
from bayesreg.specification.rows import GroupTerm
from bayesreg.specification.simulate import observation_model

_MOST_LISTED = 4  # With more levels, only the highest and the lowest are compared.
_DAYS_A_YEAR = 365.25
_LEVELS = [0.025, 0.5, 0.975]


class Paragraph(NamedTuple):
    topic: str
    sentences: list[str]


class Contrast(NamedTuple):
    """A change in the curve, row @ [w, 1], with the words that follow its size."""

    row: csr_array
    after: str


def paragraphs(context: Context, effects: list[Effect]) -> list[Paragraph]:
    found = [
        _of_section(context, x) if isinstance(x, Section) else _of_surface(context, x)
        for x in effects
    ]
    found = [*_of_the_mean(context), *found, *_of_groups(context), *_of_noise(context)]
    return [*found, _of_r2(context)]


def interval(low: float, middle: float, high: float, unit: str = "") -> str:
    """A value and its interval, to the digits that the interval supports.

    >>> interval(7.143, 10.467, 13.79)
    '10.5 (7.1 to 13.8)'
    """
    texts = [display.to_spread(x, (high - low) / 2) + unit for x in (middle, low, high)]
    return "{} ({} to {})".format(*texts)


def percentages(low: float, middle: float, high: float) -> str:
    """A share and its interval, with decimals only where they keep it from reading as 0 or 100.

    >>> percentages(74.2, 79.1, 83.4), percentages(99.84, 99.875, 99.9)
    ('79% (74% to 83%)', '99.9% (99.8% to 99.9%)')
    """
    gap = min(middle, 100 - middle)
    digits = max(-int(np.floor(np.log10(gap))), 0) if gap >= 1e-4 else 0
    return f"{middle:.{digits}f}% ({low:.{digits}f}% to {high:.{digits}f}%)"


def _estimate(marginal: Marginals) -> str:
    return interval(*marginal.quantiles(_LEVELS)[:, 0])


def _of_the_mean(context: Context) -> Iterator[Paragraph]:
    """For a model with no inputs but its groups."""
    layout = context.sampled.design.layout
    if [layout.names[j] for j in layout.plain] == ["Intercept"] and context.rows.offset is None:
        mean = _estimate(context.posterior.coefficients(layout.plain))
        yield Paragraph("Average", [f"The mean of {context.response} is {mean}."])


def _of_section(context: Context, section: Section) -> Paragraph:
    contrasts = []
    for line in section.lines:
        where = f"Where {setting_in_words(context, line)}, " if line else ""
        contrasts += [(where, each) for each in _contrasts(context, section, line)]
    sentences = [where + _in_words(context, section.curve, each) for where, each in contrasts]
    same_question = _is_straight(section) if section.levels is None else len(section.levels) == 2
    if same_question and len(contrasts) > 1:
        rows = vstack([each.row for _, each in contrasts], format="csr")
        sentences.append(_of_interaction(context, section, rows))
    for term in section.terms:  # Each smooth is described once, with its first input.
        if section.along in columns_read(term[0].arguments[:1]):
            sentences += _of_smooth(context, term)
    topic = f"{section.along} ({section.part})" if section.part else section.along
    return Paragraph(topic, sentences)


def _of_surface(context: Context, surface: Surface) -> Paragraph:
    points = crossed(surface.sides)
    heights = np.where(surface.near, surface.matrix @ np.r_[context.result.mean, 1], np.nan)
    low, high = np.nanargmin(heights), np.nanargmax(heights)

    def at(place: Any) -> str:
        return setting_in_words(context, {name: x[[place]] for name, x in points.items()}, " and ")

    after = f" at its highest point, near {at(high)}, than at its lowest, near {at(low)}"
    contrast = Contrast(surface.matrix[[high]] - surface.matrix[[low]], after)
    sentences = [_in_words(context, surface.curve, contrast)]
    for term in terms_reading(context.design, *surface.box):
        sentences += _of_smooth(context, term)
    return Paragraph(" and ".join(surface.box), sentences)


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


def _is_straight(section: Section) -> bool:
    factors = (f for term in section.terms for f in term if section.along in columns_read([f]))
    return all(isinstance(factor, Column) for factor in factors)


def _contrasts(context: Context, section: Section, line: Settings) -> list[Contrast]:
    x, grid = section.along, section.grid(line)
    matrix = section.matrix(line, grid)
    heights = section.heights(matrix)
    low, high = int(heights.argmin()), int(heights.argmax())

    def change(start: int, end: int) -> csr_array:
        return matrix[[end]] - matrix[[start]]

    def at(place: int) -> str:
        text = value_in_words(context, x, grid[place])
        bare = section.levels is not None and (len(text) < 3 or is_numeric(context.design, x))
        return f"{x} = {text}" if bare else text

    if section.levels is not None:
        if len(grid) > _MOST_LISTED:
            after = f" for {at(high)}, the highest of {len(grid)} levels, than for {at(low)}"
            return [Contrast(change(low, high), f"{after}, the lowest")]
        later = range(1, len(grid))
        return [Contrast(change(0, j), f" for {at(j)} than for {at(0)}") for j in later]
    if _is_straight(section):
        step, name = _step(section)
        ends = section.matrix(line, grid[0] + np.array([0, step]))
        return [Contrast(ends[[1]] - ends[[0]], f" for each {name}")]
    if section.period:
        peak, trough = (_within_cycle(section, grid[j], grid[0]) for j in (high, low))
        cycle = "last cycle" if changes_with_time(section) else "cycle"
        after = f" at the {cycle}'s peak, {peak}, than at its trough, {trough}"
        return [Contrast(change(low, high), after)]
    if {low, high} == {0, len(grid) - 1} or abs(heights[-1] - heights[0]) >= 0.98 * np.ptp(heights):
        return [Contrast(change(0, -1), f" at {x} = {at(-1)} than at {at(0)}")]
    after = f" at its highest point, near {x} = {at(high)}, than at its lowest, near {at(low)}"
    return [Contrast(change(low, high), after)]


def _within_cycle(section: Section, x: float, start: float) -> str:
    if section.calendar:
        (moment,) = shown(section.design, section.along, np.array([x]))
        return f"near {moment.strftime(section.calendar)}"
    return f"near {x - start:.2g} in a period of {section.period:g}"


def _step(section: Section) -> tuple[float, str]:
    """A round change in the input that is neither lost in its range nor beyond it."""
    span = float(np.ptp(training_range(section.training, section.along)))
    if is_date(section.design, section.along):
        if span > 2 * _DAYS_A_YEAR:
            return _DAYS_A_YEAR, "year later"
        return (1.0, "day later") if span > 2 else (1 / 24, "hour later")
    step = 1.0 if 1 <= span <= 300 else 10 ** np.floor(np.log10(span / 3))
    return step, f"increase of {step:,.10g} in {section.along}"


def _in_words(context: Context, curve: Curve, contrast: Contrast) -> str:
    if not estimable(curve.training, contrast.row).all():
        return f"The data cannot tell how {context.response} differs{contrast.after}."
    values = ends = affine(context.posterior, contrast.row).quantiles(_LEVELS)[:, 0]
    word, unit = "higher" if ends[1] >= 0 else "lower", ""
    response, inverse = context.response, context.design.formula.inverse
    if inverse and inverse.gives_ratios:
        response, values = inverse.original.label, np.sort(inverse.ratio(values))
        word = "higher" if values[1] >= 1 else "lower"
        if values[1] < 2:
            values, unit = 100 * (values - 1), "%"
        else:
            word = "times as high"
    low, middle, high = -values[::-1] if word == "lower" else values
    size = interval(low, middle, high, unit)
    after = contrast.after.replace(" than ", " as ") if "times" in word else contrast.after
    doubt = " The direction is not settled." if ends[0] <= 0 <= ends[2] else ""
    return f"{response} is {size} {word}{after}.{doubt}"


def _of_interaction(context: Context, section: Section, rows: csr_array) -> str:
    sizes = section.heights(rows)
    gap = rows[[sizes.argmax()]] - rows[[sizes.argmin()]]
    if not (gap.count_nonzero() and estimable(section.training, gap).all()):
        return "The data cannot tell whether these differ."
    # The pair was chosen for being far apart, so it is judged as one of all the pairs.
    strict = _LEVELS[0] / comb(len(sizes), 2)
    least, *ends = affine(context.posterior, gap).quantiles([strict, *_LEVELS])[:, 0]
    which = "These" if len(sizes) == 2 else "The two furthest apart"
    verdict = "a clear interaction" if least > 0 else "which is no clear sign of an interaction"
    return f"{which} differ by {interval(*ends)}{_scale(context)}, {verdict}."


def _scale(context: Context) -> str:
    """The units of a size, where the response is transformed."""
    formula = context.sampled.design.formula
    transformed = formula and not isinstance(formula.response, Column)
    return f" in {context.response}" if transformed else ""


def _of_groups(context: Context) -> Iterator[Paragraph]:
    others, by_factor = context.posterior.other_unknowns(), dict[str, list[str]]()
    for group in context.sampled.design.layout.groups:
        sentences = by_factor.setdefault(group.factor, [])
        for effect in group.effects:
            names = map(variable_name, [f"sd({effect} | {group.factor})", f"sd({group.label})"])
            if (name := next((each for each in names if each in others), None)) is None:
                continue
            what = context.effect_in_words(group, effect)
            sentences.append(
                f"Between the {len(group.levels):,} groups, {what} varies "
                f"with a standard deviation of {_estimate(others[name])}."
            )
            if effect == group.effects[0]:
                sentences.append(_of_extremes(context, group))
    yield from (Paragraph(factor, said) for factor, said in by_factor.items() if said)


def _of_extremes(context: Context, group: GroupTerm) -> str:
    columns = group.columns[:, 0]
    order = np.argsort(context.posterior.coefficient_means[columns])[[-1, 0]]
    high, low = context.posterior.coefficients(columns[order]).quantiles(_LEVELS).T
    return (
        f"Against the average, {group.factor} {group.levels[order[0]]} is highest, at "
        f"{interval(*high)}, and {group.factor} {group.levels[order[1]]} lowest, at "
        f"{interval(*low)}."
    )


def _of_noise(context: Context) -> Iterator[Paragraph]:
    if not context.likelihood.has_noise:
        return
    resolved, others = context.residuals.resolved, context.posterior.other_unknowns()
    noise, sentences = resolved.noise, []
    size = "standard deviation" if resolved.is_gaussian else "scale"
    if noise.varying or context.rows.weights is not None:
        scales = context.residuals.noise.scale[0]
        sentences.append(
            f"The scatter of single rows about the curve is uneven: its {size} runs from about "
            f"{_rough(scales.min())} to {_rough(scales.max())}{_scale(context)}."
        )
    elif noise.sigma:
        sigma = _estimate(others[noise.sigma.name]) + _scale(context)
        sentences.append(f"Single rows scatter about the curve with a {size} of {sigma}.")
    else:
        sentences.append(f"The {size} of the noise was stated to be {context.residuals.sigma:.4g}.")
    if not resolved.is_gaussian:
        sentences.append("The noise has heavy tails (Student-t), so far rows count for little.")
    sentences += _of_correlation(noise.correlation, others)
    yield Paragraph("Noise", sentences)


def _rough(value: float) -> str:
    return display.to_spread(value, value)


def _of_correlation(correlation: Any, others: Any) -> Iterator[str]:
    if isinstance(correlation, DecayCorrelation):
        reach = _estimate(others[correlation.range.name])
        yield f"Nearby rows have similar noise. The likeness fades over a distance of {reach}."
    elif isinstance(correlation, ArmaCorrelation):
        names = [name for part in correlation.hyperparameters for name in part.names]
        if names == ["ar[1]"]:
            size = _estimate(others["ar[1]"])
            yield f"The noise of neighbouring rows has a correlation of {size}."
        else:
            values = ", ".join(f"{name} = {_estimate(others[name])}" for name in names)
            yield f"The noise of each row follows from that of earlier rows (ARMA), with {values}."


def _of_r2(context: Context) -> Paragraph:
    share = percentages(*100 * context.result.r2()[["lower", "mean", "upper"]])
    groups = ", with its groups," if context.rows.groups else ""
    said = f"The model{groups} accounts for {share} of the variance of {context.response}."
    return Paragraph("R²", [said])


class VarianceShare(NamedTuple):
    name: str
    percent: float
    text: str


def shares_of_variance(context: Context) -> list[VarianceShare]:
    """How the variance among the rows divides between the plain terms, each group and the noise."""
    rows, residuals = context.rows, context.residuals
    if not (rows.groups and context.likelihood.has_noise):
        return []
    draws = {name: values[:1_000] for name, values in residuals.draws.items()}
    w = draws["w"]
    parts: dict[str, Floats] = {
        "The inputs": rows.with_offset(w[:, rows.plain_columns] @ rows.plain.T)
    }
    for group in rows.groups:
        name = f"Differences by {group.term.factor}"
        parts[name] = parts.get(name, 0) + w @ group.matrix(rows.width).T
    variances = {name: values.var(axis=1) for name, values in parts.items()}
    if rows.offset is None and not np.ptp(rows.plain, axis=0).any():
        del variances["The inputs"]
    variances["Noise"] = observation_model(residuals.resolved, rows, draws).variance.mean(axis=1)
    total = np.minimum(sum(variances.values()), 1e300)  # Student-t noise may have no variance.
    ends = {k: np.quantile(100 * np.minimum(v / total, 1), _LEVELS) for k, v in variances.items()}
    return [VarianceShare(name, round(x[1], 1), percentages(*x)) for name, x in ends.items()]
