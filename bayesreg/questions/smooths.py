"""One smooth on its own: its curve, with pointwise and simultaneous bands."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, eye_array, kron

from bayesreg.common.arrays import Floats, Integers
from bayesreg.errors import BayesregError, listing, suggestion
from bayesreg.posterior.empirical import Linear
from bayesreg.posterior.inputs import Inputs, crossed, listed
from bayesreg.posterior.interface import Posterior
from bayesreg.posterior.marginals import COLUMNS, described
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula import expressions as tree
from bayesreg.specification.formula.categories import as_label, tidy_label
from bayesreg.specification.formula.smooths import CyclicMargin

MOST_POINTS = 50_000


def find_smooth(design: Design, term: Any) -> tree.Smoothed:
    """The smooth with this label, however it is spaced. A lone smooth needs none."""
    calls = {"".join(call.label.split()): call for call in design.formula.smooths}
    if not calls:
        raise BayesregError("The formula has no smooth. For any other term's curve, use means.")
    if term is None and len(calls) == 1:
        return design.formula.smooths[0]
    if (call := calls.get("".join(str(term).split()))) is None:
        labels = [each.label for each in calls.values()]
        raise BayesregError(f"Name one of {listing(labels)}.{suggestion(str(term), labels)}")
    return call


def level_name(design: Design, call: tree.Smoothed) -> str | None:
    """The input that has a curve for each of its levels, if any."""
    if call.by is None or call.by.label not in design.codings:
        return None
    return (call.by.arguments or (call.by,))[0].label


def columns_by_level(design: Design, call: tree.Smoothed) -> dict[str | None, Integers]:
    """The columns of each curve. A smooth without levels has one, under None."""
    layout = design.layout
    if call.label in layout.curves:
        return {curve.level: curve.columns for curve in layout.curves[call.label]}
    (term,) = (term for term in layout.groups if term.label == call.label)
    return dict(zip(term.levels, term.columns, strict=True))


def basis_means(posterior: Posterior, call: tree.Smoothed) -> Floats | float:
    """The mean of the basis over all the fitted rows, if the curve is to be centred.

    A curve that multiplies a number keeps its height, and a shared one is centred already.
    """
    layout = posterior.design.layout
    curves = layout.curves.get(call.label, ())
    if not curves or curves[0].multiplied:
        return 0.0
    each = [
        posterior.row_summary.moments.mean[np.searchsorted(layout.fixed_columns, curve.columns)]
        for curve in curves
    ]
    return np.asarray(np.sum(each, axis=0))


def smooth_curve(posterior: Posterior, term: Any, at: Any, prob: float, seed: int) -> pd.DataFrame:
    """The simultaneous band is mean ± c sd, with the c that holds `prob` of the drawn curves."""
    basis, columns, index = _grid(posterior, term, at)
    layout = posterior.design.layout
    chosen = eye_array(len(layout.names), format="csr")[columns.ravel()]
    matrix = csr_array(kron(eye_array(len(columns)), basis) @ chosen)
    pointwise = described(posterior.linear(matrix if layout.groups else matrix.toarray()), prob)
    mean, sd, lower, upper = pointwise.reshape(4, len(columns), -1)
    drawn = posterior.sample(columns=columns.ravel(), seed=seed)["w"]
    bands = [
        Linear(w, basis).held_together(centre, centre + np.outer([-1, 1], spread), prob)
        for w, centre, spread in zip(np.hsplit(drawn, len(columns)), mean, sd, strict=True)
    ]
    below, above = np.hstack(bands)
    return pd.DataFrame(pointwise.T, index, COLUMNS).assign(
        simultaneous_lower=np.minimum(below, lower.ravel()),
        simultaneous_upper=np.maximum(above, upper.ravel()),
    )


def mean_curve(posterior: Posterior, w: Floats, term: Any, at: Any) -> pd.DataFrame:
    """The `mean` of `smooth_curve` alone, which is far quicker, from E[w] (M,)."""
    basis, columns, index = _grid(posterior, term, at)
    return pd.DataFrame({"mean": (w[columns] @ basis.T).ravel()}, index)


def _grid(posterior: Posterior, term: Any, at: Any) -> tuple[Floats, Integers, pd.Index]:
    """For N points on each of L curves: the centred basis (N, K), the columns (L, K), an index."""
    inputs, design = posterior.inputs, posterior.inputs.design
    call = find_smooth(design, term)
    smooth, by = design.smooth(call), level_name(design, call)
    names = [*(x.label for x in call.arguments), *([by] if by else [])]
    at = {} if at is None else at
    if not isinstance(at, Mapping) or at.keys() - names:
        raise BayesregError(f"at takes a list of values for any of {listing(names)}, by name.")
    levels = columns_by_level(design, call)
    if by in at:
        chosen = [tidy_label(as_label(value)) for value in listed(at[by])] or [""]
        for name in set(chosen) - levels.keys():
            raise BayesregError(f"{by!r} has no level {name!r}. Its levels are {listing(levels)}.")
        levels = {name: levels[name] for name in chosen}
    if not levels:
        raise BayesregError(f"The fit has no rows, so {by!r} has no levels to give curves for.")

    even = np.linspace(0, 1, max(101, 4 * smooth.n + 1) if smooth.dimensions == 1 else 41)
    axes, keys = {}, dict[str, Any]({by: list(levels)} if by else {})
    for x, margin in zip(call.arguments, smooth.margins, strict=True):
        axes[x.label] = values = _read(inputs, x, at[x.label]) if x.label in at else margin.at(even)
        # A cycle starts at no particular date.
        cyclic = isinstance(margin, CyclicMargin) and x.label not in at
        keys[x.label] = values if cyclic else inputs.shown(x.label, values)
    if (count := prod(map(len, keys.values()))) > MOST_POINTS:
        raise BayesregError(
            f"The table would have {count:,} rows, and the limit is {MOST_POINTS:,}. "
            "List fewer values or levels in at=."
        )
    basis = smooth(*crossed(axes).values()) - basis_means(posterior, call)
    index, columns = pd.MultiIndex.from_product(keys.values(), names=keys), [*levels.values()]
    return basis, np.array(columns), index if len(keys) > 1 else index.get_level_values(0)


def _read(inputs: Inputs, x: tree.Expression, given: Any) -> Any:
    """The values of one of a smooth's arguments, which may be an expression like log(x)."""
    if isinstance(x, tree.Column):
        return inputs.read(x.label, given)
    values = pd.to_numeric(np.ravel(given), errors="coerce").astype(float)
    if not (values.size and np.isfinite(values).all()):
        raise BayesregError(f"The values of {x.label} in at= must be finite numbers.")
    return values
