"""Small charts, as SVG paths in a square that the page stretches to any width.

The browser sets every label as text. Matplotlib would take longer to load and to draw these than
the sampler takes to run, and its pictures cannot reflow on a phone.
"""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesreg.common.arrays import Floats

BLUE, ORANGE, INK, GREY = "#2f6db5", "#d9730d", "#22272e", "#9aa4b0"
LINES = [BLUE, ORANGE, "#3a9188", "#8d66b8", "#c2455f", "#7a6a1f"]

MOST_NAMED = 24
"""Of the levels along an axis."""

_SIDE = 4000  # Of the square.
_MARGIN = 0.04
_MOST_TICKS = 7
_LONGEST_LABEL = 16
_ROOM = 36  # For characters side by side, along a narrow chart.
# A step between dates as pandas spells it, its length in days, and how its ticks are written.
_DATE_STEPS = [
    *((f"{n}s", n / 86_400, "%H:%M:%S") for n in (1, 5, 15)),
    *((f"{n}min", n / 1_440, "%H:%M") for n in (1, 5, 15)),
    *((f"{n}h", n / 24, "%H:%M") for n in (1, 3, 6)),
    *((f"{n}D", n, "%d %b") for n in (1, 2, 7, 14)),
    *((f"{n}MS", 30.4 * n, "%b %Y") for n in (1, 3, 6)),
    *((f"{n}YS", 365.25 * n, "%Y") for n in (1, 2, 5, 10, 20, 50, 100, 1000)),
]


class Tick(NamedTuple):
    percent: float  # Of the way along the axis.
    text: str


@dataclass(frozen=True)
class Axis:
    """Its values are numbers, places among `levels`, or if it is `dated`, days since 1970."""

    label: str = ""
    limits: tuple[float, float] | None = None  # By default, all that is drawn is in view.
    levels: tuple[str, ...] = ()
    dated: bool = False
    pattern: str = ""  # For dates, in place of the one that suits their span.
    marked: bool = True  # Whether it has ticks.

    def view(self, values: Floats) -> tuple[float, float]:
        if self.levels:
            return -0.5, len(self.levels) - 0.5
        finite = values[np.isfinite(values)]
        low, high = self.limits or ((finite.min(), finite.max()) if finite.size else (0, 1))
        margin = max((0 if self.limits else _MARGIN) * (high - low), 1e-12 * abs(high))
        return (low - margin, high + margin) if high > low or margin else (-1, 1)

    def ticks(self, low: float, high: float) -> list[Tick]:
        if not self.marked:
            return []
        if self.levels:
            places = np.arange(0, len(self.levels), -(-len(self.levels) // MOST_NAMED))
            named = {float(j): _shortened(self.levels[j]) for j in places}
        elif self.dated:
            named = _round_dates(low, high, self.pattern)
        else:
            named = round_numbers(low, high)
        return [Tick(round(100 * (x - low) / (high - low), 1), text) for x, text in named.items()]


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 1]}…"


def round_numbers(low: float, high: float, most: int = _MOST_TICKS) -> dict[float, str]:
    """Multiples of 1, 2 or 5 times a power of ten, with just the digits that tell them apart.

    >>> list(round_numbers(-0.13, 0.52).values()), list(round_numbers(0, 3e9).values())
    (['0.0', '0.2', '0.4'], ['0e+00', '1e+09', '2e+09', '3e+09'])
    """
    largest = max(abs(low), abs(high))
    least = (high - low) / (most - 1 if largest < 1e3 * (high - low) else 3)
    steps = 10 ** np.floor(np.log10(least)) * np.array([1, 2, 5, 10])
    step = steps[steps >= 0.9 * least][0]
    last_digit = int(np.floor(np.log10(step) + 1e-9))
    pattern = f"z{',' if largest >= 1e4 else ''}.{max(-last_digit, 0)}f"
    if not 1e-3 < largest < 1e7:
        pattern = f"z.{max(int(np.floor(np.log10(largest))) - last_digit, 0)}e"
    values = step * np.arange(np.ceil(low / step), np.floor(high / step) + 1)
    return {x: format(x, pattern) for x in values.tolist()}


def _round_dates(low: float, high: float, pattern: str = "") -> dict[float, str]:
    """Whole hours, days, months or years, from days since 1970.

    >>> list(_round_dates(100, 1200).values())
    ['1971', '1972', '1973']
    """
    step, days, usual = next(each for each in _DATE_STEPS if (high - low) / each[1] < 4.5)
    first, last = pd.to_datetime(np.array([low, high]) * 86_400 // 1, unit="s")
    dates = pd.date_range(first.ceil(step if days < 1 else "D"), last, freq=step)
    return {date.timestamp() / 86_400: date.strftime(pattern or usual) for date in dates}


class Mark(NamedTuple):
    """Each row of x and y, (S, P), is one stroke or one outline. A stroke of no length is a dot."""

    kind: Literal["stroke", "fill", "dots"]
    x: Floats
    y: Floats
    colour: str
    width: float  # In pixels.
    opacity: float


class Drawing(NamedTuple):
    paths: list[tuple[Mark, str]]
    x_ticks: list[Tick]
    y_ticks: list[Tick]

    @property
    def grid(self) -> str:
        across = (f"M0 {_SIDE * (1 - t.percent / 100):.0f}h{_SIDE}" for t in self.y_ticks)
        down = (f"M{_SIDE * t.percent / 100:.0f} 0v{_SIDE}" for t in self.x_ticks)
        return "".join([*across, *down])

    @property
    def crowded(self) -> bool:
        """Whether the labels along the bottom must stand on end."""
        return len(self.x_ticks) * max((len(t.text) for t in self.x_ticks), default=0) > _ROOM


@dataclass(eq=False)
class Chart:
    title: str
    x: Axis = field(default_factory=Axis)
    y: Axis = field(default_factory=Axis)
    note: str = ""
    key: tuple[tuple[str, str], ...] = ()  # The meaning of each colour, and that colour.
    marks: list[Mark] = field(default_factory=list)

    def lines(
        self, x: ArrayLike, y: ArrayLike, colour: str, width: float = 2, opacity: float = 1
    ) -> None:
        """One line (P,), or one for each row (S, P). An infinite end reaches the chart's edge."""
        self._add("stroke", x, y, colour, width, opacity)

    def areas(self, x: ArrayLike, y: ArrayLike, colour: str, opacity: float = 1) -> None:
        """The inside of one outline (P,), or of one for each row (S, P)."""
        self._add("fill", x, y, colour, 0, opacity)

    def dots(
        self, x: ArrayLike, y: ArrayLike, colour: str, width: float, opacity: float = 1
    ) -> None:
        self._add("dots", np.reshape(x, (-1, 1)), np.reshape(y, (-1, 1)), colour, width, opacity)

    def band(
        self, x: ArrayLike, low: ArrayLike, high: ArrayLike, colour: str, opacity: float
    ) -> None:
        along, below, above = np.broadcast_arrays(x, low, high)
        self.areas(np.append(along, along[::-1]), np.append(below, above[::-1]), colour, opacity)

    def bars(
        self, x: Floats, low: Floats, high: Floats, colour: str, width: float, opacity: float = 1
    ) -> None:
        self.lines(x[:, None], np.column_stack([low, high]), colour, width, opacity)

    def zero_line(self) -> None:
        self.lines([-np.inf, np.inf], 0, GREY, 1)

    def _add(
        self,
        kind: Literal["stroke", "fill", "dots"],
        x: ArrayLike,
        y: ArrayLike,
        colour: str,
        width: float,
        opacity: float,
    ) -> None:
        across, up = (np.atleast_2d(each).astype(float) for each in np.broadcast_arrays(x, y))
        self.marks.append(Mark(kind, across, up, colour, round(width, 1), opacity))

    def drawing(self) -> Drawing:
        across = self.x.view(np.concatenate([mark.x.ravel() for mark in self.marks]))
        bottom, top = self.y.view(np.concatenate([mark.y.ravel() for mark in self.marks]))
        paths = [(mark, _path(mark, across, (top, bottom))) for mark in self.marks if mark.x.size]
        return Drawing(paths, self.x.ticks(*across), self.y.ticks(bottom, top))


def _path(mark: Mark, across: tuple[float, float], down: tuple[float, float]) -> str:
    def placed(values: Floats, start: float, end: float) -> Floats:
        return np.rint(_SIDE * np.clip((values - start) / (end - start), -1, 2))

    strokes = np.stack([placed(mark.x, *across), placed(mark.y, *down)], axis=2)
    known = (stroke[~np.isnan(stroke).any(axis=1)].astype(int).ravel() for stroke in strokes)
    ending = "h.01" if mark.kind == "dots" else ""
    return "".join(f"M{' '.join(map(str, each.tolist()))}{ending}" for each in known if each.size)


@dataclass(frozen=True)
class Gallery:
    """Charts of one kind, with a line on how to read them."""

    title: str
    reading: str
    charts: list[Chart]


def dot_width(count: int) -> float:
    """The more points there are, the smaller each is."""
    return float(np.clip(17 / max(count, 1) ** 0.25, 2.5, 7))


def jittered(places: Floats, reach: float = 0.2) -> Floats:
    return places + np.random.default_rng(0).uniform(-reach, reach, len(places))
