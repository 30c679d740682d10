"""The arguments and flags that commands share, each declared once."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, is_dataclass
from functools import wraps
from typing import Annotated, Any

from typer import Argument, Option

from bayesreg.common.validation import probability

FitName = Annotated[str, Argument(metavar="FIT", help="A saved fit, written by --save.")]
NewData = Annotated[
    list[str], Argument(metavar="DATA", help="Files, patterns, or - for standard input.")
]


def flag(metavar: str, description: str, *names: str) -> Any:
    return Option(*names, metavar=metavar, help=description)


AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
Prob = Annotated[float, flag("P", "The probability within each interval.")]
TableFile = Annotated[str | None, flag("FILE", "A .csv, .tsv or .parquet file to write.")]
LeaveOut = Annotated[str | None, flag("COLUMN", "Leave out whole levels of this, not single rows.")]
Tolerance = Annotated[
    float, flag("SDS", "Refuse an exact fit whose numerical error, in posterior sds, is larger.")
]
AllowRepeats = Annotated[
    bool | None, Option("--allow-repeats", help="Let rows that are given twice count twice.")
]
Seed = Annotated[int | None, flag("N", "A seed, to make the run repeatable.")]


@dataclass(frozen=True)
class FlagSet:
    """Flags that come together. Those left out keep the library's defaults."""

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value not in (None, [])}


@dataclass(frozen=True)
class Reading(FlagSet):
    """The options of `Table`."""

    encoding: Annotated[str | None, flag("NAME", "The text encoding, such as cp1250.")] = None
    delimiter: Annotated[str | None, flag("CHAR", "The separator; or tab, or space.")] = None
    decimal: Annotated[str | None, flag(".|,", "The decimal mark.")] = None
    header: Annotated[int | None, flag("LINE", "The line of column names; 0 for none.")] = None
    lines: Annotated[str | None, flag("FIRST-LAST", "The lines to read, as 8-20 or 8-.")] = None
    skip: Annotated[list[int] | None, flag("LINE", "A line to leave out. Repeatable.")] = None
    row_names: Annotated[bool | None, Option(help="Whether column 1 has no name.")] = None
    sheet: Annotated[str | None, flag("NAME", "The sheet of a workbook.")] = None
    doubled: Annotated[int | None, flag("N", "Which of the columns of one name to take.")] = None
    short_rows: Annotated[str | None, flag("pad|drop", "For rows with too few cells.")] = None
    merged: Annotated[str | None, flag("first|all", "The rows of a merged response.")] = None
    missing: Annotated[list[str] | None, flag("CELL", "A missing-value code. Repeatable.")] = None
    zero: Annotated[list[str] | None, flag("CELL", "A cell that means 0. Repeatable.")] = None
    units: Annotated[list[str] | None, flag("UNIT", "A unit in the cells. Repeatable.")] = None
    day_first: Annotated[bool | None, Option(help="Whether 01/02/2024 is in February.")] = None
    swap_dates: Annotated[bool | None, Option(help="Whether a sheet swapped day and month.")] = None
    zone: Annotated[str | None, flag("NAME", "Read times by the clocks of this zone.")] = None
    totals: Annotated[str | None, flag("drop|keep", "What to do with rows of totals.")] = None
    label_case: Annotated[str | None, flag("lower|keep", "Whether to ignore letter case.")] = None
    allow_repeats: AllowRepeats = None


@dataclass(frozen=True)
class Sampling(FlagSet):
    """The options of `Model.sample`."""

    seed: Seed = None
    draws: Annotated[int | None, flag("N", "Draws that each chain keeps.")] = None
    tune: Annotated[int | None, flag("N", "Warm-up draws in each chain.")] = None
    chains: Annotated[int, flag("N", "How many chains to run.")] = 4
    sampler: Annotated[str, flag("nutpie|pymc", "Which NUTS sampler to run.")] = "nutpie"


def with_groups_as_flags[T](command: Callable[..., T]) -> Callable[..., T]:
    """Show Typer the fields of each parameter that is a dataclass, and hand the command that."""

    @wraps(command)
    def run(**arguments: Any) -> T:
        if "prob" in arguments:  # It is needed last, but a mistake should show before the work.
            probability(arguments["prob"], "--prob")
        return _called(command, arguments)

    flags = [each.replace(kind=each.KEYWORD_ONLY) for each in _flags(command)]
    run.__signature__ = inspect.Signature(flags)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in flags}
    return run


def _is_set(parameter: inspect.Parameter) -> bool:
    return is_dataclass(parameter.annotation)


def _flags(function: Any) -> Iterator[inspect.Parameter]:
    for each in inspect.signature(function).parameters.values():
        yield from _flags(each.annotation) if _is_set(each) else [each]


def _called[T](function: Callable[..., T], given: dict[str, Any]) -> T:
    arguments = {
        name: _called(each.annotation, given) if _is_set(each) else given[name]
        for name, each in inspect.signature(function).parameters.items()
    }
    return function(**arguments)
