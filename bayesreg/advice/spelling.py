"""A change to a model, written as its user would type it: in Python, and in a model file."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import MISSING, dataclass, fields, is_dataclass
from typing import Any

from bayesreg.storage.model_file import as_table

_TOKEN = re.compile(r"""`[^`]*`|"[^"]*"|'[^']*'|.""", re.DOTALL)


@dataclass(frozen=True, eq=False)
class Change:
    """A new value for one argument of `Model`. The rest of the model stays."""

    words: str
    argument: str
    value: Any
    name: str = ""  # For a list of what was tried, if the value is too long for that.
    takes_logs: bool = False  # Whether the new response is the log of the old.

    @property
    def python(self) -> str:
        return f"{self.argument}={in_python(self.value)}"


type Remedy = Iterator[Change | str]
"""The changes to try, simplest first, and any sentences that hold whichever is chosen."""


def in_python(value: Any) -> str:
    """The expression that makes an argument of `Model`.

    >>> import bayesreg as br
    >>> in_python(br.Varying("x", baseline=br.HalfNormal(2)))
    'br.Varying("x", baseline=br.HalfNormal(2))'
    """
    if is_dataclass(value):
        return f"br.{type(value).__name__}({', '.join(_arguments(value))})"
    if isinstance(value, Mapping):
        entries = (f"{in_python(key)}: {in_python(each)}" for key, each in value.items())
        return f"{{{', '.join(entries)}}}"
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(in_python, value))}]"
    return repr(value) if isinstance(value, bool) else _literal(value)


def _arguments(record: Any) -> list[str]:
    written, positional = list[str](), True
    for field in fields(record):
        value = getattr(record, field.name)
        if value is None or (field.default is not MISSING and value == field.default):
            positional = False
        elif field.name == "columns":  # Decay takes them one by one.
            written += map(in_python, value)
            positional = False
        elif positional and not field.kw_only:
            written.append(in_python(value))
        else:
            written.append(f"{field.name}={in_python(value)}")
    return written


def in_toml(argument: str, value: Any) -> str:
    """The line of a model file that sets an argument.

    >>> import bayesreg as br
    >>> in_toml("noise", br.HalfNormal(2))
    'noise = { kind = "half_normal", scale = 2 }'
    """
    return f"{argument} = {_inline(as_table(value))}"


def _inline(value: Any) -> str:
    if isinstance(value, Mapping):
        keys = {key: key if re.fullmatch(r"\w+", key, re.ASCII) else _literal(key) for key in value}
        return f"{{ {', '.join(f'{keys[key]} = {_inline(x)}' for key, x in value.items())} }}"
    return f"[{', '.join(map(_inline, value))}]" if isinstance(value, list) else _literal(value)


def _literal(value: Any) -> str:
    """Text or a number, as Python and TOML read alike."""
    return json.dumps(value, ensure_ascii=False).removesuffix(".0")


def rewritten(formula: str, replaced: Callable[[str], bool], added: str, response: str = "") -> str:
    """A formula with `added` in place of some of its summands, or else after them all.

    Everything else stays as it was typed, unless there is a new `response`.

    >>> rewritten("y ~ x + a*b - 1", lambda summand: summand == "x", "smooth(x)")
    'y ~ smooth(x) + a*b - 1'
    """
    parts, depth = [["", ""]], 0  # The sign before each, and its text.
    for token in _TOKEN.findall(formula):
        depth += (token in "([{") - (token in ")]}")
        if depth == 0 and token in "~+-":
            parts.append([token, ""])
        else:
            parts[-1][1] += token
    (_, typed), *summands = ((sign, text.strip()) for sign, text in parts)
    words = []
    for sign, text in summands:
        if text and sign != "-" and replaced(text):
            text, added = added, ""
        if text:
            words.append(f"{'-' if sign == '-' else '+'} {text}")
    if added:
        words.append(f"+ {added}")
    return f"{response or typed} ~ {' '.join(words).removeprefix('+ ') or 1}"
