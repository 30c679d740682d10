"""`sampler="pymc"` is `pm.sample` on the declared model, and it agrees with `fit`.

PyMC compiles each model for itself, so every one here is several kinds at once.
`benchmarks/verdict.py pymc` samples each kind alone.
"""

import numpy as np
import pymc as pm
import pytensor
import pytest
from families import GAUSSIAN, grouped_table
from likelihood_families import LIKELIHOODS, with_responses

import bayesreg as br
from bayesreg.mcmc.declaration import noise
from bayesreg.mcmc.settings import INTERPRETED

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")


def table():
    rng, count = np.random.default_rng(0), 96
    x, z, shift = rng.uniform(-1, 1, (3, count))
    g, k = np.arange(count) // 8, rng.uniform(0.5, 2, count)
    intercepts, slopes = rng.normal(size=(2, 12))
    noise = np.convolve(rng.normal(0, 0.3, count + 1), [1, 0.5], "valid")
    y = intercepts[g] + slopes[g] * x + np.sin(4 * z) + shift + noise
    inputs = {"x": x, "z": z, "shift": shift, "g": g, "k": k}
    inputs["rating"] = np.digitize(y, [-1, 0, 1])
    return inputs | {"y": y, "size": 1 + z, "n": 1 + g % 2}


LINE = br.Model(
    "y ~ x + z", prior=br.ScaledNormal(cov=np.eye(3) + 1), noise=br.GammaPrecision(2, 1)
)
MODELS = {
    "conjugate": LINE,
    "slopes by group, offset, weights, varying noise": br.Model(
        "y ~ 0 + z + offset(shift) + (x | g)", weights="k", noise=br.Varying("x")
    ),
    "AR, flat prior": br.Model("y ~ x + z", prior=br.Flat(), correlation=br.ARMA(1, by="g")),
    "ratings, counts": br.Model("rating ~ x + size", likelihood=br.Ordinal(), counts="n"),
}
KINDS = LIKELIHOODS | {name: GAUSSIAN[name] for name in ("proportional", "arma", "spatial")}
BRIEF = {"sampler": "pymc", "draws": 20, "tune": 20, "chains": 2}


@pytest.mark.parametrize("kind", MODELS)
def test_it_agrees_with_fit(kind, capfd, monkeypatch):
    monkeypatch.setattr(noise, "_SHORT", 0)  # An MvNormal takes a minute to compile.
    model, data = MODELS[kind], table()
    draws = model.sample(data, sampler="pymc", seed=1, chains=2, draws=1000, tune=300)
    assert capfd.readouterr() == ("", "")
    verdict = br.verify(model.fit(data), draws)
    assert verdict.status == "agree", verdict


@pytest.mark.parametrize("name", KINDS)
def test_pymc_has_a_start_and_a_gradient_for_each_kind_of_model(name):
    """`test_sampler_density` holds their densities, and compiling them all would take minutes."""
    rng = np.random.default_rng(0)
    declared = KINDS[name].to_pymc(with_responses(rng, grouped_table(rng, 20, 3)))
    with pytensor.config.change_flags(mode=INTERPRETED):
        gradient = declared.compile_dlogp()(declared.initial_point())
    assert np.isfinite(gradient).all() and gradient.any()


def test_its_draws_are_those_of_pm_sample_on_to_pymc():
    ours = LINE.sample(table(), seed=3, **BRIEF).to_arviz()["posterior"]
    with LINE.to_pymc(table()):
        theirs = pm.sample(
            20, tune=20, chains=2, cores=1, random_seed=3, nuts_sampler="pymc", target_accept=0.9
        )
    np.testing.assert_allclose(ours["w"], theirs["posterior"]["w"], rtol=1e-4, equal_nan=False)


@pytest.mark.parametrize("step", [1, 30, 50, 75])
def test_ctrl_c_raises_in_any_chain(step, monkeypatch):
    advance, steps = pm.NUTS.step, iter(range(1, 1000))

    def interrupted(*arguments):
        if next(steps) == step:
            raise KeyboardInterrupt
        return advance(*arguments)

    monkeypatch.setattr(pm.NUTS, "step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        LINE.sample(table(), **BRIEF)
    assert next(steps) <= step + 2
