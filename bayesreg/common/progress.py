"""A progress bar for work of a known length."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

type Advance = Callable[[], None]


@contextmanager
def bar(description: str, total: int, wanted: bool) -> Iterator[Advance]:
    """A bar on standard error, if that is a terminal. It leaves nothing behind."""
    if not (wanted and sys.stderr and sys.stderr.isatty()):
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as shown:
        task = shown.add_task(description, total=total)
        yield lambda: shown.advance(task)
