"""The verdict on other people's draws and declarations."""

import runpy

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import bayesreg as br

rng = np.random.default_rng(0)
DATA = pd.DataFrame({"x": rng.normal(size=30), "g": list("abc") * 10})
DATA["y"] = 1 + DATA["x"] + rng.normal(size=30)
PHI = np.column_stack([np.ones(30), DATA["x"], DATA["g"] == "b", DATA["g"] == "c"])
TERMS = ["Intercept", "x", "g[T.b]", "g[T.c]"]


def fitted(noise=None, prior=None):
    prior, noise = prior or br.Normal(sd=2.5), noise or br.GammaPrecision(3, 2)
    return br.Model("y ~ x + g", prior=prior, noise=noise).fit(DATA)


def tree_of(coords=None, **variables):
    arrays = {k: (("chain", "draw", f"{k}_dim")[: x.ndim], x) for k, x in variables.items()}
    return xr.DataTree.from_dict({"posterior": xr.Dataset(arrays, coords)})


def exact_tree(fit):
    return fit.to_arviz(DATA, draws=250)


FIT = fitted()
W, SIGMA = (exact_tree(FIT)["posterior"][name].to_numpy() for name in ("w", "sigma"))


@pytest.mark.parametrize(
    ("tree", "names"),
    [
        (tree_of(w=W, sigma=SIGMA), None),
        (tree_of({"w_dim": TERMS[::-1]}, w=W[..., ::-1], sigma=SIGMA), None),
        (tree_of({"b_dim": list("pqrs")}, b=W, tau=SIGMA**-2), {"w": "b", "beta": "tau"}),
        (
            tree_of({"k_dim": ["c", "b"]}, a=W[..., :2], k=W[..., [3, 2]], s=SIGMA),
            {"Intercept": "a[0]", "x": "a[1]", "g": "k", "sigma": "s"},
        ),
        (tree_of(w=W, sigma=SIGMA).map_over_datasets(lambda d: d.transpose()), None),
    ],
)
def test_variables_are_found_by_label_or_by_names(tree, names):
    verdict = br.verify(FIT, tree, names=names)
    assert verdict.status == "agree"
    assert set(verdict.skipped) == {"divergences", "identity"}


@pytest.mark.parametrize(
    ("tree", "names", "words"),
    [
        (tree_of(b=W, sigma=SIGMA), None, r"no 'Intercept'.*'b\[0\] …'.*names="),
        (tree_of(w=W), None, "no 'sigma'"),
        (tree_of(w=W[..., :3], sigma=SIGMA), None, "has 3 entries"),
        (tree_of({"w_dim": list("pqrs")}, w=W, sigma=SIGMA), None, "match them in order"),
        (tree_of(w=W, s=SIGMA), {"sigm": "s"}, "Did you mean 'sigma'"),
        (tree_of(w=W, s=SIGMA), {"w": "b", "sigma": "s"}, "no 'b'"),
    ],
)
def test_variables_that_cannot_be_matched_are_refused(tree, names, words):
    with pytest.raises(br.BayesregError, match=words):
        br.verify(FIT, tree, names=names)


def test_a_sigma_that_varies_disagrees_with_a_known_one():
    fit = fitted(br.Known(sd=1))
    w = exact_tree(fit)["posterior"]["w"].to_numpy()
    assert br.verify(fit, tree_of(w=w, sigma=np.ones_like(SIGMA))).status == "agree"
    assert "only the draws have 'sigma'" in br.verify(fit, tree_of(w=w, sigma=SIGMA)).message


def declared(sigma, w=lambda sigma: pm.Normal("w", 0, 2.5, shape=4), rows=slice(None)):
    with pm.Model() as model:
        sigma = sigma()
        pm.Normal("y", pm.math.dot(PHI[rows], w(sigma)), sigma, observed=DATA["y"][rows])
    return model


def from_precision(rate=2):
    return pm.Deterministic("sigma", pm.Gamma("beta", 3, rate) ** -0.5)


def from_variance():
    return pm.Deterministic("sigma", pm.math.sqrt(pm.InverseGamma("variance", 3, 2)))


def from_log():
    return pm.Deterministic("sigma", pm.math.exp(pm.Flat("log_sigma")))


def non_centred(sigma):
    return pm.Deterministic("w", 2.5 * sigma * pm.Normal("z", shape=4))


def unnormalised(sigma):
    w = pm.Flat("w", shape=4)
    pm.Potential("prior", -0.5 * (w**2).sum() / 2.5**2)
    return w


@pytest.mark.parametrize(
    ("fit", "model", "skipped"),
    [
        (FIT, lambda: declared(from_precision), set()),
        (FIT, lambda: declared(from_variance), set()),
        (fitted(br.Jeffreys()), lambda: declared(from_log), set()),
        (fitted(br.Known(sd=0.75)), lambda: declared(lambda: 0.75), set()),
        (
            fitted(prior=br.ScaledNormal(sd=2.5)),
            lambda: declared(from_variance, non_centred),
            set(),
        ),
        (FIT, lambda: declared(from_precision, unnormalised), {"evidence"}),
    ],
)
def test_the_identity_holds_for_any_way_of_writing_the_model(fit, model, skipped):
    verdict = br.verify(fit, exact_tree(fit), pymc_model=model())
    assert verdict.status == "agree"
    assert set(verdict.skipped) == {"divergences", *skipped}


@pytest.mark.parametrize(
    "model",
    [
        lambda: declared(lambda: from_precision(rate=2.002)),
        lambda: declared(from_precision, non_centred),
        lambda: declared(from_precision, unnormalised, rows=slice(1, None)),
    ],
)
def test_a_wrong_declaration_disagrees_though_the_draws_are_right(model):
    verdict = br.verify(FIT, exact_tree(FIT), pymc_model=model())
    assert verdict.status == "disagree"
    assert verdict.table.query("not passed")["statistic"].tolist() == ["density identity"]


def test_a_wrong_constant_is_caught_in_a_normalised_model():
    with declared(from_precision) as model:
        pm.Normal("stray", observed=1.0)
    verdict = br.verify(FIT, exact_tree(FIT), pymc_model=model)
    assert verdict.status == "disagree"
    assert "log evidence differs from the exact one by 1.4" in verdict.message


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (lambda: declared(lambda: pm.Uniform("sigma", 0, 50)), "not an invertible linear"),
        (lambda: declared(from_precision, lambda _: pm.HalfNormal("w", shape=4)), "not an inv"),
        (lambda: declared(lambda: pm.HalfNormal("sigma", pm.HalfNormal("s"))), "one to one"),
        (lambda: declared(from_precision, lambda _: 2 * pm.Normal("z", shape=4)), "lacks"),
    ],
)
def test_a_model_that_cannot_be_inverted_is_skipped_with_the_reason(model, words):
    verdict = br.verify(FIT, exact_tree(FIT), pymc_model=model())
    assert words in verdict.skipped["identity"]
    assert "densities" not in verdict.message


def test_the_declaration_by_hand_agrees_under_pymcs_own_nuts(models):
    verdict = runpy.run_path(models / "by_hand.py")["check"](chains=2, tune=300)
    assert (verdict.status, verdict.skipped) == ("agree", {})


@pytest.mark.filterwarnings("ignore:::bambi")
def test_bambi_agrees_with_no_names_given():
    import bambi as bmb

    priors = {name: bmb.Prior("Normal", mu=0, sigma=2.5) for name in ("Intercept", "x", "g")}
    priors["sigma"] = bmb.Prior("HalfNormal", sigma=3)
    options = {"priors": priors, "auto_scale": False}
    model = bmb.Model("y ~ x + g", DATA, center_predictors=False, **options)
    tree = model.fit(
        tune=300, chains=2, cores=1, random_seed=1, inference_method="pymc", progressbar=False
    )
    fit = fitted(br.HalfNormal(3))
    verdict = br.verify(fit, tree, pymc_model=model.backend.model)
    assert (verdict.status, verdict.skipped) == ("agree", {})

    centred = bmb.Model("y ~ x + g", DATA, **options)
    centred.build()
    verdict = br.verify(fit, tree, pymc_model=centred.backend.model)
    assert verdict.status == "disagree"
    assert "center_predictors=False" in verdict.message
