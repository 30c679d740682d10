"""Putting models of y, log(y) and other monotone transforms on one scale, that of y itself.

If t = f(y), then log p(y) = log p(t) + log |f′(y)|. The last term is the log of the Jacobian.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesreg.common.arrays import Flags, Floats
from bayesreg.common.derivatives import derivative
from bayesreg.errors import BayesregError
from bayesreg.posterior.inputs import columns_read, complete_table
from bayesreg.posterior.interface import Posterior
from bayesreg.specification.design.table import Design, complete_scope
from bayesreg.specification.rows import locate


def shared_column(posteriors: Mapping[str, Posterior]) -> str | None:
    """A column that every model's response is a function of, and that none takes as an input."""
    designs = [each.design for each in posteriors.values() if each.design.formula]
    if len(designs) < len(posteriors):
        return None
    shared = set.intersection(*(columns_read([each.formula.response]) for each in designs))
    shared = shared.difference(*(each.formula.inputs for each in designs))
    return min((name for name in shared if designs[0].kinds.get(name) == "numbers"), default=None)


def log_jacobian(design: Design, data: Any, column: str, chosen: Flags) -> Floats:
    """log |dt/dy| at some of the fitted rows, for the response t and its column y."""
    response, table = design.formula.response, complete_table(design, data)[chosen]
    table, y = table[list(columns_read([response]))], table[column].to_numpy()

    def transformed(values: Floats) -> Floats:
        scope = complete_scope(table.assign(**{column: values}), design.placements)[0]
        return response.column(scope)[:, None]

    # Steps that are small beside y itself stay inside the domain of a log or a root.
    scale = np.abs(y) + 1e-6 * (np.median(np.abs(y[y != 0])) if y.any() else 1)
    slopes = derivative(transformed, y, scale)[:, 0]
    if (flat := np.flatnonzero(~(np.abs(slopes) > 0))).size:
        row = flat[np.abs(y[flat]).argmin()]
        raise BayesregError(
            f"A model of {response.label} gives no density to {column} = {y[row]:g} at "
            f"{locate(table.index, row)}, where the transform has a slope of zero or infinity. "
            f"Use one that rises smoothly through every value, such as log1p({column}) or "
            f"arcsinh({column})."
        )
    steps = np.diff(transformed(y)[np.argsort(y), 0]) if table.shape[1] == 1 else np.zeros(1)
    if min(slopes.min(), steps.min(initial=0)) < 0 < max(slopes.max(), steps.max(initial=0)):
        raise BayesregError(
            f"{response.label} both rises and falls with {column}, so a model of it is no model "
            f"of {column}. Compare it only with other models of {response.label}."
        )
    return np.log(np.abs(slopes))
