"""The log joint density of any `pm.Model`, as a density in w and the log scales.

The model's own variables may be a precision, a variance, a log scale or non-centred coefficients.
In PyMC's unconstrained coordinates all of these are affine: the log scales in some of the
coordinates, and given those, w in the rest. So each map is measured, inverted, and its
determinant taken as the Jacobian.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pytensor.graph.traversal import ancestors
from scipy.linalg import lapack, lu_solve

from bayesreg.common.arrays import Floats
from bayesreg.errors import BayesregError
from bayesreg.mcmc.settings import INTERPRETED

type Extractor = Callable[[Mapping[str, Floats]], Floats]


class NotInvertible(BayesregError):
    """The model's free variables cannot be recovered from w and the scales."""


class Joint:
    """A model's variables and density, as functions of one vector of free coordinates."""

    def __init__(self, model: Any) -> None:
        if not isinstance(model, pm.Model):
            raise BayesregError(f"pymc_model= must be a pymc.Model, not {type(model).__name__}.")
        if any(value.dtype == "float32" for value in model.value_vars):
            raise NotInvertible(
                "The PyMC model is in single precision, which is too coarse for this test. "
                "Declare it with PyTensor's floatX set to float64."
            )
        self._model = model
        with pytensor.config.change_flags(mode="FAST_COMPILE"):
            start = model.initial_point(random_seed=0)
        self._shapes = [start[value.name].shape for value in model.value_vars]
        self._sizes = [start[value.name].size for value in model.value_vars]
        self._start = np.concatenate([[], *(start[v.name].ravel() for v in model.value_vars)])

    @property
    def normalised(self) -> bool:
        """Whether the model is made of proper distributions alone."""
        flat = (isinstance(rv.owner.op, pm.Flat | pm.HalfFlat) for rv in self._model.free_RVs)
        return not (self._model.potentials or any(flat))

    def catalogue(self) -> dict[str, Sequence[Any]]:
        """A label for each entry of each unobserved variable."""
        model, found = self._model, {}
        names = [rv.name for rv in model.unobserved_RVs]
        for name, values in self._variables(names)(self._start).items():
            dims = model.named_vars_to_dims.get(name, ())
            labels = model.coords.get(dims[0]) if len(dims) == 1 else None
            found[name] = range(len(values)) if labels is None else labels
        return found

    def log_density(
        self,
        coefficients: tuple[list[str], Extractor],
        scales: tuple[list[str], Extractor],
        w: Floats,
        log_sds: Floats,
    ) -> tuple[Floats, Floats, Floats]:
        """The density near P points, w (P, M) and `log_sds` (P, S), and the points as rounded.

        `coefficients` and `scales` each name some variables, and read w or the sds from them.
        """
        sds = np.exp(log_sds)
        of_scales, of_w = self._behind(scales[0]), self._behind(coefficients[0])
        if len(self._start) != w.shape[1] + sds.shape[1] or of_scales.sum() != sds.shape[1]:
            raise NotInvertible(
                f"The PyMC model's {len(self._start)} free values do not correspond one to one "
                f"with the fit's {w.shape[1]} coefficient(s) and {sds.shape[1]} scale(s)."
            )
        read_w, read_sds = self._variables(coefficients[0]), self._variables(scales[0])
        to_scales = _Affine(lambda x: np.log(scales[1](read_sds(x))), of_scales, 1.0, "log scales")
        # A long stride keeps the digits of a slope beside a large offset.
        to_w = _Affine(lambda x: coefficients[1](read_w(x)), ~of_scales, 2.0**60, "coefficients")
        log_joint = self._compiled(self._model.logp(jacobian=True, sum=False))

        density, w = np.empty(len(w)), w.copy()
        with np.errstate(all="ignore"):
            to_scales.measure(self._start)
            for i in range(len(w)):
                x, _ = to_scales.solve(self._start, np.log(sds[i]))
                sds[i] = scales[1](read_sds(x))
                if i == 0 or (of_scales & of_w).any():
                    to_w.measure(x)
                x, w[i] = to_w.solve(x, w[i])
                volume = to_w.log_volume + to_scales.log_volume
                density[i] = sum(terms.sum() for terms in log_joint(x)) - volume
        return density, w, np.log(sds)

    def _graphs(self, names: list[str]) -> Any:
        return self._model.replace_rvs_by_values([self._model[name] for name in names])

    def _behind(self, names: list[str]) -> Any:
        """Which free coordinates some variables depend on."""
        used = set(ancestors(self._graphs(names)))
        return np.repeat([value in used for value in self._model.value_vars], self._sizes) > 0

    def _variables(self, names: list[str]) -> Callable[[Floats], dict[str, Floats]]:
        function = self._compiled(self._graphs(names))
        return lambda x: dict(zip(names, map(np.ravel, function(x)), strict=True))

    def _compiled(self, graphs: list[Any]) -> Callable[[Floats], list[Floats]]:
        values = self._model.value_vars
        function = pytensor.function(
            values, graphs, mode=INTERPRETED, on_unused_input="ignore", allow_input_downcast=True
        )

        def evaluate(x: Floats) -> Any:
            parts = np.split(x, np.cumsum(self._sizes)[:-1])
            return function(*map(np.reshape, parts, self._shapes))

        return evaluate


class _Affine:
    """y = offset + matrix @ x[chosen], found by evaluating a function."""

    def __init__(
        self, function: Callable[[Floats], Floats], chosen: Any, stride: float, what: str
    ) -> None:
        self._function, self._chosen, self._stride = function, np.flatnonzero(chosen), stride
        self._refusal = NotInvertible(
            f"The {what} are not an invertible linear function of the PyMC model's free values."
        )
        self.log_volume = 0.0

    def _at(self, x: Floats, values: Floats) -> Floats:
        x = x.copy()
        x[self._chosen] = values
        return x

    def measure(self, x: Floats) -> None:
        if not (size := len(self._chosen)):
            return
        self._offset = self._function(self._at(x, np.zeros(size)))
        moved = [self._function(self._at(x, step)) for step in self._stride * np.eye(size)]
        self._matrix = (np.array(moved) - self._offset).T / self._stride
        *self._factors, singular = lapack.dgetrf(self._matrix)
        if singular or not np.isfinite(self._matrix).all():
            raise self._refusal
        self.log_volume = np.log(np.abs(np.diag(self._factors[0]))).sum()

    def solve(self, x: Floats, y: Floats) -> tuple[Floats, Floats]:
        """x with the chosen coordinates set to give y, and the y that it does give."""
        if not len(self._chosen):
            return x, y
        values = lu_solve(self._factors, y - self._offset)
        values += lu_solve(self._factors, y - self._offset - self._matrix @ values)
        reached = self._function(x := self._at(x, values))
        size = np.abs(self._offset) + np.abs(self._matrix) @ np.abs(values)
        if not (np.abs(reached - y) <= 1e-9 * (size + 1 / self._stride)).all():
            raise self._refusal
        return x, reached
