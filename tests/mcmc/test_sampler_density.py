"""The sampler's density is the plain PyMC model's, and that is the model as stated."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytensor
import pytest

import bayesreg as br
from bayesreg.mcmc import density, frame, system
from bayesreg.specification.priors.scales import FlooredHalfNormal
from bayesreg.specification.priors.simulate import log_prior, observation_model

_rng = np.random.default_rng(0)
TABLE = {name: _rng.normal(2, 1, 12) for name in "xzy"}
TABLE |= {"k": _rng.uniform(0.5, 2, 12), "g": list("abc") * 4, "h": list("uv") * 6}
FEW = {name: values[:2] for name, values in TABLE.items()}
COV = [[2, 1, 0], [1, 2, 1], [0, 1, 3]]
LINE = "y ~ x + z"

CASES = {
    "defaults": (br.Model("y ~ x * g", weights="k"), TABLE),
    "known": (br.Model(LINE, prior=br.Normal([1, 2, 3], cov=COV), noise=br.Known(sd=3)), TABLE),
    "conjugate": (
        br.Model(LINE, prior=br.ScaledNormal(1, cov=COV), noise=br.GammaPrecision(3, 2)),
        TABLE,
    ),
    "flat": (br.Model(LINE, prior=br.Flat(), noise=br.Flat()), TABLE),
    "partly flat": (br.Model(LINE, prior={"x": br.Flat()}, noise=br.Jeffreys()), TABLE),
    "no rows": (br.Model(LINE, prior=br.Normal(sd=2), noise=br.HalfStudentT(3, 2)), None),
    "few rows": (br.Model(LINE, prior=br.Normal(sd=2), noise=FlooredHalfNormal(2, 1)), FEW),
    "scaled and learned": (
        br.Model("y ~ 0 + x + z", prior=br.ScaledNormal(sd=br.HalfCauchy(2))),
        TABLE,
    ),
    "three scales": (
        br.Model(
            "y ~ x + z + group(g) + group(h)",
            prior={
                "z": br.Normal(1, precision=br.GammaPrecision(2, 3)),
                "group(g)": br.Normal(sd=br.HalfNormal(2)),
            },
            noise=br.Exponential(scale=3),
        ),
        TABLE,
    ),
    "lasso": (br.Model(LINE, prior=br.Laplace(0.7), likelihood=br.StudentT(4)), TABLE),
    "everything": (
        br.Model(
            "y ~ polynomial(x, 3) + z + group(g)",
            prior={"polynomial(x, 3)": br.Horseshoe(1), "z": br.Laplace()},
            noise=br.Varying("x + z", prior=br.Normal(0.1, cov=[[1, 0.5], [0.5, 2]])),
            likelihood=br.StudentT(),
            weights="k",
        ),
        TABLE,
    ),
}


def free_values(pymc_model, priors, named):
    """The plain model's unconstrained variables, at a point given by name."""
    u = priors.u_from(named["w"])
    blocks, values = iter(priors.blocks), []
    for rv, free in zip(pymc_model.free_RVs, pymc_model.value_vars, strict=True):
        if rv.name.startswith("w"):
            value = u[next(blocks).columns]
        elif rv.name in named:
            value = named[rv.name]
        else:
            value = named[rv.name.replace("beta", "sigma").removeprefix("precision of ")] ** -2
        values.append(np.log(value) if free.name.endswith("_log__") else value)
    return values


def log_jacobian(mapping, x, step=1e-5):
    def flat(x):
        return np.concatenate([np.ravel(values) for values in mapping(x)])

    slopes = [(flat(x + dx) - flat(x - dx)) / (2 * step) for dx in step * np.eye(len(x))]
    return np.linalg.slogdet(slopes).logabsdet


@pytest.mark.parametrize("case", CASES)
def test_three_densities_are_one(case, monkeypatch):
    model, data = CASES[case]
    _, rows, priors = model.prepare(data, None, None)
    plain = model.to_pymc(data)
    plain_density = pytensor.function(plain.value_vars, plain.logp(), mode="FAST_COMPILE")
    restated, rng = system.restate(priors, rows), np.random.default_rng(1)
    size = restated.unknowns.size

    # With P in full, if this model can need it, and with its diagonal.
    for work in {frame._DENSE_WORK * frame.shape_of(restated).dense, 0}:
        monkeypatch.setattr(frame, "_DENSE_WORK", work)
        shape = frame.shape_of(restated)
        # No other test compiles the last of the four graphs.
        function = (
            density.compiled(shape, "FAST_COMPILE") if all(shape) else density.compiled(shape)
        )
        # The frame is arbitrary: it may change the speed, but never the target.
        trust = rng.uniform(0.5, 2, len(restated.target))
        chosen = frame.frame_at(restated, rng.normal(size=size), trust)
        chosen = replace(chosen, bend=rng.uniform([-1, 0.5, -0.3], [1, 1, 0.3], (size, 3)).T)

        @cache
        def at(*x, chosen=chosen, function=function):
            return chosen.named(function(np.array(x), *chosen.inputs)[2])

        x = rng.normal(size=size + len(priors.names))
        value = function(x, *chosen.inputs)[0]
        as_plain = plain_density(*free_values(plain, priors, at(*x)))
        as_plain += log_jacobian(lambda x: free_values(plain, priors, at(*x)), x)
        as_stated = sum(log_prior(priors, at(*x)).values())
        as_stated += observation_model(priors, rows, at(*x)).log_likelihood(rows.target).sum()
        as_stated += log_jacobian(lambda x: at(*x).values(), x)
        assert as_plain == pytest.approx(value, abs=1e-7)
        assert as_stated == pytest.approx(value, abs=1e-7)


def test_the_plain_model_has_the_names_of_the_draws():
    plain = br.Model("y ~ x + group(g)").to_pymc(TABLE)
    assert {"w", "sigma", "beta", "sd(group(g))"} <= set(plain.named_vars)
    assert plain.named_vars_to_dims["w"] == ("term",)
    assert plain.coords["term"][:2] == ("Intercept", "x")
    assert [rv.name for rv in plain.observed_RVs] == ["t"]
    assert plain.named_vars_to_dims["t"] == ("row",)
    assert "sigma" not in br.Model(LINE, noise=br.Known(sd=1)).to_pymc(TABLE).named_vars


def test_any_column_name_suits_pymc():
    table = {"km/h": TABLE["x"], "a::b": TABLE["z"], "y": TABLE["y"]}
    model = br.Model("y ~ `km/h` + `a::b`", prior={"a::b": br.Normal(sd=br.HalfNormal(1))})
    assert len(model.to_pymc(table).free_RVs) == 5
