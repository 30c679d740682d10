"""The questions that a user asks of a posterior, in the data's own terms."""

from abc import ABC


class Questions(ABC):  # noqa: B024
    """The public methods. `bayesreg.answers` works them out."""
