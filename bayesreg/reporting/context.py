"""All that a report is about. Each part is worked out when it is first needed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayesreg.advice.checking import advise
from bayesreg.checks.covariates import rows_of
from bayesreg.checks.findings import Finding
from bayesreg.checks.fitted_rows import Residuals
from bayesreg.common.arrays import Floats, Integers
from bayesreg.plots.sections import curve_label, terms_reading
from bayesreg.posterior.draws import McmcPosterior
from bayesreg.posterior.inputs import columns_read, with_formula
from bayesreg.posterior.interface import Posterior
from bayesreg.questions.parameters import is_meta_analysis
from bayesreg.results.draws import Draws
from bayesreg.results.fit import Fit
from bayesreg.results.result import posterior_of
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula.expressions import Column, term_label
from bayesreg.specification.likelihoods import Binomial, Likelihood, Ordinal, Weibull
from bayesreg.specification.likelihoods.links import LOG
from bayesreg.specification.rows import GroupTerm, Rows
from bayesreg.tables.reader import Reader
from bayesreg.verification.cross_check import verify
from bayesreg.verification.health import Health, health_of
from bayesreg.verification.verdict import Verdict

_SMALL_BASIS = 3  # The coefficients of a cubic can still be read.


@dataclass(frozen=True, eq=False)
class Context:
    draws: Draws
    fit: Fit | None
    refusal: str  # Why there is no fit.
    source: Reader | None  # None for a design matrix.
    focus: tuple[str, ...]  # The inputs that lead the page.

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

    @cached_property
    def verdict(self) -> Verdict | None:
        return verify(self.fit, self.draws) if self.fit else None

    @cached_property
    def health(self) -> Health:
        return self.verdict.health if self.verdict else health_of(self.sampled)

    @property
    def message(self) -> str:
        if self.verdict:
            return self.verdict.message
        return (
            f"No cross-check exists, since fit refuses this model: “{self.refusal}” The sampler's "
            f"own diagnostics were checked instead. {self.health.message}"
        )

    @cached_property
    def residuals(self) -> Residuals:
        return Residuals(self.posterior, self.sampled.rows, self.source)

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        return advise(self.residuals)

    @property
    def response(self) -> str:
        formula = self.sampled.design.formula
        return formula.response.label if formula else "t"

    @property
    def likelihood(self) -> Likelihood:
        return self.posterior.resolved.likelihood

    @property
    def design(self) -> Design:
        """For the parts of the page that need a formula."""
        return with_formula(self.sampled.design)

    @cached_property
    def rows(self) -> Rows:
        """Those that figures show."""
        return self.sampled.rows.take(self.residuals.left_out)

    @cached_property
    def table(self) -> pd.DataFrame:
        """The user's columns at those rows."""
        assert self.source is not None
        return rows_of(self.design, self.source, self.residuals.left_out)

    def effect_in_words(self, group: GroupTerm, effect: str) -> str:
        """What one of a group's effects shifts: "the slope along x"."""
        numeric = self.design.numeric_inputs
        if effect != "Intercept":
            return f"the slope along {effect}" if effect in numeric else f"the effect of {effect}"
        beside = (each for each in self.design.layout.groups if each.factor == group.factor)
        slopes = [x for each in beside for x in each.effects if x in numeric]
        what = f"mean of {self.response}" if self.likelihood.has_noise else self.curve_name
        return f"the {what}" + (f" at {' = '.join(slopes)} = 0" if slopes else "")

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
    def curve_name(self) -> str:
        """What the expected response is called."""
        if self.likelihood.has_noise or isinstance(self.likelihood, Binomial | Ordinal):
            return curve_label(self.design)
        return f"{'rate' if self.exposure else 'mean'} of {self.response}"

    @property
    def gives_ratios(self) -> bool:
        """Whether a change in η multiplies the response."""
        inverse = self.design.formula.inverse
        logged = self.likelihood.has_noise and inverse is not None and inverse.gives_ratios
        return logged or self.likelihood.link_function is LOG

    @property
    def gives_odds(self) -> bool:
        return self.likelihood.discrete and self.likelihood.link_function.ratio_of == "odds"

    @property
    def scale_words(self) -> str:
        """What a size on the scale of η is measured in, unless it is the user's own column."""
        if not self.likelihood.has_noise:
            return f" on the {self.likelihood.link_function.name} scale"
        formula = self.sampled.design.formula
        return (
            f" in {self.response}" if formula and not isinstance(formula.response, Column) else ""
        )

    @property
    def is_meta_analysis(self) -> bool:
        """Rows with known errors, whose true values vary by study or are all one."""
        formula, model = self.sampled.design.formula, self.draws.model
        common = model.known_by_row and formula and not formula.inputs
        return bool(formula and (common or is_meta_analysis(self.posterior)))

    @cached_property
    def is_lifetime(self) -> bool:
        """Under Weibull; or logged, and censored from the right alone."""
        formula, response = self.sampled.design.formula, self.sampled.rows.response
        if not formula or isinstance(self.likelihood, Weibull):
            return bool(formula)
        ends, logged = response.bounds[1][response.censored], formula.inverse
        return bool(logged and logged.gives_ratios and ends.size and np.isinf(ends).all())

    @cached_property
    def readable(self) -> Integers:
        """The columns whose coefficients mean something alone: none of a basis or of a group."""
        design = self.sampled.design
        hidden = np.zeros(len(design.layout.names), dtype=bool)
        for term in design.formula.terms if design.formula else ():
            columns = list(design.layout.terms[term_label(term)])
            is_basis = any(self.design.shapes.get(factor.label) for factor in term)
            hidden[columns] = is_basis and len(columns) > _SMALL_BASIS
        return design.layout.fixed_columns[~hidden[design.layout.fixed_columns]]

    def by_name(self, draws: dict[str, Floats]) -> dict[str, Floats]:
        """Draws of each coefficient, and of each other unknown that is a single number."""
        w = zip(self.sampled.names, np.moveaxis(draws["w"], -1, 0), strict=True)
        return {name: x for name, x in draws.items() if x.ndim < draws["w"].ndim} | dict(w)
