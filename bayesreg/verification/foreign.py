"""Finding our unknowns among other people's variables, in a DataTree or a PyMC model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bayesreg.common.arrays import Floats
from bayesreg.errors import BayesregError, listing, suggestion
from bayesreg.specification.rows import Layout

type Catalogue = Mapping[str, Sequence[Any]]  # For each variable, a label for each entry.
type Entry = tuple[str, int]  # A variable, and a position in it.
type Located = dict[str, tuple[Entry, float]]  # Each scale, and the power that makes it an sd.


class MissingVariable(BayesregError):
    """No variable stands for one of our unknowns."""


def translate(
    catalogue: Catalogue, layout: Layout, scales: Sequence[str], names: Mapping[str, str]
) -> tuple[list[Entry], Located]:
    """Where each coefficient and each scale is. `names` maps ours to theirs."""
    ours = ["w", *layout.names, *layout.terms, *scales, *(["beta"] if "sigma" in scales else [])]
    for key, value in names.items():
        if key not in ours or not isinstance(value, str):
            raise BayesregError(
                f"names= maps the fit's names to the sampler's, and cannot map {key!r} to "
                f"{value!r}.{suggestion(str(key), ours) if key not in ours else ''} "
                f"The fit has {listing(dict.fromkeys(ours))}."
            )

    found: dict[int, Entry] = {}
    # A vector may hold all of w, or one term. What is named outright overrides the rest.
    vectors = {term: columns for term, columns in layout.terms.items() if term not in layout.names}
    if "w" in names or "w" not in layout.names or len(catalogue.get("w", ())) > 1:
        vectors["w"] = tuple(range(len(layout.names)))
    stated = names.keys() & {*vectors, *layout.names}
    if "w" in vectors and "w" in catalogue and not stated:
        found |= enumerate(_vector(catalogue, "w", layout.names, by_position=False))
    for key in sorted(vectors.keys() & names.keys(), key=lambda key: key != "w"):
        wanted = [layout.names[j] for j in vectors[key]]
        entries = _vector(catalogue, names[key], wanted, by_position=True)
        found |= zip(vectors[key], entries, strict=True)
    for j, name in enumerate(layout.names):
        if j not in found or (name in names and name not in vectors):
            found[j] = _scalar(catalogue, name, names)

    located = {
        name: (_scalar(catalogue, "beta", names), -0.5)
        if name == "sigma" and "beta" in names and "beta" not in layout.names
        else (_scalar(catalogue, name, names), 1.0)
        for name in scales
    }
    return [found[j] for j in range(len(layout.names))], located


def _vector(
    catalogue: Catalogue, variable: str, wanted: Sequence[str], *, by_position: bool
) -> list[Entry]:
    if variable not in catalogue:
        raise _missing(catalogue, variable, "the coefficients")
    labels = [str(label) for label in catalogue[variable]]
    if len(labels) != len(wanted):
        raise BayesregError(
            f"The sampler's {variable!r} has {len(labels)} entries, and the fit has "
            f"{len(wanted)} there: {listing(wanted)}. Fit and sample the same columns."
        )
    # Levels are often labelled bare: "b" for our "site[T.b]".
    levels = [name.partition("[")[2].removeprefix("T.").removesuffix("]") for name in wanted]
    numbered = labels == [str(j) for j in range(len(labels))]
    for spelling in (wanted, levels):
        if sorted(labels) == sorted(spelling) and len(set(labels)) == len(labels) and not numbered:
            position = {label: j for j, label in enumerate(labels)}
            return [(variable, position[name]) for name in spelling]
    if not (by_position or numbered):
        raise BayesregError(
            f"The sampler's {variable!r} is labelled {listing(labels)}, and the fit's columns are "
            f"{listing(wanted)}. To match them in order, pass names={{'w': {variable!r}}}."
        )
    return [(variable, j) for j in range(len(labels))]


def _scalar(catalogue: Catalogue, ours: str, names: Mapping[str, str]) -> Entry:
    """Whatever is written so: a scalar, `variable[label]`, or a label of that form."""
    spellings = [names[ours]] if ours in names else [ours, ours.replace("[T.", "["), f"w[{ours}]"]
    for spelling in spellings:
        if len(catalogue.get(spelling, ())) == 1:
            return spelling, 0
        for variable, labels in catalogue.items() if "[" in spelling else ():
            for j, label in enumerate(labels):
                if spelling in (label, f"{variable}[{label}]"):
                    return variable, j
    raise _missing(catalogue, spellings[0], repr(ours))


def _missing(catalogue: Catalogue, theirs: str, what: str) -> MissingVariable:
    shown = (
        name if len(labels) == 1 else f"{name}[{labels[0]}] …"
        for name, labels in catalogue.items()
        if len(labels)
    )
    return MissingVariable(
        f"There is no {theirs!r} to stand for {what} among the sampler's variables: "
        f"{listing(shown)}. Say which is which, as in names={{'w': 'coefficients', "
        "'sigma': 'noise'}, or column by column, as in names={'x': 'slope', 'z': 'b[1]'}."
    )


def read_tree(
    tree: Any, layout: Layout, scales: Sequence[str], names: Mapping[str, str]
) -> tuple[dict[str, Floats], Any]:
    """Draws under our names, (chain, draw, ...), and which diverged, if that was recorded.

    A `sigma` that varies is kept even if the fit has none, since that is a disagreement.
    """
    variables = {
        str(name): array.transpose("chain", "draw", ...)
        for name, array in tree["posterior"].data_vars.items()
        if {"chain", "draw"} <= set(array.dims)
    }
    if not variables:
        raise BayesregError("The posterior group has no variable along `chain` and `draw`.")
    catalogue = {
        name: x[x.dims[2]].to_numpy() if x.ndim == 3 else range(int(np.prod(x.shape[2:])))
        for name, x in variables.items()
    }
    sigma = variables.get(names.get("sigma", "sigma"))
    varies = sigma is not None and sigma.ndim == 2 and np.unique(sigma).size > 1
    wanted = list(dict.fromkeys([*scales, "sigma"] if varies else scales))
    coefficients, located = translate(catalogue, layout, wanted, names)

    def read(variable: str, position: int) -> Floats:
        x = variables[variable].to_numpy()
        return np.asarray(x[:, :, *np.unravel_index(position, x.shape[2:])], dtype=float)

    sampled = {"w": np.stack([read(*entry) for entry in coefficients], axis=-1)}
    with np.errstate(all="ignore"):
        sampled |= {name: read(*entry) ** power for name, (entry, power) in located.items()}
    return sampled, tree.get("sample_stats", {}).get("diverging")
