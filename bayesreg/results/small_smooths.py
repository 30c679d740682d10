"""The warning that a smooth has too few columns to follow its rows.

The fit's summary cannot tell, since it knows nothing of the wiggles that the basis lacks. So the
rows are read again, and each curve's partial residuals are smoothed at larger sizes.
"""

from functools import partial

import pandas as pd

from bayesreg.answers.smooths import partial_residuals
from bayesreg.common.arrays import Floats
from bayesreg.errors import SmallSmoothWarning, warn
from bayesreg.results.fit import Fit
from bayesreg.specification.design.sizing import Scatter, needed_size
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula.expressions import Smoothed, spelled
from bayesreg.tables.dataset import Dataset, TableData

type _Scatters = dict[tuple[str, str | None], Scatter]


def warn_of_small_smooths(fit: Fit, dataset: Dataset) -> None:
    # Correlated noise wiggles by itself, and so do the residuals of rows that have faded.
    if fit.resolved_priors.noise.correlation or fit.forget or not fit.rows_used:
        return
    if not (isinstance(dataset, TableData) and dataset.design.layout.curves):
        return
    design = dataset.design
    each = partial(_scatters, design, fit.mean.to_numpy())
    scatters = dataset.source.reduce(design.wanted(design.formula.wanted), each, _merged)
    for call in design.formula.smooths:
        smooth = design.structure.smooth(call)
        own = [scatter for (label, _), scatter in scatters.items() if label == call.label]
        if size := max((needed_size(scatter, smooth) or 0 for scatter in own), default=0):
            warn(_message(call, max(smooth.sizes), size), SmallSmoothWarning)


def _scatters(design: Design, w: Floats, chunk: pd.DataFrame) -> _Scatters:
    return {key: Scatter.of(*each) for key, each in partial_residuals(design, w, chunk).items()}


def _merged(first: _Scatters, second: _Scatters) -> _Scatters:
    return {key: scatter.merged(second[key]) for key, scatter in first.items()}


def _message(call: Smoothed, size: int, needed: int) -> str:
    stated = call.transform
    words = [*map(spelled, call.arguments), str(needed)]
    if call.by:
        words.append(f"by={spelled(call.by)}")
    words += [f"{name}={x}" for name in ("period", "span") if (x := getattr(stated, name))]
    uneven = " Without span=, the knots would follow the rows too." if stated.span else ""
    return (
        f"{call.label} is too small, at size {size}: the rows show detail that it cannot follow, "
        f"so its curve and bands may be wrong. Try smooth({', '.join(words)}).{uneven} If that "
        "detail is noise that drifts, or a season, state that in the model instead."
    )
