"""Categorical inputs: their levels, and the columns that stand for them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import ContrastsRegistry
from scipy.linalg import eigh_tridiagonal

from bayesreg.common.arrays import Floats, Integers
from bayesreg.common.limits import MAX_GROUP_LEVELS, MAX_LEVELS
from bayesreg.errors import BayesregError, listing, no_such, suggestion
from bayesreg.specification.rows import locate

CONTRASTS = ("treatment", "sum", "helmert", "diff", "poly", "SAS")
NEW_LEVEL = "(a new level)"  # The label by which a question asks for any level of a group.

_DECIMAL = re.compile(r"-?\d+\.\d+(e[-+]\d\d)?")


def as_label(value: Any) -> str:
    """Levels are text, so that 2, 2.0 and "2" from different files are one level."""
    if isinstance(value, str | bool):
        return str(value)
    return repr(float(value) + 0.0).removesuffix(".0")


def as_labels(values: Floats) -> pd.Categorical:
    return pd.Categorical(values).rename_categories(as_label)


def tidy_label(label: str) -> str:
    """A label without the rounding error of binary arithmetic, so that 3 × 0.1 is 0.3."""
    if len(label) < 15 or not _DECIMAL.fullmatch(label):
        return label
    value = float(label)
    short = float(f"{value:.12g}")
    return as_label(short) if abs(short - value) <= 1e-14 * abs(value) else label


def present(labels: pd.Categorical) -> tuple[Integers, list[str]]:
    """The labels that some rows hold, and each row's place among them.

    A chunk may carry the categories of the whole table, so the work follows its rows alone.
    """
    places, used = pd.factorize(labels.codes)
    return places, labels.categories[used].tolist()


def crossed(parts: Sequence[pd.Categorical]) -> pd.Categorical:
    """The labels of a:b, such as 'north:3'. A part that holds a colon itself is quoted."""
    if len(parts) == 1:
        return parts[0]
    codes, names = np.zeros(len(parts[0]), dtype=np.int64), [""]
    for part in parts:
        places, levels = present(part)
        quoted = [repr(x) if ":" in x or x.startswith(("'", '"')) else x for x in levels]
        tidied = [tidy_label(level) for level in quoted]
        codes, pairs = pd.factorize(codes * len(levels) + places)
        outer, inner = np.divmod(pairs, max(len(levels), 1))
        names = [f"{names[i]}:{tidied[j]}" for i, j in zip(outer, inner, strict=True)]
    places, distinct = pd.factorize(pd.Index([name[1:] for name in names], dtype=object))
    return pd.Categorical.from_codes(places[codes], distinct)


def natural_order(labels: Iterable[str]) -> list[str]:
    """Alphabetical order, or numerical where every label is a number."""
    ordered = sorted(labels)
    try:
        return sorted(ordered, key=float)
    except ValueError:
        return ordered


@dataclass(frozen=True)
class Sighting:
    """The levels met in some rows, and the order that the user's table declared, if any."""

    levels: frozenset[str] = frozenset()
    declared: tuple[str, ...] = ()

    @classmethod
    def of(cls, labels: pd.Categorical) -> "Sighting":
        declared = labels.categories.tolist() if labels.ordered else []
        return cls(frozenset(map(tidy_label, present(labels)[1])), tuple(map(tidy_label, declared)))

    def merged(self, other: "Sighting") -> "Sighting":
        return Sighting(self.levels | other.levels, self.declared or other.declared)


@dataclass
class Coding:
    """C(g): a column for each level, less the baseline where other terms already span it."""

    most_levels: ClassVar[int] = MAX_LEVELS
    contrasts: Any = ("treatment", None)
    _: KW_ONLY
    levels: Any = None  # If the user lists them, they are all the levels there can be.
    baseline: str | None = None
    seen: Any = ()
    declared: Any = ()

    def __post_init__(self) -> None:
        paired = isinstance(self.contrasts, tuple) and len(self.contrasts) == 2
        if not (paired and self.contrasts[0] in CONTRASTS):
            raise BayesregError("its second argument must be like contr.treatment('base').")
        if self.levels is not None:
            most = self.most_levels
            if not (isinstance(self.levels, tuple | list) and 0 < len(self.levels) <= most):
                raise BayesregError(f"levels= must list 1 to {most:,} levels: ['a', 'b'].")
            self.levels = self.seen = tuple(map(as_label, self.levels))
            if len(set(self.levels)) != len(self.levels):
                raise BayesregError("levels= lists a level twice.")
        stated = self.contrasts[1] if self.baseline is None else self.baseline
        self.baseline = next(iter(self.seen), None) if stated is None else as_label(stated)

    @property
    def sighting(self) -> Sighting:
        return Sighting(frozenset(self.seen), self.declared)

    def extended(self, sighting: Sighting) -> Self:
        """A copy that also knows the levels just met. The baseline stays."""
        new = frozenset(level for level in sighting.levels if level not in self._places)
        if self.levels is not None or not new:
            return self
        if self.seen and self.contrasts[0] != "treatment":
            raise BayesregError(
                f"a new level, {listing(sorted(new))}, would change "
                "every column of these contrasts. List all the levels beforehand with levels=[…]."
            )
        both = self.sighting.merged(Sighting(new, sighting.declared))
        declared = [level for level in dict.fromkeys(both.declared) if level in both.levels]
        seen = (*declared, *natural_order(both.levels - set(declared)))
        return replace(self, seen=seen, declared=both.declared)

    def check_size(self, label: str, count: int) -> None:
        if count > self.most_levels:
            raise BayesregError(
                f"{label!r} has more than {self.most_levels:,} levels, which is the limit. If it "
                "is free text, leave it out of the formula. Else merge its rare levels, or make "
                f"it a group, as in (1 | g), which may have {MAX_GROUP_LEVELS:,}."
            )

    @cached_property
    def _places(self) -> dict[str, int]:
        exact = {level: place for place, level in enumerate(self.seen)}
        return {tidy_label(level): place for level, place in exact.items()} | exact

    @cached_property
    def _contrast(self) -> tuple[list[str], Floats]:
        contrast, levels = getattr(ContrastsRegistry, self.contrasts[0])(), list(self.seen)
        pattern = contrast.get_factor_format(levels, reduced_rank=True)
        fields = contrast.get_coding_column_names(levels, reduced_rank=True)
        return [pattern.format(name="", field=x) for x in fields], self.contrast_matrix(contrast)

    def contrast_matrix(self, contrast: Any) -> Floats:
        if self.contrasts[0] == "poly":
            return _orthonormal_polynomials(len(self.seen))
        return np.asarray(contrast.get_coding_matrix(list(self.seen), reduced_rank=True), float)

    def suffixes(self, reduced: bool) -> list[str]:
        if not reduced or not self.seen:
            return [f"[{level}]" for level in self.seen]
        if self.contrasts[0] != "treatment":
            return self._contrast[0]
        if self.baseline not in self.seen:
            remedy = "Choose one of them, or list every level beforehand: C(g, levels=[…])."
            raise no_such("level", self.baseline, self.seen, remedy, where=" to be the baseline")
        return [f"[T.{level}]" for level in self.seen if level != self.baseline]

    def codes(self, labels: pd.Categorical, name: str, index: pd.Index) -> Integers:
        """Each row's place among the levels."""
        codes = self.lookup(labels)
        if (unknown := np.flatnonzero(codes < 0)).size:
            value = labels[unknown[0]]
            raise BayesregError(
                f"{name!r} is {value!r} at {locate(index, unknown[0])}, but its known levels are "
                f"{listing(self.seen)}.{suggestion(value, self.seen)} Correct the value, or fit "
                f"with rows of that level. For a term of the mean, you can instead use "
                f"(1 | {name}), which can predict new levels."
            )
        return codes

    def lookup(self, labels: pd.Categorical) -> Integers:
        """As `codes`, with −1 for a label that is no level."""
        rows, levels = present(labels)
        # Stored levels may have rounding errors too, so `_places` has both spellings of each.
        known = [self._places.get(x, self._places.get(tidy_label(x), -1)) for x in levels]
        return np.array(known, dtype=int)[rows]

    def columns(self, codes: Integers, reduced: bool) -> Floats:
        if reduced and self.seen and self.contrasts[0] != "treatment":
            return self._contrast[1][codes]
        kept = [j for j, level in enumerate(self.seen) if not reduced or level != self.baseline]
        return np.asarray(codes[:, None] == np.array(kept, dtype=int), dtype=float)

    def agrees_with(self, other: "Coding", reduced: bool) -> bool:
        """Whether columns of the same name mean the same in both."""
        if not (reduced and self.seen and other.seen):
            return True
        if self.contrasts[0] == "treatment":
            return self.baseline == other.baseline
        return self.seen == other.seen and np.allclose(self._contrast[1], other._contrast[1])


def _orthonormal_polynomials(count: int) -> Floats:
    """Degrees 1 to count − 1, at `count` even points.

    The three-term recurrence loses orthogonality past 40 points. Its coefficients are known,
    though, and the eigenvectors of their tridiagonal matrix are these polynomials.
    """
    degrees = np.arange(1.0, count)
    steps = degrees * np.sqrt((count**2 - degrees**2) / (4 * degrees**2 - 1)) / 2
    vectors = eigh_tridiagonal(np.zeros(count), steps)[1].T
    return np.asarray(vectors * np.sign(vectors[:, :1]))[:, 1:]


@dataclass
class Group(Coding):
    """(… | g): columns for every level. A level that was never seen has none."""

    most_levels: ClassVar[int] = MAX_GROUP_LEVELS

    def codes(self, labels: pd.Categorical, name: str, index: pd.Index) -> Integers:
        codes = self.lookup(labels)
        if self.levels and (unknown := np.flatnonzero((codes < 0) & (labels != NEW_LEVEL))).size:
            lacking = list(pd.unique(labels[unknown]))
            raise BayesregError(
                f"The matrix of Related lacks {listing(lacking, 5)}, which {name!r} has from "
                f"{locate(index, unknown[0])}.{suggestion(lacking[0], self.seen)} Correct the "
                "value, or fit with a matrix that has that level."
            )
        return codes
