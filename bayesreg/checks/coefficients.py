"""What the coefficients rest on: priors at odds with the data or outweighing them, and the columns.

The priors are judged by power-scaling (Kallioinen, Paananen, Bürkner and Vehtari, 2023), by ArviZ:
how far a quantity's posterior moves when the prior, or the likelihood, is raised to a power near 1.
"""

from collections.abc import Iterator, Set
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bayesreg.checks.at_fit import REMOVE_ONE, columns_in, unshrunk
from bayesreg.checks.covariates import basis_columns
from bayesreg.checks.findings import LEVEL, Finding, Fix
from bayesreg.checks.fitted_rows import Residuals
from bayesreg.checks.projection import ResidualProjection
from bayesreg.common.arrays import Floats
from bayesreg.errors import in_words
from bayesreg.exact.correlation.residuals import total_log_likelihood
from bayesreg.exact.propagation.tails import separated_by
from bayesreg.exact.summary.reduction import reduce_columns
from bayesreg.posterior.inputs import columns_read
from bayesreg.posterior.interface import Posterior
from bayesreg.specification.formula.expressions import term_label
from bayesreg.specification.priors import scales
from bayesreg.specification.priors.blocks import FlatBlock, GaussianBlock
from bayesreg.specification.priors.scales import in_logs
from bayesreg.specification.rows import locate
from bayesreg.specification.simulate import log_prior

SENSITIVE = 0.05  # ArviZ's threshold.
DOMINANT = 1.25  # How many times the likelihood's sensitivity the prior's must be, to decide.
MOST_INFLATION = 25.0  # Of a variance. The interval is then five times as wide as it need be.

_POWERS = (0.99, 1.01)
_MOST_QUANTITIES, _MOST_SUSPECTS = 40, 50
_LEAST_DRAWS = 100
_LEAST_SPARE = 3
_ALL_FLAT = "The priors are flat, so they cannot sway the answer."
_TOO_FEW_DRAWS = "There are too few draws, or too many coefficients, to tell."


def sensitivity(values: Floats, log_density: Floats) -> float:
    """Of a quantity's draws (S,), to the part of the posterior that has this log density (S,)."""
    from arviz_stats.base import array_stats

    if not np.ptp(values) > 0:
        return 0.0
    # Powers so near to 1 leave the weights nearly even, so they need no smoothing.
    weights = (special.softmax((power - 1) * log_density)[None] for power in _POWERS)
    return float(array_stats.power_scale_sense(values[None], *weights, *_POWERS))


class _Surprise(NamedTuple):
    p: float
    name: str
    values: Floats | None  # Draws that must be sensitive to the prior, for it to matter.


def prior_findings(projection: ResidualProjection, separated: list[Finding]) -> list[Finding]:
    """Coefficients that are `separated` are known to rest on their priors."""
    residuals = projection.residuals
    known = {name for each in separated if each.warns for name in (*each.names, "Intercept")}
    terms = log_prior(residuals.resolved, residuals.draws)
    # In a hierarchy only the top level is an assumption; the rest is learned.
    top = [x for name, x in terms.items() if not name.startswith(("w | ", "local("))]
    density = sum(top, np.zeros(len(residuals.draws["w"])))
    if len(density) < _LEAST_DRAWS or not np.ptp(density) > 0:
        why = _TOO_FEW_DRAWS if len(density) < _LEAST_DRAWS else _ALL_FLAT
        return [Finding(kind, False, why) for kind in ("prior_conflict", "prior_decides")]
    clash = conflict(projection, density, known)
    return [clash, decides(residuals, density, clash.warns, known)]


def conflict(projection: ResidualProjection, prior: Floats, known: Set[str]) -> Finding:
    """A prior is at odds with the data if they surprise it, and if that changes the answer."""
    residuals = projection.residuals
    tests = [*_of_coefficients(projection), *_of_shrinkage(residuals), *_of_scales(residuals)]
    tests = sorted((test for test in tests if test.name not in known), key=lambda test: test.p)
    numbers = {"p_value": min(tests[0].p * len(tests), 1) if tests else 1}
    surprising = [test for test in tests[:_MOST_QUANTITIES] if test.p * len(tests) < LEVEL]
    found = [x for x in surprising if x.values is None or sensitivity(x.values, prior) >= SENSITIVE]
    if not found:
        message = "No prior is clearly at odds with the data."
        if surprising:
            message = f"The prior on {surprising[0].name} expected other values, but the data win."
        return Finding("prior_conflict", False, message, numbers)
    names = tuple(dict.fromkeys(test.name for test in found))
    message = (
        f"The prior on {in_words(names)} is at odds with the data, and pulls the answer away "
        "from them."
    )
    fix = Fix("If you chose that prior, check its units and size.")
    return Finding("prior_conflict", True, message, numbers, names, fix=fix)


def _fixed_priors(residuals: Residuals) -> tuple[Floats, Floats]:
    """The mean and variance (M,) of each u whose prior is a fixed Gaussian, and else NaN."""
    mean, variance = np.full((2, len(residuals.resolved.names)), np.nan)
    factor = residuals.sigma if residuals.resolved.scaled else 1.0
    for block in residuals.resolved.blocks:
        if isinstance(block, GaussianBlock):
            squares = (factor * block.root.reshape(len(block.root), -1)) ** 2
            mean[block.columns], variance[block.columns] = block.mean, squares.sum(axis=1)
    return mean, variance


def _of_coefficients(projection: ResidualProjection) -> Iterator[_Surprise]:
    """How far from its prior the rows alone would put each coefficient.

    They also set the noise's size, since a prior that flattens the curve inflates σ.
    """
    residuals, free = projection.residuals, projection.free
    if projection.spare < _LEAST_SPARE:
        return
    mean, variance = _fixed_priors(residuals)
    alone = residuals.resolved.u_from(residuals.coefficients)[free]
    alone += projection.coefficients(projection.target[:, None])[free, 0]
    error = projection.given.moments(residuals.resolved.unit_rows[free])[1][0]
    if residuals.resolved.likelihood.has_noise:
        error *= projection.target @ projection.errors / projection.spare
    distances = np.abs(alone - mean[free]) / np.sqrt(variance[free] + error)
    for j, p in zip(free, 2 * special.stdtr(projection.spare, -distances), strict=True):
        if np.isfinite(mean[j]):
            yield _Surprise(p, residuals.resolved.names[j], residuals.draws["w"][:, j])


def _of_shrinkage(residuals: Residuals) -> Iterator[_Surprise]:
    """What a shrunk fixed column could still explain. Under any true prior, noise explains more."""
    resolved, rows = residuals.resolved, residuals.white
    shrunk = (b for b in resolved.blocks if not isinstance(b, GaussianBlock | FlatBlock))
    for place in np.flatnonzero(np.isin(rows.fixed_columns, columns_in(shrunk))):
        values, column = rows.fixed_phi[:, place], int(rows.fixed_columns[place])
        if length := np.linalg.norm(values := values - values.mean()):
            score = values @ residuals.standard / length
            yield _Surprise(2 * special.ndtr(-abs(score)), resolved.names[column], None)


def _of_scales(residuals: Residuals) -> Iterator[_Surprise]:
    """How far out in its prior each scale has been pushed."""
    theta = residuals.resolved.theta
    logs = theta.unconstrained(residuals.draws)
    for name, prior in theta.scale_priors.items():
        if scales.is_proper(prior):
            values = np.exp(logs[:, theta.entry(name)])
            before = in_logs(prior).draw(np.random.default_rng(0), (20_000,))
            low, high = np.quantile(values, [0.25, 0.75])
            tail = np.mean(before > low)
            if isinstance(prior, scales.GammaPrecision):  # The others are content near zero.
                tail = 2 * min(tail, np.mean(before < high))
            yield _Surprise(float(tail), name, values)


def decides(residuals: Residuals, prior: Floats, clash: bool, known: Set[str]) -> Finding:
    """A prior decides a quantity that is sensitive to it, and clearly less so to the data."""
    quantities = {name: x for name, x in _quantities(residuals) if name not in known}
    to_prior = {name: sensitivity(values, prior) for name, values in quantities.items()}
    sensitive = [name for name in quantities if to_prior[name] >= SENSITIVE]
    to_data = {}
    if sensitive:  # The likelihood takes a pass over all the rows for each draw.
        likelihood = total_log_likelihood(residuals.resolved, residuals.rows, residuals.draws)
        to_data = {name: sensitivity(quantities[name], likelihood) for name in sensitive}
    found = [name for name in sensitive if to_prior[name] > DOMINANT * to_data[name]]
    if not found:
        message = "The answers rest more on the data than on the priors."
        if clash or known:
            cause = "conflict" if clash else "separation"
            message = f"Apart from the {cause}, no prior outweighs the data."
        largest = max(to_prior.values(), default=0)
        return Finding("prior_decides", False, message, {"prior": largest})
    names = tuple(sorted(found, key=lambda name: to_data[name] / to_prior[name]))
    message = (
        f"The prior, more than the data, decides {in_words(names, 4)}: giving the prior a little "
        "more weight changes the answer more than giving the data more weight does."
    )
    numbers = {"prior": to_prior[names[0]], "likelihood": to_data[names[0]]}
    return Finding("prior_decides", True, message, numbers, names)


def _quantities(residuals: Residuals) -> Iterator[tuple[str, Floats]]:
    """What a reader would quote: the coefficients that mean something alone, σ, and the curve."""
    resolved, draws, design = residuals.resolved, residuals.draws, residuals.design
    shares = resolved.u_from(draws["w"]).var(axis=0) / _fixed_priors(residuals)[1]
    alone = np.isfinite(shares)
    if of_bases := basis_columns(design):
        alone[[*of_bases, *design.layout.terms.get("Intercept", ())]] = False
    least_learned = np.argsort(-shares)
    for column in least_learned[alone[least_learned]][:_MOST_QUANTITIES].tolist():
        yield (resolved.names[column], draws["w"][:, column])
    # Learned scales meet the data only through the coefficients, so they would always seem decided.
    if resolved.noise.sigma:
        yield ("sigma", draws["sigma"])
    if not alone.all():
        places = residuals.examined
        ranked = places[np.argsort(residuals.leverage[places].round(6), kind="stable")]
        row = residuals.rows.take(ranked[len(places) // 2 :][:1])
        name = f"the curve at a typical row ({locate(row.index)})"
        yield (name, row.curve(draws["w"])[:, 0])


def separation(residuals: Residuals) -> list[Finding]:
    """One finding, or none if every row bounds η on both sides."""
    rows, resolved = residuals.rows, residuals.resolved
    sides, places = resolved.likelihood.open_sides(rows.response), unshrunk(residuals.posterior)
    if not (sides.any() and places.size):
        return []
    tied = reduce_columns(residuals.posterior.row_summary, places).dependent
    columns = rows.fixed_columns[np.setdiff1d(places, tied)]  # Collinearity is another defect.
    some, names = residuals.examined, list[str]()
    resolved = replace(resolved, projection=None)  # Name the coefficients that are printed.
    # What does not separate some of the rows cannot separate them all.
    if columns.size and separated_by(rows.take(some), resolved, sides[some], columns):
        names = separated_by(rows, resolved, sides, columns)
    if not names:
        message = "No input separates the outcomes, so the rows bound every coefficient."
        return [Finding("separation", False, message, {"count": 0})]
    message = (
        f"The outcomes are separated by {in_words(names)}: some rows are fitted ever better as "
        "the effect grows. The rows give its direction and its least size, but its size and the "
        "far end of its interval rest on the prior."
    )
    if not np.ptp(sides):
        message = "Every row has the same extreme outcome, so the coefficients rest on the prior."
    fix = Fix(
        "Report the near end of the interval, with the prior. If you know how large such effects "
        "can be, state that in prior=; if a level has few rows, merge it with another."
    )
    return [Finding("separation", True, message, {"count": len(names)}, tuple(names), fix=fix)]


def near_collinearity(posterior: Posterior) -> Finding:
    """Variance inflation factors, adjusted for chance, between terms that share no input.

    The columns of one basis, or of x and x:g, overlap by design.
    """
    design, moments, places = posterior.design, posterior.row_summary.moments, unshrunk(posterior)
    if moments.count <= len(places) + 1:
        return Finding("collinearity", False, "There are too few rows for so many coefficients.")
    places = places[moments.sd[places] > 0]
    columns, factor = design.layout.fixed_columns[places], moments.centred[:, places]
    factor = factor / np.linalg.norm(factor, axis=0)
    reads, worst, group = {j: frozenset([j]) for j in columns}, 1.0, []
    for term in design.formula.terms if design.formula else ():
        inputs: frozenset[Any] = frozenset(columns_read(term))
        reads |= dict.fromkeys(design.layout.terms.get(term_label(term), ()), inputs)
    # No subset of the other columns can inflate a coefficient more than all of them do.
    overall = np.sum(np.linalg.pinv(factor, rcond=0) ** 2, axis=1)
    for inputs in dict.fromkeys(reads[j] for j in columns[np.argsort(-overall)[:_MOST_SUSPECTS]]):
        own = np.flatnonzero([reads[j] == inputs for j in columns])
        others = np.flatnonzero([not reads[j] & inputs for j in columns])
        if (adjustment := 1 - len(others) / (moments.count - 1)) * overall[own].max() <= worst:
            continue
        shares = np.linalg.lstsq(factor[:, others], factor[:, own], rcond=1e-9)[0]
        left = np.sum((factor[:, own] - factor[:, others] @ shares) ** 2, axis=0)
        inflation = adjustment / max(left.min(), 1e-30)
        if others.size and inflation > worst:
            sizes = np.abs(shares[:, left.argmin()])
            involved = [own[left.argmin()], *others[sizes > 0.2 * sizes.max()]]
            worst, group = inflation, sorted(columns[involved])
    if worst < MOST_INFLATION:
        message = "No input is close to being a combination of the others."
        return Finding("collinearity", False, message, {"inflation": worst})
    names = tuple(posterior.names[group])
    message = (
        f"{in_words(names)} are nearly collinear, which widens their intervals up to "
        f"{np.sqrt(worst):,.0f} times. Predictions for rows like these are unharmed."
    )
    return Finding("collinearity", True, message, {"inflation": worst}, names, fix=REMOVE_ONE)
