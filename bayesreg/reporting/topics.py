"""What was learned, topic by topic: the effects, the average, the groups and the rows' scatter."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayesreg.errors import without_warnings
from bayesreg.plots.sections import Section, in_draws
from bayesreg.reporting.context import Context
from bayesreg.reporting.effects import effects_of, is_nuisance
from bayesreg.reporting.sentences import LEVELS, estimate, interval, percentages, rough, sentences
from bayesreg.specification.noise.model import ArmaCorrelation, DecayCorrelation
from bayesreg.specification.priors.hyperparameters import variable_name
from bayesreg.specification.rows import GroupTerm

_ENDS = ["lower", "mean", "upper"]


@dataclass
class Topics:
    paragraphs: dict[str, list[str]] = field(default_factory=dict)  # The sentences, by topic.
    effects: list[Section] = field(default_factory=list)
    groups: list[GroupTerm] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)  # The inputs that have neither.
    panels: Sequence[Any] = ()  # The page's charts of the effects,
    group_panels: Sequence[Any] = ()  # and of the groups.

    def say(self, topic: str, said: Iterable[str]) -> None:
        """An input that interacts with two others has its average said once."""
        if both := [*self.paragraphs.get(topic, ()), *said]:
            self.paragraphs[topic] = list(dict.fromkeys(both))


def topics_of(context: Context) -> tuple[Topics, Topics]:
    """Those that lead the page, and those that are folded away."""
    (effects, left_out), leading, folded = effects_of(context), Topics(), Topics()
    rest = folded if context.focus else leading
    leading.say("Average", _of_the_mean(context))
    for effect in effects:
        topics = folded if is_nuisance(context, effect) else leading
        part = f" ({effect.part})" if effect.part else ""
        topics.say(" and ".join(effect.inputs) + part, sentences(context, effect))
        topics.effects.append(effect)
    leading.say("Heterogeneity", _of_heterogeneity(context))
    for name in left_out:
        (leading if name in context.focus else rest).left_out.append(name)
    for group in context.sampled.design.layout.groups:
        topics = rest if set(group.factor.split(":")).isdisjoint(context.focus) else leading
        topics.say(group.factor, _of_group(context, group))
        topics.groups.append(group)
    rest.say("Noise", _of_noise(context))
    rest.say("Spread", _of_spread(context))
    rest.say("R²", _of_r2(context))
    return leading, folded


def _of_the_mean(context: Context) -> Iterator[str]:
    """For a model with no inputs but its groups, and perhaps an exposure."""
    if not (formula := context.formula) or formula.population_inputs.keys() - {context.exposure}:
        return
    at = {context.exposure: 1} if context.exposure else {}
    with without_warnings():  # An exposure of 1 may lie far outside the rows'.
        mean = context.result.means([], at=at).iloc[0]
    ends, what = mean[_ENDS].to_numpy(), context.mean_name
    if np.isnan(ends[1]):  # Its tail is too long for it to have a mean.
        size = f"between {rough(ends[0])} and {rough(ends[2])}"
    else:
        size = percentages(ends) if context.likelihood.is_probability else interval(ends)
    where = " in the average group" if context.rows.groups else ""
    if context.is_meta_analysis:
        what, where = f"average of {context.response}", " over the studies"
    yield f"The {what}{where} is {size}{f' per unit of {context.exposure}' if at else ''}."
    if formula.inverse and "original_median" in mean:
        median = interval(mean[["original_lower", "original_median", "original_upper"]].to_numpy())
        yield f"That puts the median of {formula.inverse.original.label} at {median}."


def _of_heterogeneity(context: Context) -> Iterator[str]:
    if not (context.is_meta_analysis and context.rows.groups):
        return
    table = context.result.heterogeneity()[_ENDS]
    tau, share = table.loc["tau"].to_numpy(), table.loc["I2"].to_numpy()
    the = "The" if "new study" in table.index else "Beyond what the inputs account for, the"
    yield f"{the} studies' true values differ with a standard deviation (τ) of {interval(tau)}."
    yield (
        f"I² is {percentages(share)}: that share of the variance between the studies' estimates is "
        "real, and the rest is their sampling error."
    )
    if "new study" in table.index:
        new = interval(table.loc["new study"].to_numpy())
        yield f"The true value in a new study would be {new}."


def _of_group(context: Context, group: GroupTerm) -> Iterator[str]:
    others = context.posterior.other_unknowns()
    if context.is_meta_analysis and len(context.rows.groups) == 1:  # That is τ.
        return
    scale = "" if context.likelihood.has_noise else context.scale_words
    for effect in group.effects:
        names = map(variable_name, [f"sd({effect} | {group.factor})", f"sd({group.label})"])
        if (name := next((each for each in names if each in others), None)) is None:
            continue
        yield (
            f"Between the {len(group.levels):,} levels of {group.factor}, "
            f"{context.effect_in_words(group, effect)} varies with a standard deviation of "
            f"{estimate(others[name])}{scale}."
        )
        if effect == group.effects[0] and not context.is_meta_analysis:
            yield _of_extremes(context, group)


def _of_extremes(context: Context, group: GroupTerm) -> str:
    columns = group.columns[:, 0]
    order = np.argsort(context.posterior.coefficient_means[columns])[[-1, 0]]
    high, low = context.posterior.coefficients(columns[order]).quantiles(LEVELS).T
    highest, lowest = (f"{group.factor} {group.levels[j]}" for j in order)
    if high[0] <= 0 <= low[2]:
        return "No level is clearly above or below their average."
    return (
        f"Their distances from the average run from {interval(low, signed=True)} for "
        f"{lowest} to {interval(high, signed=True)} for {highest}."
    )


def _of_noise(context: Context) -> Iterator[str]:
    resolved, others = context.posterior.resolved, context.posterior.other_unknowns()
    if not context.likelihood.has_noise or context.is_meta_analysis:
        return
    noise, heavy = resolved.noise, "df" in context.likelihood.parameters
    size = "scale" if heavy else "standard deviation"
    about = "their own group's fit" if context.rows.groups else "the fit"
    if known := context.known_noise:
        yield f"Each row's {size} was stated, by {known.column}."
    elif noise.varying or context.rows.weights is not None:
        scales = context.residuals.noise.scale[0]
        yield (
            f"The scatter of single rows about {about} is uneven: its {size} runs from about "
            f"{rough(scales.min())} to {rough(scales.max())}{context.scale_words}."
        )
    elif noise.sigma:
        sigma = estimate(others[noise.sigma.name]) + context.scale_words
        yield f"Single rows scatter about {about} with a {size} of {sigma}."
    else:
        yield f"The {size} of the noise was stated to be {context.residuals.sigma:.4g}."
    if heavy:
        yield "The noise has heavy tails (Student-t), so far rows count for little."
    yield from _of_correlation(noise.correlation, others)


def _of_correlation(correlation: Any, others: Any) -> Iterator[str]:
    if correlation is None:
        return
    names = [name for part in correlation.hyperparameters for name in part.names]
    if isinstance(correlation, DecayCorrelation):
        reach = estimate(others[correlation.range.name])
        yield f"Nearby rows have similar noise. The likeness fades over a distance of {reach}."
    elif names == ["ar[1]"]:
        yield f"The noise of neighbouring rows has a correlation of {estimate(others['ar[1]'])}."
    elif isinstance(correlation, ArmaCorrelation):
        values = ", ".join(f"{name} = {estimate(others[name])}" for name in names)
        yield f"The noise of each row follows from that of earlier rows (ARMA), with {values}."
    else:
        sizes = sorted(others[name].mean[0] for name in names)
        yield (
            "Each pair of visits has a correlation of its own, within one series. They run from "
            f"about {sizes[0]:.2f} to {sizes[-1]:.2f}."
        )


def _of_spread(context: Context) -> Iterator[str]:
    """What the parameters of a likelihood without a noise say of single rows."""
    likelihood, name = context.likelihood, context.response
    if likelihood.has_noise:
        return
    count = max(2_000_000 // len(context.rows), 1_000)
    given = in_draws(context.posterior, context.rows, count).at(slice(None))
    if likelihood.hyperparameters and likelihood.is_lifetime:
        shape = np.quantile(given.parameters["shape"], LEVELS)
        trend = "rises" if shape[0] > 1 else "falls" if shape[2] < 1 else "shows no clear change"
        yield (
            f"The shape is {interval(shape)}, so the hazard (the risk of ending, for those that "
            f"have lasted so far) {trend} with time. At 1 it is constant."
        )
    elif likelihood.hyperparameters:
        mean, variance = np.median([given.mean, given.variance], axis=2)
        where = f"Where the mean is {rough(np.median(mean))}, as in a typical row, {name} has"
        if likelihood.discrete:
            ratio = interval(np.quantile(variance / mean, LEVELS))
            yield f"{where} {ratio} times the variance of a Poisson count."
        else:
            share = interval(100 * np.quantile(np.sqrt(variance) / mean, LEVELS), "%")
            yield f"{where} a standard deviation of {share} of that mean."
    if (zeros := given.parameters.get("zeros")) is not None:
        share = percentages(np.quantile(np.mean(1 / (1 + np.exp(-zeros)), axis=1), LEVELS))
        yield f"Of all the rows, {share} are extra zeros, beyond those that counts have by chance."


def _of_r2(context: Context) -> Iterator[str]:
    """Censoring hides the variance, an exposure swamps it, and a meta-analysis has I² instead."""
    if context.formula and not context.formula.inputs:  # A constant accounts for nothing.
        return
    exposed = context.rows.offset is not None and not context.likelihood.has_noise
    if not (context.posterior.resolved.censored or exposed or context.is_meta_analysis):
        # Under a link R² needs the rows, which a fit made in passes does not keep.
        has_rows = context.posterior.resolved.is_gaussian or context.posterior.kept_rows
        share = percentages((context.result if has_rows else context.draws).r2()[_ENDS].to_numpy())
        groups = ", with its groups," if context.rows.groups else ""
        what = "of " + context.response if context.rows.response.trials is None else "among trials"
        yield f"The model{groups} accounts for {share} of the variance {what}."
