"""Writing a result's plot to a file."""

from pathlib import Path
from typing import Annotated, Any

from bayesreg.cli.options import flag
from bayesreg.cli.terminal import note
from bayesreg.common.atomic import replacing
from bayesreg.errors import BayesregError

Picture = Annotated[str | None, flag("FILE", "A .png, .svg or .pdf plot to write.")]


def check_picture(path: str | None) -> None:
    if path is not None and Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise BayesregError(f"Cannot draw {path}. End its name with .png, .svg or .pdf.")


def save_picture(result: Any, path: str | None) -> None:
    if path is None:
        return
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")  # No window is opened, so none need be possible.
    figure = result.plot().figure  # Axes have one, and a figure is its own.
    with replacing(path) as temporary:
        figure.savefig(temporary, dpi=150)
    plt.close(figure)
    note(f"Wrote {path}.")
