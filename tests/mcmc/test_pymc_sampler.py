"""`sampler="pymc"` is `pm.sample` on the declared model, and it agrees with `fit`.

PyMC compiles each model for itself, which may take a minute. So each that is sampled here is
several kinds at once, and for every kind alone the density that NUTS is given is held to the fit's.
`benchmarks/verdict.py pymc` samples them all.
"""

import numpy as np
import pymc as pm
import pytensor
import pytest
from families import GAUSSIAN, grouped_table
from likelihood_families import LIKELIHOODS, with_responses

import bayesreg as br
from bayesreg.exact.propagation.target import Target
from bayesreg.mcmc.declaration import correlation
from bayesreg.mcmc.declaration.density import INTERPRETED
from bayesreg.model import prepare
from bayesreg.results.result import posterior_of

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
KINDS = GAUSSIAN | LIKELIHOODS
BRIEF = {"sampler": "pymc", "draws": 20, "tune": 20, "chains": 2}


@pytest.mark.parametrize("kind", MODELS)
def test_it_agrees_with_fit(kind, capfd, monkeypatch):
    monkeypatch.setattr(correlation, "_SHORT", 0)  # An MvNormal takes a minute to compile.
    model, data = MODELS[kind], table()
    draws = model.sample(data, sampler="pymc", seed=1, chains=2, draws=1000, tune=300)
    assert capfd.readouterr() == ("", "")
    verdict = br.verify(model.fit(data), draws)
    assert verdict.status == "agree", verdict


@pytest.mark.parametrize("name", KINDS)
def test_nuts_is_given_the_fits_posterior_for_each_kind_of_model(name):
    """In PyMC's own coordinates, with its gradient, and through the variables that draws report."""
    rng, model = np.random.default_rng(0), KINDS[name]
    data = with_responses(rng, grouped_table(rng, 20, 3))
    (_, rows, resolved), declared = prepare(model, data), model.to_pymc(data)
    names = ["w", *resolved.theta.named(np.zeros(resolved.theta.size))]
    with pytensor.config.change_flags(mode=INTERPRETED):
        start = declared.initial_point()
    graphs = declared.replace_rvs_by_values([declared[each] for each in names])
    graphs, x = pm.pytensorf.join_nonshared_inputs(
        start, [declared.logp(), *graphs], declared.value_vars
    )
    logp, gradient, values = (
        pytensor.function([x], each, INTERPRETED)
        for each in (graphs[0], pytensor.grad(graphs[0], x), graphs[1:])
    )

    def reported(point):
        drawn = dict(zip(names, values(point), strict=True))
        if resolved.cutpoints:
            drawn["cutpoints"] = drawn["cutpoints"] - drawn["w"] @ resolved.cutpoints.centre
        return np.append(drawn["w"], resolved.theta.unconstrained(drawn))

    point = np.concatenate([start[value.name].ravel() for value in declared.value_vars])
    point, step = point + 0.05 * rng.normal(size=len(point)), 1e-6 * rng.normal(size=len(point))
    rise = (logp(point + step) - logp(point - step)) / 2
    assert gradient(point) @ step == pytest.approx(rise, rel=1e-4)

    w, theta = np.split(reported(point)[None], [len(resolved.names)], axis=1)
    if resolved.is_gaussian:
        solution = posterior_of(model.fit(data)).solution
        expected = solution.log_density(w, theta) + solution.log_integral
    else:
        expected = Target(rows, resolved).log_joint(w, theta)
    steps = 1e-5 * np.eye(len(point))
    jacobian = [(reported(point + each) - reported(point - each)) / 2e-5 for each in steps]
    assert logp(point) == pytest.approx(expected[0] + np.linalg.slogdet(jacobian)[1], abs=1e-5)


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
