"""Noticing numbers such as −999, which stand for a missing value."""

import re

import numpy as np

from bayesreg.common.arrays import Floats

_KEPT = 14  # At each end: up to three codes, and the values beside them.
# These are codes even where they occur once; the others must recur.
_USUAL = re.compile(r"(?:-99+|999+)(?:\.9+)?|-200|-?32767|-32768|65535|-?(?:1|9\.9\d*)e\+[2-9]\d")
_POSSIBLE = re.compile(
    rf"{_USUAL.pattern}|-(?:\d0*|9\.9+|99+\d|66+|77+|88+)|99(?:\.9+)?|99+[78]|888+|777+"
)


def extremes(kept: Floats, values: Floats) -> Floats:
    """The lowest and highest values of both, in order. One that recurs is there twice.

    That is all that `gap_codes` needs, so its answer does not depend on how rows are chunked.
    """
    if len(values) > 1000:  # Sorting a few first spares sorting most of the rest.
        kept, values = extremes(kept, values[:1000]), values[1000:]
        if len(ends := np.unique(kept)) == 2 * _KEPT:
            values = values[(values <= ends[_KEPT - 1]) | (values >= ends[_KEPT])]
    distinct, counts = np.unique(np.append(kept, values[np.isfinite(values)]), return_counts=True)
    counts[_KEPT:-_KEPT] = 0
    return np.repeat(distinct, np.minimum(counts, 2))


def gap_codes(values: Floats) -> list[str]:
    """The numbers like −200 or 999.9 at either end of some sorted values, far from all the others.

    >>> gap_codes(np.array([-999, 2.7, 3.1, 3.3, 4.0]))
    ['-999']
    """
    if not any(_POSSIBLE.fullmatch(f"{end:.12g}") for end in (*values[:1], *values[-1:])):
        return []
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < 3:  # Too few to show a spread, as in an update by one row.
        return [f"{value:.0f}" for value in distinct if value in (-999, -9999, -99999)]
    codes: list[str] = []
    for inward, times in ((distinct, counts), (distinct[::-1], counts[::-1])):
        inward = inward[:-1] if len(inward) > 5 else inward  # The far end may be a code too.
        spelled = [f"{value:.12g}" for value in inward[:3]]
        for count in range(1, min(len(inward) - 1, 4)):
            if not _POSSIBLE.fullmatch(spelled[count - 1]):
                break
            code, *nearest = inward[count - 1 : count + 10].tolist()
            gap, spread = abs(nearest[0] - code), abs(nearest[-1] - nearest[0])
            likely = times[:count].max() > 1 or _USUAL.fullmatch(spelled[0])
            if likely and gap > max(3 * spread, abs(code) / 3):
                codes += spelled[:count]
    return list(dict.fromkeys(codes))
