"""The search for every mode that matters.

Where a prior and the rows disagree, "it is all noise" and "it is all groups" can both be narrow
peaks, and no move along one axis leads from one to the other. So each coordinate in turn is held
far below and far above a known mode while the others adjust, and then released. Derivatives are
finite differences, asked for in one batch.
"""

from dataclasses import dataclass

import numpy as np

from bayesreg.common.arrays import Flags, Floats
from bayesreg.common.derivatives import differences, stencil
from bayesreg.errors import BayesregError
from bayesreg.exact.integration.integrand import Integrand

_LONGEST_MOVE = 3.0  # In units, as are the next three.
_WIDEST_SD = 2.0
_DISPLACEMENT = 4.0
_RUNAWAY = 10.0  # A mode this far outside the box is the sign of an improper density.
_NEGLIGIBLE = 40.0  # A mode with exp(−40) of the mass moves no moment.
_RIDGE_DEPTH, _SHEARED_DEPTH = 8.0, 18.0  # Up a sheared ridge, so low a point can move a variance.
_MAX_MODES = 12
_DEEPEST = -1e13  # Rounding moves a log density this low by more than 0.001.


@dataclass(frozen=True, eq=False)
class Mode:
    """A peak, and the Gaussian N(x, root rootᵀ) that has its curvature."""

    x: Floats
    height: float
    root: Floats

    @property
    def log_mass(self) -> float:
        return self.height + float(np.linalg.slogdet(self.root)[1])

    @property
    def sds(self) -> Floats:
        return np.asarray(np.linalg.norm(self.root, axis=1))

    def distance(self, points: Floats) -> Floats:
        """In sds, (K,)."""
        return np.asarray(np.linalg.norm(np.linalg.solve(self.root, (points - self.x).T), axis=0))


def find_modes(integrand: Integrand) -> tuple[list[Mode], Floats]:
    """The modes, highest first, and the points (K, d) far from them where the density was high.

    Those show where a ridge leads, as when either of two scales can stand in for the other.
    """
    search = _Search(integrand)
    budget = search.spent + integrand.affordable(0.3, least=20 * integrand.size, most=40_000)
    for mode in search.modes:  # The list grows on the way.
        starts, held = _displaced(integrand, mode.x)
        while len(starts) and search.spent < budget and len(search.modes) < _MAX_MODES:
            count = max((budget - search.spent) // (12 * integrand.size + 24), 2)
            search.climb_from(starts[:count], held[:count])
            starts, held = starts[count:], held[count:]
    modes = sorted(search.modes, key=lambda mode: -mode.height)
    if integrand.outside(modes[0].x).max() > _RUNAWAY:
        raise integrand.improper(modes[0].x)
    refuse_rounded(modes[0].height)
    depth = _SHEARED_DEPTH if integrand.shear else _RIDGE_DEPTH
    ridge = [(x, height) for x, height in search.displaced if height > modes[0].height - depth]
    far = np.reshape([x for x, _ in ridge], (-1, integrand.size))
    modes = [mode for mode in modes if mode.log_mass > modes[0].log_mass - _NEGLIGIBLE]
    if integrand.shear:
        # The point that adds most to the variance has too little mass for a proposal to find it.
        rises = integrand.shear.curve(far) - integrand.shear.curve(modes[0].x[None])
        if up := np.flatnonzero(rises > 1).tolist():
            top = max(up, key=lambda k: ridge[k][1] + 2 * rises[k])
            modes.append(as_mode(integrand, *ridge[top]))
    return modes, far


def first_mode(integrand: Integrand) -> Floats:
    """The x that a climb from the first guess reaches. Another mode may be higher."""
    return np.asarray(integrand.bent(_Search(integrand).modes[0].x[None])[0])


def refuse_rounded(height: float) -> None:
    """Refuse a density whose peak is so low that rounding error hides its shape."""
    if height < _DEEPEST:
        raise BayesregError(
            f"The priors and the rows conflict so far (the log density is {height:.0e} at best) "
            "that rounding error would decide the posterior. Check that each prior, above all "
            "noise=, is in the units of the response, or leave it out to get the default."
        )


def as_mode(integrand: Integrand, x: Floats, height: float) -> Mode:
    """The curvature at a point on a ridge."""
    frame = _newton(integrand, x, height, 0.1 * np.eye(len(x)))[0]
    return Mode(x, height, integrand.units[:, None] * _newton(integrand, x, height, frame)[0])


def _newton(integrand: Integrand, x: Floats, height: float, frame: Floats) -> tuple[Floats, Floats]:
    """`newton_step` in units. Differences along an earlier `frame` stay accurate on a ridge."""
    frame = frame * max(0.1, np.sqrt(1e-10 * abs(height)))  # The differences must exceed rounding.
    around = integrand.log_density(x + stencil(len(x)) @ frame.T * integrand.units)
    frame, move = newton_step(_rises(around, height), frame, _WIDEST_SD)
    return frame, move / max(np.abs(move).max() / _LONGEST_MOVE, 1)


def newton_step(rises: Floats, frame: Floats, widest_sd: float) -> tuple[Floats, Floats]:
    """The principal axes, each one sd long, and the move to the peak.

    `rises` are those of the log density at the `stencil`'s multiples of the columns of `frame`.
    """
    (gradient, hessian), inverse = differences(rises, len(frame)), np.linalg.inv(frame)
    precisions, directions = np.linalg.eigh(-inverse.T @ hessian @ inverse)
    axes = directions / np.sqrt(np.maximum(np.abs(precisions), widest_sd**-2))
    return axes, axes @ axes.T @ inverse.T @ gradient


def _first_guess(integrand: Integrand) -> Floats:
    if np.isfinite(integrand.log_density(integrand.start[None])[0]):
        return integrand.start
    guesses = np.random.default_rng(0).uniform(integrand.low, integrand.high, (64, integrand.size))
    heights = integrand.log_density(guesses)
    if not np.isfinite(heights.max()):
        raise BayesregError(
            "The posterior density overflows wherever it was tried. Check that the priors are "
            "in the units of the data, and rescale columns of extreme size."
        )
    return np.asarray(guesses[np.argmax(heights)])


def _displaced(integrand: Integrand, x: Floats) -> tuple[Floats, Flags]:
    """Starts on both sides of x along each axis, the scales first, and the coordinate to hold."""
    axes = np.eye(integrand.size, dtype=bool)[np.argsort(~integrand.is_scale, kind="stable")]
    held, sides = np.repeat(axes, 2, axis=0), np.tile([[-1], [1]], (integrand.size, 1))
    moved = x + sides * _DISPLACEMENT * integrand.units
    return np.where(held, moved.clip(integrand.low, integrand.high), x), held


class _Search:
    """The modes found so far, first that from the first guess, and the evaluations they took."""

    def __init__(self, integrand: Integrand) -> None:
        self.integrand, self.spent = integrand, 0
        self.modes: list[Mode] = []
        self.displaced: list[tuple[Floats, float]] = []  # The highest points with one axis held.
        self.climb_from(_first_guess(integrand)[None], held=np.zeros((1, integrand.size), bool))

    def heights(self, x: Floats) -> Floats:
        self.spent += x.size // self.integrand.size
        return self.integrand.log_density(x)

    def climb_from(self, starts: Floats, held: Flags) -> None:
        """Climb from all the starts together, and keep the new modes that they reach."""
        heights = self.heights(starts)
        usable = np.isfinite(heights)
        x, heights, held = starts[usable], heights[usable], held[usable]
        self._climb_roughly(x, heights, held, steps=3)
        if held.any():
            self.displaced += zip(list(x.copy()), heights.tolist(), strict=True)
            new = [k for k in range(len(x)) if not self._is_known(x[k], heights[k])]
            x, heights, held = x[new], heights[new], held[new]
            self._climb_roughly(x, heights, np.zeros_like(held), steps=12)
        for start in np.argsort(-heights):
            if not self._is_known(x[start], heights[start]):
                mode = self._polished(x[start], heights[start])
                if not self._is_known(mode.x, mode.height):
                    self.modes.append(mode)

    def _climb_roughly(self, x: Floats, heights: Floats, held: Flags, steps: int) -> None:
        """Newton's method without cross derivatives, in place."""
        units, step = self.integrand.units, 0.02
        offsets = step * np.diag(units)
        active = np.arange(len(x))
        for _ in range(steps):
            if not active.size:
                break
            around = self.heights(x[active, None] + np.vstack([offsets, -offsets]))
            above, below = np.hsplit(_rises(around, heights[active, None]), 2)
            slopes, curvatures = (above - below) / (2 * step), -(above + below) / step**2
            moves = slopes / np.maximum(np.abs(curvatures), _WIDEST_SD**-2)
            moves = np.where(held[active], 0, np.clip(moves, -_LONGEST_MOVE, _LONGEST_MOVE))
            before = heights[active]
            x[active], heights[active] = self._line_search(x[active], before, moves)
            active = active[heights[active] - before > 0.1]
            for mode in self.modes if not held.any() else ():
                near = (np.abs(x[active] - mode.x) < 0.1 * units + mode.sds).all(axis=1)
                active = active[~near]

    def _line_search(self, x: Floats, heights: Floats, moves: Floats) -> tuple[Floats, Floats]:
        """The best of a few multiples of each Newton move, which is given in units."""
        # Where the density is like −n x − c exp(−2x), Newton's move never exceeds ½. This
        # longer one lands on the peak.
        remaining = np.maximum(1 - 2 * np.abs(moves), np.exp(-2 * _LONGEST_MOVE))
        longer = np.where(self.integrand.is_scale, -np.sign(moves) * np.log(remaining) / 2, moves)
        tried = np.stack([longer, moves, moves / 3, moves / 12], axis=1)
        candidates = x[:, None] + tried * self.integrand.units
        found = np.column_stack([heights, self.heights(candidates)])
        candidates = np.concatenate([x[:, None], candidates], axis=1)
        best = np.arange(len(x)), found.argmax(axis=1)
        return candidates[best], found[best]

    def _polished(self, x: Floats, height: float) -> Mode:
        frame: Floats = 0.1 * np.eye(len(x))
        for _ in range(60):
            before, (frame, move) = frame, _newton(self.integrand, x, height, frame)
            self.spent += len(stencil(len(x)))
            moved, heights = self._line_search(x[None], np.array([height]), move[None])
            gain, x, height = heights[0] - height, moved[0], heights[0]
            if gain < 0.01 and np.linalg.cond(np.linalg.solve(before, frame)) < 30:
                break
        return Mode(x, float(height), self.integrand.units[:, None] * frame)

    def _is_known(self, x: Floats, height: float) -> bool:
        """Whether x lies on the slope of a known mode: no valley parts them."""
        for mode in sorted(self.modes, key=lambda mode: mode.distance(x[None])[0]):
            if mode.distance(x[None])[0] < 1:
                return True
            between = x + np.outer([0.05, 0.2, 0.45, 0.7, 0.9], mode.x - x)
            path = np.r_[height, self.heights(between), mode.height]
            if (path >= np.maximum.accumulate(path) - 0.05).all():
                return True
        return False


def _rises(around: Floats, centre: Floats | float) -> Floats:
    """Differences of heights. A point with no density counts as a steep fall."""
    return np.where(np.isfinite(around), around - centre, -10.0)
