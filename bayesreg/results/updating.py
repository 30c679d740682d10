"""An exact posterior with more rows: those of a new batch, or of other fits.

Rows that a fit already holds are refused, from short digests of its batches and its files.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import reduce
from hashlib import blake2b

import numpy as np

from bayesreg.common.arrays import Floats
from bayesreg.errors import BayesregError
from bayesreg.exact.summary.summary import Summary
from bayesreg.posterior.fitted import TOLERANCE, FittedPosterior, checked_tolerance
from bayesreg.results.fitting import summarise_dataset
from bayesreg.specification.description import difference_between, is_gaussian
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.rows import Rows
from bayesreg.tables.dataset import Dataset, refuse_respelled_levels

MAX_BATCHES = 1_000


def updated(
    earlier: FittedPosterior, dataset: Dataset, forget: float | None, tolerance: float | None
) -> FittedPosterior:
    _refuse_streamed(earlier)
    tolerance = _tolerance(tolerance, [earlier])
    forget = earlier.forget if forget is None else forget
    design, batch = dataset.design, summarise_dataset(dataset, earlier.description, forget)
    summary = _summary_under(earlier, design)
    if forget is not None:
        summary = summary.faded(forget**batch.rows)
    if forget == 1 and earlier.forget is None:
        forget = None
    held, digest = _batches(earlier), _digest(batch, design.layout.names)
    if not dataset.allow_repeats:
        for file in (name for key, name in dataset.files.items() if key in earlier.files):
            raise _repeated(f"The fit already holds the rows of {file}")
        if {*digest, *_digest(batch, design.layout.names, coarse=True)} & {*held}:
            raise _repeated("The fit already holds these rows")
    posterior = type(earlier)(
        earlier.description,
        design,
        summary.merged(batch),
        forget=forget and float(forget),
        batches=(*held, *digest)[-MAX_BATCHES:],
        files=(*earlier.files, *dataset.files)[-MAX_BATCHES:],
        tolerance=tolerance,
    )
    if posterior.description.correlation or not is_gaussian(posterior.description):
        _ = posterior.resolved  # It refuses repeated times, and responses that cannot occur.
    return posterior


def merged(
    parts: Sequence[FittedPosterior], tolerance: float | None, allow_repeats: bool
) -> FittedPosterior:
    description, tolerance = parts[0].description, _tolerance(tolerance, parts)
    for part in parts:
        part.refuse_forgetful("way to merge")
        _refuse_streamed(part)
        if difference := difference_between(description, part.description):
            raise BayesregError(
                f"Only fits of one model can merge, and these differ: {difference}."
            )
    held = Counter(digest for part in parts for digest in {*_batches(part), *part.files})
    if max(held.values(), default=0) > 1 and not allow_repeats:
        raise _repeated("Some rows are in two of these fits")
    _refuse_shared_series(part.kept_rows for part in parts)
    design = reduce(lambda a, b: a.joined(b), (part.design for part in parts))  # type: ignore[arg-type]
    posterior = type(parts[0])(
        description,
        design,
        reduce(Summary.merged, (_summary_under(part, design) for part in parts)),
        batches=tuple(digest for part in parts for digest in _batches(part))[-MAX_BATCHES:],
        files=tuple(digest for part in parts for digest in part.files)[-MAX_BATCHES:],
        tolerance=tolerance,
    )
    _ = posterior.resolved  # Any refusal comes now.
    return posterior


def _refuse_streamed(posterior: FittedPosterior) -> None:
    if posterior.streamed:
        raise BayesregError(
            "This fit was made in passes over its rows and holds none of them, so it cannot take "
            "more. Fit the old and the new rows together: fit([old, new])."
        )


def _summary_under(posterior: FittedPosterior, design: AnyDesign) -> Summary:
    """The summary of a posterior's rows, with zero columns for the levels that they lacked."""
    own, summary = posterior.design, posterior.row_summary
    if design is own:
        return summary
    refuse_respelled_levels(own, design)
    old, new = own.noise_names, design.noise_names
    if not summary.rows or (design.layout.names, new) == (own.layout.names, old):
        return summary  # With no rows, it gives way to any that it merges with.
    return summary.widened(own.layout, design.layout, (old, new))


def _batches(posterior: FittedPosterior) -> tuple[int, ...]:
    return posterior.batches or _digest(posterior.row_summary, posterior.design.layout.names)


def _tolerance(stated: float | None, earlier: Sequence[FittedPosterior]) -> float:
    if stated is None:
        return max(each.tolerance or TOLERANCE for each in earlier)
    return checked_tolerance(stated)


def _refuse_shared_series(each: Iterable[Rows | None]) -> None:
    """Without times, nothing tells how two fits' parts of one series follow each other."""
    counts = Counter(
        label for rows in each if rows and rows.series for label in rows.series.lengths or ()
    )
    if shared := [label for label, count in counts.items() if count > 1]:
        which = f"the series {shared[0]!r}" if shared[0] else "the one series"
        raise BayesregError(
            f"Several fits hold rows of {which}, and without time= nothing tells which come "
            "first. Give ARMA a time= column, or give the later rows to the earlier fit's update, "
            "which continues the series. If they are separate series, tell them apart with by=."
        )


def _digest(summary: Summary, names: Sequence[str], *, coarse: bool = False) -> tuple[int, ...]:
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


def _repeated(what: str) -> BayesregError:
    return BayesregError(
        f"{what}, so they would count twice, and the intervals would be too narrow. Give each "
        "batch once. If these are new measurements that happen to equal earlier ones, use "
        "allow_repeats=True or --allow-repeats."
    )
