"""Numbers and tables as people should see them: with as many digits as their spread supports."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from datetime import date
from html import escape
from typing import Any

import numpy as np
import pandas as pd

type Parts = tuple[str, pd.DataFrame, list[str], Mapping[str, str]]
"""A title, a table of text, lines to go below it, and any priors."""


def to_spread(value: float, spread: float) -> str:
    """Write a value to the second significant digit of its spread.

    >>> to_spread(1233.912, 0.3), to_spread(-0.0000123456, 2e-7)
    ('1233.91', '-1.235e-05')
    """
    if not (math.isfinite(value) and math.isfinite(spread) and spread > 0):
        return f"{value:.6g}"
    last = math.floor(math.log10(spread)) - 1
    first = math.floor(math.log10(max(abs(value), spread)))
    if -5 < first < 9:
        return f"{value:z.{min(max(-last, 0), 15)}f}"
    return f"{value:.{min(first - last, 16)}e}"


def rounded(table: pd.DataFrame) -> pd.DataFrame:
    """A table of mean, sd, lower and upper as text. The interval sets the digits if sd is vast."""
    spread = pd.concat([table["sd"], (table["upper"] - table["lower"]) / 2], axis=1).min(axis=1)
    text = {name: list(map(to_spread, table[name], spread)) for name in table}
    return pd.DataFrame(text, index=table.index.rename(None))


def json_value(value: Any) -> Any:
    """Plain values for strict JSON, in which None stands for NaN and the infinities."""
    if isinstance(value, pd.DataFrame):
        value = value.to_dict("index")
    if isinstance(value, Mapping | pd.Series):
        return {str(key): json_value(each) for key, each in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, list | tuple):
        return [json_value(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def fitted_to(formula: str | None, used: int, dropped: int) -> str:
    incomplete = f", {dropped:,} dropped as incomplete" if dropped else ""
    return f"{formula or 'a design matrix'} ({used:,} rows{incomplete})"


def as_text(parts: Parts, max_rows: int | None = None) -> str:
    title, table, lines, priors = parts
    width = max(map(len, priors), default=0)
    listed = "".join(f"\n  {name:{width}}  {text}" for name, text in priors.items())
    below = "\n".join(lines), listed and f"Priors{listed}"
    return "\n\n".join(filter(None, (title, table.to_string(max_rows=max_rows), *below)))


class Printable(ABC):
    """A result that shows the same parts in a terminal and in a notebook."""

    @abstractmethod
    def _display_parts(self) -> Parts: ...

    def _brief_parts(self) -> Parts:
        title, table, lines, priors = self._display_parts()
        more = {"…": f"{len(priors) - 20} more in .priors"} if len(priors) > 20 else {}
        return title, table, lines, dict(list(priors.items())[:20]) | more

    def __repr__(self) -> str:
        return as_text(self._brief_parts(), max_rows=60)

    def _repr_html_(self) -> str:
        title, table, lines, priors = self._brief_parts()
        body = f"<p>{escape(title)}</p>{table.to_html(max_rows=60)}"
        body += f"<p>{'<br>'.join(map(escape, lines))}</p>"
        if priors:
            items = (f"<li><b>{escape(k)}</b>: {escape(v)}</li>" for k, v in priors.items())
            body += f"<p>Priors</p><ul>{''.join(items)}</ul>"
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'
