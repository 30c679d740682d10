"""Noticing a batch of rows that a fit already holds, from a short digest of each batch."""

from collections.abc import Sequence
from hashlib import blake2b

import numpy as np

from bayesreg.errors import BayesregWarning, warn
from bayesreg.exact.summary.summary import Summary

type Batches = tuple[int, ...]
"""The digests of the batches behind a fit, oldest first."""

MAX_BATCHES = 1_000


class RepeatedRowsWarning(BayesregWarning):
    """The same rows seem to count twice."""


def as_batch(summary: Summary, names: Sequence[str]) -> Batches:
    """The digest of some rows. A single row has none, since one row often equals another.

    It is rounded, so that neither the rows' order nor their chunks count, and it passes over
    columns of zeros, which come and go with other rows' levels.
    """
    if summary.rows < 2:
        return ()
    mean, sd = summary.moments.mean, summary.moments.sd  # Of the plain columns, then the response.
    size = np.hypot(mean, sd)
    used = np.flatnonzero(size)
    numbers = np.r_[summary.rows, mean[used] / size[used], np.log(size[used]), np.log(sd[sd > 0])]
    digest = blake2b((numbers.round(9) + 0.0).tobytes(), digest_size=7)  # −0 becomes 0.
    columns = summary.plain_columns
    digest.update(repr([names[j] for j in columns[used[used < len(columns)]]]).encode())
    for group in summary.cells.rows.groups if summary.cells else ():
        codes = np.unique(group.codes[group.codes >= 0])
        digest.update(repr([group.term.levels[code] for code in codes]).encode())
    return (int.from_bytes(digest.digest()),)


def joined(earlier: Batches, later: Batches) -> Batches:
    """The latest of both sets of batches, with a warning if they have one in common."""
    if later and not set(later).isdisjoint(earlier):
        warn(
            "The same batch of rows seems to have been given twice. It counts twice, which makes "
            "the intervals too narrow. Unless these are new measurements that happen to equal "
            "earlier ones, go back to the earlier fit and give each batch once.",
            RepeatedRowsWarning,
        )
    return (earlier + later)[-MAX_BATCHES:]
