"""Leaving rows out: the result, and how draws give it by Pareto-smoothed importance sampling.

Draws of a level's effects were fitted to its rows. If those are few, no reweighting of the draws
can undo that, so leaving them out needs an integral over the effects in each draw of the rest.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import log_softmax, logit, logsumexp, ndtri, softmax

from bayesreg.common import display
from bayesreg.common.arrays import Floats, Integers, slices
from bayesreg.common.progress import bar
from bayesreg.errors import BayesregError
from bayesreg.exact.correlation.residuals import given_other_rows
from bayesreg.posterior.inputs import complete_table
from bayesreg.posterior.marginals import CELLS
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.likelihoods import Observations
from bayesreg.specification.priors.hyperparameters import Unknowns
from bayesreg.specification.priors.scales import log_bell
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Response, Rows, locate
from bayesreg.specification.simulate import population

_LEAST_DRAWS = 25  # ArviZ fits a tail of five draws or more.
_MOST_CELLS = 20_000_000  # Draws × rows. With many rows each one matters little, so few draws do.
_MOST_DRAWS = 6_000
_NODES = 1, 16, 64, 128  # For an integral over no effects, one, two, or more.
# Past either this Pareto k or this leverage, a row's own effects are integrated out.
_HEAVY_TAIL, _HIGH_LEVERAGE = 0.5, 0.25


@dataclass(frozen=True, eq=False)
class Loo:
    """Leave-one-out cross-validation: elpd = Σ log p(tᵢ | the other rows).

    `pointwise` holds each row's term, and `pit` each P(new tᵢ ≤ tᵢ | the other rows), both (N,)
    and labelled by row. `pareto_k` is there for PSIS alone. The priors and the basis are held
    fixed; `from_data` says whether they were taken from all the rows. Where whole groups were
    left out, `leave_out` names them, there is a term for each level, and `pit` is NaN. A row that
    stands for several loses one at a time, and its term is their sum.
    """

    pointwise: pd.Series
    pit: pd.Series
    from_data: bool
    _: KW_ONLY
    pareto_k: pd.Series | None = None
    leave_out: str | None = None
    counts: Floats | None = None  # The rows in each term, if not 1.
    correlated: bool = False  # Whether neighbours foretold a row.

    @property
    def elpd(self) -> float:
        return float(self.pointwise.sum(skipna=False))

    @property
    def se(self) -> float:
        """√(N var(pointwise)), the standard error of `elpd`."""
        if not np.isfinite(self.elpd):
            return np.nan
        return float(standard_error(self.pointwise.to_numpy() / self._counts, self._counts))

    @property
    def _counts(self) -> Floats:
        return np.ones(len(self.pointwise)) if self.counts is None else self.counts

    def __repr__(self) -> str:
        method = "Exact" if self.pareto_k is None else "PSIS"
        elpd, se = (display.to_spread(value, self.se) for value in (self.elpd, self.se))
        unit = f"levels of {self.leave_out}" if self.leave_out else "rows"
        text = f"{method} leave-one-out over {self._counts.sum():,.0f} {unit}: elpd {elpd} ± {se}."
        if self.pareto_k is not None and (unsure := int((self.pareto_k > 0.7).sum())):
            text += f" It is unreliable in {unsure} of them, where Pareto k is above 0.7."
        if self.correlated:
            text += (
                " Each row was predicted from its neighbours on both sides, which flatters a "
                'forecast. To judge forecasts, use compare(by="forecast").'
            )
        if self.from_data:
            text += " The default priors or the basis came from all the rows, and were held fixed."
        return text


def standard_error(scores: Floats, counts: Floats) -> Floats:
    """Of the sum of scores (..., N), each of which occurs so many times."""
    away = scores - np.average(scores, -1, counts, keepdims=True)
    return np.asarray(np.sqrt(away**2 @ counts))


def rows_by_level(design: AnyDesign, rows: Rows, name: str, data: Any) -> dict[str, Integers]:
    """The positions of the rows in each level of a group of the model, or of a column of `data`."""
    group = next((group for group in rows.groups if group.term.factor == name), None)
    if group:
        labels = pd.Categorical.from_codes(group.codes, group.term.levels)
    elif design.formula and data is not None and isinstance(name, str):
        labels = pd.Categorical(complete_table(design, data, {name: "label"})[name].astype(object))
        if (missing := np.flatnonzero(labels.isna())).size:
            raise BayesregError(
                f"{name!r} is missing at {locate(rows.index, missing[0])}, so that row is in no "
                "group to leave out. Fill it in, or remove the row and fit again."
            )
    else:
        raise BayesregError(
            f"leave_out={name!r} names no group of the model. To leave out the levels of another "
            "column, give its name, and pass the table that has it."
        )
    by_level = pd.Series(np.arange(len(rows))).groupby(labels, observed=True).indices
    if len(by_level) < 2:
        raise BayesregError(
            f"{name!r} has one level, so without it no rows are left to learn from."
        )
    return {str(level): positions for level, positions in by_level.items()}


def leave_rows_out(resolved: ResolvedModel, rows: Rows, draws: Unknowns) -> Floats:
    """The elpd, the PIT and Pareto k, (3, N). A row that stands for several loses one of them."""
    room = min(_MOST_CELLS // (len(rows) or 1), _MOST_DRAWS)
    draws = _thinned(draws, max(room, 100 if rows.series else 1_000))
    step = len(rows) if rows.series else CELLS // len(draws["w"])  # A series is taken whole.
    few = draws if resolved.is_gaussian else _thinned(draws, 1_000)  # Other cdfs are dear.
    found, leverages = np.empty((3, len(rows))), np.empty(len(rows))
    with bar("Leaving out rows", len(rows)) as advance:
        for some in slices(len(rows), step):
            these = rows.take(some)
            each = resolved.anchored(given_other_rows(resolved, these, draws))
            scores = each.log_probability(these.response).T
            below = given_other_rows(resolved, these, few).cdf(these.response.bounds[1]).T
            found[:, some] = np.transpose(list(map(_reweighted, scores, below)))
            leverages[some] = _leverages(scores, each.eta.T)
            advance(len(these))
    if rows.groups and not rows.series:
        doubtful = np.flatnonzero((found[2] > _HEAVY_TAIL) | (leverages > _HIGH_LEVERAGE))
        _mend(resolved, rows, _thinned(draws, 1_000), doubtful.tolist(), found)
    return found


def _leverages(scores: Floats, eta: Floats) -> Floats:
    """From draws (n, S). About its straight line in η, a log likelihood has the variance h²/2."""
    scores, eta = (x - x.mean(axis=1, keepdims=True) for x in (scores, eta))
    straight = np.vecdot(scores, eta) ** 2 / np.maximum(np.vecdot(eta, eta), 1e-300)
    return np.asarray(np.sqrt(2 * np.abs(np.vecdot(scores, scores) - straight) / eta.shape[1]))


def _mend(
    resolved: ResolvedModel, rows: Rows, draws: Unknowns, positions: list[int], found: Floats
) -> None:
    """Score doubtful rows again, each given the other rows of the smallest level that it is in."""
    sizes = np.array([np.bincount(group.codes)[group.codes] for group in rows.groups])
    doubtful = defaultdict[tuple[int, int], list[int]](list)
    for row in positions:
        term = int(sizes[:, row].argmin())
        doubtful[term, rows.groups[term].codes[row]].append(row)
    levels = [np.flatnonzero(rows.groups[term].codes == code) for term, code in doubtful]
    each = OwnEffects.each(resolved, rows, draws, levels)
    with bar("Integrating over the levels' effects", len(levels)) as advance:
        for level, chosen, own in zip(levels, doubtful.values(), each, strict=True):
            counts = own.response.n_rows
            whole = own.log_probability(counts)
            for row in chosen if own.loadings.size else ():
                is_row = level == row
                terms, eta = map(np.array, zip(*own.nodes(counts - is_row), strict=True))
                alone = replace(own.drawn.take(is_row), eta=eta[..., is_row])
                below = alone.cdf(own.response.bounds[1][is_row])[..., 0]
                cdf = np.sum(softmax(terms, axis=0) * below, axis=0)
                found[:, row] = _reweighted(whole - logsumexp(terms, axis=0), cdf)
            advance()


def leave_groups_out(
    resolved: ResolvedModel, rows: Rows, draws: Unknowns, groups: Sequence[Integers]
) -> Floats:
    if resolved.noise.correlation:
        raise BayesregError(
            "Draws can leave out whole groups only if the noise is independent. "
            "Use fit(data).loo(data, leave_out=…)."
        )
    room = _MOST_CELLS // (4 if resolved.is_gaussian else 16) // len(rows)
    draws, found = _thinned(draws, max(room, 500)), []
    with bar("Leaving out groups", len(groups)) as advance:
        for own in OwnEffects.each(resolved, rows, draws, groups):
            log_probability = own.log_probability(own.response.n_rows)
            found.append(_reweighted(log_probability, np.full(1, np.nan)))
            advance()
    return np.transpose(found)


def _thinned(draws: Unknowns, most: int) -> Unknowns:
    return {name: _evenly(values, most) for name, values in draws.items()}


def _evenly(values: Floats, most: int) -> Floats:
    return values if len(values) <= most else values[np.arange(most) * len(values) // most]


def _reweighted(log_probability: Floats, cdf: Floats) -> tuple[float, float, float]:
    """The elpd, the PIT and Pareto k of what is left out, from draws (S,), and fewer of its cdf."""
    log_weights, k = _smoothed(-log_probability)
    terms, weights = log_weights + log_probability, np.exp(_evenly(log_weights, len(cdf)))
    elpd = terms.max() + np.log(np.exp(terms - terms.max()).sum())
    return elpd, float(np.average(cdf, weights=weights + 1e-300)), k


def _smoothed(log_ratios: Floats) -> tuple[Floats, float]:
    """Normalised log weights, and their Pareto k. That is infinite if it cannot be estimated."""
    from arviz_stats.base import array_stats

    if len(log_ratios) >= _LEAST_DRAWS:
        if np.ptp(log_ratios) < 0.1:  # Such weights have no tail, and rounding may tie it.
            return log_softmax(log_ratios), 0.0
        # ArviZ refuses if the largest ratios tie, as when a chain sticks.
        with suppress(ValueError), np.errstate(all="ignore"):
            log_weights, k = array_stats.psislw(-log_ratios)
            return log_weights, float(k) if np.isfinite(k) else np.inf
    return log_softmax(log_ratios), np.inf


@dataclass(frozen=True, eq=False)
class OwnEffects:
    """n rows in S draws, whose η = centre + loadings @ z for D standard normal effects z."""

    drawn: Observations  # With the effects as they were drawn.
    response: Response
    centre: Floats  # (S, n)
    loadings: Floats  # (S, n, D)
    is_gaussian: bool

    @classmethod
    def each(
        cls, resolved: ResolvedModel, rows: Rows, draws: Unknowns, sets: Sequence[Integers]
    ) -> Iterator["OwnEffects"]:
        """For each set of row positions. It owns the levels that have no rows outside it."""
        sizes = [np.bincount(group.codes) for group in rows.groups]
        sources = [population(resolved, group.term) for group in rows.groups]
        roots = [source and source.root(draws) for source in sources]
        for positions in sets:
            these = rows.take(positions)
            drawn = resolved.anchored(resolved.observations(these, draws))
            centre, parts = drawn.eta.copy(), [np.empty((*drawn.eta.shape, 0))]
            for group, size, source, root in zip(these.groups, sizes, sources, roots, strict=True):
                levels, counts = np.unique(group.codes, return_counts=True)
                for level in levels[counts == size[levels]] if source else ():
                    assert source and root is not None
                    values, width = group.values * (group.codes == level)[:, None], len(source.mean)
                    effects = draws["w"][:, group.term.start + level * width + np.arange(width)]
                    centre -= (effects - source.mean) @ values.T
                    parts.append(np.broadcast_to(values @ root, (*centre.shape, width)))
            loadings = np.concatenate(parts, axis=2)
            yield cls(drawn, these.response, centre, loadings, resolved.is_gaussian)

    def log_probability(self, counts: Floats) -> Floats:
        """log p(the rows | the other unknowns), (S,), if row i counts countsᵢ times."""
        return np.asarray(logsumexp([x for x, _ in self.nodes(counts)], axis=0))

    def nodes(self, counts: Floats) -> Iterator[tuple[Floats, Floats]]:
        """The log of each node's term (S,) in that integral, and η (S, n) there.

        The nodes lie about a Gaussian approximation, and are shifted at random in each draw.
        """
        from scipy.stats import qmc

        (draws, _, size), loadings = self.loadings.shape, self.loadings
        slopes, curvatures = (counts * x for x in self._quadratic)
        precision = np.eye(size) + loadings.mT @ (curvatures[..., None] * loadings)
        root = np.linalg.inv(np.linalg.cholesky(precision)).mT
        middle = np.matvec(root @ root.mT, np.vecmat(slopes, loadings))
        count = 4 if size and self.is_gaussian else _NODES[min(size, 3)]
        volume = np.log(np.diagonal(root, axis1=1, axis2=2)).sum(axis=1) - np.log(count)
        shifts = np.random.default_rng(0).random((draws, size))
        for point in qmc.Sobol(size, scramble=False).random(count):
            scores, log_density = self._scores((point + shifts) % 1)
            z = middle + np.matvec(root, scores)
            eta = self.centre + np.matvec(loadings, z)
            gain = np.sum(log_bell(z) - log_density, axis=1)
            yield self._log_probabilities(eta) @ counts + gain + volume, eta

    def _scores(self, uniforms: Floats) -> tuple[Floats, Floats]:
        """Points in each dimension, and their log density. Logistic tails cover a skewed shape."""
        if self.is_gaussian:
            return (scores := ndtri(uniforms)), log_bell(scores)
        scale = 0.57 + 0.3 / max(uniforms.shape[1], 1)
        return scale * logit(uniforms), np.log(uniforms * (1 - uniforms) / scale)

    def _log_probabilities(self, eta: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.maximum(replace(self.drawn, eta=eta).log_probability(self.response), -1e300)

    @cached_property
    def _quadratic(self) -> tuple[Floats, Floats]:
        """The slope at `centre` and the curvature of a parabola through each log likelihood."""
        eta = self.drawn.eta
        mean, step = eta.mean(axis=0), np.sqrt(3) * np.maximum(eta.std(axis=0), 1e-100)
        low, middle, high = (
            self._log_probabilities(np.broadcast_to(mean + k * step, eta.shape)) for k in (-1, 0, 1)
        )
        curvatures = np.maximum(2 * middle - low - high, 0) / step**2
        return (high - low) / (2 * step) - curvatures * (self.centre - mean), curvatures
