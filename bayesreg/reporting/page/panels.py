"""One small picture at a time, so that the page can reflow them and set their titles as text."""

import io
import re
import warnings
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.artist import getp
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, NullFormatter, StrMethodFormatter

BLUE, ORANGE, INK, GREY = "#2f6db5", "#d9730d", "#22272e", "#9aa4b0"
LINES = [BLUE, ORANGE, "#3a9188", "#8d66b8", "#c2455f", "#7a6a1f"]

_MOST_VECTOR_MARKS = 200  # More are drawn as pixels, to keep the file small.
LARGE = 3.1  # The usual height of a chart of the fit. All sizes are in inches.
_SMALL, _LARGE_WIDTH, _WIDE = (3.4, 2.3), 4.5, (9.6, 3.6)
_MARGINS = np.array([0.76, 0.45, 0.16, 0.18])  # Left, bottom, right and top, in inches.
_STYLE: dict[str, Any] = {
    "axes.edgecolor": GREY,
    "axes.formatter.limits": (-3, 6),
    "axes.labelcolor": "#57606a",
    "axes.prop_cycle": f"cycler(color={LINES})",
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
    key: dict[str, str] = field(default_factory=dict)  # The colour of each line, by its name.
    kind: str = ""  # Which words on how to read it the page needs.


@contextmanager
def styled() -> Iterator[None]:
    """The report's own look, whatever the user's settings. They come back afterwards."""
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        warnings.filterwarnings("ignore", category=FutureWarning, module="arviz")
        warnings.filterwarnings("ignore", category=UserWarning, module="arviz")  # Its advice.
        yield


def new_axes(height: float = 0, *, measured: bool = False) -> Axes:
    """Axes that pyplot knows nothing of, so that no window opens and no notebook shows them.

    They are small, unless given a `height` in inches. The margins are fixed unless `measured`,
    since measuring labels doubles the cost of drawing.
    """
    size = (_LARGE_WIDTH, height) if height else _SMALL
    ax = Figure(size, layout="constrained" if measured else None).add_subplot()
    ax.locator_params(nbins=5)
    return ax


def finished(ax: Axes, title: str, note: str = "", *, wide: bool = False, kind: str = "") -> Panel:
    figure, key = ax.get_figure(root=True), {}
    assert figure is not None
    if legend := ax.get_legend():  # As text, it wraps to the page and hides nothing.
        note = legend.get_title().get_text()
        for text, mark in zip(legend.get_texts(), filter(None, legend.legend_handles), strict=True):
            colour = getp(mark, "color" if isinstance(mark, Line2D) else "facecolor")
            key[text.get_text()] = to_hex(colour)
        legend.remove()
    _fit_to_page(ax, figure)
    small, widened = _uri(ax, figure), ""
    if wide:
        figure.set_size_inches(_WIDE[0], max(_WIDE[1], figure.get_figheight()))
        widened = _uri(ax, figure)
    return Panel(title, small, note, widened, key, kind)


def _fit_to_page(ax: Axes, figure: Figure) -> None:
    """Cut labels to one short line, and turn crowds of marks into pixels."""
    for axis, longest, of_ticks in ((ax.xaxis, 50, 14), (ax.yaxis, 40, 28)):
        axis.set_label_text(_short(axis.get_label_text().partition("\n")[0], longest))
        if axis.get_scale() == "log":  # Its own labels are mathematics, which is not typeset.
            axis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())
        if isinstance(axis.get_major_formatter(), FuncFormatter):  # Its ticks are levels.
            labels = axis.get_ticklabels()
            axis.set_ticklabels([_short(each.get_text(), of_ticks) for each in labels])
            if any(each.get_rotation() for each in labels):  # Labels on end must be measured.
                figure.set_layout_engine("constrained")
    marks = [each for each in ax.collections if isinstance(each, PathCollection | LineCollection)]
    count = sum(max(len(each.get_paths()), len(np.asarray(each.get_offsets()))) for each in marks)
    if count > _MOST_VECTOR_MARKS:
        for each in marks:
            each.set_rasterized(True)


def _short(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def _compact(shape: re.Match[str]) -> str:
    """A hundredth of a point is finer than any screen, and halves the file."""
    return " ".join(_SPARE_DIGITS.sub("", shape[0]).split())


def _uri(ax: Axes, figure: Figure) -> str:
    if not figure.get_layout_engine():  # With the labels placed too, nothing is left to measure.
        left, bottom, right, top = _MARGINS / np.tile(figure.get_size_inches(), 2)
        figure.subplots_adjust(left, bottom, 1 - right, 1 - top)
        ax.xaxis.set_label_coords((left + 1 - right) / 2, 0.42 * bottom, figure.transFigure)
        ax.yaxis.set_label_coords(0.19 * left, (bottom + 1 - top) / 2, figure.transFigure)
    drawing = io.StringIO()
    unsigned = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    figure.savefig(drawing, format="svg", dpi=135, metadata=unsigned)
    text = _SHAPE.sub(_compact, _NOT_IN_XML.sub("", drawing.getvalue()))
    return f"data:image/svg+xml;base64,{b64encode(text.encode()).decode()}"
