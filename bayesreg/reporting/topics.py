"""What was learned, topic by topic, and which topics are folded away."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from bayesreg.plots.sections import Section
from bayesreg.reporting import variation
from bayesreg.reporting.context import Context
from bayesreg.reporting.effects import effects_of, is_nuisance
from bayesreg.reporting.sentences import sentences
from bayesreg.specification.rows import GroupTerm


@dataclass
class Topics:
    paragraphs: dict[str, list[str]] = field(default_factory=dict)  # The sentences, by topic.
    effects: list[Section] = field(default_factory=list)
    groups: list[GroupTerm] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)  # The inputs that have neither.

    def say(self, topic: str, said: Iterable[str]) -> None:
        """An input that interacts with two others has its average said once."""
        if both := [*self.paragraphs.get(topic, ()), *said]:
            self.paragraphs[topic] = list(dict.fromkeys(both))


def topics_of(context: Context) -> tuple[Topics, Topics]:
    """Those that lead the page, and those that are folded away."""
    (effects, left_out), leading, folded = effects_of(context), Topics(), Topics()
    rest = folded if context.focus else leading
    leading.say("Average", variation.of_the_mean(context))
    for effect in effects:
        topics = folded if is_nuisance(context, effect) else leading
        part = f" ({effect.part})" if effect.part else ""
        topics.say(" and ".join(effect.inputs) + part, sentences(context, effect))
        topics.effects.append(effect)
    leading.say("Heterogeneity", variation.of_heterogeneity(context))
    for name in left_out:
        (leading if name in context.focus else rest).left_out.append(name)
    for group in context.sampled.design.layout.groups:
        topics = rest if set(group.factor.split(":")).isdisjoint(context.focus) else leading
        topics.say(group.factor, variation.of_group(context, group))
        topics.groups.append(group)
    rest.say("Noise", variation.of_noise(context))
    rest.say("Spread", variation.of_spread(context))
    rest.say("R²", variation.of_r2(context))
    return leading, folded
