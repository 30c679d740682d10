"""A prior that decides more than it seems to, and an assumed row weight, are warned of."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg.errors import PriorWarning


def weighings(count=40, seed=0):
    """The response is the small difference between two large columns."""
    rng = np.random.default_rng(seed)
    tare, net = rng.uniform(1_000, 9_000, count), rng.normal(5, 1, count)
    y = net + rng.normal(0, 0.05, count)
    return pd.DataFrame({"tare": tare, "gross": tare + net, "y": y, "g": np.arange(count) % 5})


def warning_of(work):
    with pytest.warns(PriorWarning) as caught:
        work()
    (message,) = (str(each.message) for each in caught if each.category is PriorWarning)
    return message


def test_a_learned_scale_on_differences_from_a_baseline(models):
    data, learned = models / "data/sleepstudy.csv", br.Normal(sd=br.HalfNormal(20))
    model = br.Model("Reaction ~ Days + Days:C(Subject)", prior={"Days:C(Subject)": learned})
    message = warning_of(lambda: model.fit(data))
    assert "pulls the other levels towards that one" in message
    advised = re.search("write (.*) in its place", message)[1]
    with warnings.catch_warnings(action="error"):
        fit = br.Model(f"Reaction ~ Days + {advised}").fit(data)
    assert fit.mean["Days"] == pytest.approx(10.47, abs=0.1)  # The mean slope of the subjects.


@pytest.mark.parametrize(
    ("formula", "term", "scale"),
    [
        ("Reaction ~ 0 + C(Subject)", "C(Subject)", "sd(C(Subject))"),
        ("Reaction ~ group(Subject)", "group(Subject)", "sd(Intercept | Subject)"),
    ],
)
def test_a_learned_scale_on_all_the_levels_alike_is_fine(formula, term, scale, models):
    model = br.Model(formula, prior={term: br.Normal(sd=br.HalfNormal(300))})
    with warnings.catch_warnings(action="error"):
        assert scale in model.fit(models / "data/sleepstudy.csv").summary().index
