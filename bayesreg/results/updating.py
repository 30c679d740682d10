"""An exact posterior with more rows: those of a new batch, or of other fits."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import reduce

from bayesreg.errors import BayesregError
from bayesreg.exact.summary.summary import Summary
from bayesreg.posterior.accuracy import TOLERANCE, checked_tolerance
from bayesreg.posterior.fitted import FittedPosterior
from bayesreg.results.batches import Batches, as_batch, joined, repeated
from bayesreg.results.fitting import summarise_dataset
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.rows import Rows
from bayesreg.tables.dataset import Dataset, refuse_respelled_levels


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
    held, digest = _batches(earlier), as_batch(batch, design.layout.names)
    if not dataset.allow_repeats:
        for file in (name for key, name in dataset.files.items() if key in earlier.files):
            raise repeated(f"The fit already holds the rows of {file}")
        if {*digest, *as_batch(batch, design.layout.names, coarse=True)} & {*held}:
            raise repeated("The fit already holds these rows")
    posterior = type(earlier)(
        earlier.description,
        design,
        summary.merged(batch),
        forget=forget and float(forget),
        batches=joined(held, digest),
        files=joined(earlier.files, (*dataset.files,)),
        tolerance=tolerance,
    )
    if posterior.description.correlation or not posterior.description.is_gaussian:
        posterior.resolve()  # It refuses repeated times, and responses that cannot occur.
    return posterior


def merged(
    parts: Sequence[FittedPosterior], tolerance: float | None, allow_repeats: bool
) -> FittedPosterior:
    description, tolerance = parts[0].description, _tolerance(tolerance, parts)
    for part in parts:
        part.refuse_forgetful("way to merge")
        _refuse_streamed(part)
        if difference := description.difference_from(part.description):
            raise BayesregError(
                f"Only fits of one model can merge, and these differ: {difference}."
            )
    held = Counter(digest for part in parts for digest in {*_batches(part), *part.files})
    if max(held.values(), default=0) > 1 and not allow_repeats:
        raise repeated("Some rows are in two of these fits")
    _refuse_shared_series(part.kept_rows for part in parts)
    design = reduce(lambda a, b: a.joined(b), (part.design for part in parts))  # type: ignore[arg-type]
    posterior = type(parts[0])(
        description,
        design,
        reduce(Summary.merged, (_summary_under(part, design) for part in parts)),
        batches=reduce(joined, map(_batches, parts)),
        files=reduce(joined, (part.files for part in parts)),
        tolerance=tolerance,
    )
    posterior.resolve()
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


def _batches(posterior: FittedPosterior) -> Batches:
    return posterior.batches or as_batch(posterior.row_summary, posterior.design.layout.names)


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
