"""Measure how often the verdict is wrong, on real NUTS runs at default settings.

    python benchmarks/verdict.py [--runs 300] [--first 0] [PART ...]

It prints Markdown tables, and every run that went wrong on standard error. The NIST and
posteriordb cases need BAYESREG_REFERENCE_DATA.
"""

import argparse
import json
import os
import sys
import warnings
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import xarray as xr
from families import GAUSSIAN, SAMPLED_ONLY, grouped_table
from likelihood_families import LIKELIHOODS, with_responses
from measure import ROOT
from scipy.sparse import diags_array

import bayesreg as br
from bayesreg.exact.propagation.target import Target
from bayesreg.mcmc import sampling
from bayesreg.mcmc.compiled.density import Family
from bayesreg.mcmc.coordinates import system
from bayesreg.model import prepare
from bayesreg.results.result import posterior_of
from bayesreg.specification.description import obstacle_to_exact
from bayesreg.verification.identity import sampled_identity

STATUSES = ("agree", "disagree", "inconclusive")
ROWS = (5, 8, 15, 40, 200, 2_000, 100_000)
COLUMNS = (1, 2, 3, 4, 5, 6, 8, 10, 14, 20, 40, 100)
BASES = ("linear", "polynomial", "gaussian", "sigmoid", "spline")
COEFFICIENT_PRIORS = (
    None,
    br.Normal(sd=3),
    br.Normal(mean=0.5, precision=2),
    br.ScaledNormal(sd=4),
    br.Flat(),
    br.Normal(sd=br.HalfNormal(2)),
)
NOISE_PRIORS = (
    None,
    br.Known(sd=0.5),
    br.GammaPrecision(2, 0.5),
    br.HalfNormal(2),
    br.HalfCauchy(1),
    br.HalfStudentT(4, 1),
    br.Exponential(scale=1),
    br.Flat(),
    br.Jeffreys(),
)


def random_table(rng, rows, inputs):
    """Correlated inputs x0, x1, …, a response y that bends with x0, and row weights."""
    x = 0.8 * rng.normal(size=(rows, 1)) + 0.6 * rng.normal(size=(rows, inputs)) + 1
    table = pd.DataFrame(x).add_prefix("x")
    curve = np.sin(x[:, 0]) + x @ rng.normal(size=inputs) / np.sqrt(inputs)
    return table.assign(y=curve + 0.5 * rng.normal(size=rows), weight=rng.uniform(0.5, 2, rows))


def random_case(seed):
    """A label, a model without groups, its data and its fit. Improper ones are passed over."""
    rng = np.random.default_rng(seed)
    rows, columns = ROWS[seed % len(ROWS)], COLUMNS[seed % len(COLUMNS)]
    while True:
        basis = rng.choice(BASES) if 5 <= columns <= 20 else "linear"
        if basis == "polynomial" and columns > 10:
            continue
        terms = [f"x{j}" for j in range(columns - 1)]
        terms = terms if basis == "linear" else [f"{basis}(x0, {columns - 1})"]
        data = random_table(rng, rows, max(len(terms), 1))
        try:
            model = br.Model(
                f"y ~ {' + '.join(['1', *terms])}",
                prior=COEFFICIENT_PRIORS[rng.integers(len(COEFFICIENT_PRIORS))],
                noise=NOISE_PRIORS[rng.integers(len(NOISE_PRIORS))],
                weights="weight" if rng.random() < 0.2 else None,
            )
            return f"{rows:,} rows", model, data, model.fit(data)
        except br.BayesregError:
            continue


def structured_case(seed):
    """The same for each kind of group, smooth and noise in turn, with default priors."""
    rng = np.random.default_rng(seed)
    name, model = list(GAUSSIAN.items())[seed % len(GAUSSIAN)]
    data = grouped_table(rng, *[(40, 4), (90, 8), (150, 20)][seed % 3])
    return name, model, data, model.fit(data)


def likelihood_case(seed):
    """The same for each likelihood in turn."""
    rng = np.random.default_rng(seed)
    name, model = list(LIKELIHOODS.items())[seed % len(LIKELIHOODS)]
    data = with_responses(rng, grouped_table(rng, *[(40, 4), (90, 8), (150, 20)][seed % 3]))
    return name, model, data, model.fit(data)


def as_tree(posterior):
    """Bare draws, so that nothing but the comparison can find a fault."""
    dims = ("chain", "draw", "term")
    variables = {name: (dims[: x.ndim], x) for name, x in posterior.items()}
    return xr.DataTree.from_dict({"posterior": xr.Dataset(variables)})


def planted(fit, draws, rng):
    """Each fault that can be planted in these draws, and the draws with it."""
    sampled = posterior_of(draws)
    posterior = {"w": sampled.unknowns["w"]} | sampled.resolved.scalars(sampled.unknowns)
    w, sd = posterior["w"], fit.summary()["sd"]
    sign, j = rng.choice([-1, 1]), rng.integers(w.shape[-1])

    def with_column(column, values):
        changed = w.copy()
        changed[..., column] = values
        return posterior | {"w": changed}

    if np.isfinite(sd.iloc[j]):
        mean = fit.mean.iloc[j]
        yield "One mean off by 0.15 sd", with_column(j, w[..., j] + sign * 0.15 * sd.iloc[j])
        yield "One sd off by 15%", with_column(j, mean + (1 + sign * 0.15) * (w[..., j] - mean))
    cov = fit.cov.to_numpy()
    correlations = np.nan_to_num(np.triu(np.abs(cov / np.sqrt(np.outer(*[np.diag(cov)] * 2))), 1))
    if correlations.max() > 0.7:
        k = correlations.max(axis=1).argmax()
        yield "A correlation above 0.7 lost", with_column(k, np.roll(w[..., k], 1, axis=0))
    if np.isfinite(sd.get("sigma", np.inf)):
        moved = posterior["sigma"] + sign * 0.15 * sd["sigma"]
        yield "σ off by 0.15 of its sd", posterior | {"sigma": moved}
    if others := [name for name in sd.index[w.shape[-1] :] if name != "sigma"]:
        name = others[rng.integers(len(others))]
        moved = posterior[name] + 0.15 * sd[name]
        yield "Another hyperparameter off by 0.15 of its sd", posterior | {name: moved}


def with_wider_priors(restated, factor):
    """Every coefficient's prior has its sd multiplied, and stays normalised."""
    prior_rows = np.arange(len(restated.target)) >= restated.observed
    shrink = np.where(prior_rows, 1 / factor, 1.0)
    return replace(
        restated,
        fixed_phi=shrink[:, None] * restated.fixed_phi,
        sparse=diags_array(shrink) @ restated.sparse,
        target=shrink * restated.target,
        constant=restated.constant + np.log(shrink).sum(),
    )


def with_other_hyperpriors(restated, family, **changes):
    entries = restated.layout.entry_priors
    if not any(entry.family == family for entry in entries):
        return None
    for place, entry in enumerate(entries):
        if entry.family == family:
            changed = {field: getattr(entry, field) + by for field, by in changes.items()}
            entries[place] = entry._replace(**changed)
    return restated


def with_a_row_uncounted(restated):
    if not restated.layout.log_sigma.any():  # Then the row adds log 1.
        return None
    return replace(restated, counts=restated.counts - (np.arange(len(restated.counts)) == 0))


def without_gaps(restated):
    spacing = restated.spacing
    closed = np.minimum(spacing.distances, 1)
    if np.array_equal(closed, spacing.distances):
        return None
    return replace(restated, spacing=spacing._replace(distances=closed))


def with_steeper_rows(restated):
    factor = np.where(np.arange(len(restated.target)) < restated.observed, 1.001, 1)
    return replace(restated, fixed_phi=factor[:, None] * restated.fixed_phi)


def tempered_fits():
    """While this lasts, `fit` has a fault: each likelihood is raised to the power 1.001."""
    correct = Target.log_likelihoods_at

    def tempered(*arguments):
        kernels = correct(*arguments)
        return lambda curve: 1.001 * kernels(curve)

    return patch.object(Target, "log_likelihoods_at", tempered)


# Each changes the sampler's own statement of a model, or gives None if it does not apply.
SAMPLER_FAULTS = {
    "Prior sds doubled": lambda restated: with_wider_priors(restated, 2),
    "Prior sds off by 0.1%": lambda restated: with_wider_priors(restated, 1.001),
    "σ's prior scale off by 1%": lambda restated: with_other_hyperpriors(
        restated, Family.LOG_GAMMA, centre=np.log(1.01)
    ),
    "A Beta prior's shapes off by 0.01": lambda restated: with_other_hyperpriors(
        restated, Family.LOGIT_BETA, shape=0.01, second=0.01
    ),
    "One row too few in the determinant": with_a_row_uncounted,
    "Gaps in a series closed up": without_gaps,
    "η off by 0.1% in the likelihood": with_steeper_rows,
}


def sampled_with_fault(fault, model, data, **options):
    """Draws from a sampler that has the fault, or None if the fault does not apply."""
    _, rows, resolved = prepare(model, data)
    if (faulty := fault(system.restate(resolved, rows))) is None:
        return None
    with patch.object(sampling, "restate", return_value=faulty):
        return model.sample(data, progress=False, **options)


def misstated(seed):
    """Each slip in a declaration: its name, the right model and data, and the wrong ones."""
    rng = np.random.default_rng(seed)
    rows, inputs = ROWS[seed % len(ROWS)], (1, 3, 9, 19)[seed % 4]
    data = random_table(rng, rows, inputs)
    formula = f"y ~ {' + '.join(data.columns[:inputs])}"
    model = br.Model(formula, prior=br.Normal(sd=3), noise=br.GammaPrecision(2, 0.5))
    slips = {
        "Prior sd off by 0.1%": ("prior", br.Normal(sd=3), br.Normal(sd=3.003)),
        "Known β off by 0.1%": ("noise", br.Known(precision=4), br.Known(precision=4.004)),
        "Precision taken for variance": ("prior", br.Normal(precision=2), br.Normal(sd=2**0.5)),
        "Gamma rate taken for scale": ("noise", model.noise, br.GammaPrecision(2, 1 / 0.5)),
        "Normal taken for ScaledNormal": ("prior", br.ScaledNormal(sd=3), br.Normal(sd=3)),
        "Row weights ignored": ("weights", "weight", None),
    }
    for name, (part, right, wrong) in slips.items():
        yield name, replace(model, **{part: right}), data, replace(model, **{part: wrong}), data
    yield "A row lost", model, data, model, data.drop(index=rng.integers(rows))


def hard_cases():
    """A name, a model and its data."""
    rng = np.random.default_rng(0)
    x = rng.uniform(size=200)
    curve = pd.DataFrame({"x": x, "y": np.sin(2 * np.pi * x) + 0.2 * rng.normal(size=200)})
    years = pd.DataFrame({"year": np.arange(1990, 2025), "y": rng.normal(size=35).cumsum()})
    wide = random_table(rng, 10, 40)
    flat = {"prior": br.Flat(), "noise": br.Jeffreys()}
    yield "Degree-9 raw polynomial", br.Model("y ~ polynomial(x, 9)"), curve
    yield "The same, flat priors", br.Model("y ~ polynomial(x, 9)", **flat), curve
    yield "30 overlapping Gaussians", br.Model("y ~ gaussian(x, 30, width=0.2)"), curve
    yield "41 columns, 10 rows", br.Model(f"y ~ {' + '.join(wide.columns[:40])}"), wide
    yield "An uncentred year", br.Model("y ~ year"), years
    yield "Its cubic, flat priors", br.Model("y ~ polynomial(year, 3)", **flat), years
    yield "A perfect fit", br.Model("y ~ x"), curve.assign(y=1 + 2 * x)
    yield "Three rows: Cauchy tails", br.Model("y ~ x", **flat), curve[:3]
    for file in sorted((ROOT / "models").glob("*.toml")):
        model, data = br.read_model(file)
        if not obstacle_to_exact(model):
            yield f"models/{file.name}", model, data


def nist_cases(folder):
    for name, case in json.loads((folder / "certified.json").read_text()).items():
        data = pd.read_csv(folder / f"{name}.csv")
        terms = f"polynomial(x, {case['degree']})" if case["degree"] else "+".join(data.columns[1:])
        formula = f"y ~ {int(case['intercept'])} + {terms}"
        yield f"NIST {name}, default priors", br.Model(formula), data
        noise = br.Jeffreys() if float(case["residual_sd"]) else None  # Else it is improper.
        yield f"NIST {name}, flat prior", br.Model(formula, prior=br.Flat(), noise=noise), data


def posteriordb_cases(folder):
    kinds = {
        "flat": br.Flat,
        "normal": br.Normal,
        "half_cauchy": br.HalfCauchy,
        "half_normal": br.HalfNormal,
    }
    for name, case in json.loads((folder / "cases.json").read_text()).items():
        stated = (case["weight_prior"], case["sigma_prior"])
        prior, noise = (kinds[each.pop("kind")](**each) for each in stated)
        yield name, br.Model(case["formula"], prior=prior, noise=noise), folder / case["data"]


def noted(verdict, expected, *case):
    if verdict.status != expected:
        print(*case, f"{verdict.status}: {verdict.message}", sep=" | ", file=sys.stderr)
    return verdict.status


def show(title, header, rows):
    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def show_counts(title, counts):
    rows = [
        [name, count.total(), *(f"{count[s]} ({count[s] / count.total():.1%})" for s in STATUSES)]
        for name, count in counts.items()
    ]
    show(title, ["", "Runs", *STATUSES], rows)


def measure_rates(make_case, seeds):
    """Correct runs; and faults planted in every other twelve, where there are up to 60 columns."""
    correct, faulty, shifts = defaultdict(Counter), defaultdict(Counter), []
    for seed in seeds:
        label, model, data, fit = make_case(seed)
        draws, case = model.sample(data, seed=seed, progress=False), (seed, model, len(data))
        verdict = br.verify(fit, draws)
        correct["All"][noted(verdict, "agree", *case)] += 1
        correct[label][verdict.status] += 1
        if verdict.status == "agree":
            shifts.append(verdict.comparison.resolution)
        if len(fit.mean) <= 60 and seed // len(COLUMNS) % 2 == 0:
            for name, posterior in planted(fit, draws, np.random.default_rng(seed)):
                verdict = br.verify(fit, as_tree(posterior))
                faulty[name][noted(verdict, "disagree", name, *case)] += 1
    show_counts("Correct models", correct)
    print(
        f"\nShift that agree could see: median {np.median(shifts):.2f} sd, most {max(shifts):.2f}."
    )
    show_counts("Faults planted in the draws, with no model to check", faulty)


def measure_identity():
    """The chains are far too short to show anything, so the identity works alone."""
    counts = defaultdict(Counter)
    for seed in range(2 * len(ROWS)):
        for name, right, data, wrong, wrong_data in misstated(seed):
            draws = wrong.sample(wrong_data, draws=5, tune=5, chains=1, seed=seed, progress=False)
            counts[name][noted(br.verify(right.fit(data), draws), "disagree", name, seed)] += 1
    show_counts("Slips in the declaration", counts)


def measure_sampler_faults():
    """The chains are far too short to show anything, so the sampler's identity works alone."""
    rng, counts = np.random.default_rng(0), defaultdict(Counter)
    data = with_responses(rng, grouped_table(rng, 40, 4))
    for family, model in (GAUSSIAN | LIKELIHOODS | SAMPLED_ONLY).items():
        for name, fault in ({"No fault": lambda restated: restated} | SAMPLER_FAULTS).items():
            if draws := sampled_with_fault(fault, model, data, draws=8, tune=5, chains=1, seed=1):
                counts[name][holds := sampled_identity(posterior_of(draws)).holds] += 1
                if holds != (name == "No fault"):
                    print(
                        name,
                        family,
                        sampled_identity(posterior_of(draws)),
                        sep=" | ",
                        file=sys.stderr,
                    )
    rows = [[name, count.total(), count[False]] for name, count in counts.items()]
    show("Faults planted in the sampler", ["", "Runs", "The identity fails"], rows)


def measure_pymc():
    """Plain `pm.sample` on each kind of model. Each takes a minute or so to compile."""
    rng, counts = np.random.default_rng(0), defaultdict(Counter)
    data = with_responses(rng, grouped_table(rng, 90, 8))
    for name, model in (GAUSSIAN | LIKELIHOODS).items():
        draws = model.sample(data, sampler="pymc", chains=2, seed=1, progress=False)
        counts[name][noted(br.verify(model.fit(data), draws), "agree", name)] += 1
    show_counts("PyMC's own sampler", counts)


def measure_sick_chains():
    counts = defaultdict(Counter)
    for seed in range(1, 120, len(COLUMNS)):
        _, model, data, fit = random_case(seed)
        draws = model.sample(data, seed=seed, progress=False)
        w, diverging = (
            posterior_of(draws).unknowns["w"].copy(),
            posterior_of(draws).sampler_stats["diverging"].copy(),
        )
        w[0], diverging[0, 0] = w[0, 0], True
        sick = {
            "50 draws in each chain": model.sample(data, draws=50, seed=seed, progress=False),
            "One chain stuck": br.Draws(
                draws.model,
                replace(posterior_of(draws), unknowns=posterior_of(draws).unknowns | {"w": w}),
            ),
            "One draw marked divergent": br.Draws(
                draws.model, replace(posterior_of(draws), sampler_stats={"diverging": diverging})
            ),
        }
        for name, chains in sick.items():
            counts[name][noted(br.verify(fit, chains), "inconclusive", name, seed)] += 1
    show_counts("Unhealthy chains", counts)


def measure_hard_cases():
    cases = list(hard_cases())
    if folder := os.environ.get("BAYESREG_REFERENCE_DATA"):
        cases += [
            *nist_cases(Path(folder, "nist")),
            *posteriordb_cases(Path(folder, "posteriordb")),
        ]
    rows = []
    for name, model, data in cases:
        verdict = br.verify(model.fit(data), model.sample(data, seed=1, progress=False))
        health, identity = verdict.health, verdict.table.iloc[-1]
        ess = min(health.min_ess_bulk, health.min_ess_tail)
        rounding = [f"{abs(identity['z']) * identity['mcse']:.0e}", f"{identity['mcse']:.0e}"]
        status = noted(verdict, "agree", name)
        rows.append([name, status, f"{ess:,.0f}", health.divergences, *rounding])
    header = ["Case", "Verdict", "Least ESS", "Divergences", "Identity's gap", "Its tolerance"]
    show("Hard cases", header, rows)


def main():
    parts = {
        "plain": lambda: measure_rates(random_case, seeds),
        "structured": lambda: measure_rates(structured_case, seeds),
        "likelihoods": lambda: measure_rates(likelihood_case, seeds),
        "identity": measure_identity,
        "sampler": measure_sampler_faults,
        "pymc": measure_pymc,
        "sick": measure_sick_chains,
        "hard": measure_hard_cases,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=list(parts))
    parser.add_argument("--runs", type=int, default=300, help="how many correct models in a part")
    parser.add_argument("--first", type=int, default=0, help="the first one's seed")
    arguments = parser.parse_args()
    seeds = range(arguments.first, arguments.first + arguments.runs)
    warnings.simplefilter("ignore", br.BayesregWarning)
    for part in arguments.parts or parts:
        parts[part]()


if __name__ == "__main__":
    main()
