"""From a formula's text to its terms. formulaic does the algebra, on stand-ins for our factors."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import formulaic
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.algos.tokenize import tokenize

from bayesreg.common.limits import MAX_COLUMNS, MAX_CROSSED, MAX_FORMULA_LENGTH, MAX_NESTING
from bayesreg.common.validation import check_count
from bayesreg.errors import BayesregError, suggestion
from bayesreg.specification.formula import expressions as tree
from bayesreg.specification.formula.expressions import Expression, Term, spelled, term_label
from bayesreg.specification.formula.guard import parse_expression

type Product = list[tuple[Expression, bool]]
"""Factors to multiply, each with whether it drops a level. The first changes fastest."""

_OPERATORS = re.compile(r"~?(\+-|-\+|[-+])|[~*:/^]|\*\*|in|\|\|?")
_ADDED_BAR = re.compile(r"(?:^|(?<!-)\+) *\[([^]|]*)(\|\|?)([^]|]*)\] *(?=[-+]|$)")
_STAND_IN = re.compile(r"f\d+")
_TOO_MANY_TERMS = (
    f"The formula has too many terms for {MAX_COLUMNS:,} columns. Cross fewer factors."
)
_MISPLACED_BAR = (
    "A term with a bar has brackets of its own, one bar or ||, and a plus sign before it. It is "
    "part of no interaction: for a slope of x that differs by g, write y ~ x + (x | g). For 'or' "
    "between conditions, write I((x < 0) | (x > 1))."
)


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
        groups = tree.grouping(crossed)
        words = [term_label(term) for term in effects if term] or ["1"]
        left = " + ".join(words if () in effects else ["0", *words])
        bar = "|" if correlated or effects == ((),) else "||"
        return cls(f"({left} {bar} {term_label(groups.arguments)})", effects, groups, correlated)

    @property
    def factor(self) -> str:
        """What stands right of the bar."""
        return term_label(self.grouping.arguments)


class TermReader:
    """Reads a formula by way of its outline, such as "f0 ~ f1 * f2 + [ 1 | f3 ]".

    There each factor has a stand-in, and only the outermost brackets are square.
    """

    def __init__(self, functions: tree.Functions, columns: Collection[str]) -> None:
        self.functions, self.columns = functions, columns
        self.factors: dict[str, Expression] = {}  # By stand-in.
        self._stand_ins: dict[str, str] = {}  # By label.

    def sides(self, text: str) -> list[str]:
        """The outline on each side of every tilde."""
        refuse_unless(isinstance(text, str), f"A formula is text, like 'y ~ x', not {type(text)}.")
        remedy = "Write 'y ~ .' for all columns, or pass a design matrix."
        check_count(len(text), MAX_FORMULA_LENGTH, "characters in the formula", remedy)
        try:
            tokens = [(token.kind.value, token.token) for token in tokenize(text)]
        except FormulaicError as error:
            raise _unreadable(error) from None
        words, depth = [""], 0
        for kind, word in tokens:
            _check_word(kind, word, words[-1], depth)
            match kind:
                case "name":
                    word = self._stand_in(tree.Column(word, ()))
                case "python" if word[:6] == "group(" and not (depth or "group" in self.functions):
                    word = f"[ 1 | {self._stand_in(self._call(f'C{word[5:]}', self.columns))} ]"
                case "python":
                    word = self._stand_in(self._call(word, self.columns))
                case "value":
                    word = word.lstrip("0") or "0"  # Python would not read the 02 in (a + b)**02.
                case "context" if word in "([":
                    word, depth = "(" if depth else "[", depth + 1
                case "context":
                    word, depth = "]" if depth == 1 else ")", depth - 1
            refuse_unless(depth <= MAX_NESTING, f"Brackets may nest {MAX_NESTING} deep at most.")
            words.append(word)
        outline = " ".join(":" if word == "in" else word for word in words)  # As in R.
        return [side.strip() for side in outline.split("~")]

    def terms(self, outline: str, dot: Sequence[str] = ()) -> tuple[Term, ...]:
        """The terms that an outline expands to. `dot` has the columns that a dot stands for."""
        refuse_unless("|" not in outline, _MISPLACED_BAR)
        text = outline
        if "." in outline:
            everything = (self._stand_in(tree.Column(name, ())) for name in dot or ["."])
            text = outline.replace(".", f"({' + '.join(everything)})")
        try:
            _check_size(DefaultFormulaParser().get_ast(text))
            found = [[x.expr for x in term.factors] for term in formulaic.Formula(text)]
        except FormulaicError as error:
            cause = _STAND_IN.sub(lambda name: self.factors[name[0]].label, str(error))
            raise _unreadable(cause) from None
        except TypeError:  # formulaic's own failure, on 0 / x.
            raise _unreadable("One side of / has no terms.") from None
        refuse_unless(len(found) <= MAX_COLUMNS, _TOO_MANY_TERMS)
        terms = tuple(tuple(self.factors[x] for x in term if x != "1") for term in found)
        used = factors_of(terms)
        for stand_in, mentions in Counter(_STAND_IN.findall(outline)).items():
            factor, name = self.factors[stand_in], self.factors[stand_in].label
            refuse_unless(
                name in used or mentions > 1 or "." in outline,
                f"The formula takes away {name!r}, which is not among its terms. "
                "Check the spelling, or for a difference write I(a - b).",
            )
            # A mistyped name in y ~ . - id would otherwise leave id in the model.
            lacking = self.columns and isinstance(factor, tree.Column) and name not in self.columns
            if lacking and "." in outline:
                raise BayesregError(f"There is no column {name!r}.{suggestion(name, self.columns)}")
        for term in terms:
            if len(term) > 1 and has_smooths([term]):
                raise BayesregError(
                    f"In {term_label(term)}, a smooth cannot be part of an interaction. "
                    f"{_in_place_of(term)}"
                )
        return terms

    def split_bars(self, outline: str) -> tuple[str, tuple[Bar, ...]]:
        """The ordinary terms' outline, and the bars: (1 | a/b) is (1 | a) + (1 | a:b)."""
        bars: dict[str, Bar] = {}
        for left, sign, right in _ADDED_BAR.findall(outline):
            refuse_unless(
                left.strip()
                and "." not in left
                and right.strip()
                and not {*"01."} & {*right.split()},
                "A term with a bar names its effects on the left, and on the right the column "
                "that holds the groups, as in (1 | g) or (x | g).",
            )
            effects = self.terms(left)
            refuse_unless(effects, "Nothing is left of a bar. For intercepts, write (1 | g).")
            refuse_unless(
                not has_smooths(effects),
                "A smooth cannot stand left of a bar. For a curve in each group, write "
                "smooth(x) + smooth(x, by=g, shared=True) + (1 | g).",
            )
            for crossed in filter(None, self.terms(right)):
                bar = Bar.of(effects, crossed, sign == "|")
                bars.setdefault(bar.label, bar)
        return _ADDED_BAR.sub("", outline), tuple(bars.values())

    def _call(self, text: str, columns: Collection[str]) -> Expression:
        try:
            factor = parse_expression(text, self.functions, columns)
            refuse_unless(not isinstance(factor, tree.Constant), f"{factor.label} uses no column.")
        except BayesregError:
            if columns or "pi" not in text:
                raise
            return self._call(text, ["pi"])  # Until the table is seen, pi may be a column.
        return factor

    def _stand_in(self, factor: Expression) -> str:
        name = self._stand_ins.setdefault(factor.label, f"f{len(self.factors)}")
        refuse_unless(
            type(self.factors.setdefault(name, factor)) is type(factor),
            f"{factor.label!r} is both a column's name and a call. Rename the column.",
        )
        return name


def coded(terms: Sequence[Term], categorical: Collection[str]) -> dict[str, list[Product]]:
    """By label, each term's products, as formulaic splits it to keep the columns independent."""
    crossed = max((sum(x.label in categorical for x in term) for term in terms), default=0)
    if not crossed:
        return {term_label(term): [[(factor, False) for factor in term]] for term in terms}
    remedy = "Cross fewer, or join some of them into one column."
    check_count(crossed, MAX_CROSSED, "categorical factors in one term", remedy)
    factors = factors_of(terms)
    stand_ins = {label: f"f{number}" for number, label in enumerate(factors)}
    behind = {stand_in: factors[label] for label, stand_in in stand_ins.items()}
    levels, numbers = pd.Categorical(["a", "b"]), [0.0, 1.0]
    probe = {name: levels if label in categorical else numbers for label, name in stand_ins.items()}
    texts = [":".join(stand_ins[factor.label] for factor in term) or "1" for term in terms]
    matrix = formulaic.model_matrix(texts, pd.DataFrame(probe), context={}, output="numpy")
    return {
        term_label(term): [[(behind[f.factor.expr], f.reduced) for f in p.factors] for p in split]
        for term, (_, split, _) in zip(terms, matrix.model_spec.structure, strict=True)
    }


def factors_of(terms: Sequence[Term]) -> dict[str, Expression]:
    return {factor.label: factor for term in terms for factor in term}


def has_smooths(terms: Sequence[Term]) -> bool:
    return any(isinstance(factor, tree.Smoothed) for term in terms for factor in term)


def refuse_unless(condition: object, message: str) -> None:
    if not condition:
        raise BayesregError(message)


def _unreadable(error: object) -> BayesregError:
    cause = str(error).splitlines()[0]
    return BayesregError(f"Cannot read the formula. {cause} Check its operators and brackets.")


def _in_place_of(term: Term) -> str:
    """How to say what an interaction with a smooth means."""
    smooths = [factor for factor in term if isinstance(factor, tree.Smoothed)]
    inputs = [spelled(x) for smooth in smooths for x in smooth.arguments]
    multipliers = [x for x in term if x not in smooths] + [x.by for x in smooths if x.by]
    if len(inputs) > 2 or len(multipliers) > 1:
        return (
            "A smooth takes one or two inputs, and one column after by=. For a curve in each "
            "combination of several categories, join them into one column g of the table, and "
            "write g + smooth(x, by=g)."
        )
    # A lone smooth keeps its options, such as its period.
    opening = smooths[0].label[:-1] if len(smooths) == 1 else f"smooth({', '.join(inputs)}"
    if not multipliers:
        return f"For a surface, write {opening})."
    by = spelled(multipliers[0])
    return f"For a curve that changes with {by}, write {by} + {opening}, by={by})."


def _check_word(kind: str, word: str, before: str, depth: int) -> None:
    refuse_unless(before != "in" or kind in ("name", "python"), "Write x %in% (a + b) as x:a:b.")
    if kind == "operator":
        refuse_unless(
            word not in ("**", "^") or before in (")", "]", "."),
            f"In a formula, x{word}2 crosses x with itself and is just x. "
            "For a power write I(x**2) or polynomial(x, 2).",
        )
        refuse_unless((before, word) != ("1", "/"), "In a formula, 1/x is just x. Write I(1/x).")
        refuse_unless("|" not in word or depth == 1, _MISPLACED_BAR)
        refuse_unless(
            _OPERATORS.fullmatch(word),
            f"{word.removeprefix('~')!r} is not an operator of formulas. Put arithmetic inside "
            "I(…), and backticks around a name that has spaces or signs: `body mass`.",
        )
    refuse_unless(
        kind != "value" or re.fullmatch("[0-9]+" if before in ("**", "^") else "[01.]", word),
        f"{word} cannot be a term. Put arithmetic inside I(…), such as I(2*x), and "
        "backticks around a name that is a number or has spaces.",
    )


def _check_size(root: Any) -> None:
    """Bound the number of terms before any is made: a*b*c*… doubles with every factor."""
    nodes, bounds = [root], dict[int, tuple[int, int]]()  # The most terms, and factors in one.
    for node in nodes:
        nodes.extend(getattr(node, "args", ()))
    for node in (node for node in reversed(nodes) if hasattr(node, "args")):
        sizes, orders = zip(*(bounds.get(id(part), (1, 1)) for part in node.args), strict=True)
        size, symbol = sum(sizes), node.operator.symbol
        if symbol in ("**", "^"):
            power = getattr(node.args[1], "token", "")
            refuse_unless(re.fullmatch("[1-9]", power), "Powers of sums go 1 to 9.")
            size = sizes[0] ** int(power)
        elif symbol in (":", "*"):
            size = sizes[0] * sizes[1] + (size if symbol == "*" else 0)
        order = sum(orders) if symbol in (":", "*", "/") else max(orders)
        bounds[id(node)] = size, order
        refuse_unless(order <= MAX_NESTING, f"A term may have {MAX_NESTING} factors at most.")
        refuse_unless(size <= 4 * MAX_COLUMNS, _TOO_MANY_TERMS)
