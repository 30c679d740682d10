"""All that a report is about."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from bayesreg.answers.marginals import Marginals
from bayesreg.common.arrays import Floats, Integers
from bayesreg.model_checks.findings import Finding
from bayesreg.model_checks.residuals import MOST_LEFT_OUT, Residuals
from bayesreg.results.draws import Draws
from bayesreg.results.fit import Fit
from bayesreg.specification.design.table import Design
from bayesreg.specification.rows import Rows
from bayesreg.specification.source import Source
from bayesreg.verification.health import Health
from bayesreg.verification.verdict import Verdict

MOST_SHOWN = MOST_LEFT_OUT
"""The most rows in a figure, or in the table of leave-one-out."""


@dataclass(frozen=True, eq=False)
class Subject:
    """Without an exact posterior there is no `fit` and no `verdict`; with a matrix, no `source`."""

    draws: Draws
    fit: Fit | None
    verdict: Verdict | None
    health: Health
    residuals: Residuals
    findings: tuple[Finding, ...]
    source: Source | None
    message: str

    @property
    def result(self) -> Fit | Draws:
        """The exact posterior, if there is one."""
        return self.fit or self.draws

    @property
    def response(self) -> str:
        design = self.draws.design
        return design.formula.response.label if isinstance(design, Design) else "t"

    @cached_property
    def shown(self) -> Integers:
        """The places of the rows that figures show: all, or a random share of those examined."""
        examined = self.residuals.examined
        if len(examined) <= MOST_SHOWN:
            return examined
        return np.sort(np.random.default_rng(0).choice(examined, MOST_SHOWN, replace=False))

    @cached_property
    def rows(self) -> Rows:
        return self.draws.rows.take(self.shown)

    @property
    def subsample(self) -> str:
        """A sentence for whatever uses `rows`, if they are not all."""
        if len(self.shown) == self.draws.rows_used:
            return ""
        counts = f"{len(self.shown):,} of the {self.draws.rows_used:,} rows"
        return f"This uses a random subsample of {counts}."

    @cached_property
    def drawn(self) -> Draws:
        """The draws, to be asked about the shown rows alone."""
        return replace(self.draws, rows=self.rows)

    @cached_property
    def table(self) -> pd.DataFrame:
        """The user's columns at the shown rows, and at the ends of each input's range."""
        design, inputs = self.draws.design, self.draws.rows.inputs
        assert self.source is not None and isinstance(design, Design)
        chosen = np.zeros(len(inputs), dtype=bool)
        chosen[self.shown] = True
        for column in inputs.T:
            chosen[[column.argmin(), column.argmax()]] = True
        parts, start = [], 0
        for chunk in self.source.chunks(design.wanted(design.formula.wanted)):
            complete = chunk.dropna()
            parts.append(complete[chosen[start : (start := start + len(complete))]])
        return pd.concat(parts)

    @cached_property
    def chains(self) -> dict[str, Floats]:
        """The draws (chain, draw) of each weight and each single unknown, by name."""
        posterior = self.draws.unknowns
        weights = zip(self.draws.names, np.moveaxis(posterior["w"], -1, 0), strict=True)
        return {name: x for name, x in posterior.items() if x.ndim == 2} | dict(weights)

    def featured(self, count: int) -> list[str]:
        """Some unknowns to draw: the clearest weights, then σ and one other at most."""
        names = list(self.draws.names)
        others = sorted((n for n in self.chains if n not in names), key=lambda n: n != "sigma")[:2]
        w = self.draws.pooled["w"]
        low, middle, high = np.quantile(w, [0.25, 0.5, 0.75], axis=0)
        clearest = np.argsort(-np.abs(middle) / np.maximum(high - low, 1e-300), kind="stable")
        return [names[j] for j in sorted(clearest[: count - len(others)])] + others

    def exact(self, name: str, copies: int) -> Marginals:
        """The exact posterior of one unknown, ready for a `cdf` of so many values."""
        assert self.fit is not None
        if name not in self.fit.names:
            return self.fit.other_unknowns()[name]
        return self.fit.linear(np.tile(self.fit.names == name, (copies, 1)).astype(float))
