"""What is offered to users: the documented members, and nothing internal."""

import re
from pathlib import Path

import pytest

import bayesreg as br

DATA = {"x": [0, 1, 2, 3], "y": [1, 3, 4, 7]}
REFERENCE = (Path(__file__).parent.parent / "docs/reference.md").read_text()


@pytest.mark.parametrize(
    "made",
    [
        br.Model("y ~ x").fit(DATA),
        br.Draws,
        br.least_squares("y ~ x", DATA),
        br.penalized("y ~ x", DATA, strength=1),
    ],
    ids=["Fit", "Draws", "LeastSquares", "Penalized"],
)
def test_every_member_of_a_result_is_in_the_reference(made):
    documented = set(re.findall(r"\w+", " ".join(re.findall(r"`[^`]*`", REFERENCE))))
    offered = {name for name in dir(made) if not name.startswith("_")}
    assert {"predict", "rows_used"} <= offered <= documented
