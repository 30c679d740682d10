"""Help for the tests of reading tables."""

import ast
import re
import shlex

import pandas as pd

from bayesreg.tables.sources import open_source


def read(data, *names, **kinds):
    """Read columns into lists, with None for a missing value. Bare names may hold anything."""
    wanted = dict.fromkeys(names, "any") | kinds
    columns = {name: [] for name in wanted}
    for chunk in open_source(data).chunks(wanted):
        assert list(chunk.columns) == list(wanted)
        for name, column in chunk.items():
            assert (
                str(column.dtype) == "category" or column.dtype == float or column.dtype.kind == "M"
            )
            columns[name] += [None if pd.isna(cell) else cell for cell in column]
    return columns


def save(folder, text, name="table.csv", encoding="utf-8"):
    path = folder / name
    path.write_bytes(text.encode(encoding) if isinstance(text, str) else text)
    return path


def advice(message, choice):
    """One option of a message, as keywords and as flags."""
    pattern = r"Table\(\.\.\., (\w+)=(.*?)\) or ((?:--[\w-]+(?: '[^']*'| ,| [^\s;]*[^\s;.,])? ?)+)"
    found = (x for x in re.finditer(pattern, message) if f"{x[1]}={x[2]}".startswith(choice))
    name, value, flags = next(found).groups()
    return {name: ast.literal_eval(value)}, shlex.split(flags)
