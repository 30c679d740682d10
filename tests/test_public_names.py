"""What is offered to users: the documented members, and nothing internal."""

import pydoc

import pytest

import bayesreg as br

DATA = {"x": [0, 1, 2, 3], "y": [1, 3, 4, 7]}


@pytest.mark.parametrize(
    "made",
    [
        br.Model("y ~ x"),
        br.Model("y ~ x").fit(DATA),
        br.least_squares("y ~ x", DATA),
        br.penalized("y ~ x", DATA, strength=1),
    ],
    ids=lambda made: type(made).__name__,
)
def test_every_offered_member_exists(made):
    offered = [name for name in dir(made) if not name.startswith("_")]
    assert offered
    assert [name for name in offered if not hasattr(made, name)] == []


def test_help_and_completion_leave_out_the_internal_members():
    text = pydoc.plain(pydoc.render_doc(br.Fit))
    assert "|  differences(" in text and "|  update(" in text
    assert hasattr(br.Fit, "fitted_rows")
    assert "fitted_rows" not in text and "fitted_rows" not in dir(br.Fit)
