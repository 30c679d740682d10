"""Which kinds of record a type annotation allows, and what files call them."""

import re
from dataclasses import is_dataclass
from inspect import isabstract
from types import UnionType
from typing import Any, TypeAliasType, Union, get_args, get_origin

from bayesreg.specification.priors.blocks import PriorBlock
from bayesreg.specification.priors.coefficients import GaussianPrior
from bayesreg.specification.priors.scales import Described, ScalePrior

_ABSTRACT = (Described, ScalePrior, GaussianPrior, PriorBlock)


def kind_name(kind: type) -> str:
    """A class's name in snake case. A user's subclass goes by the name of ours.

    >>> kind_name(PriorBlock)
    'prior_block'
    """
    ours = next(base for base in kind.__mro__ if _is_ours(base))
    return re.sub("(?<=[a-z])(?=[A-Z])", "_", ours.__name__).lower()


def alternatives(annotation: Any) -> list[Any]:
    """The members of a union, with each family of records spelled out."""
    if isinstance(annotation, TypeAliasType):
        return alternatives(annotation.__value__)
    if get_origin(annotation) in (Union, UnionType):
        members = get_args(annotation)
    elif isinstance(annotation, type) and is_dataclass(annotation):
        members = tuple(filter(_is_ours, annotation.__subclasses__()))
    else:
        return [annotation]
    found = [each for member in members for each in alternatives(member)]
    if is_dataclass(annotation) and annotation not in _ABSTRACT and not isabstract(annotation):
        found.insert(0, annotation)
    return list(dict.fromkeys(found))


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith("bayesreg.")
