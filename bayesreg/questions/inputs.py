"""A model's inputs as users name and set them, and as the design reads them.

Here an input's values are one array: of text for labels, and of floats for numbers and for
dates, which count days.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.common.validation import positive
from bayesreg.errors import BayesregError, ExtrapolationWarning, listing, suggestion, warn
from bayesreg.posterior.training import Training
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.design.left_side import usable_rows
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula import expressions as tree
from bayesreg.specification.formula.categories import NEW_LEVEL as NEW_LEVEL
from bayesreg.specification.formula.categories import as_label
from bayesreg.specification.formula.parsing import is_group
from bayesreg.specification.formula.transform import days
from bayesreg.specification.rows import Rows, concatenate
from bayesreg.tables.sources import open_following

MARGIN = 0.2
"""How far past each end of the training range, as a share of it, a curve is trusted."""

_NEW_NUMBER = 987_654.321  # Stands for a new level in a column that is read as numbers.

type Settings = dict[str, Any]
"""An array of values for each of some inputs."""


def with_formula(design: AnyDesign) -> Design:
    if design.formula is None:
        raise BayesregError(
            "A design matrix has no named inputs. Fit with a formula, or use contrast and predict."
        )
    return design


def input_names(design: Design, given: Any) -> tuple[str, ...]:
    """Inputs from one name, a list of names, or names joined as in a formula: "a:b"."""
    inputs = list(design.formula.inputs)
    if isinstance(given, str):
        given = [given] if given in inputs else map(str.strip, given.replace("*", ":").split(":"))
    names = tuple(given if isinstance(given, Iterable) else [] if given is None else [given])
    for name in names:
        if name not in inputs:
            raise BayesregError(
                f"{name!r} is not an input.{suggestion(str(name), inputs)} "
                f"The inputs are {listing(inputs) or 'none'}."
            )
        if names.count(name) > 1:
            raise BayesregError(f"{name!r} is named twice. Name each input once.")
    return names


def one_input(design: Design, given: Any) -> str:
    names = input_names(design, given)
    if len(names) != 1:
        raise BayesregError(f"Name one of the inputs {listing(design.formula.inputs)}.")
    return names[0]


def columns_read(factors: Iterable[tree.Expression]) -> set[str]:
    parts = (part for factor in factors for part in factor.walk())
    return {part.label for part in parts if isinstance(part, tree.Column)}


def is_numeric(design: Design, name: str) -> bool:
    """Whether an input is read as numbers or dates. C(month) is, if month is also a time."""
    return name in design.numeric_inputs or design.kinds.get(name) in ("numbers", "dates")


def levels_of(design: Design, name: str) -> Any:
    """The levels of an input that is coded as it stands, as in g, C(dose) or (1 | g); else None."""
    in_terms = name in design.numeric_inputs
    for label, coding in design.codings.items():
        factor = design.formula.factors[label]
        sources = factor.arguments if isinstance(factor, tree.Categorical) else (factor,)
        # In year + (1 | year), the year is still a number.
        if [source.label for source in sources] == [name] and not (in_terms and is_group(factor)):
            return np.array(coding.seen, dtype=float if is_numeric(design, name) else object)
    return None


def category_levels(training: Training, name: str) -> Any:
    """The levels of an input that questions, plots and sentences treat as a category; else None.

    As in emmeans, those are the coded inputs, and numbers with only two values, such as 0 and 1.
    """
    design = with_formula(training.design)
    if (levels := levels_of(design, name)) is not None or name not in design.numeric_inputs:
        return levels
    place = design.numeric_inputs.index(name)
    ends = np.array([each[place] for each in training.input_range])
    two_valued = training.summary.two_valued
    return ends if two_valued and two_valued[place] and ends[0] < ends[1] else None


def require_continuous(design: Design, name: str) -> None:
    numeric = [x for x in design.numeric_inputs if levels_of(design, x) is None]
    if name not in numeric:
        raise BayesregError(
            f"{name!r} has levels, and this question needs a number that can take any value. The "
            f"model has {listing(numeric) or 'none'}. To compare levels, use means or differences."
        )


def training_range(training: Training, name: str) -> tuple[float, float]:
    place = with_formula(training.design).numeric_inputs.index(name)
    low, high = (float(ends[place]) for ends in training.input_range)
    if not low < high:
        raise BayesregError(f"{name!r} does not vary in the fitted rows. Fit rows where it does.")
    return low, high


def warn_of_extrapolation(training: Training, settings: Mapping[str, Any]) -> None:
    """A value far outside the fitted rows is often a slip, such as one in the wrong unit."""
    design = with_formula(training.design)
    formula = design.formula  # An offset has no coefficient, so it holds at any value.
    fitted = columns_read(x for x in formula.factors.values() if not isinstance(x, tree.Offset))
    settings = {name: values for name, values in settings.items() if name in fitted}
    for name, low, high in zip(design.numeric_inputs, *training.input_range, strict=True):
        values, margin = np.asarray(settings.get(name, []), float), MARGIN * (high - low)
        if low <= high and (far := values[(values < low - margin) | (values > high + margin)]).size:
            value, first, last = map(short, shown(design, name, np.array([far[0], low, high])))
            warn(
                f"{name!r} runs from {first} to {last} in the fitted rows, so the answer at "
                f"{value} is an extrapolation. It holds only if the formula still does there.",
                ExtrapolationWarning,
            )


def read_settings(design: Design, at: Any) -> Settings:
    """`at=`, read as a table's columns would be. Each input has one value or several."""
    if not isinstance(at, Mapping | None):
        raise BayesregError(f"at takes values by input, like {{'site': 'north'}}; not {at!r}.")
    at = at or {}
    return {name: read_values(design, name, at[name]) for name in input_names(design, at)}


def read_held(design: Design, at: Any) -> Settings:
    """`at=` for a question about single observations: one value each, and perhaps a row weight."""
    held, weights = {}, design.formula.weights
    if isinstance(at, Mapping) and weights and weights in at.keys() - design.formula.inputs.keys():
        held[weights] = np.r_[positive(at[weights], f"The row weight {weights!r}")]
        at = {name: value for name, value in at.items() if name != weights}
    held |= read_settings(design, at)
    for name, values in held.items():
        if len(values) > 1:
            raise BayesregError(f"Give {name!r} one value in at=, and ask once for each value.")
    return held


def read_values(design: Design, name: str, given: Any) -> Any:
    given = list(given) if np.iterable(given) and not isinstance(given, str) else [given]
    if not given:
        raise BayesregError(f"No value is given for {name!r}. Give one, or a list of them.")
    wanted = design.wanted({name: design.formula.inputs[name]})
    held = "dates, like '2024-01-31'" if is_date(design, name) else "numbers"
    wrong_kind = f"{name!r} holds {held}, so it cannot be {listing(given)}."
    try:
        column = pd.concat(open_following(design.conventions, {name: given}).chunks(wanted))[name]
    except BayesregError as error:
        if not is_numeric(design, name):
            raise
        raise BayesregError(wrong_kind) from error
    if column.isna().any():
        raise BayesregError(f"A value given for {name!r} is missing. Give known values only.")
    if not is_numeric(design, name):
        return values_of(column)
    if (column.dtype.kind == "M") != is_date(design, name):
        raise BayesregError(wrong_kind)
    if not np.isfinite(values := values_of(column)).all():
        raise BayesregError(f"A value given for {name!r} is infinite. Give finite values.")
    return values


def read_range(design: Design, name: str, given: Any, hint: str = "") -> tuple[float, float]:
    ends = read_values(design, name, given)
    if len(ends) != 2 or not ends[0] < ends[1]:
        raise BayesregError(
            f"The range of {name!r} must be (low, high) with low < high, not {given!r}.{hint}"
        )
    return float(ends[0]), float(ends[1])


def read_within(training: Training, name: str, given: Any) -> tuple[float, float]:
    design = with_formula(training.design)
    low, high = map(short, shown(design, name, np.array(training_range(training, name))))
    return read_range(design, name, given, f" In the fitted rows it runs from {low} to {high}.")


def complete_table(design: Design, data: Any) -> pd.DataFrame:
    """The columns that the model uses, in the rows that miss none. `None` gives no rows."""
    if data is None:
        return pd.DataFrame()
    chunks = open_following(design.conventions, data).chunks(design.wanted(design.formula.wanted))
    return pd.concat(chunk[usable_rows(design.formula, chunk)] for chunk in chunks)


def is_date(design: Design, name: str) -> bool:
    return design.kinds.get(name) == "dates"


def shown(design: Design, name: str, values: Any) -> Any:
    """Values as the user knows them: days become dates, and the numbers of C(month) labels."""
    if is_date(design, name):
        return design.conventions.times(name, values)
    if design.formula.inputs.get(name) == "label":
        return np.array([as_label(value) for value in values], dtype=object)
    return values


def short(value: Any, digits: int = 10) -> str:
    """A level, a number or a date, as a label."""
    if isinstance(value, float):
        return f"{value:.{digits}g}"
    return str(value).removesuffix(" 00:00:00")


def values_of(column: pd.Series) -> Any:
    """A column of a source's chunk, as values."""
    if column.dtype.kind == "M":
        return days(column)
    return column.to_numpy(dtype=object if column.dtype.kind == "O" else float)


def with_dates(design: Design, name: str, table: pd.DataFrame) -> pd.DataFrame:
    """A posterior of dates with its mean and its ends as dates. Its sd stays in days."""
    places = ("mean", "lower", "upper")
    return table.assign(**{each: shown(design, name, table[each].to_numpy()) for each in places})


def crossed(settings: Settings) -> Settings:
    """Every combination of the values, with the last input changing fastest."""
    places = np.indices([len(values) for values in settings.values()])
    return {name: settings[name][each.ravel()] for name, each in zip(settings, places, strict=True)}


def size_of(points: Settings) -> int:
    """How many points there are. With no inputs there is one."""
    return max(map(len, points.values()), default=1)


def as_chunk(design: Design, points: Settings) -> pd.DataFrame:
    """Points as a source would yield them. An input with one value has it at every point."""
    count, columns = size_of(points), {}
    for name, values in points.items():
        repeated = np.arange(count) % len(values)
        if values.dtype.kind == "O" and is_numeric(design, name):
            values = np.where(values == NEW_LEVEL, _NEW_NUMBER, values).astype(float)
        if is_date(design, name):
            values = design.conventions.times(name, values)
        columns[name] = (pd.Categorical(values) if values.dtype.kind == "O" else values)[repeated]
    return pd.DataFrame(columns, pd.RangeIndex(count, name="point"))


def encoded(design: Design, points: Settings, *, groups: bool) -> Rows:
    """The rows at some points. They belong to no series, so no fitted row foretells their noise."""
    pieces = design.encode(as_chunk(design, points), response=False, groups=groups)
    return concatenate([replace(rows, series=None) for rows, _ in pieces])
