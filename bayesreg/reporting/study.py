"""The whole job in one call: fit, sample, cross-check, check the model, and write the page."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from bayesreg.advice.checking import advise
from bayesreg.common.atomic import replacing
from bayesreg.common.validation import check_kind
from bayesreg.errors import BayesregError, no_such, recording_warnings
from bayesreg.model import Model
from bayesreg.posterior.fitted import TOLERANCE, checked_tolerance
from bayesreg.posterior.inputs import columns_read
from bayesreg.reporting.context import Context, Report
from bayesreg.reporting.page.render import render
from bayesreg.results.draws import Draws
from bayesreg.results.result import posterior_of
from bayesreg.specification.description import parsed_formula
from bayesreg.tables.sources import open_source
from bayesreg.verification.cross_check import verify
from bayesreg.verification.health import health_of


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
    check_kind(model, Model, "The first argument", "a Model, like Model('y ~ x')")
    check_kind(path, str | os.PathLike, "path", "the name of the HTML file to write")
    check_kind(title, str | None, "title=", "the page's heading, as text")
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
            # A page is for passing on, so it has no labels of rows and no folders.
            anonymous = Draws(model, replace(sampled, rows=sampled.rows.anonymous()))
            try:
                fit = model.fit(data, target, weights=weights, tolerance=tolerance)
            except BayesregError as error:  # The sampler took these rows, so it goes on alone.
                fit, verdict, health = None, None, health_of(sampled)
                message = (
                    f"No cross-check exists, since fit refuses this model: “{error}” The "
                    f"sampler's own diagnostics were checked instead. {health.message}"
                )
            if fit:
                verdict = verify(fit, anonymous)
                health, message = verdict.health, verdict.message
            context = Context(anonymous, fit, source, focus)
            findings = advise(context.residuals)
        for file, name in files.items():
            warnings = [each.replace(name, file.name) for each in warnings]
        status = verdict.status if verdict else "unchecked"
        found = Report(status, message, verdict, findings, tuple(warnings), path, health)
        names = [file.name for file in files]
        temporary.write_text(render(context, found, title, names), encoding="utf-8")
    return found


def _checked_focus(model: Model, focus: Any) -> tuple[str, ...]:
    formula = parsed_formula(model)
    names = tuple(focus) if isinstance(focus, list | tuple) else () if focus is None else (focus,)
    terms = [*formula.terms, *([bar.grouping] for bar in formula.bars)] if formula else []
    inputs = sorted(columns_read(factor for term in terms for factor in term))
    for name in names:
        if name not in inputs:
            raise no_such("input", name, inputs, "Give focus= inputs of the formula's terms.")
    return names
