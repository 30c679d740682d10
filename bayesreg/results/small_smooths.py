"""The warning that a smooth has too few columns to follow its rows.

The fit's summary cannot tell, since it knows nothing of the wiggles that the basis lacks. So the
rows are read again, and each curve's partial residuals are smoothed at larger sizes.
"""

from bayesreg.errors import SmallSmoothWarning, warn
from bayesreg.results.fit import Fit
from bayesreg.specification.design.sizing import needed_size, scatters_at
from bayesreg.specification.design.subsample import Subsample
from bayesreg.specification.formula.expressions import Smoothed, spelled
from bayesreg.tables.dataset import Dataset, TableData


def warn_of_small_smooths(fit: Fit, dataset: Dataset) -> None:
    # Correlated noise wiggles by itself, and so do the residuals of rows that have faded.
    if fit.resolved_priors.noise.correlation or fit.forget or not fit.rows_used:
        return
    if not (isinstance(dataset, TableData) and dataset.design.layout.curves):
        return
    design = dataset.design
    wanted = design.wanted(design.formula.wanted)
    sample = dataset.source.reduce(wanted, Subsample.of, Subsample.merged)
    scatters = scatters_at(design, fit.posterior.mean_at_mode, sample)
    for call in (call for call in design.formula.smooths if not call.transform.shared):
        smooth = design.structure.smooth(call)
        if size := needed_size(scatters[call.label], smooth):
            warn(_message(call, max(smooth.sizes), size), SmallSmoothWarning)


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
