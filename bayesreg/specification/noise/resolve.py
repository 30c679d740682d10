"""From the noise that a user stated to the noise model in force."""

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Floats
from bayesreg.common.limits import MAX_DENSE_SERIES, MAX_VISITS
from bayesreg.errors import BayesregError
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula.categories import natural_order
from bayesreg.specification.formula.expressions import Smoothed, Transformed
from bayesreg.specification.noise.model import (
    ArmaCorrelation,
    Correlation,
    DecayCorrelation,
    NoiseCurve,
    NoiseModel,
    ProportionalNoise,
    VisitCorrelations,
)
from bayesreg.specification.noise.stated import (
    ARMA,
    NUGGET,
    PROPORTION,
    RANGE,
    Beta,
    ConstantPlusProportional,
    Decay,
    StatedCorrelation,
    Unstructured,
    Varying,
)
from bayesreg.specification.noise.time_grid import TimeGrid, date_code, is_uneven
from bayesreg.specification.priors.default_vectors import default_gamma_root, noise_moments
from bayesreg.specification.priors.defaults import Defaults
from bayesreg.specification.priors.hyperparameters import (
    LagCoefficients,
    NoiseCoefficients,
    Scale,
    Share,
)
from bayesreg.specification.priors.resolve import gaussian_block, in_range
from bayesreg.specification.priors.scales import Exponential, HalfNormal, ScalePrior
from bayesreg.specification.rows import locate_several
from bayesreg.specification.series import Series, visit_place

type StatedNoise = ScalePrior | Varying | ConstantPlusProportional | None


def resolve_noise(
    noise: StatedNoise,
    correlation: StatedCorrelation | None,
    design: AnyDesign,
    defaults: Defaults,
) -> NoiseModel:
    """Give every part of the noise its stated prior, or else the default one."""
    baseline = noise if isinstance(noise, ScalePrior | None) else noise.baseline
    baseline = baseline or defaults.noise
    if design.formula is None:
        return NoiseModel(baseline)
    varying: NoiseCurve | ProportionalNoise | None = None
    if isinstance(noise, ConstantPlusProportional):
        varying = _proportional(noise, design, defaults)
    elif isinstance(noise, Varying) and design.noise_names:
        varying = _curve(noise, design, defaults)
    correlated = _correlation(correlation, design, defaults) if correlation else None
    return NoiseModel(baseline, varying, correlated)


def _curve(noise: Varying, design: Design, defaults: Defaults) -> NoiseCurve:
    moments = noise_moments(defaults)
    label, names = f"log sigma ~ {noise.formula}", design.noise_names
    if noise.prior:
        block = gaussian_block(label, np.arange(len(names)), noise.prior)
        mean, description = block.mean, block.description
        root = np.diag(block.root) if block.root.ndim == 1 else block.root
    else:
        mean, root = np.zeros(len(names)), default_gamma_root(design, moments, defaults)
        description = f"Normal(mean=0, sd={in_range(np.linalg.norm(root, axis=1))}), by default"
    return NoiseCurve(moments.mean[:-1], NoiseCoefficients(label, description, names, mean, root))


def _proportional(
    noise: ConstantPlusProportional, design: Design, defaults: Defaults
) -> ProportionalNoise:
    if design.kinds.get(noise.column, "numbers") != "numbers":
        raise BayesregError(
            f"Noise can be proportional only to numbers, and {noise.column!r} holds "
            f"{design.kinds[noise.column]}. Use noise=Varying({noise.formula!r})."
        )
    prior, moments = (noise.prior or {}).get(PROPORTION), noise_moments(defaults)
    if isinstance(prior, ScalePrior):
        return ProportionalNoise(Scale(PROPORTION, prior))
    size = float(np.hypot(moments.mean[0], moments.sd[0])) or 1.0
    prior = HalfNormal(defaults.breadth * defaults.moments.root_weight / size)
    return ProportionalNoise(Scale(PROPORTION, prior, default=True))


def _correlation(stated: StatedCorrelation, design: Design, defaults: Defaults) -> Correlation:
    rows = defaults.rows
    assert rows.series is not None
    if stated.by and len(rows) > 1 and rows.series.is_first.all():
        raise BayesregError(
            f"Every row has a {stated.by!r} of its own, so no two rows are correlated. "
            "by= names the series, such as the subject, and not the time."
        )
    if isinstance(stated, Unstructured):
        return _visits(stated, rows.series, rows.index)
    _refuse_coded_distances(stated, design, rows.series)
    if isinstance(stated, ARMA):
        return _arma(stated, design, rows.series, rows.index)
    return _decay(stated, rows.series, rows.index)


def _refuse_coded_distances(correlation: ARMA | Decay, design: Design, series: Series) -> None:
    """ARMA counts the steps between dates like 202312 and 202401. All else would subtract them."""
    if len(correlation.columns) != 1 or design.kinds.get(correlation.columns[0]) == "dates":
        return
    (time,), values = correlation.columns, series.places[:, 0]
    users = [repr(correlation)] if isinstance(correlation, Decay) else []
    for label, factor in design.formula.factors.items():
        read = factor.arguments if isinstance(factor, Smoothed | Transformed) else (factor,)
        if label not in design.codings and any(each.label == time for each in read):
            users.append(f"the term {label}")
    if users and (code := date_code(values)) and is_uneven(values, code):
        raise BayesregError(
            f"{time!r} holds dates written as {code}, which {users[0]} would take for plain "
            "numbers, with a long leap wherever their last digits start again. Write them as "
            "dates, like 2024-01-31, or as the count of steps since the first."
        )


def _arma(arma: ARMA, design: Design, series: Series, index: pd.Index) -> ArmaCorrelation:
    grid = TimeGrid()
    if arma.time:
        grid = TimeGrid.of(series, dates=design.kinds.get(arma.time) == "dates")
        grid.check(series, index, arma.time)
        remedy = f"use correlation=Decay({arma.time!r}, nugget=True), which allows repeats"
        _refuse_repeats(arma, series, np.rint(grid.positions(series))[:, None], index, remedy)

    def part(name: str, order: int) -> LagCoefficients | None:
        shapes = tuple(_shapes(arma, f"{name}[{lag + 1}]") for lag in range(order))
        return LagCoefficients(name, shapes) if order else None

    return ArmaCorrelation(part("ar", arma.p), part("ma", arma.q), grid)


def _decay(decay: Decay, series: Series, index: pd.Index) -> DecayCorrelation:
    if not decay.nugget:
        remedy = "add nugget=True, which allows repeats"
        _refuse_repeats(decay, series, series.places, index, remedy)
    sizes = np.bincount(series.codes).astype(float)
    markov = decay.kind == "exponential" and len(decay.columns) == 1
    if not markov and np.sum(sizes**3) > MAX_DENSE_SERIES**3:
        raise BayesregError(
            f"{decay!r} needs a dense matrix for each series. The limit is one series of "
            f"{MAX_DENSE_SERIES:,} rows, or shorter ones whose cubed lengths add up to no more; "
            f"here the longest has {sizes.max():,.0f}. Split the rows into independent regions "
            "with by=, or model the pattern with a smooth. Exponential decay along one column "
            "has no limit."
        )
    if isinstance(prior := (decay.prior or {}).get(RANGE), ScalePrior):
        reach = Scale(RANGE, prior)
    else:
        reach = Scale(RANGE, Exponential(scale=_typical_distance(series) or 1.0), default=True)
    nugget = Share(NUGGET, _shapes(decay, NUGGET)) if decay.nugget else None
    return DecayCorrelation(decay.kind, reach, nugget)


def _visits(stated: Unstructured, series: Series, index: pd.Index) -> VisitCorrelations:
    places = set(series.places[:, 0].tolist())
    by_place = {visit_place(label): label for label in series.visits}
    visits = natural_order(label for place, label in by_place.items() if place in places)
    if not 2 <= len(visits) <= MAX_VISITS:
        remedy = "For times that differ between subjects, or many of them, use Decay or ARMA."
        raise BayesregError(
            f"Unstructured takes 2 to {MAX_VISITS} visits that the subjects share, and the "
            f"complete rows have {len(visits):,} of {stated.time!r}. "
            + (remedy if len(visits) > 1 else "Give the table a row for each subject and visit.")
        )
    _refuse_repeats(stated, series, series.places, index, "give each a visit of its own")
    return VisitCorrelations(tuple(visits), stated.eta)


def _shapes(correlation: ARMA | Decay, name: str) -> tuple[float, float]:
    prior = (correlation.prior or {}).get(name)
    return (prior.a, prior.b) if isinstance(prior, Beta) else (1.0, 1.0)


def _typical_distance(series: Series) -> float:
    """The root mean square distance between two rows of one series."""
    places = pd.DataFrame(series.places)
    away = places - places.groupby(series.codes).transform("mean")
    freedom = series.count - int(series.is_first.sum())
    return float(np.sqrt(2 * np.sum(away.to_numpy() ** 2) / freedom)) if freedom else 0.0


def _refuse_repeats(
    correlation: StatedCorrelation, series: Series, places: Floats, index: pd.Index, remedy: str
) -> None:
    keys = np.column_stack([series.codes, places])
    order = np.lexsort(keys.T)
    if not (repeats := order[1:][~np.diff(keys[order], axis=0).any(axis=1)]).size:
        return
    alike = np.flatnonzero((keys == keys[repeats.min()]).all(axis=1))
    where = " and ".join(map(repr, correlation.columns))
    within = f" within one {correlation.by!r}" if correlation.by else ""
    raise BayesregError(
        f"{where} is the same{within} at {locate_several(index, alike)}, so their noise would be "
        f"identical ({len(repeats):,} of the rows repeat an earlier one). If they belong to "
        f"different series, name the column that tells them apart with by=. Otherwise average "
        f"them, or {remedy}."
    )
