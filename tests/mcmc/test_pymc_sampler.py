"""`sampler="pymc"` is `pm.sample` on the declared model, and it agrees with `fit`.

PyMC compiles each model for itself, so every one here is several kinds at once.
"""

import numpy as np
import pymc as pm
import pytest

import bayesreg as br

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")


def table():
    rng, count = np.random.default_rng(0), 96
    x, z, shift = rng.uniform(-1, 1, (3, count))
    g, k = np.arange(count) // 8, rng.uniform(0.5, 2, count)
    intercepts, slopes = rng.normal(size=(2, 12))
    noise = np.convolve(rng.normal(0, 0.3, count + 1), [1, 0.5], "valid")
    y = intercepts[g] + slopes[g] * x + np.sin(4 * z) + shift + noise
    return {"x": x, "z": z, "shift": shift, "g": g, "k": k, "y": y, "size": 1 + z}


LINE = br.Model(
    "y ~ x + z", prior=br.ScaledNormal(cov=np.eye(3) + 1), noise=br.GammaPrecision(2, 1)
)
MODELS = {
    "conjugate": LINE,
    "smooth, slopes by group, offset, weights, varying noise": br.Model(
        "y ~ smooth(z, 7) + offset(shift) + (x | g)", weights="k", noise=br.Varying("x")
    ),
    "group, ARMA, proportional noise": br.Model(
        "y ~ x + (0 + x | g)",
        correlation=br.ARMA(1, 1, by="g"),
        noise=br.ConstantPlusProportional("size"),
    ),
    "decay, flat prior": br.Model(
        "y ~ z", prior=br.Flat(), correlation=br.Decay("x", by="g", kind="matern32", nugget=True)
    ),
}
BRIEF = {"sampler": "pymc", "draws": 20, "tune": 20, "chains": 2}


@pytest.mark.parametrize("kind", MODELS)
def test_it_agrees_with_fit(kind, capfd):
    model, data = MODELS[kind], table()
    draws = model.sample(data, sampler="pymc", seed=1, chains=2, draws=1200, tune=400)
    assert capfd.readouterr() == ("", "")
    verdict = br.verify(model.fit(data), draws)
    assert verdict.status == "agree", verdict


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
