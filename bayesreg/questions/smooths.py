"""One smooth on its own: its curve, with pointwise and simultaneous bands."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, eye_array, kron

from bayesreg.common.arrays import Floats, Integers
from bayesreg.common.validation import check_count, listed
from bayesreg.errors import BayesregError, listing, no_such, suggestion
from bayesreg.posterior.inputs import Inputs, crossed
from bayesreg.posterior.interface import Posterior
from bayesreg.posterior.marginals import COLUMNS, Linear, described
from bayesreg.specification.formula import expressions as tree
from bayesreg.specification.formula.categories import as_label, tidy_label
from bayesreg.specification.formula.smooths import CyclicMargin

MOST_POINTS = 50_000


@dataclass(frozen=True, eq=False)
class SmoothTerm:
    """A smooth of a fitted model, which has one curve or surface, or one for each of L levels."""

    posterior: Posterior
    call: tree.Smoothed

    @classmethod
    def named(cls, posterior: Posterior, term: Any) -> "SmoothTerm":
        """The smooth with this label, however it is spaced. A lone smooth needs none."""
        if not (calls := posterior.inputs.design.formula.smooths):
            raise BayesregError("The formula has no smooth. For any other term's curve, use means.")
        for call in calls:
            matches = "".join(call.label.split()) == "".join(str(term).split())
            if matches or (term is None and len(calls) == 1):
                return cls(posterior, call)
        labels = [call.label for call in calls]
        raise BayesregError(f"Name one of {listing(labels)}.{suggestion(str(term), labels)}")

    @property
    def by(self) -> str | None:
        """The input that has a curve for each of its levels, if any."""
        by, codings = self.call.by, self.posterior.inputs.design.codings
        return (by.arguments or (by,))[0].label if by and by.label in codings else None

    @cached_property
    def columns(self) -> dict[str | None, Integers]:
        """Those of each level's curve. A smooth without levels has one, under None."""
        layout, label = self.posterior.design.layout, self.call.label
        if label in layout.curves:
            return {curve.level: curve.columns for curve in layout.curves[label]}
        (term,) = (term for term in layout.groups if term.label == label)
        return dict(zip(term.levels, term.columns, strict=True))

    @property
    def basis_means(self) -> Floats | float:
        """The mean of the basis over all the fitted rows, if the curve is to be centred.

        A curve that multiplies a number keeps its height, and a shared one is centred already.
        """
        layout, means = self.posterior.design.layout, self.posterior.row_summary.moments.mean
        curves = [x for x in layout.curves.get(self.call.label, ()) if not x.multiplied]
        return sum(means[layout.fixed_columns.searchsorted(curve.columns)] for curve in curves)

    def bands(self, at: Any, prob: float, seed: int = 0) -> pd.DataFrame:
        """The simultaneous band is mean ± c sd, with the c that holds `prob` of drawn curves."""
        (basis, columns, index), posterior = self._grid(at), self.posterior
        chosen = posterior.resolved.unit_rows[columns.ravel()]
        matrix = csr_array(kron(eye_array(len(columns)), basis) @ chosen)
        curves = posterior.linear(matrix if posterior.design.layout.groups else matrix.toarray())
        mean, sd, lower, upper = (pointwise := described(curves, prob)).reshape(4, len(columns), -1)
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

    def mean(self, at: Any) -> pd.Series:
        """That column of `bands` alone, which is far quicker."""
        basis, columns, index = self._grid(at)
        return pd.Series((self.posterior.coefficient_means[columns] @ basis.T).ravel(), index)

    def _grid(self, at: Any) -> tuple[Floats, Integers, pd.Index]:
        """For N points on each curve: the centred basis (N, K), the columns (L, K), an index."""
        inputs, call, by = self.posterior.inputs, self.call, self.by
        smooth = inputs.design.smooth(call)
        names = [*(x.label for x in call.arguments), *([by] if by else [])]
        at = {} if at is None else at
        if not isinstance(at, Mapping) or at.keys() - names:
            raise BayesregError(f"at takes a list of values for any of {listing(names)}, by name.")
        levels = self.columns
        if by in at:
            chosen = [tidy_label(as_label(value)) for value in listed(at[by])] or [""]
            for name in set(chosen) - levels.keys():
                raise no_such("level", name, [*map(str, levels)], where=f" of {by!r}")
            levels = {name: levels[name] for name in chosen}
        if not levels:
            raise BayesregError(f"The fit has no rows, so {by!r} has no levels to give curves for.")

        even = np.linspace(0, 1, max(101, 4 * smooth.n + 1) if smooth.dimensions == 1 else 41)
        axes, keys = {}, dict[str, Any]({by: list(levels)} if by else {})
        for x, margin in zip(call.arguments, smooth.margins, strict=True):
            values = _read(inputs, x, at[x.label]) if x.label in at else margin.at(even)
            # A cycle starts at no particular date.
            cyclic = isinstance(margin, CyclicMargin) and x.label not in at
            axes[x.label] = values
            keys[x.label] = values if cyclic else inputs.shown(x.label, values)
        count = prod(map(len, keys.values()))
        check_count(count, MOST_POINTS, "rows in the table", "List fewer values or levels in at=.")
        basis = smooth(*crossed(axes).values()) - self.basis_means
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
