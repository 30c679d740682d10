"""Marginal means, their differences, and slopes. Each is a linear function of the coefficients."""

from collections.abc import Callable, Sequence
from math import comb, prod
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from bayesreg.common.arrays import Floats, Integers
from bayesreg.common.derivatives import derivative
from bayesreg.errors import BayesregError, NotEstimableWarning, listing, warn
from bayesreg.posterior.interface import Posterior
from bayesreg.posterior.marginals import COLUMNS, described
from bayesreg.questions.curve import Curve, affine, mean_value, nests_of, typical_values
from bayesreg.questions.estimable import estimable
from bayesreg.questions.inputs import (
    Settings,
    crossed,
    input_names,
    one_input,
    read_settings,
    require_continuous,
    short,
    shown,
    size_of,
    training_range,
    warn_of_extrapolation,
    with_formula,
)
from bayesreg.specification.design.table import Design

MAX_ANSWERS = 100_000


def means(posterior: Posterior, terms: Any, at: Any, prob: float) -> pd.DataFrame:
    design = with_formula(posterior.design)
    settings = read_settings(design, at)
    curve, cells = _cells(
        posterior, _with_outer(posterior, input_names(design, terms), settings), settings
    )
    matrix = curve.matrix(cells)
    table = _table(posterior, matrix, _index(design, cells, design.formula.response.label), prob)
    if inverse := design.formula.inverse:
        table[["original_median", "original_lower", "original_upper"]] = _turned(
            inverse, posterior, matrix, table
        )
    return _marked(table, posterior, matrix)


def differences(
    posterior: Posterior, term: Any, by: Any, slope: Any, at: Any, prob: float, sign: str = "-"
) -> pd.DataFrame:
    """`sign` stands between the two levels in each pair's name."""
    design = with_formula(posterior.design)
    compared, by = input_names(design, term), input_names(design, by)
    settings, names = read_settings(design, at), input_names(design, [*by, *compared])
    by = _with_outer(posterior, by, settings, compared)
    compared = _with_outer(posterior, compared, settings, by)
    names = *by, *compared
    if slope is not None:
        require_continuous(design, slope := one_input(design, slope))
        if slope not in names:
            names = *by, slope, *compared
            if slope not in settings:
                settings[slope] = mean_value(posterior.training, slope)
            if len(settings[slope]) > 1:
                by = *by, slope
    curve, cells = _cells(posterior, names, settings)
    later, earlier = _pairs(cells, by)
    if not len(later):
        name = next(iter(compared), "x")
        raise BayesregError(
            f"There is one value of {name!r}{f' for each {listing(by)}' if by else ''}, so nothing "
            f"to compare. Give two or more, as in at={{{name!r}: [1, 2]}}, or ask for slopes."
        )
    labels = [", ".join(cell) for cell in zip(*_as_text(design, cells, compared), strict=True)]
    pairs = [f"{labels[i]} {sign} {labels[j]}" for i, j in zip(later, earlier, strict=True)]
    keys = {name: cells[name][later] for name in by} | {":".join(compared): np.array(pairs, object)}
    matrix = curve.matrix(cells) if slope is None else _slope_matrix(curve, cells, slope)
    return _changes(posterior, matrix[later] - matrix[earlier], keys, prob)


def slopes(posterior: Posterior, x: Any, by: Any, at: Any, prob: float) -> pd.DataFrame:
    design = with_formula(posterior.design)
    x, by, settings = one_input(design, x), input_names(design, by), read_settings(design, at)
    require_continuous(design, x)
    by = _with_outer(posterior, by, settings, [x])
    if x not in (*by, *settings):
        settings[x] = mean_value(posterior.training, x)
    curve, cells = _cells(posterior, [*(name for name in by if name != x), x], settings)
    listed = x in by or len(settings.get(x, ())) > 1 or not by
    keys = cells if listed else {name: cells[name] for name in by}
    return _changes(posterior, _slope_matrix(curve, cells, x), keys, prob)


def _slope_matrix(curve: Curve, cells: Settings, x: str) -> csr_array:
    """The derivative in x of `curve.matrix(cells)`."""
    design, (low, high) = curve.design, training_range(curve.training, x)
    # Only the columns that read x can have a slope, and of a group's only the named levels'.
    if not (reading := [columns for inputs, columns in curve.parts if x in inputs]):
        raise BayesregError(f"{x!r} is in the noise's formula alone, so the curve is flat in it.")
    places = np.full(size_of(cells), low), np.full(size_of(cells), high), cells[x]
    used = [curve.matrix(cells | {x: each}).indices for each in places]
    possible = np.concatenate([design.layout.plain, [curve.width - 1], *used])
    columns = np.intersect1d(np.concatenate(reading), possible)

    def at_x(values: Floats) -> Floats:
        return np.asarray(curve.matrix(cells | {x: values})[:, columns].toarray())

    found = derivative(at_x, cells[x], high - low)
    if (undefined := np.isnan(found).any(axis=1)).any():
        raise BayesregError(
            f"The curve has no slope where {x!r} is {shown(design, x, cells[x][undefined])[0]}: it "
            f"jumps or ends there. Choose another place with at={{{x!r}: …}}."
        )
    return curve.placed(csr_array(found), columns)


def _with_outer(
    posterior: Posterior, names: Sequence[str], at: Settings, beside: Sequence[str] = ()
) -> tuple[str, ...]:
    """Some inputs, each after any that it is nested in and that its labels do not imply."""
    settled = {*names, *beside, *(name for name, values in at.items() if len(values) == 1)}
    found = []
    for name in names:
        outer = (each for nest in nests_of(posterior.training) for each in nest.needed_with(name))
        found += [*(each for each in outer if each not in settled), name]
    return tuple(dict.fromkeys(found))


def _cells(posterior: Posterior, names: Sequence[str], at: Settings) -> tuple[Curve, Settings]:
    """The curve along some inputs, and every combination of their values that nesting allows."""
    curve = Curve.of(posterior.training, names, at)
    values = {
        name: at[name] if name in at else typical_values(posterior.training, name) for name in names
    }
    _check_count(prod(map(len, values.values())))
    warn_of_extrapolation(posterior.training, at)
    return curve, curve.existing(crossed(values))


def _pairs(cells: Settings, by: Sequence[str]) -> tuple[Integers, Integers]:
    """The later and the earlier of every two cells that have the same values of `by`."""
    table = pd.DataFrame(cells, range(size_of(cells)))
    sets = [*table.groupby(list(by), sort=False).indices.values()] if by else [table.index.values]
    sets.sort(key=lambda each: each[0])
    _check_count(sum(comb(len(each), 2) for each in sets))
    later, earlier = np.hstack([each[np.array(np.tril_indices(len(each), -1))] for each in sets])
    return later, earlier


def _check_count(count: int) -> None:
    if count > MAX_ANSWERS:
        raise BayesregError(
            f"That asks for {count:,} rows, and the limit is {MAX_ANSWERS:,}. Choose some levels "
            "with at=, or for a group's levels use group_effects."
        )


def _as_text(design: Design, cells: Settings, names: Sequence[str]) -> list[list[str]]:
    return [[short(value) for value in shown(design, name, cells[name])] for name in names]


def _index(design: Design, keys: Settings, otherwise: str = "") -> pd.Index:
    if not keys:
        return pd.Index([otherwise])
    # A key may hold pairs of dates, which are text already.
    columns = [x if x.dtype.kind == "O" else shown(design, name, x) for name, x in keys.items()]
    index = pd.MultiIndex.from_arrays(columns, names=list(keys))
    return index if len(keys) > 1 else index.get_level_values(0)


def _table(posterior: Posterior, matrix: csr_array, index: pd.Index, prob: float) -> pd.DataFrame:
    return pd.DataFrame(described(affine(posterior, matrix), prob).T, index, COLUMNS)


def _turned(
    monotone: Callable[[Floats], Floats],
    posterior: Posterior,
    matrix: csr_array,
    table: pd.DataFrame,
) -> Floats:
    """The median and the interval of a monotone function of each answer, (N, 3)."""
    median = affine(posterior, matrix).quantiles([0.5])[0]
    ends = np.sort(monotone(table[["lower", "upper"]].to_numpy()), axis=1)
    return np.column_stack([monotone(median), ends])


def _changes(posterior: Posterior, matrix: csr_array, keys: Settings, prob: float) -> pd.DataFrame:
    """The table for differences or slopes, which a logged response turns into ratios."""
    design = with_formula(posterior.design)
    table = _table(posterior, matrix, _index(design, keys), prob)
    # The lower tail of the negation keeps a tiny probability's digits.
    chance = affine(posterior, -matrix).cdf(np.zeros(len(table)))
    table["probability"] = np.where(table["sd"] > 0, chance, table["mean"] > 0)
    if (inverse := design.formula.inverse) and inverse.gives_ratios:
        table[["ratio", "ratio_lower", "ratio_upper"]] = _turned(
            inverse.ratio, posterior, matrix, table
        )
    return _marked(table, posterior, matrix)


def _marked(table: pd.DataFrame, posterior: Posterior, matrix: csr_array) -> pd.DataFrame:
    """Blank the answers that the rows cannot tell."""
    if not (told := estimable(posterior.training, matrix)).all():
        table.iloc[~told] = np.nan
        rows = (", ".join(map(short, np.atleast_1d(key))) for key in table.index[~told])
        warn(
            f"The data cannot tell {listing(rows)}, as when a combination of levels has no rows, "
            "so the answer there is NaN. Choose settings that were measured with at=, or fit a "
            "model with fewer interactions.",
            NotEstimableWarning,
        )
    return table.assign(estimable=told)
