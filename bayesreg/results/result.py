"""The questions that an exact fit and sampled draws both answer."""

import os
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.answers.marginals import Marginals, central, described
from bayesreg.common import display
from bayesreg.common.arrays import Flags, Floats, Labels
from bayesreg.common.threads import by_blocks
from bayesreg.common.validation import finite
from bayesreg.errors import BayesregError, listing, suggestion
from bayesreg.results.questions import Questions
from bayesreg.specification.description import Description
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.design.table import Design
from bayesreg.specification.priors.resolved import Population, Priors
from bayesreg.specification.rows import Rows, concatenate, locate
from bayesreg.tables.dataset import new_rows

MAX_JOINT_ROWS = 10_000


@dataclass(frozen=True, eq=False)
class Loo:
    """Leave-one-out cross-validation: elpd = Σ log p(tᵢ | the other rows).

    `pointwise` holds each row's term, and `pit` each P(new tᵢ ≤ tᵢ | the other rows), both (N,)
    and labelled by row. `pareto_k` is there for PSIS alone. The priors and the basis are held
    fixed; `from_data` says whether they were taken from all the rows.
    """

    pointwise: pd.Series
    pit: pd.Series
    from_data: bool
    pareto_k: pd.Series | None = field(default=None, kw_only=True)

    @property
    def elpd(self) -> float:
        return float(self.pointwise.sum(skipna=False))

    @property
    def se(self) -> float:
        """√(N var(pointwise)), the standard error of `elpd`."""
        if not np.isfinite(self.elpd):
            return np.nan
        return float(np.sqrt(len(self.pointwise) * self.pointwise.var(ddof=0)))

    def __repr__(self) -> str:
        method = "Exact" if self.pareto_k is None else "PSIS"
        elpd, se = (display.to_spread(value, self.se) for value in (self.elpd, self.se))
        text = f"{method} leave-one-out over {len(self.pointwise):,} rows: elpd {elpd} ± {se}."
        if self.pareto_k is not None and (unsure := int((self.pareto_k > 0.7).sum())):
            text += f" It is unreliable in {unsure} row(s), where Pareto k is above 0.7."
        if self.from_data:
            text += " The default priors or the basis came from all the rows, and were held fixed."
        return text


class Result(Questions):
    """A posterior. Subclasses supply distributions; the tables are all made here."""

    description: Description
    design: AnyDesign
    resolved_priors: Priors

    @property
    def model(self) -> Any:
        """The user's whole `Model`. Its class lies above this package, so it has no name here."""
        return self.description

    @property
    @abstractmethod
    def input_range(self) -> tuple[Floats, Floats]:
        """The least and the greatest of each numeric input in the training rows."""

    @property
    @abstractmethod
    def input_means(self) -> Floats | None:
        """The mean of each numeric input in the training rows, if it is known."""

    @property
    @abstractmethod
    def _title(self) -> str: ...

    @property
    @abstractmethod
    def rows_used(self) -> int:
        """How many rows the posterior rests on."""

    @property
    @abstractmethod
    def rows_dropped(self) -> int:
        """How many rows were left out because they miss a value that the model uses."""

    @abstractmethod
    def linear(self, matrix: Floats) -> Marginals:
        """The posterior of each entry of matrix @ w, for a matrix (N, M)."""

    @abstractmethod
    def other_unknowns(self) -> Mapping[str, Marginals]:
        """The posterior of each unknown beside w, with N = 1: sigma first."""

    @abstractmethod
    def predictive(self, rows: Rows) -> tuple[Marginals, Marginals]:
        """The posterior of the curve wᵀφ, and of a new observation, at each row."""

    @abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> dict[str, Floats]:
        """Draws (count, ...) of every unknown, by name. A sampler gives at most all that it has."""

    @abstractmethod
    def _covariance(self) -> Floats:
        """Of w, (M, M)."""

    @abstractmethod
    def joint_covariance(self, rows: Rows, noise: bool) -> Floats:
        """Of the curve at the rows, or with `noise` of new observations there, (N, N)."""

    @abstractmethod
    def _r2_draws(self) -> Floats:
        """Draws of var(Φw) / (var(Φw) + the mean noise variance)."""

    @property
    def names(self) -> pd.Index:
        return pd.Index(self.design.layout.names, name="term")

    @property
    def from_data(self) -> bool:
        return self.resolved_priors.from_data or bool(getattr(self.design, "placements", None))

    @property
    def priors(self) -> dict[str, str]:
        """The priors in force, defaults included, by what each is a prior on."""
        return self.resolved_priors.described()

    @property
    def mean(self) -> pd.Series:
        """E[w], (M,). With known noise and a Gaussian prior, it is also the MAP estimate."""
        return pd.Series(self.linear(np.eye(len(self.names))).mean, self.names, name="mean")

    @property
    def cov(self) -> pd.DataFrame:
        """Cov[w], (M, M)."""
        return pd.DataFrame(self._covariance(), self.names, self.names)

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """The mean, sd and central interval of each weight, then of σ and the other unknowns.

        >>> import bayesreg as br
        >>> fit = br.Model("y ~ 1", prior=br.Flat(), noise=br.Known(sd=2)).fit({"y": [1, 2, 4, 5]})
        >>> fit.summary().round(2).loc["Intercept"].to_dict()
        {'mean': 3.0, 'sd': 1.0, 'lower': 1.04, 'upper': 4.96}
        """
        others = self.other_unknowns()
        parts = [self.linear(np.eye(len(self.names))), *others.values()]
        columns = np.concatenate([described(part, prob) for part in parts], axis=1)
        index = pd.Index([*self.names, *others], name="term")
        return pd.DataFrame(columns.T, index, ["mean", "sd", "lower", "upper"])

    def contrast(
        self, terms: str | Mapping[str, float], *, above: float = 0.0, prob: float = 0.95
    ) -> pd.Series:
        """The posterior of Σ cⱼwⱼ, and the `probability` that it exceeds `above`.

        `terms` is one column's name, or a dict of coefficients cⱼ by name.

        >>> import bayesreg as br
        >>> fit = br.Model("y ~ 1", prior=br.Flat(), noise=br.Known(sd=2)).fit({"y": [1, 2, 4, 5]})
        >>> print(fit.contrast("Intercept", above=2)["probability"].round(3))
        0.841
        """
        names, row = list(self.names), np.zeros((1, len(self.names)))
        if not isinstance(terms, str | Mapping | pd.Series):
            raise BayesregError("A contrast is a weight's name, or a dict like {'a': 1, 'b': -1}.")
        for name, coefficient in ({terms: 1} if isinstance(terms, str) else dict(terms)).items():
            if name not in names:
                raise BayesregError(
                    f"There is no weight named {name!r}.{suggestion(str(name), names)} Give one "
                    f"of {listing(names)}, or a dict of coefficients like {{'a': 1, 'b': -1}}."
                )
            row[0, names.index(name)] = finite(coefficient, f"The coefficient of {name!r}")
        if not row.any():
            raise BayesregError("A contrast needs at least one coefficient that is not zero.")
        # The lower tail of the negation keeps a tiny probability's digits.
        chance = self.linear(-row).cdf(np.array([-finite(above, "above")]))
        values = np.append(described(self.linear(row), prob), chance)
        return pd.Series(values, ["mean", "sd", "lower", "upper", "probability"])

    def r2(self, prob: float = 0.95) -> pd.Series:
        """Bayesian R² = var(Φw) / (var(Φw) + σ²) over the training rows, from posterior draws."""
        draws = self._r2_draws()
        values = [draws.mean(), draws.std(), *np.quantile(draws, central(prob))]
        return pd.Series(values, ["mean", "sd", "lower", "upper"], name="r2")

    def predict(self, new: Any, prob: float | None = 0.95, *, weights: Any = None) -> pd.DataFrame:
        """Predict new rows: one row out for each row in, in order, NaN where an input is missing.

        `mean`, `sd`, `lower` and `upper` describe a new observation, and the `curve_` columns
        wᵀφ alone. `extrapolated` marks rows outside the training range. For a response like
        log(y), the `original_` columns give the median and the interval of y itself.
        `prob=None` leaves out the intervals. `weights` (N,) goes with a design matrix.

        >>> import bayesreg as br
        >>> model = br.Model("y ~ x", prior=br.Flat(), noise=br.Known(sd=1))
        >>> fit = model.fit({"x": [0, 1, 2], "y": [1, 3, 5]})
        >>> fit.predict({"x": [1, 3]})[["mean", "sd", "extrapolated"]].round(2).values.tolist()
        [[3.0, 1.15, False], [7.0, 1.83, True]]
        """
        return labelled_like(new, pd.concat(self.prediction_chunks(new, prob, weights)))

    def prediction_chunks(
        self, new: Any, prob: float | None, weights: Any
    ) -> Iterator[pd.DataFrame]:
        """The rows of `predict`, piece by piece."""
        for rows, complete, index in new_rows(self.design, new, weights):
            columns = predictive_columns(*self.predictive(rows), prob, self.response_inverse)
            yield prediction_table(columns, self.extrapolated(rows), complete, index)

    @property
    def response_inverse(self) -> Callable[[Floats], Floats] | None:
        return self.design.formula.inverse if isinstance(self.design, Design) else None

    def _populations(self, rows: Rows) -> Iterator[tuple[str, Labels, Population]]:
        """For each group with new levels: the term, the rows' levels, and where they come from."""
        for term, levels in rows.unseen.items():
            if not (unseen := np.flatnonzero(levels != "")).size:
                continue
            if (
                population := self.resolved_priors.population(self.design.layout.pooled[term])
            ) is None:
                raise BayesregError(
                    f"The level {str(levels[unseen[0]])!r} at {locate(rows.index, unseen[0])} is "
                    f"new to {term}, whose prior describes no population to draw it from. "
                    "Give all its levels one Normal prior, or keep the default."
                )
            yield term, levels, population

    def extrapolated(self, rows: Rows) -> Any:
        low, high = self.input_range
        outside = by_blocks(
            lambda these: ((rows.inputs[these] < low) | (rows.inputs[these] > high)).any(axis=1),
            len(rows),
            len(low) // 8,  # A flag takes an eighth of a number's room.
        )
        for levels in rows.unseen.values():
            outside |= levels != ""
        return outside

    def predict_cov(self, new: Any, *, noise: bool = True, weights: Any = None) -> pd.DataFrame:
        """The joint covariance (N, N) of new observations: Φ Cov[w] Φᵀ + E[σ²] I.

        With `noise=False` it is that of the curve. Rows that miss an input hold NaN.
        """
        pieces, count = [], 0
        for piece in new_rows(self.design, new, weights):
            pieces.append(piece)
            if (count := count + len(piece[1])) > MAX_JOINT_ROWS:
                raise BayesregError(
                    f"A joint covariance is limited to {MAX_JOINT_ROWS:,} rows. Pass fewer."
                )
        parts, flags, labels = zip(*pieces, strict=True)
        complete, index = np.concatenate(flags), labels[0].append(list(labels[1:]))
        rows, joint = concatenate(parts), np.full((count, count), np.nan)
        joint[np.ix_(complete, complete)] = self.joint_covariance(rows, bool(noise))
        table = labelled_like(new, pd.DataFrame(joint, index))
        return table.set_axis(table.index, axis="columns")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, for `bayesreg.load`. If that fails, an earlier file stays whole."""
        from bayesreg.results.saving import save

        save(self, path)

    def _heading(self) -> str:
        dropped = f", {self.rows_dropped:,} dropped as incomplete" if self.rows_dropped else ""
        subject = self.description.formula or "a design matrix"
        return f"{self._title} of {subject} ({self.rows_used:,} rows{dropped})"

    def display_parts(self, prob: float = 0.95) -> tuple[str, pd.DataFrame, dict[str, str]]:
        priors = dict(islice(self.priors.items(), 20))
        if (more := len(self.priors) - len(priors)) > 0:
            priors["…"] = f"{more} more in .priors"
        title = f"{self._heading()}, with {100 * prob:g}% intervals"
        return title, display.rounded(self.summary(prob)), priors

    def __repr__(self) -> str:
        return display.as_text(*self.display_parts())

    def _repr_html_(self) -> str:
        return display.as_html(*self.display_parts())


def predictive_columns(
    curve: Marginals,
    observation: Marginals,
    prob: float | None,
    inverse: Callable[[Floats], Floats] | None,
) -> dict[str, Floats]:
    if prob is None:
        return {"mean": observation.mean, "sd": observation.sd, "curve_sd": curve.sd}
    columns = {"mean": observation.mean, "sd": observation.sd}
    columns["lower"], columns["upper"] = observation.quantiles(central(prob))
    columns["curve_sd"] = curve.sd
    columns["curve_lower"], columns["curve_upper"] = curve.quantiles(central(prob))
    if inverse:
        with np.errstate(over="ignore"):
            columns["original_median"] = inverse(observation.quantiles([0.5])[0])
            columns["original_lower"] = inverse(columns["lower"])
            columns["original_upper"] = inverse(columns["upper"])
    return columns


def prediction_table(
    columns: Mapping[str, Floats], outside: Any, complete: Flags, index: pd.Index | None
) -> pd.DataFrame:
    """Lay the complete rows' predictions among all the rows."""
    table = {**columns, "extrapolated": outside}
    for name, values in table.items() if not complete.all() else ():
        table[name] = np.full(len(complete), False if values is outside else np.nan)
        table[name][complete] = values
    return pd.DataFrame(table, index, copy=False)


def labelled_like(new: Any, table: pd.DataFrame) -> pd.DataFrame:
    """Give predictions the index of the user's frame, or else 0, 1, …, so that they line up."""
    return table.set_axis(new.index if isinstance(new, pd.DataFrame) else pd.RangeIndex(len(table)))
