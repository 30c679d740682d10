"""Where rows lie for correlated noise, the priors of the noise, and the refusals of both."""

import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg.model import prepare

STEPS = np.array([0, 1, 2, 3, 5, 6, 7, 8, 9, 13, 14, 15, 16, 17, 18, 19, 20, 26, 27, 28])


def prepared(table, formula="y ~ 1", **arguments):
    if isinstance(table, dict):
        table = pd.DataFrame(table)
        table = table if "y" in table else table.assign(y=np.sin(np.arange(len(table))))
    return prepare(br.Model(formula, **arguments), table)[1:]


def steps(table, correlation):
    rows, resolved = prepared(table, correlation=correlation)
    return resolved.noise.correlation.steps(rows.series).tolist()


def dates(start, frequency, **options):
    return pd.date_range(start, periods=29, freq=frequency, **options)[STEPS]


@pytest.mark.parametrize(
    "times",
    [
        STEPS - 7,
        1790 + 10 * STEPS,
        0.1 * STEPS,
        np.round(1959 + STEPS / 12, 3),
        1e-9 * STEPS,
        dates("2023-01-01", "MS"),
        dates("2023-01-31", "ME"),
        dates("2023-01-01", "MS") + pd.Timedelta(days=14),
        dates("2023-01-01", "MS", tz="Asia/Tokyo"),
        dates("2000-01-01", "QS"),
        dates("1900-01-01", "YS"),
        dates("2023-01-01", "W"),
        dates("2023-01-01", "28D"),
        dates("2023-01-01", "30D"),
        dates("2023-03-20", "D", tz="Europe/Paris"),
        dates("2023-03-20", "10s"),
        dates("2023-01-01", "MS").to_period("M"),
    ],
)
def test_regular_times_become_whole_steps(times):
    assert steps({"t": times[::-1]}, br.ARMA(1, time="t")) == STEPS[::-1].tolist()


def test_months_in_a_file(tmp_path):
    months = dates("2023-01-01", "MS").strftime("%Y-%m")
    pd.DataFrame({"t": months, "y": np.sin(STEPS)}).to_csv(tmp_path / "rows.csv", index=False)
    assert steps(tmp_path / "rows.csv", br.ARMA(1, time="t")) == STEPS.tolist()


def test_each_series_has_a_start_of_its_own():
    table = {"t": [0.5, 1.5, 3.5, 10.2, 11.2, 12.2], "g": list("aaabbb")}
    assert steps(table, br.ARMA(1, time="t", by="g")) == [0, 1, 3, 0, 1, 2]


def test_whole_numbers_count_steps_even_if_no_two_are_adjacent():
    assert steps({"t": [1, 3, 6, 8]}, br.ARMA(1, time="t")) == [0, 2, 5, 7]


@pytest.mark.parametrize("by", [list("ababaaba"), [1, 2, 1, 2, 1, 1, 2, 1]])
def test_without_times_a_dropped_row_is_a_gap_across_chunks(by):
    table = pd.DataFrame({"g": by, "y": [1, 2, np.nan, 4, 5, np.nan, 7, 8]})
    for data in (table, iter([table[:3], table[3:5], table[5:6], table[6:]])):
        assert steps(data, br.ARMA(1, by="g")) == [0, 0, 1, 2, 2, 4]


@pytest.mark.parametrize(
    ("times", "named"),
    [
        (np.where(STEPS == 7, 7.4, STEPS), "row 6"),
        (np.where(STEPS == 0, 0.4, STEPS), "row 0"),
        (dates("2023-01-01", "MS") + pd.to_timedelta(12 * (STEPS == 8), "D"), "row 7"),
        (dates("2023-01-02", "7D") + pd.to_timedelta(1 * (STEPS == 8), "D"), "row 7"),
        (3600 * STEPS + 1201 * (STEPS == 8), "row 7"),
    ],
)
def test_a_time_off_the_grid_is_named_and_the_remedy_works(times, named):
    with pytest.raises(br.BayesregError, match=rf"off that grid at {named}\. .*Decay\('t'\)"):
        prepared({"t": times}, correlation=br.ARMA(1, time="t"))
    prepared({"t": times}, correlation=br.Decay("t"))


def test_irregular_times_are_refused():
    times = np.random.default_rng(0).exponential(size=200).cumsum()
    with pytest.raises(br.BayesregError, match="regularly spaced"):
        prepared({"t": times}, correlation=br.ARMA(1, time="t"))


@pytest.mark.parametrize("correlation", [br.ARMA(1, time="t"), br.Decay("t")])
def test_two_rows_at_one_time_are_named(correlation, tmp_path):
    (tmp_path / "rows.csv").write_text("t,y\n1,4\n2,5\n3,1\n2,7\n4,2\n")
    with pytest.raises(
        br.BayesregError, match=r"'t' is the same at lines 3 and 5.*by=.*nugget=True"
    ):
        prepared(tmp_path / "rows.csv", correlation=correlation)
    prepared(tmp_path / "rows.csv", correlation=br.Decay("t", nugget=True))


def test_a_long_dense_series_is_refused():
    with pytest.raises(br.BayesregError, match="limit is one series of 1,500 rows"):
        prepared({"t": np.arange(1501)}, correlation=br.Decay("t", kind="matern32"))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: br.ARMA(0), "independent noise"),
        (lambda: br.ARMA(1.5), "whole number"),
        (lambda: br.ARMA(1, time=["a", "b"]), "name of one column"),
        (lambda: br.ARMA(1, time="t", by="t"), "cannot both"),
        (lambda: br.ARMA(1, prior={"ar[2]": br.Beta(1, 1)}), r"names are 'ar\[1\]'"),
        (lambda: br.ARMA(1, prior={"ar[1]": br.Normal(sd=1)}), "such as Beta"),
        (lambda: br.Decay(), "one or more"),
        (lambda: br.Decay("t", kind="linear"), "kind of Decay must be .*, not 'linear'"),
        (lambda: br.Decay("t", kind="gaussian"), "nugget=True"),
        (lambda: br.Decay("t", nugget=0.2), "True or False"),
        (lambda: br.Decay(*"abcd", kind="spherical"), "three columns"),
        (lambda: br.Decay("t", prior={"noise[range]": br.Flat()}), "proper"),
        (lambda: br.Model("y ~ 1", noise=br.ARMA(1)), "correlation=ARMA"),
        (lambda: br.Model(correlation=br.ARMA(1)), "needs a formula"),
        (lambda: br.Model("y ~ 1", correlation=br.ARMA(1), likelihood=br.StudentT()), "Gaussian"),
        (lambda: prepared({"t": [1, 2, 3]}, correlation=br.ARMA(1, by="t")), "not the time"),
        (lambda: prepared({"t": [1, 2, 3]}, correlation=br.ARMA(1, time="day")), "no column 'day'"),
        (lambda: prepared({"g": list("aab")}, noise=br.ConstantPlusProportional("g")), "Varying"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(br.BayesregError, match=message):
        make()


def test_the_default_range_follows_the_units():
    def scale(unit):
        _, resolved = prepared({"t": unit * (STEPS + 100)}, correlation=br.Decay("t"))
        return resolved.noise.correlation.range.prior.scale

    assert scale(1e6) == pytest.approx(1e6 * scale(1))


def test_the_default_noise_curve_ignores_origins():
    def covariance(origin):
        table = {"x": STEPS + origin, "g": np.resize(["a", "b"], 20)}
        rows, resolved = prepared(table, noise=br.Varying("x * g + I(x**2)"))
        spread = (
            rows.noise_phi - resolved.noise.varying.centre
        ) @ resolved.noise.varying.gamma.root
        return spread @ spread.T

    np.testing.assert_allclose(covariance(2000), covariance(0), atol=1e-7)
