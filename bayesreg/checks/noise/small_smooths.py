"""A smooth with too few columns to follow its rows.

A summary knows nothing of the wiggles that the basis lacks. So the table is read again, and each
curve's partial residuals are smoothed at larger sizes.
"""

from collections.abc import Iterator
from functools import partial

from bayesreg.checks.findings import Finding, Fix
from bayesreg.posterior.exact import ExactPosterior
from bayesreg.posterior.interface import Posterior
from bayesreg.specification.design.sizing import needed_size, scatters_at
from bayesreg.specification.design.subsample import Subsample
from bayesreg.specification.formula.expressions import Smoothed, spelled
from bayesreg.specification.source import Source


def small_smooths(posterior: Posterior, source: Source) -> Iterator[Finding]:
    design = posterior.design
    if not (isinstance(posterior, ExactPosterior) and design.formula):
        return
    # Correlated noise wiggles by itself, and so do the residuals of rows that have faded.
    wiggly = posterior.resolved.noise.correlation or posterior.forget
    if wiggly or not (design.layout.curves and posterior.row_summary.rows):
        return
    subsample = partial(Subsample.of, formula=design.formula)
    sample = source.reduce(design.wanted(design.formula.wanted), subsample, Subsample.merged)
    scatters = scatters_at(design, posterior.solution.mean_at_mode, sample)
    for call in (call for call in design.formula.smooths if not call.transform.shared):
        smooth = design.smooth(call)
        if size := needed_size(scatters[call.label], smooth):
            message = (
                f"{call.label} is too small, at size {max(smooth.sizes)}: the rows show detail "
                f"that it cannot follow, so its curve and bands may be wrong. Try "
                f"{resized(call, size)}."
            )
            fix = Fix("If that detail is noise that drifts, or a season, state that instead.")
            yield Finding("curvature", True, message, {"needed": size}, (call.label,), fix=fix)


def resized(call: Smoothed, size: int) -> str:
    """The same smooth in another size, as a formula spells it."""
    words = [*map(spelled, call.arguments), str(size)]
    if call.by:
        words.append(f"by={spelled(call.by)}")
    words += [f"{name}={x}" for name in ("period", "span") if (x := getattr(call.transform, name))]
    return f"smooth({', '.join(words)})"
