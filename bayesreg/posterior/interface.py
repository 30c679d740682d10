"""What any posterior can be asked."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Flags, Floats, Integers, Matrix
from bayesreg.errors import BayesregError
from bayesreg.exact.summary.summary import Summary, summarise
from bayesreg.posterior.inputs import Inputs, with_formula
from bayesreg.posterior.loo import Loo, rows_by_level
from bayesreg.posterior.marginals import GaussianMixture, Marginals
from bayesreg.specification.description import Description
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Rows
from bayesreg.tables.dataset import known_data
from bayesreg.tables.sources import open_following


class Posterior(ABC):
    """p(w, θ | t), for M coefficients w and the hyperparameters θ.

    Draws are dicts of arrays (S, ...) by name, as in `Unknowns`.
    """

    description: Description
    design: AnyDesign
    resolved: ResolvedModel
    row_summary: Summary
    forget: float | None = None  # The latest factor of forgetting, if any was ever applied.

    # What it rests on.

    @cached_property
    def inputs(self) -> Inputs:
        """A refusal, if the model has no formula."""
        blocks = [block.columns.ravel() for block in self.resolved.blocks if block.hyperparameters]
        learned = [j for each in blocks for j in each.tolist()]
        return Inputs(with_formula(self.design), self.row_summary, learned)

    @property
    @abstractmethod
    def kept_rows(self) -> Rows | None:
        """The fitted rows, if it holds them. Under correlated noise it always does."""

    def fitted_rows(self, data: Any, target: Any = None, weights: Any = None) -> Rows:
        """The fitted rows. Any data that are given must be those rows."""
        kept = self.kept_rows
        if data is None and kept is not None:
            return kept
        if data is None:
            raise BayesregError("This fit does not keep its rows. Pass the data that it fitted.")
        rows, summary = known_data(self.design, data, target, weights).rows(), self.row_summary
        keep_rows = bool(summary.cells and summary.cells.keeps_rows)
        if not summary.matches(summarise(rows, keep_rows=keep_rows)):
            counts = f"there are {len(rows):,}, not {summary.rows:,}"
            cause = "their values differ" if len(rows) == summary.rows else counts
        elif kept is not None and kept.series and not _same_places(kept, rows):
            cause = "their order or their times differ, which matters to correlated noise"
        else:
            return rows
        raise BayesregError(
            f"These are not the rows that were fitted: {cause}. "
            "Pass all the rows as they were fitted, those of any updates included."
        )

    @property
    def title(self) -> str:
        return "Posterior"

    @property
    def method(self) -> list[str]:
        """Lines that say how the numbers were found, if the title does not."""
        return []

    @cached_property
    def names(self) -> pd.Index:
        """Of the entries of w."""
        return pd.Index(self.design.layout.names, name="term")

    @property
    def from_data(self) -> bool:
        """Whether the rows decided any prior or basis."""
        return self.resolved.from_data or bool(getattr(self.design, "placements", None))

    def refuse_forgetful(self, what: str) -> None:
        if self.forget is not None:
            raise BayesregError(
                f"A fit made with forget= has no {what}, since its rows count only in part. "
                "Fit the rows again without forgetting."
            )

    # Moments and quantiles.

    @abstractmethod
    def linear(self, matrix: Matrix, offset: Floats | None = None) -> Marginals:
        """Of each entry of matrix @ w + offset, for a matrix (N, M)."""

    def coefficients(self, columns: Integers | slice = slice(None)) -> Marginals:
        """Of some entries of w."""
        return self.linear(self.resolved.unit_rows[columns])

    @cached_property
    def coefficient_means(self) -> Floats:
        """E[w], (M,)."""
        return self.coefficients().mean

    @abstractmethod
    def covariance(self) -> Floats:
        """Cov[w], (M, M)."""

    @abstractmethod
    def other_unknowns(self) -> Mapping[str, Marginals]:
        """Of each unknown beside w, with N = 1, by its name in a summary."""

    @abstractmethod
    def effective_parameters(self, columns: Integers) -> Marginals | None:
        """How many of some coefficients the rows determine, if the model allows such a count."""

    # Draws, all of equal weight.

    @property
    @abstractmethod
    def draw_count(self) -> int:
        """How many draws an answer rests on, if it takes any."""

    @abstractmethod
    def sample(
        self, count: int | None = None, columns: Integers | None = None, seed: int = 0
    ) -> dict[str, Floats]:
        """Every unknown, with w in all or some `columns`. A seed gives the same draws for any.

        There are `draw_count` by default, and a sampler gives at most what it has.
        """

    @cached_property
    def theta_draws(self) -> Mapping[str, Floats]:
        """`draw_count` draws of the hyperparameters."""
        return self.sample(columns=np.arange(0))

    # New rows.

    def lacks_weights(self, rows: Rows) -> bool:
        """Whether some rows have no row weights, though the fitted rows had."""
        return rows.weights is None and self.row_summary.weighted

    def extrapolated(self, rows: Rows) -> Flags:
        """Which rows have a numeric input outside its range, or a level that is new."""
        low, high = self.row_summary.low, self.row_summary.high
        outside: Flags = ((rows.inputs < low) | (rows.inputs > high)).any(axis=1)
        for levels in rows.unseen.values():
            outside |= levels != ""
        return outside

    def predictive(self, rows: Rows) -> tuple[Marginals, Marginals]:
        """Of the expected response, and of a new observation, at each row."""
        curve, observation = self._predictive(rows)
        if self.lacks_weights(rows):
            # Correlated noise is forecast in proportion to its sd, so that moves the mean too.
            unknown = np.full((1, len(rows)), np.nan)
            means = unknown if rows.series else curve.mean[None]
            return curve, GaussianMixture(np.ones(1), means, unknown)
        return curve, observation

    @abstractmethod
    def _predictive(self, rows: Rows) -> tuple[Marginals, Marginals]: ...

    @abstractmethod
    def joint_covariance(self, rows: Rows, noise: bool) -> Floats:
        """Of the expected response at the rows, or with `noise` of new observations, (N, N)."""

    # Scores.

    @property
    def log_evidence(self) -> float:
        """log p(t); NaN if the priors are improper or the engine does not give it."""
        return np.nan

    def loo(self, data: Any, target: Any, weights: Any, leave_out: str | None) -> Loo:
        """`loo_of`, for the data as a user gives them."""
        self.refuse_forgetful("leave-one-out")
        if leave_out is not None and data is not None and self.design.formula:
            data = open_following(self.design.conventions, data)  # A stream opens only once.
        return self.loo_of(self.fitted_rows(data, target, weights), leave_out, data)

    def loo_of(self, rows: Rows, leave_out: str | None = None, data: Any = None) -> Loo:
        """Leave out each fitted row, or each level of a column, which may be read from `data`."""
        index, groups, counts = rows.index, None, rows.response.counts
        if leave_out is not None:
            levels = rows_by_level(self.design, rows, leave_out, data)
            index, groups, counts = pd.Index([*levels], name=leave_out), [*levels.values()], None
        elpd, pit, *pareto_k = self._left_out(rows, groups)
        return Loo(
            pd.Series(elpd * (1 if counts is None else counts), index, name="elpd"),
            pd.Series(pit, index, name="pit"),
            self.from_data,
            pareto_k=pd.Series(pareto_k[0], index, name="k") if pareto_k else None,
            leave_out=leave_out,
            counts=counts,
            correlated=bool(self.resolved.noise.correlation) and leave_out is None,
        )

    @abstractmethod
    def _left_out(self, rows: Rows, groups: Sequence[Integers] | None) -> Floats:
        """The elpd, the PIT and any Pareto k of each row in turn, or of each group of positions."""


def _same_places(kept: Rows, given: Rows) -> bool:
    """Whether each response lies at the same place in both, whatever the order of the rows."""
    tables = []
    for rows in (kept, given):
        assert rows.series is not None
        table = np.column_stack([rows.less_offset, rows.series.places, rows.series.codes])
        tables.append(table[np.lexsort(table.T)])
    return np.allclose(tables[0], tables[1], rtol=1e-12, atol=0)
