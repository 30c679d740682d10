"""A progress bar for reads that turn out to be long."""

import sys
from time import monotonic
from typing import Any, Self

PATIENCE = 1.0
"""Seconds before the bar appears."""


class Progress:
    """A bar on standard error, if that is a terminal. It leaves nothing behind."""

    def __init__(self) -> None:
        self.started = monotonic()
        self.rows = 0
        self.bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.bar:
            self.bar.stop()

    def advance(self, rows: int, done: float | None) -> None:
        """Count more rows; `done` is the share of all rows now read, if it is known."""
        self.rows += rows
        if not self.bar:
            if monotonic() - self.started < PATIENCE or not (sys.stderr and sys.stderr.isatty()):
                return
            self._start(total=None if done is None else 1)
        self.bar.update(self.task, completed=done, description=f"Read {self.rows:,} rows")

    def _start(self, total: float | None) -> None:
        from rich import console, progress

        # Left to itself, rich would send results printed meanwhile to standard error too.
        self.bar = progress.Progress(
            console=console.Console(stderr=True), transient=True, redirect_stdout=False
        )
        self.task = self.bar.add_task("Reading", total=total)
        self.bar.start()
