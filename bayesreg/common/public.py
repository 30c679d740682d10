"""Which of an object's members are offered to users.

Fits and models also serve the rest of the package, through members that may change in any
release. Those are left out of `dir`, and so out of `help` and of completion in a notebook.
"""

from abc import ABCMeta
from collections.abc import Iterable
from typing import ClassVar


class _PublicType(ABCMeta):
    def __dir__(cls) -> Iterable[str]:
        return _offered(cls, super().__dir__())


class Public(metaclass=_PublicType):
    """A class that lists its public members in `__public__`. It inherits those of its bases."""

    __public__: ClassVar[tuple[str, ...]] = ()

    def __dir__(self) -> Iterable[str]:
        return _offered(type(self), super().__dir__())


def _offered(kind: type, names: Iterable[str]) -> list[str]:
    public = {name for base in kind.__mro__ for name in vars(base).get("__public__", ())}
    return sorted(public.union(name for name in names if name.startswith("__")))
