"""Writing a file so that it is either whole or untouched."""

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
    target = Path(os.path.realpath(Path(path).expanduser()))  # Write through a link, not over it.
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
