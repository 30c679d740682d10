"""The public methods that an exact fit and sampled draws share. Each hands over to a question."""

import os
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic

import pandas as pd
from typing_extensions import TypeVar

from bayesreg.common import display
from bayesreg.common.arrays import Floats
from bayesreg.common.validation import check_kind
from bayesreg.posterior import predictions
from bayesreg.posterior.interface import Posterior
from bayesreg.posterior.loo import Loo
from bayesreg.questions import explained, inversion, means, next_runs, optimum, parameters, smooths
from bayesreg.results.printing import display_parts
from bayesreg.specification.description import Description

type InputNames = str | Sequence[str]
type At = Mapping[str, Any] | None

# `Model` lies above this package, so a result is generic in it: `Model.fit` gives a `Fit[Model]`.
M = TypeVar("M", bound=Description, default=Description, covariant=True)
P = TypeVar("P", bound=Posterior, default=Posterior, covariant=True)


def posterior_of(result: "Result[Description, P]") -> P:
    """The posterior behind a user's result. All the layers above work with that."""
    check_kind(result, Result, "The result", "a posterior, from Model.fit or Model.sample")
    return result._posterior


@dataclass(frozen=True, eq=False, repr=False)
class Result(display.Printable, Generic[M, P]):
    """The posterior of a `model`, given some rows."""

    model: M
    _posterior: P

    @property
    def rows_used(self) -> int:
        """How many rows the posterior rests on."""
        return self._posterior.row_summary.rows

    @property
    def rows_dropped(self) -> int:
        """How many rows were left out because they miss a value that the model uses."""
        return self._posterior.row_summary.dropped

    @property
    def priors(self) -> dict[str, str]:
        """The priors in force, defaults included, by what each is a prior on."""
        return self._posterior.resolved.described()

    @property
    def mean(self) -> pd.Series:
        """E[w], (M,). With known noise and a Gaussian prior, it is also the MAP estimate."""
        posterior = self._posterior
        return pd.Series(posterior.coefficient_means, posterior.names, name="mean", copy=True)

    @property
    def cov(self) -> pd.DataFrame:
        """Cov[w], (M, M)."""
        return parameters.covariance(self._posterior)

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """The mean, sd and central interval of each coefficient, then of σ and other unknowns.

        >>> import bayesreg as br
        >>> fit = br.Model("y ~ 1", prior=br.Flat(), noise=br.Known(sd=2)).fit({"y": [1, 2, 4, 5]})
        >>> fit.summary().round(2).loc["Intercept"].to_dict()
        {'mean': 3.0, 'sd': 1.0, 'lower': 1.04, 'upper': 4.96}
        """
        return parameters.summary_of(self._posterior, slice(None), prob)

    def group_effects(self, group: str, prob: float = 0.95) -> pd.DataFrame:
        """How far each level of a group lies from the average one: `mean sd lower upper`.

        For (1 | g) there is a row for each level. With slopes, as in (x | g), there is a row for
        each level and effect. Add the fixed coefficient to get a level's own intercept or slope.

        >>> import bayesreg as br
        >>> model = br.Model("y ~ (1 | g)", noise=br.Known(sd=0.01))
        >>> fit = model.fit({"g": list("abc"), "y": [1, 2, 6]})
        >>> fit.group_effects("g")["mean"].round().to_dict()
        {'a': -2.0, 'b': -1.0, 'c': 3.0}
        """
        return parameters.group_effects(self._posterior, group, prob)

    def heterogeneity(self, prob: float = 0.95) -> pd.DataFrame:
        """For a meta-analysis, with `noise=Known(sd="se")`: how much the true effects differ.

        `tau` is their sd about the formula's curve. `I2` is τ²/(τ² + v), where v is the sampling
        variance of a typical study. Without moderators, `new study` is the true effect in one more
        study; with them, `predict` a new level and read the `curve_` columns.

        >>> import bayesreg as br
        >>> trials = {"study": list("abcd"), "y": [0.1, 0.9, 0.4, 1.6], "se": [0.1, 0.2, 0.1, 0.3]}
        >>> fit = br.Model("y ~ 1 + (1 | study)", noise=br.Known(sd="se")).fit(trials)
        >>> fit.heterogeneity().index.tolist()
        ['tau', 'I2', 'new study']
        """
        return parameters.heterogeneity(self._posterior, prob)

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
        return parameters.contrast(self._posterior, terms, above, prob)

    def r2(self, prob: float = 0.95, *, groups: bool = True) -> pd.Series:
        """Bayesian R² = var(μ) / (var(μ) + the mean variance about μ), for the expected response μ.

        With `groups=False`, the numerator leaves out the groups' effects: it is the share of the
        variance that the curve of the average group explains.
        """
        return explained.r2(self._posterior, prob, groups)

    def variance_shares(self, prob: float = 0.95) -> pd.DataFrame:
        """How the variance that the inputs leave divides between the groups and the noise.

        A group's share is its intraclass correlation, τ² / (τ² + σ²) for one term (1 | g).
        Slopes and unequal noise are averaged over the rows. Under a link it is on η's scale.
        """
        return explained.variance_shares(self._posterior, prob)

    def predict(
        self,
        new: Any,
        prob: float | None = 0.95,
        *,
        weights: Any = None,
        groups: bool = True,
        above: Any = None,
    ) -> pd.DataFrame:
        """Predict new rows: one row out for each row in, in order, NaN where an input is missing.

        `mean`, `sd`, `lower` and `upper` describe a new observation, and the `curve_` columns its
        expected value. Under `Binomial`, `mean` and the curve are the probability of one trial.
        `Ordinal` counts ranks from 1, and adds each `probability[level]`. `above=v` adds the
        `probability` that a new observation exceeds v, or a column for each of a list of values.

        `extrapolated` marks rows outside the training range. For a response like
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
        chunks = predictions.prediction_chunks(self._posterior, new, prob, weights, groups, above)
        return predictions.labelled_like(new, pd.concat(list(chunks)))

    def predict_cov(self, new: Any, *, noise: bool = True, weights: Any = None) -> pd.DataFrame:
        """The joint covariance (N, N) of new observations: Φ Cov[w] Φᵀ + E[R].

        Correlated noise is conditioned on the fitted rows, as in `predict`.
        With `noise=False` it is that of the curve. Rows that miss an input hold NaN.
        """
        return predictions.predict_cov(self._posterior, new, bool(noise), weights)

    def means(
        self,
        terms: InputNames = (),
        *,
        at: At = None,
        over: Any = None,
        over_weights: str | None = None,
        prob: float = 0.95,
    ) -> pd.DataFrame:
        """Marginal means: the curve at each level of `terms`, averaged over the other inputs.

        `terms` is an input's name, or a list of names for every combination of their levels. As
        in emmeans, other categories are weighted equally, and a number with only two values is a
        category. Other numbers are held at their means, cyclic terms are averaged over their cycle,
        and groups are at zero. `at` gives any input a value, or a list of them, in place of these.
        Under a link, η is averaged so, and then turned into the expected response.

        With `over`, the expected response is averaged over that table's rows instead, as in
        marginaleffects. A group whose column it lacks is integrated over. `over_weights` names a
        column that says how much each row counts.

        The columns are `mean sd lower upper`, and `estimable`, which is false where the data
        cannot tell, as in an empty cell; the others are then NaN. For a response like log(y), the
        `original_` columns give the median of y itself, with its interval.

        >>> import bayesreg as br
        >>> data = {"g": list("aabbb"), "x": [0, 2, 2, 2, 4], "y": [1, 3, 5, 5, 7]}
        >>> fit = br.Model("y ~ g + x", prior=br.Flat(), noise=br.Known(sd=1)).fit(data)
        >>> fit.means("g")["mean"].round(2).to_dict()
        {'a': 3.0, 'b': 5.0}
        """
        return means.Means(self._posterior, at, prob, over, over_weights).of(terms)

    def differences(
        self,
        term: InputNames,
        *,
        by: InputNames | None = None,
        slope: str | None = None,
        at: At = None,
        over: Any = None,
        over_weights: str | None = None,
        simultaneous: bool = False,
        prob: float = 0.95,
    ) -> pd.DataFrame:
        """The difference between every pair of `means(term)`, within each level of `by`.

        The later level comes first, as in "b - a". `probability` is that the difference is
        positive. With `simultaneous`, the intervals hold all the differences at once, as Tukey's
        do. The `ratio` columns compare the medians of y for a response like log(y), the means
        under a log link, and the odds under a logit. With `slope="x"`, it is the `slopes` in x
        that are compared, as when asking which treatment grows fastest.

        >>> import bayesreg as br
        >>> data = {"g": list("aabb"), "y": [1, 3, 2, 4]}
        >>> fit = br.Model("y ~ g", prior=br.Flat(), noise=br.Known(sd=1)).fit(data)
        >>> fit.differences("g")["probability"].round(2).to_dict()
        {'b - a': 0.84}
        """
        asked = means.Means(self._posterior, at, prob, over, over_weights)
        return asked.differences(term, by, slope, bool(simultaneous))

    def slopes(
        self,
        x: str,
        *,
        by: InputNames | None = None,
        at: At = None,
        over: Any = None,
        over_weights: str | None = None,
        prob: float = 0.95,
    ) -> pd.DataFrame:
        """The derivative of the curve in the input `x`, for each level of `by`.

        It is taken at the mean of x, or at each value that `at` lists for it, through any bases
        and transforms. For a date it is per day. The other inputs and the columns are as in
        `differences`, so that for log(y) the `ratio` is the factor for each unit of x.
        With `over`, it is the average of the slopes at that table's own values of x.

        >>> import bayesreg as br
        >>> model = br.Model("y ~ x + I(x**2)", prior=br.Flat(), noise=br.Known(sd=1))
        >>> fit = model.fit({"x": [0, 1, 2, 3], "y": [0, 1, 4, 9]})
        >>> fit.slopes("x", at={"x": [1, 2]})["mean"].round(6).to_dict()
        {1.0: 2.0, 2.0: 4.0}
        """
        return means.Means(self._posterior, at, prob, over, over_weights).slopes(x, by)

    def smooth_curve(
        self, term: str | None = None, *, at: At = None, prob: float = 0.95, seed: int = 0
    ) -> pd.DataFrame:
        """One smooth's own curve or surface, centred so that its mean over the fitted rows is 0.

        `term` is the smooth as the formula has it, and may be left out if there is only one. The
        index holds a grid over its inputs, for each level of `by=`; `at` may list their values.
        A curve that multiplies a number z is not centred, unless z is also a term of its own.

        `lower` and `upper` hold the curve at each point with probability `prob`.
        `simultaneous_lower` and `simultaneous_upper` hold it at all the points at once; their
        width comes from draws. Both include the uncertainty of the smoothness.

        >>> import bayesreg as br
        >>> model = br.Model("y ~ smooth(x)", noise=br.Known(sd=0.01))
        >>> fit = model.fit({"x": [0, 1, 2, 3, 4], "y": [4, 1, 0, 1, 4]})
        >>> fit.smooth_curve(at={"x": [0, 2]})["mean"].round(1).to_dict()
        {0.0: 2.0, 2.0: -2.0}
        """
        return smooths.SmoothTerm.named(self._posterior, term).bands(at, prob, seed)

    def invert(
        self,
        x: str,
        readings: Any,
        *,
        replicates: int | Sequence[int] = 1,
        within: tuple[Any, Any] | None = None,
        at: At = None,
        prob: float = 0.95,
    ) -> pd.DataFrame:
        """Calibration: for each reading of the response, the value of the input `x` that gave it.

        p(x | reading) ∝ p(reading | x), the predictive density, over the range `within`. That is
        by default the training range and a fifth more on each side, but not below 0 unless a
        standard is. `readings` is a list, or a dict by sample, in the units of y even if the
        response is log(y). Each is the mean, on the response's scale, of `replicates` measurements.
        `at` must give every other input; a group that it leaves out is taken to be a new one.

        `problem` is "several answers", "no answer", "cut by the range" or empty. A blank, x = 0,
        reads as more than `decision_limit` with probability 1 − `prob`, and a sample at
        `detection_limit` does so with probability `prob` (Hubaux and Vos, 1970).

        Under a link, `readings` are expected values, such as the probability 0.5, and
        the answer is the x at which `means` has that value: an ED50.

        >>> import bayesreg as br
        >>> model = br.Model("y ~ x", prior=br.Flat(), noise=br.Known(sd=0.1))
        >>> fit = model.fit({"x": [0, 1, 2, 3], "y": [1, 3, 5, 7]})
        >>> fit.invert("x", [4.0])[["mean", "lower", "upper"]].round(2).values.tolist()
        [[1.5, 1.39, 1.61]]
        """
        return inversion.invert(self._posterior, x, readings, replicates, within, at, prob)

    def optimum(
        self,
        inputs: InputNames,
        *,
        goal: str = "max",
        within: Any = None,
        at: At = None,
        prob: float = 0.95,
        seed: int = 0,
    ) -> pd.DataFrame:
        """The setting of some numeric `inputs` at which the curve is highest, or with "min" lowest.

        The best point is found in each draw of the curve. There is a row for each input, and one
        for the curve there. `within` gives ranges by input, by default those of the training
        rows; the other inputs are as in `means`. `on_boundary` is the share of draws whose best
        point is at an end of its range, and `mcse` is the Monte Carlo error of `mean`.

        >>> import bayesreg as br
        >>> model = br.Model("y ~ x + I(x**2)", prior=br.Flat(), noise=br.Known(sd=0.01))
        >>> fit = model.fit({"x": [0, 1, 3, 4], "y": [1, 4, 4, 1]})
        >>> fit.optimum("x")["mean"].round(2).to_dict()
        {'x': 2.0, 'y': 5.0}
        """
        return optimum.optimum(self._posterior, inputs, goal, within, at, prob, seed)

    def suggest(self, candidates: Any, n: int = 1) -> pd.DataFrame:
        """The `n` rows of a table whose measurement would most reduce the curve's variance.

        The variance is averaged over all the `candidates`. Rows are picked in turn, each allowing
        for those before it, and one may be picked again. `curve_sd` is the curve's sd at the row
        now, and `variance_left` the share of the average variance left once it is measured.

        >>> import bayesreg as br
        >>> fit = br.Model("y ~ x", noise=br.Known(sd=1)).fit({"x": [0, 1, 2], "y": [1, 3, 4]})
        >>> fit.suggest({"x": [0, 2, 4, 6]})["x"].tolist()
        [6.0]
        """
        return next_runs.suggest(self._posterior, candidates, n)

    def derive(
        self, function: Callable[[Mapping[str, Floats]], Any], *, prob: float = 0.95, seed: int = 0
    ) -> pd.DataFrame:
        """The posterior of any function of the unknowns, from draws.

        `function` gets a mapping from the names in `summary()` to draws (S,). It returns one
        array (S,), or a dict of them by name. `mcse` is the Monte Carlo error of `mean`.

        >>> import bayesreg as br
        >>> model = br.Model("y ~ x", prior=br.Flat(), noise=br.Known(sd=0.01))
        >>> fit = model.fit({"x": [0, 1, 2], "y": [-4, -2, 0]})
        >>> fit.derive(lambda d: {"root": -d["Intercept"] / d["x"]})["mean"].round(2).to_dict()
        {'root': 2.0}
        """
        return parameters.derive(self._posterior, function, prob, seed)

    def residuals(
        self, data: Any = None, target: Any = None, *, weights: Any = None, whitened: bool = False
    ) -> pd.Series:
        """Each row's response less its expected value, groups' effects included.

        It is NaN in a row that is incomplete or censored. A result that keeps rows needs no data.

        With `whitened`, each is divided by its own sd, and freed of its correlation with
        the earlier rows. If the model is right, those are nearly independent and have scale 1.

        >>> import bayesreg as br
        >>> fit = br.Model("y ~ 1", prior=br.Flat(), noise=br.Known(sd=2)).fit({"y": [1, 5]})
        >>> fit.residuals({"y": [1, None, 5]}, whitened=True).round(6).tolist()
        [-1.0, nan, 1.0]
        """
        return explained.residuals(self._posterior, data, target, weights, whitened)

    def loo(
        self,
        data: Any = None,
        target: Any = None,
        *,
        weights: Any = None,
        leave_out: str | None = None,
    ) -> Loo:
        """Leave-one-out cross-validation on the fitted rows, which a Gaussian `Fit` needs again.

        For such a fit it is exact. Otherwise it is by Pareto-smoothed importance sampling, and
        unreliable where `pareto_k` is above 0.7.

        `leave_out="g"` leaves out all the rows of one level of g at a time, which asks how well
        the model predicts a group that it has never seen. g may be any column of the table.
        """
        return self._posterior.loo(data, target, weights, leave_out)

    @abstractmethod
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, for `bayesreg.load`. If that fails, an earlier file stays whole."""

    def _display_parts(self) -> display.Parts:
        return display_parts(self._posterior)
