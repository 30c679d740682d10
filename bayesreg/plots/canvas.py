"""Axes, labels and legends. Whatever came from the user's table stays text, never mathematics."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from bayesreg.errors import BayesregError
from bayesreg.questions.inputs import is_date
from bayesreg.results.result import Result
from bayesreg.specification.design.table import Design

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_COLOURS = 10


def axes(ax: "Axes | None", height: float | None = None) -> "Axes":
    """The axes given, or new ones, in a figure that is `height` inches tall if that is stated."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    width, usual = pyplot.rcParams["figure.figsize"]
    return pyplot.subplots(figsize=(width, height or usual), layout="constrained")[1]


def require_posterior(result: Any) -> Result:
    if not isinstance(result, Result):
        raise BayesregError("This plot needs a posterior, from Model.fit or Model.sample.")
    return result


def require_colours(name: str, count: int) -> None:
    if count > MOST_COLOURS:
        raise BayesregError(
            f"{name!r} has {count:,} levels, and a plot can tell {MOST_COLOURS} apart. "
            f"Choose some: at={{{name!r}: […]}}."
        )


def label_axes(ax: "Axes", x: str, y: str) -> "Axes":
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)
    return ax


def label_levels(ax: "Axes", levels: Sequence[str]) -> None:
    turn = 90 if len(levels) > 8 else 0
    ax.set_xticks(range(len(levels)), levels, parse_math=False, rotation=turn)
    ax.set_xlim(-0.5, len(levels) - 0.5)


def label_dates(ax: "Axes", design: Design, name: str) -> None:
    if is_date(design, name):
        from matplotlib.dates import ConciseDateFormatter

        locator = ax.xaxis.get_major_locator()
        zone = getattr(locator, "tz", None)
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator, zone))  # type: ignore[no-untyped-call]


def legend(
    ax: "Axes", marks: Sequence[Any], names: Sequence[str], title: str = "", **placing: Any
) -> None:
    # Matplotlib would hide a name that starts with an underscore, and typeset one like $x$.
    box = ax.legend(marks, ["name"] * len(marks), title=title, fontsize="small", **placing)
    box.get_title().set_parse_math(False)
    for text, name in zip(box.get_texts(), names, strict=True):
        text.set(text=name, parse_math=False)
