"""The likelihood of ratings: a hidden number η + ε falls between two cutpoints."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Floats
from bayesreg.common.limits import MAX_ORDINAL_LEVELS
from bayesreg.errors import BayesregError
from bayesreg.specification.formula.categories import as_label, tidy_label
from bayesreg.specification.likelihoods.base import Likelihood, Observations, log_between, refuse
from bayesreg.specification.likelihoods.links import OF_PROBABILITIES, Link, log_chances
from bayesreg.specification.priors.hyperparameters import variable_name
from bayesreg.specification.rows import Response


@dataclass(frozen=True, repr=False)
class Ordinal(Likelihood):
    """One of K ordered levels, with P(t ≤ level k) = link⁻¹(cutpointₖ − η).

    The cutpoints take the place of the intercept. A level is counted by its rank from 1.

    Args:
        levels: The labels or numbers, lowest first. A level may have no rows. They can be left out
            if the response holds numbers or is an ordered category.
        link: "logit" for proportional odds, or "probit".

    >>> Ordinal(["poor", "fair", "good"]).cutpoint_names
    ('cutpoint[poor | fair]', 'cutpoint[fair | good]')
    """

    levels: tuple[str, ...] | None = None
    _: KW_ONLY
    link: str = "logit"

    discrete = categorical = True
    depends_on_eta_alone = False

    def __post_init__(self) -> None:
        if self.link not in ("logit", "probit"):
            raise BayesregError(f"The link of Ordinal is 'logit' or 'probit', not {self.link!r}.")
        if self.levels is not None:
            self._keep(levels=_checked(self.levels))

    @property
    def link_function(self) -> Link:
        return OF_PROBABILITIES[self.link]

    @property
    def cutpoint_names(self) -> tuple[str, ...]:
        return tuple(variable_name(f"cutpoint[{a} | {b}]") for a, b in pairwise(self.levels or ()))

    @property
    def ranks(self) -> Floats:
        return 1.0 + np.arange(len(self.levels or ()))

    def mean_name(self, response: str) -> str:
        return f"mean rank of {response}"

    def check(self, response: Response, index: pd.Index) -> None:
        t, expected = response.values, f"a rank from 1 to {len(self.ranks)}"
        refuse(~np.isin(t, self.ranks), t, index, expected, "List every level: Ordinal([…]).")

    def rough_eta(self, response: Response) -> Floats:
        return self.link_function.of((response.values - 0.5) / len(self.ranks))

    def typical_eta(self, response: Response) -> float:
        return 0.0

    def open_sides(self, response: Response) -> Floats:
        return np.asarray(1.0 * (response.values == len(self.ranks)) - (response.values == 1))

    def probabilities(self, given: Observations) -> Floats:
        """Of each level, (..., N, K)."""
        return np.exp(np.stack([self.log_density(rank, given) for rank in self.ranks], axis=-1))

    def mean(self, given: Observations) -> Floats:
        inverse, cutpoints = self.link_function.inverse, self.cutpoint_names
        return np.asarray(1 + sum(inverse(given.eta - given.parameters[x]) for x in cutpoints))

    def variance(self, given: Observations) -> Floats:
        away = self.ranks - given.mean[..., None]
        return np.asarray(np.sum(self.probabilities(given) * away**2, axis=-1))

    def log_density(self, t: Floats, given: Observations) -> Floats:
        return log_between(self.log_tails(t - 1, given), self.log_tails(t, given))

    def log_tails(self, t: Floats, given: Observations) -> tuple[Floats, Floats]:
        cutpoint = np.where(t < 1, -np.inf, np.inf)
        for rank, name in enumerate(self.cutpoint_names, start=1):
            cutpoint = np.where(np.floor(t) == rank, given.parameters[name], cutpoint)
        return log_chances(self.link, cutpoint - given.eta)

    def draw(self, given: Observations, rng: np.random.Generator) -> Floats:
        hidden = given.eta + self.link_function.of(rng.random(given.eta.shape))
        return np.asarray(1.0 + sum(hidden > given.parameters[x] for x in self.cutpoint_names))


def _checked(levels: Iterable[object]) -> tuple[str, ...]:
    advice = "The levels of Ordinal are a list, lowest first, like ['poor', 'fair', 'good']"
    if isinstance(levels, str | set | frozenset):
        raise BayesregError(f"{advice}, not a {type(levels).__name__}.")
    try:
        labels = tuple(tidy_label(as_label(level)) for level in levels)
    except (TypeError, ValueError):
        raise BayesregError(f"{advice}, not {levels!r}.") from None
    if repeated := pd.Index(labels)[pd.Index(labels).duplicated()].tolist():
        raise BayesregError(f"{advice}, with none twice as {repeated[0]!r} is.")
    if len(labels) < 2:
        raise BayesregError(f"{advice}. There must be two at least, even if some have no rows.")
    if len(labels) > MAX_ORDINAL_LEVELS:
        raise BayesregError(
            f"Ordinal takes up to {MAX_ORDINAL_LEVELS} levels, and there are {len(labels):,}. "
            "Merge neighbouring levels, or treat the response as a number with Gaussian()."
        )
    return labels
