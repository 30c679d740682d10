"""Searching for the basis that suits one input."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bayesreg.common.arrays import as_dense
from bayesreg.common.validation import listed, positive, whole
from bayesreg.comparison.ranking import Comparison, compare
from bayesreg.errors import (
    BayesregError,
    CollinearityWarning,
    PriorWarning,
    listing,
    no_such,
    suggestion,
    warn,
)
from bayesreg.model import Model
from bayesreg.specification.description import parsed_formula
from bayesreg.specification.formula.expressions import Expression, spelled
from bayesreg.specification.formula.parsing import Formula
from bayesreg.tables.dataset import TableData, training_data
from bayesreg.tables.sources import open_source

_SIZES = {
    "polynomial": (1, 2, 3, 4, 5, 7, 9),
    "gaussian": (4, 6, 9, 12, 16, 24),
    "sigmoid": (4, 6, 9, 12, 16, 24),
    "spline": (3, 4, 6, 9, 12, 16, 24),
    "fourier": (1, 2, 3, 4, 6, 9),
    "wavelet": (1, 2, 3, 4, 5),
}


def select(
    model: Model | str,
    data: Any,
    *,
    over: str | None = None,
    families: Sequence[str] = ("polynomial", "gaussian", "spline"),
    sizes: Sequence[int] | None = None,
    widths: Sequence[float] = (0.6, 1.0, 1.6),
    by: str = "loo",
) -> Comparison:
    """Put each of many bases in place of the term `over`, fit them all exactly, and rank them.

    `over` may be left out if the formula has one numeric term. `sizes` are degrees, numbers of
    functions or levels, and by default suit each family. `widths` are multiples of the spacing,
    for `gaussian` and `sigmoid`. A prior named for `over` passes to each basis. The result's
    `best` is the winning `Fit`.

    >>> import bayesreg as br
    >>> data = {"x": [-3, -2, -1, 0, 1, 2, 3], "y": [9.1, 3.8, 1.2, 0.1, 0.8, 4.1, 9.0]}
    >>> br.select("y ~ x", data, families=["polynomial"], sizes=[1, 2, 5]).best.model
    Model('y ~ polynomial(x, 2)')
    """
    model = model if isinstance(model, Model) else Model(model)
    if model.formula is None:
        raise BayesregError("select needs a formula, such as 'y ~ x', to put bases into.")
    dataset = training_data(parsed_formula(model), open_source(data))
    assert isinstance(dataset, TableData)
    design, rows = dataset.design, dataset.rows()
    numeric = {
        term[0].label: term[0]
        for term in design.formula.terms
        if len(term) == 1 and term[0].label in design.layout.names
    }
    if over is None and len(numeric) == 1:
        [over] = numeric
    if not isinstance(over, str) or over not in numeric:
        raise BayesregError(
            f"Name the term to put bases in place of, with over=.{suggestion(str(over), numeric)} "
            f"It must be a single numeric column; the formula has {listing(numeric) or 'none'}."
        )
    values = as_dense(rows.phi[:, [design.layout.names.index(over)]])
    length = float(np.ptp(values)) if len(values) else 0.0
    if not length:
        raise BayesregError(f"{over!r} does not vary in the complete rows, so no basis can help.")
    candidates = {}
    for family in listed(families):
        for basis in _bases(family, spelled(numeric[over]), sizes, widths, length):
            formula, prior = _with_basis(design.formula, numeric[over], basis), model.prior
            if isinstance(prior, Mapping):
                prior = {basis if name == over else name: each for name, each in prior.items()}
            candidates[basis] = replace(model, formula=formula, prior=prior)
    if not candidates:
        raise BayesregError("There is no basis to try. Give a family and a size, 3 up for spline.")
    fits, refusals = {}, {}
    with warnings.catch_warnings():
        # Some candidates overlap too much or suit their priors badly, as the ranking will show.
        warnings.simplefilter("ignore", CollinearityWarning)
        warnings.simplefilter("ignore", PriorWarning)
        for name, candidate in candidates.items():
            try:
                fits[name] = candidate.fit(dataset.source)
            except BayesregError as error:  # Under a flat prior, a large basis may be improper.
                refusals[name] = error
    if first := next(iter(refusals.values()), None):
        if not fits:
            raise first
        warn(f"Left out {listing(refusals)}, which cannot be fitted. For the first: {first}")
    return compare(fits, dataset.source, by=by)


def _bases(
    family: str, x: str, sizes: Sequence[int] | None, widths: Sequence[float], length: float
) -> Iterator[str]:
    if family not in _SIZES:
        raise no_such("family name", family, _SIZES)
    for given in _SIZES[family] if sizes is None else listed(sizes):
        size = whole(given, "A size", 0)
        if family in ("gaussian", "sigmoid"):
            for multiple in listed(widths):
                width = positive(multiple, "A width") * length / max(size - 1, 1)
                yield f"{family}({x}, {size}{'' if multiple == 1 else f', width={width:.3g}'})"
        elif family != "spline" or size >= 3:  # A cubic spline has no smaller size.
            yield f"{family}({x}, {size})"


def _with_basis(formula: Formula, replaced: Expression, basis: str) -> str:
    terms = [
        basis if term == (replaced,) else ":".join(map(spelled, term))
        for term in formula.terms
        if term
    ]
    terms += [bar.label for bar in formula.bars]
    right = " + ".join(terms if () in formula.terms else ["0", *terms])
    return f"{spelled(formula.response)} ~ {right}"
