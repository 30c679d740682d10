"""The whole job in one call: fit, sample, cross-check, check the model, and write the page."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from textwrap import fill
from typing import Any, Literal

from bayesreg.checks.checking import advise
from bayesreg.checks.findings import Finding
from bayesreg.checks.residuals import Residuals
from bayesreg.common.atomic import replacing
from bayesreg.errors import BayesregError, recording_warnings
from bayesreg.model import Model
from bayesreg.posterior.accuracy import TOLERANCE, checked_tolerance
from bayesreg.reporting.context import Context
from bayesreg.results.draws import Draws
from bayesreg.results.result import posterior_of
from bayesreg.tables.repeats import files_of
from bayesreg.tables.sources import open_source
from bayesreg.tables.table import Table
from bayesreg.verification.cross_check import verify
from bayesreg.verification.health import Health, health_of
from bayesreg.verification.verdict import Verdict


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """What `report` found, and where it wrote the page.

    Attributes:
        status: The verdict's status, or "unchecked" if the model has no exact posterior.
        message: What the status means.
        verdict: The cross-check, if there was one.
        findings: The model checks, as `check` gives them. They never change the status.
        warnings: What reading the data, fitting and sampling warned of.
        path: The HTML file.
    """

    status: Literal["agree", "disagree", "inconclusive", "unchecked"]
    message: str
    verdict: Verdict | None
    findings: tuple[Finding, ...]
    warnings: tuple[str, ...]
    path: Path
    _health: Health

    @property
    def healthy(self) -> bool:
        """Whether the chains passed their diagnostics."""
        return self._health.healthy

    def to_dict(self) -> dict[str, Any]:
        """Plain values, fit for JSON."""
        return {
            "status": self.status,
            "healthy": self.healthy,
            "message": self.message,
            "path": str(self.path),
            "health": self._health.to_dict(),
            "verdict": self.verdict and self.verdict.to_dict(),
            "findings": [finding.to_dict() for finding in self.findings],
            "warnings": list(self.warnings),
        }

    def __repr__(self) -> str:
        warned = ", ".join(finding.kind for finding in self.findings if finding.warns)
        checks = f"Model checks warn of: {warned}." if warned else "No model check warns."
        if self.warnings:
            checks += f" Warnings of the fit: {len(self.warnings)}."
        return f"{fill(f'{self.status.upper()}. {self.message}', 96)}\n{checks} See {self.path}"


def report(
    model: Model,
    data: Any,
    path: str | os.PathLike[str],
    *,
    target: Any = None,
    weights: Any = None,
    tolerance: float = TOLERANCE,
    seed: int | None = 1,
    draws: int | None = None,
    tune: int | None = None,
    chains: int = 4,
    sampler: str = "nutpie",
    progress: bool = True,
) -> Report:
    """Write one offline HTML page: what was learned, and whether it can be relied on.

    For a model without a formula, `data` is Φ and `target` is t. `tolerance` is that of
    `Model.fit`: past it, the report rests on the sampler alone. The other options are those of
    `Model.sample`. If anything fails, an earlier file at `path` stays as it was.

    >>> import bayesreg as br, tempfile
    >>> data = {"x": [0, 1, 2, 3, 4, 5], "y": [1.1, 2.9, 5.2, 6.8, 9.1, 11.0]}
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     br.report(br.Model("y ~ x"), data, f"{folder}/line.html").status
    'agree'
    """
    if not isinstance(model, Model):
        raise BayesregError(
            f"report takes a Model, like Model('y ~ x'), not {type(model).__name__}."
        )
    if not isinstance(path, str | os.PathLike):
        raise BayesregError(
            f"The path must name the HTML file to write, not {type(path).__name__}."
        )
    if _is_among(path, data):
        raise BayesregError(f"The report would overwrite its data, {path}. Give it another name.")
    options: dict[str, Any] = {"draws": draws, "tune": tune, "chains": chains, "sampler": sampler}
    options |= {"seed": seed, "progress": progress}
    tolerance = checked_tolerance(tolerance)
    with replacing(path) as temporary:  # Opened first, so that a bad path costs no waiting.
        with recording_warnings() as given:
            context = _study(model, data, target, weights, tolerance, **options)
        warnings = tuple(_without_folders(message, context.source) for message in given)
        from bayesreg.reporting.page.render import render

        temporary.write_text(render(context, warnings), encoding="utf-8")
    status = context.verdict.status if context.verdict else "unchecked"
    found = context.message, context.verdict, context.findings, warnings
    return Report(status, *found, Path(path).expanduser(), context.health)


def _without_folders(message: str, source: Any) -> str:
    for file in files_of(source) if source else ():
        message = message.replace(str(file.table.path), Path(file.table.path).name)
    return message


def _is_among(path: str | os.PathLike[str], data: Any) -> bool:
    given = data if isinstance(data, list | tuple) else [data]
    files = (each.path if isinstance(each, Table) else each for each in given)
    with suppress(OSError, ValueError, RuntimeError):  # What cannot be found cannot be lost.
        target = Path(path).expanduser()
        paths = (Path(file).expanduser() for file in files if isinstance(file, str | os.PathLike))
        return any(file.exists() and file.samefile(target) for file in paths)
    return False


def _study(
    model: Model, data: Any, target: Any, weights: Any, tolerance: float, **options: Any
) -> Context:
    if data is None:
        raise BayesregError("A report needs data: a table, or a file's path.")
    source = open_source(data) if model.formula else None  # A stream can be opened only once.
    given = data if source is None else source
    sampled = posterior_of(model.sample(given, target, weights=weights, **options))
    sampled = replace(sampled, rows=sampled.rows.anonymous())  # A page is for passing on.
    draws = Draws(model, sampled)
    fit, verdict, why_not = None, None, ""
    if obstacle := model.obstacle_to_exact():
        why_not = f"{obstacle} has no exact posterior."
    else:
        try:
            fit = model.fit(given, target, weights=weights, tolerance=tolerance)
        except BayesregError as refusal:  # The sampler took these rows, so it goes on alone.
            why_not = f"fit refuses this model: “{refusal}”"
    if fit:
        verdict = verify(fit, draws)
        chains, message = verdict.health, verdict.message
    else:
        chains = health_of(sampled)
        message = (
            f"No exact cross-check exists. {why_not} The sampler's own diagnostics were checked "
            f"instead. {chains.message}"
        )
    residuals = Residuals(fit or draws, sampled.rows, source)
    findings = advise(residuals)
    return Context(draws, fit, verdict, chains, residuals, findings, source, message)
