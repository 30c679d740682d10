"""The whole job in one call: fit, sample, cross-check, check the model, and write the page."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from textwrap import fill
from typing import Any, Literal

from bayesreg.checks.findings import Finding
from bayesreg.common.atomic import replacing
from bayesreg.errors import BayesregError, listing, recording_warnings, suggestion
from bayesreg.model import Model
from bayesreg.posterior.fitted import TOLERANCE, checked_tolerance
from bayesreg.posterior.inputs import columns_read
from bayesreg.reporting.context import Context
from bayesreg.reporting.page.render import render
from bayesreg.results.draws import Draws
from bayesreg.results.result import posterior_of
from bayesreg.tables.sources import open_source
from bayesreg.verification.health import Health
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
    title: str | None = None,
    focus: str | Sequence[str] | None = None,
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

    `title` heads the page in place of the formula. `focus` names the input, or the inputs, that
    the reader cares about: they lead the page, and the others are folded away.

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
    if not isinstance(title, str | None):
        raise BayesregError(f"title= is the page's heading, as text, not {type(title).__name__}.")
    focus = _checked_focus(model, focus)
    if data is None:
        raise BayesregError("A report needs data: a table, or a file's path.")
    data = open_source(data) if model.formula else data  # A stream can be opened only once.
    source, path = data if model.formula else None, Path(path).expanduser()
    files, tolerance = source.files if source else {}, checked_tolerance(tolerance)
    if os.path.exists(path) and any(map(path.samefile, files)):  # noqa: PTH110
        raise BayesregError(f"The report would overwrite its data, {path}. Give it another name.")
    options: dict[str, Any] = {"draws": draws, "tune": tune, "chains": chains, "sampler": sampler}
    with replacing(path) as temporary:  # Opened first, so that a bad path costs no waiting.
        with recording_warnings() as warnings:
            sampled = posterior_of(
                model.sample(data, target, weights=weights, seed=seed, progress=progress, **options)
            )
            try:
                fit, refusal = model.fit(data, target, weights=weights, tolerance=tolerance), ""
            except BayesregError as error:  # The sampler took these rows, so it goes on alone.
                fit, refusal = None, str(error)
            # A page is for passing on, so it has no labels of rows and no folders.
            anonymous = Draws(model, replace(sampled, rows=sampled.rows.anonymous()))
            context = Context(anonymous, fit, refusal, source, focus)
            verdict, findings = context.verdict, context.findings
        for file, name in files.items():
            warnings = [each.replace(name, file.name) for each in warnings]
        temporary.write_text(render(context, warnings, title), encoding="utf-8")
    status = verdict.status if verdict else "unchecked"
    return Report(status, context.message, verdict, findings, tuple(warnings), path, context.health)


def _checked_focus(model: Model, focus: Any) -> tuple[str, ...]:
    formula = model.parsed_formula
    names = tuple(focus) if isinstance(focus, list | tuple) else () if focus is None else (focus,)
    terms = [*formula.terms, *([bar.grouping] for bar in formula.bars)] if formula else []
    inputs = sorted(columns_read(factor for term in terms for factor in term))
    for name in names:
        if name not in inputs:
            raise BayesregError(
                f"focus= takes inputs of the formula's terms, and {name!r} is not one."
                f"{suggestion(str(name), inputs)} They are {listing(inputs) or 'none'}."
            )
    return names
