"""The entries of θ: the unknowns given which a model is Gaussian.

Each kind has two forms. Its `values` are what results report, under its `names`. Its
unconstrained form x ranges over all real numbers, and is what the engines work in. Arrays of
either have the shape (..., size).
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, combinations, pairwise, starmap

import numpy as np
from scipy import special
from scipy.linalg import solve_triangular

from bayesreg.common.arrays import Floats
from bayesreg.specification.priors.distributions import draw_scale, log_bell, log_scale_density
from bayesreg.specification.priors.scales import FlooredHalfNormal, ScalePrior, as_call

type Unknowns = Mapping[str, Floats]
"""Draws of w and of the other unknowns, by name. They share their leading shape."""


class Hyperparameter(ABC):
    """Some entries of θ that have one prior between them."""

    @property
    @abstractmethod
    def names(self) -> tuple[str, ...]:
        """Each entry's row in a summary."""

    @property
    def size(self) -> int:
        return len(self.names)

    @property
    def scale_priors(self) -> tuple[ScalePrior, ...]:
        """The prior of each leading entry whose x is the log of a scale."""
        return ()

    @property
    def separable(self) -> bool:
        """Whether each value is an increasing function of its own entry of x alone."""
        return self.size == 1

    @abstractmethod
    def values(self, x: Floats) -> Floats:
        """The reported values. For a single entry this is an increasing function."""

    @abstractmethod
    def unconstrained(self, values: Floats) -> Floats:
        """The inverse of `values`."""

    @abstractmethod
    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        """Values from the prior, (*shape, size)."""

    @abstractmethod
    def log_prior(self, values: Floats) -> Floats:
        """The density (...) of the quantities on which the prior is stated."""

    @abstractmethod
    def described(self) -> dict[str, str]:
        """The prior in words, by what it is a prior on."""

    def named(self, values: Floats) -> dict[str, Floats]:
        """The values as draws hold them."""
        return {name: values[..., j] for j, name in enumerate(self.names)}

    def read(self, unknowns: Unknowns) -> Floats:
        """The values, from draws."""
        return np.stack([unknowns[name] for name in self.names], axis=-1)


@dataclass(frozen=True, eq=False)
class Scale(Hyperparameter):
    """A positive number, such as σ. x is its log."""

    name: str
    prior: ScalePrior
    default: bool = False  # Whether the prior stands in for one that was not stated.

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name,)

    @property
    def scale_priors(self) -> tuple[ScalePrior, ...]:
        return (self.prior,)

    def values(self, x: Floats) -> Floats:
        return np.exp(x)

    def unconstrained(self, values: Floats) -> Floats:
        return np.log(values)

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        return draw_scale(self.prior, (*shape, 1), rng)

    def log_prior(self, values: Floats) -> Floats:
        return log_scale_density(self.prior, values[..., 0])

    def described(self) -> dict[str, str]:
        if isinstance(self.prior, FlooredHalfNormal):
            scale, floor = self.prior.scale, self.prior.floor
            text = f"HalfNormal(scale={scale:.4g}), vanishing below {floor:.2g}, by default"
            return {self.name: text}
        return {self.name: _in_words(self.prior, self.default)}


class Lkj(Hyperparameter):
    """A hyperparameter that ends in the correlations of K `effects`, with an LKJ(`eta`) prior.

    Their x is the atanh of the partial correlations, in the order of `pairs`. That of the pair
    (i, j) is given the effects before i. Under LKJ(η) these are independent, and each is a
    Beta(a, a) stretched over (−1, 1), with a = η + (K − 2 − i)/2.
    """

    effects: tuple[str, ...]
    eta: float

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        """(0, 1), (0, 2), …, (1, 2), …."""
        return list(combinations(range(len(self.effects)), 2))

    @cached_property
    def beta_shapes(self) -> Floats:
        return np.array([self.eta + (len(self.effects) - 2 - i) / 2 for i, _ in self.pairs])

    def triangle(self, x: Floats) -> Floats:
        """The Cholesky factor (..., K, K) of the correlations, from the end of x."""
        size, (earlier, later) = len(self.effects), np.transpose(self.pairs)
        angles = np.zeros((*x.shape[:-1], size, size))
        angles[..., later, earlier] = x[..., -len(later) :]
        # Each partial correlation takes its share of the length that the earlier ones have left.
        left = np.ones(angles.shape)
        left[..., 1:] = np.cumprod(1 / np.cosh(angles[..., :-1]), axis=-1)
        return left * (np.tanh(angles) + np.eye(size))

    def _correlations(self, values: Floats) -> Floats:
        """The matrix (..., K, K), from the end of the values."""
        size, (first, second) = len(self.effects), np.transpose(self.pairs)
        matrix = np.ones((*values.shape[:-1], size, size))
        matrix[..., first, second] = matrix[..., second, first] = values[..., -len(first) :]
        return matrix

    def _partials(self, lower: Floats) -> Floats:
        """The inverse of `triangle`. The rows may have any lengths."""
        each = (
            lower[..., j, i] / np.linalg.norm(lower[..., j, i + 1 :], axis=-1)
            for i, j in self.pairs
        )
        return np.asarray(np.arcsinh(np.stack(list(each), axis=-1)))

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        logs = [np.log(draw_scale(prior, (*shape, 1), rng)) for prior in self.scale_priors]
        shares = rng.beta(self.beta_shapes, self.beta_shapes, (*shape, len(self.pairs)))
        return self.values(np.concatenate([*logs, special.logit(shares) / 2], axis=-1))

    def log_prior(self, values: Floats) -> Floats:
        x, shapes = self.unconstrained(values), self.beta_shapes
        shares = special.expit(2 * x[..., -len(shapes) :])
        density: Floats = np.sum(_log_beta(shares, shapes, shapes) - np.log(2), axis=-1)
        for j, prior in enumerate(self.scale_priors):
            density = density + log_scale_density(prior, np.exp(x[..., j]))
        return density


@dataclass(frozen=True, eq=False)
class Covariance(Lkj):
    """The covariance of one level's K effects b, reported as their sds and then correlations.

    The prior is on c, where b = `to_effects` @ c: each sd has a scale prior, and the correlations
    are LKJ(`eta`). The default has c at the centre of the data; a stated prior has c = b.

    x holds the logs of c's sds, and then its partial correlations.
    """

    factor: str
    effects: tuple[str, ...]
    sd_priors: tuple[ScalePrior, ...]
    eta: float
    to_effects: Floats  # (K, K), with determinant 1.
    default: bool = False  # Whether the sds' priors stand in for ones that were not stated.

    @property
    def names(self) -> tuple[str, ...]:
        effects = self.effects
        sds = [f"sd({effect} | {self.factor})" for effect in effects]
        correlations = [f"cor({effects[i]}, {effects[j]} | {self.factor})" for i, j in self.pairs]
        return tuple(map(variable_name, sds + correlations))

    @property
    def scale_priors(self) -> tuple[ScalePrior, ...]:
        return self.sd_priors

    def centred_root(self, x: Floats) -> Floats:
        """The Cholesky factor (..., K, K) of the covariance of c."""
        return np.exp(x[..., : len(self.effects), None]) * self.triangle(x)

    def root(self, x: Floats) -> Floats:
        """Λ (..., K, K), with b ~ N(0, ΛΛᵀ)."""
        return self.to_effects @ self.centred_root(x)

    def values(self, x: Floats) -> Floats:
        root = self.root(x)
        sds = np.linalg.norm(root, axis=-1)
        unit, (first, second) = root / sds[..., None], np.transpose(self.pairs)
        correlations = np.sum(unit[..., first, :] * unit[..., second, :], axis=-1)
        return np.concatenate([sds, correlations], axis=-1)

    def matrix(self, values: Floats) -> Floats:
        """The covariance of b, (..., K, K)."""
        sds = values[..., : len(self.effects)]
        return self._correlations(values) * sds[..., None] * sds[..., None, :]

    def unconstrained(self, values: Floats) -> Floats:
        inverse, size = np.linalg.inv(self.to_effects), len(self.effects)
        # Values whose correlation has rounded to ±1 fix each variance only to within this much.
        rounding = 8 * size * np.finfo(float).eps * (values[..., :size] @ np.abs(inverse).T) ** 2
        centred = inverse @ self.matrix(values) @ inverse.T
        lower = np.linalg.cholesky(centred + rounding[..., None] * np.eye(size))
        log_sds = np.log(np.linalg.norm(lower, axis=-1))
        return np.concatenate([log_sds, self._partials(lower)], axis=-1)

    def described(self) -> dict[str, str]:
        stated = np.array_equal(self.to_effects, np.eye(len(self.effects)))
        place = "" if stated else " at the centre of the data"
        sds = [_in_words(prior, self.default, place) for prior in self.sd_priors]
        correlations = [f"LKJ(eta={self.eta:g}){place}"] * len(self.pairs)
        return dict(zip(self.names, sds + correlations, strict=True))


class Multinormal(Hyperparameter):
    """z = mean + Lx has a normal prior, so x is standard normal whatever the units and origins.

    The values are z itself, unless a subclass transforms them. Draws hold them as one `name`.
    """

    name: str
    mean: Floats
    root: Floats  # The lower triangle L.

    def values(self, x: Floats) -> Floats:
        return self.mean + x @ self.root.T

    def unconstrained(self, values: Floats) -> Floats:
        away = (values - self.mean).reshape(-1, self.size)
        return np.reshape(solve_triangular(self.root, away.T, lower=True).T, values.shape)

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        return self.values(rng.standard_normal((*shape, self.size)))

    def log_prior(self, values: Floats) -> Floats:
        each = log_bell(self.unconstrained(values)) - np.log(np.diag(self.root))
        return np.asarray(each.sum(axis=-1))

    def named(self, values: Floats) -> dict[str, Floats]:
        return {self.name: values}

    def read(self, unknowns: Unknowns) -> Floats:
        return unknowns[self.name]


@dataclass(frozen=True, eq=False)
class NoiseCoefficients(Multinormal):
    """The coefficients of a noise formula, or of `zeros=`."""

    label: str
    description: str
    columns: tuple[str, ...]
    mean: Floats
    root: Floats
    name: str = "gamma"

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(f"{self.name}[{column}]" for column in self.columns)

    @property
    def separable(self) -> bool:
        return not np.tril(self.root, -1).any()

    def described(self) -> dict[str, str]:
        return {self.label: self.description}


@dataclass(frozen=True, eq=False)
class Cutpoints(Multinormal):
    """The K − 1 cutpoints c of an ordinal response, for columns that have `centre` taken out.

    z holds c[anchor], and then the logs of the gaps. Results report c + centre·w, which belongs to
    the columns as they are.
    """

    labels: tuple[str, ...]
    anchor: int
    mean: Floats
    root: Floats
    centre: Floats  # (M,), zero in the columns of groups.

    name = "cutpoints"

    @property
    def names(self) -> tuple[str, ...]:
        return self.labels

    @property
    def steps(self) -> Floats:
        """A (K − 1, K − 2), such that c = z[0] + A exp(z[1:])."""
        below = np.tri(self.size, self.size - 1, -1)
        return np.asarray(below - below[self.anchor])

    def values(self, x: Floats) -> Floats:
        z = super().values(x)
        return z[..., :1] + np.exp(z[..., 1:]) @ self.steps.T

    def unconstrained(self, values: Floats) -> Floats:
        z = np.concatenate([values[..., self.anchor, None], np.log(np.diff(values))], axis=-1)
        return super().unconstrained(z)

    def described(self) -> dict[str, str]:
        middle = f"Normal(mean={self.mean[0]:.4g}, sd={self.root[0, 0]:.4g})"
        gaps = {"gaps between cutpoints": "log-normal about the levels' shares, by default"}
        place = {self.labels[self.anchor]: f"{middle} at the centre of the data, by default"}
        return place | gaps if self.size > 1 else place

    def reported(self, unknowns: Unknowns) -> dict[str, Floats]:
        """Each cutpoint (...) for the columns as they are; without w, for the centred ones."""
        shift = unknowns["w"] @ self.centre if "w" in unknowns else 0.0
        return {name: self.read(unknowns)[..., k] + shift for k, name in enumerate(self.labels)}


@dataclass(frozen=True, eq=False)
class LagCoefficients(Hyperparameter):
    """The coefficients of a stationary AR part, or of an invertible MA part, of some order.

    x is the atanh of the partial autocorrelations r, and (1 + rⱼ)/2 ~ Beta(*shapes[j]). The
    Durbin–Levinson recursion turns r into φ, for 1 − Σ φⱼBʲ. An MA part has nlme's signs,
    1 + Σ θⱼBʲ, so its θ is −φ at −r. Either way a single coefficient is r itself.
    """

    part: str  # "ar" or "ma".
    shapes: tuple[tuple[float, float], ...]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(f"{self.part}[{lag + 1}]" for lag in range(len(self.shapes)))

    @property
    def _sign(self) -> int:
        return -1 if self.part == "ar" else 1

    def values(self, x: Floats) -> Floats:
        values = np.tanh(x)
        for lag in range(1, self.size):
            values[..., :lag] += self._sign * values[..., lag, None] * values[..., lag - 1 :: -1]
        return values

    def unconstrained(self, values: Floats) -> Floats:
        partials = np.array(values, dtype=float)
        for lag in range(self.size - 1, 0, -1):
            last = partials[..., lag, None]
            lower = partials[..., :lag] - self._sign * last * partials[..., lag - 1 :: -1]
            partials[..., :lag] = lower / (1 - last**2)
        return np.arctanh(partials)

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        a, b = np.transpose(self.shapes)
        return self.values(special.logit(rng.beta(a, b, (*shape, self.size))) / 2)

    def log_prior(self, values: Floats) -> Floats:
        shares = special.expit(2 * self.unconstrained(values))
        return np.asarray(np.sum(_log_beta(shares, *np.transpose(self.shapes)) - np.log(2), -1))

    def described(self) -> dict[str, str]:
        return {
            name: f"Beta({a:g}, {b:g}) over (−1, 1), on the partial autocorrelation"
            for name, (a, b) in zip(self.names, self.shapes, strict=True)
        }


@dataclass(frozen=True, eq=False)
class Share(Hyperparameter):
    """A number between 0 and 1, with a Beta(*shapes) prior. x is its logit."""

    name: str
    shapes: tuple[float, float]

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name,)

    def values(self, x: Floats) -> Floats:
        return np.asarray(special.expit(x))

    def unconstrained(self, values: Floats) -> Floats:
        return np.asarray(special.logit(values))

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        return np.asarray(rng.beta(*self.shapes, (*shape, 1)))

    def log_prior(self, values: Floats) -> Floats:
        return _log_beta(values[..., 0], *self.shapes)

    def described(self) -> dict[str, str]:
        return {self.name: f"Beta({self.shapes[0]:g}, {self.shapes[1]:g})"}


@dataclass(frozen=True, eq=False)
class Theta:
    """All of a model's hyperparameters, end to end as one vector."""

    parts: tuple[Hyperparameter, ...]

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(name for part in self.parts for name in part.names)

    @property
    def size(self) -> int:
        return len(self.names)

    @cached_property
    def _places(self) -> dict[Hyperparameter, slice]:
        ends = accumulate((part.size for part in self.parts), initial=0)
        return dict(zip(self.parts, starmap(slice, pairwise(ends)), strict=True))

    def place(self, part: Hyperparameter) -> slice:
        """Where one part lies in the vector."""
        return self._places[part]

    def entry(self, name: str) -> int:
        """Where the value of some name lies in the vector."""
        return self.names.index(name)

    def values(self, x: Floats) -> Floats:
        """The reported values at x, in the order of `names`."""
        each = (part.values(x[..., self.place(part)]) for part in self.parts)
        return np.concatenate([x[..., :0], *each], axis=-1)

    def named(self, x: Floats) -> dict[str, Floats]:
        """The reported values at x, as draws hold them."""
        each = (part.named(part.values(x[..., self.place(part)])) for part in self.parts)
        return {name: values for named in each for name, values in named.items()}

    def unconstrained(self, unknowns: Unknowns) -> Floats:
        """x in each of some draws."""
        each = (part.unconstrained(part.read(unknowns)) for part in self.parts)
        return np.concatenate([unknowns["w"][..., :0], *each], axis=-1)


def variable_name(name: str) -> str:
    """A name that netCDF can store: it refuses a slash."""
    return name.replace("/", "÷")


def _in_words(prior: ScalePrior, default: bool, place: str = "") -> str:
    return f"{as_call(prior, digits=4)}{place}, by default" if default else f"{prior!r}{place}"


def _log_beta(share: Floats, a: Floats | float, b: Floats | float) -> Floats:
    kernel = special.xlogy(a - 1, share) + special.xlog1py(b - 1, -share)
    return np.asarray(kernel - special.betaln(a, b))
