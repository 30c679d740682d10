"""Changes of a prior that is at odds with the data, or that decides the answer."""

from collections.abc import Collection, Mapping

import numpy as np

from bayesreg.advice.change import Change, Remedy
from bayesreg.advice.noise_changes import learn_noise
from bayesreg.checks.findings import Finding
from bayesreg.checks.fitted_rows import Residuals


def resolve_conflict(residuals: Residuals, finding: Finding) -> Remedy:
    if change := _by_default(residuals, finding.names):
        yield change
    elif "sigma" in finding.names:
        yield learn_noise(residuals, float(np.sqrt(np.mean(residuals.standard**2))) or 1)
    else:
        yield "To let the data speak, state a wider one with prior=."


def let_the_data_decide(residuals: Residuals, finding: Finding) -> Remedy:
    names = residuals.resolved.names
    of_curve = set(finding.names) - {*names, "sigma"}  # Every prior shapes the curve.
    if change := _by_default(residuals, names if of_curve else finding.names):
        yield "If the prior is real knowledge, keep it."
        yield change
    else:
        yield "Report the prior with the result. Only more informative rows can change this."


def _by_default(residuals: Residuals, names: Collection[str]) -> Change | None:
    """The defaults, which never overrule the rows, in place of the priors stated for some names."""
    stated, resolved = residuals.stated.prior, residuals.resolved
    named = {j for j, name in enumerate(resolved.names) if name in names}
    for block in resolved.blocks:
        if any(name in names for part in block.hyperparameters for name in part.names):
            named |= set(block.columns.tolist())
    labels = [resolved.names[j] for j in named]
    labels += [label for label, own in residuals.design.layout.terms.items() if named & {*own}]
    blamed = {"".join(label.split()) for label in labels}
    entries = stated if isinstance(stated, Mapping) else {}
    kept = {key: prior for key, prior in entries.items() if "".join(key.split()) not in blamed}
    if not named or stated is None or kept == stated:
        return None
    return Change("the default prior", "To let the data speak, use the default.", "prior", kept)
