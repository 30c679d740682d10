"""The changes that could mend what a check found, written for the model at hand.

Each keeps the rest of the model as it was stated. `trials` chooses among them.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, islice
from typing import Any

import numpy as np

from bayesreg.checks.findings import Change, Fix
from bayesreg.checks.inputs import Input
from bayesreg.checks.residuals import Residuals
from bayesreg.checks.spelling import in_python, rewritten
from bayesreg.checks.timeline import Timeline
from bayesreg.common.arrays import Floats
from bayesreg.questions.inputs import columns_read, with_formula
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula.bases import Fourier
from bayesreg.specification.formula.expressions import Column, Expression, Smoothed, Transformed
from bayesreg.specification.formula.parsing import Formula, Term, spelled, term_label
from bayesreg.specification.likelihoods import StudentT
from bayesreg.specification.noise.stated import ARMA, ConstantPlusProportional, Decay, Varying
from bayesreg.specification.priors.coefficients import Normal
from bayesreg.specification.priors.scales import HalfNormal, Known, ScalePrior

_FEW_VALUES = 7  # With fewer, an input is better taken as a category than as a curve.
_MOST_NOISE_LEVELS = 12
_MOST_LAGS = 3
_MOST_PRODUCTS = 6


def _formula(residuals: Residuals) -> Formula | None:
    design = residuals.result.design
    return design.formula if isinstance(design, Design) else None


def _terms(residuals: Residuals) -> Sequence[Term]:
    return formula.terms if (formula := _formula(residuals)) else ()


def _interacting(residuals: Residuals) -> set[str]:
    return {factor.label for term in _terms(residuals) if len(term) > 1 for factor in term}


def _with_term(residuals: Residuals, words: str, added: str, gone: Collection[str] = ()) -> Change:
    """Add a term, in place of those that are `gone`, unless the rest of the model needs them."""
    formula, stated = _formula(residuals), residuals.result.model.prior
    assert formula is not None
    # Without its main effect, an interaction would be coded differently.
    needed = _interacting(residuals)
    if isinstance(stated, Mapping):
        needed |= {label for label in gone for key in stated if f"{key}[".startswith(f"{label}[")}
    gone = set(gone) - needed

    def replaced(summand: str) -> bool:
        alone = Formula.parse(f"`the response` ~ {summand}", functions=formula.functions)
        labels = {*map(term_label, filter(None, alone.terms)), *(bar.label for bar in alone.bars)}
        return bool(labels) and labels.issubset(gone)

    return Change(added, words, "formula", rewritten(formula.text, replaced, added))


def bend(residuals: Residuals, along: Input) -> Fix:
    if not _terms(residuals):
        return Fix(f"Add columns that bend with {along.name}, such as its square.")
    if along.code:
        return Fix(options=tuple(_curves(residuals, along)))
    # The bend is along the fitted value, so no one input is to blame.
    if options := (*_products(residuals), *_logged(residuals)):
        return Fix(options=options)
    return Fix("Inputs may act together: try an interaction such as a:b.")


def _products(residuals: Residuals) -> Iterator[Change]:
    """Interactions of the inputs that have plain terms of their own."""
    alone = {term[0].label for term in _terms(residuals) if len(term) == 1}
    inputs = [each for each in residuals.inputs if not each.pooled]
    inputs = [each for each in inputs if _as_entered(residuals, each).label in alone]
    pairs = (pair for pair in combinations(inputs, 2) if not act_together(residuals, *pair))
    for a, b in islice(pairs, _MOST_PRODUCTS):
        words = f"Let the effect of {a.name} depend on {b.name}."
        yield _with_term(residuals, words, _product(residuals, a, b))


def _logged(residuals: Residuals) -> Iterator[Change]:
    """The log of a positive response, unless something was stated in the response's units."""
    formula, model, target = _formula(residuals), residuals.result.model, residuals.rows.less_offset
    if not (formula and isinstance(formula.response, Column)) or formula.offsets:
        return
    if model.prior is None and model.noise is None and 0 < 2 * target.min() < target.max():
        words = f"Fit the log of {formula.response.label}, so that effects and errors are ratios."
        text = rewritten(formula.text, lambda _: False, "", f"log({spelled(formula.response)})")
        yield Change("the log of the response", words, "formula", text, takes_logs=True)


def _as_entered(residuals: Residuals, each: Input) -> Expression:
    """An input as its only term of its own has it, like log(x) or C(g); or else just its column."""
    own = [t[0] for t in _terms(residuals) if len(t) == 1 and columns_read(t) == {each.name}]
    columns = residuals.result.design.layout.terms
    if len(own) == 1 and (each.levels or len(columns[own[0].label]) == 1):
        return own[0]
    return Column(each.name, ())


def _product(residuals: Residuals, *inputs: Input) -> str:
    return ":".join(spelled(_as_entered(residuals, each)) for each in inputs)


def _curves(residuals: Residuals, along: Input) -> Iterator[Change]:
    entered, layout = _as_entered(residuals, along), residuals.result.design.layout
    x, distinct = spelled(entered), len(np.unique(along.values))
    words = f"Give {along.name} a more flexible term."
    reading = [term for term in _terms(residuals) if along.name in columns_read(term)]
    trend, smoothed = [], False  # The terms that a smooth can stand in for.
    for factor in (term[0] for term in reading if len(term) == 1):
        basis = getattr(factor, "transform", None)
        if isinstance(basis, Fourier) and basis.period:
            # More harmonics than half the moments at which the cycle is seen would repeat.
            phases = np.unique(np.round(100 * along.values / basis.period) % 100)
            size = min(basis.n + 2, len(phases) // 2)
            if size > basis.n and factor.label not in _interacting(residuals):
                finer = _call("fourier", factor, size, period=basis.period)
                yield _with_term(residuals, "Give the cycle finer detail.", finer, [factor.label])
        elif isinstance(factor, Smoothed) and len(factor.arguments) == 1:
            smooth = with_formula(residuals.result.design).structure.smooth(factor)
            smoothed |= not (smooth.period or smooth.shared)
            if smooth.n < distinct / 2 and not smooth.shared:
                larger = _call("smooth", factor, 2 * smooth.n, period=smooth.period)
                yield _with_term(residuals, words, larger, [factor.label])
        elif factor.label == entered.label or (
            isinstance(factor, Transformed) and columns_read([factor]) == {along.name}
        ):
            trend.append(factor.label)
    if smoothed:
        return
    if trend == [entered.label] and all(f"{x} ** 2" not in term_label(term) for term in reading):
        yield _with_term(residuals, words, f"I({x}**2)")
    if distinct < _FEW_VALUES:
        if len(trend) == len(reading):
            yield _with_term(residuals, words, f"C({along.code})", trend)
    elif any(
        block.label == "w" for block in residuals.resolved.blocks
    ):  # One prior is on all of w.
        size = sum(len(layout.terms[label]) for label in trend)
        yield _with_term(residuals, words, f"spline({x}, {max(2 * size, 10)})", trend)
    else:
        yield _with_term(residuals, words, f"smooth({x})", trend)


def _call(name: str, factor: Expression, size: int, period: float | None) -> str:
    """A basis of the same input as a factor, in another size."""
    arguments = [spelled(factor.arguments[0]), str(size)]
    if isinstance(factor, Smoothed) and factor.by:
        arguments.append(f"by={spelled(factor.by)}")
    if period:
        arguments.append(f"period={in_python(period)}")
    return f"{name}({', '.join(arguments)})"


def act_together(residuals: Residuals, along: Input, by: Input) -> bool:
    """Whether some term lets an input's effect differ between the levels of another."""
    both = {along.name, *by.name.split(":")}
    bars = formula.bars if (formula := _formula(residuals)) else ()
    of_bars = [(*effect, bar.grouping) for bar in bars for effect in bar.effects]
    return any(both <= columns_read(term) for term in [*_terms(residuals), *of_bars])


def vary_slope(residuals: Residuals, along: Input, by: Input) -> Fix:
    words, x = f"Give each {by.name} a slope of its own.", _product(residuals, along)
    if not by.pooled:
        return Fix(options=(_with_term(residuals, words, _product(residuals, along, by)),))
    own = [group for group in residuals.result.design.layout.groups if group.factor == by.name]
    if len(own) == 1 and own[0].effects == ("Intercept",):
        term = f"({x} | {by.code})"
        change = _with_term(residuals, words, term, [own[0].label])
        if own[0].label not in change.value:
            return Fix(options=(change,))
    # The other effects stay as they are, so this one turns about the centre of the data.
    return Fix(options=(_with_term(residuals, words, f"(0 + center({x}) | {by.code})"),))


def drop(residuals: Residuals, column: int) -> Fix:
    layout = residuals.result.design.layout
    label = next(label for label, columns in layout.terms.items() if column in columns)
    place = np.searchsorted(residuals.rows.plain_columns, column)
    if len(layout.terms[label]) > 1 and not np.ptp(residuals.rows.plain[:, place]):
        return Fix("Merge the levels that have no rows, or simplify that term.")
    words = "Read their coefficients only in combination."
    if formula := _formula(residuals):
        change = _with_term(residuals, f"Or drop {label}.", "", [label])
        if change.value != rewritten(formula.text, lambda _: False, ""):
            return Fix(words, options=(replace(change, name=f"dropping {label}"),))
    return Fix(f"{words} Or drop {label}.")


def _baseline(noise: Any) -> ScalePrior | None:
    """The stated prior on σ."""
    baseline: ScalePrior | None = getattr(noise, "baseline", noise)
    return baseline


def vary_noise(residuals: Residuals, along: Input) -> Fix:
    formula, noise = _formula(residuals), residuals.result.model.noise
    if formula is None:
        return Fix("Give the rows weights, or use a formula with noise=br.Varying(…).")
    baseline = None if isinstance(_baseline(noise), Known) else _baseline(noise)
    if not along.code:  # The noise follows the fitted value, and so every input at once.
        codes = [x.code for x in residuals.inputs if not x.levels][:_MOST_NOISE_LEVELS]
        codes += [f"C({x.code})" for x in residuals.inputs if x.levels and not x.pooled][:2]
        every = Varying(" + ".join(codes) or "1", baseline=baseline)
        words = "Let the noise depend on the inputs."
        change = Change("noise that depends on the inputs", words, "noise", every)
        if options := (*_logged(residuals), *([change] if codes and every != noise else [])):
            return Fix(options=options)
        return Fix("Try another transform of the response, such as its square root.")
    if len(along.levels) > _MOST_NOISE_LEVELS:
        return heavy_tails(residuals, f"{along.name} has too many levels for a noise sd each.")
    x, distinct = along.code, len(np.unique(along.values))
    terms = [term for term in formula.noise_terms if term]
    own = set(along.name.split(":"))
    others = [":".join(map(spelled, term)) for term in terms if columns_read(term) != own]
    shapes = [x]
    if along.levels:
        shapes = [":".join(f"C({part})" for part in x.split(":"))]
    elif along.values.min() > 0 and along.values.max() > 4 * along.values.min():
        shapes.append(f"log({x})")
    if not along.levels and distinct >= 10 and len(residuals.rows) >= 60:
        shapes.append(f"spline({x}, 6)")
    models: dict[str, Any] = {
        f"noise that follows {shape}": Varying(" + ".join([*others, shape]), baseline=baseline)
        for shape in shapes
    }
    starts_near_zero = 0 <= along.values.min() < np.ptp(along.values)
    if starts_near_zero and not (along.levels or along.dated or others):
        proportional = ConstantPlusProportional(along.name, baseline=baseline)
        models = {f"a constant plus a proportion of {x}": proportional} | models
    words = f"Let the noise depend on {along.name}."
    changes = (Change(name, words, "noise", each) for name, each in models.items() if each != noise)
    return Fix(options=(*changes, *_changing_cycles(residuals, along), *_logged(residuals)))


def _changing_cycles(residuals: Residuals, along: Input) -> Iterator[Change]:
    """A cycle that grows or fades leaves errors that look like varying noise."""
    terms = [term for term in _terms(residuals) if along.name in columns_read(term)]
    if any(len(term) > 1 for term in terms):
        return
    for (factor,) in terms:
        if isinstance(basis := getattr(factor, "transform", None), Fourier) and basis.period:
            words = f"The cause may be a cycle that changes along {along.name}, so allow for that."
            yield _with_term(residuals, words, f"{along.code}:{spelled(factor)}")


def correlate(residuals: Residuals, line: Timeline) -> Fix:
    model = residuals.result.model
    if not _terms(residuals):
        return Fix("Add columns for what neighbouring rows share, such as their time or batch.")
    if not model.is_gaussian:
        return Fix("correlation= models this, but needs Gaussian noise in place of Student-t.")
    words = "Let the errors of neighbours be correlated."
    stated, by = model.correlation, line.by or None
    if isinstance(stated, Decay):
        words = "Let the correlation fall off in another way."
        kinds = [("exponential", True), ("matern32", False), ("matern32", True)]
        options: list[Any] = [
            Decay(*stated.columns, by=stated.by, kind=kind, nugget=nugget) for kind, nugget in kinds
        ]
    elif isinstance(stated, ARMA):
        words = "Give the correlation a longer memory."
        orders = [(stated.p + 1, stated.q), (stated.p, stated.q + 1)]
        options = [replace(stated, p=p, q=q) for p, q in orders if p + q <= _MOST_LAGS]
    elif not line.regular:
        options = [Decay(line.along, by=by, nugget=nugget) for nugget in (False, True)]
    else:
        options = [ARMA(p, q, time=line.along, by=by) for p, q in [(1, 0), (2, 0), (1, 1)]]
    changes = [
        Change(_name(each), words, "correlation", each) for each in options if each != stated
    ]
    return Fix(
        "" if changes else "Look for a missing input that neighbours share.", options=tuple(changes)
    )


def _name(correlation: ARMA | Decay) -> str:
    if isinstance(correlation, ARMA):
        return f"ARMA({correlation.p}, {correlation.q})"
    return f"{correlation.kind} decay{' with a nugget' if correlation.nugget else ''}"


def heavy_tails(residuals: Residuals, words: str) -> Fix:
    likelihood = residuals.resolved.likelihood
    if likelihood == StudentT():
        return Fix(
            f"{words} Student-t noise has not been enough, so try transforming the response."
        )
    if residuals.resolved.noise.correlation:
        return Fix(f"{words} A real, sudden event can have a column of its own.")
    remedy = "If far values are real, use Student-t noise, so that they cannot drag the fit."
    if isinstance(likelihood, StudentT):
        remedy = "If the far rows are real, let the degrees of freedom of the noise be learned."
    return Fix(words, options=(Change("Student-t noise", remedy, "likelihood", StudentT()),))


def learn_noise(residuals: Residuals, words: str, sigma: float) -> Fix:
    """A prior that is wide for noise of about this size."""
    noise: Any = HalfNormal(float(f"{3 * sigma:.2g}"))
    if isinstance(stated := residuals.result.model.noise, Varying | ConstantPlusProportional):
        noise = replace(stated, baseline=noise)
    remedy = "Let the data decide the size of the noise."
    return Fix(words, options=(Change("a wide prior on the noise", remedy, "noise", noise),))


def prior_key(residuals: Residuals, column: int) -> str:
    """The entry of `prior=` that covers a column, or that would."""
    stated, name = residuals.result.model.prior, residuals.resolved.names[column]
    if isinstance(stated, Mapping) and name in stated:
        return name
    terms = residuals.result.design.layout.terms
    return next(label for label, columns in terms.items() if column in columns)  # type: ignore[no-any-return]


def widen_priors(residuals: Residuals, words: str, columns: list[int], sds: Floats) -> Fix:
    """Normal priors of at least these sds (M,), in place of those that cover some columns."""
    stated, terms = residuals.result.model.prior, residuals.result.design.layout.terms

    def wide(covered: Sequence[int]) -> Normal:
        return Normal(sd=float(f"{sds[list(covered)].max():.2g}"))

    prior: Any = wide(range(len(sds)))
    if isinstance(stated, Mapping | None):
        keys = {prior_key(residuals, column): column for column in columns}
        wider = {key: wide(terms.get(key, [column])) for key, column in keys.items()}
        prior = {**(stated or {}), **wider}
    change = Change("a wider prior", "To let the data speak, widen it.", "prior", prior)
    return Fix(words, options=(change,))
