"""The commands that put a question to a saved fit. Each is the method of the same name."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd
from click import Command, Parameter

from bayesreg.cli import inputs
from bayesreg.cli import options as o
from bayesreg.cli.output import write_table
from bayesreg.cli.terminal import note, say, say_json
from bayesreg.common.arrays import Floats
from bayesreg.common.display import to_spread
from bayesreg.errors import BayesregError
from bayesreg.posterior.loo import Loo
from bayesreg.posterior.predictions import prediction_chunks
from bayesreg.results.result import Result, posterior_of
from bayesreg.specification.formula import expressions as tree
from bayesreg.specification.formula.guard import parse_expression

type Chunks = Iterator[pd.DataFrame]

_TABLES = {"data", "candidates", "over"}  # The methods' arguments that take rows.


@o.command(
    o.FIT,
    o.DATA,
    o.TABLE_OUT,
    o.repeated("--keep", "COLUMN", "Copy this column too."),
    asked=(
        o.switch("--groups/--no-groups", "Use each row's group, or the average.", default=True),
        o.numbers("--above", "VALUE", "Add the chance of exceeding it."),
        o.PROB,
    ),
    reading=o.READING,
)
def predict(
    saved: str, data: list[str], out: str | None, keep: list[str], asked: o.Given, reading: o.Given
) -> None:
    """Predict new rows from a saved fit, as a table."""
    result, source = inputs.load_for_tables(saved), inputs.open_data(data, reading)
    inputs.check_output(None if out == "-" else out, source, saved)
    tally = Counter[str]()
    chunks = _tallied(prediction_chunks(posterior_of(result), source, weights=None, **asked), tally)
    if keep:
        chunks = _beside(source.verbatim(list(dict.fromkeys(keep))), chunks)
    write_table(chunks, out)
    if out not in (None, "-"):
        note(f"Wrote {tally['rows']:,} row(s) to {out}.")
    if tally["incomplete"]:
        note(f"{tally['incomplete']:,} row(s) miss an input, and have no prediction.")
    if tally["extrapolated"]:
        note(f"{tally['extrapolated']:,} row(s) lie outside the fitted rows: see extrapolated.")


def _tallied(predictions: Chunks, tally: Counter[str]) -> Chunks:
    for piece in predictions:
        tally["rows"] += len(piece)
        tally["incomplete"] += int(piece["curve_lower"].isna().sum())
        tally["extrapolated"] += int(piece["extrapolated"].sum())
        yield piece


def _beside(kept: Chunks, predictions: Chunks) -> Chunks:
    """Join two streams of the same rows, which may be cut in different places."""
    waiting = next(kept)
    for piece in predictions:
        while len(waiting) < len(piece):
            waiting = pd.concat([waiting, next(kept)]) if len(waiting) else next(kept)
        carried, waiting = waiting.iloc[: len(piece)], waiting.iloc[len(piece) :]
        names = _spare_names(list(carried), piece)
        yield pd.concat([carried.set_axis(piece.index).set_axis(names, axis=1), piece], axis=1)


def _spare_names(names: list[str], answer: pd.DataFrame) -> list[str]:
    """Names for the inputs' columns that no column of the answer has."""
    suffix = "_input"
    while any(name + suffix in (*names, *answer) for name in names if name in answer):
        suffix += "_input"
    return [name + suffix if name in answer else name for name in names]


def _question(method: Callable[..., Any], summary: str, *parameters: Parameter) -> Command:
    """A command that passes its parameters to a method of the saved fit, and shows the answer."""
    reading = o.READING if any(each.name in _TABLES for each in parameters) else ()

    def ask(saved: str, out: str | None, as_json: bool, asked: o.Given, reading: o.Given) -> None:
        source = None
        for name in _TABLES.intersection(asked):
            source = asked[name] = inputs.open_data(asked[name], reading)
        inputs.check_output(None if out == "-" else out, source, saved)
        if out == "-" and as_json:
            raise BayesregError("--out - and --json both take standard output. Give only one.")
        answer = method(inputs.load_for_tables(saved), **asked)
        _show(answer, {"prob": asked["prob"]} if "prob" in asked else {}, out, as_json)

    ask.__name__, ask.__doc__ = method.__name__.lstrip("_"), summary
    return o.command(o.FIT, o.TABLE_OUT, o.JSON, asked=parameters, reading=reading)(ask)


def _show(answer: Any, facts: dict[str, Any], out: str | None, as_json: bool) -> None:
    text = None
    if isinstance(answer, Loo):
        text, facts = repr(answer), {x: getattr(answer, x) for x in ("elpd", "se", "leave_out")}
        columns = {"elpd": answer.pointwise, "pit": answer.pit, "pareto_k": answer.pareto_k}
        answer = {name: column for name, column in columns.items() if column is not None}
    table = pd.DataFrame(answer)
    unnamed = "row" if table.index.dtype.kind == "i" else "name"
    names = _spare_names([name or unnamed for name in table.index.names], table)
    table = table.rename_axis(names).reset_index()
    if out is not None:
        write_table([table], out)
    if as_json:
        say_json({**facts, "rows": table.to_dict("records")})
    elif out is None:
        say(text or _rounded(table).to_string(index=False))
    if out not in (None, "-"):
        note(f"Wrote {len(table):,} row(s) to {out}.")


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


def _values(pairs: Sequence[str]) -> dict[str, Any]:
    """Each input's value, or its list of values. The library reads numbers and dates in text."""
    values: dict[str, list[str]] = {}
    for pair in pairs:
        name, sign, value = pair.partition("=")
        if not sign:
            raise BayesregError(f"--at takes an input and a value, as in x=1.5, not {pair!r}.")
        values.setdefault(name.strip(), []).append(value.strip())
    return {name: each if len(each) > 1 else each[0] for name, each in values.items()}


def _ranges(pairs: Sequence[str]) -> dict[str, tuple[str, str]] | None:
    ranges = {}
    for pair in pairs:
        name, _, ends = pair.partition("=")
        low, dots, high = ends.partition("..")
        if not dots or high.startswith(".") or name.strip() in ranges:
            raise BayesregError(
                f"--within takes each input once, with its range, as in x=0..0.5; not {pair!r}."
            )
        ranges[name.strip()] = low.strip(), high.strip()
    return ranges or None


def _invert(
    result: Result[Any], x: str, readings: list[float], within: o.Given | None = None, **asked: Any
) -> pd.DataFrame:
    if within and within.keys() != {x}:
        raise BayesregError(f"--within must name the input that is sought: {x}=LOW..HIGH.")
    ends = within[x] if within else None
    return result.invert(x, readings, within=ends, **asked).set_index("reading")


def _derive(result: Result[Any], texts: list[str], **asked: Any) -> pd.DataFrame:
    return result.derive(lambda draws: {text: _evaluated(text, draws) for text in texts}, **asked)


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


_INPUT = o.argument("x", "INPUT", "The name of a column that the model reads.")
_INPUTS = partial(o.argument, usage="INPUT...", description="Columns that the model reads.")
_BY = o.repeated("--by", "INPUT", "Answer at each level of this.")
_WITHIN = o.repeated("--within", "INPUT=LOW..HIGH", "Where to search.", callback=o.read_by(_ranges))
_SEED = o.flag("--seed", "N", "The seed of the random draws.", default=0)
_AT = o.repeated("--at", "INPUT=VALUE", "Set an input to a value.", callback=o.read_by(_values))
_ON_CURVE = _AT, o.PROB
_AVERAGED = (
    *_ON_CURVE,
    o.repeated("--over", "DATA", "Average over these rows."),
    o.flag("--over-weights", "COLUMN", "How much each of them counts."),
)

means = _question(Result.means, "Give each level's mean response.", _INPUTS("terms"), *_AVERAGED)
differences = _question(
    Result.differences,
    "Give the difference between each pair of means or slopes.",
    _INPUTS("term"),
    _BY,
    o.flag("--slope", "INPUT", "Compare the slopes in this input."),
    o.switch("--simultaneous", "Intervals that hold all pairs at once."),
    *_AVERAGED,
)
slopes = _question(Result.slopes, "Give the slope along one input.", _INPUT, _BY, *_AVERAGED)
group_effects = _question(
    Result.group_effects,
    "Give how far each level of a group lies from the average.",
    o.argument("group", "GROUP", "The grouping column: g in (x | g)."),
    o.PROB,
)
variance_shares = _question(Result.variance_shares, "Divide the variance among groups.", o.PROB)
heterogeneity = _question(Result.heterogeneity, "Give how much some studies differ.", o.PROB)
smooth_curve = _question(
    Result.smooth_curve,
    "Give one smooth's own curve, with its bands.",
    o.argument("term", "[TERM]", "The smooth, if there are several."),
    *_ON_CURVE,
    _SEED,
)
invert = _question(
    _invert,
    "Find the input that gave each reading: a calibration.",
    _INPUT,
    o.argument("readings", "READING...", "Values of the response.", type=float),
    o.flag("--replicates", "N", "How many measurements each reading averages.", default=1),
    _WITHIN,
    *_ON_CURVE,
)
optimum = _question(
    Result.optimum,
    "Find the setting that gives the best response.",
    _INPUTS("inputs"),
    o.flag("--goal", "max|min", "Whether the highest or the lowest is best.", default="max"),
    _WITHIN,
    *_ON_CURVE,
    _SEED,
)
_TEXTS = o.argument("texts", "EXPRESSION...", "Such as x / sigma.")
derive = _question(_derive, "Give a function of the parameters.", _TEXTS, o.PROB, _SEED)
# A reading or an expression may begin with a minus sign, which must not make it a flag.
invert.ignore_unknown_options = derive.ignore_unknown_options = True
derive.context_settings = {"help_option_names": ["--help"]}  # Or -height would ask for help.
suggest = _question(
    Result.suggest,
    "Pick the rows of a table that are most worth measuring.",
    o.argument("candidates", "CANDIDATES...", "Tables of settings."),
    o.flag("--n", "N", "How many rows to pick.", default=1),
)
_WHITENED = o.switch("--whitened", "Remove the noise's scale and correlation.")
residuals = _question(Result.residuals, "Give each response less its fit.", o.DATA, _WHITENED)
loo = _question(Result.loo, "Predict each fitted row from the others.", o.DATA, o.LEAVE_OUT)
