"""What a question may ask of a posterior, whichever engine made it."""

from typing import Protocol

import pandas as pd

from bayesreg.common.arrays import Flags, Floats, Integers, Matrix
from bayesreg.questions.marginals import Marginals
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Rows


class Answerable(Protocol):
    """A `Fit` or `Draws`."""

    @property
    def design(self) -> AnyDesign: ...

    @property
    def resolved_priors(self) -> ResolvedModel: ...

    @property
    def mean(self) -> pd.Series:
        """E[w], (M,)."""

    @property
    def input_range(self) -> tuple[Floats, Floats]:
        """The least and the greatest of each numeric input in the training rows."""

    @property
    def input_means(self) -> Floats | None:
        """The mean of each numeric input in the training rows, if it is known."""

    @property
    def two_valued(self) -> Flags:
        """Which numeric inputs take no value but the two ends of their range."""

    @property
    def weighted(self) -> bool:
        """Whether the training rows had row weights."""

    @property
    def plain_factor(self) -> Floats:
        """A few rows (any, P) that span the same space as the plain columns' training rows."""

    @property
    def plain_means(self) -> Floats:
        """The mean (P,) of each plain column in the training rows, under their row weights."""

    def linear(self, matrix: Matrix) -> Marginals:
        """The posterior of each entry of matrix @ w, for a matrix (N, M)."""

    def predictive(self, rows: Rows) -> tuple[Marginals, Marginals]:
        """The posterior of the curve, and of a new observation, at each row."""

    def joint_covariance(self, rows: Rows, noise: bool) -> Floats:
        """Of the curve at the rows, or with `noise` of new observations there, (N, N)."""

    def sample_of(self, columns: Integers, seed: int) -> dict[str, Floats]:
        """Draws of every unknown, with w in some columns alone. Any chains lie end to end."""
