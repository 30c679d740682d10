"""The public interface as plain data: names, arguments, defaults, commands and flags.

At a release, `python tests/support/interface.py > tests/released/VERSION.json` records what it
promises.
"""

import inspect
import json
import re
from importlib import import_module
from pathlib import Path

import bayesreg as br
from bayesreg.cli.app import app

RESULTS = "Calibration Comparison Draws Finding Fit LeastSquares Loo Penalized Report Verdict"


def parameters(function):
    """Each parameter as in its `def`, without its type. A leading * marks a keyword-only one."""
    found = inspect.signature(function).parameters.values()
    return [
        "*" * (each.kind is each.KEYWORD_ONLY) + str(each.replace(annotation=each.empty))
        for each in found
        if each.name not in ("self", "cls")
    ]


def members(kind):
    fields = {name for base in kind.__mro__ for name in inspect.get_annotations(base)}
    return {name: getattr(kind, name, None) for name in {*dir(kind), *fields} if name[0] != "_"}


def python_interface():
    """The parameters of every public name and member, or None for one that is not called."""
    named = {name: getattr(br, name) for name in br.__all__}
    plots = inspect.getmembers(br.plots, inspect.isfunction)
    named |= {f"plots.{name}": plot for name, plot in plots if name[0] != "_"}
    named["sklearn.BayesianRegressor"] = import_module("bayesreg.sklearn").BayesianRegressor
    found = {}
    for name, value in named.items():
        if not callable(value) or not value.__module__.startswith("bayesreg"):
            continue
        is_error = inspect.isclass(value) and issubclass(value, Exception)
        found[name] = None if is_error or name in RESULTS.split() else parameters(value)
        if inspect.isclass(value) and not is_error:
            for member, each in members(value).items():
                found[f"{name}.{member}"] = parameters(each) if inspect.isfunction(each) else None
    return dict(sorted(found.items()))


def command_line():
    """Each command's arguments in order, and its flags with their defaults."""

    def written(each):
        if each.param_type_name == "argument":
            name = each.metavar.strip("[].")
            return [f"{name}{'...' * (each.nargs < 0)}{'?' * (not each.required)}"]
        flags, default = (*each.opts, *each.secondary_opts), each.to_info_dict()["default"]
        return [f"*{flag}{'...' * each.multiple}={default}" for flag in flags]

    return {
        f"bayesreg {name}": sorted(
            (word for each in command.params for word in written(each)), key=lambda x: x[0] == "*"
        )
        for name, command in app.commands.items()
    }


if __name__ == "__main__":
    reference = (Path(br.__file__).parent.parent / "docs/reference.md").read_text()
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`[^`]*`", reference))))
    promised = {k: v for k, v in python_interface().items() if k.split(".")[-1] in words}
    lines = (f"{json.dumps(k)}: {json.dumps(v)}" for k, v in (promised | command_line()).items())
    print("{", ",\n".join(lines), "}", sep="\n")
