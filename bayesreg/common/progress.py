"""A progress bar for work that turns out to be long."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from threading import Lock, Timer

type Advance = Callable[..., None]
"""Counts one more step, or as many as it is given. Several threads may call it."""

PATIENCE = 1.0
"""Seconds before the bar appears."""

_open_bar = Lock()


@contextmanager
def bar(description: str, total: float | None = None, wanted: bool = True) -> Iterator[Advance]:
    """A bar on standard error, if that is a terminal, for `total` steps if their number is known.

    It appears after a second, and leaves nothing behind. Work that is part of some other bar's
    shows none of its own.
    """
    with ExitStack() as closing:
        if outermost := _open_bar.acquire(blocking=False):
            closing.callback(_open_bar.release)
        if not (wanted and outermost and sys.stderr and sys.stderr.isatty()):
            yield lambda steps=1: None
            return
        from rich.console import Console
        from rich.progress import Progress

        # Left to itself, rich would send results printed meanwhile to standard error too.
        display = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
        task, timer = display.add_task(description, total=total), Timer(PATIENCE, display.start)
        timer.start()
        for last_first in (display.live.stop, timer.join, timer.cancel):
            closing.callback(last_first)
        yield partial(display.advance, task)
