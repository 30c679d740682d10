"""All that a report is about."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayesreg.checks.findings import Finding
from bayesreg.checks.inputs import rows_of
from bayesreg.checks.residuals import Residuals
from bayesreg.common.arrays import Floats, Integers
from bayesreg.posterior.draws import McmcPosterior
from bayesreg.posterior.interface import Posterior
from bayesreg.posterior.marginals import Marginals
from bayesreg.questions.inputs import with_formula
from bayesreg.results.draws import Draws
from bayesreg.results.fit import Fit
from bayesreg.results.result import posterior_of
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula.expressions import term_label
from bayesreg.specification.formula.parsing import is_group
from bayesreg.specification.likelihoods import Likelihood
from bayesreg.specification.priors.hyperparameters import Unknowns
from bayesreg.specification.rows import GroupTerm, Rows
from bayesreg.specification.source import Source
from bayesreg.verification.health import Health
from bayesreg.verification.verdict import Verdict

_FEATURED = 3  # One row of charts.
_SMALL_BASIS = 3  # The coefficients of a cubic can still be read.


@dataclass(frozen=True, eq=False)
class Context:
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
    def posterior(self) -> Posterior:
        return posterior_of(self.result)

    @property
    def sampled(self) -> McmcPosterior:
        return posterior_of(self.draws)

    @property
    def response(self) -> str:
        design = self.sampled.design
        return design.formula.response.label if isinstance(design, Design) else "t"

    @property
    def likelihood(self) -> Likelihood:
        return self.posterior.resolved.likelihood

    @cached_property
    def w(self) -> Floats:
        """The posterior mean of the coefficients, (M,)."""
        return self.posterior.coefficient_means

    @property
    def design(self) -> Design:
        """For the parts of the page that need a formula."""
        return with_formula(self.sampled.design)

    @property
    def shown(self) -> Integers:
        """The places of the rows that figures show."""
        return self.residuals.left_out

    @cached_property
    def rows(self) -> Rows:
        return self.sampled.rows.take(self.shown)

    @property
    def subsample(self) -> str:
        """A sentence for whatever uses `rows`, if they are not all."""
        if len(self.shown) == self.draws.rows_used:
            return ""
        counts = f"{len(self.shown):,} of the {self.draws.rows_used:,} rows"
        return f"This uses a random subsample of {counts}."

    @cached_property
    def table(self) -> pd.DataFrame:
        """The user's columns at the shown rows."""
        assert self.source is not None
        return rows_of(self.design, self.source, self.shown)

    def effect_in_words(self, group: GroupTerm, effect: str) -> str:
        """What one of a group's effects shifts: "the slope along x"."""
        numeric = self.design.numeric_inputs
        if effect != "Intercept":
            return f"the slope along {effect}" if effect in numeric else f"the effect of {effect}"
        beside = (each for each in self.design.layout.groups if each.factor == group.factor)
        slopes = [x for each in beside for x in each.effects if x in numeric]
        return f"the mean of {self.response}" + (f" at {' = '.join(slopes)} = 0" if slopes else "")

    @cached_property
    def readable(self) -> Integers:
        """The columns whose coefficients mean something alone: none of a basis or of a group."""
        design = self.sampled.design
        hidden = np.zeros(len(design.layout.names), dtype=bool)
        for term in design.formula.terms if isinstance(design, Design) else ():
            columns = list(design.layout.terms[term_label(term)])
            is_basis = any(self.design.shapes.get(factor.label) for factor in term)
            hidden[columns] = any(map(is_group, term)) or (is_basis and len(columns) > _SMALL_BASIS)
        return design.layout.plain[~hidden[design.layout.plain]]

    @cached_property
    def chains(self) -> dict[str, Floats]:
        """The draws (chain, draw) of each coefficient and each single unknown, by name."""
        posterior = self.sampled.unknowns
        weights = zip(self.sampled.names, np.moveaxis(posterior["w"], -1, 0), strict=True)
        return {name: x for name, x in posterior.items() if x.ndim == 2} | dict(weights)

    def one(self, draws: Unknowns, name: str) -> Floats:
        """The draws of one coefficient, or of another unknown."""
        names = self.sampled.names
        return draws["w"][:, names.get_loc(name)] if name in names else draws[name]

    @cached_property
    def featured(self) -> list[str]:
        """A few unknowns to draw: the clearest coefficients, then σ and one other at most."""
        names, count = list(self.sampled.names), _FEATURED
        others = [name for name in self.posterior.other_unknowns() if name in self.chains][:2]
        columns = self.readable if self.readable.size else np.arange(min(len(names), count))
        low, middle, high = np.quantile(self.sampled.pooled["w"][:, columns], [0.25, 0.5, 0.75], 0)
        clearest = np.argsort(-np.abs(middle) / np.maximum(high - low, 1e-300), kind="stable")
        return [names[j] for j in sorted(columns[clearest[: count - len(others)]])] + others

    def exact(self, name: str, copies: int) -> Marginals:
        """The exact posterior of one unknown, ready for a `cdf` of so many values."""
        posterior = self.posterior
        if name not in posterior.names:
            return posterior.other_unknowns()[name]
        return posterior.linear(np.tile(posterior.names == name, (copies, 1)).astype(float))
