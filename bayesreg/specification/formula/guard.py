"""From the text of an expression to its tree, refusing all but arithmetic and listed functions."""

import ast
import re
from collections.abc import Callable, Collection
from functools import partial
from inspect import signature
from itertools import takewhile
from typing import Any

import numpy as np

from bayesreg.common.limits import MAX_NESTING
from bayesreg.errors import BayesregError, listing, no_such, prefixed, suggestion
from bayesreg.specification.formula import bases, r_spellings
from bayesreg.specification.formula import expressions as tree
from bayesreg.specification.formula.categories import CONTRASTS, Coding
from bayesreg.specification.formula.expressions import Expression, Functions
from bayesreg.specification.formula.smooths import Smooth
from bayesreg.specification.formula.transform import Center, Scale, Transform, position

TRANSFORMS: dict[str, type[Transform]] = {
    "polynomial": bases.Polynomial,
    "gaussian": bases.Gaussian,
    "sigmoid": bases.Sigmoid,
    "fourier": bases.Fourier,
    "spline": bases.Spline,
    "wavelet": bases.Wavelet,
    "smooth": Smooth,
    "center": Center,
    "scale": Scale,
    "poly": bases.Poly,
    "bs": bases.BSplines,
}

_OF_ONE = """abs sign floor ceil round sqrt cbrt square exp exp2 expm1 log log2 log10 log1p sin cos
    tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh deg2rad""".split()  # noqa: SIM905

# Each with its number of arguments: NumPy would take one more as an array to overwrite.
ELEMENTARY: dict[str, tuple[Callable[..., Any], int]] = {
    **{name: (getattr(np, name), 1) for name in _OF_ONE},
    **{name: (getattr(np, name), 2) for name in ("power", "minimum", "maximum", "arctan2")},
    "exp10": (partial(np.power, 10.0), 1),
    "clip": (np.clip, 3),
    "where": (np.where, 3),
    "I": (np.positive, 1),
}

OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.UAdd: np.positive,
    ast.USub: np.negative,
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}

CONSTANTS = {"pi": np.pi, "np.pi": np.pi, "np.e": np.e}
_R_CONSTANTS = {"TRUE": "True", "T": "True", "FALSE": "False", "F": "False"}
_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_WORDS = re.compile(
    rf"""(?P<literal>{_QUOTED}|\d[\w.]*|(?:True|False|None)\b|\w+\s*=(?!=))
        |`(?P<quoted>[^`]*)`|(?P<name>[^\W\d][\w.]*)""",
    re.VERBOSE,
)


def parse_expression(text: str, functions: Functions, columns: Collection[str]) -> Expression:
    """Read one expression. `columns` matters only in that a column called pi hides π."""
    names: list[str] = []

    def set_aside(word: re.Match[str]) -> str:
        # Python would reject `class`, split `a.b` and respell `µg`, so it sees no user's name.
        if word["literal"]:
            return word["literal"]
        names.append(word["name"] or word["quoted"])
        return f"_{len(names) - 1}_"

    try:
        node = ast.parse(_WORDS.sub(set_aside, text).strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise BayesregError(
            f"Cannot read {text[:200]!r} in the formula. Check its brackets and commas, and put "
            "backticks around a name that has spaces or signs: `body mass`."
        ) from None
    level: list[ast.AST] = [node]
    for _ in range(MAX_NESTING):
        level = [child for parent in level for child in ast.iter_child_nodes(parent)]
    if level:
        raise BayesregError(
            f"The formula nests deeper than the limit of {MAX_NESTING}, counting each step of a "
            "long sum. Split it with brackets, as in (a + b) + (c + d), or compute it beforehand."
        )
    return _TreeBuilder(names, functions, columns).expression(node)


class _TreeBuilder:
    def __init__(self, names: list[str], functions: Functions, columns: Collection[str]) -> None:
        self.names = {f"_{number}_": name for number, name in enumerate(names)}
        self.functions, self.columns = functions, columns

    def label(self, node: ast.expr) -> str:
        def restored(word: re.Match[str]) -> str:
            name = self.names.get(word[0], word[0])
            plain = word[0] not in self.names or re.fullmatch(r"[^\W\d][\w.]*", name)
            return name if plain else f"`{name}`"

        return re.sub(rf"{_QUOTED}|_\d+_", restored, ast.unparse(node))

    def expression(self, node: ast.expr) -> Expression:
        label = self.label(node)
        match node:
            case ast.Constant(value=bool() | str() | None as value):
                return tree.Constant(label, (), value)
            case ast.Constant(value=int() | float() as value) if abs(value) < 1e308:
                return tree.Constant(label, (), float(value))
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return tree.Constant(label, (), tuple(map(self.option, items)))
            case ast.Set(elts=[inner]):  # Braces mean within a call what they do outside one.
                return self.expression(inner)
            case ast.Name(id=word) if word in self.names:
                return self.name(self.names[word])
            case ast.BinOp(op=ast.BitXor()):
                raise BayesregError(f"In {label}, write a power as x**2, not x^2.")
            case ast.Compare(left=left, comparators=rest) if _needs_brackets(left, *rest):
                raise BayesregError(
                    f"In {label}, put each comparison in brackets of its own: (x > 0) & (x < 1)."
                )
            case ast.Compare(left=left, ops=[op], comparators=[right]) if type(op) in OPERATORS:
                return self.comparison(label, op, self.expression(left), self.expression(right))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in OPERATORS:
                return _arithmetic(label, OPERATORS[type(op)], *map(self.expression, (left, right)))
            case ast.UnaryOp(op=op, operand=operand) if type(op) in OPERATORS:
                return _arithmetic(label, OPERATORS[type(op)], self.expression(operand))
            case ast.Call(func=ast.Name(id=word)) if word in self.names:
                return self.call(label, self.names[word], node)
        raise BayesregError(
            f"{label!r} is not allowed: a formula holds columns, numbers, arithmetic and listed "
            "functions. Compute the column beforehand, or pass Model(functions={…})."
        )

    def name(self, name: str) -> Expression:
        if name in CONSTANTS and name not in self.columns:
            return tree.Constant(name, (), CONSTANTS[name])
        if name.startswith("contr.") and name.removeprefix("contr.") in CONTRASTS:
            return tree.Constant(name, (), (name.removeprefix("contr."), None))
        return tree.Column(name, ())

    def comparison(
        self, label: str, operator: ast.cmpop, left: Expression, right: Expression
    ) -> Expression:
        if isinstance(left, tree.Constant) and isinstance(left.constant, str):
            raise BayesregError(f"In {label}, put the column first, without quotes: g == 'a'.")
        if isinstance(right, tree.Constant) and isinstance(right.constant, str):
            if isinstance(operator, ast.Eq | ast.NotEq) and isinstance(left, tree.Column):
                return tree.LabelTest(label, (left,), right.constant, isinstance(operator, ast.Eq))
            with prefixed(f"In {label},"):
                right = tree.Constant(right.label, (), position(right.constant, right.label))
        return _arithmetic(label, OPERATORS[type(operator)], left, right)

    def option(self, node: ast.expr) -> Any:
        if isinstance(expression := self.expression(node), tree.Constant):
            return expression.constant
        if meant := _R_CONSTANTS.get(expression.label):
            raise BayesregError(f"{expression.label} is R's spelling. Write {meant}.")
        raise BayesregError(
            f"{expression.label!r} stands where a fixed value is needed. A formula cannot read "
            "your variables: write the number itself, and put quotes around a label."
        )

    def call(self, label: str, name: str, node: ast.Call) -> Expression:
        listed = [*self.functions, *TRANSFORMS, "C", "offset", *ELEMENTARY]
        given = {str(keyword.arg): keyword.value for keyword in node.keywords}
        texts = {key: self.label(value) for key, value in given.items()}
        advice = r_spellings.advice(name, [self.label(x) for x in node.args], texts)
        if advice and name not in self.functions:
            raise BayesregError(f"{label} {advice}")
        elementary = name.removeprefix("np.")
        if not (name in listed or elementary in ELEMENTARY or name == "contr.treatment"):
            if name.startswith("contr.") or name == "Treatment":
                raise BayesregError(
                    f"In {label}, write contrasts as contr.treatment('base'), or with no "
                    f"brackets as one of {listing(f'contr.{each}' for each in CONTRASTS)}."
                )
            raise BayesregError(
                f"A formula may not call {name!r}.{suggestion(name, listed)} The listed functions "
                f"are {listing(listed, 18)}. Add your own with Model(functions={{name: function}})."
            )
        arguments = tuple(map(self.expression, node.args))
        _refuse_categoricals(label, arguments)
        if len(given) < len(node.keywords):
            raise BayesregError(f"In {label}, an option is given twice. Keep one.")
        by = given.pop("by", None) if name == "smooth" and name not in self.functions else None
        keywords = {key: self.option(value) for key, value in given.items()}
        if name in self.functions:
            return tree.UserCall(label, arguments, self.functions[name], keywords)
        if name == "contr.treatment":
            base, *more = [*map(self.option, node.args), *keywords.values()] or [None]
            if more or keywords.keys() - {"base"}:
                raise BayesregError(f"In {label}, give the baseline alone: contr.treatment('b').")
            return tree.Constant(label, (), ("treatment", base))
        if name == "offset":
            if keywords or len(arguments) != 1 or isinstance(arguments[0], tree.Constant):
                raise BayesregError(f"In {label}, give one column, or arithmetic on columns.")
            return tree.Offset(label, arguments)
        if elementary in ELEMENTARY:
            function, count = ELEMENTARY[elementary]
            if keywords or len(arguments) != count:
                raise BayesregError(f"In {label}, {name} takes {count} unnamed argument(s).")
            return _arithmetic(label, function, *arguments)

        most = TRANSFORMS[name].inputs if name in TRANSFORMS else 1
        inputs = tuple(takewhile(lambda x: not isinstance(x, tree.Constant), arguments[:most]))
        if not (count := len(inputs)):
            raise BayesregError(f"In {label}, the first argument must be a column.")
        if name == "smooth" and not all(isinstance(x, tree.Constant) for x in arguments[count:]):
            raise BayesregError(
                f"In {label}, a smooth takes one or two inputs, and then its size as a number. "
                "For more inputs, add smooths: smooth(a, b) + smooth(c)."
            )
        options = [self.option(x) for x in node.args[count:]]
        if name == "C":
            return tree.Categorical(label, inputs, _built(label, Coding, options, keywords))
        if name == "smooth":
            smooth = _built(label, Smooth, options, keywords, dimensions=count)
            return _smoothed(label, inputs, smooth, None if by is None else self.expression(by))
        return tree.Transformed(label, inputs, _built(label, TRANSFORMS[name], options, keywords))


def _smoothed(
    label: str, inputs: tuple[Expression, ...], smooth: Smooth, by: Expression | None
) -> Expression:
    if len({x.label for x in inputs}) < len(inputs):
        raise BayesregError(f"In {label}, the two inputs must differ.")
    if isinstance(by, tree.Constant | tree.Smoothed | tree.Offset):
        raise BayesregError(f"In {label}, by= takes a column, without quotes: by=g.")
    if smooth.shared and by is None:
        raise BayesregError(f"In {label}, shared=True is for the levels of by=. Add by=g.")
    by = tree.grouping((by,)) if by and smooth.shared else by
    return tree.Smoothed(label, inputs, smooth, by)


def _built[T](
    label: str, kind: type[T], options: list[Any], keywords: dict[str, Any], **learned: Any
) -> T:
    known = [name for name in signature(kind).parameters if name not in _LEARNED]
    if kind is Smooth:
        known.append("by")
    for name in keywords.keys() - set(known):
        raise no_such("option", name, known, where=f" in {label}")
    with prefixed(f"In {label},"):
        try:
            return kind(*options, **keywords, **learned)
        except TypeError as error:
            cause = str(error).partition("__init__() ")[2] or "has an option of the wrong kind"
            cause = cause.replace("missing", "is missing")
            cause = "has too many options" if cause.startswith("takes") else cause
            raise BayesregError(f"the call {cause}. Its options are {listing(known)}.") from None


# Fields that are no options, since the rows set them.
_LEARNED = {"seen", "declared", "baseline", "alpha", "norms2", "unit"}
_LEARNED |= {"dimensions", "warps", "parts", "departure", "means", "by_origin"}


def _needs_brackets(*sides: ast.expr) -> bool:
    """& and | bind tighter than a comparison, so b & x > 1 would quietly be (b & x) > 1."""
    joins = (getattr(side, "op", None) for side in sides)
    return len(sides) > 2 or any(isinstance(op, ast.BitAnd | ast.BitOr) for op in joins)


def _arithmetic(label: str, function: Any, *arguments: Expression) -> Expression:
    _refuse_categoricals(label, arguments)
    constants = [x.constant for x in arguments if isinstance(x, tree.Constant)]
    if not all(isinstance(constant, float | bool) for constant in constants):
        raise BayesregError(f"In {label}, arithmetic needs numbers. Name a column without quotes.")
    if len(constants) < len(arguments):
        is_operator = function in OPERATORS.values() and function is not np.positive  # I(…)
        return tree.Arithmetic(label, arguments, function, is_operator)
    with np.errstate(all="ignore"):
        return tree.Constant(label, (), float(function(*map(float, constants))))


def _refuse_categoricals(label: str, arguments: tuple[Expression, ...]) -> None:
    for argument in arguments:
        if isinstance(argument, tree.Categorical | tree.Offset) or getattr(argument, "by", None):
            raise BayesregError(
                f"In {label}, {argument.label} cannot stand inside another expression. "
                "Make it a term of its own, or join it to one with a colon."
            )
