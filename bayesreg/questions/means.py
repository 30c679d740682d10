"""Marginal means, their differences, and slopes, as tables."""

from collections.abc import Callable, Sequence
from math import comb, prod
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Flags, Floats, Integers
from bayesreg.errors import BayesregError, NotEstimableWarning, listing, warn
from bayesreg.posterior.empirical import Linear, of_draws
from bayesreg.posterior.interface import Posterior
from bayesreg.posterior.marginals import COLUMNS, Marginals, central, described
from bayesreg.questions.averages import Averages, on_grid, over_table
from bayesreg.questions.curve import (
    Curve,
    affine,
    check_levels,
    existing,
    mean_value,
    nests_of,
    typical_values,
)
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
    warn_of_extrapolation,
    with_formula,
)
from bayesreg.questions.sampled import held_together
from bayesreg.specification.design.table import Design
from bayesreg.specification.likelihoods.links import LOG

MAX_ANSWERS = 100_000

type Over = tuple[Any, Any]
"""A table to average over and the name of its column of weights. Either may be None."""

_ON_GRID: Over = None, None
_RATIOS = ["ratio", "ratio_lower", "ratio_upper"]


def means(
    posterior: Posterior, terms: Any, at: Any, prob: float, over: Over = _ON_GRID
) -> pd.DataFrame:
    design = with_formula(posterior.design)
    settings = read_settings(design, at)
    names = _with_outer(posterior, input_names(design, terms), settings)
    cells = _cells(posterior, names, settings)
    found = _averaged(posterior, cells, settings, over)
    table = _table(found, _index(design, cells, design.formula.response.label), prob)
    # An average of logs over a table turns back into no median.
    if (inverse := design.formula.inverse) and found.drawn is None and over[0] is None:
        table[["original_median", "original_lower", "original_upper"]] = _turned(
            inverse, found, table
        )
    return _finished(table, found, "probability")


def differences(
    posterior: Posterior,
    term: Any,
    by: Any,
    slope: Any,
    at: Any,
    prob: float,
    sign: str = "-",
    over: Over = _ON_GRID,
    simultaneous: bool = False,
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
        if slope not in (*names, *settings) and over[0] is None:
            settings[slope] = mean_value(posterior.training, slope)
        if slope in settings and slope not in names:
            names = *by, slope, *compared
            if len(settings[slope]) > 1:
                by = *by, slope
    cells = _cells(posterior, names, settings)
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
    found = _averaged(posterior, cells, settings, over, slope)
    return _changes(found.differences(later, earlier), _index(design, keys), prob, simultaneous)


def slopes(
    posterior: Posterior, x: Any, by: Any, at: Any, prob: float, over: Over = _ON_GRID
) -> pd.DataFrame:
    design = with_formula(posterior.design)
    x, by, settings = one_input(design, x), input_names(design, by), read_settings(design, at)
    require_continuous(design, x)
    by = _with_outer(posterior, by, settings, [x])
    if x not in (*by, *settings) and over[0] is None:
        settings[x] = mean_value(posterior.training, x)
    names = [name for name in by if name != x]
    cells = _cells(posterior, [*names, x] if x in (*by, *settings) else names, settings)
    listed = x in by or len(settings.get(x, ())) > 1 or not by
    keys = cells if listed else {name: cells[name] for name in by}
    return _changes(_averaged(posterior, cells, settings, over, x), _index(design, keys, x), prob)


def _averaged(
    posterior: Posterior, cells: Settings, at: Settings, over: Over, x: str | None = None
) -> Averages:
    if over[0] is not None:
        return over_table(posterior, *over, cells, at, x)
    if over[1] is not None:
        raise BayesregError("over_weights= names a column of the table in over=. Give that too.")
    return on_grid(posterior, Curve.of(posterior.training, list(cells), at), cells, x)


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


def _cells(posterior: Posterior, names: Sequence[str], at: Settings) -> Settings:
    """Every combination of some inputs' values that nesting allows."""
    for name, given in at.items():
        check_levels(with_formula(posterior.design), name, given)
    values = {
        name: at[name] if name in at else typical_values(posterior.training, name) for name in names
    }
    _check_count(prod(map(len, values.values())))
    warn_of_extrapolation(posterior.training, at)
    return existing(nests_of(posterior.training), crossed(values))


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


def _table(found: Averages, index: pd.Index, prob: float) -> pd.DataFrame:
    return pd.DataFrame(described(found.marginals, prob).T, index, COLUMNS)


def _turned(monotone: Callable[[Floats], Floats], found: Averages, table: pd.DataFrame) -> Floats:
    """The median and the interval of a monotone function of each answer, (N, 3)."""
    ends = np.sort(monotone(table[["lower", "upper"]].to_numpy()), axis=1)
    return np.column_stack([monotone(found.marginals.quantiles([0.5])[0]), ends])


def _changes(found: Averages, index: pd.Index, prob: float, together: bool = False) -> pd.DataFrame:
    """The table for differences or slopes, which a log or a logit turns into ratios."""
    table, inverse = (
        _table(found, index, prob),
        with_formula(found.posterior.design).formula.inverse,
    )
    told = estimable(found.posterior.training, found.matrix) if together else None

    def interval(marginals: Marginals, draws: Floats | None) -> Floats:
        """The median and the two ends, (3, N)."""
        ends = marginals.quantiles([0.5, *central(prob)])
        if told is not None and told.any():
            each = _linear_draws(found, told) if draws is None else of_draws(draws[:, told])
            ends[1:, told] = held_together(each, ends[0, told], ends[1:, told], prob)
        return ends

    if together:
        table["lower"], table["upper"] = interval(found.marginals, found.drawn)[1:]
    if found.drawn is None:
        # The lower tail of the negation keeps a tiny probability's digits.
        chance = affine(found.posterior, -found.matrix).cdf(np.zeros(len(table)))
        table["probability"] = np.where(table["sd"] > 0, chance, table["mean"] > 0)
        if inverse and inverse.gives_ratios:
            table[_RATIOS] = _turned(inverse.ratio, found, table)
    else:
        table["probability"] = np.mean(found.drawn > 0, axis=0)
        if found.linked is not None:
            table[_RATIOS] = np.exp(interval(of_draws(found.linked), found.linked)).T
    return _finished(table, found, "change")


def _linear_draws(found: Averages, chosen: Flags) -> Linear:
    """Of some answers. There are enough to place the end of a joint interval to about 0.3%."""
    matrix, posterior = found.matrix[chosen], found.posterior
    columns = np.unique(matrix[:, :-1].indices)
    count = np.clip(20_000_000 // max(matrix.shape[0], matrix.shape[1]), 4_000, 100_000)
    w = posterior.draw(int(count), np.random.default_rng(0), columns)["w"]
    return Linear(w, matrix[:, columns], matrix[:, [-1]].toarray()[:, 0])


def _finished(table: pd.DataFrame, found: Averages, of_level: str) -> pd.DataFrame:
    """Add what the likelihood calls for, and blank the answers that the rows cannot tell."""
    likelihood = found.posterior.resolved.likelihood
    if levels := getattr(likelihood, "levels", ()):
        table[[f"{of_level}[{level}]" for level in levels]] = found.levels
    if found.offset is not None:
        table["exposure" if likelihood.link_function is LOG else "offset"] = found.offset
    if not (told := estimable(found.posterior.training, found.matrix)).all():
        table.iloc[~told] = np.nan
        rows = (", ".join(map(short, np.atleast_1d(key))) for key in table.index[~told])
        warn(
            f"The data cannot tell {listing(rows)}, as when a combination of levels has no rows, "
            "so the answer there is NaN. Choose settings that were measured with at=, or fit a "
            "model with fewer interactions.",
            NotEstimableWarning,
        )
    return table.assign(estimable=told)
