"""The entries of θ: the unknowns given which a model is Gaussian.

Each kind has two forms. Its `values` are what results report, under its `names`. Its
unconstrained form x ranges over all real numbers, and is what the engines work in. Arrays of
either have the shape (..., size).
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise, starmap
from typing import ClassVar

import numpy as np
from scipy import special
from scipy.linalg import solve_triangular

from bayesreg.common.arrays import Floats
from bayesreg.common.limits import MAX_CONCENTRATION
from bayesreg.errors import BayesregError
from bayesreg.specification.priors import scales
from bayesreg.specification.priors.scales import ScalePrior, in_logs, log_gamma_density

type Unknowns = Mapping[str, Floats]
"""Draws by name. They share their leading shape, written ... below:

    w              (..., M)
    sigma          (...)       unless it is known
    sd(label)      (...)       and every other entry of θ, under its name in a summary
    gamma          (..., G)    the coefficients of a noise formula, as `zeros` holds those of zeros=
    cutpoints      (..., K − 1)  for centred columns, unlike those that are reported
    global(label)  (...)       a horseshoe's τ, with slab(label) for c and local(label) for λ
"""


class Hyperparameter(ABC):
    """Some entries of θ that have one prior between them.

    The entries of x are independent under it. The first are the logs of scales. For each of the
    others, `stretch` times x is the logit of a share that has a Beta prior.
    """

    name: str  # Unless it has several entries, which draws hold apart.
    stretch: ClassVar[int] = 2  # With 2, tanh x is the share stretched over (−1, 1).

    def __post_init__(self) -> None:
        if not np.all((self.beta_shapes > 0) & (self.beta_shapes <= MAX_CONCENTRATION)):
            raise BayesregError(
                f"The shapes of a Beta prior, and eta, must be positive and {MAX_CONCENTRATION:g} "
                "at most, or rounding error would decide the posterior. State a wider prior."
            )

    @property
    def names(self) -> tuple[str, ...]:
        """Each entry's row in a summary."""
        return (self.name,)

    @property
    def size(self) -> int:
        return len(self.names)

    @property
    def scale_priors(self) -> tuple[ScalePrior, ...]:
        """The prior of each leading entry whose x is the log of a scale."""
        return ()

    @property
    def beta_shapes(self) -> Floats:
        """(2, the number of shares)."""
        return np.empty((2, 0))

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

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        """Values from the prior, (*shape, size)."""
        logs = [np.log(in_logs(prior).draw(rng, (*shape, 1))) for prior in self.scale_priors]
        a, b = self.beta_shapes
        logits = special.logit(rng.beta(a, b, (*shape, len(a))))
        return self.values(np.concatenate([*logs, logits / self.stretch], axis=-1))

    def log_density(self, x: Floats) -> Floats:
        """The prior density (...) of x."""
        total = sum(in_logs(p).log_density(x[..., j]) for j, p in enumerate(self.scale_priors))
        (a, b), logits = self.beta_shapes, self.stretch * x[..., len(self.scale_priors) :]
        # A Beta is the share of one Gamma in the sum of two.
        each = log_gamma_density(a, special.log_expit(logits) + np.log1p(b / a))
        each += log_gamma_density(b, special.log_expit(-logits) + np.log1p(a / b))
        each -= log_gamma_density(a + b, 0)
        return np.asarray(total + np.sum(each + np.log(self.stretch), axis=-1))

    def log_prior(self, values: Floats) -> Floats:
        """The density (...) of the quantities on which the prior is stated."""
        x, count = self.unconstrained(values), len(self.scale_priors)
        slopes = 2 * np.log(self.stretch / 2 / np.cosh(self.stretch / 2 * x[..., count:]))
        return np.asarray(self.log_density(x) - x[..., :count].sum(axis=-1) - slopes.sum(axis=-1))

    @abstractmethod
    def described(self) -> dict[str, str]:
        """The prior in words, by what it is a prior on."""

    def named(self, values: Floats) -> dict[str, Floats]:
        """The values as draws hold them."""
        return {name: values[..., j] for j, name in enumerate(self.names)}

    def read(self, unknowns: Unknowns) -> Floats:
        """The values, from draws."""
        return np.stack([unknowns[name] for name in self.names], axis=-1)


class Parametrised:
    """A record that depends on some entries of θ: those that it is, or that its fields hold."""

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return tuple(x for x in (self, *vars(self).values()) if isinstance(x, Hyperparameter))


@dataclass(frozen=True, eq=False)
class Scale(Hyperparameter):
    """A positive number, such as σ. x is its log."""

    name: str
    prior: ScalePrior
    default: bool = False  # Whether the prior stands in for one that was not stated.

    @property
    def scale_priors(self) -> tuple[ScalePrior, ...]:
        return (self.prior,)

    def values(self, x: Floats) -> Floats:
        return np.exp(x)

    def unconstrained(self, values: Floats) -> Floats:
        return np.log(values)

    def described(self) -> dict[str, str]:
        if isinstance(self.prior, scales.FlooredHalfNormal):
            scale, floor = self.prior.scale, self.prior.floor
            text = f"HalfNormal(scale={scale:.4g}), vanishing below {floor:.2g}, by default"
            return {self.name: text}
        return {self.name: prior_text(self.prior, self.default)}


class Multinormal(Hyperparameter):
    """z = mean + Lx has a normal prior, so x is standard normal whatever the units and origins.

    The values are z itself, unless a subclass transforms them. Draws hold them as one `name`.
    """

    mean: Floats
    root: Floats  # The lower triangle L.

    def values(self, x: Floats) -> Floats:
        return self.mean + x @ self.root.T

    def unconstrained(self, values: Floats) -> Floats:
        away = (values - self.mean).reshape(-1, self.size)
        return np.reshape(solve_triangular(self.root, away.T, lower=True).T, values.shape)

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        return self.values(rng.standard_normal((*shape, self.size)))

    def log_density(self, x: Floats) -> Floats:
        return np.asarray(scales.log_bell(x).sum(axis=-1))

    def log_prior(self, values: Floats) -> Floats:
        volume = float(np.log(np.diag(self.root)).sum())
        return self.log_density(self.unconstrained(values)) - volume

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
    def beta_shapes(self) -> Floats:
        return np.transpose(self.shapes)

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

    stretch = 1

    @property
    def beta_shapes(self) -> Floats:
        return np.transpose([self.shapes])

    def values(self, x: Floats) -> Floats:
        return np.asarray(special.expit(x))

    def unconstrained(self, values: Floats) -> Floats:
        return np.asarray(special.logit(values))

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
    def scale_priors(self) -> dict[str, ScalePrior]:
        """By name, for each entry whose x is the log of a scale."""
        return {part.names[j]: x for part in self.parts for j, x in enumerate(part.scale_priors)}

    @cached_property
    def places(self) -> dict[Hyperparameter, slice]:
        """Where each part lies in the vector."""
        ends = accumulate((part.size for part in self.parts), initial=0)
        return dict(zip(self.parts, starmap(slice, pairwise(ends)), strict=True))

    def log_density(self, x: Floats) -> Floats:
        """The prior density (...) of x."""
        each = (part.log_density(x[..., self.places[part]]) for part in self.parts)
        return sum(each, np.zeros(x.shape[:-1]))

    def entry(self, name: str) -> int:
        """Where the value of some name lies in the vector."""
        return self.names.index(name)

    def values(self, x: Floats) -> Floats:
        """The reported values at x, in the order of `names`."""
        each = (part.values(x[..., self.places[part]]) for part in self.parts)
        return np.concatenate([x[..., :0], *each], axis=-1)

    def named(self, x: Floats, parts: Iterable[Hyperparameter] | None = None) -> dict[str, Floats]:
        """The reported values at x, as draws hold them: those of some parts, or of all."""
        named = dict[str, Floats]()
        for part in self.parts if parts is None else parts:
            named |= part.named(part.values(x[..., self.places[part]]))
        return named

    def unconstrained(self, unknowns: Unknowns) -> Floats:
        """x in each of some draws."""
        each = (part.unconstrained(part.read(unknowns)) for part in self.parts)
        return np.concatenate([unknowns["w"][..., :0], *each], axis=-1)


def variable_name(name: str) -> str:
    """A name that netCDF can store: it refuses a slash."""
    return name.replace("/", "÷")


def prior_text(prior: ScalePrior, default: bool, place: str = "") -> str:
    return f"{scales.as_call(prior, 4)}{place}, by default" if default else f"{prior!r}{place}"
