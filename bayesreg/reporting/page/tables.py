"""The report's tables, as text that is ready to set."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesreg.common import display
from bayesreg.questions.parameters import summary_of
from bayesreg.reporting.context import Context
from bayesreg.verification.health import MAX_RHAT, MIN_ESS

MOST_LINES = 300
"""Of any one table."""

MOST_SHOWN = 30
"""Of the coefficients, before the rest are folded away."""

MOST_FOLDED = 100

_UNRELIABLE_K = 0.7


class IntervalBar(NamedTuple):
    """An interval and its centre, in hundredths of a line's own scale."""

    low: float
    middle: float
    high: float


class EstimateLine(NamedTuple):
    name: str
    sides: list[tuple[str, str, str]]  # The mean, the sd and the interval: exact, then sampled.
    bars: list[IntervalBar]
    zero: float | None


@dataclass(frozen=True)
class TextTable:
    """Lines of text under a header. The first cell of each line names it."""

    header: list[str]
    lines: list[list[str]]
    note: str = ""
    flagged: frozenset[int] = frozenset()


def estimates(context: Context) -> tuple[list[EstimateLine], list[EstimateLine]]:
    """What can be read alone, with the other unknowns; and the coefficients of bases and groups."""
    plain = context.readable[:MOST_SHOWN]
    folded = np.setdiff1d(np.arange(len(context.sampled.names)), plain)[:MOST_FOLDED]
    columns = np.concatenate([plain, folded])
    sides = [summary_of(context.sampled, columns, 0.95)]
    if context.fit:
        exact = summary_of(context.posterior, columns, 0.95)
        sides = [exact, sides[0].loc[exact.index]]
    first = sides[0]
    spreads = np.fmin(first["sd"], (first["upper"] - first["lower"]) / 2)

    def estimate(place: int) -> EstimateLine:
        lines = [side.iloc[place] for side in sides]
        texts = [line.map(lambda x: display.to_spread(x, spreads.iloc[place])) for line in lines]
        cells = [(t["mean"], t["sd"], f"{t['lower']} to {t['upper']}") for t in texts]
        return EstimateLine(first.index[place], cells, *_bars(lines))

    found = list(map(estimate, range(len(first))))
    return found[: len(plain)] + found[len(columns) :], found[len(plain) : len(columns)]


def _bars(lines: list[pd.Series]) -> tuple[list[IntervalBar], float | None]:
    low, high = min(line["lower"] for line in lines), max(line["upper"] for line in lines)
    if not 0 < high - low < np.inf:
        return [], None

    def place(value: float) -> float:
        return round(25 + 50 * float((value - low) / (high - low)), 1)

    bars = [
        IntervalBar(*(place(line[key]) for key in ("lower", "mean", "upper"))) for line in lines
    ]
    return bars, place(0) if 0 <= place(0) <= 100 else None


def slowest(context: Context, count: int) -> list[str]:
    """The unknowns of least effective sample size."""
    order = _by_ess(context.health.table).index
    return [name for name in order.unique() if name in context.chains][:count]


def _by_ess(table: pd.DataFrame) -> pd.DataFrame:
    least = table[["ess_bulk", "ess_tail"]].fillna(0).min(axis=1)
    return table.iloc[np.argsort(least.to_numpy(), kind="stable")]


def _number(value: float, pattern: str) -> str:
    return format(value, pattern) if np.isfinite(value) else "–"


def health(context: Context) -> TextTable:
    table = _by_ess(context.health.table)
    patterns = (".3f", ",.0f", ",.0f", ".2g")
    lines = [[name, *map(_number, row, patterns)] for name, *row in table[:MOST_LINES].itertuples()]
    sound = (table["r_hat"] <= MAX_RHAT) & (table[["ess_bulk", "ess_tail"]].min(axis=1) >= MIN_ESS)
    note = (
        f"The slowest come first. R̂ is 1 if the sampler's chains agree, and should be at most "
        f"{MAX_RHAT}. An effective sample size (ESS) is how many independent draws they are "
        f"worth, in the bulk of the distribution or in its tails: at least {MIN_ESS} are needed. "
        f"MCSE is the Monte Carlo standard error of the mean.{_cut(len(table))}"
    )
    header = ["", "R̂", "Bulk ESS", "Tail ESS", "MCSE"]
    return TextTable(header, lines, note, frozenset(np.flatnonzero(~sound).tolist()))


def _cut(count: int) -> str:
    return f" These are the first {MOST_LINES} of {count:,}." if count > MOST_LINES else ""


def tests(context: Context) -> TextTable | None:
    if not context.verdict or (table := context.verdict.table).empty:
        return None
    table = table.iloc[np.argsort(-(table["z"].abs() / table["limit"]).to_numpy(), kind="stable")]
    lines = [
        [
            test.quantity,
            test.statistic,
            *(display.to_spread(value, test.mcse) for value in (test.exact, test.sampled)),
            _number(test.z, "z,.1f"),
            _number(test.limit, ".1f"),
        ]
        for test in table[:MOST_LINES].itertuples()
    ]
    note = (
        "The tests nearest to failing come first. z is the difference between the two methods, "
        "divided by the error expected from chance (or, for a density, from rounding). A test "
        f"fails if the size of z passes its limit.{_cut(len(table))}"
    )
    header = ["", "Statistic", "Exact", "MCMC", "z", "Limit"]
    return TextTable(header, lines, note, frozenset(np.flatnonzero(~table["passed"]).tolist()))


def leave_one_out_scores(context: Context) -> TextTable:
    loo = context.residuals.exact_loo if context.fit else context.sampled.loo_of(context.rows)
    figures = [display.to_spread(value, loo.se / 10) for value in (loo.elpd, loo.se)]
    line = ["Exact" if context.fit else "Estimated from the draws", *figures]
    note = (
        "Each row is left out in turn, and the logs of the probabilities that the other rows give "
        "it are summed. This leave-one-out score (elpd) serves to compare models of the same "
        "rows: higher is better."
    )
    if context.residuals.resolved.noise.correlation:
        note += " A row's neighbours help to predict it, so this flatters forecasts."
    if loo.pareto_k is not None and (unsure := int((loo.pareto_k > _UNRELIABLE_K).sum())):
        note += f" The draws' estimate is unreliable for {unsure:,} of the rows (Pareto k > 0.7)."
    if not np.isfinite(loo.elpd):
        note += " Under a flat prior, a row that alone fixes a coefficient cannot be predicted."
    if loo.from_data:
        note += " The default priors or the basis came from all the rows, and were held fixed."
    return TextTable(["", "elpd", "Standard error"], [line], f"{note} {context.subsample}")
