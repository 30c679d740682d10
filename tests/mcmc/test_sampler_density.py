"""The sampler's density is the declared model's, and that is the model as stated."""

from dataclasses import replace

import numpy as np
import pytensor
import pytest
from scipy import stats

import bayesreg as br
from bayesreg.exact.correlation.residuals import total_log_likelihood
from bayesreg.mcmc.compiled.density import Warp
from bayesreg.mcmc.coordinates import frame, observed, search, system
from bayesreg.mcmc.coordinates.frame import StandIns
from bayesreg.mcmc.declaration import correlation as declared_correlation
from bayesreg.mcmc.declaration.density import INTERPRETED, log_joint
from bayesreg.model import prepare
from bayesreg.results.result import posterior_of
from bayesreg.specification.priors.scales import FlooredHalfNormal
from bayesreg.specification.simulate import log_prior

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")

_rng = np.random.default_rng(0)
TABLE = {name: _rng.normal(2, 1, 12) for name in "xzy"}
TABLE |= {"k": _rng.uniform(0.5, 2, 12), "g": list("abc") * 4, "h": list("uv") * 6}
TABLE |= {
    "t": _rng.permutation([0, 1, 2, 3, 4, 5, 6, 9, 10, 11, 12, 17]),
    "s": list("ppqqqqrppqqr"),
}
MANY = {name: np.tile(values, 5) for name, values in TABLE.items()} | {"y": _rng.normal(size=60)}
VISITS = TABLE | {"id": list("pppqqrsssttu")}
FEW = {name: values[:2] for name, values in TABLE.items()}
COUNTED = TABLE | {"y": [0, 0, 3, 1, 15, 2, 0, 40, 1, 5, 0, 2], "n": [2, 1, 3, 1] * 3}
COUNTED |= {"size": COUNTED["y"] + np.array([4, 0, 0, 1] * 3), "hit": [0, 1, 1] * 4}
POSITIVE = COUNTED | {"y": _rng.uniform(0.1, 0.8, 12), "side": [0, 1, 2, 3] * 3}
POSITIVE |= {"top": POSITIVE["y"] + 0.1 * np.equal(POSITIVE["side"], 3)}
CENSORED = {"censoring": br.Censored(left="side == 1", right="side == 2", upper="top")}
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
    "offset": (br.Model("y ~ x + offset(z)", likelihood=br.StudentT(), weights="k"), TABLE),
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
    "nested, compressed": (br.Model("y ~ x + (z | g) + (1 | g:h)", weights="k"), MANY),
    "crossed, by category": (br.Model("y ~ x + (x || g) + (1 | s)", noise=br.Varying("h")), MANY),
    "only groups": (br.Model("y ~ 0 + (1 | g)"), TABLE),
    "two covariances": (
        br.Model(
            "y ~ x + z + (x + z | g) + (x | h)",
            prior={"(x | h)": br.Correlated(sd=(br.HalfCauchy(1), br.GammaPrecision(2, 1)), eta=3)},
        ),
        TABLE,
    ),
    "sparse and robust groups": (
        br.Model(
            "y ~ polynomial(x, 2) + z + (z | g)",
            prior={"polynomial(x, 2)": br.Horseshoe(1), "z": br.Laplace()},
            noise=br.ConstantPlusProportional("t"),
            likelihood=br.StudentT(),
        ),
        TABLE,
    ),
    "arma with gaps": (br.Model(LINE, correlation=br.ARMA(2, 2, time="t"), weights="k"), TABLE),
    "ar across levels": (
        br.Model(
            "y ~ x + (x | g)", correlation=br.ARMA(1, time="t", by="s"), noise=br.Varying("x")
        ),
        TABLE,
    ),
    "counts": (
        br.Model("y ~ x + (1 | g)", weights="k", counts="n", noise=br.Varying("h")),
        COUNTED,
    ),
    "robust counts": (br.Model(LINE, likelihood=br.StudentT(), weights="k", counts="n"), COUNTED),
    "binary": (br.Model("hit ~ x + (z | h)", likelihood=br.Binomial(), counts="n"), COUNTED),
    **{
        link: (br.Model("y ~ x + (1 | g)", likelihood=br.Binomial("size", link=link)), COUNTED)
        for link in ("logit", "probit", "cloglog")
    },
    "poisson": (
        br.Model(f"{LINE} + offset(log(k))", prior=br.Horseshoe(1), likelihood=br.Poisson()),
        COUNTED,
    ),
    "negative binomial": (br.Model("y ~ smooth(x, 5)", likelihood=br.NegativeBinomial()), COUNTED),
    "known shape": (
        br.Model(LINE, prior=br.Laplace(), likelihood=br.NegativeBinomial(shape=2)),
        COUNTED,
    ),
    "zeros": (br.Model("y ~ (1 | g)", likelihood=br.Poisson(zeros="x + h"), counts="n"), COUNTED),
    "zeros, shape": (br.Model(LINE, likelihood=br.NegativeBinomial(zeros="1")), COUNTED),
    "ratings": (br.Model("y ~ x + (1 | g)", likelihood=br.Ordinal(), counts="n"), COUNTED),
    "two ratings": (br.Model("hit ~ x + offset(z)", likelihood=br.Ordinal(link="probit")), COUNTED),
    "probit ratings": (br.Model("n ~ (1 | g)", likelihood=br.Ordinal(link="probit")), COUNTED),
    **{
        f"censored {kind.__name__}": (
            br.Model("y ~ x", likelihood=kind(), counts="n", **CENSORED),
            POSITIVE,
        )
        for kind in (br.Gaussian, br.StudentT, br.Gamma, br.Weibull, br.Proportion)
    },
    "censored, unequal": (br.Model(LINE, weights="k", noise=br.Varying("h"), **CENSORED), POSITIVE),
    "ma": (br.Model(LINE, correlation=br.ARMA(0, 1, by="g")), TABLE),
    "default visits": (br.Model(LINE, correlation=br.Unstructured("g", by="id")), VISITS),
    "visits": (br.Model(LINE, correlation=br.Unstructured("g", by="id", eta=3)), VISITS),
    "known by row": (br.Model("y ~ (1 | g)", noise=br.Known(sd="k")), TABLE),
    "markov": (br.Model("y ~ (1 | g)", correlation=br.Decay("x", by="g", nugget=True)), TABLE),
    **{
        kind: (
            br.Model("y ~ k", correlation=br.Decay("x", "z", by="s", kind=kind, nugget=True)),
            TABLE,
        )
        for kind in ("exponential", "gaussian", "matern32", "spherical")
    },
}


def slopes(function, x, step=1e-5):
    return np.array(
        [(function(x + d) - function(x - d)) / (2 * step) for d in step * np.eye(len(x))]
    )


def arbitrary_frame(resolved, rows, rng):
    """The frame may change the speed, but never the target."""
    restated = system.restate(resolved, rows)
    size, stand_ins = (
        restated.layout.size,
        StandIns(*rng.uniform(0.5, 2, (2, len(restated.target)))),
    )
    structure = frame.structure_of(restated)
    chosen = frame.frame_at(restated, structure, 0.5 * rng.normal(size=size), stand_ins)
    if structure.anchored:
        anchors = frame.Anchors(rng.normal(0, 0.3, (3, size)), rng.normal(size=(2, size)))
        chosen = replace(chosen, anchors=anchors)
    axes = np.eye(size) + np.triu(rng.normal(0, 0.1, (size, size)), 1)
    warp = Warp(*rng.uniform([-0.5, 0.3, -0.2], [0.5, 0.6, 0.2], (size, 3)).T, axes)
    return chosen, chosen.density(warp)


@pytest.mark.parametrize("case", CASES)
def test_the_sampler_runs_the_declared_models_density(case, monkeypatch):
    model, data = CASES[case]
    _, rows, resolved = prepare(model, data)
    rng = np.random.default_rng(1)
    for work in (40_000, 0):  # With P in full, if this model can need it, and without.
        monkeypatch.setattr(frame, "_WORK", work)
        monkeypatch.setattr(frame, "_WORK_BY_COLUMN", 0)
        chosen, density = arbitrary_frame(resolved, rows, rng)
        layout = chosen.system.layout
        x = rng.normal(size=layout.size + len(resolved.names))
        value, gradient = density(x)
        point, log_jacobian = density.inputs.point[:-1].copy(), density.inputs.point[-1]

        def coordinates(x, density=density, chosen=chosen):
            density(x)
            point = density.inputs.point[:-1].copy()
            named = chosen.named(point)
            own = {"w", "gamma", "zeros", "cutpoints", *resolved.theta.names}
            logs = [np.log(named[name]).ravel() for name in named if name not in own]
            return np.concatenate([named["w"], point[: resolved.theta.size], *logs])

        numeric = slopes(lambda x, density=density: density(x)[0], x)
        np.testing.assert_allclose(gradient, numeric, rtol=1e-4, atol=1e-4)
        assert np.linalg.slogdet(slopes(coordinates, x))[1] == pytest.approx(log_jacobian, abs=1e-6)

    named = chosen.named(point[None])
    declared, _ = log_joint(resolved, rows, named, point[None, : resolved.theta.size])
    assert declared[0] == pytest.approx(value - log_jacobian, abs=1e-8)

    # The specification states each prior on a value, so its density lacks that value's Jacobian.
    if not (len(chosen.system.effects.levels) or resolved.noise.correlation):
        linear = ("w", "gamma", "zeros", "cutpoints")
        scales = sum(np.log(v).sum() for name, v in named.items() if name not in linear)
        coloured = (part for part in resolved.theta.parts if not part.scale_priors)
        scales += sum(np.linalg.slogdet(part.root)[1] for part in coloured)
        each = resolved.observations(rows, named).log_probability(rows.response)
        stated = sum(log_prior(resolved, named).values()) + each @ rows.response.n_rows
        assert stated[0] + scales == pytest.approx(declared[0], abs=1e-8)


@pytest.mark.parametrize("case", ["nested, compressed", "crossed, by category"])
def test_rows_that_are_compressed_in_blocks_keep_their_density(case, monkeypatch):
    monkeypatch.setattr(observed, "_BLOCK", 70)
    test_the_sampler_runs_the_declared_models_density(case, monkeypatch)


def test_rounding_makes_no_false_peak_where_a_covariance_is_singular():
    """A chain that is being tuned may jump there, and would never leave."""
    _, rows, resolved = prepare(CASES["binary"][0], COUNTED)
    chosen = search.plan(system.restate(resolved, rows))
    density, size = chosen.density(), resolved.theta.size + len(resolved.names)
    far = np.random.default_rng(0).normal(0, 30, (2000, size))
    assert not any(density(x)[0] > density(np.zeros(size))[0] for x in far)


@pytest.mark.parametrize("case", ["nested, compressed", "crossed, by category", "two covariances"])
def test_given_theta_the_coefficients_are_standard_normal(case):
    """This is what keeps mixed models free of funnels."""
    model, data = CASES[case]
    _, rows, resolved = prepare(model, data)
    restated, size = system.restate(resolved, rows), resolved.theta.size
    stand_ins = StandIns(np.ones(len(restated.target)), np.zeros(len(restated.target)))
    chosen = frame.frame_at(restated, frame.structure_of(restated), np.zeros(size), stand_ins)
    x = np.random.default_rng(0).normal(size=size + len(resolved.names))
    gradient = chosen.density(Warp.identity(size))(x)[1]
    np.testing.assert_allclose(gradient[size:], -x[size:], atol=1e-8)


@pytest.mark.parametrize(
    "correlation", [br.ARMA(1, time="t", by="s"), br.ARMA(3, by="s"), br.Decay("x", by="g")]
)
def test_long_series_are_declared_row_by_row_with_the_same_density(correlation, monkeypatch):
    model = br.Model(LINE, correlation=correlation, weights="k")
    _, rows, resolved = prepare(model, TABLE)
    x = np.array([[0.3, -0.4, 0.6, 0.2][: resolved.theta.size]])
    point = {"w": np.ones((1, 3))} | resolved.theta.named(x)
    whole = log_joint(resolved, rows, point, x)[0]
    monkeypatch.setattr(declared_correlation, "_SHORT", 0)
    assert model.to_pymc(TABLE).named_vars_to_dims["t"] == ("row",)
    assert log_joint(resolved, rows, point, x)[0] == pytest.approx(whole, abs=1e-10)


def test_the_declared_model_reports_hyperparameters_as_the_draws_do():
    """The two are tied through the density: the declared model's own values must give it back."""
    model = br.Model("y ~ x + (x + z | g)", correlation=br.ARMA(2, 2, time="t"))
    _, rows, resolved = prepare(model, TABLE)
    declared, names = model.to_pymc(TABLE), resolved.theta.names
    outputs = [*(declared[name] for name in (*names, "w")), declared["t"].owner.inputs[-1]]
    *values, w, cov = pytensor.function([], outputs, mode=INTERPRETED)()
    named = dict(zip(names, values, strict=True)) | {"w": w}
    expected = stats.multivariate_normal(rows.curve(w), cov).logpdf(rows.less_offset)
    one = {name: np.asarray(x)[None] for name, x in named.items()}
    assert total_log_likelihood(resolved, rows, one) == pytest.approx([expected])


def test_single_precision_settings_change_nothing():
    model = br.Model("y ~ x + (x | g)", likelihood=br.StudentT())
    options = {"seed": 1, "draws": 5, "tune": 5, "chains": 1}
    with pytensor.config.change_flags(floatX="float32"):
        assert {rv.dtype for rv in model.to_pymc(TABLE).basic_RVs} == {"float64"}
        single = model.sample(TABLE, **options)
    assert single.summary().equals(model.sample(TABLE, **options).summary())
    assert abs(posterior_of(single).sampler_settings["identity_gap"]) < 1e-9


def test_the_declared_model_has_the_names_of_the_draws():
    declared = br.Model("y ~ x + group(g)").to_pymc(TABLE)
    assert {"w", "sigma", "beta", "sd(Intercept | g)"} <= set(declared.named_vars)
    assert declared.named_vars_to_dims["w"] == ("term",)
    assert declared.coords["term"][:2] == ("Intercept", "x")
    assert [rv.name for rv in declared.observed_RVs] == ["t"]
    assert declared.named_vars_to_dims["t"] == ("row",)
    assert "sigma" not in br.Model(LINE, noise=br.Known(sd=1)).to_pymc(TABLE).named_vars


def test_any_column_name_suits_pymc():
    table = {"km/h": TABLE["x"], "a::b": TABLE["z"], "y": TABLE["y"]}
    model = br.Model("y ~ `km/h` + `a::b`", prior={"a::b": br.Normal(sd=br.HalfNormal(1))})
    assert len(model.to_pymc(table).free_RVs) == 5
