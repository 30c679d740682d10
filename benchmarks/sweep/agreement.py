"""What counts as a difference from R.

A posterior is not least squares or REML, so each limit leaves room for the honest gap between
them. Those for mixed and additive models are the ones that the published models are held to.
The upper limits on an sd keep a vague answer from passing for a near one.
"""

import re
from itertools import permutations
from typing import NamedTuple

import numpy as np


class Limits(NamedTuple):
    distance: float  # From R's estimate, in posterior sds.
    narrowest: float = 0  # The posterior sd, as a multiple of R's standard error.
    widest: float = np.inf


COEFFICIENTS = {
    "fixed": Limits(0.5, 0.85, 1.3),
    "mixed": Limits(0.5, 0.85, 3),
    "additive": Limits(0.5, 0.85, 3),
}
# The two sides' smooths have different bases, and a question reads the curve at one point.
QUESTIONS = COEFFICIENTS | {"additive": Limits(2.5)}
FITTED = {"fixed": Limits(0.5), "mixed": Limits(1.5), "additive": Limits(2.5)}
# A skewed posterior's mean is not its mode, which is what maximum likelihood gives.
SKEWED = Limits(0.75, 0.8, 3)
SCALES = 0.99  # This interval must hold R's σ, and its sds and correlations unless it is singular.


def differences(case, fit, theirs):
    """A line for each way in which a fit differs from R's."""
    summary = fit.summary(prob=SCALES)
    if expected := theirs["coefficients"]:
        limits = COEFFICIENTS[case.kind] if case.is_gaussian else SKEWED
        names = [our_name(case, name, summary.index) for name in expected["names"]]
        yield from compare(summary.loc[names], expected, limits, "coefficient")

    for name, value in dict(theirs["scales"]).items():
        lower, upper = summary.loc[name, ["lower", "upper"]]
        if not lower <= value <= upper:
            yield f"{name}: R's {value:.4g} is outside {lower:.4g} to {upper:.4g}"

    predicted = fit.predict(case.rows.iloc[case.predicted_rows], prob=None)
    curve = predicted.assign(sd=predicted["curve_sd"])
    if theirs["fitted"]:
        limits = FITTED[case.kind if case.is_gaussian or case.kind != "fixed" else "mixed"]
        yield from compare(curve, {"mean": theirs["fitted"]}, limits, "predict, row")

    for (method, name, options), expected in zip(case.questions, theirs["questions"], strict=True):
        ours = getattr(fit, method)(name, **options)
        if "error" in expected:
            continue
        what, limits = f"{method}({name}{', by' if 'by' in options else ''})", QUESTIONS[case.kind]
        if case.response.likelihood:  # R's errors on the response's scale are the delta method's.
            expected, limits = {"mean": expected["mean"]}, Limits(max(limits.distance, 1))
            if method == "slopes":  # emtrends gives the slope of η.
                if "ratio" not in ours:
                    continue
                eta = np.log(ours[["ratio", "ratio_lower", "ratio_upper"]])
                ours = ours.assign(mean=eta["ratio"], sd=np.ptp(eta, axis=1) / 3.92)
        yield from compare(ours, expected, limits, what)
        if method == "means" and case.response.formula != "{y}":
            back = ours.assign(mean=case.response.transform(ours["original_median"]))
            yield from compare(back, expected, Limits(limits.distance), f"{what} in y's units")


def compare(ours, theirs, limits, what):
    """The worst row of a table, in each way. What R cannot estimate must be NaN here too."""
    estimate = np.array(theirs["mean"], dtype=float)
    if len(ours) != len(estimate):
        yield f"{what}: {len(ours)} rows, and R has {len(estimate)}"
        return
    known = ~np.isnan(estimate)
    if (unlike := ours["mean"].notna() != known).any():
        yield f"{what}: only one side estimates {unlike.idxmax()}"
        return
    ours, estimate = ours[known], estimate[known]
    distance = np.abs(ours["mean"] - estimate).to_numpy() / ours["sd"].to_numpy()
    if not (distance <= limits.distance).all():
        j = distance.argmax()
        found = f"{ours['mean'].iloc[j]:.5g} ± {ours['sd'].iloc[j]:.2g} for {estimate[j]:.5g}"
        yield f"{what} {ours.index[j]}: {found}, {distance[j]:.2f} sd"
    if "se" in theirs:
        ratio = ours["sd"].to_numpy() / np.array(theirs["se"], dtype=float)[known]
        if not ((limits.narrowest <= ratio) & (ratio <= limits.widest)).all():
            j = np.abs(np.log(ratio)).argmax()
            yield f"{what} {ours.index[j]}: the sd is {ratio[j]:.2f} of R's standard error"


def our_name(case, name, ours):
    """The row of `summary` for one of R's coefficients, such as site[2]:poly(x, 2)1."""
    parts = []
    for part in name.replace("(Intercept)", "Intercept").replace("^", "**").split(":"):
        if level := re.fullmatch(r"(\w+)\[(\d+)\]", part):
            column, label = level[1], case.levels[level[1]][int(level[2])]
            factor = f"C({column})" if f"C({column})" in case.formula else column
            part = f"{factor}[{label if isinstance(label, str) else format(label, '.15g')}]"
        parts.append(re.sub(r"\)(\d)$", r")[\1]", part))
    spellings = {":".join(order).replace(" ", "") for order in permutations(parts)}
    matches = (each for each in ours if each.replace("[T.", "[").replace(" ", "") in spellings)
    return next(matches, ":".join(parts))
