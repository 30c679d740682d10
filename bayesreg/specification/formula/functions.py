"""The functions that a formula may call. Nothing else runs."""

import ast
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from bayesreg.specification.formula import bases, standard
from bayesreg.specification.formula.smooths import Smooth
from bayesreg.specification.formula.transform import Transform

type Functions = Mapping[str, Callable[..., Any]]

TRANSFORMS: dict[str, type[Transform]] = {
    "polynomial": bases.Polynomial,
    "gaussian": bases.Gaussian,
    "sigmoid": bases.Sigmoid,
    "fourier": bases.Fourier,
    "spline": bases.Spline,
    "wavelet": bases.Wavelet,
    "smooth": Smooth,
    "center": standard.Center,
    "scale": standard.Scale,
    "poly": standard.Poly,
    "bs": standard.BSplines,
}

_OF_ONE = """abs sign floor ceil sqrt cbrt square exp exp2 expm1 log log2 log10 log1p sin cos tan
    arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh deg2rad""".split()  # noqa: SIM905

# Each with its number of arguments: NumPy would take one more as an array to overwrite.
ELEMENTARY: dict[str, tuple[Callable[..., Any], int]] = {
    **{name: (getattr(np, name), 1) for name in _OF_ONE},
    **{name: (getattr(np, name), 2) for name in ("power", "minimum", "maximum", "arctan2")},
    "exp10": (partial(np.power, 10.0), 1),
    "clip": (np.clip, 3),
    "where": (np.where, 3),
    "I": (np.positive, 1),
}

OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.UAdd: np.positive,
    ast.USub: np.negative,
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}

CONSTANTS = {"pi": np.pi, "np.pi": np.pi, "np.e": np.e}
