"""The checks that are cheap enough for every fit, which warns of what they find."""

from collections.abc import Iterable, Iterator

from bayesreg import errors
from bayesreg.checks.any_likelihood.collinearity import exact_collinearity
from bayesreg.checks.any_likelihood.terms import doubtful_terms
from bayesreg.checks.findings import Finding
from bayesreg.checks.mixing import unmixed_chains
from bayesreg.checks.noise.persistence import persistence
from bayesreg.checks.noise.small_smooths import small_smooths
from bayesreg.posterior.interface import Posterior
from bayesreg.specification.source import Source

_WARNINGS = {
    "collinearity": errors.CollinearityWarning,
    "mixing": errors.MixingWarning,
    "term": errors.UninformedTermWarning,
    "pooling": errors.PriorWarning,
    "persistence": errors.PersistenceWarning,
    "curvature": errors.SmallSmoothWarning,
}


def cheap_findings(posterior: Posterior, source: Source | None = None) -> Iterator[Finding]:
    """Only those that warn. The size of a smooth can be judged only from its table."""
    yield from unmixed_chains(posterior)
    yield from exact_collinearity(posterior)
    yield from doubtful_terms(posterior)
    yield from persistence(posterior)
    yield from small_smooths(posterior, source) if source else ()


def warn_of(findings: Iterable[Finding]) -> None:
    for finding in findings:
        errors.warn(f"{finding.message} {finding.advice}", _WARNINGS[finding.kind])
