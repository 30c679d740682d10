"""New rows: the levels that the fit never saw, and the response in each of some draws."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil

import numpy as np
from scipy import special
from scipy.sparse import csr_array, hstack

from bayesreg.common.arrays import Flags, Floats, Integers, Labels, slices
from bayesreg.common.quantiles import inverted_cdf
from bayesreg.errors import BayesregError
from bayesreg.posterior.marginals import CELLS, Empirical, Linear
from bayesreg.specification.likelihoods import Observations
from bayesreg.specification.likelihoods.links import LOG
from bayesreg.specification.priors.hyperparameters import Unknowns
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import GroupTerm, Rows, locate
from bayesreg.specification.simulate import Population, population

_COMPONENTS = 512  # So many draws stand for all in the quantiles of an observation.


@dataclass(frozen=True, eq=False)
class NewLevels:
    """The levels of one group term that N rows have and the fit did not."""

    term: GroupTerm
    population: Population
    labels: Labels  # (N,); empty where the level is known.
    values: Floats  # (N, K): what multiplies the level's effects; zero where it is known.

    @property
    def shared(self) -> Flags:
        """Which pairs of rows have the same new level, (N, N)."""
        return np.asarray((self.labels[:, None] == self.labels) & (self.labels != ""))


def new_levels(resolved: ResolvedModel, rows: Rows) -> Iterator[NewLevels]:
    for group in rows.groups:
        labels = rows.unseen.get(group.term.label)
        if labels is None or not (unseen := np.flatnonzero(labels != "")).size:
            continue
        if (source := population(resolved, group.term, unrelated=True)) is None:
            raise BayesregError(
                f"The level {str(labels[unseen[0]])!r} at {locate(rows.index, unseen[0])} is new "
                f"to {group.term.label}, whose prior describes no population to draw it from. "
                "Give all its levels one Normal prior, or keep the default."
            )
        yield NewLevels(group.term, source, labels, group.values * (labels != "")[:, None])


@dataclass(frozen=True, eq=False)
class Predictive:
    """A new observation at each of N rows, as a mixture of its likelihood over S draws."""

    resolved: ResolvedModel
    rows: Rows
    draws: Unknowns

    @cached_property
    def curve(self) -> Empirical:
        """The expected response. A group's new levels share one more set of effects."""
        w, matrix = self.draws["w"], self.rows.phi
        if not self.resolved.likelihood.has_noise:
            shape, link = (len(w), len(self.rows)), self.resolved.likelihood.link_function
            logged = link is LOG and bool(self._new_effects or self.resolved.censored)
            return Empirical(lambda some: self.at(some).expected, *shape, logged)
        for new, effects in self._new_effects:
            w, matrix = np.c_[w, effects], hstack([matrix, csr_array(new.values)], format="csr")
        return Linear(w, matrix, self.rows.offset)

    def at(self, some: slice) -> Observations:
        each = self.resolved.observations(self.rows.take(some), self.draws)
        added = (effects @ new.values[some].T for new, effects in self._new_effects)
        return self.resolved.anchored(replace(each, eta=sum(added, each.eta)))

    def jointly(self) -> Observations:
        """All the rows, with effects that are independent from one new level to another."""
        each = self.resolved.observations(self.rows, self.draws)
        for new, _ in self._new_effects:
            for number, label in enumerate(np.setdiff1d(new.labels, "")):
                own = new.labels == label
                each.eta[:, own] += self._effects(new, number) @ new.values[own].T
        return each

    @cached_property
    def _new_effects(self) -> list[tuple[NewLevels, Floats]]:
        return [(new, self._effects(new)) for new in new_levels(self.resolved, self.rows)]

    def _effects(self, new: NewLevels, number: int = 0) -> Floats:
        """Draws (S, K) of one new level's effects, from normal scores in a fixed order."""
        count, rng = len(self.draws["w"]), np.random.default_rng([new.term.start, number])
        scores = special.ndtri((np.arange(count) + 0.5) / count)
        shuffled = np.column_stack([rng.permutation(scores) for _ in new.term.effects])
        effects = np.matvec(new.population.root(self.draws), shuffled)
        return np.asarray(new.population.mean + effects - effects.mean(axis=0))

    @property
    def mean(self) -> Floats:
        return self.curve.mean * self.rows.response.n_trials

    @cached_property
    def sd(self) -> Floats:
        of_curve = self.curve.sd * self.rows.response.n_trials
        return np.asarray(np.sqrt(of_curve**2 + self.variance_about_curve))

    @property
    def variance_about_curve(self) -> Floats:
        """That of each observation given the unknowns, averaged over the draws."""
        if not self.resolved.likelihood.has_noise or self.resolved.noise.varying:
            return np.hstack([self.at(some).variance.mean(axis=0) for some in self.curve.pieces])
        one = replace(self.rows, weights=None).take(slice(1))  # It stands for all, at weight 1.
        unit = self.resolved.observations(one, self.draws).variance.mean(axis=0)
        return np.asarray(unit if self.rows.weights is None else unit / self.rows.weights)

    def cdf(self, values: Floats) -> Floats:
        return np.hstack([self.at(some).cdf(values[some]).mean(0) for some in self.curve.pieces])

    def quantiles(self, levels: Sequence[float]) -> Floats:
        # Every cdf is dear, so a few draws stand for all. They spread evenly over the likelihood's
        # first parameter, and keep their order in η while they take its quantiles in all the draws.
        count, tail = len(self.draws["w"]), min(*levels, 1 - max(levels))
        few = min(max(_COMPONENTS, ceil(12 / tail)), count)
        marks = ((np.arange(few) + 0.5) * count / few).astype(int)
        names = [x for x in ("sigma", *self.resolved.likelihood.parameters) if x in self.draws]
        chosen = np.argsort(self.draws[names[0]])[marks] if names else marks
        draws, found = {name: values[chosen] for name, values in self.draws.items()}, []
        for block in slices(len(self.rows) or 1, CELLS // few):
            rows, parts = self.rows.take(block), []
            for some in slices(len(rows) or 1, CELLS // count):
                eta = self.at(slice(block.start + some.start, block.start + some.stop)).eta.T
                ranks = eta[:, chosen].argsort().argsort()
                parts.append(np.take_along_axis(np.sort(eta), marks[ranks], axis=1))
            each = self.resolved.anchored(self.resolved.observations(rows, draws))
            each = replace(each, eta=np.vstack(parts).T, draw_correlated=None)
            found.append(_quantiles(each, levels))
        return np.hstack(found)


def _quantiles(each: Observations, levels: Sequence[float]) -> Floats:
    def cdf(values: Floats, places: Integers) -> Floats:
        return np.asarray(each.take(places).cdf(values).mean(axis=0))

    simulated = each.simulate(np.random.default_rng(0))  # They only say where to start looking.
    starts = special.expit(special.logit(np.array(levels)) + np.array([[-1], [1]]))
    low, high = np.quantile(simulated, starts, axis=0, method="nearest")
    return inverted_cdf(cdf, levels, low, high, each.likelihood.discrete)
