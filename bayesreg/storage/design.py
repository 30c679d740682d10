"""What the training rows decided, as a saved fit records it. See docs/saved_format.md."""

from collections.abc import Mapping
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
from bayesreg.storage.archive import Damaged, from_saved
from bayesreg.storage.records import kind_name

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
    formula, layout = design.formula, design.layout
    return SavedDesign(
        columns=tuple(layout.names[j] for j in layout.fixed_columns),
        numeric_inputs=design.numeric_inputs,
        noise_columns=design.noise_names,
        table_columns={name: design.kinds.get(name) for name in formula.wanted},
        terms=_labels(formula.terms),
        noise_terms=_labels(formula.noise_terms),
        bases={
            label: _saved_basis(design.placed(call), label, design)
            for label, call in formula.transforms.items()
        },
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


def _saved_basis(transform: Transform, label: str, design: Design) -> SavedBasis:
    function = next(name for name, kind in TRANSFORMS.items() if type(transform) is kind)
    arguments = {each.name: getattr(transform, each.name) for each in fields(transform)}
    return SavedBasis(function, arguments, from_data=label in design.placements)


def design_from(saved: SavedDesign, formula: Formula | None) -> AnyDesign:
    """Rebuild a design, and check that its columns are those that the numbers were saved for."""
    if formula is None:
        return MatrixDesign(saved.columns)
    formula = _as_read(formula, saved)
    design = Design(
        formula,
        kinds={name: held for name, held in saved.table_columns.items() if held},
        placements=_placements(saved, formula),
        codings={label: _coding(each, label, formula) for label, each in saved.categories.items()},
        shapes=saved.factor_shapes,
        conventions=saved.conventions,
        response_levels=saved.response_levels,
    )
    _check_factors(design)
    again = saved_design(design)
    for then, now in (
        (saved.columns, again.columns),
        (saved.noise_columns, again.noise_columns),
        (saved.numeric_inputs, again.numeric_inputs),
    ):
        if then != tuple(now):
            raise BayesregError(
                f"it was saved for {listing(then)}, but its formula now gives {listing(now)}. "
                "Fit the model again."
            )
    return design


def _placements(saved: SavedDesign, formula: Formula) -> dict[str, Transform]:
    if saved.bases.keys() != formula.transforms.keys():
        raise Damaged("its bases are not those of its formula")
    placements = {}
    for label, basis in saved.bases.items():
        stated = formula.transforms[label].transform
        if (kind := type(stated)) is not TRANSFORMS.get(basis.function):
            raise Damaged(f"{label} is no call of {basis.function!r}")
        placed = from_saved({**basis.arguments, "type": kind_name(kind)}, kind)
        if basis.from_data or placed != stated:
            placements[label] = placed
    return placements


def _check_factors(design: Design) -> None:
    """Each basis must be placed, and give as many columns as the design expects of it."""
    for label, call in design.formula.transforms.items():
        basis = design.placed(call)
        if not basis.placed:
            raise Damaged(f"{label} is not placed")
        shape = basis(*np.zeros((len(call.arguments), 0))).shape[1:]
        if label in design.formula.factors and shape != design.shapes.get(label):
            raise Damaged(f"{label} has another number of columns than was saved")
    factors = design.formula.factors
    categorical = {label for label in factors if isinstance(factors[label], tree.Categorical)}
    if categorical - design.codings.keys() or design.codings.keys() & design.shapes.keys():
        raise Damaged("its categories are not those of its formula")


def _coding(category: SavedCategory, label: str, formula: Formula) -> Coding:
    _factor(formula, label)
    if category.levels and category.baseline not in category.levels:
        raise Damaged(f"the baseline of {label} is not among its levels")
    stated = formula.coding(label)
    if stated.contrasts[0] == "poly" and not category.orthogonalised:
        stated = _RoundedPolynomials(stated.contrasts, levels=stated.levels)
    return replace(
        stated, seen=category.levels, baseline=category.baseline, declared=category.declared_order
    )


def _factor(formula: Formula, label: str) -> Any:
    if label not in formula.factors:
        raise Damaged(f"its formula has no factor {label!r}")
    return formula.factors[label]


def _as_read(formula: Formula, saved: SavedDesign) -> Formula:
    """The formula as it was read for the training table: its times, and any dot or pi."""
    _check_zones(saved.conventions)
    labelled = saved.categories.keys() if saved.level_heights else ()
    if not formula.depends_on_names:
        return with_heights(in_zone(formula, saved.conventions), labelled)
    words = tokenize(f"{formula.text} + {formula.noise_text or 1}")
    named = [word.token for word in words if word.kind.value == "name"]  # Some are subtracted.
    columns = list(dict.fromkeys([*saved.table_columns, *named]))
    formula = with_heights(in_zone(formula.among(columns), saved.conventions, columns), labelled)
    # The table's order of columns is lost, so the terms take the order that was saved.
    terms, noise_terms = (
        tuple(tuple(_factor(formula, label) for label in term) for term in labels)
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
