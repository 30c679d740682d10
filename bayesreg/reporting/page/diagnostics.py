"""Pictures of the posterior: against the prior, against the data, and as the chains found it."""

import numpy as np
from scipy import special

from bayesreg.common.arrays import Floats
from bayesreg.reporting.page.charts import BLUE, GREY, INK, LINES, ORANGE, Axis, Chart, Gallery
from bayesreg.reporting.subject import Subject
from bayesreg.specification.priors.hyperparameters import Unknowns
from bayesreg.specification.priors.simulate import observation_model, prior_draws

_REPLICATES = 25
_MOST_UNKNOWNS = 6
_MOST_PRIOR_NUMBERS = 10**7  # Draws times coefficients.
_MOST_TRACED = 500  # Draws of one chain.
_LEAST_DRAWS = 20
_LEAST_ROWS = 5
_WIDEST = 1e3  # How far a window follows a vague prior, in multiples of the posterior's size.
_VAST = 1e150  # A vague prior's draws can overflow.
_SHARES = np.linspace(0, 1, 81)
_SHARE_BELOW = Axis("share below", (-0.02, 1.02))
_DENSITY = Axis(marked=False)  # Its height tells the reader nothing.


def densities(subject: Subject) -> Gallery:
    charts = []
    for name in subject.featured(_MOST_UNKNOWNS):
        values, chart = subject.chains[name].ravel(), Chart(name, y=_DENSITY)
        # Both must be in view, even if they disagree.
        exact = _one(subject, subject.residuals.draws, name)
        ends = np.array([np.quantile(each, [0.003, 0.997]) for each in (values, exact)])
        low, high = ends.min(), max(ends.max(), ends.min() + 1e3 * np.spacing(abs(ends.min())))
        counts, edges = np.histogram(values, np.linspace(low, high, 41))
        chart.band(np.repeat(edges, 2)[1:-1], 0, np.repeat(counts / len(values), 2), ORANGE, 0.4)
        if subject.fit:
            shares = np.diff(subject.exact(name, len(edges)).cdf(edges))
            chart.lines((edges[1:] + edges[:-1]) / 2, shares, BLUE)
        charts.append(chart)
    if not subject.fit:
        return Gallery("The draws", "Histograms of the sampler's draws of some unknowns.", charts)
    reading = (
        "The blue line is the exact posterior, and the orange histogram is the sampler's draws. "
        "The two were worked out separately, and should match but for the histogram's jitter."
    )
    if len(subject.chains) > len(charts):
        reading += " Only some of the unknowns that were tested are drawn."
    return Gallery("Exact densities over the draws", reading, charts)


def chains(subject: Subject, slowest: list[str]) -> list[Gallery]:
    """Trace and rank plots of the unknowns named."""
    diverging = subject.draws.sampler_stats["diverging"][: len(LINES)]
    count, length = diverging.shape
    if length < _LEAST_DRAWS:
        return []
    traces, ranks = [], []
    traced = np.arange(0, length, -(-length // _MOST_TRACED))
    for name in slowest:
        values = subject.chains[name][:count]
        trace, rank = Chart(name, Axis("draw")), Chart(name, Axis("share of all the draws"))
        rank.zero_line()
        for chain, colour in zip(values, LINES, strict=False):
            trace.lines(traced, chain[traced], colour, 0.6, 0.7)
            below = np.searchsorted(np.sort(chain), np.quantile(values, _SHARES), "right") / length
            rank.lines(_SHARES, below - _SHARES, colour, 1.2)
        trace.dots(np.nonzero(diverging)[1], values[diverging], INK, 5)
        traces.append(trace)
        ranks.append(rank)
    of_traces = (
        "The sampler's path through the unknowns that it explored most slowly. Each colour is one "
        "independent run, or chain. Together they should form an even band, with no drift and no "
        "flat stretch."
    )
    if diverging.any():
        of_traces += " Black dots are divergences: steps at which the sampler lost its way."
    of_ranks = (
        "How much more of one chain lies below each value than of all the chains together. The "
        "lines should wander about zero. One that arches far from the rest is a chain that keeps "
        "to a region of its own."
    )
    galleries = [Gallery("Traces", of_traces, traces), Gallery("Ranks", of_ranks, ranks)]
    return galleries if count > 1 else galleries[:1]


def prior_and_posterior(subject: Subject) -> Gallery:
    title = "Prior against posterior"
    if not subject.draws.resolved_priors.proper:
        return Gallery(title, "A flat prior cannot be drawn from, so there is nothing to show.", [])
    names, charts = subject.draws.names, []
    prior = _prior(subject, int(np.clip(_MOST_PRIOR_NUMBERS // len(names), 50, 2_000)))
    for name in subject.featured(_MOST_UNKNOWNS):
        before, after = _one(subject, prior, name), subject.chains[name].ravel()
        chart = Chart(name, Axis(limits=_window(before, after)), _SHARE_BELOW)
        chart.lines(_quantiles(before), _SHARES, GREY)
        chart.lines(_quantiles(after), _SHARES, BLUE)
        charts.append(chart)
    reading = (
        "The probability that an unknown lies below each value, before the data (the prior, in "
        "grey) and after (the posterior, in blue). A steep blue step means that the data decided. "
        "If the lines coincide, the prior did. If the step lies beyond the grey line's rise, the "
        "prior did not expect it."
    )
    return Gallery(title, reading, charts)


def predictive(subject: Subject) -> Gallery:
    title, draws = "Simulated data beside the real", subject.draws
    if len(subject.rows) < _LEAST_ROWS:
        return Gallery(title, "There are too few rows to draw a distribution.", [])
    rng = np.random.default_rng(draws.seed)
    some = rng.choice(draws.draw_count, _REPLICATES)
    posterior = {name: values[some] for name, values in draws.pooled.items()}
    charts = [_replicates(subject, posterior, "Posterior", BLUE, rng), _pit(subject)]
    reading = (
        "Black is the distribution of the observed response, and each pale line is that of a data "
        "set simulated from the model. After fitting, black should look like one of them"
    )
    if draws.resolved_priors.proper:
        charts.insert(0, _replicates(subject, _prior(subject, _REPLICATES), "Prior", GREY, rng))
        reading += "; before fitting, it need only lie among them"
    reading += (
        ". The last chart asks whether 10% of the rows fall below their predicted 10% point, 20% "
        "below their 20% point, and so on. It should keep to the shade. Down and then up means "
        "that the intervals are too wide for most rows; up and then down, too narrow."
    )
    return Gallery(title, f"{reading} {subject.subsample}", charts)


def _replicates(
    subject: Subject, unknowns: Unknowns, stage: str, colour: str, rng: np.random.Generator
) -> Chart:
    rows, priors = subject.rows, subject.draws.resolved_priors
    with np.errstate(all="ignore"):
        simulated = observation_model(priors, rows, unknowns).simulate(rng)
    along = Axis(subject.response, _window(simulated, rows.target))
    when = "before fitting" if stage == "Prior" else "after fitting"
    chart = Chart(f"{stage} predictive", along, _SHARE_BELOW, when)
    chart.lines(_quantiles(simulated), _SHARES, colour, 0.8, 0.55)
    chart.lines(_quantiles(rows.target), _SHARES, INK)
    return chart


def _pit(subject: Subject) -> Chart:
    pit = np.sort(special.ndtr(subject.residuals.scores[subject.shown]))
    along = Axis("predicted share below", (0, 1))
    chart = Chart("LOO-PIT", along, Axis("actual less predicted"))
    chart.note = "each row predicted without itself"
    # About one such line in twenty strays beyond three of its standard errors somewhere.
    reach = 3 * np.sqrt(_SHARES * (1 - _SHARES) / len(pit))
    chart.band(_SHARES, -reach, reach, BLUE, 0.1)
    chart.zero_line()
    chart.lines(_SHARES, np.searchsorted(pit, _SHARES, "right") / len(pit) - _SHARES, BLUE)
    return chart


def _prior(subject: Subject, count: int) -> dict[str, Floats]:
    with np.errstate(all="ignore"):
        return prior_draws(
            subject.draws.resolved_priors, count, np.random.default_rng(subject.draws.seed)
        )


def _one(subject: Subject, draws: Unknowns, name: str) -> Floats:
    """The draws of one coefficient, or of another unknown."""
    names = subject.draws.names
    return draws["w"][:, names.get_loc(name)] if name in names else draws[name]


def _finite(values: Floats) -> Floats:
    return np.clip(np.nan_to_num(values), -_VAST, _VAST)


def _quantiles(values: Floats) -> Floats:
    """At each of `_SHARES`, along the last axis."""
    return np.quantile(_finite(values), _SHARES, axis=-1).T


def _window(broad: Floats, kept: Floats) -> tuple[float, float]:
    """A range that holds the bulk of `broad`, and nearly all of `kept`."""
    low, high = np.quantile(kept, [0.001, 0.999])
    reach = _WIDEST * max(abs(low), abs(high)) or _VAST
    first, last = np.clip(np.quantile(_finite(broad), [0.03, 0.97]), -reach, reach)
    low, high = min(low, first), max(high, last)
    margin = 0.03 * (high - low)
    return low - margin, high + margin
