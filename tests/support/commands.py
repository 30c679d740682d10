"""Running the command line within the test's process."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

import pandas as pd

from bayesreg.cli import main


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


def run(*words):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        code = main([str(word) for word in words])
    return Outcome(code, out.getvalue(), err.getvalue())
