import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesreg as br
from bayesreg.specification.noise.time_grid import date_code

WRITERS = {
    "YYYYMM": ("MS", lambda t: t.strftime("%Y%m")),
    "YYYYMMDD": ("D", lambda t: t.strftime("%Y%m%d")),
    "YYYYMMDD, monthly": ("ME", lambda t: t.strftime("%Y%m%d")),
    "YYYYMMDDhh": ("h", lambda t: t.strftime("%Y%m%d%H")),
    "YYYYMMDDhhmm": ("15min", lambda t: t.strftime("%Y%m%d%H%M")),
    "YYYYQ": ("QS", lambda t: 10 * t.year + t.quarter),
    "YYYYWW": ("W-MON", lambda t: t.strftime("%G%V")),
    "YYYYDDD": ("D", lambda t: t.strftime("%Y%j")),
    "YYYY.MM": ("MS", lambda t: t.strftime("%Y.%m")),
}


def series(name):
    frequency, write = WRITERS[name]
    times = pd.date_range("2020-12-01", periods=52, freq=frequency)
    y = pd.Series(np.random.default_rng(0).normal(size=52)).ewm(alpha=0.5).mean()
    return pd.DataFrame({"when": write(times).astype(float), "step": range(52), "y": y})


@pytest.mark.parametrize("name", WRITERS)
def test_coded_dates_forecast_as_the_count_of_steps_does(name, tmp_path):
    data = series(name).drop(index=7)
    coded, counted = (
        br.Model("y ~ 1", correlation=br.ARMA(1, time=time)).fit(data[:-3])
        for time in ("when", "step")
    )
    with pytest.warns(br.BayesregWarning, match="holds the fitted rows"):
        coded.save(tmp_path / "coded.fit")
    found, expected = (
        fit.predict(data[-3:])[["mean", "sd"]] for fit in (br.load(tmp_path / "coded.fit"), counted)
    )
    assert_allclose(found, expected, rtol=1e-8, equal_nan=False)


@pytest.mark.parametrize(
    "values",
    [
        np.arange(1900, 2000),
        np.arange(1900, 1920, 1 / 12),
        np.arange(1900, 1920, 0.1),
        np.arange(19_000, 19_400),
        np.arange(200_001, 200_150),
        np.arange(2_000_001, 2_000_300),
        1.7e9 + 3600 * np.arange(50),
    ],
)
def test_years_and_counts_are_no_code(values):
    assert not date_code(values.astype(float))


def test_what_would_subtract_coded_dates_is_refused():
    data, arma = series("YYYYMM"), br.ARMA(1, time="when")
    for model in [
        br.Model("y ~ 1", correlation=br.Decay("when")),
        br.Model("y ~ when", correlation=arma),
        br.Model("y ~ smooth(when)", correlation=arma),
    ]:
        with pytest.raises(br.BayesregError, match="dates written as YYYYMM"):
            model.fit(data)
    fit = br.Model("y ~ I(when >= 202301)", correlation=arma).fit(data)
    with pytest.raises(br.BayesregError, match="no such date"):
        fit.predict({"when": [202513]})
