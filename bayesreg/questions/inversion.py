"""Inverse prediction, as in a laboratory's calibration: from a reading to the x that gave it.

Under a flat prior, p(x | reading) ∝ p(reading | x), the posterior predictive density. That is
tabulated along x and integrated, so no draws are taken for it. Under a link, the
question is another: the dose at which the expected response has some value.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayesreg.common.arrays import Floats
from bayesreg.common.validation import probability, whole
from bayesreg.errors import BayesregError, listing, warn
from bayesreg.posterior.inputs import MARGIN, Inputs, Settings
from bayesreg.posterior.interface import Posterior
from bayesreg.posterior.marginals import COLUMNS, Marginals, central, described, of_draws
from bayesreg.questions.averages import on_grid
from bayesreg.questions.curve import Curve, needed_inputs
from bayesreg.specification.design.table import Design, complete_scope
from bayesreg.specification.formula.categories import NEW_LEVEL
from bayesreg.specification.likelihoods import Gaussian

MAX_READINGS = 10_000

_COARSE_POINTS = 257
_SCORE_STEP = 0.1  # The grid is refined until the reading's score changes by less between points.
_LARGEST_SCORE = 6.0
_IMPOSSIBLE_SCORE = 3.3  # One reading in a thousand lies this many sds from the curve.
_UNKNOWN = np.full(len(COLUMNS), np.nan)
_ADVICE = {
    "several answers": "The curve gives several values of {x!r} for {which}, and the interval "
    "spans them all. Choose one stretch of the curve with within=(low, high).",
    "no answer": "No {x!r} in the range could give {which}. Bring such a sample within the range "
    "of the standards, or widen within= if the curve holds beyond them.",
    "cut by the range": "The range of {x!r} cuts the interval for {which}, so it holds only if "
    "the answer is known to lie in that range. If it is not, widen within=(low, high).",
}

type Answer = tuple[Floats, str]
"""The `COLUMNS` of the posterior of x, and what is amiss with it, if anything."""


def invert(
    posterior: Posterior, x: Any, readings: Any, replicates: Any, within: Any, at: Any, prob: float
) -> pd.DataFrame:
    inputs, linear = posterior.inputs, posterior.resolved.likelihood.has_noise
    given, prob = _read_readings(readings), probability(prob)
    x, counts = inputs.continuous(x), _read_replicates(posterior, replicates, len(given))
    if x in (held := inputs.read_held(at) if linear else inputs.read_settings(at)):
        raise BayesregError(f"{x!r} is the unknown, so it cannot be held. Take it out of at=.")
    inputs.warn_of_extrapolation(held)
    values, limits = given.to_numpy(), {}
    solvers: dict[int, Callable[[float], Answer]]
    if linear:
        held, values = _of_samples(inputs.design, x, held), as_response(inputs.design, values)
        ends = _range(inputs, x, within, lambda v: inputs.encoded(held | {x: v}, groups=True))
        scans = {n: Scan(posterior, x, held, n, *ends, prob) for n in set(counts)}
        solvers = {n: scan.solve for n, scan in scans.items()}
        decision, detection = np.transpose([scans[n].limits for n in counts])
        limits = {"decision_limit": decision, "detection_limit": detection}
    else:
        solvers = {1: _effective_doses(posterior, x, held, within, prob)}
    answers = [
        (_UNKNOWN, "") if np.isnan(value) else solvers[count](value)
        for value, count in zip(values, counts, strict=True)
    ]
    table = pd.DataFrame([found for found, _ in answers], given.index, COLUMNS)
    low, high = inputs.range(x)
    outside = ((table["mean"] < low) | (table["mean"] > high)).to_numpy()
    table = inputs.with_dates(x, table)
    table.insert(0, "reading", given.to_numpy())
    table = table.assign(**limits, extrapolated=outside, problem=[each for _, each in answers])
    for problem, advice in _ADVICE.items():
        if which := listing(f"{each:g}" for each in table["reading"][table["problem"] == problem]):
            warn(advice.format(x=x, which=f"the reading(s) {which}"))
    return table


@dataclass(frozen=True, eq=False)
class Scan:
    """The mean of some replicate readings, over a range of x."""

    posterior: Posterior
    x: str
    held: Settings
    replicates: int
    low: float
    high: float
    prob: float

    def readings(self, x: Floats) -> Marginals:
        rows = self.posterior.inputs.encoded(self.held | {self.x: x}, groups=True)
        weights = np.ones(len(x)) if rows.weights is None else rows.weights
        return self.posterior.predictive(replace(rows, weights=weights * self.replicates))[1]

    @cached_property
    def _coarse(self) -> tuple[Floats, Marginals, Floats]:
        """Even points, the readings there, and their interquartile range: an sd might not exist."""
        x = np.linspace(self.low, self.high, _COARSE_POINTS)
        readings = self.readings(x)
        return x, readings, np.ptp(readings.quantiles([0.25, 0.75]), axis=0)

    def tabulate(self, reading: float) -> tuple[Floats, Floats, Floats]:
        """Points x, close together where it matters, with the reading's score and density at each.

        The score is Φ⁻¹(P(a new reading ≤ this one | x)), so it is 0 where the curve meets it.
        """
        coarse, readings, spread = self._coarse

        def evaluated(x: Floats, readings: Marginals) -> Floats:
            step = 1e-3 * np.interp(x, coarse, spread)
            below, above = readings.cdf(reading - step), readings.cdf(reading + step)
            score = ndtri(np.clip((below + above) / 2, 0, 1)).clip(-_LARGEST_SCORE, _LARGEST_SCORE)
            density = np.maximum(above - below, 0) / (2 * step)
            return np.array([x, score, np.where(np.abs(score) < _LARGEST_SCORE, density, 0)])

        x, score, density = evaluated(coarse, readings)
        for _ in range(12):
            parts = np.minimum(np.ceil(np.abs(np.diff(score)) / _SCORE_STEP), 16).astype(int)
            wide = np.flatnonzero(parts > 1)
            added = [np.linspace(x[j], x[j + 1], parts[j] + 1)[1:-1] for j in wide]
            if not (new := np.setdiff1d(np.concatenate([x[:0], *added]), x)).size:
                break
            table = np.hstack([[x, score, density], evaluated(new, self.readings(new))])
            x, score, density = table[:, np.argsort(table[0])]
        return x, score, density

    def solve(self, reading: float) -> Answer:
        from scipy.interpolate import PchipInterpolator

        (x, score, density), levels = self.tabulate(reading), central(self.prob)
        if np.abs(score).min() > _IMPOSSIBLE_SCORE:
            return _UNKNOWN, "no answer"
        edges = np.interp(np.linspace(0, len(x) - 1, 8 * len(x) - 7), np.arange(len(x)), x)
        cdf = PchipInterpolator(x, density).antiderivative()(edges)
        cdf = np.maximum.accumulate(cdf / cdf[-1])
        middles, shares = (edges[1:] + edges[:-1]) / 2, np.diff(cdf)
        mean = shares @ middles
        found = np.r_[mean, np.sqrt(shares @ (middles - mean) ** 2), np.interp(levels, cdf, edges)]

        # Each place where the curve meets the reading has the probability of the x nearest to it.
        meetings = x[1:][np.diff(score > 0)]
        between = np.interp((meetings[1:] + meetings[:-1]) / 2, edges, cdf)
        if np.count_nonzero(np.diff(np.r_[0, between, 1]) > levels[0]) > 1:
            return found, "several answers"
        cut = np.abs(score[[0, -1]]).min() <= max(ndtri(levels[1]), np.abs(score).min())
        return found, "cut by the range" if cut else ""

    @cached_property
    def limits(self) -> tuple[float, float]:
        """The decision and detection limits of Hubaux and Vos (1970), with α = β = 1 − prob.

        A blank, x = 0, stays short of the critical reading with probability `prob`. The curve
        meets that reading at the decision limit. At the detection limit a reading passes it with
        probability `prob`. They need a formula that is defined at 0, and standards near to it.
        """
        (low, high), prob = self.posterior.inputs.range(self.x), self.prob
        dated = self.posterior.inputs.is_date(self.x)
        if dated or not (0 <= low <= high / 2 and _is_defined(self.readings, 0)):
            return np.nan, np.nan
        blank, beyond = self.readings(np.array([0.0, high / 2])).quantiles([0.5])[0]
        rising = beyond > blank
        critical = self.readings(np.zeros(1)).quantiles([prob if rising else 1 - prob]).item()
        x, score, _ = replace(self, low=0, high=high).tabulate(critical)
        passed = -score if rising else score
        return _first_reach(x, passed, 0), _first_reach(x, passed, ndtri(prob))


def _first_reach(x: Floats, values: Floats, level: float) -> float:
    if not (after := int(np.argmax(values >= level))):
        return np.nan
    return float(np.interp(level, values[after - 1 : after + 1], x[after - 1 : after + 1]))


def _effective_doses(
    posterior: Posterior, x: str, at: Settings, within: Any, prob: float
) -> Callable[[float], Answer]:
    """Where the expected response meets a value in each draw. Other inputs are as in `means`."""
    curve, tail = Curve.of(posterior.inputs, [x], at), central(prob)[0]
    low, high = _range(posterior.inputs, x, within, lambda doses: curve.rows({x: doses}))
    # Doses often span decades, so the points crowd towards the low end too.
    points = np.union1d(np.linspace(0, 1, _COARSE_POINTS), np.geomspace(1e-6, 1, _COARSE_POINTS))
    points = np.minimum(low + points * (high - low), high)
    averages = on_grid(posterior, curve, {x: points})
    if not averages.estimable.all():
        raise BayesregError("The data cannot tell the curve there. Choose other settings with at=.")

    def solve(value: float) -> Answer:
        excess = np.asarray(averages.drawn) - value
        draws, steps = np.nonzero(np.diff(excess > 0))
        meetings = np.bincount(draws, minlength=len(excess))
        if np.mean(meetings > 0) < tail:
            return _UNKNOWN, "no answer"
        before, after = excess[draws, steps], excess[draws, steps + 1]
        doses = points[steps] + np.diff(points)[steps] * before / (before - after)
        found = described(of_draws(doses), prob)[:, 0]
        if np.mean(meetings > 1) > tail:
            return found, "several answers"
        return found, "cut by the range" if np.mean(meetings == 0) > tail / 5 else ""

    return solve


def _of_samples(design: Design, x: str, held: Settings) -> Settings:
    """An unknown sample's other inputs must be stated. A group that is left out is a new one."""
    formula, weights = design.formula, design.formula.weights
    if weights and weights not in {*held, *formula.inputs}:
        raise BayesregError(
            f"The model has row weights, so give the readings' own: at={{{weights!r}: …}}. "
            f"For noise that grows with {x!r}, fit with noise=ConstantPlusProportional({x!r})."
        )
    unstated = [name for name in formula.inputs if name != x and name not in held]
    if needed := [name for name in unstated if name in needed_inputs(design)]:
        raise BayesregError(
            f"A reading also depends on {listing(needed)}. Give the values that the unknown "
            f"samples had, as in at={{{needed[0]!r}: …}}."
        )
    return held | {name: np.array([NEW_LEVEL], dtype=object) for name in unstated}


def _range(
    inputs: Inputs, x: str, within: Any, evaluate: Callable[[Floats], object]
) -> tuple[float, float]:
    """By default the fitted one, with a margin that keeps to the formula's domain and x's sign."""
    (low, high), is_defined = inputs.range(x), partial(_is_defined, evaluate)
    if within is not None:
        ends = inputs.read_range(x, within.get(x, ()) if isinstance(within, Mapping) else within)
        if not all(map(is_defined, ends)):
            raise BayesregError(
                f"The formula is not defined over all of within={within!r}. Narrow it: the fitted "
                f"rows have {x!r} from {low:g} to {high:g}."
            )
        return ends
    margin = MARGIN * (high - low)
    below, above = low - margin if low < 0 else max(low - margin, 0.0), high + margin
    if low > 0 and not is_defined(0):
        # Under log(x), a margin that came near 0 would be an endless extrapolation.
        below = max(low - margin, low * (low / high) ** MARGIN)
    return below if is_defined(below) else low, above if is_defined(above) else high


def _is_defined(function: Callable[[Floats], object], x: float) -> bool:
    try:
        function(np.array([x], dtype=float))
    except BayesregError:
        return False
    return True


def as_response(design: Design, readings: Floats) -> Floats:
    """Readings of y, or of a / b, as values of a response such as log(y) or log(a / b).

    One of several columns that has no inverse, like I(a / b), is read directly.
    """
    inverse = design.formula.inverse
    response = inverse.forward if inverse else design.formula.response
    if len(names := response.columns) > 1:
        return readings
    chunk = pd.DataFrame({names[0]: readings}).rename_axis("reading")
    scope, complete = complete_scope(chunk, design.placements)
    values = np.full(len(readings), np.nan)
    values[complete] = response.column(scope)
    return values


def _read_readings(readings: Any) -> pd.Series:
    labelled = isinstance(readings, Mapping | pd.Series)
    try:
        given = pd.Series(readings if labelled else np.atleast_1d(readings), dtype=float)
    except (TypeError, ValueError):
        raise BayesregError(
            "readings takes one number for each unknown sample: a list, or a dict by name. For "
            "replicates, give each sample's mean, and their number as replicates=."
        ) from None
    if not 0 < len(given) <= MAX_READINGS:
        raise BayesregError(f"Give 1 to {MAX_READINGS:,} readings at a time, not {len(given):,}.")
    return given


def _read_replicates(posterior: Posterior, replicates: Any, readings: int) -> list[int]:
    counts = [whole(count, "replicates", 1) for count in np.ravel(replicates).tolist()]
    if len(counts) not in (1, readings):
        raise BayesregError(f"replicates is one number, or one for each of {readings} readings.")
    resolved = posterior.resolved
    if max(counts) > 1 and (resolved.noise.correlation or resolved.likelihood != Gaussian()):
        raise BayesregError(
            "The mean of replicates has a known spread only under independent Gaussian noise, "
            "which this model does not have. Invert each replicate as a reading of its own."
        )
    return counts * (readings // len(counts))
