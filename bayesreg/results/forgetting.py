"""The summary of a dataset, in which earlier rows may count for less."""

from bayesreg.common.validation import finite
from bayesreg.errors import BayesregError
from bayesreg.exact.summary.summary import Summary, summarise
from bayesreg.specification.design.table import Design
from bayesreg.tables.dataset import Dataset


def summarise_dataset(dataset: Dataset, forget: float | None = None) -> Summary:
    """The summary of a dataset's rows."""
    if forget is None:
        return dataset.reduce(summarise, Summary.merged)
    if not 0 < finite(forget, "forget") <= 1:
        raise BayesregError(f"forget must be above 0 and at most 1, like 0.99; not {forget}.")
    if isinstance(dataset.design, Design) and dataset.design.formula.correlation:
        if forget == 1:
            return summarise_dataset(dataset)
        raise BayesregError(
            "forget= discounts each row on its own, which has no meaning when rows are "
            "correlated. Fit only the recent rows, or leave out forget= or correlation=."
        )
    summary = summarise(next(dataset.pieces()).take(slice(0)))
    for rows in dataset.pieces():
        summary = summary.followed_by(rows, forget)
    return summary
