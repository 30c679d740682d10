"""One small picture at a time, so that the page can reflow them and set their titles as text."""

import io
import re
import warnings
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, DateFormatter
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from bayesreg.common.arrays import Floats

BLUE, ORANGE, INK, GREY = "#2f6db5", "#d9730d", "#22272e", "#9aa4b0"
LINES = [BLUE, ORANGE, "#3a9188", "#8d66b8", "#c2455f", "#7a6a1f"]
CHAINS = LINES[:4]

MOST_VECTOR_POINTS = 200
"""More than this are drawn as pixels, to keep the file small."""

_LONGEST_LABEL = 14

_SMALL, _LARGE, _WIDE = (3.4, 2.3), (4.5, 3.1), (9.6, 3.6)  # Inches.
_MARGINS = np.array([0.76, 0.45, 0.16, 0.18])  # Left, bottom, right and top, in inches.
_STYLE: dict[str, Any] = {
    "axes.edgecolor": GREY,
    "axes.formatter.limits": (-3, 6),
    "axes.labelcolor": "#57606a",
    "axes.prop_cycle": f"cycler(color={CHAINS})",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titley": 1.0,  # Or the axes are measured, to place a title that is never drawn.
    "font.sans-serif": ["Helvetica Neue", "Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 9.5,
    "legend.frameon": False,
    "lines.linewidth": 1.6,
    "svg.fonttype": "none",  # The browser sets the text, in any script.
    "svg.hashsalt": "bayesreg",
    "text.parse_math": False,
    "xtick.color": GREY,
    "xtick.labelcolor": "#57606a",
    "ytick.color": GREY,
    "ytick.labelcolor": "#57606a",
}
_SHAPE = re.compile(r"<(?:path|use) [^>]*>")
_SPARE_DIGITS = re.compile(r"(?<=\d\.\d\d)\d+")
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")


@dataclass(frozen=True)
class Panel:
    """`image` is a data URI. A panel that spans the page has a `wide` one too."""

    title: str
    image: str
    note: str = ""
    wide: str = ""
    key: tuple[tuple[str, str], ...] = ()  # The name and the colour of each line.


@dataclass(frozen=True)
class Gallery:
    """Panels of one kind, with a line on how to read them."""

    title: str
    reading: str
    panels: list[Panel]


@contextmanager
def styled() -> Iterator[None]:
    """The report's own look, whatever the user's settings. They come back afterwards."""
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        warnings.filterwarnings("ignore", category=FutureWarning, module="arviz")
        warnings.filterwarnings("ignore", category=UserWarning, module="arviz_plots")  # Its advice.
        yield


def new_axes(*, large: bool = False) -> Axes:
    """Axes that pyplot knows nothing of, so that no window opens and no notebook shows them.

    The margins are fixed, since measuring the labels would double the cost of drawing.
    """
    figure = Figure(figsize=_LARGE if large else _SMALL)
    _set_margins(figure)
    ax = figure.add_subplot()
    ax.locator_params(nbins=5)
    return ax


def _set_margins(figure: Figure) -> None:
    left, bottom, right, top = _MARGINS / np.tile(figure.get_size_inches(), 2)
    figure.subplots_adjust(left, bottom, 1 - right, 1 - top)


def finished(
    ax: Axes,
    title: str,
    note: str = "",
    *,
    wide: bool = False,
    key: tuple[tuple[str, str], ...] = (),
) -> Panel:
    figure = ax.get_figure(root=True)
    assert figure is not None
    small = _uri(figure)
    if not wide:
        return Panel(title, small, note, key=key)
    figure.set_size_inches(_WIDE)
    if not figure.get_layout_engine():
        _set_margins(figure)
    return Panel(title, small, note, _uri(figure), key)


def scatter(
    ax: Axes, x: ArrayLike, y: Floats, colour: str = INK, *, among: int = 0, alpha: float = 0.7
) -> None:
    """Points that are smaller the more there are, or the more they are `among`."""
    count = max(among, len(y))
    size, many = np.clip(110 / np.sqrt(count), 2.5, 18), count > MOST_VECTOR_POINTS
    ax.scatter(x, y, s=size, color=colour, alpha=alpha, linewidths=0, rasterized=many)


def jittered(places: Floats, reach: float = 0.2) -> Floats:
    return places + np.random.default_rng(0).uniform(-reach, reach, len(places))


def name_levels(ax: Axes, levels: list[str]) -> None:
    """Of more than 30 levels, some are named."""
    step = -(-len(levels) // 30)
    labels = [short(level, _LONGEST_LABEL) for level in levels[::step]]
    rotation = 90 if len(labels) * max(map(len, labels)) > 34 else 0
    size = 7.5 if len(labels) > 14 else None
    ax.set_xticks(range(0, len(levels), step), labels, rotation=rotation, fontsize=size)
    if rotation and (figure := ax.get_figure(root=True)):  # Labels on end must be measured.
        figure.set_layout_engine("constrained")


def name_dates(ax: Axes, pattern: str = "") -> None:
    """The values are days since 1970, as Matplotlib counts them."""
    locator = AutoDateLocator(minticks=2, maxticks=6)  # type: ignore[no-untyped-call]
    formatter = DateFormatter(pattern) if pattern else ConciseDateFormatter(locator)  # type: ignore[no-untyped-call]
    ax.xaxis.set(major_locator=locator, major_formatter=formatter)


def short(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def without_height(ax: Axes) -> None:
    """For a density, whose height tells the reader nothing."""
    ax.set_yticks([])
    ax.set_ylim(bottom=0)
    ax.spines["left"].set_visible(False)


def _compact(shape: re.Match[str]) -> str:
    """A hundredth of a point is finer than any screen, and halves the file."""
    return " ".join(_SPARE_DIGITS.sub("", shape[0]).split())


def _uri(figure: Figure) -> str:
    drawing = io.StringIO()
    unsigned = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    figure.savefig(drawing, format="svg", dpi=135, metadata=unsigned)
    text = _SHAPE.sub(_compact, _NOT_IN_XML.sub("", drawing.getvalue()))
    return f"data:image/svg+xml;base64,{b64encode(text.encode()).decode()}"
