"""The user's data joined to a design, whether it came as a table or as a matrix."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from hashlib import blake2b
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Flags
from bayesreg.errors import BayesregError, refusing
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.design.matrix import MatrixDesign
from bayesreg.specification.design.survey import Admit, survey, survey_again
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula.expressions import Constant
from bayesreg.specification.formula.parsing import Formula
from bayesreg.specification.rows import Rows, concatenate
from bayesreg.specification.source import Conventions, Wanted
from bayesreg.tables.blocks import spans
from bayesreg.tables.labels import refuse_respelled
from bayesreg.tables.reader import Reader
from bayesreg.tables.sources import open_following
from bayesreg.tables.table import Table, option

type Dataset = TableData | MatrixData

_END = 65_536  # Bytes that count from each end of a file, so that its size costs no time.


@dataclass(frozen=True)
class TableData:
    design: Design
    source: Reader
    files: Mapping[int, str] = field(default_factory=dict)  # Their names by their digests.
    allow_repeats: bool = False

    def reduce[T](self, summarise: Callable[[Rows], T], merge: Callable[[T, T], T]) -> T:
        """Summarise the rows chunk by chunk, wherever they are kept."""
        each = partial(_summarise_chunk, self.design, summarise, merge)
        return self.source.reduce(self.design.wanted(), each, merge)

    def complete_rows(self) -> tuple[Rows, Flags]:
        """All the complete rows, and which they are."""
        encoded = _encoded(self.design, self.source, self.design.wanted())
        pieces, complete, _ = zip(*encoded, strict=True)
        return concatenate(pieces), np.concatenate(complete)

    def rows(self) -> Rows:
        rows, complete = self.complete_rows()
        in_files = all(opener.table.path for opener in self.source.openers)
        return replace(rows, positions=rows.index) if in_files else _with_positions(rows, complete)


@dataclass(frozen=True)
class MatrixData:
    design: MatrixDesign
    unchecked: Rows
    source: None = None
    files: Mapping[int, str] = field(default_factory=dict)
    allow_repeats: bool = False

    def reduce[T](self, summarise: Callable[[Rows], T], merge: Callable[[T, T], T]) -> T:
        """`summarise` must clean the rows itself: a pass of our own would double its cost."""
        return summarise(self.unchecked)

    def complete_rows(self) -> tuple[Rows, Flags]:
        rows = self.unchecked.cleaned()
        return rows, self.unchecked.complete() if rows.dropped else np.ones(len(rows), dtype=bool)

    def rows(self) -> Rows:
        rows, complete = self.complete_rows()
        return _with_positions(rows, complete) if rows.dropped else rows


def _with_positions(rows: Rows, complete: Flags) -> Rows:
    return replace(rows, positions=pd.Index(np.flatnonzero(complete), name="row"))


def _summarise_chunk[T](
    design: Design, summarise: Callable[[Rows], T], merge: Callable[[T, T], T], chunk: pd.DataFrame
) -> T:
    return reduce(merge, (summarise(rows) for rows, _ in design.encode(chunk, response=True)))


def training_data(
    formula: Formula | None, data: Any, target: Any = None, weights: Any = None, admit: Admit = None
) -> Dataset:
    """Let the rows decide the design. With a formula, `None` stands for no rows."""
    if formula is None:
        return known_data(MatrixDesign.of(data), data, target, weights)
    _refuse_arrays(target, weights)
    if data is None:
        data = {name: np.empty(0) for name in formula.wanted}
    source = _open(Conventions(missing=_meant(formula)), data, formula)
    source.needs_rows = True
    if formula.depends_on_names:
        formula = formula.among(source.names)
    files = _file_digests(source, formula.wanted, source.allows_repeats)
    return TableData(survey(formula, source, admit), source, files)


def known_data(design: AnyDesign, data: Any, target: Any = None, weights: Any = None) -> Dataset:
    """Rows under a design that is already frozen."""
    if design.formula is None:
        if target is None:
            raise BayesregError(
                "With no formula, give the design matrix and the response: (Phi, t)."
            )
        return MatrixData(design, design.rows(data, target, weights))
    _refuse_arrays(target, weights)
    return TableData(design, _open(design.conventions, data, design.formula))


def added_data(
    design: AnyDesign, data: Any, target: Any, weights: Any, allow_repeats: bool
) -> Dataset:
    """Rows for an update, under a design in which their new levels have columns."""
    known = known_data(design, data, target, weights)
    if known.source is None:
        return replace(known, allow_repeats=allow_repeats)
    allowed = allow_repeats or known.source.allows_repeats
    files = _file_digests(known.source, known.design.formula.wanted, allowed)
    return TableData(survey_again(known.design, known.source), known.source, files, allowed)


def new_rows(
    design: AnyDesign,
    new: Any,
    weights: Any = None,
    *,
    groups: bool = True,
    curve_only: bool = False,
) -> Iterator[tuple[Rows, Flags, pd.Index]]:
    """Yield rows to predict, piece by piece: the complete ones, which they are, and all labels.

    With `curve_only` the noise is not asked about, so the rows need no row weights.
    """
    if design.formula is None:
        rows = design.rows(new, None, weights)
        for piece in map(rows.take, spans(len(rows))):
            yield *MatrixData(design, piece).complete_rows(), piece.index
        return
    _refuse_arrays(None, weights)
    formula = design.formula
    source = open_following(design.conventions, new, formula.wanted)
    wanted = design.wanted(formula.inputs if groups else formula.population_inputs)
    if formula.correlation and set(formula.correlation.wanted) <= set(source.names):
        wanted |= design.wanted(formula.correlation.wanted)
    if formula.weights and formula.weights in source.names and not curve_only:
        wanted[formula.weights] = "number"
    if formula.trial_columns.keys() <= set(source.names) and not curve_only:
        wanted |= design.wanted(formula.trial_columns)
    yield from _encoded(design, source, wanted, response=False, groups=groups)


def _meant(formula: Formula) -> tuple[str, ...] | None:
    """The numbers that the censoring names, as in `upper == 999`, are no codes for a gap."""
    if not (bounds := formula.bounds):
        return None
    named = [x.constant for each in bounds.expressions for x in each.walk() if type(x) is Constant]
    numbers = (x for x in (bounds.left, bounds.right, *named) if isinstance(x, int | float))
    return tuple(f"not {number}" for number in numbers if number not in (0, 1)) or None


def _open(conventions: Conventions, data: Any, formula: Formula) -> Reader:
    source = open_following(conventions, data, formula.wanted)
    source.response = set(formula.response.columns).difference(formula.inputs)
    return source


def _encoded(
    design: Design, source: Reader, wanted: Wanted, *, response: bool = True, groups: bool = True
) -> Iterator[tuple[Rows, Flags, pd.Index]]:
    """The pieces of `Design.encode`, which takes any unknown level for new, however spelled."""
    for chunk in source.chunks(wanted):
        labels = chunk.index
        for rows, complete in design.encode(chunk, response=response, groups=groups):
            if rows.unseen and source.conventions.label_case != "keep":
                for term, levels in rows.unseen.items():
                    name = design.bars[term].grouping.label if term in design.bars else term
                    refuse_respelled(name, design.codings[name].seen, levels.tolist())
            yield rows, complete, labels[: len(complete)]
            labels = labels[len(complete) :]


def refuse_respelled_levels(earlier: AnyDesign, later: AnyDesign) -> None:
    """Refuse a design that has gained a level which the earlier one spells in another way."""
    if later.formula and later.conventions.label_case != "keep":
        for label, coding in earlier.codings.items():
            refuse_respelled(label, coding.seen, later.codings[label].seen)


def _refuse_arrays(target: Any, weights: Any) -> None:
    if target is not None or weights is not None:
        raise BayesregError(
            "With a formula, the response and the weights are columns of the table: give the "
            "table alone, and name the weights with Model(weights='column')."
        )


def _file_digests(source: Reader, columns: Collection[str], allow_repeats: bool) -> dict[int, str]:
    """The files' names by their digests. Two that hold the same rows are refused.

    A file of one row or none has no digest, since such files are often alike.
    """
    seen: dict[int, Path] = {}
    names: dict[int, str] = {}
    for opener in source.openers:
        if not isinstance(path := opener.origin, Path):
            continue
        digest = _digest(path, opener.table)
        is_same = digest in seen and seen[digest].samefile(path)
        if (is_same or digest in names) and not allow_repeats:
            fault = "is given twice" if is_same else f"is a copy of {names[digest]}"
            raise BayesregError(
                f"{opener.table.path} {fault}, so its rows would count twice, and the intervals "
                "would be too narrow. Give it once, and let no patterns overlap. If the repeat is "
                f"meant, use {option('allow_repeats', True)}."
            )
        seen.setdefault(digest, path)
        if path.stat().st_size > _END or sum(len(x.rows) for x in opener(columns).blocks([])) > 1:
            names[digest] = str(opener.table.path)
    return names


def _digest(path: Path, table: Table) -> int:
    size = path.stat().st_size
    digest = blake2b(repr((size, table.sheet, table.line_range)).encode(), digest_size=7)
    with refusing(f"Cannot read {table.path}", OSError), path.open("rb") as contents:
        digest.update(contents.read(_END))
        contents.seek(max(size - _END, 0))
        digest.update(contents.read())
    return int.from_bytes(digest.digest())
