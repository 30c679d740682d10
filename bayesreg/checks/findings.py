"""What a model check found, and the line of the model that would mend it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

LEVEL = 0.008
"""How often each check may warn by chance. Eight of them can: under 7% of reports in all."""

MOST_ROWS = 100
"""The most rows that a finding lists."""

TITLES = {
    "mixing": "Chains that disagree",
    "prior_conflict": "Priors at odds with the data",
    "curvature": "Missed curvature",
    "slopes": "Slopes that differ",
    "noise": "Uneven noise",
    "response": "The kind of response",
    "dispersion": "Dispersion",
    "zeros": "The number of zeros",
    "separation": "Separation",
    "outliers": "Outliers",
    "influence": "Rows that steer the fit",
    "order": "Correlated neighbours",
    "coverage": "Coverage of the intervals",
    "prior_decides": "Answers that rest on a prior",
    "collinearity": "Collinearity",
    "term": "A doubtful term",
    "pooling": "Pooling towards a baseline",
    "persistence": "Persistent noise",
}

CAUTIONS = frozenset(
    {"prior_decides", "separation", "collinearity", "term", "pooling", "persistence"}
)
"""The kinds that bear on reading the coefficients, and not on how well the model fits."""


@dataclass(frozen=True)
class Fix:
    """A remedy in words, with the argument of `Model` and the line of a model file that make it."""

    words: str = ""
    python: str = ""
    toml: str = ""


@dataclass(frozen=True, eq=False)
class Finding:
    """The outcome of one model check.

    Attributes:
        kind: Which check it is, such as "curvature" or "outliers". `title` has it in words.
        warns: Whether the check found a defect.
        message: What was found, in a sentence or two.
        numbers: The figures behind the message, by name. Empty if the check could not be made.
            A fix that was tried adds its `gain` in log predictive density.
        names: The inputs, columns or unknowns at fault.
        rows: The rows at fault, worst first: lines of a text file, or else row labels.
        fix: What to do, as `words`, and the line to change as `python` and as `toml`.
    """

    kind: str
    warns: bool
    message: str
    numbers: Mapping[str, float] = field(default_factory=dict)
    names: tuple[str, ...] = ()
    rows: tuple[Any, ...] = ()
    fix: Fix = Fix()

    def __post_init__(self) -> None:
        numbers = {name: float(value) for name, value in self.numbers.items()}
        object.__setattr__(self, "numbers", numbers)
        object.__setattr__(self, "warns", bool(self.warns))

    @property
    def title(self) -> str:
        return TITLES[self.kind]

    @property
    def advice(self) -> str:
        """The remedy and the line to change. Empty unless the finding warns."""
        if not self.fix.python:
            return self.fix.words
        return f"{self.fix.words} In Python: {self.fix.python}; in a model file: {self.fix.toml}"

    def to_dict(self) -> dict[str, Any]:
        """The finding as plain values that JSON can hold."""
        return {
            "kind": self.kind,
            "warns": self.warns,
            "message": self.message,
            "advice": self.advice,
            "python": self.fix.python,
            "toml": self.fix.toml,
            "numbers": {k: v if math.isfinite(v) else None for k, v in self.numbers.items()},
            "names": list(self.names),
            "rows": [row if isinstance(row, int | str) else str(row) for row in self.rows],
        }

    def __repr__(self) -> str:
        outcome = "warning" if self.warns else "passed" if self.numbers else "not made"
        return f"{self.kind} ({outcome}): {self.message} {self.advice}".strip()


class Findings(tuple[Finding, ...]):
    """A tuple of findings that prints one to a line."""

    __slots__ = ()

    def __repr__(self) -> str:
        return "\n".join(map(repr, self))
