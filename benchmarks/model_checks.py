"""How often the model checks warn: on data from the model, and with one defect planted.

    python benchmarks/model_checks.py [RUNS [WORD ...]]

Each case is fitted and checked RUNS times (100 by default), on fresh data each time. The words
choose cases by their titles, or by "sound", "planted", "Gaussian" and "others".
The exit code is 1 if fewer than 90% of all sound runs are clean, or a defect is named in under 90%.
"""

import sys
import warnings
from collections import Counter

import numpy as np
import pandas as pd
from scipy.special import expit

import bayesreg as br
from bayesreg.checks.fitted_rows import Residuals
from bayesreg.checks.suite import examine
from bayesreg.model import prepare
from bayesreg.results.result import posterior_of
from bayesreg.tables.sources import open_source


def table(rng, rows, columns=3):
    data = pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("z")
    return data.assign(x=rng.uniform(0, 10, rows), g=rng.choice(list("abc"), rows))


def linear(rng, rows, noise=None):
    """y = 1 + x/2 + z0 + noise, which `y ~ x + z0` can fit."""
    data = table(rng, rows)
    errors = rng.normal(size=rows) if noise is None else noise(data)
    return data.assign(y=1 + data.x / 2 + data.z0 + errors)


def from_model(model, data, rng, sigma=1.0):
    """Coefficients drawn at random, and Gaussian noise about the curve that they make."""
    rows = prepare(model, data.assign(y=rng.normal(size=len(data))))[1]
    scale = sigma if rows.weights is None else sigma / np.sqrt(rows.weights)
    weights = 2 * rng.normal(size=rows.phi.shape[1])
    return model, data.assign(y=rows.phi @ weights + scale * rng.normal(size=len(data)))


def sound(formula, rows, columns=3, prepare=lambda data, rng: data, **arguments):
    model = br.Model(formula, **arguments)
    return lambda rng: from_model(model, prepare(table(rng, rows, columns), rng), rng)


def grouped(formula, levels, each, slope_sd=0.0):
    def case(rng):
        data = linear(rng, levels * each).assign(h=np.repeat(np.arange(levels), each))
        effects = rng.normal(size=(2, levels))[:, data.h]
        shifts = effects[0] + slope_sd * effects[1] * (data.x - 5)
        return br.Model(formula), data.assign(y=data.y + shifts)

    return case


def sorted_by_x(data, rng):
    return data.sort_values("x")


MANY = "y ~ " + " + ".join(f"z{j}" for j in range(30))
SOUND = {
    "constant, 30 rows": sound("y ~ 1", 30),
    "line, 8 rows": sound("y ~ x", 8),
    "line, 25 rows": sound("y ~ x", 25),
    "line, 200 rows": sound("y ~ x", 200),
    "line, 20,000 rows": sound("y ~ x + z0", 20_000),
    "skewed input, 100 rows": sound("y ~ exp(z0)", 100),
    "categories, 60 rows": sound("y ~ g", 60),
    "interaction, 300 rows": sound("y ~ z0 + x * g", 300),
    "12 Gaussians, 133 sorted rows": sound("y ~ gaussian(x, 12)", 133, prepare=sorted_by_x),
    "cubic, flat priors, 40 rows": sound(
        "y ~ polynomial(z0, 3)", 40, prior=br.Flat(), noise=br.Jeffreys()
    ),
    "stated priors, known noise, 50 rows": sound(
        "y ~ x + z0", 50, prior=br.Normal(sd=2), noise=br.Known(sd=1)
    ),
    "weights, 100 rows": sound(
        "y ~ x", 100, prepare=lambda data, rng: data.assign(n=np.exp(data.z1)), weights="n"
    ),
    "9 Gaussians, 25 rows": sound("y ~ gaussian(x, 9)", 25),
    "smooth, 100 rows": sound("y ~ smooth(x)", 100),
    "30 inputs, 45 rows": sound(MANY, 45, 30),
    "30 inputs, 150 rows": sound(MANY, 150, 30),
    "15 groups, 120 rows": sound(
        "y ~ x + (1 | h)", 120, prepare=lambda data, rng: data.assign(h=np.arange(120) // 8)
    ),
    "100 groups of 2 rows": grouped("y ~ x + z0 + (1 | h)", 100, 2),
    "200 groups of 4 rows": grouped("y ~ x + z0 + (1 | h)", 200, 4),
    "20 groups with slopes, 200 rows": grouped("y ~ x + z0 + (x | h)", 20, 10, slope_sd=0.3),
    "AR(1) noise, 200 rows": lambda rng: (
        br.Model("y ~ x + z0", correlation=br.ARMA(1)),
        correlated(rng)[1],
    ),
    "varying noise, 200 rows": lambda rng: (
        br.Model("y ~ x + z0", noise=br.Varying("x")),
        noisy(rng, lambda data: 4 ** (data.x / 10))[1],
    ),
}

LINE = br.Model("y ~ x + z0")


def wrong_noise(rng, factor):
    return br.Model("y ~ x + z0", noise=br.Known(sd=factor)), linear(rng, 200)


def noisy(rng, noise):
    return LINE, linear(rng, 200, lambda data: noise(data) * rng.normal(size=200))


def bent(rng, bend, model=LINE):
    return model, linear(rng, 200, lambda data: bend(data.x) + rng.normal(size=200))


def spoiled(rng, **changes):
    data = linear(rng, 200)
    data.loc[17, list(changes)] += list(changes.values())
    return LINE, data


def correlated(rng):
    errors = pd.Series(rng.normal(size=200)).ewm(alpha=0.6, adjust=False).mean()  # AR(1), ρ = 0.4
    return LINE, linear(rng, 200, lambda data: errors).assign(day=np.arange(200))


def with_priors(rng, rows, **arguments):
    return br.Model("y ~ x + z0", **arguments), linear(rng, rows)


def sloped(rng, formula, levels):
    data = linear(rng, 200).assign(h=np.arange(200) % levels)
    slopes = 0.25 * np.sqrt(3) * np.linspace(-1, 1, levels)
    shifts = rng.normal(size=levels)[data.h] + slopes[data.h] * (data.x - 5)
    return br.Model(formula), data.assign(y=data.y + shifts)


def twinned(rng):
    data = linear(rng, 200)
    return br.Model("y ~ x + z0 + z1"), data.assign(z1=data.z0 + 0.1 * data.z1)


# By description: the kind of finding, what it must name, and the case.
PLANTED = {
    "known σ half the truth": ("coverage", (), lambda rng: wrong_noise(rng, 0.5)),
    "known σ twice the truth": ("coverage", (), lambda rng: wrong_noise(rng, 2)),
    "noise grows fourfold along x": (
        "noise",
        ("x",),
        lambda rng: noisy(rng, lambda data: 4 ** (data.x / 10)),
    ),
    "noise triples in the middle of x": (
        "noise",
        ("x",),
        lambda rng: noisy(rng, lambda data: np.where(abs(data.x - 5) < 2, 3, 1)),
    ),
    "noise 2.5 times in one level": (
        "noise",
        ("g",),
        lambda rng: (
            br.Model("y ~ x + z0 + g"),
            noisy(rng, lambda data: np.where(data.g == "b", 2.5, 1))[1],
        ),
    ),
    "a parabola of sd σ/2": (
        "curvature",
        ("x",),
        lambda rng: bent(rng, lambda x: (x - 5) ** 2 / 15),
    ),
    "a wave too fine for the basis": (
        "curvature",
        ("x",),
        lambda rng: bent(rng, lambda x: np.sin(2.5 * x), br.Model("y ~ gaussian(x, 5) + z0")),
    ),
    "slopes of sd σ/4 in 20 groups": (
        "slopes",
        ("x", "h"),
        lambda rng: sloped(rng, "y ~ x + z0 + (1 | h)", 20),
    ),
    "slopes that differ between 4 levels": (
        "slopes",
        ("x", "h"),
        lambda rng: sloped(rng, "y ~ x + z0 + C(h)", 4),
    ),
    "Student-t errors, 3 df": (
        "outliers",
        (),
        lambda rng: (LINE, linear(rng, 200, lambda data: rng.standard_t(3, 200))),
    ),
    "one row off by 7σ": ("outliers", (17,), lambda rng: spoiled(rng, y=7)),
    "one input mistyped": ("influence", (17,), lambda rng: spoiled(rng, x=30)),
    "errors correlated 0.4 from day to day": ("order", (), correlated),
    "a slope's prior 6 sds off": (
        "prior_conflict",
        ("z0",),
        lambda rng: with_priors(rng, 100, prior={"z0": br.Normal(mean=-0.5, sd=0.25)}),
    ),
    "a noise prior ten times too small": (
        "prior_conflict",
        ("sigma",),
        lambda rng: with_priors(rng, 100, noise=br.HalfNormal(0.1)),
    ),
    "shrinkage far too strong": (
        "prior_conflict",
        ("x",),
        lambda rng: with_priors(rng, 100, prior=br.Normal(sd=br.HalfNormal(0.001))),
    ),
    "a tight prior at the truth": (
        "prior_decides",
        ("z0",),
        lambda rng: with_priors(rng, 30, prior={"z0": br.Normal(mean=1, sd=0.02)}),
    ),
    "two inputs correlated 0.995": ("collinearity", ("z0", "z1"), twinned),
}


def linked(likelihood, draw, rows=200, level=0.0, each=0, formula="y ~ x + z0", **arguments):
    """`draw(rng, η, data)` gives the response. With `each`, there are groups of so many rows."""

    def case(rng):
        data = table(rng, rows).assign(
            n=rng.integers(5, 30, rows), h=np.arange(rows) // (each or 1)
        )
        eta = level + (data.x - 5) / 8 + data.z0 / 2 + (each > 0) * rng.normal(size=rows)[data.h]
        model = br.Model(formula + " + (1 | h)" * (each > 0), likelihood=likelihood, **arguments)
        return model, data.assign(y=draw(rng, eta.to_numpy(), data))

    return case


def binary(rng, eta, data):
    return rng.binomial(1, expit(eta))


def successes(rng, eta, data):
    return rng.binomial(data.n, expit(eta))


def counts(rng, eta, data):
    return rng.poisson(np.exp(eta))


def clumped(rng, eta, data):
    return rng.poisson(np.exp(eta) * rng.gamma(2, 1 / 2, len(eta)))


def inflated(rng, eta, data):
    return counts(rng, eta, data) * (rng.random(len(eta)) > 0.25)


def ratings(rng, eta, data):
    return np.digitize(eta + rng.logistic(size=len(eta)), [-1.5, 0, 1])


def lifetimes(rng, eta, data):
    return np.exp(eta) * rng.weibull(1.5, len(eta))


def floored(rng, eta, data):
    return np.maximum(eta + rng.normal(size=len(eta)), -0.5)


def bending(draw, size):
    return lambda rng, eta, data: draw(rng, eta + size * ((data.x - 5) ** 2 / 7.5 - 1), data)


BINARY, TRIALS, POISSON = br.Binomial(), br.Binomial(trials="n"), br.Poisson()
OTHER_SOUND = {
    "binary, 40 rows": linked(BINARY, binary, 40),
    "binary, 300 rows": linked(BINARY, binary, 300),
    "binary, rare events, 1,000 rows": linked(BINARY, binary, 1000, -3.5),
    "binary, 60 groups of 4": linked(BINARY, binary, 240, each=4),
    "binary, a smooth": linked(BINARY, bending(binary, 1), 300, formula="y ~ smooth(x) + z0"),
    "successes, 60 rows": linked(TRIALS, successes, 60),
    "Poisson, mostly zeros": linked(POISSON, counts, level=-1.5),
    "Poisson, counts near 150": linked(POISSON, counts, level=5),
    "Poisson, 50 groups of 4": linked(POISSON, counts, level=0.5, each=4),
    "negative binomial": linked(br.NegativeBinomial(), clumped, level=1),
    "Poisson with extra zeros": linked(br.Poisson(zeros="1"), inflated, level=1.5),
    "ratings": linked(br.Ordinal(), ratings),
    "gamma": linked(br.Gamma(), lambda rng, eta, _: rng.gamma(3, np.exp(eta) / 3)),
    "proportions": linked(
        br.Proportion(), lambda rng, eta, _: rng.beta(12 * expit(eta), 12 * expit(-eta))
    ),
    "Weibull, a quarter censored": linked(
        br.Weibull(), lifetimes, censoring=br.Censored(right=1.4)
    ),
    "a detection limit": linked(None, floored, censoring=br.Censored(left=-0.5)),
    "Student-t, 4 df": linked(br.StudentT(), lambda rng, eta, _: eta + rng.standard_t(4, 200)),
}
OTHER_PLANTED = {
    "overdispersed counts": ("dispersion", (), linked(POISSON, clumped, level=1)),
    "overdispersed successes": (
        "dispersion",
        (),
        linked(TRIALS, lambda rng, eta, d: successes(rng, rng.normal(eta, 0.7), d), 60),
    ),
    "a quarter extra zeros": ("zeros", (), linked(POISSON, inflated, level=1.5)),
    "a bend in the log odds": ("curvature", ("x",), linked(BINARY, bending(binary, 0.8), 400)),
    "a bend in the log rate": ("curvature", ("x",), linked(POISSON, bending(counts, 0.3), level=1)),
    "a bend in the ratings": ("curvature", ("x",), linked(br.Ordinal(), bending(ratings, 0.9))),
    "counts fitted as Gaussian": ("response", (), linked(None, counts)),
    "a floor under a third of the rows": ("response", (), linked(None, floored)),
}


def warnings_of(case, seed):
    """Fixes are tried only for counts under a Gaussian, whose warning rests on the trial."""
    model, data = case(np.random.default_rng(seed))
    fit = model.fit(data)
    found = examine(
        Residuals(posterior_of(fit), posterior_of(fit).fitted_rows(data), open_source(data))
    )
    if any("negative" in finding.numbers for finding in found):
        found = br.check(fit, data)
    return [finding for finding in found if finding.warns]


def names_it(found, kind, culprits):
    return any(f.kind == kind and set(culprits) <= {*f.names, *f.rows} for f in found)


def line(title, share, others):
    beside = ", ".join(f"{kind} {count}" for kind, count in others.most_common())
    print(f"| {title} | {share:.0%} | {beside} |", flush=True)
    return share


def chosen(table, gaussian, others, words):
    for kind, cases in {"Gaussian": gaussian, "others": others}.items():
        for title, case in cases.items():
            if all(word in f"{table} {kind} {title}" for word in words):
                yield list(title.encode()), title, case


def main(runs=100, *words):
    warnings.simplefilter("ignore", br.BayesregWarning)
    clean, named, runs = [], [], int(runs)
    print(f"| Data from the model | No warning | Warnings in {runs} runs |\n|---|---|---|")
    for seed, title, case in chosen("sound", SOUND, OTHER_SOUND, words):
        found = [warnings_of(case, [*seed, run]) for run in range(runs)]
        kinds = Counter(finding.kind for each in found for finding in each)
        clean.append(line(title, np.mean([not each for each in found]), kinds))
    print(f"| All | {np.mean(clean or 1):.1%} | |")
    print(f"\n| Planted defect | Named | Other warnings in {runs} runs |\n|---|---|---|")
    for seed, title, (kind, culprits, case) in chosen("planted", PLANTED, OTHER_PLANTED, words):
        found = [warnings_of(case, [*seed, run]) for run in range(runs)]
        kinds = Counter(f.kind for each in found for f in each if f.kind != kind)
        named.append(
            line(title, np.mean([names_it(each, kind, culprits) for each in found]), kinds)
        )
    return int(min([np.mean(clean or 1), *named]) < 0.9)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
