"""A formula as a response, terms and terms with a bar, and the columns that they read."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from bayesreg.common.arrays import Floats
from bayesreg.errors import BayesregError, prefixed, setting
from bayesreg.specification.censoring import Censored, Censoring
from bayesreg.specification.formula import expressions as tree
from bayesreg.specification.formula.categories import Coding, Group
from bayesreg.specification.formula.expressions import Expression, Functions, Term
from bayesreg.specification.formula.guard import parse_expression
from bayesreg.specification.formula.inverse import Inverse
from bayesreg.specification.formula.terms import (
    Bar,
    TermReader,
    factors_of,
    has_smooths,
    refuse_unless,
)
from bayesreg.specification.formula.transform import PLAIN_TIME, ZONE
from bayesreg.specification.likelihoods import Binomial, Gaussian, Likelihood, Ordinal
from bayesreg.specification.noise.correlated import StatedCorrelation
from bayesreg.specification.rows import check_weights, refuse_rows
from bayesreg.specification.source import SEVERAL_ZONES, Conventions, Kind

_OPERATIONS = set("+-*/%()<>=&|`")


@dataclass(frozen=True, eq=False)
class Formula:
    """A parsed formula, together with the other arguments of the model that read columns."""

    text: str
    _: KW_ONLY
    noise_text: str | None = None
    weights: str | None = None
    weights_are_sds: bool = False  # Whether the column `weights` holds weight^−½.
    functions: Functions = field(default_factory=dict)
    correlation: StatedCorrelation | None = None
    likelihood: Likelihood | None = field(default_factory=Gaussian)  # None if it is left unsaid.
    counts: str | None = None
    censoring: Censored | None = None
    # By grouping, all its levels, where a prior lists them.
    listed_levels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    # What `among` reads from those.
    response: Expression = field(default=tree.Column("", ()))
    response_kind: Kind = "number"
    trials: Expression | None = None
    bounds: Censoring | None = None
    terms: tuple[Term, ...] = ()
    noise_terms: tuple[Term, ...] = ()  # Of `Varying`, or of zeros=.
    bars: tuple[Bar, ...] = ()

    @classmethod
    def parse(cls, text: str, functions: Functions | None = None, **stated: Any) -> "Formula":
        return cls(text, functions=dict(functions or {}), **stated).among(())

    def among(self, columns: Collection[str]) -> "Formula":
        """This formula, read for a table with the given columns, which a dot stands for."""
        reader, likelihood = TermReader(self.functions, columns), self.likelihood
        if len(sides := reader.sides(self.text)) != 2 or not all(sides):
            raise BayesregError(
                f"A formula is a response, a tilde and terms, like 'y ~ x'. This is {self.text!r}."
            )
        if sides[0] not in reader.factors:
            raise BayesregError("The response must be one column or call, such as I(a + b).")
        response, kind = _response(reader.factors[sides[0]], likelihood)
        read = partial(_argument, self.functions, columns)
        stated_trials = getattr(likelihood, "trials", None)
        trials = None if stated_trials is None else read("trials", stated_trials)
        bounds = Censoring.of(self.censoring, response, read) if self.censoring else None
        beside = [response, *filter(None, [trials]), *(bounds.expressions if bounds else ())]
        ordinary, bars = reader.split_bars(sides[1])
        taken = {name for x in (*beside, *(bar.grouping for bar in bars)) for name in x.columns}
        dot = [name for name in columns if name not in {self.weights, self.counts, *taken}]
        terms = _with_labelled_by(reader.terms(ordinary, dot), bars)
        if isinstance(likelihood, Ordinal) and () not in terms:
            terms = ((), *terms)  # The cutpoints are its intercepts, and they cannot be left out.
        formula = replace(self, response=response, response_kind=kind, trials=trials, bounds=bounds)
        formula = replace(formula, terms=terms, noise_terms=self._noise(reader, dot), bars=bars)
        formula._check_terms()
        return formula

    def _noise(self, reader: TermReader, dot: Sequence[str]) -> tuple[Term, ...]:
        if self.noise_text is None:
            return ()
        zeros = self.likelihood and self.likelihood.zeros
        what = "The formula of zeros=" if zeros else "A noise formula"
        *before, right = reader.sides(self.noise_text)
        refuse_unless(not any(before), f"{what} has no response: give only terms.")
        refuse_unless(
            "|" not in right,
            f"{what} has no terms with a bar. For a value of its own in each group, write C(g).",
        )
        terms = reader.terms(right, dot)
        refuse_unless(() in terms, f"{what} must keep its intercept.")
        refuse_unless(
            not has_smooths(terms),
            f"{what} cannot learn a scale. Write spline(x, 5) in place of smooth(x).",
        )
        return terms

    def _check_terms(self) -> None:
        elsewhere = [*self.noise_terms, *(term for bar in self.bars for term in bar.effects)]
        elsewhere += [term for term in self.terms if len(term) > 1]
        refuse_unless(
            not any(isinstance(factor, tree.Offset) for term in elsewhere for factor in term),
            "An offset is a term of its own in the formula of the mean: y ~ x + offset(z).",
        )
        refuse_unless(
            self.counts not in self.inputs,
            f"{self.counts!r} counts the rows, so it cannot describe them. Leave that term out.",
        )
        parts = {(type(x), x.label) for factor in self.factors.values() for x in factor.walk()}
        refuse_unless(
            (type(self.response), self.response.label) not in parts,
            f"The response, {self.response.label}, cannot predict itself. Leave that term out.",
        )

    def row_weights(self, scope: tree.Scope) -> Floats | None:
        """The weight of each row, if the rows have that column."""
        if (column := scope.columns.get(self.weights or "")) is None:
            return None
        if self.weights_are_sds:
            bad, remedy = ~(column > 0) | np.isinf(column), "Correct or remove that row."
            refuse_rows(bad, column, scope.index, "a finite sd above 0", remedy, repr(self.weights))
        with np.errstate(over="ignore"):
            weights: Floats = column**-2.0 if self.weights_are_sds else column
        check_weights(weights, scope.index)
        return weights

    @cached_property
    def depends_on_names(self) -> bool:
        """Whether the table's column names can change the meaning, through a dot or pi."""
        return "." in self.factors or "pi" in f"{self.text} {self.noise_text}"

    @property
    def canonical(self) -> str:
        """The formula as its terms spell it."""
        labels = [*map(tree.term_label, self.terms), *(bar.label for bar in self.bars)]
        return f"{self.response.label} ~ {' + '.join(labels)}"

    @cached_property
    def factors(self) -> dict[str, Expression]:
        """The distinct factors of all terms, by label."""
        of_bars = [term for bar in self.bars for term in (*bar.effects, (bar.grouping,))]
        multipliers = [(call.by,) for call in self.smooths if call.by]
        return factors_of([*self.terms, *self.noise_terms, *of_bars, *multipliers])

    @cached_property
    def smooths(self) -> tuple[tree.Smoothed, ...]:
        return tuple(x for term in self.terms for x in term if isinstance(x, tree.Smoothed))

    @cached_property
    def offsets(self) -> tuple[tree.Offset, ...]:
        return tuple(x for term in self.terms for x in term if isinstance(x, tree.Offset))

    def coding(self, label: str) -> Coding:
        """How a factor that holds labels is coded, before any level is known."""
        if label in self.listed_levels:
            return Group(levels=self.listed_levels[label])
        factor = self.factors[label]
        return factor.coding if isinstance(factor, tree.Categorical) else Coding()

    @cached_property
    def population_factors(self) -> dict[str, Expression]:
        """The factors that remain when every group's effects are zero."""
        own = [call for call in self.smooths if not call.transform.shared]
        plain = [term for term in self.terms if not has_smooths([term]) or term[0] in own]
        return factors_of([*plain, *((x.by,) for x in own if x.by), *self.noise_terms])

    @cached_property
    def inputs(self) -> dict[str, Kind]:
        """The columns that a prediction needs, and how to read each."""
        return _strictest(use for factor in self.factors.values() for use in _uses(factor, "any"))

    @cached_property
    def population_inputs(self) -> dict[str, Kind]:
        """The columns that a prediction for the average group needs."""
        needed = {name for factor in self.population_factors.values() for name in factor.columns}
        return {name: kind for name, kind in self.inputs.items() if name in needed}

    @cached_property
    def trial_columns(self) -> dict[str, Kind]:
        return _strictest(_uses(self.trials, "number")) if self.trials else {}

    @cached_property
    def wanted(self) -> dict[str, Kind]:
        """The columns that a fit needs."""
        uses = [*_uses(self.response, self.response_kind), *self.inputs.items()]
        uses += [(name, "number") for name in (self.weights, self.counts) if name]
        uses += self.correlation.wanted.items() if self.correlation else ()
        uses += self.trial_columns.items()
        if self.bounds:
            for each in self.bounds.expressions:
                uses += _uses(each, "number" if each is self.bounds.upper else "any")
            uses += [(self.bounds.measured, "limit")] if self.bounds.measured else []
        return _strictest(uses)

    @cached_property
    def inverse(self) -> Inverse | None:
        """For a response like log(y), the function that leads back to y."""
        return Inverse.of(self.response)

    @cached_property
    def parts(self) -> list[Expression]:
        """The response, the factors and every expression inside them, innermost first."""
        return [x for root in (self.response, *self.factors.values()) for x in root.walk()]

    @cached_property
    def transforms(self) -> dict[str, tree.Transformed]:
        """Every call that rows may have to place, by label."""
        return {x.label: x for x in self.parts if isinstance(x, tree.Transformed)}


def _response(response: Expression, likelihood: Likelihood | None) -> tuple[Expression, Kind]:
    """The left side, and how to read it if it is one column."""
    binary = isinstance(likelihood, Binomial) and likelihood.trials is None
    named = getattr(likelihood, "success", None) or getattr(likelihood, "levels", None)
    if binary or isinstance(likelihood, Ordinal):
        if isinstance(response, tree.Column):
            return response, "label" if named else "any" if binary else "ordered"
        if any(response.label == f"C({tree.backticked(x)})" for x in response.arguments):
            return _response(response.arguments[0], likelihood)[0], "label"
        refuse_unless(
            not (binary and named),
            f"success= names a label of a column, and the response is {response.label}. "
            "Leave it out, or put the column alone left of the tilde.",
        )
    refuse_unless(
        not isinstance(response, tree.Categorical | tree.Offset | tree.Smoothed),
        f"The response, {response.label}, must be numbers that come from a column.",
    )
    return response, "number"


def _argument(functions: Functions, columns: Collection[str], name: str, text: str) -> Expression:
    """An argument such as trials=: a column's name, or an expression as inside I(…)."""
    if text in columns or not (_OPERATIONS & set(text) or text.replace(".", "").isdigit()):
        return tree.Column(text, ())
    with prefixed(f"In {name}=,"):
        expression = parse_expression(text, functions, columns)
        placed = tree.Transformed | tree.Categorical | tree.Offset
        refuse_unless(
            not any(isinstance(part, placed) for part in expression.walk()),
            "give a column, or arithmetic on columns.",
        )
    return expression


def _with_labelled_by(terms: tuple[Term, ...], bars: Sequence[Bar]) -> tuple[Term, ...]:
    """Read by=g as by=C(g), if the formula takes g for labels and never for a number."""
    factors = [*(factor for term in terms for factor in term), *(bar.grouping for bar in bars)]
    labelled = {x.label for f in factors if isinstance(f, tree.Categorical) for x in f.arguments}
    labelled -= {factor.label for factor in factors}

    def read(factor: Expression) -> Expression:
        if not (isinstance(factor, tree.Smoothed) and factor.by and factor.by.label in labelled):
            return factor
        by = tree.Categorical(f"C({tree.backticked(factor.by)})", (factor.by,), Coding())
        return replace(factor, by=by)

    return tuple(tuple(map(read, term)) for term in terms)


def _uses(expression: Expression, kind: Kind) -> Iterator[tuple[str, Kind]]:
    if isinstance(expression, tree.Column):
        yield expression.label, kind
    inner: Kind = "any" if isinstance(expression, tree.UserCall) else "number"
    if isinstance(expression, tree.Categorical | tree.LabelTest):
        inner = "label"
    for argument in expression.arguments:
        yield from _uses(argument, inner)


def _strictest(uses: Iterable[tuple[str, Kind]]) -> dict[str, Kind]:
    """Labels can be made from numbers but not the reverse, so numbers win."""
    rank: Mapping[Kind, int] = {"label": 0, "ordered": 1, "any": 1, "number": 2, "limit": 3}
    kinds: dict[str, Kind] = {}
    for name, kind in uses:
        kinds[name] = max(kinds.get(name, kind), kind, key=rank.__getitem__)
    return kinds


def zone_of(formula: Formula, conventions: Conventions) -> str:
    """The zone of the columns that stand beside plain times in the formula."""
    timed = [x for x in formula.parts if re.search(f"['\"]{PLAIN_TIME}['\"]", x.label)]
    columns = {name for part in timed for name in part.columns}
    zones = {zone or "UTC" for name, zone in conventions.zones.items() if name in columns}
    if len(zones) > 1 or SEVERAL_ZONES in zones:
        raise BayesregError(
            f"The rows have times in several zones, so the time in {timed[-1].label} is unclear. "
            "Write it with its offset from UTC, like '2024-01-31 00:00+01:00'."
        )
    return zones.pop() if zones else "UTC"


def in_zone(formula: Formula, conventions: Conventions, columns: Collection[str] = ()) -> Formula:
    """The formula, read again if its times are not in UTC. A dot stands for `columns`."""
    if (zone := zone_of(formula, conventions)) == "UTC":
        return formula
    with setting(ZONE, zone):
        return formula.among(columns or formula.wanted)
