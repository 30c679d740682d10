"""What a report is about, and what it found."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from textwrap import fill
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayesreg.checks.covariates import basis_columns
from bayesreg.checks.findings import Finding
from bayesreg.checks.fitted_rows import Residuals
from bayesreg.plots.sections import terms_reading
from bayesreg.posterior.draws import McmcPosterior
from bayesreg.posterior.inputs import columns_read
from bayesreg.posterior.interface import Posterior
from bayesreg.questions.parameters import is_meta_analysis
from bayesreg.results.draws import Draws
from bayesreg.results.fit import Fit
from bayesreg.results.result import posterior_of
from bayesreg.specification.description import known_by_row
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula.expressions import Column
from bayesreg.specification.likelihoods.links import LOG
from bayesreg.specification.rows import GroupTerm
from bayesreg.tables.reader import Reader
from bayesreg.verification.health import Health
from bayesreg.verification.verdict import Verdict

_SMALL_BASIS = 3  # The coefficients of a cubic can still be read.


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """What `report` found, and where it wrote the page.

    Attributes:
        status: The verdict's status, or "unchecked" if the model has no exact posterior.
        message: What the status means.
        verdict: The cross-check, if there was one.
        findings: The model checks, as `check` gives them. They never change the status.
        warnings: What reading the data, fitting and sampling warned of.
        path: The HTML file.
    """

    status: Literal["agree", "disagree", "inconclusive", "unchecked"]
    message: str
    verdict: Verdict | None
    findings: tuple[Finding, ...]
    warnings: tuple[str, ...]
    path: Path
    _health: Health

    @property
    def healthy(self) -> bool:
        """Whether the chains passed their diagnostics."""
        return self._health.healthy

    def to_dict(self) -> dict[str, Any]:
        """Plain values, fit for JSON."""
        return {
            "status": self.status,
            "healthy": self.healthy,
            "message": self.message,
            "path": str(self.path),
            "health": self._health.to_dict(),
            "verdict": self.verdict and self.verdict.to_dict(),
            "findings": [finding.to_dict() for finding in self.findings],
            "warnings": list(self.warnings),
        }

    def __repr__(self) -> str:
        warned = ", ".join(finding.kind for finding in self.findings if finding.warns)
        checks = f"Model checks warn of: {warned}." if warned else "No model check warns."
        if self.warnings:
            checks += f" Warnings of the fit: {len(self.warnings)}."
        return f"{fill(f'{self.status.upper()}. {self.message}', 96)}\n{checks} See {self.path}"


class Context:
    """A model's draws, and any exact fit. `focus` names the inputs that lead the page."""

    def __init__(
        self, draws: Draws, fit: Fit | None, source: Reader | None, focus: tuple[str, ...]
    ) -> None:
        self.draws, self.fit, self.focus = draws, fit, focus
        self.result: Fit | Draws = fit or draws
        self.posterior: Posterior = posterior_of(self.result)
        self.sampled: McmcPosterior = posterior_of(draws)
        self.formula = formula = self.sampled.design.formula  # None for a design matrix.
        self.likelihood = likelihood = self.posterior.resolved.likelihood
        self.response = formula.response.label if formula else "t"
        self.residuals = Residuals(self.posterior, self.sampled.rows, source)
        self.rows = self.sampled.rows.take(self.residuals.left_out)  # Those that figures show.
        # The columns whose coefficients mean something alone: none of a basis or of a group.
        design = self.sampled.design
        hidden = basis_columns(design, more_than=_SMALL_BASIS)
        self.readable = np.setdiff1d(design.layout.fixed_columns, hidden)

        # Whether a change in η multiplies the response, or else its odds.
        logged = bool(formula and formula.inverse and formula.inverse.gives_ratios)
        self.gives_ratios = (logged and likelihood.has_noise) or likelihood.link_function is LOG
        self.gives_odds = likelihood.categorical and likelihood.link_function.ratio_of == "odds"
        # A logged response that is censored from the right alone is a lifetime too.
        ends = self.sampled.rows.response.bounds[1][self.sampled.rows.response.censored]
        lasts = logged and ends.size and np.isinf(ends).all()
        self.is_lifetime = bool(formula and (likelihood.is_lifetime or lasts))
        # Rows with known errors, whose true values vary by study or are all one.
        self.known_noise = known_by_row(draws.model)
        common = self.known_noise and formula and not formula.inputs
        self.is_meta_analysis = bool(formula and (common or is_meta_analysis(self.posterior)))

    @property
    def design(self) -> Design:
        """For the parts of the page that need a formula."""
        return self.posterior.inputs.design

    @cached_property
    def table(self) -> pd.DataFrame:
        """The user's columns at the `rows`."""
        assert self.residuals.table is not None
        return self.residuals.table[list(self.design.wanted())].iloc[self.residuals.left_out]

    @cached_property
    def exposure(self) -> str:
        """The column whose log is the offset of a count, so that the counts give rates."""
        offsets = self.design.formula.offsets
        if self.likelihood.link_function is not LOG or len(names := columns_read(offsets)) != 1:
            return ""
        name, written = names.pop(), "".join(each.label for each in offsets).replace("`", "")
        is_logged = written in (f"log({name})", f"offset(log({name}))")
        return name if is_logged and not terms_reading(self.design, name) else ""

    @property
    def mean_name(self) -> str:
        """What the expected response is called."""
        name = self.response
        return f"rate of {name}" if self.exposure else self.likelihood.mean_name(name)

    def effect_in_words(self, group: GroupTerm, effect: str) -> str:
        """What one of a group's effects shifts: "the slope along x"."""
        numeric = self.design.numeric_inputs
        if effect != "Intercept":
            return f"the slope along {effect}" if effect in numeric else f"the effect of {effect}"
        beside = (each for each in self.design.layout.groups if each.factor == group.factor)
        slopes = [x for each in beside for x in each.effects if x in numeric]
        return f"the {self.mean_name}" + (f" at {' = '.join(slopes)} = 0" if slopes else "")

    @property
    def scale_words(self) -> str:
        """What a size on the scale of η is measured in, unless it is the user's own column."""
        if not self.likelihood.has_noise:
            return f" on the {self.likelihood.link_function.name} scale"
        computed = self.formula and not isinstance(self.formula.response, Column)
        return f" in {self.response}" if computed else ""
