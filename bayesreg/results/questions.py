"""The questions that a user asks of a posterior, in the data's own terms."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import pandas as pd

from bayesreg.common.arrays import Floats, Integers
from bayesreg.common.public import Public
from bayesreg.questions import inversion, means, next_runs, optimum, residuals, sampled, smooths
from bayesreg.questions.protocol import Answerable

type InputNames = str | Sequence[str]
type At = Mapping[str, Any] | None


class Questions(Public):
    """The public methods. `bayesreg.questions` works them out."""

    __public__: ClassVar[tuple[str, ...]] = (
        *("means", "differences", "slopes", "smooth_curve", "invert", "optimum", "suggest"),
        *("derive", "residuals"),
    )

    def means(
        self: Answerable, terms: InputNames, *, at: At = None, prob: float = 0.95
    ) -> pd.DataFrame:
        """Marginal means: the curve at each level of `terms`, averaged over the other inputs.

        `terms` is an input's name, or a list of names for every combination of their levels. As
        in emmeans, other categories are weighted equally, and a number with only two values is a
        category. Other numbers are held at their means, cyclic terms are averaged over their cycle,
        and groups are at zero. `at` gives any input a value, or a list of them, in place of these.

        The columns are `mean sd lower upper`, and `estimable`, which is false where the data
        cannot tell, as in an empty cell; the others are then NaN. For a response like log(y), the
        `original_` columns give the median of y itself, with its interval.

        >>> import bayesreg as br
        >>> data = {"g": list("aabbb"), "x": [0, 2, 2, 2, 4], "y": [1, 3, 5, 5, 7]}
        >>> fit = br.Model("y ~ g + x", prior=br.Flat(), noise=br.Known(sd=1)).fit(data)
        >>> fit.means("g")["mean"].round(2).to_dict()
        {'a': 3.0, 'b': 5.0}
        """
        return means.means(self, terms, at, prob)

    def differences(
        self: Answerable,
        term: InputNames,
        *,
        by: InputNames | None = None,
        slope: str | None = None,
        at: At = None,
        prob: float = 0.95,
    ) -> pd.DataFrame:
        """The difference between every pair of `means(term)`, within each level of `by`.

        The later level comes first, as in "b - a". `probability` is that the difference is
        positive. The intervals are not widened for the number of pairs. For a response like
        log(y), the `ratio` columns give the ratio of the medians of y. With `slope="x"`, it is
        the `slopes` in x that are compared, as when asking which treatment grows fastest.

        >>> import bayesreg as br
        >>> data = {"g": list("aabb"), "y": [1, 3, 2, 4]}
        >>> fit = br.Model("y ~ g", prior=br.Flat(), noise=br.Known(sd=1)).fit(data)
        >>> fit.differences("g")["probability"].round(2).to_dict()
        {'b - a': 0.84}
        """
        return means.differences(self, term, by, slope, at, prob)

    def slopes(
        self: Answerable, x: str, *, by: InputNames | None = None, at: At = None, prob: float = 0.95
    ) -> pd.DataFrame:
        """The derivative of the curve in the input `x`, for each level of `by`.

        It is taken at the mean of x, or at each value that `at` lists for it, through any bases
        and transforms. For a date it is per day. The other inputs and the columns are as in
        `differences`, so that for log(y) the `ratio` is the factor for each unit of x.

        >>> import bayesreg as br
        >>> model = br.Model("y ~ x + I(x**2)", prior=br.Flat(), noise=br.Known(sd=1))
        >>> fit = model.fit({"x": [0, 1, 2, 3], "y": [0, 1, 4, 9]})
        >>> fit.slopes("x", at={"x": [1, 2]})["mean"].round(6).to_dict()
        {1.0: 2.0, 2.0: 4.0}
        """
        return means.slopes(self, x, by, at, prob)

    def smooth_curve(
        self: Answerable,
        term: str | None = None,
        *,
        at: At = None,
        prob: float = 0.95,
        seed: int = 0,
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
        return smooths.smooth_curve(self, term, at, prob, seed)

    def invert(
        self: Answerable,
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

        >>> import bayesreg as br
        >>> model = br.Model("y ~ x", prior=br.Flat(), noise=br.Known(sd=0.1))
        >>> fit = model.fit({"x": [0, 1, 2, 3], "y": [1, 3, 5, 7]})
        >>> fit.invert("x", [4.0])[["mean", "lower", "upper"]].round(2).values.tolist()
        [[1.5, 1.39, 1.61]]
        """
        return inversion.invert(self, x, readings, replicates, within, at, prob)

    def optimum(
        self: Answerable,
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
        return optimum.optimum(self, inputs, goal, within, at, prob, seed)

    def suggest(self: Answerable, candidates: Any, n: int = 1) -> pd.DataFrame:
        """The `n` rows of a table whose measurement would most reduce the curve's variance.

        The variance is averaged over all the `candidates`. Rows are picked in turn, each allowing
        for those before it, and one may be picked again. `curve_sd` is the curve's sd at the row
        now, and `variance_left` the share of the average variance left once it is measured.

        >>> import bayesreg as br
        >>> fit = br.Model("y ~ x", noise=br.Known(sd=1)).fit({"x": [0, 1, 2], "y": [1, 3, 4]})
        >>> fit.suggest({"x": [0, 2, 4, 6]})["x"].tolist()
        [6.0]
        """
        return next_runs.suggest(self, candidates, n)

    def derive(
        self: Answerable,
        function: Callable[[Mapping[str, Floats]], Any],
        *,
        prob: float = 0.95,
        seed: int = 0,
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
        return sampled.derive(self, function, prob, seed)

    def residuals(
        self: Answerable,
        data: Any,
        target: Any = None,
        *,
        weights: Any = None,
        whitened: bool = False,
    ) -> pd.Series:
        """t − Φ E[w] for each row of the data, groups' effects included; NaN if it misses a value.

        With `whitened`, each is divided by its own noise sd, and freed of its correlation with
        the earlier rows. If the model is right, those are nearly independent and have scale 1.

        >>> import bayesreg as br
        >>> fit = br.Model("y ~ 1", prior=br.Flat(), noise=br.Known(sd=2)).fit({"y": [1, 5]})
        >>> fit.residuals({"y": [1, None, 5]}, whitened=True).round(6).tolist()
        [-1.0, nan, 1.0]
        """
        return residuals.residuals(self, data, target, weights, whitened)

    @property
    @abstractmethod
    def plain_factor(self) -> Floats:
        """A few rows (any, P) that span the same space as the plain columns' training rows."""

    @property
    @abstractmethod
    def plain_means(self) -> Floats:
        """The mean (P,) of each plain column in the training rows, under their row weights."""

    @abstractmethod
    def sample_of(self, columns: Integers, seed: int) -> dict[str, Floats]:
        """Draws of every unknown, with w in some columns alone. Any chains lie end to end."""
