"""Simulation-based calibration: does an engine's posterior hold the truth as often as it says?

Draw the unknowns from the prior, simulate responses and refit. If the engine is right, the rank of
each true value among the posterior draws is uniform. The log-likelihood of all the rows is ranked
too: it shows faults in the dependence, and an engine that ignores the data.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.common.arrays import Floats, Integers
from bayesreg.common.display import Parts, Printable
from bayesreg.common.limits import MAX_MAGNITUDE
from bayesreg.common.progress import bar
from bayesreg.common.validation import check_choice, check_count, check_kind, whole
from bayesreg.errors import BayesregError
from bayesreg.exact.correlation.residuals import total_log_likelihood
from bayesreg.exact.propagation.solution import propagate
from bayesreg.exact.propagation.target import distinct
from bayesreg.exact.solution import solve
from bayesreg.exact.summary.summary import summarise
from bayesreg.mcmc.options import Options, settled_seed
from bayesreg.model import Model, prepare
from bayesreg.specification.description import obstacle_to_exact
from bayesreg.specification.priors.hyperparameters import Unknowns
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Rows
from bayesreg.specification.simulate import prior_draws

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LEVEL = 0.001  # The chance that a correct engine fails, over all quantities together.
_DRAWS = 99  # The truth is ranked among these.
_THINNING = 10  # Ranks are uniform only among draws that are close to independent.
_AIM = 0.04  # The error of a refit that is not Gaussian, in sds. Ranks show no smaller one.
_FARTHEST = 20  # How far a simulated response may be from the real mean, on the link's scale.
_MOST_ROWS = 1_000_000
_TUNE = 200
_PANELS = 12


@dataclass(frozen=True, eq=False, repr=False)
class Calibration(Printable):
    """The outcome of `calibrate`.

    `ranks` has a row for each simulation and a column for each quantity: the share of the
    posterior draws below the true value, with ties broken at random, so that it is uniform on
    (0, 1). `divergent` counts the refits that had a divergence. `from_data` says whether the
    priors or the basis, which were held fixed, came from the data.
    """

    ranks: pd.DataFrame
    engine: str
    seed: int
    from_data: bool
    divergent: int = 0

    @property
    def simulations(self) -> int:
        return len(self.ranks)

    @property
    def passed(self) -> bool:
        """A correct engine fails once in 1,000 runs at most."""
        return bool(self.table["passed"].all())

    @property
    def table(self) -> pd.DataFrame:
        """For each quantity, how often its central intervals held the truth, and the rank test.

        `p_value` is not adjusted for the number of quantities; `passed` is. `fault` says what is
        wrong with the posterior where it failed.
        """
        ranks = self.ranks.to_numpy()
        tests = _tests(ranks)
        p_value = np.minimum(len(tests.columns) * tests.min(axis=1).to_numpy(), 1)
        passed = p_value >= _LEVEL / ranks.shape[1]
        columns = {f"coverage_{n}": (np.abs(ranks - 0.5) < n / 200).mean(axis=0) for n in (50, 90)}
        # A shift or a wrong spread also moves Kolmogorov's distance, and is the plainer cause.
        plain = tests.drop(columns="misshapen")
        explained = len(tests.columns) * plain.min(axis=1) < _LEVEL / ranks.shape[1]
        fault = np.where(passed, "", np.where(explained, plain.idxmin(axis=1), "misshapen"))
        columns |= {"p_value": p_value, "passed": passed, "fault": fault}
        return pd.DataFrame(columns, self.ranks.columns.rename("quantity"))

    @property
    def message(self) -> str:
        """The outcome in words."""
        table = self.table.sort_values("p_value", kind="stable")
        engine = "The exact engine" if self.engine == "exact" else "The sampler"
        if self.passed:
            text = (
                f"{engine} passed: in {self.simulations:,} simulations, the intervals of all "
                f"{len(table)} quantities held the true values as often as they should."
            )
        else:
            failed = table[~table["passed"]]
            text = (
                f"{engine} failed for {len(failed)} of {len(table)} quantities in "
                f"{self.simulations:,} simulations. At worst, the posterior of {failed.index[0]} "
                f"is {failed['fault'].iloc[0]}: its 90% interval held the truth "
                f"{failed['coverage_90'].iloc[0]:.0%} of the time."
            )
        if self.divergent:
            text += f" {self.divergent:,} of the refits had divergences."
        if self.from_data:
            text += " The default priors or the basis came from the data, and were held fixed."
        return text

    def plot(self) -> "Figure":
        """Each quantity's ECDF of ranks, less the uniform one. Past 12, the worst are drawn.

        A calibrated curve is inside the band at 99% of its points. A hump means that the
        posterior is too high and a dip too low; a hump and then a dip, that it is too narrow.
        """
        from matplotlib import pyplot
        from scipy.stats import binom

        table, count, levels = self.table, self.simulations, np.linspace(0, 1, 201)
        shown = np.sort(np.argsort(table["p_value"].to_numpy(), kind="stable")[:_PANELS])
        down = -(-len(shown) // 4)
        across = -(-len(shown) // down)
        figure = pyplot.figure(figsize=(2.6 * across + 1, 2 * down + 0.8), layout="constrained")
        low, high = np.array(binom.interval(0.99, count, levels)) / count - levels
        ax = None
        for place, column in enumerate(shown, 1):
            ax, row = figure.add_subplot(down, across, place, sharey=ax), table.iloc[column]
            ecdf = np.searchsorted(np.sort(self.ranks.iloc[:, column]), levels) / count
            ax.fill_between(levels, low, high, color="0.88", linewidth=0)
            ax.plot(levels, ecdf - levels, color="C0" if row["passed"] else "C3")
            title = f"{row.name}: {row['fault']}" if row["fault"] else row.name
            ax.set_title(title, fontsize="medium", parse_math=False)
            ax.set(xlim=(0, 1), xticks=[0, 0.5, 1])
            ax.tick_params(labelleft=place % across == 1 or across == 1)
        figure.supxlabel("rank of the truth among the draws", fontsize="medium")
        figure.supylabel("ECDF − uniform", fontsize="medium")
        return figure

    def _display_parts(self) -> Parts:
        table = self.table.rename_axis(None)
        text = {f"{n}% covers": table[f"coverage_{n}"].map("{:.0%}".format) for n in (50, 90)}
        text |= {"p": table["p_value"].map("{:.2g}".format), "": table["fault"].replace("", "ok")}
        return self.message, pd.DataFrame(text), [], {}


def _tests(ranks: Floats) -> pd.DataFrame:
    """p-values for each quantity, by fault. Each holds for any number of simulations.

    The ranks' normal scores have a normal sum and a χ² scatter. Kolmogorov's distance is
    there for any other departure.
    """
    count, scores = len(ranks), special.ndtri(ranks)
    shift, squares = scores.sum(axis=0) / np.sqrt(count), count * scores.var(axis=0)
    gaps = np.sort(ranks, axis=0) - (np.arange(count)[:, None] + 0.5) / count
    distance = np.abs(gaps).max(axis=0) + 0.5 / count
    return pd.DataFrame(
        {
            "too high": special.ndtr(shift),
            "too low": special.ndtr(-shift),
            "too narrow": special.chdtrc(count - 1, squares),
            "too wide": special.chdtr(count - 1, squares),
            "misshapen": 2 * special.smirnov(count, distance),
        }
    )


def calibrate(
    model: Model,
    data: Any,
    target: Any = None,
    *,
    weights: Any = None,
    engine: str | None = None,
    simulations: int = 200,
    seed: int | None = None,
    progress: bool = True,
) -> Calibration:
    """Test an engine on responses simulated from the model's own prior, at the data's inputs.

    Each simulation draws the unknowns from the prior, simulates t, refits, and ranks the truth
    among 99 posterior draws. The priors and the basis stay as `data` settled them. This tests
    the computation, and says nothing of whether the model suits the real responses.

    Args:
        engine: "exact" or "mcmc". By default it is exact if the model has an exact posterior.
        simulations: With 200, a posterior that is off by half an sd or 30% too narrow fails.
        seed: Makes the result repeatable. Without one, the result's `seed` is a fresh one.
        progress: Whether to show a bar on standard error, if that is a terminal.

    >>> import bayesreg as br
    >>> model = br.Model("y ~ x", prior=br.Normal(sd=1), noise=br.Known(sd=1))
    >>> br.calibrate(model, {"x": [0, 1, 2], "y": [1, 3, 4]}, simulations=50, seed=1).passed
    True
    """
    check_kind(model, Model, "The first argument", "a Model, like Model('y ~ x')")
    check_choice(engine, (None, "exact", "mcmc"), "engine")
    simulations, seed = whole(simulations, "simulations", 10, 1_000_000), settled_seed(seed)
    if (obstacle := obstacle_to_exact(model)) and engine == "exact":
        raise BayesregError(f"{obstacle} has no exact posterior. Calibrate the mcmc engine.")
    design, rows, resolved = prepare(model, data, target, weights)
    engine = engine or ("mcmc" if obstacle else "exact")

    ranks, divergent, columns = [], 0, design.layout.tested_columns
    with bar("Calibrating", simulations, progress) as advance:
        for number, rng in enumerate(np.random.default_rng(seed).spawn(simulations)):
            truth, simulated = _simulated(resolved, rows, rng)
            if engine == "exact":
                drawn = _fitted(resolved, simulated, rng)
            else:  # The identity with the PyMC model costs more than a refit, and once is enough.
                drawn, diverged = _sampled(resolved, simulated, rng, identity=number == 0)
                divergent += diverged
            true, values = (_quantities(resolved, simulated, columns, x) for x in (truth, drawn))
            below, tied = (values < true.iloc[0]).sum(), (values == true.iloc[0]).sum()
            ranks.append((below + (tied + 1) * rng.random(len(below))) / (len(values) + 1))
            advance()
    from_data = resolved.from_data or bool(design.placements)
    table = pd.DataFrame(ranks).rename_axis("simulation")
    return Calibration(table, engine, seed, from_data, divergent)


def _simulated(
    resolved: ResolvedModel, rows: Rows, rng: np.random.Generator
) -> tuple[Unknowns, Rows]:
    """Unknowns from the prior, and the rows with a response that those give.

    Responses that overflow a link are drawn again. A choice by the response alone biases no rank.
    """
    likelihood, counts = resolved.likelihood, rows.response.counts
    typical = likelihood.typical_eta(rows.response) if rows else 0
    if counts is not None:  # Each of the rows that one stands for has a response of its own.
        check_count(int(counts.sum()), _MOST_ROWS, "rows, with counts=", "Calibrate fewer.")
        once = replace(rows, response=replace(rows.response, counts=None))
        rows = once.take(np.repeat(np.arange(len(rows)), counts.astype(int)))
    for _ in range(1 if likelihood.has_noise else 100):
        with np.errstate(all="ignore"):
            truth = prior_draws(resolved, 1, rng)
            values = resolved.observations(rows, truth).simulate(rng)[0]
            response = rows.response.recording(values)
            sizes = np.abs(likelihood.rough_eta(response) - typical)
        if likelihood.has_noise or (sizes < _FARTHEST).all():
            break
    else:
        values = np.array([np.inf])
    if not all((np.abs(each) < MAX_MAGNITUDE).all() for each in (values, *truth.values())):
        raise BayesregError(
            "The priors are so vague that the simulations overflow. Calibrate with narrower ones, "
            "such as the defaults."
        )
    rows = replace(rows, response=response)
    return truth, rows if counts is None else distinct(rows)


def _fitted(resolved: ResolvedModel, rows: Rows, rng: np.random.Generator) -> Unknowns:
    if resolved.is_gaussian:
        return solve(summarise(rows), resolved).draw(_DRAWS, rng)
    summary, seed = summarise(rows, keep_rows=True), int(rng.integers(2**63))
    draws = propagate(summary, resolved, seed=seed, aim=_AIM).draws
    return {name: values[:_DRAWS] for name, values in draws.items()}


def _sampled(
    resolved: ResolvedModel, rows: Rows, rng: np.random.Generator, identity: bool
) -> tuple[Unknowns, bool]:
    """Draws that are nearly independent, and whether any diverged."""
    from bayesreg.mcmc.sampling import sample

    seed = int(rng.integers(2**63))
    options = Options(seed=seed, draws=_DRAWS * _THINNING, tune=_TUNE, chains=1, identity=identity)
    posterior, stats, _ = sample(resolved, rows, options)
    return {name: x[0, ::_THINNING] for name, x in posterior.items()}, stats["diverging"].any()


def _quantities(
    resolved: ResolvedModel, rows: Rows, columns: Integers, unknowns: Unknowns
) -> pd.DataFrame:
    """What is ranked, in each draw. Of w, that is only some `columns`."""
    w, joint = unknowns["w"], total_log_likelihood(resolved, rows, unknowns)
    coefficients = {resolved.names[j]: w[:, j] for j in columns}
    return pd.DataFrame(coefficients | resolved.scalars(unknowns) | {"(log-likelihood)": joint})
