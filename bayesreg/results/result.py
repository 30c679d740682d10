"""The questions that an exact fit and sampled draws both answer."""

import os
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from itertools import islice
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.sparse import eye_array

from bayesreg.common import display
from bayesreg.common.arrays import Flags, Floats, Integers, Matrix
from bayesreg.common.limits import MAX_COLUMNS
from bayesreg.common.threads import by_blocks
from bayesreg.common.validation import finite
from bayesreg.errors import BayesregError, listing, suggestion, warn
from bayesreg.questions.marginals import COLUMNS, Marginals, MeansOnly, Shifted, central, described
from bayesreg.results.forecasts import Piece, placed_after
from bayesreg.results.groups import effect_columns
from bayesreg.results.noise_doubts import warn_of_unknown_noise
from bayesreg.results.predictions import labelled_like, prediction_table, predictive_columns
from bayesreg.results.printing import noise_lines, printed
from bayesreg.results.questions import Questions
from bayesreg.specification.description import Description
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.design.table import Design
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Rows, concatenate
from bayesreg.tables.dataset import new_rows

MAX_JOINT_ROWS = 10_000


class Result(Questions):
    """A posterior. Subclasses supply distributions; the tables are all made here."""

    __public__: ClassVar[tuple[str, ...]] = (
        *("summary", "mean", "cov", "contrast", "group_effects", "r2", "predict", "predict_cov"),
        *("loo", "to_arviz", "save", "model", "priors", "rows_used", "rows_dropped"),
    )

    description: Description
    design: AnyDesign
    resolved_priors: ResolvedModel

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
    def two_valued(self) -> Flags:
        """Which numeric inputs take no value but the two ends of their range."""

    @property
    @abstractmethod
    def weighted(self) -> bool:
        """Whether the training rows had row weights."""

    @property
    @abstractmethod
    def _title(self) -> str: ...

    @property
    def _method(self) -> list[str]:
        """Lines that say how the numbers were found, if the title does not."""
        return []

    @property
    @abstractmethod
    def rows_used(self) -> int:
        """How many rows the posterior rests on."""

    @property
    @abstractmethod
    def rows_dropped(self) -> int:
        """How many rows were left out because they miss a value that the model uses."""

    @property
    @abstractmethod
    def correlated_rows(self) -> Rows | None:
        """The fitted rows, if their noise is correlated."""

    @abstractmethod
    def linear(self, matrix: Matrix) -> Marginals:
        """The posterior of each entry of matrix @ w, for a matrix (N, M)."""

    @abstractmethod
    def other_unknowns(self) -> Mapping[str, Marginals]:
        """The posterior of each unknown beside w, with N = 1: sigma first."""

    @abstractmethod
    def _predictive(self, rows: Rows) -> tuple[Marginals, Marginals]:
        """`predictive`, less any offset."""

    @abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> dict[str, Floats]:
        """Draws (count, ...) of every unknown, by name. A sampler gives at most all that it has."""

    @property
    @abstractmethod
    def _theta_draws(self) -> Mapping[str, Floats]:
        """Some draws of the hyperparameters, by name. They take no work on w."""

    @abstractmethod
    def _covariance(self) -> Floats:
        """Of w, (M, M)."""

    @abstractmethod
    def joint_covariance(self, rows: Rows, noise: bool) -> Floats:
        """Of the curve at the rows, or with `noise` of new observations there, (N, N)."""

    @abstractmethod
    def _r2_draws(self, groups: bool) -> Floats:
        """Draws of var(Φw) / (var(Φw) + the mean noise variance), as `r2` defines it."""

    @abstractmethod
    def effective_parameters(self, columns: Integers) -> Marginals | None:
        """How many of some coefficients the rows determine, if the priors allow such a count."""

    @cached_property
    def names(self) -> pd.Index:
        return pd.Index(self.design.layout.names, name="term")

    def coefficients(self, columns: Integers | slice = slice(None)) -> Marginals:
        """The posterior of some entries of w."""
        return self.linear(eye_array(len(self.names), format="csr")[columns])

    def predictive(self, rows: Rows) -> tuple[Marginals, Marginals]:
        """The posterior of the curve, and of a new observation, at each row."""
        curve, observation = self._predictive(rows)
        if self.weighted and rows.weights is None:
            # Correlated noise is foreseen in proportion to its sd, so that moves the mean too.
            observation = MeansOnly(np.full(len(rows), np.nan) if rows.series else curve.mean)
        if rows.offset is None:
            return curve, observation
        return Shifted(curve, rows.offset), Shifted(observation, rows.offset)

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
        return pd.Series(self._mean, self.names, name="mean", copy=True)

    @cached_property
    def _mean(self) -> Floats:
        return self.coefficients().mean

    @property
    def cov(self) -> pd.DataFrame:
        """Cov[w], (M, M)."""
        if len(self.names) > MAX_COLUMNS:
            raise BayesregError(
                f"cov is limited to {MAX_COLUMNS:,} coefficients, and this model has "
                f"{len(self.names):,}. Use summary for their sds, contrast for a combination of "
                "them, or predict_cov for the curve at some rows."
            )
        return pd.DataFrame(self._covariance(), self.names, self.names)

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """The mean, sd and central interval of each coefficient, then of σ and other unknowns.

        >>> import bayesreg as br
        >>> fit = br.Model("y ~ 1", prior=br.Flat(), noise=br.Known(sd=2)).fit({"y": [1, 2, 4, 5]})
        >>> fit.summary().round(2).loc["Intercept"].to_dict()
        {'mean': 3.0, 'sd': 1.0, 'lower': 1.04, 'upper': 4.96}
        """
        return self.summary_of(slice(None), prob)

    def summary_of(self, columns: Integers | slice, prob: float) -> pd.DataFrame:
        """The rows of `summary` for some coefficients, and for all the other unknowns."""
        others = self.other_unknowns()
        parts = [self.coefficients(columns), *others.values()]
        values = np.concatenate([described(part, prob) for part in parts], axis=1)
        index = self.names[columns].append(pd.Index(list(others), dtype=str)).rename("term")
        return pd.DataFrame(values.T, index, COLUMNS)

    def group_effects(self, group: str, prob: float = 0.95) -> pd.DataFrame:
        """How far each level of a group lies from the average one: `mean sd lower upper`.

        For (1 | g) there is a row for each level. With slopes, as in (x | g), there is a row for
        each level and effect. Add the plain coefficient to get a level's own intercept or slope.

        >>> import bayesreg as br
        >>> model = br.Model("y ~ (1 | g)", noise=br.Known(sd=0.01))
        >>> fit = model.fit({"g": list("abc"), "y": [1, 2, 6]})
        >>> fit.group_effects("g")["mean"].round().to_dict()
        {'a': -2.0, 'b': -1.0, 'c': 3.0}
        """
        columns, index = effect_columns(self.design.layout, group)
        return pd.DataFrame(described(self.coefficients(columns), prob).T, index, COLUMNS)

    def contrast(
        self, terms: str | Mapping[str, float], *, above: float = 0.0, prob: float = 0.95
    ) -> pd.Series:
        """The posterior of Σ cⱼwⱼ, and the `probability` that it exceeds `above`.

        `terms` is one coefficient's name, or a dict of factors cⱼ by name.

        >>> import bayesreg as br
        >>> fit = br.Model("y ~ 1", prior=br.Flat(), noise=br.Known(sd=2)).fit({"y": [1, 2, 4, 5]})
        >>> print(fit.contrast("Intercept", above=2)["probability"].round(3))
        0.841
        """
        names, row = list(self.names), np.zeros((1, len(self.names)))
        if not isinstance(terms, str | Mapping | pd.Series):
            raise BayesregError("Give a coefficient's name, or a dict like {'a': 1, 'b': -1}.")
        for name, coefficient in ({terms: 1} if isinstance(terms, str) else dict(terms)).items():
            if name not in names:
                raise BayesregError(
                    f"There is no coefficient named {name!r}.{suggestion(str(name), names)} Give "
                    f"one of {listing(names)}, or a dict of factors like {{'a': 1, 'b': -1}}."
                )
            row[0, names.index(name)] = finite(coefficient, f"The coefficient of {name!r}")
        if not row.any():
            raise BayesregError("A contrast needs at least one coefficient that is not zero.")
        # The lower tail of the negation keeps a tiny probability's digits.
        chance = self.linear(-row).cdf(np.array([-finite(above, "above")]))
        values = np.append(described(self.linear(row), prob), chance)
        return pd.Series(values, ["mean", "sd", "lower", "upper", "probability"])

    def r2(self, prob: float = 0.95, *, groups: bool = True) -> pd.Series:
        """Bayesian R² = var(η) / (var(η) + σ²) over the training rows, for η = Φw + offset.

        With `groups=False`, the numerator leaves out the groups' effects: it is the share of the
        variance that the curve of the average group explains.
        """
        if not self.rows_used:
            raise BayesregError("R² describes the training rows, and there are none.")
        draws = self._r2_draws(groups)
        values = [draws.mean(), draws.std(), *np.quantile(draws, central(prob))]
        return pd.Series(values, ["mean", "sd", "lower", "upper"], name="r2")

    def predict(
        self, new: Any, prob: float | None = 0.95, *, weights: Any = None, groups: bool = True
    ) -> pd.DataFrame:
        """Predict new rows: one row out for each row in, in order, NaN where an input is missing.

        `mean`, `sd`, `lower` and `upper` describe a new observation, and the `curve_` columns
        wᵀφ alone. `extrapolated` marks rows outside the training range. For a response like
        log(y), the `original_` columns give the median and the interval of y itself.
        `prob=None` leaves out the intervals. `weights` (N,) goes with a design matrix. If the
        fit had row weights and the new rows have none, a new observation's spread is NaN.

        A level that the fit never saw gets the spread of its group's population. `groups=False`
        predicts for the average group, whose effects are zero, and needs no group's column.

        Correlated noise is foreseen from the fitted rows of the same series, which forecasts and
        fills gaps. `mean` then includes that noise, and `curve_mean` does not.

        >>> import bayesreg as br
        >>> model = br.Model("y ~ x", prior=br.Flat(), noise=br.Known(sd=1))
        >>> fit = model.fit({"x": [0, 1, 2], "y": [1, 3, 5]})
        >>> fit.predict({"x": [1, 3]})[["mean", "sd", "extrapolated"]].round(2).values.tolist()
        [[3.0, 1.15, False], [7.0, 1.83, True]]
        """
        # A list, so that warnings point at the caller and not into pandas.
        chunks = list(self.prediction_chunks(new, prob, weights, groups))
        return labelled_like(new, pd.concat(chunks))

    def prediction_chunks(
        self, new: Any, prob: float | None, weights: Any, groups: bool = True
    ) -> Iterator[pd.DataFrame]:
        """The rows of `predict`, piece by piece."""
        correlated, inverse = self.correlated_rows is not None, self.response_inverse
        curve, warned, told = self.resolved_priors.noise.curve, False, False
        for rows, complete, index in self.rows_to_predict(new, weights, groups):
            if self.weighted and rows.weights is None and not told:
                told = _warn_of_absent_weights(self.description.weights)
            if curve and not warned:
                warned = warn_of_unknown_noise(curve, self._theta_draws["gamma"], rows)
            columns = predictive_columns(*self.predictive(rows), prob, inverse, correlated)
            yield prediction_table(columns, self.extrapolated(rows), complete, index)

    def rows_to_predict(self, new: Any, weights: Any, groups: bool = True) -> Iterator[Piece]:
        """New rows piece by piece, placed after the fitted ones if the noise is correlated."""
        pieces = new_rows(self.design, new, weights, groups=groups)
        if (fitted := self.correlated_rows) is None or not self.description.correlation:
            return pieces
        return placed_after(self.description.correlation, self.resolved_priors, fitted, pieces)

    @property
    def response_inverse(self) -> Callable[[Floats], Floats] | None:
        return self.design.formula.inverse if isinstance(self.design, Design) else None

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
        """The joint covariance (N, N) of new observations: Φ Cov[w] Φᵀ + E[R].

        Correlated noise is conditioned on the fitted rows, as in `predict`.
        With `noise=False` it is that of the curve. Rows that miss an input hold NaN.
        """
        pieces, count = [], 0
        read = self.rows_to_predict if noise else partial(new_rows, self.design, curve_only=True)
        for piece in read(new, weights):
            pieces.append(piece)
            if (count := count + len(piece[1])) > MAX_JOINT_ROWS:
                raise BayesregError(
                    f"A joint covariance is limited to {MAX_JOINT_ROWS:,} rows. Pass fewer."
                )
        parts, flags, labels = zip(*pieces, strict=True)
        complete, index = np.concatenate(flags), labels[0].append(list(labels[1:]))
        rows, joint = concatenate(parts), np.full((count, count), np.nan)
        joint[np.ix_(complete, complete)] = self.joint_covariance(rows, bool(noise))
        if noise and self.weighted and rows.weights is None:
            _warn_of_absent_weights(self.description.weights)
            joint[... if rows.series else np.diag_indices(count)] = np.nan
        table = labelled_like(new, pd.DataFrame(joint, index))
        return table.set_axis(table.index, axis="columns")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, for `bayesreg.load`. If that fails, an earlier file stays whole."""
        from bayesreg.results.saving import save

        save(self, path)

    def display_parts(
        self, prob: float = 0.95
    ) -> tuple[str, pd.DataFrame, list[str], dict[str, str]]:
        """A title, a table of text, lines to go below it, and the priors."""
        dropped = f", {self.rows_dropped:,} dropped as incomplete" if self.rows_dropped else ""
        subject = self.description.formula or "a design matrix"
        title = f"{self._title} of {subject} ({self.rows_used:,} rows{dropped})"
        shown, lines = printed(self.design.layout, self.effective_parameters, prob)
        lines += noise_lines(self.description, self.resolved_priors.noise)
        priors = dict(islice(self.priors.items(), 20))
        if (more := len(self.priors) - len(priors)) > 0:
            priors["…"] = f"{more} more in .priors"
        table = display.rounded(self.summary_of(shown, prob))
        return f"{title}, with {100 * prob:g}% intervals", table, lines + self._method, priors

    def __repr__(self) -> str:
        return display.as_text(*self.display_parts())

    def _repr_html_(self) -> str:
        return display.as_html(*self.display_parts())


def _warn_of_absent_weights(column: str | None) -> bool:
    remedy = f"Add the column {column!r}" if column else "Give weights="
    warn(
        "The fit has row weights and the new rows have none, so the spread of a new observation "
        f"is unknown, and is NaN. The curve's is given. {remedy}, with each new row's weight."
    )
    return True
