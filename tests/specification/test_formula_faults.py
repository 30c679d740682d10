"""Rounding in labels, time zones and extreme bases."""

import mpmath
import numpy as np
import pandas as pd
import pytest
from designs import matrix
from numpy.testing import assert_allclose

import bayesreg as br
from bayesreg.specification.formula.categories import Coding, Sighting, as_labels
from bayesreg.storage.design import _RoundedPolynomials


@pytest.mark.parametrize("term", ["C(dose)", "group(dose)"])
def test_a_level_with_rounding_error_meets_its_decimal(term):
    doses = np.repeat([0.1, 0.2, 3 * 0.1, 0.3], 2)
    fit = br.Model(f"y ~ {term}").fit({"dose": doses, "y": [1, 2, 4, 5, 9, 8, 9, 10]})
    assert fit.mean.index[-1].endswith("0.3]") and fit.mean.index[-2].endswith("0.2]")
    predicted = fit.predict({"dose": [0.3, 3 * 0.1]})
    assert predicted["mean"].iloc[0] == predicted["mean"].iloc[1] > 7


def test_close_numbers_that_are_not_rounding_stay_apart():
    values = [1234567890123456.0, 1234567890123457.0, 0.3, 0.3000000001]
    assert len(Sighting.of(as_labels(np.array(values))).levels) == 4


def test_stored_levels_keep_their_rounding_and_are_met_both_ways():
    stored = Coding(seen=("0.1", "0.30000000000000004"))
    labels = as_labels(np.array([0.3, 3 * 0.1]))
    assert stored.codes(labels, "dose", pd.RangeIndex(2)).tolist() == [1, 1]
    assert stored.extended(Sighting.of(labels)) is stored


def test_a_power_may_have_a_leading_zero():
    table = {"x": [1.0, 2, 3], "z": [2.0, 1, 5]}
    assert list(matrix("(x + z)**02", table)) == ["Intercept", "x", "z", "x:z"]


@pytest.mark.parametrize("unit", [1e-9, 1e-60, 1e20])
def test_poly_does_not_depend_on_units(unit):
    x = np.linspace(1, 3, 60)
    assert_allclose(*(matrix("poly(x, 20)", {"x": u * x}) for u in (unit, 1)), atol=1e-10)


@pytest.mark.parametrize("count", [2, 5, 80])
def test_polynomial_contrasts_match_exact_arithmetic(count):
    with mpmath.workdps(150):
        x = np.array([mpmath.mpf(i) - mpmath.mpf(count - 1) / 2 for i in range(count)])
        exact = [x**0 / mpmath.sqrt(count)]
        for _ in range(count - 1):
            column = x * exact[-1] - sum((x * exact[-1]).dot(p) * p for p in exact[-2:])
            exact.append(column / mpmath.sqrt(column.dot(column)))
    columns = matrix("C(g, contr.poly)", {"g": np.arange(count)}).to_numpy()[:, 1:]
    assert_allclose(columns, np.array(exact[1:], dtype=float).T, atol=1e-12)


def test_fits_with_the_earlier_polynomial_contrasts_do_not_merge_where_they_differ():
    for count, agree in ((5, True), (80, False)):
        coding = Coding(("poly", None), seen=tuple(map(str, range(count))))
        assert (
            coding.agrees_with(_RoundedPolynomials(coding.contrasts, seen=coding.seen), True)
            == agree
        )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("zone", ["America/New_York", "Asia/Tokyo"])
def test_a_plain_time_means_the_zone_of_the_fitted_rows(zone, tmp_path):
    times = pd.date_range("2024-03-01", periods=48, freq="h", tz=zone)
    table = {"at": times, "y": np.arange(48.0) + 100 * (np.arange(48) >= 33)}
    model = br.Model("y ~ at + I(at >= '2024-03-02 09:00')", prior=br.Flat(), noise=br.Known(sd=1))
    model.fit(table).save(tmp_path / "zoned.fit")
    for fit in (model.fit(table), br.load(tmp_path / "zoned.fit")):
        for new in (times[32:34], times[32:34].tz_localize(None), times[32:34].tz_convert("UTC")):
            assert_allclose(fit.predict({"at": new})["mean"], [32, 133], rtol=1e-8)


def test_a_plain_time_that_the_clocks_skip_is_refused_and_its_offset_serves():
    table = {"at": pd.date_range("2024-03-31", periods=5, freq="h", tz="Europe/Paris")}
    with pytest.raises(br.BayesregError, match=r"skip or repeat .* offset from UTC"):
        matrix("I(at > '2024-03-31 02:30')", table)
    assert matrix("0 + I(at > '2024-03-31 02:30+01:00')", table).sum().item() == 2


def test_a_test_of_a_label_takes_a_table_with_no_complete_row():
    table = pd.DataFrame({"g": list("ababab"), "x": range(6), "y": [1, 4, 2, 7, 5, 8]})
    model, incomplete = br.Model("y ~ x + I(g == 'a')"), table[:2].assign(x=np.nan)
    fit = model.fit(table)
    assert fit.predict(incomplete)["mean"].isna().all()
    assert_allclose(fit.update(incomplete).mean, fit.mean)
    assert_allclose(model.fit([incomplete, table]).mean, fit.mean)


def test_a_binary_response_that_reads_no_column_is_refused():
    with pytest.raises(br.BayesregError, match="must give an array"):
        model = br.Model("f() ~ x", likelihood=br.Binomial(), functions={"f": lambda: 1})
        model.fit({"x": [1, 2, 3]})
