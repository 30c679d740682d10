"""What could mend a finding, before it has been tried."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class Change:
    """A new value for one argument of `Model`. The rest of the model stays."""

    name: str  # Short, for a list of what was tried.
    words: str
    argument: str
    value: Any
    takes_logs: bool = False  # Whether the new response is the log of the old.


type Remedy = Iterator[Change | str]
"""The changes to try, simplest first, and any sentences that hold whichever is chosen."""
