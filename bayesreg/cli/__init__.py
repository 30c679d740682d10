"""The command line. Each command reads its arguments, calls the library and prints.

This module imports nothing slow, so that a signal finds its handler in place from the start.
"""

import gc
import io
import os
import signal
import sys
from collections.abc import Callable

# Windows has no SIGHUP.
_STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]


def main() -> None:
    """Run the process's command, and exit with its code."""
    _on_stop(_exit_at_once)
    # Searching the imported modules for garbage would be a fifth of a short run. Some load late.
    gc.set_threshold(20_000, 100, 100)
    from bayesreg.cli.app import app  # This is the slow part of starting.

    if isinstance(sys.stdout, io.TextIOWrapper):  # Not every locale can spell σ.
        sys.stdout.reconfigure(errors="backslashreplace")
    _on_stop(_unwind)
    try:
        app.main(prog_name="bayesreg")
    finally:
        _on_stop(_exit_at_once)
        gc.freeze()  # Python would search them all again as it exits.


def _on_stop(handler: Callable[[int, object], None]) -> None:
    for number in _STOP_SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:  # As nohup leaves SIGHUP.
            signal.signal(number, handler)


def _exit_at_once(number: int, _frame: object) -> None:
    """While modules load or unload, no file is half written, and an exception would print."""
    os._exit(128 + number)


def _unwind(number: int, _frame: object) -> None:
    """As an exception, a request to stop lets half-written files be removed."""
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
