"""The commands that put a question to a saved fit. Each is the method of the same name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import pandas as pd
from typer import Argument, Option

from bayesreg.cli import inputs
from bayesreg.cli import options as o
from bayesreg.cli.terminal import note, say, say_json
from bayesreg.common.arrays import Floats
from bayesreg.common.display import to_spread
from bayesreg.errors import BayesregError
from bayesreg.results.draws import Draws
from bayesreg.results.fit import Fit
from bayesreg.results.result import Result
from bayesreg.specification.formula import expressions as tree
from bayesreg.specification.formula.guard import parse_expression
from bayesreg.tables.output import write_table
from bayesreg.tables.reader import Reader

Input = Annotated[str, Argument(metavar="INPUT", help="The name of a column that the model reads.")]
Inputs = Annotated[list[str], Argument(metavar="INPUT", help="Columns that the model reads.")]
Smooth = Annotated[str | None, Argument(metavar="TERM", help="The smooth, if there are several.")]
Group = Annotated[str, Argument(metavar="GROUP", help="The grouping column: g in (x | g).")]
Expressions = Annotated[list[str], Argument(metavar="EXPRESSION", help="Such as x / sigma.")]
Candidates = Annotated[list[str], Argument(metavar="CANDIDATES", help="Tables of settings.")]
Fitted = Annotated[list[str], Argument(metavar="DATA", help="The rows that were fitted.")]
Slope = Annotated[str | None, o.flag("INPUT", "Compare the slopes in this input.")]
AtOnce = Annotated[bool, Option("--simultaneous", help="Intervals that hold all pairs at once.")]
Goal = Annotated[str, o.flag("max|min", "Whether the highest or the lowest is best.")]
Picks = Annotated[int, o.flag("N", "How many rows to pick.", "--n")]
Whitened = Annotated[bool, Option("--whitened", help="Remove the noise's scale and correlation.")]
At = Annotated[list[str] | None, o.flag("INPUT=VALUE", "Set an input to a value. Repeatable.")]
By = Annotated[list[str] | None, o.flag("INPUT", "Answer at each level of this. Repeatable.")]
Within = Annotated[list[str] | None, o.flag("INPUT=LOW..HIGH", "The range in which to search.")]
DrawSeed = Annotated[int, o.flag("N", "The seed of the random draws.")]


@dataclass(frozen=True, kw_only=True)
class Question:
    """The saved fit that is asked, and where its answer goes."""

    saved: o.FitName
    out: o.TableFile = None
    as_json: o.AsJson = False

    def open(self, source: Reader | None = None) -> Fit | Draws:
        """The saved result, once it is clear that the answer can be written."""
        inputs.check_output(None if self.out == "-" else self.out, source, self.saved)
        if self.out == "-" and self.as_json:
            raise BayesregError("--out - and --json both take standard output. Give only one.")
        return inputs.load_for_tables(self.saved)

    def show(self, answer: pd.DataFrame, **facts: Any) -> None:
        table = _with_index_as_columns(answer)
        if self.out is not None:
            write_table([table], self.out)
        if self.as_json:
            say_json({**facts, "rows": table.to_dict("records")})
        elif self.out is None:
            say(_rounded(table).to_string(index=False))
        if self.out not in (None, "-"):
            note(f"Wrote {len(table):,} row(s) to {self.out}.")


@dataclass(frozen=True, kw_only=True)
class OnCurve(Question):
    """A question about the curve, at some values of its inputs."""

    at: At = None
    prob: o.Prob = 0.95

    def ask(self, method: Callable[..., pd.DataFrame], *given: Any, **named: Any) -> None:
        result = self.open(named.get("over"))
        answer = method(result, *given, at=_values(self.at), prob=self.prob, **named)
        self.show(answer, prob=self.prob)


@dataclass(frozen=True, kw_only=True)
class Averaged(OnCurve):
    """One whose answer may be an average over a table's rows."""

    over: Annotated[list[str] | None, o.flag("DATA", "Average over these rows.")] = None
    over_weights: Annotated[str | None, o.flag("COLUMN", "How much each of them counts.")] = None
    reading: o.Reading

    def ask(self, method: Callable[..., pd.DataFrame], *given: Any, **named: Any) -> None:
        rows = inputs.open_data(self.over, self.reading) if self.over else None
        super().ask(method, *given, over=rows, over_weights=self.over_weights, **named)


def means(question: Averaged, terms: Inputs) -> None:
    """Give the mean response at each level of some inputs."""
    question.ask(Result.means, terms)


def differences(
    question: Averaged, terms: Inputs, by: By = None, slope: Slope = None, at_once: AtOnce = False
) -> None:
    """Give the difference between each pair of means or slopes."""
    question.ask(Result.differences, terms, by=by, slope=slope, simultaneous=at_once)


def slopes(question: Averaged, x: Input, by: By = None) -> None:
    """Give the slope of the curve along one input."""
    question.ask(Result.slopes, x, by=by)


def smooth_curve(question: OnCurve, term: Smooth = None, seed: DrawSeed = 0) -> None:
    """Give one smooth's own curve, with its bands."""
    question.ask(Result.smooth_curve, term, seed=seed)


def optimum(
    question: OnCurve, names: Inputs, goal: Goal = "max", within: Within = None, seed: DrawSeed = 0
) -> None:
    """Find the setting that gives the best response."""
    question.ask(Result.optimum, names, goal=goal, within=_ranges(within) or None, seed=seed)


def invert(
    question: OnCurve,
    x: Input,
    words: Annotated[list[str], Argument(metavar="READING", help="Values of the response.")],
    replicates: Annotated[int, o.flag("N", "How many measurements each reading averages.")] = 1,
    within: Within = None,
) -> None:
    """Find the input that gave each reading: a calibration."""
    readings, ranges = list(map(_reading, words)), _ranges(within)
    if ranges.keys() - {x}:
        raise BayesregError(f"--within must name the input that is sought: {x}=LOW..HIGH.")

    def inverted(result: Result[Any], **named: Any) -> pd.DataFrame:
        return result.invert(x, readings, **named).set_index("reading")

    question.ask(inverted, replicates=replicates, within=ranges.get(x))


def group_effects(question: Question, group: Group, prob: o.Prob = 0.95) -> None:
    """Give how far each level of a group lies from the average."""
    question.show(question.open().group_effects(group, prob), prob=prob)


def variance_shares(question: Question, prob: o.Prob = 0.95) -> None:
    """Divide the variance between the groups and the noise."""
    question.show(question.open().variance_shares(prob), prob=prob)


def heterogeneity(question: Question, prob: o.Prob = 0.95) -> None:
    """Give how much the studies of a meta-analysis differ."""
    question.show(question.open().heterogeneity(prob), prob=prob)


def derive(question: Question, texts: Expressions, prob: o.Prob = 0.95, seed: DrawSeed = 0) -> None:
    """Give the posterior of a function of the parameters."""

    def values(draws: Mapping[str, Floats]) -> dict[str, Floats]:
        return {text: _evaluated(text, draws) for text in texts}

    question.show(question.open().derive(values, prob=prob, seed=seed), prob=prob)


def suggest(question: Question, candidates: Candidates, reading: o.Reading, n: Picks = 1) -> None:
    """Pick the rows of a table that are most worth measuring."""
    source = inputs.open_data(candidates, reading)
    question.show(question.open(source).suggest(source, n))


def residuals(
    question: Question, data: o.NewData, reading: o.Reading, whitened: Whitened = False
) -> None:
    """Give each row's response minus its fitted value."""
    source = inputs.open_data(data, reading)
    question.show(question.open(source).residuals(source, whitened=whitened).to_frame())


def loo(question: Question, data: Fitted, reading: o.Reading, leave_out: o.LeaveOut = None) -> None:
    """Score a fit by predicting each row from the others."""
    source = inputs.open_data(data, reading)
    score = question.open(source).loo(source, leave_out=leave_out)
    if question.out is None and not question.as_json:
        say(repr(score))
        return
    table = pd.DataFrame({"elpd": score.pointwise, "pit": score.pit})
    if score.pareto_k is not None:
        table["pareto_k"] = score.pareto_k
    question.show(table, elpd=score.elpd, se=score.se, leave_out=leave_out)


def _reading(word: str) -> float:
    try:
        return float(word)
    except ValueError:
        raise BayesregError(f"{word!r} is neither a reading, like 0.25, nor a flag.") from None


def _values(pairs: list[str] | None) -> dict[str, Any]:
    """Each input's value, or its list of values. The library reads numbers and dates in text."""
    values: dict[str, list[str]] = {}
    for pair in pairs or ():
        name, sign, value = pair.partition("=")
        if not sign:
            raise BayesregError(f"--at takes an input and a value, as in x=1.5, not {pair!r}.")
        values.setdefault(name.strip(), []).append(value.strip())
    return {name: each if len(each) > 1 else each[0] for name, each in values.items()}


def _ranges(pairs: list[str] | None) -> dict[str, tuple[str, str]]:
    ranges = {}
    for pair in pairs or ():
        name, _, ends = pair.partition("=")
        low, dots, high = ends.partition("..")
        if not dots or high.startswith(".") or name.strip() in ranges:
            raise BayesregError(
                f"--within takes each input once, with its range, as in x=0..0.5; not {pair!r}."
            )
        ranges[name.strip()] = low.strip(), high.strip()
    return ranges


def _evaluated(text: str, draws: Mapping[str, Floats]) -> Floats:
    """An expression in each draw. It is read as a formula's are, so no code is run."""
    expression = parse_expression(text, {}, ())
    parts = list(expression.walk())
    columns = {part.label: draws[part.label] for part in parts if isinstance(part, tree.Column)}
    if not columns or any(isinstance(x, tree.Transformed | tree.Categorical) for x in parts):
        raise BayesregError(
            f"{text!r} must be arithmetic on the summary's names, such as x / sigma. "
            "Put backticks around a name with signs: `sd(Intercept | g)`."
        )
    index = pd.RangeIndex(len(next(iter(columns.values()))), name="draw")
    return expression.column(tree.Scope(columns, index, {}))


def _with_index_as_columns(answer: pd.DataFrame) -> pd.DataFrame:
    taken = {*answer.columns, *answer.index.names}
    unnamed = "row" if answer.index.dtype.kind == "i" else "name"
    names = [name or unnamed for name in answer.index.names]
    names = [inputs.spare_name(name, taken) if name in answer else name for name in names]
    return answer.rename_axis(names).reset_index()


def _rounded(table: pd.DataFrame) -> pd.DataFrame:
    """Estimates get the digits that their spread supports, and other results four."""
    shown = table.copy()
    first = table.columns.get_loc("mean") if "mean" in table else len(table.columns)
    for name in table.columns[first:]:
        if name in ("mean", "sd", "lower", "upper", "simultaneous_lower", "simultaneous_upper"):
            spread = table["sd"].clip(upper=(table["upper"] - table["lower"]) / 2)
            shown[name] = list(map(to_spread, table[name], spread))
        elif table[name].dtype.kind == "f":
            shown[name] = table[name].map("{:.4g}".format)
    return shown.astype(object).mask(table.isna(), "")
