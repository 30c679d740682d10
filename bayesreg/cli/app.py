"""The list of commands, as a Typer application."""

from typing import Annotated, Any

import typer

from bayesreg import __version__
from bayesreg.cli import answering, checking, comparing, point_estimates, posteriors, predicting
from bayesreg.cli.options import with_groups_as_flags
from bayesreg.cli.terminal import guarded, say

_COMMANDS = (
    posteriors.fit,
    posteriors.sample,
    checking.verify,
    checking.report,
    predicting.predict,
    posteriors.update,
    posteriors.merge,
    answering.means,
    answering.differences,
    answering.slopes,
    answering.group_effects,
    answering.smooth_curve,
    answering.invert,
    answering.optimum,
    answering.derive,
    answering.suggest,
    answering.residuals,
    answering.loo,
    comparing.compare,
    checking.calibrate,
    point_estimates.least_squares,
    point_estimates.penalized,
)

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
# A reading or an expression may begin with a minus sign, which must not make it a flag.
_SIGNED: dict[str, Any] = {"ignore_unknown_options": True}
_SETTINGS: dict[object, dict[str, Any]] = {
    answering.invert: _SIGNED,
    answering.derive: _SIGNED | {"help_option_names": ["--help"]},  # Or -height would ask for help.
}
for _command in _COMMANDS:
    app.command(context_settings=_SETTINGS.get(_command))(guarded(with_groups_as_flags(_command)))


def _show_version(asked: bool) -> None:
    if asked:
        say(f"bayesreg {__version__}")
        raise typer.Exit


@app.callback(epilog="Exit codes: 0 done or agree, 1 disagree, 2 bad input, 3 inconclusive.")
def _overview(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Bayesian linear, mixed and additive models, solved exactly and checked by MCMC.

    Fit a formula to a table and save the fit. Then ask it questions, or write a report:

    \b
    bayesreg fit "y ~ x + site + (1 | batch)" table.csv --save y.fit
    bayesreg predict y.fit new.csv --keep x
    bayesreg differences y.fit site
    bayesreg report "y ~ smooth(x)" table.csv --out y.html
    """
