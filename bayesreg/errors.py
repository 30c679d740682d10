"""The errors and the warning that bayesreg raises, and help with wording them."""

import functools
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from difflib import get_close_matches
from itertools import islice
from pathlib import Path


class BayesregError(ValueError):
    """A refusal. The message names the cause and the remedy."""


class ImproperPosterior(BayesregError):
    """The refusal of a posterior that cannot be normalised."""


class NoRows(BayesregError):
    """The refusal to take default priors from no rows."""


class UnsettledIntegral(BayesregError):
    """The refusal of an exact fit whose numerical error is past its tolerance."""


class BayesregWarning(UserWarning):
    """A result that is correct as computed, but easy to misread."""


class CollinearityWarning(BayesregWarning):
    """Some columns are combinations of others."""


class SmallSmoothWarning(BayesregWarning):
    """A smooth has too few columns to follow its rows."""


class UninformedTermWarning(BayesregWarning):
    """The rows say nothing of what a group or a smooth is there to learn."""


class PriorWarning(BayesregWarning):
    """A prior decides more than it was meant to."""


class IntegrationWarning(BayesregWarning):
    """The integral over the hyperparameters did not reach its usual accuracy."""


class MixingWarning(BayesregWarning):
    """The chains give different answers."""


class PersistenceWarning(BayesregWarning):
    """Correlated noise wanders so slowly that the rows say little of its level and size."""


class ForecastWarning(BayesregWarning):
    """New rows are not forecast: their place in a series is unknown, or was already fitted."""


class KeptRowsWarning(BayesregWarning):
    """An exact fit was saved together with its rows."""


# Unlike the filters of `warnings`, these belong to one thread, and miss no repeated warning.
_record: ContextVar[list[str]] = ContextVar("record")
_silent: ContextVar[bool] = ContextVar("silent", default=False)


def warn(message: str, kind: type[BayesregWarning] = BayesregWarning) -> None:
    """Warn at the line of the user's code that called into the package."""
    if _silent.get():
        return
    if message not in (record := _record.get([])):
        record.append(message)
    ours = str(Path(__file__).parent), functools.__file__.removesuffix(".py")  # cached_property
    warnings.warn(message, kind, skip_file_prefixes=ours)


def recording_warnings() -> AbstractContextManager[list[str]]:
    """The message of each warning given within. An inner block shares the outer one's list."""
    return setting(_record, _record.get([]))


def without_warnings() -> AbstractContextManager[bool]:
    """For work that the user did not ask for, such as the trial of another model."""
    return setting(_silent, True)


@contextmanager
def setting[T](variable: ContextVar[T], value: T) -> Iterator[T]:
    token = variable.set(value)
    try:
        yield value
    finally:
        variable.reset(token)


@contextmanager
def prefixed(place: str, advice: str = "") -> Iterator[None]:
    """Open any refusal with the place of its cause, and perhaps close it with advice."""
    try:
        yield
    except BayesregError as error:
        raise BayesregError(f"{place} {error} {advice}".strip()) from None


@contextmanager
def refusing(
    failure: str, kinds: type[BaseException] | tuple[type[Exception], ...], advice: str = ""
) -> Iterator[None]:
    """Turn a library's errors into a refusal: what failed, the library's cause, and any advice."""
    try:
        yield
    except (BayesregError, KeyboardInterrupt, MemoryError, SystemExit):
        raise
    except kinds as error:
        cause = str(getattr(error, "strerror", None) or error).rstrip(".")
        raise BayesregError(f"{failure}: {cause}. {advice}".strip()) from error


def listing(items: Iterable[object], most: int = 12) -> str:
    """Quote the items for a message, cutting a long list short."""
    quoted = [repr(str(item)) for item in items]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def in_words(items: Sequence[object], most: int = 6) -> str:
    """A list for a sentence.

    >>> in_words(["a", "b", "c"]), in_words(range(9), 2)
    ('a, b and c', '0, 1 and 7 more')
    """
    words = [str(item) for item in items[:most]]
    if len(items) > most:
        words.append(f"{len(items) - most:,} more")
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Offer the choice nearest to a mistyped word, if any is near."""
    by_folded = {choice.casefold(): choice for choice in islice(choices, 5_000)}
    nearest = get_close_matches(word.casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""


def no_such(
    noun: str, name: object, known: Collection[str], advice: str = "", *, where: str = ""
) -> BayesregError:
    """The refusal of a name that is not among those known."""
    listed = f"The {noun}s are {listing(known, 30)}." if known else f"There are no {noun}s."
    fault = f"There is no {noun} {name!r}{where}.{suggestion(str(name), known)}"
    return BayesregError(f"{fault} {listed} {advice.strip()}".strip())
