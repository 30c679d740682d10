"""The best setting of some inputs: found for each draw of the curve, and then summarised."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Floats, Integers, slices
from bayesreg.common.derivatives import differences, stencil
from bayesreg.common.validation import check_choice
from bayesreg.errors import BayesregError, listing
from bayesreg.posterior.inputs import Settings, columns_read
from bayesreg.posterior.interface import Posterior
from bayesreg.questions.curve import Curve, zeros_factors
from bayesreg.questions.estimable import estimable
from bayesreg.questions.parameters import summarised

MAX_INPUTS = 10

_SIGNS = {"max": 1, "min": -1}
_STARTS = 2**11
_DIFFERENCE = 1e-4  # The step of finite differences, in a box whose sides are 1.
_LENGTHS = np.array([0, 2, 1, 1 / 4, 1 / 32, 1 / 1024])  # Tried along each Newton step.
_CELLS = 2**22

type Heights = Callable[[Floats, Integers], Floats]
"""The heights (S, P) of S chosen draws of the curve, each at its own P points (S, P, K)."""


def optimum(
    posterior: Posterior, names: Any, goal: str, within: Any, at: Any, prob: float, seed: int
) -> pd.DataFrame:
    curve, box = curve_in_box(posterior, names, within, at)
    places, heights, on_boundary = best_points(posterior, curve, box, goal, seed)
    table = summarised(places | {curve.inputs.design.formula.response.label: heights}, prob)
    table["on_boundary"] = [*on_boundary.mean(axis=0), on_boundary.any(axis=1).mean()]
    for name in filter(curve.inputs.is_date, box):
        table = table.astype(object)
        table.loc[[name]] = curve.inputs.with_dates(name, table.loc[[name]].astype(float))
    return table


def curve_in_box(
    posterior: Posterior, names: Any, within: Any, at: Any
) -> tuple[Curve, dict[str, tuple[float, float]]]:
    """The curve along some numeric inputs, and the range of each."""
    inputs, design = posterior.inputs, posterior.inputs.design
    names, settings = [*map(inputs.continuous, inputs.named(names))], inputs.read_settings(at)
    if not 0 < len(names) <= MAX_INPUTS:
        raise BayesregError(f"Name 1 to {MAX_INPUTS} of {listing(design.numeric_inputs)}.")
    if not isinstance(within, Mapping | None):
        if len(names) > 1:
            raise BayesregError(f"within takes ranges by input, like {{{names[0]!r}: (0, 1)}}.")
        within = {names[0]: within}
    box = {name: inputs.range(name) for name in names}
    for name in inputs.named(within):
        if name not in names:
            raise BayesregError(f"within names {name!r}, which is not among {listing(names)}.")
        box[name] = inputs.read_range(name, within[name])
    curve = Curve.of(inputs, names, settings)
    for name in names:
        if name in settings:
            raise BayesregError(f"{name!r} cannot both vary and be held. Take it out of at=.")
        if name in columns_read(zeros_factors(design)):
            raise BayesregError(
                f"{name!r} moves the extra zeros too, so the best point is not that of one curve. "
                f"Compare means({name!r}) at a list of values, given in at=."
            )
        curve.refuse_flat(name)
    inputs.warn_of_extrapolation(settings | box)
    return curve, box


def best_points(
    posterior: Posterior, curve: Curve, box: Mapping[str, tuple[float, float]], goal: str, seed: int
) -> tuple[Settings, Floats, Any]:
    """In each draw: the best point, the curve there (S,), and which inputs are at an end (S, K)."""
    from scipy.stats import qmc

    check_choice(goal, _SIGNS, "goal")
    low, high = np.transpose(list(box.values()))

    def settings(unit: Floats) -> Settings:
        return dict(zip(box, np.clip(low + unit * (high - low), low, high).T, strict=True))

    # Stretching and clipping puts some starts on the faces and corners, where optima often lie.
    starts = qmc.Sobol(len(box), scramble=False).random(_STARTS)
    starts = np.unique(np.clip(np.vstack([1.2 * starts - 0.1, starts.round()]), 0, 1), axis=0)
    matrix = curve.matrix(settings(starts))
    if not estimable(curve.inputs, matrix).all():
        raise BayesregError(
            "The data cannot tell the curve over all of this range, so they cannot tell its best "
            "point. Hold the other inputs at settings that were measured with at=, or fit a model "
            "with fewer terms."
        )
    columns = np.union1d(matrix.indices, [curve.width - 1])
    w = posterior.sample(columns=columns[:-1], seed=seed)["w"]
    w = _SIGNS[goal] * np.column_stack([w, np.ones(len(w))])  # The offset's coefficient is 1.

    def heights(points: Floats, draws: Integers) -> Floats:
        found = []
        for some in slices(len(draws), _CELLS // (points[0].size * len(columns))):
            rows = curve.matrix(settings(points[some].reshape(-1, len(box))))[:, columns].toarray()
            rows = rows.reshape(-1, points.shape[1], len(columns))
            found.append(np.einsum("spm,sm->sp", rows, w[draws[some]]))
        return np.concatenate(found)

    at_starts = matrix[:, columns].toarray().T
    first = np.concatenate([(w[some] @ at_starts).argmax(axis=1) for some in slices(len(w), 256)])
    best = _climb(heights, starts[first])
    tops = _SIGNS[goal] * heights(best[:, None], np.arange(len(w)))[:, 0]
    if not posterior.resolved.likelihood.has_noise:  # The expected response rises with η.
        rows = curve.rows(settings(starts[:1]))
        each = posterior.resolved.observations(rows, posterior.sample(seed=seed))
        tops = replace(each, eta=tops[:, None]).expected[:, 0]
    return settings(best), tops, (best == 0) | (best == 1)


def _climb(heights: Heights, points: Floats) -> Floats:
    """Move each draw's point (S, K) to its peak in the unit box, by projected Newton steps."""
    points, moving = points.copy(), np.arange(len(points))
    for _ in range(40):
        here = points[moving]
        gradient, hessian = _derivatives(heights, here, moving)
        blocked = ((here == 0) & (gradient < 0)) | ((here == 1) & (gradient > 0))
        gradient[blocked] = 0
        hessian[blocked[:, None] | blocked[:, :, None]] = 0
        # Every curvature counts as a peak's, and more so on a slope: the step goes up, and not far.
        curvatures, axes = np.linalg.eigh(hessian)
        steepness = np.linalg.norm(gradient, axis=1, keepdims=True) + np.finfo(float).tiny
        along_axes = np.einsum("sij,si->sj", axes, gradient) / (np.abs(curvatures) + steepness)
        step = np.where(blocked, 0, np.einsum("sij,sj->si", axes, along_axes))
        tried = np.clip(here[:, None] + _LENGTHS[:, None] * step[:, None], 0, 1)
        points[moving] = tried[np.arange(len(here)), heights(tried, moving).argmax(axis=1)]
        if not (moving := moving[np.abs(points[moving] - here).max(axis=1) > 1e-6]).size:
            break
    return points


def _derivatives(heights: Heights, points: Floats, draws: Integers) -> tuple[Floats, Floats]:
    """The gradient (S, K) and the Hessian (S, K, K), from points that stay inside the box."""
    size, centres = points.shape[1], np.clip(points, _DIFFERENCE, 1 - _DIFFERENCE)
    found = heights(centres[:, None] + _DIFFERENCE * np.r_[[np.zeros(size)], stencil(size)], draws)
    gradient, hessian = differences(found[:, 1:] - found[:, :1], size)
    hessian /= _DIFFERENCE**2
    return gradient / _DIFFERENCE + np.matvec(hessian, points - centres), hessian
