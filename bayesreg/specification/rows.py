"""Rows as the engines take them: a design matrix, a response and row weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Flags, Floats, Integers, Labels
from bayesreg.common.limits import MAX_MAGNITUDE
from bayesreg.errors import BayesregError


@dataclass(frozen=True)
class Layout:
    """What the columns of a design matrix are."""

    names: tuple[str, ...]
    terms: Mapping[str, tuple[int, ...]]
    # By term, the columns whose scale is learned by default: those of `smooth` and `group`.
    pooled: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    # Sine and cosine pairs. They share one spread, or a default prior would depend on phase.
    tied: tuple[tuple[int, ...], ...] = ()
    bare: bool = False  # Whether the user gave the matrix itself, with no formula.

    @property
    def intercept(self) -> int | None:
        return self.names.index("Intercept") if "Intercept" in self.names else None


@dataclass(frozen=True, eq=False)
class Rows:
    """N rows of a design with M columns."""

    phi: Floats  # (N, M)
    target: Floats  # (N,); zeros in rows to predict.
    weights: Floats | None  # (N,)
    index: pd.Index  # Locates each row for the user; it is named "line" or "row".
    inputs: Floats  # (N, K): the numeric inputs, from which extrapolation is judged.
    noise_phi: Floats | None = None  # (N, G): the columns of a noise formula, with no intercept.
    # For each `group` term, each row's level if it was not in the fit, else the empty string.
    unseen: Mapping[str, Labels] = field(default_factory=dict)
    dropped: int = 0

    def __len__(self) -> int:
        return len(self.target)

    def take(self, chosen: slice | Flags | Integers) -> "Rows":
        """Some of the rows. They carry no count of dropped ones."""
        phi = self.phi[chosen]
        return Rows(
            phi,
            self.target[chosen],
            None if self.weights is None else self.weights[chosen],
            self.index[chosen],
            phi if self.inputs is self.phi else self.inputs[chosen],
            None if self.noise_phi is None else self.noise_phi[chosen],
            {term: levels[chosen] for term, levels in self.unseen.items()},
        )

    def complete(self) -> Flags:
        """Which rows miss no value."""
        missing = np.isnan(self.phi).any(axis=1) | np.isnan(self.target)
        return ~(missing if self.weights is None else missing | np.isnan(self.weights))

    def cleaned(self) -> "Rows":
        """Drop and count the rows that miss a value, and refuse infinities."""
        with np.errstate(over="ignore", invalid="ignore"):
            squares = np.einsum("ij,ij->", self.phi, self.phi) + self.target @ self.target
        if squares < MAX_MAGNITUDE**2 and (self.weights is None or self.weights.sum() >= 0):
            return self  # One pass has shown that all is well.
        complete = self.complete()
        rows = self if complete.all() else self.take(complete)
        for j in np.flatnonzero(~(np.abs(rows.phi) <= MAX_MAGNITUDE).all(axis=0)):
            check_finite(rows.phi[:, j], f"Column {j} of the design matrix", rows.index)
        check_finite(rows.target, "The response", rows.index)
        return replace(rows, dropped=self.dropped + len(self) - len(rows))


def concatenate(parts: Sequence[Rows]) -> Rows:
    """Join chunks of rows, in order."""
    first = parts[0]
    if len(parts) == 1:
        return first

    def joined(name: str) -> Floats:
        return np.concatenate([getattr(part, name) for part in parts])

    return Rows(
        joined("phi"),
        joined("target"),
        None if first.weights is None else joined("weights"),
        first.index.append([part.index for part in parts[1:]]),
        joined("inputs"),
        None if first.noise_phi is None else joined("noise_phi"),
        {
            term: np.concatenate([part.unseen.get(term, np.full(len(part), "")) for part in parts])
            for term in {term for part in parts for term in part.unseen}
        },
        sum(part.dropped for part in parts),
    )


def locate(index: pd.Index, position: int | np.integer) -> str:
    """Say where a row is in the user's data: "line 12" or "row 3"."""
    return f"{index.name or 'row'} {index[position]}"


def check_finite(values: Floats, what: str, index: pd.Index) -> None:
    """Refuse values, (N,) or (N, K), that are undefined, infinite or too large to square."""
    if values.size == 0 or -MAX_MAGNITUDE <= values.min() <= values.max() <= MAX_MAGNITUDE:
        return
    place = tuple(np.argwhere(~(np.abs(values) <= MAX_MAGNITUDE))[0])
    value, where = values[place], locate(index, place[0])
    if np.isfinite(value):
        raise BayesregError(
            f"{what} is {value:.3g} at {where}, past the limit of {MAX_MAGNITUDE:g}. "
            "Use larger units or a lower power."
        )
    raise BayesregError(
        f"{what} is {'undefined' if np.isnan(value) else 'infinite'} at {where}. "
        "Correct or remove that row, or use a formula that is defined there."
    )


def check_weights(weights: Floats, index: pd.Index) -> None:
    """Refuse row weights that give no variance σ²/weight. Missing ones pass."""
    if (bad := np.flatnonzero((weights <= 0) | (weights > MAX_MAGNITUDE))).size:
        raise BayesregError(
            f"Row weights must be positive and finite, but the one at {locate(index, bad[0])} is "
            f"{weights[bad[0]]:g}. To leave a row out, remove it or leave its weight empty."
        )
