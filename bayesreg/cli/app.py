"""The list of commands."""

import click

from bayesreg import __version__
from bayesreg.cli import answering, checking, fitting
from bayesreg.cli.terminal import Program

# Each command, with the rest of an example for its help.
_EXAMPLES = {
    fitting.fit: '"y ~ x + site + (1 | batch)" table.csv --save y.fit',
    fitting.sample: "model.toml --seed 1 --save draws.fit",
    checking.verify: '"y ~ x + site" table.csv --seed 1',
    checking.report: '"y ~ smooth(x)" table.csv --out y.html',
    answering.predict: "y.fit new.csv --keep x --out predicted.csv",
    fitting.update: "y.fit more.csv --save y.fit",
    fitting.merge: "north.fit south.fit --save both.fit",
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
    checking.compare: '"y ~ x" "y ~ smooth(x)" table.csv',
    checking.calibrate: "model.toml --seed 1 --out ranks.png",
    fitting.least_squares: '"y ~ x + site" table.csv',
    fitting.penalized: '"y ~ ." table.csv --q 1',
}


@click.group(
    cls=Program,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit codes: 0 done or agree, 1 disagree, 2 bad input, 3 inconclusive.",
)
@click.version_option(__version__, message="%(prog)s %(version)s")
def app() -> None:
    """Bayesian linear, mixed and additive models, solved exactly and checked by MCMC.

    Fit a formula to a table and save the fit. Then ask it questions, or write a report:

    \b
    bayesreg fit "y ~ x + site + (1 | batch)" table.csv --save y.fit
    bayesreg fit "died ~ dose" table.csv --likelihood binomial
    bayesreg predict y.fit new.csv --keep x
    bayesreg differences y.fit site
    bayesreg report "y ~ smooth(x)" table.csv --out y.html
    """


for _command, _example in _EXAMPLES.items():
    _command.epilog = f"\b\nExample: bayesreg {_command.name} {_example}"
    app.add_command(_command)
