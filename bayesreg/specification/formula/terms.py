"""From a formula's text to its terms. formulaic does the algebra, on stand-ins for our factors."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import pandas as pd
from formulaic import Formula as TermAlgebra
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.algos.tokenize import tokenize

from bayesreg.common.limits import MAX_COLUMNS, MAX_CROSSED, MAX_FORMULA_LENGTH, MAX_NESTING
from bayesreg.errors import BayesregError, suggestion
from bayesreg.specification.formula import expressions as tree
from bayesreg.specification.formula.expressions import (
    Expression,
    Term,
    spelled,
    term_label,
)
from bayesreg.specification.formula.functions import Functions
from bayesreg.specification.formula.guard import parse_expression

_OPERATORS = {"+", "-", "+-", "-+", "*", ":", "/", "**", "^", "in"}
_TOO_MANY_TERMS = (
    f"The formula expands to too many terms; the limit is {MAX_COLUMNS:,} columns. "
    "Cross fewer factors."
)


def split_sides(text: str) -> list[list[Any]]:
    """The tokens on each side of every tilde."""
    refuse_unless(isinstance(text, str), f"A formula is text, like 'y ~ x', not {type(text)}.")
    refuse_unless(
        len(text) <= MAX_FORMULA_LENGTH,
        f"The formula is longer than the limit of {MAX_FORMULA_LENGTH:,} characters. "
        "Write 'y ~ .' for all columns, or pass a design matrix.",
    )
    sides: list[list[Any]] = [[]]
    try:
        for token in tokenize(text):
            if token.kind.value == "operator" and token.token.startswith("~"):
                sides.append([])
                token.token = token.token[1:]  # A sign may have stuck to the tilde.
            if token.token:
                sides[-1].append(token)
    except FormulaicError as error:
        raise _unreadable(error) from None
    return sides


def read_factor(token: Any, functions: Functions, columns: Collection[str]) -> Expression:
    if token.kind.value == "name":
        return tree.Column(token.token, ())
    try:
        factor = parse_expression(token.token, functions, columns)
        refuse_unless(not isinstance(factor, tree.Constant), f"{factor.label} uses no column.")
    except BayesregError:
        if columns or "pi" not in token.token:
            raise
        return read_factor(token, functions, ["pi"])  # Until the table is seen, pi may be a column.
    return factor


def read_terms(
    tokens: list[Any], functions: Functions, columns: Collection[str], others: Sequence[str]
) -> tuple[Term, ...]:
    """The terms that some tokens expand to. A dot stands for the `others`."""
    factors: dict[str, Expression] = {}
    stand_ins: dict[str, str] = {}

    def stand_in(factor: Expression) -> str:
        name = stand_ins.setdefault(factor.label, f"f{len(stand_ins)}")
        refuse_unless(
            type(factors.setdefault(name, factor)) is type(factor),
            f"{factor.label!r} is both a column's name and a call. Rename the column.",
        )
        return name

    words, depth = [], 0
    for before, token in zip([None, *tokens], tokens, strict=False):
        word, kind = token.token, token.kind.value
        if before and before.kind.value == "operator" and before.token == "in":
            refuse_unless(kind in ("name", "python"), "Write x %in% (a + b) as x:a:b.")
        if kind in ("name", "python"):
            word = stand_in(read_factor(token, functions, columns))
        elif word == ".":
            everything = [tree.Column(name, ()) for name in others or ["."]]
            word = f"({' + '.join(map(stand_in, everything))})"
        else:
            _check_symbol(token, before)
            if kind == "value":
                word = word.lstrip("0") or "0"  # Python would not read the power in (a + b)**02.
            depth += (word in "([") - (word in ")]")
            refuse_unless(depth <= MAX_NESTING, f"Brackets may nest {MAX_NESTING} deep at most.")
        words.append({"in": ":", "[": "(", "]": ")"}.get(word, word))
    try:
        text = " ".join(words)
        _check_size(DefaultFormulaParser().get_ast(text))
        algebra = TermAlgebra(text)
    except FormulaicError as error:
        labels = {name: factor.label for name, factor in factors.items()}
        raise _unreadable(re.sub(r"f\d+", lambda m: labels.get(m[0], m[0]), str(error))) from None
    except TypeError:  # formulaic's own failure, on 0 / x.
        raise _unreadable("One side of / has no terms.") from None
    if "." not in (token.token for token in tokens):
        used = {factor.expr for term in algebra for factor in term.factors}
        for name, factor in factors.items():
            refuse_unless(
                name in used or words.count(name) > 1,
                f"The formula takes away {factor.label!r}, which is not among its terms. "
                "Check the spelling, or for a difference write I(a - b).",
            )
    else:
        # A mistyped name in y ~ . - id would otherwise leave id in the model.
        named = (factor.label for factor in factors.values() if isinstance(factor, tree.Column))
        for name in set(named) - {*columns, "."} if columns else ():
            raise BayesregError(f"There is no column {name!r}.{suggestion(name, columns)}")
    refuse_unless(len(algebra) <= MAX_COLUMNS, _TOO_MANY_TERMS)
    terms = tuple(tuple(factors[f.expr] for f in t.factors if f.expr != "1") for t in algebra)
    for term in terms:
        if len(term) > 1 and has_smooths([term]):
            raise BayesregError(
                f"In {term_label(term)}, a smooth cannot be part of an interaction. "
                f"{_in_place_of(term)}"
            )
    return terms


def coded(
    terms: Sequence[Term], categorical: Collection[str]
) -> Iterator[tuple[Term, list[list[tuple[Expression, bool]]]]]:
    """Split each term into products whose factors say if they drop a level, as formulaic does."""
    if not any(factor.label in categorical for term in terms for factor in term):
        yield from ((term, [[(factor, False) for factor in term]]) for term in terms)
        return
    refuse_unless(
        all(sum(factor.label in categorical for factor in term) <= MAX_CROSSED for term in terms),
        f"A term may cross {MAX_CROSSED} categorical factors at most. Cross fewer, or join some "
        "of them into one column.",
    )
    factors = factors_of(terms)
    stand_ins = {label: f"f{number}" for number, label in enumerate(factors)}
    behind = {stand_in: factors[label] for label, stand_in in stand_ins.items()}
    levels, numbers = pd.Categorical(["a", "b"]), [0.0, 1.0]
    probe = {name: levels if label in categorical else numbers for label, name in stand_ins.items()}
    texts = [":".join(stand_ins[factor.label] for factor in term) or "1" for term in terms]
    matrix = TermAlgebra(texts).get_model_matrix(pd.DataFrame(probe), output="numpy")
    for term, entry in zip(terms, matrix.model_spec.structure, strict=True):
        products = entry.scoped_terms
        yield term, [[(behind[f.factor.expr], f.reduced) for f in p.factors] for p in products]


def factors_of(terms: Sequence[Term]) -> dict[str, Expression]:
    return {factor.label: factor for term in terms for factor in term}


def has_smooths(terms: Sequence[Term]) -> bool:
    return any(isinstance(factor, tree.Smoothed) for term in terms for factor in term)


def refuse_unless(condition: bool, message: str) -> None:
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


def _check_symbol(token: Any, before: Any) -> None:
    word, after_power = token.token, before is not None and before.token in ("**", "^")
    if word in ("**", "^") and (before is None or before.token not in (")", ".")):
        raise BayesregError(
            f"In a formula, x{word}2 crosses x with itself and is just x. "
            "For a power write I(x**2) or polynomial(x, 2)."
        )
    if "|" in word:
        raise BayesregError(
            "A term with a bar has brackets of its own, one bar or ||, and a plus sign before "
            "it: y ~ x + (x | g). For 'or' between conditions, write I((x < 0) | (x > 1))."
        )
    if token.kind.value == "operator" and word not in _OPERATORS:
        raise BayesregError(
            f"{word!r} is not an operator of formulas. Put arithmetic inside I(…), and "
            "backticks around a name that has spaces or signs: `body mass`."
        )
    if token.kind.value == "value" and not (
        word in ("0", "1") or (after_power and word.isascii() and word.isdigit())
    ):
        raise BayesregError(
            f"{word} cannot be a term. Put arithmetic inside I(…), such as I(2*x), and "
            "backticks around a name that is a number or has spaces."
        )


def _check_size(root: Any) -> None:
    """Bound the number of terms before any is made: a*b*c*… doubles with every factor."""
    nodes = [root]
    for node in nodes:
        nodes.extend(getattr(node, "args", ()))
    sizes: dict[int, float] = {}
    orders: dict[int, int] = {}
    for node in reversed(nodes):
        parts = [sizes[id(part)] for part in getattr(node, "args", ())]
        symbol = node.operator.symbol if parts else ""
        if symbol in ("**", "^"):
            power = getattr(node.args[1], "token", "")
            refuse_unless(power.isdigit() and 0 < int(power[:9]) < 10, "Powers of sums go 1 to 9.")
            size = parts[0] ** int(power)
        elif symbol in (":", "*"):
            size = parts[0] * parts[1] + (sum(parts) if symbol == "*" else 0)
        else:
            size = sum(parts) or 1
        inner = [orders[id(part)] for part in getattr(node, "args", ())] or [1]
        order = sum(inner) if symbol in (":", "*", "/", "in") else max(inner)
        sizes[id(node)], orders[id(node)] = size, order
        refuse_unless(order <= MAX_NESTING, f"A term may have {MAX_NESTING} factors at most.")
        refuse_unless(size <= 4 * MAX_COLUMNS, _TOO_MANY_TERMS)
