"""The commands that judge: verify, report and calibrate."""

from typing import Annotated

import bayesreg as br
from bayesreg.cli import inputs
from bayesreg.cli import options as o
from bayesreg.cli.pictures import Picture, check_picture, save_picture
from bayesreg.cli.terminal import Code, say_either
from bayesreg.posterior.accuracy import TOLERANCE

_CODES = {"agree": Code.DONE, "disagree": Code.DISAGREE, "inconclusive": Code.INCONCLUSIVE}


def verify(
    *,
    as_json: o.AsJson = False,
    tolerance: o.Tolerance = TOLERANCE,
    sampling: o.Sampling,
    problem: inputs.Problem,
) -> Code:
    """Solve exactly and by MCMC, and say whether the two agree."""
    stated, source = problem.open()
    if obstacle := stated.obstacle_to_exact():
        raise br.BayesregError(
            f"{obstacle} has no exact posterior to verify against. Use sample or report."
        )
    fit = stated.fit(source, tolerance=tolerance)
    draws = stated.sample(source, **sampling.given)
    verdict = br.verify(fit, draws)
    record = {**verdict.to_dict(), "seed": draws.seed}
    say_either(as_json, record, repr(verdict), f"Seed {draws.seed}.")
    return _CODES[verdict.status]


def report(
    *,
    out: Annotated[str, o.flag("FILE", "The .html page to write.")],
    title: Annotated[str | None, o.flag("TEXT", "The page's heading.")] = None,
    focus: Annotated[list[str] | None, o.flag("INPUT", "An input to lead the page with.")] = None,
    as_json: o.AsJson = False,
    tolerance: o.Tolerance = TOLERANCE,
    sampling: o.Sampling,
    problem: inputs.Problem,
) -> Code:
    """Write a web page of findings, checks and the verdict."""
    stated, source = problem.open(out)
    written = br.report(
        stated, source, out, title=title, focus=focus, tolerance=tolerance, **sampling.given
    )
    say_either(as_json, written.to_dict(), repr(written))
    return _CODES.get(written.status, Code.DONE if written.healthy else Code.INCONCLUSIVE)


def calibrate(
    *,
    engine: Annotated[str | None, o.flag("exact|mcmc", "By default, exact if it can be.")] = None,
    simulations: Annotated[int, o.flag("N", "How many responses to simulate and fit.")] = 200,
    seed: o.Seed = None,
    out: Picture = None,
    as_json: o.AsJson = False,
    problem: inputs.Problem,
) -> Code:
    """Test the computation on data simulated from the prior."""
    check_picture(out)
    stated, source = problem.open(out)
    found = br.calibrate(stated, source, engine=engine, simulations=simulations, seed=seed)
    save_picture(found, out)
    names = ("passed", "message", "engine", "simulations", "divergent", "seed", "table")
    say_either(as_json, {x: getattr(found, x) for x in names}, repr(found), f"Seed {found.seed}.")
    return Code.DONE if found.passed else Code.DISAGREE
