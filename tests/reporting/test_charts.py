import numpy as np
import pandas as pd
import pytest

from bayesreg.reporting.page.charts import BLUE, Axis, Chart, round_numbers


def test_a_dot_lies_where_the_axes_say():
    chart = Chart("", Axis(limits=(0, 10)), Axis(limits=(-1, 3)))
    chart.dots([4, np.nan], [2, 0], BLUE, 3)
    drawing = chart.drawing()
    ((_, path),) = drawing.paths
    assert path == "M1600 1000h.01"  # In a square of 4,000, measured from the top.
    assert (40, "4") in drawing.x_ticks
    assert (75, "2") in drawing.y_ticks


@pytest.mark.parametrize("unit", [1e-90, 1e-7, 1e-3, 0.3, 1, 777, 1e6, 1e90])
@pytest.mark.parametrize("origin", [-0.5, 0.1, 2020, -1e9])
def test_ticks_read_as_their_values_in_any_units(unit, origin):
    ticks = round_numbers(origin * unit, (origin + 1) * unit)
    assert 1 <= len(ticks) <= 8
    written = [float(text.replace(",", "")) for text in ticks.values()]
    assert written == pytest.approx(list(ticks), rel=0, abs=1e-4 * unit)


@pytest.mark.parametrize("days", [1e-4, 0.02, 0.4, 3, 40, 300, 4_000, 90_000])
def test_dates_get_distinct_ticks_at_any_span(days):
    start = pd.Timestamp("2021-03-04 05:06").timestamp() / 86_400
    ticks = Axis(dated=True).ticks(start, start + days)
    assert 1 <= len({tick.text for tick in ticks}) == len(ticks) <= 5
    assert all(0 <= tick.percent <= 100 for tick in ticks)


@pytest.mark.parametrize("value", [0, 7, np.nan])
def test_one_value_can_be_drawn(value):
    chart = Chart("")
    chart.lines([1, 1], value, BLUE)
    assert chart.drawing().y_ticks
