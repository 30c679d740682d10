"""Changes of the noise: its size and its correlation."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayesreg.advice.change import Change, Remedy
from bayesreg.advice.formula_changes import (
    changing_cycles,
    follow_time,
    formula_of,
    logged_response,
    named_inputs,
)
from bayesreg.advice.likelihood_changes import other_tails
from bayesreg.checks.covariates import Input
from bayesreg.checks.findings import Finding
from bayesreg.checks.fitted_rows import Residuals
from bayesreg.posterior.inputs import columns_read
from bayesreg.specification.formula.expressions import spelled
from bayesreg.specification.noise.stated import (
    ARMA,
    ConstantPlusProportional,
    Decay,
    Unstructured,
    Varying,
)
from bayesreg.specification.priors.scales import HalfNormal, Known

_MOST_NOISE_LEVELS = 12
_MOST_LAGS = 3
_MOST_VISITS = 5


def vary_noise(residuals: Residuals, finding: Finding) -> Remedy:
    (along,), stated = named_inputs(residuals, finding), residuals.stated
    if not stated.formula:
        yield "Give the rows weights, or use a formula with noise=br.Varying(…)."
    elif len(along.levels) > _MOST_NOISE_LEVELS:
        yield f"{along.name} has too many levels for a noise sd each."
        yield "If the rows are averages over units of unequal size, give those sizes as weights=."
        yield from () if stated.correlation else other_tails(residuals, finding)
    else:
        baseline = getattr(stated.noise, "baseline", stated.noise)
        words = f"Let the noise depend on {along.name if along.code else 'the inputs'}."
        for name, noise in _noise_models(residuals, along).items():
            noise = noise if isinstance(baseline, Known) else replace(noise, baseline=baseline)
            if noise != stated.noise:
                yield Change(name, words, "noise", noise)
        yield from changing_cycles(residuals, along)
        yield from logged_response(residuals)


def _noise_models(residuals: Residuals, along: Input) -> dict[str, Any]:
    """By name, simplest first."""
    if not (x := along.code):  # The noise follows the fitted value, and so every input at once.
        codes = [each.code for each in residuals.inputs if not each.levels][:_MOST_NOISE_LEVELS]
        codes += [f"C({g.code})" for g in residuals.inputs if g.levels and not g.pooled][:2]
        return {"noise that depends on the inputs": Varying(" + ".join(codes) or "1")}
    terms, own = formula_of(residuals).noise_terms, set(along.name.split(":"))
    others = [":".join(map(spelled, term)) for term in terms if term and columns_read(term) != own]
    models: dict[str, Any] = {}
    shapes = [":".join(f"C({part})" for part in x.split(":")) if along.levels else x]
    if not along.levels:
        low, high = along.values.min(), along.values.max()
        if 0 <= low < high - low and not (along.dated or others):
            models[f"a constant plus a proportion of {x}"] = ConstantPlusProportional(along.name)
        if 0 < 4 * low < high:
            shapes.append(f"log({x})")
        if len(np.unique(along.values)) >= 10 and len(residuals.rows) >= 60:
            shapes.append(f"spline({x}, 6)")
    return models | {f"noise that follows {s}": Varying(" + ".join([*others, s])) for s in shapes}


def correlate(residuals: Residuals, finding: Finding) -> Remedy:
    model, line = residuals.stated, residuals.timeline
    stated, by = model.correlation, line.by or None
    if not (stated or line.is_time):
        return
    if not model.formula:
        yield "Add columns for what neighbouring rows share, such as their time or batch."
        return
    if not model.is_gaussian:
        yield from follow_time(residuals)
        return
    options: list[Any] = []
    if isinstance(stated, Decay):
        kinds = [("exponential", True), ("matern32", False), ("matern32", True)]
        options = [Decay(*stated.columns, by=stated.by, kind=k, nugget=n) for k, n in kinds]
    elif isinstance(stated, ARMA):
        orders = [(stated.p + 1, stated.q), (stated.p, stated.q + 1)]
        options = [replace(stated, p=p, q=q) for p, q in orders if p + q <= _MOST_LAGS]
    elif not stated and line.regular:
        options = [ARMA(p, q, time=line.along, by=by) for p, q in [(1, 0), (2, 0), (1, 1)]]
    elif not stated:
        options = [Decay(line.along, by=by, nugget=nugget) for nugget in (False, True)]
    if by and line.times <= _MOST_VISITS:
        options.append(Unstructured(line.along, by=by))
    words = f"Let neighbours' errors be correlated{' in another way' if stated else ''}."
    changes = [Change(_name(x), words, "correlation", x) for x in options if x != stated]
    yield from changes
    if not changes:
        yield "Look for a missing input that neighbours share."


def _name(correlation: ARMA | Decay | Unstructured) -> str:
    if isinstance(correlation, Unstructured):
        return "a free correlation"
    if isinstance(correlation, ARMA):
        return f"ARMA({correlation.p}, {correlation.q})"
    return f"{correlation.kind} decay{' with a nugget' if correlation.nugget else ''}"


def learn_noise(residuals: Residuals, factor: float) -> Change:
    """A prior that is wide for noise so many times the fitted size."""
    noise: Any = HalfNormal(float(f"{3 * factor * residuals.sigma:.2g}"))
    stated = residuals.stated.noise
    if isinstance(stated, Varying | ConstantPlusProportional):
        noise = replace(stated, baseline=noise)
    return Change("a wider prior", "Let the data decide the size of the noise.", "noise", noise)


def mend_coverage(residuals: Residuals, finding: Finding) -> Remedy:
    size, known = finding.numbers["size"], isinstance(residuals.resolved.noise.baseline, Known)
    if not residuals.resolved.likelihood.has_noise:
        yield from other_tails(residuals, finding)
    elif size <= 1e-3:
        yield "The curve passes through every row. Check that no input repeats the response."
    elif known and not 0.8 < size < 1.25:
        yield f"The errors suggest a noise sd of {size * residuals.sigma:.2g}."
        yield learn_noise(residuals, size)
    elif finding.fix.words:  # Another warning explains it.
        return
    elif finding.numbers["inside_50"] > 0.5:
        yield "Most errors are small and a few large."
        yield from other_tails(residuals, finding)
    else:
        yield "The errors are not bell-shaped. Look for a missing input that splits the rows."
