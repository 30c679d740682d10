"""Refusing rows that a fit already holds, from short digests of its batches and its files."""

from collections.abc import Sequence
from hashlib import blake2b

import numpy as np

from bayesreg.common.arrays import Floats
from bayesreg.errors import BayesregError
from bayesreg.exact.summary.summary import Summary

type Batches = tuple[int, ...]
"""The digests of the batches or the files behind a fit, oldest first."""

MAX_BATCHES = 1_000


def as_batch(summary: Summary, names: Sequence[str], *, coarse: bool = False) -> Batches:
    """The digest of some rows. A single row has none, since one row often equals another.

    It is rounded, so that neither the rows' order nor their chunks count, and it passes over
    columns of zeros, which come and go with other rows' levels. A `coarse` one, as files of
    format 2 hold, does not see which response belongs to which row.
    """
    if summary.rows < 2:
        return ()
    mean, sd = summary.moments.mean, summary.moments.sd  # Of the fixed columns, then the response.
    size = np.hypot(mean, sd)
    used = np.flatnonzero(size)
    numbers = np.r_[summary.rows, mean[used] / size[used], np.log(size[used]), np.log(sd[sd > 0])]
    digest = blake2b((numbers.round(9) + 0.0).tobytes(), digest_size=7)  # −0 becomes 0.
    columns = summary.fixed_columns
    digest.update(repr([names[j] for j in columns[used[used < len(columns)]]]).encode())
    for group in summary.cells.rows.groups if summary.cells else ():
        codes = np.unique(group.codes[group.codes >= 0])
        digest.update(repr([group.term.levels[code] for code in codes]).encode())
    if not coarse and sd[-1]:
        digest.update((_with_response(summary).round(7) + 0.0).tobytes())
    return (int.from_bytes(digest.digest()),)


def _with_response(summary: Summary) -> Floats:
    """Numbers of moderate size that tell how the response goes with the columns and the levels."""
    centred = summary.factor[1:, 1:][:, summary.moments.sd > 0]
    centred = centred / np.linalg.norm(centred, axis=0)
    numbers, cells = list(centred[:, -1] @ centred), summary.as_cells()
    target = cells.root_weights * cells.rows.less_offset
    for group in cells.rows.groups:
        known = group.codes >= 0
        ranks = np.unique(group.codes[known], return_inverse=True)[1]
        column = np.sin(1 + ranks) * (cells.root_weights * group.values[:, 0])[known]
        lengths = np.linalg.norm(column) * np.linalg.norm(target)
        numbers.append(column @ target[known] / (lengths or 1))
    return np.array(numbers)


def joined(earlier: Batches, later: Batches) -> Batches:
    """The latest of both."""
    return (earlier + later)[-MAX_BATCHES:]


def repeated(what: str) -> BayesregError:
    return BayesregError(
        f"{what}, so they would count twice, and the intervals would be too narrow. Give each "
        "batch once. If these are new measurements that happen to equal earlier ones, use "
        "allow_repeats=True or --allow-repeats."
    )
