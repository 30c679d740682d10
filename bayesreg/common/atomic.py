"""Writing a file so that it is either whole or untouched, and one writer at a time."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from bayesreg.errors import BayesregError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield an empty temporary file that takes the place of `path` if the block succeeds.

    It lies beside the target, since a rename is atomic only within one file system. On any
    failure, Ctrl-C included, it is removed and the earlier file stays as it was.
    """
    if not isinstance(path, str | os.PathLike):
        raise BayesregError(f"Give the path of a file to write, not {path!r}.")
    target = _target(path)
    temporary = target.parent / f".{uuid4().hex[:12]}.partial{target.suffix}"
    try:
        if target.exists() and not target.is_file():
            raise BayesregError(f"Cannot write {path}: it is not a plain file. Give a file's name.")
        if not target.parent.is_dir():
            raise BayesregError(f"Cannot write {path}: there is no folder {target.parent}.")
        temporary.touch(exist_ok=False)
        if target.exists():
            shutil.copymode(target, temporary)
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        temporary.replace(target)
    except OSError as error:
        cause = error.strerror or error
        raise BayesregError(f"Cannot write {path}: {cause}. Nothing was changed.") from error
    finally:
        with suppress(OSError):
            temporary.unlink()


@contextmanager
def turn_to_change(path: str | os.PathLike[str]) -> Iterator[None]:
    """A lock to hold from reading a file until replacing it. Others who ask for it wait.

    It is taken on a hidden file beside `path`, since `path` itself gives way to a new file.
    """
    from filelock import FileLock

    target = _target(path)
    hidden = target.with_name(f".{target.name}.lock")
    with FileLock(hidden):
        try:
            yield
        finally:
            # Removed while it is held: one who then locks the removed file sees that, and tries
            # again. Windows refuses this, and there filelock removes the file itself.
            with suppress(OSError):
                hidden.unlink()


def _target(path: str | os.PathLike[str]) -> Path:
    """The file to write: through a link, not over it."""
    return Path(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111  "~a.fit" is a name.
