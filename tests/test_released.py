"""Every call and command that a release documented can still be made, and means the same."""

import json
from pathlib import Path

import pytest
from interface import command_line, python_interface

RELEASES = sorted((Path(__file__).parent / "released").glob("*.json"))


def still_accepts(then, now):
    """Whether the old parameters keep their places and defaults, and new ones may be left out."""
    if then is None or now is None:
        return then == now
    # A parameter that was required may have gained a default.
    now = [name if (name := each.partition("=")[0]) in then else each for each in now]
    in_order = [each for each in then if each[0] != "*"]
    kept = now[: len(in_order)] == in_order and set(then) <= set(now)
    return kept and all("=" in each for each in set(now) - set(then))


@pytest.mark.parametrize("release", RELEASES, ids=lambda file: file.stem)
def test_what_was_released_is_still_there(release):
    released, today = json.loads(release.read_text()), python_interface() | command_line()
    assert sorted(released.keys() - today.keys()) == []
    changed = [name for name, then in released.items() if not still_accepts(then, today[name])]
    assert {name: (released[name], today[name]) for name in changed} == {}


@pytest.mark.parametrize("now", [["b=1", "a"], ["a", "b=2"], ["a", "*b=1"], ["a", "b=1", "*c"]])
def test_a_moved_changed_or_newly_required_parameter_is_a_break(now):
    assert not still_accepts(["a", "b=1"], now)
