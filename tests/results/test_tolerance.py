"""An integral that did not settle, and the way of a fit's warnings to those who read it."""

import warnings

import numpy as np
import pandas as pd
import pytest
from commands import run

import bayesreg as br
from bayesreg.errors import IntegrationWarning, UnsettledIntegral
from bayesreg.exact.integration.integrand import Integrand

MODEL = br.Model("y ~ x + (x | g)")


def rows(seed=0):
    rng = np.random.default_rng(seed)
    g, x = np.repeat(np.arange(6), 4), rng.normal(size=24)
    return pd.DataFrame({"g": g, "x": x, "y": x + rng.normal(size=6)[g] + rng.normal(size=24)})


@pytest.fixture
def little_work(monkeypatch):
    monkeypatch.setattr(Integrand, "affordable", lambda *_, **__: 32)


@pytest.mark.usefixtures("little_work")
def test_the_limit_holds_for_fits_updates_and_merges_but_not_for_a_saved_fit(tmp_path):
    with pytest.raises(UnsettledIntegral, match=r"limit is 0\.05.*Use sample"):
        MODEL.fit(rows())
    with pytest.warns(IntegrationWarning, match="did not settle"):
        fit = MODEL.fit(rows(), tolerance=5)
    assert 0.05 < fit.integration_error < 5
    fit.save(tmp_path / "rough.fit")
    saved, other = br.load(tmp_path / "rough.fit"), rows(1)
    for accepted in (saved, fit.update(other), br.merge(fit), saved.update(other, tolerance=5)):
        with pytest.warns(IntegrationWarning):
            assert accepted.integration_error > 0.05
    for refused in (saved.update(other), br.merge(saved), fit.update(other, tolerance=0.05)):
        with pytest.raises(UnsettledIntegral):
            refused.summary()


@pytest.mark.parametrize("tolerance", [0, -1, np.nan, "0.1", True])
def test_a_tolerance_is_a_positive_number(tolerance):
    with pytest.raises(br.BayesregError, match="tolerance must"):
        MODEL.fit(rows(), tolerance=tolerance)


@pytest.mark.usefixtures("little_work")
def test_the_command_line_refuses_and_saves_nothing_until_the_limit_is_raised(tmp_path):
    rows().to_csv(tmp_path / "rows.csv", index=False)
    words = "fit", MODEL.formula, tmp_path / "rows.csv", "--save", tmp_path / "a.fit", "--json"
    refused = run(*words)
    assert (refused.code, (tmp_path / "a.fit").exists()) == (2, False)
    assert "--tolerance" in refused.err
    with warnings.catch_warnings(action="default"):
        for outcome in run(*words, "--tolerance", 5), run("merge", tmp_path / "a.fit", "--json"):
            assert any("did not settle" in message for message in outcome.json["warnings"])


@pytest.mark.usefixtures("little_work")
def test_a_report_goes_on_with_the_sampler_alone(tmp_path):
    report = br.report(MODEL, rows(), tmp_path / "page.html", draws=300, chains=2)
    assert (report.status, report.verdict) == ("unchecked", None)
    assert "did not settle" in report.message


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
def test_a_report_holds_the_warnings_of_its_fit(tmp_path):
    x = np.linspace(0, 10, 200)
    data = {"x": x, "y": np.sin(4 * x) + np.random.default_rng(0).normal(0, 0.1, 200)}
    model = br.Model("y ~ smooth(x, 6)")
    report = br.report(model, data, tmp_path / "page.html", draws=300, chains=2)
    (message,) = report.to_dict()["warnings"]
    assert "smooth(x, 6) is too small" in message
    assert "smooth(x, 6) is too small" in report.path.read_text()
