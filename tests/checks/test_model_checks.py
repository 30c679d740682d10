import json
import pickle
import runpy
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesreg as br
from bayesreg.checks import fitted_rows as residuals_module
from bayesreg.checks.coefficients import sensitivity
from bayesreg.checks.fitted_rows import Residuals
from bayesreg.checks.suite import examine
from bayesreg.exact.correlation.residuals import total_log_likelihood
from bayesreg.results.result import posterior_of
from bayesreg.specification.description import arguments_of, obstacle_to_exact
from bayesreg.specification.simulate import log_prior

cases = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "model_checks.py")
linear = cases["linear"]


def checked(model, data):
    return {finding.kind: finding for finding in br.check(model.fit(data), data)}


def residuals_of(fit, data):
    return Residuals(posterior_of(fit), posterior_of(fit).fitted_rows(data))


def examined(model, data):
    """Without the trials of fixes."""
    return {finding.kind: finding for finding in examine(residuals_of(model.fit(data), data))}


def warned(findings):
    return {kind for kind, finding in findings.items() if finding.warns}


def mended(model, finding):
    return br.Model(**arguments_of(model) | eval(f"dict({finding.fix.python})", {"br": br}))


def test_data_from_the_model_seldom_warn():
    quick = [
        case
        for title, case in cases["SOUND"].items()
        if "30 inputs" not in title and "smooth" not in title
    ]
    runs = [cases["warnings_of"](case, [9, n]) for n, case in enumerate(quick)]
    assert sum(map(bool, runs)) <= stats.binom.ppf(0.99, len(runs), 0.06)


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
@pytest.mark.parametrize("title", cases["PLANTED"])
def test_a_planted_defect_is_named_with_a_line_that_runs(title, tmp_path):
    kind, culprits, case = cases["PLANTED"][title]
    model, data = case(np.random.default_rng(5))
    finding = checked(model, data)[kind]
    assert finding.warns
    assert set(culprits) <= {*finding.names, *finding.rows}
    if title == "a tight prior at the truth":
        assert "keep it" in finding.advice
    assert finding.fix.python
    assert finding.fix.python in finding.advice

    formula = "" if "formula" in tomllib.loads(finding.fix.toml) else f'formula = "{model.formula}"'
    (tmp_path / "model.toml").write_text(f"{formula}\n{finding.fix.toml}")
    from_file = br.read_model(tmp_path / "model.toml")[0]
    assert from_file == mended(br.Model(model.formula), finding)
    if not obstacle_to_exact(from_file):
        assert not examined(mended(model, finding), data)[kind].warns


def test_small_groups_are_not_taken_for_varying_noise_unless_it_varies():
    model, data = cases["SOUND"]["200 groups of 4 rows"](np.random.default_rng(0))
    assert not examined(model, data)["noise"].warns
    rough = (data.h % 3 == 0) * np.random.default_rng(1).normal(0, 4, len(data))
    finding = examined(model, data.assign(y=data.y + rough))["noise"]
    assert (finding.warns, finding.names) == (True, ("h",))


def test_mcycle_has_a_band_far_too_wide_at_early_times(models):
    findings = checked(*br.read_model(models / "mcycle.toml"))
    assert warned(findings) == {"noise"}
    assert "is 2.4 to 13.8, the prediction band is far too wide" in findings["noise"].message
    assert findings["noise"].fix.toml in (models / "mcycle_varying.toml").read_text()


def test_rows_are_named_as_the_user_knows_them(tmp_path):
    data = linear(np.random.default_rng(0), 60)
    data.loc[3, "y"], data.loc[20, "y"] = np.nan, 40
    data.to_csv(tmp_path / "table.csv", index=False)
    from_file = examined(br.Model("y ~ x + z0"), tmp_path / "table.csv")["outliers"]
    assert from_file.rows == (22,)
    assert "line 22" in from_file.message
    labelled = data.set_axis([f"mouse {n}" for n in data.index])
    assert examined(br.Model("y ~ x + z0"), labelled)["outliers"].rows == ("mouse 20",)


def test_one_outlier_is_found_among_rows_too_many_to_examine():
    data = linear(np.random.default_rng(0), 50_000)
    data.loc[31_234, "y"] += 9
    findings = examined(br.Model("y ~ x + z0"), data)
    assert warned(findings) == {"outliers"}
    assert findings["outliers"].rows == (31_234,)


def test_a_bend_is_mended_first_and_not_taken_for_outliers():
    data = linear(np.random.default_rng(0), 200).sort_values("x")
    findings = checked(br.Model("y ~ x + z0"), data.assign(y=data.y + (data.x - 5) ** 2))
    assert warned(findings) - {"coverage"} == {"curvature", "order"}
    assert next(kind for kind in findings if findings[kind].warns) == "curvature"
    assert "The missed bend may be the whole cause" in findings["order"].message
    assert findings["outliers"].message.startswith("Apart from the missed bend, no row")


def test_rows_sorted_by_the_response_are_not_taken_for_a_drift():
    data = linear(np.random.default_rng(0), 200).sort_values("y")
    assert not checked(br.Model("y ~ x + z0"), data)["order"].warns


def test_the_advised_formula_keeps_awkward_names():
    x = np.linspace(0, 1, 80)
    noise = np.random.default_rng(0).normal(0, 0.05, (2, 80))
    data = {"body mass": np.sin(6 * x) + noise[0], 'age "y"': x, "a-b": noise[1]}
    model = br.Model('`body mass` ~ `age "y"` + `a-b`')
    assert not checked(mended(model, checked(model, data)["curvature"]), data)["curvature"].warns


def test_units_change_no_finding():
    data = linear(np.random.default_rng(1), 100)
    model = br.Model("y ~ x + z0 + g")
    plain, scaled = (
        checked(model, data),
        checked(model, data.assign(y=data.y / 1e9, x=data.x * 1e7)),
    )
    for kind, finding in plain.items():
        tolerance = 0.02 if kind == "prior_decides" else 1e-3
        assert dict(scaled[kind].numbers) == pytest.approx(dict(finding.numbers), abs=tolerance)


def test_numbers_match_statsmodels():
    from statsmodels.formula.api import ols
    from statsmodels.stats.outliers_influence import variance_inflation_factor

    data = linear(np.random.default_rng(2), 25)
    data["z0"] += data.x
    model = br.Model("y ~ x + z0", prior=br.Flat(), noise=br.Jeffreys())
    fit, peer = model.fit(data), ols("y ~ x + z0", data).fit()
    found, theirs = residuals_of(fit, data), peer.get_influence()
    assert found.leverage == pytest.approx(theirs.hat_matrix_diag)
    pit = stats.t.cdf(theirs.resid_studentized_external, peer.df_resid - 1)
    assert found.scores == pytest.approx(stats.norm.ppf(pit), abs=1e-6)
    inflation = variance_inflation_factor(peer.model.exog, 1) * 23 / 24
    assert checked(model, data)["collinearity"].numbers["inflation"] == pytest.approx(inflation)

    line = br.Model("y ~ x", prior=br.Flat(), noise=br.Jeffreys())
    cubic = ols("y ~ x + I(x**2) + I(x**3)", data).fit().compare_f_test(ols("y ~ x", data).fit())
    p = checked(line, data)["curvature"].numbers["p_value"]
    assert p == pytest.approx(cubic[1], abs=3 * np.sqrt(cubic[1] * (1 - cubic[1]) / 400))


def test_scores_with_the_scales_held_are_close_to_exact(monkeypatch):
    data = linear(np.random.default_rng(3), 2_000).assign(n=lambda d: np.exp(d.z1 / 4))
    fit = br.Model("y ~ x + z0", weights="n").fit(data)
    exact = residuals_of(fit, data).scores
    monkeypatch.setattr(residuals_module, "MOST_LEFT_OUT", 0)
    assert residuals_of(fit, data).scores == pytest.approx(exact, abs=0.02)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_power_scaling_is_arviz_psense():
    import arviz as az

    data = linear(np.random.default_rng(4), 20).assign(n=lambda d: np.exp(d.z1))
    fit = br.Model("y ~ x", prior=br.Normal(sd=0.3), weights="n").fit(data)
    found = residuals_of(fit, data)
    draws = {name: values[None] for name, values in found.draws.items()}
    pointwise = found.resolved.observations(found.rows, draws).log_likelihood(
        found.rows.less_offset
    )
    terms = log_prior(found.resolved, draws)
    tree = az.from_dict(
        {"posterior": draws, "log_prior": terms, "log_likelihood": {"t": pointwise}}
    )
    likelihood = total_log_likelihood(found.resolved, found.rows, found.draws)
    ours = {"prior": sum(terms.values())[0], "likelihood": likelihood}
    for group, log_density in ours.items():
        sensitivities = [sensitivity(w, log_density) for w in found.draws["w"].T]
        assert sensitivities == pytest.approx(az.psense(tree, group=group)["w"].values, rel=0.02)


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
def test_a_design_matrix_is_checked_by_column():
    data = linear(np.random.default_rng(0), 50)
    phi = pd.DataFrame({"one": 1.0, "x": data.x, "z": data.z0, "twice": 2 * data.x})
    fit = br.Model().fit(phi, data.y)
    assert br.check(fit, phi, data.y)[-1].names == ("x", "twice")
    with pytest.raises(br.BayesregError, match=r"\(Phi, t\)"):
        br.check(fit, phi)


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
@pytest.mark.parametrize(
    ("model", "data"),
    [
        (br.Model("y ~ 1"), {"y": [3.0]}),
        (br.Model("y ~ x"), {"x": range(30), "y": [7] * 30}),
        (br.Model("y ~ x"), {"x": range(30), "y": range(30)}),
        (br.Model("y ~ x"), {"x": [2] * 30, "y": np.sin(range(30))}),
        (br.Model("y ~ x", prior=br.Flat(), noise=br.Jeffreys()), {"x": [1, 2, 3], "y": [1, 3, 2]}),
        (br.Model("y ~ g", prior=br.Flat()), {"g": ["a"] + ["b"] * 29, "y": np.sin(range(30))}),
        (br.Model("y ~ polynomial(x, 9)"), {"x": range(5), "y": [1, 3, 2, 5, 4]}),
    ],
)
def test_degenerate_data_give_findings_that_json_can_hold(model, data):
    findings = br.check(model.fit(data), data)
    assert len(json.loads(json.dumps([f.to_dict() for f in findings], allow_nan=False))) >= 11
    assert "nan" not in repr(findings)
    assert not any(f.warns for f in findings if f.kind in ("curvature", "noise", "outliers"))


def test_findings_pickle(models):
    finding = checked(*br.read_model(models / "mcycle.toml"))["noise"]
    assert pickle.loads(pickle.dumps(finding)).to_dict() == finding.to_dict()


def test_refusals():
    data, model = linear(np.random.default_rng(0), 20), br.Model("y ~ x")
    for arguments, cause in [
        ((model, data), "not Model"),
        ((model.fit(data),), "does not keep its rows"),
        ((model.fit(data), data[1:]), "not the rows"),
        ((model.fit(data, forget=0.9), data), "forget"),
    ]:
        with pytest.raises(br.BayesregError, match=cause):
            br.check(*arguments)
