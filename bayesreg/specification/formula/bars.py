"""Group terms in lme4's notation, such as (x | g): finding them in a formula, and naming them."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

from formulaic.parser.algos.tokenize import tokenize

from bayesreg.errors import BayesregError
from bayesreg.specification.formula import expressions as tree
from bayesreg.specification.formula.categories import Group
from bayesreg.specification.formula.expressions import Term, term_label


@dataclass(frozen=True, eq=False)
class Bar:
    """Each level of the `grouping` has its own coefficients for the `effects`."""

    label: str
    effects: tuple[Term, ...]
    grouping: tree.Categorical
    correlated: bool = False

    @classmethod
    def of(cls, effects: tuple[Term, ...], crossed: Term, correlated: bool) -> "Bar":
        """(effects | crossed), under the one label that all its spellings share."""
        groups = grouping(crossed)
        factor = term_label(groups.arguments)
        words = [term_label(term) for term in effects if term] or ["1"]
        if () not in effects:
            words.insert(0, "0")
        bar = "|" if correlated or effects == ((),) else "||"
        return cls(f"({' + '.join(words)} {bar} {factor})", effects, groups, correlated)

    @property
    def factor(self) -> str:
        """What stands right of the bar."""
        return term_label(self.grouping.arguments)


def grouping(crossed: Term) -> tree.Categorical:
    """The groups that some columns define together. Terms on the same groups share its levels."""
    sources = tuple(map(_source, crossed))
    return tree.Categorical(f"(… | {term_label(sources)})", sources, Group())


class BarTokens(NamedTuple):
    left: list[Any]
    right: list[Any]
    correlated: bool


def split_bars(tokens: list[Any], functions: Collection[str]) -> tuple[list[Any], list[BarTokens]]:
    """The tokens of the ordinary terms, and those of each bracket that holds a bar.

    group(g) is read as (1 | g), unless it is one of the user's `functions`.
    """
    pieces: list[list[Any]] = []  # Each is one token, or a whole bracket.
    depth = 0
    for token in tokens:
        if not depth:
            pieces.append([])
        is_call = token.kind.value == "python" and token.token.startswith("group(")
        spelled_out = is_call and not depth and "group" not in functions
        pieces[-1] += tokenize(f"(1 | C{token.token[5:]})") if spelled_out else [token]
        depth += _nesting(token)
    rest: list[Any] = []
    bars = []
    for before, piece, after in zip([None, *pieces], pieces, [*pieces[1:], None], strict=False):
        if depth or (bar := _as_bar(piece)) is None:
            rest += piece
            continue
        if (before and before[0].token != "+") or (after and after[0].token.strip("+-")):
            raise BayesregError(
                "A term with a bar is added to the others with a plus sign, and is part of no "
                "interaction. For a slope of x that differs by g, write y ~ x + (x | g)."
            )
        if before:
            rest.pop()
        bars.append(bar)
    return rest, bars


def _nesting(token: Any) -> int:
    if token.kind.value != "context":
        return 0
    return 1 if token.token in "([" else -1


def _as_bar(bracket: list[Any]) -> BarTokens | None:
    depth = 0
    for place, token in enumerate(bracket):
        depth += _nesting(token)
        if depth == 1 and token.kind.value == "operator" and token.token in ("|", "||"):
            return BarTokens(bracket[1:place], bracket[place + 1 : -1], token.token == "|")
    return None


def _source(factor: tree.Expression) -> tree.Expression:
    """Right of a bar everything is a label, so C(g) is g."""
    if not isinstance(factor, tree.Categorical):
        return factor
    if factor.coding.levels is not None:
        raise BayesregError(
            f"To name groups, write {factor.arguments[0].label} in place of {factor.label}. "
            "Its levels need no listing: new ones are welcome in predictions and updates."
        )
    return factor.arguments[0]
