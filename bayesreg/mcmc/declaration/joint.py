"""The log joint density of any `pm.Model`, as a density in w and the log scales.

The model's own variables may be a precision, a variance, a log scale or non-centred coefficients.
In PyMC's unconstrained coordinates all of these are affine: the log scales in some of the
coordinates, and given those, w in the rest. So each map is measured, inverted, and its
determinant taken as the Jacobian.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

from bayesreg.common.arrays import Floats
from bayesreg.errors import BayesregError
from bayesreg.mcmc.declaration import BeyondPymc
from bayesreg.mcmc.declaration.density import INTERPRETED

type Entry = tuple[str, int]  # A variable, and a position in it.


class Joint:
    """A model's variables and density, as functions of one vector of free coordinates."""

    def __init__(self, model: Any) -> None:
        if not isinstance(model, pm.Model):
            raise BayesregError(f"pymc_model= must be a pymc.Model, not {type(model).__name__}.")
        if any(value.dtype == "float32" for value in model.value_vars):
            raise BeyondPymc(
                "The PyMC model is in single precision, which is too coarse for this test. "
                "Declare it with PyTensor's floatX set to float64."
            )
        with pytensor.config.change_flags(mode="FAST_COMPILE"):
            start = model.initial_point(random_seed=0)
        self._model, self._starts = model, [start[value.name] for value in model.value_vars]
        self._sizes = [value.size for value in self._starts]
        self._x = np.concatenate([[], *map(np.ravel, self._starts)])

        graphs = model.replace_rvs_by_values([rv.ravel() for rv in model.unobserved_RVs])
        self._flat = {rv.name: x for rv, x in zip(model.unobserved_RVs, graphs, strict=True)}
        values = self._compiled(graphs)(self._x)
        self._lengths = dict(zip(self._flat, map(len, values), strict=True))

    @property
    def normalised(self) -> bool:
        """Whether the model is made of proper distributions alone."""
        flat = (isinstance(rv.owner.op, pm.Flat | pm.HalfFlat) for rv in self._model.free_RVs)
        return not (self._model.potentials or any(flat))

    def catalogue(self) -> dict[str, Sequence[Any]]:
        """A label for each entry of each unobserved variable."""
        found = {}
        for name, length in self._lengths.items():
            dims = self._model.named_vars_to_dims.get(name, ())
            found[name] = (len(dims) == 1 and self._model.coords.get(dims[0])) or range(length)
        return found

    def log_density(
        self, coefficients: list[Entry], scales: list[tuple[Entry, float]], w: Floats, x: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """The density near P points, w (P, M) and log sds x (P, S), and the points as rounded.

        Each scale comes with the power that makes it an sd.
        """
        powers = np.array([power for _, power in scales])
        log_sds = powers * pt.log(self._gathered([entry for entry, _ in scales]))
        behind = set(ancestors([log_sds]))
        of_scales = np.repeat([v in behind for v in self._model.value_vars], self._sizes) > 0
        if len(self._x) != w.shape[1] + len(scales) or of_scales.sum() != len(scales):
            raise BeyondPymc(
                f"The PyMC model's {len(self._x)} free values do not correspond one to one "
                f"with the fit's {w.shape[1]} coefficient(s) and {len(scales)} scale(s)."
            )
        read_x, read_w = self._compiled(log_sds), self._compiled(self._gathered(coefficients))
        log_joint = self._compiled(self._model.logp(jacobian=True, sum=False))

        density, free, w, x = np.empty(len(w)), self._x.copy(), w.copy(), x.copy()
        with np.errstate(all="ignore"):
            for i in range(len(w)):
                volume = _invert(read_x, free, of_scales, x[i], 1.0, "log scales")
                # A long stride keeps the digits of a slope beside a large offset.
                volume += _invert(read_w, free, ~of_scales, w[i], 2.0**60, "coefficients")
                density[i] = sum(terms.sum() for terms in log_joint(free)) - volume
                w[i], x[i] = read_w(free), read_x(free)
        return density, w, x

    def _gathered(self, entries: list[Entry]) -> Any:
        """The vector of some entries, as a graph."""
        used = list(dict.fromkeys(name for name, _ in entries))
        firsts = dict(zip(used, np.cumsum([0, *(self._lengths[x] for x in used)]), strict=False))
        places = np.array([firsts[name] + position for name, position in entries], dtype=int)
        return pt.concatenate([np.empty(0), *(self._flat[name] for name in used)])[places]

    def _compiled(self, graphs: Any) -> Callable[[Floats], Any]:
        values, shapes = self._model.value_vars, [start.shape for start in self._starts]
        function = pytensor.function(
            values, graphs, mode=INTERPRETED, on_unused_input="ignore", allow_input_downcast=True
        )
        ends = np.cumsum(self._sizes)[:-1]
        return lambda free: function(*map(np.reshape, np.split(free, ends), shapes))


def _invert(read: Any, free: Floats, chosen: Any, y: Floats, stride: float, what: str) -> float:
    """Set free[chosen] so that read(free), which is affine in them, gives y. Return log |det|."""

    def at(values: Floats) -> Any:
        free[chosen] = values
        return read(free)

    size, offset = len(y), at(np.zeros(len(y)))
    moved = np.reshape([at(step) for step in stride * np.eye(size)], (size, size))
    matrix = (moved - offset).T / stride
    if np.isfinite(log_volume := np.linalg.slogdet(matrix).logabsdet):
        values = np.linalg.solve(matrix, y - offset)
        values += np.linalg.solve(matrix, y - offset - matrix @ values)
        terms = np.abs(offset) + np.abs(matrix) @ np.abs(values)
        if (np.abs(at(values) - y) <= 1e-9 * (terms + 1 / stride)).all():
            return float(log_volume)
    raise BeyondPymc(
        f"The {what} are not an invertible linear function of the PyMC model's free values."
    )
