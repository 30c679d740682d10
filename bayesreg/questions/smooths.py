"""One smooth on its own: its curve, with pointwise and simultaneous bands."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, eye_array, kron

from bayesreg.common.arrays import Floats, Integers
from bayesreg.common.validation import probability, whole
from bayesreg.errors import BayesregError, listing, suggestion
from bayesreg.posterior.empirical import Linear
from bayesreg.posterior.interface import Posterior
from bayesreg.posterior.marginals import COLUMNS, described
from bayesreg.questions.inputs import crossed, read_values, shown, with_formula
from bayesreg.questions.sampled import held_together
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula import expressions as tree
from bayesreg.specification.formula.categories import as_label, tidy_label
from bayesreg.specification.formula.margins import CyclicMargin
from bayesreg.specification.formula.smooths import Smooth

MOST_POINTS = 50_000
_SURFACE_POINTS = 41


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


class _CurvePoints(NamedTuple):
    """The same N points on each of L curves."""

    basis: Floats  # (N, K), centred.
    columns: Integers  # (L, K)
    index: pd.Index  # (L N,)


def smooth_curve(posterior: Posterior, term: Any, at: Any, prob: float, seed: int) -> pd.DataFrame:
    """The simultaneous band is mean ± c sd, with the c that holds `prob` of the drawn curves."""
    basis, columns, index = _grid(posterior, term, at)
    layout, prob = posterior.design.layout, probability(prob)
    chosen = eye_array(len(layout.names), format="csr")[columns.ravel()]
    matrix = csr_array(kron(eye_array(len(columns)), basis) @ chosen)
    pointwise = described(posterior.linear(matrix if layout.groups else matrix.toarray()), prob)
    mean, sd, lower, upper = pointwise.reshape(4, len(columns), -1)
    drawn = posterior.sample_of(columns.ravel(), whole(seed, "seed", 0))["w"]
    bands = [
        held_together(Linear(w, basis), centre, centre + np.outer([-1, 1], spread), prob)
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


def _grid(posterior: Posterior, term: Any, at: Any) -> _CurvePoints:
    design = with_formula(posterior.design)
    call = find_smooth(design, term)
    smooth, by = design.structure.smooth(call), level_name(design, call)
    at = _checked_at(at, [*(x.label for x in call.arguments), *([by] if by else [])])
    points = crossed(_axes(design, call, smooth, at))
    basis = smooth(*points.values()) - basis_means(posterior, call)
    levels = _chosen(columns_by_level(design, call), by, at)
    if len(levels) * len(basis) > MOST_POINTS:
        raise BayesregError(
            f"The table would have {len(levels) * len(basis):,} rows, and the limit is "
            f"{MOST_POINTS:,}. List fewer values or levels in at=."
        )
    axes = {by: np.repeat(np.array(list(levels)), len(basis))} if by else {}
    for (name, values), margin in zip(points.items(), smooth.margins, strict=True):
        repeated = np.tile(values, len(levels))
        # A cycle starts at no particular date.
        cyclic = isinstance(margin, CyclicMargin) and name not in at
        axes[name] = repeated if cyclic else shown(design, name, repeated)
    index = pd.DataFrame(axes).set_index(list(axes)).index
    return _CurvePoints(basis, np.array(list(levels.values())), index)


def _checked_at(at: Any, names: list[str]) -> Mapping[str, Any]:
    if not isinstance(at, Mapping | None) or set(at or ()) - set(names):
        raise BayesregError(f"at takes a list of values for any of {listing(names)}, by name.")
    return at or {}


def _axes(
    design: Design, call: tree.Smoothed, smooth: Smooth, at: Mapping[str, Any]
) -> dict[str, Floats]:
    count = max(101, 4 * smooth.n + 1) if smooth.dimensions == 1 else _SURFACE_POINTS
    axes = {}
    for x, margin in zip(call.arguments, smooth.margins, strict=True):
        if x.label not in at:
            axes[x.label] = margin.at(np.linspace(0, 1, count))
        elif isinstance(x, tree.Column):
            axes[x.label] = read_values(design, x.label, at[x.label])
        else:
            values = pd.to_numeric(np.ravel(at[x.label]), errors="coerce").astype(float)
            if not (values.size and np.isfinite(values).all()):
                raise BayesregError(f"The values of {x.label} in at= must be finite numbers.")
            axes[x.label] = values
    if np.prod([len(values) for values in axes.values()]) > MOST_POINTS:
        raise BayesregError(f"at= gives more than {MOST_POINTS:,} points. Give fewer.")
    return axes


def _chosen(
    levels: dict[str | None, Integers], by: str | None, at: Mapping[str, Any]
) -> dict[str | None, Integers]:
    if by is not None and by in at:
        given = at[by] if np.iterable(at[by]) and not isinstance(at[by], str) else [at[by]]
        names = [tidy_label(as_label(value)) for value in given] or [""]
        for name in set(names) - levels.keys():
            raise BayesregError(f"{by!r} has no level {name!r}. Its levels are {listing(levels)}.")
        levels = {name: levels[name] for name in names}
    if not levels:
        raise BayesregError(f"The fit has no rows, so {by!r} has no levels to give curves for.")
    return levels
