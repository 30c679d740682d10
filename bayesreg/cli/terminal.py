"""What reaches the terminal: results on standard output, all else on standard error."""

import json
import os
import re
import sys
import traceback
import warnings
from collections.abc import Mapping
from enum import IntEnum
from functools import cache
from typing import Any

import click

from bayesreg.cli.options import LIKELIHOODS
from bayesreg.common.display import json_value
from bayesreg.errors import BayesregError, MixingWarning, recording_warnings

# Control characters, and those that reverse the direction of text.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# The library's advice names Python's arguments.
_AS_FLAGS = {
    "at=": "--at INPUT=VALUE, once for each value",
    "within=": "--within INPUT=LOW..HIGH",
    "leave_out=": "--leave-out COLUMN",
    "groups=False": "--no-groups",
    "forget=": "--forget FACTOR",
    "tolerance=": "--tolerance SDS",
    "over=": "--over DATA",
    "counts=": "--counts COLUMN",
    "trials=": "--trials COLUMN",
    "zeros=": "--zeros TERMS",
    "left=": "--left LIMIT",
    "right=": "--right LIMIT",
    "Ordinal([": "--likelihood ordinal with --levels LABEL, once for each level",
    **{f"{kind.__name__}()": f"--likelihood {name}" for name, kind in LIKELIHOODS.items()},
}


class Code(IntEnum):
    """How a command ends."""

    DONE = 0
    DISAGREE = 1
    BAD_INPUT = 2
    INCONCLUSIVE = 3
    CRASHED = 70
    INTERRUPTED = 130
    PIPE_CLOSED = 141


def harmless(text: str) -> str:
    r"""Spell out the characters that a terminal would obey.

    >>> print(harmless("\x1b[2Jσ"))
    \x1b[2Jσ
    """
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def say(*paragraphs: str) -> None:
    print(harmless("\n\n".join(filter(None, paragraphs))), flush=True)


def note(sentence: str) -> None:
    print(harmless(sentence), file=sys.stderr, flush=True)


def with_flags(message: object) -> str:
    """A message of the library's, with the flags for the arguments that it names.

    >>> with_flags("Use groups=False.")
    'Use groups=False. Here, groups=False is --no-groups.'
    """
    text = str(message)
    named = (x for x in _AS_FLAGS if re.search(rf"\b{re.escape(x)}", text))
    hints = [f"{x.rstrip('([')} is {_AS_FLAGS[x]}" for x in named if _AS_FLAGS[x] not in text]
    return f"{text} Here, {'; '.join(hints)}." if hints else text


def say_json(record: Mapping[str, Any]) -> None:
    """Print one object of JSON, whose `warnings` are all that the command has given."""
    with recording_warnings() as given:
        say(json.dumps(json_value({**record, "warnings": given}), indent=2, allow_nan=False))


def say_either(as_json: bool, record: Mapping[str, Any], *paragraphs: str) -> None:
    return say_json(record) if as_json else say(*paragraphs)


class Program(click.Group):
    """Commands, with a message and an exit code for every way in which they can end."""

    def list_commands(self, context: click.Context) -> list[str]:
        return list(self.commands)  # In their own order, not the alphabet's.

    def invoke(self, context: click.Context) -> None:
        try:
            with warnings.catch_warnings(), recording_warnings():
                once = cache(lambda message: note(f"Warning: {with_flags(message)}"))
                warnings.showwarning = lambda message, *_: once(str(message))
                warnings.simplefilter("ignore", MixingWarning)  # Commands diagnose the chains.
                code = super().invoke(context) or Code.DONE
        except (click.ClickException, click.exceptions.Exit):
            raise
        except KeyboardInterrupt:
            code = Code.INTERRUPTED
        except BrokenPipeError:
            code = Code.PIPE_CLOSED
        except (BayesregError, OSError) as error:
            code = Code.BAD_INPUT
            note(f"Error: {with_flags(error)}")
        except MemoryError:
            code = Code.CRASHED
            note("Error: The memory ran out. Use fewer columns or draws; only fit streams rows.")
        except Exception:  # Left to Python, this would exit with 1, which means disagree.
            code = Code.CRASHED
            note(f"{traceback.format_exc()}\nThis is a fault in bayesreg, not in your input.")
        try:
            sys.stdout.flush()
        except OSError:  # Drop what cannot be written, or Python would try again, and complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        context.exit(code)
