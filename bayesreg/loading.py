"""Opening model files and saved results. docs/formats.md describes both."""

import os
from pathlib import Path

from bayesreg.common.validation import check_kind
from bayesreg.errors import prefixed, refusing
from bayesreg.model import Model
from bayesreg.posterior.draws import McmcPosterior
from bayesreg.results.draws import Draws
from bayesreg.results.fit import Fit
from bayesreg.specification.formula.expressions import Functions
from bayesreg.storage.model_file import Data, read_model_file
from bayesreg.storage.saved import read_saved


def read_model(path: str | os.PathLike[str]) -> tuple[Model, Data]:
    r"""Read a TOML model file: the model, and its data if it names any.

    The data come as a path, a `Table` or a list of these, found relative to the file.

    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as folder:
    ...     file = Path(folder, "line.toml")
    ...     _ = file.write_text('formula = "y ~ x"\nnoise = { kind = "known", sd = 2 }')
    ...     read_model(file)
    (Model('y ~ x', noise=Known(sd=2)), None)
    """
    return read_model_file(_expanded(path, "read_model"), Model)


def load(
    path: str | os.PathLike[str], *, functions: Functions | None = None
) -> Fit[Model] | Draws[Model]:
    """Open a file that `save` wrote. Nothing in it is run, and its formula is checked afresh.

    A file holds no code, so a model that had `functions` of its own needs the same ones again.

    >>> from tempfile import TemporaryDirectory
    >>> import bayesreg as br
    >>> fit = Model("y ~ 1", prior=br.Flat(), noise=br.Known(sd=1)).fit({"y": [1, 2]})
    >>> with TemporaryDirectory() as folder:
    ...     fit.save(Path(folder, "y.fit"))
    ...     load(Path(folder, "y.fit")).update({"y": 6}).mean.round(6).to_dict()
    {'Intercept': 3.0}
    """
    expanded = _expanded(path, "load")
    with refusing(f"Cannot load {path}", OSError), prefixed(f"Cannot load {path}:"):
        model, found = read_saved(expanded, Model, functions or {})
    return Draws(model, found) if isinstance(found, McmcPosterior) else Fit(model, found)


def _expanded(path: str | os.PathLike[str], caller: str) -> Path:
    check_kind(path, str | os.PathLike, f"The argument of {caller}", "a file's path")
    return Path(os.path.expanduser(path))  # noqa: PTH111  Path's own raises on "~draft.toml".
