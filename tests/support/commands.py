"""Running the command line within the test's process."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

import pandas as pd
import pytest

from bayesreg.cli.app import app


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        def refuse(token):
            raise AssertionError(f"{token} is not JSON")

        assert self.out, self.err
        return json.loads(self.out, parse_constant=refuse)

    @property
    def summary(self):
        return pd.DataFrame.from_dict(self.json["summary"], "index").rename_axis("term")

    @property
    def table(self):
        assert self.code == 0, self.err
        return pd.read_csv(io.StringIO(self.out))


def exit_code(words):
    with pytest.raises(SystemExit) as stop:
        app.main(list(map(str, words)), prog_name="bayesreg")
    return stop.value.code


def run(*words):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        code = exit_code(words)
    return Outcome(code, out.getvalue(), err.getvalue())
