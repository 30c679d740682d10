"""The list of commands, as a Typer application."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

from bayesreg import __version__
from bayesreg.cli import answering, checking, comparing, point_estimates, posteriors, predicting
from bayesreg.cli.options import with_groups_as_flags
from bayesreg.cli.terminal import guarded, say

# Each command, with the rest of an example for its help.
_COMMANDS: dict[Callable[..., Any], str] = {
    posteriors.fit: '"y ~ x + site + (1 | batch)" table.csv --save y.fit',
    posteriors.sample: "model.toml --seed 1 --save draws.fit",
    checking.verify: '"y ~ x + site" table.csv --seed 1',
    checking.report: '"y ~ smooth(x)" table.csv --out y.html',
    predicting.predict: "y.fit new.csv --keep x --out predicted.csv",
    posteriors.update: "y.fit more.csv --save y.fit",
    posteriors.merge: "north.fit south.fit --save both.fit",
    answering.means: "y.fit site --at x=10",
    answering.differences: "y.fit treatment --by site",
    answering.slopes: "y.fit x --by site",
    answering.group_effects: "y.fit batch",
    answering.variance_shares: "y.fit",
    answering.heterogeneity: "studies.fit",
    answering.smooth_curve: 'y.fit "smooth(x)" --out curve.csv',
    answering.invert: "y.fit x 0.42 0.57 --replicates 3",
    answering.optimum: "y.fit time heat --within time=60..90",
    answering.derive: 'y.fit "-Intercept / x"',
    answering.suggest: "y.fit candidates.csv --n 3",
    answering.residuals: "y.fit table.csv --whitened",
    answering.loo: "y.fit table.csv --leave-out batch",
    comparing.compare: '"y ~ x" "y ~ smooth(x)" table.csv',
    checking.calibrate: "model.toml --seed 1 --out ranks.png",
    point_estimates.least_squares: '"y ~ x + site" table.csv',
    point_estimates.penalized: '"y ~ ." table.csv --q 1',
}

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
for _command, _example in _COMMANDS.items():
    app.command(
        context_settings=_SETTINGS.get(_command),
        epilog=f"\b\nExample: bayesreg {_command.__name__.replace('_', '-')} {_example}",
    )(guarded(with_groups_as_flags(_command)))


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
    bayesreg fit "died ~ dose" table.csv --likelihood binomial
    bayesreg predict y.fit new.csv --keep x
    bayesreg differences y.fit site
    bayesreg report "y ~ smooth(x)" table.csv --out y.html
    """
