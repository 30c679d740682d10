"""A formula as a response and terms. formulaic does the algebra, on stand-ins for our factors."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd
from formulaic import Formula as TermAlgebra
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.algos.tokenize import tokenize

from bayesreg.common.arrays import Floats
from bayesreg.common.limits import MAX_COLUMNS, MAX_CROSSED, MAX_FORMULA_LENGTH, MAX_NESTING
from bayesreg.errors import BayesregError, suggestion
from bayesreg.specification.formula import expressions as tree
from bayesreg.specification.formula.bars import Bar, BarTokens, split_bars
from bayesreg.specification.formula.categories import Coding, Group
from bayesreg.specification.formula.expressions import Expression, Term, term_label
from bayesreg.specification.formula.functions import INVERSES, Functions
from bayesreg.specification.formula.guard import parse_expression
from bayesreg.specification.priors.noise import ARMA, Decay
from bayesreg.specification.source import Kind

__all__ = ["Formula", "Term", "coded", "is_group", "is_pooled", "spelled", "term_label"]

_OPERATORS = {"+", "-", "+-", "-+", "*", ":", "/", "**", "^", "in"}
_TOO_MANY_TERMS = (
    f"The formula expands to too many terms; the limit is {MAX_COLUMNS:,} columns. "
    "Cross fewer factors."
)


@dataclass(frozen=True, eq=False)
class Formula:
    """A parsed formula, together with the other arguments of the model that read columns."""

    text: str
    noise_text: str | None
    weights: str | None
    functions: Functions
    response: Expression
    terms: tuple[Term, ...]
    noise_terms: tuple[Term, ...]
    bars: tuple[Bar, ...] = ()
    correlation: ARMA | Decay | None = None

    @classmethod
    def parse(
        cls,
        text: str,
        *,
        noise: str | None = None,
        weights: str | None = None,
        functions: Functions | None = None,
        correlation: ARMA | Decay | None = None,
        columns: Collection[str] = (),
    ) -> "Formula":
        """Read the text. `columns` are the table's, which a dot stands for."""
        functions = dict(functions or {})
        sides = _sides(text)
        if len(sides) != 2 or not all(sides):
            raise BayesregError(
                f"A formula is a response, a tilde and terms, like 'y ~ x'. This is {text!r}."
            )
        left = sides[0]
        if len(left) != 1 or left[0].kind.value not in ("name", "python"):
            raise BayesregError("The response must be one column or call, such as I(a + b).")
        response = _factor(left[0], functions, columns)
        _refuse_unless(
            not isinstance(response, tree.Categorical | tree.Offset | tree.Smoothed),
            f"The response, {response.label}, must be numbers that come from a column.",
        )
        taken = {weights, *(x.label for x in response.walk() if isinstance(x, tree.Column))}
        others = [name for name in columns if name not in taken]
        ordinary, brackets = split_bars(sides[1])
        bars = _bars(brackets, functions, columns)
        groupings = {x.label for bar in bars for x in bar.grouping.walk()}
        others = [name for name in others if name not in groupings]
        terms = _terms(ordinary, functions, columns, others) if ordinary else ((),)
        terms = _with_labelled_by(terms, bars)
        noise_terms: tuple[Term, ...] = ()
        if noise is not None:
            *before, right = _sides(noise)
            _refuse_unless(not any(before), "A noise formula has no response: give only terms.")
            _refuse_unless(
                not split_bars(right)[1],
                "A noise formula has no terms with a bar. For a noise level in each group, "
                "write C(g).",
            )
            noise_terms = _terms(right, functions, columns, others)
            _refuse_unless(() in noise_terms, "A noise formula must keep its intercept, log σ.")
            _refuse_unless(
                not any(is_pooled(factor) for term in noise_terms for factor in term),
                "A noise formula cannot learn a scale: use spline for smooth, and C for group.",
            )
        elsewhere = [*noise_terms, *(term for bar in bars for term in bar.effects)]
        elsewhere += [term for term in terms if len(term) > 1]
        _refuse_unless(
            not any(isinstance(factor, tree.Offset) for term in elsewhere for factor in term),
            "An offset is a term of its own in the formula of the mean: y ~ x + offset(z).",
        )
        formula = cls(
            text, noise, weights, functions, response, terms, noise_terms, bars, correlation
        )
        parts = (x for factor in formula.factors.values() for x in factor.walk())
        _refuse_unless(
            all(type(x) is not type(response) or x.label != response.label for x in parts),
            f"The response, {response.label}, cannot predict itself. Take it out of the terms.",
        )
        return formula

    @cached_property
    def depends_on_names(self) -> bool:
        """Whether the table's column names can change the meaning, through a dot or pi."""
        return "." in self.factors or "pi" in f"{self.text} {self.noise_text}"

    def among(self, columns: Collection[str]) -> "Formula":
        """This formula, read for a table with the given columns."""
        return self.parse(
            self.text,
            noise=self.noise_text,
            weights=self.weights,
            functions=self.functions,
            correlation=self.correlation,
            columns=columns,
        )

    @property
    def canonical(self) -> str:
        """The formula as its terms spell it."""
        labels = [*map(term_label, self.terms), *(bar.label for bar in self.bars)]
        return f"{self.response.label} ~ {' + '.join(labels)}"

    @cached_property
    def factors(self) -> dict[str, Expression]:
        """The distinct factors of all terms, by label."""
        of_bars = [term for bar in self.bars for term in (*bar.effects, (bar.grouping,))]
        multipliers = [(call.by,) for call in self.smooths if call.by]
        return _factors_of([*self.terms, *self.noise_terms, *of_bars, *multipliers])

    @cached_property
    def smooths(self) -> tuple[tree.Smoothed, ...]:
        return tuple(x for term in self.terms for x in term if isinstance(x, tree.Smoothed))

    @cached_property
    def offsets(self) -> tuple[tree.Offset, ...]:
        return tuple(x for term in self.terms for x in term if isinstance(x, tree.Offset))

    def coding(self, label: str) -> Coding:
        """How a factor that holds labels is coded, before any level is known."""
        factor = self.factors[label]
        return factor.coding if isinstance(factor, tree.Categorical) else Coding()

    @cached_property
    def population_factors(self) -> dict[str, Expression]:
        """The factors that remain when every group's effects are zero."""
        products = [
            (*term, *(x.by for x in self.smooths if x in term and x.by)) for term in self.terms
        ]
        plain = [term for term in products if not any(map(is_group, term))]
        return _factors_of([*plain, *self.noise_terms])

    @cached_property
    def inputs(self) -> dict[str, Kind]:
        """The columns that a prediction needs, and how to read each."""
        return _strictest(use for factor in self.factors.values() for use in _uses(factor, "any"))

    @cached_property
    def population_inputs(self) -> dict[str, Kind]:
        """The columns that a prediction for the average group needs."""
        factors = self.population_factors.values()
        needed = {name for factor in factors for name, _ in _uses(factor, "any")}
        return {name: kind for name, kind in self.inputs.items() if name in needed}

    @cached_property
    def wanted(self) -> dict[str, Kind]:
        """The columns that a fit needs."""
        weights: list[tuple[str, Kind]] = [(self.weights, "number")] if self.weights else []
        series = self.correlation.wanted.items() if self.correlation else ()
        uses = [*_uses(self.response, "number"), *self.inputs.items(), *weights, *series]
        return _strictest(uses)

    @cached_property
    def inverse(self) -> Callable[[Floats], Floats] | None:
        """For a response like log(y), the function that leads back to y."""
        return INVERSES.get(getattr(self.response, "function", None))

    @cached_property
    def transforms(self) -> dict[str, tree.Transformed]:
        """Every call that rows may have to place, by label."""
        parts = (x for root in (self.response, *self.factors.values()) for x in root.walk())
        return {part.label: part for part in parts if isinstance(part, tree.Transformed)}


def is_group(factor: Expression) -> bool:
    return isinstance(factor, tree.Categorical) and isinstance(factor.coding, Group)


def is_pooled(factor: Expression) -> bool:
    """Whether a factor is `smooth(x)` or `group(g)`."""
    return is_group(factor) or isinstance(factor, tree.Smoothed)


def coded(
    terms: Sequence[Term], categorical: Collection[str]
) -> Iterator[tuple[Term, list[list[tuple[Expression, bool]]]]]:
    """Split each term into products whose factors say if they drop a level, as formulaic does."""
    if not any(factor.label in categorical for term in terms for factor in term):
        yield from ((term, [[(factor, False) for factor in term]]) for term in terms)
        return
    _refuse_unless(
        all(sum(factor.label in categorical for factor in term) <= MAX_CROSSED for term in terms),
        f"A term may cross {MAX_CROSSED} categorical factors at most. Cross fewer, or join some "
        "of them into one column.",
    )
    factors = _factors_of(terms)
    stand_ins = {label: f"f{number}" for number, label in enumerate(factors)}
    behind = {stand_in: factors[label] for label, stand_in in stand_ins.items()}
    levels, numbers = pd.Categorical(["a", "b"]), [0.0, 1.0]
    probe = {name: levels if label in categorical else numbers for label, name in stand_ins.items()}
    texts = [":".join(stand_ins[factor.label] for factor in term) or "1" for term in terms]
    matrix = TermAlgebra(texts).get_model_matrix(pd.DataFrame(probe), output="numpy")
    for term, entry in zip(terms, matrix.model_spec.structure, strict=True):
        products = entry.scoped_terms
        yield term, [[(behind[f.factor.expr], f.reduced) for f in p.factors] for p in products]


def _factors_of(terms: Sequence[Term]) -> dict[str, Expression]:
    return {factor.label: factor for term in terms for factor in term}


def _refuse_unless(condition: bool, message: str) -> None:
    if not condition:
        raise BayesregError(message)


def _sides(text: str) -> list[list[Any]]:
    _refuse_unless(isinstance(text, str), f"A formula is text, like 'y ~ x', not {type(text)}.")
    _refuse_unless(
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


def _unreadable(error: object) -> BayesregError:
    cause = str(error).splitlines()[0]
    return BayesregError(f"Cannot read the formula. {cause} Check its operators and brackets.")


def _factor(token: Any, functions: Functions, columns: Collection[str]) -> Expression:
    if token.kind.value == "name":
        return tree.Column(token.token, ())
    try:
        factor = parse_expression(token.token, functions, columns)
        _refuse_unless(not isinstance(factor, tree.Constant), f"{factor.label} uses no column.")
    except BayesregError:
        if columns or "pi" not in token.token:
            raise
        return _factor(token, functions, ["pi"])  # Until the table is seen, pi may be a column.
    return factor


def _with_labelled_by(terms: tuple[Term, ...], bars: Sequence[Bar]) -> tuple[Term, ...]:
    """Read by=g as by=C(g), if the formula takes g for labels and never for a number."""
    factors = [*(factor for term in terms for factor in term), *(bar.grouping for bar in bars)]
    labelled = {x.label for f in factors if isinstance(f, tree.Categorical) for x in f.arguments}
    labelled -= {factor.label for factor in factors}

    def read(factor: Expression) -> Expression:
        if not (isinstance(factor, tree.Smoothed) and factor.by and factor.by.label in labelled):
            return factor
        by = tree.Categorical(f"C({spelled(factor.by)})", (factor.by,), Coding())
        return replace(factor, by=by)

    return tuple(tuple(map(read, term)) for term in terms)


def _bars(
    brackets: Sequence[BarTokens], functions: Functions, columns: Collection[str]
) -> tuple[Bar, ...]:
    """One Bar for each term right of a bar: (1 | a/b) is (1 | a) + (1 | a:b)."""
    bars: dict[str, Bar] = {}
    for left, right, correlated in brackets:
        _refuse_unless(
            bool(left and right) and all(token.token != "." for token in left + right),
            "A term with a bar names its effects on the left and its groups on the right, "
            "as in (1 | g) or (x | g).",
        )
        _refuse_unless(
            all(token.kind.value != "value" for token in right),
            "Right of a bar stands the column that holds the groups, as in (1 | g).",
        )
        effects = _terms(left, functions, columns, ())
        _refuse_unless(bool(effects), "Nothing is left of a bar. For intercepts, write (1 | g).")
        _refuse_unless(
            not any(is_pooled(factor) for term in effects for factor in term),
            "smooth and group cannot stand left of a bar. For a curve in each group, write "
            "smooth(x) + smooth(x, by=g, shared=True) + (1 | g). For groups within groups, "
            "write (1 | outer/inner).",
        )
        for crossed in filter(None, _terms(right, functions, columns, ())):
            bar = Bar.of(effects, crossed, correlated)
            bars.setdefault(bar.label, bar)
    return tuple(bars.values())


def _terms(
    tokens: list[Any], functions: Functions, columns: Collection[str], others: Sequence[str]
) -> tuple[Term, ...]:
    factors: dict[str, Expression] = {}
    stand_ins: dict[str, str] = {}

    def stand_in(factor: Expression) -> str:
        name = stand_ins.setdefault(factor.label, f"f{len(stand_ins)}")
        _refuse_unless(
            type(factors.setdefault(name, factor)) is type(factor),
            f"{factor.label!r} is both a column's name and a call. Rename the column.",
        )
        return name

    words, depth = [], 0
    for before, token in zip([None, *tokens], tokens, strict=False):
        word, kind = token.token, token.kind.value
        if kind in ("name", "python"):
            word = stand_in(_factor(token, functions, columns))
        elif word == ".":
            everything = [tree.Column(name, ()) for name in others or ["."]]
            word = f"({' + '.join(map(stand_in, everything))})"
        else:
            _check_symbol(token, before)
            if kind == "value":
                word = word.lstrip("0") or "0"  # Python would not read the power in (a + b)**02.
            depth += (word in "([") - (word in ")]")
            _refuse_unless(depth <= MAX_NESTING, f"Brackets may nest {MAX_NESTING} deep at most.")
        words.append({"in": "%in%", "[": "(", "]": ")"}.get(word, word))
    try:
        text = " ".join(words)
        _check_size(DefaultFormulaParser().get_ast(text))
        algebra = TermAlgebra(text)
    except FormulaicError as error:
        labels = {name: factor.label for name, factor in factors.items()}
        raise _unreadable(re.sub(r"f\d+", lambda m: labels.get(m[0], m[0]), str(error))) from None
    if "." not in (token.token for token in tokens):
        used = {factor.expr for term in algebra for factor in term.factors}
        for name, factor in factors.items():
            _refuse_unless(
                name in used or words.count(name) > 1,
                f"The formula takes away {factor.label!r}, which is not among its terms. "
                "Check the spelling, or for a difference write I(a - b).",
            )
    else:
        # A mistyped name in y ~ . - id would otherwise leave id in the model.
        named = (factor.label for factor in factors.values() if isinstance(factor, tree.Column))
        for name in set(named) - {*columns, "."} if columns else ():
            raise BayesregError(f"There is no column {name!r}.{suggestion(name, columns)}")
    _refuse_unless(len(algebra) <= MAX_COLUMNS, _TOO_MANY_TERMS)
    terms = tuple(tuple(factors[f.expr] for f in t.factors if f.expr != "1") for t in algebra)
    for term in terms:
        if len(term) > 1 and any(map(is_pooled, term)):
            raise BayesregError(
                f"In {term_label(term)}, smooth and group cannot be part of an interaction. "
                f"{_in_place_of(term)}"
            )
    return terms


def _in_place_of(term: Term) -> str:
    """How to say what an interaction with a smooth or a group means."""
    groups = [factor.arguments[0] for factor in term if is_group(factor)]
    smooths = [factor for factor in term if is_pooled(factor) and not is_group(factor)]
    others = [factor for factor in term if not is_pooled(factor)]
    curve = ", ".join(spelled(x) for smooth in smooths for x in smooth.arguments)
    by, rest = ":".join(map(spelled, groups)), ":".join(map(spelled, others))
    if smooths and groups:
        shared = f"smooth({curve}) + smooth({curve}, by={by}, shared=True) + (1 | {by})"
        return f"For a curve in each group, write {shared}."
    if smooths and others:
        return f"For a curve that changes with {rest}, write {rest} + smooth({curve}, by={rest})."
    if smooths:
        return f"For a surface, write smooth({curve})."
    if others:
        return (
            f"For an effect of {rest} that differs between the groups, write {rest} + "
            f"({rest} | {by}) in place of every term that holds the group."
        )
    return f"For an effect of each combination, write (1 | {by})."


def spelled(factor: Expression) -> str:
    """A factor as it must be typed in a formula."""
    needs_backticks = isinstance(factor, tree.Column) and not factor.label.isidentifier()
    return f"`{factor.label}`" if needs_backticks else factor.label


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
            _refuse_unless(power.isdigit() and 0 < int(power[:9]) < 10, "Powers of sums go 1 to 9.")
            size = parts[0] ** int(power)
        elif symbol in (":", "*"):
            size = parts[0] * parts[1] + (sum(parts) if symbol == "*" else 0)
        else:
            size = sum(parts) or 1
        inner = [orders[id(part)] for part in getattr(node, "args", ())] or [1]
        order = sum(inner) if symbol in (":", "*", "/", "in") else max(inner)
        sizes[id(node)], orders[id(node)] = size, order
        _refuse_unless(order <= MAX_NESTING, f"A term may have {MAX_NESTING} factors at most.")
        _refuse_unless(size <= 4 * MAX_COLUMNS, _TOO_MANY_TERMS)


def _uses(expression: Expression, kind: Kind) -> Iterator[tuple[str, Kind]]:
    if isinstance(expression, tree.Column):
        yield expression.label, kind
    inner: Kind = "any" if isinstance(expression, tree.UserCall) else "number"
    if isinstance(expression, tree.Categorical | tree.LabelTest):
        inner = "label"
    for argument in expression.arguments:
        yield from _uses(argument, inner)


def _strictest(uses: Any) -> dict[str, Kind]:
    """Labels can be made from numbers but not the reverse, so numbers win."""
    rank: Mapping[Kind, int] = {"label": 0, "any": 1, "number": 2}
    kinds: dict[str, Kind] = {}
    for name, kind in uses:
        kinds[name] = max(kinds.get(name, kind), kind, key=rank.__getitem__)
    return kinds
