"""What the training rows decided, as a saved fit records it. See docs/formats.md."""

from dataclasses import asdict, fields, replace
from typing import Any

from formulaic.parser.algos.tokenize import tokenize

from bayesreg.errors import BayesregError, listing
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.design.matrix import MatrixDesign
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula.categories import Coding
from bayesreg.specification.formula.functions import TRANSFORMS
from bayesreg.specification.formula.parsing import Formula
from bayesreg.specification.formula.transform import Transform
from bayesreg.specification.source import Conventions
from bayesreg.storage.archive import Record


def design_record(design: AnyDesign) -> Record:
    record: Record = {"columns": design.layout.names, "numeric_inputs": design.numeric_inputs}
    if isinstance(design, MatrixDesign):
        return record
    formula = design.formula
    return record | {
        "noise_columns": design.noise_names,
        "table_columns": {name: design.kinds.get(name) for name in formula.wanted},
        "terms": [[factor.label for factor in term] for term in formula.terms],
        "noise_terms": [[factor.label for factor in term] for term in formula.noise_terms],
        "bases": {
            label: _basis_record(design.placements.get(label, call.transform))
            | {"from_data": label in design.placements}
            for label, call in formula.transforms.items()
        },
        "categories": {
            label: {"levels": each.seen, "baseline": each.baseline, "declared_order": each.declared}
            for label, each in design.codings.items()
        },
        "factor_shapes": dict(design.shapes),
        "conventions": asdict(design.conventions),
    }


def _basis_record(transform: Transform) -> Record:
    """The call that places the basis beforehand, with its defaults spelled out."""
    function = next(name for name, kind in TRANSFORMS.items() if type(transform) is kind)
    arguments = {field.name: getattr(transform, field.name) for field in fields(transform)}
    return {"function": function, "arguments": arguments}


def design_from(record: Record, formula: Formula | None) -> AnyDesign:
    """Rebuild a design, and check that its columns are those that the numbers were saved for."""
    if formula is None:
        return MatrixDesign(tuple(record["columns"]))
    if formula.depends_on_names:
        formula = _expanded(formula, record)
    placements = {}
    for label, basis in record["bases"].items():
        arguments = {name: _as_tuples(value) for name, value in basis["arguments"].items()}
        placed = TRANSFORMS[basis["function"]](**arguments)
        if basis["from_data"] or placed != formula.transforms[label].transform:
            placements[label] = placed
    codings = {
        label: replace(
            getattr(formula.factors[label], "coding", Coding()),
            seen=tuple(category["levels"]),
            baseline=category["baseline"],
            declared=tuple(category["declared_order"]),
        )
        for label, category in record["categories"].items()
    }
    kinds = {name: held for name, held in record["table_columns"].items() if held}
    shapes = {label: tuple(shape) for label, shape in record["factor_shapes"].items()}
    stated = {name: _as_tuples(value) for name, value in record["conventions"].items()}
    design = Design(formula, kinds, placements, codings, shapes, Conventions(**stated))
    for key, names in design_record(design).items():
        if key in ("columns", "noise_columns", "numeric_inputs") and list(names) != record[key]:
            raise BayesregError(
                f"it was saved for {listing(record[key])}, but its formula now gives "
                f"{listing(names)}. Fit the model again."
            )
    return design


def _expanded(formula: Formula, record: Record) -> Formula:
    """Read a dot or pi as it was read for the training table, whose order of columns is lost."""
    words = tokenize(f"{formula.text} + {formula.noise_text or 1}")
    named = [word.token for word in words if word.kind.value == "name"]  # Some are subtracted.
    formula = formula.among(list(dict.fromkeys([*record["table_columns"], *named])))
    terms, noise_terms = (
        tuple(tuple(formula.factors[label] for label in term) for term in record[key])
        for key in ("terms", "noise_terms")
    )
    return replace(formula, terms=terms, noise_terms=noise_terms)


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value
