"""A progress bar for work that turns out to be long."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Lock, Timer
from time import monotonic
from typing import Any

type Advance = Callable[..., None]
"""Counts one more step, or as many as it is given."""

PATIENCE = 1.0
"""Seconds before the bar appears."""

_open_bar = Lock()


@contextmanager
def bar(description: str, total: float | None = None, wanted: bool = True) -> Iterator[Advance]:
    """A bar on standard error, if that is a terminal, for `total` steps if their number is known.

    It appears after a second, and leaves nothing behind. Work that is part of some other bar's
    shows none of its own.
    """
    outermost = _open_bar.acquire(blocking=False)
    wanted = wanted and outermost and bool(sys.stderr and sys.stderr.isatty())
    started, done = monotonic(), 0.0
    display, counting = None, Lock()

    def advance(steps: float = 1) -> None:
        nonlocal done, display
        with counting:  # Several threads may share the work.
            done += steps
            if wanted and monotonic() - started >= PATIENCE:
                display = display or _shown(description, total)
                display.update(display.task_ids[0], completed=done)

    timer = Timer(PATIENCE, advance, [0])  # The first step may be long in coming.
    if wanted:
        timer.start()
    try:
        yield advance
    finally:
        if wanted:
            timer.cancel()
            timer.join()
        if outermost:
            _open_bar.release()
        if display:
            display.stop()


def _shown(description: str, total: float | None) -> Any:
    from rich.console import Console
    from rich.progress import Progress

    # Left to itself, rich would send results printed meanwhile to standard error too.
    display = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    display.add_task(description, total=total)
    display.start()
    return display
