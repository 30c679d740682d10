import numpy as np
import pandas as pd
import pytest

import bayesreg as br


def test_residuals_keep_their_rows_and_allow_for_row_weights():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=9), "y": rng.normal(size=9)}, index=list("abcdefghi"))
    data = data.assign(n=np.arange(1, 10), x=data["x"].mask(data.index == "c"))
    fit = br.Model("y ~ x", weights="n", noise=br.Known(sd=2)).fit(data)
    raw = data["y"] - fit.predict(data)["mean"]
    pd.testing.assert_series_equal(fit.residuals(data), raw, check_names=False)
    whitened = fit.residuals(data, whitened=True)
    pd.testing.assert_series_equal(whitened, raw * data["n"] ** 0.5 / 2, check_names=False)


def test_a_design_matrix_has_residuals_too():
    phi, t = np.ones((4, 1)), np.array([1, np.nan, 2, 6])
    fit = br.Model(prior=br.Flat(), noise=br.Known(sd=1)).fit(phi, t)
    assert fit.residuals(phi, t).tolist() == pytest.approx([-2, np.nan, -1, 3], nan_ok=True)
