"""pyproject.toml declares every library that the package imports."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parent.parent


def imported():
    for file in (ROOT / "bayesreg").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module


def test_every_imported_library_is_declared_with_its_oldest_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [line for lines in project["optional-dependencies"].values() for line in lines]
    declared = [Requirement(line) for line in project["dependencies"] + extras]
    assert [each.name for each in declared if ">=" not in str(each.specifier)] == []

    names = {name for each in declared for name in (each.name, *each.extras)}
    modules = {name.partition(".")[0] for name in imported()} - {"bayesreg"}
    providers = packages_distributions()
    undeclared = [
        module
        for module in modules - sys.stdlib_module_names
        if names.isdisjoint(map(canonicalize_name, providers[module]))
    ]
    assert undeclared == []
