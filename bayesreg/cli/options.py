"""How a command is declared, and the arguments and flags that commands share.

Each flag is named like the library's argument, so that a command can pass it on as it is.
"""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

from click import Argument, Command, Option, Parameter

from bayesreg.common.validation import probability
from bayesreg.posterior import fitted
from bayesreg.specification.likelihoods import Likelihood
from bayesreg.storage.records import alternatives, kind_name

type Given = dict[str, Any]
"""The values of a group of flags, without those that were left out."""

LIKELIHOODS = {kind_name(kind).replace("_", "-"): kind for kind in alternatives(Likelihood)}


def command(
    *parameters: Parameter, **groups: Sequence[Parameter]
) -> Callable[[Callable[..., Any]], Command]:
    """Make a function a command. It gets each parameter by name, and each group as one `Given`."""

    def declared(function: Callable[..., Any]) -> Command:
        def run(**values: Any) -> Any:
            values = {k: list(x) or None if type(x) is tuple else x for k, x in values.items()}
            for name, group in groups.items():
                members = {str(each.name): values.pop(str(each.name)) for each in group}
                values[name] = {key: value for key, value in members.items() if value is not None}
            return function(**values)

        name, every = function.__name__.replace("_", "-"), chain(parameters, *groups.values())
        return Command(name, callback=run, params=list(every), help=function.__doc__)

    return declared


def argument(name: str, usage: str, description: str, **more: Any) -> Argument:
    """In `usage`, brackets say that it may be left out, and dots that it takes several words."""
    count, required = -1 if usage.endswith("...") else 1, not usage.startswith("[")
    return Argument([name], required, description, metavar=usage, nargs=count, **more)


def flag(names: str, metavar: str, description: str, **more: Any) -> Option:
    return Option(names.split(), show_default=True, metavar=metavar, help=description, **more)


def repeated(name: str, metavar: str, description: str, **more: Any) -> Option:
    return flag(name, metavar, f"{description} Repeatable.", multiple=True, **more)


def numbers(name: str, metavar: str, description: str) -> Option:
    """A flag that gives one number or, if it is repeated, a list."""
    one_or_all = read_by(lambda values: values[0] if len(values) == 1 else values)
    return repeated(name, metavar, description, type=float, callback=one_or_all)


def switch(names: str, description: str, default: bool | None = False) -> Option:
    return Option(names.split(), is_flag=True, default=default, help=description)


def read_by(read: Callable[[Any], Any]) -> Callable[..., Any]:
    """A parameter's callback, so that a mistake shows before the work starts."""
    return lambda _context, _parameter, value: read(value)


_IS_PROBABILITY = read_by(lambda prob: probability(prob, "--prob"))

FIT = argument("saved", "FIT", "A saved fit, written by --save.")
DATA = argument("data", "DATA...", "Files, patterns, or - for standard input.")
JSON = switch("--json as_json", "Print one JSON object.")
PROB = flag("--prob", "P", "Each interval's probability.", default=0.95, callback=_IS_PROBABILITY)
TABLE_OUT = flag("--out", "FILE", "A .csv, .tsv or .parquet file to write.")
LEAVE_OUT = flag("--leave-out", "COLUMN", "Leave out whole levels of this, not single rows.")
TOLERANCE = flag(
    "--tolerance",
    "SDS",
    "Refuse an exact fit whose numerical error, in posterior sds, is larger.",
    default=fitted.TOLERANCE,
)
ALLOW_REPEATS = switch("--allow-repeats", "Let rows that are given twice count twice.", None)
SEED = flag("--seed", "N", "A seed, to make the run repeatable.", type=int)
SAMPLING = (
    SEED,
    flag("--draws", "N", "Draws that each chain keeps.", type=int),
    flag("--tune", "N", "Warm-up draws in each chain.", type=int),
    flag("--chains", "N", "How many chains to run.", default=4),
    flag("--sampler", "nutpie|pymc", "Which NUTS sampler to run.", default="nutpie"),
)
READING = (
    flag("--encoding", "NAME", "The text encoding, such as cp1250."),
    flag("--delimiter", "CHAR", "The separator; or tab, or space."),
    flag("--decimal", ".|,", "The decimal mark."),
    flag("--header", "LINE", "The line of column names; 0 for none.", type=int),
    flag("--lines", "FIRST-LAST", "The lines to read, as 8-20 or 8-."),
    repeated("--skip", "LINE", "A line to leave out.", type=int),
    switch("--row-names/--no-row-names", "Whether column 1 has no name.", None),
    flag("--sheet", "NAME", "The sheet of a workbook."),
    flag("--doubled", "N", "Which of the columns of one name to take.", type=int),
    flag("--short-rows", "pad|drop", "For rows with too few cells."),
    flag("--merged", "first|all", "The rows of a merged response."),
    repeated("--missing", "CELL", "A missing-value code."),
    repeated("--zero", "CELL", "A cell that means 0."),
    repeated("--units", "UNIT", "A unit in the cells."),
    switch("--day-first/--no-day-first", "Whether 01/02/2024 is in February.", None),
    switch("--swap-dates/--no-swap-dates", "Whether a sheet swapped day and month.", None),
    flag("--zone", "NAME", "Read times by the clocks of this zone."),
    flag("--totals", "drop|keep", "What to do with rows of totals."),
    flag("--label-case", "lower|keep", "Whether to ignore letter case."),
    ALLOW_REPEATS,
)
WEIGHTS = flag("--weights", "COLUMN", "The noise variance is σ²/weight.")
STATING = (
    WEIGHTS,
    flag("--likelihood", "NAME", f"One of {', '.join(sorted(LIKELIHOODS))}."),
    flag("--trials", "COLUMN", "Binomial: each row's number of trials."),
    flag("--success", "LABEL", "Binomial: the label that counts as 1."),
    flag("--link", "NAME", "Binomial, ordinal: logit, probit, …"),
    repeated("--levels", "LABEL", "Ordinal: lowest first."),
    flag("--zeros", "TERMS", "Counts: the terms of extra zeros, or 1."),
    flag("--counts", "COLUMN", "How many like rows each stands for."),
    switch("--censored", "Take <0.5 for a limit.", None),
    flag("--left", "LIMIT|CONDITION", "Rows censored from below."),
    flag("--right", "LIMIT|CONDITION", "Rows censored from above."),
)
_MODEL = argument("model", "MODEL", 'A formula in quotes, like "y ~ x", or a .toml file.')
_ITS_DATA = argument("data", "[DATA]...", "Files, patterns or -. By default, the model file's.")
PROBLEM = _MODEL, _ITS_DATA, *STATING, *READING
LINEAR_PROBLEM = _MODEL, _ITS_DATA, WEIGHTS, *READING
