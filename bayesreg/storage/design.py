"""What the training rows decided, as a saved fit records it. See docs/saved_format.md."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
from formulaic.parser.algos.tokenize import tokenize

from bayesreg.common.arrays import Floats
from bayesreg.errors import BayesregError, listing
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.design.matrix import MatrixDesign
from bayesreg.specification.design.overlaps import with_heights
from bayesreg.specification.design.table import Design, Holds
from bayesreg.specification.formula import expressions as tree
from bayesreg.specification.formula.categories import Coding
from bayesreg.specification.formula.expressions import Term
from bayesreg.specification.formula.guard import TRANSFORMS
from bayesreg.specification.formula.parsing import Formula, in_zone
from bayesreg.specification.formula.transform import Transform
from bayesreg.specification.source import Conventions
from bayesreg.storage.archive import Damaged, unchecked
from bayesreg.storage.records import Reader, kind_name

type TermLabels = tuple[tuple[str, ...], ...]


@dataclass(frozen=True)
class SavedBasis:
    """The call that places a basis beforehand, with its defaults spelled out."""

    function: str
    arguments: Mapping[str, Any]
    from_data: bool


@dataclass(frozen=True)
class SavedCategory:
    levels: tuple[str, ...]
    baseline: str | None
    declared_order: tuple[str, ...]
    orthogonalised: bool = False


class _RoundedPolynomials(Coding):
    """contr.poly as format version 1 had it, whose columns lose their digits past 40 levels."""

    def contrast_matrix(self, contrast: Any) -> Floats:
        return np.asarray(contrast.get_coding_matrix(list(self.seen), reduced_rank=True), float)


@dataclass(frozen=True)
class SavedDesign:
    """A design matrix has only the first two fields."""

    columns: tuple[str, ...]  # Those of group terms follow from the levels.
    numeric_inputs: tuple[str, ...]
    noise_columns: tuple[str, ...] = ()
    table_columns: Mapping[str, Holds | None] = field(default_factory=dict)
    terms: TermLabels = ()
    noise_terms: TermLabels = ()
    bases: Mapping[str, SavedBasis] = field(default_factory=dict)
    categories: Mapping[str, SavedCategory] = field(default_factory=dict)
    factor_shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    conventions: Conventions = field(default_factory=Conventions)
    level_heights: bool = False  # Whether smooth(x, by=g) brings the term g if the text lacks it.
    response_levels: tuple[str, ...] = ()


def saved_design(design: AnyDesign) -> SavedDesign:
    if design.formula is None:
        return SavedDesign(design.layout.names, design.numeric_inputs)
    formula, layout, bases = design.formula, design.layout, {}
    for label, call in formula.transforms.items():
        placed = design.placed(call)
        function = next(name for name, kind in TRANSFORMS.items() if type(placed) is kind)
        arguments = {each.name: getattr(placed, each.name) for each in fields(placed)}
        bases[label] = SavedBasis(function, arguments, from_data=label in design.placements)
    return SavedDesign(
        columns=tuple(layout.names[j] for j in layout.fixed_columns),
        numeric_inputs=design.numeric_inputs,
        noise_columns=design.noise_names,
        table_columns={name: design.kinds.get(name) for name in formula.wanted},
        terms=_labels(formula.terms),
        noise_terms=_labels(formula.noise_terms),
        bases=bases,
        categories={
            label: SavedCategory(
                coding.seen,
                coding.baseline,
                coding.declared,
                type(coding) is not _RoundedPolynomials,
            )
            for label, coding in design.codings.items()
        },
        factor_shapes=design.shapes,
        conventions=design.conventions,
        level_heights=with_heights(formula, design.codings) is formula,
        response_levels=design.response_levels,
    )


def _labels(terms: tuple[Term, ...]) -> TermLabels:
    return tuple(tuple(factor.label for factor in term) for term in terms)


def design_from(saved: SavedDesign, formula: Formula | None) -> AnyDesign:
    """Rebuild a design, and check that its columns are those that the numbers were saved for."""
    if formula is None:
        return MatrixDesign(saved.columns)
    _check_zones(saved.conventions)
    with unchecked():  # It may name a factor that its formula lacks, or lack one.
        formula = _as_read(formula, saved)
        placements = dict(_placements(saved, formula))
        codings = {name: _coding(x, formula.coding(name)) for name, x in saved.categories.items()}
    categorical = {label for label, x in formula.factors.items() if isinstance(x, tree.Categorical)}
    if categorical - codings.keys() or codings.keys() & saved.factor_shapes.keys():
        raise Damaged("its categories are not those of its formula")
    kinds = {name: held for name, held in saved.table_columns.items() if held}
    shapes, levels = saved.factor_shapes, saved.response_levels
    design = Design(formula, placements, codings, shapes, kinds, saved.conventions, levels)
    again = saved_design(design)
    for part in ("columns", "noise_columns", "numeric_inputs"):
        if (then := getattr(saved, part)) != (now := getattr(again, part)):
            raise BayesregError(
                f"it was saved for {listing(then)}, but its formula now gives {listing(now)}. "
                "Fit the model again."
            )
    return design


def _placements(saved: SavedDesign, formula: Formula) -> Iterator[tuple[str, Transform]]:
    """Each basis is tried, since it must give as many columns as the design expects of it."""
    for label, call in formula.transforms.items():
        basis, kind = saved.bases[label], type(call.transform)
        placed = Reader().read({**basis.arguments, "type": kind_name(kind)}, kind)
        if TRANSFORMS[basis.function] is not kind or not placed.placed:
            raise ValueError(f"{label} is not a placed call of {basis.function!r}")
        shape = placed(*np.zeros((len(call.arguments), 0))).shape[1:]
        if label in formula.factors and shape != saved.factor_shapes[label]:
            raise ValueError(f"{label} has another number of columns than was saved")
        if basis.from_data or placed != call.transform:
            yield label, placed


def _coding(category: SavedCategory, stated: Coding) -> Coding:
    if stated.contrasts[0] == "poly" and not category.orthogonalised:
        stated = _RoundedPolynomials(stated.contrasts, levels=stated.levels)
    return replace(
        stated, seen=category.levels, baseline=category.baseline, declared=category.declared_order
    )


def _as_read(formula: Formula, saved: SavedDesign) -> Formula:
    """The formula as it was read for the training table: its times, and any dot or pi."""
    labelled = saved.categories.keys() if saved.level_heights else ()
    if not formula.depends_on_names:
        return with_heights(in_zone(formula, saved.conventions), labelled)
    words = tokenize(f"{formula.text} + {formula.noise_text or 1}")
    named = [word.token for word in words if word.kind.value == "name"]  # Some are subtracted.
    columns = list(dict.fromkeys([*saved.table_columns, *named]))
    formula = with_heights(in_zone(formula.among(columns), saved.conventions, columns), labelled)
    # The table's order of columns is lost, so the terms take the order that was saved.
    terms, noise_terms = (
        tuple(tuple(formula.factors[label] for label in term) for term in labels)
        for labels in (saved.terms, saved.noise_terms)
    )
    return replace(formula, terms=terms, noise_terms=noise_terms)


def _check_zones(conventions: Conventions) -> None:
    for column, zone in conventions.zones.items():
        try:
            conventions.times(column, np.zeros(0))
        except (KeyError, ValueError):  # An unknown name, or an impossible one.
            raise BayesregError(
                f"{column!r} has the time zone {zone!r}, which is unknown here. "
                "Install or upgrade the package tzdata."
            ) from None
