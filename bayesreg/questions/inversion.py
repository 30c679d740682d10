"""Inverse prediction, as in a laboratory's calibration: from a reading to the x that gave it.

Under a flat prior, p(x | reading) ∝ p(reading | x), the posterior predictive density. That is
tabulated along x and integrated, so no draws are taken for it. Under a link, the
question is another: the dose at which the expected response has some value.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayesreg.common.arrays import Floats
from bayesreg.common.validation import whole
from bayesreg.errors import BayesregError, InversionWarning, listing, warn
from bayesreg.posterior.empirical import of_draws
from bayesreg.posterior.interface import Posterior
from bayesreg.posterior.marginals import COLUMNS, Marginals, central, described
from bayesreg.questions.averages import on_grid
from bayesreg.questions.curve import Curve, check_levels
from bayesreg.questions.estimable import estimable
from bayesreg.questions.inputs import (
    MARGIN,
    NEW_LEVEL,
    Settings,
    columns_read,
    encoded,
    is_date,
    one_input,
    read_held,
    read_settings,
    read_within,
    require_continuous,
    training_range,
    warn_of_extrapolation,
    with_dates,
    with_formula,
)
from bayesreg.specification.design.table import Design, complete_scope
from bayesreg.specification.likelihoods import Gaussian
from bayesreg.specification.rows import Rows

MAX_READINGS = 10_000

_COARSE_POINTS = 257
_SCORE_STEP = 0.1  # The grid is refined until the reading's score changes by less between points.
_LARGEST_SCORE = 6.0
_IMPOSSIBLE_SCORE = 3.3  # One reading in a thousand lies this many sds from the curve.


@dataclass(frozen=True, eq=False)
class Instrument:
    """The mean of some replicate readings, as a function of x alone."""

    posterior: Posterior
    x: str
    held: Settings
    replicates: int = 1
    groups: bool = True

    def readings(self, x: Floats) -> Marginals:
        return self.posterior.predictive(self._rows(x))[1]

    def is_defined_at(self, x: float) -> bool:
        try:
            self._rows(np.array([x], dtype=float))
        except BayesregError:
            return False
        return True

    def _rows(self, x: Floats) -> Rows:
        points = self.held | {self.x: x}
        rows = encoded(with_formula(self.posterior.design), points, groups=self.groups)
        weights = np.ones(len(x)) if rows.weights is None else rows.weights
        return replace(rows, weights=weights * self.replicates)


@dataclass(frozen=True, eq=False)
class Scan:
    """An instrument over a range of x."""

    instrument: Instrument
    low: float
    high: float

    @cached_property
    def _coarse(self) -> tuple[Floats, Marginals]:
        x = np.linspace(self.low, self.high, _COARSE_POINTS)
        return x, self.instrument.readings(x)

    @cached_property
    def _spread(self) -> Floats:
        """The interquartile range at the coarse points. An sd might not exist."""
        return np.asarray(np.ptp(self._coarse[1].quantiles([0.25, 0.75]), axis=0))

    def tabulate(self, reading: float) -> tuple[Floats, Floats, Floats]:
        """Points x, close together where it matters, with the reading's score and density at each.

        The score is Φ⁻¹(P(a new reading ≤ this one | x)), so it is 0 where the curve meets it.
        """
        x, readings = self._coarse
        score, density = self._evaluate(x, readings, reading)
        for _ in range(12):
            parts = np.minimum(np.ceil(np.abs(np.diff(score)) / _SCORE_STEP), 16).astype(int)
            wide = np.flatnonzero(parts > 1)
            added = [np.linspace(x[j], x[j + 1], parts[j] + 1)[1:-1] for j in wide]
            if not (new := np.setdiff1d(np.concatenate([x[:0], *added]), x)).size:
                break
            found = new, *self._evaluate(new, self.instrument.readings(new), reading)
            table = np.hstack([[x, score, density], found])
            x, score, density = table[:, np.argsort(table[0])]
        return x, score, density

    def _evaluate(self, x: Floats, readings: Marginals, reading: float) -> tuple[Floats, Floats]:
        step = 1e-3 * np.interp(x, self._coarse[0], self._spread)
        below, above = readings.cdf(reading - step), readings.cdf(reading + step)
        score = ndtri(np.clip((below + above) / 2, 0, 1)).clip(-_LARGEST_SCORE, _LARGEST_SCORE)
        density = np.maximum(above - below, 0) / (2 * step)
        return score, np.where(np.abs(score) < _LARGEST_SCORE, density, 0)


def invert(
    posterior: Posterior, x: Any, readings: Any, replicates: Any, within: Any, at: Any, prob: float
) -> pd.DataFrame:
    design, levels = with_formula(posterior.design), central(prob)
    if not posterior.resolved.likelihood.has_noise:
        return _effective_doses(
            posterior, x, _read_readings(readings), replicates, within, at, prob
        )
    instrument = instrument_of(posterior, x, at)
    x, given = instrument.x, _read_readings(readings)
    counts = _read_replicates(posterior, replicates, len(given))
    ends = _default_range(instrument) if within is None else _stated_range(instrument, within)
    scans = {n: Scan(replace(instrument, replicates=n), *ends) for n in set(counts)}
    limits = {n: _limits(scan.instrument, prob) for n, scan in scans.items()}

    found, problems = np.full((len(given), len(COLUMNS)), np.nan), [""] * len(given)
    for row, reading in enumerate(as_response(design, given.to_numpy())):
        if not np.isnan(reading):
            found[row], problems[row] = _solve(*scans[counts[row]].tabulate(reading), levels)
    decision, detection = np.transpose([limits[n] for n in counts])
    columns = {"decision_limit": decision, "detection_limit": detection}
    return _as_table(posterior, x, given, found, problems, columns)


def _effective_doses(
    posterior: Posterior,
    x: Any,
    given: pd.Series,
    replicates: Any,
    within: Any,
    at: Any,
    prob: float,
) -> pd.DataFrame:
    """Where the expected response meets each value in each draw. Others are as in `means`."""
    design, training, levels = with_formula(posterior.design), posterior.training, central(prob)
    x, settings = one_input(design, x), read_settings(design, at)
    require_continuous(design, x)
    _read_replicates(posterior, replicates, len(given))
    if x in settings:
        raise BayesregError(f"{x!r} is the unknown, so it cannot be held. Take it out of at=.")
    warn_of_extrapolation(training, settings)
    curve = Curve.of(training, [x], settings)
    instrument = Instrument(
        posterior, x, {name: each[:1] for name, each in curve.others.items()}, groups=False
    )
    low, high = _default_range(instrument) if within is None else _stated_range(instrument, within)
    # Doses often span decades, so the points crowd towards the low end too.
    points = np.union1d(np.linspace(0, 1, _COARSE_POINTS), np.geomspace(1e-6, 1, _COARSE_POINTS))
    points = np.minimum(low + points * (high - low), high)
    averages = on_grid(posterior, curve, {x: points})
    assert averages.drawn is not None
    if not estimable(training, averages.matrix).all():
        raise BayesregError("The data cannot tell the curve there. Choose other settings with at=.")
    found, problems = np.full((len(given), len(COLUMNS)), np.nan), [""] * len(given)
    for row in np.flatnonzero(given.notna()):
        excess = averages.drawn - given.iloc[row]
        draws, steps = np.nonzero(np.diff(excess > 0))
        meetings = np.bincount(draws, minlength=len(excess))
        if np.mean(meetings > 0) < levels[0]:
            problems[row] = "no answer"
            continue
        before, after = excess[draws, steps], excess[draws, steps + 1]
        doses = points[steps] + np.diff(points)[steps] * before / (before - after)
        found[row] = described(of_draws(doses), prob)[:, 0]
        if np.mean(meetings > 1) > levels[0]:
            problems[row] = "several answers"
        elif np.mean(meetings == 0) > levels[0] / 5:
            problems[row] = "cut by the range"
    return _as_table(posterior, x, given, found, problems, {})


def _as_table(
    posterior: Posterior,
    x: str,
    given: pd.Series,
    found: Floats,
    problems: list[str],
    limits: Mapping[str, Any],
) -> pd.DataFrame:
    design, table = with_formula(posterior.design), pd.DataFrame(found, given.index, COLUMNS)
    low, high = training_range(posterior.training, x)
    outside = (table["mean"] < low) | (table["mean"] > high)
    if is_date(design, x):
        table = with_dates(design, x, table)
    table.insert(0, "reading", given.to_numpy())
    table = table.assign(**limits, extrapolated=outside.to_numpy(), problem=problems)
    _warn_of_problems(table, x)
    return table


def instrument_of(posterior: Posterior, x: Any, at: Any) -> Instrument:
    """An unknown sample's other inputs must be stated. A group that is left out is a new one."""
    design = with_formula(posterior.design)
    formula, x = design.formula, one_input(design, x)
    require_continuous(design, x)
    weights, held = formula.weights, read_held(design, at)
    if weights and weights not in {*held, *formula.inputs}:
        raise BayesregError(
            f"The model has row weights, so give the readings' own: at={{{weights!r}: …}}. "
            f"For noise that grows with {x!r}, fit with noise=ConstantPlusProportional({x!r})."
        )
    if x in held:
        raise BayesregError(f"{x!r} is the unknown, so it cannot be held. Take it out of at=.")
    for name, values in held.items():
        check_levels(design, name, values)
    effects = columns_read(f for bar in formula.bars for term in bar.effects for f in term)
    unstated = [name for name in formula.inputs if name != x and name not in held]
    if needed := [name for name in unstated if name in {*formula.population_inputs, *effects}]:
        raise BayesregError(
            f"A reading also depends on {listing(needed)}. Give the values that the unknown "
            f"samples had, as in at={{{needed[0]!r}: …}}."
        )
    warn_of_extrapolation(posterior.training, held)
    new = {name: np.array([NEW_LEVEL], dtype=object) for name in unstated}
    return Instrument(posterior, x, held | new)


def as_response(design: Design, readings: Floats) -> Floats:
    """Readings of y, or of a / b, as values of a response such as log(y) or log(a / b).

    One of several columns that has no inverse, like I(a / b), is read directly.
    """
    inverse = design.formula.inverse
    response = inverse.forward if inverse else design.formula.response
    if len(names := columns_read([response])) > 1:
        return readings
    chunk = pd.DataFrame({names.pop(): readings}).rename_axis("reading")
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


def _default_range(instrument: Instrument) -> tuple[float, float]:
    """The training range, with a margin that keeps to the formula's domain and to x's sign."""
    low, high = training_range(instrument.posterior.training, instrument.x)
    margin = MARGIN * (high - low)
    below, above = low - margin if low < 0 else max(low - margin, 0.0), high + margin
    if low > 0 and not instrument.is_defined_at(0):
        # Under log(x), a margin that came near 0 would be an endless extrapolation.
        below = max(low - margin, low * (low / high) ** MARGIN)
    return (
        below if instrument.is_defined_at(below) else low,
        above if instrument.is_defined_at(above) else high,
    )


def _stated_range(instrument: Instrument, within: Any) -> tuple[float, float]:
    if isinstance(within, Mapping):
        within = within.get(instrument.x, ())
    ends = read_within(instrument.posterior.training, instrument.x, within)
    if not all(map(instrument.is_defined_at, ends)):
        low, high = training_range(instrument.posterior.training, instrument.x)
        raise BayesregError(
            f"The formula is not defined over all of within={within!r}. Narrow it: the fitted "
            f"rows have {instrument.x!r} from {low:g} to {high:g}."
        )
    return ends


def _solve(x: Floats, score: Floats, density: Floats, levels: list[float]) -> tuple[Floats, str]:
    """The `COLUMNS` of the posterior of x, and what is amiss with it, if anything."""
    from scipy.interpolate import PchipInterpolator

    if np.abs(score).min() > _IMPOSSIBLE_SCORE:
        return np.full(len(COLUMNS), np.nan), "no answer"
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


def _limits(instrument: Instrument, prob: float) -> tuple[float, float]:
    """The decision and detection limits of Hubaux and Vos (1970), with α = β = 1 − prob.

    A blank, x = 0, stays short of the critical reading with probability `prob`. The curve meets
    that reading at the decision limit. At the detection limit a reading passes it with
    probability `prob`. They need a formula that is defined at 0, and standards near enough to it.
    """
    low, high = training_range(instrument.posterior.training, instrument.x)
    dated = is_date(with_formula(instrument.posterior.design), instrument.x)
    if dated or not (0 <= low <= high / 2 and instrument.is_defined_at(0)):
        return np.nan, np.nan
    blank, beyond = instrument.readings(np.array([0.0, high / 2])).quantiles([0.5])[0]
    rising = beyond > blank
    critical = instrument.readings(np.zeros(1)).quantiles([prob if rising else 1 - prob]).item()
    x, score, _ = Scan(instrument, 0, high).tabulate(critical)
    passed = -score if rising else score
    return _first_reach(x, passed, 0), _first_reach(x, passed, ndtri(prob))


def _first_reach(x: Floats, values: Floats, level: float) -> float:
    if not (after := int(np.argmax(values >= level))):
        return np.nan
    return float(np.interp(level, values[after - 1 : after + 1], x[after - 1 : after + 1]))


def _warn_of_problems(table: pd.DataFrame, x: str) -> None:
    advice = {
        "several answers": f"The curve gives several values of {x!r} for {{}}, and the interval "
        "spans them all. Choose one stretch of the curve with within=(low, high).",
        "no answer": f"No {x!r} in the range could give {{}}. Bring such a sample within the range "
        "of the standards, or widen within= if the curve holds beyond them.",
        "cut by the range": f"The range of {x!r} cuts the interval for {{}}, so it holds only if "
        "the answer is known to lie in that range. If it is not, widen within=(low, high).",
    }
    for problem, text in advice.items():
        if len(readings := table["reading"][table["problem"] == problem]):
            which = f"the reading(s) {listing(f'{value:g}' for value in readings)}"
            warn(text.replace("{}", which), InversionWarning)
