"""Correlated noise, as a PyMC user would write it."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesreg.common.arrays import Floats, Integers
from bayesreg.mcmc.declaration.priors import declare_scale, exactly
from bayesreg.mcmc.identity import BeyondPymc
from bayesreg.specification.noise.model import (
    ArmaCorrelation,
    Correlation,
    DecayCorrelation,
    VisitCorrelations,
)
from bayesreg.specification.priors.hyperparameters import LagCoefficients
from bayesreg.specification.series import Series

_SHORT = 500  # A longer series is written row by row, where a few earlier rows are enough.
_MOST_CELLS = 4_000_000  # In all the series' covariance matrices together.


def declare_correlated(stated: Correlation, series: Series, t: Floats, eta: Any, sd: Any) -> None:
    """One `MvNormal` for all the series of each length, or each row given those before it."""
    sd, lengths = sd * np.ones(series.count), np.bincount(series.codes)
    if isinstance(stated, ArmaCorrelation):
        correlation, places = _arma(stated), stated.steps(series)[:, None].astype(float)
        # How many earlier rows tell all that the past can, or 0 if no few of them do.
        memory = stated.ar.size if stated.ar and not stated.ma else 0
        if memory > 1 and (series.gaps(places[:, 0])[~series.is_first] != 1).any():
            memory = 0
    elif isinstance(stated, VisitCorrelations):
        correlation, places, memory = _visits(stated), stated.numbers(series.places)[:, None], 0
    else:
        correlation, places = _decay(stated), series.places
        memory = int(stated.kind == "exponential" and not stated.nugget and places.shape[1] == 1)

    cells = int(np.sum(lengths**2))
    if memory and (lengths.max() > _SHORT or cells > _MOST_CELLS):
        earlier, slopes, explained = _given_earlier_rows(correlation, places[:, 0], series, memory)
        predicted = pt.sum(slopes * ((t - eta) / sd)[earlier], axis=1)
        mu, sigma = eta + sd * predicted, sd * pt.sqrt(1 - explained)
        pm.Normal("t", mu=mu, sigma=sigma, observed=t, dims="row")
        return
    if cells > _MOST_CELLS:
        raise BeyondPymc(
            f"The PyMC model would hold covariance matrices of {cells:,} entries, past the "
            f"limit of {_MOST_CELLS:,}. Use fewer rows, or shorter series."
        )
    for members in series.members_by_size if len(lengths) > 1 else [np.arange(series.count)]:
        at, length = places[members], members.shape[-1]
        if isinstance(stated, VisitCorrelations):
            matrix = correlation[at, at.mT]
        else:
            apart = np.linalg.norm(at[..., :, None, :] - at[..., None, :, :], axis=-1)
            matrix = pt.where(np.eye(length, dtype=bool), 1.0, correlation(apart))
        cov = matrix * sd[members][..., :, None] * sd[members][..., None, :]
        name = f"t in series of {length}" if np.ptp(lengths) else "t"
        pm.MvNormal(name, mu=eta[members], cov=cov, observed=t[members])


def _given_earlier_rows(
    correlation: Any, times: Floats, series: Series, memory: int
) -> tuple[Integers, Any, Any]:
    """Regress each row's noise on that of the `memory` rows before it in its series.

    It gives those rows and their slopes, both (N, memory), and the share of variance explained.
    A memory above 1 needs series without gaps.
    """
    place, lags = np.argsort(series.order), np.arange(memory)
    earlier = series.order[np.maximum(place[:, None] - 1 - lags, 0)]
    first = np.maximum.accumulate(np.where(series.is_first, np.arange(series.count), 0))
    available = np.minimum(place - first[place], memory)
    if memory == 1:
        slopes = correlation(np.abs(times[:, None] - times[earlier])) * available[:, None]
        return earlier, slopes, slopes[:, 0] ** 2
    rho, slopes = correlation(np.arange(memory + 1.0)), pt.zeros((memory + 1, memory))
    for count in range(1, memory + 1):  # Yule and Walker's equations.
        among = rho[np.abs(lags[:count, None] - lags[:count])]
        slopes = slopes[count, :count].set(pt.linalg.solve(among, rho[1 : count + 1]))
    return earlier, slopes[available], (slopes @ rho[1:])[available]


def _visits(stated: VisitCorrelations) -> Any:
    """The correlation matrix of all the visits, from each pair's given the earlier visits."""
    identity, (earlier, later) = np.eye(len(stated.effects)), np.transpose(stated.pairs)
    shares = pm.Beta("visit partials", *stated.beta_shapes)
    partials = pt.zeros(identity.shape)[later, earlier].set(2 * shares - 1)
    kept = pt.sqrt(1 - partials**2)  # Of its row's length, for the later columns.
    factor = (partials + identity) * pt.cumprod(kept, axis=1) / kept
    matrix = factor @ factor.T
    for name, pair in zip(stated.names, stated.pairs, strict=True):
        pm.Deterministic(name, matrix[pair])
    return matrix


def _decay(stated: DecayCorrelation) -> Any:
    """The correlation of two different rows, as a function of their distance."""
    reach = declare_scale(stated.range.name, stated.range.prior)
    nugget = 0.0
    if stated.nugget:
        nugget = pm.Beta(stated.nugget.name, *map(exactly, stated.nugget.shapes))

    def correlation(apart: Floats) -> Any:
        d = pt.constant(apart) / reach
        shapes = {
            "exponential": pt.exp(-d),
            "gaussian": pt.exp(-(d**2)),
            "matern32": (1 + np.sqrt(3) * d) * pt.exp(-np.sqrt(3) * d),
            "spherical": pt.where(d < 1, 1 - 1.5 * d + 0.5 * d**3, 0.0),
        }
        return (1 - nugget) * shapes[stated.kind]

    return correlation


def _arma(stated: ArmaCorrelation) -> Any:
    """The autocorrelation, as a function of the lag.

    The series is Σ θⱼ yₜ₋ⱼ with θ₀ = 1, where y is the AR process. Its state holds the last few y.
    """
    ar, ma = _lag_coefficients(stated.ar, -1), _lag_coefficients(stated.ma, 1)
    size = max(len(ar), len(ma) + 1)
    padding = [exactly(0)] * size
    companion = pt.constant(np.eye(size, k=-1))[0].set(pt.stack([*ar, *padding][:size]))
    readout = pt.stack([exactly(1), *ma, *padding][:size])
    lyapunov = np.eye(size**2) - pt.linalg.kron(companion, companion)
    stationary = pt.linalg.solve(lyapunov, np.eye(size**2)[0]).reshape((size, size))

    def correlation(apart: Floats) -> Any:
        lags, which = np.unique(apart.astype(int), return_inverse=True)
        moved, power = (stationary @ readout)[:, None] * np.ones(len(lags)), companion
        for bit in range(int(lags.max()).bit_length()):
            moved, power = pt.where((lags >> bit) & 1, power @ moved, moved), power @ power
        return (readout @ moved / (readout @ stationary @ readout))[which]

    return correlation


def _lag_coefficients(part: LagCoefficients | None, sign: int) -> list[Any]:
    """By Durbin and Levinson's recursion from the partial autocorrelations."""
    if part is None:
        return []
    partials = 2 * pm.Beta(f"{part.part} partials", *np.transpose(part.shapes).astype(float)) - 1
    found: list[Any] = []
    for lag in range(part.size):
        pairs = zip(found, found[::-1], strict=True)
        found = [*(own + sign * partials[lag] * other for own, other in pairs), partials[lag]]
    return list(map(pm.Deterministic, part.names, found))
