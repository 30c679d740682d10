"""The model restated as one stack of rows: the data's, then one for each weight that has a prior.

Given θ, the unknowns other than w, every row is an independent statement

    (yᵢ − cᵢᵀw) √precisionᵢ(θ) ~ a standard normal, Student-t or Laplace

θ holds the logarithm of each unknown scale, then the noise formula's weights in standard units.
Rows whose precision is the same function of θ form a group.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from bayesreg.common.arrays import Floats, Integers
from bayesreg.specification.priors import scales
from bayesreg.specification.priors.resolved import (
    FlatBlock,
    GaussianBlock,
    HorseshoeBlock,
    LaplaceBlock,
    LearnedBlock,
    PriorBlock,
    Priors,
)
from bayesreg.specification.priors.simulate import (
    DF_RATE,
    DF_SHAPE,
    horseshoe_names,
    learns_df,
    slab_prior,
)
from bayesreg.specification.rows import Rows

_CHUNK = 2_048


class Tails(IntEnum):
    NORMAL = 0
    STUDENT = 1
    LAPLACE = 2


class ThetaLayout:
    """The layout of θ. A `form` is a vector f (S + 1,) that stands for the value f · (θ, 1)."""

    def __init__(self, priors: Priors, rows: Rows) -> None:
        self.priors = priors
        self.names: list[str] = []  # Of each log scale; a horseshoe's local ones share a name.
        self.scale_priors: list[scales.ScalePrior] = []
        if not isinstance(priors.noise.baseline, scales.Known):
            self._add("sigma", priors.noise.baseline)
        for block in priors.blocks:
            if isinstance(block, LearnedBlock):
                self._add(block.scale.name, block.scale.prior)
            elif isinstance(block, HorseshoeBlock):
                overall, slab, local = horseshoe_names(block)
                self._add(overall, scales.HalfCauchy(1))  # In units of sparsity × σ.
                self._add(slab, slab_prior(block))
                self._add(local, scales.HalfCauchy(1), len(block.columns))
        if learns_df(priors):  # df is the precision of this scale.
            self._add("df", scales.GammaPrecision(DF_SHAPE, DF_RATE))

        self.gamma_root = np.empty((0, 0))
        if (curve := priors.noise.curve) and rows.noise_phi is not None:
            root = curve.gamma.root
            # A rotation leaves the prior as it is, and this one unties the likelihood.
            effect = (rows.noise_phi - curve.centre) @ root
            self.gamma_root = root @ np.linalg.eigh(effect.T @ effect).eigenvectors
        self.size = len(self.names) + len(self.gamma_root)

    def _add(self, name: str, prior: scales.ScalePrior, count: int = 1) -> None:
        self.names += [name] * count
        self.scale_priors += [prior] * count

    def places(self, name: str) -> Integers:
        return np.flatnonzero([each == name for each in self.names])

    def form(self, name: str) -> Floats:
        """The logarithm of each scale of that name, (count, S + 1)."""
        return np.asarray(self.places(name)[:, None] == np.arange(self.size + 1), dtype=float)

    def constant(self, value: float) -> Floats:
        return np.append(np.zeros(self.size), value)[None]

    @property
    def log_sigma(self) -> Floats:
        noise = self.priors.noise.baseline
        known = isinstance(noise, scales.Known)
        return self.constant(np.log(getattr(noise, "sigma", 1))) if known else self.form("sigma")

    @property
    def log_df(self) -> Floats:
        stated = self.priors.likelihood.df if self.priors.likelihood else 1.0
        return self.constant(np.log(stated)) if stated else -2 * self.form("df")

    def log_global(self, block: HorseshoeBlock) -> Floats:
        unit = self.log_sigma + self.constant(np.log(block.sparsity))
        return self.form(horseshoe_names(block)[0]) + unit

    def named(self, theta: Floats) -> dict[str, Floats]:
        """θ (..., S) as the model's own variables."""
        state = np.concatenate([theta, np.ones((*theta.shape[:-1], 1))], axis=-1)
        forms = {name: self.form(name)[0] for name in dict.fromkeys(self.names)}
        for block in self.priors.blocks:
            if isinstance(block, HorseshoeBlock):
                overall, _, local = horseshoe_names(block)
                forms |= {overall: self.log_global(block)[0], local: self.form(local).T}
        if learns_df(self.priors):
            forms["df"] = self.log_df[0]
        values = {name: np.exp(state @ form) for name, form in forms.items()}
        if curve := self.priors.noise.curve:
            values["gamma"] = curve.gamma.mean + theta[..., len(self.names) :] @ self.gamma_root.T
        return values


@dataclass(frozen=True, eq=False)
class System:
    """n rows in G groups. A group's precision is 1/scale² + 1/slab², each of them exp(form)."""

    unknowns: ThetaLayout
    matrix: Floats  # (n, M)
    target: Floats  # (n,)
    tails: Integers  # (n,)
    group: Integers  # (n,)
    log_scale: Floats  # (G, S + 1)
    log_slab: Floats  # (G, S + 1); the constant is infinite except in a horseshoe.
    counts: Floats  # (G,): how many rows each group stands for, before any were compressed.
    constant: float  # What the log density has beside the rows' own terms.
    observed: int  # How many of the rows come from the data.
    rows_used: int

    def precision(self, theta: Floats) -> Floats:
        """Of each row, (n,)."""
        state = np.append(theta, 1.0)
        parts = np.exp(-2 * self.log_scale @ state) + np.exp(-2 * self.log_slab @ state)
        return np.asarray(parts[self.group])


class _Part(NamedTuple):
    rows: Floats  # (k, M + 1): the matrix beside the target.
    tails: Tails
    log_scale: Floats  # (k or 1, S + 1)
    log_slab: Floats
    constant: float


def restate(priors: Priors, rows: Rows) -> System:
    unknowns = ThetaLayout(priors, rows)
    parts = [_data_part(unknowns, rows)]
    parts += [_prior_part(unknowns, b) for b in priors.blocks if not isinstance(b, FlatBlock)]
    stack = np.vstack([part.rows for part in parts])

    forms = [np.hstack(np.broadcast_arrays(part.log_scale, part.log_slab)) for part in parts]
    distinct, which = np.unique(np.vstack(forms), axis=0, return_inverse=True)
    pieces = np.split(which, np.cumsum([len(form) for form in forms])[:-1])
    group = np.concatenate(
        [np.broadcast_to(piece, len(part.rows)) for piece, part in zip(pieces, parts, strict=True)]
    )
    counts = np.bincount(group, minlength=len(distinct)).astype(float)
    compressed_away = len(rows) - len(parts[0].rows)
    counts[which[0]] += compressed_away
    log_scale, log_slab = np.hsplit(distinct, 2)
    return System(
        unknowns,
        stack[:, :-1],
        stack[:, -1],
        np.concatenate([np.full(len(part.rows), part.tails) for part in parts]),
        group,
        log_scale,
        log_slab,
        counts,
        sum(part.constant for part in parts) - compressed_away * np.log(2 * np.pi) / 2,
        len(parts[0].rows),
        len(rows),
    )


def _data_part(unknowns: ThetaLayout, rows: Rows) -> _Part:
    priors, log_scale = unknowns.priors, unknowns.log_sigma
    root = np.ones(len(rows)) if rows.weights is None else np.sqrt(rows.weights)
    if (curve := priors.noise.curve) and rows.noise_phi is not None:
        psi = rows.noise_phi - curve.centre
        log_scale = np.repeat(log_scale, len(rows), axis=0)
        log_scale[:, len(unknowns.names) : -1] = psi @ unknowns.gamma_root
        log_scale[:, -1] += psi @ curve.gamma.mean
    if priors.likelihood or priors.noise.curve or len(rows) <= len(priors.names) + 2:
        stack = root[:, None] * np.column_stack([rows.phi, rows.target])
    else:
        stack = _compressed(rows, root)
    tails = Tails.STUDENT if priors.likelihood else Tails.NORMAL
    return _Part(stack, tails, log_scale, unknowns.constant(np.inf), np.log(root).sum())


def _compressed(rows: Rows, root: Floats) -> Floats:
    """M + 2 rows whose squared residuals sum to those of all the rows, whatever w is.

    They are the triangular factor of [1 Φ t], taken about the means so that no digits cancel.
    """
    means = np.append(rows.phi.mean(axis=0), rows.target.mean())
    factor = np.empty((0, len(means) + 1))
    step = max(_CHUNK, 4 * len(means))
    for start in range(0, len(rows), step):
        some = slice(start, start + step)
        centred = np.column_stack([rows.phi[some], rows.target[some]]) - means
        chunk = np.column_stack([root[some], root[some, None] * centred])
        factor = np.linalg.qr(np.vstack([factor, chunk]), mode="r")
    return factor[:, 1:] + factor[:, :1] * means


def _prior_part(unknowns: ThetaLayout, block: PriorBlock) -> _Part:
    priors, size = unknowns.priors, len(block.columns)
    rows: Floats = np.zeros((size, len(priors.names) + 1))
    rows[:, :-1] = priors.w_to_u[block.columns].toarray()
    rows[:, -1] = getattr(block, "mean", 0.0)

    root: Floats = np.ones(size)
    tails, log_slab = Tails.NORMAL, unknowns.constant(np.inf)
    log_scale = unknowns.log_sigma if priors.scaled else unknowns.constant(0)
    match block:
        case GaussianBlock():
            root = block.root
        case LearnedBlock():
            log_scale = log_scale + unknowns.form(block.scale.name)
        case LaplaceBlock():
            root, tails = block.scale, Tails.LAPLACE
        case HorseshoeBlock():
            _, slab, local = horseshoe_names(block)
            root, log_slab = 1 / block.spread, unknowns.form(slab)
            log_scale = unknowns.log_global(block) + unknowns.form(local)
    if root.ndim == 2:
        rows, root = solve_triangular(root, rows, lower=True), np.diag(root)
    else:
        rows /= root[:, None]
    return _Part(rows, tails, log_scale, log_slab, -np.log(root).sum())
