"""The flags that state a model beside its formula. They outrank a model file."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

from typer import Option

from bayesreg.cli.options import FlagSet, flag
from bayesreg.errors import BayesregError
from bayesreg.specification.censoring import Censored
from bayesreg.specification.likelihoods import Likelihood
from bayesreg.storage.kinds import alternatives, kind_name

LIKELIHOODS = {kind_name(kind).replace("_", "-"): kind for kind in alternatives(Likelihood)}
_NAMES = ", ".join(sorted(LIKELIHOODS))


@dataclass(frozen=True)
class Weighting(FlagSet):
    weights: Annotated[str | None, flag("COLUMN", "The noise variance is σ²/weight.")] = None

    def arguments(self, stated: Likelihood | None) -> dict[str, Any]:
        """Those of `Model`, given the likelihood of the model file."""
        return self.given


@dataclass(frozen=True)
class Stating(Weighting):
    likelihood: Annotated[str | None, flag("NAME", f"One of {_NAMES}.")] = None
    trials: Annotated[str | None, flag("COLUMN", "Binomial: each row's number of trials.")] = None
    success: Annotated[str | None, flag("LABEL", "Binomial: the label that counts as 1.")] = None
    link: Annotated[str | None, flag("NAME", "Binomial, ordinal: logit, probit, …")] = None
    levels: Annotated[list[str] | None, flag("LABEL", "Ordinal: lowest first. Repeatable.")] = None
    zeros: Annotated[str | None, flag("TERMS", "Counts: the terms of extra zeros, or 1.")] = None
    counts: Annotated[str | None, flag("COLUMN", "How many like rows each stands for.")] = None
    censored: Annotated[bool | None, Option("--censored", help="Take <0.5 for a limit.")] = None
    left: Annotated[str | None, flag("LIMIT|CONDITION", "Rows censored from below.")] = None
    right: Annotated[str | None, flag("LIMIT|CONDITION", "Rows censored from above.")] = None

    def arguments(self, stated: Likelihood | None) -> dict[str, Any]:
        given = self.given
        sides = {name: _limit(given.pop(name)) for name in ("left", "right") if name in given}
        if given.pop("censored", False) or sides:
            given["censoring"] = Censored(**sides)
        if name := given.get("likelihood"):
            if not (kind := LIKELIHOODS.get(name.lower().replace("_", "-"))):
                raise BayesregError(f"--likelihood is one of {_NAMES}; not {name!r}.")
            stated = given["likelihood"] = stated if type(stated) is kind else kind()
        for name in given.keys() & {"trials", "success", "link", "levels", "zeros"}:
            takers = [x for x, kind in LIKELIHOODS.items() if name in kind.__dataclass_fields__]
            if stated is None or name not in stated.__dataclass_fields__:
                raise BayesregError(f"--{name} goes with --likelihood {' or '.join(takers)}.")
            stated = given["likelihood"] = replace(stated, **{name: given.pop(name)})
        return given


def _limit(word: str) -> Any:
    """A number is a limit, and anything else a condition."""
    try:
        return float(word)
    except ValueError:
        return word
