import pytest
from saved_examples import table

import bayesreg as br
from bayesreg.results import batches
from bayesreg.results.batches import RepeatedRowsWarning

pytestmark = pytest.mark.filterwarnings("error::bayesreg.BayesregWarning")
MODEL = br.Model("y ~ x + site")
ROWS = table(60)
FIRST, SECOND, THIRD = ROWS[:20], ROWS[20:40], ROWS[40:]

REPEATS = {
    "the first batch": lambda: MODEL.fit(FIRST).update(FIRST),
    "a later batch": lambda: MODEL.fit(FIRST).update(SECOND).update(THIRD).update(SECOND),
    "in another order": lambda: MODEL.fit(FIRST).update(FIRST[::-1]),
    "in other chunks": lambda: MODEL.fit(FIRST).update(iter([FIRST[:7], FIRST[7:]])),
    "after a new level": lambda: MODEL.fit(FIRST).update(THIRD.assign(site="aa")).update(FIRST),
    "after single rows": lambda: MODEL.fit(FIRST).update(THIRD[:1]).update(FIRST),
    "while forgetting": lambda: MODEL.fit(FIRST, forget=0.9).update(FIRST),
    "a fit with itself": lambda: br.merge(*2 * [MODEL.fit(FIRST)]),
    "a fit with its part": lambda: br.merge(MODEL.fit(FIRST).update(SECOND), MODEL.fit(SECOND)),
    "after a merge": lambda: br.merge(MODEL.fit(FIRST), MODEL.fit(SECOND)).update(FIRST),
}


@pytest.mark.parametrize("repeat", REPEATS.values(), ids=REPEATS)
def test_a_batch_given_twice_draws_a_warning(repeat):
    with pytest.warns(RepeatedRowsWarning, match="given twice"):
        repeat()


def test_other_batches_and_equal_single_rows_draw_none():
    fit = MODEL.fit(FIRST).update(FIRST.assign(y=FIRST["y"] + 1e-5))
    fit = fit.update(SECOND.assign(site="p")).update(SECOND.assign(site="q"))
    fit = fit.update(THIRD[:1]).update(THIRD[:1]).update(THIRD[:0]).update(THIRD[:0])
    assert br.merge(fit, MODEL.fit(THIRD)).rows_used == 102


def test_the_levels_of_groups_tell_batches_apart():
    fit = br.Model("y ~ group(herd) + x", noise=br.Known(sd=1)).fit(FIRST)
    fit = fit.update(FIRST.assign(herd=FIRST["herd"] - 4))
    with pytest.warns(RepeatedRowsWarning):
        fit.update(FIRST)


def test_only_the_latest_batches_are_remembered(monkeypatch):
    monkeypatch.setattr(batches, "MAX_BATCHES", 2)
    fit = MODEL.fit(FIRST).update(SECOND).update(THIRD)
    assert len(fit.update(FIRST).batches) == 2
